"""Counting samples of one or two bytes by their values, and looking numbers up in a table.

numpy does both, but first copies the numbers as int64, which takes longer than coding them does.
Such samples have few distinct values, so most of a mapping's work can be done on those alone.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.kernels.jit import kernel

# Neighbouring samples are often equal, and would each wait for the last one's count to be stored.
# So they take turns among this many sets of counts.
_TURNS = 4


class Census(NamedTuple):
    """The distinct values of a flat array of integers of one or two bytes."""

    samples: np.ndarray
    values: np.ndarray  # They are in rising order, and of the samples' type.
    counts: np.ndarray

    @classmethod
    def of(cls, samples: np.ndarray, *, runs_count_once: bool = False) -> "Census":
        """Count some samples, of which there is at least one.

        With `runs_count_once`, only those that differ from the one before are counted, so a value
        may have a count of 0.
        """
        least = int(samples.min())
        tallies = np.zeros((_TURNS, int(samples.max()) - least + 1), np.uint32)
        _count(np.ascontiguousarray(samples), least, runs_count_once, tallies)
        counts = tallies.sum(0, dtype=np.int64)
        occurs = counts > 0
        occurs[int(samples[0]) - least] = True
        values = (np.flatnonzero(occurs) + least).astype(samples.dtype)
        return cls(samples, values, counts[occurs])

    def spread(self, entries: np.ndarray) -> np.ndarray:
        """Return, for each sample, the entry that belongs to its value."""
        least = int(self.values[0])
        table = np.zeros(int(self.values[-1]) - least + 1, entries.dtype)
        table[self.values.astype(np.int64) - least] = entries
        return looked_up(table, self.samples, -least)


def has_census(samples: np.ndarray) -> bool:
    """Return whether these samples are of a type that `Census` can count."""
    return samples.dtype.kind in "iu" and samples.itemsize <= 2


def looked_up(table: np.ndarray, numbers: np.ndarray, offset: int = 0) -> np.ndarray:
    """Return the table's entry at each of the flat `numbers + offset`, clamped to its ends."""
    bits = table.view(f"u{table.itemsize}")
    entries = np.empty(len(numbers), bits.dtype)
    _look_up(np.ascontiguousarray(bits), np.ascontiguousarray(numbers), offset, entries)
    return entries.view(table.dtype)


@kernel
def _count(samples: np.ndarray, least: int, runs_count_once: bool, tallies: np.ndarray) -> None:
    """Add each sample to the (`_TURNS`, values from `least`) tallies."""
    if runs_count_once:
        for index in range(1, len(samples)):
            differs = samples[index] != samples[index - 1]
            tallies[index % _TURNS, np.uint64(samples[index] - least)] += differs
    else:
        for index in range(len(samples)):
            tallies[index % _TURNS, np.uint64(samples[index] - least)] += 1


@kernel
def _look_up(table: np.ndarray, numbers: np.ndarray, offset: int, entries: np.ndarray) -> None:
    """Set the entries that `looked_up` returns."""
    last = len(table) - 1
    for index in range(len(numbers)):
        entries[index] = table[np.uint64(min(max(numbers[index] + offset, 0), last))]
