"""What the Huffman reader and writer share: a scan's order of blocks, its codes, and its habits.

All of a frame's blocks lie in one array of (blocks, 64), component after component and row by row.
An *interval* is the MCUs from one restart marker to the next. A *run* is a number of blocks whose
remaining coefficients one symbol declares to be zero. A sequential scan is treated as a progressive
one that codes the DC and all the ACs at once, and whose runs have one block.
"""

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import Component
from bayesinr.io.formats.jpeg.frames import COEFFICIENTS, LONGEST_CODE, Frame, FrameHeader, Scan
from bayesinr.kernels.jit import part

LONGEST_RUN = 0x7FFF
LARGEST_SIZE = 15  # The most bits in a coded number's magnitude.
SIXTEEN_ZEROS = 0xF0  # The AC symbol that passes over that many.
FIRST_RESTART = 0xD0
RESTART_MARKERS = 8

# The columns of `ScanOrder.places`.
_FIRST_BLOCK = 0
_ROW_PITCH = 1
_COLUMN_PITCH = 2
COMPONENT = 3  # Its place in the scan's list.


class Habits(NamedTuple):
    """The choices that a scan's encoder made, which its coefficients do not tell."""

    padding: bytes = b""  # Each interval's last byte is filled from one of these, in a cycle.
    held_limit: int = 0  # A run ends once it holds back more correction bits than this, unless 0.
    breaks: tuple[int, ...] = ()  # The MCUs before which a run ends for no other reason.


class ScanOrder(NamedTuple):
    """A scan as the kernels take it. The last four fields are those of `Scan`."""

    places: np.ndarray  # A row for each block of an MCU, which tells where it lies in the frame.
    mcu_count: int
    mcu_columns: int
    interval: int  # The number of MCUs in an interval.
    longest_run: int
    first: int
    last: int
    is_refinement: bool
    shift: int

    @property
    def interval_count(self) -> int:
        """Return the number of intervals."""
        return -(-self.mcu_count // self.interval)


def empty_blocks(header: FrameHeader) -> np.ndarray:
    """Return zeros for all of a frame's coefficients, as int16 (blocks, 64)."""
    return np.zeros((header.block_count, COEFFICIENTS), np.int16)


def components_in(blocks: np.ndarray, frame: Frame) -> list[Component]:
    """Return a frame's components, whose coefficients are views of `blocks`."""
    header = frame.header
    first_blocks = _first_blocks(header)
    components = []
    for number, grid in enumerate(header.block_grids):
        coefficients = blocks[first_blocks[number] : first_blocks[number + 1]]
        table = frame.quantisation_tables[number]
        sampling = header.components[number].sampling
        components.append(Component(coefficients.reshape(*grid, COEFFICIENTS), table, sampling))
    return components


def order_of(header: FrameHeader, scan: Scan) -> ScanOrder:
    """Return the order in which a scan goes through its frame's blocks."""
    first_blocks = _first_blocks(header)
    rows, columns = header.mcu_grid
    places = []
    for index, component in enumerate(scan.components):
        down, across = header.components[component.number].sampling
        _, pitch = header.block_grids[component.number]
        if len(scan.components) == 1:  # An MCU is one block, and the padding is left out.
            mcu_height, mcu_width = header.mcu_size
            rows = -(-header.height * down // mcu_height)
            columns = -(-header.width * across // mcu_width)
            down = across = 1
        for row, column in np.ndindex(down, across):
            first_block = first_blocks[component.number] + row * pitch + column
            places.append((first_block, down * pitch, across, index))
    return ScanOrder(
        places=np.array(places, np.int64),
        mcu_count=rows * columns,
        mcu_columns=columns,
        interval=scan.restart_interval or rows * columns,
        longest_run=LONGEST_RUN if header.is_progressive else 1,
        first=scan.first,
        last=scan.last,
        is_refinement=scan.is_refinement,
        shift=scan.shift,
    )


@part
def block_number(order: ScanOrder, row: int, column: int, place: int) -> int:
    """Return where a block lies among the frame's, given its MCU and its place in that."""
    offset = row * order.places[place, _ROW_PITCH] + column * order.places[place, _COLUMN_PITCH]
    return int(order.places[place, _FIRST_BLOCK] + offset)


def codes_of(table: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield each symbol of a Huffman table with its code and the code's length in bits."""
    symbols = iter(table[LONGEST_CODE:])
    code = 0
    for length, count in enumerate(table[:LONGEST_CODE], 1):
        for _ in range(count):
            yield next(symbols), code, length
            code += 1
        code *= 2


def _first_blocks(header: FrameHeader) -> list[int]:
    """Return the number of each component's first block, and then the number of all blocks."""
    return list(accumulate((rows * columns for rows, columns in header.block_grids), initial=0))
