"""A picture as a numpy array, and an array as a picture.

An array's `Form` says which of its axes are slices, rows, columns and channels. In a picture each
slice is a page, and the channels are either colours and alpha, or bands.
"""

import math
from collections.abc import Callable

import numpy as np

from bayesinr.errors import ImageError, damaged
from bayesinr.image.display import shown
from bayesinr.image.form import Form
from bayesinr.image.masks import has_mask, valid_samples
from bayesinr.image.picture import Picture
from bayesinr.image.scale import needs_scale
from bayesinr.image.stacks import channels_of
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage


def pages_of_array(load: Callable[[], np.ndarray], form: Form, limits: Limits) -> list[DecodedPage]:
    """Return a page for each slice of an array. `load` gives the array, once the limits are met."""
    _, height, width, _ = form.volume
    limits.check(width, height, parts=form.pixels // max(height * width, 1), is_measured=True)
    if not form.pixels:
        raise ImageError(f"an array of shape {form.shape} holds no picture")
    volume = form.volume_of(load())
    # This makes a copy, since the caller may change an array while a batch is at work on it.
    volume = volume.astype(np.int8 if form.dtype == "|b1" else volume.dtype.newbyteorder("="))
    # Only unsigned samples of 8 or 16 bits can have alpha. With others, it becomes a band.
    has_alpha = volume.shape[3] % 2 == 0
    has_colours = form.has_colours and not (has_alpha and needs_scale(volume.dtype))
    page_of = DecodedPage.of_array if has_colours else DecodedPage.of_bands
    pages = [page_of(samples) for samples in volume]
    pages[0].form = form
    pages[0].is_scientific = True
    return pages


def samples_of(page: Picture) -> np.ndarray:
    """Return a page's colours, any alpha, and then its bands. A lone channel has no axis."""
    samples = channels_of(page)
    return np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)


def array_of(picture: Picture) -> np.ndarray | list[np.ndarray]:
    """Return a picture's samples as one array, or as one for each page if its pages differ.

    If the picture has a mask of valid pixels, they are masked arrays.
    """
    picture = shown(picture)
    is_masked = has_mask(picture)
    array_of_page = _masked_samples_of if is_masked else samples_of
    pages = [array_of_page(page) for page in (picture, *picture.pages)]
    if len({(page.shape, page.dtype) for page in pages}) > 1:
        return pages
    if not picture.form and not picture.pages:
        return pages[0]
    stack = np.ma.stack(pages) if is_masked else np.stack(pages)
    if not picture.form:
        return stack
    if stack.size != math.prod(picture.form.shape):
        raise damaged("its array's shape does not fit its samples")
    return picture.form.array_of(stack)


def _masked_samples_of(page: Picture) -> np.ndarray:
    """Return a page's samples as a masked array, which hides those that are not valid."""
    samples = samples_of(page)
    return np.ma.masked_array(samples, ~valid_samples(page).reshape(samples.shape))
