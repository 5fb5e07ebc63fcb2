"""Who is told that a kernel is about to be compiled. It is apart, so that listening is free."""

from collections.abc import Callable

before_compiling: list[Callable[[], None]] = []
compiled: list[str] = []  # The kernels that this process has had to compile.
