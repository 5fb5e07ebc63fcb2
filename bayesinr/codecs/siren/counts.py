"""Coding how many 16-bit blocks each tile of a `siren` payload has.

The *counts* are a grid of (rows, columns). Each is range coded as its *length* in bits, in unary,
and then its bits below the top one. The probabilities of the unary bits adapt as they go, and
depend on the neighbours' counts. `docs/format.md` specifies this.
"""

from collections import defaultdict

import numpy as np

from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.errors import damaged

_LEAST_PROBABILITY = 64  # As a share of `CERTAIN`, for either value of a unary bit.


def pack_counts(counts: np.ndarray, most: int) -> bytes:
    """Return the coded counts, of which none is over `most`. A lone tile needs no bytes."""
    if counts.size == 1:
        return b""
    coder = RangeCoder()
    _code_counts(coder, counts.copy(), most)
    return coder.written()


def unpack_counts(data: bytes, grid: tuple[int, int], most: int, total: int) -> np.ndarray:
    """Return the counts of a grid of tiles, which must add up to `total` and stay within `most`."""
    if grid == (1, 1) and not data:
        counts = np.full(grid, total)
    else:
        coder = RangeCoder(data)
        counts = np.zeros(grid, np.int64)
        _code_counts(coder, counts, most)
        coder.expect_end()
    if counts.sum() != total or counts.max() > most:
        raise damaged("its blocks do not match their counts")
    return counts


def _code_counts(coder: RangeCoder, counts: np.ndarray, most: int) -> None:
    """Write the counts, or read them into `counts`, whichever the coder does.

    Each call of the coder takes the bit to write, which a reader ignores, and returns the true bit.
    """
    tallies: dict[tuple[int, int], list[int]] = defaultdict(lambda: [1, 1])
    for (row, column), count in np.ndenumerate(counts):
        expected_length = _neighbours_mean(counts, row, column).bit_length()
        length = 0
        while length < most.bit_length():
            context = (min(max(length - expected_length, -3), 2), min(length, 1))
            is_longer = int(count).bit_length() > length
            if not coder.tallied(is_longer, tallies[context], _LEAST_PROBABILITY):
                break
            length += 1
        value = min(length, 1)  # This is the top bit, which the length implies.
        for position in reversed(range(length - 1)):
            bit = bool(count >> position & 1)
            value = 2 * value + coder.code_bit(bit, CERTAIN // 2)
        counts[row, column] = value
        coder.check()


def _neighbours_mean(counts: np.ndarray, row: int, column: int) -> int:
    """Return the mean of the counts to the left and above, rounded down, or 0 if there are none."""
    neighbours = []
    if column > 0:
        neighbours.append(int(counts[row, column - 1]))
    if row > 0:
        neighbours.append(int(counts[row - 1, column]))
    return sum(neighbours) // max(len(neighbours), 1)
