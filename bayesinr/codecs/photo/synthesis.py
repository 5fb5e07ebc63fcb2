"""From the finest level to pixels, a tile at a time. Nothing here steers the range coder.

Tiles overlap by the networks' reach, so that their size changes no result.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bayesinr.codecs.photo.arithmetic import UNIT, activation
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import (
    CHANGE_SCALE,
    FEATURES,
    LEARNED_FEATURES,
    NEIGHBOURS,
    WINDOW,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.pooling import box_sums
from bayesinr.codecs.photo.step_map import ratio_of
from bayesinr.image.picture import Picture
from bayesinr.image.planes import paint
from bayesinr.inr.drawing import Siren
from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import FLOAT, LANES, Array, Int, Lanes, aligned_zeros, padded, steps
from bayesinr.runtime.threads import Threads

TILE_PLACES = 128  # A side, at most.
BORDER = 2  # The pixels around a tile that its filters read.
_PIECE_PIXELS = 2048  # So that a piece's features stay in the cache.
_NEIGHBOURS = np.array(NEIGHBOURS)

Window = tuple[range, range]


class Piece(NamedTuple):
    """Some rows of a tile. They are padded to whole vectors, with values that mean nothing."""

    rows: slice  # Of the tile's own.
    base: np.ndarray  # (3, rows, columns): the SIREN's output is added to this. In steps.
    ratios: np.ndarray  # (rows, columns): the local steps, which that output counts in.
    features: np.ndarray  # (FEATURES, rows * columns)


@vector_kernel
def _features(
    planes: Array,
    neighbours: Array,
    learned: Array,
    learned_scale: Lanes,
    top: Int,
    left: Int,
    to_colour: Lanes,
    out: Array,
) -> None:
    """The base and then the features. `top` and `left` count in `learned`'s pixels.

    After its colours, `planes` has the local steps and their inverses.
    """
    _, rows, columns = out.shape
    local = 3 + LEARNED_FEATURES
    for row in steps(rows):
        y = top + row
        for column in steps(columns):
            x = (left + column).at_most(2 * learned.shape[1] - 1)
            for channel in range(local):
                at = y >> 1, x >> 1, 2 * (y & 1) + (x & 1) + 4 * channel
                out.write((channel, row, column), learned.read(at, FLOAT))
        for number in steps(local):
            for x in steps(columns, LANES):
                out[number, row, x] *= learned_scale
        y, first = y + BORDER, left + BORDER
        for number in steps(neighbours.shape[0]):
            colour, down, right = (neighbours.integer(number, n) for n in range(3))
            for x in steps(columns, LANES):
                gap = planes[colour, y + down, first + x + right] - planes[colour, y, first + x]
                gap *= planes[4, y, first + x]
                # Keep small differences, which may be ringing, and flatten edges.
                out[local + number, row, x] = gap * gap.times_plus(gap * 0.25, 1).inverse_root()
        for colour in steps(3):
            for x in steps(columns, LANES):
                own, scale = planes[colour, y, first + x], planes[3, y, first + x] * CHANGE_SCALE
                out[colour, row, x] = out[colour, row, x].times_plus(scale, own)
                out[colour + FEATURES, row, x] = own * to_colour


def tile_windows(level: Level) -> list[Window]:
    """The places of each tile."""
    counts = [-(-length // TILE_PLACES) for length in level.grid]
    rows, columns = (
        [range(n * length // count, (n + 1) * length // count) for n in range(count)]
        for length, count in zip(level.grid, counts, strict=True)
    )
    return list(itertools.product(rows, columns))


class Tile:
    """The synthesis network, run over a window and as far around it as it reads."""

    def __init__(self, level: Level, own: Window, *, taped: bool = False) -> None:
        networks, reach = level.networks, len(level.networks.blocks) + 1
        self.level = level
        self.region = rows, columns = tuple(
            slice(max(x.start - reach, 0), min(x.stop + reach, length))
            for x, length in zip(own, level.grid, strict=True)
        )
        self.pixels = tuple(
            slice(2 * x.start, min(2 * x.stop, length))
            for x, length in zip(own, level.size, strict=True)
        )
        self.size = tuple(x.stop - x.start for x in self.pixels)
        self.top, self.left = 2 * (own[0].start - rows.start), 2 * (own[1].start - columns.start)
        self.grid = grid = Grid(rows.stop - rows.start, columns.stop - columns.start)
        self.places, self.near = places, near = grid.positions(), grid.offsets(WINDOW)
        self.gates = [block.new_gates(len(places) * taped) for block in networks.blocks]

        self.planes = level.picture(
            *(range(2 * x.start - BORDER, 2 * x.stop + BORDER) for x in self.region)
        )
        self.detail = self.planes[2:-2, 2:-2] - box_sums(self.planes[1:-1, 1:-1]) / 9
        self.ratios = np.ones((1, 1, 1), np.float32)
        if level.canvas.map.cells.any():
            self.ratios = ratio_of(level.grid.view(level.shifts)[rows, columns])
            self.ratios = self.ratios.repeat(2, 0).repeat(2, 1)
            self.detail /= self.ratios
        bordered = np.zeros((2 * grid.rows + 2, 2 * grid.columns + 2, 3), np.float32)
        np.divide(self.detail, np.sqrt(np.abs(self.detail) + 1), out=bordered[1:-1, 1:-1])
        x, spare = aligned_zeros((2, grid.size, networks.stem.width), networks.stem.weights.dtype)
        grid.view(spare)[:] = level.grid.view(level.state)[rows, columns]
        if networks.network.integer_synthesis:
            bordered = activation(bordered * UNIT).astype(np.int16)
        else:
            spare *= 1 / UNIT
        patches = sliding_window_view(bordered.reshape(len(bordered), -1), (4, 12))[::2, ::6]
        networks.stem(spare, places, extra=patches.copy().reshape(-1, 48), into=x, at=places)
        for block, gates in zip(networks.blocks, self.gates, strict=True):
            block(x, places, near=near, add_to=x, into=spare, at=places, record=gates)
            x, spare = spare, x
        self._last, learned = x, np.empty((len(places), networks.head.width), np.float32)
        self.learned = networks.head(x, places, into=learned).reshape(*grid, -1)

    @property
    def last_activations(self) -> np.ndarray:
        """What the head reads, in floats."""
        return self._last * np.float32(1 / self.level.networks.synthesis_unit)

    def pieces(self) -> Iterator[Piece]:
        (height, width), (rows, columns, _) = self.size, self.planes.shape
        planar = np.ones((5, rows, columns + LANES), np.float32)
        planar[:3, :, :columns] = self.planes.transpose(2, 0, 1)
        inside = planar[3:, BORDER:-BORDER, BORDER:]
        inside[..., : columns - 2 * BORDER] = self.ratios[..., 0]
        np.reciprocal(inside[0], out=inside[1])
        count = max(_PIECE_PIXELS // padded(width), 1) | 1  # Even strides collide in the cache.
        for start in range(0, height, count):
            out = np.empty((3 + FEATURES, min(count, height - start), padded(width)), np.float32)
            corner, to_colour = (self.top + start, self.left), self.level.canvas.step / 128
            learned = self.learned, 1 / self.level.networks.synthesis_unit
            _features(planar, _NEIGHBOURS, *learned, *corner, to_colour, out)
            ratios = inside[0, self.top + start :, self.left :][: out.shape[1], : out.shape[2]]
            yield Piece(slice(start, start + count), out[:3], ratios, out[3:].reshape(FEATURES, -1))

    def drawn(self, siren: Siren) -> np.ndarray:
        """Its own pixels, as (3, rows, columns) in levels."""
        planes = np.concatenate([finish(piece, siren) for piece in self.pieces()], 1)
        return planes[..., : self.size[1]] * self.level.canvas.step


def finish(piece: Piece, siren: Siren) -> np.ndarray:
    return piece.base + piece.ratios * siren(piece.features).reshape(piece.base.shape)


def reconstruct_pixels(
    level: Level,
    siren: Siren,
    like: Picture,
    threads: Threads,
    noise: Callable[[Tile], np.ndarray] | None = None,
) -> np.ndarray:
    """Samples with the channels and the depth of `like`. `noise` is added to the luma."""
    pixels = np.empty((*level.size, like.pixels.shape[2]), like.pixels.dtype)

    def draw_tile(window: Window) -> None:
        tile = Tile(level, window)
        with np.errstate(all="ignore"):
            planes = tile.drawn(siren)
            if noise:
                planes[0] += noise(tile)
            paint(pixels[tile.pixels], planes, like, level.canvas.colour)

    threads.map(draw_tile, tile_windows(level))
    return pixels


def reconstruct_planes(level: Level, siren: Siren, threads: Threads) -> np.ndarray:
    """(height, width, 3) in levels."""
    planes = np.empty((*level.size, 3), np.float32)

    def draw_tile(window: Window) -> None:
        tile = Tile(level, window)
        planes[tile.pixels] = tile.drawn(siren).transpose(1, 2, 0)

    threads.map(draw_tile, tile_windows(level))
    return planes
