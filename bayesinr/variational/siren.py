"""The Bayesian SIREN of COMBINER (Guo et al., 2023): Gaussian weights, and a Gaussian prior.

A layer's weights are (inputs + 1, outputs), with the bias as the last row. A posterior may have
leading batch dimensions, so that many tiles or images are fitted at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bayesinr.variational.embedding import Embedding
from bayesinr.variational.shape import SirenShape, WeightPrior, frequencies, weight_std

Sampling = Literal["local", "weights"]

# Three guards that keep gradients finite.
_FROZEN_STD = 1e-7
_VARIANCE_FLOOR = 1e-14
_KL_STD_FLOOR = 1e-10
_LEARNED = ("origin", "frequencies", "kl_shares", "beta")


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


class SirenPrior(nn.Module):
    """Each layer's `prior_mu` and `prior_std`. They are set in closed form, not by gradient.

    `learn_prior` adds what coding needs to its state: the embedding of the coordinates, which a
    posterior then takes in place of its own, each weight's share of the KL, and a first beta.
    """

    origin: Tensor | None
    frequencies: Tensor | None
    kl_shares: Tensor | None
    beta: Tensor | None

    def __init__(
        self,
        dim_emb: int,
        dim_hid: int,
        dim_out: int,
        num_layers: int,
        init_std_scale: float = 0.5,
        w0: float = 30.0,
        c: float = 6.0,
        *,
        dim_skip: int = 0,
    ) -> None:
        super().__init__()
        self.prior_mu, self.prior_std = nn.ParameterList(), nn.ParameterList()
        self.shape = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out)
        for index, shape in enumerate(self.shape.shapes):
            std = init_std_scale * weight_std(shape[0] - 1, index == 0, w0, c)
            self.prior_mu.append(nn.Parameter(torch.zeros(shape), requires_grad=False))
            self.prior_std.append(nn.Parameter(torch.full(shape, std), requires_grad=False))
        for name in _LEARNED:
            self.register_buffer(name, None)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        for name in _LEARNED:
            if prefix + name in state:
                setattr(
                    self,
                    name,
                    torch.empty_like(state[prefix + name], device=self.prior_mu[0].device),
                )
            elif f"{prefix}prior_mu.0" in state:
                setattr(self, name, None)
        super()._load_from_state_dict(state, prefix, *rest)

    @property
    def embedding(self) -> Embedding | None:
        if self.origin is None or self.frequencies is None:
            return None
        return Embedding(self.origin, self.frequencies)

    def flat(self) -> WeightPrior:
        """A copy, as the codecs hold a prior."""
        mu, std = (
            torch.cat([x.detach().flatten() for x in held]).float().cpu().numpy()
            for held in (self.prior_mu, self.prior_std)
        )
        shares = np.ones(len(mu)) if self.kl_shares is None else self.kl_shares.cpu().numpy()
        return WeightPrior(self.shape, mu, std, shares.astype(np.int32))

    def take(self, flat: WeightPrior, embedding: Embedding, beta: float) -> None:
        for held, values in ((self.prior_mu, flat.mu), (self.prior_std, flat.std)):
            for parameter, layer in zip(held, self.shape.layers(values), strict=True):
                parameter.data = parameter.new_tensor(layer)
        learned = *embedding, torch.tensor(flat.kl_shares), torch.tensor(beta, dtype=torch.float64)
        for name, tensor in zip(_LEARNED, learned, strict=True):
            setattr(self, name, tensor.to(self.prior_mu[0].device))

    @classmethod
    def of_shape(cls, shape: SirenShape) -> "SirenPrior":
        sizes = shape.dim_emb, shape.dim_hid, shape.dim_out, shape.num_layers
        return cls(*sizes, w0=shape.w0, c=shape.c, dim_skip=shape.dim_skip)

    @classmethod
    def holding(cls, shape: SirenShape, mu: Tensor, std: Tensor) -> "SirenPrior":
        """With every layer's means and deviations taken from two flat tensors."""
        prior = cls.of_shape(shape)
        for held, values in ((prior.prior_mu, mu), (prior.prior_std, std)):
            for index, layer in enumerate(shape.layers(values)):
                held[index] = nn.Parameter(layer, requires_grad=False)
        return prior


