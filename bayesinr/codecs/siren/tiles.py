"""How the `siren` codec covers a picture: with square tiles that overlap a little and are blended.

Each tile has a SIREN, which reads a Fourier embedding of a pixel's coordinates within the tile, and
gives its three *planes*: luma and two chromas. Where tiles overlap, each has a *share* of a pixel,
and the shares add up to 1. The SIRENs can be evaluated on a grid of any size.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.siren.config import SirenNetwork
from bayesinr.inr.network.inference import Siren
from bayesinr.inr.network.shape import REACH, frequencies

OUTPUT_LEVELS = 256.0  # A SIREN's output of 1 is this many 8-bit levels.
_POINTS_AT_ONCE = 2**14  # This bounds the memory that evaluating a large tile takes.


class Axis(NamedTuple):
    """Where the tiles lie along a picture's height or width. Each array is (tiles, pixels)."""

    pixel: np.ndarray  # The pixel's row or column in the grid that is evaluated.
    coordinate: np.ndarray  # What the tile's SIREN takes as the position of that pixel.
    share: np.ndarray  # The tile's share of the pixel, which is 0 outside the picture.

    def covered(self, tile: int) -> "Axis":
        """Return vectors for only this tile, and for only the pixels that it has a share of."""
        has_share = self.share[tile] > 0
        return Axis(*(part[tile, has_share] for part in self))


def _axis(length: int, side: int, overlap: int, grid_length: int, trim: bool) -> Axis:
    """Return the layout along a side of `length` coded pixels, evaluated at `grid_length` pixels.

    `side` and `overlap` are the tiles', in coded pixels. With `trim`, few pixels outside the grid
    are listed. Without it, the pixels lie at the same places in every tile.
    """
    scale = length / grid_length  # The coded pixels in one of the grid's.
    tile_starts = np.arange(0, length, side)[:, None]
    first_pixels = np.ceil((tile_starts - overlap) / scale - 0.5).astype(int)
    pixel_count = math.ceil((side + 2 * overlap) / scale)
    if trim:
        first_pixels = first_pixels.clip(min=0)
        pixel_count = min(pixel_count, grid_length)
        if scale != 1:  # Rounding may leave a tile with one more.
            pixel_count += 1
    pixels = first_pixels + np.arange(pixel_count)
    offsets = (pixels + 0.5) * scale - tile_starts  # From a tile's start to a pixel's middle.

    if overlap:
        depths = np.minimum(offsets, side - offsets)  # They are negative outside the tile.
        shares = ((depths + overlap) / (2 * overlap)).clip(0, 1)
    else:  # This is in whole numbers, so that a pixel on a boundary has exactly one tile.
        tile_of_pixel = (2 * pixels + 1) * length // (2 * grid_length * side)
        shares = tile_of_pixel == tile_starts // side
    is_inside = (pixels >= 0) & (pixels < grid_length)
    shares = shares * is_inside
    pixels = pixels.clip(0, grid_length - 1)
    totals = np.bincount(pixels.ravel(), shares.ravel())
    shares = shares / totals[pixels]
    coordinates = (2 * offsets / side - 1) * REACH
    return Axis(pixels, coordinates, shares.astype(np.float32))


@dataclass(frozen=True)
class Tiling:
    """The tiles of a picture that is coded at this height and width. They count row by row."""

    height: int
    width: int
    network: SirenNetwork

    @property
    def sides(self) -> tuple[int, int]:
        """Return a tile's height and width, without its overlap."""
        if self.network.tile:
            return self.network.tile, self.network.tile
        return self.height, self.width

    @property
    def grid(self) -> tuple[int, int]:
        """Return the numbers of rows and of columns of tiles."""
        tile_height, tile_width = self.sides
        return math.ceil(self.height / tile_height), math.ceil(self.width / tile_width)

    @property
    def count(self) -> int:
        """Return the number of tiles."""
        return math.prod(self.grid)

    def axes(self, size: tuple[int, int], trim: bool = True) -> tuple[Axis, Axis]:
        """Return the layout down and across, for evaluating the picture at this (height, width)."""
        overlap = self.network.overlap if self.network.tile else 0
        down = _axis(self.height, self.sides[0], overlap, size[0], trim)
        across = _axis(self.width, self.sides[1], overlap, size[1], trim)
        return down, across

    def inputs(self) -> np.ndarray:
        """Return the (pixels, features) that a SIREN is fitted on, which all tiles share."""
        down, across = self._fitting_axes
        return self._embed(down.coordinate[0], across.coordinate[0]).T.copy()

    def cut(
        self, planes: np.ndarray, tiles: np.ndarray, colour: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return what these tiles' SIRENs should give, and how much each value's error counts.

        `planes` is (height, width, 3), in levels. Both results are (tiles, pixels, 3). Without
        `colour`, only luma counts.
        """
        down, across = self._fitting_axes
        rows, columns = np.divmod(tiles, self.grid[1])
        values = planes[down.pixel[rows, :, None], across.pixel[columns, None, :]]
        shares = down.share[rows, :, None, None] * across.share[columns, None, :, None]
        error_weights = shares * np.array([1, 1, 1] if colour else [1, 0, 0], np.float32)
        shape = (len(tiles), -1, 3)
        return values.reshape(shape) / OUTPUT_LEVELS, error_weights.reshape(shape)

    def add_tile(self, planes: np.ndarray, siren: Siren, down: Axis, across: Axis) -> None:
        """Add a tile's share of its pixels to `planes`, (3, height, width), in place.

        `down` and `across` are what `Axis.covered` returns for the tile's row and column.
        """
        if not len(across.pixel):
            return
        columns = slice(across.pixel[0], across.pixel[-1] + 1)
        rows_at_once = math.ceil(_POINTS_AT_ONCE / len(across.pixel))
        for start in range(0, len(down.pixel), rows_at_once):
            strip = Axis(*(part[start : start + rows_at_once] for part in down))
            outputs = siren(self._embed(strip.coordinate, across.coordinate))
            gains = OUTPUT_LEVELS * strip.share[:, None] * across.share
            rows = slice(strip.pixel[0], strip.pixel[-1] + 1)
            planes[:, rows, columns] += outputs.reshape(3, len(strip.pixel), -1) * gains

    @cached_property
    def _fitting_axes(self) -> tuple[Axis, Axis]:
        """Return the layout at the coded size, with the pixels at the same places in every tile."""
        return self.axes((self.height, self.width), trim=False)

    def _embed(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """Return the (features, pixels) of the grid that has these coordinates down and across.

        The cosines come before the sines, and within each, down comes before across.
        """
        radians = frequencies(2, self.network.embedding, self.network.top_frequency)[:, None, None]
        features = np.empty((2, 2, len(radians), len(down), len(across)), np.float32)
        for axis, angles in enumerate((radians * down[:, None], radians * across)):
            features[0, axis] = np.cos(angles)
            features[1, axis] = np.sin(angles)
        return features.reshape(self.network.embedding, -1)
