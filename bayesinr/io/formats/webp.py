"""WebP. Pillow reads and writes its pixels, and this reads and scrubs the RIFF chunks around them.

A chunk is a name of four letters, a little-endian length, and its content, padded to an even size.
"""

import struct
from collections.abc import Iterator

from PIL import Image

from bayesinr.image import exif
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Writer, Written
from bayesinr.io.page import DecodedPage, orientation_in
from bayesinr.io.pillow import page_losing, saved_as, without_empty
from bayesinr.losses import trailing, unread

_CHUNK_START = struct.Struct("<4sI")
_HEADER_BYTES = 12  # The whole file is one chunk, `RIFF`, whose content starts with `WEBP`.
_PICTURE_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_METADATA_CHUNKS = (b"EXIF", b"XMP ")
# Among the flags that start a VP8X chunk.
_HAS_EXIF = 0x08
_HAS_XMP = 0x04


def _end_of(data: bytes) -> int:
    """Return where the file ends by its own header."""
    _, length = _CHUNK_START.unpack_from(data)
    return _CHUNK_START.size + length


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's name and content."""
    end = min(_end_of(data), len(data))
    position = _HEADER_BYTES
    while position + _CHUNK_START.size <= end:
        name, length = _CHUNK_START.unpack_from(data, position)
        position += _CHUNK_START.size
        yield name, data[position : position + length]
        position += length + length % 2


def _chunk(name: bytes, content: bytes) -> bytes:
    """Return the chunk of this name and content."""
    return _CHUNK_START.pack(name, len(content)) + content + bytes(len(content) % 2)


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the frame that the image is at, with unknown chunks and trailing bytes as losses."""
    known = _PICTURE_CHUNKS + _METADATA_CHUNKS
    unknown = [name.decode("latin-1") for name, _ in _chunks(data) if name not in known]
    return page_losing(image, unread("WebP chunks", unknown) + trailing(data[_end_of(data) :]))


def _write(picture: Picture) -> Written:
    """Return the picture as a lossless WebP, which keeps the colours under transparent pixels."""
    metadata = picture.metadata
    tags = {"icc_profile": picture.profile, "exif": metadata.exif, "xmp": metadata.xmp}
    options = without_empty(tags)
    return Written(saved_as("WEBP", samples_of(picture), lossless=True, exact=True, **options))


def _no_room_for(picture: Picture) -> Feature:
    """Return the profile of a grey picture. That is written as colours, which it does not fit."""
    return Feature.PROFILE if picture.pixels.shape[2] == 1 else Feature.NONE


def _scrub(data: bytes, picture: Picture) -> bytes:
    """Return the file with its coded picture as it is, and with only `picture`'s metadata."""
    chunks = list(_chunks(data))
    orientation = orientation_in(dict(chunks).get(b"EXIF", b""))
    stored_exif = exif.as_stored(picture.metadata.exif, orientation)
    body = b"WEBP"
    for name, content in chunks:
        if name == b"VP8X":
            flags = content[0] & ~(_HAS_EXIF | _HAS_XMP)
            flags |= _HAS_EXIF if stored_exif else 0
            flags |= _HAS_XMP if picture.metadata.xmp else 0
            body += _chunk(name, bytes([flags]) + content[1:])
        elif name in _PICTURE_CHUNKS:
            body += _chunk(name, content)
    for name, content in zip(_METADATA_CHUNKS, (stored_exif, picture.metadata.xmp), strict=True):
        if content:
            body += _chunk(name, content)
    return _chunk(b"RIFF", body)


FORMAT = FileFormat(
    name="WEBP",
    suffixes=(".webp",),
    signature=rb"RIFF....WEBP",
    pillow=PillowReader(_read, may_crash=True),
    writer=Writer(
        _write,
        Feature.ALPHA | Feature.PROFILE | Feature.EXIF | Feature.XMP,
        no_room_for=_no_room_for,
    ),
    scrub=_scrub,
)
