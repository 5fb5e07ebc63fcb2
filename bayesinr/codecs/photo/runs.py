"""The arrays that describe one run of wavelet coefficients while it is being coded.

The context model codes a level of the pyramid in six passes, each over half of one band. A *run* is
as much of a pass as is coded at once. Its luma is coded first, and then its two chromas together.
Every array here has a row for each position of the run. Coefficients are in *local steps*, which
are the quantiser's steps at their positions.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.grid import Run
from bayesinr.codecs.photo.layout import PASSES
from bayesinr.kernels.network import Network

LUMA_COLOURS = slice(0, 1)
CHROMA_COLOURS = slice(1, 3)


class RunLocation(NamedTuple):
    """Which coefficients of the pyramid a run holds."""

    level: int  # 0 is the finest.
    pass_number: int
    positions: np.ndarray  # In the level's padded grid.
    band_indices: np.ndarray  # In the flattened band.
    colours: slice  # `LUMA_COLOURS` or `CHROMA_COLOURS`.
    ratios: np.ndarray  # The local steps over the file's step: (positions, 3), or (1, 3) for all.

    @property
    def band(self) -> int:
        """The number of the band, from 1 to 3."""
        return PASSES[self.pass_number].band

    def rows(self, part: slice) -> "RunLocation":
        """Return the location of a part of the run. Its `ratios` are still those of the whole."""
        return self._replace(positions=self.positions[part], band_indices=self.band_indices[part])


class CodedRun(NamedTuple):
    """The prediction and the result for a run's luma, or for its chroma.

    All but `head` are (positions, colours). At a position outside the band, the last four are 0.
    """

    head: np.ndarray  # The network's int16 outputs, which start with the distribution's parameters.
    mean: np.ndarray  # The predicted coefficients.
    offsets: np.ndarray  # The coded distances from the mean.
    quantisers: np.ndarray  # Which of the trellis's two quantisers gave each offset: 0 or 1.
    values: np.ndarray  # The decoded coefficients.
    targets: np.ndarray  # What the quantiser aimed at. Only an encoder fills these in.

    @classmethod
    def blank(cls, count: int, network: Network, colours: int) -> "CodedRun":
        """Return arrays for `count` positions, with a `head` that suits `network`'s outputs."""
        head = np.empty((count, network.width), np.int16)
        return cls(head, *np.zeros((5, count, colours), np.float32))

    def rows(self, part: slice) -> "CodedRun":
        """Return views of a part of the run."""
        return CodedRun(*(array[part] for array in self))


class InterPrediction(NamedTuple):
    """What a reference, which is an earlier picture, adds to the prediction of a run."""

    trusts: np.ndarray  # (positions, 3): how far each colour's mean follows it, from 0 to 1.
    # (positions, 3): the reference's coefficient, less what the run's own predictor makes of the
    # reference's neighbours. It is multiplied by the activations' unit.
    misses: np.ndarray
    luma: np.ndarray  # (positions, 1): the reference's luma coefficient.

    @classmethod
    def blank(cls, count: int) -> "InterPrediction":
        """Return unfilled float64 arrays for `count` positions."""
        return cls(np.empty((count, 3)), np.empty((count, 3)), np.empty((count, 1)))

    def rows(self, part: slice) -> "InterPrediction":
        """Return views of a part of the run."""
        return InterPrediction(*(array[part] for array in self))

    def luma_change(self, luma_values: np.ndarray) -> np.ndarray:
        """Return decoded luma less the trusted part of the reference's, for chroma to follow."""
        change = (luma_values - self.trusts[:, 1:2] * self.luma).astype(np.float32)
        snap_to_grid(change)
        return change


class RunRecord(NamedTuple):
    """All that a gradient needs to know of a finished run.

    *Gates* are a bit for each hidden unit of a network, which says whether the unit was active.
    """

    pass_number: int
    run: Run
    luma: CodedRun
    chroma: CodedRun
    block_gates: np.ndarray  # Of the block that updated the state before luma was predicted.
    chroma_gates: np.ndarray  # Of the network that predicted chroma.
    inter: InterPrediction | None  # None if the picture has no reference.
