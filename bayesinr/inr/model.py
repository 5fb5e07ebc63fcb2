"""Step 1, the model: a SIREN with Gaussian weights, and a Gaussian prior (Guo et al., 2023).

A SIREN maps a Fourier embedding of some coordinates to a signal's values there. Its hidden layers
apply `sin(w0 * x)`, and its last layer is linear. A layer's weights are a matrix of
(inputs + 1, outputs), with the bias as the last row.

Each weight has a mean `mu` and a standard deviation `std` in `SirenPrior`, which all signals share,
and in `SirenPosterior`, which describes one signal. A posterior's KL from the prior is about what
it costs to code. A weight that has been coded is *frozen* at the value that the decoder will have.
A posterior may have leading batch dimensions, so that many signals are fitted at once.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bayesinr.inr.network.embedding import Embedding, fourier_embedding
from bayesinr.inr.network.forward import affine
from bayesinr.inr.network.shape import INITIAL_RANGE, SirenShape, WeightPrior, weight_std

Sampling = Literal["local", "weights"]

# These three keep gradients finite.
KL_STD_FLOOR = 1e-10
_FROZEN_STD = 1e-7
_VARIANCE_FLOOR = 1e-14

_LEARNED_BUFFERS = ("origin", "frequencies", "kl_shares", "beta")  # A new prior has none of them.


def gaussian_kl(mu: Tensor, std: Tensor, prior_mu: Tensor, prior_std: Tensor) -> Tensor:
    """Return the KL of each weight's posterior from its prior, in nats."""
    prior_std = prior_std + KL_STD_FLOOR
    ratio = (std + KL_STD_FLOOR) / prior_std
    shift = (mu - prior_mu) / prior_std
    return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).clamp(min=0)


