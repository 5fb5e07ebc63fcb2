"""The tiles of a large file, and their index.

A *volume* is an array of (slices, rows, columns, channels). It is cut into *tiles* of one shape,
but for those at its edges, and each is coded on its own. The *index* has each tile's length and
checksum, so a region is read without the rest, and damage costs only the tile that it is in.
"""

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

MOST_SAMPLES = 2**26  # The most samples that one tile may have.

Box = tuple[slice, ...]  # The slices, rows, columns and channels that a tile covers.


def grid_of(shape: tuple[int, ...], tile: tuple[int, ...]) -> tuple[int, ...]:
    """Return how many tiles of the shape `tile` lie along each axis of a volume."""
    return tuple(-(-size // side) for size, side in zip(shape, tile, strict=True))


def box_at(place: tuple[int, ...], shape: Shape4, tile: Shape4) -> Box:
    """Return what the tile at this place of the grid covers, cut short at the volume's edges."""
    return tuple(
        slice(index * side, min((index + 1) * side, size))
        for index, size, side in zip(place, shape, tile, strict=True)
    )


def boxes_of(shape: Shape4, tile: Shape4) -> Iterator[Box]:
    """Yield what each tile of a volume covers, in the file's order: the last axis runs fastest."""
    if math.prod(shape):
        for place in product(*map(range, grid_of(shape, tile))):
            yield box_at(place, shape, tile)


@dataclass(frozen=True)
class Tiles:
    """The coded tiles of all a file's volumes, with their index."""

    shapes: list[Shape4]  # For each volume, the shape of its tiles.
    lengths: list[int]  # For each tile, its bytes.
    checksums: list[int]  # For each tile, its CRC-32.
    data: Blob  # All the tiles, one after another.

    def pack_index(self) -> bytes:
        """Return the bytes of the index: the shapes, the lengths and then the checksums."""
        sides = [side for shape in self.shapes for side in shape]
        numbers = varints(len(self.shapes), *sides, len(self.lengths), *self.lengths)
        return numbers + _checksum_layout(len(self.checksums)).pack(*self.checksums)

    @classmethod
    def unpack(cls, index: bytes, data: Blob) -> "Tiles":
        """Return the tiles that an index describes, or raise `FormatError` if it is impossible.

        `data` is not read or checked here.
        """
        cursor = Cursor(index)
        volume_count = cursor.varint()
        shapes = [
            (cursor.varint(), cursor.varint(), cursor.varint(), cursor.varint())
            for _ in range(volume_count)
        ]
        tile_count = cursor.varint()
        lengths = [cursor.varint() for _ in range(tile_count)]
        layout = _checksum_layout(tile_count)
        checksums = list(layout.unpack(cursor.take(layout.size)))
        if not cursor.is_done or any(0 in shape for shape in shapes) or 0 in lengths:
            raise damaged("its index of tiles is impossible")
        return cls(shapes, lengths, checksums, data)

    @cached_property
    def starts(self) -> list[int]:
        """Return where each tile starts in `data`, and last where they all end."""
        return list(accumulate(self.lengths, initial=0))

    def intact(self, number: int) -> bytes | None:
        """Return the bytes of the tile of this number, or `None` if they are cut or damaged."""
        data = self.data[self.starts[number] : self.starts[number + 1]]
        is_whole = len(data) == self.lengths[number]
        return data if is_whole and zlib.crc32(data) == self.checksums[number] else None


def _checksum_layout(count: int) -> struct.Struct:
    """Return the layout of this many checksums in an index."""
    return struct.Struct(f"<{count}I")
