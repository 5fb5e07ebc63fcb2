"""Step 2, fitting the prior to a collection of signals (Guo et al., 2023).

The fit goes in *rounds*. A round takes a few gradient steps on a *pool* of posteriors, one for each
signal, and then sets the prior in closed form to the Gaussian from which their mean KL is least.
Each posterior minimises `error + beta * KL`. Beta is steered after each round, so that the mean KL
comes to the rate that the prior is for.

Several processes may each hold a part of the pool. They then average what the prior is set from.
"""

import math
from collections.abc import Callable

import numpy as np
from torch import Tensor

from bayesinr.curves import Point
from bayesinr.inr.fitting.history import History, curve_of
from bayesinr.inr.model import gaussian_analytical_kl
from bayesinr.inr.network.shape import SHARES_PER_NAT, WeightPrior
from bayesinr.inr.posterior import Posteriors
from bayesinr.priors.prior import MAX_SHARE

_SMALLEST_STD = 1e-10
_BETA_FACTORS = (0.85, 1.15)  # The least and the most that beta is multiplied by in one round.
_BETA_RANGE = 1e4  # Beta stays within this factor of its first value.

# Returns the mean of a tensor over all the processes that fit one prior.
ProcessMean = Callable[[Tensor], Tensor]


def _single_process(tensor: Tensor) -> Tensor:
    """Return the tensor, which is its own mean when one process holds the whole pool."""
    return tensor


def best_prior(
    prior: WeightPrior,
    mu: Tensor,
    std: Tensor,
    process_mean: ProcessMean,
    *,
    move_mean: bool = True,
    most_std: np.ndarray | None = None,
) -> tuple[WeightPrior, float]:
    """Return the prior from which the posteriors' mean KL is least, and that KL in nats.

    `mu` and `std` are the posteriors', each (signals, weights). The new prior has their mean, and
    their variance about it. Without `move_mean` it keeps the mean of `prior`. `most_std` limits
    each weight's standard deviation.
    """
    prior_mu = process_mean(mu.mean(0)) if move_mean else mu.new_tensor(prior.mu)
    variance = process_mean((std.square() + (mu - prior_mu).square()).mean(0))
    prior_std = variance.sqrt().clamp(min=_SMALLEST_STD)
    if most_std is not None:
        prior_std = prior_std.minimum(prior_std.new_tensor(most_std))
    nats = process_mean(gaussian_analytical_kl(mu, prior_mu, std, prior_std).mean(0)).cpu().numpy()
    kl_shares = np.rint(nats * SHARES_PER_NAT).clip(1, MAX_SHARE).astype(np.int32)
    fitted = WeightPrior(prior.shape, prior_mu.cpu().numpy(), prior_std.cpu().numpy(), kl_shares)
    return fitted, float(nats.sum())


class PriorFit:
    """The fit of one prior: its pool of posteriors, and their beta.

    Attributes:
        beta: The weight of the KL in nats against the error.
        nats: The posteriors' mean KL after the last round.
    """

    def __init__(
        self,
        posteriors: Posteriors,
        beta: float,
        wanted_nats: float | None,
        process_mean: ProcessMean = _single_process,
        *,
        move_mean: bool = True,
        most_std: np.ndarray | None = None,
    ) -> None:
        """Start from the posteriors' prior. Without `wanted_nats`, beta stays as it is.

        The last three arguments are those of `best_prior`.
        """
        self.posteriors = posteriors
        self.beta = beta
        self.wanted_nats = wanted_nats
        self.nats = math.nan
        self._first_beta = beta
        self._process_mean = process_mean
        self._move_mean = move_mean
        self._most_std = most_std
        self._write_log: Callable[[], None] | None = None

    @property
    def prior(self) -> WeightPrior:
        """Return the prior as it stands."""
        return self.posteriors.prior

    def run_round(self, steps: int) -> None:
        """Take `steps` steps on the posteriors, set the prior in closed form, and steer beta."""
        self.fit_posteriors(steps)
        mu, std = self.posteriors.moments()
        prior, self.nats = best_prior(
            self.prior,
            mu,
            std,
            self._process_mean,
            move_mean=self._move_mean,
            most_std=self._most_std,
        )
        self.posteriors.rebase(prior)
        if self.wanted_nats:
            least_factor, most_factor = _BETA_FACTORS
            factor = min(max((self.nats / self.wanted_nats) ** 0.5, least_factor), most_factor)
            least_beta = self._first_beta / _BETA_RANGE
            most_beta = self._first_beta * _BETA_RANGE
            self.beta = min(max(self.beta * factor, least_beta), most_beta)

    def fit_posteriors(self, steps: int) -> None:
        """Take `steps` steps on the posteriors, and leave the prior and beta as they are."""
        for _ in range(steps):
            self.posteriors.step(self.posteriors.parameters.new_full((), self.beta))
        if self._write_log:
            self._write_log()

    def log_to(
        self, write: Callable[[list[Point]], None], stage: str, to_mean_square: float = math.nan
    ) -> None:
        """Pass `write` the pool's mean figures for each later step, labelled as `stage`.

        `to_mean_square` takes a posterior's error to the mean square error of a sample, in levels.
        """
        pool_size = len(self.posteriors)
        one_picture = self.posteriors.parameters.new_zeros(pool_size).long()
        history = History(self.prior.shape, one_picture, picture_count=1)
        self.posteriors.history = history

        def write_log() -> None:
            """Write the steps since the last call."""
            write(curve_of(history.take()[:, 0] / pool_size, stage, to_mean_square))

        self._write_log = write_log
