"""Decoded volumes that are too large to hold, for joining a source file from its samples.

A *volume* is an array of (slices, rows, columns, channels), and a *slab* is all its tiles that hold
the same slices. To *join* a source file is to write it again from its samples and its other bytes.
A join mostly reads a stack from its first slice to its last. So where a slab can be held, the stack
is *streamed*: other threads decode the next tiles while the join writes this slab. Any other volume
is first decoded into a *spool*, which is a temporary file unless it is small.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import groupby
from pathlib import Path

import numpy as np

from bayesinr.decode.tiles import Tile, TileReader, copy_overlap
from bayesinr.io.layout import Shape, Volume, ranges_in
from bayesinr.progress import Progress, no_progress, within
from bayesinr.runtime.blobs import HELD_BYTES, Spool

DecodedTile = tuple[Tile, np.ndarray]


def all_volumes(
    reader: TileReader, threads: int, folder: Path | None, progress: Progress
) -> list[Volume]:
    """Return every volume of a file. A temporary file that they need goes in `folder`.

    Any damaged tile is found before this returns. The largest volume may be decoded only as it is
    read, and `progress` is then told of that.
    """
    numbers = range(len(reader.shapes))
    tiles = [tile for number in numbers for tile in reader.tiles_of(number)]
    reader.check(tiles)
    total_bytes = sum(shape.nbytes for shape in reader.shapes)
    if total_bytes <= HELD_BYTES:
        arrays = [np.empty(shape.size, shape.dtype) for shape in reader.shapes]
        for tile, samples in reader.decode_each(tiles, threads, progress):
            arrays[tile.volume][tile.box] = samples
        return list(arrays)

    largest = max(numbers, key=lambda number: reader.shapes[number].nbytes)
    if _slab_bytes(reader, largest) > HELD_BYTES:
        spool = _TileSpool(reader, tiles, threads, folder, progress)
        return [_SpooledVolume(reader, number, spool) for number in numbers]

    spooled_share = 1 - reader.shapes[largest].nbytes / total_bytes
    other_tiles = [tile for tile in tiles if tile.volume != largest]
    spool = _TileSpool(reader, other_tiles, threads, folder, within(progress, 0, spooled_share))
    volumes: list[Volume] = [_SpooledVolume(reader, number, spool) for number in numbers]
    streamed_tiles = reader.tiles_of(largest)
    stream = reader.decode_each(streamed_tiles, threads, within(progress, spooled_share, 1))

    def spool_largest() -> Volume:
        """Decode the largest volume again, for a join that goes back to earlier slices."""
        second_spool = _TileSpool(reader, streamed_tiles, threads, folder, no_progress)
        return _SpooledVolume(reader, largest, second_spool)

    volumes[largest] = _StreamedVolume(reader.shapes[largest], stream, spool_largest)
    return volumes


def _slab_bytes(reader: TileReader, volume: int) -> int:
    """Return the bytes of the samples of a volume's first slab. The volume must not be empty."""
    shape = reader.shapes[volume]
    slab_slices = reader.tiles_of(volume)[0].shape[0]
    return shape.nbytes // shape.size[0] * slab_slices


class _TileSpool:
    """Some decoded tiles, which lie one after another in a temporary file if they are large."""

    def __init__(
        self,
        reader: TileReader,
        tiles: list[Tile],
        threads: int,
        folder: Path | None,
        progress: Progress,
    ) -> None:
        """Decode the tiles."""
        self._shapes = reader.shapes
        total_bytes = sum(tile.shape[0] * self._slice_bytes(tile) for tile in tiles)
        self._spool = Spool(expected=total_bytes, folder=folder, length=total_bytes)
        self._starts = dict[int, int]()  # By a tile's number.
        start = 0
        for tile, samples in reader.decode_each(tiles, threads, progress):
            self._starts[tile.number] = start
            self._spool.write(start, np.ascontiguousarray(samples).data)
            start += samples.nbytes

    def read(self, tile: Tile, slices: range) -> DecodedTile:
        """Return the part of a tile that is among these slices of its volume, and its samples."""
        first = max(tile.box[0].start, slices.start)
        stop = min(tile.box[0].stop, slices.stop)
        slice_bytes = self._slice_bytes(tile)
        offset = self._starts[tile.number] + (first - tile.box[0].start) * slice_bytes
        data = self._spool.read(offset, (stop - first) * slice_bytes)
        part = tile._replace(box=(slice(first, stop), *tile.box[1:]))
        return part, np.frombuffer(data, self._shapes[tile.volume].dtype).reshape(part.shape)

    def _slice_bytes(self, tile: Tile) -> int:
        """Return the bytes of one slice of a decoded tile."""
        return math.prod(tile.shape[1:]) * self._shapes[tile.volume].dtype.itemsize


class _SpooledVolume:
    """A volume whose tiles have all been decoded into a spool."""

    def __init__(self, reader: TileReader, volume: int, spool: _TileSpool) -> None:
        """Describe the reader's volume of this number."""
        self.shape, self.dtype = reader.shapes[volume]
        self._reader = reader
        self._volume = volume
        self._spool = spool

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        indices = _indices_of(block, self.shape)
        samples = np.empty([len(axis_indices) for axis_indices in indices], self.dtype)
        for tile in self._reader.tiles_holding(self._volume, indices):
            part, part_samples = self._spool.read(tile, indices[0])
            copy_overlap(part_samples, part.box, samples, indices)
        return samples


class _StreamedVolume:
    """A volume of which only one slab is held, and which is best read in the slices' order."""

    def __init__(
        self, shape: Shape, tiles: Iterator[DecodedTile], spool_all: Callable[[], Volume]
    ) -> None:
        """Take the volume's `tiles` in the file's order.

        `spool_all` gives the same volume, and is called if a slab that has gone is asked for.
        """
        self.shape, self.dtype = shape
        self._slabs = groupby(tiles, _slices_of)
        self._spool_all = spool_all
        self._slab_slices = slice(0, 0)  # The slab that is held. All slices before it have gone.
        self._slab: list[DecodedTile] = []

    @cached_property
    def _spooled(self) -> Volume:
        """Return the volume decoded again, in a form that can be read in any order."""
        return self._spool_all()

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        indices = _indices_of(block, self.shape)
        slices = indices[0]
        if slices.start < self._slab_slices.start:
            return self._spooled[block]
        samples = np.empty([len(axis_indices) for axis_indices in indices], self.dtype)
        while True:  # Each turn copies the held slab's part of the block, and takes the next slab.
            if slices.start < self._slab_slices.stop:
                for tile, tile_samples in self._slab:
                    copy_overlap(tile_samples, tile.box, samples, indices)
            if slices.stop <= self._slab_slices.stop:
                return samples
            self._take_next_slab()

    def _take_next_slab(self) -> None:
        """Hold the next slab in place of this one."""
        # A stream that fails cannot go on. So until the slab is whole, every slice counts as gone.
        self._slab_slices = slice(self.shape[0], self.shape[0])
        self._slab.clear()  # This makes room for the next one.
        slab_slices, slab = next(self._slabs)
        self._slab.extend(slab)
        self._slab_slices = slab_slices


def _slices_of(decoded: DecodedTile) -> slice:
    """Return the slices that a decoded tile holds, which all the tiles of a slab share."""
    tile, _ = decoded
    return tile.box[0]


def _indices_of(block: tuple[slice, slice], shape: tuple[int, ...]) -> tuple[range, ...]:
    """Return the slices, rows, columns and channels that a block covers in a volume."""
    return *ranges_in(block, shape), range(shape[2]), range(shape[3])
