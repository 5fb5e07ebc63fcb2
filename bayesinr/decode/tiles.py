"""Decoding the tiles of exact samples: all of them, or only those that hold the samples wanted.

A *volume* is an array of (slices, rows, columns, channels), and a file has one or more. Each is cut
along all four axes into *tiles*, which are coded apart and have a checksum each.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.tiles import MOST_SAMPLES, Box, Tiles, box_at, grid_of
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.decode.cache import ArrayCache
from bayesinr.errors import FormatError, damaged
from bayesinr.image.form import Shape4
from bayesinr.io.layout import Shape, Volume
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.blobs import HELD_BYTES, Spool
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.workers import map_in_order

_CACHE_BYTES = 2**28
_CACHE_TILES = 1024
_DECODING_BYTES = 12  # The memory that decoding takes for each sample of a tile.
_WORKING_RATIO = 12  # A thread works in this many times the bytes of its tile.
_WORKING_BYTES = 5 * 2**27  # All threads together work in at most this many bytes.

Indices = Sequence[range | np.ndarray]  # For each axis of a volume, some indices in rising order.


class _Tile(NamedTuple):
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
        self._damaged: dict[int, _Tile] = {}
        self._cache = ArrayCache(_CACHE_BYTES, _CACHE_TILES)

    def read(
        self, volume: int, indices: Indices, threads: int, progress: Progress = no_progress
    ) -> np.ndarray:
        """Return a volume's samples at these indices, decoding only the tiles that hold them."""
        slices, rows, columns, channels = map(len, indices)
        shape = Shape((slices, rows, columns, channels), self.shapes[volume].dtype)
        require_memory(shape.nbytes)
        samples = np.empty(shape.size, shape.dtype)
        tiles = self.tiles_holding(volume, indices)
        # After some slices or rows, the next are often asked for, and lie in the same tiles.
        decode = self._decode if shape == self.shapes[volume] else self._decode_with_cache
        for tile, tile_samples in self._decode_each(tiles, decode, threads, progress):
            _copy_overlap(tile_samples, tile.box, samples, indices)
        return samples

    def read_all(self, threads: int, folder: Path | None, progress: Progress) -> list[Volume]:
        """Return every volume: as arrays, or in a temporary file in `folder` if they are large."""
        total_bytes = sum(shape.nbytes for shape in self.shapes)
        tiles = [tile for volume in range(len(self.shapes)) for tile in self._tiles_of(volume)]
        decoded_tiles = self._decode_each(tiles, self._decode, threads, progress)
        if total_bytes <= HELD_BYTES:
            arrays = [np.empty(shape.size, shape.dtype) for shape in self.shapes]
            for tile, samples in decoded_tiles:
                arrays[tile.volume][tile.box] = samples
            return list(arrays)
        spool = Spool(total_bytes, folder, total_bytes)
        starts = [0]
        for _, samples in decoded_tiles:
            spool.write(starts[-1], samples.tobytes())
            starts.append(starts[-1] + samples.nbytes)
        return [_SpooledVolume(self, volume, spool, starts) for volume in range(len(self.shapes))]

    @property
    def losses(self) -> list[Loss]:
        """Return a loss that names the damaged tiles which were read as zeros, if there are any."""
        if not self._damaged:
            return []
        damage = self._describe_damage(list(self._damaged.values()))
        return [Loss(LossKind.SAMPLES, f"{damage}; those samples are 0")]

    def tiles_holding(self, volume: int, indices: Indices) -> list[_Tile]:
        """Return the tiles of a volume that hold any of the samples at these indices."""
        grid_indices = [
            np.unique(np.asarray(axis_indices, int) // side).tolist()
            for axis_indices, side in zip(indices, self._index.shapes[volume], strict=True)
        ]
        return [self._tile_at(volume, position) for position in product(*grid_indices)]

    def _tiles_of(self, volume: int) -> list[_Tile]:
        """Return all the tiles of a volume, in the file's order."""
        grid = self._grids[volume]
        if not all(grid):  # An empty volume's other axes may be too long to list.
            return []
        return [self._tile_at(volume, position) for position in product(*map(range, grid))]

    def _tile_at(self, volume: int, position: tuple[int, ...]) -> _Tile:
        """Return the tile at this position in a volume's grid of tiles."""
        number_in_volume = int(np.ravel_multi_index(position, self._grids[volume]))
        box = box_at(position, self.shapes[volume].size, self._index.shapes[volume])
        return _Tile(self._first_numbers[volume] + number_in_volume, volume, box)

    def _decode_each(
        self,
        tiles: list[_Tile],
        decode: Callable[[_Tile], np.ndarray],
        threads: int,
        progress: Progress,
    ) -> Iterator[tuple[_Tile, np.ndarray]]:
        """Yield each tile with its samples, in order. Several are decoded at once."""
        self._check(tiles)  # This comes before the work, so that one error names all the damage.
        threads = min(threads_for_tiles(threads, self._index.shapes, self.shapes), len(tiles))
        for number, samples in enumerate(map_in_order(decode, tiles, threads)):
            yield tiles[number], samples
            progress((number + 1) / len(tiles))

    def _decode(self, tile: _Tile) -> np.ndarray:
        """Return a tile's samples, or zeros if it is damaged and that is allowed."""
        dtype = self.shapes[tile.volume].dtype
        require_memory(_DECODING_BYTES * math.prod(tile.shape))
        data = self._index.intact(tile.number)
        if data is None:
            self._check([tile])
            return np.zeros(tile.shape, dtype)
        return self._decoder.decode(data, tile.shape, dtype, "tile")

    def _decode_with_cache(self, tile: _Tile) -> np.ndarray:
        """Return a tile's samples, and decode them only if they were not read lately."""
        samples = self._cache.get(tile.number)
        if samples is None:
            samples = self._decode(tile)
            self._cache.put(tile.number, samples)
        return samples

    def _check(self, tiles: list[_Tile]) -> None:
        """Raise an error if any of the tiles is damaged, or with `partial` only note which are."""
        damaged_tiles = [tile for tile in tiles if self._index.intact(tile.number) is None]
        if damaged_tiles and not self._partial:
            raise FormatError(
                f"{self._describe_damage(damaged_tiles)}; get another copy, or "
                "decompress --partial writes the rest"
            )
        self._damaged |= {tile.number: tile for tile in damaged_tiles}

    def _describe_damage(self, tiles: list[_Tile]) -> str:
        """Return a sentence that counts these damaged tiles, and says where the first few lie."""
        count = f"{len(tiles):,} of its {len(self._index.lengths):,} tiles"
        verb = "is" if len(tiles) == 1 else "are"
        return f"{count} {verb} damaged or missing: tile {listing(map(self._describe, tiles), 4)}"

    def _describe(self, tile: _Tile) -> str:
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


class _SpooledVolume:
    """A volume whose decoded tiles lie in a temporary file, one after another."""

    def __init__(self, reader: TileReader, volume: int, spool: Spool, starts: list[int]) -> None:
        """Describe one of the reader's volumes. `starts` has each tile's offset in `spool`."""
        self.shape, self.dtype = reader.shapes[volume]
        self._reader = reader
        self._volume = volume
        self._spool = spool
        self._starts = starts

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        slice_count, row_count, column_count, channel_count = self.shape
        slices = range(slice_count)[block[0]]
        indices = slices, range(row_count)[block[1]], range(column_count), range(channel_count)
        samples = np.empty([len(axis_indices) for axis_indices in indices], self.dtype)
        for tile in self._reader.tiles_holding(self._volume, indices):
            # Only the wanted slices of the tile are read.
            first = max(tile.box[0].start, slices.start)
            stop = min(tile.box[0].stop, slices.stop)
            slice_bytes = math.prod(tile.shape[1:]) * self.dtype.itemsize
            offset = self._starts[tile.number] + (first - tile.box[0].start) * slice_bytes
            data = self._spool.read(offset, (stop - first) * slice_bytes)
            piece = np.frombuffer(data, self.dtype).reshape(-1, *tile.shape[1:])
            _copy_overlap(piece, (slice(first, stop), *tile.box[1:]), samples, indices)
        return samples


def _copy_overlap(piece: np.ndarray, box: Box, samples: np.ndarray, indices: Indices) -> None:
    """Copy what `piece`, which lies at `box` in a volume, has of the `samples` at `indices`."""
    destination = []
    for axis, side in enumerate(box):
        wanted = np.asarray(indices[axis])
        first, stop = np.searchsorted(wanted, (side.start, side.stop))
        destination.append(slice(first, stop))
        if stop - first < piece.shape[axis]:
            piece = piece.take(wanted[first:stop] - side.start, axis)
    samples[tuple(destination)] = piece
