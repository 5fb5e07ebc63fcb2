"""Image file directories (IFDs): the tables of tags that TIFF and EXIF are made of.

A *directory* is a count, that many entries, and the offset of the next directory. An *entry* has a
tag's code, a type, a count of values, and one *word*: the values if they fit in it, or else their
offset. A word has 4 bytes, or 8 in a BigTIFF. A few tags point to an *inner* directory.
"""

import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesinr.runtime.blobs import Blob

# The types of entry that the package writes.
BYTE = 1
ASCII = 2
SHORT = 3
LONG = 4
RATIONAL = 5
UNDEFINED = 7
DOUBLE = 12
LONG8 = 16

# The tags that point to an inner directory.
EXIF = 34665
GPS = 34853
INTEROP = 40965


class _Layout(NamedTuple):
    """How the values of one type of entry are laid out."""

    dtype: str  # The numpy type of each number, without a byte order.
    numbers_per_value: int = 1


_LAYOUTS = {
    BYTE: _Layout("u1"),
    ASCII: _Layout("u1"),
    SHORT: _Layout("u2"),
    LONG: _Layout("u4"),
    RATIONAL: _Layout("u4", 2),
    6: _Layout("i1"),  # SBYTE
    UNDEFINED: _Layout("u1"),
    8: _Layout("i2"),  # SSHORT
    9: _Layout("i4"),  # SLONG
    10: _Layout("i4", 2),  # SRATIONAL
    11: _Layout("f4"),  # FLOAT
    DOUBLE: _Layout("f8"),
    13: _Layout("u4"),  # IFD
    LONG8: _Layout("u8"),
    17: _Layout("i8"),  # SLONG8
    18: _Layout("u8"),  # IFD8
    129: _Layout("u1"),  # EXIF's UTF-8
}
_NUMBER_BYTES = {kind: np.dtype(layout.dtype).itemsize for kind, layout in _LAYOUTS.items()}
_VALUE_BYTES = {kind: _NUMBER_BYTES[kind] * _LAYOUTS[kind].numbers_per_value for kind in _LAYOUTS}
_ENTRIES_AT_ONCE = 256
_CODE_AND_TYPE_BYTES = 4
_TIFF_VERSION = 42
_BIGTIFF_VERSION = 43
_LARGEST_LONG = 2**32 - 1

_struct = cache(struct.Struct)  # A long stack's directories ask for the same few very often.


class Style(NamedTuple):
    """A file's byte order, and the width of its offsets."""

    order: str = "<"  # "<" for little-endian, or ">" for big-endian.
    is_big: bool = False  # Whether it is a BigTIFF, whose offsets have 64 bits.

    @classmethod
    def of(cls, data: Blob) -> "Style | None":
        """Return the style that a file's header declares, or `None` if it is no TIFF."""
        return _STYLE_OF_START.get(bytes(data[:4]))

    @property
    def word(self) -> struct.Struct:
        """Return the layout of an offset, or of an entry's count of values."""
        return _struct(self.order + ("Q" if self.is_big else "I"))

    @property
    def length(self) -> struct.Struct:
        """Return the layout of a directory's count of entries."""
        return _struct(self.order + ("Q" if self.is_big else "H"))

    @property
    def entry(self) -> struct.Struct:
        """Return the layout of an entry: its code, its type, its count and its word."""
        return _struct(self.order + ("HHQQ" if self.is_big else "HHII"))

    def header(self, first: int) -> bytes:
        """Return the header of a file whose first directory lies at the offset `first`."""
        order_mark = b"II" if self.order == "<" else b"MM"
        if self.is_big:
            version = struct.pack(f"{self.order}HHH", _BIGTIFF_VERSION, self.word.size, 0)
        else:
            version = struct.pack(f"{self.order}H", _TIFF_VERSION)
        return order_mark + version + self.word.pack(first)


_STYLES = [Style(order, is_big) for order in "<>" for is_big in (False, True)]
_STYLE_OF_START = {style.header(0)[:4]: style for style in _STYLES}


@dataclass(frozen=True)
class Entry:
    """A tag's values, apart from any file."""

    type: int
    data: bytes  # Its numbers are little-endian, whatever the file's are.
    offset: int = field(default=0, compare=False)  # Where its values were read from.
    # Whether its values already lie at that offset, so that a writer only points there.
    is_pinned: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, kind: int, *numbers: float) -> "Entry":
        """Return an entry of the type `kind`. A rational takes two numbers."""
        return cls(kind, np.array(numbers, "<" + _LAYOUTS[kind].dtype).tobytes())

    @classmethod
    def of_text(cls, text: bytes) -> "Entry":
        """Return an entry of text, which ends with a zero."""
        return cls(ASCII, text + b"\0")

    @property
    def is_valid(self) -> bool:
        """Return whether its type is known, and its data is a whole number of values."""
        return self.type in _VALUE_BYTES and len(self.data) % _VALUE_BYTES[self.type] == 0

    @property
    def numbers(self) -> list:
        """Return its numbers. A rational has two: its numerator and its denominator."""
        return list(np.frombuffer(self.data, "<" + _LAYOUTS[self.type].dtype).tolist())

    @property
    def text(self) -> bytes:
        """Return its data without the zeros at the end."""
        return self.data.rstrip(b"\0")


Directory = dict[int, "Entry | Directory"]  # Each entry or inner directory, by its tag's code.


