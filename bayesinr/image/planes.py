"""A picture's samples to an opponent colour space, and back. The transform is orthonormal."""

from collections.abc import Sequence

import numpy as np

from bayesinr.image.picture import Picture

MID_GREY = 128.0
OPPONENT = (
    (3**-0.5, 3**-0.5, 3**-0.5),
    (2**-0.5, 0.0, -(2**-0.5)),
    (-(6**-0.5), 2 * 6**-0.5, -(6**-0.5)),
)
_PIXELS_AT_ONCE = 2**15


def _weighed(factors: Sequence[float], planes: Sequence[np.ndarray]) -> np.ndarray:
    """Not a matrix product, which would start BLAS's threads."""
    return factors[0] * planes[0] + factors[1] * planes[1] + factors[2] * planes[2]


def planes_of(picture: Picture) -> np.ndarray:
    """(height, width, 3) in levels: luma and two chromas, around zero."""
    height, width = picture.pixels.shape[:2]
    planes, rows = np.zeros((height, width, 3), np.float32), -(-_PIXELS_AT_ONCE // width)
    for top in range(0, height, rows):
        levels = picture.window(top, 0, rows, width).levels() - MID_GREY
        rgb = [levels[..., n % levels.shape[2]] for n in range(3)]
        for n, factors in enumerate(OPPONENT[: 3 if picture.has_colour else 1]):
            planes[top : top + rows, :, n] = _weighed(factors, rgb)
    return planes


def paint(pixels: np.ndarray, planes: np.ndarray, like: Picture, colour: bool) -> None:
    """Set `pixels`, (height, width, channels), from `planes`, (3, height, width) in levels."""
    for channel in range(pixels.shape[2]):
        factors = [row[channel] for row in OPPONENT]
        levels = _weighed(factors, list(planes)) if colour else factors[0] * planes[0]
        # fmax and fmin turn the NaN that a nonsense prior may give into a sample.
        pixels[..., channel] = like.samples(np.fmin(np.fmax(levels + MID_GREY, 0), 255))


def painted(planes: np.ndarray, like: Picture, colour: bool) -> np.ndarray:
    pixels = np.empty((*planes.shape[1:], like.pixels.shape[2]), like.pixels.dtype)
    rows = -(-_PIXELS_AT_ONCE // planes.shape[2])
    for top in range(0, len(pixels), rows):
        paint(pixels[top : top + rows], planes[:, top : top + rows], like, colour)
    return pixels
