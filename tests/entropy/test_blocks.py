"""Weights are shared out among blocks of equal KL, whose candidates are Gaussian."""

import numpy as np
from fits import blocks_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bayesinr.entropy.blocks import most_blocks, sequence


def test_the_sequence_is_gaussian_and_uncorrelated():
    values = sequence(0)
    assert stats.kstest(values, "norm").pvalue > 0.01
    assert max(abs(np.mean(values[:-lag] * values[lag:])) for lag in range(1, 40)) < 0.02


@given(st.lists(st.sampled_from([1, 7, 500, 2**20]), min_size=3, max_size=60), st.data())
def test_no_block_is_empty_and_every_slot_is_used_once(shares, data):
    count = data.draw(st.integers(1, most_blocks(len(shares))))
    blocks = blocks_of(shares, [count])
    assert blocks.block.max() == count - 1
    for number in range(count):
        slots = sorted(blocks.slot[blocks.block == number].tolist())
        assert slots and slots == list(range(len(slots)))


def test_blocks_have_equal_average_kl():
    shares = np.random.default_rng(0).integers(1, 100, 1000)
    sums = np.bincount(blocks_of(shares, [10]).block[0], shares)
    assert np.abs(sums - shares.sum() / 10).max() < 100
