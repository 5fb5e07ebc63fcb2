"""From an image file to the picture that a browser would show, and what that leaves out."""

import io
import logging
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError

from bayesinr.errors import ImageError
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture, joined
from bayesinr.image.scale import needs_scale
from bayesinr.io.failures import Undrawn, explained
from bayesinr.io.formats import jpeg2000, minor, plain
from bayesinr.io.formats.heif import reader as heif
from bayesinr.io.formats.jpeg import segments as jpeg
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff import reader as tiff
from bayesinr.io.limits import Limits
from bayesinr.io.page import Found, frames_lost, picture_of_pages
from bayesinr.limits import MAX_PIXELS, check_file_size, check_parts
from bayesinr.losses import trailing
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes
from bayesinr.runtime.memory import require_memory

# Pillow knows more, but those run an outside program (EPS) or are not pictures.
_FORMATS = (
    *("PNG", "JPEG", "WEBP", "AVIF", "HEIF", "GIF", "TIFF", "BMP", "ICO", "PPM", "JPEG2000"),
    *("QOI", "PSD", "DDS", "PCX", "TGA"),
)
_NATIVE = ("WEBP", "AVIF", "HEIF")  # Even their headers are read by a library that may crash.
_READERS: dict[str, Callable[[Image.Image, bytes], Found]] = {
    "AVIF": heif.read_avif,
    "HEIF": heif.read_heif,
    "JPEG2000": jpeg2000.read,
    "BMP": plain.read_bmp,
    **minor.READERS,
}
_MORE_SUFFIXES = (".heic", ".heif", ".hif", ".pam", npy.SUFFIX)
_RAW_SUFFIXES = (
    ".3fr .arw .cr2 .cr3 .crw .dng .erf .iiq .mrw .nef .nrw .orf .pef .raf .rw2 .sr2 .srw .x3f"
)
_SNIFFED_BYTES = 136


class OtherKind(NamedTuple):
    """A kind of picture file that can only be kept whole."""

    cause: str
    is_measurement: bool = False

    def error(self) -> Undrawn:
        return Undrawn(self.cause, is_measurement=self.is_measurement)


_RAW = OtherKind(tiff_pages.RAW)
DICOM_OR_FITS = OtherKind("DICOM and FITS are not read", True)
_NO_HEIF = OtherKind("HEIC needs the heif extra: pip install '.[heif]' in the checkout")
_OTHER_KINDS = {
    rb"FUJIFILMCCD|IIR[OS]|MMOR|IIU\0|\0MRM|FOVb|....ftypcrx |II.{4}HEAPCCDR": _RAW,
    rb"....ftyp(hei[cxms]|m[is]f1|hev[cx])": _NO_HEIF,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": OtherKind("JPEG 2000 of over 4 bands is not read", True),
    rb"8BPS": OtherKind("a PSD of this depth or mode is not read; export a TIFF"),
    rb"v/1\x01|#\?R(ADIANCE|GBE)|P[Ff]\s": OtherKind("its samples are floating point", True),
    rb"\xff\x0a|\0\0\0\x0cJXL ": OtherKind("JPEG XL is not read"),
    rb".{128}DICM|SIMPLE  =": DICOM_OR_FITS,
}
_DOCUMENT = rb"%PDF|%!PS|.*<svg"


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


def is_raw(name: Path | str) -> bool:
    return Path(name).suffix.lower() in _RAW_SUFFIXES.split()


def is_dicom(data: Blob) -> bool:
    """Return whether a file is a DICOM. Its first 128 bytes are free, and may be a TIFF's start."""
    return data[128:134] == b"DICM\x02\x00"  # The mark, and the group of its first element.


def _kind_by_start(start: bytes) -> OtherKind | None:
    return next((x for pattern, x in _OTHER_KINDS.items() if re.match(pattern, start, re.S)), None)


def _start_of(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_SNIFFED_BYTES)
    return b""


def other_kind(path: Path) -> OtherKind | None:
    """Of a file for which `is_image` is false. `None` if it holds no picture."""
    return _RAW if is_raw(path) else _kind_by_start(_start_of(path))


def has_image_suffix(name: Path | str) -> bool:
    """Return whether a name ends with the extension of a format that is read."""
    known = formats()
    suffix = Path(name).suffix.lower()
    return suffix in _MORE_SUFFIXES or Image.registered_extensions().get(suffix) in known


def is_image(path: Path) -> bool:
    """By its name, so that a damaged image still counts, or else by its first bytes."""
    known = formats()
    if has_image_suffix(path):
        return True
    if is_raw(path) or not (start := _start_of(path)):
        return False
    tests = (Image.OPEN[name][1] for name in _NATIVE if name in known)
    if start.startswith((*tiff_pages.MAGICS, npy.MAGIC)) or any(
        test and test(start) is True for test in tests
    ):
        return True
    return area_of(path, [name for name in known if name not in _NATIVE]) > 0


def area_of(path: Path, among: list[str] | None = None) -> int:
    """The pixels of all its bands and pages, from the headers alone. 0 if it will not open."""
    with suppress(Exception), path.open("rb") as file:  # As in `explained`.
        if (start := file.read(8)).startswith(tiff_pages.MAGICS):
            return tiff_pages.area_of(FileBytes(path))
        if start.startswith(npy.MAGIC):
            return npy.header_in(FileBytes(path)).form.pixels
        width, height = Image.open(file, formats=among or formats()).size
        return width * height
    return 0


