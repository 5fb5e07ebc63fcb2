"""From an image file to the picture that a browser would show, and what that leaves out.

A format with a reader of its own is found by its signature. Any other file is left to Pillow,
which tries the formats in the registry.
"""

import io
from contextlib import suppress
from pathlib import Path

from PIL import Image, UnidentifiedImageError

from bayesinr.bitstream.source import suffix_of
from bayesinr.errors import FormatError, ImageError
from bayesinr.image.picture import Picture
from bayesinr.io.failures import WAY_TO_KEEP, Undrawn, explained
from bayesinr.io.file_format import SIGNATURE_BYTES, FileFormat, Refusal, has_signature
from bayesinr.io.formats.instruments.dicom import shows_dicom
from bayesinr.io.formats.jpeg.metadata import EXTRA_PICTURES
from bayesinr.io.gzip_files import DAMAGED, MAGIC, start_of_content
from bayesinr.io.limits import Limits
from bayesinr.io.page import UPRIGHT, DecodedPage, frames_lost, picture_of_pages
from bayesinr.io.pillow import is_deep, page_of_image
from bayesinr.io.registry import (
    all_formats,
    format_in,
    format_named,
    format_with_suffix,
    pillow_formats,
    refusal_by_name,
    refusal_by_start,
)
from bayesinr.limits import MAX_PIXELS, check_file_size, check_parts
from bayesinr.losses import Loss
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes
from bayesinr.runtime.memory import require_memory

# These are no pictures, so a folder is not searched for them. One that is named can be kept whole.
_PDF_OR_POSTSCRIPT = rb"%PDF|%!PS"
_DOCUMENT = _PDF_OR_POSTSCRIPT + rb"|.{0,132}<svg"


def read_picture(path: Path, max_pixels: int = MAX_PIXELS) -> Picture:
    """Return the picture in the image file at `path`."""
    limits = Limits(max_pixels)
    return picture_in(file_bytes(path, limits), limits, path)


def picture_in(
    data: bytes, limits: Limits, name: Path | str = "", as_stored: bool = False
) -> Picture:
    """Return the picture in an image file, with what reading it left out among its losses.

    A camera's raw file may look like any TIFF, so the file's `name` counts too. With `as_stored`,
    a measurement keeps its stored values, if its format has tags that say how to show them.
    """
    refusal = refusal_by_name(name)
    if refusal and data:
        raise refusal.error()
    with explained():
        return picture_of_pages(pages_in(data, limits, as_stored))


def pages_in(data: bytes, limits: Limits, as_stored: bool = False) -> list[DecodedPage]:
    """Return a file's pages. A library's errors pass through as they are."""
    file_format = format_in(data)
    if file_format and file_format.read_as_stored and as_stored:
        return file_format.read_as_stored(data, limits)
    if file_format and file_format.read:
        return file_format.read(data, limits)
    # Pillow takes a TGA with ten bytes of identifier for a PCX, whose third byte is always 1.
    likely = [name for name in pillow_formats() if name != "PCX" or data[2:3] == b"\1"]
    try:
        image = Image.open(io.BytesIO(data), formats=likely)
    except UnidentifiedImageError as error:
        raise _why_unread(data[:SIGNATURE_BYTES]) from error
    return [page_in_image(image, data, limits)]


def page_in_image(image: Image.Image, data: bytes | None, limits: Limits) -> DecodedPage:
    """Return the frame that a Pillow image is at. Its other frames are named as a loss.

    `data` is the image's file, unless the image is loaded already or never had one.
    """
    limits.check(*image.size, is_measured=is_deep(image))
    file_format = format_named(image.format)
    if data and file_format and file_format.pillow and file_format.pillow.read_image:
        page = file_format.pillow.read_image(image, data)
    else:
        page = page_of_image(image)
    if image.format == "TIFF":
        page.orientation = UPRIGHT  # Pillow turns a TIFF as it loads it.
        page.is_scientific = page.pixels.shape[2] == 1
    page.losses += _other_frames_lost(image)
    return page


def _other_frames_lost(image: Image.Image) -> list[Loss]:
    """Return the loss of the frames that Pillow counts, but for the one that the image is at."""
    if image.format == "PSD":  # Pillow counts its layers as frames.
        return []
    frames = getattr(image, "n_frames", 1)
    if frames <= 1:
        return []
    return [EXTRA_PICTURES] if image.format == "MPO" else frames_lost(frames, image.tell())


