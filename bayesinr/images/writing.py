"""From a picture to a Pillow image, or to the bytes of an image file."""

import io
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, PngImagePlugin

from bayesinr.errors import OutputError
from bayesinr.images.colour import tags_as_info
from bayesinr.images.picture import Picture


class _Format(NamedTuple):
    alpha: bool
    depth: bool
    profile: bool
    lossy: bool
    options: dict[str, Any]


_FORMATS = {
    "PNG": _Format(True, True, True, False, {"compress_type": zlib.Z_RLE}),
    "TIFF": _Format(True, True, True, False, {"compression": "tiff_adobe_deflate"}),
    "WEBP": _Format(True, False, True, False, {"lossless": True}),
    "JPEG2000": _Format(True, True, False, False, {}),
    "PPM": _Format(False, True, False, False, {}),
    "BMP": _Format(False, False, False, False, {}),
    "JPEG": _Format(False, False, True, True, {"quality": 95, "subsampling": 0}),
    "AVIF": _Format(True, False, True, True, {"quality": 90, "subsampling": "4:4:4"}),
}


def format_for(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in _FORMATS:
        raise OutputError(
            f"cannot tell a format from {path.name}; "
            "end it with .png, .tif, .webp, .jp2, .ppm, .pgm, .bmp, .jpg or .avif"
        )
    return name


def image_of(picture: Picture) -> Image.Image:
    samples = (
        picture.pixels if picture.alpha is None else np.dstack([picture.pixels, picture.alpha])
    )
    image = Image.fromarray(samples[..., 0] if samples.shape[2] == 1 else samples)
    image.info |= tags_as_info(picture).items()
    return image


def image_file(picture: Picture, name: str = "PNG") -> tuple[bytes, list[str]]:
    """The file, and what it could not keep. To lose the alpha or the depth is an error."""
    holds = _FORMATS[name]
    if picture.alpha is not None and not holds.alpha:
        raise OutputError(f"{name} cannot hold this picture's alpha; write a .png")
    if picture.used and not holds.depth:
        raise OutputError(f"{name} cannot hold this picture's 16-bit depth; write a .png")
    losses, options = [], dict(holds.options)
    if holds.lossy:
        losses.append(f"{name} is lossy, so this is not exactly the decoded picture")
    if picture.profile and holds.profile:
        options["icc_profile"] = picture.profile
    elif picture.profile:
        losses.append(f"{name} cannot hold the colour profile")
    if name == "PNG":
        options["pnginfo"] = chunks = PngImagePlugin.PngInfo()
        tags = {b"sRGB": b"\0" * picture.srgb, b"gAMA": picture.gamma, b"cHRM": picture.primaries}
        for tag in filter(tags.get, tags):
            chunks.add(tag, tags[tag])
    elif picture.gamma or picture.primaries:
        losses.append(f"{name} cannot hold the gamma and primaries")
    file = io.BytesIO()
    try:
        image_of(picture).save(file, name, **options)
    except (OSError, ValueError, RuntimeError) as error:
        raise OutputError(f"{name} cannot hold this picture ({error}); write a .png") from error
    return file.getvalue(), losses
