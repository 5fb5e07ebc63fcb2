"""The segments that a JPEG is made of.

A segment is the byte 0xFF, a marker that gives its kind, a length, and its content. Those before
the first scan hold the metadata, the tables and the frame's header. The scans hold the picture.
"""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

START = b"\xff\xd8"
END = b"\xff\xd9"
MAGIC = START + b"\xff"
SEGMENT_BYTES = 65_500  # The most content that a segment holds, less room for what names it.

# Markers. Among those of frames lie three of tables.
FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
PROGRESSIVE_FRAME = 0xC2
HUFFMAN_BLOCK_FRAMES = {0xC0, 0xC1, PROGRESSIVE_FRAME}  # The usual ones.
_ARITHMETIC_FRAMES = {0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF}
HUFFMAN_TABLES = 0xC4
SCAN = 0xDA
QUANTISATION_TABLES = 0xDB
RESTART_INTERVAL = 0xDD
JFIF = 0xE0  # It is APP0. From here on, a marker is that of an application or a comment.
APP1 = 0xE1
APP2 = 0xE2
APP3 = 0xE3
PICTURE_INFO = 0xEC
PHOTOSHOP = 0xED
ADOBE = 0xEE
COMMENT = 0xFE

_SEGMENT_START = struct.Struct(">BBH")
_LENGTH_BYTES = 2  # The length counts itself.
_PLAIN_BYTES = {JFIF: 14, ADOBE: 12}  # The content of each, with no thumbnail or other addition.
_NO_MARKERS = (0x00, 0xFF)  # After 0xFF, these are stuffing and fill.
_MARKER_AFTER_SCAN = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")  # A restart marker is a scan's own.


class Segment(NamedTuple):
    """A segment as it lies in a file."""

    marker: int
    whole: bytes  # All its bytes, from the 0xFF on.

    @property
    def content(self) -> bytes:
        """Return the bytes after its length."""
        return self.whole[_SEGMENT_START.size :]


def segments_of(data: bytes) -> Iterator[Segment]:
    """Yield the segments before the first scan, and then all the rest of the file as one.

    Raises `ValueError` or `IndexError` if the file ends before a scan.
    """
    start = len(START)
    while True:
        start = data.index(b"\xff", start)
        marker = data[start + 1]
        if marker == SCAN:
            yield Segment(SCAN, data[start:])
            return
        if marker in _NO_MARKERS:
            start += 1
            continue
        length_start = start + 2
        end = length_start + int.from_bytes(data[length_start : length_start + _LENGTH_BYTES])
        yield Segment(marker, data[start:end])
        start = end


def _frame_header_of(data: bytes) -> Segment | None:
    """Return the frame's header, or `None` unless a file is a JPEG that has one."""
    if not data.startswith(MAGIC):
        return None
    with suppress(ValueError, IndexError):
        for header in segments_of(data):
            if header.marker in FRAMES and header.content:
                return header
    return None


def precision_of(data: bytes) -> int | None:
    """Return the bits of a sample by the frame's header, or `None` unless a file is a JPEG."""
    frame = _frame_header_of(data)
    return frame.content[0] if frame else None


def rare_process_of(data: bytes) -> str | None:
    """Return the name of a JPEG's way of coding, unless that is by blocks with Huffman codes."""
    frame = _frame_header_of(data)
    if not frame or frame.marker in HUFFMAN_BLOCK_FRAMES:
        return None
    if frame.marker in _ARITHMETIC_FRAMES:
        return "arithmetic coding"
    return "lossless or hierarchical coding"


def rare_kind_of(data: bytes) -> str | None:
    """Return a few words on what kind of JPEG this is, unless it is one that any program shows."""
    process = rare_process_of(data)
    if process:
        return f"a JPEG with {process}"
    bits = precision_of(data)
    return None if bits in (None, 8) else f"a JPEG of {bits} bits"


class Body(NamedTuple):
    """All of a JPEG from its first scan on."""

    coded: bytes  # The scans, the tables between them, and any end marker.
    late_segments: list[Segment]  # The application segments and comments that lay among them.
    trailer: bytes  # What follows the end marker.


def body_of(rest: bytes) -> Body:
    """Take apart the bytes of a JPEG from its first scan's marker on."""
    pieces = []
    late_segments = []
    piece_start = 0
    position = 0
    body_end = len(rest)
    while match := _MARKER_AFTER_SCAN.search(rest, position):
        if match[0] == END:
            body_end = match.end()
            break
        marker = match[0][1]
        position = match.end() + int.from_bytes(rest[match.end() : match.end() + _LENGTH_BYTES])
        if marker >= JFIF:
            pieces.append(rest[piece_start : match.start()])
            late_segments.append(Segment(marker, rest[match.start() : position]))
            piece_start = position
    pieces.append(rest[piece_start:body_end])
    return Body(b"".join(pieces), late_segments, rest[body_end:])


def holds_more_than_picture(data: bytes) -> bool:
    """Return whether a JPEG has metadata, a comment or a trailer.

    Plain JFIF and Adobe segments do not count, since they only say how to show the picture.
    """
    *headers, scans = segments_of(data)
    body = body_of(scans.whole)
    if body.late_segments or body.trailer.strip(b"\0"):
        return True
    applications = [header for header in headers if header.marker >= JFIF]
    return any(len(header.content) != _PLAIN_BYTES.get(header.marker) for header in applications)


def segment(marker: int, content: bytes) -> bytes:
    """Return the bytes of the segment of this marker and content."""
    return _SEGMENT_START.pack(0xFF, marker, len(content) + _LENGTH_BYTES) + content
