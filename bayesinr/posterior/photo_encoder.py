"""The `photo` encoder: the SIREN's posterior, refinement, and latents through the trellis."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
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
from bayesinr.posterior.step_search import Forecast, Goal, find_step
from bayesinr.prior.file import PhotoNetworks
from bayesinr.settings import Effort, Progress, within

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


def encode_photos(
    jobs: list[Job], networks: PhotoNetworks, recipe: Recipe, progress: Progress
) -> list[Payload | TargetError]:
    """Pictures of one shape that are too small for a posterior are refined as one batch."""
    batches: dict[object, list[Job]] = defaultdict(list)
    for job in jobs:
        small = job.picture.area < SMALLEST_AREA
        batches[(job.picture.pixels.shape[:2], job.colour) if small else job].append(job)
    results: dict[Job, Payload | TargetError] = {}
    for number, batch in enumerate(batches.values()):
        part = within(progress, number / len(batches), (number + 1) / len(batches))
        encoders = [_Encoder(job, networks, recipe) for job in batch]
        if recipe.improves:
            _improve(encoders, recipe, within(part, 0, 0.93))
        results |= {encoder.job: encoder.finish() for encoder in encoders}
        part(1)
    return [results[job] for job in jobs]


def _improve(encoders: list["_Encoder"], recipe: Recipe, progress: Progress) -> None:
    """Refine the latents, fit the SIREN to them, and refine them again for that SIREN."""
    first, (before, after) = encoders[0], recipe.refinements
    planes = torch.stack([planes_of(encoder.source, first.device) for encoder in encoders], 1)
    aim, canvas = planes.clone(), first.canvas(*(encoder.index for encoder in encoders))
    work = before + 2 * recipe.posterior + after  # A posterior takes as long as two steps.

    def refine_all(steps: range, progress: Progress) -> None:
        if steps:
            first.forget_pass()
            refine(aim, planes, first.networks.model, first.weights(), canvas, steps, progress)
            for encoder, own in zip(encoders, aim.split(1, 1), strict=True):
                encoder.aim_at(own)

    refine_all(range(before), within(progress, 0, before / work))
    if recipe.posterior and first.job.picture.area >= SMALLEST_AREA:
        first.fit_posterior(planes[:, 0], within(progress, before / work, 1 - after / work))
    refine_all(range(before, before + after), within(progress, 1 - after / work, 1))


class _Encoder:
    def __init__(self, job: Job, networks: PhotoNetworks, recipe: Recipe) -> None:
        self.job, self.networks, self.recipe = job, networks, recipe
        self.device = networks.siren.mu.device
        self.source, self.blocks = job.picture.with_hidden_filled(), b""
        self._last: _Pass | None = None
        self.aim_at(planes_of(self.source, self.device)[:, None])
        # A coefficient of full scale must stay below 2**23 steps.
        gain = low_gain(level_sizes(job.container.height, job.container.width))
        finest = math.ceil(INDICES_PER_OCTAVE * (math.log2(gain) - 10))
        self.first_index = max(finest, 0 if job.picture.used else _LOSSLESS_INDEX)
        self.index: float = max(job.target.step_index, self.first_index)
        self.forecast = None
        if job.payload_budget is not None or job.target.psnr:
            self.forecast = Forecast(self.pyramid)
            if recipe.improves:
                self.index = self._rough_step(self._goal(self.forecast), self.forecast)

    def aim_at(self, planes: Tensor) -> None:
        """`planes` is (3, 1, height, width), in levels."""
        self.forget_pass()
        self.pyramid = analyse(planes)

    def forget_pass(self) -> None:
        self._last = None

    def weights(self) -> list[Tensor]:
        return coded_weights(self.networks.siren, self.blocks)

    def fit_posterior(self, planes: Tensor, progress: Progress) -> None:
        done, settings = self._pass(self.index), self.networks.config.posterior
        points = points_of(self._given(done), planes, done.canvas)
        steps = {key: self.recipe.posterior * getattr(settings, key) for key in _STEP_KEYS}
        settings = settings.model_copy(update=steps)
        self.blocks, done.psnr = fit_weights(self.networks.siren, points, settings, progress), None

    def finish(self) -> Payload | TargetError:
        job, index = self.job, self.index
        if self.forecast:
            goal, start = self._goal(self.forecast), index if self.recipe.improves else None
            index = find_step(goal, self.forecast, self.first_index, start)
            # Improvements suit the step that they were made at, and may put a target out of reach.
            if start is not None and (start - index > INDICES_PER_OCTAVE or goal.margin(index) < 0):
                self.blocks = b""
                self.aim_at(planes_of(self.source, self.device)[:, None])
                index = find_step(goal, self.forecast, self.first_index, None)
        payload = self._payload(index)
        if job.payload_budget is not None and len(payload) > job.payload_budget:
            return job.too_small(len(payload))
        psnr = self._psnr(index)
        return job.too_fine(psnr) if psnr < (job.target.psnr or 0) else Payload(payload, psnr)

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

    def canvas(self, *indices: float) -> Canvas:
        container = self.job.container
        size = container.height, container.width
        return canvas_for(*size, self.job.colour, [round(x) for x in indices], self.device)

    def _pass(self, index: float) -> _Pass:
        """Only the last is kept: a pass over a large picture holds most of the memory."""
        if self._last is None or self._last.index != index:
            self._last = None
            canvas, nudge = self.canvas(index), 2 ** ((round(index) - index) / 50)
            weight = ERROR_WEIGHT * nudge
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
            done.psnr = picture.psnr(draw(self._given(done), self.weights(), done.canvas, picture))
        return done.psnr
