"""Decoding a file's tiles: all of them, or only those that hold some samples."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.tiles import MOST_SAMPLES, Box, Tiles, box_at, grid_of
from bayesinr.codecs.decoder import SampleDecoder
from bayesinr.errors import FormatError, damaged
from bayesinr.io.layout import Shape, Volume
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.blobs import HELD_BYTES, Spool
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.workers import map_in_order

_CACHE_BYTES = 2**28
_DECODING_BYTES = 24  # Of memory, for each sample of a tile.

Indices = Sequence[range | np.ndarray]  # For each axis of a volume, in rising order.

_WORKING_SHARE, _WORKING_BYTES = 12, 5 * 2**27  # Times a tile's bytes, and for all threads.


def thread_count(threads: int, tile_samples: int, itemsize: int) -> int:
    """As many as fit in a bounded memory."""
    working = _WORKING_SHARE * tile_samples * max(itemsize, 2)
    return max(min(threads, _WORKING_BYTES // max(working, 1)), 1)


class _Place(NamedTuple):
    number: int  # In the file.
    volume: int
    box: Box

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(x.stop - x.start for x in self.box)


class TileReader:
    """With `partial`, a damaged tile is read as zeros, and `losses` names it."""

    def __init__(
        self, tiles: Tiles, shapes: list[Shape], decoder: SampleDecoder, partial: bool
    ) -> None:
        self.tiles, self.shapes, self.decoder, self.partial = tiles, shapes, decoder, partial
        if len(shapes) != len(tiles.shapes) or any(
            math.prod(x) > MOST_SAMPLES for x in tiles.shapes
        ):
            raise damaged("its tiles do not fit its samples")
        self._grids = [grid_of(x.size, own) for x, own in zip(shapes, tiles.shapes, strict=True)]
        self._firsts = [*accumulate(map(math.prod, self._grids), initial=0)]
        if self._firsts[-1] != len(tiles.lengths):
            raise damaged("its tiles do not fit its samples")
        if len(tiles.data) > tiles.starts[-1] and not partial:
            raise damaged("it has bytes left over")
        self._damaged, self._lock = dict[int, _Place](), threading.Lock()
        self._cache = OrderedDict[int, np.ndarray]()

    def places(self, volume: int, indices: Indices | None = None) -> Iterator[_Place]:
        grid, size, tile = self._grids[volume], self.shapes[volume].size, self.tiles.shapes[volume]
        steps: Sequence[Any] = [*map(range, grid)] if all(grid) else [()]
        if indices:
            steps = [
                np.unique(np.asarray(x, int) // side).tolist()
                for x, side in zip(indices, tile, strict=True)
            ]
        for place in product(*steps):
            number = self._firsts[volume] + int(np.ravel_multi_index(place, grid))
            yield _Place(number, volume, box_at(place, size, tile))

    def _every(self) -> list[_Place]:
        return [x for volume in range(len(self.shapes)) for x in self.places(volume)]

    def _named(self, places: Sequence[_Place]) -> str:
        def name(place: _Place) -> str:
            (slices, rows, columns, channels), size = place.box, self.shapes[place.volume].size
            words = [f"region {columns.start},{rows.start},{place.shape[2]},{place.shape[1]}"]
            words += [f"pages {slices.start + 1} to {slices.stop}"] * (size[0] > 1)
            words += [f"bands {channels.start + 1} to {channels.stop}"] * (size[3] > place.shape[3])
            words += [f"picture {place.volume + 1}"] * (len(self.shapes) > 1)
            return f"{place.number + 1} ({' of '.join(words)})"

        count = f"{len(places):,} of its {len(self.tiles.lengths):,} tiles"
        verb = "is" if len(places) == 1 else "are"
        return f"{count} {verb} damaged or missing: tile {listing(map(name, places), 4)}"

    def check(self, places: Sequence[_Place] | None = None) -> None:
        """Before the work, so that one error names them all."""
        found = [x for x in places or self._every() if self.tiles.intact(x.number) is None]
        if found and not self.partial:
            raise FormatError(
                f"{self._named(found)}; get another copy, or decompress --partial writes the rest"
            )
        self._damaged |= {x.number: x for x in found}

    @property
    def losses(self) -> list[Loss]:
        places = [*self._damaged.values()]
        return (
            [Loss(LossKind.SAMPLES, f"{self._named(places)}; those samples are 0")]
            if places
            else []
        )

    def _decoded(self, place: _Place) -> np.ndarray:
        dtype = self.shapes[place.volume].dtype
        require_memory(_DECODING_BYTES * math.prod(place.shape) / 2)
        if (data := self.tiles.intact(place.number)) is None:
            self.check([place])
            return np.zeros(place.shape, dtype)
        return self.decoder.decode(data, place.shape, dtype, "tile")

    def _cached(self, place: _Place) -> np.ndarray:
        """The next slice, or the next rows, are most often in the same tiles."""
        with self._lock:
            tile = self._cache.pop(place.number, None)
        tile = self._decoded(place) if tile is None else tile
        with self._lock:
            self._cache[place.number] = tile
            while (
                sum(x.nbytes for x in self._cache.values()) > _CACHE_BYTES
                or len(self._cache) > 1024
            ):
                self._cache.popitem(last=False)
        return tile

    def _each(
        self,
        places: list[_Place],
        decode: Callable[[_Place], np.ndarray],
        threads: int,
        progress: Progress,
    ) -> Iterator[tuple[_Place, np.ndarray]]:
        if places:
            self.check(places)
        for own, shape in zip(self.tiles.shapes, self.shapes, strict=True):
            threads = thread_count(threads, math.prod(own), shape.dtype.itemsize)
        for done, tile in enumerate(map_in_order(decode, places, min(threads, len(places)))):
            yield places[done], tile
            progress((done + 1) / len(places))

    def read(
        self, volume: int, indices: Indices, threads: int, progress: Progress = no_progress
    ) -> np.ndarray:
        shape = Shape(tuple(map(len, indices)), self.shapes[volume].dtype)  # type: ignore[arg-type]
        require_memory(shape.nbytes)
        samples, places = np.empty(*shape), [*self.places(volume, indices)]
        is_whole = shape == self.shapes[volume]
        for place, tile in self._each(
            places, self._decoded if is_whole else self._cached, threads, progress
        ):
            _copy(samples, indices, place.box, tile)
        return samples

    def volumes(self, threads: int, folder: Path | None, progress: Progress) -> list[Volume]:
        """All of them: on disk in `folder`, if they are large."""
        size = sum(shape.nbytes for shape in self.shapes)
        if size <= HELD_BYTES:
            arrays = [np.empty(*shape) for shape in self.shapes]
            for place, tile in self._each(self._every(), self._decoded, threads, progress):
                arrays[place.volume][place.box] = tile
            return [*arrays]
        file, starts = Spool(size, folder, size), [0]
        for _, tile in self._each(self._every(), self._decoded, threads, progress):
            file.write(starts[-1], tile.tobytes())
            starts.append(starts[-1] + tile.nbytes)
        return [_Spooled(self, n, file, starts) for n in range(len(self.shapes))]


def _copy(samples: np.ndarray, indices: Indices, box: Box, tile: np.ndarray) -> None:
    """Into the samples at `indices`, those of them that a tile holds."""
    parts = []
    for axis, (own, side) in enumerate(zip(indices, box, strict=True)):
        first, last = np.searchsorted(own := np.asarray(own), (side.start, side.stop))
        parts.append(slice(first, last))
        if last - first < tile.shape[axis]:
            tile = tile.take(own[first:last] - side.start, axis)
    samples[tuple(parts)] = tile


class _Spooled:
    """A volume whose decoded tiles lie in a file, one after another."""

    def __init__(self, reader: TileReader, number: int, file: Spool, starts: list[int]) -> None:
        self.reader, self.number, self.file, self.starts = reader, number, file, starts
        self.shape, self.dtype = reader.shapes[number]

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        indices = [
            range(size)[x]
            for size, x in zip(self.shape, (*block, slice(None), slice(None)), strict=True)
        ]
        samples = np.empty([*map(len, indices)], self.dtype)
        for place in self.reader.places(self.number, indices):
            slices, size = place.box[0], math.prod(place.shape[1:]) * self.dtype.itemsize
            first, last = max(slices.start, indices[0].start), min(slices.stop, indices[0].stop)
            data = self.file.read(
                self.starts[place.number] + (first - slices.start) * size, (last - first) * size
            )
            tile = np.frombuffer(data, self.dtype).reshape(-1, *place.shape[1:])
            _copy(samples, indices, (slice(first, last), *place.box[1:]), tile)
        return samples
