"""The noise, which is the one setting that trades a `bayes` file's size against its quality.

The codec models a picture as its reconstruction plus Gaussian noise. Weights and planes are held in
*noise units*, which are multiples of that noise's standard deviation, so one prior serves every
quality. A *step index* is the package's logarithmic scale of quantiser steps. A file names its
noise by a *noise index*, which is the same scale in coarser units.
"""

from bayesinr.settings import Target
from bayesinr.step_size import STEP_PER_NOISE, step_of

NOISE_INDEX_STRIDE = 8  # The step indices from one noise index to the next.
NOISE_INDEX_BITS = 8  # The width of the noise index in a file.
_LARGEST_NOISE_INDEX = (1 << NOISE_INDEX_BITS) - 1
# This many step indices bring the PSNR of a quality to about the one that `photo` gives it.
_QUALITY_SHIFT = 12


def noise_of(noise_index: int) -> float:
    """Return the standard deviation of the noise with this index, in 8-bit levels."""
    return step_of(NOISE_INDEX_STRIDE * noise_index) / STEP_PER_NOISE


def nearest_noise_index(step_index: float) -> int:
    """Return the noise index nearest to a step index, among those that a file can hold."""
    return min(round(step_index / NOISE_INDEX_STRIDE), _LARGEST_NOISE_INDEX)


def step_index_for_quality(target: Target) -> int:
    """Return the step index at which this codec meets the target's quality setting."""
    return target.step_index + _QUALITY_SHIFT
