"""Building a JPEG's coded picture anew from what was parsed of it, so that it hides nothing.

Anything at all can lie in a table that no scan uses, in an unknown segment, or after a scan's last
block. So no such bytes are copied: the tables in use are written again, and the scans are written
from their coefficients. The caller checks that the new file decodes to the same pixels.

A *frame* is one JPEG picture. A *scan* codes some coefficients of its 8×8 blocks: the first, or
*DC*, and the later *ACs*. Segments are in the order in which libjpeg writes them, so that its files
come out as they were.
"""

from itertools import islice

import numpy as np

from bayesinr.io.formats.jpeg import segments
from bayesinr.io.formats.jpeg.cutting import cut_frame
from bayesinr.io.formats.jpeg.frames import (
    AC_CLASS,
    COEFFICIENTS,
    DC_CLASS,
    LONGEST_CODE,
    Frame,
    Scan,
    next_marker,
    segments_from,
)
from bayesinr.io.formats.jpeg.huffman_writer import write_scan
from bayesinr.io.formats.jpeg.segments import segment, segments_of

_MOST_GROWTH = 2  # With other codes, every byte of a scan might need a stuffed zero after it.
_BAND_BYTES = 3  # A scan's header ends with its first and last coefficient, and its two shifts.


def rebuild(scrubbed: bytes, max_pixels: int) -> bytes:
    """Return a scrubbed JPEG with its application segments, and with all the rest written anew.

    It raises `FormatError` if the scans cannot be parsed.
    """
    _, frame, cut, components = cut_frame(scrubbed, 0, max_pixels)
    blocks = np.concatenate([each.coefficients.reshape(-1, COEFFICIENTS) for each in components])
    del components
    pieces = [segments.START]
    pieces += [header.whole for header in segments_of(scrubbed) if header.marker >= segments.JFIF]
    pieces += _quantisation_segments(frame)
    pieces.append(_frame_segment(scrubbed))
    restart_interval = 0
    for parsed_scan, cut_scan in zip(frame.scans, cut.scans, strict=True):
        scan = _with_sorted_tables(parsed_scan)
        table_numbers = _table_numbers(scrubbed, scan)
        pieces += _huffman_segments(scan, table_numbers)
        if scan.restart_interval != restart_interval:
            restart_interval = scan.restart_interval
            pieces.append(segment(segments.RESTART_INTERVAL, restart_interval.to_bytes(2)))
        pieces.append(_scan_segment(frame, scan, table_numbers))
        most_bytes = _MOST_GROWTH * (next_marker(scrubbed, scan.start) - scan.start + 1)
        habits = cut_scan.habits._replace(padding=b"")
        pieces.append(write_scan(blocks, frame.header, scan, habits, most_bytes).tobytes())
    return b"".join([*pieces, segments.END])


def why_unparsed(file: bytes) -> str:
    """Return a clause that says why a JPEG's scans could not be parsed and written again."""
    process = segments.rare_process_of(file)
    if process:
        return f"it is a JPEG with {process}"
    return "its JPEG scans are damaged, or coded in an unusual way"


def _quantisation_segments(frame: Frame) -> list[bytes]:
    """Return a segment for each quantisation table that a component uses."""
    numbers = [component.table_number for component in frame.header.components]
    table_segments = []
    for number, table in dict(zip(numbers, frame.quantisation_tables, strict=True)).items():
        precision = 1 if table.max() > 255 else 0
        values = table.astype(f">u{1 + precision}").tobytes()
        content = bytes([16 * precision + number]) + values
        table_segments.append(segment(segments.QUANTISATION_TABLES, content))
    return table_segments


def _frame_segment(file: bytes) -> bytes:
    """Return the frame's header, which the parser has found to hold only its fields."""
    return next(
        segment(marker, content)
        for marker, content, _ in segments_from(file, len(segments.START))
        if marker in segments.HUFFMAN_BLOCK_FRAMES
    )


def _with_sorted_tables(scan: Scan) -> Scan:
    """Return a scan whose Huffman tables give each symbol a code of the same length as before."""
    components = [
        component._replace(
            dc_table=_sorted_table(component.dc_table), ac_table=_sorted_table(component.ac_table)
        )
        for component in scan.components
    ]
    return scan._replace(components=components)


def _sorted_table(table: bytes) -> bytes:
    """Return a Huffman table with each symbol once, and in rising order within a code's length.

    Symbols that the scan never uses can then spell nothing. An empty table stays empty.
    """
    symbols = iter(table[LONGEST_CODE:])
    counts = bytearray()
    sorted_symbols = bytearray()
    for count in table[:LONGEST_CODE]:
        new_symbols = sorted(set(islice(symbols, count)) - set(sorted_symbols))
        counts.append(len(new_symbols))
        sorted_symbols.extend(new_symbols)
    return bytes(counts + sorted_symbols)


def _table_numbers(file: bytes, scan: Scan) -> list[tuple[int, int]]:
    """Return the numbers of each component's DC and AC tables, with 0 for one that is not used."""
    end = scan.start - _BAND_BYTES
    selectors = file[end - 2 * len(scan.components) : end][1::2]  # Each follows a component's id.
    numbers = []
    for component, selector in zip(scan.components, selectors, strict=True):
        dc_number = selector // 16 if component.dc_table else 0
        ac_number = selector % 16 if component.ac_table else 0
        numbers.append((dc_number, ac_number))
    return numbers


def _huffman_segments(scan: Scan, table_numbers: list[tuple[int, int]]) -> list[bytes]:
    """Return a segment for each Huffman table that a scan uses."""
    tables = {}
    for component, (dc_number, ac_number) in zip(scan.components, table_numbers, strict=True):
        tables[16 * DC_CLASS + dc_number] = component.dc_table
        tables[16 * AC_CLASS + ac_number] = component.ac_table
    return [
        segment(segments.HUFFMAN_TABLES, bytes([name]) + table)
        for name, table in tables.items()
        if table
    ]


def _scan_segment(frame: Frame, scan: Scan, table_numbers: list[tuple[int, int]]) -> bytes:
    """Return a scan's header."""
    fields = [len(scan.components)]
    for component, (dc_number, ac_number) in zip(scan.components, table_numbers, strict=True):
        fields += [frame.header.components[component.number].id, 16 * dc_number + ac_number]
    previous_shift = scan.shift + 1 if scan.is_refinement else 0
    fields += [scan.first, scan.last, 16 * previous_shift + scan.shift]
    return segment(segments.SCAN, bytes(fields))
