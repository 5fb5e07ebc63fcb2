"""Calling a library on a stranger's file, so that the file can neither print nor end the program.

A library in Python only needs its warnings silenced. The C library under h5py also crashes, or
loops for ever, on about one damaged file in a thousand. So it runs in a child process, with a limit
on its processor time. That child is kept for the next file, and ends with this process.
"""

import atexit
import os
import signal
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from bayesinr.errors import ImageError
from bayesinr.io.formats.instruments.inventory import Inventory
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Isolated

# It imports its library, and may raise anything on a damaged file. It reads no sample.
Finder = Callable[[Blob], Inventory]

# A file that is nothing but tiny datasets takes about two seconds a megabyte.
_LEAST_SECONDS = 4
_SECONDS_A_BYTE = 4e-6
_MOST_SECONDS = 600
# Python has one list of warning filters, so only one thread at a time may change and restore it.
_WARNING_FILTERS = threading.Lock()


def call_quietly(find_arrays: Finder, file: Blob) -> Inventory:
    """Return a file's arrays, or raise what the library does. None of its warnings is shown."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        return find_arrays(file)


def call_in_child(find_arrays: Finder, file: Blob) -> Inventory:
    """Return a file's arrays, or raise `ValueError` if the library fails, crashes or hangs."""
    seconds = min(_LEAST_SECONDS + _SECONDS_A_BYTE * len(file), _MOST_SECONDS)
    inventory = None
    with suppress(ImageError):
        inventory = _runner_of(os.getpid())(_call_in_time, find_arrays, file, seconds)
    if inventory is None:
        raise ValueError("its structure is damaged")
    return inventory


@cache
def _runner_of(process_id: int) -> Isolated:
    """Return this process's runner. One that is forked from it must not share the same pipes."""
    runner = Isolated(partial(warnings.simplefilter, "ignore"))
    atexit.register(_close, runner, process_id)
    return runner


def _close(runner: Isolated, owner_id: int) -> None:
    """End a runner's children, unless they belong to the process that this one was forked from."""
    if os.getpid() == owner_id:
        runner.close()


def _call_in_time(find_arrays: Finder, file: Blob, seconds: float) -> Inventory | None:
    """Return a file's arrays, or `None` if that fails. If it takes too long, the process ends."""
    _end_process_after(seconds)
    try:
        return find_arrays(file)
    except Exception:  # These libraries raise nearly every type on a damaged file.
        return None
    finally:
        _end_process_after(0)


def _end_process_after(seconds: float) -> None:
    """Have the system end this process after so much more processor time, or with 0 never."""
    if hasattr(signal, "setitimer"):  # Windows has no such timer.
        signal.setitimer(signal.ITIMER_PROF, seconds)
