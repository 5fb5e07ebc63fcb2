"""Cutting exact samples into tiles, coding those on all threads, and checking each as it is coded.

A *volume* is an array of (slices, rows, columns, channels), which may lie on disk. It is cut along
all four axes into *tiles*, so that a region can be decoded alone and memory stays bounded. A
volume's *period* is the number of slices in turn that are the channels of one moment or depth.

A *bound* is the most that coding may move a sample. It leaves alone a volume's `exact` channels,
such as alpha, its `keys`, which are no-data values, and any channel of *labels*, whose numbers name
classes and measure nothing.
"""

import math
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.envelope import USUAL_VERSION
from bayesinr.bitstream.tiles import MOST_SAMPLES, Tiles, boxes_of, grid_of
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.decode.tiles import threads_for_tiles
from bayesinr.encode.self_check import check_tile
from bayesinr.encode.tile_shapes import tile_shape
from bayesinr.image.form import Shape4
from bayesinr.image.metrics import Errors, Tally
from bayesinr.io.labels import with_labels_exact
from bayesinr.io.layout import Samples, Shape, blocks_of, shape_of
from bayesinr.io.noise import lacks_noise, with_noise_bound
from bayesinr.progress import Progress
from bayesinr.runtime.blobs import HELD_BYTES, Spool
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.memory import expect_large_buffers
from bayesinr.runtime.workers import map_in_order
from bayesinr.sensor import NoiseBound

_INDEX_BYTES = 6  # About what a tile takes in the file's index.


class CodedTiles(NamedTuple):
    """The tiles of all a source's volumes, and what was learnt in coding them."""

    tiles: Tiles
    errors: Errors
    needs_prior: bool  # Whether decoding any tile needs the encoder's prior.
    format_version: int  # The oldest whose readers can decode every tile.
    has_labels: bool  # Whether the bound left any channel exact because it holds labels.
    noise_bounds: tuple[NoiseBound, ...]  # Each volume's, under a bound in units of noise.
    has_unmeasured_noise: bool  # Whether a channel stayed exact as it has no measurable noise.


class _Tile(NamedTuple):
    """A tile's samples, and all that its encoder and its check are told of them."""

    volume: int
    first_slice: int
    samples: np.ndarray
    bound: Bound
    period: int
    is_whole_volume: bool
    is_opaque: bool


class _CodedTile(NamedTuple):
    """A tile's bytes, and the errors of their decoded samples."""

    volume: int
    data: bytes
    tally: Tally


def code_volumes(
    volumes: list[Samples],
    bound: Bound,
    encoder: SampleEncoder,
    machine: Machine,
    progress: Progress,
) -> CodedTiles:
    """Return the volumes as checked tiles within the bound. Large results are kept on disk."""
    exact_channels = [set(volume.exact) for volume in volumes]
    if not bound.is_lossless:
        volumes = [with_labels_exact(volume) for volume in volumes]
    has_labels = exact_channels != [set(volume.exact) for volume in volumes]
    has_unmeasured_noise = False
    if bound.noise:
        with_noise = [with_noise_bound(volume, bound.noise) for volume in volumes]
        has_unmeasured_noise = any(map(lacks_noise, volumes, with_noise))
        volumes = with_noise
    noise_bounds = tuple(volume.noise for volume in volumes if volume.noise)

    tile_shapes = [tile_shape(volume) for volume in volumes]
    stream = _code_tiles(volumes, list(tile_shapes), bound, encoder, machine.threads, progress)
    spool = Spool(sum(shape_of(volume.values).nbytes for volume in volumes), machine.spool_folder)
    lengths = []
    checksums = []
    tally = Tally()
    needs_prior = False
    version = USUAL_VERSION
    for number, group in groupby(stream, lambda tile: tile.volume):
        coded_tiles: Iterable[_CodedTile] = group
        shape = shape_of(volumes[number].values)
        is_small = shape.nbytes <= min(HELD_BYTES, MOST_SAMPLES)
        if is_small and _tile_count(shape, tile_shapes[number]) > 1:
            coded_tiles = list(coded_tiles)
            untiled = _code_untiled(number, volumes[number], coded_tiles, bound, encoder)
            if untiled:
                coded_tiles = [untiled]
                tile_shapes[number] = shape.size
        for tile in coded_tiles:
            spool.append(tile.data)
            lengths.append(len(tile.data))
            checksums.append(zlib.crc32(tile.data))
            tally.merge(tile.tally)
            needs_prior |= encoder.needs_prior(tile.data)
            version = max(version, encoder.format_version(tile.data))
    tiles = Tiles(tile_shapes, lengths, checksums, spool.done())
    return CodedTiles(
        tiles, tally.errors(), needs_prior, version, has_labels, noise_bounds, has_unmeasured_noise
    )


