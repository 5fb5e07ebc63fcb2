"""The chunks that a PNG is made of, and its header.

A file is eight bytes of magic and then chunks, from the header `IHDR` to `IEND`. A chunk is a
length, a name of four letters, its content, and a CRC of the name and the content.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

MAGIC = b"\x89PNG\r\n\x1a\n"
HEADER_END = 33  # The offset at which the magic and the header chunk end.

# Colour types.
GREY = 0
RGB = 2
PALETTE = 3
GREY_ALPHA = 4
RGB_ALPHA = 6
CHANNELS = {GREY: 1, RGB: 3, PALETTE: 1, GREY_ALPHA: 2, RGB_ALPHA: 4}

_CHUNK_START = struct.Struct(">I4s")
_LENGTH_BYTES = 4
_CRC_BYTES = 4
_HEADER_FIELDS = struct.Struct(">IIBB2xB")  # The two that are skipped are always zero.


class Chunk(NamedTuple):
    """A chunk as it lies in a file. The last one may be cut."""

    name: bytes
    whole: memoryview  # All its bytes, from its length to its CRC.

    @property
    def content(self) -> memoryview:
        """Return the bytes between its name and its CRC."""
        return self.whole[_CHUNK_START.size : -_CRC_BYTES]

    @property
    def is_sound(self) -> bool:
        """Return whether its CRC is right."""
        crc = int.from_bytes(self.whole[-_CRC_BYTES:])
        return zlib.crc32(self.whole[_LENGTH_BYTES:-_CRC_BYTES]) == crc


class Header(NamedTuple):
    """What the chunk `IHDR` says."""

    width: int
    height: int
    depth: int  # The bits of a sample or an index.
    colour_type: int
    is_interlaced: bool

    @classmethod
    def of(cls, file: bytes) -> "Header":
        """Return the fields at the place of a file's header. Nothing is checked."""
        fields = _HEADER_FIELDS.unpack_from(file, len(MAGIC) + _CHUNK_START.size)
        width, height, depth, colour_type, interlacing = fields
        return cls(width, height, depth, colour_type, bool(interlacing))

    def file_start(self) -> bytes:
        """Return the magic and the header chunk."""
        return MAGIC + chunk(b"IHDR", _HEADER_FIELDS.pack(*self))


def chunks(file: bytes) -> Iterator[Chunk]:
    """Yield each chunk of a file, up to `IEND` or the file's end."""
    start = len(MAGIC)
    name = b""
    while start + _CHUNK_START.size <= len(file) and name != b"IEND":
        length, name = _CHUNK_START.unpack_from(file, start)
        end = start + _CHUNK_START.size + length + _CRC_BYTES
        yield Chunk(name, memoryview(file)[start:end])
        start = end


def chunk(name: bytes, content: bytes) -> bytes:
    """Return the bytes of the chunk of this name and content."""
    crc = zlib.crc32(content, zlib.crc32(name))
    return len(content).to_bytes(_LENGTH_BYTES) + name + content + crc.to_bytes(_CRC_BYTES)


END = chunk(b"IEND", b"")
