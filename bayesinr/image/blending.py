"""Joining tiles that overlap, with a linear fade across each overlap.

Along one axis, a tile has up to three *zones*: where it fades in over the tile before it, where it
is alone, and where it fades out under the next. The weights of a pixel's tiles along one axis are
whole numbers that add up to twice the overlap.
"""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np


class _Zone(NamedTuple):
    """A stretch of a tile along one axis."""

    in_picture: slice
    in_tile: slice
    weights: np.ndarray  # One for each pixel, or a single one where the tile is alone.


class Blend:
    """A picture of (height, width, channels) that is put together from overlapping tiles.

    The sums are whole numbers, so the order of the tiles does not matter.
    """

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, overlap: int) -> None:
        """Start a black picture, whose neighbouring tiles will share `overlap` pixels."""
        self.overlap = overlap
        self._full_weight = 2 * overlap
        self._pixels = np.zeros(shape, dtype)
        # The weighted sums of each rectangle that tiles share, by its top, bottom, left and right.
        self._sums = dict[tuple[int, int, int, int], np.ndarray]()

    def add(self, box: tuple[slice, ...], tile: np.ndarray) -> None:
        """Add a tile of (rows, columns, channels) that covers these rows and columns."""
        height, width = self._pixels.shape[:2]
        for down, across in product(self._zones(box[0], height), self._zones(box[1], width)):
            samples = tile[down.in_tile, across.in_tile]
            rows = down.in_picture
            columns = across.in_picture
            if down.weights[0] == across.weights[0] == self._full_weight:
                self._pixels[rows, columns] = samples
            else:
                rectangle = (rows.start, rows.stop, columns.start, columns.stop)
                weights = down.weights[:, None] * across.weights
                self._sums[rectangle] = samples * weights[..., None] + self._sums.get(rectangle, 0)

    def pixels(self) -> np.ndarray:
        """Return the picture, in which each shared pixel is its tiles' rounded weighted mean."""
        total_weight = self._full_weight**2
        for (top, bottom, left, right), sums in self._sums.items():
            self._pixels[top:bottom, left:right] = (sums + total_weight // 2) // total_weight
        return self._pixels

    def _zones(self, span: slice, length: int) -> Iterator[_Zone]:
        """Yield the zones of a tile that covers `span` of an axis of `length` pixels."""

        def zone(start: int, stop: int, weights: np.ndarray) -> _Zone:
            """Return the zone between two places of the picture."""
            return _Zone(slice(start, stop), slice(start - span.start, stop - span.start), weights)

        rising = 2 * np.arange(self.overlap, dtype=np.int32) + 1
        alone_from = span.start + self.overlap if span.start > 0 else span.start
        alone_to = span.stop - self.overlap if span.stop < length else span.stop
        if span.start < alone_from:
            yield zone(span.start, alone_from, rising)
        yield zone(alone_from, alone_to, np.array([self._full_weight], np.int32))
        if alone_to < span.stop:
            yield zone(alone_to, span.stop, self._full_weight - rising)
