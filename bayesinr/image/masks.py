"""A picture's mask of valid pixels, in the forms that arrays and image formats have for one."""

from dataclasses import replace

import numpy as np

from bayesinr.image.picture import Picture


def has_mask(picture: Picture) -> bool:
    """Return whether any of its bands and pages has a mask."""
    return any(part.mask is not None for part in picture.parts())


def valid_samples(page: Picture) -> np.ndarray:
    """Return whether each sample is valid, as (rows, columns, colours and alpha and bands)."""
    planes = []
    for part in (page, *page.bands):
        valid = np.ones(part.pixels.shape[:2], bool) if part.mask is None else part.mask
        channels = part.pixels.shape[2] + int(part.alpha is not None)
        planes += channels * [valid]
    return np.dstack(planes)


def with_mask_as_alpha(part: Picture) -> Picture:
    """Return a part of 8 or 16 bits whose masked pixels are transparent."""
    if part.mask is None:
        return part
    opaque = np.iinfo(part.pixels.dtype).max if part.alpha is None else part.alpha
    alpha = np.where(part.mask, opaque, 0).astype(part.pixels.dtype)
    return replace(part, alpha=alpha, mask=None)
