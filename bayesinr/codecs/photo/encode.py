"""The `photo` encoder: the SIREN's posterior, refinement, and latents through the trellis."""

import math
from dataclasses import dataclass

import numpy as np

from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.photo.attention import Attention, attention_of
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.eye.grain import gains_of
from bayesinr.codecs.photo.latents import Search, Writer
from bayesinr.codecs.photo.layout import TEXTURED_LEVELS
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.points import SMALLEST_AREA
from bayesinr.codecs.photo.pyramid import analyse, level_sizes, low_gain
from bayesinr.codecs.photo.side import code_ceilings
from bayesinr.codecs.photo.synthesis import draw
from bayesinr.codecs.photo.walk import Level, walk
from bayesinr.codecs.step_search import LAST_INDEX, Forecast, Goal, find_step
from bayesinr.devices import Machine, need_torch
from bayesinr.errors import TargetError
from bayesinr.images.planes import planes_of
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Prior
from bayesinr.settings import ERROR_WEIGHT, INDICES_PER_OCTAVE, Effort, Progress, within

_SIZE_WINDOW = 0.025  # In log bytes.
_PSNR_WINDOW = 0.095
_LOSSLESS_INDEX = 192  # A finer step changes no 8-bit sample.
_ROUGH_WINDOWS = 14  # How much wider the window is for the step that a picture is improved at.
_IMPROVED_DB = 0.5  # What the posterior and refinement add at one step, on photos.
_STEP_KEYS = ("steps", "refine_steps")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    states: int
    posterior: int = 0  # How many times the config's steps it is fitted for.
    refinements: tuple[int, int] = (0, 0)  # Steps before the posterior, and after it.

    @property
    def improves(self) -> bool:
        return bool(self.posterior or any(self.refinements))


RECIPES = {
    Effort.FAST: Recipe(states=32),
    Effort.DEFAULT: Recipe(states=256, posterior=1, refinements=(0, 4)),
    Effort.MAX: Recipe(states=1024, posterior=3, refinements=(4, 32)),
}


@dataclass
class _Pass:
    index: float
    level: Level
    latents: bytes
    psnr: float | None = None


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
            if recipe.improves:
                encoder.improve(machine, within(part, 0, 0.93))
            results.append(encoder.finish())
            part(1)
    return results


