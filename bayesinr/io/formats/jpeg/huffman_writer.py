"""Writing a scan's Huffman codes from its coefficients, as `docs/format-jpeg.md` specifies.

Restoring a JPEG rests on this module and on no library, so what it writes must never change.
`scans.py` says what intervals and runs are. A *correction* is the next bit of a coefficient that is
already known not to be zero, and a run *holds* those of its blocks until it ends.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.errors import damaged
from bayesinr.io.formats.jpeg.frames import AC_CLASS, COEFFICIENTS, DC_CLASS, FrameHeader, Scan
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

# The entries of `_Writer.state`.
_WRITTEN = 0  # The number of bytes.
_ROOM = 1  # The number of bytes at which writing stops.
_BUFFER = 2
_BUFFERED = 3  # The number of the buffer's low bits that are not written yet.
_RUN = 4  # The number of blocks in the run.
_HELD = 5  # The number of corrections in the run.
_STATE_SIZE = 6

# The number of bits in each magnitude, up to that of a difference between two int16.
_SIZES = np.frexp(np.arange(2**16))[1].astype(np.uint8)


class _Writer(NamedTuple):
    """A scan's bytes so far, and all that decides the next ones but the coefficients."""

    output: np.ndarray
    # For each component, class and symbol: 256 × its code + the code's length, or 0 if it has none.
    codes: np.ndarray
    sizes: np.ndarray
    state: np.ndarray
    previous_dc: np.ndarray  # For each component.
    indices: np.ndarray  # Room for the indices of one block's coefficients.
    held: np.ndarray  # The run's corrections, one to a byte.
    held_limit: int
    is_break: np.ndarray  # For each MCU.
    padding: np.ndarray


def write_scan(
    blocks: np.ndarray, header: FrameHeader, scan: Scan, habits: Habits, most_bytes: int
) -> np.ndarray:
    """Return the first `most_bytes` of a scan of the frame's `blocks`, as uint8.

    There are fewer if the scan ends sooner, or comes to a coefficient that its tables cannot code.
    """
    order = order_of(header, scan)
    if habits.breaks and habits.breaks[-1] >= order.mcu_count:
        raise damaged("its JPEG has a break outside a scan")
    is_break = np.zeros(order.mcu_count, np.bool_)
    is_break[list(habits.breaks)] = True
    writer = _Writer(
        output=np.empty(most_bytes, np.uint8),
        codes=_code_table(scan),
        sizes=_SIZES,
        state=np.zeros(_STATE_SIZE, np.int64),
        previous_dc=np.zeros(len(scan.components), np.int64),
        indices=np.empty(COEFFICIENTS, np.int64),
        held=np.empty(order.longest_run * COEFFICIENTS, np.uint8),
        held_limit=habits.held_limit,
        is_break=is_break,
        padding=np.frombuffer(habits.padding or b"\xff", np.uint8),
    )
    writer.state[_ROOM] = most_bytes
    _write_blocks(writer, order, blocks)
    return writer.output[: writer.state[_WRITTEN]]


def _code_table(scan: Scan) -> np.ndarray:
    """Return a scan's `_Writer.codes`."""
    codes = np.zeros((len(scan.components), 2, 256), np.int32)
    for index, component in enumerate(scan.components):
        for table_class, table in (DC_CLASS, component.dc_table), (AC_CLASS, component.ac_table):
            for symbol, code, length in reversed(list(codes_of(table))):  # Its first code wins.
                codes[index, table_class, symbol] = 256 * code + length
    return codes


