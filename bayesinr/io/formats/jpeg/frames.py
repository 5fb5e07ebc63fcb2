"""Reading the headers of a *frame*, which is one JPEG picture, and of its scans.

A *block* is 8×8 samples of one component, stored as 64 coefficients. A *scan* codes some of the
coefficients of some components, and an *MCU* is the group of blocks that it codes at one place.
The first coefficient is the *DC*, and the rest are *ACs*. A sequential frame codes each block in
one scan. A *progressive* one spreads bands of coefficients, and their bits, over several scans.

A *marker* is the byte 0xFF and a code, and a *segment* is a marker, a length and some content. The
headers read the same whether or not the scans' coded bytes lie between them, which lets a decoder
read them from a file whose scans have been cut out.
`docs/format-jpeg.md` specifies what is accepted. Anything else raises `FormatError`.
"""

import re
import struct
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.errors import FormatError, damaged
from bayesinr.io.formats.jpeg import segments

BLOCK_SIDE = 8
COEFFICIENTS = BLOCK_SIDE**2
LONGEST_CODE = 16  # In bits.
MOST_SCANS = 256
DC_CLASS = 0
AC_CLASS = 1

# This passes over 0xFF 0x00, which is a coded byte of 0xFF, over 0xFF as fill before a marker, and
# over the markers that have no segment: 0x01, and the restart markers inside a scan.
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
_FRAME_START = struct.Struct(">xHHB")  # It skips the precision, and reads height, width and count.
_MOST_COMPONENTS = 4
_MOST_SAMPLING = 4
_MOST_SHIFT = 13
_MOST_SYMBOLS = 256
_TABLE_NUMBERS = range(4)


class FrameComponent(NamedTuple):
    """What a frame's header says of one component."""

    id: int
    sampling: tuple[int, int]  # The rows and the columns of its blocks in an MCU.
    table_number: int


