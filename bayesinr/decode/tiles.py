"""Decoding the tiles of exact samples: all of them, or only those that hold the samples wanted.

A *volume* is an array of (slices, rows, columns, channels), and a file has one or more. Each is cut
along all four axes into *tiles*, which are coded apart and have a checksum each.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product, repeat
from typing import NamedTuple, TypeVar

import numpy as np

from bayesinr.bitstream.tiles import MOST_SAMPLES, Box, Tiles, box_at, grid_of
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.decode.cache import ArrayCache
from bayesinr.errors import FormatError, damaged
from bayesinr.image.form import Shape4
from bayesinr.io.layout import Shape
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.memory import expect_large_buffers, require_memory
from bayesinr.runtime.workers import map_in_order

R = TypeVar("R")

CACHE_BYTES = 2**28  # A reader keeps this many bytes of the tiles that it decoded last.
_CACHE_TILES = 1024
_DECODING_BYTES = 12  # The memory that decoding takes for each sample of a tile.
_WORKING_RATIO = 12  # A thread works in this many times the bytes of its tile.
_WORKING_BYTES = 5 * 2**27  # All threads together work in at most this many bytes.

Indices = Sequence[range | np.ndarray]  # For each axis of a volume, some indices in rising order.


class Tile(NamedTuple):
    """Where a tile lies, in the file and in its volume."""

    number: int  # Among all the file's tiles.
    volume: int
    box: Box

    @property
    def shape(self) -> tuple[int, ...]:
        """Return its (slices, rows, columns, channels)."""
        return tuple(side.stop - side.start for side in self.box)


def threads_for_tiles(threads: int, tile_shapes: list[Shape4], shapes: list[Shape]) -> int:
    """Return how many of the threads can each work on a tile within a bounded memory."""
    for tile_shape, shape in zip(tile_shapes, shapes, strict=True):
        bytes_per_thread = _WORKING_RATIO * math.prod(tile_shape) * max(shape.dtype.itemsize, 2)
        threads = min(threads, _WORKING_BYTES // max(bytes_per_thread, 1))
    return max(threads, 1)


class TileReader:
    """Reads samples from a file's tiles. Several threads may use it at once."""

    def __init__(
        self, tiles: Tiles, shapes: list[Shape], decoder: SampleDecoder, partial: bool
    ) -> None:
        """Check that the index `tiles` fits volumes of these `shapes`.

        With `partial`, a damaged tile is no error: it is read as zeros, and `losses` names it.
        """
        self.shapes = shapes
        self._index = tiles
        self._decoder = decoder
        self._partial = partial
        has_huge_tiles = any(math.prod(shape) > MOST_SAMPLES for shape in tiles.shapes)
        if len(shapes) != len(tiles.shapes) or has_huge_tiles:
            raise damaged("its tiles do not fit its samples")
        self._grids = [
            grid_of(shape.size, tile_shape)
            for shape, tile_shape in zip(shapes, tiles.shapes, strict=True)
        ]
        # The number of each volume's first tile, and last the count of all tiles.
        self._first_numbers = list(accumulate(map(math.prod, self._grids), initial=0))
        if self._first_numbers[-1] != len(tiles.lengths):
            raise damaged("its tiles do not fit its samples")
        if len(tiles.data) > tiles.starts[-1] and not partial:
            raise damaged("it has bytes left over")
        expect_large_buffers()
        self._damaged: dict[int, Tile] = {}
        self._cache = ArrayCache(CACHE_BYTES, _CACHE_TILES)

    def read(
        self, volume: int, indices: Indices, threads: int, progress: Progress = no_progress
    ) -> np.ndarray:
        """Return a volume's samples at these indices, decoding only the tiles that hold them."""
        slices, rows, columns, channels = map(len, indices)
        shape = Shape((slices, rows, columns, channels), self.shapes[volume].dtype)
        require_memory(shape.nbytes)
        tiles = self.tiles_holding(volume, indices)
        uncached = [tile for tile in tiles if self._cache.get(tile.number) is None]
        self.check(uncached)
        is_all = shape == self.shapes[volume]
        if is_all and len(tiles) == 1:
            samples = np.require(self._decode(tiles[0]), requirements=["C", "W"])
            progress(1)
            return samples

        samples = np.empty(shape.size, shape.dtype)
        # After some slices or rows, the next are often asked for, and lie in the same tiles.
        decode = self._decode if is_all else self._decode_with_cache

        def fill_in(tile: Tile) -> None:
            """Copy what a tile has of the samples to its place, which no other tile shares."""
            copy_overlap(decode(tile), tile.box, samples, indices)

        busy_threads = threads if is_all else min(threads, len(uncached))
        for _ in self._each(fill_in, tiles, busy_threads, progress):
            pass
        return samples

    def decode_each(
        self, tiles: list[Tile], threads: int, progress: Progress
    ) -> Iterator[tuple[Tile, np.ndarray]]:
        """Yield each tile with its samples, in order. A few are decoded ahead of the caller."""
        return zip(tiles, self._each(self._decode, tiles, threads, progress), strict=True)

    @property
    def losses(self) -> list[Loss]:
        """Return a loss that names the damaged tiles which were read as zeros, if there are any."""
        if not self._damaged:
            return []
        damage = self._describe_damage(list(self._damaged.values()))
        return [Loss(LossKind.SAMPLES, f"{damage}; those samples are 0")]

    def tiles_holding(self, volume: int, indices: Indices) -> list[Tile]:
        """Return the tiles of a volume that hold any of the samples at these indices."""
        if not all(map(len, indices)):  # The other axes may be too long to list.
            return []
        grid_indices = map(_grid_indices, indices, self._index.shapes[volume])
        return [self._tile_at(volume, position) for position in product(*grid_indices)]

    def tiles_of(self, volume: int) -> list[Tile]:
        """Return all the tiles of a volume, in the file's order."""
        return self.tiles_holding(volume, [range(side) for side in self.shapes[volume].size])

    def _tile_at(self, volume: int, position: tuple[int, ...]) -> Tile:
        """Return the tile at this position in a volume's grid of tiles."""
        number_in_volume = int(np.ravel_multi_index(position, self._grids[volume]))
        box = box_at(position, self.shapes[volume].size, self._index.shapes[volume])
        return Tile(self._first_numbers[volume] + number_in_volume, volume, box)

    def _each(
        self, work: Callable[[Tile], R], tiles: list[Tile], threads: int, progress: Progress
    ) -> Iterator[R]:
        """Yield `work(tile)` for each tile in order, from as many threads as memory allows."""
        threads = min(threads_for_tiles(threads, self._index.shapes, self.shapes), len(tiles))
        for done, result in enumerate(map_in_order(work, tiles, threads), 1):
            progress(done / len(tiles))
            yield result

    def _decode(self, tile: Tile) -> np.ndarray:
        """Return a tile's samples, or zeros if it is damaged and that is allowed."""
        dtype = self.shapes[tile.volume].dtype
        require_memory(_DECODING_BYTES * math.prod(tile.shape))
        data = self._index.intact(tile.number)
        if data is None:
            self.check([tile])
            return np.zeros(tile.shape, dtype)
        return self._decoder.decode(data, tile.shape, dtype, "tile")

    def _decode_with_cache(self, tile: Tile) -> np.ndarray:
        """Return a tile's samples, and decode them only if they were not read lately."""
        samples = self._cache.get(tile.number)
        if samples is None:
            samples = self._decode(tile)
            self._cache.put(tile.number, samples)
        return samples

    def check(self, tiles: list[Tile]) -> None:
        """Raise an error if any of the tiles is damaged, or with `partial` only note which are.

        Calling this before any is decoded makes one error name all the damage.
        """
        damaged_tiles = [tile for tile in tiles if self._index.intact(tile.number) is None]
        if damaged_tiles and not self._partial:
            raise FormatError(
                f"{self._describe_damage(damaged_tiles)}; get another copy, or "
                "decompress --partial writes the rest"
            )
        self._damaged |= {tile.number: tile for tile in damaged_tiles}

    def _describe_damage(self, tiles: list[Tile]) -> str:
        """Return a sentence that counts these damaged tiles, and says where the first few lie."""
        count = f"{len(tiles):,} of its {len(self._index.lengths):,} tiles"
        verb = "is" if len(tiles) == 1 else "are"
        return f"{count} {verb} damaged or missing: tile {listing(map(self._describe, tiles), 4)}"

    def _describe(self, tile: Tile) -> str:
        """Return a tile's number and where it lies, in the terms of the command line's options."""
        slices, rows, columns, channels = tile.box
        _, height, width, channel_count = tile.shape
        volume_slices, _, _, volume_channels = self.shapes[tile.volume].size
        words = [f"region {columns.start},{rows.start},{width},{height}"]
        if volume_slices > 1:
            words.append(f"pages {slices.start + 1} to {slices.stop}")
        if volume_channels > channel_count:
            words.append(f"bands {channels.start + 1} to {channels.stop}")
        if len(self.shapes) > 1:
            words.append(f"picture {tile.volume + 1}")
        return f"{tile.number + 1} ({' of '.join(words)})"


