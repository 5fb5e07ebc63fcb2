"""A SIREN's layers, with known or with Gaussian weights.

A layer's weights are (inputs + 1, outputs), with the bias as the last row.
"""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bayesinr.inr.shape import frequencies, weight_std

Sampling = Literal["local", "weights"]

# Three guards that keep gradients finite.
_FROZEN_STD = 1e-7
_VARIANCE_FLOOR = 1e-14
_KL_STD_FLOOR = 1e-10


def fourier_embedding(coordinates: Tensor, dim_emb: int, top_frequency: float) -> Tensor:
    """(..., dim_in) to (..., dim_emb): the cosines, then the sines, coordinate by coordinate."""
    radians = frequencies(coordinates.shape[-1], dim_emb, top_frequency)
    kind = torch.result_type(coordinates, 1.0)
    rates = torch.as_tensor(radians, dtype=kind, device=coordinates.device)
    angles = (coordinates[..., None] * rates).flatten(-2)
    return torch.cat([angles.cos(), angles.sin()], -1)


def gaussian_kl(mu: Tensor, std: Tensor, prior_mu: Tensor, prior_std: Tensor) -> Tensor:
    """Each weight's KL, in nats."""
    prior_std = prior_std + _KL_STD_FLOOR
    ratio, shift = (std + _KL_STD_FLOOR) / prior_std, (mu - prior_mu) / prior_std
    return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).clamp(min=0)


def _affine(x: Tensor, weights: Tensor) -> Tensor:
    # Transposed, so that the long axis of points is contiguous: layers this narrow run faster.
    matrix, bias = weights.mT.split([weights.shape[-2] - 1, 1], -1)
    if matrix.dim() < x.dim():  # Otherwise torch would copy all of `x`.
        matrix = matrix.expand(*x.shape[:-2], -1, -1)
    return (matrix @ x.mT).add_(bias).mT


def run_siren(x: Tensor, weights: Sequence[Tensor], w0: float, dim_skip: int = 0) -> Tensor:
    """The network with the given weights, on (..., points, inputs) that are already embedded."""
    *hidden, last = weights[:-1] if dim_skip else weights
    y = x
    for layer in hidden:
        y = _affine(y, w0 * layer).sin()
    y = _affine(y, last)
    if not dim_skip:
        return y
    # Zero rows, and not a slice of `x`, whose gradient would come back in a slow layout.
    return y + _affine(x, F.pad(weights[-1], (0, 0, x.shape[-1] - dim_skip, 0)))


class VarSirenLayer(nn.Module):
    """A layer with Gaussian weights. It gives `activation(w0 * y)`, or `y` if that is `None`.

    `sampling="local"` draws each pre-activation, and `"weights"` draws the weights once a call.
    With `relative=True` the parameters count in the prior's deviations from the prior's mean,
    which lets Adam take far larger steps.
    """

    def __init__(
        self,
        dim_in: int,
        dim_out: int,
        std_init: float,
        is_first: bool = False,
        w0: float = 30.0,
        c: float = 6.0,
        activation: Callable[[Tensor], Tensor] | None = torch.sin,
        *,
        batch_shape: Sequence[int] = (),
        sampling: Sampling = "local",
        relative: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.generator = generator
        if sampling not in ("local", "weights"):
            raise ValueError(f"sampling must be 'local' or 'weights', not {sampling!r}")
        self.w0, self.activation, self.sampling, self.relative = w0, activation, sampling, relative
        self.w_std = weight_std(dim_in, is_first, w0, c)
        shape = (*batch_shape, dim_in + 1, dim_out)
        bound = 0.0 if relative else 11 / 12 * self.w_std
        self.mu = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.std = nn.Parameter(torch.full(shape, float(std_init)))  # Before its softplus.

    def forward(
        self,
        x: Tensor,
        prior_mu: Tensor,
        prior_std: Tensor,
        mask: Tensor | None = None,
        frozen: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Outputs, and each weight's KL. Where `mask` is set, a weight is fixed at `frozen`."""
        moments = posterior_moments(self.mu, self.std, prior_mu, prior_std, self.relative)
        mu, std, kl = freeze(*moments, gaussian_kl(*moments, prior_mu, prior_std), mask, frozen)
        gain = 1.0 if self.activation is None else self.w0
        if self.sampling == "weights":  # There are far fewer weights to scale than outputs.
            y = _affine(x, gain * torch.addcmul(mu, std, _noise(mu, self.generator)))
        else:
            y = gain * _sample_locally(x, mu, std, self.generator)
        return (y if self.activation is None else self.activation(y)), kl


def posterior_moments(
    mu: Tensor, raw_std: Tensor, prior_mu: Tensor, prior_std: Tensor, relative: bool
) -> tuple[Tensor, Tensor]:
    """The mean and the deviation that an optimiser's parameters stand for."""
    std = F.softplus(raw_std)
    return (torch.addcmul(prior_mu, prior_std, mu), prior_std * std) if relative else (mu, std)


def freeze(
    mu: Tensor, std: Tensor, kl: Tensor, mask: Tensor | None, frozen: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Fix the coded weights at their values, where they add no KL."""
    if mask is None:
        return mu, std, kl
    if frozen is None:
        raise ValueError("a mask needs the frozen values that go with it")
    mask = mask.bool()
    return torch.where(mask, frozen, mu), std.masked_fill(mask, _FROZEN_STD), kl * ~mask


def _noise(like: Tensor, generator: torch.Generator | None) -> Tensor:
    return torch.randn(like.shape, generator=generator, dtype=like.dtype, device=like.device)


def _sample_locally(
    x: Tensor, mu: Tensor, std: Tensor, generator: torch.Generator | None
) -> Tensor:
    """The local reparameterisation (Kingma et al., 2015). One bias serves all points."""
    bias = mu[..., -1:, :] + std[..., -1:, :] * _noise(mu[..., -1:, :], generator)
    variance = x.square() @ std[..., :-1, :].square() + _VARIANCE_FLOOR
    return x @ mu[..., :-1, :] + bias + variance.sqrt() * _noise(variance, generator)
