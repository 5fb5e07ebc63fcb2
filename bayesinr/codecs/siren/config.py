"""The settings of a `siren` prior, and the tensors that its file must hold.

A prior has one or more *rates*. Each is a whole set of means and deviations for a SIREN's weights,
which was fitted for one number of bits per pixel. `configs/siren.toml` explains each key.
"""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bayesinr.inr.network.shape import SirenShape, WeightPrior
from bayesinr.priors.config import Config, FitSettings, PosteriorSettings, Settings
from bayesinr.priors.prior import Expected, Prior, Tensors
from bayesinr.settings import Target

_MOST_RATES = 16  # A payload names its rate in four bits.


class SirenNetwork(Settings):
    """The `[network]` table of a config, which is all that decoding reads."""

    embedding: int = Field(default=32, ge=4, le=256, multiple_of=4)  # The SIREN's inputs.
    hidden: int = Field(default=16, ge=1, le=128)
    layers: int = Field(default=4, ge=2, le=8)
    # The embedding's highest frequency over its lowest.
    top_frequency: float = Field(default=12.0, ge=1, le=65536)
    w0: float = Field(default=30.0, ge=0.01, le=1000)  # The factor inside each sine.
    c: float = Field(default=6.0, ge=0.01, le=1000)  # It scales the first weights.
    tile: int = Field(default=32, ge=0, le=512)  # A tile's side in pixels, or 0 for one tile.
    overlap: int = Field(default=1, ge=0, le=8)  # The pixels by which it reaches into the next.

    @model_validator(mode="after")
    def _tiles_are_usable(self) -> Self:
        """Refuse tiles of fewer than 16 pixels a side."""
        if 0 < self.tile < 16:
            raise ValueError("tile must be at least 16, or 0 for the whole image")
        return self

    @property
    def shape(self) -> SirenShape:
        """Return the shape of each tile's SIREN."""
        return SirenShape(self.embedding, self.hidden, self.layers, w0=self.w0, c=self.c)


class SirenFit(FitSettings):
    """The `[fit]` table of a config, which says how the prior is fitted."""

    rates_bpp: list[Annotated[float, Field(ge=0.001, le=24)]] = Field(
        default=[0.6], min_length=1, max_length=_MOST_RATES
    )
    pool_tiles: int = Field(default=256, ge=1, le=16384)  # Each rate is fitted to this many tiles.
    round_steps: int = Field(default=15, ge=1, le=10_000)  # Between two updates of the prior.
    init_std_scale: float = Field(default=0.5, gt=0, le=100)


class SirenPosteriorSettings(PosteriorSettings):
    """The `[posterior]` table of a config, which says how a picture is fitted and coded."""

    coder: Literal["trellis", "blocks"] = "trellis"

    @property
    def takes_trellis(self) -> bool:
        """Return whether a trellis codes the weights. Only blocks can draw a true sample."""
        return self.coder == "trellis" and self.selection == "max"


class SirenConfig(Config):
    """A whole config of the kind `siren`."""

    posterior: SirenPosteriorSettings = Field(
        default_factory=SirenPosteriorSettings.model_construct
    )
    network: SirenNetwork = Field(default_factory=SirenNetwork.model_construct)
    fit: SirenFit = Field(default_factory=SirenFit.model_construct)

    def usual_target(self, area: int) -> Target:
        """Return the target to measure a fit at: its middle rate, on this many pixels."""
        middle_bpp = self.fit.rates_bpp[len(self.fit.rates_bpp) // 2]
        return Target(kl_bits=max(area * middle_bpp, 16))

    def lasting(self) -> tuple[object, ...]:
        """Return the settings that a resumed fit cannot change."""
        return self.network, self.fit.rates_bpp


def expected_tensors(network: SirenNetwork, stored: Tensors) -> dict[str, Expected]:
    """Return the shape, range and type that each of a prior's tensors must have, by its name.

    `stored` holds the file's unchecked tensors, of which `beta` says how many rates there are.
    """
    rate_count = min(max(stored["beta"].size, 1), _MOST_RATES) if "beta" in stored else 1
    shape = (rate_count, network.shape.size)
    return {
        "prior_mu": Expected(shape),
        "prior_std": Expected.positive(*shape),
        "kl_shares": Expected.shares(*shape),
        "beta": Expected.positive(rate_count),
    }


def network_of(prior: Prior) -> SirenNetwork:
    """Return the network's settings of a prior, which must be of the kind `siren`."""
    assert isinstance(prior.network, SirenNetwork)
    return prior.network


def config_of(prior: Prior) -> SirenConfig:
    """Return the whole config of a prior, which must be of the kind `siren`."""
    assert isinstance(prior.config, SirenConfig)
    return prior.config


def weight_prior_of(prior: Prior, rate: int) -> WeightPrior:
    """Return the Gaussian over a SIREN's weights that a prior holds for the rate of this number."""
    return WeightPrior(
        network_of(prior).shape,
        mu=prior.tensors["prior_mu"][rate],
        std=prior.tensors["prior_std"][rate],
        kl_shares=prior.tensors["kl_shares"][rate],
    )
