"""Floats as whole numbers: by their place on a grid, or by their sign, exponent and first bits.

All arithmetic is float64, in lone IEEE operations, so every machine agrees.
"""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.codecs.exact import remainders
from bayesinr.codecs.exact.shuffled import little
from bayesinr.errors import damaged

_LARGEST_INDEX = 2.0**53
_TRIED_VALUES, _FITTING_SHARE = 512, 0.97
_CELLS_PER_STEP = 32  # Across the usual difference between neighbours.
_MOST_KEPT_BITS = 40


def bits_of(values: np.ndarray) -> np.ndarray:
    return values.view(f"u{values.itemsize}")


def some_of(values: np.ndarray, count: int = 4096) -> np.ndarray:
    return values[:: len(values) // count | 1]


class Grid(NamedTuple):
    """A value is `index * step / divisor`, held within `ends`. Under a bound, integers have one."""

    step: float
    divisor: float
    ends: np.ndarray  # The least and the most, in the samples' type.

    def indices(self, values: np.ndarray) -> np.ndarray:
        scaled = values.astype(np.float64) * self.divisor / self.step
        return np.floor(scaled + 0.5).clip(-_LARGEST_INDEX, _LARGEST_INDEX).astype(np.int64)

    def values(self, indices: np.ndarray) -> np.ndarray:
        return (indices * float(self.step) / self.divisor).clip(*self.ends).astype(self.ends.dtype)

    def pack(self) -> bytes:
        return struct.pack("<dd", self.step, self.divisor) + little(self.ends).tobytes()

    @classmethod
    def take(cls, cursor: Cursor, dtype: np.dtype) -> "Grid":
        step, divisor = struct.unpack("<dd", cursor.take(16))
        ends = np.frombuffer(cursor.take(2 * dtype.itemsize), dtype.newbyteorder("<"))
        if not (0 < step < math.inf and 0 < divisor < math.inf and np.isfinite(ends).all()):
            raise damaged("its grid of values is impossible")
        return cls(step, divisor, ends.astype(dtype))


def _likely_grids(tried: np.ndarray) -> Iterator[tuple[float, float]]:
    """Whole numbers, decimals as either operation makes them, and counts over a full scale."""
    yield 1, 1
    for divisor in sorted([10, 100, 255, 1000, 1023, 4095, 10**4, 65535, 10**5, 10**6]):
        yield from ((1, divisor), (float(tried.dtype.type(1 / divisor)), 1))
    if len(distinct := np.unique(tried).astype(np.float64)) > 1:
        yield 2.0 ** (math.frexp(np.diff(distinct).min())[1] - 1), 1
        yield float(np.abs(distinct[distinct != 0]).min()), 1


def grid_of(values: np.ndarray) -> Grid | None:
    """One that nearly all these finite floats lie on exactly, and that is coarser than they are."""
    tried, ends = some_of(values, _TRIED_VALUES), np.array([values.min(), values.max()])
    if not len(tried := tried[tried != 0]):
        return None
    finest = 2 * float(np.median(np.spacing(np.abs(tried)).astype(np.float64)))
    for grid in (Grid(*x, ends) for x in _likely_grids(tried) if finest < x[0] / x[1] < math.inf):
        if (grid.values(grid.indices(tried)) == tried).mean() >= _FITTING_SHARE:
            return grid
    return None


class Cells(NamedTuple):
    """A float's cell is that float cut down to `kept` bits after its first.

    Below the exponent `floor`, cells stay as wide as they are there, as a small float's do. So
    values that cross zero stay near each other.
    """

    dtype: np.dtype
    floor: int  # Biased, as in a float's own bits.
    kept: int
    zeros: int  # The lowest bits, which are 0 in every value.

    @classmethod
    def of(cls, values: np.ndarray) -> "Cells":
        digits, dtype = np.finfo(values.dtype).nmant, values.dtype
        used = int(np.bitwise_or.reduce(bits_of(values))) | 1 << digits
        zeros, top = (used & -used).bit_length() - 1, 2 ** np.finfo(dtype).nexp - 2
        sizes, steps = some_of(np.abs(values)), np.abs(some_of(values[1:]) - some_of(values[:-1]))
        size, step = (np.sort(x)[(len(x) + (x == 0).sum()) // 2 :][:1] for x in (sizes, steps))
        floor, fine = (int(bits_of(x).sum()) >> digits for x in (size, step))
        kept = floor + 1 - fine + _CELLS_PER_STEP.bit_length() - 1
        kept = min(max(kept, 0), digits - zeros, _MOST_KEPT_BITS)
        return cls(dtype, min(max(floor + 1, kept + 1), top), kept, zeros)

    @property
    def _digits(self) -> int:
        return int(np.finfo(self.dtype).nmant)

    @property
    def _exponent(self) -> int:
        """Of the narrowest cells' width."""
        return self.floor + int(np.finfo(self.dtype).minexp) - 1 - self.kept

    def _starts(self, cells: np.ndarray) -> np.ndarray:
        """The bits of each one's least magnitude."""
        small = np.ldexp(np.minimum(cells, 1 << self.kept).astype(np.float64), self._exponent)
        past = np.maximum(cells - (1 << self.kept), 0) << self._digits - self.kept
        return bits_of(small.astype(self.dtype)).astype(np.int64) + past

    def _places(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each number's start, and the bits that place a value in its cell."""
        cells = np.maximum(np.abs(numbers) - 1, 0)
        # In a small cell: the binades that it spans share its start's first bits.
        below = np.frexp(np.minimum(cells, 1 << self.kept).astype(np.float64))[1]
        widths = self._digits + 1 - below - self.zeros
        widths[cells == 0] = 8 * self.dtype.itemsize - 1 - self.zeros
        return self._starts(cells), np.where(numbers == 0, 0, widths)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, bytes]:
        """Numbers in the values' order, with 0 for +0.0, and all the rest."""
        sizes = np.abs(values)
        bits, edge = bits_of(sizes).astype(np.int64), self.floor << self._digits
        small = np.ldexp(np.where(bits < edge, sizes, 0).astype(np.float64), -self._exponent)
        large = (1 << self.kept) + (bits - edge >> self._digits - self.kept)
        cells = np.where(bits < edge, small.astype(np.int64), large)
        numbers = np.where(np.signbit(values), -1 - cells, (1 + cells) * (bits > 0))
        starts, widths = self._places(numbers)
        return numbers, varints(*self[1:]) + remainders.packed(bits - starts >> self.zeros, widths)

    @classmethod
    def joined(cls, numbers: np.ndarray, cursor: Cursor, dtype: np.dtype) -> np.ndarray:
        cells, info = cls(dtype, *(cursor.varint() for _ in range(3))), np.finfo(dtype)
        if cells.kept + cells.zeros > info.nmant or not cells.kept < cells.floor < 2**info.nexp - 1:
            raise damaged("its cells of values are impossible")
        starts, widths = cells._places(numbers)
        bits = starts + (remainders.take(cursor, widths) << cells.zeros)
        bits |= (numbers < 0).astype(np.int64) << 8 * dtype.itemsize - 1
        return bits.astype(f"u{dtype.itemsize}").view(dtype)