def use_own_pixel_limit(max_pixels: int) -> None:
    """For a program of ours. A library leaves Pillow's own limit, and its warnings, alone."""
    _set_pillows_limit(max(max_pixels, MAX_PIXELS))  # It still guards embedded images.


def _set_pillows_limit(limit: int | None) -> None:
    Image.MAX_IMAGE_PIXELS = limit
    warnings.filterwarnings("ignore", module="PIL")
    for name in ("tifffile", "imagecodecs", "PIL"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def child_setup() -> Callable[[], None]:
    """What gives a child process the limit that this one has."""
    return partial(_set_pillows_limit, Image.MAX_IMAGE_PIXELS)


def found_in_image(image: Image.Image, data: bytes | None, limits: Limits) -> Found:
    """The frame that Pillow is at. `data` is the file that it is yet to be loaded from."""
    limits.check(*image.size, is_measured=image.mode.startswith(("I", "F")))
    if data and image.format in _READERS:
        found = _READERS[image.format](image, data)
    else:
        found = Found.of_image(image)
    if image.format == "TIFF":
        found.orientation = 1  # Pillow applied it.
        found.is_scientific = found.pixels.shape[2] == 1
    frames = getattr(image, "n_frames", 1) if image.format != "PSD" else 1
    if image.format == "MPO":
        found.losses += [jpeg.EXTRA_PICTURES] * (frames > 1)
    else:
        found.losses += frames_lost(frames, image.tell() if frames > 1 else 0)
    return found


def _refuse(start: bytes) -> ImageError:
    kind = _kind_by_start(start)
    if kind == _NO_HEIF and "HEIF" in formats():
        return ImageError("its header is damaged")
    if re.match(_DOCUMENT, start, re.DOTALL):
        kind = OtherKind("it is a document or a drawing")
    if kind:
        return kind.error()
    return ImageError("not an image in a format that is read" if start else "the file is empty")


def found_in(data: bytes, limits: Limits, as_stored: bool = False) -> list[Found]:
    """A file's pages. With `as_stored`, a TIFF of measurements keeps its stored values."""
    if data.startswith(tiff_pages.MAGICS):
        return tiff.read(data, limits, as_stored=as_stored)
    if data.startswith(png.MAGIC):
        return [png.read(data, limits)]
    if data.startswith(jpeg.MAGIC):
        return [jpeg.read(data, limits)]
    if plain.is_pnm(data):
        return [plain.read_pnm(data, limits)]
    # Pillow takes a TGA with ten bytes of identifier for a PCX, whose third byte is always 1.
    likely = [name for name in formats() if name != "PCX" or data[2:3] == b"\1"]
    try:
        image = Image.open(io.BytesIO(data), formats=likely)
    except UnidentifiedImageError as error:
        raise _refuse(data[:_SNIFFED_BYTES]) from error
    return [found_in_image(image, data, limits)]


def file_bytes(source: Path | bytes, limits: Limits) -> bytes:
    """A large file is not read if its start shows it to be foreign, or past a limit."""
    if isinstance(source, bytes):
        return source
    with explained(), source.open("rb") as file:
        if source.is_file() and (size := source.stat().st_size) > HELD_BYTES:
            check_file_size(size, limits.max_pixels)
            if not (pixels := area_of(source)) and not other_kind(source):
                start = _start_of(source)
                if not start.startswith(
                    (*tiff_pages.MAGICS, png.MAGIC, jpeg.MAGIC, npy.MAGIC, b"P7", b"%")
                ):
                    raise _refuse(start)
            check_parts(1, pixels, limits.max_pixels)
            require_memory(2 * size)
        return file.read()


def picture_of_volume(volume: np.ndarray, form: Form) -> Picture:
    def found(page: np.ndarray) -> Found:
        if form.has_colours and (page.shape[2] % 2 or not needs_scale(page.dtype)):
            return Found.of_array(page)
        return Found(page[..., :1], bands=[*np.moveaxis(page[..., 1:], 2, 0)])

    # A copy, since the caller may change an array while a batch is at work on it.
    volume = volume.astype("i1" if form.dtype == "|b1" else volume.dtype.newbyteorder("="))
    pages = [found(page).picture() for page in volume]
    return replace(joined(pages), form=form, is_scientific=True)


def picture_of_form(array: Callable[[], np.ndarray], form: Form, limits: Limits) -> Picture:
    """The array is not asked for until the limits are met."""
    _, height, width, _ = form.volume
    limits.check(width, height, parts=form.pixels // max(height * width, 1), is_measured=True)
    if not form.pixels:
        raise ImageError(f"an array of shape {form.shape} holds no picture")
    return picture_of_volume(form.volume_of(array()), form)


def picture_in(
    data: bytes, limits: Limits, name: Path | str = "", as_stored: bool = False
) -> Picture:
    """A camera's raw file may look like any TIFF, so its `name` counts too."""
    if is_raw(name) and data:
        raise _RAW.error()
    with explained():
        if data.startswith(npy.MAGIC):
            own = npy.header_in(data)
            picture = picture_of_form(partial(own.array_in, data), own.form, limits)
            return picture.losing(*trailing(data[own.length + npy.size_of(own.form) :]))
        return picture_of_pages(found_in(data, limits, as_stored))


def read_picture(path: Path, max_pixels: int = MAX_PIXELS) -> Picture:
    return picture_in(file_bytes(path, Limits(max_pixels)), Limits(max_pixels), path)
