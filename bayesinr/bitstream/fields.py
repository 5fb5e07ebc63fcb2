"""Writing and reading the fields of varying length that a compressed file is made of.

- A *varint* is a whole number in seven bits a byte, the lowest first. A byte's top bit says that
  another follows.
- An *amount* is any number from 0 up: the varint of twice a whole number, or else 1 and a float64.
- *Framed* bytes come after the varint of their length.
"""

import math
import struct

from bayesinr.errors import damaged

_BITS_PER_BYTE = 7
_LOW_BITS = 0x7F
_MORE_FOLLOW = 0x80
_MOST_BYTES = 5
_MOST_WIDE_BYTES = 8  # For the size of an array, or a place in a source file.
_WHOLE_AMOUNTS = 2**32  # A whole amount below this is written as a varint.
_FLOAT64 = struct.Struct("<d")


def varint(number: int) -> bytes:
    """Return a whole number from 0 up as a varint."""
    if number <= _LOW_BITS:
        return bytes([number])
    return bytes([(number & _LOW_BITS) | _MORE_FOLLOW]) + varint(number >> _BITS_PER_BYTE)


def varints(*numbers: int) -> bytes:
    """Return these numbers as varints, one after another. They may be numpy's integers."""
    return b"".join(varint(int(number)) for number in numbers)


def amount(number: float) -> bytes:
    """Return a finite number from 0 up as an amount."""
    if number % 1 == 0 and number < _WHOLE_AMOUNTS:
        return varint(2 * int(number))
    return varint(1) + _FLOAT64.pack(number)


def framed(content: bytes) -> bytes:
    """Return the content after the varint of its length."""
    return varint(len(content)) + content


class Cursor:
    """A reader of fields in order. It raises `FormatError` for one that is cut or impossible."""

    def __init__(self, data: bytes) -> None:
        """Start at the first byte."""
        self.data = data
        self.position = 0

    @property
    def is_done(self) -> bool:
        """Return whether every byte has been read."""
        return self.position >= len(self.data)

    def take(self, count: int) -> bytes:
        """Read and return this many bytes."""
        start = self.position
        self.position += count
        if self.position > len(self.data):
            raise damaged("it ends too soon")
        return self.data[start : self.position]

    def varint(self, *, wide: bool = False) -> int:
        """Read and return a varint of at most five bytes, or eight if it is `wide`."""
        number = 0
        for place in range(_MOST_WIDE_BYTES if wide else _MOST_BYTES):
            (byte,) = self.take(1)
            number |= (byte & _LOW_BITS) << (_BITS_PER_BYTE * place)
            if not byte & _MORE_FOLLOW:
                return number
        raise damaged("a number in it is too long")

    def amount(self) -> float:
        """Read and return an amount."""
        whole, is_float = divmod(self.varint(), 2)
        if not is_float:
            return whole
        (number,) = _FLOAT64.unpack(self.take(_FLOAT64.size))
        if not 0 <= number < math.inf:
            raise damaged("a number in it is impossible")
        return number

    def framed(self) -> bytes:
        """Read a length, and return that many bytes after it."""
        return self.take(self.varint())

    def rest(self) -> bytes:
        """Read and return all the bytes that are left."""
        return self.take(len(self.data) - self.position)
