"""Relative entropy coding with a trellis: how a stream of bits stands for a network's weights.

The weights are *whitened*: each is measured from its prior's mean, in its prior's standard
deviations. They are taken in a shuffled order. Each one shifts a few bits of the stream into a
*state*, which is the latest 10 to 20 bits, and takes its value from a fixed table at that state.
The number of those bits is the weight's *shift*. So candidates overlap, and `viterbi` can find the
best of all 2**bits. The bit-shift trellis is QTIP's (Tseng et al., 2024).

A weight that is due more bits than a shift may have is first placed in a *cell*: one of many
intervals that are equally likely under a logistic distribution. The table then moves it within its
cell. The cells' bits come after all the shifts'.

A *stream* is an array of uint8 with one bit in each. docs/format.md defines it all exactly.
"""

from enum import IntEnum
from functools import cache
from statistics import NormalDist

import numpy as np

from bayesinr.entropy.blocks import BLOCK_BITS, INDEX_TYPE, Blocks, scramble, shuffled

STATE_BITS = range(10, 21)  # The lengths that a state may have.
MOST_SHIFT = 6
# Each weight reads the table from its own random offset, so that no two have the same candidates.
OFFSET_BITS = 12
CELL_SPREAD = 0.25  # A table value of 1 moves a weight by this share of its cell.
_SHIFT_IN_CELL = 3  # The shift of a weight that has a cell.
_MOST_CELL_BITS = 32
_CELL_MARGIN = 1 / 32  # In cells. It keeps a weight in the first or the last cell finite.
_QUANTILE_BITS = 14  # The table takes its values from 2**14 quantiles.
_OFFSET_COUNTER = 1 << 30  # The offsets hash counters from here, far from those of other uses.


class Tails(IntEnum):
    """The kind of table: for Gaussian weights, or for those whose variance is known roughly."""

    LIGHT = 0
    HEAVY = 1


# A value is g * (a + b * g**2), for a normal quantile g. These are (a, b) for each shift from 0.
_WARPS = {
    Tails.LIGHT: [(1, 0), (1, 0), (1.05, 0), (1.08, 0), (1.1, 0), (1.1, 0.01), (1.12, 0.02)],
    Tails.HEAVY: [(0.92, 0.05), (0.92, 0.05), (0.95, 0.05), (1, 0.05), *[(1.05, 0.04)] * 3],
}


@cache
def _normal_quantiles() -> np.ndarray:
    """Return evenly spaced quantiles of the standard normal distribution, in rising order."""
    count = 1 << _QUANTILE_BITS
    inverse_cdf = NormalDist().inv_cdf
    lower_half = np.array([inverse_cdf((k + 0.5) / count) for k in range(count // 2)])
    return np.concatenate([lower_half, -lower_half[::-1]])


@cache
def _warped_quantiles(tails: Tails) -> np.ndarray:
    """Return the values that the table picks from, as (shift, quantile) in float32."""
    normal = _normal_quantiles()
    return np.array([normal * (a + b * normal**2) for a, b in _WARPS[tails]], np.float32)


def table(tails: Tails, shift: np.ndarray | int, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Return the table's values at some states, each split into its `shift` new bits and the old.

    The old bits pick a quantile by chance, and the new ones go on from it in equal strides. So
    every state leads to values all over the prior, which a table of chance values would not.
    """
    position = ((new << (32 - shift)) + scramble(old)) & 0xFFFFFFFF
    return _warped_quantiles(tails)[shift, position >> (32 - _QUANTILE_BITS)]


def _read_numbers(stream: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
    """Return the numbers of `lengths` bits at `starts` in a stream. The first bit is the lowest."""
    packed = np.concatenate([np.packbits(stream, bitorder="little"), np.zeros(8, np.uint8)])
    # This view has an int64 that starts at every byte.
    words = np.ndarray(len(packed) - 7, "<i8", packed, strides=1)
    return (words[starts >> 3] >> (starts & 7)) & ((1 << lengths) - 1)


class Message:
    """The layout of a stream: which of its bits belong to which weight.

    A *place* is a weight's position in the shuffled order, which all these arrays are in.

    Attributes:
        order: The weight at each place.
        head: The number of bits that enter the state before the first weight's.
        shifts: Each place's shift.
        ends: Where in the stream each place's shift ends.
        offsets: What each place adds to its state's old bits, before it reads the table.
        celled: The places that have a cell.
        cell_starts: Where in the stream each of those cells' numbers starts.
        cell_bits: The length of each of those numbers.
    """

    def __init__(
        self, shares: np.ndarray, bits: int, state_bits: int, tails: Tails = Tails.LIGHT
    ) -> None:
        """Share `bits` among weights by `shares`: their expected KL, as integers in any unit."""
        self.bits = bits
        self.state_bits = state_bits
        self.tails = tails
        self.order = shuffled(len(shares))
        # The last bits steer few weights, so all the weights get theirs a little early.
        self.head = min(state_bits * 3 // 5, bits // 8)
        running_kl = np.cumsum(shares[self.order], dtype=np.int64)
        bits_each = np.diff(running_kl * (bits - self.head) // running_kl[-1], prepend=0)
        has_cell = bits_each > MOST_SHIFT

        self.shifts = np.where(has_cell, _SHIFT_IN_CELL, bits_each)
        self.ends = self.head + np.cumsum(self.shifts)
        hashes = scramble(_OFFSET_COUNTER + np.arange(len(shares)))
        self.offsets = hashes >> (32 - OFFSET_BITS + self.shifts)

        self.celled = np.flatnonzero(has_cell)
        spare_bits = bits_each[self.celled] - _SHIFT_IN_CELL
        self.cell_starts = self.ends[-1] + np.cumsum(spare_bits) - spare_bits
        self.cell_bits = np.minimum(spare_bits, _MOST_CELL_BITS)

    def whitened(self, stream: np.ndarray) -> np.ndarray:
        """Return the whitened weights that a stream stands for, unshuffled. No bits give zeros."""
        values = np.zeros(len(self.order))
        if not self.bits:
            return values
        padded = np.concatenate([np.zeros(self.state_bits, np.uint8), stream])
        states = _read_numbers(padded, self.ends, self.state_bits)
        old_bits = self.state_bits - self.shifts
        old = (states & ((1 << old_bits) - 1)) + self.offsets
        values[self.order] = table(self.tails, self.shifts, states >> old_bits, old)
        if len(self.celled):
            weights = self.order[self.celled]
            cell_count = 2.0**self.cell_bits
            cell = _read_numbers(stream, self.cell_starts, self.cell_bits)
            position = cell + 0.5 + CELL_SPREAD * values[weights]
            position = position.clip(_CELL_MARGIN, cell_count - _CELL_MARGIN)
            values[weights] = np.log(position / (cell_count - position))
        return values


def whitened_of(
    shares: np.ndarray, state_bits: int, counts: np.ndarray, data: np.ndarray
) -> np.ndarray:
    """Return several tiles' whitened weights, as (tiles, weights), from their bytes end to end.

    `counts` is each tile's length, in units of `BLOCK_BITS`. Each tile is one message, or if
    `state_bits` is 0, that many independent blocks.
    """
    if not state_bits:
        return Blocks(shares, counts).whitened(data.view(INDEX_TYPE))
    lengths = BLOCK_BITS * counts.astype(np.int64)
    messages = {bits: Message(shares, bits, state_bits) for bits in set(lengths.tolist())}
    streams = np.split(np.unpackbits(data), lengths.cumsum()[:-1])
    return np.array([messages[len(stream)].whitened(stream) for stream in streams], np.float32)
