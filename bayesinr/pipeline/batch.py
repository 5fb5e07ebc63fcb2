"""Compressing and decompressing many files. Each gives its result or its error, in order."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from bayesinr.bitstream.reader import claimed_area
from bayesinr.errors import BayesinrError, attempt, explaining_shortage, or_raise
from bayesinr.image.picture import Picture
from bayesinr.io.inputs import Array
from bayesinr.io.opening import open_array, open_source
from bayesinr.io.pillow import child_setup
from bayesinr.io.reading import area_of, file_bytes
from bayesinr.pipeline.encode import Source, encode_together
from bayesinr.pipeline.fallback import Original
from bayesinr.pipeline.opened import Opened
from bayesinr.pipeline.request import Encoded, Request
from bayesinr.progress import Progress, within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.isolation import Isolated, Runner, directly
from bayesinr.runtime.threads import available_cores
from bayesinr.runtime.workers import Work, run_in_order
from bayesinr.settings import Size

R = TypeVar("R")
_LEAST_PIXELS = 32**2  # A smaller picture counts as this many, since each costs some memory.

Input = Path | bytes | Picture | Array | BayesinrError  # Bytes are a file's.


class Timed(NamedTuple, Generic[R]):
    result: R
    seconds: float


class _Waiting(NamedTuple):
    """A source that is not read until its turn comes."""

    read: Callable[[], Source]
    pixels: int  # 0 if that is not known.


@contextmanager
def reader_runner(is_batch: bool) -> Iterator[Runner]:
    """With one file, a reader's crash can cost no other, so it needs no process of its own."""
    isolated = Isolated(child_setup())
    try:
        yield isolated if is_batch else directly
    finally:
        isolated.close()


def read_source(given: Input, request: Request, max_pixels: int, run: Runner = directly) -> Source:
    """Return an input as a picture to code, or as a file to give back."""
    if isinstance(given, Picture | BayesinrError):
        return or_raise(given)
    name = given.name if isinstance(given, Path) else ""
    limits = request.limits(max_pixels)
    with explaining_shortage():
        if isinstance(given, Path):  # A child has neither our pipes nor, maybe, our folder.
            given = given.absolute() if os.path.isfile(given) else file_bytes(given, limits)
        if isinstance(given, Array):
            source = open_array(given, request.keeping, limits)
        else:
            source = run(open_source, given, name, request.keeping, limits)
    return Original(source, given, name, limits) if isinstance(source, Picture) else source


def _pixels_of(given: Input, run: Runner) -> int:
    if isinstance(given, Picture):
        return sum(part.area for part in given.parts())
    if isinstance(given, Array):
        return given.form.pixels
    with suppress(BayesinrError):
        if isinstance(given, Path) and os.path.isfile(given):
            return run(area_of, given.absolute()) or given.stat().st_size // 2
    return 0


def encode_all(
    inputs: Iterable[Input],
    request: Request,
    max_pixels: int,
    machine: Machine,
    progress: Progress,
    *,
    is_batch: bool = True,
    before: Callable[[int], Opened | None] = lambda number: None,
) -> Iterator[Timed[Encoded] | BayesinrError]:
    """In a sequence, `before` gives an input's reference, once the last result has been taken."""

    def request_for(number: int) -> Request:
        return request.after(before(number)) if request.is_sequence else request

    def run(
        first: int, group: list[_Waiting], threads: int, progress: Progress
    ) -> list[Timed[Encoded] | BayesinrError]:
        began, read = time.perf_counter(), [attempt(source.read) for source in group]
        sources = [x for x in read if not isinstance(x, BayesinrError)]
        share = replace(machine, threads=threads)
        done = attempt(lambda: encode_together(sources, request_for(first), share, progress))
        made = repeat(done) if isinstance(done, BayesinrError) else iter(done)
        results = [x if isinstance(x, BayesinrError) else next(made) for x in read]
        seconds = (time.perf_counter() - began) / len(group)
        return [x if isinstance(x, BayesinrError) else Timed(x, seconds) for x in results]

    with reader_runner(is_batch) as apart:
        waiting = (
            _Waiting(partial(read_source, x, request, max_pixels, apart), _pixels_of(x, apart))
            for x in inputs
        )
        if request.is_sequence:
            for done, source in enumerate(waiting):
                work = Work(partial(run, done, [source]), 1, source.pixels)
                yield from run_in_order([work], machine.threads, within(progress, done, done + 1))
            return
        most = partial(request.batch_pixels, machine)
        groups = _grouped(waiting, cache(most))
        works = (Work(partial(run, 0, x), len(x), sum(own.pixels for own in x)) for x in groups)
        yield from run_in_order(works, machine.threads, progress)


def _grouped(
    sources: Iterable[_Waiting], most_pixels: Callable[[], int]
) -> Iterator[list[_Waiting]]:
    """`most_pixels` may import torch, so it is not asked for a lone source."""
    group: list[_Waiting] = []
    pixels = 0
    for source in sources:
        pixels += (own := max(source.pixels, _LEAST_PIXELS))
        if group and pixels > most_pixels():
            yield group
            group, pixels = [], own
        group.append(source)
    if group:
        yield group


class Packed(NamedTuple, Generic[R]):
    """A compressed file, and what to make of its bytes with some threads, a runner and progress."""

    read: Callable[[], Blob]
    finish: Callable[[Blob, int, Runner, Progress], R]


def decode_all(
    files: Iterable[Packed[R]],
    size: Size | None,
    progress: Progress,
    *,
    is_batch: bool = True,
) -> Generator[Timed[R] | BayesinrError, None, None]:
    drawn = math.prod(size) if isinstance(size, tuple | list) else int(size or 0) ** 2

    def work_for(file: Packed[R], apart: Runner) -> Work[Timed[R]]:
        data = attempt(explaining_shortage()(file.read))

        def run(threads: int, progress: Progress) -> list[Timed[R] | BayesinrError]:
            began, result = (
                time.perf_counter(),
                file.finish(or_raise(data), threads, apart, progress),
            )
            return [Timed(result, time.perf_counter() - began)]

        own = max(claimed_area(data), len(data) // 2) if isinstance(data, Blob) else 0
        return Work(run, 1, max(own, drawn))

    with reader_runner(is_batch) as apart:
        yield from run_in_order((work_for(x, apart) for x in files), available_cores(), progress)
