"""Relative entropy coding (Havasi et al., 2019): a block of weights is one of 2**16 candidates.

Candidates are whitened: a weight is its prior's mean plus the candidate's value times its prior's
deviation. They are windows on one fixed Gaussian sequence. Candidate `i` gives the block's `j`th
weight entry `i + j`, so one convolution scores them all, for every tile.
"""

from functools import cache, lru_cache
from statistics import NormalDist

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.model.flat import WeightPrior

BLOCK_BITS = 16
CANDIDATES = 1 << BLOCK_BITS
INDEX_TYPE = "<u2"
_QUANTILE_BITS = 12
_SHUFFLE_COUNTER = 1 << 31
_SCORED_AT_ONCE = 64


def most_blocks(weights: int) -> int:
    return weights // 3


def scramble(counters: np.ndarray) -> np.ndarray:
    """A bijection of 32-bit integers. Its constants are those of MurmurHash3's finaliser."""
    x = counters.astype(np.uint32) + np.uint32(0x9E3779B9)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        x = (x ^ (x >> np.uint32(shift))) * np.uint32(factor)
    return x


@cache
def _quantiles() -> np.ndarray:
    count = 1 << _QUANTILE_BITS
    return np.array([NormalDist().inv_cdf((k + 0.5) / count) for k in range(count)], np.float32)


@lru_cache(maxsize=8)
def sequence(weights: int, device: torch.device) -> Tensor:
    """Long enough for the last candidate of a block that holds every weight."""
    values = _quantiles()[scramble(np.arange(CANDIDATES + weights)) >> (32 - _QUANTILE_BITS)]
    return torch.from_numpy(values).to(device)


class Blocks:
    """Each tile's weights, shuffled and cut into its count of blocks of equal average KL."""

    def __init__(self, prior: WeightPrior, counts: np.ndarray) -> None:
        size, device = len(prior.kl_shares), prior.mu.device
        order = np.argsort(scramble(_SHUFFLE_COUNTER + np.arange(size)))
        running, place = np.cumsum(prior.kl_shares[order], dtype=np.int64), np.argsort(order)
        distinct, which = np.unique(np.maximum(counts, 1), return_inverse=True)
        block, slot = np.empty((2, len(distinct), size), np.int64)
        for row, count in enumerate(distinct):
            number = np.arange(count)
            starts = np.searchsorted(running * count, running[-1] * number, side="right")
            # No block is left empty, even beside a weight whose share is several blocks'.
            starts = np.maximum.accumulate(starts - number).clip(max=size - count) + number
            block[row] = np.searchsorted(starts, place, side="right") - 1
            slot[row] = place - starts[block[row]]
        self.prior, self.counts = prior, counts
        self.sequence = sequence(size, device)
        self.longest = slot.max(1)[which] + 1  # On the host, so that no step waits for it.
        # Both are (tiles, weights): each weight's block, and its place within that.
        self.block, self.slot = (torch.from_numpy(x[which]).to(device) for x in (block, slot))

    def values(self, indices: Tensor) -> Tensor:
        """The first tiles' weights, given the chosen index of each weight's block."""
        return self.prior.mu + self.prior.std * self.sequence[indices + self.slot[: len(indices)]]

    def weights(self, indices: np.ndarray) -> Tensor:
        """(tiles, weights), from every tile's indices end to end. No blocks means the mean."""
        device = self.block.device
        chosen = torch.from_numpy(np.append(indices.astype(np.int64), 0)).to(device)
        first, counts = (
            torch.from_numpy(x).to(device)[:, None]
            for x in (np.cumsum(self.counts) - self.counts, self.counts)
        )
        return torch.where(counts > 0, self.values(chosen[first + self.block]), self.prior.mu)

    def choose(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> Tensor:
        """For each of the first tiles, the candidate with the largest q / p in this block.

        `mean` and `std` are the whitened posterior's. With `noise`, Gumbel noise makes the choice
        a sample of the posterior, as in A* coding (Flamich et al., 2022).
        """
        precision = std.clamp(min=1e-4) ** -2
        terms = torch.stack([mean * precision, (1 - precision) / 2], 1)
        terms = terms * (self.block[: len(mean)] == number)[:, None]
        powers = torch.stack([self.sequence, self.sequence.square()])[None]
        chosen = []
        for start in range(0, len(mean), _SCORED_AT_ONCE):
            tiles = slice(start, min(start + _SCORED_AT_ONCE, len(mean)))
            length = int(self.longest[tiles].max())
            slots = self.slot[tiles, None].clamp(max=length - 1).expand(-1, 2, -1)
            filters = terms.new_zeros(len(slots), 2, length).scatter_add_(2, slots, terms[tiles])
            scores = F.conv1d(powers[..., : CANDIDATES + length - 1], filters)[0]
            if noise is not None:
                uniform = torch.rand(scores.shape, generator=noise, device=scores.device)
                scores -= uniform.log_().neg_().log_()
            chosen.append(scores.max(1).indices)
        return torch.cat(chosen)