@kernel
def _write_blocks(writer: _Writer, order: ScanOrder, blocks: np.ndarray) -> None:
    """Write the scan, until it ends or has no more room."""
    for mcu in range(order.mcu_count):
        if writer.is_break[mcu]:
            _end_run(writer, 0)
        row, column = divmod(mcu, order.mcu_columns)
        for place in range(len(order.places)):
            block = blocks[block_number(order, row, column, place)]
            component = order.places[place, COMPONENT]
            if order.first == 0:
                _write_dc(writer, order, block, component)
            if order.last > 0 and order.is_refinement:
                _refine_acs(writer, order, block)
            elif order.last > 0:
                _write_acs(writer, order, block, component)
        is_last = mcu + 1 == order.mcu_count
        if is_last or (mcu + 1) % order.interval == 0:
            _end_interval(writer, mcu // order.interval, is_last)
        if writer.state[_WRITTEN] == writer.state[_ROOM]:
            return


@part
def _stop(writer: _Writer) -> None:
    """Let nothing more be written."""
    writer.state[_ROOM] = writer.state[_WRITTEN]


@part
def _put_byte(writer: _Writer, byte: int) -> None:
    """Write a byte as it is, if there is room."""
    written = writer.state[_WRITTEN]
    if written < writer.state[_ROOM]:
        writer.output[written] = byte
        writer.state[_WRITTEN] = written + 1


@part
def _put(writer: _Writer, bits: int, count: int) -> None:
    """Write the lowest `count` of these bits, at most 16."""
    state = writer.state
    buffer = (state[_BUFFER] << count) | (bits & ((1 << count) - 1))
    buffered = state[_BUFFERED] + count
    while buffered >= 8:
        buffered -= 8
        byte = (buffer >> buffered) & 0xFF
        _put_byte(writer, byte)
        if byte == 0xFF:
            _put_byte(writer, 0)
    state[_BUFFER] = buffer & 0xFF
    state[_BUFFERED] = buffered


@part
def _put_symbol(writer: _Writer, component: int, table_class: int, symbol: int) -> None:
    """Write a symbol's code, or stop if it has none."""
    entry = writer.codes[component, table_class, symbol]
    if entry == 0:
        _stop(writer)
    _put(writer, entry >> 8, entry & 0xFF)


@part
def _put_value(writer: _Writer, component: int, table_class: int, zeros: int, value: int) -> None:
    """Write a signed number that comes after some zeros, as a symbol and its value bits."""
    size = writer.sizes[abs(value)]
    if size > LARGEST_SIZE:
        _stop(writer)
        return
    _put_symbol(writer, component, table_class, 16 * zeros + size)
    _put(writer, value - 1 if value < 0 else value, size)


@part
def _end_run(writer: _Writer, component: int) -> None:
    """Write the run's length and its corrections, if there is a run."""
    state = writer.state
    if state[_RUN] == 0:
        return
    low_bits = writer.sizes[state[_RUN]] - 1
    _put_symbol(writer, component, AC_CLASS, 16 * low_bits)
    _put(writer, state[_RUN], low_bits)
    for index in range(state[_HELD]):
        _put(writer, writer.held[index], 1)
    state[_RUN] = 0
    state[_HELD] = 0


@part
def _join_run(writer: _Writer, order: ScanOrder, component: int) -> None:
    """Count one more block in the run, and end the run if it is full."""
    state = writer.state
    state[_RUN] += 1
    if state[_RUN] == order.longest_run or 0 < writer.held_limit < state[_HELD]:
        _end_run(writer, component)


@part
def _end_interval(writer: _Writer, number: int, is_last: bool) -> None:
    """End the run, fill the last byte, and write a restart marker unless the scan ends."""
    _end_run(writer, 0)
    _put(writer, writer.padding[number % len(writer.padding)], -writer.state[_BUFFERED] % 8)
    if not is_last:
        _put_byte(writer, 0xFF)
        _put_byte(writer, FIRST_RESTART + number % RESTART_MARKERS)
    writer.previous_dc[:] = 0


@part
def _magnitude(order: ScanOrder, block: np.ndarray, index: int) -> int:
    """Return the bits of a coefficient's magnitude that are known after this scan."""
    return int(abs(np.int64(block[index])) >> order.shift)


@part
def _write_dc(writer: _Writer, order: ScanOrder, block: np.ndarray, component: int) -> None:
    """Write a block's DC, or one more bit of it."""
    dc = block[0] >> order.shift
    if order.is_refinement:
        _put(writer, dc, 1)
    else:
        _put_value(writer, component, DC_CLASS, 0, dc - writer.previous_dc[component])
        writer.previous_dc[component] = dc


@part
def _write_acs(writer: _Writer, order: ScanOrder, block: np.ndarray, component: int) -> None:
    """Write the high bits of a block's ACs."""
    next_index = max(order.first, 1)
    # Listing those that are not zero needs no branch, which the processor could not predict.
    count = 0
    for index in range(next_index, order.last + 1):
        writer.indices[count] = index
        count += _magnitude(order, block, index) > 0
    if count:
        _end_run(writer, component)
    for index in writer.indices[:count]:
        zeros = index - next_index
        while zeros > 15:
            _put_symbol(writer, component, AC_CLASS, SIXTEEN_ZEROS)
            zeros -= 16
        magnitude = _magnitude(order, block, index)
        value = magnitude if block[index] > 0 else -magnitude
        _put_value(writer, component, AC_CLASS, zeros, value)
        next_index = index + 1
    if next_index <= order.last:
        _join_run(writer, order, component)


@part
def _put_corrections(writer: _Writer, corrections: int, count: int) -> None:
    """Write the lowest `count` bits of a block's corrections, of which there are up to 63."""
    for place in range(count - 1, -1, -1):
        _put(writer, corrections >> place, 1)


@part
def _refine_acs(writer: _Writer, order: ScanOrder, block: np.ndarray) -> None:
    """Write one more bit of a block's ACs. The scan has one component."""
    last_new = order.last  # The last coefficient that this scan shows not to be zero.
    while last_new >= order.first and _magnitude(order, block, last_new) != 1:
        last_new -= 1
    zeros = 0
    corrections = 0
    correction_count = 0
    for index in range(order.first, last_new + 1):
        magnitude = _magnitude(order, block, index)
        if magnitude == 0:
            zeros += 1
            continue
        _end_run(writer, 0)
        while zeros > 15:
            _put_symbol(writer, 0, AC_CLASS, SIXTEEN_ZEROS)
            _put_corrections(writer, corrections, correction_count)
            corrections = correction_count = 0
            zeros -= 16
        if magnitude > 1:
            corrections = 2 * corrections + (magnitude & 1)
            correction_count += 1
        else:
            _put_value(writer, 0, AC_CLASS, zeros, 1 if block[index] > 0 else -1)
            _put_corrections(writer, corrections, correction_count)
            zeros = corrections = correction_count = 0
    if last_new == order.last:
        return
    for index in range(last_new + 1, order.last + 1):
        magnitude = _magnitude(order, block, index)
        if magnitude > 1:
            writer.held[writer.state[_HELD]] = magnitude & 1
            writer.state[_HELD] += 1
    _join_run(writer, order, 0)
