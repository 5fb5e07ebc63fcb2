"""IPTC's datasets, and the Photoshop resources that hold them in a JPEG or a PSD."""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PHOTOSHOP = b"Photoshop 3.0\0"
RESOURCE = 1028
# Thumbnails, and digests of the other metadata: they hold nothing of their own.
DERIVED_RESOURCES = (1033, 1036, 1061)
_START, _CODING, _UTF_8 = 0x1C, (1, 90), b"\x1b%G"
_NAMES = {5: "Title", 25: "Keyword", 80: "Author", 116: "Copyright", 120: "Description"}


class Dataset(NamedTuple):
    record: int
    number: int
    content: bytes


def datasets(data: bytes) -> Iterator[Dataset]:
    """What is left after the last that can be read is one more, of record 0."""
    start = 0
    while start + 5 <= len(data) and data[start] == _START and data[start + 3] < 128:
        record, number, length = struct.unpack_from(">BBH", data, start + 1)
        yield Dataset(record, number, data[start + 5 : start + 5 + length])
        start += 5 + length
    if data[start:].strip(b"\0"):
        yield Dataset(0, 0, data[start:])


def pack(kept: Iterable[Dataset]) -> bytes:
    return b"".join(struct.pack(">3BH", _START, a, b, len(x)) + x for a, b, x in kept)


def as_text(data: bytes) -> Iterator[tuple[str, str]]:
    """The text fields of the application record, under PNG's names where it has them."""
    coding = "latin-1"
    for record, number, content in datasets(data):
        if (record, number, content) == (*_CODING, _UTF_8):
            coding = "utf-8"
        elif record == 2 and 0 < number < 200:
            yield _NAMES.get(number, f"IPTC 2:{number}"), content.decode(coding, "replace")


def resources(data: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while data[start : start + 4] == b"8BIM" and start + 12 <= len(data):
        body = start + 6 + (data[start + 6] + 2 & ~1) + 4  # After a name of even length.
        length = int.from_bytes(data[body - 4 : body])
        yield int.from_bytes(data[start + 4 : start + 6]), data[body : body + length]
        start = body + length + length % 2


def resource(number: int, content: bytes) -> bytes:
    return (
        struct.pack(">4sHHI", b"8BIM", number, 0, len(content)) + content + bytes(len(content) % 2)
    )
