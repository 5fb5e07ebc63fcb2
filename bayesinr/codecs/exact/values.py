"""How samples of any type are stored as *codes*: the small whole numbers that a predictor codes.

A *mapping* gives each sample a *number*. A sample's code is its number less the least of them, and
less any low bits that would make it wider than `MOST_BITS`. Those bits are stored as they are. An
*exception*, such as a NaN, has no number: its code is 0, and its value is listed.

This module writes and reads all that. `mapping` chooses the mapping, and docs/format-exact.md
defines the bytes.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.codecs.exact.byte_planes import pack_list, read_list
from bayesinr.codecs.exact.floats import Cells, Grid, bits_of
from bayesinr.codecs.exact.layout import MOST_BITS
from bayesinr.codecs.exact.lookup import looked_up
from bayesinr.codecs.exact.remainders import pack_remainders, read_remainders
from bayesinr.errors import damaged

# The first varint has the mapping's kind, a flag, and above those the number of low bits.
_KIND_MASK = 3
_HAS_EXCEPTIONS = 4
_LOW_BITS_SHIFT = 3


class Kind(IntEnum):
    """What a mapping takes as a sample's number."""

    ITSELF = 0  # An integer sample is its own number.
    RANKS = 1  # The number is the sample's place in a sorted table of values.
    GRID = 2  # The number is its index on a `Grid` of evenly spaced values.
    CELLS = 3  # The number is a float's sign, exponent and first bits, as `Cells` defines.


class Numbers(NamedTuple):
    """The result of a mapping."""

    kind: Kind
    array: np.ndarray  # It is flat, with a number for each sample that is no exception.
    fields: bytes = b""  # They are what a reader needs to undo this kind of mapping.
    error: int = 0  # The predictor may move a number by this much.


class Codes(NamedTuple):
    """Samples as a predictor takes them."""

    array: np.ndarray  # It is int32, in the samples' shape.
    top: int  # The codes run from 0 to this.
    error: int  # The predictor may move a code by this much.
    mapping: bytes  # It is what `samples_of` needs beside the codes.


def sort_keys(values: np.ndarray) -> np.ndarray:
    """Return unsigned integers as wide as the values, one for each bit pattern, in their order."""
    bits = bits_of(values)
    sign = 1 << (8 * values.itemsize - 1)
    if values.dtype.kind == "f":
        return np.where(np.signbit(values), ~bits, bits | sign)
    return bits ^ sign if values.dtype.kind == "i" else bits


def from_sort_keys(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return the values of this type that `sort_keys` gives these keys for."""
    sign = 1 << (8 * dtype.itemsize - 1)
    if dtype.kind == "f":
        return np.where(keys >= sign, keys ^ sign, ~keys).view(dtype)
    return (keys ^ sign if dtype.kind == "i" else keys).view(dtype)


def pack_table(keys: np.ndarray) -> bytes:
    """Return the fields of a mapping by ranks, from the sort keys of its table."""
    return pack_list(np.diff(keys, prepend=keys.dtype.type(0)))


def to_codes(samples: np.ndarray, has_number: np.ndarray, numbers: Numbers) -> Codes:
    """Return the codes of some samples. Those that the flat `has_number` lacks are exceptions."""
    least = greatest = 0
    if len(numbers.array):
        least = int(numbers.array.min())
        greatest = int(numbers.array.max())
    low_bits = max((greatest - least + 1).bit_length() - MOST_BITS, 0)
    top = (greatest - least) >> low_bits
    has_exceptions = not has_number.all()

    mapping = _pack_header(numbers.kind, has_exceptions, low_bits, least)
    codes = np.subtract(numbers.array, least, dtype=np.promote_types(numbers.array.dtype, np.int32))
    if low_bits:  # The subtraction may have wrapped, which reading it as unsigned undoes.
        mapping += pack_remainders(bits_of(codes), np.full(len(codes), low_bits))
        codes = bits_of(codes) >> low_bits
    codes = codes.astype(np.int32, copy=False)
    mapping += numbers.fields

    if has_exceptions:
        mapping += pack_list(samples.ravel()[~has_number])
        with_exceptions = np.zeros(samples.size, np.int32)
        with_exceptions[has_number] = codes + 1
        codes = with_exceptions
        top += 1
    return Codes(codes.reshape(samples.shape), top, min(numbers.error, top), mapping)


def _pack_header(kind: Kind, has_exceptions: bool, low_bits: int, least: int) -> bytes:
    """Return a mapping's first two fields: its flags, and the least number, in 0 to 8 bytes."""
    flags = kind | (low_bits << _LOW_BITS_SHIFT)
    if has_exceptions:
        flags |= _HAS_EXCEPTIONS
    length = min((least.bit_length() + 8) // 8, 8) if least else 0
    return varint(flags) + framed(least.to_bytes(length, "little", signed=True))


@np.errstate(all="ignore")
def samples_of(codes: np.ndarray, mapping: bytes, dtype: np.dtype) -> np.ndarray:
    """Return the samples of this type that some codes stand for, or raise a `FormatError`."""
    cursor = Cursor(mapping)
    flags = cursor.varint()
    least_bytes = cursor.framed()
    low_bits = flags >> _LOW_BITS_SHIFT
    if low_bits > 64 - MOST_BITS + 1 or len(least_bytes) > 8:
        raise damaged("its mapping of values is impossible")
    least = int.from_bytes(least_bytes, "little", signed=True)

    numbers = codes.ravel()
    has_number = None
    if flags & _HAS_EXCEPTIONS:
        has_number = numbers > 0
        numbers = numbers[has_number] - 1
    if low_bits or len(least_bytes) > 3:  # Otherwise the numbers fit in the codes' int32.
        numbers = numbers.astype(np.int64) << low_bits
    if low_bits:
        numbers += read_remainders(cursor, np.full(len(numbers), low_bits))
    values = _values_of(flags & _KIND_MASK, numbers, least, cursor, dtype)

    if has_number is not None:
        exceptions = read_list(cursor, dtype, codes.size)
        if len(exceptions) + len(values) != codes.size:
            raise damaged("its exceptions do not fit its samples")
        samples = np.empty(codes.size, dtype)
        samples[has_number] = values
        samples[~has_number] = exceptions
        values = samples
    if not cursor.is_done:
        raise damaged("it has bytes left over")
    return values.reshape(codes.shape)


def _values_of(
    kind: int, numbers: np.ndarray, least: int, cursor: Cursor, dtype: np.dtype
) -> np.ndarray:
    """Read this kind of mapping's fields at the cursor, and return the values of some numbers.

    Those are counted from `least`.
    """
    if kind == Kind.RANKS:
        gaps = read_list(cursor, np.dtype(f"u{dtype.itemsize}"), 2**MOST_BITS)
        return looked_up(from_sort_keys(gaps.cumsum(dtype=gaps.dtype), dtype), numbers, least)
    if kind == Kind.GRID:
        return Grid.read(cursor, dtype).values(numbers + least)
    if kind == Kind.CELLS and dtype.kind == "f":
        return Cells.read(cursor, dtype).join((numbers + least).astype(np.int64), cursor)
    if dtype.kind not in "iu":
        return (numbers + least).astype(dtype)
    samples = numbers.astype(dtype)  # Both this and the sum wrap, and narrow sums are quicker.
    samples += np.array(least).astype(dtype)
    return samples
