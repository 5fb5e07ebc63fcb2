"""The `bayes` encoder: side information, the field's posterior, and the SIREN's."""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.choosing import ROUNDS, Tiled
from bayesinr.codecs.bayes.contents import SIREN_STATE_BITS, Contents
from bayesinr.codecs.bayes.costs import chooser_of
from bayesinr.codecs.bayes.decode import coded_siren, draw, drawn_field
from bayesinr.codecs.bayes.field import field_of, siren_prior
from bayesinr.codecs.bayes.layout import (
    LEAST_LOG_VARIANCE,
    NOISE_INDEX_BITS,
    NOISE_INDEX_STRIDE,
    noise_of,
)
from bayesinr.codecs.bayes.points import pixels_of
from bayesinr.codecs.bayes.posterior import code_field, expected_bits
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.driver import device_pixels, encode_jobs
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.step_search import Forecast, Goal, find_step
from bayesinr.errors import TargetError
from bayesinr.image.planes import planes_of
from bayesinr.inr.points import MOST_POINTS, SMALLEST_AREA, Pixels
from bayesinr.priors.prior import Prior
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads
from bayesinr.settings import INDICES_PER_OCTAVE, Effort, Progress, within

QUALITY_SHIFT = 12  # In step indices. It brings a quality's PSNR to about `photo`'s.
_SIZE_WINDOW, _PSNR_WINDOW = 0.02, 0.095
_LOSSLESS_INDEX = 128  # A finer noise changes no 8-bit sample.
_ROUGH_STATE_BITS, _JUDGING_POINTS = 12, 2**17
_ROUGH_GAIN_DB = 0.2  # What the two fits and the longer state add to a rough pass.
_SAME_ORIENTATION = 6  # Noise indices this far apart have the same best bases, or nearly.
_SMALL_AREA = 64 * 64


@dataclass(frozen=True, kw_only=True)
class Recipe:
    state_bits: int
    posterior: int = 0  # How many times the config's steps it is fitted for.
    refinements: int = 0  # Steps of the field's posterior.
    rounds: int = ROUNDS  # Of choosing the side information.
    # A small picture is quick, and its few bits are much helped by luck. So it takes a longer
    # state, and under a budget the best of several noise indices.
    small_state_bits: int
    small_tries: int = 1
    small_refinements: int = 0


RECIPES = {
    Effort.FAST: Recipe(state_bits=12, small_state_bits=14),
    Effort.DEFAULT: Recipe(
        state_bits=16,
        posterior=1,
        refinements=4,
        rounds=6,
        small_state_bits=16,
        small_tries=5,
        small_refinements=12,
    ),
    Effort.MAX: Recipe(
        state_bits=18,
        posterior=3,
        refinements=16,
        rounds=6,
        small_state_bits=18,
        small_tries=9,
        small_refinements=24,
    ),
}


class _Chosen(NamedTuple):
    side: Side
    log_variances: np.ndarray


def encode(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Payload | TargetError]:
    recipe = RECIPES[effort]
    searcher = machine if machine.uses_torch(looks=effort != Effort.FAST) else None
    return encode_jobs(
        jobs,
        lambda job, threads: _Encoder(job, prior, recipe, threads, searcher),
        partial(_improve, machine) if recipe.posterior else None,
        device_pixels(machine, effort),
        machine,
        progress,
    )


def _improve(
    machine: Machine, encoders: list["_Encoder"], threads: Threads, progress: Progress
) -> None:
    """Fit the SIREN's posterior to a quick draw of the field, and then the field's through it."""
    threads.map(_Encoder.find_index, encoders)
    if encoders[0].job.picture.area >= SMALLEST_AREA:
        _fit_sirens(machine, encoders, threads, within(progress, 0.1, 0.6))
    threads.map(lambda x: x.refine(machine), encoders)


