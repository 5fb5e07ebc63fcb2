"""Fax coding of bilevel segments, as ITU-T T.4 (Group 3) and T.6 (Group 4) specify it.

- A *segment* is a strip or a tile of a TIFF page.
- The standards leave a coder no choice but a few options, which are a `FaxStyle`. So a fax comes
  back byte for byte. A page that this coder would write in any other way is kept as its bytes, and
  not as pixels.
- Restoring a fax rests on this module and on no library, so what it writes must never change.
  imagecodecs only reads, and what it reads is coded again and compared.
- A *white* pixel is a 0, whatever the page's photometric says. A *change* is a pixel whose colour
  is not that of the pixel to its left.
- The names a0, a1, a2, b1 and b2 are the standards'. A row is coded up to a0, and a1 and a2 are its
  next two changes. In the row above, b1 is the first change after a0 to the colour of a1, and
  b2 is the next.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.io.raster.geometry import Compression, FaxStyle
from bayesinr.kernels.jit import kernel, part

# Each colour's codes are for runs of 0 to 63 pixels, and then of 64, 128 and so on to 1,728. Both
# colours share those of the longer runs, which go on in the same steps.
_WHITE_CODES = """
    00110101 000111 0111 1000 1011 1100 1110 1111 10011 10100 00111 01000 001000 000011 110100
    110101 101010 101011 0100111 0001100 0001000 0010111 0000011 0000100 0101000 0101011 0010011
    0100100 0011000 00000010 00000011 00011010 00011011 00010010 00010011 00010100 00010101 00010110
    00010111 00101000 00101001 00101010 00101011 00101100 00101101 00000100 00000101 00001010
    00001011 01010010 01010011 01010100 01010101 00100100 00100101 01011000 01011001 01011010
    01011011 01001010 01001011 00110010 00110011 00110100 11011 10010 010111 0110111 00110110
    00110111 01100100 01100101 01101000 01100111 011001100 011001101 011010010 011010011 011010100
    011010101 011010110 011010111 011011000 011011001 011011010 011011011 010011000 010011001
    010011010 011000 010011011
"""
_BLACK_CODES = """
    0000110111 010 11 10 011 0011 0010 00011 000101 000100 0000100 0000101 0000111 00000100 00000111
    000011000 0000010111 0000011000 0000001000 00001100111 00001101000 00001101100 00000110111
    00000101000 00000010111 00000011000 000011001010 000011001011 000011001100 000011001101
    000001101000 000001101001 000001101010 000001101011 000011010010 000011010011 000011010100
    000011010101 000011010110 000011010111 000001101100 000001101101 000011011010 000011011011
    000001010100 000001010101 000001010110 000001010111 000001100100 000001100101 000001010010
    000001010011 000000100100 000000110111 000000111000 000000100111 000000101000 000001011000
    000001011001 000000101011 000000101100 000001011010 000001100110 000001100111 0000001111
    000011001000 000011001001 000001011011 000000110011 000000110100 000000110101 0000001101100
    0000001101101 0000001001010 0000001001011 0000001001100 0000001001101 0000001110010
    0000001110011 0000001110100 0000001110101 0000001110110 0000001110111 0000001010010
    0000001010011 0000001010100 0000001010101 0000001011010 0000001011011 0000001100100
    0000001100101
"""
_LONG_CODES = """
    00000001000 00000001100 00000001101 000000010010 000000010011 000000010100 000000010101
    000000010110 000000010111 000000011100 000000011101 000000011110 000000011111
