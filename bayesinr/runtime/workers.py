"""Running many pieces of work on all cores, with results in order and with bounded memory.

Small pictures are worked on side by side, which is faster than sharing each among all the threads.
A large one has the machine, and its memory, to itself.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Generic, NamedTuple, TypeVar

from bayesinr.errors import BayesinrError, explaining_shortage
from bayesinr.progress import Progress

T = TypeVar("T")
R = TypeVar("R")
_PIXELS_AT_ONCE = 5_000_000  # The pictures that are worked on side by side have at most this many.
_QUEUED_PER_THREAD = 2  # So that no thread is idle while the caller takes a result.


class Work(NamedTuple, Generic[R]):
    """One piece of work, such as a picture or a batch of small ones."""

    # Takes a number of threads and a callback. Returns each result, or the error in its place.
    run: Callable[[int, Progress], list[R | BayesinrError]]
    results: int  # The length of that list.
    pixels: int  # A measure of the memory that it needs.


class Timed(NamedTuple, Generic[R]):
    """The result of some work, and the time that it took."""

    result: R
    seconds: float


def map_in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Yield `work(item)` for each item in order. Only a few items are taken ahead of the caller."""
    if threads <= 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(threads)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > _QUEUED_PER_THREAD * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_order(
    works: Iterable[Work[R]], cores: int, progress: Progress
) -> Iterator[R | BayesinrError]:
    """Yield the results of all the works in order, with an error in place of each that failed.

    `progress` is told the number of results that are done, with fractions, and not a share of all.
    If the caller stops taking results, the running works end at their next report of progress.
    """
    tally = _Tally(progress)
    pool = ThreadPoolExecutor(cores)
    running: deque[_Running] = deque()
    try:
        for work, following in pairwise(chain(works, [None])):
            assert work is not None
            while running and not _has_room(running, work, cores):
                yield from running.popleft().future.result()
            can_pair = following is not None and work.pixels + following.pixels <= _PIXELS_AT_ONCE
            if running or can_pair:
                threads = max(cores * work.pixels // _PIXELS_AT_ONCE, 1)
                running.append(_Running(pool.submit(_run, work, threads, tally), work.pixels))
            else:
                yield from _run(work, cores, tally)
        while running:
            yield from running.popleft().future.result()
    finally:
        tally.stop()
        pool.shutdown(cancel_futures=True)


class _Running(NamedTuple):
    """A piece of work that was handed to the pool, and whose results have not been taken."""

    future: Future
    pixels: int


def _has_room(running: deque[_Running], work: Work, cores: int) -> bool:
    """Return whether this work may start beside those that are running."""
    pixels = work.pixels + sum(other.pixels for other in running)
    return len(running) < _QUEUED_PER_THREAD * cores and pixels <= _PIXELS_AT_ONCE


class _Tally:
    """The count of the results that are done, to which works on several threads add."""

    def __init__(self, progress: Progress) -> None:
        """Start at 0. `progress` is told each new count."""
        self._progress = progress
        self._count = 0.0
        self._lock = threading.Lock()
        self._is_stopped = threading.Event()

    def add(self, results: float) -> None:
        """Add to the count, or interrupt the calling work if the tally has been stopped."""
        if self._is_stopped.is_set():
            raise KeyboardInterrupt
        with self._lock:
            self._count += results
            self._progress(self._count)

    def stop(self) -> None:
        """Have every work end when it next adds to the count."""
        self._is_stopped.set()


def _run(work: Work[R], threads: int, tally: _Tally) -> list[R | BayesinrError]:
    """Return one work's results. If it raises a `BayesinrError`, that stands for each of them."""
    reported = 0.0
    lock = threading.Lock()  # The work may report from several of its threads.

    def report(done: float) -> None:
        """Add what the work has done since its last report to the tally."""
        nonlocal reported
        with lock:
            gained = done - reported
            reported = done
            tally.add(gained * work.results)

    try:
        with explaining_shortage():
            results = work.run(threads, report)
    except BayesinrError as error:
        results = [error] * work.results
    report(1)
    return results
