"""Meeting one size or one PSNR for a picture whose tiles and parts are coded one after another.

One quantiser step for all of them shares the bytes as each needs. So a *survey* first searches for
that step, in passes over the whole picture at the fast effort. At a higher effort, one more pass
then codes each tile to the size or the PSNR that it had in the survey.

A *part* is one band of one page, and a *draft* is the picture with a job for each part. A *step
index* names a quantiser step. A pass's *margin* is how far it is on the right side of the target.
"""

import math
from dataclasses import replace

import numpy as np

from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.step_search import Goal, find_step
from bayesinr.encode.coded import CodedPart, payloads_of
from bayesinr.encode.container import assemble, file_size
from bayesinr.encode.inter import Pass, cut_into_tiles, encoder_of
from bayesinr.encode.jobs import Draft
from bayesinr.errors import TargetError
from bayesinr.image.picture import Picture
from bayesinr.progress import Progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort

_SIZE_WINDOW = 0.025  # The search for a size ends at a margin below this, in log bytes.
_PSNR_WINDOW = 0.095  # The search for a PSNR ends at a margin below this, in dB.
_SURVEY_SHARE = 0.25  # The survey takes this share of the time, at the default effort.
_MOST_EXTRA = 0.03  # A tile may grow by this share, on the bytes that earlier tiles left over.
_LENGTH_BYTES = 2  # These are kept back for each tile, whose length may then take a longer field.
_LEAST_PSNR = 1
_MOST_PSNR = 200


def code_at_one_step(draft: Draft, machine: Machine, progress: Progress) -> list[CodedPart]:
    """Code the parts so that together they meet the plan's budget or PSNR, or raise an error."""
    tiles = cut_into_tiles(draft)
    is_fast = draft.plan.request.effort == Effort.FAST
    survey_share = 1 if is_fast else _SURVEY_SHARE
    survey = _Survey(draft, tiles, machine, within(progress, 0, survey_share))
    step_index, surveyed = survey.search()
    if is_fast:
        return surveyed

    effort = draft.plan.request.effort
    coding = Pass(draft, tiles, effort, machine, within(progress, survey_share, 1))
    budget = draft.plan.budget
    try:
        if budget is None:
            surplus = _psnr_of(surveyed, draft, tiles) - (draft.plan.target.psnr or 0)
            _refine_to_psnr(coding, payloads_of(surveyed), step_index, surplus)
        else:
            spare_bytes = budget - _size_of(surveyed, draft)
            _refine_to_size(coding, payloads_of(surveyed), step_index, spare_bytes)
    except TargetError:  # What predicts a tile has changed, and may have left it short.
        return surveyed
    refined = coding.parts()
    return refined if budget is None or _size_of(refined, draft) <= budget else surveyed


