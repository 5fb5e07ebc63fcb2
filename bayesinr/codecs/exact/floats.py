"""Two ways to turn floats into whole numbers, which a predictor can code.

Many floats were once counts or decimals, and lie on a `Grid` of evenly spaced values. Any others
are cut into `Cells` by their sign, exponent and first bits, and their last bits are stored as they
are. All arithmetic is float64, in lone IEEE operations, so every machine agrees.
"""

import math
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.codecs.exact.byte_planes import little_endian
from bayesinr.codecs.exact.lookup import looked_up
from bayesinr.codecs.exact.remainders import pack_remainders, read_remainders
from bayesinr.errors import damaged

_LARGEST_INDEX = 2.0**53  # Beyond this, float64 cannot tell neighbouring indices apart.
_TRIED_VALUES = 512  # A grid is tried on about so many values.
_FITTING_SHARE = 0.97  # So many of those must lie on it. The rest can be listed as exceptions.
# Floats are often decimals, or counts over the full scale of 8, 10, 12 or 16 bits.
_COMMON_DIVISORS = (10, 100, 255, 1000, 1023, 4095, 10**4, 65535, 10**5, 10**6)
# The usual difference between neighbours spans about 2**5 cells. Finer bits are noise.
_DIFFERENCE_BITS = 5
_MOST_KEPT_BITS = 40  # With a float64's exponent and sign, a cell's number still fits in an int64.


def bits_of(values: np.ndarray) -> np.ndarray:
    """Return a view of the values' bit patterns, as unsigned integers of the same width."""
    return values.view(f"u{values.itemsize}")