"""
_RUN_STEP = 64
_LONGEST_RUN = 2560


def _numbers_of(codes: str) -> list[int]:
    """Return each code as a number, which is its bits after a leading 1 that marks its length."""
    return [int(f"1{code}", 2) for code in codes.split()]


_RUN_CODES = np.array([_numbers_of(codes + _LONG_CODES) for codes in (_WHITE_CODES, _BLACK_CODES)])
_VERTICAL_CODES = np.array(_numbers_of("0000010 000010 010 1 011 000011 0000011"))
_MOST_SHIFT = 3  # Those codes are for `a1 - b1` from -3 to 3.
# A row's changes are followed by its width so many times. Then a1, a2, b1 and b2 always exist, even
# where the first of these is to the wrong colour to be b1.
_END_MARKS = 3
_PASS, _HORIZONTAL, _END_OF_LINE = _numbers_of("0001 001 000000000001")
_ROW_ALONE, _ROW_AGAINST_LAST = _numbers_of("1 0")
_END_OF_LINE_BITS = 12
_LINES_ENDING_GROUP_3 = 6
_LINES_ENDING_GROUP_4 = 2
_BYTES_REVERSED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Output(NamedTuple):
    """The coded bits so far, and the tables of codes."""

    data: np.ndarray  # It starts as zeros. Bits that would lie past its end are only counted.
    bit_count: np.ndarray  # One number.
    run_codes: np.ndarray
    vertical_codes: np.ndarray


def fax_bytes(pixels: np.ndarray, compression: int, style: FaxStyle, length: int) -> bytes:
    """Return the codes of (rows, columns) pixels of 0 and 1, and then zeros up to `length` bytes.

    Raises `ValueError` if the codes take more than that.
    """
    output = _Output(np.zeros(length, np.uint8), np.zeros(1, np.int64), _RUN_CODES, _VERTICAL_CODES)
    pixels = np.array(pixels, np.uint8, order="C")
    changes = np.empty((2, pixels.shape[1] + _END_MARKS), np.int64)
    if compression == Compression.FAX_RUNS:
        _write_plain_runs(output, pixels, changes)
    elif compression == Compression.FAX_GROUP_3:
        _write_group_3(output, pixels, changes, style.period, style.is_aligned, style.has_end)
    else:
        _write_group_4(output, pixels, changes, style.has_end)
    if output.bit_count[0] > 8 * length:
        raise ValueError("a fax's codes do not fit their segment")
    return _in_fill_order(output.data.tobytes(), style)


def fax_pixels(
    data: bytes, compression: int, style: FaxStyle, shape: tuple[int, int]
) -> np.ndarray:
    """Return a segment's (rows, columns) pixels. Raises `ValueError` unless they give `data` again.

    imagecodecs raises a `RuntimeError` for codes that mean nothing.
    """
    import imagecodecs

    codes = _in_fill_order(data, style)
    if compression == Compression.FAX_RUNS:
        pixels = imagecodecs.ccittrle_decode(codes, *shape)
    elif compression == Compression.FAX_GROUP_3:
        pixels = imagecodecs.ccittfax3_decode(codes, *shape, t4options=style.t4_options)
    else:
        pixels = imagecodecs.ccittfax4_decode(codes, *shape)
    pixels = pixels.reshape(shape)
    if fax_bytes(pixels, compression, style, len(data)) != data:
        raise ValueError("a fax's codes are not those that its pixels give")
    return pixels


def _in_fill_order(data: bytes, style: FaxStyle) -> bytes:
    """Return bytes with their bits reversed, if the style stores the lowest bit first."""
    return data.translate(_BYTES_REVERSED) if style.is_lowest_bit_first else data


@kernel
def _write_plain_runs(output: _Output, pixels: np.ndarray, changes: np.ndarray) -> None:
    """Write each row alone, from the start of a byte. `changes` is room for two rows' changes."""
    for row in range(len(pixels)):
        _find_changes(pixels[row], changes[0])
        _write_row_alone(output, changes[0], pixels.shape[1])
        _pad(output, 0)


@kernel
def _write_group_3(
    output: _Output,
    pixels: np.ndarray,
    changes: np.ndarray,
    period: int,
    is_aligned: bool,
    has_end: bool,
) -> None:
    """Write each row after an end of line. The last three arguments are those of a `FaxStyle`.

    One row in each `period` is coded alone, and the others against the row above. If `period` is 0,
    all are coded alone. The two rows of `changes` hold this row's and the last one's by turns.
    """
    rows, width = pixels.shape
    for row in range(rows):
        is_alone = period == 0 or row % period == 0
        _start_line(output, period, is_aligned, is_alone)
        _find_changes(pixels[row], changes[row % 2])
        if is_alone:
            _write_row_alone(output, changes[row % 2], width)
        else:
            _write_row_against(output, changes[row % 2], changes[1 - row % 2], width)
    if has_end:
        for _ in range(_LINES_ENDING_GROUP_3):
            _start_line(output, period, is_aligned, True)


