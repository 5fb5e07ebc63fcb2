"""From an image file, a Pillow image or an array, to the picture that a browser would show."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bayesinr.errors import BayesinrError, ImageError, LimitError
from bayesinr.images import depth
from bayesinr.images.colour import converted, with_colour_tags
from bayesinr.images.picture import Picture
from bayesinr.settings import MAX_PIXELS, check_size

# Pillow knows more, but those run an outside program (EPS) or are not pictures.
_FORMATS = (
    *("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "ICO", "PPM", "JPEG2000"),
    *("QOI", "PSD", "DDS", "PCX", "TGA"),
)
_HEIF_SUFFIXES = (".heic", ".heif", ".hif")
_HEIF_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftypmsf1", b"ftyphevc")
_GREY_MODES = ("1", "L", "LA", "La")


@cache
def formats() -> tuple[str, ...]:
    """The formats that are read. HEIF is among them if its extra is installed."""
    try:
        import pillow_heif
    except ImportError:
        pass
    else:
        pillow_heif.register_heif_opener()
    Image.init()
    return tuple(name for name in _FORMATS if name in Image.OPEN)


def is_image(path: Path) -> bool:
    """By its name, so that a damaged image still counts, or else by its first bytes."""
    known, suffix = formats(), path.suffix.lower()
    if suffix in _HEIF_SUFFIXES or Image.registered_extensions().get(suffix) in known:
        return True
    try:
        with Image.open(path, formats=known):
            return True
    except Exception:  # As in `_explained`.
        return False


def area_of(path: Path) -> int:
    """The number of pixels, from the header alone. 0 for a file that will not open."""
    try:
        with Image.open(path, formats=formats()) as image:
            return image.width * image.height
    except Exception:  # As in `_explained`.
        return 0


def use_own_pixel_limit(max_pixels: int) -> None:
    """For a program of ours. A library leaves Pillow's own limit, and its warnings, alone."""
    Image.MAX_IMAGE_PIXELS = max(max_pixels, MAX_PIXELS)  # It still guards embedded images.
    warnings.filterwarnings("ignore", module="PIL")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BayesinrError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"over the pixel limit, which --max-pixels raises: {error}") from error
    except UnidentifiedImageError as error:
        raise ImageError("not an image that Pillow can read, or its header is damaged") from error
    except Exception as error:  # Pillow's readers raise nearly every type on a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ImageError(f"cannot read the image: {cause or type(error).__name__}") from error


def read_picture(source: Path | BinaryIO, max_pixels: int = MAX_PIXELS) -> Picture:
    with _explained(), source.open("rb") if isinstance(source, Path) else source as file:
        if "HEIF" not in formats() and file.read(12)[4:] in _HEIF_BRANDS:
            raise ImageError("HEIC needs the heif extra: pip install '.[heif]' in the checkout")
        return picture_of(Image.open(file, formats=formats()), max_pixels)


def picture_of_array(array: np.ndarray, max_pixels: int = MAX_PIXELS) -> Picture:
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    shallow = array.dtype == np.uint8 and array.ndim == 3 and 2 <= array.shape[2] <= 4
    if not shallow and not (array.ndim == 2 and array.dtype.str[1:] in ("b1", "u1", "u2")):
        raise ImageError(
            f"an array of {array.dtype} with shape {array.shape} is not an image; "
            "give uint8 (height, width, 1 to 4), or uint8 or uint16 (height, width)"
        )
    check_size(array.shape[1], array.shape[0], max_pixels)
    return picture_of(Image.fromarray(array), max_pixels)


def picture_of(image: Image.Image, max_pixels: int = MAX_PIXELS) -> Picture:
    check_size(*image.size, max_pixels)
    with _explained():
        bits, losses = depth.stored_bits(image), []
        if (frames := getattr(image, "n_frames", 1)) > 1 and image.format != "PSD":
            which = f"frame {image.tell() + 1}" if image.tell() else "the first frame"
            losses.append(f"only {which} of {frames} is kept")
        if depth.declares_other_colours(image) and not image.info.get("icc_profile"):
            losses.append("its wide-gamut or HDR code points are dropped, so colours will differ")
        if (alpha := depth.deep_colour_key(image)) is not None:
            image = image.copy()
            del image.info["transparency"]
            image.putalpha(Image.fromarray(alpha))
        image = image.convert("LA") if depth.is_deep_grey_with_alpha(image) else image
        image.load()
        image = ImageOps.exif_transpose(image) if image.getexif() else image
        info = dict(image.info)
        if image.mode in ("CMYK", "LAB"):
            losses.append(f"converted from {image.mode} to RGB")
            image = converted(image, info.pop("icc_profile", None) or b"") or image.convert("RGB")
        pixels, alpha = _samples(image, bits, losses)
    deep = pixels.dtype == np.uint16
    if bits > 8 and not deep:
        losses.append(f"its {bits}-bit samples are read at 8 bits")
    picture = Picture(
        pixels=pixels,
        used=(int(pixels.min()), int(pixels.max())) if deep else None,
        alpha=alpha,
        losses=tuple(dict.fromkeys(losses)),
    )
    return with_colour_tags(picture, info)


def _samples(
    image: Image.Image, bits: int, losses: list[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The colours, (height, width, channels), and the alpha if there is any."""
    key = image.info.get("transparency")
    if image.mode == "F" or image.mode.startswith("I"):
        grey = np.asarray(image)
        if image.mode == "F" or grey.min() < 0 or grey.max() > 65535:
            raise ImageError("its samples are floating-point, signed or 32-bit; save it as 16-bit")
        if key is None:
            return grey.astype(np.uint16)[..., None], None
        losses.append("its 16-bit samples are read at 8 bits")
        return np.rint(grey / 257).astype(np.uint8)[..., None], np.uint8(255) * (grey != key)
    if image.mode in ("1", "L") and key is not None:
        grey = np.asarray(image.convert("L"))
        key = 255 * bool(key) if image.mode == "1" else depth.grey_key(key, bits)
        return grey[..., None], np.uint8(255) * (grey != key)
    base = "L" if image.mode in _GREY_MODES else "RGB"
    mode = base + "A" * image.has_transparency_data
    samples = np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))
    return (samples, None) if mode == base else (samples[..., :-1], samples[..., -1])
