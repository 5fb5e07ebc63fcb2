"""Cutting volumes into tiles, coding those on all threads, and checking each by decoding it."""

import math
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.tiles import MOST_SAMPLES, Box, Tiles, boxes_of, grid_of
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.errors import TargetError
from bayesinr.image.form import Shape4
from bayesinr.image.metrics import Errors, Tally
from bayesinr.io.labels import with_labels_exact
from bayesinr.io.layout import Samples, Shape, blocks_of, shape_of
from bayesinr.pipeline.untiling import thread_count
from bayesinr.progress import Progress
from bayesinr.runtime.blobs import HELD_BYTES, Spool
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.workers import map_in_order

# The network starts each tile from the prior, and its edges have no neighbours. So smaller tiles
# cost bytes, and larger ones make a region slower to read.
_SIDE, _GREY_SIDE = 320, 512
_SMALL_SIDE = 768  # For a picture of up to four such tiles, which is quick to read whole.
_FLAT_PLANES, _SHALLOW_PLANES, _MOST_CHANNELS = 4, 16, 32
_TILE_BYTES = 2**24  # Of a small volume's tiles. A large one's have a quarter, to save memory.


class Packed(NamedTuple):
    tiles: Tiles
    errors: Errors
    uses_prior: bool
    has_labels: bool  # Whether the bound left any channel exact because it holds labels.


def _even(size: int, most: int) -> int:
    """The length of each of the fewest parts of at most `most`."""
    return -(-size // -(-size // most))


def tile_shape(shape: Shape, period: int) -> Shape4:
    slices, height, width, channels = (max(x, 1) for x in shape.size)
    side = _GREY_SIDE if (planes := slices * channels) == 1 else _SIDE
    if planes <= _FLAT_PLANES and height * width <= 4 * _SMALL_SIDE**2:
        side = _SMALL_SIDE
    # A thin picture's tiles are longer, and so are a shallow stack's.
    rows, across = _even(height, max(side, side**2 // width)), max(side, side**2 // height)
    columns = _even(width, across * (1 + (_FLAT_PLANES < planes <= _SHALLOW_PLANES)))
    own = _even(channels, _MOST_CHANNELS)
    room = _TILE_BYTES // (1 + 3 * (shape.nbytes > 2 * HELD_BYTES)) // max(shape.dtype.itemsize, 2)
    band = rows * width * channels * shape.dtype.itemsize
    most = min(room // (rows * columns * own), HELD_BYTES // band)
    period = period if period <= most else 1
    return (
        min(period * _even(-(-slices // period), max(most // period, 1)), slices),
        rows,
        columns,
        own,
    )


class _Tile(NamedTuple):
    volume: int
    box: Box
    samples: np.ndarray


class _Coded(NamedTuple):
    volume: int
    data: bytes
    tally: Tally


def _cut(number: int, samples: Samples, tile: Shape4) -> Iterator[_Tile]:
    shape = shape_of(samples.values)
    for slices, rows in blocks_of(shape, *tile[:2]):
        block = samples.values[slices, rows]
        for box in boxes_of(shape_of(block).size, tile):
            own = block[box].astype(shape.dtype, "C")
            yield _Tile(number, (slices, slice(0), *box[2:]), own)


class _Packer:
    def __init__(self, volumes: list[Samples], bound: Bound, encoder: SampleEncoder) -> None:
        self.volumes, self.bound, self.encoder = volumes, bound, encoder
        self.shapes = [tile_shape(shape_of(x.values), x.period) for x in volumes]

    def is_alone(self, number: int) -> bool:
        return (
            math.prod(grid_of(shape_of(self.volumes[number].values).size, self.shapes[number])) <= 1
        )

    def _checked(self, tile: _Tile, data: bytes) -> _Coded:
        own = tile.samples
        decoded = self.encoder.decoder().decode(data, own.shape, own.dtype, "tile")
        bound, tally = self._bound_of(tile), Tally()
        tally.add((tile.volume, tile.box[0].start), own, decoded, bound.exact, bound.keys)
        if tally.largest > bound.error or (not bound.error and own.tobytes() != decoded.tobytes()):
            raise TargetError("the file fails its check against the source; please report this")
        return _Coded(tile.volume, data, tally)

    def _bound_of(self, tile: _Tile) -> Bound:
        volume = self.volumes[tile.volume]
        return self.bound._replace(exact=volume.exact, keys=volume.keys).of_channels(tile.box[3])

    def code(self, tile: _Tile) -> _Coded:
        period, rival = (
            self.volumes[tile.volume].period,
            math.inf if self.is_alone(tile.volume) else 0,
        )
        data = self.encoder.encode(tile.samples, self._bound_of(tile), period=period, rival=rival)
        return self._checked(tile, data)

    def smaller(self, number: int, tiles: Iterator[_Coded]) -> Iterator[_Coded]:
        """The volume as one tile, if it is small and repeats itself further than tiles reach."""
        shape = shape_of((volume := self.volumes[number]).values)
        if self.is_alone(number) or shape.nbytes > min(HELD_BYTES, MOST_SAMPLES):
            return tiles
        made, whole = [*tiles], volume.values[:, :].astype(shape.dtype, copy=False)
        size = sum(len(x.data) + 6 for x in made)
        if not (data := self.encoder.encode_untiled(whole, size)):
            return iter(made)
        self.shapes[number] = shape.size
        return iter(
            [self._checked(_Tile(number, tuple(slice(0, x) for x in shape.size), whole), data)]
        )


def pack_volumes(
    volumes: list[Samples],
    bound: Bound,
    encoder: SampleEncoder,
    machine: Machine,
    progress: Progress,
) -> Packed:
    exact_channels = [{*volume.exact} for volume in volumes]
    if bound.error:
        volumes = [with_labels_exact(volume) for volume in volumes]
    has_labels = exact_channels != [{*volume.exact} for volume in volumes]
    packer, shapes = _Packer(volumes, bound, encoder), [shape_of(x.values) for x in volumes]
    cut = [*packer.shapes]
    total = sum(
        math.prod(grid_of(x.size, own)) for x, own in zip(shapes, cut, strict=True) if x.nbytes
    )
    threads = min(
        thread_count(machine.threads, math.prod(own), x.dtype.itemsize)
        for x, own in zip(shapes, cut, strict=True)
    )

    def coded() -> Iterator[_Coded]:
        tiles = (x for n, own in enumerate(volumes) for x in _cut(n, own, cut[n]))
        for done, result in enumerate(map_in_order(packer.code, tiles, min(threads, total)), 1):
            progress(done / total)
            yield result

    file = Spool(sum(x.nbytes for x in shapes), machine.spool_folder)
    lengths, checksums, tally, uses_prior = [], [], Tally(), False
    for number, own in groupby(coded(), lambda x: x.volume):
        for _, data, more in packer.smaller(number, own):
            file.append(data)
            lengths.append(len(data))
            checksums.append(zlib.crc32(data))
            tally.merge(more)
            uses_prior |= encoder.needs_prior(data)
    tiles = Tiles(packer.shapes, lengths, checksums, file.done())
    return Packed(tiles, tally.errors(), uses_prior, has_labels)
