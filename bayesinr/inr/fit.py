"""Many posteriors over one prior, fitted side by side. No step waits for the device."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.inr.gradient import error_gradient
from bayesinr.inr.history import History
from bayesinr.inr.layers import gaussian_kl, posterior_moments
from bayesinr.inr.points import Pixels
from bayesinr.inr.shape import SHARES_PER_NAT, WeightPrior
from bayesinr.inr.siren import SirenPosterior, SirenPrior
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.threads import Threads

_MOMENTUM, _VARIANCE = 0.9, 0.99


class Points(NamedTuple):
    """What each SIREN should give. Its error is the sum of `counts * (output - targets)**2`."""

    inputs: Tensor  # (points, inputs) for all, or (tiles, points, inputs).
    targets: Tensor  # (tiles, points, outputs)
    counts: Tensor  # Like `targets`, or with one row for all points.

    @classmethod
    def on(cls, device: torch.device, *parts: np.ndarray | Tensor) -> "Points":
        tensors = (torch.as_tensor(x, dtype=torch.float32, device=device) for x in parts)
        return cls(*(x.contiguous() for x in tensors))

    @classmethod
    def of(cls, device: torch.device, pictures: list[Pixels], weight: float = 1.0) -> "Points":
        """As many of each as the smallest has. `weight` scales their errors."""
        count = min(len(x.inputs) for x in pictures)
        inputs, targets = ([x[n][:count] for x in pictures] for n in (0, 1))
        nats = np.stack([x.nats * (weight * len(x.inputs) / count) for x in pictures])
        stacked = (x[0][None] if len(x) == 1 else np.stack(x) for x in (inputs, targets))
        return cls.on(device, *stacked, nats)

    def first(self, tiles: int) -> "Points":
        inputs = self.inputs if self.inputs.dim() == 2 else self.inputs[:tiles]
        return Points(inputs, self.targets[:tiles], self.counts[:tiles])

    def at(self, index: Tensor) -> "Points":
        return Points(*(x if x.shape[-2] == 1 else x.index_select(-2, index) for x in self))

    def error(self, outputs: Tensor) -> Tensor:
        return (self.counts * (outputs - self.targets).square()).sum((1, 2))


class Gradient(NamedTuple):
    error: Tensor  # (tiles,)
    kl: Tensor  # (tiles, weights), in nats.
    by_values: Tensor


class Posteriors:
    """A batch of `SirenPosterior`s with their parameters in one tensor, and Adam over that.

    Adam is written out so that tiles can leave the batch, and so that a step is a few kernels.
    """

    def __init__(
        self,
        prior: WeightPrior,
        points: Points,
        settings: PosteriorSettings,
        generator: torch.Generator,
        start: Tensor | None = None,
    ) -> None:
        shape = prior.shape
        self.points, self.settings, self.generator = points, settings, generator
        self.module = SirenPosterior(
            *(shape.dim_emb, shape.dim_emb, shape.dim_hid, shape.dim_out, shape.num_layers),
            *(settings.std_init, shape.w0, shape.c),
            embed=False,
            dim_skip=shape.dim_skip,
            batch_shape=(0,),  # `step` lends it the parameters.
            sampling=settings.sampling,
            relative=settings.relative,
            generator=generator,
        )
        self._take(prior)
        if start is None:
            start = self.mu.new_full((2, len(points.targets), shape.size), settings.std_init)
            start[0] = 0 if settings.relative else self.mu
        self.values = start  # (2, tiles, weights): the means, then the raw deviations.
        self.coded_mask: Tensor | None = None
        self.coded_values = torch.zeros_like(start[0])
        self._mean, self._variance = torch.zeros_like(start), torch.zeros_like(start)
        self._count = 0
        self.history: History | None = None
        self._queue = start.new_zeros(0, dtype=torch.long)

    def _take(self, prior: WeightPrior) -> None:
        shape, self.prior = prior.shape, prior
        self.mu, self.std = (self.points.targets.new_tensor(x) for x in (prior.mu, prior.std))
        self._prior_module = SirenPrior.holding(shape, self.mu, self.std)

    def __len__(self) -> int:
        return self.values.shape[1]

    def _some_points(self) -> tuple[Tensor, float]:
        """The next few of a shuffled round of all points, and how many each stands for."""
        total = self.points.targets.shape[1]
        count = min(self.settings.max_points, math.ceil(self.settings.pixel_share * total))
        if len(self._queue) < count:
            self._queue = torch.randperm(total, generator=self.generator, device=self.values.device)
        index, self._queue = self._queue[:count], self._queue[count:]
        return index, total / count

    def by_autograd(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        shape, points = self.prior.shape, self.points.at(index)
        masks = frozen = None
        if self.coded_mask is not None:
            masks, frozen = shape.layers(self.coded_mask), shape.layers(self.coded_values)
        with torch.enable_grad():
            values = self.values.detach().requires_grad_()
            parameters = {
                f"layers.{index}.{name}": layer
                for name, flat in zip(("mu", "std"), values.unbind(), strict=True)
                for index, layer in enumerate(shape.layers(flat))
            }
            arguments = (points.inputs, self._prior_module, masks, frozen)
            outputs, kls = torch.func.functional_call(self.module, parameters, arguments)
            error, kl = points.error(outputs) * scale, torch.cat([x.flatten(-2) for x in kls], -1)
            (gradient,) = torch.autograd.grad(error.sum() + (beta * kl).sum(), values)
        return Gradient(error.detach(), kl.detach(), gradient)

    def by_kernel(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        """The same on a CPU, for relative parameters and sampled weights. It is far quicker."""
        mean, raw_std = self.values
        std = F.softplus(raw_std).add_(1e-10)
        noise = torch.randn(std.shape, generator=self.generator, dtype=std.dtype)
        weights = torch.addcmul(self.mu, self.std, torch.addcmul(mean, std, noise))
        kl = (std * std).addcmul_(mean, mean).sub_(1).mul_(0.5).sub_(std.log()).clamp_(min=0)
        if self.coded_mask is not None:
            weights = torch.where(self.coded_mask, self.coded_values, weights)
        error, by_weight = torch.empty_like(std[:, 0]), torch.empty_like(std)

        def run(tiles: slice) -> None:
            points = tuple((x[tiles] if x.dim() == 3 else x).numpy() for x in self.points)
            found = error_gradient(self.prior.shape, weights[tiles].numpy(), points, index.numpy())
            error.numpy()[tiles], by_weight.numpy()[tiles] = found

        with Threads(torch.get_num_threads()) as threads:
            threads.share(run, len(self), 16)
        by_weight.mul_(self.std * scale)
        by_std = (std - std.reciprocal()).mul_(beta).addcmul_(by_weight, noise)
        gradient = torch.stack([by_weight.addcmul_(mean, beta), by_std.mul_(raw_std.sigmoid())])
        if self.coded_mask is not None:
            is_open = (~self.coded_mask).float()
            gradient, kl = gradient.mul_(is_open), kl.mul_(is_open)
        return Gradient(error * scale, kl, gradient)

    def step(self, beta: Tensor, pace: float = 1.0) -> tuple[Tensor, Tensor]:
        """Lower error + beta * KL. Gives each tile's error, and each weight's KL in nats."""
        usual = self.settings.relative and self.settings.sampling == "weights"
        way = self.by_kernel if usual and self.values.is_cpu else self.by_autograd
        error, kl, gradient = way(beta, *self._some_points())
        if self.history:
            self.history.note(error, kl, beta, self.coded_mask)
        self._count += 1
        self._mean.lerp_(gradient, 1 - _MOMENTUM)
        self._variance.mul_(_VARIANCE).addcmul_(gradient, gradient, value=1 - _VARIANCE)
        unbias = (1 - _VARIANCE**self._count) ** 0.5 / (1 - _MOMENTUM**self._count)
        rate = self.settings.learning_rate * pace * unbias
        self.values.addcdiv_(self._mean, self._variance.sqrt().add_(1e-12), value=-rate)
        return error, kl

    def moments(self) -> tuple[Tensor, Tensor]:
        mu, raw_std = self.values
        return posterior_moments(mu, raw_std, self.mu, self.std, self.settings.relative)

    def whitened(self) -> tuple[Tensor, Tensor]:
        mu, std = self.moments()
        return (mu - self.mu) / self.std, std / self.std

    def kl(self) -> Tensor:
        return gaussian_kl(*self.moments(), self.mu, self.std)

    def rebase(self, prior: WeightPrior) -> None:
        """Take another prior. Every posterior stays as it is."""
        mu, std = self.moments()
        self._take(prior)
        self.assume(mu, std)

    def assume(self, mu: Tensor, std: Tensor) -> None:
        """Undo `moments`."""
        if self.settings.relative:
            mu, std = (mu - self.mu) / self.std, std / self.std
        self.values = torch.stack([mu, std + torch.log(-torch.expm1(-std))])  # Undoes the softplus.

    def take_usual_deviations(self) -> None:
        """Those of the posteriors that the prior was fitted to, as COMBINER starts a new image.

        Under a prior of least mean KL, a weight's KL is the mean log ratio of the two deviations.
        """
        nats = self.mu.new_tensor(self.prior.kl_shares) / SHARES_PER_NAT
        mean, _ = self.moments()
        self.assume(mean, (self.std * (-nats.clamp(max=20)).exp()).expand_as(mean))

    def freeze(self, mask: Tensor, whitened: Tensor) -> None:
        weights = torch.addcmul(self.mu, self.std, whitened)
        # In place, so that a caller's view has the tiles that have left the batch too.
        self.coded_values.copy_(torch.where(mask, weights, self.coded_values))
        self.coded_mask = mask if self.coded_mask is None else self.coded_mask | mask

    def reorder(self, order: Tensor) -> None:
        """Before any weight is frozen."""
        if len(order) > 1:
            self.points = Points(*(x if x.dim() == 2 else x[order] for x in self.points))
            self.values, self._mean, self._variance = (
                x[:, order] for x in (self.values, self._mean, self._variance)
            )
            if self.history:
                self.history.reorder(order)

    def temper(self, share: Tensor) -> None:
        """Move each weight along the line to its prior, where its `share` is 0."""
        mean, std = self.whitened()
        self.assume(self.mu + self.std * mean * share, self.std * std**share)

    def keep(self, tiles: int) -> None:
        """Go on with the first tiles only."""
        self.points, self.coded_values = self.points.first(tiles), self.coded_values[:tiles]
        if self.coded_mask is not None:
            self.coded_mask = self.coded_mask[:tiles]
        self.values, self._mean, self._variance = (
            x[:, :tiles].contiguous() for x in (self.values, self._mean, self._variance)
        )
