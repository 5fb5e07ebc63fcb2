"""The array that a TIFF's pages make, by the axes that tifffile, ImageJ or OME wrote.

Each of them puts the array's shape in the first page's description, in a way of its own. The axes
have tifffile's letters: Y and X, S for a pixel's samples, and T, Z and C for time, depth and
channels. tifffile gives a page's own shape as (planes, depth, height, width, channels).
"""

import math
import re
from contextlib import suppress

from bayesinr.errors import ConfigError
from bayesinr.image import calibration
from bayesinr.image.form import CHANNEL, COLUMN, DTYPES, MOST_AXES, ROW, SLICE, Form
from bayesinr.io.formats.tiff.page_kinds import TiffPage

Axes = list[tuple[str, int]]  # Each axis's letter or role, and its length.

_IMAGEJ_FIELD = re.compile(rb"(?m)^(\w+)=(\d{1,9})$")
_IMAGEJ_AXES = {"T": b"frames", "Z": b"slices", "C": b"channels"}  # The slowest is first.
_OME_PIXELS = re.compile(rb"<(?:\w+:)?Pixels\s[^<>]*")
_XML_ATTRIBUTE = re.compile(rb"\s(\w+)=[\"']([^\"']*)")


def form_of(page: TiffPage, slice_count: int, is_shown: bool) -> Form | None:
    """Return the form of this many slices like `page`, or `None` if they are of no usual type.

    `is_shown` is whether a viewer shows their values as they are. Where no axes are written, the
    picture is shown with its bands last, which a page in planes does not have.
    """
    if page.dtype is None or not DTYPES.fullmatch(page.dtype.str):
        return None
    dtype = page.dtype.str.replace("b1", "u1")
    with suppress(ValueError, KeyError, TypeError, ConfigError):  # A description may hold anything.
        shape, letters = _described_shape(page)
        roles = _roles(shape, page, slice_count)
        return Form(shape, dtype, roles, letters, is_tiff=True, is_shown=is_shown)
    axes = [(SLICE, slice_count), *_page_axes(page)]
    axes = [(role, length) for role, length in axes if length > 1 or role in (ROW, COLUMN)]
    shape = tuple(length for _, length in axes)
    roles = "".join(role for role, _ in axes)
    plane_count = page.shaped[0]
    return Form(shape, dtype, roles, "", is_tiff=True, is_shown=is_shown and plane_count == 1)


def _page_axes(page: TiffPage) -> Axes:
    """Return the role and the length of each of a page's own axes."""
    planes, _, height, width, channels = page.shaped
    return [(CHANNEL, planes), (ROW, height), (COLUMN, width), (CHANNEL, channels)]


def _described_shape(page: TiffPage) -> tuple[tuple[int, ...], str]:
    """Return the shape in a page's description, and a letter for each axis if it gives them.

    Raises `ValueError` if it gives no shape.
    """
    description = page.description.encode(errors="replace")
    fields = calibration.shaped(description)
    if fields:
        shape = tuple(fields["shape"])
        letters = fields.get("axes", "")
    else:
        planes, _, height, width, channels = page.shaped
        axes = _leading_axes(description, planes * channels)
        if not axes:
            raise ValueError("the description gives no shape")
        axes += [("S", planes), ("Y", height), ("X", width), ("S", channels)]
        axes = [(letter, length) for letter, length in axes if length != 1 or letter in "YX"]
        shape = tuple(length for _, length in axes)
        letters = "".join(letter for letter, _ in axes)
    has_all_letters = re.fullmatch(f"[A-Za-z]{{{len(shape)}}}", letters)
    return shape, letters if has_all_letters else ""


def _leading_axes(description: bytes, samples_a_pixel: int) -> Axes:
    """Return the axes before a page's own, by ImageJ's or OME's description. Others give none."""
    if calibration.is_imagej(description):
        fields = dict(_IMAGEJ_FIELD.findall(description))
        return [(letter, int(fields.get(key, 1))) for letter, key in _IMAGEJ_AXES.items()]
    elements = _OME_PIXELS.findall(description)
    if not calibration.is_ome(description) or len(elements) != 1:
        return []
    attributes = {name.decode(): value for name, value in _XML_ATTRIBUTE.findall(elements[0])}
    fastest_first = attributes["DimensionOrder"].decode()[len("XY") :]
    axes = []
    for letter in reversed(fastest_first):
        length = int(attributes[f"Size{letter}"])
        if letter == "C":  # OME counts a pixel's samples among the channels.
            length //= samples_a_pixel
        axes.append((letter, length))
    return axes


def _roles(shape: tuple[int, ...], page: TiffPage, slice_count: int) -> str:
    """Return the role of each axis of a described shape. Those that are not the page's are slices.

    Raises `ValueError` unless the shape is that of the pages, but for axes of length 1.
    """
    unmatched = _page_axes(page)  # They are matched from the last.
    roles = ""
    for length in reversed(shape):
        # The description may leave out a page's axis of length 1.
        while unmatched and unmatched[-1][1] == 1 and (length != 1 or unmatched[-1][0] == CHANNEL):
            unmatched.pop()
        if unmatched and unmatched[-1][1] == length:
            role, _ = unmatched.pop()
        elif not unmatched or length == 1:
            role = SLICE
        else:
            raise ValueError("the shape does not end as the page's does")
        roles = role + roles
    if math.prod(shape) != slice_count * page.size or len(shape) > MOST_AXES or min(shape) < 1:
        raise ValueError("the shape is not that of the pages")
    return roles
