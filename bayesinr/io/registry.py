"""The list of file formats, and the ways to look one up.

To add a format, describe it by a `FileFormat` in a module of `formats/`, and list it here.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image

from bayesinr.bitstream.source import Packing
from bayesinr.image.picture import Picture
from bayesinr.io.file_format import SIGNATURE_BYTES, FileFormat, Refusal, has_signature
from bayesinr.io.formats import (
    bmp,
    dds,
    gif,
    heif,
    ico,
    jpeg,
    jpeg2000,
    npy,
    pcx,
    png,
    pnm,
    psd,
    qoi,
    tga,
    tiff,
    unread,
    webp,
)
from bayesinr.io.formats.instruments import dicom, fits, hdf5, mrc, nifti
from bayesinr.io.whole import Recompressor
from bayesinr.runtime.blobs import Blob

# A file is of the first format whose signature it has, and Pillow tries them in this order too.
# Pillow knows more formats, but those run an outside program (EPS) or are not pictures.
FORMATS: tuple[FileFormat, ...] = (
    dicom.FORMAT,  # It may start as a TIFF does.
    png.FORMAT,
    tiff.FORMAT,
    webp.FORMAT,
    jpeg2000.FORMAT,
    pnm.FORMAT,
    pnm.PAM_FORMAT,
    bmp.FORMAT,
    jpeg.FORMAT,
    heif.AVIF_FORMAT,
    heif.FORMAT,
    npy.FORMAT,
    nifti.FORMAT,
    nifti.GZIP_FORMAT,
    fits.FORMAT,
    mrc.FORMAT,
    hdf5.FORMAT,
    gif.FORMAT,
    ico.FORMAT,
    qoi.FORMAT,
    psd.FORMAT,
    dds.FORMAT,
    pcx.FORMAT,
    tga.FORMAT,
    unread.CAMERA_RAW,
    unread.FLOATING_POINT,
    unread.JPEG_XL,
)


def all_formats() -> tuple[FileFormat, ...]:
    """Return every format, in the order in which they are tried."""
    return FORMATS


def format_named(name: str | None) -> FileFormat | None:
    """Return the format of this name, if there is one."""
    return next((entry for entry in FORMATS if entry.name == name), None)


def format_with_suffix(suffix: str) -> FileFormat | None:
    """Return the format whose files end with this extension, in either case, if there is one."""
    return next((entry for entry in FORMATS if suffix.lower() in entry.suffixes), None)


def is_same_format(suffix: str, other_suffix: str) -> bool:
    """Return whether a file with one extension may be given the other just as it is."""
    if suffix.lower() == other_suffix.lower():
        return True
    file_format = format_with_suffix(suffix)
    if not file_format or not file_format.suffixes_are_synonyms:
        return False
    return other_suffix.lower() in file_format.suffixes


def is_unzipped_format(suffix: str, source_suffix: str) -> bool:
    """Return whether an extension is that of a gzipped source's content, as `.nii` can be."""
    return bool(suffix) and source_suffix.lower() == f"{suffix.lower()}.gz"


def format_in(data: Blob) -> FileFormat | None:
    """Return the format whose signature a file has. Some formats leave recognising to Pillow."""
    start = data[:SIGNATURE_BYTES]
    return next((entry for entry in FORMATS if entry.recognises(start, data)), None)


def format_to_split(data: Blob) -> FileFormat | None:
    """Return the format to split a file as: its own, or else one whose files have no signature."""
    unmarked = (entry for entry in FORMATS if entry.splitter and entry.signature is None)
    return format_in(data) or next(unmarked, None)


def refusal_by_start(start: bytes) -> Refusal | None:
    """Return why a file with these first bytes is refused, if no reader opens it."""
    for entry in FORMATS:
        if entry.refusal and has_signature(start, entry.signature):
            return entry.refusal
    return None


def refusal_by_name(name: Path | str) -> Refusal | None:
    """Return why a file is refused, if its extension is that of a format that is never read."""
    file_format = format_with_suffix(Path(name).suffix)
    return file_format.refusal if file_format and not file_format.is_read else None


def scrubber_of(data: bytes) -> Callable[[bytes, Picture], bytes] | None:
    """Return the function that gives this file a picture's metadata, if its format has one."""
    file_format = format_in(data)
    return file_format.scrub if file_format else None


def recompressor_of(data: Blob) -> Recompressor | None:
    """Return the better way than Deflate to keep this file whole, if its format has one."""
    file_format = format_in(data)
    return file_format.recompressor if file_format else None


def recompressor_for(packing: Packing) -> Recompressor | None:
    """Return the recompressor that writes this packing, if one does."""
    for entry in all_formats():
        if entry.recompressor and entry.recompressor.packing == packing:
            return entry.recompressor
    return None


@cache
def pillow_formats() -> tuple[str, ...]:
    """Return the names of the formats that Pillow may open, and load its plugins for them."""
    names = []
    for entry in FORMATS:
        if not entry.pillow:
            continue
        try:
            if entry.pillow.register_plugin:
                entry.pillow.register_plugin()
        except ImportError:
            continue
        names.append(entry.name)
    Image.init()
    return tuple(name for name in names if name in Image.OPEN)
