"""Decoding a scan's Huffman codes into coefficients, as annexes F and G of ITU-T T.81 describe.

The bytes are a stranger's. Reading stops at the first thing that is impossible, and reports
nothing: the caller writes the scan again, and relies only on as much of it as comes out the same.

A *scan* codes some coefficients of a picture's 8×8 blocks: the first, or *DC*, and the later *ACs*.
An *MCU* is the blocks that it codes at one place, and an *interval* is the MCUs from one restart
marker to the next. A *run* is a number of blocks that one symbol declares to have no more new
coefficients. A *refinement* scan adds one lower bit to what earlier scans coded. In it, a
*correction* is the next bit of a coefficient that is already known not to be zero. An encoder
*holds* the corrections of a run's blocks until the run ends, since its length is written first.

An encoder's *habits* are the choices that the coefficients do not tell, and that are needed to
write the same bytes again. They are the *padding* bits that fill each interval's last byte, and the
*breaks*, where it started a new run though the last one could have gone on.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.io.formats.jpeg.frames import AC_CLASS, DC_CLASS, LONGEST_CODE, FrameHeader, Scan
from bayesinr.io.formats.jpeg.scans import (
    COMPONENT,
    FIRST_RESTART,
    LARGEST_SIZE,
    RESTART_MARKERS,
    SIXTEEN_ZEROS,
    Habits,
    ScanOrder,
    block_number,
    codes_of,
    order_of,
)
from bayesinr.kernels.jit import kernel, part

_LIBJPEG_HELD_LIMIT = 937  # libjpeg ends a run that holds more corrections than this.
_REFILLED_BITS = 48  # With one more byte, the buffer still fits a signed 64-bit number.

# The entries of `_Reader.state`.
_POSITION = 0  # Of the next byte.
_BUFFER = 1
_BUFFERED = 2  # The number of the buffer's low bits that are unread.
_INVENTED = 3  # How many of the buffer's bits are zeros from past the interval's end.
_RUN_LEFT = 4  # The blocks of the run that are still to come.
_RUN_HAS_ROOM = 5  # 1 if the block before was in a run that was not the longest possible.
_HELD = 6  # The number of corrections in the run so far.
_HAS_FAILED = 7
_STATE_SIZE = 8

# What is noted of an MCU in `_Reader.marks`.
_BREAK = 1  # It starts a run, though it could have joined the one before.
_BREAK_AT_LIMIT = 2  # It does so where libjpeg would.
_PAST_LIMIT = 3  # It joins a run that libjpeg would have ended.


class _Reader(NamedTuple):
    """A scan's bytes and tables, and what has been learnt from them."""

    data: np.ndarray
    # For each component and class, and each value of the next 16 bits: 256 × the code's length +
    # its symbol, or 0 if those bits start no code.
    lookup: np.ndarray
    state: np.ndarray
    previous_dc: np.ndarray  # For each component.
    marks: np.ndarray  # For each MCU.
    padding_bits: np.ndarray  # These are the bits that fill each interval's last byte.
    padding_masks: np.ndarray  # Each has a 1 for every bit of its interval's padding.


def read_scan(coded: memoryview, header: FrameHeader, scan: Scan, blocks: np.ndarray) -> Habits:
    """Add a scan's coefficients to the frame's `blocks`, and return its encoder's habits."""
    order = order_of(header, scan)
    reader = _Reader(
        data=np.frombuffer(coded, np.uint8),
        lookup=_lookup_of(scan),
        state=np.zeros(_STATE_SIZE, np.int64),
        previous_dc=np.zeros(len(scan.components), np.int64),
        marks=np.zeros(order.mcu_count, np.uint8),
        padding_bits=np.zeros(order.interval_count, np.uint8),
        padding_masks=np.zeros(order.interval_count, np.uint8),
    )
    _read_blocks(reader, order, blocks)
    is_break = reader.marks == _BREAK
    is_break_at_limit = reader.marks == _BREAK_AT_LIMIT
    held_limit = 0
    # If the encoder always ended its runs at libjpeg's limit, that one number stands for all those
    # breaks. Otherwise each of them is listed.
    if is_break_at_limit.any() and _PAST_LIMIT not in reader.marks:
        held_limit = _LIBJPEG_HELD_LIMIT
    else:
        is_break |= is_break_at_limit
    return Habits(_padding_of(reader), held_limit, tuple(np.flatnonzero(is_break).tolist()))


