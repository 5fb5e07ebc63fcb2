"""Sharing one picture's work among threads.

The compiled kernels release Python's global lock, so they run side by side. The threads live only
as long as one `with` block, so a process that forks later finds none.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def available_cores() -> int:
    """Return the number in `OMP_NUM_THREADS`, or else that of the cores this process may run on."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked) > 0:
        return int(asked)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Threads:
    """A pool of threads for a `with` block. A pool of one works in the caller's thread."""

    def __init__(self, count: int = 1) -> None:
        """Allow `count` threads. Each starts when it is first needed."""
        self.count = count
        self._pool = ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        """Return the pool."""
        return self

    def __exit__(self, *_: object) -> None:
        """Wait for the work that is running, and drop the work that has not started."""
        self._pool.shutdown(cancel_futures=True)

    def imap(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `work(item)` for each item in order. A result is held only until it is taken."""
        items = list(items)
        if self.count == 1 or len(items) < 2:
            return map(work, items)
        return self._pool.map(work, items)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Return `work(item)` for each item, in order."""
        return list(self.imap(work, items))

    def share(self, work: Callable[[slice], object], count: int, grain: int = 1024) -> None:
        """Cut `range(count)` into a slice for each thread, and call `work` on them side by side.

        Each slice starts on a multiple of `grain`, and the last may reach past `count`. The
        caller's thread takes the first slice.
        """
        grains_per_thread = -(-count // (grain * self.count))
        size = grain * max(grains_per_thread, 1)
        if size >= count:
            work(slice(0, size))
            return
        futures = [
            self._pool.submit(work, slice(start, start + size))
            for start in range(size, count, size)
        ]
        try:
            work(slice(0, size))
        finally:
            wait(futures)
        for future in futures:
            future.result()  # This raises what the thread raised.
