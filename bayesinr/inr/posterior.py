"""Step 3, fitting a posterior to a signal under a budget of KL (Guo et al., 2023).

A posterior minimises `error + beta * KL`, where the error is that of one sample of its weights, and
the KL from the prior is in nats. A larger *beta* gives a smaller KL. So to meet a budget, beta is
*steered* during the fit: up while the KL is too large, and down while it is too small.

Many posteriors over one prior are fitted side by side, as a batch. Each is called a *tile*, since
in the `siren` codec it describes one. A value is *whitened* if it is measured from the prior's
mean, in the prior's standard deviations. No step makes the host wait for a GPU.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.inr.fitting.adam import Adam, FusedAdam
from bayesinr.inr.fitting.gradient import error_and_gradient, uses_kernel
from bayesinr.inr.fitting.history import History
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.fitting.runner import ModelRunner
from bayesinr.inr.model import KL_STD_FLOOR, gaussian_analytical_kl, posterior_moments, raw_std_of
from bayesinr.inr.network.shape import SHARES_PER_NAT, WeightPrior
from bayesinr.inr.probe import codec_runner
from bayesinr.priors.config import PosteriorSettings
from bayesinr.progress import Progress

LATE_PACE = 0.7  # The share of the learning rate to use once a posterior is roughly in place.
UNCODED_SHARE = 0.75  # A codec takes this share of a fit's steps before it starts on coding.
_STEERING_GAIN = 0.025  # The most that the log of beta moves in one step.
_STEERING_RANGE = 9  # The most that it moves in all, in `fit_to_targets`.
# Beta is not steered in the first twelfth of a fit, when the KL is still far from what beta gives.
_WARM_UP_DIVISOR = 12


class Gradient(NamedTuple):
    """The two terms of `error + beta * KL` for one sample of the weights, and the sum's slope."""

    error: Tensor  # (tiles,)
    kl: Tensor  # (tiles, weights), in nats.
    by_parameters: Tensor  # It has the shape of `Posteriors.parameters`.


