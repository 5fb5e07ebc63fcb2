"""Converting a picture's samples to the colour space that the lossy codecs work in, and back.

That space has three *planes*: luma, red against blue, and green against both. They count in
*levels*, of which a picture's range has 255, and lie around zero. The transform is orthonormal, so
a squared error is the same in both spaces.
"""

from collections.abc import Sequence

import numpy as np

from bayesinr.image.picture import Picture

MID_GREY = 128.0  # The level that is zero in the planes.
# Each row makes one plane from red, green and blue. Each column makes one of those from the planes.
OPPONENT = (
    (3**-0.5, 3**-0.5, 3**-0.5),
    (2**-0.5, 0.0, -(2**-0.5)),
    (-(6**-0.5), 2 * 6**-0.5, -(6**-0.5)),
)
_PIXELS_AT_ONCE = 2**15  # So few stay in the processor's cache.


def planes_of(picture: Picture) -> np.ndarray:
    """Return a picture's planes as float32 (height, width, 3). A grey one's last two are zero."""
    height, width = picture.pixels.shape[:2]
    planes = np.zeros((height, width, 3), np.float32)
    transform = OPPONENT if picture.has_colour else OPPONENT[:1]
    rows = -(-_PIXELS_AT_ONCE // width)
    for top in range(0, height, rows):
        levels = picture.window(top, 0, rows, width).levels() - MID_GREY
        # One grey channel stands for all three.
        rgb = [levels[..., channel % levels.shape[2]] for channel in range(3)]
        for plane, weights in enumerate(transform):
            planes[top : top + rows, :, plane] = _weighted_sum(weights, rgb)
    return planes


def paint(pixels: np.ndarray, planes: np.ndarray, like: Picture, colour: bool) -> None:
    """Fill `pixels`, (height, width, channels), with the samples of `planes`, (3, height, width).

    The samples have the depth, range and curve of `like`. Without `colour`, only luma is read.
    """
    for channel in range(pixels.shape[2]):
        weights = [row[channel] for row in OPPONENT]
        levels = _weighted_sum(weights, list(planes)) if colour else weights[0] * planes[0]
        # fmax and fmin turn the NaN that a nonsense prior may give into a sample.
        pixels[..., channel] = like.samples(np.fmin(np.fmax(levels + MID_GREY, 0), 255))


def painted(planes: np.ndarray, like: Picture, colour: bool) -> np.ndarray:
    """Return the samples of `planes`, (3, height, width), as (height, width, channels).

    They have the channels, depth, range and curve of `like`. Without `colour`, only luma is read.
    """
    _, height, width = planes.shape
    pixels = np.empty((height, width, like.pixels.shape[2]), like.pixels.dtype)
    rows = -(-_PIXELS_AT_ONCE // width)
    for top in range(0, height, rows):
        paint(pixels[top : top + rows], planes[:, top : top + rows], like, colour)
    return pixels


def _weighted_sum(weights: Sequence[float], planes: Sequence[np.ndarray]) -> np.ndarray:
    """Return the weighted sum of three planes. A matrix product would start BLAS's threads."""
    return weights[0] * planes[0] + weights[1] * planes[1] + weights[2] * planes[2]
