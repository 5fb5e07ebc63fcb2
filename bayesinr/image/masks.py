"""A picture's mask of valid pixels, in the forms that arrays and image formats have for one.

A *mask* is (height, width) of booleans that are false where a pixel holds no measurement. Unlike
alpha, it may differ between a page's colours and each of its further bands.
"""

from dataclasses import replace

import numpy as np

from bayesinr.image.picture import Picture


def has_mask(picture: Picture) -> bool:
    """Return whether any of a picture's bands and pages has a mask."""
    return any(part.mask is not None for part in picture.parts())


def valid_samples(page: Picture) -> np.ndarray:
    """Return whether each sample is valid, as (rows, columns, colours and alpha and bands)."""
    planes = []
    for part in (page, *page.bands):
        is_valid = np.ones(part.pixels.shape[:2], bool) if part.mask is None else part.mask
        channels = part.pixels.shape[2]
        if part.alpha is not None:
            channels += 1
        planes += channels * [is_valid]
    return np.dstack(planes)


def with_mask_as_alpha(part: Picture) -> Picture:
    """Return a picture of 8 or 16 bits with no mask, whose masked pixels are transparent."""
    if part.mask is None:
        return part
    opaque = np.iinfo(part.pixels.dtype).max if part.alpha is None else part.alpha
    alpha = np.where(part.mask, opaque, 0).astype(part.pixels.dtype)
    return replace(part, alpha=alpha, mask=None)
