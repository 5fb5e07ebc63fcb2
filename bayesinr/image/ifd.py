"""Image file directories: the tables of tags that TIFF and EXIF are made of."""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from bayesinr.runtime.blobs import Blob

BYTE, ASCII, SHORT, LONG, RATIONAL, UNDEFINED, DOUBLE, LONG8 = 1, 2, 3, 4, 5, 7, 12, 16
EXIF, GPS, INTEROP = 34665, 34853, 40965  # The tags that point to a directory.
# By type: a number's, and how many of those make a value.
_NUMBERS = {
    **{1: ("u1", 1), 2: ("u1", 1), 3: ("u2", 1), 4: ("u4", 1), 5: ("u4", 2), 6: ("i1", 1)},
    **{7: ("u1", 1), 8: ("i2", 1), 9: ("i4", 1), 10: ("i4", 2), 11: ("f4", 1), 12: ("f8", 1)},
    **{13: ("u4", 1), 16: ("u8", 1), 17: ("i8", 1), 18: ("u8", 1), 129: ("u1", 1)},
}
_VALUE_BYTES = {kind: int(number[1]) * count for kind, (number, count) in _NUMBERS.items()}


class Style(NamedTuple):
    order: str = "<"
    is_big: bool = False  # BigTIFF, whose offsets have 64 bits.

    @classmethod
    def of(cls, data: Blob) -> "Style | None":
        return next((x for x in _STYLES if data[:4] == x.header(0)[:4]), None)

    @property
    def word(self) -> struct.Struct:
        """An offset, or the number of a tag's values."""
        return struct.Struct(self.order + "IQ"[self.is_big])

    @property
    def length(self) -> struct.Struct:
        """The number of a directory's entries."""
        return struct.Struct(self.order + "HQ"[self.is_big])

    @property
    def entry(self) -> struct.Struct:
        return struct.Struct(self.order + ("HHQQ" if self.is_big else "HHII"))

    def header(self, first: int) -> bytes:
        version = (43, 8, 0) if self.is_big else (42,)
        start = struct.pack(f"{self.order}{len(version)}H", *version)
        return (b"II" if self.order == "<" else b"MM") + start + self.word.pack(first)


_STYLES = [Style(order, is_big) for order in "<>" for is_big in (False, True)]


@dataclass(frozen=True)
class Entry:
    type: int
    data: bytes  # Its numbers are little-endian, whatever the file's are.
    offset: int = field(default=0, compare=False)  # Where its values were read from.
    is_pinned: bool = field(default=False, compare=False)  # A writer only points there.

    @classmethod
    def of(cls, kind: int, *numbers: float) -> "Entry":
        return cls(kind, np.array(numbers, "<" + _NUMBERS[kind][0]).tobytes())

    @classmethod
    def of_text(cls, text: bytes) -> "Entry":
        return cls(ASCII, text + b"\0")

    @property
    def is_valid(self) -> bool:
        return self.type in _VALUE_BYTES and not len(self.data) % _VALUE_BYTES[self.type]

    @property
    def numbers(self) -> list:
        """A rational gives two."""
        return list(np.frombuffer(self.data, "<" + _NUMBERS[self.type][0]).tolist())

    @property
    def text(self) -> bytes:
        return self.data.rstrip(b"\0")


Directory = dict[int, "Entry | Directory"]


def reordered(data: bytes, kind: int, order: str) -> bytes:
    """Between little-endian and `order`, either way."""
    size = _NUMBERS[kind][0][1]
    return data if order == "<" else np.frombuffer(data, f"u{size}").byteswap().tobytes()


class Field(NamedTuple):
    """An entry as it lies in a file."""

    code: int
    type: int
    size: int  # Of its values, in bytes.
    offset: int  # Of its values.
    position: int  # Of the entry itself.


def number_at(data: Blob | bytearray, position: int, kind: struct.Struct) -> int:
    return int(kind.unpack(data[position : position + kind.size])[0])


def field_at(data: Blob | bytearray, position: int, style: Style) -> Field:
    code, kind, count, offset = style.entry.unpack(data[position : position + style.entry.size])
    size, word = count * _VALUE_BYTES.get(kind, 0), style.word.size
    return Field(code, kind, size, offset if size > word else position + 4 + word, position)


def link_of(data: Blob | bytearray, directory: int, style: Style) -> int:
    """Where the offset of the next directory lies."""
    return (
        directory + style.length.size + number_at(data, directory, style.length) * style.entry.size
    )


def fields(data: Blob | bytearray, directory: int, style: Style) -> Iterator[Field]:
    """As many as the data holds."""
    if 0 < directory <= len(data) - style.length.size:
        end, step = min(link_of(data, directory, style), len(data)), style.entry.size
        for position in range(directory + style.length.size, end - step + 1, step):
            yield field_at(data, position, style)


def entry_of(data: Blob | bytearray, found: Field, style: Style) -> Entry | None:
    if found.type not in _NUMBERS or found.offset + found.size > len(data):
        return None
    values = bytes(data[found.offset : found.offset + found.size])
    return Entry(found.type, reordered(values, found.type, style.order), found.offset)


def first_directory(data: Blob | bytearray, style: Style) -> int:
    start = style.word.size
    return number_at(data, start, style.word) if len(data) >= 2 * start else 0


def read_directory(
    data: Blob,
    offset: int,
    style: Style,
    skipped: Collection[int] = (),
    inner: Collection[int] = (EXIF, GPS),
) -> Directory:
    """With the directories that its `inner` tags point to. Damaged entries are left out."""
    directory, room = Directory(), 2 * len(data)  # Entries may all point to the same bytes.
    for found in fields(data, offset, style):
        if found.code in skipped or found.code in directory or found.size > room:
            continue
        if (entry := entry_of(data, found, style)) and found.code in inner and entry.data:
            start, deeper = entry.numbers[0], (INTEROP,) * (found.code == EXIF)
            if isinstance(start, int):
                directory[found.code] = read_directory(data, start, style, (), deeper)
        elif entry:
            directory[found.code], room = entry, room - found.size
    return directory


def write_directory(directory: Directory, start: int, style: Style) -> bytearray:
    """To lie at the even offset `start`, with no directory after it. Its values follow it."""
    word, table = style.word, bytearray(style.length.pack(len(directory)))
    first_value, values = start + len(table) + len(directory) * style.entry.size + word.size, b""
    for code, entry in sorted(directory.items()):
        offset = first_value + len(values)
        if isinstance(entry, dict):
            values += write_directory(entry, offset, style)
            entry = Entry.of(LONG8 if style.is_big else LONG, offset)
        data = reordered(entry.data, entry.type, style.order)
        count = len(data) // _VALUE_BYTES[entry.type]
        table += struct.pack(f"{style.order}HH", code, entry.type) + word.pack(count)
        if len(data) <= word.size:
            table += data.ljust(word.size, b"\0")
        elif entry.is_pinned:
            table += word.pack(entry.offset)
        else:
            table, values = table + word.pack(offset), values + data + bytes(len(data) % 2)
    return table + word.pack(0) + values


def scaled(entry: Entry, scale: float) -> Entry:
    """A rational times `scale`. Any other entry stays as it is."""
    if entry.type != RATIONAL or len(numbers := entry.numbers) != 2 or not numbers[1]:
        return entry
    return rational(numbers[0] / numbers[1] * scale)


def rational(value: float) -> Entry:
    top = 2**32 - 1
    near = Fraction(min(value, top)).limit_denominator(max(int(top / (value + 1)), 1))
    return Entry.of(RATIONAL, near.numerator, near.denominator)
