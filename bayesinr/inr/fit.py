"""Fitting many posteriors over one prior's SIREN side by side. No step waits for the device."""

import math
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.inr.backpropagation import error_gradient_in_torch
from bayesinr.inr.gradient import error_gradient
from bayesinr.inr.history import History
from bayesinr.inr.layers import gaussian_kl, posterior_moments
from bayesinr.inr.points import Pixels
from bayesinr.inr.shape import SHARES_PER_NAT, SirenShape, WeightPrior
from bayesinr.inr.siren import SirenPosterior, SirenPrior
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import is_torch_forced
from bayesinr.runtime.threads import Threads

_MOMENTUM, _VARIANCE = 0.9, 0.99  # Adam's two rates of decay.
_TILES_FOR_A_THREAD = 16  # A thread of the kernel takes a multiple of this many tiles.
# Products of a point and a weight, in one step. With fewer, the CPU's kernel takes no longer than
# launching a step on an H100 and starting CUDA do.
_LEAST_GPU_PRODUCTS = 2**23


def is_faster_on_gpu(shape: SirenShape, points: float) -> bool:
    """Return whether a GPU speeds up a fit whose steps take this many points, of all tiles."""
    return points * shape.size >= _LEAST_GPU_PRODUCTS


def _stacked(arrays: list[np.ndarray]) -> np.ndarray:
    """Return the arrays along a new first axis. A lone one, which may be large, is not copied."""
    return arrays[0][None] if len(arrays) == 1 else np.stack(arrays)


class Points(NamedTuple):
    """What each SIREN should give. Its error is the sum of `counts * (output - targets)**2`."""

    inputs: Tensor  # (points, inputs) for all tiles, or (tiles, points, inputs).
    targets: Tensor  # (tiles, points, outputs)
    counts: Tensor  # Like `targets`, or with one row for all points.

    @classmethod
    def on(cls, device: torch.device, *parts: np.ndarray | Tensor) -> "Points":
        """Return the inputs, targets and counts as contiguous float32 tensors on `device`."""
        tensors = (torch.as_tensor(x, dtype=torch.float32, device=device) for x in parts)
        return cls(*(x.contiguous() for x in tensors))

    @classmethod
    def of(cls, device: torch.device, pictures: list[Pixels], weight: float = 1.0) -> "Points":
        """Return a tile for each picture, with as many points as the smallest picture has.

        `weight` scales every picture's error.
        """
        count = min(len(x.inputs) for x in pictures)
        inputs = _stacked([x.inputs[:count] for x in pictures])
        targets = _stacked([x.targets[:count] for x in pictures])
        nats = np.stack([x.nats * (weight * len(x.inputs) / count) for x in pictures])
        return cls.on(device, inputs, targets, nats)

    def first(self, tiles: int) -> "Points":
        """Return views of the first `tiles` tiles."""
        inputs = self.inputs if self.inputs.dim() == 2 else self.inputs[:tiles]
        return Points(inputs, self.targets[:tiles], self.counts[:tiles])

    def at(self, index: Tensor) -> "Points":
        """Return the points with these numbers, of every tile."""
        return Points(*(x if x.shape[-2] == 1 else x.index_select(-2, index) for x in self))

    def error(self, outputs: Tensor) -> Tensor:
        """Return each tile's error, for `outputs` of the shape of `targets`."""
        return (self.counts * (outputs - self.targets).square()).sum((1, 2))


