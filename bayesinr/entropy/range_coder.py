"""A range coder. One routine serves both directions, so that they cannot drift apart.

Each routine takes the value to write and returns it. When reading, it ignores the value that it is
given, and returns the one that it read. docs/format.md defines the stream.

The coder's state is two arrays, so that other kernels can code as they go: `registers`, which holds
the current interval and position, and `data`, which holds the bytes. `RangeCoder` owns both, and is
what Python code uses. A kernel does not check for room, so call `RangeCoder.reserve` before it.
"""

import math
from typing import Any

import numpy as np

from bayesinr.entropy.symbols import CERTAIN, PROBABILITY_BITS
from bayesinr.errors import damaged
from bayesinr.kernels.jit import kernel, part

# The entries of `registers`.
_LOW = 0  # When writing, the interval's start. When reading, the distance into the interval.
_RANGE = 1  # The interval's width.
_POSITION = 2  # The next byte of `data`.
_READING = 3  # 1 for a reader, and 0 for a writer.
_FAULT = 4  # 1 once a reader has met something that no writer makes.
_STOP = 5  # In a stream that was cut short, the position past which nothing can be trusted.

_FULL_RANGE = 1 << 32
_LEAST_RANGE = 1 << 24  # Below this, the interval's top byte is settled and is shifted out.
_NEVER = 2**62  # The `_STOP` of a complete stream.
_LONGEST_PREFIX = 26  # An Exp-Golomb code with a longer prefix is damage.
_LOOKAHEAD = 3  # A reader holds this many bytes past the last that was written. They are zeros.


@part
def _carry(data: np.ndarray, position: int) -> None:
    """Add 1 to the big-endian number that the bytes before `position` make."""
    while position > 0:
        position -= 1
        data[position] = (data[position] + 1) & 255
        if data[position]:
            break


@part
def _narrow(registers: np.ndarray, data: np.ndarray, start: int, width: int) -> None:
    """Narrow the interval to the `width` that begins `start` into it, and move settled bytes."""
    low = registers[_LOW]
    position = registers[_POSITION]
    if registers[_READING]:
        low -= start
    else:
        low += start
        if low >= _FULL_RANGE:
            low -= _FULL_RANGE
            _carry(data, position)
    while width < _LEAST_RANGE:
        if registers[_READING]:
            low = low << 8 | (data[position] if position < len(data) else 0)
        else:
            data[position] = low >> 24
            low = (low << 8) & (_FULL_RANGE - 1)
        width <<= 8
        position += 1
    registers[_LOW] = low
    registers[_RANGE] = width
    registers[_POSITION] = position


@kernel
def code_bit(registers: np.ndarray, data: np.ndarray, yes: bool, probability: int) -> bool:
    """Code one bit, and return it. `probability` is that of a 1, as a share of `CERTAIN`."""
    width = registers[_RANGE]
    split = (width * probability) >> PROBABILITY_BITS
    if registers[_READING]:
        yes = registers[_LOW] < split
    _narrow(registers, data, 0 if yes else split, split if yes else width - split)
    return yes


