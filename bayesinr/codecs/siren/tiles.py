"""How the `siren` prior covers a picture: square tiles that overlap a little and are blended."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.siren.config import SirenNetwork
from bayesinr.inr.drawing import Siren
from bayesinr.inr.shape import REACH, frequencies

OUTPUT_LEVELS = 256.0  # A SIREN's output of 1 is this many levels.
_POINTS_AT_ONCE = 2**14


class Axis(NamedTuple):
    """Each starts with (tiles, pixels that a tile covers)."""

    pixel: np.ndarray
    coordinate: np.ndarray
    share: np.ndarray  # Of the pixel, which the tiles' shares add up to. 0 outside the picture.

    def covered(self, tile: int) -> "Axis":
        return Axis(*(part[tile, self.share[tile] > 0] for part in self))


def _axis(length: int, side: int, overlap: int, drawn: int, trim: bool) -> Axis:
    """One side of a picture, on a grid of `drawn` pixels. `trim` spares those outside it."""
    scale, start = length / drawn, np.arange(0, length, side)[:, None]
    first = np.ceil((start - overlap) / scale - 0.5).astype(int)
    count = math.ceil((side + 2 * overlap) / scale)
    if trim:
        first, count = first.clip(min=0), min(count, drawn) + (scale != 1)
    pixel = first + np.arange(count)
    inward = (pixel + 0.5) * scale - start
    if overlap:
        share = ((np.minimum(inward, side - inward) + overlap) / (2 * overlap)).clip(0, 1)
    else:  # In whole numbers, so that a pixel on a boundary has exactly one tile.
        share = (2 * pixel + 1) * length // (2 * drawn * side) == start // side
    share = share * ((pixel >= 0) & (pixel < drawn))
    index = pixel.clip(0, drawn - 1)
    share = share / np.bincount(index.ravel(), share.ravel())[index]
    return Axis(index, (2 * inward / side - 1) * REACH, share.astype(np.float32))


@dataclass(frozen=True)
class Tiling:
    height: int
    width: int
    network: SirenNetwork

    @property
    def sides(self) -> tuple[int, int]:
        return self.network.tile or self.height, self.network.tile or self.width

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.height // self.sides[0]), -(-self.width // self.sides[1])

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    def axes(self, size: tuple[int, int], trim: bool = True) -> list[Axis]:
        overlap = self.network.overlap if self.network.tile else 0
        lengths = zip((self.height, self.width), self.sides, size, strict=True)
        return [_axis(length, side, overlap, drawn, trim) for length, side, drawn in lengths]

    @cached_property
    def _own_axes(self) -> list[Axis]:
        return self.axes((self.height, self.width), False)

    def _embed(self, down: np.ndarray, across: np.ndarray) -> np.ndarray:
        """(embedding, points): the cosines, then the sines, each first down and then across."""
        rates = frequencies(2, self.network.embedding, self.network.top_frequency)[:, None, None]
        out = np.empty((2, 2, len(rates), len(down), len(across)), np.float32)
        for axis, angles in enumerate((rates * down[:, None], rates * across)):
            out[0, axis], out[1, axis] = np.cos(angles), np.sin(angles)
        return out.reshape(self.network.embedding, -1)

    def inputs(self) -> np.ndarray:
        """(pixels of a tile, embedding): the same for every tile."""
        return self._embed(*(axis.coordinate[0] for axis in self._own_axes)).T.copy()

    def cut(
        self, planes: np.ndarray, tiles: np.ndarray, colour: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """What the SIREN should give on some tiles, and how much each value counts.

        `planes` is (height, width, 3). Both results are (tiles, pixels of a tile, 3).
        """
        (down, across), (row, column) = self._own_axes, np.divmod(tiles, self.grid[1])
        values = planes[down.pixel[row, :, None], across.pixel[column, None, :]]
        shares = down.share[row, :, None, None] * across.share[column, None, :, None]
        counts = shares * np.array([1, colour, colour], np.float32)
        return values.reshape(len(tiles), -1, 3) / OUTPUT_LEVELS, counts.reshape(len(tiles), -1, 3)

    def draw(self, planes: np.ndarray, siren: Siren, down: Axis, across: Axis) -> None:
        """Add one tile, over the pixels that it covers, to `planes`: (3, height, width)."""
        if not len(across.pixel):
            return
        columns = slice(across.pixel[0], across.pixel[-1] + 1)
        count = -(-_POINTS_AT_ONCE // len(across.pixel))
        for start in range(0, len(down.pixel), count):
            pixel, coordinate, share = (part[start : start + count] for part in down)
            values = siren(self._embed(coordinate, across.coordinate)).reshape(3, len(pixel), -1)
            shares = OUTPUT_LEVELS * share[:, None] * across.share
            planes[:, pixel[0] : pixel[-1] + 1, columns] += values * shares
