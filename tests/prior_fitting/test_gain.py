"""A gain is paired image by image, taken at equal PSNR, and claimed only beyond its spread."""

import numpy as np
import pytest
from scipy import stats

from bayesinr.prior_fitting.gain import gain_between

CURVE = np.array([[30, 33, 36], np.log([1000, 2000, 4000])])  # Three dB double the bytes.


def gain_of(ratios, scales=1.0):
    """Return the gain when files of `scales` times the curve's bytes change by these ratios."""
    before = np.stack([CURVE] * len(ratios))
    before[:, 1] += np.log(np.reshape(scales, (-1, 1)))
    after = before.copy()
    after[:, 1] += np.log(ratios)[:, None]
    return gain_between(before, after, area_scale=1, prior_size=60000)


def test_the_gain_is_taken_at_equal_psnr():
    before = np.stack([CURVE] * 3)
    gain = gain_between(before, before + [[1], [0]], area_scale=3, prior_size=60000)
    assert gain.saved_share == pytest.approx(1 - 2 ** (-1 / 3))
    assert gain.images_to_repay == np.ceil(60000 / (gain.saved_share * 2000 * 3))


def test_a_prior_gains_nothing_by_lowering_the_quality():
    before = np.stack([CURVE] * 3)
    further_down = before - [[6], [np.log(4)]]  # The same line, but it ends below 33 dB.
    gain = gain_between(before, further_down, area_scale=1, prior_size=60000)
    assert gain.saved_share == pytest.approx(0, abs=1e-9) and gain.images_to_repay is None


def test_the_interval_is_students_on_the_pairs_whatever_the_images_sizes():
    rng = np.random.default_rng(0)
    for count in range(3, 33):
        logs = rng.normal(-0.1, 0.05, count)
        gain = gain_of(np.exp(logs), scales=rng.uniform(1, 100, count))
        low, high = stats.ttest_1samp(logs, 0).confidence_interval()
        least, most = gain.interval
        assert np.log1p(-least) + np.log1p(-most) == pytest.approx(low + high)
        assert 0.999 < (np.log1p(-least) - np.log1p(-most)) / (high - low) < 1.02
        assert gain.extremes == pytest.approx((-np.expm1(logs.max()), -np.expm1(logs.min())))


def test_one_image_that_gains_much_is_no_gain():
    gain = gain_of([0.43, 1, 1, 1], scales=[10, 1, 1, 1])
    assert gain.saved_share > 0.18 and gain.interval[0] < 0 and gain.images_to_repay is None


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_images_give_no_interval_and_no_gain(count):
    gain = gain_of([0.5] * count)
    assert gain.interval is None and gain.images_to_repay is None
