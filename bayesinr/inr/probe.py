"""Finding out what a model computes, by running it at fixed random points and weights.

The kernels and the image formats implement one network, the *plain* SIREN. A researcher may edit
`model.py`, set an attribute, or write a subclass, and no flag would record all of those. So the
model's outputs are compared with the plain SIREN's. A model that differs is *edited*. It is fitted
and decoded through torch, and is refused wherever a format fixes the network.

A `ModelRunner` holds a prior and a posterior, and runs that network with weights that it is handed.
A model can turn coordinates into features in two ways: by the `Embedding` that a learned prior
stores, or by the function `fourier_embedding` if the prior has none. Either may have been edited.
"""

import copy
import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributions import Normal, kl_divergence

from bayesinr.errors import ConfigError
from bayesinr.inr.fitting.gradient import error_and_gradient, threads_for, uses_kernel
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.fitting.runner import ModelRunner
from bayesinr.inr.model import (
    SirenPrior,
    VarSirenLayer,
    gaussian_analytical_kl,
    posterior_moments,
)
from bayesinr.inr.network.embedding import Embedding, fourier_embedding
from bayesinr.inr.network.forward import run_siren
from bayesinr.inr.network.shape import REACH, SirenShape, frequencies
from bayesinr.inr.user_code import refuse_overridden_defaults
from bayesinr.priors.config import PosteriorSettings
from bayesinr.runtime.devices import Machine
from bayesinr.settings import CPU

_POINTS = 32
# Each probe has these factors on the coordinates, on the hidden layers' biases and on the linear
# layers. The large ones reach an edit such as a clamp, which small values would pass through.
_GAINS = ((1, 1, 1), (10, 1e3, 1e9))
# An edit may single out a round coordinate, which no random point would hit.
_ROUND_COORDINATES = (0.0, 1.0, -1.0, 0.5, -0.5)
_MOST_SIGNAL_POINTS = 2**15  # A signal's own points are probed too, up to about this many.
# These are shares of the outputs' root mean square. Rounding stays far below both.
_FLOAT64_TOLERANCE = 1e-6
_FLOAT32_TOLERANCE = 1e-3
_EMBEDDING_FILE = "bayesinr/inr/network/embedding.py"


