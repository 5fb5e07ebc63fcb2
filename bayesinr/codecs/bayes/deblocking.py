"""The filter that hides tile borders in the flat parts of a decoded `bayes` picture.

Where the field is nearly flat, its tiles would show as soft patches. The filter takes the *detail*,
which is a plane less its blurred self, and removes it wherever it is faint. Edges and textures have
strong detail, and keep it. The filter is part of the format.
"""

import numpy as np

# Adding a plane to itself at each of these shifts blurs it with a triangle of 15 taps.
_BLUR_SHIFTS = (1, 2, 4, 1, 2, 4)
_BLUR_REACH = sum(_BLUR_SHIFTS) // 2
_BLUR_GAIN = 4 ** len(_BLUR_SHIFTS)  # Each shift doubles the sum, along each of the two axes.
# Detail with this mean square, as a multiple of the noise's variance, is half removed.
_FAINT_ENERGY = 0.008
_ROWS_AT_ONCE = 128  # This keeps the temporary arrays small.


def _blur(plane: np.ndarray) -> np.ndarray:
    """Return the plane blurred along both axes. It loses `_BLUR_REACH` pixels on every side."""
    for shift in _BLUR_SHIFTS:
        plane = plane[shift:] + plane[:-shift]
        plane = plane[:, shift:] + plane[:, :-shift]
    return plane * np.float32(1 / _BLUR_GAIN)


def deblock(plane: np.ndarray) -> None:
    """Remove faint detail, in place, from a (rows, columns) plane in units of the noise."""
    margin = 2 * _BLUR_REACH  # The plane is blurred, and then so is the square of its detail.
    padded = np.pad(plane, margin, "edge")
    inside = np.s_[_BLUR_REACH:-_BLUR_REACH, _BLUR_REACH:-_BLUR_REACH]
    for top in range(0, len(plane), _ROWS_AT_ONCE):
        strip = padded[top : top + _ROWS_AT_ONCE + 2 * margin]
        detail = strip[inside] - _blur(strip)
        strength = _blur(detail * detail) * np.float32(1 / _FAINT_ENERGY)
        plane[top : top + _ROWS_AT_ONCE] -= detail[inside] / (1 + strength * strength)