def _fit_sirens(
    machine: Machine, encoders: list["_Encoder"], threads: Threads, progress: Progress
) -> None:
    """The file will hold another draw of the field, so a third judges whether a posterior pays."""
    from bayesinr.inr.coders import Trellises
    from bayesinr.inr.correction import Logged, fit_corrections
    from bayesinr.inr.fit import Points

    prior, recipe = encoders[0].siren_prior, encoders[0].recipe
    settings = encoders[0].prior.config.posterior.lengthened(recipe.posterior)
    logs = [
        Logged(x.job.log, 2 * noise_of(_noise_index(x.index)) ** 2 / (3 * x.job.picture.area))
        for x in encoders
    ]
    with machine.torch() as device:

        def coder_for(blocks: np.ndarray) -> Trellises:
            own = None if machine.uses_torch() else threads
            return Trellises(
                prior.kl_shares, 2 * blocks, SIREN_STATE_BITS, settings.stages, device, own
            )

        def points_at(state_bits: int, most: int) -> Points:
            return Points.of(device, threads.map(lambda x: x.pixels(state_bits, most), encoders))

        points = points_at(_ROUGH_STATE_BITS, MOST_POINTS)
        judged_on = partial(points_at, _ROUGH_STATE_BITS + 1, _JUDGING_POINTS)
        made = fit_corrections(prior, points, settings, coder_for, logs, progress, judged_on)
    for encoder, coded in zip(encoders, made, strict=True):
        encoder.take_posterior(*coded)


def _noise_index(index: float) -> int:
    return min(round(index / NOISE_INDEX_STRIDE), (1 << NOISE_INDEX_BITS) - 1)


