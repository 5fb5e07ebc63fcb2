"""How the `siren` prior covers a picture: square tiles that overlap a little and are blended."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from bayesinr.model.flat import SirenShape
from bayesinr.model.siren import fourier_embedding

OUTPUT_LEVELS = 256.0  # A SIREN's output of 1 is this many levels.
# A tile's coordinates run from -REACH to REACH. At 1, the lowest frequency would wrap around, and
# the network could not tell a tile's left edge from its right.
REACH = 0.75
_POINTS_AT_ONCE = 2**16


class Axis(NamedTuple):
    """Each is (tiles, pixels that a tile covers)."""

    pixel: Tensor
    coordinate: Tensor
    share: Tensor  # Of the pixel, which the tiles' shares add up to. 0 outside the picture.


def _axis(length: int, side: int, overlap: int, drawn: int, trim: bool) -> Axis:
    """One side of a picture, on a grid of `drawn` pixels. `trim` spares those outside it."""
    scale = length / drawn
    start = torch.arange(0, length, side, dtype=torch.float64, device="cpu")[:, None]
    first = ((start - overlap) / scale - 0.5).ceil()
    count = math.ceil((side + 2 * overlap) / scale)
    if trim:
        first, count = first.clamp(min=0), min(count, drawn) + (scale != 1)
    pixel = first + torch.arange(count, device="cpu")
    inward = (pixel + 0.5) * scale - start
    if overlap:
        share = ((torch.minimum(inward, side - inward) + overlap) / (2 * overlap)).clamp(0, 1)
    else:  # In whole numbers, so that a pixel on a boundary has exactly one tile.
        share = ((2 * pixel + 1) * length // (2 * drawn * side) == start / side).double()
    share = share * ((pixel >= 0) & (pixel < drawn))
    index = pixel.clamp(0, drawn - 1).long()
    total = share.new_zeros(drawn).index_add_(0, index.flatten(), share.flatten())
    return Axis(index, ((2 * inward / side - 1) * REACH).float(), (share / total[index]).float())


@dataclass(frozen=True)
class Tiling:
    height: int
    width: int
    tile: int  # 0 for the whole picture.
    overlap: int
    top_frequency: float

    @property
    def sides(self) -> tuple[int, int]:
        return self.tile or self.height, self.tile or self.width

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.height // self.sides[0]), -(-self.width // self.sides[1])

    @property
    def count(self) -> int:
        return math.prod(self.grid)

    def _axes(self, size: tuple[int, int], trim: bool, device: torch.device) -> list[Axis]:
        overlap = self.overlap if self.tile else 0
        lengths = zip((self.height, self.width), self.sides, size, strict=True)
        axes = (_axis(length, side, overlap, drawn, trim) for length, side, drawn in lengths)
        return [Axis(*(part.to(device) for part in axis)) for axis in axes]

    def _embed(self, down: Tensor, across: Tensor, dim_emb: int) -> Tensor:
        points = torch.stack(torch.broadcast_tensors(down[..., None], across[..., None, :]), -1)
        return fourier_embedding(points.flatten(-3, -2), dim_emb, self.top_frequency)

    def inputs(self, dim_emb: int, device: torch.device) -> Tensor:
        """(pixels of a tile, dim_emb): the same for every tile."""
        down, across = self._axes((self.height, self.width), False, device)
        return self._embed(down.coordinate[0], across.coordinate[0], dim_emb)

    def cut(self, planes: Tensor, tiles: Tensor, colour: bool) -> tuple[Tensor, Tensor]:
        """What the SIREN should give on some tiles, and how much each value counts.

        `planes` is (3, height, width). Both results are (tiles, pixels of a tile, 3).
        """
        down, across = self._axes((self.height, self.width), False, planes.device)
        row, column = tiles // self.grid[1], tiles % self.grid[1]
        values = planes[:, down.pixel[row, :, None], across.pixel[column, None, :]]
        shares = (down.share[row, :, None] * across.share[column, None, :]).flatten(1)
        channels = planes.new_tensor([1, colour, colour])
        return values.flatten(2).permute(1, 2, 0) / OUTPUT_LEVELS, shares[..., None] * channels

    def draw(self, planes: Tensor, shape: SirenShape, rows: Iterable[Tensor]) -> None:
        """Add the tiles to `planes`, (3, height, width) of any size, from each row's weights."""
        down, across = self._axes((planes.shape[1], planes.shape[2]), True, planes.device)
        lines_at_once = max(1, _POINTS_AT_ONCE // across.pixel.numel())
        for row, weights in enumerate(rows):
            parts = (part[row].split(lines_at_once) for part in down)
            for pixel, coordinate, share in zip(*parts, strict=True):
                inputs = self._embed(coordinate, across.coordinate, shape.dim_emb)
                values = shape.run(inputs, weights).unflatten(1, (len(pixel), -1))
                values = values.permute(3, 1, 0, 2) * across.share * share[:, None, None]
                lines = planes.new_zeros(3, len(pixel), planes.shape[2])
                lines.index_add_(2, across.pixel.flatten(), values.flatten(2))
                planes.index_add_(1, pixel, lines, alpha=OUTPUT_LEVELS)
