"""Decoding many compressed files on all cores. Each gives its result or its error, in order."""

import math
import time
from collections.abc import Callable, Generator, Iterable
from typing import Generic, NamedTuple, TypeVar

from bayesinr.bitstream.reader import claimed_area
from bayesinr.errors import BayesinrError, attempt, explaining_shortage, or_raise
from bayesinr.io.runner import library_runner
from bayesinr.progress import Progress
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner
from bayesinr.runtime.threads import available_cores
from bayesinr.runtime.workers import Timed, Work, run_in_order
from bayesinr.settings import Size

R = TypeVar("R")


class DecodeTask(NamedTuple, Generic[R]):
    """How to read one compressed file, and how to turn it into the caller's result."""

    read: Callable[[], Blob]
    # It takes the file's bytes, a count of threads, a runner for image libraries, and progress.
    decode: Callable[[Blob, int, Runner, Progress], R]


def decode_all(
    tasks: Iterable[DecodeTask[R]], size: Size | None, progress: Progress, *, is_batch: bool = True
) -> Generator[Timed[R] | BayesinrError, None, None]:
    """Yield each task's result or error. Small pictures are decoded side by side.

    `size` is the one that the tasks decode at, if any, and only tells how much memory they take.
    `progress` is given the number of tasks that are done.
    """
    output_pixels = math.prod(size) if isinstance(size, tuple | list) else int(size or 0) ** 2
    with library_runner(is_batch) as runner:
        works = (_work_for(task, runner, output_pixels) for task in tasks)
        yield from run_in_order(works, available_cores(), progress)


def _work_for(task: DecodeTask[R], runner: Runner, output_pixels: int) -> Work[Timed[R]]:
    """Read a task's file, and return the work of decoding it with an estimate of its pixels."""
    data = attempt(explaining_shortage()(task.read))

    def run(threads: int, progress: Progress) -> list[Timed[R] | BayesinrError]:
        """Decode the file, or raise the error that reading it gave."""
        began = time.perf_counter()
        result = task.decode(or_raise(data), threads, runner, progress)
        return [Timed(result, time.perf_counter() - began)]

    coded_pixels = max(claimed_area(data), len(data) // 2) if isinstance(data, Blob) else 0
    return Work(run, 1, max(coded_pixels, output_pixels))
