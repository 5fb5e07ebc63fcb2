"""Compressing many images on all cores. Each gives its result or its error, in order.

Images are read only when their turn comes. Small ones are coded side by side, or in *groups* that
go to the codec in one call, where that keeps a GPU busy. In a *sequence*, each is coded against the
file of the one before, so they are taken one at a time.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from bayesinr.codecs.registry.encoders import lossy_encoder
from bayesinr.decode.file import CompressedFile
from bayesinr.encode.pipeline import encode, encode_together
from bayesinr.encode.request import Request
from bayesinr.encode.result import Encoded
from bayesinr.encode.source import Input
from bayesinr.errors import BayesinrError, attempt
from bayesinr.image.picture import Picture
from bayesinr.io.inputs import Array
from bayesinr.io.reading import area_of
from bayesinr.io.runner import library_runner
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.isolation import Runner
from bayesinr.runtime.workers import Timed, Work, run_in_order

_SURELY_LARGE_PIXELS = 2**25  # An image with more is worked on alone, whatever it has exactly.
_LEAST_PIXELS = 32**2  # A smaller picture counts as this many, since each costs some memory.

Result = Timed[Encoded] | BayesinrError


class _Waiting(NamedTuple):
    """An image that has not been read yet, or the error that stands in its place."""

    image: Input | BayesinrError
    pixels: int  # It is 0 if that is not known.


def encode_all(
    images: Iterable[Input | BayesinrError],
    request: Request,
    machine: Machine,
    progress: Progress,
    *,
    is_batch: bool = True,
    reference_for: Callable[[int], CompressedFile | None] = lambda number: None,
) -> Iterator[Result]:
    """Yield each image's result or error. `progress` is given the number that are done.

    In a sequence, `reference_for` returns the reference of the image with a number, from 0. It is
    not called until the result before that image's has been taken.
    """
    with library_runner(is_batch) as runner:
        waiting = (_Waiting(image, _pixels_of(image, runner)) for image in images)
        if not request.is_sequence:
            encoder = _GroupEncoder(request, machine, runner)
            groups = _grouped(waiting, cache(partial(_group_pixels, request, machine)))
            yield from run_in_order(map(encoder.work_for, groups), machine.threads, progress)
            return
        for number, frame in enumerate(waiting):
            reference = attempt(partial(reference_for, number))
            if isinstance(reference, BayesinrError):
                frame = _Waiting(reference, 0)
                reference = None
            work = _GroupEncoder(request.with_reference(reference), machine, runner).work_for(
                [frame]
            )
            yield from run_in_order([work], machine.threads, within(progress, number, number + 1))


@dataclass(frozen=True)
class _GroupEncoder:
    """Encodes groups of images under one request."""

    request: Request
    machine: Machine
    runner: Runner  # It calls the image libraries.

    def work_for(self, group: list[_Waiting]) -> Work[Timed[Encoded]]:
        """Return the work of encoding a group, for `run_in_order` to give threads to."""
        images = [waiting.image for waiting in group]
        pixels = sum(waiting.pixels for waiting in group)
        return Work(partial(self._encode, images), len(group), pixels)

    def _encode(
        self, images: list[Input | BayesinrError], threads: int, progress: Progress
    ) -> list[Result]:
        """Return each image's result or error. The results share the group's time evenly."""
        began = time.perf_counter()
        machine = replace(self.machine, threads=threads)
        outcomes: list[Encoded | BayesinrError]
        if len(images) == 1 and not isinstance(images[0], BayesinrError):
            outcomes = [encode(images[0], self.request, machine, progress, self.runner)]
        else:
            outcomes = encode_together(images, self.request, machine, progress, self.runner)
        seconds = (time.perf_counter() - began) / len(images)
        return [
            outcome if isinstance(outcome, BayesinrError) else Timed(outcome, seconds)
            for outcome in outcomes
        ]


def _pixels_of(image: Input | BayesinrError, runner: Runner) -> int:
    """Return about how many pixels an image has, from a file's header alone, or 0 if unknown."""
    if isinstance(image, Picture):
        return sum(part.area for part in image.parts())
    if isinstance(image, Array):
        return image.form.pixels
    if isinstance(image, Path) and os.path.isfile(image):
        guess = image.stat().st_size // 2
        if guess > _SURELY_LARGE_PIXELS:  # Listing a long stack's pages would take a while.
            return guess
        with suppress(BayesinrError):
            return runner(area_of, image.absolute()) or guess
    return 0


def _group_pixels(request: Request, machine: Machine) -> int:
    """Return how many pixels the codec is best given in one call. This may import torch."""
    if request.has_lossless_prior:
        return 0
    prior = request.for_file(is_lossy=True).prior
    return lossy_encoder(prior).batch_pixels(machine, request.effort)


def _grouped(
    images: Iterable[_Waiting], most_pixels: Callable[[], int]
) -> Iterator[list[_Waiting]]:
    """Yield the images in groups of at most `most_pixels`, which is not asked of a lone image."""
    group: list[_Waiting] = []
    group_pixels = 0
    for image in images:
        pixels = max(image.pixels, _LEAST_PIXELS)
        if group and group_pixels + pixels > most_pixels():
            yield group
            group = []
            group_pixels = 0
        group.append(image)
        group_pixels += pixels
    if group:
        yield group
