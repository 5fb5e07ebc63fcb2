"""A SIREN's prior, by turns: fit a pool's posteriors, then set the prior in closed form."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bayesinr.priors.prior import MAX_SHARE
from bayesinr.training.ranks import Ranks
from bayesinr.variational.fit import Posteriors
from bayesinr.variational.layers import gaussian_kl
from bayesinr.variational.shape import WeightPrior

SHARES_PER_NAT = 4096
_BETA_RANGE = 1e4
_SMALLEST_STD = 1e-10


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
    """Posteriors whose beta is steered so that their mean KL meets an aim."""

    posteriors: Posteriors
    beta: float
    aim_nats: float | None  # With none, beta stays.
    ranks: Ranks
    move_mean: bool = True
    most_std: np.ndarray | None = None  # For each weight.

    def __post_init__(self) -> None:
        self._first = self.beta

    def fit(self, steps: int) -> None:
        for _ in range(steps):
            self.posteriors.step(self.posteriors.values.new_full((), self.beta))

    def round(self, steps: int) -> None:
        self.fit(steps)
        old, moments = self.posteriors.prior, self.posteriors.moments()
        prior, nats = best_prior(
            old, *moments, self.ranks, move_mean=self.move_mean, most_std=self.most_std
        )
        self.posteriors.rebase(prior)
        if self.aim_nats:
            change = min(max((nats / self.aim_nats) ** 0.5, 0.85), 1.15)
            self.beta = min(
                max(self.beta * change, self._first / _BETA_RANGE), self._first * _BETA_RANGE
            )
