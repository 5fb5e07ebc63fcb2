"""How many blocks each tile has, range coded with probabilities that adapt as they go."""

from collections import defaultdict

import numpy as np

from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.errors import damaged

_LEAST_CHANCE = 64


def _code(coder: RangeCoder, counts: np.ndarray, most: int) -> np.ndarray:
    """A count is its number of bits, in unary, and then the bits below its top one."""
    tallies: dict[tuple[int, int], list[int]] = defaultdict(lambda: [1, 1])
    for (row, column), count in np.ndenumerate(counts):
        left, above = counts[row, max(column - 1, 0)], counts[max(row - 1, 0), column]
        near = [int(left)] * (column > 0) + [int(above)] * (row > 0)
        expected, length = (sum(near) // max(len(near), 1)).bit_length(), 0
        while length < most.bit_length():
            tally = tallies[min(max(length - expected, -3), 2), min(length, 1)]
            if not coder.tallied(int(count).bit_length() > length, tally, _LEAST_CHANCE):
                break
            length += 1
        value = min(length, 1)
        for bit in reversed(range(length - 1)):
            value = 2 * value + coder.code_bit(bool(count >> bit & 1), CERTAIN // 2)
        counts[row, column] = value
        coder.check()
    return counts


def pack_counts(counts: np.ndarray, most: int) -> bytes:
    """`counts` is (rows, columns), and none is over `most`."""
    if counts.size == 1:
        return b""
    coder = RangeCoder()
    _code(coder, counts.copy(), most)
    return coder.written()


def unpack_counts(data: bytes, grid: tuple[int, int], most: int, total: int) -> np.ndarray:
    if grid == (1, 1) and not data:
        counts = np.full(grid, total)
    else:
        coder = RangeCoder(data)
        counts = _code(coder, np.zeros(grid, np.int64), most)
        coder.expect_end()
    if counts.sum() != total or counts.max() > most:
        raise damaged("its blocks do not match their counts")
    return counts
