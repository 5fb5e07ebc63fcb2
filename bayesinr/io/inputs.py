"""What the Python API takes as an image: a path, a Pillow image or a numpy array."""

import os
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from bayesinr.errors import ConfigError, ImageError, naming
from bayesinr.image.form import CHANNEL, COLUMN, ROW, SLICE, Form
from bayesinr.image.picture import Picture, joined
from bayesinr.io.arrays import pages_of_array
from bayesinr.io.formats.npy.header import form_of
from bayesinr.io.limits import Limits
from bayesinr.io.page import DecodedPage, picture_of_pages
from bayesinr.io.reading import read_picture
from bayesinr.io.user_image import picture_of_image
from bayesinr.limits import MAX_PIXELS

_AXES_OF_LAYOUT = {"bands": "YXC", "pages": "QYXS"}  # In tifffile's letters.
_PICTURE_TYPES = ("b1", "u1", "u2")  # An array of any other type is no plain picture.
_MOST_CHANNELS = 4  # Of a pixel's colours and alpha.


class Array(NamedTuple):
    """An array that is no plain picture. It comes back with its own shape, axes and type."""

    values: np.ndarray
    form: Form

    def picture(self, limits: Limits) -> Picture:
        """Return the array as a picture, with a page for each of its slices."""
        return picture_of_pages(pages_of_array(lambda: self.values, self.form, limits))


def input_of(
    image: object, max_pixels: int, layout: str | None = None, axes: str | None = None
) -> Path | Picture | Array:
    """Return what the caller gave as a path that is yet to be read, a picture, or an array.

    `layout` and `axes` are the API's two ways to say what an array's axes are.
    """
    if isinstance(image, np.ndarray):
        return _input_of_array(image, max_pixels, layout, axes)
    if layout is not None or axes is not None:
        name = "layout" if layout else "axes"
        raise ConfigError(f"{name} is for an array; a file or an image has its own")
    if isinstance(image, Image.Image):
        return picture_of_image(image, max_pixels)
    if not isinstance(image, str | os.PathLike):
        kind = type(image).__name__
        raise ImageError(f"give a Pillow image, a numpy array or a path, not a {kind}")
    return Path(image)


def any_picture(image: object, max_pixels: int) -> Picture:
    """Return the picture of a path, a Pillow image or an array."""
    source = input_of(image, max_pixels)
    if isinstance(source, Picture):
        return source
    if isinstance(source, Array):
        return source.picture(Limits(max_pixels))
    with naming(image):
        return read_picture(source, max_pixels)


def _input_of_array(
    array: np.ndarray, max_pixels: int, layout: str | None, axes: str | None
) -> Picture | Array:
    """Return an array as a picture if it plainly is one, and otherwise with its form."""
    if layout not in (None, "bands", "pages"):
        raise ConfigError(f'layout must be "bands" or "pages", not {layout!r}')
    if layout and axes is not None:
        raise ConfigError("give only one of layout and axes")
    if isinstance(array, np.ma.MaskedArray):
        raise ImageError("a masked array's mask would be lost; give array.filled(value)")
    volume = _as_volume(array, layout)
    if layout and volume is None:
        raise ImageError(f"an array of shape {array.shape} does not have the layout {layout!r}")
    has_picture_type = array.dtype.str[1:] in _PICTURE_TYPES
    is_large_stack = bool(layout) and array.size > MAX_PIXELS and max_pixels >= MAX_PIXELS
    if volume is None or axes is not None or not has_picture_type or is_large_stack:
        names = _AXES_OF_LAYOUT[layout][: array.ndim] if layout else axes
        return Array(np.asarray(array), form_of(array.shape, array.dtype, names))
    picture = _picture_of_volume(volume, max_pixels, has_bands=layout == "bands")
    if array.dtype != bool:
        return picture
    # Booleans are shown as black and white, so only a form can tell that they were no bytes.
    roles = (SLICE if layout == "pages" else "") + ROW + COLUMN + CHANNEL
    axis_names = _AXES_OF_LAYOUT[layout][: array.ndim] if layout else ""
    return replace(picture, form=Form(array.shape, "|b1", roles[: array.ndim], axis_names))


def _as_volume(array: np.ndarray, layout: str | None) -> np.ndarray | None:
    """Return a view of (pages, rows, columns, channels), if the array has a picture's shape."""
    volume = array if layout == "pages" else array[None]
    if volume.ndim == 3:
        volume = volume[..., None]
    if volume.ndim != 4 or not volume.size:
        return None
    return volume if layout == "bands" or volume.shape[3] <= _MOST_CHANNELS else None


def _picture_of_volume(volume: np.ndarray, max_pixels: int, has_bands: bool) -> Picture:
    """Return the picture of (pages, rows, columns, channels) of booleans, 8 bits or 16 bits."""
    page_count, height, width, channels = volume.shape
    Limits(max_pixels).check(width, height, parts=channels if has_bands else page_count)
    # Either way this makes a copy, since the caller may change the array while a batch is at work.
    if volume.dtype == bool:
        volume = volume * np.uint8(255)
    else:
        volume = volume.astype(volume.dtype.newbyteorder("="))
    if has_bands:
        return DecodedPage.of_bands(volume[0]).picture()
    return joined([DecodedPage.of_array(samples).picture() for samples in volume])
