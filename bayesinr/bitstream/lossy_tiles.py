"""A large lossy picture's tiles. They overlap, and each is a payload of its own.

Each payload is cut into *layers*, and the file has every tile's first layer before any second one.
So its start holds the coarse levels of the whole picture.
"""

import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise, product
from typing import NamedTuple

from bayesinr.bitstream.tiles import Tiles
from bayesinr.errors import damaged

OVERLAP = 16  # Pixels. A tile's corner is a multiple of this too, so a thumbnail's tiles fit.
MOST_LAYERS = 6
_PITCH_UNIT, _MOST_TILES = 64, 2**12
_LAYER_BYTES = 256  # A smaller first layer would hold less than its entry in the index is worth.

Box = tuple[slice, slice]


def _spans(length: int, pitch: int) -> list[slice]:
    starts = range(0, max(length - OVERLAP, 1), pitch)
    return [slice(x, min(x + pitch + OVERLAP, length)) for x in starts]


class Tiling(NamedTuple):
    height: int
    width: int
    rows: int  # From one tile's corner to the next's.
    columns: int

    @property
    def spans(self) -> tuple[list[slice], list[slice]]:
        return _spans(self.height, self.rows), _spans(self.width, self.columns)

    @property
    def boxes(self) -> list[Box]:
        return [*product(*self.spans)]

    @property
    def total(self) -> int:
        down, across = self.spans
        return len(down) * len(across)


@dataclass(frozen=True)
class LossyTiles:
    """Those of one band of one page."""

    tiling: Tiling
    layers: int
    index: Tiles
    first: int = 0  # Of its entries in the index.

    @classmethod
    def of(cls, tiling: Tiling, payloads: list[bytes]) -> "LossyTiles":
        lengths = [*map(len, payloads)]
        worthwhile = (sum(lengths) // len(lengths) // _LAYER_BYTES).bit_length()
        layers = max(min(worthwhile, *lengths, MOST_LAYERS), 1)

        def cut(payload: bytes) -> list[bytes]:
            # A plain tile is short, but its coarse levels are not much shorter than another's.
            ends = (
                max(len(payload) >> later, min(_LAYER_BYTES, len(payload)) - later)
                for later in reversed(range(layers))
            )
            return [payload[start:stop] for start, stop in pairwise((0, *ends))]

        pieces = [x for layer in zip(*map(cut, payloads), strict=True) for x in layer]
        shape = layers, tiling.rows, tiling.columns, 1
        index = Tiles([shape], [*map(len, pieces)], [*map(zlib.crc32, pieces)], b"".join(pieces))
        return cls(tiling, layers, index)

    def _entries(self, tile: int) -> range:
        count = self.tiling.total
        return range(self.first + tile, self.first + self.layers * count, count)

    def size_of(self, tile: int) -> int:
        return sum(self.index.lengths[x] for x in self._entries(tile))

    def payload(self, tile: int) -> bytes:
        """All of it, or else its layers up to the first that is damaged or cut."""
        pieces = []
        for entry in self._entries(tile):
            if (piece := self.index.intact(entry)) is None:
                break
            pieces.append(piece)
        return b"".join(pieces)


def joined_index(parts: list[LossyTiles]) -> Tiles:
    """Of parts that each have an index of their own, as `LossyTiles.of` makes them."""
    own = [x.index for x in parts]
    return Tiles(
        [shape for x in own for shape in x.shapes],
        [length for x in own for length in x.lengths],
        [checksum for x in own for checksum in x.checksums],
        b"".join(bytes(x.data) for x in own),
    )


def shared_out(index: Tiles, sizes: Iterable[tuple[int, int]]) -> Iterator[LossyTiles]:
    """To parts of these heights and widths."""
    first, wrong = 0, damaged("its tiles do not fit its picture")
    if len(sizes := [*sizes]) != len(index.shapes):
        raise wrong
    for size, (layers, *pitches, one) in zip(sizes, index.shapes, strict=True):
        if layers > MOST_LAYERS or one != 1 or any(x % _PITCH_UNIT for x in pitches):
            raise wrong
        yield (tiles := LossyTiles(Tiling(*size, *pitches), layers, index, first))
        if tiles.tiling.total > _MOST_TILES:
            raise wrong
        first += layers * tiles.tiling.total
    if first != len(index.lengths):
        raise wrong


def tiling_of(height: int, width: int, side: int) -> Tiling:
    """Into the fewest tiles of about `side` squared pixels at most. A thin picture's are longer."""

    def pitch(length: int, other: int) -> int:
        count = -(-length // max(side, side**2 // other))
        return -(-length // (count * _PITCH_UNIT)) * _PITCH_UNIT

    return Tiling(height, width, pitch(height, width), pitch(width, height))
