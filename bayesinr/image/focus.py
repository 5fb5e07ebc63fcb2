"""The parts of a picture that matter most: rectangles, and grey masks."""

import os
import re
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesinr.errors import ConfigError
from bayesinr.image.inputs import any_picture
from bayesinr.settings import Mask, Rectangle, Region

_GREY_LEVELS = 32


def _is_numbers(given: Any) -> bool:
    is_row = isinstance(given, tuple | list) or (isinstance(given, np.ndarray) and given.ndim == 1)
    return is_row and len(given) > 0 and isinstance(given[0], Real)


def _rectangle_of(given: Any) -> Rectangle | None:
    """From four numbers, or from text such as `10,20,64,48`. Anything else is a mask."""
    if isinstance(given, str) and re.fullmatch(r"[-+\d.\s]*(,[-+\d.\s]*)+", given):
        numbers = [int(x) if re.fullmatch(r"\s*\d{1,9}\s*", x) else -1 for x in given.split(",")]
    elif _is_numbers(given):
        numbers = [int(x) if isinstance(x, Integral) else -1 for x in given]
    else:
        return None
    if len(numbers) != 4 or min(numbers) < 0 or not all(numbers[2:]):
        raise ConfigError(
            f"a focus is X,Y,W,H in whole pixels from 0, with W and H above 0, not {given}"
        )
    return Rectangle(*numbers)


def _mask_of(given: Any, max_pixels: int) -> Mask:
    """Its lightest grey matters most. What is transparent counts as black."""
    name = os.fspath(given) if isinstance(given, str | os.PathLike) else "that was given"
    if isinstance(given, np.ndarray) and given.dtype.kind in "bif":
        given = np.nan_to_num(given.astype(float), posinf=1).clip(0)
        given = np.rint(given * (255 / (given.max(initial=0) or 1))).astype(np.uint8)
    if isinstance(given, str) and not os.path.exists(given):
        raise ConfigError(f"the focus {name} is neither X,Y,W,H nor an image file")
    picture = any_picture(given, max_pixels)
    levels = picture.levels() * (1 if picture.alpha is None else picture.alpha[..., None] > 0)
    # Colour on black can mean one thing only. On white or on a photo, it may be the darker part.
    if (np.ptp(levels, 2) > _GREY_LEVELS).any() and (levels.max(2) < _GREY_LEVELS).mean() < 0.5:
        raise ConfigError(f"the focus mask {name} is not grey; paint white on black")
    grey = picture.pixels.mean(2, np.float32) * (1 if picture.alpha is None else picture.alpha)
    if not grey.any():
        raise ConfigError(f"the focus mask {name} is all black; paint what matters in white")
    return Mask(name, np.rint(255 * (grey / grey.max())).astype(np.uint8))


def regions_of(given: Any, max_pixels: int) -> tuple[Region, ...]:
    """From `None`, a rectangle, a mask, or several of those."""
    is_many = isinstance(given, tuple | list) and not _is_numbers(given)
    items = given if is_many else [] if given is None else [given]
    return tuple(_rectangle_of(x) or _mask_of(x, max_pixels) for x in items)


def misfit_of(regions: Sequence[Region], height: int, width: int) -> str | None:
    """Why the regions do not suit a picture of this size."""
    for region in regions:
        if isinstance(region, Mask):
            if region.samples.shape != (height, width):
                rows, columns = region.samples.shape
                return (
                    f"it is {width}x{height}, but the focus mask {region.name} is "
                    f"{columns}x{rows}; give a mask of the picture's size"
                )
        elif region.left >= width or region.top >= height:
            return (
                f"the focus {','.join(map(str, region))} lies outside its {width}x{height} pixels"
            )
    return None


def importance_of(regions: Sequence[Region], height: int, width: int) -> np.ndarray:
    """(height, width), from 0 to 1. Where regions overlap, the highest counts."""
    importance = np.zeros((height, width), np.float32)
    for region in regions:
        if isinstance(region, Mask):
            np.maximum(importance, region.samples / np.float32(255), out=importance)
        else:
            importance[region.top :, region.left :][: region.height, : region.width] = 1
    return importance


def islands_of(marked: np.ndarray, most: int) -> list[np.ndarray]:
    """The connected parts of a plane, from the largest. The last holds all that are left over."""
    padded = np.pad(marked, 1)
    left, width, parts = set(np.flatnonzero(padded).tolist()), padded.shape[1], []
    while left:
        part = [left.pop()]
        for at in part:
            near = left & {at - width, at - 1, at + 1, at + width}
            left -= near
            part += near
        parts.append(part)
    parts.sort(key=lambda part: (-len(part), min(part)))
    labels = np.full(padded.shape, -1)
    for number, part in enumerate(parts):
        labels.flat[part] = min(number, most - 1)
    return [labels[1:-1, 1:-1] == number for number in range(min(len(parts), most))]