class Probe:
    """The tests of one model, which is on the CPU and reads coordinates of `dimensions`."""

    def __init__(self, runner: ModelRunner, dimensions: int) -> None:
        """Draw the points and the weights, which are the same on every machine."""
        self._runner = runner
        self._shape = runner.shape
        self._embedding = None
        if runner.posterior.embed:
            top = runner.posterior.top_frequency
            own_embedding = Embedding.plain(dimensions, self._shape.dim_emb, top)
            self._embedding = runner.prior.embedding or own_embedding

        # A coded sample holds a signature, so these come from the stream that numpy never changes.
        rng = np.random.RandomState(0)
        # The offsets are the probe's points, before `_coordinates` scales them to the embedding.
        self._offsets = torch.from_numpy(rng.uniform(-1, 1, (_POINTS, dimensions)))
        scales = self._shape._replace(c=6.0).scales  # At these, depth does not amplify rounding.
        self._weights = torch.from_numpy(rng.uniform(-1, 1, self._shape.size) * scales)
        self._signs = torch.from_numpy(rng.choice([-1.0, 1.0], (_POINTS, self._shape.dim_out)))

        # In float64, rounding is small enough for a slight edit to show.
        self._in_float64 = copy.deepcopy(runner)
        self._in_float64.posterior.double()
        self._prior_std = torch.from_numpy(scales).double()
        self._in_float64.prior.hold(torch.zeros_like(self._weights), self._prior_std)

    def is_plain(self) -> bool:
        """Return whether the model, given its weights, computes what the kernels do."""
        if self._embedding and not _is_stored_embedding_plain():
            return False
        round_points = self._offsets.new_tensor(_ROUND_COORDINATES)[:, None]
        try:
            return (
                all(self._agrees_at(*gains) for gains in _GAINS)
                and self.agrees_on(round_points.repeat(1, self._offsets.shape[1]))
                and self._agrees_with_kernel()
            )
        except (RuntimeError, IndexError):  # The plain SIREN runs in float64, in any dimensions.
            return False

    def agrees_on(self, coordinates: Tensor) -> bool:
        """Return whether the model gives the plain SIREN's outputs at these float64 coordinates."""
        points = coordinates[:: math.ceil(len(coordinates) / _MOST_SIGNAL_POINTS)]
        outputs = self._in_float64.outputs(points, self._weights)
        return _are_close(outputs, self._plain_outputs(points, self._weights), _FLOAT32_TOLERANCE)

    def has_edited_local_sampling(self) -> bool:
        """Return whether a layer's `sampling="local"` is not the local reparameterisation.

        A fit must then sample that way, or the edit would never run.
        """
        layers = {type(layer): layer for layer in self._in_float64.posterior.net}.values()
        return not all(
            _samples_locally(layer) for layer in layers if isinstance(layer, VarSirenLayer)
        )

    def require_codable_kl(self) -> None:
        """Raise a `ConfigError` if the model's KL is not that of the Gaussians that are coded."""
        runner = copy.deepcopy(self._runner)
        prior_std = self._prior_std.float()
        prior_mu = torch.zeros_like(prior_std)
        runner.prior.hold(prior_mu, prior_std)
        parameters = (self._weights.float(), self._raw_std().float())
        _, kl = runner.sample(self._coordinates().float(), *parameters)
        mu, std = posterior_moments(*parameters, prior_mu, prior_std, runner.relative)
        coded_kl = gaussian_analytical_kl(mu, prior_mu, std, prior_std)
        if not _are_close(kl, coded_kl, _FLOAT32_TOLERANCE):
            raise ConfigError(
                "the model's KL must be the gaussian_analytical_kl of each layer's mu and "
                "SmoothStd(std), which are what is coded; to change those two functions, edit them "
                "in bayesinr/inr/model.py"
            )

    def require_used_embedding(self) -> None:
        """Raise a `ConfigError` if an edit to the embedding would have no effect on this model.

        The model reads either `Embedding` or `fourier_embedding`. If only the other one is edited,
        the user would take the plain results for those of the edit.
        """
        posterior = self._runner.posterior
        if not posterior.embed or not posterior.has_fourier_embedding():
            return
        is_plain = {
            "Embedding": _is_stored_embedding_plain(),
            "fourier_embedding": _is_fourier_embedding_plain(),
        }
        used = "Embedding" if self._runner.prior.embedding else "fourier_embedding"
        if is_plain[used] and not all(is_plain.values()):
            raise ConfigError(
                f"the edit to {_EMBEDDING_FILE} would never run, since this prior's network "
                f"reads {used}; edit that too"
            )

    def samples_plainly(self) -> bool:
        """Return whether a plain network also has the Gaussian weights and the KL of the method.

        `is_plain` tests only fixed weights. This draws a sample, and draws the same noise again to
        check that the weights were `mu + softplus(std) * noise`.
        """
        coordinates = self._coordinates()
        raw_std = self._raw_std()
        std = F.softplus(raw_std)
        self._in_float64.move_to(torch.device(CPU), torch.Generator().manual_seed(0))
        outputs, kl = self._in_float64.sample(coordinates, self._weights, raw_std)

        generator = torch.Generator().manual_seed(0)
        noise = [
            torch.randn(shape, generator=generator, dtype=torch.float64).flatten()
            for shape in self._shape.shapes
        ]
        plain_outputs = self._plain_outputs(coordinates, self._weights + std * torch.cat(noise))
        plain_kl = kl_divergence(Normal(self._weights, std), Normal(0 * std, self._prior_std))
        has_plain_kl = _are_close(kl, plain_kl, _FLOAT32_TOLERANCE)  # The model's has a floor.
        return has_plain_kl and _are_close(outputs, plain_outputs, _FLOAT64_TOLERANCE)

    def signature(self) -> float:
        """Return a number that tells this model from others, and that rounding barely moves.

        It is a sum of the outputs with random signs. A sample that was coded for an edited model
        holds it, so that a decoder with another model can refuse the sample.
        """
        outputs = self._repeatable_outputs()
        return float((outputs * self._signs).sum()) / math.sqrt(outputs.numel())

    def has_signature(self, signature: float) -> bool:
        """Return whether this is the model that gave `signature`, perhaps on another machine."""
        size = _root_mean_square(self._repeatable_outputs())
        return abs(self.signature() - signature) <= _FLOAT32_TOLERANCE * size

    def _raw_std(self) -> Tensor:
        """Return random values of the layers' `std` parameter, as (weights,).

        They are centred on -6, whose softplus is about 0.0025. The random weights are reused in
        reverse order, so that a weight's deviation does not follow its mean.
        """
        return self._weights.flip(0) / self._prior_std - 6

    def _repeatable_outputs(self) -> Tensor:
        """Return the model's outputs in float32, or raise a `ConfigError` if they are unfit."""
        arguments = (self._coordinates().float(), self._weights.float())
        outputs = self._runner.outputs(*arguments)
        if outputs.shape != self._signs.shape:
            raise ConfigError(
                f"the model must give outputs of the shape {tuple(self._signs.shape)} for "
                f"{_POINTS} points, not {tuple(outputs.shape)}"
            )
        if not _are_close(self._runner.outputs(*arguments), outputs, _FLOAT32_TOLERANCE):
            raise ConfigError(
                "the model's outputs must be finite, and fixed by its frozen weights; pass "
                "mask_list and yhat_list on to the layers, and draw no other noise"
            )
        return outputs

    def _agrees_at(self, coordinate_gain: float, bias_gain: float, linear_gain: float) -> bool:
        """Return whether the model gives the plain SIREN's outputs, with these gains."""
        weights = self._weights.clone()
        layers = self._shape.layers(weights)
        for hidden_layer in layers[: self._shape.num_layers - 1]:
            hidden_layer[-1] *= bias_gain
        for linear_layer in layers[self._shape.num_layers - 1 :]:
            linear_layer *= linear_gain
        coordinates = self._coordinates(coordinate_gain)
        outputs = self._in_float64.outputs(coordinates, weights)
        return _are_close(outputs, self._plain_outputs(coordinates, weights), _FLOAT64_TOLERANCE)

    def _agrees_with_kernel(self) -> bool:
        """Return whether the code that fits the weights finds no error in the plain outputs.

        The other tests take `run_siren` as the plain SIREN, but an edit may have reached that too.
        """
        coordinates = self._coordinates()
        targets = self._plain_outputs(coordinates, self._weights)[None]
        features = self._features(coordinates)
        points = Points.on(torch.device(CPU), features, targets, torch.ones_like(targets))
        weights = self._weights.float()[None]
        error, _ = error_and_gradient(
            self._shape, weights, points, torch.arange(_POINTS), by_kernel=uses_kernel(points)
        )
        return float(error) <= _FLOAT32_TOLERANCE * float(targets.square().sum())

    def _coordinates(self, gain: float = 1) -> Tensor:
        """Return points across `gain` times the range that the embedding is for, in float64."""
        if not self._embedding:
            return gain * self._offsets
        # Over that range, each dimension's lowest frequency turns by pi * REACH either way.
        radians = self._embedding.frequencies.double().abs()
        lowest = radians.masked_fill(radians == 0, math.inf).amin(1)
        return self._embedding.origin + gain * self._offsets * math.pi * REACH / lowest

    def _features(self, coordinates: Tensor) -> Tensor:
        """Return what the plain SIREN's first layer reads."""
        return self._embedding(coordinates) if self._embedding else coordinates

    def _plain_outputs(self, coordinates: Tensor, weights: Tensor) -> Tensor:
        """Return the plain SIREN's (points, outputs)."""
        shape = self._shape
        features = self._features(coordinates)
        return run_siren(features, shape.layers(weights), shape.w0, shape.dim_skip)


