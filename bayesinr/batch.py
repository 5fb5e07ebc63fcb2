"""Compressing and decompressing many pictures. Each gives its result or its error, in order."""

import functools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

from bayesinr.codecs import CODECS
from bayesinr.decoder import decode
from bayesinr.devices import Machine
from bayesinr.encoder import Encoded, Extras, check_target, encode_together
from bayesinr.errors import BayesinrError, attempt, or_raise
from bayesinr.format.container import claimed_area
from bayesinr.images.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.settings import Effort, Progress, Size, Target
from bayesinr.workers import Work, run_in_order

R = TypeVar("R")
_LEAST_PIXELS = 32**2  # A smaller picture counts as this many, since each costs some memory.


class Source(NamedTuple):
    """A picture that is not read until its turn comes."""

    read: Callable[[], Picture]
    pixels: int  # 0 if that is not known.


class Packed(NamedTuple, Generic[R]):
    """A compressed file, and what to make of its picture while it is still in its thread."""

    read: Callable[[], bytes]
    beside: Path | None
    finish: Callable[[Picture], R]


class Timed(NamedTuple, Generic[R]):
    result: R
    seconds: float


def encode_all(
    sources: Iterable[Source],
    prior: Prior,
    target: Target,
    effort: Effort,
    machine: Machine,
    progress: Progress,
    *,
    keep_metadata: bool,
) -> Iterator[Timed[Encoded] | BayesinrError]:
    check_target(prior, target)
    extras = Extras(metadata=keep_metadata, exact=True)

    def run(
        group: list[Source], threads: int, progress: Progress
    ) -> list[Timed[Encoded] | BayesinrError]:
        began, read = time.perf_counter(), [attempt(source.read) for source in group]
        pictures, share = (
            [x for x in read if isinstance(x, Picture)],
            replace(machine, threads=threads),
        )
        done = attempt(
            lambda: encode_together(pictures, prior, target, effort, share, progress, extras)
        )
        made = repeat(done) if isinstance(done, BayesinrError) else iter(done)
        results = [next(made) if isinstance(x, Picture) else x for x in read]
        seconds = (time.perf_counter() - began) / len(group)
        return [x if isinstance(x, BayesinrError) else Timed(x, seconds) for x in results]

    groups = _grouped(sources, CODECS[prior.kind].together_pixels(machine))
    works = (
        Work(functools.partial(run, x), len(x), sum(source.pixels for source in x)) for x in groups
    )
    return run_in_order(works, machine.threads, progress)


def _grouped(sources: Iterable[Source], most_pixels: int) -> Iterator[list[Source]]:
    group: list[Source] = []
    pixels = 0
    for source in sources:
        pixels += (own := max(source.pixels, _LEAST_PIXELS))
        if group and pixels > most_pixels:
            yield group
            group, pixels = [], own
        group.append(source)
    if group:
        yield group


def decode_all(
    files: Iterable[Packed[R]],
    named: Prior | PriorFile | None,
    size: Size | None,
    max_pixels: int,
    machine: Machine,
    progress: Progress,
    *,
    partial: bool = False,
    texture: bool = True,
) -> Iterator[Timed[R] | BayesinrError]:
    def work_for(file: Packed[R]) -> Work[Timed[R]]:
        data = attempt(file.read)

        def run(threads: int, _: Progress) -> list[Timed[R] | BayesinrError]:
            began, whole = time.perf_counter(), or_raise(data)
            picture = decode(
                whole,
                named,
                beside=file.beside,
                size=size,
                max_pixels=max_pixels,
                threads=threads,
                partial=partial,
                texture=texture,
            )
            return [Timed(file.finish(picture), time.perf_counter() - began)]

        own = claimed_area(data) if isinstance(data, bytes) else 0
        drawn = math.prod(size) if isinstance(size, tuple | list) else int(size or 0) ** 2
        return Work(run, 1, max(own, drawn))

    return run_in_order(map(work_for, files), machine.threads, progress)
