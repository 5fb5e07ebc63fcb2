"""The boxes that AVIF, HEIF, JPEG 2000 and JPEG XL files are made of."""

import struct
from collections.abc import Iterator


def boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each one's name and content."""
    start = 0
    while start + 8 <= len(data):
        (size, name), header = struct.unpack_from(">I4s", data, start), 8
        if size == 1:
            size, header = int.from_bytes(data[start + 8 : start + 16]), 16
        size = max(size or len(data), header)
        yield name, data[start + header : start + size]
        start += size


def inside(data: bytes, name: bytes) -> bytes:
    return next((content for own, content in boxes(data) if own == name), b"")


def box(name: bytes, content: bytes) -> bytes:
    return (len(content) + 8).to_bytes(4) + name + content


def others(data: bytes, known: bytes) -> list[str]:
    """The names of the boxes that are neither padding nor among the `known`, parted by commas."""
    usual = (*known.split(b","), b"free", b"skip", bytes(4))
    return [name.decode("latin-1").strip() for name, _ in boxes(data) if name not in usual]
