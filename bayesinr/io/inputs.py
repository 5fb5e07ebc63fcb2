"""From a Pillow image or an array to a picture."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bayesinr.errors import ConfigError, ImageError, naming
from bayesinr.image import exif, ifd
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture, joined
from bayesinr.io.failures import explained
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.tiff import reader as tiff
from bayesinr.io.formats.tiff import tags as tiff_tags
from bayesinr.io.limits import Limits
from bayesinr.io.page import Found, frames_lost, picture_of_pages
from bayesinr.io.reading import formats, found_in, found_in_image, picture_of_form, read_picture
from bayesinr.limits import MAX_PIXELS

_COLOUR_KEYS = ("icc_profile", "gamma", "chromaticity", "srgb", "dpi", "aspect")


def _file_of(image: Image.Image) -> bytes | None:
    """Of an image that is not loaded yet."""
    if not getattr(image, "tile", None) or not (file := getattr(image, "fp", None)):
        return None
    file.seek(0)
    return bytes(file.read())


def picture_of(image: Image.Image, max_pixels: int = MAX_PIXELS) -> Picture:
    """One that is not loaded yet is read from its file, which may hold more than Pillow gives.

    Whatever the caller changed in its metadata holds.
    """
    (limits := Limits(max_pixels)).check(*image.size)
    with explained():
        data, info = _file_of(image), dict(image.info)
        fresh = Image.open(io.BytesIO(data), formats=formats()) if data else None
        if data and image.format == "TIFF":
            found = tiff.read(data, limits, image.tell())[0]
            found.losses += frames_lost(getattr(image, "n_frames", 1), image.tell(), "page")
        elif data and fresh and _has_pixels_of(image, fresh):
            (found,) = found_in(data, limits)
        else:
            found, fresh = found_in_image(image, data, limits), None
            if image.format == "PNG" and "text" not in found.info:
                texts = (x for x in found.info.items() if isinstance(x[1], str))
                found.info["text"] = [x for x in texts if x[0] != png.XMP_KEY]
        if fresh:
            fresh.seek(image.tell())
            _follow_info(found, info, fresh.info)
            _follow_tiff_tags(found, image, fresh)
        _follow_exif(found, image, fresh)
        return picture_of_pages([found])


def _has_pixels_of(image: Image.Image, fresh: Image.Image) -> bool:
    """With no other frame sought, no smaller `draft` asked for, and the same colour key."""
    ours, theirs = ((x.size, x.mode, x.info.get("transparency")) for x in (image, fresh))
    return ours == theirs and not image.tell() and image.format in ("PNG", "PPM", "JPEG", "MPO")


def _follow_info(found: Found, info: dict[Any, Any], opened: dict[Any, Any]) -> None:
    changed = {key for key in info.keys() | opened.keys() if info.get(key) != opened.get(key)}
    for key in changed & {"exif", "xmp", "comment", *_COLOUR_KEYS}:
        found.info[key] = info.get(key)
    found.info = {key: x for key, x in found.info.items() if x is not None}
    text = [(key, x) for key, x in found.info.get("text", ()) if info or not opened]
    gone = changed | ({"Comment"} if "comment" in changed else set())
    found.info["text"] = [(key, x) for key, x in text if key not in gone]
    found.info["text"] += [
        (key, info[key]) for key in sorted(changed & dict(text).keys() & {*info})
    ]
    for key, held_in in (
        ("xmp", png.XMP_KEY),
        ("iptc", "photoshop"),
        ("iptc", "Raw profile type iptc"),
        ("exif", "Raw profile type exif"),
    ):
        if held_in in changed or (opened and not info):
            found.info.pop(key, None)
    if changed - info.keys():  # Tags that nobody has read may repeat what was removed.
        found.tags = []


def _follow_tiff_tags(found: Found, image: Image.Image, fresh: Image.Image) -> None:
    removed = {*getattr(fresh, "tag_v2", ())} - {*getattr(image, "tag_v2", ())}
    for code, key in ((tiff_tags.XMP, "xmp"), (tiff_tags.IPTC, "iptc")):
        if code in removed:
            found.info.pop(key, None)
    found.tags = [tag for tag in found.tags if tag.code not in removed]
    if removed and (style := exif.style_of(block := found.info.get("exif") or b"")):
        kept = exif.filtered(exif.parse(block), lambda path: path[0] not in removed)
        found.info["exif"] = exif.build(kept, style.order)[0]


def _contents(tags: Image.Exif) -> str:
    """As text, since a rational of 0/0 equals nothing."""
    inner = [tags.get_ifd(code) if code in tags else None for code in (ifd.EXIF, ifd.GPS)]
    outer = {code: x for code, x in tags.items() if code not in (ifd.EXIF, ifd.GPS)}
    return repr([x and sorted(x.items()) for x in (outer, *inner)])


def _follow_exif(found: Found, image: Image.Image, fresh: Image.Image | None) -> None:
    """`getexif` gives an object that the image keeps, and that the caller may have changed."""
    # Calling it here would load a PNG, and take an orientation from XMP.
    if (held := getattr(image, "_exif", None)) is None:
        return
    if not fresh or image.format != "TIFF":
        (fresh := Image.new("L", (1, 1))).info = image.info
    block, found.info["exif"] = found.info.get("exif"), None  # It stays removed on any error.
    with suppress(Exception):  # Pillow raises nearly every type on damaged tags.
        if _contents(held) == _contents(opened := fresh.getexif()):
            found.info["exif"] = block
            return
        turn = held.get(exif.ORIENTATION)
        if turn != opened.get(exif.ORIENTATION) and image.format != "TIFF":
            found.orientation = turn if turn in range(1, 9) else 1
        if block:
            edited = exif.parse(held.tobytes().removeprefix(exif.PREFIX))
            if image.format == "TIFF":
                edited = exif.filtered(edited, lambda path: path[0] in exif.DESCRIPTIVE)
            if exif.note_of(edited):
                edited, found.losses = exif.without_note(edited), [*found.losses, exif.NOTE_LOST]
            found.info["exif"] = exif.build(edited, held.endian or ">")[0]


class Array(NamedTuple):
    """One that is no plain picture: it comes back with its own shape, axes and type."""

    values: np.ndarray
    form: Form

    def picture(self, limits: Limits) -> Picture:
        return picture_of_form(lambda: self.values, self.form, limits)


def _of_array(
    array: np.ndarray, max_pixels: int, layout: str | None, axes: str | None
) -> Picture | Array:
    if layout not in (None, "bands", "pages"):
        raise ConfigError(f'layout must be "bands" or "pages", not {layout!r}')
    if layout and axes is not None:
        raise ConfigError("give only one of layout and axes")
    if isinstance(array, np.ma.MaskedArray):
        raise ImageError("a masked array's mask would be lost; give array.filled(value)")
    pages = array if layout == "pages" else array[None]
    pages = pages[..., None] if pages.ndim == 3 else pages
    is_shaped = pages.ndim == 4 and pages.size and (layout == "bands" or pages.shape[3] <= 4)
    if layout and not is_shaped:
        raise ImageError(f"an array of shape {array.shape} does not have the layout {layout!r}")
    if (
        axes is not None
        or not is_shaped
        or array.dtype.str[1:] not in ("b1", "u1", "u2")
        or (layout and array.size > MAX_PIXELS <= max_pixels)
    ):
        names = {"bands": "YXC", "pages": "QYXS"}[layout][: array.ndim] if layout else axes
        return Array(np.asarray(array), npy.form_of(array.shape, array.dtype, names))
    count, height, width, channels = pages.shape
    Limits(max_pixels).check(width, height, parts=channels if layout == "bands" else count)
    # A copy, since the caller may change the array while a batch is at work on it.
    pages = pages * np.uint8(255) if array.dtype == bool else pages.astype(array.dtype.str[1:])
    if layout == "bands":
        return Found(pages[0, ..., :1], bands=[*np.moveaxis(pages[0, ..., 1:], 2, 0)]).picture()
    return joined([Found.of_array(page).picture() for page in pages])


def input_of(
    image: object, max_pixels: int, layout: str | None = None, axes: str | None = None
) -> Path | Picture | Array:
    if isinstance(image, np.ndarray):
        return _of_array(image, max_pixels, layout, axes)
    if layout is not None or axes is not None:
        name = "layout" if layout else "axes"
        raise ConfigError(f"{name} is for an array; a file or an image has its own")
    if isinstance(image, Image.Image):
        return picture_of(image, max_pixels)
    if not isinstance(image, str | os.PathLike):
        kind = type(image).__name__
        raise ImageError(f"give a Pillow image, a numpy array or a path, not a {kind}")
    return Path(image)


def any_picture(image: object, max_pixels: int) -> Picture:
    if isinstance(given := input_of(image, max_pixels), Picture):
        return given
    if isinstance(given, Array):
        return given.picture(Limits(max_pixels))
    with naming(image):
        return read_picture(given, max_pixels)
