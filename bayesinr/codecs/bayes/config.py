"""The settings of a `bayes` prior, and the tensors that its file must hold.

A prior has two parts. The *field* is a weighted sum of learned basis functions in square tiles, and
the *SIREN* is a network that corrects it. `configs/bayes1.toml` is a config with every key's use.
"""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from bayesinr.codecs.bayes.layout import NEIGHBOURS, count_table_shapes
from bayesinr.codecs.bayes.table_rows import EMBEDDINGS_NAME, HEADS_NAME, TableRows
from bayesinr.codecs.bayes.taps import FEATURES, SOFT_SIGN_TAPS
from bayesinr.inr.network.shape import SirenShape
from bayesinr.priors.config import Config, FitSettings, Settings
from bayesinr.priors.prior import Expected, Tensors

_MOST_BASIS_ENTRIES = 2**25  # In float32 these take 128 MiB, which bounds what a prior can ask for.


class BayesNetwork(Settings):
    """The sizes of a prior's parts, which decide the shapes of its tensors."""

    tile: int = Field(default=16, ge=8, le=32, multiple_of=4)  # A tile's side, in pixels.
    overlap: int = Field(default=3, ge=1, le=16)  # The pixels by which it reaches into the next.
    bases: int = Field(default=24, ge=1, le=128)  # The sets of functions that a tile chooses from.
    profiles: int = Field(default=32, ge=2, le=256)  # Each basis's sets of variances for luma.
    chroma_profiles: int = Field(default=12, ge=2, le=64)
    siren_hidden: int = Field(default=64, ge=1, le=128)
    siren_layers: int = Field(default=4, ge=2, le=8)
    # The width of the network that predicts the side information. With 0, tables of counts do.
    hyperprior_hidden: int = Field(default=0, ge=0, le=256)

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        """Refuse an overlap that would cross a tile's middle, and bases too large to hold."""
        if 2 * self.overlap > self.tile:
            raise ValueError("overlap must be at most half of tile")
        if self.bases * self.tile**4 > _MOST_BASIS_ENTRIES:
            raise ValueError("there are too many bases for so large a tile")
        return self

    @property
    def shape(self) -> SirenShape:
        """Return the SIREN's shape. Its last inputs, the soft signs, also skip to its output."""
        skipped_inputs = len(SOFT_SIGN_TAPS)
        return SirenShape(FEATURES, self.siren_hidden, self.siren_layers, skipped_inputs, w0=1.0)

    @property
    def count_shapes(self) -> dict[str, tuple[int, int, int]]:
        """Return the shape of each table of the side information's counts, by its name."""
        return count_table_shapes(self.bases * self.profiles, self.chroma_profiles)

    @property
    def hyperprior_rows(self) -> TableRows:
        """Return where each symbol's rows lie in the hyperprior's two tables."""
        return TableRows.for_network(self.bases, self.profiles, self.chroma_profiles)


class BayesFit(FitSettings):
    """The settings of fitting a prior, which do not affect how its files are read."""

    # The training crops are spread evenly between each two of these qualities.
    qualities: list[float] = Field(default=[10, 33, 48, 63, 100], min_length=2, max_length=16)
    field_share: float = Field(default=0.5, ge=0, le=1)  # The SIREN has the rest of the run.
    field_pixels: int = Field(default=2**19, ge=1, le=2**24)  # In one step of the field's fit.
    siren_points: int = Field(default=4096, ge=16, le=2**20)  # In one step of the SIREN's fit.
    learning_rate: float = Field(default=0.005, gt=0, le=0.1)
    tuning_learning_rate: float = Field(default=0.0015, gt=0, le=0.1)
    grown_from: str = ""  # A prior with fewer bases to start from, if there is one.

    @model_validator(mode="after")
    def _check_qualities(self) -> Self:
        """Refuse qualities that are out of order or out of range."""
        bounded = [0, *self.qualities, 100]
        if bounded != sorted(bounded):
            raise ValueError("qualities must rise, from 0 to 100")
        return self


class BayesConfig(Config):
    """A whole config file of the kind `bayes`."""

    network: BayesNetwork = Field(default_factory=BayesNetwork.model_construct)
    fit: BayesFit = Field(default_factory=BayesFit.model_construct)

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        """Refuse `selection = "sample"`, since this codec's trellis always takes the best path."""
        self.refuse_samples()
        return self


def expected_tensors(network: BayesNetwork, found: Tensors) -> dict[str, Expected]:
    """Return the shape, range and type that each tensor in a prior's file must have, by its name.

    `found` holds the file's unchecked tensors. It is not used, since `network` gives every size.
    """
    expected: dict[str, Expected] = {}
    hidden = network.hyperprior_hidden
    if hidden:
        rows = network.hyperprior_rows
        expected |= {
            EMBEDDINGS_NAME: Expected((rows.embedding_count, hidden), -32767, 32767, np.int16),
            HEADS_NAME: Expected((rows.head_count, hidden + 1), -32767, 32767, np.int16),
        }

    bases = network.bases
    pixels = network.tile**2
    functions = pixels - 1  # A tile's mean is coded apart, and has no function.
    expected |= {
        "lap": Expected((2 * network.overlap, 2 * network.overlap), -4, 4),
        "bases": Expected((bases, functions, pixels), -127, 127, np.int8),
        "predictors": Expected((bases, NEIGHBOURS, functions), -100, 100, np.float16),
        "luma_levels": Expected((bases, network.profiles, functions), 0, 255, np.uint8),
        "chroma_levels": Expected((bases, network.chroma_profiles, functions), 0, 255, np.uint8),
    }
    for name, shape in network.count_shapes.items():
        expected[name] = Expected(shape, 1, 65535, np.uint16)

    siren_weights = network.shape.size
    return expected | {
        "prior_mu": Expected((siren_weights,)),
        "prior_std": Expected.positive(siren_weights),
        "kl_shares": Expected.shares(siren_weights),
    }
