"""Relative entropy coding (Havasi et al., 2019): a block of weights is one of 2**16 candidates.

The encoder picks the candidate that its posterior favours, and sends only that index. Candidates
are *whitened*: a weight is its prior's mean, plus the candidate's value times its prior's standard
deviation. They are windows on one fixed Gaussian sequence. Candidate `i` gives the block's `j`th
weight the entry `i + j`, so one convolution scores them all.

A *tile* is a part of a picture that has a network, and so a set of weights, to itself.
"""

from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np

BLOCK_BITS = 16
CANDIDATES = 1 << BLOCK_BITS
INDEX_TYPE = "<u2"  # How a file holds a block's index.
_QUANTILE_BITS = 12  # The sequence takes its values from 2**12 quantiles of the normal.
_SHUFFLE_COUNTER = 1 << 31  # The shuffle hashes counters from here, far from the sequence's.


def most_blocks(weights: int) -> int:
    """Return the most blocks that the format lets so many weights be cut into."""
    return weights // 3


def scramble(counters: np.ndarray) -> np.ndarray:
    """Return a uint32 hash of each counter. No two 32-bit counters have the same one.

    It is the format's only source of chance. The steps are those of MurmurHash3's finaliser.
    """
    hashes = counters.astype(np.uint32) + np.uint32(0x9E3779B9)
    hashes = (hashes ^ (hashes >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    hashes = (hashes ^ (hashes >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return hashes ^ (hashes >> np.uint32(16))


def shuffled(count: int) -> np.ndarray:
    """Return the numbers below `count`, in the fixed random order that weights are coded in."""
    return np.argsort(scramble(_SHUFFLE_COUNTER + np.arange(count)))


@cache
def _quantiles() -> np.ndarray:
    """Return evenly spaced quantiles of the standard normal distribution, as float32."""
    count = 1 << _QUANTILE_BITS
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)], np.float32)


@lru_cache(maxsize=8)
def sequence(weights: int) -> np.ndarray:
    """Return the Gaussian sequence, long enough for every candidate of a block of this size."""
    hashes = scramble(np.arange(CANDIDATES + weights))
    return _quantiles()[hashes >> (32 - _QUANTILE_BITS)]


class Blocks:
    """Each tile's weights, shuffled and cut into blocks whose expected KL is about equal.

    Attributes:
        counts: Each tile's number of blocks.
        sequence: The Gaussian sequence that the candidates are windows on.
        block: Each weight's block, as (tiles, weights).
        slot: Each weight's position within its block, as (tiles, weights).
    """

    def __init__(self, kl_shares: np.ndarray, counts: np.ndarray) -> None:
        """Cut the weights up. `kl_shares` is each one's expected KL, as integers in any unit."""
        weights = len(kl_shares)
        order = shuffled(weights)
        place = np.argsort(order)
        running_kl = np.cumsum(kl_shares[order], dtype=np.int64)

        # Tiles that have the same count are cut alike, so each count is worked out once.
        distinct_counts, row_of_tile = np.unique(np.maximum(counts, 1), return_inverse=True)
        block, slot = np.empty((2, len(distinct_counts), weights), np.int64)
        for row, count in enumerate(distinct_counts):
            starts = _block_starts(running_kl, count)
            block[row] = np.searchsorted(starts, place, side="right") - 1
            slot[row] = place - starts[block[row]]

        self.counts = counts
        self.sequence = sequence(weights)
        self.block = block[row_of_tile]
        self.slot = slot[row_of_tile]

    def whitened(self, indices: np.ndarray) -> np.ndarray:
        """Return the whitened weights, as (tiles, weights), from all tiles' indices end to end.

        A tile with no blocks gets zeros.
        """
        first_block = np.cumsum(self.counts) - self.counts
        # A last tile with no blocks looks one index past the end.
        padded = np.append(indices.astype(np.int64), 0)
        candidates = padded[first_block[:, None] + self.block]
        return self.sequence[candidates + self.slot] * (self.counts > 0)[:, None]


def _block_starts(running_kl: np.ndarray, count: int) -> np.ndarray:
    """Return where each of `count` blocks starts, from the running sum of the weights' KL."""
    numbers = np.arange(count)
    starts = np.searchsorted(running_kl * count, running_kl[-1] * numbers, side="right")
    # No block is left empty, even beside a weight whose share is several blocks'.
    return np.maximum.accumulate(starts - numbers).clip(max=len(running_kl) - count) + numbers
