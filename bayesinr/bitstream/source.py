"""The header of a file that holds its source file, and gives it back."""

import re
from enum import IntEnum
from typing import NamedTuple

from bayesinr.bitstream.fields import Cursor, amount, varints
from bayesinr.errors import FormatError, damaged

# It becomes part of a path, so it has no separator and no second dot.
SUFFIX = re.compile(r"(\.[A-Za-z0-9_]{1,10})?")
_DRAWABLE, _DEEP, _ALPHA, _PARTS, _BOUNDED = (1 << bit for bit in range(3, 8))


class Packing(IntEnum):
    STORED = 0
    DEFLATED = 1
    JPEG_XL = 2
    PNG = 3
    RASTERS = 4
    ARRAY = 5


class SourceHeader(NamedTuple):
    packing: Packing
    suffix: str  # Of the source's name, with its dot.
    max_error: float = 0
    # The rest lets a file be described without restoring it.
    is_drawable: bool = False
    is_deep: bool = False
    has_alpha: bool = False
    bands: int = 0  # Further ones, of the first page.
    pages: int = 0  # Further ones.
    pixels: int = 0  # Of all bands and pages, if there are further ones.

    def pack(self) -> bytes:
        flags = self.packing | _DRAWABLE * self.is_drawable | _DEEP * self.is_deep
        flags |= _ALPHA * self.has_alpha | _PARTS * bool(self.pixels)
        flags |= _BOUNDED * bool(self.max_error)
        numbers = [self.bands, self.pages, self.pixels] * bool(self.pixels)
        bound = amount(self.max_error) * bool(self.max_error)
        return bytes([flags]) + varints(*numbers) + bound + self.suffix[1:].encode()

    @classmethod
    def unpack(cls, content: bytes) -> "SourceHeader":
        (flags,) = (cursor := Cursor(content)).take(1)
        if flags & 7 not in list(Packing):
            raise FormatError("its source is packed in a newer way; upgrade bayesinr to read it")
        bands, pages, pixels = (cursor.varint(wide=True) if flags & _PARTS else 0 for _ in range(3))
        max_error = cursor.amount() if flags & _BOUNDED else 0
        extension = cursor.rest().decode("latin-1")
        if not SUFFIX.fullmatch(suffix := extension and f".{extension}"):
            raise damaged("its source's extension is impossible")
        marks = (bool(flags & mark) for mark in (_DRAWABLE, _DEEP, _ALPHA))
        return cls._make([Packing(flags & 7), suffix, max_error, *marks, bands, pages, pixels])
