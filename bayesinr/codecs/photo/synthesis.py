"""Synthesis: from the decoded finest level of the wavelet pyramid to the pixels of the picture.

The inverse wavelet transform gives a rough picture, as three *planes*: luma and two chromas. Two
networks repair it:

1. The synthesis network has a *position* for each 2x2 pixels. It reads the rough picture's fine
   detail and the context model's last state. It gives each pixel a change, and learned features.
2. The SIREN reads those features and how a pixel differs from its neighbours, and adds to it.

The rough picture is counted in the file's quantiser *steps*. The networks work in local steps,
which a step map may vary, and a *ratio* is a local step over the file's.

The work is done in *tiles*, which overlap by the networks' reach, so that their size changes no
result. Nothing here steers the range coder, so it need not be the same to the bit on all machines.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import FLOAT, LANES, Array, Int, aligned_zeros, padded, steps
from bayesinr.runtime.threads import Threads

TILE_POSITIONS = 128  # The most along a tile's side. It bounds the memory that a thread takes.
BORDER = 2  # The filters read this many pixels beyond a tile's positions.
COLOUR_UNIT = 128  # The SIREN reads a pixel's own colour as its 8-bit value over this.
HEAD_CHANNELS = 3 + LEARNED_FEATURES  # The synthesis network's outputs for one pixel.
_STRIP_PIXELS = 2048  # About this many in a strip, so that its features stay in the cache.
_RATIO, _INVERSE_RATIO = 3, 4  # The planes that the features' kernel reads after the colours.
_NEIGHBOURS = np.array(NEIGHBOURS)

Window = tuple[range, range]  # The rows and the columns of the positions that a tile stands for.


class Strip(NamedTuple):
    """Some rows of a tile's pixels, ready for the SIREN.

    Each row is padded to a whole number of vectors, with values that mean nothing.
    """

    rows: slice  # Counted from the tile's first pixel.
    base: np.ndarray  # (3, rows, columns): the rough picture plus the network's change, in steps.
    ratios: np.ndarray  # (rows, columns)
    features: np.ndarray  # (FEATURES, rows * columns)

    def reconstruct(self, siren: Siren) -> np.ndarray:
        """Return the finished pixels, as (3, rows, columns) in steps."""
        return self.base + self.ratios * siren(self.features).reshape(self.base.shape)


class _StripInputs(NamedTuple):
    """What a tile's strips are made from. The kernel sees arrays as `Array`, floats as `Lanes`."""

    planes: Any  # (5, rows, columns) with a border: three colours, the ratios and their inverses.
    neighbours: Any  # A row of (colour, down, right) for each difference that is a feature.
    head_outputs: Any  # (rows, columns, outputs), at the tile's positions.
    head_scale: Any  # An output times this is a real number.
    colour_scale: Any  # A pixel's colour, in steps, times this is a feature.