def _tile_count(shape: Shape, tile_size: Shape4) -> int:
    """Return how many tiles of this size a volume is cut into."""
    return math.prod(grid_of(shape.size, tile_size))


def _code_tiles(
    volumes: list[Samples],
    tile_shapes: list[Shape4],
    bound: Bound,
    encoder: SampleEncoder,
    threads: int,
    progress: Progress,
) -> Iterator[_CodedTile]:
    """Yield the coded tiles of all the volumes in order. Only a few are in memory at once."""

    def code(tile: _Tile) -> _CodedTile:
        """Code and check a tile. Only a volume's sole tile is worth the slowest methods."""
        # The encoder takes extra time where that may bring the tile below `rival` bytes.
        rival = math.inf if tile.is_whole_volume else 0
        if tile.is_opaque:
            data = encoder.encode_opaque(tile.samples)
        else:
            data = encoder.encode(tile.samples, tile.bound, period=tile.period, rival=rival)
        start = tile.volume, tile.first_slice
        tally = check_tile(data, tile.samples, tile.bound, encoder.decoder(), start)
        return _CodedTile(tile.volume, data, tally)

    shapes = [shape_of(volume.values) for volume in volumes]
    total = sum(map(_tile_count, shapes, tile_shapes))
    threads = min(threads_for_tiles(threads, tile_shapes, shapes), total)
    tiles = (
        tile
        for number, volume in enumerate(volumes)
        for tile in _cut(number, volume, tile_shapes[number], bound)
    )
    expect_large_buffers()
    for done, coded_tile in enumerate(map_in_order(code, tiles, threads), 1):
        progress(done / total)
        yield coded_tile


def _cut(number: int, volume: Samples, tile_size: Shape4, bound: Bound) -> Iterator[_Tile]:
    """Yield the tiles of the volume with this number, reading it a block of tiles at a time."""
    shape = shape_of(volume.values)
    is_one_tile = _tile_count(shape, tile_size) <= 1
    volume_bound = _bound_of(volume, bound)
    for slices, rows in blocks_of(shape, tile_size[0], tile_size[1]):
        block = volume.values[slices, rows]
        for box in boxes_of(shape_of(block).size, tile_size):
            yield _Tile(
                volume=number,
                first_slice=slices.start,
                samples=block[box].astype(shape.dtype, "C"),
                bound=volume_bound.of_channels(box[3]).from_slice(slices.start),
                period=volume.period,
                is_whole_volume=is_one_tile,
                is_opaque=volume.is_opaque,
            )


def _code_untiled(
    number: int, volume: Samples, tiles: list[_CodedTile], bound: Bound, encoder: SampleEncoder
) -> _CodedTile | None:
    """Return a volume as one tile, if it repeats itself so far off that this beats its `tiles`."""
    shape = shape_of(volume.values)
    samples = volume.values[:, :].astype(shape.dtype, copy=False)
    data = encoder.encode_untiled(samples, sum(len(tile.data) + _INDEX_BYTES for tile in tiles))
    if not data:
        return None
    volume_bound = _bound_of(volume, bound).of_channels(slice(0, shape.size[3]))
    tally = check_tile(data, samples, volume_bound, encoder.decoder(), (number, 0))
    return _CodedTile(number, data, tally)


def _bound_of(volume: Samples, bound: Bound) -> Bound:
    """Return the bound with the channels and the values of a volume that it must leave alone.

    Where readers multiply the values, the bound holds both before and after that.
    """
    error = bound.error / abs(volume.gain) if abs(volume.gain) > 1 else bound.error
    return bound._replace(
        error=error,
        exact=volume.exact,
        keys=volume.keys,
        noise=volume.noise,
        saturation=volume.saturation,
    )
