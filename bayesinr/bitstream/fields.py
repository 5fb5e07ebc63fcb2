"""Numbers and byte strings of varying length."""

import math
import struct

from bayesinr.errors import damaged


def varint(number: int) -> bytes:
    """Seven bits a byte, the lowest first. The top bit says that more follow."""
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def varints(*numbers: int) -> bytes:
    return b"".join(varint(int(number)) for number in numbers)


def amount(number: float) -> bytes:
    """Twice a small whole number, or else 1 and a float64."""
    is_small = number % 1 == 0 and number < 2**32
    return varint(2 * int(number)) if is_small else struct.pack("<Bd", 1, number)


def framed(content: bytes) -> bytes:
    return varint(len(content)) + content


class Cursor:
    """Reads fields in order, and refuses to pass the end."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    @property
    def is_done(self) -> bool:
        return self.position >= len(self.data)

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self.data):
            raise damaged("it ends too soon")
        return self.data[self.position - count : self.position]

    def varint(self, *, wide: bool = False) -> int:
        """Of at most five bytes, or eight if it is `wide`."""
        number = 0
        for shift in range(0, 56 if wide else 35, 7):
            (byte,) = self.take(1)
            number |= (byte & 127) << shift
            if byte < 128:
                return number
        raise damaged("a number in it is too long")

    def amount(self) -> float:
        whole, is_float = divmod(self.varint(), 2)
        if (
            not 0
            <= (number := struct.unpack("<d", self.take(8))[0] if is_float else whole)
            < math.inf
        ):
            raise damaged("a number in it is impossible")
        return number

    def framed(self) -> bytes:
        return self.take(self.varint())

    def rest(self) -> bytes:
        return self.take(len(self.data) - self.position)