@kernel
def _write_group_4(output: _Output, pixels: np.ndarray, changes: np.ndarray, has_end: bool) -> None:
    """Write each row against the one above. Above the first is a white one."""
    rows, width = pixels.shape
    changes[1, :] = width
    for row in range(rows):
        _find_changes(pixels[row], changes[row % 2])
        _write_row_against(output, changes[row % 2], changes[1 - row % 2], width)
    if has_end:
        for _ in range(_LINES_ENDING_GROUP_4):
            _write(output, _END_OF_LINE)


@part
def _start_line(output: _Output, period: int, is_aligned: bool, is_alone: bool) -> None:
    """Write an end of line, and then how the next row is coded if rows differ in that."""
    if is_aligned:
        _pad(output, _END_OF_LINE_BITS)
    _write(output, _END_OF_LINE)
    if period:
        _write(output, _ROW_ALONE if is_alone else _ROW_AGAINST_LAST)


@part
def _find_changes(row: np.ndarray, changes: np.ndarray) -> None:
    """Fill `changes` with the columns of a row's changes, and then with the end marks.

    A row starts from white, so the changes to black have even indices.
    """
    count = 0
    colour = 0
    for column in range(len(row)):
        if (row[column] != 0) != colour:
            changes[count] = column
            count += 1
            colour = 1 - colour
    changes[count : count + _END_MARKS] = len(row)


@part
def _write_row_alone(output: _Output, changes: np.ndarray, width: int) -> None:
    """Write a row as runs of white and of black by turns."""
    start = 0
    index = 0
    while start < width:
        _write_run(output, changes[index] - start, index % 2)
        start = changes[index]
        index += 1


@part
def _write_row_against(output: _Output, changes: np.ndarray, above: np.ndarray, width: int) -> None:
    """Write a row by where its changes lie beside those of the row above."""
    a0 = -1  # The row is coded up to here.
    index = 0  # Of the first change after a0.
    index_above = 0  # Of the first change after a0 in the row above, to either colour.
    while a0 < width:
        while above[index_above] <= a0:
            index_above += 1
        # Colours alternate, so b1's index is the first from there that is odd or even as a1's is.
        b1_index = index_above + (index_above + index) % 2
        a1 = changes[index]
        b1 = above[b1_index]
        b2 = above[b1_index + 1]
        if b2 < a1:
            _write(output, _PASS)
            a0 = b2
        elif abs(a1 - b1) <= _MOST_SHIFT:
            _write(output, output.vertical_codes[_MOST_SHIFT + a1 - b1])
            a0 = a1
            index += 1
        else:
            a2 = changes[index + 1]
            _write(output, _HORIZONTAL)
            _write_run(output, a1 - max(a0, 0), index % 2)
            _write_run(output, a2 - a1, 1 - index % 2)
            a0 = a2
            index += 2


@part
def _write_run(output: _Output, length: int, colour: int) -> None:
    """Write a run's length as any multiples of 64, and then what is left."""
    while length >= _RUN_STEP:
        steps = min(length, _LONGEST_RUN) // _RUN_STEP
        # The code of one step comes straight after those of the lengths 0 to 63.
        _write(output, output.run_codes[colour, _RUN_STEP - 1 + steps])
        length -= steps * _RUN_STEP
    _write(output, output.run_codes[colour, length])


@part
def _pad(output: _Output, coming_bits: int) -> None:
    """Write zeros until so many more bits would end a byte."""
    output.bit_count[0] += -(output.bit_count[0] + coming_bits) % 8


@part
def _write(output: _Output, code: int) -> None:
    """Write the bits that follow a code's leading 1, from the highest."""
    length = 0
    while code >> length > 1:
        length += 1
    for shift in range(length - 1, -1, -1):
        position = output.bit_count[0]
        if code >> shift & 1 and position // 8 < len(output.data):
            output.data[position // 8] |= 0x80 >> position % 8
        output.bit_count[0] = position + 1
