"""Where the field is nearly flat, its tiles would show as soft patches. This evens them out."""

import numpy as np

_REACH = 7
_FLAT = 0.008  # A mean square of detail, in the noise's variances, that is half evened out.
_ROWS_AT_ONCE = 128


def _blurred(plane: np.ndarray) -> np.ndarray:
    """By a triangle, which takes `_REACH` off every side."""
    for stride in (1, 2, 4) * 2:
        plane = plane[stride:] + plane[:-stride]
        plane = plane[:, stride:] + plane[:, :-stride]
    return plane * np.float32(1 / 4096)


def even_out(plane: np.ndarray) -> None:
    """In place."""
    padded, inside = np.pad(plane, 2 * _REACH, "edge"), (slice(_REACH, -_REACH),) * 2
    for top in range(0, len(plane), _ROWS_AT_ONCE):
        strip = padded[top : top + _ROWS_AT_ONCE + 4 * _REACH]
        detail = strip[inside] - _blurred(strip)
        busy = _blurred(detail * detail) * np.float32(1 / _FLAT)
        plane[top : top + _ROWS_AT_ONCE] -= detail[inside] / (1 + busy * busy)
