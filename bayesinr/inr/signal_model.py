"""The model that one of the public functions works with, and the code that serves it.

The *plain* SIREN is fitted by the kernels, which read coordinates that are already embedded. Any
other model is *edited*. It gets the coordinates themselves, in float32, and runs through torch.
"""

import threading
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bayesinr.errors import ConfigError, DeviceError, FormatError
from bayesinr.inr.coders.sample_format import Edit, Reading, Sample
from bayesinr.inr.fitting.points import Points
from bayesinr.inr.fitting.runner import ModelRunner
from bayesinr.inr.fitting.user_input import Patch, points_of
from bayesinr.inr.model import SirenPosterior, SirenPrior
from bayesinr.inr.network.forward import run_siren
from bayesinr.inr.probe import Probe, definition_of

_MOST_ROUNDING = 1e-4  # Float32 may move a coordinate by this share of the coordinates' range.
_TRIED_GAINS = 2 ** np.arange(-5, 12, 0.5)
_SINE_SPREAD = 0.66  # The standard deviation of the sine of a standard normal variable.


class SignalModel:
    """A posterior's network under a prior, which has been probed.

    Attributes:
        reading: How the network reads coordinates.
        runner: It runs a copy of the model.
        is_plain: Whether the network is the plain SIREN.
    """

    def __init__(self, prior: SirenPrior, posterior: SirenPosterior, dimensions: int) -> None:
        """Copy the model, and probe it with coordinates of so many dimensions."""
        self.reading = Reading.of(prior, posterior)
        self._dimensions = dimensions
        self._runner_lock = threading.Lock()  # A run swaps the weights of the one module.
        _check_dimensions(self.reading.dimensions(prior), dimensions)
        self.runner = ModelRunner(prior, posterior)
        self.runner.posterior.top_frequency = self.reading.top_frequency
        self._probe = Probe(self.runner, dimensions)
        self.is_plain = self._probe.is_plain()
        if self._probe.has_edited_local_sampling():
            self.runner.sampling = "local"
        else:
            self.runner.matches_formula = self.is_plain and self._probe.samples_plainly()

    @classmethod
    def of_prior(cls, prior: SirenPrior, reading: Reading, dimensions: int) -> "SignalModel":
        """Return the model that a prior says it is for."""
        posterior = prior.new_posterior(
            dimensions, embed=reading.embeds, top_frequency=reading.top_frequency
        )
        return cls(prior, posterior, dimensions)

    @classmethod
    def of_sample(
        cls, prior: SirenPrior, sample: Sample, posterior: SirenPosterior | None
    ) -> "SignalModel":
        """Return the posterior's model, or else the prior's, if the sample was coded for it."""
        dimensions = sample.edit.dimensions if sample.edit else sample.reading.dimensions(prior)
        if posterior is None:
            model = cls.of_prior(prior, sample.reading, dimensions or 1)
        else:
            model = cls(prior, posterior, dimensions or posterior.dim_in)
        if sample.edit:
            is_same = not model.is_plain and model._probe.has_signature(sample.edit.signature)
        else:
            is_same = model.is_plain
        if not is_same:
            coded_for = "another edited model" if sample.edit else "the plain SIREN"
            definition = definition_of(prior) if posterior is None else "the posterior"
            raise FormatError(
                f"the sample was coded for {coded_for}, and not for that of {definition}; "
                "give decode_sample the encoder's prior, or its posterior as model="
            )
        if model.is_plain:  # Any plain posterior will do, since the sample says what it read.
            model.reading = sample.reading
        return model

    def edit(self) -> Edit | None:
        """Return what a sample must say of an edited network, or `None` for the plain one."""
        return None if self.is_plain else Edit(self._dimensions, self._probe.signature())

    def points_of(self, patches: Sequence[Patch], device: torch.device) -> Points:
        """Return the points that a fit of this model reads, with a network for each patch.

        An edit that the fit or the decoder would leave out raises a `ConfigError`.
        """
        coordinates = torch.cat([coordinates for coordinates, _ in patches])
        self._probe.require_used_embedding()
        if self.is_plain and not self._probe.agrees_on(coordinates):
            raise ConfigError(
                "the model differs from the plain SIREN at so few coordinates that a decoder could "
                "not tell the two apart; apply that edit to the decoded values instead"
            )
        if self.runner.matches_formula:
            return points_of(patches, self._features, device)
        self._probe.require_codable_kl()
        if device.type == "mps":
            raise DeviceError(
                "an edited model needs float64, which an Apple GPU lacks; use the CPU"
            )
        extent = coordinates.amax(0) - coordinates.amin(0)
        rounding = (coordinates - coordinates.float()).abs().amax(0)
        if (rounding > _MOST_ROUNDING * extent)[extent > 0].any():
            raise ConfigError(
                "an edited model reads coordinates in float32, which blurs these; centre them"
            )
        return points_of(patches, Tensor.float, device)

    def hidden_gains(self) -> list[float]:
        """Return a factor for each hidden layer's first weights, which are scaled for `Sine(w0)`.

        It is the least at which the layer's activation varies about as much as a sine's does.
        Without it, a signal would all but vanish in a few layers of `tanh`.
        """
        shape = self.runner.shape
        hidden_layers = self.runner.posterior.typed_layers()[: shape.num_layers - 1]
        if self.is_plain:
            return [1.0] * len(hidden_layers)
        generator = torch.Generator().manual_seed(0)
        sums = torch.randn(256, shape.dim_hid, generator=generator, dtype=torch.float32) / shape.w0
        gains = []
        for layer in hidden_layers:
            spreads = [float(layer.activation(float(gain) * sums).std()) for gain in _TRIED_GAINS]
            finite_spreads = np.nan_to_num(spreads)
            enough = 0.9 * min(_SINE_SPREAD, finite_spreads.max())
            gains.append(float(_TRIED_GAINS[np.argmax(finite_spreads >= enough)]))
        return gains

    def outputs(self, coordinates: Tensor, weights: np.ndarray) -> Tensor:
        """Return the (..., outputs) at (..., dimensions) of the network that has these weights."""
        wanted = self.reading.dimensions(self.runner.prior) if self.is_plain else self._dimensions
        _check_dimensions(wanted, coordinates.shape[-1])
        shape = self.runner.shape
        if self.is_plain:
            features = self._features(coordinates).double()
            layers = shape.layers(features.new_tensor(weights))
            return run_siren(features, layers, shape.w0, shape.dim_skip)
        rows = coordinates.reshape(-1, self._dimensions).to("cpu", torch.float32)
        with self._runner_lock:
            self.runner.move_to(rows.device, torch.Generator())  # Each call draws the same noise.
            outputs = self.runner.outputs(rows, rows.new_tensor(weights))
        return outputs.reshape(*coordinates.shape[:-1], shape.dim_out).to(coordinates.device)

    def _features(self, coordinates: Tensor) -> Tensor:
        """Return what the plain SIREN's first layer reads."""
        embedding = self.reading.embedding(self.runner.prior, coordinates.shape[-1])
        return embedding(coordinates) if embedding else coordinates


def _check_dimensions(wanted: int | None, dimensions: int) -> None:
    """Raise a `ConfigError` if coordinates lack the dimensions that are wanted of them."""
    if wanted not in (None, dimensions):
        raise ConfigError(f"the prior takes coordinates of {wanted} dimensions, not {dimensions}")
