"""A SIREN's prior, by turns: fit a pool's posteriors, then set the prior in closed form."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.model.flat import WeightPrior
from bayesinr.model.siren import gaussian_kl
from bayesinr.posterior.fit import Posteriors
from bayesinr.prior.file import MAX_SHARE
from bayesinr.training.ranks import Ranks

_SHARES_PER_NAT = 4096
_SMALLEST_STD = 1e-8


def best_prior(
    prior: WeightPrior, mu: Tensor, std: Tensor, ranks: Ranks, *, move_mean: bool = True
) -> tuple[WeightPrior, float]:
    """The prior of least mean KL from all ranks' posteriors, and that KL in nats."""
    mean = ranks.mean(mu.mean(0)) if move_mean else prior.mu
    spread = ranks.mean((std.square() + (mu - mean).square()).mean(0)).sqrt()
    spread = spread.clamp(min=_SMALLEST_STD)
    kl = ranks.mean(gaussian_kl(mu, std, mean, spread).mean(0)).cpu().numpy()
    shares = np.rint(kl * _SHARES_PER_NAT).clip(1, MAX_SHARE).astype(np.int32)
    return WeightPrior(prior.shape, mean, spread, shares), float(kl.sum())


def alternate(
    posteriors: Posteriors, beta: float, steps: int, ranks: Ranks, *, move_mean: bool = True
) -> float:
    """One round. Gives the mean KL in nats."""
    for _ in range(steps):
        posteriors.step(torch.full((), beta, device=ranks.device))
    prior, nats = best_prior(posteriors.prior, *posteriors.moments(), ranks, move_mean=move_mean)
    posteriors.rebase(prior)
    return nats
