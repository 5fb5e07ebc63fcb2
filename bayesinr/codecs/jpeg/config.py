"""A `jpeg` prior's settings and tensors. `configs/jpeg1.toml` explains each key."""

import numpy as np
from pydantic import Field

from bayesinr.bitstream.coefficients import POSITIONS, SIDE
from bayesinr.codecs.jpeg.layout import (
    BORDER,
    BORDER_BLOCKS,
    EXPERT_ENTRIES,
    EXPERT_POSITIONS,
    EXPERTS,
    INPUTS,
    MOST_DIRECTIONS,
    NETWORKS,
    OUTPUTS,
    REGRESSIONS,
    WEIGHT_LIMIT,
    WIDTH_MULTIPLE,
)
from bayesinr.priors.config import Config, FitSettings, Settings
from bayesinr.priors.prior import Expected, Tensors
from bayesinr.settings import Target

LAYERS = ("layers.0", "layers.1", "layers.2")  # The names of the network's tensors.
TAP_LIMIT = 16  # With the other limits, it keeps every sum finite.
EXPERT_FACTOR_LIMIT = 1024
LEAST_EXPERT_ODDS = 2.0**-14


class JpegNetwork(Settings):
    """The widths of the two hidden layers, and the size of the posterior."""

    first_hidden: int = Field(default=80, ge=16, le=128, multiple_of=WIDTH_MULTIPLE)
    second_hidden: int = Field(default=32, ge=16, le=128, multiple_of=WIDTH_MULTIPLE)
    directions: int = Field(default=16, ge=1, le=MOST_DIRECTIONS)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Return each layer's rows and columns. Its last row is its bias."""
        first = self.first_hidden
        second = self.second_hidden
        return [(INPUTS + 1, first), (first + 1, second), (second + 1, OUTPUTS)]


class JpegFit(FitSettings):
    """How a prior is fitted: its steps' samples and rates, and how often it sees real JPEGs."""

    samples: int = Field(default=16384, ge=128, le=2**20)
    learning_rate: float = Field(default=0.004, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.001, gt=0, le=0.1)
    jpeg_share: float = Field(default=0.75, ge=0, le=1)


class JpegConfig(Config):
    """The whole of a `jpeg` config file."""

    network: JpegNetwork = Field(default_factory=JpegNetwork.model_construct)
    fit: JpegFit = Field(default_factory=JpegFit.model_construct)

    def usual_target(self, area: int) -> Target:
        """Return the target that such a prior is judged at, which is no loss at any size."""
        return Target(max_error=0)


def expected_tensors(network: JpegNetwork, stored: Tensors) -> dict[str, Expected]:
    """Return the shape, the range and the type that each tensor must have."""
    each = (NETWORKS, POSITIONS)  # `weights.Weights` says what most of these tensors are for.
    layers = {
        name: Expected((*each, *shape), -WEIGHT_LIMIT, WEIGHT_LIMIT, np.int16)
        for name, shape in zip(LAYERS, network.shapes, strict=True)
    }
    entries = (NETWORKS, EXPERT_ENTRIES, EXPERTS)
    predictions = (NETWORKS, EXPERT_POSITIONS, EXPERTS)
    border_shape = (NETWORKS, BORDER + 1, BORDER_BLOCKS * POSITIONS)
    posterior_shape = (*each, network.directions, OUTPUTS)
    return layers | {
        "taps": Expected((*each, 2, 2 * SIDE), -TAP_LIMIT, TAP_LIMIT),
        "blend": Expected((*each, 2), -TAP_LIMIT, TAP_LIMIT),
        "border": Expected(border_shape, -TAP_LIMIT, TAP_LIMIT),
        "expert_taps": Expected(
            (*entries, EXPERT_ENTRIES), -EXPERT_FACTOR_LIMIT, EXPERT_FACTOR_LIMIT
        ),
        "expert_gains": Expected(entries, 0, EXPERT_FACTOR_LIMIT),
        "expert_odds": Expected(predictions, LEAST_EXPERT_ODDS, 1),
        "expert_variances": Expected(predictions, 0, EXPERT_FACTOR_LIMIT),
        # The two shares add up to less than 1, so that the inherited sums stay finite.
        "inheritance": Expected((REGRESSIONS, 2), 0, 0.49),
        "damping": Expected((REGRESSIONS,), 0.01),
        "halving": Expected((SIDE, 2 * SIDE), -1, 1),
        "directions": Expected((NETWORKS, network.second_hidden + 1, network.directions)),
        "prior_std": Expected(posterior_shape, low=0),
        "kl_shares": Expected.shares(*posterior_shape),
    }