def _samples_locally(original: VarSirenLayer) -> bool:
    """Return whether a layer's local sampling is the method's, whatever noise it draws."""

    def noise_like(like: Tensor) -> Tensor:
        """Return a fixed pattern in place of noise."""
        return _pattern(*like.shape)

    layer = copy.deepcopy(original)
    layer.mu = nn.Parameter(_pattern(5, 3), requires_grad=False)
    layer.std = nn.Parameter(_pattern(3, 5).T, requires_grad=False)
    layer.activation = nn.Identity()
    layer.sampling = "local"
    layer.relative = False
    layer._noise_like = noise_like  # type: ignore[method-assign]
    inputs = _pattern(6, 4)
    prior = (torch.zeros_like(layer.mu), torch.ones_like(layer.mu))
    sums, _ = VarSirenLayer.forward(layer, inputs, *prior)

    mu, std = posterior_moments(layer.mu, layer.std, *prior, relative=False)
    spread = (inputs.square() @ std[:-1].square()).sqrt()
    bias = mu[-1] + std[-1] * _pattern(3)
    return _are_close(sums, inputs @ mu[:-1] + bias + spread * _pattern(6, 3), _FLOAT32_TOLERANCE)


def _is_stored_embedding_plain() -> bool:
    """Return whether `Embedding`, which the kernels read, gives the formats' features."""
    origin = _pattern(2)
    embedding = Embedding.geometric(origin, torch.ones_like(origin), dim_emb=16, top=12)
    return _has_plain_features(lambda coordinates: embedding(coordinates + origin))