class _Encoder:
    def __init__(
        self, job: Job, prior: Prior, recipe: Recipe, threads: Threads, searcher: Machine | None
    ) -> None:
        """The device of `searcher` searches the long trellis, in place of the kernels."""
        self.job, self.prior, self.recipe, self.threads = job, prior, recipe, threads
        self.searcher = searcher
        self.field, self.is_small = field_of(prior), job.picture.area <= _SMALL_AREA
        self.siren_prior = siren_prior(self.field.network, prior.tensors)
        self.tiled = self._unrefined()
        self.siren, self.siren_kl_bits = np.zeros(0, np.uint8), 0.0
        self.state_bits = recipe.small_state_bits if self.is_small else recipe.state_bits
        self.first_index, self._oriented = 0 if job.picture.used else _LOSSLESS_INDEX, math.inf
        self.index: float = job.target.step_index + QUALITY_SHIFT
        self._last_two: dict[int, _Chosen] = {}
        self.forecast = None
        if job.payload_budget is not None or job.kl_budget is not None or job.target.psnr:
            self.forecast = Forecast(self.tiled.cosine_values())

    def _planes(self) -> np.ndarray:
        planes = planes_of(self.job.picture.with_hidden_filled()).transpose(2, 0, 1)
        return planes[: 3 if self.job.container.has_colour else 1]

    def _unrefined(self) -> Tiled:
        rounds = ROUNDS if self.is_small else self.recipe.rounds
        return Tiled(chooser_of(self.field), self._planes()[None], self.threads, rounds)

    def _chosen(self, noise_index: int) -> _Chosen:
        chosen = self._last_two.pop(noise_index, None) or self._choose(noise_index)
        self._last_two = dict([*self._last_two.items()][-1:]) | {noise_index: chosen}
        return chosen

    def _choose(self, noise_index: int) -> _Chosen:
        if abs(noise_index - self._oriented) > _SAME_ORIENTATION * (not self.is_small):
            self.tiled.orient([noise_index], noise_of(noise_index))
            self._oriented = noise_index
            self._last_two.clear()
        side = self.tiled.side(noise_index)
        return _Chosen(side, side.log_variances(self.field))

    def _at(self, index: float) -> tuple[_Chosen, int, int]:
        """The nearest noise index's prior, the bits before the field's, and those that it wants."""
        noise_index = _noise_index(index)
        chosen = self._chosen(noise_index)
        opening = Contents(chosen.side, self.state_bits, self.siren, self.siren).opening(self.field)
        finer = (NOISE_INDEX_STRIDE * noise_index - index) / INDICES_PER_OCTAVE
        bits = expected_bits(chosen.log_variances) + finer * np.count_nonzero(
            chosen.log_variances >= LEAST_LOG_VARIANCE
        )
        return chosen, len(opening), round(bits)

    def _coded(
        self, index: float, state_bits: int, size: int | None = None
    ) -> tuple[Contents, float]:
        """In `size` bytes, or as many as its KL. Also that KL, in bits."""
        (side, log_variances), opening, bits = self._at(index)
        if (budget := self.job.kl_budget) is not None and index > self.first_index:
            bits = max(budget - len(self.siren), 0)
        bits = 8 * (size or -(-(opening + bits) // 8)) - opening
        searcher = self.searcher if state_bits == self.state_bits else None
        stream, kl_bits = code_field(
            self.tiled, side, log_variances, bits, state_bits, searcher, fills=budget is not None
        )
        return Contents(side, state_bits, self.siren, stream), kl_bits + self.siren_kl_bits

    def _payload(self, index: float, state_bits: int, size: int | None = None) -> Payload:
        (contents, kl_bits), job = self._coded(index, state_bits, size), self.job
        drawn = drawn_field(self.field, contents, job.container.size, self.threads)
        siren = coded_siren(self.siren_prior, self.siren)
        psnr = job.psnr(draw(drawn, siren, job.picture, job.container.size, self.threads))
        return Payload(
            contents.pack(self.field), psnr, kl_bits, len(self.siren) + len(contents.field)
        )

    def _index_for_budget(self, forecast: Forecast, start: float | None) -> float:
        """Of bytes or of KL. No trellis runs: the prior says how many bits it wants."""
        size, kl_bits = self.job.payload_budget, self.job.kl_budget or 0
        log = math.log(max(kl_bits / 8 if size is None else size, 1))

        def margin(index: float) -> float:
            _, opening, bits = self._at(index)
            return log - math.log(max(bits + (len(self.siren) if size is None else opening), 1) / 8)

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

    def find_index(self) -> None:
        """About where the target will be met, once the picture has been improved."""
        if self.forecast and (psnr := self.job.target.psnr):
            window = 4 * _PSNR_WINDOW
            lowest = psnr - _ROUGH_GAIN_DB - window / 2
            self.index, _ = self._for_psnr(self.forecast, lowest, window, _ROUGH_STATE_BITS, None)
        elif self.forecast:
            self.index = self._index_for_budget(self.forecast, None)

    def pixels(self, state_bits: int, most: int) -> Pixels:
        contents, _ = self._coded(self.index, state_bits)
        drawn = drawn_field(self.field, contents, self.job.container.size, self.threads)
        planes = planes_of(self.job.picture.with_hidden_filled()).transpose(2, 0, 1)
        return pixels_of(drawn, planes, most)

    def take_posterior(self, data: bytes, kl_bits: float) -> None:
        """Unless it would take a quarter of a budget."""
        size, bits = self.job.payload_budget, self.job.kl_budget
        if (size is None or 4 * len(data) < size) and (bits is None or 32 * len(data) < bits):
            self.siren, self.siren_kl_bits = np.unpackbits(np.frombuffer(data, np.uint8)), kl_bits

    def refine(self, machine: Machine) -> None:
        from bayesinr.codecs.bayes.refine import refined

        side, siren = (
            self._chosen(_noise_index(self.index)).side,
            coded_siren(self.siren_prior, self.siren),
        )
        steps = self.recipe.small_refinements if self.is_small else self.recipe.refinements
        self._last_two.clear()
        self.tiled = refined(self.tiled, side, self._planes(), siren, steps, machine, self.job.log)

    def finish(self) -> Payload | TargetError:
        job, start = self.job, None if math.isinf(self._oriented) else self.index
        if self.forecast and job.target.psnr:
            index, payload = self._for_psnr(
                self.forecast, job.target.psnr, _PSNR_WINDOW, self.state_bits, start
            )
            # A refined target suits the noise that it was made at, and may put a PSNR out of reach.
            if payload.psnr < job.target.psnr and self.recipe.posterior:
                self.tiled, self._oriented = self._unrefined(), math.inf
                self._last_two.clear()
                _, payload = self._for_psnr(
                    self.forecast, job.target.psnr, _PSNR_WINDOW, self.state_bits, index
                )
            return payload if payload.psnr >= job.target.psnr else job.too_fine(payload.psnr)
        index = self._index_for_budget(self.forecast, start) if self.forecast else self.index
        if job.payload_budget is not None:
            return self._within(job.payload_budget, index)
        return self._payload(index, self.state_bits)

    def _within(self, budget: int, index: float) -> Payload | TargetError:
        _, opening, bits = self._at(index)
        if opening + bits > 8 * budget:
            return TooSmall(-(-(opening + bits) // 8))
        if index == self.first_index:  # More bytes would buy nothing.
            return self._payload(index, self.state_bits)
        tries = self.recipe.small_tries if self.is_small else 1
        indices = index + NOISE_INDEX_STRIDE * (np.arange(tries) - tries // 2)
        made = (
            self._payload(x, self.state_bits, budget)
            for x in indices.clip(min=0)
            if self._at(x)[1] <= 8 * budget
        )
        return max(made, key=lambda payload: payload.psnr)