@part
def code_symbol(registers: np.ndarray, data: np.ndarray, totals: np.ndarray, symbol: int) -> int:
    """Code one of several symbols by their counts, and return it.

    `totals[s]` is the sum of the counts of the symbols before `s`. Its last entry is the sum of
    them all, which is at most 2**24.
    """
    width = np.uint64(registers[_RANGE])
    total = np.uint64(totals[-1])
    if registers[_READING]:
        count = np.int64(np.uint64((registers[_LOW] + 1) * totals[-1] - 1) // width)
        symbol = 0
        for candidate in range(1, len(totals) - 1):
            symbol += totals[candidate] <= count
    start: Any = np.int64(width * np.uint64(totals[symbol]) // total)
    end: Any = np.int64(width * np.uint64(totals[symbol + 1]) // total)
    _narrow(registers, data, start, end - start)
    return symbol


@part
def flag_fault(registers: np.ndarray) -> None:
    """Record that the stream holds what no writer makes. `RangeCoder.check` then raises."""
    registers[_FAULT] = 1


@kernel
def plain_bits(registers: np.ndarray, data: np.ndarray, number: int, count: int) -> int:
    """Code a number's lowest `count` bits at even odds, the highest first, and return them."""
    result = 0
    for bit in range(count - 1, -1, -1):
        result = 2 * result + code_bit(registers, data, (number >> bit) & 1 == 1, CERTAIN // 2)
    return result


@kernel
def exp_golomb(registers: np.ndarray, data: np.ndarray, number: int) -> int:
    """Code a number from 0 up as an Exp-Golomb code, and return it.

    The code gives the length of `number + 1` in unary, and then its bits after the first.
    """
    length = 0
    while code_bit(registers, data, (number + 1) >> (length + 1) > 0, CERTAIN // 2):
        length += 1
        if length > _LONGEST_PREFIX:
            flag_fault(registers)
            return 0
    return (1 << length) + plain_bits(registers, data, number + 1, length) - 1


@part
def has_run_out(registers: np.ndarray) -> bool:
    """Return whether what was last read may rest on bytes that were cut off, or on damage."""
    return bool(registers[_POSITION] > registers[_STOP] or registers[_FAULT] > 0)


@part
def bits_so_far(registers: np.ndarray) -> float:
    """Return the bits that have been coded, plus a constant. Only differences have a meaning."""
    return float(8 * registers[_POSITION] - math.log2(registers[_RANGE]))


class RangeCoder:
    """The writer or the reader of one range-coded stream."""

    def __init__(self, data: bytes | None = None, *, is_cut: bool = False) -> None:
        """Start to read `data`, or to write if there is none.

        `is_cut` says that `data` may be only the start of a stream, so running out is no error.
        """
        self.reading = data is not None
        self.is_cut = is_cut
        self.data = np.frombuffer(data or b"", np.uint8).copy()
        self.registers = np.zeros(_STOP + 1, np.int64)
        self.registers[_RANGE] = _FULL_RANGE
        self.registers[_STOP] = len(self.data) if is_cut else _NEVER
        if data is not None:
            self.registers[_READING] = 1
            self.registers[_LOW] = int.from_bytes(data[:4].ljust(4, b"\0"))
            self.registers[_POSITION] = 4

    def reserve(self, decisions: int) -> None:
        """Make room to write so many binary decisions. This may replace the array `data`."""
        if self.reading:
            return
        used = int(self.registers[_POSITION])
        needed = used + 3 * decisions + 1  # The least likely decision takes just over 16 bits.
        if needed > len(self.data):
            # Most of the room is never written, and so takes no memory.
            larger = np.zeros(2 * needed, np.uint8)
            larger[:used] = self.data[:used]
            self.data = larger

    def check(self) -> None:
        """Raise a `FormatError` if a complete stream was damaged, or was read past its end."""
        has_overrun = self.reading and self.registers[_POSITION] > len(self.data) + _LOOKAHEAD
        if not self.is_cut and (has_overrun or self.registers[_FAULT]):
            raise damaged("its payload does not fit its header")

    def code_bit(self, yes: bool, probability: int) -> bool:
        """Code one bit, and return it. `probability` is that of a 1, as a share of `CERTAIN`."""
        self.reserve(1)
        return code_bit(self.registers, self.data, yes, probability)

    def tallied(self, yes: bool, tally: list[int], least: int) -> bool:
        """Code one bit by the counts of the 0s and 1s so far, add it to those, and return it.

        `tally` starts as [1, 1] and counts in halves, which is the Krichevsky-Trofimov estimate.
        Neither value's probability falls below `least`, as a share of `CERTAIN`.
        """
        probability = min(max(CERTAIN * tally[1] // sum(tally), least), CERTAIN - least)
        yes = bool(self.code_bit(yes, probability))
        tally[yes] += 2
        return yes

    def bits(self, number: int, count: int) -> int:
        """Code a number's lowest `count` bits at even odds, and return them."""
        self.reserve(count)
        return plain_bits(self.registers, self.data, number, count)

    def number(self, number: int, order: int) -> int:
        """Code a whole number from 0 up, and return it. The cost suits those near `2**order`."""
        self.reserve(2 * _LONGEST_PREFIX + 1 + order)
        high = exp_golomb(self.registers, self.data, number >> order)
        return high << order | plain_bits(self.registers, self.data, number, order)

    def signed(self, number: int, order: int) -> int:
        """Code any integer, and return it. 0, -1, 1 and -2 are coded as `number` codes 0 to 3."""
        folded = self.number(abs(2 * number) - (number < 0), order)
        return -(folded + 1) // 2 if folded % 2 else folded // 2

    def written(self) -> bytes:
        """Return a writer's whole stream, which is ended by one more byte."""
        position = int(self.registers[_POSITION])
        settled = int.from_bytes(self.data[:position].tobytes())
        last_byte = (int(self.registers[_LOW]) + _LEAST_RANGE - 1) >> 24  # It may carry.
        return ((settled << 8) + last_byte).to_bytes(position + 1)

    def _spare_bits(self) -> int:
        """Return how many of the interval's 32 bits may be anything, and change nothing coded."""
        return int(self.registers[_RANGE]).bit_length() - 2

    def written_bits(self) -> np.ndarray:
        """Return a writer's whole stream, as uint8 with one bit in each.

        It ends in such a way that any other bits may follow it directly.
        """
        position = int(self.registers[_POSITION])
        spare = self._spare_bits()
        settled = int.from_bytes(self.data[:position].tobytes())
        ending = -(-int(self.registers[_LOW]) >> spare) << spare  # It is rounded up.
        stream = ((settled << 32) + ending).to_bytes(position + 4)
        return np.unpackbits(np.frombuffer(stream, np.uint8))[:-spare]

    def bits_after(self) -> np.ndarray:
        """Return the bits that follow a stream from `written_bits`, once it has all been read."""
        used = 8 * int(self.registers[_POSITION]) - self._spare_bits()
        if used > 8 * len(self.data) or self.registers[_FAULT]:
            raise damaged("its payload does not fit its header")
        return np.unpackbits(self.data)[used:]

    def expect_end(self) -> None:
        """Raise a `FormatError` unless a complete stream has been read exactly to its end."""
        self.check()
        if not self.is_cut and self.registers[_POSITION] != len(self.data) + _LOOKAHEAD:
            raise damaged("its payload has bytes left over")