class _Survey:
    """The search for the step index at which a fast pass just meets the target."""

    def __init__(
        self, draft: Draft, tiles: list[list[Job]], machine: Machine, progress: Progress
    ) -> None:
        """Prepare to search. `tiles` has the jobs of each of the draft's parts."""
        self._draft = draft
        self._tiles = tiles
        self._machine = machine
        self._progress = progress
        self._pass_count = 0
        self._parts_by_index: dict[float, list[CodedPart]] = {}
        # Once these are set, each tile keeps the predictor that its payload among them has.
        self._settled_payloads: list[Payload] = []

    def search(self) -> tuple[float, list[CodedPart]]:
        """Return the step index and its pass's parts, or raise an error if no step will do."""
        plan = self._draft.plan
        forecast = encoder_of(self._draft).forecast(job for jobs in self._tiles for job in jobs)
        if plan.budget is None:
            goal = Goal(self._margin, forecast.psnr - (plan.target.psnr or 0), _PSNR_WINDOW, -1)
        else:
            log_budget = math.log(max(plan.budget, 1))
            goal = Goal(self._margin, log_budget - forecast.log_bytes, _SIZE_WINDOW, 1)
        index = find_step(goal, forecast, 0, None)

        # The size jumps at a step where a tile gives up its predictor, and may jump over the
        # window. Then the search goes on with the predictors kept.
        parts = self._parts_at(index)
        is_predicted = any(payload.referred for payload in payloads_of(parts))
        if is_predicted and self._margin(index) > goal.window:
            self._settled_payloads = payloads_of(parts)
            self._parts_by_index = {index: parts}
            index = find_step(goal, forecast, 0, index)
            parts = self._parts_at(index)

        if self._margin(index) >= 0:
            return index, parts
        if plan.budget is None:
            raise self._draft.jobs[0].too_fine(_psnr_of(parts, self._draft, self._tiles))
        raise TooSmall(_size_of(parts, self._draft))

    def _margin(self, index: float) -> float:
        """Return the margin of the pass at this step index, in dB or in log bytes."""
        plan = self._draft.plan
        parts = self._parts_at(index)
        if plan.budget is None:
            return _psnr_of(parts, self._draft, self._tiles) - (plan.target.psnr or 0)
        return math.log(max(plan.budget, 1) / _size_of(parts, self._draft))

    def _parts_at(self, index: float) -> list[CodedPart]:
        """Return the parts of a fast pass at this step index, which is run only once."""
        if index in self._parts_by_index:
            return self._parts_by_index[index]
        # Nobody knows how many passes there will be, so each takes half the progress that is left.
        remaining = 0.5**self._pass_count
        self._pass_count += 1
        progress = within(self._progress, 1 - remaining, 1 - remaining / 2)
        coding = Pass(self._draft, self._tiles, Effort.FAST, self._machine, progress)
        target = replace(self._draft.plan.target, bytes=None, bpp=None, psnr=None)
        for number, job in enumerate(coding.jobs()):
            if self._settled_payloads:
                job = _predicted_as(job, self._settled_payloads[number])
            job = replace(job, target=target, payload_budget=None, step_index=index, log=None)
            coding.code(job)
        self._parts_by_index[index] = coding.parts()
        return self._parts_by_index[index]


def _refine_to_psnr(coding: Pass, surveyed: list[Payload], index: float, surplus: float) -> None:
    """Code each tile to the PSNR of its surveyed payload, less the whole picture's `surplus`."""
    for job, payload in zip(coding.jobs(), surveyed, strict=True):
        floor = max(min(payload.psnr - surplus, _MOST_PSNR), _LEAST_PSNR)
        job = _predicted_as(job, payload)
        coding.code(replace(job, target=replace(job.target, psnr=floor), step_index=index))


def _refine_to_size(coding: Pass, surveyed: list[Payload], index: float, spare_bytes: int) -> None:
    """Code each tile to the size of its surveyed payload, and a little of what is spare."""
    for job, payload in zip(coding.jobs(), surveyed, strict=True):
        usable_bytes = max(spare_bytes - _LENGTH_BYTES * len(surveyed), 0)
        extra_bytes = min(usable_bytes, round(_MOST_EXTRA * len(payload.data)))
        job = _predicted_as(job, payload)
        coding.code(replace(job, payload_budget=len(payload.data) + extra_bytes, step_index=index))
        spare_bytes += len(payload.data) - len(coding.payloads[-1].data)


def _predicted_as(job: Job, earlier: Payload) -> Job:
    """Return a job that must be predicted as an earlier payload of its tile was, or not at all."""
    references = {
        kind: planes for kind, planes in job.references.items() if kind == earlier.referred
    }
    return replace(job, references=references, must_refer=True)


def _size_of(parts: list[CodedPart], draft: Draft) -> int:
    """Return the bytes of the file that has these parts."""
    return file_size(assemble(draft.picture, [part.container for part in parts]))


def _psnr_of(parts: list[CodedPart], draft: Draft, tiles: list[list[Job]]) -> float:
    """Return a floor on the whole picture's PSNR. Where tiles overlap, both count in full."""
    jobs = [job for part_jobs in tiles for job in part_jobs]
    squared_error = sum(
        _counted_samples(job.picture) * 10 ** (-payload.psnr / 10)
        for job, payload in zip(jobs, payloads_of(parts), strict=True)
    )
    samples = sum(_counted_samples(job.picture) for job in draft.jobs)
    return 10 * math.log10(samples / squared_error) if squared_error else math.inf


def _counted_samples(picture: Picture) -> int:
    """Return how many of a picture's samples count towards its PSNR."""
    return int(np.broadcast_to(picture.typical(), picture.pixels.shape).sum())
