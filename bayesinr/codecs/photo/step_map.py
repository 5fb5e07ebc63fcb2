"""A step that varies with the place, the level and the colour. Every stage of it is exact.

A *shift* is the local step's logarithm against the file's own, in 32nds of an octave.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bayesinr.settings import INDICES_PER_OCTAVE

SHIFTS_PER_OCTAVE = 32
INDICES_PER_SHIFT = INDICES_PER_OCTAVE // SHIFTS_PER_OCTAVE
CELL_SHIFTS, MOST_CELL = 8, 16  # A cell counts quarter octaves, up to this many either way.
WEIGHT_SHIFTS, MOST_WEIGHT = 4, 32  # And a level's weight eighths.
WEIGHED_LEVELS = 6  # Coarser levels than this take the last one's weights.
CELL_BITS = range(3, 11)
_MOST_SHIFT = CELL_SHIFTS * MOST_CELL + WEIGHT_SHIFTS * MOST_WEIGHT


def unrounded_tables() -> dict[str, np.ndarray]:
    """No entry is near a tie (a test checks), so every maths library rounds them alike."""
    gaps = np.arange(2 * CELL_SHIFTS * MOST_CELL + 1)
    return {
        "ratio": 4096 * 2 ** (np.arange(SHIFTS_PER_OCTAVE) / SHIFTS_PER_OCTAVE),
        "pooling": -16 * np.log2((1 + 2 ** (-gaps / 16)) / 2),
    }


_WHOLE = {name: np.rint(table) for name, table in unrounded_tables().items()}
_POOLING = _WHOLE["pooling"].astype(np.int16)
_OCTAVES, _PARTS = np.divmod(np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1), SHIFTS_PER_OCTAVE)
_RATIOS = np.ldexp(_WHOLE["ratio"][_PARTS], _OCTAVES - 12).astype(np.float32)


def ratio_of(shifts: np.ndarray) -> np.ndarray:
    """Local steps, in the file's own."""
    return _RATIOS.take(shifts + _MOST_SHIFT)


def cells_of(height: int, width: int, cell_bits: int) -> tuple[int, int]:
    return -(-height >> cell_bits), -(-width >> cell_bits)


def _pooled(shifts: np.ndarray) -> np.ndarray:
    """Pairs of rows as one, whose error counts as theirs does on average."""
    first = shifts[::2]
    second = shifts[np.minimum(np.arange(1, len(shifts) + 1, 2), len(shifts) - 1)]
    return np.minimum(first, second) + _POOLING[np.abs(first - second)]


def stretched(shifts: np.ndarray, bits: int, rows: np.ndarray) -> np.ndarray:
    """Some rows, of `2**bits` for each one, on straight lines between the cells' middles."""
    before, part = np.divmod(2 * rows.astype(np.int32) + 1 - (1 << bits), 2 << bits)
    low, high = (shifts[(before + n).clip(0, len(shifts) - 1)] for n in (0, 1))
    return (low + ((high - low) * part[:, None] + (1 << bits) >> bits + 1)).astype(np.int16)


@dataclass(frozen=True, eq=False)
class StepMap:
    cell_bits: int = CELL_BITS[-1]  # A cell is two to this many pixels a side.
    cells: np.ndarray = field(default_factory=lambda: np.zeros((1, 1), int))
    # For each level from the finest, luma's and chroma's.
    weights: np.ndarray = field(default_factory=lambda: np.zeros((WEIGHED_LEVELS, 2), int))

    @classmethod
    def of(cls, cell_bits: int, octaves: np.ndarray, weights: np.ndarray) -> "StepMap":
        cells = np.rint(octaves * (SHIFTS_PER_OCTAVE / CELL_SHIFTS)).clip(-MOST_CELL, MOST_CELL)
        return cls(cell_bits, cells.astype(int), weights)

    def coarser(self, cell_octaves: np.ndarray, level_octaves: np.ndarray) -> "StepMap":
        octaves = cell_octaves + self.cells * (CELL_SHIFTS / SHIFTS_PER_OCTAVE)
        weights = np.rint(self.weights + level_octaves * (SHIFTS_PER_OCTAVE / WEIGHT_SHIFTS))
        return self.of(self.cell_bits, octaves, weights.clip(-MOST_WEIGHT, MOST_WEIGHT).astype(int))

    @cached_property
    def is_flat(self) -> bool:
        return not (self.cells.any() or self.weights.any())

    @property
    def finest_indices(self) -> int:
        """How far the finest local step may lie from the file's, in step indices."""
        least = CELL_SHIFTS * self.cells.min() + WEIGHT_SHIFTS * self.weights.min()
        return INDICES_PER_SHIFT * int(least)

    @property
    def coarsest_indices(self) -> int:
        """And the coarsest cell's, without the weights."""
        return INDICES_PER_SHIFT * CELL_SHIFTS * int(self.cells.max())

    def shifts(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """At the places of a level's grid, without its weights. Level -1 is the pixels."""
        shifts, bits = (CELL_SHIFTS * self.cells).astype(np.int16), self.cell_bits - level - 1
        for _ in range(-bits):
            shifts = _pooled(_pooled(shifts).T).T
        bits, (rows, columns) = max(bits, 0), map(np.arange, size)
        return stretched(stretched(shifts.T, bits, columns).T, bits, rows)

    def colour_shifts(self, level: int) -> np.ndarray:
        """A level's weights, for the three colours."""
        luma, chroma = WEIGHT_SHIFTS * self.weights[min(level, WEIGHED_LEVELS - 1)]
        return np.array([luma, chroma, chroma], np.int16)

    def ratios(self, level: int, size: tuple[int, int]) -> np.ndarray:
        """(rows, columns, 3) for a band of this size."""
        return ratio_of(self.shifts(level, size)[..., None] + self.colour_shifts(level))

    def with_ratios(self, level: int, bands: list[np.ndarray]) -> list[tuple[np.ndarray, ...]]:
        """Each detail band of a level, and its ratios."""
        size = len(bands[1]), bands[2].shape[1]
        ratios = np.ones((1, 1, 1), np.float32) if self.is_flat else self.ratios(level, size)
        return [(band, ratios[: len(band), : band.shape[1]]) for band in bands[1:]]

    def window(self, top: int, left: int) -> "StepMap":
        """For a picture that starts at these pixels, or as near as its cells allow."""
        first = np.minimum(np.array([top, left]) >> self.cell_bits, np.array(self.cells.shape) - 1)
        return StepMap(self.cell_bits, self.cells[first[0] :, first[1] :], self.weights)


FLAT = StepMap()
