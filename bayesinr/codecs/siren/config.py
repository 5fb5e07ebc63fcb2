"""A `siren` prior's settings and tensors. `configs/siren.toml` explains each key."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bayesinr.inr.shape import SirenShape, WeightPrior
from bayesinr.priors.config import Config, FitSettings, PosteriorSettings, Settings
from bayesinr.priors.prior import Expected, Prior, Tensors
from bayesinr.settings import Target

_MOST_RATES = 16


class SirenNetwork(Settings):
    embedding: int = Field(default=32, ge=4, le=256, multiple_of=4)
    hidden: int = Field(default=16, ge=1, le=128)
    layers: int = Field(default=4, ge=2, le=8)
    top_frequency: float = Field(default=12.0, ge=1, le=65536)
    w0: float = Field(default=30.0, ge=0.01, le=1000)
    c: float = Field(default=6.0, ge=0.01, le=1000)
    tile: int = Field(default=32, ge=0, le=512)
    overlap: int = Field(default=1, ge=0, le=8)

    @model_validator(mode="after")
    def _tiles_are_usable(self) -> Self:
        if 0 < self.tile < 16:
            raise ValueError("tile must be at least 16, or 0 for the whole image")
        return self

    @property
    def shape(self) -> SirenShape:
        return SirenShape(self.embedding, self.hidden, self.layers, 0, self.w0, self.c)


class SirenFit(FitSettings):
    rates_bpp: list[Annotated[float, Field(ge=0.001, le=24)]] = Field(
        default=[0.6], min_length=1, max_length=_MOST_RATES
    )
    pool_tiles: int = Field(default=256, ge=1, le=16384)
    round_steps: int = Field(default=15, ge=1, le=10_000)
    init_std_scale: float = Field(default=0.5, gt=0, le=100)


class SirenPosteriorSettings(PosteriorSettings):
    coder: Literal["trellis", "blocks"] = "trellis"

    @property
    def takes_trellis(self) -> bool:
        """A trellis can only take the best candidate."""
        return self.coder == "trellis" and self.selection == "max"


class SirenConfig(Config):
    posterior: SirenPosteriorSettings = Field(
        default_factory=SirenPosteriorSettings.model_construct
    )
    network: SirenNetwork = Field(default_factory=SirenNetwork.model_construct)
    fit: SirenFit = Field(default_factory=SirenFit.model_construct)

    def usual_target(self, area: int) -> Target:
        return Target(kl_bits=max(area * self.fit.rates_bpp[len(self.fit.rates_bpp) // 2], 16))

    def lasting(self) -> tuple[object, ...]:
        return self.network, self.fit.rates_bpp


def expected_tensors(network: SirenNetwork, found: Tensors) -> dict[str, Expected]:
    rates = min(max(found["beta"].size, 1), _MOST_RATES) if "beta" in found else 1
    each = rates, network.shape.size
    return {
        "prior_mu": Expected(each),
        "prior_std": Expected.positive(*each),
        "kl_shares": Expected.shares(*each),
        "beta": Expected.positive(rates),
    }


def network_of(prior: Prior) -> SirenNetwork:
    assert isinstance(prior.network, SirenNetwork)
    return prior.network


def rate_of(prior: Prior, rate: int) -> WeightPrior:
    rows = (prior.tensors[name][rate] for name in ("prior_mu", "prior_std", "kl_shares"))
    return WeightPrior(network_of(prior).shape, *rows)