def copy_overlap(piece: np.ndarray, box: Box, samples: np.ndarray, indices: Indices) -> None:
    """Copy what `piece`, which lies at `box` in a volume, has of the `samples` at `indices`."""
    destination = []
    scattered = {}  # By axis, the indices into the piece that are not side by side.
    for axis, (side, axis_indices) in enumerate(zip(box, indices, strict=True)):
        first = bisect_left(axis_indices, side.start)
        stop = bisect_left(axis_indices, side.stop)
        if first == stop:
            return
        destination.append(slice(first, stop))
        lowest = axis_indices[first]
        highest = axis_indices[stop - 1]
        span = slice(lowest - side.start, highest + 1 - side.start)
        piece = piece[(*repeat(slice(None), axis), span)]
        if piece.shape[axis] > stop - first:
            scattered[axis] = np.subtract(axis_indices[first:stop], lowest)
    for axis, offsets in scattered.items():
        piece = piece.take(offsets, axis)
    samples[tuple(destination)] = piece


def _grid_indices(indices: range | np.ndarray, side: int) -> list[int]:
    """Return the places along one axis of the tiles of this side that hold some rising indices."""
    places = []
    position = 0
    while position < len(indices):
        place = int(indices[position]) // side
        places.append(place)
        position = bisect_left(indices, (place + 1) * side, position)
    return places
