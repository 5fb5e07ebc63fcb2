"""A range coder. One routine serves both directions, so that they cannot drift apart.

Each routine takes the value to write and returns it. When reading, it ignores the value given and
returns the one read.
"""

import math
from typing import Any

import numpy as np

from bayesinr.entropy.symbols import CERTAIN, PROBABILITY_BITS
from bayesinr.errors import damaged
from bayesinr.kernels.compiling import kernel, part

# The registers. LOW is the interval's start when writing, and the distance into it when reading.
_LOW, _RANGE, _POSITION, _READING, _FAULT, _STOP = range(6)
_TOP, _BOTTOM = 1 << 32, 1 << 24
_LONGEST_PREFIX = 26
_LOOKAHEAD = 3  # A reader holds this many bytes past the last that was written. They are zeros.


@part
def _carry(data: np.ndarray, position: int) -> None:
    while position > 0:
        position -= 1
        data[position] = (data[position] + 1) & 255
        if data[position]:
            break


@part
def _narrow(registers: np.ndarray, data: np.ndarray, start: int, width: int) -> None:
    """To this part of the interval."""
    low, position = registers[_LOW], registers[_POSITION]
    if registers[_READING]:
        low -= start
    else:
        low += start
        if low >= _TOP:
            low -= _TOP
            _carry(data, position)
    while width < _BOTTOM:
        if registers[_READING]:
            low = low << 8 | (data[position] if position < len(data) else 0)
        else:
            data[position] = low >> 24
            low = (low << 8) & (_TOP - 1)
        width, position = width << 8, position + 1
    registers[_LOW], registers[_RANGE], registers[_POSITION] = low, width, position


@kernel
def code_bit(registers: np.ndarray, data: np.ndarray, yes: bool, probability: int) -> bool:
    """One bit. `probability` is that of a 1, `yes`, as a share of `CERTAIN`."""
    width = registers[_RANGE]
    split = (width * probability) >> PROBABILITY_BITS
    if registers[_READING]:
        yes = registers[_LOW] < split
    _narrow(registers, data, 0 if yes else split, split if yes else width - split)
    return yes


