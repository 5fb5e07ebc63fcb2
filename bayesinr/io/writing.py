"""From a picture to an array, a Pillow image, or the bytes of an image file."""

import io
import math
import struct
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from bayesinr.errors import OutputError, damaged
from bayesinr.image import calibration, exif, iptc
from bayesinr.image.colour import tags_as_info, with_gamma_as_code_points
from bayesinr.image.display import shown
from bayesinr.image.form import Form
from bayesinr.image.masks import has_mask, valid_samples, with_mask_as_alpha
from bayesinr.image.picture import Home, Picture, in_eight_bits
from bayesinr.image.stacks import channels_of
from bayesinr.io.formats import jpeg2000, plain
from bayesinr.io.formats.heif import avif_writer
from bayesinr.io.formats.jpeg import segments as jpeg
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.tiff import writer as tiff_writer
from bayesinr.losses import Loss, LossKind


def _write_webp(picture: Picture, samples: np.ndarray) -> bytes:
    own = picture.metadata
    tags = {"icc_profile": picture.profile, "exif": own.exif, "xmp": own.xmp}
    options = {key: x for key, x in tags.items() if x}
    Image.fromarray(samples).save(
        file := io.BytesIO(), "WEBP", lossless=True, exact=True, **options
    )
    return file.getvalue()


class _Format(NamedTuple):
    holds: str
    write: Callable[[Picture, np.ndarray], bytes] | None
    lossy: bool = False


_FORMATS = {
    "PNG": _Format("alpha depth profile gamma points resolution exif xmp text iptc", png.write),
    "TIFF": _Format("alpha mask depth profile parts resolution exif xmp text iptc", None),
    "NPY": _Format("alpha depth parts", None),
    "WEBP": _Format("alpha profile exif xmp", _write_webp),
    "JPEG2000": _Format("alpha depth profile", jpeg2000.write),
    "PPM": _Format("depth", plain.write_pnm),
    "BMP": _Format("profile resolution", plain.write_bmp),
    "JPEG": _Format("profile resolution exif xmp text iptc", jpeg.write, lossy=True),
    "AVIF": _Format("alpha depth profile points exif xmp", avif_writer.write, lossy=True),
}
_TAGS = {
    "profile": (LossKind.COLOUR, "colour profile"),
    "gamma": (LossKind.COLOUR, "gamma and primaries"),
    "points": (LossKind.COLOUR, "wide-gamut or HDR code points"),
    "resolution": (LossKind.METADATA, "resolution or the pixels' shape"),
    "exif": (LossKind.METADATA, "EXIF"),
    "xmp": (LossKind.METADATA, "XMP"),
    "text": (LossKind.METADATA, "text"),
    "iptc": (LossKind.METADATA, "IPTC fields"),
}
_SUFFIX_OF_HOME = {Home.TIFF: ".tif", Home.PNG: ".png", Home.JPEG: ".jpg"}


def format_of(suffix: str) -> str | None:
    """Pillow's name for it, if it has one."""
    # Pillow would import all its plugins to answer.
    usual = {npy.SUFFIX: "NPY", ".png": "PNG", ".tif": "TIFF"}.get(suffix.lower())
    return usual or Image.registered_extensions().get(suffix.lower())


def format_for(path: Path) -> str:
    name = format_of(path.suffix)
    if name not in _FORMATS:
        raise OutputError(
            f"cannot tell a format from {path.name}; "
            "end it with .png, .tif, .webp, .jp2, .ppm, .pgm, .bmp, .jpg, .avif or .npy"
        )
    return name


def _samples(page: Picture) -> np.ndarray:
    """The colours, any alpha, and then the bands. A lone channel has no axis."""
    samples = channels_of(page)
    return np.ascontiguousarray(samples[..., 0] if samples.shape[2] == 1 else samples)


def _masked_samples(page: Picture) -> np.ndarray:
    samples = _samples(page)
    return np.ma.masked_array(samples, ~valid_samples(page).reshape(samples.shape))


