"""Joining tiles that overlap, with a linear fade across each overlap."""

from collections.abc import Iterator
from itertools import product

import numpy as np

_Zone = tuple[slice, np.ndarray]  # Along one axis of the picture, with a tile's weights there.


class Blend:
    """The sums are whole numbers, so the order of the tiles does not matter."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, overlap: int) -> None:
        self._pixels, self.overlap = np.zeros(shape, dtype), overlap
        self._sums = dict[tuple[int, int, int, int], np.ndarray]()

    def _zones(self, span: slice, length: int) -> Iterator[_Zone]:
        ramp, whole = 2 * np.arange(self.overlap, dtype=np.int32) + 1, 2 * self.overlap
        start = span.start + self.overlap * (span.start > 0)
        stop = span.stop - self.overlap * (span.stop < length)
        if span.start < start:
            yield slice(span.start, start), ramp
        yield slice(start, stop), np.array([whole], np.int32)
        if stop < span.stop:
            yield slice(stop, span.stop), whole - ramp

    def add(self, box: tuple[slice, ...], tile: np.ndarray) -> None:
        zones = map(self._zones, box, self._pixels.shape)
        for (rows, down), (columns, across) in product(*zones):
            own = tile[rows.start - box[0].start :, columns.start - box[1].start :]
            own = own[: rows.stop - rows.start, : columns.stop - columns.start]
            if down[0] == across[0] == 2 * self.overlap:
                self._pixels[rows, columns] = own
            else:
                zone = rows.start, rows.stop, columns.start, columns.stop
                weighed = own * (down[:, None] * across)[..., None]
                self._sums[zone] = weighed + self._sums.get(zone, 0)

    def pixels(self) -> np.ndarray:
        whole = (2 * self.overlap) ** 2
        for (top, bottom, left, right), sums in self._sums.items():
            self._pixels[top:bottom, left:right] = (sums + whole // 2) // whole
        return self._pixels
