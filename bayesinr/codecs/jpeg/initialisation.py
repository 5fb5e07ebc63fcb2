"""The tensors of a new prior that are found without gradients: by formula or by least squares.

A *line* is a column or a row of a block's frequencies. *Taps* predict a coefficient from its line
in this block and in the block above or to the left, and the *blend* weighs those two predictions.
"""

from collections.abc import Sequence

import numpy as np

from bayesinr.bitstream.coefficients import FREQUENCIES, POSITIONS, SIDE, Component
from bayesinr.codecs.jpeg.config import TAP_LIMIT
from bayesinr.codecs.jpeg.context import steps_of
from bayesinr.codecs.jpeg.layout import LINES, NETWORKS
from bayesinr.codecs.jpeg.wavefront import network_of
from bayesinr.priors.prior import Tensors

_BLOCKS_PER_COMPONENT = 400  # The taps are fitted to so many blocks of each example.
_RIDGE = 1e-4  # For each row of a fit.
# For each regression: the shares of its sums that come from above and from the left, and its
# damping. A slope between vertical frequencies tells at what height a block's detail lies. The
# block to the left tends to have its detail at the same height, and so gives the larger share.
_REGRESSIONS = (
    (0.35, 0.35, 4),  # The edge prediction.
    (0.35, 0.35, 8),  # The difference between its two sides.
    (0.4, 0.4, 4),  # The experts' correction.
    (0.0, 0.25, 8),  # The six earlier positions.
    (0.25, 0.0, 8),
    (0.05, 0.05, 8),
    (0.1, 0.3, 10),
    (0.3, 0.1, 10),
    (0.2, 0.2, 10),
    (0.4, 0.2, 10),  # The block above.
    (0.2, 0.4, 10),  # The block to the left.
    (0.3, 0.3, 1.5),  # The guides.
    (0.35, 0.35, 2),
)


def dct_matrix(size: int) -> np.ndarray:
    """Return the orthonormal DCT-II as (frequency, pixel)."""
    frequency, pixel = np.indices((size, size))
    matrix = np.sqrt(2 / size) * np.cos(np.pi * frequency * (pixel + 0.5) / size)
    matrix[0] /= np.sqrt(2)
    return matrix


def fixed_tensors() -> Tensors:
    """Return the tensors that no data changes."""
    dct = dct_matrix(SIDE)
    # `halving` takes two blocks' frequencies to their pixels, to the means of pairs, and back.
    pair_means = np.kron(np.eye(SIDE), [0.5, 0.5])
    tensors = {
        "halving": (dct @ pair_means @ np.kron(np.eye(2), dct.T)).round(7),
        "inheritance": np.array(_REGRESSIONS)[:, :2],
        "damping": np.array(_REGRESSIONS)[:, 2],
    }
    return {name: tensor.astype(np.float32) for name, tensor in tensors.items()}


def components_for(network: int, frames: Sequence[Sequence[Component]]) -> list[Component]:
    """Return the frames' components that a network codes. A grey frame's serves both networks."""
    return [
        component
        for frame in frames
        for index, component in enumerate(frame)
        if network_of(index) == network or len(frame) == 1
    ]


def neighbourhoods(component: Component, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return random blocks and their four neighbours, dequantised, as (5, count, POSITIONS).

    The neighbours are those above, to the left, to the upper left and to the upper right. Blocks
    that lack one are taken only from a component that has no others.
    """
    coefficients = component.coefficients
    last_row = coefficients.shape[0] - 1
    last_column = coefficients.shape[1] - 1
    rows = 1 + rng.integers(max(last_row, 1), size=count)
    columns = 1 + rng.integers(max(last_column - 1, 1), size=count)
    blocks = [
        coefficients[(rows + down).clip(0, last_row), (columns + across).clip(0, last_column)]
        for down, across in ((0, 0), (-1, 0), (0, -1), (-1, -1), (-1, 1))
    ]
    return np.stack(blocks) * steps_of(component.table)


def _robust_fit(regressors: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return the weights of a least-squares fit in which every row counts about the same."""
    regressors = regressors.astype(float)
    size = np.abs(regressors).mean(1) + 1
    weights = np.zeros(regressors.shape[1])
    for _ in range(3):  # Each pass divides a row by its size plus its error in the pass before.
        weighted = regressors / ((size + np.abs(target - regressors @ weights)) ** 2)[:, None]
        ridge = _RIDGE * len(target) * np.eye(len(weights))
        weights = np.linalg.solve(weighted.T @ regressors + ridge, weighted.T @ target)
    return weights


def _fitted_taps(line: np.ndarray, frequency: int) -> np.ndarray:
    """Return the 16 taps that predict one frequency of a line from the neighbour's and the earlier.

    `line` is (blocks, 16), with the neighbour's eight values before the block's own.
    """
    taps = np.zeros(2 * SIDE)
    known = SIDE + frequency
    taps[:known] = _robust_fit(line[:, :known], line[:, known])
    return taps


def fitted_predictors(frames: Sequence[Sequence[Component]], rng: np.random.Generator) -> Tensors:
    """Return the taps and the blend of the edge predictions that suit these frames."""
    taps = np.zeros((NETWORKS, POSITIONS, 2, 2 * SIDE))
    blend = np.full((NETWORKS, POSITIONS, 2), 0.5)
    for network in range(NETWORKS):
        samples = [
            neighbourhoods(component, _BLOCKS_PER_COMPONENT, rng)[:3]
            for component in components_for(network, frames)
        ]
        blocks, *neighbours = np.concatenate(samples, 1)
        for position in range(POSITIONS):
            predictions = []
            for side, neighbour in enumerate(neighbours):
                places = LINES[position, side]
                frequency = FREQUENCIES[position, side]
                line = np.column_stack([neighbour[:, places], blocks[:, places]])
                if places[0] == 0:
                    # The fit sees only the DCs' difference, so that brightness cannot matter.
                    is_dc = np.arange(2 * SIDE) % SIDE == 0
                    neighbour_dc = np.where(is_dc, line[:, :1], 0)
                    side_taps = _fitted_taps(line - neighbour_dc, frequency)
                    # The neighbour's DC gets the tap that puts back what was taken away.
                    side_taps[0] = -side_taps[SIDE] if position else 1
                else:
                    side_taps = _fitted_taps(line, frequency)
                taps[network, position, side] = side_taps
                predictions.append(line @ side_taps)
            if position:
                both = np.column_stack(predictions)
                blend[network, position] = _robust_fit(both, blocks[:, position])
    tensors = {"taps": taps, "blend": blend}
    return {name: x.clip(-TAP_LIMIT, TAP_LIMIT).astype(np.float32) for name, x in tensors.items()}