def array_of(picture: Picture) -> np.ndarray | list[np.ndarray]:
    """Return its samples, or each page's if those differ. With a mask, they are masked arrays."""
    picture = shown(picture)
    is_masked = has_mask(picture)
    pages = [*map(_masked_samples if is_masked else _samples, (picture, *picture.pages))]
    if len({(x.shape, x.dtype) for x in pages}) > 1:
        return pages
    if not picture.form and not picture.pages:
        return pages[0]
    stack = np.ma.stack(pages) if is_masked else np.stack(pages)
    if not picture.form:
        return stack
    if stack.size != math.prod(picture.form.shape):
        raise damaged("its array's shape does not fit its samples")
    return picture.form.array_of(stack)


def _is_deep_grey(picture: Picture) -> bool:
    """The one deep kind that Pillow holds."""
    return bool(picture.used) and picture.pixels.shape[2] == 1 and picture.alpha is None


def fitted(picture: Picture, holder: str, holds: list[str], way: str) -> tuple[Picture, list[Loss]]:
    """With only the parts and the depth that `holder` has room for, and what that loses.

    `way` is how to get all of it.
    """
    losses = []
    if picture.scale and "parts" not in holds:
        raise OutputError(
            f"{holder} cannot hold its {picture.scale.exceptions.dtype} samples; {way}"
        )
    if "parts" not in holds:
        for noun, more in (("page", picture.pages), ("band", picture.bands)):
            lost = f"{holder} takes only the first {noun} of {len(more) + 1}; {way}"
            losses += [Loss(LossKind.FRAMES, lost)] * bool(more)
        picture = shown(replace(picture, bands=(), pages=(), form=None))
        if "alpha" in holds and ("depth" in holds or not _is_deep_grey(picture)):
            picture = with_mask_as_alpha(picture)
    if has_mask(picture) and "mask" not in holds:
        lost = f"{holder} cannot hold its mask of missing pixels; {way}"
        losses.append(Loss(LossKind.CALIBRATION, lost))
    if picture.used and "depth" not in holds and not _is_deep_grey(picture):
        lost = f"{holder} cannot hold its 16-bit samples, so they are written at 8 bits; {way}"
        picture, losses = in_eight_bits(picture), [*losses, Loss(LossKind.DEPTH, lost)]
    return picture, losses


def as_pillow_holds(picture: Picture) -> tuple[Picture, list[Loss]]:
    return fitted(picture, "a Pillow image", ["alpha"], "decompress_array gives all")


def info_of(picture: Picture) -> dict[str, Any]:
    """The tags, under the keys that Pillow's own readers use."""
    own, info = picture.metadata, tags_as_info(picture)
    tags: dict[str, Any] = {"exif": own.exif and exif.PREFIX + own.exif, "xmp": own.xmp}
    tags["text"] = [*own.text, *iptc.as_text(own.iptc)]
    if picture.resolution:
        info["dpi" if picture.resolution.per_inch else "aspect"] = picture.resolution[:2]
    return info | {key: x for key, x in tags.items() if x}


def image_of(picture: Picture) -> Image.Image:
    """Of a picture `as_pillow_holds` it."""
    image = Image.fromarray(_samples(picture))
    image.info |= info_of(picture).items()
    return image


def holds_resolution(picture: Picture, name: str) -> bool:
    own, unit = picture.resolution, (1, 2**16 - 1) if name == "JPEG" else (1 / 0.0254, 2**31 - 1)
    is_listed = "resolution" in _FORMATS[name].holds
    return name == "TIFF" or bool(own and is_listed and own.fits(*unit))


def needs_tiff(picture: Picture) -> bool:
    """Return whether only a TIFF can hold its calibration or its mask."""
    losses = _carried_lost(picture, "PNG")
    return has_mask(picture) or any(x.kind == LossKind.CALIBRATION for x in losses)


def _carried_lost(picture: Picture, name: str) -> list[Loss]:
    """Of the tags that only their own format holds."""
    # Any format shows these: by the resolution, or by how it lays out its samples.
    is_shown = (
        picture.resolution and picture.resolution.per_inch and holds_resolution(picture, name)
    )
    implied = (calibration.PLANAR, *(calibration.RESOLUTION if is_shown else ()))
    held = {(Home.TIFF, code) for code in implied}
    if name == "AVIF":
        held |= {(Home.PNG, int.from_bytes(chunk)) for chunk in avif_writer.HELD_CHUNKS}
    meaning = [tag for tag in picture.calibration if (tag.home, tag.code) not in held]
    groups = (
        (LossKind.CALIBRATION, "calibration, such as scale, axes or light levels", meaning),
        (LossKind.METADATA, "unread tags", picture.metadata.tags),
    )
    return [
        Loss(
            kind,
            f"{name} cannot hold its {words}; a {_SUFFIX_OF_HOME[home]} can",
            kind == LossKind.METADATA,
        )
        for kind, words, tags in groups
        for home in sorted({tag.home for tag in tags})
        if home.name != name
    ]


