"""The `photo` encoder: the SIREN's posterior, refinement, and latents through the trellis."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

from torch import Tensor

from bayesinr.coding.latents import Writer
from bayesinr.decoder import coded_weights
from bayesinr.errors import TargetError
from bayesinr.model.photo import ERROR_WEIGHT, INDICES_PER_OCTAVE, canvas_for
from bayesinr.model.planes import planes_of
from bayesinr.model.render import draw, pieces
from bayesinr.model.synthesis import SirenInput
from bayesinr.model.walk import Canvas, Walked, walk
from bayesinr.model.wavelet import analyse, level_sizes, low_gain
from bayesinr.payloads import PhotoPayload
from bayesinr.posterior.job import Job, Payload
from bayesinr.posterior.photo_weights import SMALLEST_AREA, fit_weights, points_of
from bayesinr.posterior.refine import refine
from bayesinr.posterior.step_search import Forecast, Goal, corrected_guess, find_step, guess
from bayesinr.prior.file import PhotoNetworks
from bayesinr.settings import Effort, Progress, within

_SIZE_WINDOW = 0.025  # In log bytes.
_PSNR_WINDOW = 0.095
_LOSSLESS_INDEX = 192  # A finer step changes no 8-bit sample.
_ROUGH_PASSES = 6
_IMPROVED_DB = 0.5  # What the posterior and refinement add at one step, on photos.
_STEP_KEYS = ("steps", "refine_steps")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    states: int
    posterior: int = 0  # How many times the config's steps it is fitted for.
    refinements: tuple[int, int] = (0, 0)  # Steps before the posterior, and after it.
    error_weight: float = ERROR_WEIGHT


RECIPES = {
    Effort.FAST: Recipe(states=32),
    Effort.DEFAULT: Recipe(states=256, posterior=1, refinements=(0, 3)),
    Effort.MAX: Recipe(states=1024, posterior=3, refinements=(3, 9)),
}


@dataclass
class _Pass:
    index: float
    canvas: Canvas
    walked: Walked
    latents: bytes
    psnr: float | None = None


def encode_photo(
    job: Job, networks: PhotoNetworks, effort: Effort, progress: Progress
) -> Payload | TargetError:
    return PhotoEncoder(job, networks, RECIPES[effort]).run(progress)


class PhotoEncoder:
    def __init__(self, job: Job, networks: PhotoNetworks, recipe: Recipe) -> None:
        self.job, self.networks, self.recipe = job, networks, recipe
        self.device = networks.siren.mu.device
        self.source = job.picture.with_hidden_filled()
        self.pyramid = analyse(planes_of(self.source, self.device)[:, None])  # In levels.
        self.blocks = b""
        self._last: _Pass | None = None
        # A coefficient of full scale must stay below 2**23 steps.
        gain = low_gain(level_sizes(job.container.height, job.container.width))
        finest = math.ceil(INDICES_PER_OCTAVE * (math.log2(gain) - 10))
        self.first_index = max(finest, 0 if job.picture.used else _LOSSLESS_INDEX)

    def run(self, progress: Progress) -> Payload | TargetError:
        job, recipe = self.job, self.recipe
        index: float = max(job.target.step_index, self.first_index)
        forecast = goal = None
        if job.payload_budget is not None or job.target.psnr:
            forecast = Forecast(self.pyramid)
            goal = self._goal(forecast)
            index = guess(goal, forecast, self.first_index)
            if any(recipe.refinements):  # Worth a start from about the right step.
                index = self._rough_step(goal, forecast, index)
        if recipe.posterior or any(recipe.refinements):
            self._improve(index, within(progress, 0, 0.93))
        if forecast and goal:
            index = find_step(goal, forecast, self.first_index, index)
            if self.blocks and goal.margin(index) < 0:
                self.blocks, self._last = b"", None
                index = find_step(goal, forecast, self.first_index, None)
        payload = self._payload(index)
        if job.payload_budget is not None and len(payload) > job.payload_budget:
            return job.too_small(len(payload))
        psnr = self._psnr(index)
        progress(1)
        return job.too_fine(psnr) if psnr < (job.target.psnr or 0) else Payload(payload, psnr)

    def _rough_step(self, goal: Goal, forecast: Forecast, index: float) -> float:
        """Where `goal` will be met once the picture has been improved."""
        gain = _IMPROVED_DB if self.job.target.psnr else 0
        rough = replace(goal, margin=lambda x: goal.margin(x) + gain, forecast=goal.forecast + gain)
        for _ in range(_ROUGH_PASSES):
            last = index
            index = corrected_guess(rough, forecast, self.first_index, last, rough.margin(last))
            if abs(index - last) < INDICES_PER_OCTAVE / 4:
                break
        return index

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
        size = container.height, container.width
        return canvas_for(*size, self.job.colour, [round(index)], self.device)

    def _pass(self, index: float) -> _Pass:
        """Only the last is kept: a pass over a large picture holds most of the memory."""
        if self._last is None or self._last.index != index:
            self._last = None
            canvas, nudge = self._canvas(index), 2 ** ((round(index) - index) / 50)
            weight = self.recipe.error_weight * nudge
            writer = Writer(self.pyramid, canvas, states=self.recipe.states, error_weight=weight)
            walked = walk(self.networks.exact, canvas, writer)
            self._last = _Pass(index, canvas, walked, writer.coder.written())
        return self._last

    def _payload(self, index: float) -> bytes:
        latents = self._pass(index).latents
        return PhotoPayload(round(index), self.recipe.states, self.blocks, latents).pack()

    def _given(self, done: _Pass) -> Iterable[SirenInput]:
        return pieces(self.networks.model, done.walked, done.canvas)

    def _psnr(self, index: float) -> float:
        done, picture = self._pass(index), self.job.picture
        if done.psnr is None:
            weights = coded_weights(self.networks.siren, self.blocks)
            done.psnr = picture.psnr(draw(self._given(done), weights, done.canvas, picture))
        return done.psnr

    def _improve(self, index: float, progress: Progress) -> None:
        """Refine the latents, fit the SIREN to them, and refine them again for that SIREN."""
        recipe, planes = self.recipe, planes_of(self.source, self.device)
        aim, (before, after) = planes.clone(), recipe.refinements
        # In refinement steps, a posterior takes about two.
        marks = list(itertools.accumulate([before, 2 * recipe.posterior, after]))
        first, second = (mark / marks[-1] for mark in marks[:2])
        self._refine(aim, planes, index, range(before), within(progress, 0, first))
        if recipe.posterior and self.job.picture.area >= SMALLEST_AREA:
            self._fit_posterior(planes, index, within(progress, first, second))
        self._refine(aim, planes, index, range(before, before + after), within(progress, second, 1))

    def _refine(
        self, aim: Tensor, planes: Tensor, index: float, steps: range, progress: Progress
    ) -> None:
        if steps:
            self._last, weights = None, coded_weights(self.networks.siren, self.blocks)
            refine(aim, planes, self.networks.model, weights, self._canvas(index), steps, progress)
            self.pyramid = analyse(aim[:, None])

    def _fit_posterior(self, planes: Tensor, index: float, progress: Progress) -> None:
        done, settings = self._pass(index), self.networks.config.posterior
        points = points_of(self._given(done), planes, done.canvas)
        steps = {key: self.recipe.posterior * getattr(settings, key) for key in _STEP_KEYS}
        settings = settings.model_copy(update=steps)
        self.blocks, done.psnr = fit_weights(self.networks.siren, points, settings, progress), None
