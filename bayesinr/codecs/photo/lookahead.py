"""The lookahead: the encoder's network that shifts each coefficient before it is quantised.

The trellis quantiser sees only a coefficient's own rate and error. Refinement finds its other
effects by gradient, and this network predicts what refinement would find.

It reads what no decoder knows: the *gaps* around a position, which lead from the picture so far to
the quantiser's target. Where a coefficient has been coded its gap is its error, and elsewhere it is
what remains to be coded. Gaps and shifts are in *local steps*, the quantiser's at each position.
A *run* is the coefficients of one band that are quantised at once.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import SQUASHED, UNIT, squash_one
from bayesinr.codecs.photo.layout import (
    GAP_TAPS,
    LOOKAHEAD_FEATURES,
    LOOKAHEAD_LEVELS,
    LOW,
    SHIFT_SCALE,
    SIZED_GAPS,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.entropy.symbols import COLOUR_STRIDE, PARAMETERS
from bayesinr.kernels.jit import kernel

_GAPS_PER_POSITION = 4 * 3  # Four bands, each in three colours.
_ROWS_AT_ONCE = 128  # This keeps the temporary arrays of a large picture small.
_COLOUR_FEATURES = 4 + PARAMETERS  # The residual, the mean, their sizes, and the distribution.


class _GapTaps(NamedTuple):
    """Where the gaps around each position of a run are."""

    gaps: np.ndarray  # All of a level's, as one flat array of activations.
    positions: np.ndarray
    offsets: np.ndarray  # From a position's first gap to each one that it reads.


class Lookahead:
    """The gaps of one level of the pyramid, and the networks that read them."""

    def __init__(self, level: Level, bands: list[np.ndarray]) -> None:
        """Find the gaps of a level before its first pass.

        `bands` are the four that the quantiser aims at, on the scale of 8-bit samples.
        """
        self.index = level.index
        self.grid = level.grid
        self.networks = level.context.lookahead
        self.gaps = np.zeros((level.grid.size, _GAPS_PER_POSITION), np.int16)
        for number, band in enumerate(bands):
            for top in range(0, len(band), _ROWS_AT_ONCE):
                self._start_gaps(level, number, band[top : top + _ROWS_AT_ONCE], top)

    def _start_gaps(self, level: Level, number: int, rows: np.ndarray, top: int) -> None:
        """Store the gaps of some rows of the band with this number, which begin at row `top`."""
        row_starts = self.grid.origin + self.grid.pitch * np.arange(top, top + len(rows))
        positions = np.add.outer(row_starts, np.arange(rows.shape[1]), dtype=np.int32).ravel()
        gaps = rows.reshape(-1, 3) * np.float32(1 / level.canvas.step)
        if number == LOW:
            gaps -= level.planes[LOW].take(positions, 0)
        if not level.canvas.map.is_flat:
            gaps /= level.ratios(positions)
        if number != LOW and level.reference_planes is not None:
            gaps -= level.reference_planes[number].take(positions, 0)
        _store_gaps(gaps, positions, 3 * number, SQUASHED, self.gaps)

    def features(self, location: RunLocation, coded: CodedRun) -> np.ndarray:
        """Return the network's inputs for a run: (positions, LOOKAHEAD_FEATURES) activations."""
        bands, colours, downs, rights = zip(
            *GAP_TAPS[location.band, location.colours.start], strict=True
        )
        offsets = _GAPS_PER_POSITION * self.grid.offsets(zip(downs, rights, strict=True))
        offsets += 3 * np.array(bands) + colours
        taps = _GapTaps(self.gaps.reshape(-1), location.positions, offsets)
        level_feature = UNIT * min(self.index, LOOKAHEAD_LEVELS) // 2
        features = np.zeros((len(location.positions), LOOKAHEAD_FEATURES), np.int16)
        _fill_features(taps, coded, level_feature, SQUASHED, features)
        return features

    def shifts(self, location: RunLocation, coded: CodedRun) -> np.ndarray:
        """Return what to add to a run's targets, as (positions, colours)."""
        network = self.networks[location.pass_number][location.colours.start]
        features = self.features(location, coded)
        outputs = network(features, extra=features)[:, : coded.mean.shape[1]]
        return outputs * np.float32(SHIFT_SCALE / UNIT)

    def take_errors(self, location: RunLocation, errors: np.ndarray) -> None:
        """Replace the gaps of a run that has been quantised by its (positions, colours) errors."""
        first_column = 3 * location.band + location.colours.start
        _store_gaps(errors, location.positions, first_column, SQUASHED, self.gaps)


@kernel
def _store_gaps(
    values: np.ndarray,
    positions: np.ndarray,
    first_column: int,
    squashed: np.ndarray,
    gaps: np.ndarray,
) -> None:
    """Put each row of `values` into its position's row of `gaps`, through the table `squashed`."""
    for i in range(len(positions)):
        for colour in range(values.shape[1]):
            gaps[positions[i], first_column + colour] = squash_one(values[i, colour], squashed)


@kernel
def _fill_features(
    taps: _GapTaps, coded: CodedRun, level_feature: int, squashed: np.ndarray, out: np.ndarray
) -> None:
    """Fill `out` with the gaps, the first ones' sizes, each colour's features, and the level."""
    tap_count = len(taps.offsets)
    for i in range(len(taps.positions)):
        first_gap = _GAPS_PER_POSITION * np.int64(taps.positions[i])
        for tap in range(tap_count):
            out[i, tap] = taps.gaps[np.uint64(first_gap + taps.offsets[tap])]
        for tap in range(SIZED_GAPS):
            out[i, tap_count + tap] = abs(out[i, tap])
        for colour in range(coded.mean.shape[1]):
            start = tap_count + SIZED_GAPS + colour * _COLOUR_FEATURES
            residual = squash_one(coded.targets[i, colour] - coded.mean[i, colour], squashed)
            mean = squash_one(coded.mean[i, colour], squashed)
            out[i, start] = residual
            out[i, start + 1] = mean
            out[i, start + 2] = abs(residual)
            out[i, start + 3] = abs(mean)
            for number in range(PARAMETERS):  # A quarter of each is about as large as the others.
                out[i, start + 4 + number] = coded.head[i, colour * COLOUR_STRIDE + number] >> 2
        out[i, LOOKAHEAD_FEATURES - 1] = level_feature
