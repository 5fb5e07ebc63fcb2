"""A compressed file as header, sections and payload. `docs/format.md` specifies it."""

import zlib
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import BinaryIO

from bayesinr.errors import BayesinrError, FormatError, damaged
from bayesinr.settings import MAX_SIDE, check_size

MAGIC = b"\xb1\x9e"
VERSION = 1
ID_BYTES = 2
_SRGB, _SECTIONS, _RESERVED = 0x04, 0x08, 0x10
_LAST_SECTION = 0x80
_CHECKSUM_BYTES = 4
_NEWER = "upgrade bayesinr to read it (or the file is damaged)"


class Colour(IntEnum):
    RGB = 0
    GREY = 1
    NEUTRAL = 2  # RGB whose three channels are equal: coded as grey.


class Section(IntEnum):
    ALPHA = 1
    PROFILE = 2
    RANGE = 3
    GAMMA = 4
    PRIMARIES = 5


@dataclass(frozen=True, kw_only=True)
class Container:
    width: int
    height: int
    colour: Colour
    srgb: bool = False
    sections: dict[Section, bytes] = field(default_factory=dict)
    payload: bytes = b""

    @property
    def size(self) -> tuple[int, int]:
        """In an array's order."""
        return self.height, self.width

    @property
    def has_colour(self) -> bool:
        return self.colour == Colour.RGB


def varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first. The top bit says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


class Cursor:
    """Reads fields in order, and refuses to pass the end."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self.data):
            raise damaged("it ends too soon")
        return self.data[self.position - count : self.position]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 35, 7):
            (byte,) = self.take(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise damaged("a number in it is too long")

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.position)


def _checksum(body: bytes, prior_hash: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(prior_hash)).to_bytes(_CHECKSUM_BYTES, "little")


def pack(container: Container, prior_hash: bytes) -> bytes:
    flags = container.colour | _SRGB * container.srgb | _SECTIONS * bool(container.sections)
    body = MAGIC + bytes([VERSION << 5 | flags]) + prior_hash[:ID_BYTES]
    body += varint(container.width - 1) + varint(container.height - 1)
    for kind, content in sorted(container.sections.items()):
        last = kind == max(container.sections)
        body += bytes([kind | _LAST_SECTION * last]) + varint(len(content)) + content
    body += container.payload
    return body + _checksum(body, prior_hash)


def read_file(file: BinaryIO) -> bytes:
    """The bytes of a compressed file. A foreign one, which may be huge, is not read on."""
    start = file.read(len(MAGIC))
    return start + file.read() if start == MAGIC else start


def read_path(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return read_file(file)
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error


def prior_id(data: bytes) -> bytes:
    """The start of the hash of the prior that the file needs."""
    if not data.startswith(MAGIC):
        raise FormatError("not a bayesinr file" if data else "the file is empty")
    cursor = Cursor(data)
    version = cursor.take(3)[2] >> 5
    if version > VERSION:
        raise FormatError(f"the file has format version {version}, which is newer; {_NEWER}")
    if version == 0:
        raise damaged("its format version is 0")
    return cursor.take(ID_BYTES)


def is_intact(data: bytes, prior_hash: bytes) -> bool:
    return data[-_CHECKSUM_BYTES:] == _checksum(data[:-_CHECKSUM_BYTES], prior_hash)


def unpack(data: bytes, max_pixels: int) -> Container:
    """Split a file. It is for the caller to ask first whether it `is_intact`."""
    prior_id(data)
    cursor = Cursor(data[:-_CHECKSUM_BYTES])
    flags = cursor.take(3 + ID_BYTES)[2]
    if flags & _RESERVED or flags & 3 not in list(Colour):
        raise FormatError(f"the file has a flag from a newer release; {_NEWER}")
    width, height = cursor.varint() + 1, cursor.varint() + 1
    check_size(width, height, max_pixels)
    return Container(
        width=width,
        height=height,
        colour=Colour(flags & 3),
        srgb=bool(flags & _SRGB),
        sections=_sections(cursor) if flags & _SECTIONS else {},
        payload=cursor.rest(),
    )


def claimed_area(data: bytes) -> int:
    """The number of pixels, unchecked. 0 for a file that will not open."""
    try:
        found = unpack(data, MAX_SIDE**2)
    except BayesinrError:
        return 0
    return found.width * found.height


def _sections(cursor: Cursor) -> dict[Section, bytes]:
    sections: dict[Section, bytes] = {}
    last = 0
    while not last:
        last, kind = divmod(cursor.take(1)[0], _LAST_SECTION)
        if kind <= max(sections, default=0):
            raise damaged("its sections are out of order")
        if kind not in list(Section):
            raise FormatError(f"the file has a section from a newer release; {_NEWER}")
        sections[Section(kind)] = cursor.take(cursor.varint())
    return sections