def _why_unread(start: bytes) -> ImageError:
    """Return the error for a file with these first bytes, which no reader opens."""
    if not start:
        return ImageError("the file is empty")
    if has_signature(start, _DOCUMENT):
        return Undrawn("it is a document or a drawing")
    refusal = refusal_by_start(start)
    if not refusal:
        return ImageError("not an image in a format that is read")
    file_format = format_in(start)
    if refusal.is_for_missing_plugin and file_format and file_format.name in pillow_formats():
        return ImageError("its header is damaged")
    return refusal.error()


def file_bytes(source: Path | bytes, limits: Limits) -> bytes:
    """Return all of a file. A large one is refused unread if it is no image, or is past a limit."""
    if isinstance(source, bytes):
        return source
    with explained(), source.open("rb") as file:
        size = source.stat().st_size if source.is_file() else 0
        if size > HELD_BYTES:
            _check_large_file(source, size, limits.max_pixels)
        return file.read()


def _check_large_file(path: Path, size: int, max_pixels: int) -> None:
    """Raise an error if the size or the headers of a file show that reading it is of no use."""
    check_file_size(size, max_pixels)
    pixels = area_of(path)
    if not pixels and not refusal_for(path):
        start = _start_of(path)
        file_format = _format_of(path)
        has_reader = file_format is not None and file_format.read is not None
        if not has_reader and not has_signature(start, _PDF_OR_POSTSCRIPT):
            raise _why_unread(start)
    check_parts(1, pixels, max_pixels)
    require_memory(2 * size)


def has_image_suffix(name: Path | str) -> bool:
    """Return whether a name ends with the extension of a format that is read."""
    file_format = format_with_suffix(suffix_of(name))
    return file_format is not None and file_format.is_read


def is_image(path: Path) -> bool:
    """Return whether a file is of a format that is read.

    Its name is asked first, so that a damaged image still counts, and then its first bytes.
    """
    named_format = format_with_suffix(path.suffix)
    if named_format and named_format.is_read and named_format.is_known_by_suffix:
        return True
    start = _start_of(path)
    if not start or refusal_by_name(path):
        return False
    file_format = _format_of(path)
    if file_format and file_format.count_pixels:
        return True
    risky = {entry.name for entry in all_formats() if entry.pillow and entry.pillow.may_crash}
    if any(_pillow_accepts(name, start) for name in pillow_formats() if name in risky):
        return True
    return area_of(path, [name for name in pillow_formats() if name not in risky]) > 0


def _pillow_accepts(name: str, start: bytes) -> bool:
    """Return whether Pillow takes these first bytes for the format of this name."""
    _, accepts = Image.OPEN[name]
    return accepts is not None and accepts(start) is True  # It gives text if it lacks a library.


def refusal_for(path: Path) -> Refusal | None:
    """Return why a file that fails `is_image` is not read, or `None` if it holds no picture."""
    return refusal_by_name(path) or refusal_by_start(_start_of(path))


def why_only_kept(path: Path) -> str:
    """Return why a folder's file is either kept as a file or skipped, if its format says so."""
    file_format = _format_of(path)
    return file_format.why_only_kept if file_format else ""


def wraps_image(path: Path) -> bool:
    """Return whether a file that is no image has one inside: in gzip, or a DICOM near its start."""
    start = _start_of(path)
    if start.startswith(MAGIC):
        with suppress(*DAMAGED):
            content = start_of_content(start)
            return shows_dicom(content) or format_in(content) is not None
    return shows_dicom(start)


def check_picture_may_be_coded(data: Blob) -> None:
    """Refuse a file whose format is compressed only as a file that can be given back."""
    file_format = format_in(data)
    if file_format and file_format.is_always_kept:
        raise ImageError(f"{file_format.why_only_kept}; {WAY_TO_KEEP}")


def area_of(path: Path, among: list[str] | None = None) -> int:
    """Return the pixels of all a file's bands and pages, from its headers, or 0 if it won't open.

    `among` has the names of the formats that Pillow may try, if not all.
    """
    # Image readers raise nearly every type on a damaged file.
    with suppress(Exception), path.open("rb") as file:
        file_format = _format_of(path)
        if file_format and file_format.count_pixels:
            return file_format.count_pixels(FileBytes(path))
        pillow = file_format.pillow if file_format else None
        if file_format and pillow and not (among or pillow.register_plugin):
            among = [file_format.name]  # Pillow then loads all its plugins only if it has to.
        width, height = Image.open(file, formats=among or pillow_formats()).size
        return width * height
    return 0


def _format_of(path: Path) -> FileFormat | None:
    """Return the format whose signature a file has, unless it has none or cannot be read."""
    with suppress(OSError, FormatError):
        if path.is_file():
            return format_in(FileBytes(path))
    return None


def _start_of(path: Path) -> bytes:
    """Return the bytes that a signature is looked for in, or none if it is no readable file."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(SIGNATURE_BYTES)
    return b""
