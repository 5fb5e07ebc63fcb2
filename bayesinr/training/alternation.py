"""A SIREN's prior, by turns: fit a pool's posteriors, then set the prior in closed form."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bayesinr.image.picture import Picture
from bayesinr.inr.fit import Points, Posteriors
from bayesinr.inr.history import History, curve_of
from bayesinr.inr.layers import gaussian_kl
from bayesinr.inr.points import SMALLEST_AREA, Pixels
from bayesinr.inr.shape import SHARES_PER_NAT, WeightPrior
from bayesinr.priors.prior import MAX_SHARE, Tensors
from bayesinr.runtime.devices import seeded
from bayesinr.training.log import FitLog
from bayesinr.training.ranks import Ranks
from bayesinr.training.trainer import Setup

_BETA_RANGE = 1e4
_SMALLEST_STD = 1e-10
CROP_SIDE, _CROPS = 256, 24
_FEWER = {"max_points": 1536}


def best_prior(
    prior: WeightPrior,
    mu: Tensor,
    std: Tensor,
    ranks: Ranks,
    *,
    move_mean: bool = True,
    most_std: np.ndarray | None = None,
) -> tuple[WeightPrior, float]:
    """The prior of least mean KL from all ranks' posteriors, and that KL in nats."""
    mean = ranks.mean(mu.mean(0)) if move_mean else mu.new_tensor(prior.mu)
    spread = ranks.mean((std.square() + (mu - mean).square()).mean(0)).sqrt()
    spread = spread.clamp(min=_SMALLEST_STD)
    if most_std is not None:
        spread = spread.minimum(spread.new_tensor(most_std))
    kl = ranks.mean(gaussian_kl(mu, std, mean, spread).mean(0)).cpu().numpy()
    shares = np.rint(kl * SHARES_PER_NAT).clip(1, MAX_SHARE).astype(np.int32)
    return WeightPrior(prior.shape, mean.cpu().numpy(), spread.cpu().numpy(), shares), float(
        kl.sum()
    )


@dataclass
class SteeredPool:
    """Posteriors whose beta is steered so that their mean KL meets a target."""

    posteriors: Posteriors
    beta: float
    wanted_nats: float | None  # With none, beta stays.
    ranks: Ranks
    move_mean: bool = True
    most_std: np.ndarray | None = None  # For each weight.

    def __post_init__(self) -> None:
        self._first, self._write_log = self.beta, lambda: None
        self.nats = math.nan  # The mean KL after the last round.

    def keep_log(self, log: FitLog | None, stage: str, to_mean_square: float = math.nan) -> None:
        """Of the means over the pool. `to_mean_square` is as `curve_of` takes it."""
        if log is not None:
            count, values = len(self.posteriors), self.posteriors.values
            history = History(self.posteriors.prior.shape, values.new_zeros(count).long(), 1)
            self.posteriors.history = history
            self._write_log = lambda: log.points().extend(
                curve_of(history.take()[:, 0] / count, stage, to_mean_square)
            )

    def fit(self, steps: int) -> None:
        for _ in range(steps):
            self.posteriors.step(self.posteriors.values.new_full((), self.beta))
        self._write_log()

    def round(self, steps: int) -> None:
        self.fit(steps)
        old, moments = self.posteriors.prior, self.posteriors.moments()
        prior, nats = best_prior(
            old, *moments, self.ranks, move_mean=self.move_mean, most_std=self.most_std
        )
        self.posteriors.rebase(prior)
        self.nats = nats
        if self.wanted_nats:
            change = min(max((nats / self.wanted_nats) ** 0.5, 0.85), 1.15)
            self.beta = min(
                max(self.beta * change, self._first / _BETA_RANGE), self._first * _BETA_RANGE
            )


def fitted_deviations(
    prior: WeightPrior,
    pixels_of: Callable[[Picture, float], Pixels],
    setup: Setup,
    go_on: Callable[[], bool],
    *,
    area_scale: float,
    most_rounds: int,
    most_std: np.ndarray | None = None,
) -> Tensors:
    """Of the prior over a SIREN that corrects pictures. Its mean stays at the trained weights.

    `pixels_of` codes a crop at a share of the range of qualities. A crop's error counts as that of
    a picture `area_scale` times its area. With too little time or area, there are no tensors.

    Adam's noise in the posteriors' means counts as spread, so every round widens the prior a
    little. Rounds must therefore be bounded by `most_rounds`, and not by time alone.
    """
    crops = setup.pool.crops(CROP_SIDE, _CROPS * CROP_SIDE**2, _CROPS, least_area=SMALLEST_AREA)
    ranks, parts = setup.ranks, []
    if ranks.agree(crops[0].area >= SMALLEST_AREA) < 0.99 or not go_on():
        return {}
    for crop, share in zip(crops, np.linspace(0.1, 0.85, len(crops)), strict=True):
        parts.append(pixels_of(crop, float(share)))
        if not go_on():
            return {}
    points, settings = Points.of(ranks.device, parts, area_scale), setup.config.posterior
    del parts
    posteriors = Posteriors(prior, points, settings.model_copy(update=_FEWER), seeded(ranks.device))
    pool, rounds = SteeredPool(posteriors, 1.0, None, ranks, move_mean=False, most_std=most_std), 0
    pool.keep_log(setup.log, "deviations")
    while rounds < most_rounds and go_on():
        pool.round(12 if rounds else 80)  # At first the posteriors start from nothing.
        rounds += 1
    return {"prior_std": posteriors.prior.std, "kl_shares": posteriors.prior.kl_shares}