def _lookup_of(scan: Scan) -> np.ndarray:
    """Return a scan's `_Reader.lookup`."""
    lookup = np.zeros((len(scan.components), 2, 1 << LONGEST_CODE), np.uint16)
    for index, component in enumerate(scan.components):
        for table_class, table in (DC_CLASS, component.dc_table), (AC_CLASS, component.ac_table):
            for symbol, code, length in codes_of(table):
                spare_bits = LONGEST_CODE - length
                entries = slice(code << spare_bits, (code + 1) << spare_bits)
                lookup[index, table_class, entries] = 256 * length + symbol
    return lookup


def _padding_of(reader: _Reader) -> bytes:
    """Return the shortest `Habits.padding` that fills each interval's last byte as it was.

    It is empty if all padding is ones, as the standard asks. It is one byte if every interval's
    padding is that byte's low bits, and otherwise it has a byte for each interval.
    """
    if np.array_equal(reader.padding_bits, reader.padding_masks):
        return b""
    common_bits = np.bitwise_or.reduce(reader.padding_bits)
    if np.array_equal(reader.padding_bits, reader.padding_masks & common_bits):
        return bytes([common_bits])
    return reader.padding_bits.tobytes()


@kernel
def _read_blocks(reader: _Reader, order: ScanOrder, blocks: np.ndarray) -> None:
    """Read the scan into `blocks`, up to its end or to the first thing that is impossible."""
    state = reader.state
    for mcu in range(order.mcu_count):
        row, column = divmod(mcu, order.mcu_columns)
        for place in range(len(order.places)):
            block = blocks[block_number(order, row, column, place)]
            component = order.places[place, COMPONENT]
            if order.first == 0:
                _read_dc(reader, order, block, component)
            if order.last > 0 and order.is_refinement:
                _refine_acs(reader, order, block, mcu)
            elif order.last > 0:
                _read_acs(reader, order, block, component, mcu)
        if (mcu + 1) % order.interval == 0 or mcu + 1 == order.mcu_count:
            _end_interval(reader, mcu // order.interval)
        # The second test finds that bits from past the interval's end have been read.
        if state[_HAS_FAILED] or state[_BUFFERED] < state[_INVENTED]:
            return


@part
def _refill(reader: _Reader) -> None:
    """Fill the buffer, with zeros once a marker or the end of the bytes is reached."""
    state = reader.state
    data = reader.data
    while state[_BUFFERED] < _REFILLED_BITS:
        position = state[_POSITION]
        byte = 0
        if position < len(data) and data[position] != 0xFF:
            byte = int(data[position])
            state[_POSITION] += 1
        elif position + 1 < len(data) and data[position + 1] == 0:  # 0xFF 0x00 stands for 0xFF.
            byte = 0xFF
            state[_POSITION] += 2
        else:
            state[_INVENTED] += 8
        unread = state[_BUFFER] & ((1 << state[_BUFFERED]) - 1)
        state[_BUFFER] = (unread << 8) | byte
        state[_BUFFERED] += 8


@part
def _peek(reader: _Reader, count: int) -> int:
    """Return the next `count` bits, at most 16, and leave them unread."""
    state = reader.state
    if state[_BUFFERED] < count:
        _refill(reader)
    return int((state[_BUFFER] >> (state[_BUFFERED] - count)) & ((1 << count) - 1))


@part
def _take(reader: _Reader, count: int) -> int:
    """Read and return `count` bits, at most 16."""
    bits = _peek(reader, count)
    reader.state[_BUFFERED] -= count
    return bits


@part
def _take_symbol(reader: _Reader, component: int, table_class: int) -> int:
    """Read and return a symbol. Bits that are no code give 0, and fail the scan."""
    entry = np.int64(reader.lookup[component, table_class, _peek(reader, LONGEST_CODE)])
    if entry == 0:
        reader.state[_HAS_FAILED] = 1
    reader.state[_BUFFERED] -= entry >> 8
    return int(entry & 0xFF)


@part
def _take_value(reader: _Reader, size: int) -> int:
    """Read and return a signed number whose magnitude has `size` bits."""
    bits = _take(reader, size)
    return bits if 2 * bits >= 1 << size else bits + 1 - (1 << size)


@part
def _end_interval(reader: _Reader, number: int) -> None:
    """Note the padding, and start afresh after the restart marker. Without one, reading ends."""
    state = reader.state
    unread = state[_BUFFERED] - state[_INVENTED]
    if unread >= 0:
        reader.padding_masks[number] = (1 << (unread % 8)) - 1
        reader.padding_bits[number] = _take(reader, unread % 8)
    position = state[_POSITION]
    has_restart = (
        0 <= unread < 8
        and position + 1 < len(reader.data)
        and reader.data[position] == 0xFF
        and reader.data[position + 1] == FIRST_RESTART + number % RESTART_MARKERS
    )
    if has_restart and not state[_HAS_FAILED]:
        state[:] = 0
        state[_POSITION] = position + 2
        reader.previous_dc[:] = 0
    else:
        state[_HAS_FAILED] = 1


@part
def _read_dc(reader: _Reader, order: ScanOrder, block: np.ndarray, component: int) -> None:
    """Read a block's DC, or one more bit of it."""
    if order.is_refinement:
        block[0] |= _take(reader, 1) << order.shift
        return
    size = _take_symbol(reader, component, DC_CLASS)
    if size > LARGEST_SIZE:
        reader.state[_HAS_FAILED] = 1
        return
    reader.previous_dc[component] += _take_value(reader, size)
    block[0] = reader.previous_dc[component] << order.shift


@part
def _start_run(reader: _Reader, order: ScanOrder, size: int, mcu: int) -> None:
    """Read the length of a run that starts in this block, and mark it if it is a break.

    The length is `2**size` plus a number of `size` bits, and counts this block.
    """
    state = reader.state
    if state[_RUN_HAS_ROOM]:
        reader.marks[mcu] = _BREAK_AT_LIMIT if state[_HELD] > _LIBJPEG_HELD_LIMIT else _BREAK
    state[_RUN_LEFT] = (1 << size) + _take(reader, size)
    state[_RUN_HAS_ROOM] = state[_RUN_LEFT] < order.longest_run
    state[_HELD] = 0


@part
def _read_acs(
    reader: _Reader, order: ScanOrder, block: np.ndarray, component: int, mcu: int
) -> None:
    """Read the high bits of a block's ACs.

    A symbol's high four bits count the zeros before a value, and its low four are the value's size
    in bits. A size of 0 starts a run, unless the symbol stands for sixteen zeros.
    """
    state = reader.state
    index = max(order.first, 1)
    while index <= order.last and not state[_RUN_LEFT]:
        symbol = _take_symbol(reader, component, AC_CLASS)
        zeros = symbol >> 4
        size = symbol & 15
        if size == 0 and symbol != SIXTEEN_ZEROS:
            _start_run(reader, order, zeros, mcu)
            break
        state[_RUN_HAS_ROOM] = 0
        index += zeros
        if index > order.last:
            state[_HAS_FAILED] = 1
            return
        block[index] = _take_value(reader, size) << order.shift
        index += 1
    if state[_RUN_LEFT]:
        state[_RUN_LEFT] -= 1


@part
def _correct(reader: _Reader, order: ScanOrder, block: np.ndarray, index: int) -> None:
    """Read one more bit of the magnitude of a coefficient that is not zero."""
    step = _take(reader, 1) << order.shift
    block[index] += step if block[index] > 0 else -step


@part
def _refine_acs(reader: _Reader, order: ScanOrder, block: np.ndarray, mcu: int) -> None:
    """Read one more bit of a block's ACs. The scan has one component.

    A symbol gives a coefficient that now becomes 1 or -1, and the number of coefficients before it
    that stay zero. Each coefficient on the way that was not zero already takes a correction.
    """
    state = reader.state
    if state[_RUN_LEFT] and state[_HELD] > _LIBJPEG_HELD_LIMIT:
        reader.marks[mcu] = _PAST_LIMIT
    index = order.first
    while index <= order.last and not state[_RUN_LEFT]:
        symbol = _take_symbol(reader, 0, AC_CLASS)
        zeros = symbol >> 4
        size = symbol & 15
        if size == 0 and symbol != SIXTEEN_ZEROS:
            _start_run(reader, order, zeros, mcu)
            break
        state[_RUN_HAS_ROOM] = 0
        value = _take_value(reader, size)
        while index <= order.last and (zeros > 0 or block[index] != 0):
            if block[index] != 0:
                _correct(reader, order, block, index)
            else:
                zeros -= 1
            index += 1
        if index > order.last or size > 1:
            state[_HAS_FAILED] = 1
            return
        block[index] = value << order.shift
        index += 1
    if state[_RUN_LEFT]:
        state[_RUN_LEFT] -= 1
        for later in range(index, order.last + 1):
            if block[later] != 0:
                _correct(reader, order, block, later)
                state[_HELD] += 1
