"""What a codec under comparison is, and Pillow's codecs at their best settings for PSNR."""

import io
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.images.picture import Picture
from bayesinr.images.writing import image_of

ANCHOR = "AVIF"


@dataclass(frozen=True)
class Codec:
    name: str
    settings: Sequence[float]  # From the smallest file to the largest.
    write: Callable[[Picture, float], bytes]
    read: Callable[[bytes, Picture], np.ndarray]  # Samples like the given picture's.
    identity: str = ""  # What the results depend on besides the name.
    sized: Callable[[Picture, int], bytes] | None = None  # Meets a budget directly.


def _pillow(
    name: str, kind: str, settings: Sequence[float], options: Callable[[float], dict[str, Any]]
) -> Codec:
    """They get a 16-bit picture as 8 bits over its range in use, which is all that most take."""

    def write(picture: Picture, setting: float) -> bytes:
        file, pixels = io.BytesIO(), np.rint(picture.levels()).astype(np.uint8)
        image_of(Picture(pixels=pixels)).save(file, kind, **options(setting))
        return file.getvalue()

    def read(data: bytes, like: Picture) -> np.ndarray:
        image = Image.open(io.BytesIO(data)).convert("L" if like.pixels.shape[2] == 1 else "RGB")
        return like.samples(np.atleast_3d(np.asarray(image, np.float32)))

    return Codec(name, settings, write, read)


def others() -> list[Codec]:
    """AVIF first. JPEG XL is among them if pillow-jxl-plugin is installed."""
    avif = {"speed": 6, "subsampling": "4:4:4", "advanced": {"tune": "psnr"}, "max_threads": 1}
    j2k = {"irreversible": True, "mct": 1, "no_jp2": True, "quality_mode": "rates"}
    qualities = (5, 15, 30, 50, 70, 85, 93, 98)
    codecs = [
        _pillow(
            ANCHOR, "AVIF", (8, 20, 32, 44, 56, 68, 80, 92), lambda x: avif | {"quality": int(x)}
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
    with suppress(ImportError):
        import pillow_jxl  # noqa: F401 - Importing it registers it.

        codecs.append(_pillow("JPEG XL", "JXL", qualities, lambda x: {"quality": int(x)}))
    return codecs
