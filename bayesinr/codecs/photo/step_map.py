"""The step map: a quantiser step that varies with the position, the level and the colour.

A file has one step. Its map changes that in two ways, which add up:

- Each *cell*, a square of pixels, has a number of quarter octaves.
- Each level of the wavelet pyramid has a *weight* for luma and one for chroma, in eighths.

The result is a *local step*. Its *ratio* is the local step over the file's, and its *shift* is the
logarithm of that ratio, in 32nds of an octave. The context model reads shifts, so every stage from
the map to a ratio is exact.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.kernels.jit import part
from bayesinr.step_size import INDICES_PER_OCTAVE

SHIFTS_PER_OCTAVE = 32
INDICES_PER_SHIFT = INDICES_PER_OCTAVE // SHIFTS_PER_OCTAVE  # A file stores its step as an index.
CELL_SHIFTS = 8  # A cell counts quarter octaves.
MOST_CELL = 16  # A cell is at most this far from 0.
WEIGHT_SHIFTS = 4  # A weight counts eighths of an octave.
MOST_WEIGHT = 32  # A weight is at most this far from 0.
WEIGHED_LEVELS = 6  # Coarser levels than these take the last one's weights.
CELL_BITS = range(3, 11)  # A cell is from 2**3 to 2**10 pixels a side.
_MOST_SHIFT = CELL_SHIFTS * MOST_CELL + WEIGHT_SHIFTS * MOST_WEIGHT
_RATIO_BITS = 12  # A ratio between 1 and 2 has this many binary places.


def unrounded_tables() -> dict[str, np.ndarray]:
    """Return the tables of ratios and of pooling, as they are before rounding to integers.

    "ratio" covers one octave of shifts. "pooling" is indexed by the difference of two shifts, and
    gives what to add to the smaller for the step whose inverse square is the mean of theirs.
    No entry is near a tie (a test checks), so every maths library rounds them alike.
    """
    differences = np.arange(2 * CELL_SHIFTS * MOST_CELL + 1)
    return {
        "ratio": 2**_RATIO_BITS * 2 ** (np.arange(SHIFTS_PER_OCTAVE) / SHIFTS_PER_OCTAVE),
        "pooling": -16 * np.log2((1 + 2 ** (-differences / 16)) / 2),
    }


_ROUNDED = {name: np.rint(table) for name, table in unrounded_tables().items()}
_POOLING = _ROUNDED["pooling"].astype(np.int16)
_OCTAVES, _FRACTIONS = np.divmod(np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1), SHIFTS_PER_OCTAVE)
_RATIOS = np.ldexp(_ROUNDED["ratio"][_FRACTIONS], _OCTAVES - _RATIO_BITS).astype(np.float32)


def ratio_of(shifts: np.ndarray) -> np.ndarray:
    """Return the local step over the file's step, for each shift, in float32."""
    return _RATIOS.take(shifts + _MOST_SHIFT)


class LocalRatios(NamedTuple):
    """The ratios on one level's padded grid, as a kernel reads them with `ratio_at`."""

    shifts: np.ndarray  # (positions, 1): those of the cells.
    table_rows: np.ndarray  # For each colour, the table's row where a cell's shift is 0.
    table: np.ndarray
    is_flat: bool  # Whether every ratio is 1.

    @classmethod
    def of(cls, shifts: np.ndarray, colour_shifts: np.ndarray, *, is_flat: bool) -> "LocalRatios":
        """Return the ratios whose logarithms are a position's shift plus a colour's."""
        return cls(shifts, colour_shifts.astype(np.int64) + _MOST_SHIFT, _RATIOS, is_flat)


@part
def ratio_at(ratios: LocalRatios, position: int, colour: int) -> np.float32:
    """Return one colour's ratio at one position."""
    if ratios.is_flat:
        return np.float32(1)
    row = ratios.shifts[np.uint64(position), 0] + ratios.table_rows[colour]
    return np.float32(ratios.table[np.uint64(row)])


def cells_of(height: int, width: int, cell_bits: int) -> tuple[int, int]:
    """Return how many rows and columns of cells, `2**cell_bits` pixels a side, cover a picture."""
    side = 1 << cell_bits
    return (height + side - 1) // side, (width + side - 1) // side


