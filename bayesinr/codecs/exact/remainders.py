"""The low bits of wide samples. They are noise, so they are stored as they are."""

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.kernels.compiling import kernel


@kernel
def _move_bits(numbers: np.ndarray, widths: np.ndarray, data: np.ndarray, reading: bool) -> None:
    position = 0
    for place in range(len(numbers)):
        done, width = 0, widths[place] + 0
        while done < width:
            offset = position & 7
            count = min(8 - offset, width - done)
            if reading:
                numbers[place] |= (
                    np.int64(data[position >> 3]) >> offset & (1 << count) - 1
                ) << done
            else:
                data[position >> 3] |= (numbers[place] >> done & (1 << count) - 1) << offset
            done, position = done + count, position + count


def _size(widths: np.ndarray) -> int:
    return (int(widths.sum(dtype=np.int64)) + 7) // 8


def packed(numbers: np.ndarray, widths: np.ndarray) -> bytes:
    """The lowest `widths` bits of each number, the lowest first."""
    data = np.zeros(_size(widths), np.uint8)
    _move_bits(numbers.astype(np.int64), widths.astype(np.uint8), data, False)
    return data.tobytes()


def take(cursor: Cursor, widths: np.ndarray) -> np.ndarray:
    data, numbers = (
        np.frombuffer(cursor.take(_size(widths)), np.uint8),
        np.zeros(len(widths), np.int64),
    )
    _move_bits(numbers, widths.astype(np.uint8), data.copy(), True)
    return numbers