class SirenPosterior(nn.Module):
    """A SIREN of `VarSirenLayer`s behind a Fourier embedding of `dim_in` coordinates.

    With `embed=False` it reads `dim_emb` features as they are. The last `dim_skip` of those also
    reach the output through one more, linear, layer.
    """

    def __init__(
        self,
        dim_in: int,
        dim_emb: int,
        dim_hid: int,
        dim_out: int,
        num_layers: int,
        std_init: float,
        w0: float = 30.0,
        c: float = 6.0,
        *,
        top_frequency: float = 1024.0,
        embed: bool = True,
        dim_skip: int = 0,
        batch_shape: Sequence[int] = (),
        sampling: Sampling = "local",
        relative: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        if embed and dim_emb % (2 * dim_in):
            raise ValueError(f"dim_emb ({dim_emb}) must be a multiple of 2 * dim_in ({2 * dim_in})")
        self.dim_emb, self.top_frequency, self.embed = dim_emb, top_frequency, embed
        self.num_layers, self.dim_skip = num_layers, dim_skip
        self.beta: float | None = None  # The weight of its KL against squared error, if known.
        shapes = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out).shapes
        self.layers = nn.ModuleList(
            VarSirenLayer(
                *(rows - 1, outputs, std_init, index == 0, w0, c),
                torch.sin if index < num_layers - 1 else None,
                batch_shape=batch_shape,
                sampling=sampling,
                relative=relative,
                generator=generator,
            )
            for index, (rows, outputs) in enumerate(shapes)
        )

    @classmethod
    def holding(
        cls, prior: SirenPrior, mu: Tensor, raw_std: Tensor, *, dim_in: int, top: float
    ) -> "SirenPosterior":
        """With parameters from two flat tensors, which are relative to the prior."""
        shape = prior.shape
        sizes = dim_in, shape.dim_emb, shape.dim_hid, shape.dim_out, shape.num_layers
        posterior = cls(
            *sizes,
            0,
            shape.w0,
            shape.c,
            top_frequency=top,
            dim_skip=shape.dim_skip,
            batch_shape=(0,),
            sampling="weights",
            relative=True,
        )
        for layer, *own in zip(
            posterior._typed_layers, shape.layers(mu), shape.layers(raw_std), strict=True
        ):
            layer.mu, layer.std = (nn.Parameter(x.to(prior.prior_mu[0], copy=True)) for x in own)
        return posterior

    @property
    def _typed_layers(self) -> list[VarSirenLayer]:
        return cast(list[VarSirenLayer], list(self.layers))

    def moments(self, prior: SirenPrior) -> tuple[Tensor, Tensor]:
        """Every weight's mean and deviation, as two vectors."""
        layers = zip(self._typed_layers, prior.prior_mu, prior.prior_std, strict=True)
        pairs = [posterior_moments(x.mu, x.std, mu, std, x.relative) for x, mu, std in layers]
        mu, std = (torch.cat([pair[n].flatten() for pair in pairs]) for n in (0, 1))
        return mu, std

    def forward(
        self,
        coordinates: Tensor,
        prior: SirenPrior,
        masks: Sequence[Tensor] | None = None,
        frozen: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """(..., points, dim_in) to outputs (..., points, dim_out), and each layer's KLs."""
        x = coordinates
        if self.embed and (embedding := prior.embedding):
            x = embedding(x).to(prior.prior_mu[0].dtype)
        elif self.embed:
            x = fourier_embedding(x, self.dim_emb, self.top_frequency)
        y, kls = x, []
        for index, layer in enumerate(self._typed_layers):
            is_skip = index == self.num_layers
            out, kl = layer(
                x[..., -self.dim_skip :] if is_skip else y,
                prior.prior_mu[index],
                prior.prior_std[index],
                None if masks is None else masks[index],
                None if frozen is None else frozen[index],
            )
            y = y + out if is_skip else out
            kls.append(kl)
        return y, kls
