"""Relative entropy coding (Havasi et al., 2019): a block of weights is one of 2**16 candidates.

Candidates are whitened: a weight is its prior's mean plus the candidate's value times its prior's
deviation. They are windows on one fixed Gaussian sequence. Candidate `i` gives the block's `j`th
weight entry `i + j`, so one convolution scores them all, for every tile.
"""

from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

BLOCK_BITS = 16
CANDIDATES = 1 << BLOCK_BITS
INDEX_TYPE = "<u2"
_QUANTILE_BITS = 12
_SHUFFLE_COUNTER = 1 << 31


def most_blocks(weights: int) -> int:
    return weights // 3


def scramble(counters: np.ndarray) -> np.ndarray:
    """A bijection of 32-bit integers. Its constants are those of MurmurHash3's finaliser."""
    x = counters.astype(np.uint32) + np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = (x ^ (x >> np.uint32(shift))) * np.uint32(factor)
    return x


def shuffled(count: int) -> np.ndarray:
    return np.argsort(scramble(_SHUFFLE_COUNTER + np.arange(count)))


@cache
def _quantiles() -> np.ndarray:
    count = 1 << _QUANTILE_BITS
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)], np.float32)


@lru_cache(maxsize=8)
def sequence(weights: int) -> np.ndarray:
    """Long enough for the last candidate of a block that holds every weight."""
    return _quantiles()[scramble(np.arange(CANDIDATES + weights)) >> (32 - _QUANTILE_BITS)]


class Blocks:
    """Each tile's weights, shuffled and cut into its count of blocks of equal average KL."""

    def __init__(self, kl_shares: np.ndarray, counts: np.ndarray) -> None:
        size = len(kl_shares)
        order = shuffled(size)
        running, place = np.cumsum(kl_shares[order], dtype=np.int64), np.argsort(order)
        distinct, which = np.unique(np.maximum(counts, 1), return_inverse=True)
        block, slot = np.empty((2, len(distinct), size), np.int64)
        for row, count in enumerate(distinct):
            number = np.arange(count)
            starts = np.searchsorted(running * count, running[-1] * number, side="right")
            # No block is left empty, even beside a weight whose share is several blocks'.
            starts = np.maximum.accumulate(starts - number).clip(max=size - count) + number
            block[row] = np.searchsorted(starts, place, side="right") - 1
            slot[row] = place - starts[block[row]]
        self.counts, self.sequence = counts, sequence(size)
        # Both are (tiles, weights): each weight's block, and its place within that.
        self.block, self.slot = block[which], slot[which]

    def whitened(self, indices: np.ndarray) -> np.ndarray:
        """(tiles, weights), from every tile's indices end to end. No blocks means zeros."""
        first = np.cumsum(self.counts) - self.counts
        chosen = np.append(indices.astype(np.int64), 0)[first[:, None] + self.block]
        return self.sequence[chosen + self.slot] * (self.counts > 0)[:, None]
