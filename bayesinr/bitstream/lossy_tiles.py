"""A large lossy picture's tiles. They overlap, and each is a payload of its own.

The *pitch* is the distance from one tile's corner to the next one's. Each payload is cut into
*layers*, and the file has every tile's first layer before any second one. So the start of a file
holds the coarse levels of the whole picture. Each layer of each tile is one *entry* in the index.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from bayesinr.bitstream.tiles import Tiles
from bayesinr.errors import damaged

OVERLAP = 16  # In pixels. A tile's corner is a multiple of this too, so a thumbnail's tiles fit.
MOST_LAYERS = 6
_PITCH_UNIT = 64  # A pitch is a multiple of this many pixels.
_MOST_TILES = 2**12  # For one band of one page.
_LAYER_BYTES = 256  # A smaller first layer would hold less than its entry in the index is worth.

Box = tuple[slice, slice]  # The rows and the columns that a tile covers.


class Tiling(NamedTuple):
    """How a picture is cut into tiles. All four numbers are in pixels."""

    height: int
    width: int
    rows: int  # The pitch down.
    columns: int  # The pitch across.

    @property
    def spans(self) -> tuple[list[slice], list[slice]]:
        """Return the rows that each row of tiles covers, and the columns that each column does."""
        return _spans(self.height, self.rows), _spans(self.width, self.columns)

    @property
    def boxes(self) -> list[Box]:
        """Return what each tile covers, row by row."""
        return list(product(*self.spans))

    @property
    def total(self) -> int:
        """Return the number of tiles."""
        down, across = self.spans
        return len(down) * len(across)


def _spans(length: int, pitch: int) -> list[slice]:
    """Return what each tile covers of a side of `length` pixels."""
    starts = range(0, max(length - OVERLAP, 1), pitch)
    return [slice(start, min(start + pitch + OVERLAP, length)) for start in starts]


def tiling_of(height: int, width: int, side: int) -> Tiling:
    """Return the tiling into the fewest tiles of at most about `side` squared pixels.

    A thin picture's tiles are longer than `side`.
    """

    def pitch(length: int, breadth: int) -> int:
        """Return the pitch along a side of `length` pixels, if the other side has `breadth`."""
        longest = max(side, side**2 // breadth)
        count = -(-length // longest)
        return -(-length // (count * _PITCH_UNIT)) * _PITCH_UNIT

    return Tiling(height, width, pitch(height, width), pitch(width, height))


@dataclass(frozen=True)
class LossyTiles:
    """The coded tiles of one band of one page."""

    tiling: Tiling
    layers: int
    index: Tiles  # It may have the entries of other bands and pages too.
    first: int = 0  # The number of its first entry in the index.

    @classmethod
    def of(cls, tiling: Tiling, payloads: list[bytes]) -> "LossyTiles":
        """Return these payloads, one for each tile, cut into layers and with an index."""
        lengths = [len(payload) for payload in payloads]
        mean_length = sum(lengths) // len(lengths)
        worthwhile_layers = (mean_length // _LAYER_BYTES).bit_length()
        # No layer may be empty, so there are no more than the shortest payload has bytes.
        layers = max(min(worthwhile_layers, min(lengths), MOST_LAYERS), 1)
        layers_by_tile = [_cut_into_layers(payload, layers) for payload in payloads]
        entries = [tile[layer] for layer in range(layers) for tile in layers_by_tile]
        index = Tiles(
            shapes=[(layers, tiling.rows, tiling.columns, 1)],
            lengths=[len(entry) for entry in entries],
            checksums=[zlib.crc32(entry) for entry in entries],
            data=b"".join(entries),
        )
        return cls(tiling, layers, index)

    def size_of(self, tile: int) -> int:
        """Return the bytes that the whole payload of the tile of this number has."""
        return sum(self.index.lengths[entry] for entry in self._entries(tile))

    def payload(self, tile: int) -> bytes:
        """Return a tile's payload, or only its layers before the first that is damaged or cut."""
        layers = []
        for entry in self._entries(tile):
            layer = self.index.intact(entry)
            if layer is None:
                break
            layers.append(layer)
        return b"".join(layers)

    def _entries(self, tile: int) -> range:
        """Return the numbers of the entries that hold a tile's layers."""
        count = self.tiling.total
        return range(self.first + tile, self.first + self.layers * count, count)


def _cut_into_layers(payload: bytes, layers: int) -> list[bytes]:
    """Return a payload in this many pieces, each of which doubles the length so far."""
    # A plain tile is short, but its coarse levels are not much shorter than another's.
    least_first_bytes = min(_LAYER_BYTES, len(payload))
    ends = [
        max(len(payload) >> later_layers, least_first_bytes - later_layers)
        for later_layers in reversed(range(layers))
    ]
    return [payload[start:stop] for start, stop in pairwise((0, *ends))]


def joined_index(parts: list[LossyTiles]) -> Tiles:
    """Return one index for bands and pages that each have their own, as from `LossyTiles.of`."""
    indexes = [part.index for part in parts]
    return Tiles(
        shapes=[shape for index in indexes for shape in index.shapes],
        lengths=[length for index in indexes for length in index.lengths],
        checksums=[checksum for index in indexes for checksum in index.checksums],
        data=b"".join(bytes(index.data) for index in indexes),
    )


def split_index(index: Tiles, sizes: Iterable[tuple[int, int]]) -> list[LossyTiles]:
    """Return the tiles of each band or page in an index, given the (height, width) of each.

    This undoes `joined_index`. It raises `FormatError` if the index does not fit those sizes.
    """
    misfit = damaged("its tiles do not fit its picture")
    sizes = list(sizes)
    if len(sizes) != len(index.shapes):
        raise misfit
    parts = []
    first_entry = 0
    for (height, width), shape in zip(sizes, index.shapes, strict=True):
        layers, row_pitch, column_pitch, reserved = shape
        is_on_grid = row_pitch % _PITCH_UNIT == 0 and column_pitch % _PITCH_UNIT == 0
        if layers > MOST_LAYERS or reserved != 1 or not is_on_grid:
            raise misfit
        tiling = Tiling(height, width, row_pitch, column_pitch)
        if tiling.total > _MOST_TILES:
            raise misfit
        parts.append(LossyTiles(tiling, layers, index, first_entry))
        first_entry += layers * tiling.total
    if first_entry != len(index.lengths):
        raise misfit
    return parts
