"""Fitting the prior over the last layer to many frames: its directions, deviations and shares.

The directions are those of the hidden units along which the frames' gradients differ most. The
deviations are then fitted by turns with the frames' posteriors, as the prior of a SIREN is.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from bayesinr.codecs.jpeg.config import LAYERS, JpegNetwork
from bayesinr.codecs.jpeg.gradient import products_of, quadratic_of, write_and_measure
from bayesinr.codecs.jpeg.layout import NETWORKS, OUTPUTS, POSITIONS
from bayesinr.codecs.jpeg.posterior import fit_posterior
from bayesinr.codecs.jpeg.weights import weights_of
from bayesinr.priors.prior import MAX_SHARE, Tensors
from bayesinr.training.frames import Frame

_ROUNDS = 8
_FIRST_STD = 0.03
_LEAST_STD = 0.0005
_MOST_STD = 0.5
_LARGEST_DIRECTION = 100
_RIDGE = 1e-3  # As a share of a matrix's mean eigenvalue.
_SHARES_PER_NAT = 1000
_USUAL_SIZE = 4  # A whole photo is taken to have so many times the blocks of an example.


def initial_deviations(network: JpegNetwork) -> Tensors:
    """Return a prior over the last layer's bias and its last few rows, all equally wide."""
    rows = network.second_hidden + 1
    directions = np.eye(rows, network.directions, dtype=np.float32)[::-1]
    shape = (NETWORKS, POSITIONS, network.directions, OUTPUTS)
    return {
        "directions": np.tile(directions, (NETWORKS, POSITIONS, 1, 1)),
        "prior_std": np.full(shape, _FIRST_STD, np.float32),
        "kl_shares": np.ones(shape, np.int32),
    }


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    """Return the inverse square roots of some symmetric matrices, after a slight ridge."""
    values, vectors = np.linalg.eigh(matrices.astype(float))
    values = values.clip(0) + _RIDGE * values.mean(-1, keepdims=True) + 1e-6
    return np.asarray(vectors / np.sqrt(values)[..., None, :] @ vectors.swapaxes(-1, -2))


def _best_directions(moments: Sequence[np.ndarray], rows: int, count: int) -> np.ndarray:
    """Return the directions along which frames with these moments of every unit would gain most."""
    unit_products, _, output_products = products_of(np.mean(moments, 0), rows)
    # The last unit is the bias, whose square counts the samples.
    whitening = _inverse_root(unit_products / np.maximum(unit_products[..., -1:, -1:], 1))
    output_whitening = _inverse_root(output_products)
    spread = np.zeros_like(whitening)
    for frame_moments in moments:
        gradient = whitening @ products_of(frame_moments, rows)[1] @ output_whitening
        # The root keeps a few odd frames from choosing all the directions.
        size = np.sqrt(np.square(gradient).sum((-1, -2), keepdims=True)) + 1e-9
        spread += gradient @ gradient.swapaxes(-1, -2) / size
    _, vectors = np.linalg.eigh(spread)
    directions = np.zeros((*spread.shape[:-1], count), np.float32)
    strongest = (whitening @ vectors)[..., ::-1][..., :count]
    directions[..., : strongest.shape[-1]] = strongest
    return directions.clip(-_LARGEST_DIRECTION, _LARGEST_DIRECTION)


def fitted_deviations(tensors: Tensors, frames: Iterable[Frame]) -> Tensors:
    """Return the directions, the deviations and the shares that suit one or more frames."""
    networks = weights_of(tensors)
    rows = tensors[LAYERS[-1]].shape[2]
    every_unit = np.tile(np.eye(rows, dtype=np.float32), (NETWORKS, POSITIONS, 1, 1))
    count = tensors["directions"].shape[-1]
    measured = []
    moments = []
    for frame in frames:
        measured.append(frame)
        moments.append(write_and_measure(frame, networks, every_unit)[1])
    directions = _best_directions(moments, rows, count).astype(np.float16).astype(np.float32)
    quadratics = [
        quadratic_of(write_and_measure(frame, networks, directions)[1], count) for frame in measured
    ]

    deviations = np.full(tensors["prior_std"].shape, _FIRST_STD, np.float32)
    for _ in range(_ROUNDS):
        # This is MacKay's update. What is added to both sums holds a weight that few frames inform.
        squares = np.full_like(deviations, 0.5)
        informed = np.full_like(deviations, 0.5)
        for quadratic in quadratics:
            posterior = fit_posterior(quadratic, deviations)
            squares += posterior.mean**2
            informed += 1 - 1 / posterior.precision
        deviations = (deviations * np.sqrt(squares / informed)).clip(_LEAST_STD, _MOST_STD)

    curvatures = (quadratic.root_curvature**2 * _USUAL_SIZE for quadratic in quadratics)
    kl_nats = sum(np.log1p(curvature * deviations**2) for curvature in curvatures) / 2
    shares = np.rint(kl_nats * _SHARES_PER_NAT / len(quadratics)).clip(1, MAX_SHARE)
    return {
        "directions": directions,
        "prior_std": deviations.astype(np.float16).astype(np.float32),
        "kl_shares": shares.astype(np.int32),
    }