class FrameHeader(NamedTuple):
    """A frame's size and components."""

    height: int
    width: int
    is_progressive: bool
    components: list[FrameComponent]

    @property
    def mcu_size(self) -> tuple[int, int]:
        """Return the height and the width in pixels of an MCU of all components."""
        rows = max(component.sampling[0] for component in self.components)
        columns = max(component.sampling[1] for component in self.components)
        return BLOCK_SIDE * rows, BLOCK_SIDE * columns

    @property
    def mcu_grid(self) -> tuple[int, int]:
        """Return the numbers of rows and of columns of such MCUs."""
        mcu_height, mcu_width = self.mcu_size
        return -(-self.height // mcu_height), -(-self.width // mcu_width)

    @property
    def block_grids(self) -> list[tuple[int, int]]:
        """Return each component's numbers of rows and of columns of blocks, in whole MCUs."""
        rows, columns = self.mcu_grid
        samplings = [component.sampling for component in self.components]
        return [(rows * down, columns * across) for down, across in samplings]

    @property
    def block_count(self) -> int:
        """Return the number of blocks in all components."""
        return sum(rows * columns for rows, columns in self.block_grids)


class ScanComponent(NamedTuple):
    """A component in a scan. A table is its counts and symbols, or empty if it is not used."""

    number: int  # Its place among the frame's components.
    dc_table: bytes
    ac_table: bytes


class Scan(NamedTuple):
    """What a scan codes, and where its coded bytes belong."""

    start: int  # The offset of the byte after its header.
    components: list[ScanComponent]
    first: int  # The first and the last coefficient that it codes, in zigzag order.
    last: int
    is_refinement: bool  # Whether it adds one bit to coefficients that an earlier scan began.
    shift: int  # The number of low bits that it leaves out.
    restart_interval: int  # In MCUs, or 0 for none.


class Frame(NamedTuple):
    """All the headers of one JPEG picture."""

    header: FrameHeader
    quantisation_tables: list[np.ndarray]  # For each component, as uint16 in zigzag order.
    scans: list[Scan]


def read_frame(
    data: bytes, start: int, implied_tables: bytes = b"", most_scans: int = MOST_SCANS
) -> Frame:
    """Return the frame at an offset, with its scans up to its end marker or to `most_scans`.

    `implied_tables` is the content of a segment of Huffman tables that the frame relies on.
    """
    if not data.startswith(segments.START, start):
        raise _impossible("start")
    reader = _HeaderReader(implied_tables)
    scans = list(islice(reader.scans(data, start + len(segments.START)), most_scans))
    if not scans or not reader.header:
        raise damaged("its JPEG has no scan")
    return Frame(reader.header, reader.component_tables, scans)


def next_marker(data: bytes, start: int) -> int:
    """Return the offset of the next marker that may end a scan, or else the length of `data`."""
    marker = _MARKER.search(data, start)
    return marker.start() if marker else len(data)


def segments_from(data: bytes, position: int) -> Iterator[tuple[int, bytes, int]]:
    """Yield each segment's marker, content and end, until the picture ends or one is cut short."""
    while True:
        position = next_marker(data, position)
        marker = data[position : position + 2]
        if marker in (b"", segments.START, segments.END):
            return
        content_start = position + 4
        end = position + 2 + int.from_bytes(data[position + 2 : content_start])
        if not content_start <= end <= len(data):
            return
        yield marker[1], data[content_start:end], end
        position = end


def _impossible(what: str) -> FormatError:
    """Return the error for a part of a JPEG's headers that is not accepted."""
    return damaged(f"its JPEG's {what} is impossible")


def _nibbles(byte: int) -> tuple[int, int]:
    """Return the high and the low four bits of a byte."""
    return divmod(byte, 16)


class _HeaderReader:
    """Follows a frame's segments, and keeps the tables that are in force."""

    def __init__(self, implied_tables: bytes) -> None:
        """Start with only these Huffman tables."""
        self.header: FrameHeader | None = None
        self.component_tables: list[np.ndarray] = []  # As they stand at the first scan.
        self._quantisation_tables: dict[int, np.ndarray] = {}
        self._huffman_tables: dict[tuple[int, int], bytes] = {}
        self._restart_interval = 0
        self._read_huffman_tables(implied_tables)

    def scans(self, data: bytes, position: int) -> Iterator[Scan]:
        """Yield the scans after an offset. No segment is read before its scan is asked for."""
        for marker, content, end in segments_from(data, position):
            if marker in segments.HUFFMAN_BLOCK_FRAMES:
                self._read_frame_header(
                    content, is_progressive=marker == segments.PROGRESSIVE_FRAME
                )
            elif marker == segments.HUFFMAN_TABLES:
                self._read_huffman_tables(content)
            elif marker == segments.QUANTISATION_TABLES:
                self._read_quantisation_tables(content)
            elif marker == segments.RESTART_INTERVAL:
                if len(content) != 2:
                    raise _impossible("restart interval")
                self._restart_interval = int.from_bytes(content)
            elif marker == segments.SCAN:
                yield self._read_scan_header(content, end)

    def _read_frame_header(self, content: bytes, *, is_progressive: bool) -> None:
        """Read the frame's size and components."""
        cursor = Cursor(content)
        height, width, count = _FRAME_START.unpack(cursor.take(_FRAME_START.size))
        components = []
        for _ in range(count):
            component_id, sampling, table_number = cursor.take(3)
            across, down = _nibbles(sampling)
            if not (1 <= across <= _MOST_SAMPLING and 1 <= down <= _MOST_SAMPLING):
                raise _impossible("sampling")
            if count == 1:  # A lone component's MCU is one block, whatever its header says.
                across = down = 1
            components.append(FrameComponent(component_id, (down, across), table_number))
        is_possible = height and width and 1 <= count <= _MOST_COMPONENTS and cursor.is_done
        if self.header or not is_possible:
            raise _impossible("frame header")
        self.header = FrameHeader(height, width, is_progressive, components)

    def _read_huffman_tables(self, content: bytes) -> None:
        """Read a segment's Huffman tables, each as its counts and then its symbols."""
        cursor = Cursor(content)
        while not cursor.is_done:
            table_class, number = _nibbles(cursor.take(1)[0])
            counts = cursor.take(LONGEST_CODE)
            if table_class > AC_CLASS or number not in _TABLE_NUMBERS:
                raise _impossible("Huffman table")
            if sum(counts) > _MOST_SYMBOLS:
                raise _impossible("Huffman table")
            self._huffman_tables[table_class, number] = counts + cursor.take(sum(counts))

    def _read_quantisation_tables(self, content: bytes) -> None:
        """Read a segment's quantisation tables."""
        cursor = Cursor(content)
        while not cursor.is_done:
            precision, number = _nibbles(cursor.take(1)[0])
            if precision > 1 or number not in _TABLE_NUMBERS:
                raise _impossible("quantisation table")
            value_bytes = 1 + precision
            values = np.frombuffer(cursor.take(COEFFICIENTS * value_bytes), f">u{value_bytes}")
            # The codec divides by each entry, so 0 becomes 1. The file's bytes are not changed.
            self._quantisation_tables[number] = np.maximum(values, 1).astype(np.uint16)

    def _read_scan_header(self, content: bytes, end: int) -> Scan:
        """Return the scan whose header has this content, and ends at this offset."""
        header = self.header
        if not header:
            raise FormatError("its JPEG is not coded by blocks with Huffman codes")
        if not self.component_tables:
            numbers = [component.table_number for component in header.components]
            if not self._quantisation_tables.keys() >= set(numbers):
                raise damaged("its JPEG lacks a quantisation table")
            self.component_tables = [self._quantisation_tables[number] for number in numbers]

        cursor = Cursor(content)
        (count,) = cursor.take(1)
        selectors = [cursor.take(2) for _ in range(count)]
        first, last, shifts = cursor.take(3)
        if not header.is_progressive:  # A sequential scan codes everything, whatever these say.
            first = shifts = 0
            last = COEFFICIENTS - 1
        previous_shift, shift = _nibbles(shifts)
        # A progressive scan codes either only DCs, or a band of one component's ACs.
        is_band = 1 <= first <= last < COEFFICIENTS and count == 1
        if header.is_progressive and not (first == last == 0 or is_band):
            raise _impossible("scan header")
        if not 1 <= count <= _MOST_COMPONENTS or shift > _MOST_SHIFT or not cursor.is_done:
            raise _impossible("scan header")

        ids = [component.id for component in header.components]
        components = []
        for component_id, table_numbers in selectors:
            if component_id not in ids:
                raise _impossible("scan header")
            dc_number, ac_number = _nibbles(table_numbers)
            # A scan of only ACs needs no DC table, nor does one that refines DCs, with raw bits.
            dc_table = b"" if first or previous_shift else self._huffman_table(DC_CLASS, dc_number)
            ac_table = self._huffman_table(AC_CLASS, ac_number) if last else b""
            components.append(ScanComponent(ids.index(component_id), dc_table, ac_table))
        return Scan(end, components, first, last, previous_shift > 0, shift, self._restart_interval)

    def _huffman_table(self, table_class: int, number: int) -> bytes:
        """Return a table that a scan uses. It must be defined, and its codes must fit."""
        table = self._huffman_tables.get((table_class, number))
        if table is None:
            raise damaged("its JPEG lacks a Huffman table")
        # This is Kraft's inequality. The table starts with its number of codes of each length.
        counts = enumerate(table[:LONGEST_CODE], 1)
        if sum(count << (LONGEST_CODE - length) for length, count in counts) > 1 << LONGEST_CODE:
            raise _impossible("Huffman table")
        return table
