"""The analysis transform: from pictures to the values that the field's weights would ideally take.

The *field* is a weighted sum of basis functions in square tiles, and `synthesis.py` turns its
weights into pixels. This module goes the other way. It undoes the *lapping* filter across the
tiles' borders, and takes out each tile's mean, which the *coarse field* codes. A tile's plane is
then a *vector*: its pixels less their mean, and the means of its eight neighbours less that mean.
Once a tile has a basis and a *turn* (a rotation or reflection), one matrix gives its
*coefficients*: the weights that would reconstruct it exactly.
"""

from collections.abc import Iterator

import numpy as np

from bayesinr.codecs.bayes.coarse_field import CoarseField, dct_matrix
from bayesinr.codecs.bayes.layout import NEIGHBOURS
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.search.tile_costs import TileCosts
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.codecs.bayes.tiles import (
    BasisGroup,
    cut_tiles,
    grid_of,
    group_by_basis,
    lap,
    neighbour_differences,
    tilt_colours,
    turn_neighbours,
)
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads

_TRANSFORMED_AT_ONCE = 1024  # The DCT takes this many tiles at a time, which bounds its memory.


def colour_planes(picture: Picture) -> np.ndarray:
    """Return a picture's luma and two chromas as (3, height, width), in 8-bit levels."""
    return planes_of(picture).transpose(2, 0, 1)


class TiledPictures:
    """Pictures of one size, cut into tiles. Fitting a prior uses many, and the encoder uses one.

    The tiles of all the pictures are numbered together. A new object has basis 0, turn 0 and
    coefficients of 0 in every tile, until `set_orientations` is called.
    """

    def __init__(self, costs: TileCosts, planes: np.ndarray, threads: Threads) -> None:
        """Cut (pictures, planes, height, width) into tiles. Each picture may have its own units."""
        self.costs = costs
        self.prior = costs.prior
        self.threads = threads
        tile = self.prior.network.tile
        area = tile * tile
        picture_count, plane_count, height, width = planes.shape
        self.picture_count = picture_count
        self.grid = grid_of((height, width), tile)
        self.tile_count = picture_count * self.grid[0] * self.grid[1]
        self.coarse = CoarseField(self.grid, tile, plane_count)

        padding = [(0, 0), (0, 0), (0, -height % tile), (0, -width % tile)]
        planes = np.pad(planes, padding, "symmetric")
        lap(planes.reshape(-1, *planes.shape[2:]), np.linalg.pinv(self.prior.lap), tile)

        self.vectors = np.empty((self.tile_count, plane_count, area + NEIGHBOURS), np.float32)
        self.means = np.empty((picture_count, plane_count, *self.grid))
        for number, vectors in enumerate(np.split(self.vectors, picture_count)):
            pixels = vectors[..., :area]
            pixels[:] = cut_tiles(planes[number], tile)
            tile_means = pixels.mean(2, dtype=float)
            pixels -= tile_means[..., None].astype(np.float32)
            self.means[number] = tile_means.T.reshape(plane_count, *self.grid)
            vectors[..., area:] = neighbour_differences(self.means[number])
        self.roughness = _roughness(self.vectors[..., :area].reshape(-1, plane_count, tile, tile))

        self.bases = np.zeros(self.tile_count, int)
        self.turns = np.zeros(self.tile_count, int)
        # These are in the pictures' units, and their colours are not tilted.
        self.coefficients = np.zeros((self.tile_count, plane_count, area), np.float32)

    @property
    def has_colour(self) -> bool:
        """Return whether the pictures have chroma planes."""
        return self.coarse.planes > 1

    def set_orientations(self, bases: np.ndarray, turns: np.ndarray) -> None:
        """Give each tile a basis and a turn, and compute its coefficients under them."""
        self.bases = bases
        self.turns = turns
        self.threads.map(self._analyse_group, group_by_basis(bases))

    def _analyse_group(self, group: BasisGroup) -> None:
        """Compute the coefficients of some tiles that share a basis."""
        basis, tiles = group
        turned = self.costs.turn_vectors(self.vectors[tiles], self.turns[tiles])
        self.coefficients[tiles] = product(turned, self.costs.analysis_matrices[basis])

    def dct_coefficients(self) -> Iterator[np.ndarray]:
        """Yield, in parts, the one picture's coefficients under a plain DCT in every tile.

        They need no choice of bases, so a forecast of size and PSNR can start from them.
        """
        dct = dct_matrix(self.prior.network.tile)
        matrix = np.kron(dct, dct).T.astype(np.float32, order="C")
        for start in range(0, self.tile_count, _TRANSFORMED_AT_ONCE):
            pixels = self.vectors[start : start + _TRANSFORMED_AT_ONCE, :, :-NEIGHBOURS]
            yield product(pixels, matrix)[..., 1:]
        yield self.coarse.analyse(self.means[0])

    def ideal_coarse_weights(self, noise_index: int) -> np.ndarray:
        """Return the coarse weights that give the tiles' means exactly, in units of the noise.

        There must be one picture, in 8-bit levels.
        """
        return self.coarse.analyse(self.means[0]) / noise_of(noise_index)

    def ideal_tile_weights(
        self, side: SideInformation, decoded_means: np.ndarray | None = None
    ) -> np.ndarray:
        """Return the weights, (tiles, planes, pixels a tile), that give the tiles' pixels exactly.

        There must be one picture, in 8-bit levels. The weights are in units of the noise, and in
        the tilted colour axes that `side` names. A decoder predicts a part of each weight from the
        means that it has. If those are given, as (planes, rows, columns) in units of the noise,
        the weights make up for the errors in that prediction.
        """
        noise = noise_of(side.noise_index)
        weights = self.coefficients / np.float32(noise)
        if decoded_means is not None:
            errors = neighbour_differences(self.means[0] / noise - decoded_means)
            errors = turn_neighbours(errors, self.turns)
            for basis, tiles in group_by_basis(self.bases):
                weights[tiles] += product(errors[tiles], self.prior.predictors[basis])
        return tilt_colours(weights, side.tilts.reshape(2, -1))


def _roughness(tiles: np.ndarray) -> np.ndarray:
    """Return the RMS of each tile's finest diagonal detail, in the plane where that is largest.

    `tiles` is (tiles, planes, rows, columns). The detail is the highest band of a Haar transform.
    """
    detail = tiles[..., ::2, ::2] + tiles[..., 1::2, 1::2]
    detail -= tiles[..., ::2, 1::2] + tiles[..., 1::2, ::2]
    return np.sqrt(np.square(detail).mean((2, 3)).max(1)) / 2
