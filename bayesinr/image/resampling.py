"""Resizing samples that exist on one grid only."""

import numpy as np
from PIL import Image


def resampled(
    samples: np.ndarray,
    width: int,
    height: int,
    box: tuple[float, float, float, float] | None = None,
) -> np.ndarray:
    """With Lanczos, one channel at a time. The type and the channels stay as they are."""
    if samples.shape[:2] == (height, width) and not box:
        return samples
    if samples.ndim == 3:
        return np.dstack([resampled(x, width, height, box) for x in np.moveaxis(samples, 2, 0)])
    plane = Image.fromarray(samples.astype(np.float32))
    resized = np.asarray(plane.resize((width, height), Image.Resampling.LANCZOS, box))
    return np.rint(resized).clip(0, np.iinfo(samples.dtype).max).astype(samples.dtype)
