"""Cutting a frame's scans out of a file as coefficients, and putting them back.

A *frame* is one JPEG picture in a file. Only bytes that the Huffman writer is seen to give back are
cut out, so whatever else lies in or after a scan stays in the file as it is.
"""

import io
from functools import cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from bayesinr.bitstream.coefficients import Component
from bayesinr.errors import FormatError, ImageError, damaged
from bayesinr.io.formats.jpeg.frames import COEFFICIENTS, Frame, next_marker, read_frame
from bayesinr.io.formats.jpeg.huffman_reader import read_scan
from bayesinr.io.formats.jpeg.huffman_writer import write_scan
from bayesinr.io.formats.jpeg.scans import Habits, components_in, empty_blocks
from bayesinr.io.formats.jpeg.segments import HUFFMAN_TABLES, segments_of
from bayesinr.limits import MAX_PIXELS, check_size
from bayesinr.runtime.memory import require_memory

# Bytes that stay in a scan may be paid for twice, as they are and as coefficients. A frame is worth
# cutting only while its saving of about a quarter outweighs that.
_LEAST_SHARE_CUT = 0.8
# Each block takes a bit at least, but for those that pad a frame to whole MCUs.
_MOST_BLOCKS_PER_BYTE = 32
_BLOCK_BYTES = 2 * COEFFICIENTS


class CutScan(NamedTuple):
    """What it takes to write a scan again, besides its headers and its coefficients."""

    length: int  # The number of bytes that were cut out.
    habits: Habits


class CutFrame(NamedTuple):
    """What it takes to put a frame's scans back, besides its headers and its coefficients."""

    start: int
    implied_tables: bytes  # Huffman tables that the frame uses and does not define.
    scans: list[CutScan]

    @property
    def length(self) -> int:
        """Return the number of bytes that were cut out."""
        return sum(scan.length for scan in self.scans)

    def headers_in(self, data: bytes) -> Frame:
        """Return the frame's headers, from the file that it was cut out of."""
        frame = read_frame(data, self.start, self.implied_tables, len(self.scans))
        if len(frame.scans) != len(self.scans):
            raise damaged("its JPEG lacks a scan")
        return frame


class Cutting(NamedTuple):
    """A file with one frame's scans cut out."""

    remainder: bytes
    frame: Frame
    cut: CutFrame
    components: list[Component]


def components_of(data: bytes, max_pixels: int = MAX_PIXELS) -> list[Component]:
    """Return the coefficients of a JPEG's main picture, or raise `ImageError` if they are odd."""
    try:
        return cut_frame(data, 0, max_pixels).components
    except FormatError as error:
        raise ImageError(str(error)) from error


def cut_frame(data: bytes, start: int, max_pixels: int) -> Cutting:
    """Cut out the scans of the frame at an offset.

    It raises `FormatError` if they cannot be written again, and `LimitError` if they are too large.
    """
    implied_tables = b""
    try:
        frame = read_frame(data, start)
    except FormatError:  # A webcam leaves out the tables that the standard suggests.
        implied_tables = _standard_tables()
        frame = read_frame(data, start, implied_tables)
    header = frame.header
    view = memoryview(data)
    coded_scans = [view[scan.start : next_marker(data, scan.start)] for scan in frame.scans]
    coded_bytes = sum(len(coded) for coded in coded_scans)
    if header.block_count > _MOST_BLOCKS_PER_BYTE * coded_bytes:
        raise damaged("its JPEG's scans are too short for its size")

    blocks = checked_blocks(frame, max_pixels)
    scans = list(zip(frame.scans, coded_scans, strict=True))
    all_habits = [read_scan(coded, header, scan, blocks) for scan, coded in scans]
    cut = CutFrame(start, implied_tables, [])
    for (scan, coded), habits in zip(scans, all_habits, strict=True):
        written = write_scan(blocks, header, scan, habits, len(coded))
        cut.scans.append(CutScan(_common_length(written, coded), habits))
    if cut.length < _LEAST_SHARE_CUT * coded_bytes:
        raise FormatError("its JPEG's scans are damaged, or coded in an unusual way")

    pieces = []
    position = 0
    for scan, cut_scan in zip(frame.scans, cut.scans, strict=True):
        pieces.append(view[position : scan.start])
        position = scan.start + cut_scan.length
    remainder = b"".join([*pieces, view[position:]])
    return Cutting(remainder, frame, cut, components_in(blocks, frame))


def with_scans(remainder: bytes, frame: Frame, cut: CutFrame, blocks: np.ndarray) -> bytes:
    """Return the file with a frame's scans put back. `frame` has the headers in `remainder`."""
    view = memoryview(remainder)
    pieces = []
    position = 0
    for scan, cut_scan in zip(frame.scans, cut.scans, strict=True):
        written = write_scan(blocks, frame.header, scan, cut_scan.habits, cut_scan.length)
        if len(written) != cut_scan.length:
            raise damaged("its JPEG's scan cannot be written again")
        pieces += [view[position : scan.start], written.data]
        position = scan.start
    return b"".join([*pieces, view[position:]])


def checked_blocks(frame: Frame, max_pixels: int) -> np.ndarray:
    """Return zeros for a frame's coefficients, unless they are past the limit or the memory."""
    check_size(frame.header.width, frame.header.height, max_pixels)
    require_memory(_BLOCK_BYTES * frame.header.block_count)
    return empty_blocks(frame.header)


def _common_length(written: np.ndarray, coded: memoryview) -> int:
    """Return the number of bytes at the start of a scan that were written again as they are."""
    differs = written != np.frombuffer(coded, np.uint8)[: len(written)]
    return int(differs.argmax()) if differs.any() else len(written)


@cache
def _standard_tables() -> bytes:
    """Return the Huffman tables of the standard's annex K, which Pillow writes by default."""
    file = io.BytesIO()
    Image.new("RGB", (1, 1)).save(file, "JPEG")
    headers = segments_of(file.getvalue())
    return b"".join(header.content for header in headers if header.marker == HUFFMAN_TABLES)
