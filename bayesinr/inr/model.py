"""Step 1, the model: a SIREN with Gaussian weights, and a Gaussian prior (Guo et al., 2023).

A SIREN maps a Fourier embedding of some coordinates to a signal's values there. Its hidden layers
apply `sin(w0 * x)`, and its last layer is linear. A layer's weights are a matrix of
(inputs + 1, outputs), with the bias as the last row.

Each weight has a mean `mu` and a standard deviation `std` in `SirenPrior`, which all signals share,
and in `SirenPosterior`, which describes one signal. A posterior's KL from the prior is about what
it costs to code. A weight that has been coded is *frozen* at the value that the decoder will have.
A posterior may have leading batch dimensions, so that many signals are fitted at once.

The names, arguments and state keys are those of COMBINER, the method and code of Guo et al. So
`dim_emb`, `dim_hid` and `dim_out` are the widths of the embedding, a hidden layer and the output,
and `c` scales the starting weights of every layer after the first, by `sqrt(c / inputs) / w0`.

A researcher may edit this file. `probe.py` finds out what it then computes, and the compiled
kernels stand in for it only while that is the *plain* SIREN, which is the one described above.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, Literal, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from bayesinr.errors import ConfigError
from bayesinr.inr.network.embedding import TOP_FREQUENCY, Embedding, fourier_embedding
from bayesinr.inr.network.forward import affine
from bayesinr.inr.network.shape import INITIAL_RANGE, SirenShape, WeightPrior, weight_std
from bayesinr.inr.user_code import WithActivation, accepts, call_form, refuse_overridden_defaults

Sampling = Literal["local", "weights"]
Activation = Callable[[Tensor], Tensor]

# These three keep gradients finite.
KL_STD_FLOOR = 1e-10
_FROZEN_STD = 1e-7
_VARIANCE_FLOOR = 1e-14

# An edited `SmoothStd` is undone by bisection on the parameter's asinh, within this range.
_MOST_ASINH = 32.0
_BISECTIONS = 32
_INVERSE_TOLERANCE = 1e-3  # A deviation must come back from its parameter to within this share.

_LEARNED_BUFFERS = ("origin", "frequencies", "kl_shares", "beta")  # A new prior has none of them.


def SmoothStd(std: Tensor) -> Tensor:
    """Return the standard deviations that a layer's `std` parameter stands for: its softplus.

    Any rising function that reaches every positive value may take the softplus's place.
    """
    return F.softplus(std)


def raw_std_of(std: Tensor) -> Tensor:
    """Return the parameter that stands for these standard deviations. It undoes `SmoothStd`."""
    return _inverse_of(SmoothStd)(std)


@cache
def _inverse_of(smooth_std: Activation) -> Activation:
    """Return a function that undoes `smooth_std`, or raise a `ConfigError` if there is none."""

    def by_formula(std: Tensor) -> Tensor:
        """Return the parameter whose softplus is `std`."""
        return std + torch.log(-torch.expm1(-std))

    def by_bisection(std: Tensor) -> Tensor:
        """Return the parameter that gives `std`, with a gradient that flows back to `std`."""
        asinh = torch.zeros_like(std)
        for halvings in range(1, _BISECTIONS + 1):
            direction = (std.detach() - smooth_std(asinh.sinh())).sign()
            asinh += direction * _MOST_ASINH / 2**halvings
        # Bisection has no gradient. The last line adds a term whose value is 0, and whose
        # derivative is that of the inverse function, which is 1 / slope.
        raw_std = asinh.sinh()
        if not std.requires_grad:
            return raw_std
        (slope,) = torch.autograd.grad(smooth_std(raw_std.requires_grad_()).sum(), raw_std)
        return raw_std.detach() + (std - std.detach()) / slope.clamp(min=KL_STD_FLOOR)

    deviations = torch.logspace(-4, 2, 25, dtype=torch.float64, device="cpu")
    if torch.allclose(smooth_std(by_formula(deviations)), deviations, rtol=1e-7, atol=0):
        return by_formula
    _require_reached(smooth_std(by_bisection(deviations)), deviations)
    return by_bisection


def _require_reached(reached: Tensor, wanted: Tensor) -> None:
    """Raise a `ConfigError` unless `SmoothStd` gave the deviations that were wanted of it."""
    is_missed = ~torch.isclose(reached, wanted, _INVERSE_TOLERANCE, KL_STD_FLOOR, equal_nan=True)
    if is_missed.any():
        raise ConfigError(
            f"SmoothStd in bayesinr/inr/model.py cannot give the deviation "
            f"{float(wanted[is_missed][0]):.1e}; it must rise, and reach every positive value"
        )


def gaussian_analytical_kl(
    mu1: Tensor, mu2: Tensor, sigma1: Tensor, sigma2: Tensor, eps: float = KL_STD_FLOOR
) -> Tensor:
    """Return each weight's KL of the first Gaussian, a posterior, from the second, in nats."""
    prior_std = sigma2 + eps
    ratio = (sigma1 + eps) / prior_std
    shift = (mu1 - mu2) / prior_std
    return (0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).clamp(min=0)