class Posteriors:
    """A batch of `SirenPosterior`s with their parameters in one tensor, and Adam over that.

    Attributes:
        parameters: The means, and then the deviations before their softplus: (2, tiles, weights).
            They are whitened if `settings.relative` is set.
        prior_mu, prior_std: The prior's means and deviations on the device, each (weights,).
        coded_mask: Which of the (tiles, weights) are frozen, or `None` until some are.
        coded_values: The values of the frozen weights, (tiles, weights).
        history: If it is set, it is given the figures of each step.
    """

    def __init__(
        self,
        prior: WeightPrior,
        points: Points,
        settings: PosteriorSettings,
        generator: torch.Generator,
        start: Tensor | None = None,
        runner: ModelRunner | None = None,
    ) -> None:
        """Start from the parameters in `start`, or else from the prior's mean.

        `runner` is the model to fit. Without one this is a codec's fit, whose format fixes the
        network, and an edit to that network in `model.py` raises a `ConfigError`.
        """
        self.points = points
        self.settings = settings
        self.generator = generator
        self._uses_kernel = uses_kernel(points)
        self._runner = runner or codec_runner(prior.shape, settings)
        self._runner.move_to(points.targets.device, generator)
        settings_suit_formula = settings.relative and settings.sampling == "weights"
        self._has_formula = settings_suit_formula and self._runner.matches_formula
        self._set_prior(prior)
        if start is None:
            shape = (2, len(points.targets), prior.shape.size)
            start = self.prior_mu.new_full(shape, settings.std_init)
            start[0] = 0 if settings.relative else self.prior_mu
        self.parameters = start
        self.coded_mask: Tensor | None = None
        self.coded_values = torch.zeros_like(start[0])
        self.history: History | None = None
        self._adam = Adam(start) if self._uses_kernel else FusedAdam(start)
        self._unseen_points = start.new_zeros(0, dtype=torch.long)  # The rest of this epoch's.

    def __len__(self) -> int:
        """Return the number of tiles that are still in the batch."""
        return self.parameters.shape[1]

    def step(self, beta: Tensor, pace: float = 1.0) -> tuple[Tensor, Tensor]:
        """Take a step of Adam on `error + beta * KL`, at `pace` times the learning rate.

        `beta` broadcasts to (tiles, weights). It returns each tile's error and each weight's KL in
        nats, as they were before the step.
        """
        gradient_at = self.by_formula if self._has_formula else self.by_autograd
        index, scale = self._next_points()
        error, kl, gradient = gradient_at(beta, index, scale)
        if self.history:
            self.history.note(error, kl, beta, self.coded_mask)
        self._adam.step(self.parameters, gradient, self.settings.learning_rate * pace)
        return error, kl

    def by_autograd(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        """Return the gradient through `SirenPosterior` itself, for any model and settings.

        The error is that of the points in `index`, times `scale`.
        """
        points = self.points.at(index)
        frozen = () if self.coded_mask is None else (self.coded_mask, self.coded_values)
        with torch.enable_grad():
            parameters = self.parameters.detach().requires_grad_()
            mu, raw_std = parameters.unbind()
            if self.settings.relative and not self._runner.relative:
                mu, std = posterior_moments(mu, raw_std, self.prior_mu, self.prior_std, True)
                raw_std = raw_std_of(std)
            outputs, kl = self._runner.sample_batch(points.inputs, mu, raw_std, *frozen)
            error = points.error(outputs) * scale
            (gradient,) = torch.autograd.grad(error.sum() + (beta * kl).sum(), parameters)
        return Gradient(error.detach(), kl.detach(), gradient)

    def by_formula(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        """Return what `by_autograd` does, far sooner, for whitened parameters and drawn weights.

        A whitened weight is `mean + std * noise`, and its KL is `(mean² + std² - 1) / 2 - log std`.
        """
        mean, raw_std = self.parameters
        std = F.softplus(raw_std).add_(KL_STD_FLOOR)
        noise = torch.randn(std.shape, generator=self.generator, dtype=std.dtype, device=std.device)
        weights = torch.addcmul(self.prior_mu, self.prior_std, torch.addcmul(mean, std, noise))
        kl = (std * std).addcmul_(mean, mean).sub_(1).mul_(0.5).sub_(std.log()).clamp_(min=0)
        if self.coded_mask is not None:
            weights = torch.where(self.coded_mask, self.coded_values, weights)

        error, by_weights = error_and_gradient(
            self.prior.shape, weights, self.points, index, by_kernel=self._uses_kernel
        )
        by_whitened = by_weights.mul_(self.prior_std * scale)
        # Each of these is the error's slope, plus beta times the KL's.
        by_std = (std - std.reciprocal()).mul_(beta).addcmul_(by_whitened, noise)
        by_mean = by_whitened.addcmul_(mean, beta)
        by_raw_std = by_std.mul_(raw_std.sigmoid())
        gradient = torch.stack([by_mean, by_raw_std])
        if self.coded_mask is not None:
            gradient.masked_fill_(self.coded_mask, 0)
            kl.masked_fill_(self.coded_mask, 0)
        return Gradient(error * scale, kl, gradient)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Return the weights' means and standard deviations, each (tiles, weights)."""
        mu, raw_std = self.parameters
        return posterior_moments(mu, raw_std, self.prior_mu, self.prior_std, self.settings.relative)

    def whitened(self) -> tuple[Tensor, Tensor]:
        """Return the means and deviations in units in which the prior is a standard normal."""
        mu, std = self.moments()
        return (mu - self.prior_mu) / self.prior_std, std / self.prior_std

    def kl(self) -> Tensor:
        """Return each weight's KL from the prior in nats, (tiles, weights)."""
        mu, std = self.moments()
        return gaussian_analytical_kl(mu, self.prior_mu, std, self.prior_std)

    def set_moments(self, mu: Tensor, std: Tensor) -> None:
        """Set the parameters so that `moments` gives these means and deviations."""
        if self.settings.relative:
            mu = (mu - self.prior_mu) / self.prior_std
            std = std / self.prior_std
        self.parameters = torch.stack([mu, raw_std_of(std)])

    def set_tempered(self, mean: Tensor, std: Tensor, share: Tensor | float) -> None:
        """Move to a point on the line from the prior through this whitened posterior.

        A `share` of 0 gives the prior, and 1 gives that posterior. It may differ for each weight.
        """
        mu = self.prior_mu + self.prior_std * mean * share
        self.set_moments(mu, self.prior_std * std**share)

    def take_usual_deviations(self) -> None:
        """Take the deviations of the posteriors that the prior was fitted to, as COMBINER does.

        Under a prior of least mean KL, a weight's KL is the mean log ratio of the two deviations.
        """
        nats = self.prior_mu.new_tensor(self.prior.kl_shares) / SHARES_PER_NAT
        usual_std = self.prior_std * (-nats.clamp(max=20)).exp()
        mu, _ = self.moments()
        self.set_moments(mu, usual_std.expand_as(mu))

    def rebase(self, prior: WeightPrior) -> None:
        """Take another prior. Every posterior keeps its means and deviations."""
        mu, std = self.moments()
        self._set_prior(prior)
        self.set_moments(mu, std)

    def freeze(self, mask: Tensor, whitened: Tensor) -> None:
        """Fix the weights where `mask` is set at these whitened values, which have been coded."""
        weights = torch.addcmul(self.prior_mu, self.prior_std, whitened)
        # This is in place, so that a caller's view has the tiles that have left the batch too.
        self.coded_values.copy_(torch.where(mask, weights, self.coded_values))
        self.coded_mask = mask if self.coded_mask is None else self.coded_mask | mask

    def reorder(self, order: Tensor) -> None:
        """Put the tiles in this order. No weight may have been frozen yet."""
        if len(order) > 1:
            self.points = self.points.of_tiles(order)
            self.parameters = self.parameters[:, order]
            self._adam.select_tiles(order)
            if self.history:
                self.history.reorder(order)

    def keep(self, tile_count: int) -> None:
        """Drop all but the first `tile_count` tiles from the batch."""
        self.points = self.points.of_tiles(slice(tile_count))
        self.coded_values = self.coded_values[:tile_count]
        if self.coded_mask is not None:
            self.coded_mask = self.coded_mask[:tile_count]
        self.parameters = self.parameters[:, :tile_count].contiguous()
        self._adam.select_tiles(slice(tile_count))

    def _set_prior(self, prior: WeightPrior) -> None:
        """Copy a prior to the device, and leave the parameters as they are."""
        self.prior = prior
        self.prior_mu = self.points.targets.new_tensor(prior.mu)
        self.prior_std = self.points.targets.new_tensor(prior.std)
        self._runner.prior.hold(self.prior_mu, self.prior_std)

    def _next_points(self) -> tuple[Tensor, float]:
        """Return the numbers of the points for a step, and how many points each stands for.

        They are the next few of an epoch, which goes through all the points in a random order.
        """
        total = self.points.targets.shape[1]
        count = min(self.settings.max_points, math.ceil(self.settings.pixel_share * total))
        if len(self._unseen_points) < count:
            device = self.parameters.device
            self._unseen_points = torch.randperm(total, generator=self.generator, device=device)
        index = self._unseen_points[:count]
        self._unseen_points = self._unseen_points[count:]
        return index, total / count


def fit_to_kl(
    posteriors: Posteriors, beta: float, nats: float, steps: int, progress: Progress
) -> float:
    """Fit the tiles, leave their total KL at exactly `nats`, and return the beta that led there.

    `beta` is the value to start from. All tiles share it, so the KL goes where it gains most.
    """
    log_beta = posteriors.prior_mu.new_tensor(math.log(beta))
    for step in range(steps):
        pace = min(1.0, 0.1 + 3 * (1 - step / steps))
        _, kl = posteriors.step(log_beta.exp(), pace)
        if step > steps // _WARM_UP_DIVISOR:
            log_beta += _steering(kl.sum() / nats)
        progress(step / steps)

    # Steering comes close. Bisection along the line from the prior through the posterior ends it.
    mean, std = posteriors.whitened()
    low_share = 0.0
    high_share = 4.0
    for _ in range(24):
        share = (low_share + high_share) / 2
        posteriors.set_tempered(mean, std, share)
        if float(posteriors.kl().sum()) < nats:
            low_share = share
        else:
            high_share = share
    return float(log_beta.exp())


class Targets(NamedTuple):
    """What each picture's beta is steered to. Each is (pictures,), and a NaN is no target."""

    first_beta: Tensor
    nats_per_tile: Tensor  # The mean KL that is wanted.
    error_per_point: Tensor  # The mean error that is wanted, over points whose error counts once.


def fit_to_targets(
    posteriors: Posteriors, owners: Tensor, targets: Targets, steps: int, progress: Progress
) -> tuple[Tensor, Tensor]:
    """Fit the tiles of several pictures, and return each tile's last beta and its KL in nats.

    `owners` is the number of each tile's picture. All the tiles of a picture share one beta, so
    that its bits go to those that gain most from them.
    """

    def sum_by_picture(by_tile: Tensor) -> Tensor:
        """Return the sum over each picture's tiles."""
        return torch.zeros_like(targets.first_beta).index_add_(0, owners, by_tile)

    point_counts = posteriors.points.error_weights[..., 0].sum(1)
    wanted_nats = targets.nats_per_tile * sum_by_picture(torch.ones_like(point_counts))
    wanted_error = targets.error_per_point * sum_by_picture(point_counts)
    log_factor = torch.zeros_like(targets.first_beta)  # On each picture's first beta.
    for step in range(steps):
        beta = (targets.first_beta * log_factor.exp())[owners]
        error, kl = posteriors.step(beta[:, None], _pace_at(step / steps))
        if step > steps // _WARM_UP_DIVISOR:
            kl_ratio = sum_by_picture(kl.sum(1)) / wanted_nats
            error_ratio = wanted_error / sum_by_picture(error)
            log_factor += _steering(torch.stack([kl_ratio, error_ratio])).nansum(0)
            log_factor.clamp_(-_STEERING_RANGE, _STEERING_RANGE)
        progress(step / steps)
    return beta, _nats_by_tile(kl)


def fit_at_beta(posteriors: Posteriors, beta: Tensor, steps: int, progress: Progress) -> Tensor:
    """Fit each tile at its fixed `beta`, (tiles,), and return the KL in nats that it comes to."""
    for step in range(steps):
        _, kl = posteriors.step(beta[:, None], _pace_at(step / steps))
        progress(step / steps)
    return _nats_by_tile(kl)


def _steering(ratio: Tensor) -> Tensor:
    """Return one step's change to the log of beta. A `ratio` above 1 says that the KL must fall."""
    return _STEERING_GAIN * (3 * ratio.log()).clamp(-1, 1)


def _pace_at(done: float) -> float:
    """Return the share of the learning rate to use when this share of a fit is done."""
    return min(1.0, LATE_PACE + 2 * (1 - done))


def _nats_by_tile(kl: Tensor) -> Tensor:
    """Return the sum of each tile's KLs. A tile whose fit has diverged gets 0, and so no bits."""
    return kl.sum(1).nan_to_num(nan=0, posinf=0)