def _is_fourier_embedding_plain() -> bool:
    """Return whether `fourier_embedding` gives the formats' features."""
    return _has_plain_features(lambda coordinates: fourier_embedding(coordinates, 16, 12))


def _has_plain_features(embed: Callable[[Tensor], Tensor]) -> bool:
    """Return whether this is the plain embedding of two coordinates, in 16 features up to 12."""
    coordinates = _pattern(_POINTS, 2)
    angles = (coordinates[..., None] * torch.from_numpy(frequencies(2, 16, 12))).flatten(1)
    features = torch.cat([angles.cos(), angles.sin()], 1)
    return _are_close(embed(coordinates), features, _FLOAT64_TOLERANCE)


def _pattern(*shape: int) -> Tensor:
    """Return fixed and irregular float64 values from -1 to 1, on the CPU."""
    return torch.arange(1, math.prod(shape) + 1, dtype=torch.float64, device=CPU).sin().view(shape)


def require_plain(prior: SirenPrior) -> Probe:
    """Return a probe of a prior's model, or raise a `ConfigError` if it is not the plain SIREN."""
    # A picture has two coordinates, each with a cosine and a sine at every frequency. A network
    # whose inputs cannot be divided so is probed with no embedding, on its features themselves.
    has_picture_embedding = prior.shape.dim_emb % 4 == 0
    dimensions = 2 if has_picture_embedding else prior.shape.dim_emb
    with Machine(CPU).torch(), threads_for(prior.shape, _POINTS):
        posterior = prior.new_posterior(dimensions, embed=has_picture_embedding)
        probe = Probe(ModelRunner(prior, posterior), dimensions)
        if probe.is_plain():
            return probe
    raise ConfigError(
        f"the model of {definition_of(prior)} is not the SIREN that the image formats fix, which "
        "bayesinr/inr/network/inference.py defines; undo the edit, or code with encode_posterior"
    )


def require_plain_source() -> None:
    """Raise a `ConfigError` if `model.py` has been edited, before long work that needs it plain."""
    with Machine(CPU).torch():
        require_plain(SirenPrior(dim_emb=32, dim_hid=16, dim_out=3, num_layers=4, dim_skip=4))


def codec_runner(shape: SirenShape, settings: PosteriorSettings) -> ModelRunner:
    """Return the model for a codec's fit, or raise a `ConfigError` if its network is edited.

    The format fixes only the network, so an edit to how a posterior is sampled is allowed. The fit
    then runs through torch. `matches_formula` is set only if the kernels may do the fit instead.
    """
    refuse_overridden_defaults(SirenPrior, shape, "set it in the [network] of a config")
    prior = SirenPrior.of_shape(shape)
    probe = require_plain(prior)
    runner = ModelRunner(
        prior,
        prior.new_posterior(shape.dim_emb, embed=False),
        sampling=settings.sampling,
        relative=settings.relative,
        takes_batches=True,
    )
    if probe.has_edited_local_sampling():
        runner.sampling = "local"
    else:
        runner.matches_formula = probe.samples_plainly()
    return runner


def definition_of(prior: SirenPrior) -> str:
    """Return the words that tell a user where a prior's model is defined."""
    places = []
    if prior.posterior_class is not None:
        places.append(f"the class {prior.posterior_class.__name__}")
    if prior.activation is not None:
        name = getattr(prior.activation, "__name__", type(prior.activation).__name__)
        places.append(f"the activation {name}")
    if not (_is_stored_embedding_plain() and _is_fourier_embedding_plain()):
        places.append(_EMBEDDING_FILE)
    return " with ".join(places) or "bayesinr/inr/model.py"


def _root_mean_square(values: Tensor) -> float:
    """Return the root of the mean of the squares."""
    return float(values.double().square().mean().sqrt())


def _are_close(values: Tensor, reference: Tensor, tolerance: float) -> bool:
    """Return whether no value is further from its reference than this share of their size."""
    if values.shape != reference.shape:
        return False
    return float((values - reference).abs().max()) <= tolerance * _root_mean_square(reference)