def posterior_moments(
    mu: Tensor, raw_std: Tensor, prior_mu: Tensor, prior_std: Tensor, relative: bool
) -> tuple[Tensor, Tensor]:
    """Return the means and standard deviations that an optimiser's parameters stand for.

    `raw_std` is the deviation before its softplus. If the parameters are `relative`, they count in
    the prior's deviations from the prior's mean.
    """
    std = SmoothStd(raw_std)
    if relative:
        return torch.addcmul(prior_mu, prior_std, mu), prior_std * std
    return mu, std


class Sine(nn.Module):
    """The activation of a SIREN's hidden layers (Sitzmann et al., 2020)."""

    def __init__(self, w0: float = 1.0) -> None:
        """Keep the factor inside the sine."""
        super().__init__()
        self.w0 = w0

    def forward(self, x: Tensor) -> Tensor:
        """Return `sin(w0 * x)`."""
        return torch.sin(self.w0 * x)


class VarSirenLayer(WithActivation):
    """A layer with Gaussian weights, whose sums go through `activation`, or else `Sine(w0)`.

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
        activation: Activation | None = None,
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
        self.dim_in = dim_in
        self.dim_out = dim_out
        self.activation: Activation = Sine(w0) if activation is None else activation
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
        mu_prior: Tensor,
        std_prior: Tensor,
        mask: Tensor | None = None,
        yhat: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return a sample's outputs for (..., points, dim_in) inputs, and each weight's KL in nats.

        Where `mask` is set, a weight is frozen at its value in `yhat`, and has no KL.
        """
        mu, std = posterior_moments(self.mu, self.std, mu_prior, std_prior, self.relative)
        kl = gaussian_analytical_kl(mu, mu_prior, std, std_prior)
        draws_weights = self.sampling == "weights"
        if mask is not None:
            if yhat is None:
                raise ValueError("a mask needs the frozen values that go with it, as yhat")
            is_frozen = mask.bool()
            mu = torch.where(is_frozen, yhat, mu)
            std = std.masked_fill(is_frozen, 0 if draws_weights else _FROZEN_STD)
            kl = kl * ~is_frozen

        if draws_weights:
            sums = affine(x, torch.addcmul(mu, std, self._noise_like(mu)))
        else:
            sums = self._sample_locally(x, mu, std)
        return self.activation(sums), kl

    def _sample_locally(self, inputs: Tensor, mu: Tensor, std: Tensor) -> Tensor:
        """Return sums that are drawn by the local reparameterisation (Kingma et al., 2015).

        Each point's sums have noise of their own, but one draw of the bias serves all points.
        """
        bias_mu = mu[..., -1:, :]
        variance = inputs.square() @ std[..., :-1, :].square() + _VARIANCE_FLOOR
        if self.generator is None:  # In this order, one `torch.manual_seed` gives COMBINER's draws.
            sum_noise = self._noise_like(variance)
            bias_noise = self._noise_like(bias_mu)
        else:  # The bytes of a seeded fit depend on this order.
            bias_noise = self._noise_like(bias_mu)
            sum_noise = self._noise_like(variance)
        bias = bias_mu + std[..., -1:, :] * bias_noise
        return inputs @ mu[..., :-1, :] + bias + variance.sqrt() * sum_noise

    def _noise_like(self, like: Tensor) -> Tensor:
        """Return standard normal noise of a tensor's shape, from this layer's generator."""
        return torch.randn(
            like.shape, generator=self.generator, dtype=like.dtype, device=like.device
        )