class _Encoder:
    def __init__(self, job: Job, prior: Prior, recipe: Recipe, threads: Threads) -> None:
        self.job, self.prior, self.recipe, self.threads = job, prior, recipe, threads
        self.networks, self.source = networks_of(prior), job.picture.with_hidden_filled()
        self.blocks, self.kl_bits = b"", 0.0
        self._last: _Pass | None = None
        self._aim_at(planes := planes_of(self.source))
        self.index: float = job.target.step_index
        self.attention, self.forecast = Attention(), None
        if job.target.is_for_eye or job.target.focus:
            self._attend(planes)
        del planes
        # A coefficient of full scale must stay below 2**23 steps.
        gain = low_gain(level_sizes(*job.container.size))
        finest = math.ceil(INDICES_PER_OCTAVE * (math.log2(gain) - 10))
        finest -= min(self.attention.map.finest_indices, 0)
        self.first_index = max(finest, 0 if job.picture.used else _LOSSLESS_INDEX)
        self.index = max(self.index, self.first_index)
        if job.payload_budget is not None or job.target.psnr:
            self.forecast = self._forecast()
            if recipe.improves:
                self.index = self._rough_step(self._goal(self.forecast), self.forecast)

    def _forecast(self) -> Forecast:
        step_map = self.attention.map
        return Forecast(
            band if step_map.is_flat else band / ratios
            for level, bands in enumerate(self.pyramid)
            for band, ratios in step_map.with_ratios(level, bands)
        )

    def _attend(self, planes: np.ndarray) -> None:
        """Take a step map, and the step at which a quality's file is as large as without one."""
        budget, textured = self.job.payload_budget, self.networks.network.error_hidden > 0
        if budget is None:
            plain = self._forecast()
            log_bytes = float(np.interp(self.index, plain.indices, plain.log_bytes))
        size = math.exp(log_bytes) if budget is None else budget
        self.attention = attention_of(self.job, planes, self.pyramid, size, textured=textured)
        if budget is None and not self.attention.map.is_flat:
            mapped = self._forecast()
            index = np.interp(-log_bytes, -mapped.log_bytes, mapped.indices)
            self.index = round(min(index, self.index + 3 * INDICES_PER_OCTAVE, LAST_INDEX))

    def _aim_at(self, planes: np.ndarray) -> None:
        """`planes` is (height, width, 3), in levels."""
        self._last = None
        self.pyramid = analyse(planes)
        for bands in self.pyramid[:-1]:  # Only the coarsest low band is coded.
            bands[0] = np.empty(0)

    def improve(self, machine: Machine, progress: Progress) -> None:
        """Refine the latents, fit the SIREN to them, and refine them again for that SIREN."""
        from bayesinr.codecs.photo.posterior import coded_posterior
        from bayesinr.codecs.photo.refine import distortion_rise, refine

        (before, after), planes = self.recipe.refinements, planes_of(self.source)
        aim, canvas = planes.copy(), self._canvas(self.index)
        work = before + 3 * self.recipe.posterior + after  # A posterior takes about three steps.
        eye = machine if self.job.target.is_for_eye else None

        def refine_all(steps: range, progress: Progress) -> None:
            if steps:
                self._last, siren = None, coded_siren(self.networks, self.blocks)
                given = aim, planes, self.networks, siren, canvas, self.recipe.states, steps
                refine(*given, self.threads, progress, eye)
                self._aim_at(aim)

        # With a size or a PSNR to meet, `finish` judges the result instead.
        plain = None if self.forecast else (len(self._payload(self.index)), self._drawn(self.index))
        refine_all(range(before), within(progress, 0, before / work))
        if self.recipe.posterior and self.job.picture.area >= SMALLEST_AREA:
            done, settings = self._pass(self.index), self.prior.config.posterior
            steps = {key: self.recipe.posterior * getattr(settings, key) for key in _STEP_KEYS}
            settings, done.psnr = settings.model_copy(update=steps), None
            part = within(progress, before / work, 1 - after / work)
            coded = coded_posterior(done.level, planes, bool(eye), settings, machine, part)
            self.blocks, self.kl_bits = coded
            del done
        refine_all(range(before, before + after), within(progress, 1 - after / work, 1))
        if plain:
            nats = 8 * math.log(2) * (len(self._payload(self.index)) - plain[0])
            if (
                nats + distortion_rise(self.source, plain[1], self._drawn(self.index), canvas, eye)
                > 0
            ):
                self._give_up_improvements()

    def _give_up_improvements(self) -> None:
        self.blocks, self.kl_bits = b"", 0.0
        self._aim_at(planes_of(self.source))

    def finish(self) -> Payload | TargetError:
        job, index = self.job, self.index
        if self.forecast:
            goal, start = self._goal(self.forecast), index if self.recipe.improves else None
            index = find_step(goal, self.forecast, self.first_index, start)
            # Improvements suit the step that they were made at, and may put a target out of reach.
            if start is not None and (start - index > INDICES_PER_OCTAVE or goal.margin(index) < 0):
                self._give_up_improvements()
                index = find_step(goal, self.forecast, self.first_index, None)
        payload = self._payload(index)
        if job.payload_budget is not None and len(payload) > job.payload_budget:
            if self.attention.map.is_flat:
                return TooSmall(len(payload))
            self.attention, self._last = Attention(), None
            return self.finish()
        psnr = self._psnr(index)
        if psnr < (job.target.psnr or 0):
            return job.too_fine(psnr)
        if (ceilings := self.attention.ceilings) is not None:
            level, siren = self._pass(index).level, coded_siren(self.networks, self.blocks)
            payload = self._payload(index, gains_of(level, siren, self.source, ceilings))
        return Payload(payload, psnr, self.kl_bits, 8 * len(self.blocks))

    def _rough_step(self, goal: Goal, forecast: Forecast) -> float:
        """About where `goal` will be met once the picture has been improved."""
        window = _ROUGH_WINDOWS * goal.window
        shift = 0.4 * window + (_IMPROVED_DB if self.job.target.psnr else 0)
        rough = Goal(lambda x: goal.margin(x) + shift, goal.forecast + shift, window, goal.sign)
        return find_step(rough, forecast, self.first_index, None)

    def _goal(self, forecast: Forecast) -> Goal:
        if psnr := self.job.target.psnr:
            return Goal(lambda x: self._psnr(x) - psnr, forecast.psnr - psnr, _PSNR_WINDOW, -1)
        budget = math.log(max(self.job.payload_budget or 0, 1))
        return Goal(
            lambda x: budget - math.log(len(self._payload(x))),
            budget - forecast.log_bytes,
            _SIZE_WINDOW,
            1,
        )

    def _canvas(self, index: float) -> Canvas:
        container = self.job.container
        return Canvas(*container.size, container.has_colour, round(index), self.attention.map)

    def _pass(self, index: float) -> _Pass:
        """Only the last is kept: a pass over a large picture holds most of the memory."""
        if self._last is None or self._last.index != index:
            self._last, states = None, self.recipe.states
            canvas, weight = self._canvas(index), ERROR_WEIGHT * 2 ** ((round(index) - index) / 50)
            search = Search(self.pyramid, canvas, self.threads, states=states, error_weight=weight)
            writer = Writer(search)
            level = walk(self.networks, canvas, writer, self.threads)
            if self.attention.ceilings is not None:
                code_ceilings(writer.coder, canvas.map, self.attention.ceilings)
            self._last = _Pass(index, level, writer.coder.written())
        return self._last

    def _payload(self, index: float, gains: tuple[int, ...] = (0,) * TEXTURED_LEVELS) -> bytes:
        step_map, ceilings = self.attention
        given = round(index), self.recipe.states, self.blocks, self._pass(index).latents
        return PhotoPayload(*given, not step_map.is_flat, () if ceilings is None else gains).pack()

    def _drawn(self, index: float) -> np.ndarray:
        siren = coded_siren(self.networks, self.blocks)
        return draw(self._pass(index).level, siren, self.job.picture)

    def _psnr(self, index: float) -> float:
        if (done := self._pass(index)).psnr is None:
            done.psnr = self.job.psnr(self._drawn(index))
        return done.psnr
