"""A `bayes` prior's settings and tensors. `configs/bayes.toml` explains each key."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bayesinr.codecs.bayes.layout import (
    FEATURES,
    NEIGHBOURS,
    SOFT_TAPS,
    HyperpriorRows,
    table_shapes,
)
from bayesinr.inr.shape import SirenShape
from bayesinr.priors.config import Config, FitSettings, Settings
from bayesinr.priors.prior import Expected, Tensors


class BayesNetwork(Settings):
    tile: int = Field(default=16, ge=8, le=32, multiple_of=4)
    overlap: int = Field(default=3, ge=1, le=16)
    bases: int = Field(default=24, ge=1, le=128)
    profiles: int = Field(default=32, ge=2, le=256)
    chroma_profiles: int = Field(default=12, ge=2, le=64)
    siren_hidden: int = Field(default=64, ge=1, le=128)
    siren_layers: int = Field(default=4, ge=2, le=8)
    hyperprior_hidden: int = Field(default=0, ge=0, le=256)

    @model_validator(mode="after")
    def _is_usable(self) -> Self:
        if 2 * self.overlap > self.tile:
            raise ValueError("overlap must be at most half of tile")
        if self.bases * self.tile**4 > 2**25:
            raise ValueError("there are too many bases for so large a tile")
        return self

    @property
    def shape(self) -> SirenShape:
        return SirenShape(FEATURES, self.siren_hidden, self.siren_layers, len(SOFT_TAPS), w0=1.0)

    @property
    def tables(self) -> dict[str, tuple[int, int, int]]:
        return table_shapes(self.bases * self.profiles, self.chroma_profiles)

    @property
    def hyperprior_rows(self) -> HyperpriorRows:
        return HyperpriorRows.of(self.bases, self.profiles, self.chroma_profiles)


class BayesFit(FitSettings):
    qualities: list[float] = Field(default=[10, 33, 48, 63, 100], min_length=2, max_length=16)
    field_share: float = Field(default=0.5, ge=0, le=1)
    field_pixels: int = Field(default=2**19, ge=1, le=2**24)
    siren_points: int = Field(default=4096, ge=16, le=2**20)
    learning_rate: float = Field(default=0.005, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.0015, gt=0, le=0.1)
    grown_from: str = ""

    @model_validator(mode="after")
    def _qualities_rise(self) -> Self:
        if [0, *self.qualities, 100] != sorted([0, *self.qualities, 100]):
            raise ValueError("qualities must rise, from 0 to 100")
        return self


class BayesConfig(Config):
    network: BayesNetwork = Field(default_factory=BayesNetwork.model_construct)
    fit: BayesFit = Field(default_factory=BayesFit.model_construct)

    @model_validator(mode="after")
    def _can_select(self) -> Self:
        self.refuse_samples()
        return self


CONFIG = BayesConfig


def expected_tensors(network: BayesNetwork, found: Tensors) -> dict[str, Expected]:
    bases, area, size = network.bases, network.tile**2, network.shape.size
    rows, hidden = network.hyperprior_rows, network.hyperprior_hidden
    hyperprior = {
        "hyperprior.embeddings": Expected((rows.embeddings, hidden), -32767, 32767, np.int16),
        "hyperprior.heads": Expected((rows.heads, hidden + 1), -32767, 32767, np.int16),
    }
    return (hyperprior if hidden else {}) | {
        "lap": Expected((2 * network.overlap,) * 2, -4, 4),
        "bases": Expected((bases, area - 1, area), -127, 127, np.int8),
        "predictors": Expected((bases, NEIGHBOURS, area - 1), -100, 100, np.float16),
        "luma_levels": Expected((bases, network.profiles, area - 1), 0, 255, np.uint8),
        "chroma_levels": Expected((bases, network.chroma_profiles, area - 1), 0, 255, np.uint8),
        **{name: Expected(shape, 1, 65535, np.uint16) for name, shape in network.tables.items()},
        "prior_mu": Expected((size,)),
        "prior_std": Expected.positive(size),
        "kl_shares": Expected.shares(size),
    }