class Tile:
    """The synthesis network's result for a window on the finest level."""

    def __init__(self, level: Level, window: Window, *, taped: bool = False) -> None:
        """Run the network over the window, and as far around it as the network reads.

        If `taped`, `gates` keeps which hidden units were active, as a gradient needs.
        """
        self.level = level
        reach = len(level.networks.blocks) + 1
        # The rows and columns of the positions that the network runs over.
        self.region = tuple(
            slice(max(span.start - reach, 0), min(span.stop + reach, length))
            for span, length in zip(window, level.grid, strict=True)
        )
        # Those of the pixels that the tile stands for, and how many of each there are.
        self.pixels = tuple(
            slice(2 * span.start, min(2 * span.stop, length))
            for span, length in zip(window, level.size, strict=True)
        )
        self.size = tuple(span.stop - span.start for span in self.pixels)
        rows, columns = self.region
        # The first of those pixels, counted from the region's corner.
        self.top = 2 * (window[0].start - rows.start)
        self.left = 2 * (window[1].start - columns.start)
        self.grid = Grid(rows.stop - rows.start, columns.stop - columns.start)
        self.positions = self.grid.positions()
        self.window_offsets = self.grid.offsets(WINDOW)

        # The rough picture, over the region and a border.
        self.planes = level.picture(
            range(2 * rows.start - BORDER, 2 * rows.stop + BORDER),
            range(2 * columns.start - BORDER, 2 * columns.stop + BORDER),
        )
        # Each of the region's pixels less its 3x3 mean, in local steps.
        self.detail = self.planes[2:-2, 2:-2] - box_sums(self.planes[1:-1, 1:-1]) / 9
        self.ratios = np.ones((1, 1, 1), np.float32)  # For each of those pixels, or one for all.
        if level.canvas.map.cells.any():  # The step map varies the step from place to place.
            position_ratios = ratio_of(level.grid.view(level.shifts)[rows, columns])
            self.ratios = position_ratios.repeat(2, 0).repeat(2, 1)
            self.detail /= self.ratios

        networks = level.networks
        gate_rows = len(self.positions) if taped else 0
        self.gates = [block.new_gates(gate_rows) for block in networks.blocks]
        self._activations = self._run_blocks()
        outputs = np.empty((len(self.positions), networks.head.width), np.float32)
        networks.head(self._activations, self.positions, into=outputs)
        # (rows, columns, outputs) of the region. Each channel has four outputs, one for a pixel.
        self.head_outputs = outputs.reshape(*self.grid, -1)

    def _detail_patches(self) -> np.ndarray:
        """Return the compressed detail of the 4x4 pixels at each position, as (positions, 48)."""
        compressed = np.zeros((2 * self.grid.rows + 2, 2 * self.grid.columns + 2, 3), np.float32)
        np.divide(self.detail, np.sqrt(np.abs(self.detail) + 1), out=compressed[1:-1, 1:-1])
        if self.level.networks.network.integer_synthesis:
            compressed = activation(compressed * UNIT).astype(np.int16)
        sample_rows = compressed.reshape(len(compressed), -1)  # Each has three samples for a pixel.
        patches = sliding_window_view(sample_rows, (4, 4 * 3))[::2, :: 2 * 3]
        return patches.copy().reshape(-1, 4 * 4 * 3)

    def _run_blocks(self) -> np.ndarray:
        """Run the network up to its head, and return the activations on the tile's padded grid."""
        level, networks, positions = self.level, self.level.networks, self.positions
        shape = (2, self.grid.size, networks.stem.width)
        activations, spare = aligned_zeros(shape, networks.stem.weights.dtype)
        self.grid.view(spare)[:] = level.grid.view(level.state)[self.region]
        if not networks.network.integer_synthesis:
            spare *= 1 / UNIT
        networks.stem(
            spare, positions, extra=self._detail_patches(), into=activations, at=positions
        )
        for block, gates in zip(networks.blocks, self.gates, strict=True):
            block(
                activations,
                positions,
                near=self.window_offsets,
                add_to=activations,
                into=spare,
                at=positions,
                record=gates,
            )
            activations, spare = spare, activations
        return activations

    @property
    def last_activations(self) -> np.ndarray:
        """What the head reads, as real numbers: (positions of the padded grid, channels)."""
        return self._activations * np.float32(1 / self.level.networks.synthesis_unit)

    def strips(self) -> Iterator[Strip]:
        """Yield the tile's pixels from the top, with all that the SIREN reads at them."""
        height, width = self.size
        rows, columns, _ = self.planes.shape
        # A vector may be read from any column, so each row has one to spare.
        planar = np.ones((5, rows, columns + LANES), np.float32)
        planar[:3, :, :columns] = self.planes.transpose(2, 0, 1)
        ratios, inverse_ratios = planar[_RATIO:, BORDER:-BORDER, BORDER:]
        ratios[:, : columns - 2 * BORDER] = self.ratios[..., 0]
        np.reciprocal(ratios, out=inverse_ratios)
        inputs = _StripInputs(
            planes=planar,
            neighbours=_NEIGHBOURS,
            head_outputs=self.head_outputs,
            head_scale=1 / self.level.networks.synthesis_unit,
            colour_scale=self.level.canvas.step / COLOUR_UNIT,
        )

        padded_width = padded(width)
        # The height is made odd, since even strides collide in the cache.
        strip_height = max(_STRIP_PIXELS // padded_width, 1) | 1
        for start in range(0, height, strip_height):
            top = self.top + start
            row_count = min(strip_height, height - start)
            out = np.empty((3 + FEATURES, row_count, padded_width), np.float32)
            _fill_strip(inputs, top, self.left, out)
            yield Strip(
                rows=slice(start, start + strip_height),
                base=out[:3],
                ratios=ratios[top : top + row_count, self.left : self.left + padded_width],
                features=out[3:].reshape(FEATURES, -1),
            )

    def reconstruct(self, siren: Siren) -> np.ndarray:
        """Return the tile's finished pixels: (3, rows, columns), on the scale of 8-bit samples."""
        planes = np.concatenate([strip.reconstruct(siren) for strip in self.strips()], 1)
        return planes[..., : self.size[1]] * self.level.canvas.step


def tile_windows(level: Level) -> list[Window]:
    """Return the fewest windows of about equal size that cover the level, row by row."""
    return list(itertools.product(_spans(level.grid.rows), _spans(level.grid.columns)))


def _spans(length: int) -> list[range]:
    """Cut a side into the fewest ranges of about equal length, each of at most `TILE_POSITIONS`."""
    count = math.ceil(length / TILE_POSITIONS)
    return [range(n * length // count, (n + 1) * length // count) for n in range(count)]


def reconstruct_pixels(
    level: Level,
    siren: Siren,
    like: Picture,
    threads: Threads,
    noise: Callable[[Tile], np.ndarray] | None = None,
) -> np.ndarray:
    """Return the finished picture as samples, with the channels and the depth of `like`.

    `noise` gives (rows, columns) values to add to a tile's luma, on the scale of 8-bit samples.
    """
    pixels = np.empty((*level.size, like.pixels.shape[2]), like.pixels.dtype)

    def reconstruct_tile(window: Window) -> None:
        """Fill in one tile's part of `pixels`."""
        tile = Tile(level, window)
        with np.errstate(all="ignore"):  # A damaged file may overflow.
            planes = tile.reconstruct(siren)
            if noise:
                planes[0] += noise(tile)
            paint(pixels[tile.pixels], planes, like, level.canvas.colour)

    threads.map(reconstruct_tile, tile_windows(level))
    return pixels


def reconstruct_planes(level: Level, siren: Siren, threads: Threads) -> np.ndarray:
    """Return the finished picture as planes: (height, width, 3), on the scale of 8-bit samples."""
    planes = np.empty((*level.size, 3), np.float32)

    def reconstruct_tile(window: Window) -> None:
        """Fill in one tile's part of `planes`."""
        tile = Tile(level, window)
        planes[tile.pixels] = tile.reconstruct(siren).transpose(1, 2, 0)

    threads.map(reconstruct_tile, tile_windows(level))
    return planes


@vector_kernel
def _fill_strip(inputs: _StripInputs, top: Int, left: Int, out: Array) -> None:
    """Fill `out`, (3 + FEATURES, rows, columns), with a strip's base and then its features.

    The strip starts `top` and `left` pixels into the region that the head's outputs cover.
    """
    planes, neighbours, head_outputs, head_scale, colour_scale = inputs
    _, rows, columns = out.shape
    for row in steps(rows):
        # The head's outputs are spread from positions to pixels.
        y = top + row
        for column in steps(columns):
            x = (left + column).at_most(2 * head_outputs.shape[1] - 1)
            for channel in range(HEAD_CHANNELS):
                source = (y >> 1, x >> 1, 2 * (y & 1) + (x & 1) + 4 * channel)
                out.write((channel, row, column), head_outputs.read(source, FLOAT))
        for channel_row in steps(HEAD_CHANNELS):
            for x in steps(columns, LANES):
                out[channel_row, row, x] *= head_scale

        # The differences from the neighbours follow.
        y = y + BORDER
        first_x = left + BORDER
        for number in steps(neighbours.shape[0]):
            colour, down, right = (neighbours.integer(number, n) for n in range(3))
            for x in steps(columns, LANES):
                gap = planes[colour, y + down, first_x + x + right] - planes[colour, y, first_x + x]
                gap *= planes[_INVERSE_RATIO, y, first_x + x]
                # This keeps small differences, which may be ringing, and flattens edges.
                softened = gap * gap.times_plus(gap * 0.25, 1).inverse_root()
                out[HEAD_CHANNELS + number, row, x] = softened

        # The head's first three channels become the base, and the pixel's colour comes last.
        for colour in steps(3):
            for x in steps(columns, LANES):
                rough = planes[colour, y, first_x + x]
                change_scale = planes[_RATIO, y, first_x + x] * CHANGE_SCALE
                out[colour, row, x] = out[colour, row, x].times_plus(change_scale, rough)
                out[colour + FEATURES, row, x] = rough * colour_scale