class Gradient(NamedTuple):
    """The two terms of `error + beta * KL` for one sample of the weights, and the sum's slope."""

    error: Tensor  # (tiles,)
    kl: Tensor  # (tiles, weights), in nats.
    by_values: Tensor  # Of the shape of `Posteriors.values`.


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
        """Start from the `values` in `start`, or else from the prior's mean."""
        shape = prior.shape
        self.points, self.settings, self.generator = points, settings, generator
        self.uses_kernel = points.targets.is_cpu and not is_torch_forced()
        self.module = SirenPosterior(
            *(shape.dim_emb, shape.dim_emb, shape.dim_hid, shape.dim_out, shape.num_layers),
            *(settings.std_init, shape.w0, shape.c),
            embed=False,
            dim_skip=shape.dim_skip,
            batch_shape=(0,),  # `by_autograd` lends it the parameters.
            sampling=settings.sampling,
            relative=settings.relative,
            generator=generator,
        )
        self._take(prior)
        if start is None:
            start = self.mu.new_full((2, len(points.targets), shape.size), settings.std_init)
            start[0] = 0 if settings.relative else self.mu
        self.values = start  # (2, tiles, weights): the means, then the raw deviations.
        self.coded_mask: Tensor | None = None  # (tiles, weights): set where a weight is frozen.
        self.coded_values = torch.zeros_like(start[0])
        self.history: History | None = None
        self._mean = torch.zeros_like(start)
        self._variance = torch.zeros_like(start)
        self._count = 0
        self._queue = start.new_zeros(0, dtype=torch.long)  # The points left in this round.

    def _take(self, prior: WeightPrior) -> None:
        self.prior = prior
        self.mu = self.points.targets.new_tensor(prior.mu)
        self.std = self.points.targets.new_tensor(prior.std)
        self._prior_module = SirenPrior.holding(prior.shape, self.mu, self.std)

    def __len__(self) -> int:
        return self.values.shape[1]

    def _some_points(self) -> tuple[Tensor, float]:
        """Return the next few of a shuffled round of all points, and how many each stands for."""
        total = self.points.targets.shape[1]
        count = min(self.settings.max_points, math.ceil(self.settings.pixel_share * total))
        if len(self._queue) < count:
            self._queue = torch.randperm(total, generator=self.generator, device=self.values.device)
        index, self._queue = self._queue[:count], self._queue[count:]
        return index, total / count

    def by_autograd(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        """Return the gradient through `SirenPosterior` itself, for any settings.

        The error is that of the points in `index`, times `scale`.
        """
        shape = self.prior.shape
        points = self.points.at(index)
        masks = frozen = None
        if self.coded_mask is not None:
            masks = shape.layers(self.coded_mask)
            frozen = shape.layers(self.coded_values)
        with torch.enable_grad():
            values = self.values.detach().requires_grad_()
            parameters = {
                f"layers.{number}.{name}": layer
                for name, flat in zip(("mu", "std"), values.unbind(), strict=True)
                for number, layer in enumerate(shape.layers(flat))
            }
            arguments = (points.inputs, self._prior_module, masks, frozen)
            outputs, layer_kls = torch.func.functional_call(self.module, parameters, arguments)
            error = points.error(outputs) * scale
            kl = torch.cat([x.flatten(-2) for x in layer_kls], -1)
            (gradient,) = torch.autograd.grad(error.sum() + (beta * kl).sum(), values)
        return Gradient(error.detach(), kl.detach(), gradient)

    def by_formula(self, beta: Tensor, index: Tensor, scale: float) -> Gradient:
        """Return what `by_autograd` does, far sooner, for relative values and sampled weights."""
        mean, raw_std = self.values
        std = F.softplus(raw_std).add_(1e-10)
        noise = torch.randn(std.shape, generator=self.generator, dtype=std.dtype, device=std.device)
        weights = torch.addcmul(self.mu, self.std, torch.addcmul(mean, std, noise))
        kl = (std * std).addcmul_(mean, mean).sub_(1).mul_(0.5).sub_(std.log()).clamp_(min=0)
        if self.coded_mask is not None:
            weights = torch.where(self.coded_mask, self.coded_values, weights)
        error, grad_whitened = self._error_gradient(weights, index)
        grad_whitened.mul_(self.std * scale)
        grad_std = (std - std.reciprocal()).mul_(beta).addcmul_(grad_whitened, noise)
        grad_mean = grad_whitened.addcmul_(mean, beta)
        gradient = torch.stack([grad_mean, grad_std.mul_(raw_std.sigmoid())])
        if self.coded_mask is not None:
            gradient.masked_fill_(self.coded_mask, 0)
            kl.masked_fill_(self.coded_mask, 0)
        return Gradient(error * scale, kl, gradient)

    def _error_gradient(self, weights: Tensor, index: Tensor) -> tuple[Tensor, Tensor]:
        """Return each tile's error at the points in `index`, and its gradient by `weights`."""
        shape = self.prior.shape
        if not self.uses_kernel:
            return error_gradient_in_torch(shape, weights, self.points.at(index))
        error = torch.empty_like(weights[:, 0])
        gradient = torch.empty_like(weights)

        def run(tiles: slice) -> None:
            """Fill these tiles' rows of the results, by the kernel."""
            points = tuple((x[tiles] if x.dim() == 3 else x).numpy() for x in self.points)
            error.numpy()[tiles], gradient.numpy()[tiles] = error_gradient(
                shape, weights[tiles].numpy(), points, index.numpy()
            )

        with Threads(torch.get_num_threads()) as threads:
            threads.share(run, len(self), _TILES_FOR_A_THREAD)
        return error, gradient

    def step(self, beta: Tensor, pace: float = 1.0) -> tuple[Tensor, Tensor]:
        """Take a step of Adam on `error + beta * KL`, at `pace` times the learning rate.

        It returns each tile's error and each weight's KL in nats, as they were before the step.
        """
        has_formula = self.settings.relative and self.settings.sampling == "weights"
        gradient_at = self.by_formula if has_formula else self.by_autograd
        error, kl, gradient = gradient_at(beta, *self._some_points())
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
        """Return the weights' means and deviations, each (tiles, weights)."""
        mu, raw_std = self.values
        return posterior_moments(mu, raw_std, self.mu, self.std, self.settings.relative)

    def whitened(self) -> tuple[Tensor, Tensor]:
        """Return the means and deviations in units in which the prior is a standard normal."""
        mu, std = self.moments()
        return (mu - self.mu) / self.std, std / self.std

    def kl(self) -> Tensor:
        """Return each weight's KL from the prior in nats, (tiles, weights)."""
        return gaussian_kl(*self.moments(), self.mu, self.std)

    def rebase(self, prior: WeightPrior) -> None:
        """Take another prior. Every posterior stays as it is."""
        mu, std = self.moments()
        self._take(prior)
        self.assume(mu, std)

    def assume(self, mu: Tensor, std: Tensor) -> None:
        """Set `values` so that `moments` gives these means and deviations."""
        if self.settings.relative:
            mu = (mu - self.mu) / self.std
            std = std / self.std
        self.values = torch.stack([mu, std + torch.log(-torch.expm1(-std))])  # Undoes the softplus.

    def take_usual_deviations(self) -> None:
        """Take the deviations of the posteriors that the prior was fitted to, as COMBINER does.

        Under a prior of least mean KL, a weight's KL is the mean log ratio of the two deviations.
        """
        nats = self.mu.new_tensor(self.prior.kl_shares) / SHARES_PER_NAT
        mean, _ = self.moments()
        self.assume(mean, (self.std * (-nats.clamp(max=20)).exp()).expand_as(mean))

    def freeze(self, mask: Tensor, whitened: Tensor) -> None:
        """Fix the weights where `mask` is set at these whitened values, which have been coded."""
        weights = torch.addcmul(self.mu, self.std, whitened)
        # In place, so that a caller's view has the tiles that have left the batch too.
        self.coded_values.copy_(torch.where(mask, weights, self.coded_values))
        self.coded_mask = mask if self.coded_mask is None else self.coded_mask | mask

    def reorder(self, order: Tensor) -> None:
        """Put the tiles in this order. No weight may have been frozen yet."""
        if len(order) > 1:
            self.points = Points(*(x if x.dim() == 2 else x[order] for x in self.points))
            self.values = self.values[:, order]
            self._mean = self._mean[:, order]
            self._variance = self._variance[:, order]
            if self.history:
                self.history.reorder(order)

    def temper(self, share: Tensor) -> None:
        """Move each weight along the line to its prior, which it reaches at a `share` of 0."""
        mean, std = self.whitened()
        self.assume(self.mu + self.std * mean * share, self.std * std**share)

    def keep(self, tiles: int) -> None:
        """Go on with the first `tiles` tiles only."""
        self.points = self.points.first(tiles)
        self.coded_values = self.coded_values[:tiles]
        if self.coded_mask is not None:
            self.coded_mask = self.coded_mask[:tiles]
        self.values = self.values[:, :tiles].contiguous()
        self._mean = self._mean[:, :tiles].contiguous()
        self._variance = self._variance[:, :tiles].contiguous()
