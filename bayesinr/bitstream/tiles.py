"""The index of a file's tiles. Each has a checksum, so that damage costs only its own."""

import math
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, product

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.errors import damaged
from bayesinr.image.form import Shape4
from bayesinr.runtime.blobs import Blob

MOST_SAMPLES = 2**26  # In a tile.

Box = tuple[slice, ...]  # Of (slices, rows, columns, channels).


def grid_of(shape: Shape4, tile: Shape4) -> tuple[int, ...]:
    return tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))


def box_at(place: tuple[int, ...], shape: Shape4, tile: Shape4) -> Box:
    sides = zip(place, shape, tile, strict=True)
    return tuple(slice(n * side, min((n + 1) * side, size)) for n, size, side in sides)


def boxes_of(shape: Shape4, tile: Shape4) -> Iterator[Box]:
    """In the file's order."""
    places = product(*map(range, grid_of(shape, tile))) if math.prod(shape) else ()
    return (box_at(place, shape, tile) for place in places)


@dataclass(frozen=True)
class Tiles:
    shapes: list[Shape4]  # Of each volume's tiles.
    lengths: list[int]
    checksums: list[int]
    data: Blob  # All the tiles, one after another.

    def pack_index(self) -> bytes:
        sides = (side for shape in self.shapes for side in shape)
        numbers = varints(len(self.shapes), *sides, len(self.lengths), *self.lengths)
        return numbers + struct.pack(f"<{len(self.checksums)}I", *self.checksums)

    @classmethod
    def unpack(cls, index: bytes, data: Blob) -> "Tiles":
        cursor = Cursor(index)
        sides = [cursor.varint() for _ in range(4 * cursor.varint())]
        lengths = [cursor.varint() for _ in range(cursor.varint())]
        checksums = struct.unpack(f"<{len(lengths)}I", cursor.take(4 * len(lengths)))
        if not cursor.is_done or not all(sides) or not all(lengths):
            raise damaged("its index of tiles is impossible")
        shapes = zip(sides[::4], sides[1::4], sides[2::4], sides[3::4], strict=True)
        return cls([*shapes], lengths, [*checksums], data)

    @cached_property
    def starts(self) -> list[int]:
        """And last, the end of all."""
        return [*accumulate(self.lengths, initial=0)]

    def intact(self, number: int) -> bytes | None:
        """A tile's bytes, if they are as they were written."""
        data = self.data[self.starts[number] : self.starts[number + 1]]
        is_whole = len(data) == self.lengths[number]
        return data if is_whole and zlib.crc32(data) == self.checksums[number] else None
