"""The `siren` codec meets its targets, and decodes on any grid."""

import numpy as np
import pytest
from helpers import decoded_psnr, photo, psnr, quick
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesinr
from bayesinr.codecs.siren.counts import pack_counts, unpack_counts


def test_siren_fills_its_budget_and_beats_a_flat_colour():
    pixels = photo(50, 70)
    data = quick(pixels, bytes=300, prior="siren")
    assert 0.98 * 300 <= len(data) <= 300
    assert decoded_psnr(pixels, data) > psnr(pixels, pixels.mean((0, 1))) + 6


@pytest.mark.slow
def test_siren_meets_a_psnr_or_says_what_it_reaches():
    pixels = photo(32, 32)
    assert decoded_psnr(pixels, quick(pixels, psnr=25, prior="siren")) >= 25
    with pytest.raises(bayesinr.TargetError, match=r"reach \d\d\.\d\d dB"):
        quick(pixels, psnr=70, prior="siren")


def test_siren_is_redrawn_on_another_grid():
    data = quick(photo(40, 70), bytes=250, prior="siren")
    own = np.asarray(bayesinr.decompress(data), int)
    tripled = np.asarray(bayesinr.decompress(data, size=(210, 120)), int)
    assert np.abs(tripled[1::3, 1::3] - own).max() <= 1  # These pixels share their centres.
    assert (tripled[0::3, 0::3] != tripled[1::3, 1::3]).mean() > 0.3
    assert bayesinr.decompress(data, size=(1, 3)).size == (1, 3)


@settings(max_examples=40)
@given(st.integers(1, 5), st.integers(1, 5), st.randoms())
def test_counts_round_trip(rows, columns, random):
    counts = np.array([random.choice([0, 1, 2, 37, 374]) for _ in range(rows * columns)])
    counts = counts.reshape(rows, columns)
    back = unpack_counts(pack_counts(counts, 374), counts.shape, 374, counts.sum())
    assert (back == counts).all()
