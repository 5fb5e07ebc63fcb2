"""The sRGB transfer curve, on which samples that are linear in light are coded.

A lossy codec takes samples as *levels* from 0 to 255, and spreads its errors evenly over those. The
eye sees an error in a dark linear sample far more than one in a bright sample, so such samples are
put on the sRGB curve first.
"""

from functools import lru_cache

import numpy as np

# The curve is a straight *toe* near black, and then an offset power.
_TOE_SLOPE = 12.92
_TOE_END = 0.0031308  # In light, from 0 to 1.
_OFFSET = 0.055
_EXPONENT = 2.4


def to_srgb_curve(light: np.ndarray) -> np.ndarray:
    """Return the sRGB signal of linear light. Both run from 0 to 1."""
    power = (1 + _OFFSET) * light ** (1 / _EXPONENT) - _OFFSET
    return np.where(light <= _TOE_END, _TOE_SLOPE * light, power)


def from_srgb_curve(signal: np.ndarray) -> np.ndarray:
    """Return the linear light of an sRGB signal. Both run from 0 to 1."""
    power = ((signal + _OFFSET) / (1 + _OFFSET)) ** _EXPONENT
    return np.where(signal <= _TOE_SLOPE * _TOE_END, signal / _TOE_SLOPE, power)


@lru_cache(maxsize=4)  # A picture asks for it once for every few rows.
def level_table(low: int, high: int, peak: int) -> np.ndarray:
    """Return the float32 level of each linear sample from 0 to `peak`.

    The samples `low` and `high` have the levels 0 and 255, and so have those beyond them.
    """
    signals = to_srgb_curve(np.arange(peak + 1).clip(low, high) / peak)
    span = signals[high] - signals[low]
    return ((signals - signals[low]) * (255 / (span or 1))).astype(np.float32)


def linear_samples(levels: np.ndarray, low: int, high: int, peak: int) -> np.ndarray:
    """Return the unrounded samples that these levels stand for. This undoes `level_table`."""
    darkest, brightest = to_srgb_curve(np.array([low, high]) / peak)
    shares = levels.astype(np.float64).clip(0, 255) / 255
    return peak * from_srgb_curve(darkest + shares * (brightest - darkest))