def subsample(values: np.ndarray, count: int = 4096) -> np.ndarray:
    """Return about `count` of a flat array's values, at an odd stride so as to vary the column."""
    return values[:: (len(values) // count) | 1]


class Grid(NamedTuple):
    """Evenly spaced values, `index * step / divisor`. Under a bound, integers are put on one too.

    Multiplying by 0.1 and dividing by 10 round differently, so a grid can do either.
    """

    step: float
    divisor: float
    ends: np.ndarray  # Values are clamped to these two, which are in the samples' type.

    @property
    def spacing(self) -> float:
        """Return the distance between neighbouring values."""
        return self.step / self.divisor

    def indices(self, values: np.ndarray) -> np.ndarray:
        """Return the index of the nearest point to each value, as int64."""
        scaled = values.astype(np.float64) * self.divisor / self.step
        return np.floor(scaled + 0.5).clip(-_LARGEST_INDEX, _LARGEST_INDEX).astype(np.int64)

    def values(self, indices: np.ndarray) -> np.ndarray:
        """Return the value at each index, in the samples' type."""
        return (indices * float(self.step) / self.divisor).clip(*self.ends).astype(self.ends.dtype)

    def pack(self) -> bytes:
        """Return the grid as a file holds it."""
        return struct.pack("<dd", self.step, self.divisor) + little_endian(self.ends).tobytes()

    @classmethod
    def read(cls, cursor: Cursor, dtype: np.dtype) -> "Grid":
        """Read a grid for samples of this type at the cursor, or raise a `FormatError`."""
        step, divisor = struct.unpack("<dd", cursor.take(16))
        ends = np.frombuffer(cursor.take(2 * dtype.itemsize), dtype.newbyteorder("<"))
        if not (0 < step < math.inf and 0 < divisor < math.inf and np.isfinite(ends).all()):
            raise damaged("its grid of values is impossible")
        return cls(step, divisor, ends.astype(dtype))


def find_grid(values: np.ndarray) -> Grid | None:
    """Return a grid that nearly all these finite floats lie on exactly, if a likely one does.

    It must be coarser than the floats' own precision, or it would gain nothing.
    """
    tried = subsample(values, _TRIED_VALUES)
    tried = tried[tried != 0]
    if not len(tried):
        return None
    ends = np.array([values.min(), values.max()])
    finest = 2 * float(np.median(np.spacing(np.abs(tried)).astype(np.float64)))
    for step, divisor in _likely_spacings(tried):
        grid = Grid(step, divisor, ends)
        if not finest < grid.spacing < math.inf:
            continue
        if (grid.values(grid.indices(tried)) == tried).mean() >= _FITTING_SHARE:
            return grid
    return None


def _likely_spacings(values: np.ndarray) -> Iterator[tuple[float, float]]:
    """Yield the step and the divisor of each grid that these nonzero floats may well lie on."""
    yield 1, 1
    for divisor in _COMMON_DIVISORS:
        yield 1, divisor
        yield float(values.dtype.type(1 / divisor)), 1
    distinct = np.unique(values).astype(np.float64)
    if len(distinct) > 1:
        _, exponent = math.frexp(np.diff(distinct).min())
        yield 2.0 ** (exponent - 1), 1  # It is the power of two at or below the least gap.
        yield float(np.abs(distinct[distinct != 0]).min()), 1


class Cells(NamedTuple):
    """A division of the floats into cells, each of which is a float cut down to its first bits.

    Below the exponent `floor`, cells stay as wide as they are there, much as denormals do. So
    values that cross zero have numbers near each other. A value's *number* is 0 for +0.0, and
    otherwise its cell, counted from 1, with its sign. Its *remainder* places it within the cell.
    """

    dtype: np.dtype
    floor: int  # It is biased, as the exponent in a float's own bits is.
    kept: int  # A cell keeps so many bits of the mantissa.
    zeros: int  # So many of the lowest bits are 0 in every value, and are not stored.

    @classmethod
    def fitted_to(cls, values: np.ndarray) -> "Cells":
        """Return cells that suit these finite floats, which are in the order of their samples."""
        mantissa_bits = np.finfo(values.dtype).nmant
        largest_exponent = 2 ** np.finfo(values.dtype).nexp - 2
        used_bits = int(np.bitwise_or.reduce(bits_of(values))) | (1 << mantissa_bits)
        zeros = (used_bits & -used_bits).bit_length() - 1

        magnitudes = subsample(np.abs(values))
        differences = np.abs(subsample(values[1:]) - subsample(values[:-1]))
        floor = _median_exponent(magnitudes) + 1
        kept = floor - _median_exponent(differences) + _DIFFERENCE_BITS
        kept = min(max(kept, 0), mantissa_bits - zeros, _MOST_KEPT_BITS)
        return cls(values.dtype, min(max(floor, kept + 1), largest_exponent), kept, zeros)

    def pack(self) -> bytes:
        """Return the cells' settings as a file holds them."""
        return varints(self.floor, self.kept, self.zeros)

    @classmethod
    def read(cls, cursor: Cursor, dtype: np.dtype) -> "Cells":
        """Read the settings for floats of this type at the cursor, or raise a `FormatError`."""
        floor = cursor.varint()
        kept = cursor.varint()
        zeros = cursor.varint()
        info = np.finfo(dtype)
        if kept + zeros > info.nmant or not kept < floor < 2**info.nexp - 1:
            raise damaged("its cells of values are impossible")
        return cls(dtype, floor, kept, zeros)

    def split(self, values: np.ndarray) -> tuple[np.ndarray, bytes]:
        """Return the values' numbers, which keep their order, and their packed remainders."""
        magnitudes = np.abs(values)
        bits = bits_of(magnitudes).astype(np.int64)
        floor_bits = self.floor << self._mantissa_bits
        is_small = bits < floor_bits
        small_magnitudes = np.where(is_small, magnitudes, 0).astype(np.float64)
        small_cells = np.ldexp(small_magnitudes, -self._width_exponent).astype(np.int64)
        large_cells = (1 << self.kept) + ((bits - floor_bits) >> (self._mantissa_bits - self.kept))
        cells = np.where(is_small, small_cells, large_cells)
        numbers = np.where(np.signbit(values), -1 - cells, (1 + cells) * (bits > 0))
        starts, widths = self._starts_and_widths(numbers)
        return numbers, pack_remainders((bits - starts) >> self.zeros, widths)

    def join(self, numbers: np.ndarray, cursor: Cursor) -> np.ndarray:
        """Read the remainders of these int64 numbers at the cursor, and return the values."""
        starts, widths = self._starts_and_widths(numbers)
        bits = starts + (read_remainders(cursor, widths) << self.zeros)
        bits |= (numbers < 0).astype(np.int64) << (8 * self.dtype.itemsize - 1)
        return bits.astype(f"u{self.dtype.itemsize}").view(self.dtype)

    @property
    def _mantissa_bits(self) -> int:
        """Return the number of bits in the type's mantissa, without its hidden first one."""
        return int(np.finfo(self.dtype).nmant)

    @property
    def _width_exponent(self) -> int:
        """Return log2 of the width of the cells below `floor`, which are the narrowest."""
        return self.floor + int(np.finfo(self.dtype).minexp) - 1 - self.kept

    def _starts_and_widths(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each number, the bits of its cell's start and its remainder's width."""
        least = int(numbers.min(initial=0))
        greatest = int(numbers.max(initial=0))
        if greatest - least < len(numbers) // 2:  # Each number is then worked out only once.
            starts, widths = self._starts_and_widths(np.arange(least, greatest + 1))
            return looked_up(starts, numbers, -least), looked_up(widths, numbers, -least)
        cells = np.maximum(np.abs(numbers) - 1, 0)
        cells_below_floor = np.minimum(cells, 1 << self.kept).astype(np.float64)
        cells_above_floor = np.maximum(cells - (1 << self.kept), 0)
        small_starts = np.ldexp(cells_below_floor, self._width_exponent).astype(self.dtype)
        starts = bits_of(small_starts).astype(np.int64)
        starts += cells_above_floor << (self._mantissa_bits - self.kept)

        # The nearer a cell is to zero, the fewer of a float's bits its number gives.
        _, known_bits = np.frexp(cells_below_floor)
        widths = self._mantissa_bits + 1 - known_bits - self.zeros
        widths[cells == 0] = 8 * self.dtype.itemsize - 1 - self.zeros  # It has any exponent.
        return starts, np.where(numbers == 0, 0, widths).astype(np.uint8)


def _median_exponent(magnitudes: np.ndarray) -> int:
    """Return the biased exponent of the median of the nonzero magnitudes, or 0 if there is none."""
    middle = (len(magnitudes) + np.count_nonzero(magnitudes == 0)) // 2
    if middle >= len(magnitudes):
        return 0
    return int(bits_of(np.sort(magnitudes))[middle]) >> np.finfo(magnitudes.dtype).nmant
