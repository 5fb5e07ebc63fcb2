"""The step map that suits the eye, from the picture alone."""

import numpy as np

from bayesinr.codecs.photo.pooling import block_means
from bayesinr.image.planes import MID_GREY

# Eighths of an octave, for luma and for chroma, from the finest level. Coarser steps for fine
# chroma would save little, since it is mostly zeros, and would blur coloured lettering.
LEVEL_WEIGHTS = np.array([[6, 6], [2, 3], [-2, 0], [-3, -3], [-3, -5], [-2, -5]])
_POWER = 0.3  # Theory says 0.5, which measures worse: a cell is not alike all over.
_FLAT_VARIANCE = 0.0009
_FINE_SHARE = 0.3  # Of the sensitivity at half size, beside that at a quarter.


def _blurred(plane: np.ndarray) -> np.ndarray:
    for _ in range(2):
        wide = np.pad(plane, ((2, 2), (0, 0)), "edge")
        plane = ((wide[:-4] + wide[4:]) * 0.14 + (wide[1:-3] + wide[3:-1]) * 0.23 + plane * 0.26).T
    return plane


def _lightness(grey: np.ndarray) -> np.ndarray:
    """From sRGB's 0 to 1, to the cube root of the light, with a floor for the eye's own noise."""
    return np.cbrt(((grey.clip(0, 1) + 0.055) / 1.055) ** 2.4 + 0.003)


def _sensitivity(grey: np.ndarray) -> np.ndarray:
    """How much a small error shows: less in a busy place, and a little more in a dark one."""
    light = _lightness(grey)
    variance = _blurred(light * light) - _blurred(light) ** 2
    slope = (_lightness(grey.clip(0, 0.95) + 0.05) - _lightness(grey.clip(0, 0.95))) / 0.05
    return slope / (2 * variance + _FLAT_VARIANCE)


def masking_octaves(planes: np.ndarray, cell_bits: int) -> np.ndarray:
    """How much coarser each cell's step may be. `planes` is (height, width, 3) in levels."""
    half = (block_means(planes[..., 0], 2) / 3**0.5 + MID_GREY) / 255
    fine, coarse = (
        block_means(_sensitivity(block_means(half, side)), (1 << cell_bits) // (2 * side))
        for side in (1, 2)
    )
    return -_POWER * np.log2(_FINE_SHARE * fine + (1 - _FINE_SHARE) * coarse)
