"""Many pieces of work on all cores: in order, past a failure, and with bounded memory."""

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
# Pictures are worked on side by side, which beats sharing each among all threads, while they have
# no more than this many pixels in all. A larger one has the machine, and its memory, to itself.
_PIXELS_AT_ONCE = 5_000_000


class Work(NamedTuple, Generic[R]):
    run: Callable[[int, Progress], list[R | BayesinrError]]  # Takes its number of threads.
    results: int
    pixels: int


def map_in_order(work: Callable[[T], R], items: Iterable[T], threads: int) -> Iterator[R]:
    """Only a few items are taken ahead of the last result."""
    if threads <= 1:
        yield from map(work, items)
        return
    pool, running = ThreadPoolExecutor(threads), deque[Future[R]]()
    try:
        for item in items:
            running.append(pool.submit(work, item))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def run_in_order(
    works: Iterable[Work[R]], cores: int, progress: Progress
) -> Iterator[R | BayesinrError]:
    """`progress` is given the number of results that are done, with fractions."""
    stop, lock, done = threading.Event(), threading.Lock(), 0.0

    def run(work: Work[R], threads: int) -> list[R | BayesinrError]:
        share = 0.0

        def report(now: float) -> None:
            nonlocal done, share
            if stop.is_set():
                raise KeyboardInterrupt
            with lock:
                done, share = done + (now - share) * work.results, now
                progress(done)

        try:
            with explaining_shortage():
                results = work.run(threads, report)
        except BayesinrError as error:
            results = [error] * work.results
        report(1)
        return results

    pool, running = ThreadPoolExecutor(cores), deque[tuple[Future, int]]()
    try:
        for work, following in pairwise(chain(works, [None])):
            assert work is not None
            while running and (
                len(running) >= 2 * cores
                or sum(pixels for _, pixels in running) + work.pixels > _PIXELS_AT_ONCE
            ):
                yield from running.popleft()[0].result()
            if not running and (not following or work.pixels + following.pixels > _PIXELS_AT_ONCE):
                yield from run(work, cores)
            else:
                threads = max(cores * work.pixels // _PIXELS_AT_ONCE, 1)
                running.append((pool.submit(run, work, threads), work.pixels))
        while running:
            yield from running.popleft()[0].result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
