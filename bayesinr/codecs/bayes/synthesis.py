"""Synthesis of the linear field: from its weights to planes on the picture's own grid of pixels.

Each square tile is its mean, plus a weighted sum of the functions of the basis that the side
information names. A tile's plane has a *slot* for each weight, and slot 0 is empty. The basis is
used under a *turn* (a rotation or reflection) and a *tilt* (a rotation of the colour axes), and the
neighbouring tiles' means predict a part of each weight. A *lapping* filter across the borders then
joins the tiles. Everything is in units of the noise's standard deviation.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.deblocking import deblock
from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.codecs.bayes.tiles import (
    BasisGroup,
    group_by_basis,
    lap,
    neighbour_differences,
    place_tiles,
    tilt_colours,
    turn_neighbours,
    turn_permutations,
)
from bayesinr.codecs.bayes.variances import coded_variances, variances_of
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads


class FieldWeights(NamedTuple):
    """One value for every weight of the field."""

    coarse: np.ndarray  # The flat weights of the coarse field, which give the tiles' means.
    tiles: np.ndarray  # (tiles, planes, slots), or the same flattened.


class DecodedField(NamedTuple):
    """The field at every pixel, with all else that the SIREN reads to correct it."""

    noise_index: int
    tile: int  # A tile's side, in pixels.
    has_colour: bool
    planes: np.ndarray  # (3, height, width): luma and two chromas, which are 0 in a grey picture.
    # (3, height, width), as multiples of the noise's variance: the variance that the file leaves
    # unknown in luma, the same in a chroma, and the prior variance of the luma that it codes.
    variance_planes: np.ndarray


def synthesise(
    prior: FieldPrior,
    side: SideInformation,
    log_variances: np.ndarray,
    weights: FieldWeights,
    size: tuple[int, int],
    threads: Threads,
) -> DecodedField:
    """Return the field that these weights give a picture of this (height, width).

    `log_variances` is `side.log_variances(prior)`, which every caller already has.
    """
    tile = prior.network.tile
    plane_count = side.coarse.planes
    rows, columns = side.classes.shape
    by_tile = (rows * columns, plane_count, tile * tile)
    tile_weights = weights.tiles.reshape(by_tile)
    tile_log_variances = log_variances[side.coarse.size :].reshape(by_tile)

    means = side.coarse.synthesise(weights.coarse)
    neighbours = neighbour_differences(means)
    tile_means = means.reshape(plane_count, -1, 1).swapaxes(0, 1)
    inverse_turns = np.argsort(turn_permutations(tile))
    planes, variance_planes = np.zeros((2, 3, rows * tile, columns * tile), np.float32)
    coded_planes = planes[:plane_count]

    def synthesise_group(group: BasisGroup) -> None:
        """Write the pixels and the variances of some tiles that share a basis."""
        basis, tiles = group
        functions = prior.bases[basis]
        turns = side.turns.ravel()[tiles]
        tilts = side.tilts.reshape(2, -1)[:, tiles]
        pixel_order = inverse_turns[turns, None]

        coefficients = tilt_colours(tile_weights[tiles], tilts, inverse=True)
        coefficients += product(turn_neighbours(neighbours[tiles], turns), prior.predictors[basis])
        pixels = np.take_along_axis(product(coefficients, functions), pixel_order, 2)
        place_tiles(coded_planes, tiles, pixels + tile_means[tiles].astype(np.float32), tile)

        # The weights are independent, so their variances add up under the squared functions.
        variances = product(_slot_variances(tile_log_variances[tiles]), functions**2)
        place_tiles(variance_planes, tiles, np.take_along_axis(variances, pixel_order, 2), tile)

    bases = side.classes.ravel() // prior.network.profiles
    threads.map(synthesise_group, group_by_basis(bases))

    lappings = [(coded_planes, prior.lap), (variance_planes, _lap_for_variances(prior.lap))]
    threads.map(lambda lapping: lap(*lapping, tile), lappings)

    height, width = size
    inside = np.s_[:, :height, :width]
    threads.map(deblock, coded_planes[inside])
    return DecodedField(
        side.noise_index, tile, side.has_colour, planes[inside], variance_planes[inside]
    )


def _slot_variances(log_variances: np.ndarray) -> np.ndarray:
    """Return (tiles, 3, slots): each slot's share of the three `variance_planes`.

    `log_variances` is (tiles, planes, slots).
    """
    # A coded weight is known to within the noise. Any other keeps its own smaller variance.
    unknown = variances_of(np.minimum(log_variances, 0))
    unknown[..., 0] = 0
    unknown_luma = unknown[:, 0]
    unknown_chroma = unknown[:, 1:].sum(1) / 2
    coded_luma = coded_variances(log_variances[:, 0]) - 1
    return np.stack([unknown_luma, unknown_chroma, coded_luma], 1)


def _lap_for_variances(matrix: np.ndarray) -> np.ndarray:
    """Return the lapping filter squared entry by entry, with each row scaled to add up to 1."""
    squares = matrix**2
    return squares / np.maximum(squares.sum(1, keepdims=True), 1e-6)
