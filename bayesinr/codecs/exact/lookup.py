"""Counting small integers, and looking them up in a table.

numpy does both, but first copies the integers as int64, which takes longer than coding them does.
"""

import numpy as np

from bayesinr.kernels.jit import kernel

# Neighbouring samples are often equal, and would each wait for the last one's count to be stored.
# So they take turns among this many sets of counts.
_TURNS = 4


def histogram(numbers: np.ndarray) -> np.ndarray:
    """Return `np.bincount(numbers)`, for a flat array of uint8 or uint16 that is not empty."""
    counts = np.zeros((int(numbers.max()) + 1, _TURNS), np.uint32)
    _count(np.ascontiguousarray(numbers), counts.reshape(-1))
    return np.asarray(counts @ np.ones(_TURNS, np.int64))


def looked_up(table: np.ndarray, numbers: np.ndarray, offset: int = 0) -> np.ndarray:
    """Return the table's entry at each of the flat `numbers + offset`, clamped to its ends."""
    bits = table.view(f"u{table.itemsize}")
    entries = np.empty(len(numbers), bits.dtype)
    _look_up(np.ascontiguousarray(bits), np.ascontiguousarray(numbers), offset, entries)
    return entries.view(table.dtype)


@kernel
def _count(numbers: np.ndarray, counts: np.ndarray) -> None:
    """Add each number to its counts, which are flat (values, `_TURNS`)."""
    for index in range(len(numbers)):
        counts[numbers[index] * _TURNS + index % _TURNS] += 1


@kernel
def _look_up(table: np.ndarray, numbers: np.ndarray, offset: int, entries: np.ndarray) -> None:
    """Set the entries that `looked_up` returns."""
    last = len(table) - 1
    for index in range(len(numbers)):
        entries[index] = table[np.uint64(min(max(numbers[index] + offset, 0), last))]
