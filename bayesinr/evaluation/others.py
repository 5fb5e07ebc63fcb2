"""What a codec under comparison is, and the standard ones at their best settings."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image

from bayesinr.image.picture import Picture
from bayesinr.io.writing import image_of

ANCHOR, EYE_ANCHOR = "AVIF", "AVIF for looks"


@dataclass(frozen=True)
class Codec:
    name: str
    settings: Sequence[float]  # From the smallest file to the largest.
    write: Callable[[Picture, float], bytes]
    read: Callable[[bytes, Picture], np.ndarray]  # Samples like the given picture's.
    identity: str = ""  # What the results depend on besides the name.
    sized: Callable[[Picture, int], bytes] | None = None  # Meets a budget directly.


def _eight_bit(
    name: str,
    settings: Sequence[float],
    encode: Callable[[Image.Image, float], bytes],
    decode: Callable[[bytes], Image.Image],
) -> Codec:
    """They get a 16-bit picture as 8 bits over its range in use, which is all that most take."""

    def write(picture: Picture, setting: float) -> bytes:
        return encode(image_of(Picture(pixels=np.rint(picture.levels()).astype(np.uint8))), setting)

    def read(data: bytes, like: Picture) -> np.ndarray:
        image = decode(data).convert("L" if like.pixels.shape[2] == 1 else "RGB")
        return like.samples(np.atleast_3d(np.asarray(image, np.float32)))

    return Codec(name, settings, write, read)


def _pillow(
    name: str, kind: str, settings: Sequence[float], options: Callable[[float], dict[str, Any]]
) -> Codec:
    def encode(image: Image.Image, setting: float) -> bytes:
        image.save(file := io.BytesIO(), kind, **options(setting))
        return file.getvalue()

    return _eight_bit(name, settings, encode, lambda data: Image.open(io.BytesIO(data)))


def _avif(name: str, tune: str) -> Codec:
    fixed = {"speed": 6, "subsampling": "4:4:4", "advanced": {"tune": tune}, "max_threads": 1}
    qualities = (8, 20, 32, 44, 56, 68, 80, 92)
    return _pillow(name, "AVIF", qualities, lambda x: fixed | {"quality": int(x)})


def others() -> list[Codec]:
    """The two anchors first."""
    j2k = {"irreversible": True, "mct": 1, "no_jp2": True, "quality_mode": "rates"}
    qualities = (5, 15, 30, 50, 70, 85, 93, 98)
    return [
        _avif(ANCHOR, "psnr"),
        _avif(EYE_ANCHOR, "iq"),
        _eight_bit(
            "JPEG XL",
            qualities,
            lambda image, x: bytes(imagecodecs.jpegxl_encode(np.asarray(image), int(x), effort=7)),
            lambda data: Image.fromarray(imagecodecs.jpegxl_decode(data)),
        ),
        _pillow("WebP", "WEBP", qualities, lambda x: {"method": 6, "quality": int(x)}),
        _pillow("JPEG", "JPEG", qualities, lambda x: {"optimize": True, "quality": int(x)}),
        _pillow(
            "JPEG 2000",
            "JPEG2000",
            (300, 150, 80, 40, 24, 14, 8, 4),
            lambda x: j2k | {"quality_layers": [x]},
        ),
    ]
