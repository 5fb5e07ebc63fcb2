"""IPTC's captions and keywords, and the Photoshop resources that hold them in a JPEG or a PSD.

IPTC's data is a run of *datasets*, each with the number of a *record* and a number within that.
Photoshop's data is a run of numbered *resources*, one of which is IPTC's data.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

PHOTOSHOP = b"Photoshop 3.0\0"  # The start of a JPEG segment of resources.
RESOURCE = 1028  # The resource that holds IPTC's data.
# These are thumbnails, and a digest of the other metadata. They hold nothing of their own.
DERIVED_RESOURCES = (1033, 1036, 1061)
_RESOURCE_MAGIC = b"8BIM"
_RESOURCE_HEADER = struct.Struct(">4sHHI")  # The magic, a number, an empty name and a length.

ENVELOPE_RECORD = 1
APPLICATION_RECORD = 2
FIRST_BINARY_NUMBER = 200  # From here on, the application record holds previews and not text.
_DATASET_MARKER = 0x1C
_DATASET_HEADER = struct.Struct(">BBBH")  # The marker, a record, a number and a length.
_EXTENDED_LENGTH = 0x8000  # A length from here on only says how long the true length is.
# The keywords of PNG's text chunks, by the number of the like dataset.
_PNG_KEYWORDS = {5: "Title", 25: "Keyword", 80: "Author", 116: "Copyright", 120: "Description"}


class Dataset(NamedTuple):
    """One field of IPTC's data."""

    record: int
    number: int
    content: bytes


_TEXT_IS_UTF_8 = Dataset(ENVELOPE_RECORD, 90, b"\x1b%G")


def datasets(data: bytes) -> Iterator[Dataset]:
    """Yield the datasets of IPTC's data. Whatever cannot be read comes last, as one of record 0."""
    position = 0
    while position + _DATASET_HEADER.size <= len(data):
        marker, record, number, length = _DATASET_HEADER.unpack_from(data, position)
        if marker != _DATASET_MARKER or length >= _EXTENDED_LENGTH:
            break
        start = position + _DATASET_HEADER.size
        position = start + length
        yield Dataset(record, number, data[start:position])
    if data[position:].strip(b"\0"):
        yield Dataset(0, 0, data[position:])


def pack(kept: Iterable[Dataset]) -> bytes:
    """Return these datasets as IPTC's data."""
    return b"".join(
        _DATASET_HEADER.pack(_DATASET_MARKER, record, number, len(content)) + content
        for record, number, content in kept
    )


def as_text(data: bytes) -> Iterator[tuple[str, str]]:
    """Yield a key and a text for each text dataset. The key is PNG's, where PNG has one."""
    encoding = "latin-1"
    for dataset in datasets(data):
        if dataset == _TEXT_IS_UTF_8:
            encoding = "utf-8"
        elif dataset.record == APPLICATION_RECORD and 0 < dataset.number < FIRST_BINARY_NUMBER:
            key = _PNG_KEYWORDS.get(dataset.number, f"IPTC 2:{dataset.number}")
            yield key, dataset.content.decode(encoding, "replace")


def resources(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the content of each of Photoshop's resources."""
    position = 0
    while data[
        position : position + 4
    ] == _RESOURCE_MAGIC and position + _RESOURCE_HEADER.size <= len(data):
        number = int.from_bytes(data[position + 4 : position + 6])
        # A name is a byte for its length and then its letters, padded to an even size.
        name_size = 1 + data[position + 6]
        length_at = position + 6 + name_size + name_size % 2
        start = length_at + 4
        length = int.from_bytes(data[length_at:start])
        yield number, data[start : start + length]
        position = start + length + length % 2


def resource(number: int, content: bytes) -> bytes:
    """Return one of Photoshop's resources, with no name, and padded to an even size."""
    header = _RESOURCE_HEADER.pack(_RESOURCE_MAGIC, number, 0, len(content))
    return header + content + bytes(len(content) % 2)
