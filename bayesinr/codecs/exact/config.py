"""An `exact` prior's settings and tensors. `configs/exact1.toml` explains each key."""

from pydantic import Field

from bayesinr.codecs.exact.layout import INPUTS, NETWORKS, OUTPUTS
from bayesinr.priors.config import Config, FitSettings, Settings
from bayesinr.priors.prior import Expected, Tensors
from bayesinr.settings import Target

LAYERS = ("layers.0", "layers.1", "layers.2")  # The names of a prior's tensors.
WEIGHT_LIMIT = 100  # No weight of a valid prior is larger, so no sum can overflow.


class ExactNetwork(Settings):
    """The widths of the two hidden layers, which are whole vectors of 16."""

    first_hidden: int = Field(default=64, ge=16, le=256, multiple_of=16)
    second_hidden: int = Field(default=32, ge=16, le=256, multiple_of=16)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Return each layer's number of inputs and of outputs."""
        first = self.first_hidden
        second = self.second_hidden
        return [(INPUTS, first), (first, second), (second, OUTPUTS)]


class ExactFit(FitSettings):
    """How a prior is fitted: the samples in a step, and the rates from scratch and in tuning."""

    samples: int = Field(default=4096, ge=16, le=2**20)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.002, gt=0, le=0.1)


class ExactConfig(Config):
    """The whole of an `exact` config file."""

    network: ExactNetwork = Field(default_factory=ExactNetwork.model_construct)
    fit: ExactFit = Field(default_factory=ExactFit.model_construct)

    def usual_target(self, area: int) -> Target:
        """Return the target that such a prior is judged at, which is no loss at any size."""
        return Target(max_error=0)


def expected_tensors(network: ExactNetwork, found: Tensors) -> dict[str, Expected]:
    """Return the shape and the range that each tensor must have, which `network` decides."""
    shapes = zip(LAYERS, network.shapes, strict=True)
    return {
        name: Expected((NETWORKS, *shape), -WEIGHT_LIMIT, WEIGHT_LIMIT) for name, shape in shapes
    }
