"""Fitting a `photo` prior: its networks by gradient, and then its SIREN's prior by turns."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.codecs.photo.latents import Search
from bayesinr.codecs.photo.layout import learned_tensors, siren_shape
from bayesinr.codecs.photo.model.objective import STATES, Costs, costs
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.points import SMALLEST_AREA, points_of
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.walk import walk
from bayesinr.devices import seeded
from bayesinr.images.picture import Picture
from bayesinr.images.planes import planes_of
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Tensors
from bayesinr.settings import ERROR_WEIGHT, STEP_PER_NOISE
from bayesinr.training.alternation import SteeredPool
from bayesinr.training.soap import Soap
from bayesinr.training.trainer import Setup, Trainer
from bayesinr.variational.fit import Points, Posteriors

# The share of crops below each step index: all steps are seen, and most crops get a usual one.
_STEP_SHARES, _STEP_INDICES = (0, 0.08, 0.88, 0.96, 1), (480, 795, 1264, 1480, 1755)
_HELD_INDICES = (840, 1100)
_WARM_STEPS = 25
_ALIGN_STEPS = 100
_SIREN_CROPS, _SIREN_SIDE = 24, 256
_SIREN_AREA_SCALE = 2.0  # A crop's error counts as that of a picture this many times its area.
_FIRST_STD = 0.01  # As a share of each layer's scale.


def _unfitted(config: PhotoConfig) -> Tensors:
    rng, shape = np.random.default_rng(config.fit.seed), siren_shape(config.network)
    tensors = {
        name: rng.normal(0, std, size).astype(np.float32)
        for name, (size, std) in learned_tensors(config.network).items()
    }
    for name, tensor in tensors.items():
        if name.endswith(".cross"):
            tensor[:, 0] += 0.5  # A site starts by heeding itself.
    siren = {"prior_std": _FIRST_STD * shape.scales, "kl_shares": np.ones(shape.size, np.int32)}
    return tensors | siren


def _canvases(crops: list[Picture], indices: list[int]) -> list[Canvas]:
    (height, width), colour = crops[0].pixels.shape[:2], any(x.has_colour for x in crops)
    return [Canvas(height, width, colour, index) for index in indices]


class PhotoTrainer(Trainer):
    finishing_share = 0.07

    def __init__(self, setup: Setup) -> None:
        self.config: PhotoConfig = setup.config
        self.pool, self.ranks, self.tuning = setup.pool, setup.ranks, setup.tuning
        self.held = [_middle(picture, _SIREN_SIDE) for picture in setup.held]
        self.start = setup.start.tensors if setup.start else _unfitted(self.config)
        self.weights = {
            name: torch.tensor(self.start[name], device=self.ranks.device, requires_grad=True)
            for name in learned_tensors(self.config.network)
        }
        self.parameters = list(self.weights.values())
        self.optimiser = Soap(self.parameters, weight_decay=0.01)
        self.usual_norm = self.parameters[0].new_full((), math.inf)

    def _costs(self, crops: list[Picture], indices: list[int]) -> tuple[Costs, Tensor]:
        """Also each crop's weight. A coarse step has few nats, which should count as much."""
        canvases, planes = _canvases(crops, indices), np.stack([*map(planes_of, crops)])
        noise = self.usual_norm.new_tensor([x.step / STEP_PER_NOISE for x in canvases])
        weight = (noise.clamp(max=60) / 8) ** 0.7 / crops[0].area
        return costs(self.weights, self.config.network, canvases, planes), weight

    def _indices(self, count: int, low: float = 0, high: float = 1) -> list[int]:
        shares = low + (high - low) * (np.arange(count) + self.pool.rng.random(count)) / count
        return [int(x) for x in np.interp(shares, _STEP_SHARES, _STEP_INDICES)]

    def step(self, done: float) -> None:
        fit = self.config.fit
        crops = self.pool.crops(fit.crop, fit.crops * fit.crop**2, 256, vary=not self.tuning)
        self.learn(crops, self._indices(len(crops)), done)

    def learn(self, crops: list[Picture], indices: list[int], done: float) -> None:
        fit, count = self.config.fit, self.optimiser.count
        with torch.enable_grad():
            cost, weight = self._costs(crops, indices)
            ((cost.rate + cost.error + cost.mean + cost.correction / 2) * weight).mean().backward()
        self.ranks.average_gradients(self.parameters)
        norm = torch.nn.utils.get_total_norm(
            [p.grad for p in self.parameters if p.grad is not None]
        )
        if not norm.isfinite():
            for parameter in self.parameters:
                parameter.grad = None
            return
        torch.nn.utils.clip_grads_with_norm_(self.parameters, 1.5 * float(self.usual_norm), norm)
        usual = self.usual_norm
        self.usual_norm = usual.lerp(norm.minimum(3 * usual), 0.05) if count else norm
        rate = fit.tuning_learning_rate if self.tuning else fit.learning_rate
        self.optimiser.step(rate * min(1, (count + 1) / _WARM_STEPS, (1 - done) / fit.decay_share))
        if count % _ALIGN_STEPS == 0:
            self.ranks.align(self.parameters)

    def held_cost(self) -> float | None:
        total = 0.0
        for crop in self.held:
            cost, weight = self._costs([crop] * len(_HELD_INDICES), list(_HELD_INDICES))
            total += float(((cost.rate + cost.error) * weight).sum())
        return self.ranks.agree(total) if self.held else None

    def finish(self, tensors: Tensors, go_on: Callable[[], bool]) -> Tensors:
        """Fit the deviations of the SIREN's prior. Its mean stays at the trained weights."""
        networks, device = Networks(self.config.network, tensors), self.ranks.device
        crops = self.pool.crops(_SIREN_SIDE, _SIREN_CROPS * _SIREN_SIDE**2, _SIREN_CROPS)
        if self.ranks.agree(crops[0].area >= SMALLEST_AREA) < 0.99 or not go_on():
            return tensors
        parts = []
        for crop, index in zip(crops, self._indices(len(crops), 0.1, 0.85), strict=True):
            parts.append(_points(networks, crop, index))
            if not go_on():
                return tensors
        inputs, targets, counts = zip(*parts, strict=True)
        weighed = np.concatenate(counts) * _SIREN_AREA_SCALE
        points = Points.on(device, np.stack(inputs), np.concatenate(targets), weighed)
        del parts, inputs
        settings = self.config.posterior.model_copy(update={"max_points": 2048})
        posteriors, steps = Posteriors(networks.siren, points, settings, seeded(device)), 100
        while go_on():
            SteeredPool(posteriors, 1.0, None, self.ranks, move_mean=False).round(steps)
            steps = 15  # The first round is long: its posteriors start from nothing.
        return tensors | {
            "prior_std": posteriors.prior.std,
            "kl_shares": posteriors.prior.kl_shares,
        }

    def tensors(self) -> Tensors:
        return self.start | {k: x.detach().cpu().numpy().copy() for k, x in self.weights.items()}


TRAINER = PhotoTrainer


def _points(networks: Networks, crop: Picture, index: int) -> tuple[np.ndarray, ...]:
    (canvas,), planes, threads = _canvases([crop], [index]), planes_of(crop), Threads()
    search = Search(analyse(planes), canvas, threads, states=STATES, error_weight=ERROR_WEIGHT)
    return points_of(walk(networks, canvas, search, threads), planes)


def _middle(picture: Picture, side: int) -> Picture:
    top, left = (max(length - side, 0) // 2 for length in picture.pixels.shape[:2])
    return picture.window(top, left, side, side)
