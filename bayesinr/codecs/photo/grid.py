"""A grid of rows and columns, stored as one line so that a neighbour is at a fixed offset.

A *position* is an index into that line. The line has a border of zeros around the grid, so a kernel
reads any neighbour without a check. Its *pitch*, the distance from one row to the next, is odd.
The even positions are then one colour of a checkerboard, *phase* 0, and the odd ones phase 1.

A wavelet band lies at the top left of its level's grid, and may be a row or a column smaller.
A phase is coded in *runs* of a bounded length, which bounds the memory that coding needs.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

RUN_LENGTH = 16384  # It is part of the format, since a run's luma is coded before its chroma.


class Run(NamedTuple):
    """The positions of one phase that are coded together."""

    positions: np.ndarray  # Those inside the band come first, in order.
    band_indices: np.ndarray  # For each of those first ones, its index in the flattened band.

    def without(self, is_skipped: np.ndarray) -> "Run":
        """Return the run less its skipped positions. `is_skipped` covers the whole line."""
        is_kept = ~is_skipped.take(self.positions)
        return Run(self.positions[is_kept], self.band_indices[is_kept[: len(self.band_indices)]])


class Grid(NamedTuple):
    """A grid's size, without its border."""

    rows: int
    columns: int

    @property
    def pitch(self) -> int:
        """The distance from one row to the next, which is odd and leaves a zero between them."""
        return (self.columns + 1) | 1

    @property
    def origin(self) -> int:
        """The position of the top left corner."""
        return self.pitch + 1

    @property
    def size(self) -> int:
        """The length of the line, with its border."""
        return self.rows * self.pitch + 2 * self.origin

    @property
    def parent(self) -> "Grid":
        """The grid of the next coarser level."""
        return Grid((self.rows + 1) // 2, (self.columns + 1) // 2)

    def view(self, line: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """Return a (rows, columns, channels) view of a line of shape (`self.size`, channels).

        With `size`, the view has only that many rows and columns, from the top left.
        """
        rows, columns = size or self
        inside = line[self.origin : self.origin + rows * self.pitch]
        return inside.reshape(rows, self.pitch, line.shape[1])[:, :columns]

    def offsets(self, steps: Iterable[tuple[int, int]]) -> np.ndarray:
        """Return what each (down, right) adds to a position."""
        return np.array([down * self.pitch + right for down, right in steps])

    def positions(self) -> np.ndarray:
        """Return every position inside the border, row by row, as a flat array."""
        row_starts = self.origin + self.pitch * np.arange(self.rows, dtype=np.int32)
        return (row_starts[:, None] + np.arange(self.columns, dtype=np.int32)).ravel()

    def coordinates(self, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows and the columns of some positions."""
        rows = (positions - self.origin) // self.pitch
        return rows, positions - self.origin - rows * self.pitch

    def runs(self, phase: int, band_size: tuple[int, int] | None = None) -> Iterator[Run]:
        """Yield the runs of a phase in coding order, for a band that by default fills the grid."""
        for start in range(phase, self.rows * self.pitch, 2 * RUN_LENGTH):
            run = _run(self, start, band_size or (self.rows, self.columns))
            if len(run.positions):
                yield run


@lru_cache(maxsize=128)
def _run(grid: Grid, start: int, band_size: tuple[int, int]) -> Run:
    """Return the run that begins `start` positions after the grid's origin."""
    band_rows, band_columns = band_size
    stop = min(start + 2 * RUN_LENGTH, grid.rows * grid.pitch)
    positions = grid.origin + np.arange(start, stop, 2, dtype=np.int32)
    rows, columns = grid.coordinates(positions)
    is_in_band = (rows < band_rows) & (columns < band_columns)
    outside_band = positions[~is_in_band & (columns < grid.columns)]
    band_indices = (rows * band_columns + columns)[is_in_band]
    return Run(np.concatenate([positions[is_in_band], outside_band]), band_indices)
