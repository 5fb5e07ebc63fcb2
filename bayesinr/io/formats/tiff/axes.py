"""The array that a TIFF's pages make, by the axes that tifffile, ImageJ or OME wrote."""

import math
import re
from contextlib import suppress
from typing import Any

from bayesinr.errors import ConfigError
from bayesinr.image import calibration
from bayesinr.image.form import CHANNEL, COLUMN, DTYPES, MOST_AXES, ROW, SLICE, Form

Axes = list[tuple[str, int]]


def _leading_axes(description: bytes, samples: int) -> Axes:
    """Those before a page's own. OME counts a pixel's `samples` among the channels."""
    if calibration.is_imagej(description):
        fields = dict(re.findall(rb"(?m)^(\w+)=(\d{1,9})$", description))
        names = {"T": b"frames", "Z": b"slices", "C": b"channels"}
        return [(axis, int(fields.get(key, 1))) for axis, key in names.items()]
    pixels = re.findall(rb"<(?:\w+:)?Pixels\s[^<>]*", description)
    if not calibration.is_ome(description) or len(pixels) != 1:
        return []
    fields = {a.decode(): b for a, b in re.findall(rb"\s(\w+)=[\"']([^\"']*)", pixels[0])}
    order = fields["DimensionOrder"].decode()[:1:-1]
    return [(x, int(fields[f"Size{x}"]) // (samples if x == "C" else 1)) for x in order]


def _roles(shape: tuple[int, ...], page: Any, slices: int) -> str:
    """Raises `ValueError` unless the shape is that of the pages, but for axes of length 1."""
    planes, _, height, width, channels = page.shaped
    left = [(CHANNEL, planes), (ROW, height), (COLUMN, width), (CHANNEL, channels)]
    roles = ""
    for size in reversed(shape):
        while left and left[-1][1] == 1 and (size != 1 or left[-1][0] == CHANNEL):
            left.pop()
        is_own = left and left[-1][1] == size
        if not is_own and left and size != 1:
            raise ValueError
        roles = (left.pop()[0] if is_own else SLICE) + roles
    if math.prod(shape) != slices * page.size or len(shape) > MOST_AXES or min(shape) < 1:
        raise ValueError
    return roles


def form_of(page: Any, slices: int, is_shown: bool) -> Form | None:
    """Of this many pages like the first. With no axes written, it is shown with its bands last."""
    if page.dtype is None or not DTYPES.fullmatch(page.dtype.str):
        return None
    dtype, text = page.dtype.str.replace("b1", "u1"), page.description.encode(errors="replace")
    planes, _, height, width, channels = page.shaped
    with suppress(ValueError, KeyError, TypeError, ConfigError):
        if fields := calibration.shaped(text):
            shape, names = tuple(fields["shape"]), fields.get("axes", "")
        elif leading := _leading_axes(text, planes * channels):
            own = [("S", planes), ("Y", height), ("X", width), ("S", channels)]
            axes = [x for x in leading + own if x[1] != 1 or x[0] in "YX"]
            shape, names = tuple(x for _, x in axes), "".join(x for x, _ in axes)
        else:
            raise ValueError
        names = names if re.fullmatch(f"[A-Za-z]{{{len(shape)}}}", names) else ""
        return Form(shape, dtype, _roles(shape, page, slices), names, True, is_shown)
    axes = [(SLICE, slices), (CHANNEL, planes), (ROW, height), (COLUMN, width), (CHANNEL, channels)]
    roles, shape = zip(*(x for x in axes if x[1] > 1 or x[0] in (ROW, COLUMN)), strict=True)
    return Form(shape, dtype, "".join(roles), "", True, is_shown and planes == 1)