@part
def code_symbol(registers: np.ndarray, data: np.ndarray, totals: np.ndarray, symbol: int) -> int:
    """`totals` is the counts of the symbols before each, and last of all: at most 2**24."""
    width, total = np.uint64(registers[_RANGE]), np.uint64(totals[-1])
    if registers[_READING]:
        count, symbol = np.int64(np.uint64((registers[_LOW] + 1) * totals[-1] - 1) // width), 0
        for number in range(1, len(totals) - 1):
            symbol += totals[number] <= count
    start: Any = np.int64(width * np.uint64(totals[symbol]) // total)
    _narrow(
        registers, data, start, np.int64(width * np.uint64(totals[symbol + 1]) // total) - start
    )
    return symbol


@part
def flag_fault(registers: np.ndarray) -> None:
    """The stream holds what no writer makes."""
    registers[_FAULT] = 1


@kernel
def plain_bits(registers: np.ndarray, data: np.ndarray, number: int, count: int) -> int:
    """The lowest `count` bits, the highest of them first. Yes stands for 1."""
    result = 0
    for bit in range(count - 1, -1, -1):
        result = 2 * result + code_bit(registers, data, (number >> bit) & 1 == 1, CERTAIN // 2)
    return result


@kernel
def exp_golomb(registers: np.ndarray, data: np.ndarray, number: int) -> int:
    length = 0
    while code_bit(registers, data, (number + 1) >> (length + 1) > 0, CERTAIN // 2):
        length += 1
        if length > _LONGEST_PREFIX:
            flag_fault(registers)
            return 0
    return (1 << length) + plain_bits(registers, data, number + 1, length) - 1


@part
def has_run_out(registers: np.ndarray) -> bool:
    """Whether the bits so far may rest on bytes that were cut off."""
    return bool(registers[_POSITION] > registers[_STOP] or registers[_FAULT] > 0)


@part
def bits_so_far(registers: np.ndarray) -> float:
    """Up to a constant."""
    return float(8 * registers[_POSITION] - math.log2(registers[_RANGE]))


class RangeCoder:
    """Reads `data`, or writes if there is none."""

    def __init__(self, data: bytes | None = None, *, is_cut: bool = False) -> None:
        self.reading, self.is_cut = data is not None, is_cut
        self.data = np.frombuffer(data or b"", np.uint8).copy()
        first = int.from_bytes((data or b"")[:4].ljust(4, b"\0"))
        stop = len(self.data) if is_cut else 2**62
        self.registers = np.array([first, _TOP, 4 * self.reading, self.reading, 0, stop], np.int64)

    def reserve(self, flags: int) -> None:
        """Make room, since a kernel does not check. A flag takes at most 16 bits."""
        used = int(self.registers[_POSITION])
        if not self.reading and (needed := used + 3 * flags + 1) > len(self.data):
            # Most of the room is never written, and so takes no memory.
            old, self.data = self.data, np.zeros(2 * needed, np.uint8)
            self.data[:used] = old[:used]

    def check(self) -> None:
        overrun = self.reading and self.registers[_POSITION] > len(self.data) + _LOOKAHEAD
        if not self.is_cut and (overrun or self.registers[_FAULT]):
            raise damaged("its payload does not fit its header")

    def code_bit(self, yes: bool, probability: int) -> bool:
        self.reserve(1)
        return code_bit(self.registers, self.data, yes, probability)

    def tallied(self, yes: bool, tally: list[int], least: int) -> bool:
        """With odds from `tally`, which starts as [1, 1] and learns.

        No probability is below `least`.
        """
        probability = min(max(CERTAIN * tally[1] // sum(tally), least), CERTAIN - least)
        yes = bool(self.code_bit(yes, probability))
        tally[yes] += 2
        return yes

    def bits(self, number: int, count: int) -> int:
        self.reserve(count)
        return plain_bits(self.registers, self.data, number, count)

    def number(self, number: int, order: int) -> int:
        """Any whole number from 0 up, at a cost that suits those near `2**order`."""
        self.reserve(2 * _LONGEST_PREFIX + 1 + order)
        high = exp_golomb(self.registers, self.data, number >> order)
        return high << order | plain_bits(self.registers, self.data, number, order)

    def signed(self, number: int, order: int) -> int:
        """Folded, so that 0, -1, 1, -2 are the numbers 0, 1, 2, 3."""
        folded = self.number(abs(2 * number) - (number < 0), order)
        return -(folded + 1) // 2 if folded % 2 else folded // 2

    def written(self) -> bytes:
        """End the stream, with one byte."""
        position = int(self.registers[_POSITION])
        last = (int(self.registers[_LOW]) + _BOTTOM - 1) >> 24
        return ((int.from_bytes(self.data[:position].tobytes()) << 8) + last).to_bytes(position + 1)

    def _spare_bits(self) -> int:
        """This many of the registers' 32 bits may be anything, and change no bit that was coded."""
        return int(self.registers[_RANGE]).bit_length() - 2

    def written_bits(self) -> np.ndarray:
        """End the stream with so few bits that plain ones can follow it. There is one in each."""
        position, spare = int(self.registers[_POSITION]), self._spare_bits()
        last = -(-int(self.registers[_LOW]) >> spare) << spare
        whole = ((int.from_bytes(self.data[:position].tobytes()) << 32) + last).to_bytes(
            position + 4
        )
        return np.unpackbits(np.frombuffer(whole, np.uint8))[:-spare]

    def bits_after(self) -> np.ndarray:
        """For a reader, what follows `written_bits`."""
        used = 8 * int(self.registers[_POSITION]) - self._spare_bits()
        if used > 8 * len(self.data) or self.registers[_FAULT]:
            raise damaged("its payload does not fit its header")
        return np.unpackbits(self.data)[used:]

    def expect_end(self) -> None:
        self.check()
        if not self.is_cut and self.registers[_POSITION] != len(self.data) + _LOOKAHEAD:
            raise damaged("its payload has bytes left over")
