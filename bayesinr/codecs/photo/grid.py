"""A grid's places as one line, with zeros around it, so that a neighbour is a fixed offset.

Rows have an odd pitch. The even places are then one colour of the checkerboard, phase 0, and the
odd places the other.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

RUN_SITES = 16384  # Part of the format: a run's luma is coded, then its chroma.


class Sites(NamedTuple):
    """One run of one phase."""

    places: np.ndarray  # Those inside the band come first, in order.
    cells: np.ndarray  # Where each of those is in the band, row by row.

    def without(self, is_skipped: np.ndarray) -> "Sites":
        """`is_skipped` has an entry for each place of the grid."""
        kept = ~is_skipped.take(self.places)
        return Sites(self.places[kept], self.cells[kept[: len(self.cells)]])


class Grid(NamedTuple):
    rows: int
    columns: int

    @property
    def pitch(self) -> int:
        return (self.columns + 1) | 1

    @property
    def origin(self) -> int:
        return self.pitch + 1

    @property
    def size(self) -> int:
        return self.rows * self.pitch + 2 * self.origin

    @property
    def parent(self) -> "Grid":
        return Grid((self.rows + 1) // 2, (self.columns + 1) // 2)

    def view(self, line: np.ndarray, size: tuple[int, int] | None = None) -> np.ndarray:
        """(size, channels) as (rows, columns, channels), or as a smaller band."""
        rows, columns = size or self
        inside = line[self.origin : self.origin + rows * self.pitch]
        return inside.reshape(rows, self.pitch, line.shape[1])[:, :columns]

    def offsets(self, steps: Iterable[tuple[int, int]]) -> np.ndarray:
        return np.array([down * self.pitch + right for down, right in steps])

    def positions(self) -> np.ndarray:
        starts = self.origin + self.pitch * np.arange(self.rows, dtype=np.int32)
        return (starts[:, None] + np.arange(self.columns, dtype=np.int32)).ravel()

    def position(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows and columns."""
        rows = (places - self.origin) // self.pitch
        return rows, places - self.origin - rows * self.pitch

    def runs(self, phase: int, band: tuple[int, int] | None = None) -> Iterator[Sites]:
        for first in range(phase, self.rows * self.pitch, 2 * RUN_SITES):
            sites = _run(self, first, band or (self.rows, self.columns))
            if len(sites.places):
                yield sites


@lru_cache(maxsize=128)
def _run(grid: Grid, first: int, band: tuple[int, int]) -> Sites:
    stop = min(first + 2 * RUN_SITES, grid.rows * grid.pitch)
    places = grid.origin + np.arange(first, stop, 2, dtype=np.int32)
    rows, columns = grid.position(places)
    coded = (rows < band[0]) & (columns < band[1])
    others = places[~coded & (columns < grid.columns)]
    return Sites(np.concatenate([places[coded], others]), (rows * band[1] + columns)[coded])
