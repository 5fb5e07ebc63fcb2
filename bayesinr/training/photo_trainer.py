"""Fitting a `photo` prior: its networks by gradient, and then its SIREN's prior by turns."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from bayesinr.coding.search import Search
from bayesinr.devices import seeded
from bayesinr.images.picture import Picture
from bayesinr.model.arithmetic import FloatArithmetic
from bayesinr.model.flat import WeightPrior
from bayesinr.model.photo import ERROR_WEIGHT, STEP_PER_NOISE, canvas_for
from bayesinr.model.planes import planes_of
from bayesinr.model.render import pieces
from bayesinr.model.walk import Canvas, walk
from bayesinr.model.wavelet import analyse
from bayesinr.posterior.fit import Points, Posteriors
from bayesinr.posterior.objective import Costs, costs
from bayesinr.posterior.photo_weights import SMALLEST_AREA, points_of
from bayesinr.prior.config import PhotoConfig
from bayesinr.prior.file import Prior, model_of, new_model
from bayesinr.training.alternation import alternate
from bayesinr.training.pool import Pool
from bayesinr.training.ranks import Ranks
from bayesinr.training.soap import Soap

_STATES = 32
# The share of crops below each step index: all steps are seen, and most crops get a usual one.
_STEP_SHARES, _STEP_INDICES = (0, 0.08, 0.88, 0.96, 1), (480, 795, 1264, 1480, 1755)
_HELD_INDICES = (840, 1100)
_WARM_STEPS = 25
_ALIGN_STEPS = 100
_SIREN_CROPS, _SIREN_SIDE = 24, 256
_SIREN_AREA_SCALE = 2.0  # A crop's error counts as that of a picture this many times its area.
_FIRST_STD = 0.01  # As a share of each layer's scale.


class PhotoTrainer:
    finishing_share = 0.07

    def __init__(
        self,
        config: PhotoConfig,
        start: Prior | None,
        pool: Pool,
        held: list[Picture],
        ranks: Ranks,
        *,
        tuning: bool,
    ) -> None:
        self.config, self.pool, self.ranks, self.tuning = config, pool, ranks, tuning
        self.held = [_middle(picture, _SIREN_SIDE) for picture in held]
        self.model = (model_of(start) if start else new_model(config)).to(ranks.device)
        self.parameters: list[Tensor] = list(self.model.parameters())
        self.optimiser = Soap(self.parameters, weight_decay=0.01)
        self.usual_norm = torch.full((), math.inf, device=ranks.device)
        shape = self.model.siren_shape
        self.siren = {
            "prior_std": shape.flatten(list(shape.unfitted(_FIRST_STD).prior_std)),
            "kl_shares": torch.ones(shape.size, dtype=torch.int32),
        }
        if start:
            self.siren = {name: start.tensors[name] for name in self.siren}

    def _canvas(self, crops: list[Picture], indices: list[int]) -> Canvas:
        (height, width), colour = crops[0].pixels.shape[:2], any(x.has_colour for x in crops)
        return canvas_for(height, width, colour, indices, self.ranks.device)

    def _costs(self, crops: list[Picture], indices: list[int]) -> tuple[Costs, Tensor]:
        """Also each crop's weight. A coarse step has few nats, which should count as much."""
        canvas = self._canvas(crops, indices)
        planes = torch.stack([planes_of(crop, self.ranks.device) for crop in crops], 1)
        planes = planes / canvas.step.view(-1, 1, 1)
        weight = ((canvas.step / STEP_PER_NOISE).clamp(max=60) / 8) ** 0.7 / crops[0].area
        return costs(self.model, canvas, planes, analyse(planes), states=_STATES), weight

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
            self.model.zero_grad()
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

    def _points(self, crop: Picture, index: int) -> Points:
        canvas, planes = self._canvas([crop], [index]), planes_of(crop, self.ranks.device)
        pyramid = analyse(planes[:, None] / canvas.step)
        search = Search(pyramid, FloatArithmetic(), states=_STATES, error_weight=ERROR_WEIGHT)
        walked = walk(self.model.context, canvas, search)
        return points_of(pieces(self.model, walked, canvas), planes, canvas)

    def finish(self, tensors: dict[str, Tensor], go_on: Callable[[], bool]) -> dict[str, Tensor]:
        """Fit the deviations of the SIREN's prior. Its mean stays at the trained weights."""
        self.model.load_state_dict({name: tensors[name] for name in self.model.state_dict()})
        crops = self.pool.crops(_SIREN_SIDE, _SIREN_CROPS * _SIREN_SIDE**2, _SIREN_CROPS)
        if self.ranks.agree(crops[0].area >= SMALLEST_AREA) < 0.99 or not go_on():
            return tensors
        parts = []
        for crop, index in zip(crops, self._indices(len(crops), 0.1, 0.85), strict=True):
            parts.append(self._points(crop, index))
            if not go_on():
                return tensors
        inputs, targets, counts = zip(*parts, strict=True)
        points = Points(
            torch.stack(inputs), torch.cat(targets), torch.cat(counts) * _SIREN_AREA_SCALE
        )
        del parts, inputs
        shape, device = self.model.siren_shape, self.ranks.device
        std, shares = self.siren["prior_std"].to(device), self.siren["kl_shares"].numpy()
        prior = WeightPrior(shape, shape.flatten(self.model.siren_weights()), std, shares)
        settings = self.config.posterior.model_copy(update={"max_points": 2048})
        posteriors, steps = Posteriors(prior, points, settings, seeded(device)), 100
        while go_on():
            alternate(posteriors, 1.0, steps, self.ranks, move_mean=False)
            steps = 15  # The first round is long: its posteriors start from nothing.
        std, shares = posteriors.prior.std, posteriors.prior.kl_shares
        return tensors | {"prior_std": std, "kl_shares": torch.from_numpy(shares)}

    def tensors(self) -> dict[str, Tensor]:
        return {name: x.clone() for name, x in self.model.state_dict().items()} | self.siren


def _middle(picture: Picture, side: int) -> Picture:
    top, left = (max(length - side, 0) // 2 for length in picture.pixels.shape[:2])
    return picture.window(top, left, side, side)
