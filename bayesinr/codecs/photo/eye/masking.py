"""Visual masking: how much coarser the quantiser may be in each area, judged from the original.

An error shows less where the lightness varies, and a little more in the dark. The step of each
*cell*, a square of pixels, falls as a power of that *sensitivity*.
"""

import numpy as np

from bayesinr.codecs.photo.pooling import block_means
from bayesinr.image.planes import MID_GREY

# How much coarser each wavelet level's step is, from the finest: eighths of an octave, for luma and
# for chroma. Coarser steps for fine chroma would save little, since it is mostly zeros, and would
# blur coloured lettering.
LEVEL_WEIGHTS = np.array([[6, 6], [2, 3], [-2, 0], [-3, -3], [-3, -5], [-2, -5]])
_POWER = 0.3  # Theory says 0.5, which measures worse: a cell is not alike all over.
_FLAT_VARIANCE = 0.0009  # SSIM's constant, which bounds the sensitivity of a flat area.
_FINE_SHARE = 0.3  # The weight of the sensitivity at half size. The rest is that at a quarter.
_LIGHT_FLOOR = 0.003  # The eye's own noise, which hides errors in the deepest shadows.
_SLOPE_SPAN = 0.05  # The slope of the lightness is measured over this much of the range of grey.


def masking_octaves(planes: np.ndarray, cell_bits: int) -> np.ndarray:
    """Return how many octaves coarser each cell's step may be, up to a constant that all share.

    `planes` is luma and two chromas, (height, width, 3) on the scale of 8-bit samples. A cell is
    `2**cell_bits` pixels a side.
    """
    cell_side = 1 << cell_bits
    # Luma is the sum of red, green and blue over the root of 3, less that of middle grey.
    half_size = (block_means(planes[..., 0], 2) / 3**0.5 + MID_GREY) / 255
    quarter_size = block_means(half_size, 2)
    fine = block_means(_sensitivity(half_size), cell_side // 2)
    coarse = block_means(_sensitivity(quarter_size), cell_side // 4)
    return -_POWER * np.log2(_FINE_SHARE * fine + (1 - _FINE_SHARE) * coarse)


def _sensitivity(grey: np.ndarray) -> np.ndarray:
    """Return how much a small error shows at each pixel of an sRGB plane that runs from 0 to 1."""
    lightness = _lightness(grey)
    variance = _blurred(lightness * lightness) - _blurred(lightness) ** 2
    darker = grey.clip(0, 1 - _SLOPE_SPAN)
    slope = (_lightness(darker + _SLOPE_SPAN) - _lightness(darker)) / _SLOPE_SPAN
    return slope / (2 * variance + _FLAT_VARIANCE)


def _lightness(grey: np.ndarray) -> np.ndarray:
    """Return the perceived lightness of sRGB values from 0 to 1: the cube root of their light."""
    light = ((grey.clip(0, 1) + 0.055) / 1.055) ** 2.4
    return np.cbrt(light + _LIGHT_FLOOR)


def _blurred(plane: np.ndarray) -> np.ndarray:
    """Return a plane under a 5x5 filter that is nearly Gaussian. Its edges repeat."""
    for _ in range(2):  # Each round filters down the columns, and transposes.
        padded = np.pad(plane, ((2, 2), (0, 0)), "edge")
        two_away = padded[:-4] + padded[4:]
        one_away = padded[1:-3] + padded[3:-1]
        plane = (two_away * 0.14 + one_away * 0.23 + plane * 0.26).T
    return plane
