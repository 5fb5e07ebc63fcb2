"""A grid of rows and columns, stored as one line so that a neighbour is at a fixed offset.

A *position* is an index into that line. The line has a border of zeros around the grid, so a kernel
reads any neighbour without a check. Its *pitch*, the distance from one row to the next, is odd.
The even positions are then one colour of a checkerboard, *phase* 0, and the odd ones phase 1.

A wavelet band lies at the top left of its level's grid, and may be a row or a column smaller.
A phase is coded in *runs* of a bounded length, which bounds the memory that coding needs.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.kernels.jit import kernel

RUN_LENGTH = 16384  # It is part of the format, since a run's luma is coded before its chroma.
_ALL = slice(None)
_NO_SKIPS = np.zeros(0, bool)


class Run(NamedTuple):
    """The positions of one phase that are coded together."""

    positions: np.ndarray  # Those inside the band come first, in order.
    band_indices: np.ndarray  # For each of those first ones, its index in the flattened band.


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

    def positions(self, rows: slice = _ALL, columns: slice = _ALL) -> np.ndarray:
        """Return the positions in some rows and columns, by default all, as a flat array."""
        row_numbers = np.arange(*rows.indices(self.rows), dtype=np.int32)
        column_numbers = np.arange(*columns.indices(self.columns), dtype=np.int32)
        return (self.origin + self.pitch * row_numbers[:, None] + column_numbers).ravel()

    def row_batches(self) -> list[slice]:
        """Return slices that cover the rows, each with about as many positions as a run has."""
        height = -(-RUN_LENGTH // self.columns)
        return [slice(top, min(top + height, self.rows)) for top in range(0, self.rows, height)]

    def runs(
        self,
        phase: int,
        band_size: tuple[int, int] | None = None,
        is_skipped: np.ndarray | None = None,
    ) -> Iterator[Run]:
        """Yield the runs of a phase in coding order, for a band that by default fills the grid.

        They leave out the positions at which `is_skipped`, which covers the whole line. No run is
        empty.
        """
        grid_size = (self.rows, self.columns)
        band_size = band_size or grid_size
        skips = _NO_SKIPS if is_skipped is None else is_skipped
        end = self.rows * self.pitch
        for start in range(phase, end, 2 * RUN_LENGTH):
            span = _Span(self.origin, self.pitch, start, min(start + 2 * RUN_LENGTH, end), skips)
            room = Run(*np.empty((2, (span.stop - start + 1) // 2), np.int32))
            in_band = in_grid = _list_positions(span, band_size, (0, 0), room, 0)
            if band_size != grid_size:
                in_grid = _list_positions(span, grid_size, band_size, room, in_band)
            if in_grid:
                yield Run(room.positions[:in_grid], room.band_indices[:in_band])


class _Span(NamedTuple):
    """The part of a grid's line that a run takes every other position of."""

    origin: int
    pitch: int
    start: int  # Counted from the origin.
    stop: int
    is_skipped: np.ndarray  # For each position of the line. It is empty if none is skipped.


@kernel
def _list_positions(
    span: _Span, size: tuple[int, int], left_out: tuple[int, int], run: Run, filled: int
) -> int:
    """Add a span's positions to a run that has `filled` of them, and return how many it then has.

    Those that are added lie within `size` of the grid's top left corner, but not within `left_out`.
    """
    origin, pitch, start, stop, is_skipped = span
    for row in range(start // pitch, min((stop - 1) // pitch + 1, size[0])):
        row_start = row * pitch
        first = max(start, row_start + (left_out[1] if row < left_out[0] else 0))
        first += (first - start) & 1
        for index in range(first, min(stop, row_start + size[1]), 2):
            if len(is_skipped) and is_skipped[np.uint64(origin + index)]:
                continue
            run.positions[np.uint64(filled)] = origin + index
            run.band_indices[np.uint64(filled)] = row * size[1] + index - row_start
            filled += 1
    return filled
