"""Vector code on whole numbers agrees with numpy."""

import numpy as np

from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, steps
from bayesinr.kernels.words import Words, compress_reversed, expand


@vector_kernel
def divide(dividends, divisors, quotients):
    for lane in steps(dividends.shape[0], LANES):
        Words.read(dividends, lane).divided_by(Words.read(divisors, lane)).write(quotients, lane)


@vector_kernel
def move(flags, packed, expanded, compressed):
    for lane in steps(flags.shape[0], LANES):
        mask = Words.read(flags, lane) > 0
        words = expand(packed, lane, mask)
        words.write(expanded, lane)
        compress_reversed(compressed, lane, words, mask)


def test_quotients_are_exact_on_both_sides_of_every_multiple():
    rng = np.random.default_rng(0)
    divisors = np.tile(np.arange(1, 2**15 + 1), 24)
    quotients = rng.choice([0, 1, 2**16, 2**17 - 1, *rng.integers(0, 2**17, 9)], len(divisors))
    remainders = np.where(rng.random(len(divisors)) < 0.5, 0, divisors - 1)
    result = np.zeros(len(divisors), np.uint32)
    divide((quotients * divisors + remainders).astype("u4"), divisors.astype("u4"), result)
    assert (result == quotients).all()


def test_every_mask_expands_and_compresses_in_order():
    flags = (np.arange(2**LANES)[:, None] >> np.arange(LANES)) & 1
    packed = np.random.default_rng(0).integers(0, 2**16, flags.shape).astype(np.uint16)
    expanded = np.zeros(flags.shape, np.uint32)
    compressed = np.zeros_like(packed)
    move(flags.astype("u4").ravel(), packed.ravel(), expanded.ravel(), compressed.ravel())
    is_used = np.arange(LANES) < flags.sum(1, keepdims=True)
    assert (expanded[flags > 0] == packed[is_used]).all()
    assert (compressed[is_used] == packed[:, ::-1][is_used[:, ::-1]]).all()
