"""From an image file, a Pillow image or an array, to the picture that a browser would show."""

import io
import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, UnidentifiedImageError

from bayesinr.errors import BayesinrError, ConfigError, ImageError, LimitError, naming
from bayesinr.images.formats import boxes, jpeg, plain, png, tiff
from bayesinr.images.formats.found import Found
from bayesinr.images.picture import Picture
from bayesinr.settings import MAX_PIXELS, check_parts, check_size

# Pillow knows more, but those run an outside program (EPS) or are not pictures.
_FORMATS = (
    *("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "ICO", "PPM", "JPEG2000"),
    *("QOI", "PSD", "DDS", "PCX", "TGA"),
)
_READERS = {
    "AVIF": boxes.read_avif,
    "HEIF": boxes.read_heif,
    "JPEG2000": boxes.read_jpeg2000,
    "BMP": plain.read_bmp,
}
_MORE_SUFFIXES = (".heic", ".heif", ".hif", ".pam")
_RAW_SUFFIXES = (
    ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mrw .nef .nrw .orf .pef .raf .rw2 .sr2 .srw .x3f"
)
_NO_HEIF = "HEIC needs the heif extra: pip install '.[heif]' in the checkout"
_SNIFFED_BYTES, _ORIENTATION = 136, 0x0112
# How files start that are not read, or not without help.
_OTHERS = {
    rb"FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|....ftypcrx |II.{4}HEAPCCDR": tiff.RAW,
    rb"....ftyp(hei[cxms]|m[is]f1|hev[cx])": _NO_HEIF,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "JPEG 2000 of over 4 bands is not read; use TIFF",
    rb"8BPS": "a PSD of this depth or mode is not read; save it as a TIFF",
    rb"v/1\x01|#\?R(ADIANCE|GBE)|PF\s": "its samples are floating point; save it as a 16-bit TIFF",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "JPEG XL is not read; save it as a PNG",
    rb"%PDF|%!PS|.*<svg": "it is a document or a drawing; save it as a PNG",
    rb".{128}DICM|SIMPLE  =": "DICOM and FITS are not read; save it as a TIFF",
}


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


def is_raw(path: Path) -> bool:
    return path.suffix.lower() in _RAW_SUFFIXES.split()


def _other_kind(start: bytes) -> str | None:
    return next((x for pattern, x in _OTHERS.items() if re.match(pattern, start, re.DOTALL)), None)


def unread_note(path: Path) -> str | None:
    """Why a file that holds a picture is not read. `None` for one that holds none."""
    if is_raw(path):
        return tiff.RAW
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return _other_kind(file.read(_SNIFFED_BYTES))
    return None


def is_image(path: Path) -> bool:
    """By its name, so that a damaged image still counts, or else by its first bytes."""
    known, suffix = formats(), path.suffix.lower()
    if suffix in _MORE_SUFFIXES or Image.registered_extensions().get(suffix) in known:
        return True
    return not is_raw(path) and area_of(path) > 0


def area_of(path: Path) -> int:
    """The pixels of all its bands and pages, from the headers alone. 0 if it will not open."""
    with suppress(Exception), path.open("rb") as file:  # As in `_explained`.
        if file.read(4) in tiff.MAGICS:
            file.seek(0)
            return tiff.area_of(file)
        width, height = Image.open(file, formats=formats()).size
        return width * height
    return 0


def use_own_pixel_limit(max_pixels: int) -> None:
    """For a program of ours. A library leaves Pillow's own limit, and its warnings, alone."""
    Image.MAX_IMAGE_PIXELS = max(max_pixels, MAX_PIXELS)  # It still guards embedded images.
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (BayesinrError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"over the pixel limit, which --max-pixels raises: {error}") from error
    except UnidentifiedImageError as error:
        raise ImageError("cannot read the image: its header is damaged") from error
    except Exception as error:  # Image readers raise nearly every type on a damaged file.
        cause = getattr(error, "strerror", None) or " ".join(str(error).split())
        raise ImageError(f"cannot read the image: {cause or type(error).__name__}") from error


def _with_pages(founds: list[Found]) -> Picture:
    first, *pages = (found.picture() for found in founds)
    losses = tuple(dict.fromkeys(loss for page in (first, *pages) for loss in page.losses))
    return replace(first, pages=tuple(pages), losses=losses)


def _all_of(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _of_opened(image: Image.Image, file: BinaryIO | None, max_pixels: int) -> Found:
    """The frame that Pillow is at. `file` is what it is yet to be loaded from."""
    check_size(*image.size, max_pixels)
    frames = getattr(image, "n_frames", 1) if image.format != "PSD" else 1
    if file and image.format in _READERS:
        found = _READERS[image.format](image, _all_of(file))
    else:
        found = Found.of_image(image)
    if image.format == "TIFF":
        found.orientation = 1  # Pillow applied it.
    return _naming_frames(found, image, frames)


def _naming_frames(found: Found, image: Image.Image, frames: int) -> Found:
    if frames > 1 and image.format == "MPO":
        found.losses.append(jpeg.EXTRA_PICTURES)
    elif frames > 1:
        which = f"frame {image.tell() + 1}" if image.tell() else "the first frame"
        found.losses.append(f"only {which} of {frames} is kept")
    return found


def _of_file(file: BinaryIO, max_pixels: int) -> list[Found]:
    file.seek(0)
    start = file.read(_SNIFFED_BYTES)
    if start.startswith(tiff.MAGICS):
        return tiff.read(file, max_pixels)
    if start.startswith(png.MAGIC):
        return [png.read(_all_of(file), max_pixels)]
    if start.startswith(jpeg.MAGIC):
        return [jpeg.read(_all_of(file), max_pixels)]
    if plain.is_pnm(start):
        return [plain.read_pnm(_all_of(file), max_pixels)]
    try:
        image = Image.open(file, formats=formats())
    except UnidentifiedImageError as error:
        other = "not an image in a format that is read" if start else "the file is empty"
        cause = _other_kind(start) or other
        is_damaged = cause == _NO_HEIF and "HEIF" in formats()
        raise ImageError("its header is damaged" if is_damaged else cause) from error
    return [_of_opened(image, file, max_pixels)]


def read_picture(source: Path | BinaryIO, max_pixels: int = MAX_PIXELS) -> Picture:
    with _explained(), source.open("rb") if isinstance(source, Path) else source as file:
        if isinstance(source, Path) and is_raw(source):
            raise ImageError(tiff.RAW)
        return _with_pages(
            _of_file(file if file.seekable() else io.BytesIO(file.read()), max_pixels)
        )


def picture_of(image: Image.Image, max_pixels: int = MAX_PIXELS) -> Picture:
    """One that is not loaded yet is read from its file, which may hold more than Pillow gives."""
    check_size(*image.size, max_pixels)
    with _explained():
        file = getattr(image, "fp", None) if getattr(image, "tile", None) else None
        if file and image.format == "TIFF":
            frames, (found, *_) = (
                getattr(image, "n_frames", 1),
                tiff.read(file, max_pixels, image.tell()),
            )
            return _naming_frames(found, image, frames).picture()
        if file and image.format in ("PNG", "PPM", "JPEG", "MPO") and _is_as_opened(image, file):
            return _with_pages(_of_file(file, max_pixels))
        found = _of_opened(image, file, max_pixels)
        with suppress(Exception):  # As in `_explained`. A caller may have changed this tag.
            turn = image.getexif().get(_ORIENTATION, 1)
            found.orientation = found.orientation or (turn if turn in range(1, 9) else 1)
        return found.picture()


def _is_as_opened(image: Image.Image, file: BinaryIO) -> bool:
    """With no tag changed, no other frame sought, and no smaller `draft` asked for."""
    fresh = Image.open(io.BytesIO(_all_of(file)), formats=formats())
    if image.tell() or (image.info, image.size, image.mode) != (fresh.info, fresh.size, fresh.mode):
        return False
    has_exif = image.format in ("JPEG", "MPO")  # A PNG is loaded by asking for its EXIF.
    return not has_exif or image.getexif().get(_ORIENTATION) == fresh.getexif().get(_ORIENTATION)


def picture_of_array(
    array: np.ndarray, max_pixels: int = MAX_PIXELS, layout: str | None = None
) -> Picture:
    if layout not in (None, "bands", "pages"):
        raise ConfigError(f'layout must be "bands" or "pages", not {layout!r}')
    pages = array if layout == "pages" else array[None]
    pages = pages[..., None] if pages.ndim == 3 else pages
    is_shaped = (
        pages.ndim == 4 and len(pages) and 0 < pages.shape[3] <= (2**31 if layout == "bands" else 4)
    )
    if not is_shaped or array.dtype.str[1:] not in ("b1", "u1", "u2"):
        raise ImageError(
            f"an array of {array.dtype} with shape {array.shape} is not an image; give uint8 or "
            'uint16 (height, width, 1 to 4), or name its layout: "bands" last, or "pages" first'
        )
    count, height, width, channels = pages.shape
    count = channels if layout == "bands" else count
    check_size(width, height, max_pixels)
    check_parts(count, count * height * width, max_pixels)
    # A copy, since the caller may change the array while a batch is at work on it.
    pages = pages * np.uint8(255) if array.dtype == bool else pages.astype(array.dtype.str[1:])
    if layout == "bands":
        return Found(pages[0, ..., :1], bands=[*np.moveaxis(pages[0, ..., 1:], 2, 0)]).picture()
    return _with_pages([*map(Found.of_array, pages)])


def any_picture(image: object, max_pixels: int, layout: str | None = None) -> Picture:
    if isinstance(image, np.ndarray):
        return picture_of_array(image, max_pixels, layout)
    if layout is not None:
        raise ConfigError("layout is for an array; a file or an image has its own")
    if isinstance(image, Image.Image):
        return picture_of(image, max_pixels)
    if not isinstance(image, str | os.PathLike):
        kind = type(image).__name__
        raise ImageError(f"give a Pillow image, a numpy array or a path, not a {kind}")
    with naming(image):
        return read_picture(Path(image), max_pixels)
