"""What the formats that use Pillow share: its pixels as a page, saving, and its global limit."""

import io
import logging
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image, ImageFile

from bayesinr.image.colour import converted
from bayesinr.io.failures import undrawn_samples
from bayesinr.io.page import INDICES_LOST, DecodedPage
from bayesinr.limits import MAX_PIXELS
from bayesinr.losses import Loss, LossKind

_GREY_MODES = ("1", "L", "LA", "La")
_PALETTE_MODES = ("P", "PA")
_PACKING_PALETTES = ("GIF", "ICO")  # In these formats indices are only a way to pack colours.
_DEEP_WHITE = 65535


def page_of_image(image: Image.Image) -> DecodedPage:
    """Load the frame that an image is at, and return it as grey or RGB with any alpha."""
    image.load()
    info = dict(image.info)
    transparent = image.info.get("transparency")
    losses = []
    if image.mode in ("CMYK", "LAB"):
        losses.append(Loss(LossKind.COLOUR, f"converted from {image.mode} to RGB"))
        profile = info.pop("icc_profile", None) or b""
        image = converted(image, profile) or image.convert("RGB")
    if is_deep(image):
        return _keyed_grey(_deep_grey(image), transparent, info)
    if image.mode in ("1", "L") and transparent is not None:
        if image.mode == "1":
            transparent = 255 if transparent else 0
        return _keyed_grey(np.asarray(image.convert("L")), transparent, info)
    has_palette = image.mode in _PALETTE_MODES
    if has_palette and image.format not in _PACKING_PALETTES:
        losses.append(INDICES_LOST)
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        mode += "A"
    page = DecodedPage.of_array(np.asarray(image if image.mode == mode else image.convert(mode)))
    return replace(page, info=info, losses=losses, is_as_stored=not has_palette)


def page_losing(image: Image.Image, losses: list[Loss]) -> DecodedPage:
    """Return the page of an image whose file is not split, with what else that file holds."""
    page = page_of_image(image)
    return replace(page, losses=page.losses + losses, is_as_stored=False)


def is_deep(image: Image.Image) -> bool:
    """Return whether an image is grey of more than 8 bits, in integers or floats."""
    return image.mode.startswith(("I", "F"))


def _deep_grey(image: Image.Image) -> np.ndarray:
    """Return a deep image's (height, width) in 16 bits. One that does not fit those is refused."""
    grey = np.asarray(image)
    if image.mode == "F":
        raise undrawn_samples(grey.dtype, image.size)
    if grey.max() > _DEEP_WHITE:
        raise undrawn_samples(np.dtype(np.uint32), image.size)
    if grey.min() < 0:
        raise undrawn_samples(grey.dtype, image.size)
    return grey.astype(np.uint16)


def _keyed_grey(grey: np.ndarray, transparent: int | None, info: dict[Any, Any]) -> DecodedPage:
    """Return the page of (height, width), with an alpha channel if one value is `transparent`."""
    alpha = None
    if transparent is not None:
        opaque = grey.dtype.type(np.iinfo(grey.dtype).max)
        alpha = opaque * (grey != transparent)
    return DecodedPage(grey[..., None], alpha, info)


def opened_as(name: str, data: bytes) -> ImageFile.ImageFile:
    """Return a file as Pillow opens it, trying only the format of this name."""
    return Image.open(io.BytesIO(data), formats=[name])


def saved_as(name: str, samples: np.ndarray, **options: Any) -> bytes:
    """Return the file that Pillow writes of these samples, in the format of this name."""
    file = io.BytesIO()
    Image.fromarray(samples).save(file, name, **options)
    return file.getvalue()


def without_empty(options: dict[str, Any]) -> dict[str, Any]:
    """Return the tags that have a value. Pillow would write an empty one too."""
    return {key: value for key, value in options.items() if value}


def use_own_pixel_limit(max_pixels: int) -> None:
    """Set Pillow's limit on pixels for the whole process, and silence the image libraries.

    Only this package's commands call it. As a library, it leaves those settings alone.
    """
    _set_pillows_limit(max(max_pixels, MAX_PIXELS))  # It still guards embedded images.


def child_setup() -> Callable[[], None]:
    """Return a function that gives a child process the limit that Pillow has in this one."""
    return partial(_set_pillows_limit, Image.MAX_IMAGE_PIXELS)


def _set_pillows_limit(limit: int | None) -> None:
    """Set Pillow's limit on pixels, and turn off the image libraries' warnings and logs."""
    Image.MAX_IMAGE_PIXELS = limit
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
