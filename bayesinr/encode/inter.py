"""Coding a picture's parts one after another, with inter prediction, and a large part in tiles.

A *part* is one band of one page, and a small part counts as one tile. A tile may be predicted from
the same tile of an earlier part, or of the *reference*, an earlier compressed file. For that it is
given the earlier tile's *exact planes*: its luma and chromas, as a decoder will compute them. A
*pass* codes every tile of every part once, and a *draft* is the picture with a job for each part.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.description import Referred
from bayesinr.codecs.encoder import InterEncoder
from bayesinr.codecs.job import Job, Payload
from bayesinr.codecs.registry.encoders import inter_encoder
from bayesinr.decode.inter import exact_planes
from bayesinr.decode.overrides import Overrides
from bayesinr.decode.part import part_at
from bayesinr.encode.coded import CodedPart
from bayesinr.encode.jobs import Draft, run_jobs
from bayesinr.encode.part import finish_part
from bayesinr.errors import or_raise
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort


def code_in_turn(draft: Draft, machine: Machine, progress: Progress) -> list[CodedPart]:
    """Code the draft's parts in one pass, in which each tile meets the target by itself."""
    coding = Pass(draft, cut_into_tiles(draft), draft.plan.request.effort, machine, progress)
    for job in coding.jobs():
        coding.code(job)
    return coding.parts()


def encoder_of(draft: Draft) -> InterEncoder:
    """Return the encoder of a draft whose plan has tiles or inter prediction."""
    encoder = inter_encoder(draft.plan.request.prior)
    assert encoder
    return encoder


def cut_into_tiles(draft: Draft) -> list[list[Job]]:
    """Return the jobs of each part's tiles.

    A *job* is all that the codec needs to code one picture. Two things are chosen for the whole
    part, and each tile gets its piece of them. The *overrides* are samples that the decoder sets
    exactly, such as a white background, so a tile's PSNR must allow for them. The *step map* varies
    the quantiser's step over the picture, and must agree where tiles meet.
    """
    jobs_by_part = []
    for job, part in zip(draft.jobs, draft.plan.parts, strict=True):
        if not part.tiling:
            jobs_by_part.append([job])
            continue
        overrides = Overrides.of(job.container, job.picture)
        tiles = [_tile_job(job, box, overrides) for box in part.tiling.boxes]
        # `--log` records one curve of optimisation for each part, so only the first tile writes it.
        tiles[0] = replace(tiles[0], log=job.log)
        jobs_by_part.append(encoder_of(draft).share_step_map(job, tiles, part.tiling.boxes))
    return jobs_by_part


class Pass:
    """One pass over a picture. The caller takes each of `jobs`, may change it, and calls `code`."""

    def __init__(
        self,
        draft: Draft,
        tiles: list[list[Job]],
        effort: Effort,
        machine: Machine,
        progress: Progress,
    ) -> None:
        """Start a pass over `tiles`, which has the jobs of each of the draft's parts."""
        self.payloads: list[Payload] = []  # Those of all the tiles that are coded so far.
        self._draft = draft
        self._tiles = tiles
        self._effort = effort
        self._machine = machine
        self._progress = progress
        self._parts: list[CodedPart] = []
        self._total_pixels = sum(job.picture.area for jobs in tiles for job in jobs)
        self._done_pixels = 0
        # The exact planes of each tile: of the current part, and of those that may yet predict one.
        self._current_planes: list[np.ndarray | None] = []
        self._planes_by_part: dict[int, list[np.ndarray | None]] = {}
        # For each part that may predict others, the number of the last part that it may predict.
        self._last_predicted = {
            earlier: number
            for number, part in enumerate(draft.plan.parts)
            for earlier in (part.band_before, part.page_before)
            if earlier is not None
        }

    def jobs(self) -> Iterator[Job]:
        """Yield each tile's job, with the planes that may predict it.

        Those planes come from coding earlier jobs, so call `code` on each before taking the next.
        """
        for number, jobs in enumerate(self._tiles):
            for tile, job in enumerate(jobs):
                references = self._predictors_of(number, tile)
                yield replace(
                    job, references=references, is_referred=number in self._last_predicted
                )

    def code(self, job: Job) -> None:
        """Code the tile that `jobs` has just yielded, or raise a `TargetError`."""
        start = self._done_pixels / self._total_pixels
        self._done_pixels += job.picture.area
        progress = within(self._progress, start, self._done_pixels / self._total_pixels)
        prior = self._draft.plan.request.prior
        (outcome,) = run_jobs([job], prior, self._effort, self._machine, progress)
        payload = or_raise(outcome)
        self._current_planes.append(payload.planes)
        self.payloads.append(payload._replace(planes=None))
        if len(self._current_planes) == len(self._tiles[len(self._parts)]):
            self._end_part()

    def parts(self) -> list[CodedPart]:
        """Return the coded parts. The first names the reference, if that predicts any tile."""
        plan = self._draft.plan
        # Only parts of the first page may use the reference, so for them `PAGE` means that file.
        uses_reference = any(
            payload.referred == Referred.PAGE
            for part_plan, part in zip(plan.parts, self._parts, strict=True)
            if part_plan.uses_reference
            for payload in part.payloads
        )
        if not plan.reference or not uses_reference:
            return self._parts
        first, *others = self._parts
        container = first.container.adding({Section.REFERENCE: plan.reference.id})
        return [first._replace(container=container), *others]

    def _end_part(self) -> None:
        """Finish the part whose last tile was just coded, and drop the planes that none needs."""
        number = len(self._parts)
        payloads = self.payloads[-len(self._current_planes) :]
        part = finish_part(self._draft, number, payloads, self._machine)
        self._parts.append(part)
        if part.payloads:  # Exact samples predict nothing.
            self._planes_by_part[number] = self._current_planes
        self._current_planes = []
        self._planes_by_part = {
            earlier: planes
            for earlier, planes in self._planes_by_part.items()
            if self._last_predicted.get(earlier, 0) > number
        }

    def _predictors_of(self, number: int, tile: int) -> dict[Referred, np.ndarray | None]:
        """Return the exact planes that may predict a tile of the part with this number.

        `Referred.PAGE` is the page before. For the first page, that is the reference's last page,
        so no part has both.
        """
        plan = self._draft.plan
        part = plan.parts[number]
        predictors = {}
        if plan.reference and part.uses_reference:
            with Threads(self._machine.threads) as threads:
                reference_part = part_at(plan.reference, -1, part.band)
                predictors[Referred.PAGE] = exact_planes(reference_part, tile, threads)
        for kind, earlier in ((Referred.BAND, part.band_before), (Referred.PAGE, part.page_before)):
            if earlier is not None and earlier in self._planes_by_part:
                predictors[kind] = self._planes_by_part[earlier][tile]
        return predictors


def _tile_job(job: Job, box: Box, overrides: Overrides) -> Job:
    """Return the job for these rows and columns of a part. Its samples are a view, not a copy."""
    whole = job.picture
    picture = replace(
        whole,
        pixels=whole.pixels[box],
        alpha=None if whole.alpha is None else whole.alpha[box],
        stored=None if whole.stored is None else whole.stored[box],
    )
    height, width = picture.pixels.shape[:2]
    return replace(
        job,
        picture=picture,
        container=Container(height=height, width=width, colour=job.container.colour),
        override=overrides.within(box).apply,
        log=None,
        whole_area=whole.area,
    )
