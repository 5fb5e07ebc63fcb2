"""Relative entropy coding with a trellis: how a stream of bits stands for whitened weights.

Each weight shifts a few bits into a state, and takes its value from a table at that state. So
candidates overlap, and `viterbi` finds the best of all 2**bits. The bit-shift trellis is QTIP's
(Tseng et al., 2024). A stream is an array of uint8 with one bit in each.
"""

from enum import IntEnum
from functools import cache
from statistics import NormalDist

import numpy as np

from bayesinr.entropy.blocks import BLOCK_BITS, INDEX_TYPE, Blocks, scramble, shuffled

STATE_BITS = range(10, 21)
MOST_SHIFT = 6
OFFSET_BITS = 12
# A weight with more bits than a shift may take names a cell, and shifts this many within that.
_SHIFT_IN_CELL, _MOST_CELL_BITS = 3, 32
CELL_SPREAD = 0.25  # The table's unit, in cells.
_QUANTILE_BITS = 14
_OFFSET_COUNTER = 1 << 30


class Tails(IntEnum):
    """Which table: for Gaussian weights, or for those whose variance is only roughly known."""

    LIGHT = 0
    HEAVY = 1


# A value is g * (a + b * g**2), for a normal quantile g. These are (a, b), by shift.
WARPS = {
    Tails.LIGHT: [(1, 0), (1, 0), (1.05, 0), (1.08, 0), (1.1, 0), (1.1, 0.01), (1.12, 0.02)],
    Tails.HEAVY: [(0.92, 0.05), (0.92, 0.05), (0.95, 0.05), (1, 0.05), *[(1.05, 0.04)] * 3],
}


@cache
def _normal_quantiles() -> np.ndarray:
    count, inverse = 1 << _QUANTILE_BITS, NormalDist().inv_cdf
    lower = np.array([inverse((k + 0.5) / count) for k in range(count // 2)])
    return np.concatenate([lower, -lower[::-1]])


@cache
def _quantiles(tails: Tails) -> np.ndarray:
    normal = _normal_quantiles()
    return np.array([normal * (a + b * normal**2) for a, b in WARPS[tails]], np.float32)


def table(tails: Tails, shift: np.ndarray | int, new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The older bits pick a quantile by chance, and the new ones go on from it in equal strides.

    So every state leads to values all over the prior, which a table of chance values would not.
    """
    place = (new << 32 - shift) + scramble(old) & 0xFFFFFFFF
    return _quantiles(tails)[shift, place >> 32 - _QUANTILE_BITS]


def _numbers(stream: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
    """The first bit of each is its lowest."""
    packed = np.concatenate([np.packbits(stream, bitorder="little"), np.zeros(8, np.uint8)])
    words = np.ndarray(len(packed) - 7, "<i8", packed, strides=1)
    return words[starts >> 3] >> (starts & 7) & (1 << lengths) - 1


class Message:
    """Some weights, in a stream of `bits`. All its arrays are in the shuffled order."""

    def __init__(
        self, shares: np.ndarray, bits: int, state_bits: int, tails: Tails = Tails.LIGHT
    ) -> None:
        """`shares` is each weight's expected KL, as whole numbers in any unit."""
        self.bits, self.state_bits, self.tails = bits, state_bits, tails
        self.order = shuffled(len(shares))
        # The last bits steer few weights, so all the weights get theirs a little early.
        self.head = min(state_bits * 3 // 5, bits // 8)
        running = np.cumsum(shares[self.order], dtype=np.int64)
        counts = np.diff(running * (bits - self.head) // running[-1], prepend=0)
        self.shifts = np.where(counts > MOST_SHIFT, _SHIFT_IN_CELL, counts)
        self.ends = self.head + np.cumsum(self.shifts)
        places = _OFFSET_COUNTER + np.arange(len(shares))
        self.offsets = scramble(places) >> (32 - OFFSET_BITS + self.shifts)
        self.celled = np.flatnonzero(counts > MOST_SHIFT)
        spare = counts[self.celled] - _SHIFT_IN_CELL
        self.cell_starts = self.ends[-1] + np.cumsum(spare) - spare
        self.cell_bits = np.minimum(spare, _MOST_CELL_BITS)

    def whitened(self, stream: np.ndarray) -> np.ndarray:
        """Each weight, in its prior's deviations from its prior's mean. With no bits, zeros."""
        values = np.zeros(len(self.order))
        if not self.bits:
            return values
        padded = np.concatenate([np.zeros(self.state_bits, np.uint8), stream])
        states, kept = _numbers(padded, self.ends, self.state_bits), self.state_bits - self.shifts
        old = (states & (1 << kept) - 1) + self.offsets
        values[self.order] = table(self.tails, self.shifts, states >> kept, old)
        if len(self.celled):
            weights, cells = self.order[self.celled], 2.0**self.cell_bits
            cell = _numbers(stream, self.cell_starts, self.cell_bits)
            place = (cell + 0.5 + CELL_SPREAD * values[weights]).clip(1 / 32, cells - 1 / 32)
            values[weights] = np.log(place / (cells - place))
        return values


def whitened_of(
    shares: np.ndarray, state_bits: int, counts: np.ndarray, data: np.ndarray
) -> np.ndarray:
    """(tiles, weights), from some tiles' bytes end to end. With no state they are plain blocks."""
    if not state_bits:
        return Blocks(shares, counts).whitened(data.view(INDEX_TYPE))
    messages = {n: Message(shares, BLOCK_BITS * n, state_bits) for n in set(counts.tolist())}
    streams = np.split(np.unpackbits(data), BLOCK_BITS * counts.cumsum()[:-1])
    return np.array([messages[len(x) // BLOCK_BITS].whitened(x) for x in streams], np.float32)
