"""The boxes that AVIF, HEIF, JPEG 2000 and JPEG XL files are made of.

A box is its own length, a name of four letters, and its content, which may be further boxes.
"""

import struct
from collections.abc import Collection, Iterator

_BOX_START = struct.Struct(">I4s")
_LONG_LENGTH_FOLLOWS = 1  # As a length. A length of 0 means that the box runs to the end.
_LONG_LENGTH_BYTES = 8
_PADDING_BOXES = (b"free", b"skip", bytes(4))


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the name and the content of each box. The last one's content may be cut."""
    start = 0
    while start + _BOX_START.size <= len(data):
        length, name = _BOX_START.unpack_from(data, start)
        content_start = start + _BOX_START.size
        if length == _LONG_LENGTH_FOLLOWS:
            length = int.from_bytes(data[content_start : content_start + _LONG_LENGTH_BYTES])
            content_start += _LONG_LENGTH_BYTES
        end = max(start + (length or len(data)), content_start)
        yield name, data[content_start:end]
        start = end


def inside(data: bytes, wanted: bytes) -> bytes:
    """Return the content of the first box of this name, or nothing if there is none."""
    return next((content for name, content in boxes(data) if name == wanted), b"")


def box(name: bytes, content: bytes) -> bytes:
    """Return the box of this name and content."""
    return (_BOX_START.size + len(content)).to_bytes(4) + name + content


def unknown_boxes(data: bytes, known: Collection[bytes]) -> list[str]:
    """Return the names of the boxes that are neither padding nor among the `known`."""
    names = [name for name, _ in boxes(data) if name not in known and name not in _PADDING_BOXES]
    return [name.decode("latin-1").strip() for name in names]
