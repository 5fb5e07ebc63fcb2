"""The `bayes` encoder: side information, the field's posterior, and the SIREN's."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.contents import SIREN_STATE_BITS, Contents
from bayesinr.codecs.bayes.costs import chooser_of
from bayesinr.codecs.bayes.decode import coded_siren, draw, drawn_field
from bayesinr.codecs.bayes.field import field_of, siren_prior
from bayesinr.codecs.bayes.layout import (
    GRADE_BITS,
    INDICES_PER_GRADE,
    LEAST_LEVEL,
    noise_of,
)
from bayesinr.codecs.bayes.points import SMALLEST_AREA, points_of
from bayesinr.codecs.bayes.posterior import code_field, expected_bits
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.step_search import Forecast, Goal, find_step
from bayesinr.devices import Machine, need_torch
from bayesinr.errors import TargetError
from bayesinr.images.planes import planes_of
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Prior
from bayesinr.settings import INDICES_PER_OCTAVE, Effort, Progress, within

QUALITY_SHIFT = 12  # In step indices. It brings a quality's PSNR to about `photo`'s.
_SIZE_WINDOW, _PSNR_WINDOW = 0.02, 0.095
_LOSSLESS_INDEX = 128  # A finer noise changes no 8-bit sample.
_ROUGH_STATE_BITS = 12
_ROUGH_GAIN_DB = 0.15  # What the SIREN's posterior and the longer state add to a rough pass.
_SAME_ORIENTATION = 6  # Grades this far apart have the same best bases, or nearly.
_SMALL_AREA = 64 * 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    state_bits: int
    posterior: int = 0  # How many times the config's steps it is fitted for.
    # A small picture is quick, and its few bits are much helped by luck. So it takes a longer
    # state, and under a budget the best of several grades.
    small_state_bits: int
    small_tries: int = 1


RECIPES = {
    Effort.FAST: Recipe(state_bits=12, small_state_bits=14),
    Effort.DEFAULT: Recipe(state_bits=16, posterior=1, small_state_bits=16, small_tries=5),
    Effort.MAX: Recipe(state_bits=18, posterior=3, small_state_bits=18, small_tries=9),
}


class _Chosen(NamedTuple):
    side: Side
    levels: np.ndarray


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    recipe, results = RECIPES[effort], []
    if recipe.posterior:
        need_torch()
    with Threads(machine.threads) as threads:
        for number, job in enumerate(jobs):
            part = within(progress, number / len(jobs), (number + 1) / len(jobs))
            encoder = _Encoder(job, prior, recipe, threads)
            if recipe.posterior and job.picture.area >= SMALLEST_AREA:
                encoder.fit_posterior(machine, within(part, 0.1, 0.6))
            results.append(encoder.finish())
            part(1)
    return results


class _Encoder:
    def __init__(self, job: Job, prior: Prior, recipe: Recipe, threads: Threads) -> None:
        self.job, self.prior, self.recipe, self.threads = job, prior, recipe, threads
        self.field, self.is_small = field_of(prior), job.picture.area <= _SMALL_AREA
        self.siren_prior = siren_prior(self.field.network, prior.tensors)
        self.tiled = Tiled(chooser_of(self.field), self._planes()[None], threads)
        self.siren, self.siren_kl_bits = np.zeros(0, np.uint8), 0.0
        self.state_bits = recipe.small_state_bits if self.is_small else recipe.state_bits
        self.first_index, self._oriented = 0 if job.picture.used else _LOSSLESS_INDEX, math.inf
        self.index: float = job.target.step_index + QUALITY_SHIFT
        self._last_two: dict[int, _Chosen] = {}
        self.forecast = None
        if job.payload_budget is not None or job.target.psnr:
            self.forecast = Forecast(self.tiled.cosine_values())

    def _planes(self) -> np.ndarray:
        planes = planes_of(self.job.picture.with_hidden_filled()).transpose(2, 0, 1)
        return planes[: 3 if self.job.container.has_colour else 1]

    def _chosen(self, grade: int) -> _Chosen:
        chosen = self._last_two.pop(grade, None) or self._choose(grade)
        self._last_two = dict([*self._last_two.items()][-1:]) | {grade: chosen}
        return chosen

    def _choose(self, grade: int) -> _Chosen:
        if abs(grade - self._oriented) > _SAME_ORIENTATION * (not self.is_small):
            self.tiled.orient(noise_of(grade))
            self._oriented = grade
            self._last_two.clear()
        side = self.tiled.side(grade)
        return _Chosen(side, side.levels(self.field))

    def _at(self, index: float) -> tuple[_Chosen, int, int]:
        """The nearest grade's prior, the bits before the field's, and those that it wants."""
        grade = min(round(index / INDICES_PER_GRADE), (1 << GRADE_BITS) - 1)
        chosen = self._chosen(grade)
        opening = Contents(chosen.side, self.state_bits, self.siren, self.siren).opening(self.field)
        finer = (INDICES_PER_GRADE * grade - index) / INDICES_PER_OCTAVE
        bits = expected_bits(chosen.levels) + finer * np.count_nonzero(chosen.levels >= LEAST_LEVEL)
        return chosen, len(opening), round(bits)

    def _coded(
        self, index: float, state_bits: int, size: int | None = None
    ) -> tuple[Contents, float]:
        """In `size` bytes, or as many as its KL. Also that KL, in bits."""
        (side, levels), opening, bits = self._at(index)
        bits = 8 * (size or -(-(opening + bits) // 8)) - opening
        stream, kl_bits = code_field(self.tiled, side, levels, bits, state_bits, self.threads)
        return Contents(side, state_bits, self.siren, stream), kl_bits + self.siren_kl_bits

    def _payload(self, index: float, state_bits: int, size: int | None = None) -> Payload:
        (contents, kl_bits), job = self._coded(index, state_bits, size), self.job
        drawn = drawn_field(self.field, contents, job.container.size, self.threads)
        siren = coded_siren(self.siren_prior, self.siren)
        psnr = job.psnr(draw(drawn, siren, job.picture, job.container.size, self.threads))
        return Payload(
            contents.pack(self.field), psnr, kl_bits, len(self.siren) + len(contents.field)
        )

    def _index_for_size(self, forecast: Forecast, budget: int, start: float | None) -> float:
        """No trellis runs: the prior says how many bits it wants."""
        log = math.log(max(budget, 1))

        def margin(index: float) -> float:
            return log - math.log(sum(self._at(index)[1:]) / 8)

        goal = Goal(margin, log - forecast.log_bytes, _SIZE_WINDOW, 1)
        return find_step(goal, forecast, self.first_index, start)

    def _for_psnr(
        self, forecast: Forecast, psnr: float, window: float, state_bits: int, start: float | None
    ) -> tuple[float, Payload]:
        made: dict[float, Payload] = {}

        def margin(index: float) -> float:
            made[index] = self._payload(index, state_bits)
            return made[index].psnr - psnr

        index = find_step(
            Goal(margin, forecast.psnr - psnr, window, -1), forecast, self.first_index, start
        )
        return index, made.get(index) or self._payload(index, state_bits)

    def fit_posterior(self, machine: Machine, progress: Progress) -> None:
        """To a quick draw of the field. The file will hold another, so a third judges it."""
        from bayesinr.variational.coders import Trellises
        from bayesinr.variational.correction import fit_weights
        from bayesinr.variational.fit import Points

        job, settings = self.job, self.prior.config.posterior
        if self.forecast and job.payload_budget is not None:
            self.index = self._index_for_size(self.forecast, job.payload_budget, None)
        elif self.forecast and job.target.psnr:
            aim, window = job.target.psnr - _ROUGH_GAIN_DB, 4 * _PSNR_WINDOW
            self.index, _ = self._for_psnr(
                self.forecast, aim - window / 2, window, _ROUGH_STATE_BITS, None
            )
        planes = planes_of(job.picture.with_hidden_filled()).transpose(2, 0, 1)
        steps = {
            key: self.recipe.posterior * getattr(settings, key) for key in ("steps", "refine_steps")
        }
        with machine.torch() as device:

            def coder_for(blocks: int) -> Trellises:
                shares, sizes = self.siren_prior.kl_shares, np.array([2 * blocks])
                return Trellises(
                    shares, sizes, SIREN_STATE_BITS, settings.stages, device, self.threads
                )

            def points_at(state_bits: int) -> Points:
                contents, _ = self._coded(self.index, state_bits)
                drawn = drawn_field(self.field, contents, job.container.size, self.threads)
                return Points.on(device, *points_of(drawn, planes))

            data, kl_bits = fit_weights(
                *(
                    self.siren_prior,
                    points_at(_ROUGH_STATE_BITS),
                    settings.model_copy(update=steps),
                ),
                *(coder_for, progress),
                judged_on=lambda: points_at(_ROUGH_STATE_BITS + 1),
            )
        if job.payload_budget is None or 4 * len(data) < job.payload_budget:
            self.siren, self.siren_kl_bits = np.unpackbits(np.frombuffer(data, np.uint8)), kl_bits

    def finish(self) -> Payload | TargetError:
        job, start = self.job, None if math.isinf(self._oriented) else self.index
        if self.forecast and job.payload_budget is not None:
            return self._within(
                job.payload_budget, self._index_for_size(self.forecast, job.payload_budget, start)
            )
        if self.forecast and job.target.psnr:
            _, payload = self._for_psnr(
                self.forecast, job.target.psnr, _PSNR_WINDOW, self.state_bits, start
            )
            return payload if payload.psnr >= job.target.psnr else job.too_fine(payload.psnr)
        return self._payload(self.index, self.state_bits)

    def _within(self, budget: int, index: float) -> Payload | TargetError:
        _, opening, bits = self._at(index)
        if opening + bits > 8 * budget:
            return TooSmall(-(-(opening + bits) // 8))
        if index == self.first_index:  # More bytes would buy nothing.
            return self._payload(index, self.state_bits)
        tries = self.recipe.small_tries if self.is_small else 1
        indices = index + INDICES_PER_GRADE * (np.arange(tries) - tries // 2)
        made = (
            self._payload(x, self.state_bits, budget)
            for x in indices.clip(min=0)
            if self._at(x)[1] <= 8 * budget
        )
        return max(made, key=lambda payload: payload.psnr)
