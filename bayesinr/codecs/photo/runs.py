"""One run of coefficients, as the context model hands it to be coded."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.layout import (
    PASSES,
)
from bayesinr.kernels.network import Network


class CodedRun(NamedTuple):
    """A run's luma or its chroma, with a row a site. Outside the band, the last four are 0."""

    head: np.ndarray  # The network's outputs, which start with the parameters.
    mean: np.ndarray
    offsets: np.ndarray  # From the mean.
    quantisers: np.ndarray  # 0 or 1.
    values: np.ndarray
    targets: np.ndarray  # What the trellis came near, in an encoder.

    @classmethod
    def blank(cls, sites: int, network: Network, colours: int) -> "CodedRun":
        rest = np.zeros((5, sites, colours), np.float32)
        return cls(np.empty((sites, network.width), np.int16), *rest)

    def rows(self, part: slice) -> "CodedRun":
        return CodedRun(*(column[part] for column in self))


class RunLocation(NamedTuple):
    """Which coefficients are being coded."""

    level: int  # 0 is the finest.
    pass_number: int  # Of the pass.
    places: np.ndarray
    band_indices: np.ndarray
    colours: slice
    ratios: np.ndarray  # (cells, 3): their local steps, in the file's.

    @property
    def band(self) -> int:
        return PASSES[self.pass_number].band

    def rows(self, part: slice) -> "RunLocation":
        """For the lookahead, which reads no ratios."""
        return self._replace(places=self.places[part], band_indices=self.band_indices[part])