def stretched(values: np.ndarray, bits: int, rows: np.ndarray) -> np.ndarray:
    """Return some `rows` of `values` enlarged to `2**bits` times its height, rounded to int16.

    They lie on straight lines between the middles of the original rows, whose ends repeat.
    """
    factor = 1 << bits
    row_above, fraction = np.divmod(2 * rows.astype(np.int32) + 1 - factor, 2 * factor)
    above = values[row_above.clip(0, len(values) - 1)]
    below = values[(row_above + 1).clip(0, len(values) - 1)]
    rise = ((below - above) * fraction[:, None] + factor) >> (bits + 1)
    return (above + rise).astype(np.int16)


def _pooled(shifts: np.ndarray) -> np.ndarray:
    """Return one row for each pair of rows, under which an error counts as theirs do on average.

    A last odd row is paired with itself.
    """
    first = shifts[::2]
    second = shifts[np.minimum(np.arange(1, len(shifts) + 1, 2), len(shifts) - 1)]
    return np.minimum(first, second) + _POOLING[np.abs(first - second)]


@dataclass(frozen=True, eq=False)
class StepMap:
    """A picture's cells and weights. The default is flat: it changes no step."""

    cell_bits: int = CELL_BITS[-1]  # A cell is two to this many pixels a side.
    # (rows, columns), in quarter octaves.
    cells: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), int))
    # For each level from the finest, luma's and chroma's, in eighths of an octave.
    weights: np.ndarray = field(default_factory=lambda: np.zeros((WEIGHED_LEVELS, 2), int))

    @classmethod
    def of(cls, cell_bits: int, octaves: np.ndarray, weights: np.ndarray) -> "StepMap":
        """Return the map whose cells come nearest to being this many `octaves` coarser."""
        cells = np.rint(octaves * (SHIFTS_PER_OCTAVE / CELL_SHIFTS)).clip(-MOST_CELL, MOST_CELL)
        return cls(cell_bits, cells.astype(int), weights)

    def coarser(self, cell_octaves: np.ndarray, level_octaves: np.ndarray) -> "StepMap":
        """Return this map with some octaves added to each cell and to each weight."""
        octaves = cell_octaves + self.cells * (CELL_SHIFTS / SHIFTS_PER_OCTAVE)
        weights = np.rint(self.weights + level_octaves * (SHIFTS_PER_OCTAVE / WEIGHT_SHIFTS))
        return self.of(self.cell_bits, octaves, weights.clip(-MOST_WEIGHT, MOST_WEIGHT).astype(int))

    @cached_property
    def is_flat(self) -> bool:
        """Whether every local step is the file's own."""
        return not (self.cells.any() or self.weights.any())

    @property
    def finest_indices(self) -> int:
        """What the finest local step adds to the file's step index. It is negative if finer."""
        least_shift = CELL_SHIFTS * self.cells.min() + WEIGHT_SHIFTS * self.weights.min()
        return INDICES_PER_SHIFT * int(least_shift)

    @property
    def coarsest_indices(self) -> int:
        """What the coarsest cell adds to the file's step index. The weights are not counted."""
        return INDICES_PER_SHIFT * CELL_SHIFTS * int(self.cells.max())

    def shifts(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """Return the cells' shifts on a level's grid of this size, without the weights.

        Level 0 has a position for each 2x2 pixels, and level -1 stands for the pixels themselves.
        """
        shifts = (CELL_SHIFTS * self.cells).astype(np.int16)
        bits = self.cell_bits - level - 1  # A cell is two to this many positions a side.
        while bits < 0:
            shifts = _pooled(_pooled(shifts).T).T
            bits += 1
        rows, columns = size
        widened = stretched(shifts.T, bits, np.arange(columns)).T
        return stretched(widened, bits, np.arange(rows))

    def colour_shifts(self, level: int) -> np.ndarray:
        """Return the shift that a level's weights give each of the three colours."""
        luma, chroma = WEIGHT_SHIFTS * self.weights[min(level, WEIGHED_LEVELS - 1)]
        return np.array([luma, chroma, chroma], np.int16)

    def ratios(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """Return the ratios on a level's grid of this size, as (rows, columns, 3)."""
        return ratio_of(self.shifts(level, size)[..., None] + self.colour_shifts(level))

    def with_ratios(self, level: int, bands: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        """Return (band, its ratios) for the three detail bands among a level's four `bands`.

        The ratios of a flat map are a single 1, which broadcasts.
        """
        _, across, down, _ = bands
        grid_size = (len(across), down.shape[1])
        ratios = np.ones((1, 1, 1), np.float32) if self.is_flat else self.ratios(level, grid_size)
        return [(band, ratios[: len(band), : band.shape[1]]) for band in bands[1:]]


FLAT = StepMap()
