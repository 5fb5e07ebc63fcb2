"""The section of a compressed file that says that it holds a whole *source* file.

Such a file gives its source back byte for byte, or with its samples within a bound. The section
says how the source is packed, and enough about it to describe it without restoring it.
`docs/format-source.md` specifies it.
"""

import re
from enum import IntEnum
from pathlib import PurePath
from typing import NamedTuple

from bayesinr.bitstream.fields import Cursor, amount, varints
from bayesinr.errors import FormatError, damaged

# A source's suffix becomes part of a path, so it has no separator. Only one has a second dot.
_DOUBLE_SUFFIX = ".nii.gz"
_SUFFIX = re.compile(rf"(\.[A-Za-z0-9_]{{1,10}}|(?ai:{re.escape(_DOUBLE_SUFFIX)}))?")
# A scanner names a file by a UID, such as 2.25.1029384756, whose last number is no extension.
_END_OF_UID = re.compile(r"\d\.\d+\.\d+$")
MOST_JPEG_FRAMES = 64  # The pictures in one JPEG file, with its thumbnails and previews.

# The bits of the section's first byte.
_PACKING_BITS = 0x07  # If all three are set, the next byte is added to them.
_DRAWABLE = 0x08
_DEEP = 0x10
_ALPHA = 0x20
_HAS_COUNTS = 0x40  # The counts of bands, pages and pixels follow.
_HAS_BOUND = 0x80  # The largest error follows.


class Packing(IntEnum):
    """How the payload holds the source file."""

    STORED = 0  # As it is.
    DEFLATED = 1
    JPEG_XL = 2  # A JPEG, as releases before 4.0 recompressed it.
    PNG = 3  # A PNG's samples, and what it takes to write the file from them.
    RASTERS = 4  # The same for a file whose samples lie in strips or tiles.
    ARRAY = 5  # An array's samples.
    JPEG = 6  # A JPEG's coefficients, and what it takes to write the file from them.
    GZIP = 7  # A gzip file whose content is packed as rasters.
    CHUNKS = 8  # Rasters, of which some lie in chunks.


class SourceHeader(NamedTuple):
    """The content of the section."""

    packing: Packing
    suffix: str  # The end of the source's name, with its dot.
    max_error: float = 0  # How far a restored sample may be from the source's.
    # The rest lets a file be described without restoring it.
    is_drawable: bool = False  # Whether the source can be read as a picture.
    is_deep: bool = False  # Whether its samples have more than 8 bits.
    has_alpha: bool = False
    bands: int = 0  # The number of the first page's further bands.
    pages: int = 0  # The number of further pages.
    pixels: int = 0  # The pixels of all bands and pages, if there are further ones.

    @property
    def needs_version_4(self) -> bool:
        """Return whether it has a packing or an extension that version 3 has not."""
        return self.packing >= Packing.JPEG or self.suffix.lower() == _DOUBLE_SUFFIX

    def pack(self) -> bytes:
        """Return the section's bytes."""
        flags = min(int(self.packing), _PACKING_BITS)
        if self.is_drawable:
            flags |= _DRAWABLE
        if self.is_deep:
            flags |= _DEEP
        if self.has_alpha:
            flags |= _ALPHA
        numbers = b""
        if self.packing >= _PACKING_BITS:
            numbers += bytes([self.packing - _PACKING_BITS])
        if self.pixels:
            flags |= _HAS_COUNTS
            numbers += varints(self.bands, self.pages, self.pixels)
        if self.max_error:
            flags |= _HAS_BOUND
            numbers += amount(self.max_error)
        extension = self.suffix[1:]
        return bytes([flags]) + numbers + extension.encode()

    @classmethod
    def unpack(cls, content: bytes) -> "SourceHeader":
        """Return the header in a section's bytes, or raise `FormatError` if there is none."""
        cursor = Cursor(content)
        (flags,) = cursor.take(1)
        packing = flags & _PACKING_BITS
        if packing == _PACKING_BITS:
            packing += cursor.take(1)[0]
        if packing not in list(Packing):
            raise FormatError("its source is packed in a newer way; upgrade bayesinr to read it")
        bands = pages = pixels = 0
        if flags & _HAS_COUNTS:
            bands = cursor.varint(wide=True)
            pages = cursor.varint(wide=True)
            pixels = cursor.varint(wide=True)
        max_error = cursor.amount() if flags & _HAS_BOUND else 0
        extension = cursor.rest().decode("latin-1")
        suffix = f".{extension}" if extension else ""
        if not _SUFFIX.fullmatch(suffix):
            raise damaged("its source's extension is impossible")
        return cls(
            Packing(packing),
            suffix,
            max_error,
            is_drawable=bool(flags & _DRAWABLE),
            is_deep=bool(flags & _DEEP),
            has_alpha=bool(flags & _ALPHA),
            bands=bands,
            pages=pages,
            pixels=pixels,
        )


def suffix_of(name: PurePath | str) -> str:
    """Return the extension of a name, with its dot, or nothing if a file cannot record it."""
    path = PurePath(name)
    if _END_OF_UID.search(path.name):
        return ""
    double_suffix = PurePath(path.stem).suffix + path.suffix
    if _SUFFIX.fullmatch(double_suffix):
        return double_suffix
    return path.suffix if _SUFFIX.fullmatch(path.suffix) else ""


def jpeg_pieces(layout: bytes) -> tuple[bytes, list[bytes]]:
    """Return a JPEG's deflated index and remainder, and the coded coefficients of its pictures."""
    cursor = Cursor(layout)
    description = cursor.framed()
    payloads: list[bytes] = []
    while not cursor.is_done:
        if len(payloads) == MOST_JPEG_FRAMES:
            raise damaged("it has bytes left over")
        payloads.append(cursor.framed())
    return description, payloads
