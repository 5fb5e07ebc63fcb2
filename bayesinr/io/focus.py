"""Reading the `focus` option: the rectangles and mask images that say what matters most."""

import os
import re
from numbers import Integral, Real
from typing import Any

import numpy as np

from bayesinr.errors import ConfigError
from bayesinr.io.inputs import any_picture
from bayesinr.settings import Mask, Rectangle, Region

_NUMBER_LIST = re.compile(r"[-+\d.\s]*(,[-+\d.\s]*)+")
_WHOLE_NUMBER = re.compile(r"\s*\d{1,9}\s*")
_NOT_WHOLE = -1  # Stands for a number that is refused, as any negative one is.
_GREY_LEVELS = 32  # Of 255. Channels this close are grey, and a pixel this dark is black.


def regions_of(focus: Any, max_pixels: int) -> tuple[Region, ...]:
    """Return the regions of `focus`, which is `None`, a rectangle, a mask, or several of those."""
    if focus is None:
        return ()
    is_several = isinstance(focus, tuple | list) and not _is_row_of_numbers(focus)
    items = focus if is_several else [focus]
    return tuple(_rectangle_of(item) or _mask_of(item, max_pixels) for item in items)


def _is_row_of_numbers(item: Any) -> bool:
    """Return whether `item` is a tuple, a list or a flat array that starts with a number."""
    is_row = isinstance(item, tuple | list) or (isinstance(item, np.ndarray) and item.ndim == 1)
    return is_row and len(item) > 0 and isinstance(item[0], Real)


def _rectangle_of(item: Any) -> Rectangle | None:
    """Return the rectangle of four numbers, or of text such as `10,20,64,48`.

    For anything but numbers, which is then a mask, the result is `None`.
    """
    if isinstance(item, str) and _NUMBER_LIST.fullmatch(item):
        words = item.split(",")
        numbers = [int(word) if _WHOLE_NUMBER.fullmatch(word) else _NOT_WHOLE for word in words]
    elif _is_row_of_numbers(item):
        numbers = [int(number) if isinstance(number, Integral) else _NOT_WHOLE for number in item]
    else:
        return None
    if len(numbers) != 4 or min(numbers) < 0 or not all(numbers[2:]):
        raise ConfigError(
            f"a focus is X,Y,W,H in whole pixels from 0, with W and H above 0, not {item}"
        )
    return Rectangle(*numbers)


def _mask_of(image: Any, max_pixels: int) -> Mask:
    """Return the mask that a path, a Pillow image or an array holds.

    Its lightest grey matters most. What is transparent counts as black.
    """
    name = os.fspath(image) if isinstance(image, str | os.PathLike) else "that was given"
    if isinstance(image, np.ndarray) and image.dtype.kind in "bif":
        weights = np.nan_to_num(image.astype(float), posinf=1).clip(0)
        image = np.rint(weights * (255 / (weights.max(initial=0) or 1))).astype(np.uint8)
    if isinstance(image, str) and not os.path.exists(image):
        raise ConfigError(f"the focus {name} is neither X,Y,W,H nor an image file")
    picture = any_picture(image, max_pixels)
    levels = picture.levels()
    grey = picture.pixels.mean(2, np.float32)
    if picture.alpha is not None:
        levels = levels * (picture.alpha[..., None] > 0)
        grey = grey * picture.alpha
    # Colour on black can mean one thing only. On white or on a photo, it may be the darker part.
    has_colour = (np.ptp(levels, 2) > _GREY_LEVELS).any()
    if has_colour and (levels.max(2) < _GREY_LEVELS).mean() < 0.5:
        raise ConfigError(f"the focus mask {name} is not grey; paint white on black")
    if not grey.any():
        raise ConfigError(f"the focus mask {name} is all black; paint what matters in white")
    return Mask(name, np.rint(255 * (grey / grey.max())).astype(np.uint8))
