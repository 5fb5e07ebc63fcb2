"""From the field's weights to the planes that the SIREN reads, on the picture's own grid."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.field import Field, by_basis, coded_log_variances, variances
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.bayes.smoothing import even_out
from bayesinr.codecs.bayes.tiles import lap, neighbour_turnings, neighbours, place, tilted, turnings
from bayesinr.kernels.product import product
from bayesinr.runtime.threads import Threads


class Drawn(NamedTuple):
    """Each is (3, rows, columns), in the noise's deviations or its variances."""

    noise_index: int
    tile: int
    colour: bool
    planes: np.ndarray
    # What the prior leaves unknown of luma, and of a chroma, and the variance that luma's codes.
    spreads: np.ndarray


def synthesise(
    prior: Field,
    side: Side,
    log_variances: np.ndarray,
    weights: tuple[np.ndarray, np.ndarray],
    size: tuple[int, int],
    threads: Threads,
) -> Drawn:
    tile, count, (rows, columns) = prior.network.tile, side.coarse.planes, side.classes.shape
    means, shape = side.coarse.synthesise(weights[0]), (rows * columns, count, tile * tile)
    fine, log_variances = (
        weights[1].reshape(shape),
        log_variances[side.coarse.size :].reshape(shape),
    )
    around, centres = neighbours(means), means.reshape(count, -1, 1).swapaxes(0, 1)
    planes, spreads = np.zeros((2, 3, rows * tile, columns * tile), np.float32)
    undo = np.argsort(turnings(tile))

    def draw(group: tuple[int, np.ndarray]) -> None:
        basis, tiles = group
        turns = side.turns.ravel()[tiles]
        near = np.take_along_axis(around[tiles], neighbour_turnings()[turns, None], 2)
        own = tilted(fine[tiles], side.tilts.reshape(2, -1)[:, tiles], back=True)
        own += product(near, prior.predictors[basis])
        unknown = variances(np.minimum(log_variances[tiles], 0))
        unknown[..., 0] = 0
        chroma = unknown[:, 1:].sum(1) / 2
        shares = np.stack(
            [unknown[:, 0], chroma, variances(coded_log_variances(log_variances[tiles, 0])) - 1], 1
        )
        matrix, back = prior.bases[basis], undo[turns, None]
        pixels = np.take_along_axis(product(own, matrix), back, 2)
        place(planes[:count], tiles, pixels + centres[tiles].astype(np.float32), tile)
        place(spreads, tiles, np.take_along_axis(product(shares, matrix**2), back, 2), tile)

    threads.map(draw, by_basis(side.classes.ravel() // prior.network.profiles))
    squares = prior.lap**2 / np.maximum((prior.lap**2).sum(1, keepdims=True), 1e-6)
    threads.map(lambda x: lap(x[0], x[1], tile), [(planes[:count], prior.lap), (spreads, squares)])
    inside = np.s_[:, : size[0], : size[1]]
    threads.map(even_out, planes[inside][:count])
    return Drawn(side.noise_index, tile, count > 1, planes[inside], spreads[inside])
