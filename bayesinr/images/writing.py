"""From a picture to an array, a Pillow image, or the bytes of an image file."""

import io
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bayesinr.errors import OutputError
from bayesinr.images.colour import tags_as_info
from bayesinr.images.formats import boxes, plain, png, tiff
from bayesinr.images.picture import Picture, in_eight_bits


def _by_pillow(name: str, picture: Picture, samples: np.ndarray, **options: Any) -> bytes:
    exif, xmp, text = picture.metadata
    tags = {"icc_profile": picture.profile, "exif": exif and b"Exif\0\0" + exif, "xmp": xmp}
    if name == "JPEG":
        tags["comment"] = "\n".join(
            x if key == "Comment" else f"{key}: {x}" for key, x in text
        ).encode()
        if picture.resolution:
            *both, per_inch = picture.resolution
            options["dpi"] = [min(x * (1 if per_inch else 72 / min(both)), 65535) for x in both]
    options |= {key: x for key, x in tags.items() if x}
    Image.fromarray(samples).save(file := io.BytesIO(), name, **options)
    return file.getvalue()


class _Format(NamedTuple):
    holds: str
    write: Callable[[Picture, np.ndarray], bytes] | None
    lossy: bool = False


_FORMATS = {
    "PNG": _Format("alpha depth profile gamma code-points resolution EXIF XMP text", png.write),
    "TIFF": _Format("alpha depth profile parts resolution EXIF XMP", None),
    "WEBP": _Format(
        "alpha profile EXIF XMP", partial(_by_pillow, "WEBP", lossless=True, exact=True)
    ),
    "JPEG2000": _Format("alpha depth profile", boxes.write_jpeg2000),
    "PPM": _Format("depth", plain.write_pnm),
    "BMP": _Format("profile resolution", plain.write_bmp),
    "JPEG": _Format(
        "profile resolution EXIF XMP text",
        partial(_by_pillow, "JPEG", quality=95, subsampling=0),
        True,
    ),
    "AVIF": _Format(
        "alpha profile EXIF XMP", partial(_by_pillow, "AVIF", quality=90, subsampling="4:4:4"), True
    ),
}
_NAMES = {
    "profile": "colour profile",
    "gamma": "gamma and primaries",
    "code-points": "wide-gamut or HDR code points",
    "resolution": "resolution or the pixels' shape",
}
_JPEG_SEGMENT_BYTES = 65_000


def format_for(path: Path) -> str:
    name = Image.registered_extensions().get(path.suffix.lower())
    if name not in _FORMATS:
        raise OutputError(
            f"cannot tell a format from {path.name}; "
            "end it with .png, .tif, .webp, .jp2, .ppm, .pgm, .bmp, .jpg or .avif"
        )
    return name


def is_lossy(name: str) -> bool:
    return _FORMATS[name].lossy


def _samples(page: Picture) -> np.ndarray:
    """The colours, any alpha, and then the bands. A lone channel has no axis."""
    more = [page.alpha] * (page.alpha is not None) + [band.pixels for band in page.bands]
    samples = np.dstack([page.pixels, *more]) if more else page.pixels  # type: ignore[list-item]
    return np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)


def array_of(picture: Picture) -> np.ndarray | list[np.ndarray]:
    pages = [*map(_samples, (picture, *picture.pages))]
    if len({(x.shape, x.dtype) for x in pages}) > 1:
        return pages
    return np.stack(pages) if picture.pages else pages[0]


def _is_deep_grey(picture: Picture) -> bool:
    """The one deep kind that Pillow holds."""
    return bool(picture.used) and picture.pixels.shape[2] == 1 and picture.alpha is None


def _fitted(picture: Picture, holder: str, holds: list[str]) -> tuple[Picture, list[str]]:
    """With only the parts and the depth that `holder` has room for, and what that loses."""
    losses = []
    if "parts" not in holds:
        for kind, more in (("page", picture.pages), ("band", picture.bands)):
            if more:
                losses.append(f"{holder} takes only the first {kind} of {len(more) + 1}")
        picture = replace(picture, bands=(), pages=())
    if picture.used and "depth" not in holds and not _is_deep_grey(picture):
        picture = in_eight_bits(picture)
        losses.append(f"{holder} cannot hold its 16-bit samples, so they are written at 8 bits")
    return picture, losses


def as_pillow_holds(picture: Picture) -> tuple[Picture, list[str]]:
    picture, losses = _fitted(picture, "a Pillow image", [])
    return picture, [f"{loss}; decompress_array gives all" for loss in losses]


def info_of(picture: Picture) -> dict[str, Any]:
    """The tags, under the keys that Pillow's own readers use."""
    (exif, xmp, text), info = picture.metadata, tags_as_info(picture)
    info |= {key: x for key, x in (("exif", exif and b"Exif\0\0" + exif), ("xmp", xmp)) if x}
    if picture.resolution:
        info["dpi" if picture.resolution.per_inch else "aspect"] = picture.resolution[:2]
    return info | ({"text": list(text)} if text else {})


def image_of(picture: Picture) -> Image.Image:
    """Of a picture `as_pillow_holds` it."""
    image = Image.fromarray(_samples(picture))
    image.info |= info_of(picture).items()
    return image


def lossy_note(name: str) -> str:
    return f"{name} is lossy, so this is not exactly the decoded picture"


def image_file(picture: Picture, name: str = "PNG") -> tuple[bytes, list[str]]:
    """The file, and what it could not keep. To lose the alpha or a grey's depth is an error."""
    kind, holds = _FORMATS[name], _FORMATS[name].holds.split()
    if picture.alpha is not None and "alpha" not in holds:
        raise OutputError(f"{name} cannot hold this picture's alpha; write a .png")
    if _is_deep_grey(picture) and "depth" not in holds:
        raise OutputError(f"{name} cannot hold this picture's 16-bit depth; write a .png")
    picture, losses = _fitted(picture, name, holds)
    losses = [f"{loss}; a .tif holds all" for loss in losses]
    if kind.lossy:
        losses.append(lossy_note(name))
    exif, xmp, text = picture.metadata
    tags: dict[str, Any] = {"EXIF": exif, "XMP": xmp, "text": text}
    if name == "JPEG":
        large = {
            key
            for key, x in tags.items()
            if len(x if isinstance(x, bytes) else repr(x).encode()) > _JPEG_SEGMENT_BYTES
        }
        holds = [x for x in holds if x not in large]
        picture = replace(
            picture, metadata=picture.metadata._replace(**{x.lower(): tags[x][:0] for x in large})
        )
    # These formats would hold a grey picture as colours, which a grey profile does not fit.
    if name in ("WEBP", "BMP") and picture.pixels.shape[2] == 1:
        holds.remove("profile")
    has = tags | {
        "profile": picture.profile,
        "gamma": picture.gamma or picture.primaries,
        "code-points": picture.code_points,
        "resolution": picture.resolution,
    }
    losses += [
        f"{name} cannot hold the {_NAMES.get(x, x)}" for x in has if has[x] and x not in holds
    ]
    picture = picture if "profile" in holds else replace(picture, profile=b"")
    try:
        if kind.write:
            return kind.write(picture, _samples(picture)), losses
        return tiff.write([(page, _samples(page)) for page in (picture, *picture.pages)]), losses
    except ImportError as error:
        raise OutputError(f"writing this {name} needs {error.name}; install it") from error
    except (OSError, ValueError, RuntimeError, OverflowError, struct.error) as error:
        raise OutputError(f"{name} cannot hold this picture ({error}); write a .png") from error
