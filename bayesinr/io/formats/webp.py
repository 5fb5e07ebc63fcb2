"""WebP: a RIFF file's chunks, and the file with other metadata."""

import struct
from collections.abc import Iterator

from bayesinr.image import exif
from bayesinr.image.picture import Picture
from bayesinr.losses import Loss, trailing, unread

_PICTURE_CHUNKS = (b"VP8 ", b"VP8L", b"VP8X", b"ALPH", b"ICCP", b"ANIM", b"ANMF")
_METADATA_CHUNKS = (b"EXIF", b"XMP ")
_HAS_EXIF = 0x08  # Among the flags that start a VP8X chunk, as is the next.
_HAS_XMP = 0x04
_HEADER_BYTES = 12


def is_webp(data: bytes) -> bool:
    return data.startswith(b"RIFF") and data[8:12] == b"WEBP"


def _end(data: bytes) -> int:
    """Return where the file ends by its own header."""
    return 8 + int.from_bytes(data[4:8], "little")


def _chunks(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's name and content."""
    start = _HEADER_BYTES
    while start + 8 <= min(_end(data), len(data)):
        name, length = struct.unpack_from("<4sI", data, start)
        yield name, data[start + 8 : start + 8 + length]
        start += 8 + length + length % 2


def _chunk(name: bytes, content: bytes) -> bytes:
    return struct.pack("<4sI", name, len(content)) + content + bytes(len(content) % 2)


def losses(data: bytes) -> list[Loss]:
    """Return the losses of the chunks that are not read, and of any bytes after the file."""
    known = _PICTURE_CHUNKS + _METADATA_CHUNKS
    unknown = [name.decode("latin-1") for name, _ in _chunks(data) if name not in known]
    return unread("WebP chunks", unknown) + trailing(data[_end(data) :])


def with_metadata(data: bytes, picture: Picture) -> bytes:
    """Return the file with its coded picture as it is, and with only `picture`'s metadata."""
    chunks = list(_chunks(data))
    source_exif = dict(chunks).get(b"EXIF", b"").removeprefix(exif.PREFIX)
    stored_exif = exif.as_stored(picture.metadata.exif, exif.orientation(source_exif))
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
