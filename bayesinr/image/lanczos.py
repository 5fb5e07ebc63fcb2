"""Resampling an array of samples to another size with a Lanczos filter.

This is for samples that exist on one grid only, such as alpha or an exactly coded picture. A
network is evaluated at the new size instead.
"""

import numpy as np
from PIL import Image


def resampled(
    samples: np.ndarray,
    width: int,
    height: int,
    box: tuple[float, float, float, float] | None = None,
) -> np.ndarray:
    """Return unsigned (rows, columns) or (rows, columns, channels) at a new size, in their type.

    `box` is the (left, top, right, bottom) of the samples that the result covers, by default all.
    """
    if samples.shape[:2] == (height, width) and not box:
        return samples
    if samples.ndim == 3:
        channels = np.moveaxis(samples, 2, 0)
        return np.dstack([resampled(channel, width, height, box) for channel in channels])
    plane = Image.fromarray(samples.astype(np.float32))
    resized = np.asarray(plane.resize((width, height), Image.Resampling.LANCZOS, box))
    return np.rint(resized).clip(0, np.iinfo(samples.dtype).max).astype(samples.dtype)
