"""Packing *remainders*: the low bits of wide samples. They are noise, so they are not compressed.

Each number has its own width in bits. They follow one another with no gaps, the lowest bit first.
"""

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.kernels.jit import kernel


def pack_remainders(numbers: np.ndarray, widths: np.ndarray) -> bytes:
    """Return the lowest `widths` bits of each number, padded at the end to a whole byte."""
    data = np.zeros(_byte_count(widths), np.uint8)
    _copy_bits(numbers.astype(np.int64), widths.astype(np.uint8), data, False)
    return data.tobytes()


def read_remainders(cursor: Cursor, widths: np.ndarray) -> np.ndarray:
    """Read numbers of these widths at the cursor, and return them as int64."""
    data = np.frombuffer(cursor.take(_byte_count(widths)), np.uint8).copy()
    numbers = np.zeros(len(widths), np.int64)
    _copy_bits(numbers, widths.astype(np.uint8), data, True)
    return numbers


def _byte_count(widths: np.ndarray) -> int:
    """Return how many bytes numbers of these widths fill."""
    return (int(widths.sum(dtype=np.int64)) + 7) // 8


@kernel
def _copy_bits(numbers: np.ndarray, widths: np.ndarray, data: np.ndarray, is_reading: bool) -> None:
    """Copy bits from `numbers` to `data`, or back if `is_reading`. The target starts as zeros."""
    position = 0
    for index in range(len(numbers)):
        width = widths[index] + 0  # The sum makes it an int64.
        done = 0
        while done < width:
            byte = position >> 3
            offset = position & 7
            count = min(8 - offset, width - done)
            mask = (1 << count) - 1
            if is_reading:
                numbers[index] |= ((np.int64(data[byte]) >> offset) & mask) << done
            else:
                data[byte] |= ((numbers[index] >> done) & mask) << offset
            done += count
            position += count
