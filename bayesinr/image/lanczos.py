"""Resampling an array of samples to another size with a Lanczos filter.

This is for samples that exist on one grid only, such as alpha or an exactly coded picture. A
network is evaluated at the new size instead.
"""

import numpy as np
from PIL import Image

Box = tuple[float, float, float, float]


def resampled(samples: np.ndarray, width: int, height: int, box: Box | None = None) -> np.ndarray:
    """Return unsigned (rows, columns) or (rows, columns, channels) at a new size, in their type.

    `box` is the (left, top, right, bottom) of the samples that the result covers, by default all.
    """
    if samples.shape[:2] == (height, width) and not box:
        return samples
    if samples.ndim == 3:
        channels = np.moveaxis(samples, 2, 0)
        return np.dstack([resampled(channel, width, height, box) for channel in channels])
    return _rounded(_resampled_plane(samples, width, height, box), samples.dtype)


def resampled_from_extent(
    samples: np.ndarray, extent: tuple[float, float], width: int, height: int
) -> np.ndarray:
    """Return (rows, columns, channels) at a new size, if the picture ends within their last ones.

    `extent` is the picture's width and height in samples. The last row and column count only by
    the share of them that it covers, and the ones before them make up the rest.
    """
    samples = samples.copy()
    for lines, length in zip((samples.swapaxes(0, 1), samples), extent, strict=True):
        share = length % 1
        if share:
            lines[-1] = np.rint(share * lines[-1] + (1 - share) * lines[-2])
    return resampled(samples, width, height, (0, 0, *extent))


def resampled_by_alpha(
    samples: np.ndarray, alpha: np.ndarray, width: int, height: int
) -> np.ndarray:
    """Return (rows, columns, channels) at a new size, with each pixel weighted by its alpha.

    So a colour that cannot be seen does not bleed into one that can. Pixels that end up fully
    transparent are resampled with no weights.
    """
    weights = alpha.astype(np.float32)
    new_weights = _resampled_plane(weights, width, height)
    is_visible = new_weights >= 0.5  # This rounds to an alpha above 0.
    result = resampled(samples, width, height)
    for channel in range(samples.shape[2]):
        sums = _resampled_plane(weights * samples[..., channel], width, height)
        means = sums[is_visible] / new_weights[is_visible]
        result[is_visible, channel] = _rounded(means, samples.dtype)
    return result


def _resampled_plane(
    plane: np.ndarray, width: int, height: int, box: Box | None = None
) -> np.ndarray:
    """Return (rows, columns) at a new size, in float32."""
    image = Image.fromarray(plane.astype(np.float32, copy=False))
    return np.asarray(image.resize((width, height), Image.Resampling.LANCZOS, box))


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the nearest values of an unsigned type."""
    return np.rint(values).clip(0, np.iinfo(dtype).max).astype(dtype)