class Field(NamedTuple):
    """Where an entry and its values lie in a file."""

    code: int
    type: int
    size: int  # The bytes of its values. It is 0 for an unknown type.
    offset: int  # Where its values lie, which may be in the entry itself.
    position: int  # Where the entry lies.


def reordered(data: bytes, kind: int, order: str) -> bytes:
    """Return values of the type `kind` converted from little-endian to `order`, or back."""
    if order == "<":
        return data
    return np.frombuffer(data, f"u{_NUMBER_BYTES[kind]}").byteswap().tobytes()


def number_at(data: Blob | bytearray, position: int, kind: struct.Struct) -> int:
    """Return the number of the layout `kind` that lies at this position of a file."""
    return int(kind.unpack(data[position : position + kind.size])[0])


def field_at(data: Blob | bytearray, position: int, style: Style) -> Field:
    """Return the field whose entry lies at this position of a file."""
    entry_layout = style.entry
    numbers = entry_layout.unpack(data[position : position + entry_layout.size])
    return _field_of(numbers, position, style.word.size)


def _field_of(numbers: tuple[int, ...], position: int, word_bytes: int) -> Field:
    """Return the field whose entry has these four numbers, and lies at this position."""
    code, kind, count, offset = numbers
    size = count * _VALUE_BYTES.get(kind, 0)
    if size <= word_bytes:  # The values lie in the entry itself, after their count.
        offset = position + _CODE_AND_TYPE_BYTES + word_bytes
    return Field(code, kind, size, offset, position)


def link_of(data: Blob | bytearray, directory: int, style: Style) -> int:
    """Return where the directory at this offset holds the offset of the next one."""
    entry_count = number_at(data, directory, style.length)
    return directory + style.length.size + entry_count * style.entry.size


def fields(data: Blob | bytearray, directory: int, style: Style) -> Iterator[Field]:
    """Yield the fields of the directory at this offset, or as many as a cut file holds."""
    if not 0 < directory <= len(data) - style.length.size:
        return
    end = min(link_of(data, directory, style), len(data))
    entry_layout = style.entry
    word_bytes = style.word.size
    positions = range(directory + style.length.size, end - entry_layout.size + 1, entry_layout.size)
    # A file may be slow to slice, and a damaged directory may claim to be as long as the file.
    for first in range(0, len(positions), _ENTRIES_AT_ONCE):
        run = positions[first : first + _ENTRIES_AT_ONCE]
        entries = entry_layout.iter_unpack(data[run.start : run[-1] + entry_layout.size])
        for position, numbers in zip(run, entries, strict=True):
            yield _field_of(numbers, position, word_bytes)


def entry_of(data: Blob | bytearray, place: Field, style: Style) -> Entry | None:
    """Return a field's values, or `None` if their type is unknown or they pass the file's end."""
    if place.type not in _LAYOUTS or place.offset + place.size > len(data):
        return None
    values = bytes(data[place.offset : place.offset + place.size])
    return Entry(place.type, reordered(values, place.type, style.order), place.offset)


def first_directory(data: Blob | bytearray, style: Style) -> int:
    """Return the offset of a file's first directory, or 0 if its header is cut."""
    word_bytes = style.word.size  # A header is two words long, and the offset is the second.
    return number_at(data, word_bytes, style.word) if len(data) >= 2 * word_bytes else 0


def read_directory(
    data: Blob,
    offset: int,
    style: Style,
    skipped: Collection[int] = (),
    inner: Collection[int] = (EXIF, GPS),
) -> Directory:
    """Return the directory at this offset, with the directories that its `inner` tags point to.

    The `skipped` tags are left out, and so are damaged and repeated ones.
    """
    directory = Directory()
    # Entries may all point to the same bytes, so the sum of their sizes needs a limit.
    spare_bytes = 2 * len(data)
    for place in fields(data, offset, style):
        if place.code in skipped or place.code in directory or place.size > spare_bytes:
            continue
        entry = entry_of(data, place, style)
        if entry is None:
            continue
        if place.code not in inner or not entry.data:
            directory[place.code] = entry
            spare_bytes -= place.size
            continue
        inner_offset = entry.numbers[0]
        if isinstance(inner_offset, int):
            deeper = (INTEROP,) if place.code == EXIF else ()
            directory[place.code] = read_directory(data, inner_offset, style, inner=deeper)
    return directory


def write_directory(directory: Directory, start: int, style: Style) -> bytearray:
    """Return a directory's bytes, followed by its values, to lie at the even offset `start`.

    It links to no next directory.
    """
    word = style.word
    table = bytearray(style.length.pack(len(directory)))
    values = bytearray()
    values_start = start + style.length.size + len(directory) * style.entry.size + word.size
    for code, entry in sorted(directory.items()):
        offset = values_start + len(values)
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
            table += word.pack(offset)
            values += data + bytes(len(data) % 2)
    return table + word.pack(0) + values


def scaled(entry: Entry, scale: float) -> Entry:
    """Return an entry of one rational times `scale`. Any other entry is returned as it is."""
    if entry.type != RATIONAL or len(entry.numbers) != 2:
        return entry
    numerator, denominator = entry.numbers
    return rational(numerator / denominator * scale) if denominator else entry


def rational(value: float) -> Entry:
    """Return an entry of the fraction of two 32-bit numbers that is nearest to `value`."""
    largest_denominator = max(int(_LARGEST_LONG / (value + 1)), 1)
    fraction = Fraction(min(value, _LARGEST_LONG)).limit_denominator(largest_denominator)
    return Entry.of(RATIONAL, fraction.numerator, fraction.denominator)
