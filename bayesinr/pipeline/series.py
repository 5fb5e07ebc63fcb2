"""Encoding a picture's parts in turn: each against the one before, and a large one in tiles."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.lossy_tiles import Box, LossyTiles, Tiling
from bayesinr.codecs.description import Referred
from bayesinr.codecs.encoder import InterEncoder
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.registry.encoders import inter_encoder
from bayesinr.codecs.step_search import Goal, find_step
from bayesinr.errors import TargetError, or_raise
from bayesinr.image.picture import Picture
from bayesinr.pipeline.assembling import assembled
from bayesinr.pipeline.lossy import exact_planes, place_in
from bayesinr.pipeline.overrides import Overrides
from bayesinr.pipeline.request import Request
from bayesinr.progress import Progress, within
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort

_SIZE_WINDOW, _PSNR_WINDOW = 0.025, 0.095  # In log bytes, and in dB.
_SURVEY_SHARE = 0.25  # Of the time, at the default effort.
_MOST_EXTRA = 0.03  # Of its own size: the most that a payload takes of what others left over.

Run = Callable[[list[Job], Effort, Progress], list[Payload | TargetError]]


class Part(NamedTuple):
    container: Container  # With its payload or its tiles.
    payloads: list[Payload]  # None if it is exact.


def is_series(jobs: list[Job], request: Request) -> bool:
    """Whether they cannot be coded all at once."""
    is_linked = request.links and len(jobs) + bool(request.reference) > 1
    return is_linked or any(request.tiling_for(*job.container.size) for job in jobs)


def _windowed(job: Job, box: Box) -> Job:
    """Its samples are a view."""
    whole, (rows, columns) = job.picture, box
    picture = replace(
        whole,
        pixels=whole.pixels[box],
        alpha=None if whole.alpha is None else whole.alpha[box],
        stored=None if whole.stored is None else whole.stored[box],
    )
    size = {"height": rows.stop - rows.start, "width": columns.stop - columns.start}
    return replace(job, picture=picture, container=Container(**size, colour=job.container.colour))


class Series:
    def __init__(
        self, picture: Picture, jobs: list[Job], request: Request, run: Run, threads: Threads
    ) -> None:
        self.picture, self.jobs, self.request = picture, jobs, request
        self.run, self.threads = run, threads
        encoder = inter_encoder(request.prior)
        assert encoder
        self.encoder: InterEncoder = encoder
        pages = picture, *picture.pages
        self.places = [(n, band) for n, x in enumerate(pages) for band in range(1 + len(x.bands))]
        self.tilings = [request.tiling_for(*job.container.size) for job in jobs]
        self.tiles = [*map(self._tile_jobs, jobs, self.tilings)]
        self._numbers = {place: number for number, place in enumerate(self.places)}

    def _tile_jobs(self, job: Job, tiling: Tiling | None) -> list[Job]:
        if not tiling:
            return [job]
        overrides = Overrides(job.container, job.picture)
        tiles = [
            replace(_windowed(job, box), override=overrides.within(box).apply, log=None)
            for box in tiling.boxes
        ]
        tiles[0] = replace(tiles[0], log=job.log)
        return self.encoder.share_step_map(job, tiles, tiling.boxes)

    def _earlier(self, number: int) -> dict[Referred, int]:
        """The parts of this picture that one may refer to."""
        (page, band), size = self.places[number], self.jobs[number].container.size
        found = {Referred.BAND: self._numbers.get((page, band - 1))}
        if page % self.request.key_interval:
            found[Referred.PAGE] = self._numbers.get((page - 1, band))
        return {
            kind: other
            for kind, other in found.items()
            if self.request.links and other is not None and self.jobs[other].container.size == size
        }

    def _in_reference(self, number: int, tile: int) -> dict[Referred, np.ndarray]:
        (page, band), file, tiling = (
            self.places[number],
            self.request.reference,
            self.tilings[number],
        )
        place = place_in(file, -1, band) if file and not page else None
        if not place or not place.can_be_referred:
            return {}
        tiles = place.part.lossy_tiles
        if (place.part.size, tiles and tiles.tiling) != (self.jobs[number].container.size, tiling):
            return {}
        planes = exact_planes(place, tile, self.threads)
        return {} if planes is None else {Referred.PAGE: planes}

    def _container(self, number: int, payloads: list[Payload]) -> Container:
        container, tiling = self.jobs[number].container, self.tilings[number]
        if tiling:
            return replace(container, lossy_tiles=LossyTiles.of(tiling, [x.data for x in payloads]))
        return replace(container, payload=payloads[0].data)

    def _coded(
        self,
        effort: Effort,
        asked: Callable[[Job, list[Payload]], Job],
        progress: Progress,
        or_exact: Callable[[Job, Container], Container] = lambda job, container: container,
    ) -> list[Part]:
        """`asked` gives what a tile is to meet, after all the payloads before it."""
        earlier = [*map(self._earlier, range(len(self.jobs)))]
        last_use = {other: number for number, own in enumerate(earlier) for other in own.values()}
        held, parts, made = dict[int, list[np.ndarray | None]](), [], list[Payload]()
        done, whole = 0, sum(job.picture.area for job in self._every())
        for number, tiles in enumerate(self.tiles):
            planes = []
            for tile, job in enumerate(tiles):
                known = {x: held[n][tile] for x, n in earlier[number].items() if n in held}
                references = {**self._in_reference(number, tile), **known}
                job = replace(job, references=references, is_referred=number in last_use)
                share = within(progress, done / whole, (done := done + job.picture.area) / whole)
                payload = or_raise(self.run([asked(job, made)], effort, share)[0])
                planes.append(payload.planes)
                made.append(payload._replace(planes=None))
            container = or_exact(self.jobs[number], self._container(number, made[-len(tiles) :]))
            parts.append(Part(container, [] if container.exact else made[-len(tiles) :]))
            held |= {} if container.exact else {number: planes}
            held = {n: own for n, own in held.items() if last_use.get(n, 0) > number}
        return self._naming_reference(parts)

    def _naming_reference(self, parts: list[Part]) -> list[Part]:
        first = (
            x
            for (page, _), own in zip(self.places, parts, strict=True)
            if not page
            for x in own.payloads
        )
        if not (file := self.request.reference) or all(x.referred != Referred.PAGE for x in first):
            return parts
        named = parts[0].container.adding({Section.REFERENCE: file.id})
        return [parts[0]._replace(container=named), *parts[1:]]

    def _every(self) -> Iterator[Job]:
        return (job for tiles in self.tiles for job in tiles)

    def _size(self, parts: list[Part]) -> int:
        return len(assembled(self.picture, [x.container for x in parts], self.request.prior))

    def _psnr(self, parts: list[Part]) -> float:
        """At least: where tiles overlap, the errors of both count in full."""
        pairs = zip(self._every(), _payloads(parts), strict=True)
        errors = sum(_samples(job.picture) * 10 ** (-x.psnr / 10) for job, x in pairs)
        samples = sum(_samples(job.picture) for job in self.jobs)
        return 10 * math.log10(samples / errors) if errors else math.inf

    def parts(
        self, or_exact: Callable[[Job, Container], Container], progress: Progress
    ) -> list[Part]:
        """`or_exact` may give an exact part in place of a lossy one."""
        target, effort = self.jobs[0].target, self.request.effort
        budget = target.budget_bytes(sum(job.picture.area for job in self.jobs))
        if budget is None and not (target.psnr and any(self.tilings)):
            return self._coded(effort, lambda job, _: job, progress, or_exact)
        share = 1 if effort == Effort.FAST else _SURVEY_SHARE
        index, plain = self._at_one_step(budget, within(progress, 0, share))
        if effort == Effort.FAST:
            return plain
        return self._improved(index, plain, budget, within(progress, share, 1))

    def _at_one_step(self, budget: int | None, progress: Progress) -> tuple[float, list[Part]]:
        """With the step that meets the target, at `fast`. It shares a budget as the parts need."""
        target, tried = self.jobs[0].target, dict[float, list[Part]]()
        plain, chosen = replace(target, bytes=None, bpp=None, psnr=None), list[Payload]()
        halves = (within(progress, 1 - 0.5**n, 1 - 0.5 ** (n + 1)) for n in count())

        def margin(index: float) -> float:
            def asked(job: Job, made: list[Payload]) -> Job:
                job = _referring_as(chosen[len(made)], job) if chosen else job
                return replace(job, target=plain, payload_budget=None, step_index=index, log=None)

            if index not in tried:
                tried[index] = self._coded(Effort.FAST, asked, next(halves))
            if budget is None:
                return self._psnr(tried[index]) - (target.psnr or 0)
            return math.log(max(budget, 1) / self._size(tried[index]))

        forecast = self.encoder.forecast(self._every())
        if budget is None:
            goal = Goal(margin, forecast.psnr - (target.psnr or 0), _PSNR_WINDOW, -1)
        else:
            goal = Goal(margin, math.log(max(budget, 1)) - forecast.log_bytes, _SIZE_WINDOW, 1)
        index = find_step(goal, forecast, 0, None)
        # The size jumps at a step where a reference is given up. So search on with it kept.
        if margin(index) > goal.window and any(x.referred for x in _payloads(tried[index])):
            chosen, tried = _payloads(tried[index]), {index: tried[index]}
            index = find_step(goal, forecast, 0, index)
        if margin(index) >= 0:
            return index, tried[index]
        if budget is None:
            raise self.jobs[0].too_fine(self._psnr(tried[index]))
        raise TooSmall(self._size(tried[index]))

    def _improved(
        self, index: float, plain: list[Part], budget: int | None, progress: Progress
    ) -> list[Part]:
        """Each tile is held to the reference, and the size or the PSNR, that it had at `fast`."""
        before = _payloads(plain)
        spare = 0 if budget is None else budget - self._size(plain)
        surplus = self._psnr(plain) - (self.jobs[0].target.psnr or 0)

        def asked(job: Job, made: list[Payload]) -> Job:
            job = _referring_as(own := before[len(made)], job)
            if budget is None:
                floor = max(min(own.psnr - surplus, 200), 1)
                return replace(job, target=replace(job.target, psnr=floor), step_index=index)
            left = spare + sum(
                len(a.data) - len(b.data) for a, b in zip(before, made, strict=False)
            )
            # A longer payload may take a longer length too.
            extra = min(max(left - 2 * len(before), 0), round(_MOST_EXTRA * len(own.data)))
            return replace(job, payload_budget=len(own.data) + extra, step_index=index)

        try:
            parts = self._coded(self.request.effort, asked, progress)
        except TargetError:  # A tile's reference has changed, and may have left it short.
            return plain
        return parts if budget is None or self._size(parts) <= budget else plain


def _payloads(parts: list[Part]) -> list[Payload]:
    return [x for part in parts for x in part.payloads]


def _referring_as(earlier: Payload, job: Job) -> Job:
    kept = {kind: x for kind, x in job.references.items() if kind == earlier.referred}
    return replace(job, references=kept, must_refer=True)


def _samples(picture: Picture) -> int:
    """That its PSNR is of."""
    return int(np.broadcast_to(picture.typical(), picture.pixels.shape).sum())
