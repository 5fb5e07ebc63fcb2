"""What lies around a compressed file's content: its magic, its prior's id and its checksum.

A file is the magic, a byte of flags, the id of the prior that decodes it, the content, and a
checksum. Up to there is its *head*. Only a file of tiles goes on after its head, with the tiles.
The checksum also covers the prior's whole hash, so a wrong prior with the right id fails it.

This module tells and checks a file without parsing its content. `docs/format.md` specifies it.
"""

import hashlib
import zlib
from pathlib import Path
from typing import BinaryIO

from bayesinr.bitstream.fields import Cursor
from bayesinr.errors import FormatError, damaged
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes

MAGIC = b"\xb1\x9e"
VERSION = 4  # The newest that is read. Only a file that uses what it added carries it.
USUAL_VERSION = 3
ID_BYTES = 2  # A prior's id is this much of the start of its hash.
FILE_ID_BYTES = 6
CHECKSUM_BYTES = 4

# The byte of flags, which each band and page has too.
VERSION_SHIFT = 5
HAS_TRAILING_SECTIONS = 0x10
HAS_LEADING_SECTIONS = 0x08
IS_SRGB = 0x04
COLOUR_BITS = 0x03
TILED = 3  # In the colour's place, it says that this is a file of tiles.

LAST_SECTION = 0x80  # It is added to the kind of the last section in a list.
UPGRADE_ADVICE = "upgrade bayesinr to read it (or the file is damaged)"

_FLAGS_AT = len(MAGIC)
_ID_AT = _FLAGS_AT + 1
_CONTENT_AT = _ID_AT + ID_BYTES
_TILED_STARTS = [
    MAGIC + bytes([(version << VERSION_SHIFT) | TILED]) for version in (USUAL_VERSION, VERSION)
]
_BYTES_WITH_HEAD_LENGTH = 16  # A file of tiles has told its head's length within these.
_LONGEST_CONTENT = 2**31


def read_file(file: BinaryIO) -> bytes:
    """Return the bytes of an open compressed file, or only the first two of any other file."""
    start = file.read(len(MAGIC))
    return start + file.read() if start == MAGIC else start


def read_path(path: Path, *, is_lazy: bool = False) -> Blob:
    """Return the bytes of a compressed file, or only the first two of any other file.

    A file of tiles stays on disk if it is large or `is_lazy`. A failure raises `FormatError`.
    """
    try:
        if path.is_file():
            on_disk = FileBytes(path)
            if is_tiled(on_disk):
                return on_disk if is_lazy or len(on_disk) > HELD_BYTES else bytes(on_disk)
        with path.open("rb") as file:
            return read_file(file)
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error


def is_tiled(data: Blob) -> bool:
    """Return whether a file starts as a file of tiles does."""
    return data[:_ID_AT] in _TILED_STARTS


def version_of(data: Blob) -> int:
    """Return the format version that a file declares."""
    start = Cursor(data[:_ID_AT]).take(_ID_AT)
    return start[_FLAGS_AT] >> VERSION_SHIFT


def read_prior_id(path: Path) -> str | None:
    """Return the id of a compressed file's prior in hexadecimal, or `None` if it cannot be read."""
    try:
        with path.open("rb") as file:
            return prior_id(file.read(_CONTENT_AT)).hex()
    except (OSError, FormatError):
        return None


def prior_id(data: bytes) -> bytes:
    """Return the start of the hash of the prior that a file needs.

    It raises `FormatError` if the file is foreign, or of a version that this release cannot read.
    """
    if not data.startswith(MAGIC):
        raise FormatError("not a bayesinr file" if data else "the file is empty")
    version = version_of(data)
    if version > VERSION:
        raise FormatError(
            f"the file has format version {version}, which is newer; {UPGRADE_ADVICE}"
        )
    if version == 0:
        raise damaged("its format version is 0")
    return Cursor(data).take(_CONTENT_AT)[_ID_AT:]


def head_of(data: Blob) -> bytes:
    """Return a file up to and with its checksum, which is all of it but any tiles."""
    return data[: _head_length(data)]


def checksum_of(data: Blob) -> bytes:
    """Return the checksum that a file's head ends with, unchecked."""
    length = _head_length(data)
    return data[max(length - CHECKSUM_BYTES, 0) : length]


def file_id(data: Blob) -> bytes:
    """Return the id by which a file that is coded against this one names it."""
    return (checksum_of(data) + hashlib.sha256(head_of(data)).digest())[:FILE_ID_BYTES]


def _head_length(data: Blob) -> int:
    """Return the length of a file's head, or of the whole file if that is shorter."""
    if not is_tiled(data):
        return len(data)
    cursor = Cursor(data[:_BYTES_WITH_HEAD_LENGTH])
    cursor.take(_CONTENT_AT)
    content_length = min(cursor.varint(), _LONGEST_CONTENT)
    return min(cursor.position + content_length + CHECKSUM_BYTES, len(data))


def wrapped(body: bytes, prior_hash: bytes) -> bytes:
    """Return the head of a file whose `body` is this byte of flags and the content after it."""
    unchecked = MAGIC + body[:1] + prior_hash[:ID_BYTES] + body[1:]
    return unchecked + checksum(unchecked, prior_hash)


def unwrapped(data: bytes) -> bytes:
    """Return a file's byte of flags and its content. `data` must end before the checksum.

    It raises `FormatError` as `prior_id` does.
    """
    prior_id(data)
    return data[_FLAGS_AT:_ID_AT] + data[_CONTENT_AT:]


def checksum(unchecked: bytes, prior_hash: bytes) -> bytes:
    """Return the checksum that must follow these bytes: the CRC-32 of the hash and then of them."""
    return zlib.crc32(unchecked, zlib.crc32(prior_hash)).to_bytes(CHECKSUM_BYTES, "little")


def is_intact(data: bytes, prior_hash: bytes) -> bool:
    """Return whether a file's head is undamaged, and was made with the prior of this hash."""
    return data[-CHECKSUM_BYTES:] == checksum(data[:-CHECKSUM_BYTES], prior_hash)


def made_whole(data: bytes, prior_hashes: list[bytes]) -> bytes | None:
    """Return the intact file that `data` is but for any zeros after it, or `None` if it is none.

    Each of the priors' hashes is tried.
    """
    length = len(data.rstrip(b"\0"))
    for zeros in range(CHECKSUM_BYTES + 1):  # The checksum itself may end with zeros.
        candidate = data[: length + zeros]
        if any(is_intact(candidate, prior_hash) for prior_hash in prior_hashes):
            return candidate
    return None