class SirenPrior(WithActivation):
    """Each layer's `prior_mu` and `prior_std`. They are set in closed form, not by gradient.

    `learn_prior` adds what coding needs to its state: the embedding of the coordinates, which a
    posterior then takes in place of its own, each weight's share of the KL, and a first beta,
    which is the weight of the KL against squared error at which a posterior's fit starts.

    A prior also says which network its weights are for. `activation` takes the place of `Sine(w0)`
    in the hidden layers, and `posterior_class` that of `SirenPosterior`.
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
        activation: Activation | None = None,
        posterior_class: "type[SirenPosterior] | None" = None,
        dim_skip: int = 0,
    ) -> None:
        """Start with means of 0, and deviations of `init_std_scale` times a SIREN's usual scale."""
        super().__init__()
        self.shape = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out)
        self.dim_emb = dim_emb
        self.activation = activation
        self.posterior_class = posterior_class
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

    def new_posterior(
        self, dim_in: int, *, embed: bool = True, top_frequency: float | None = None
    ) -> "SirenPosterior":
        """Return the network that this prior is for, as a posterior whose parameters are to be set.

        Without a `top_frequency`, it has its class's. Torch's global random numbers are left as
        they were.
        """
        if type(self).forward is not nn.Module.forward:
            raise ConfigError(
                f"{type(self).__name__}.forward would never run, since a prior holds no network; "
                "define it in a subclass of SirenPosterior, and give that as posterior_class"
            )
        shape = self.shape
        sizes = (shape.dim_emb, shape.dim_hid, shape.dim_out, shape.num_layers)
        posterior_class = self.posterior_class or SirenPosterior
        if not isinstance(posterior_class, type) or not issubclass(posterior_class, SirenPosterior):
            raise ConfigError("posterior_class must be a subclass of SirenPosterior")
        for model_class in (posterior_class, SirenPosterior, VarSirenLayer):
            refuse_overridden_defaults(
                model_class, shape, "give SirenPrior the same, or the [network] of a config"
            )
        # The constructor refuses a `dim_in` among which its Fourier features cannot be divided
        # evenly. It is then given 1, and the true `dim_in` is set afterwards.
        checked_dim_in = dim_in
        if posterior_class.has_fourier_embedding() and shape.dim_emb % (2 * dim_in):
            checked_dim_in = 1  # A prior's learned embedding can take any number of dimensions.
        # The 0.0 is `std_init`. It does not matter, since the caller sets the parameters.
        arguments = (checked_dim_in, *sizes, 0.0, shape.w0, shape.c)
        # A subclass need take only the keywords that it has a use for.
        keywords: dict[str, Any] = {"dim_skip": shape.dim_skip} if shape.dim_skip else {}
        if self.posterior_class is None:  # Empty parameters draw no random numbers.
            posterior = SirenPosterior(*arguments, **keywords, embed=embed, batch_shape=(0,))
        elif not accepts(posterior_class, *arguments, **keywords):
            raise ConfigError(
                f"{posterior_class.__name__} must take the first eight arguments of "
                "SirenPosterior, from dim_in to c, and dim_skip if the prior has one"
            )
        else:
            # A subclass may draw random buffers, which are not coded. A fixed seed gives the
            # encoder and the decoder the same ones.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(0)
                posterior = posterior_class(*arguments, **keywords)
        posterior.dim_in = dim_in
        if not embed:
            posterior.embed = False
        self._refuse_overridden_frequency(posterior)
        if top_frequency is not None:
            posterior.top_frequency = top_frequency
        if self.activation is not None:
            for layer in posterior.typed_layers()[: shape.num_layers - 1]:
                layer.activation = self.activation
        return posterior

    def _refuse_overridden_frequency(self, posterior: "SirenPosterior") -> None:
        """Raise a `ConfigError` if this prior's embedding lacks a new posterior's top frequency."""
        chosen = posterior.chosen_top_frequency
        embedding = self.embedding
        if chosen is None or embedding is None:
            return
        wanted = Embedding.plain(len(embedding.origin), self.dim_emb, chosen)
        if not math.isclose(embedding.top_frequency, wanted.top_frequency, rel_tol=1e-6):
            raise ConfigError(
                f"{type(posterior).__name__} has top_frequency={chosen:g}, but the prior's "
                f"embedding has {embedding.top_frequency:g} and decides it; learn a prior for it"
            )

    def hold(self, mu: Tensor, std: Tensor) -> None:
        """Make the layers views of these two (weights,) tensors.

        `mu` and `std` have all the layers' means and deviations end to end. Nothing is copied.
        """
        for parameters, vector in ((self.prior_mu, mu), (self.prior_std, std)):
            for index, layer in enumerate(self.shape.layers(vector)):
                parameters[index] = nn.Parameter(layer, requires_grad=False)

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
    """A SIREN of `VarSirenLayer`s, in `net`, behind a Fourier embedding of `dim_in` coordinates.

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
        activation: Activation | None = None,
        top_frequency: float = TOP_FREQUENCY,
        embed: bool = True,
        dim_skip: int = 0,
        batch_shape: Sequence[int] = (),
        sampling: Sampling = "local",
        relative: bool = False,
        generator: torch.Generator | None = None,
    ) -> None:
        """Make the layers. `activation` is that of the hidden ones.

        `VarSirenLayer` explains `std_init` and the last four arguments.
        """
        super().__init__()
        self.embed = embed
        if embed and self.has_fourier_embedding() and dim_emb % (2 * dim_in):
            raise ConfigError(
                f"dim_emb ({dim_emb}) must be a multiple of 2 * dim_in ({2 * dim_in})"
            )
        self.dim_in = dim_in
        self.dim_emb = dim_emb
        self.top_frequency = top_frequency
        self.prior_embedding: Embedding | None = None  # That of the prior in the latest call.
        self.num_layers = num_layers
        self.dim_skip = dim_skip
        self.beta: float | None = None  # The weight of its KL against squared error, if known.
        shape = SirenShape(dim_emb, dim_hid, num_layers, dim_skip, w0, c, dim_out)
        layers = [
            VarSirenLayer(
                dim_in=rows - 1,
                dim_out=columns,
                std_init=std_init,
                is_first=index == 0,
                w0=w0,
                c=c,
                activation=activation if index < num_layers - 1 else nn.Identity(),
                batch_shape=batch_shape,
                sampling=sampling,
                relative=relative,
                generator=generator,
            )
            for index, (rows, columns) in enumerate(shape.shapes)
        ]
        self.net = nn.Sequential(*layers)
        self.register_forward_pre_hook(_note_prior_embedding, with_kwargs=True)

    def forward(
        self,
        x: Tensor,
        model_prior: SirenPrior,
        mask_list: Sequence[Tensor] | None = None,
        yhat_list: Sequence[Tensor] | None = None,
        training: bool = True,
    ) -> tuple[Tensor, list[Tensor]]:
        """Return one sample's outputs, and for each layer the KL of each weight in nats.

        `x` is (..., points, dim_in) coordinates, and the outputs are (..., points, dim_out).
        `mask_list` and `yhat_list` have a tensor for each layer, and freeze the weights that have
        been coded. As in COMBINER, `training` changes nothing.
        """
        self.prior_embedding = getattr(model_prior, "embedding", None)
        features = self.convert_posenc(x)
        activations = features
        kls = []
        for index, layer in enumerate(self.net):
            is_skip = bool(self.dim_skip) and index == self.num_layers
            inputs = features[..., -self.dim_skip :] if is_skip else activations
            masks = {
                "mask": None if mask_list is None else mask_list[index],
                "yhat": None if yhat_list is None else yhat_list[index],
            }
            layer_prior = (model_prior.prior_mu[index], model_prior.prior_std[index])
            arguments, keywords = call_form(layer, (inputs, *layer_prior), masks)
            outputs, kl = layer(*arguments, **keywords)
            activations = activations + outputs if is_skip else outputs
            kls.append(kl)
        return activations, kls

    def convert_posenc(self, x: Tensor) -> Tensor:
        """Return the first layer's inputs, by the prior's embedding if it has one."""
        if not self.embed:
            return x
        if self.prior_embedding:
            return self.prior_embedding(x).to(self.typed_layers()[0].mu.dtype)
        return fourier_embedding(x, self.dim_emb, self.top_frequency)

    @classmethod
    def has_fourier_embedding(cls) -> bool:
        """Return whether this class keeps the `convert_posenc` that is defined here."""
        return cls.convert_posenc is SirenPosterior.convert_posenc

    @property
    def chosen_top_frequency(self) -> float | None:
        """Return the top frequency that the user chose, or `None` if it is still the default.

        The *top frequency* is the embedding's highest frequency over its lowest. A fit keeps a
        chosen one, and replaces the default by an estimate from the signal.
        """
        is_chosen = self.embed and self.top_frequency != TOP_FREQUENCY
        return self.top_frequency if is_chosen else None

    def typed_layers(self) -> list[VarSirenLayer]:
        """Return the layers as a list whose type a checker knows."""
        return cast(list[VarSirenLayer], list(self.net))

    def moments(self, prior: SirenPrior) -> tuple[Tensor, Tensor]:
        """Return every weight's mean and standard deviation, each (*batch_shape, weights)."""
        means = []
        deviations = []
        for layer, prior_mu, prior_std in zip(
            self.typed_layers(), prior.prior_mu, prior.prior_std, strict=True
        ):
            mu, std = posterior_moments(layer.mu, layer.std, prior_mu, prior_std, layer.relative)
            means.append(mu.flatten(-2))
            deviations.append(std.flatten(-2))
        return torch.cat(means, -1), torch.cat(deviations, -1)

    def set_moments(self, prior: SirenPrior, mu: Tensor, std: Tensor, sampling: Sampling) -> None:
        """Take copies of these (*batch_shape, weights) moments, on the prior's device."""
        like = prior.prior_mu[0]
        layers = prior.shape.layers
        all_raw_std = raw_std_of(std)
        _require_reached(SmoothStd(all_raw_std), std)
        for layer, layer_mu, raw_std in zip(
            self.typed_layers(), layers(mu), layers(all_raw_std), strict=True
        ):
            layer.mu = nn.Parameter(layer_mu.to(like, copy=True))
            layer.std = nn.Parameter(raw_std.to(like, copy=True))
            layer.relative = False
            layer.sampling = sampling
        self.prior_embedding = prior.embedding
        self.to(like.device)


def _note_prior_embedding(
    posterior: SirenPosterior, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> None:
    """Tell a posterior the embedding of the prior that it is called with.

    A subclass's own `forward` then gets that embedding from `convert_posenc`.
    """
    for argument in (*arguments, *keywords.values()):
        if isinstance(argument, SirenPrior):
            posterior.prior_embedding = argument.embedding
