"""Keeping a bound from moving samples at, or across, the level at which a sensor saturates.

A bound never moves a tile's greatest value, and lets no other sample reach it. That is not enough
where a header declares the level, since a few hot pixels may lie above it.
"""

import math

import numpy as np

from bayesinr.bitstream.bound import LOSSLESS, Bound
from bayesinr.codecs.exact.mapping import codes_of
from bayesinr.codecs.exact.values import Codes, samples_of


def codes_keeping_saturation(samples: np.ndarray, bound: Bound) -> Codes:
    """Return the codes of (slices, rows, columns, channels), with any saturated samples exact.

    The samples are first clipped at the level, which so becomes their greatest value. After they
    have moved, the saturated ones are put back, and the result is coded without loss.
    """
    if bound.is_lossless or bound.saturation == math.inf:
        return codes_of(samples, bound)
    level = _level_as_sample(bound.saturation, samples.dtype)
    is_saturated = samples >= level
    if not is_saturated.any():
        return codes_of(samples, bound)
    clipped = np.where(is_saturated, level, samples)
    if not bound.noise:  # Otherwise samples might move only later, towards their predictions.
        bound = bound._replace(uses_fixed_grid=True)
    codes = codes_of(clipped, bound)
    moved = samples_of(codes.array, codes.mapping, samples.dtype).reshape(samples.shape)
    return codes_of(np.where(is_saturated, samples, moved), LOSSLESS)


def _level_as_sample(level: float, dtype: np.dtype) -> np.ndarray:
    """Return the sample of this type that stands for a level. Integers are saturated from it up."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return np.array(level, dtype)
    limits = np.iinfo(dtype)
    return np.array(math.ceil(min(max(level, limits.min), limits.max)), dtype)
