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
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo import synthesis_kernels
from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import FEATURES, WINDOW
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.step_map import ratio_of
from bayesinr.codecs.photo.synthesis_kernels import (
    BORDER,
    PATCH_SIDE,
    RATIO,
    PixelInputs,
)
from bayesinr.image.picture import Picture
from bayesinr.image.planes import paint
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.lanes import LANES, aligned_zeros, padded
from bayesinr.runtime.threads import Threads

TILE_POSITIONS = 128  # The most along a tile's side. It bounds the memory that a thread takes.
COLOUR_UNIT = 128  # The SIREN reads a pixel's own colour as its 8-bit value over this.
_STRIP_PIXELS = 2048  # About this many in a strip, so that its features stay in the cache.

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


class Tile:
    """The synthesis network's result for a window on the finest level."""

    def __init__(self, level: Level, window: Window, *, taped: bool = False) -> None:
        """Run the network over the window, and as far around it as the network reads.

        If `taped`, `gates` keeps which hidden units were active, as a gradient needs.
        """
        self.level = level
        networks = level.networks
        reach = len(networks.blocks) + 1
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

        # Each block runs on one position less all round, and the last on the window alone.
        margins = reversed(range(len(networks.blocks)))
        self.block_positions = [self._positions_within(margin) for margin in margins]
        self.head_positions = self._positions_within(0)
        # Where those lie among `positions`.
        numbers = np.arange(len(self.positions), dtype=np.int32).reshape(self.grid)
        self.head_rows = numbers[self._within(0)].flatten()

        self.ratios = np.ones(
            (1, 1, 1), np.float32
        )  # For each pixel of the region, or one for all.
        if level.canvas.map.cells.any():  # The step map varies the step from place to place.
            position_ratios = ratio_of(level.grid.view(level.shifts)[rows, columns])
            self.ratios = position_ratios.repeat(2, 0).repeat(2, 1)
        self._planar = self._planar_picture()
        # The rough picture over the region and a border, as (rows, columns, 3).
        self.planes = self._planar[:3, :, : 2 * (self.grid.columns + BORDER)].transpose(1, 2, 0)
        # Each of the region's pixels less its 3x3 mean, in local steps.
        self.detail, patches = self._detail_and_patches()

        self.gates = [
            block.new_gates(len(positions) if taped else 0)
            for block, positions in zip(networks.blocks, self.block_positions, strict=True)
        ]
        self._activations = self._run_blocks(patches)
        outputs = np.empty((len(self.positions), networks.head.width), np.float32)
        networks.head(self._activations, self.head_positions, into=outputs, at=self.head_rows)
        # (rows, columns, outputs) of the region, set only in the window. Each channel has four
        # outputs, one for a pixel.
        self.head_outputs = outputs.reshape(*self.grid, -1)

    def _within(self, margin: int) -> tuple[slice, ...]:
        """Return the region's rows and columns that lie in the window, or in a margin round it."""
        return tuple(
            slice(max(first // 2 - margin, 0), (first + length + 1) // 2 + margin)
            for first, length in zip((self.top, self.left), self.size, strict=True)
        )

    def _positions_within(self, margin: int) -> np.ndarray:
        """Return the positions in the window and in a margin round it, row by row."""
        return self.positions.reshape(self.grid)[self._within(margin)].flatten()

    def _planar_picture(self) -> np.ndarray:
        """Return the region's rough picture and ratios, laid out as `synthesis_kernels` says."""
        rows, columns = self.region
        height = 2 * self.grid.rows
        width = 2 * self.grid.columns
        planar = np.empty((5, height + 2 * BORDER, width + 2 * BORDER + LANES), np.float32)
        top = 2 * rows.start - BORDER
        left = 2 * columns.start - BORDER
        self.level.copy_picture(planar[:3].transpose(1, 2, 0), top, left)
        planar[RATIO:] = 1
        if self.ratios.size > 1:
            ratios, inverse_ratios = planar[RATIO:, BORDER:-BORDER, BORDER : BORDER + width]
            ratios[:] = self.ratios[..., 0]
            np.reciprocal(ratios, out=inverse_ratios)
        return planar

    def _detail_and_patches(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the detail, (rows, columns, 3), and its compressed 4x4 pixels at each position."""
        height = 2 * self.grid.rows
        width = 2 * self.grid.columns
        dtype = self.level.networks.stem.weights.dtype
        detail = np.empty((3, height, padded(width)), np.float32)
        compressed = np.zeros((height + 2, 3 * (padded(width) + 2) + LANES), dtype)
        synthesis_kernels.find_detail(self._planar, detail, compressed)
        compressed[:, 3 * (width + 1) :] = 0  # The last vectors have run into the border.
        patches = np.empty((len(self.positions) + 1, 3 * PATCH_SIDE**2), dtype)
        synthesis_kernels.copy_patches(compressed, *self.grid, patches)
        return detail[..., :width].transpose(1, 2, 0), patches[:-1]

    def _run_blocks(self, patches: np.ndarray) -> np.ndarray:
        """Run the network up to its head, and return the activations on the tile's padded grid.

        They mean something only in the window.
        """
        level = self.level
        networks = level.networks
        shape = (2, self.grid.size, networks.stem.width)
        activations, spare = aligned_zeros(shape, networks.stem.weights.dtype)
        if networks.network.integer_synthesis:
            rows, columns = self.region
            state = level.state
            places = level.grid.positions(rows, columns)
        else:
            self.grid.view(spare)[:] = level.grid.view(level.state)[self.region]
            spare *= 1 / UNIT
            state = spare
            places = self.positions
        networks.stem(state, places, extra=patches, into=activations, at=self.positions)
        for block, positions, gates in zip(
            networks.blocks, self.block_positions, self.gates, strict=True
        ):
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

    def _pixel_inputs(self) -> PixelInputs:
        """Return what the kernels make the tile's pixels from."""
        return PixelInputs(
            planar=self._planar,
            head_outputs=self.head_outputs,
            last_column=(self.left + self.size[1] - 1) // 2,
            head_scale=1 / self.level.networks.synthesis_unit,
            colour_scale=self.level.canvas.step / COLOUR_UNIT,
        )

    def strips(self) -> Iterator[Strip]:
        """Yield the tile's pixels from the top, with all that the SIREN reads at them."""
        height, width = self.size
        inputs = self._pixel_inputs()
        ratios = self._planar[RATIO, BORDER:, BORDER:]
        padded_width = padded(width)
        # The height is made odd, since even strides collide in the cache.
        strip_height = max(_STRIP_PIXELS // padded_width, 1) | 1
        for start in range(0, height, strip_height):
            top = self.top + start
            row_count = min(strip_height, height - start)
            out = np.empty((3 + FEATURES, row_count, padded_width), np.float32)
            synthesis_kernels.fill_strip(inputs, top, self.left, out)
            yield Strip(
                rows=slice(start, start + strip_height),
                base=out[:3],
                ratios=ratios[top : top + row_count, self.left : self.left + padded_width],
                features=out[3:].reshape(FEATURES, -1),
            )

    def reconstruct(self, siren: Siren) -> np.ndarray:
        """Return the tile's finished pixels: (3, rows, columns), on the scale of 8-bit samples."""
        return self.reconstruct_padded(siren)[..., : self.size[1]]

    def reconstruct_padded(self, siren: Siren) -> np.ndarray:
        """Return the finished pixels in a contiguous array, with rows padded to whole vectors."""
        height, width = self.size
        planes = np.empty((3, height, padded(width)), np.float32)
        synthesis_kernels.finish_pixels(
            self._pixel_inputs(),
            (self.top, self.left),
            siren.packed,
            self.level.canvas.step,
            planes,
        )
        return planes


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
    is_eight_bit = pixels.dtype == np.uint8 and not (like.used or like.has_curve)
    is_plain_rgb = is_eight_bit and pixels.shape[2] == 3 and level.canvas.colour

    def reconstruct_tile(window: Window) -> None:
        """Fill in one tile's part of `pixels`."""
        tile = Tile(level, window)
        padded_planes = tile.reconstruct_padded(siren)
        rows, columns = tile.pixels
        width = tile.size[1]
        planes = padded_planes[..., :width]
        with np.errstate(all="ignore"):  # A damaged file may overflow.
            if noise:
                planes[0] += noise(tile)
            if is_plain_rgb:
                lines = pixels.reshape(len(pixels), -1)
                synthesis_kernels.paint_rgb(padded_planes, rows.start, columns.start, width, lines)
            else:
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
