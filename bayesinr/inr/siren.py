"""The Bayesian SIREN of COMBINER (Guo et al., 2023): Gaussian weights, and a Gaussian prior.

A posterior may have leading batch dimensions, so that many tiles or images are fitted at once.
"""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from bayesinr.inr.embedding import Embedding
from bayesinr.inr.layers import (
    Sampling,
    VarSirenLayer,
    fourier_embedding,
    posterior_moments,
)
from bayesinr.inr.shape import SirenShape, WeightPrior, weight_std

_LEARNED = ("origin", "frequencies", "kl_shares", "beta")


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