def posterior_moments(
    mu: Tensor, raw_std: Tensor, prior_mu: Tensor, prior_std: Tensor, relative: bool
) -> tuple[Tensor, Tensor]:
    """Return the means and standard deviations that an optimiser's parameters stand for.

    `raw_std` is the deviation before its softplus. If the parameters are `relative`, they count in
    the prior's deviations from the prior's mean.
    """
    std = F.softplus(raw_std)
    if relative:
        return torch.addcmul(prior_mu, prior_std, mu), prior_std * std
    return mu, std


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
        """Make the parameters `mu` and `std`, each (*batch_shape, dim_in + 1, dim_out).

        `std` is held before its softplus, and starts at `std_init`. `mu` starts as a SIREN's
        weights do, or at the prior's mean if it is relative.
        """
        super().__init__()
        if sampling not in ("local", "weights"):
            raise ValueError(f"sampling must be 'local' or 'weights', not {sampling!r}")
        self.w0 = w0
        self.activation = activation
        self.sampling = sampling
        self.relative = relative
        self.generator = generator
        self.w_std = weight_std(dim_in, is_first, w0, c)
        shape = (*batch_shape, dim_in + 1, dim_out)
        bound = 0.0 if relative else INITIAL_RANGE * self.w_std
        self.mu = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.std = nn.Parameter(torch.full(shape, float(std_init)))

    def forward(
        self,
        x: Tensor,
        prior_mu: Tensor,
        prior_std: Tensor,
        mask: Tensor | None = None,
        frozen: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return a sample's outputs for (..., points, dim_in) inputs, and each weight's KL in nats.

        Where `mask` is set, a weight is fixed at its value in `frozen`, and has no KL.
        """
        mu, std = posterior_moments(self.mu, self.std, prior_mu, prior_std, self.relative)
        kl = gaussian_kl(mu, std, prior_mu, prior_std)
        if mask is not None:
            if frozen is None:
                raise ValueError("a mask needs the frozen values that go with it")
            is_frozen = mask.bool()
            mu = torch.where(is_frozen, frozen, mu)
            std = std.masked_fill(is_frozen, _FROZEN_STD)
            kl = kl * ~is_frozen

        gain = 1.0 if self.activation is None else self.w0
        if self.sampling == "weights":
            weights = torch.addcmul(mu, std, self._noise_like(mu))
            sums = affine(x, gain * weights)  # There are far fewer weights to scale than sums.
        else:
            sums = gain * self._sample_locally(x, mu, std)
        outputs = sums if self.activation is None else self.activation(sums)
        return outputs, kl

    def _sample_locally(self, inputs: Tensor, mu: Tensor, std: Tensor) -> Tensor:
        """Return sums that are drawn by the local reparameterisation (Kingma et al., 2015).

        Each point's sums have noise of their own, but one draw of the bias serves all points.
        """
        bias_mu = mu[..., -1:, :]
        bias = bias_mu + std[..., -1:, :] * self._noise_like(bias_mu)
        variance = inputs.square() @ std[..., :-1, :].square() + _VARIANCE_FLOOR
        return inputs @ mu[..., :-1, :] + bias + variance.sqrt() * self._noise_like(variance)

    def _noise_like(self, like: Tensor) -> Tensor:
        """Return standard normal noise of a tensor's shape, from this layer's generator."""
        return torch.randn(
            like.shape, generator=self.generator, dtype=like.dtype, device=like.device
        )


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
        """Start with means of 0, and deviations of `init_std_scale` times a SIREN's usual scale."""
        super().__init__()
        self.shape = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out)
        self.prior_mu = nn.ParameterList()
        self.prior_std = nn.ParameterList()
        for index, shape in enumerate(self.shape.shapes):
            std = init_std_scale * weight_std(shape[0] - 1, index == 0, w0, c)
            self.prior_mu.append(nn.Parameter(torch.zeros(shape), requires_grad=False))
            self.prior_std.append(nn.Parameter(torch.full(shape, std), requires_grad=False))
        for name in _LEARNED_BUFFERS:
            self.register_buffer(name, None)

    @classmethod
    def of_shape(cls, shape: SirenShape) -> "SirenPrior":
        """Return a new prior over a SIREN of this shape."""
        return cls(**shape._asdict())

    @classmethod
    def holding(cls, shape: SirenShape, mu: Tensor, std: Tensor) -> "SirenPrior":
        """Return a prior whose layers are views of these two (weights,) tensors."""
        prior = cls.of_shape(shape)
        for parameters, vector in ((prior.prior_mu, mu), (prior.prior_std, std)):
            for index, layer in enumerate(shape.layers(vector)):
                parameters[index] = nn.Parameter(layer, requires_grad=False)
        return prior

    @property
    def embedding(self) -> Embedding | None:
        """Return the embedding that was learned with the prior, or `None` for a new prior."""
        if self.origin is None or self.frequencies is None:
            return None
        return Embedding(self.origin, self.frequencies)

    def flat(self) -> WeightPrior:
        """Return a copy as numpy vectors, which is how the codecs hold a prior."""

        def as_vector(layers: nn.ParameterList) -> np.ndarray:
            """Return the layers end to end, in float32."""
            return torch.cat([layer.detach().flatten() for layer in layers]).float().cpu().numpy()

        mu = as_vector(self.prior_mu)
        std = as_vector(self.prior_std)
        shares = np.ones(len(mu)) if self.kl_shares is None else self.kl_shares.cpu().numpy()
        return WeightPrior(self.shape, mu, std, shares.astype(np.int32))

    def take(self, flat: WeightPrior, embedding: Embedding, beta: float) -> None:
        """Replace the whole state with the results of a fit, in place."""
        for parameters, vector in ((self.prior_mu, flat.mu), (self.prior_std, flat.std)):
            for parameter, layer in zip(parameters, self.shape.layers(vector), strict=True):
                parameter.data = parameter.new_tensor(layer)
        device = self.prior_mu[0].device
        self.origin = embedding.origin.to(device)
        self.frequencies = embedding.frequencies.to(device)
        self.kl_shares = torch.tensor(flat.kl_shares).to(device)
        self.beta = torch.tensor(beta, dtype=torch.float64).to(device)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """Add or drop the learned buffers to match `state`, and then load it as torch does."""
        device = self.prior_mu[0].device
        for name in _LEARNED_BUFFERS:
            if prefix + name in state:
                setattr(self, name, torch.empty_like(state[prefix + name], device=device))
            elif f"{prefix}prior_mu.0" in state:  # The state is that of a prior with none.
                setattr(self, name, None)
        super()._load_from_state_dict(state, prefix, *rest)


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
        """Make the layers. `VarSirenLayer` explains `std_init` and the last four arguments."""
        super().__init__()
        if embed and dim_emb % (2 * dim_in):
            raise ValueError(f"dim_emb ({dim_emb}) must be a multiple of 2 * dim_in ({2 * dim_in})")
        self.dim_emb = dim_emb
        self.top_frequency = top_frequency
        self.embed = embed
        self.num_layers = num_layers
        self.dim_skip = dim_skip
        self.beta: float | None = None  # The weight of its KL against squared error, if known.
        shape = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out)
        self.layers = nn.ModuleList(
            VarSirenLayer(
                dim_in=rows - 1,
                dim_out=columns,
                std_init=std_init,
                is_first=index == 0,
                w0=w0,
                c=c,
                activation=torch.sin if index < num_layers - 1 else None,
                batch_shape=batch_shape,
                sampling=sampling,
                relative=relative,
                generator=generator,
            )
            for index, (rows, columns) in enumerate(shape.shapes)
        )

    @classmethod
    def holding(
        cls, prior: SirenPrior, mu: Tensor, raw_std: Tensor, *, dim_in: int, top_frequency: float
    ) -> "SirenPosterior":
        """Return a posterior with copies of these (weights,) parameters, relative to the prior."""
        shape = prior.shape
        posterior = cls(
            dim_in,
            **shape._asdict(),
            std_init=0,
            top_frequency=top_frequency,
            batch_shape=(0,),  # Its first parameters are empty, so making them draws no numbers.
            sampling="weights",
            relative=True,
        )
        like = prior.prior_mu[0]
        for layer, layer_mu, layer_std in zip(
            posterior._typed_layers, shape.layers(mu), shape.layers(raw_std), strict=True
        ):
            layer.mu = nn.Parameter(layer_mu.to(like, copy=True))
            layer.std = nn.Parameter(layer_std.to(like, copy=True))
        return posterior

    @property
    def _typed_layers(self) -> list[VarSirenLayer]:
        """Return the layers as a list whose type a checker knows."""
        return cast(list[VarSirenLayer], list(self.layers))

    def moments(self, prior: SirenPrior) -> tuple[Tensor, Tensor]:
        """Return every weight's mean and standard deviation, as two vectors."""
        means = []
        deviations = []
        for layer, prior_mu, prior_std in zip(
            self._typed_layers, prior.prior_mu, prior.prior_std, strict=True
        ):
            mu, std = posterior_moments(layer.mu, layer.std, prior_mu, prior_std, layer.relative)
            means.append(mu.flatten())
            deviations.append(std.flatten())
        return torch.cat(means), torch.cat(deviations)

    def forward(
        self,
        coordinates: Tensor,
        prior: SirenPrior,
        masks: Sequence[Tensor] | None = None,
        frozen: Sequence[Tensor] | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return one sample's outputs, and for each layer the KL of each weight in nats.

        `coordinates` is (..., points, dim_in), and the outputs are (..., points, dim_out). `masks`
        and `frozen` have a tensor for each layer, and fix the weights that have been coded.
        """
        features = self._embedded(coordinates, prior)
        activations = features
        kls = []
        for index, layer in enumerate(self._typed_layers):
            is_skip = index == self.num_layers
            outputs, kl = layer(
                features[..., -self.dim_skip :] if is_skip else activations,
                prior.prior_mu[index],
                prior.prior_std[index],
                None if masks is None else masks[index],
                None if frozen is None else frozen[index],
            )
            activations = activations + outputs if is_skip else outputs
            kls.append(kl)
        return activations, kls

    def _embedded(self, coordinates: Tensor, prior: SirenPrior) -> Tensor:
        """Return the first layer's inputs, by the prior's embedding if it has one."""
        if not self.embed:
            return coordinates
        if prior.embedding:
            return prior.embedding(coordinates).to(prior.prior_mu[0].dtype)
        return fourier_embedding(coordinates, self.dim_emb, self.top_frequency)
