"""Packing *remainders*: the low bits of wide samples. They are noise, so they are not compressed.

Each number has its own width in bits. They follow one another with no gaps, the lowest bit first.
"""

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.kernels.jit import kernel

_WORD_BITS = 64


def pack_remainders(numbers: np.ndarray, widths: np.ndarray) -> bytes:
    """Return the lowest `widths` bits of each number, padded at the end to a whole byte."""
    byte_count = _byte_count(widths)
    words = np.zeros(byte_count // 8 + 2, "<u8")
    _write_bits(numbers.astype(np.uint64), widths.astype(np.uint8), words)
    return words.tobytes()[:byte_count]


def read_remainders(cursor: Cursor, widths: np.ndarray) -> np.ndarray:
    """Read numbers of these widths at the cursor, and return them as int64."""
    data = cursor.take(_byte_count(widths))
    words = np.frombuffer(data + bytes(16 - len(data) % 8), "<u8")
    numbers = np.empty(len(widths), np.uint64)
    _read_bits(words, widths.astype(np.uint8), numbers)
    return numbers.view(np.int64)


def _byte_count(widths: np.ndarray) -> int:
    """Return how many bytes numbers of these widths fill. Each width is below 64."""
    return (int(widths.sum(dtype=np.int64)) + 7) // 8


# A number may lie across two words. Its part in the second is shifted in two steps, since a shift
# by a whole word is undefined.


@kernel
def _write_bits(numbers: np.ndarray, widths: np.ndarray, words: np.ndarray) -> None:
    """Put the numbers' low bits into words that start as zeros, and have one to spare."""
    one = np.uint64(1)
    position = 0
    for index in range(len(numbers)):
        bits = numbers[index] & ((one << widths[index]) - one)
        word, offset = divmod(position, _WORD_BITS)
        words[word] |= bits << np.uint64(offset)
        words[word + 1] = bits >> one >> np.uint64(_WORD_BITS - 1 - offset)
        position += widths[index]


@kernel
def _read_bits(words: np.ndarray, widths: np.ndarray, numbers: np.ndarray) -> None:
    """Set the numbers from words that have one to spare."""
    one = np.uint64(1)
    position = 0
    for index in range(len(numbers)):
        word, offset = divmod(position, _WORD_BITS)
        lower = words[word] >> np.uint64(offset)
        upper = words[word + 1] << one << np.uint64(_WORD_BITS - 1 - offset)
        numbers[index] = (lower | upper) & ((one << widths[index]) - one)
        position += widths[index]