def _with_tags_held(picture: Picture, name: str, holds: list[str]) -> tuple[Picture, list[Loss]]:
    own = picture.metadata
    tags: dict[str, Any] = {"exif": own.exif, "xmp": own.xmp, "text": own.text, "iptc": own.iptc}
    if name == "JPEG":
        sizes = {"exif": own.exif, "xmp": own.xmp, "text": jpeg.comment_of(picture)}
        holds = [x for x in holds if len(sizes.get(x, b"")) <= jpeg.SEGMENT_BYTES]
    if picture.resolution and not holds_resolution(picture, name):
        holds = [x for x in holds if x != "resolution"]
    # These formats would hold a grey picture as colours, which a grey profile does not fit.
    if name in ("WEBP", "BMP") and picture.pixels.shape[2] == 1:
        holds = [x for x in holds if x != "profile"]
    if name == "AVIF" and picture.code_points:  # An AVIF's profile would override them.
        holds = [x for x in holds if x != "profile"]
    has = tags | {
        "profile": picture.profile,
        "gamma": picture.gamma or picture.primaries,
        "points": picture.code_points,
        "resolution": picture.resolution,
    }
    losses = [
        Loss(kind, f"{name} cannot hold the {words}", is_routine=kind == LossKind.METADATA)
        for key, (kind, words) in _TAGS.items()
        if has[key] and key not in holds
    ]
    metadata = own._replace(**{key: x[:0] for key, x in tags.items() if key not in holds})
    profile = picture.profile if "profile" in holds else b""
    resolution = picture.resolution if "resolution" in holds else None
    held = replace(picture, metadata=metadata, profile=profile, resolution=resolution)
    return held, losses + _carried_lost(picture, name)


def _as_npy(picture: Picture) -> bytes:
    if isinstance(array := array_of(picture), list):
        raise OutputError("its pages differ in shape or type, so they are no array; write a .tif")
    if array.dtype.kind == "f":
        array = np.ma.filled(array, np.nan)
    return npy.usual_header(Form.of(array.shape, array.dtype.str)) + np.asarray(array).tobytes()


def image_file(picture: Picture, name: str = "PNG") -> tuple[bytes, list[Loss]]:
    """The file, and what it could not keep. To lose the alpha or a grey's depth is an error."""
    kind, holds = _FORMATS[name], _FORMATS[name].holds.split()
    picture, losses = fitted(picture, name, holds, "a .tif holds all")
    if picture.alpha is not None and "alpha" not in holds:
        raise OutputError(f"{name} cannot hold this picture's alpha; write a .png")
    if name == "AVIF":
        picture = with_gamma_as_code_points(picture)
    is_narrowed = name == "AVIF" and avif_writer.significant_bits(picture) > avif_writer.MOST_BITS
    if _is_deep_grey(picture) and ("depth" not in holds or is_narrowed):
        raise OutputError(f"{name} cannot hold this picture's 16-bit depth; write a .png")
    if is_narrowed:
        lost = f"{name} cannot hold its 16-bit samples, so they are written at 12 bits"
        losses.append(Loss(LossKind.DEPTH, f"{lost}; a .png holds all"))
    if kind.lossy:
        lost = f"{name} is lossy, so this is not exactly the decoded picture"
        losses.append(Loss(LossKind.SAMPLES, lost, is_routine=True))
    picture, tags_lost = _with_tags_held(picture, name, holds)
    try:
        if kind.write:
            return kind.write(picture, _samples(picture)), losses + tags_lost
        if name == "NPY":
            return _as_npy(picture), losses + tags_lost
        data, more = tiff_writer.write([(x, _samples(x)) for x in (picture, *picture.pages)])
        return data, [*dict.fromkeys(losses + tags_lost + more)]
    except ImportError as error:
        raise OutputError(f"writing this {name} needs {error.name}; install it") from error
    except (OSError, ValueError, RuntimeError, OverflowError, struct.error) as error:
        raise OutputError(f"{name} cannot hold this picture ({error}); write a .png") from error
