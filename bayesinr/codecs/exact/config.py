"""An `exact` prior's settings and tensors. `configs/exact.toml` explains each key."""

from pydantic import Field

from bayesinr.codecs.exact.layout import INPUTS, NETWORKS, OUTPUTS
from bayesinr.priors.config import Config, FitSettings, Settings
from bayesinr.priors.prior import Expected, Tensors
from bayesinr.settings import Target

LAYERS = ("layers.0", "layers.1", "layers.2")


class ExactNetwork(Settings):
    first_hidden: int = Field(default=64, ge=16, le=256, multiple_of=16)
    second_hidden: int = Field(default=32, ge=16, le=256, multiple_of=16)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        first, second = self.first_hidden, self.second_hidden
        return [(INPUTS, first), (first, second), (second, OUTPUTS)]


class ExactFit(FitSettings):
    samples: int = Field(default=4096, ge=16, le=2**20)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.002, gt=0, le=0.1)


class ExactConfig(Config):
    network: ExactNetwork = Field(default_factory=ExactNetwork.model_construct)
    fit: ExactFit = Field(default_factory=ExactFit.model_construct)

    def usual_target(self, area: int) -> Target:
        return Target(max_error=0)


def expected_tensors(network: ExactNetwork, found: Tensors) -> dict[str, Expected]:
    shapes = zip(LAYERS, network.shapes, strict=True)
    return {name: Expected((NETWORKS, *shape), -100, 100) for name, shape in shapes}
