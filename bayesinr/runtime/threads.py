"""Sharing kernels' work among threads. They live for one call, so a fork finds none."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def available_cores() -> int:
    """Those that this process may run on, or as many as `OMP_NUM_THREADS` says."""
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Threads:
    def __init__(self, count: int = 1) -> None:
        self.count, self._pool = count, ThreadPoolExecutor(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def imap(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """In order. A result is held only until it is taken."""
        items = list(items)
        alone = self.count == 1 or len(items) < 2
        return map(work, items) if alone else self._pool.map(work, items)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> list[R]:
        return [*self.imap(work, items)]

    def share(self, work: Callable[[slice], object], count: int, grain: int = 1024) -> None:
        """Call `work` on parts of `range(count)` side by side. Each starts on a whole `grain`."""
        size = grain * max(-(-count // (grain * self.count)), 1)
        others = [self._pool.submit(work, slice(n, n + size)) for n in range(size, count, size)]
        try:
            work(slice(0, size))
        finally:
            wait(others)
        for other in others:
            other.result()
