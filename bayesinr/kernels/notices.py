"""Notices that a kernel is being compiled, for a progress display to explain the pause.

This module imports nothing heavy, so the command line can listen before it has loaded numpy.
"""

from collections.abc import Callable

# Each of these is called just before a kernel is compiled.
before_compiling: list[Callable[[], None]] = []
# The names of the kernels that this process has compiled, because the cache lacked them.
compiled: list[str] = []
