"""Fitting the prior over the last layer to many frames: its directions, deviations and shares.

A picture's *posterior* moves the last layer along a few *directions* in its hidden units, by one
weight for each direction and output. The prior has a standard *deviation* for each such weight, and
a *share*, which says how much of a message's bits the weight takes.

The directions are those of the hidden units along which the frames' gradients differ most. The
deviations are then fitted by turns with the frames' posteriors, as the prior of a SIREN is. Most
weights would hardly move, so they get no deviation, and no message spends time on them.
"""

from collections.abc import Iterable, Sequence
from itertools import tee

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS
from bayesinr.codecs.jpeg.config import JpegNetwork
from bayesinr.codecs.jpeg.gradient import measure
from bayesinr.codecs.jpeg.layout import NETWORKS, OUTPUTS
from bayesinr.codecs.jpeg.posterior import fit_posterior
from bayesinr.codecs.jpeg.quadratic import quadratic_of
from bayesinr.codecs.jpeg.weights import Weights, weights_of
from bayesinr.priors.prior import MAX_SHARE, Tensors
from bayesinr.training.frames import Frame

_ROUNDS = 8  # Each fits the frames' posteriors, and then the deviations.
_FIRST_STD = 0.015
_LEAST_STD = 0.0005
_MOST_STD = 0.5
_LARGEST_DIRECTION = 100  # No entry of a direction is larger.
_RIDGE = 1e-3  # As a share of a matrix's mean eigenvalue.
_SHARES_PER_NAT = 1000
_SENT_WEIGHTS = 16_384  # More would save almost nothing, and the trellis takes time for each.
_SIZE_FLOOR = 0.05  # As a share of the mean size of an output's gradients over all positions.
_STEADYING = 0.25  # In frames. It holds the deviation of a weight that few frames inform.
_USUAL_SIZE = 8  # A whole photo is taken to have so many times the blocks of an example.


def initial_deviations(network: JpegNetwork) -> Tensors:
    """Return a prior over the last layer's bias and its last few rows, all equally wide."""
    rows = network.second_hidden + 1
    directions = np.eye(rows, network.directions, dtype=np.float32)[::-1]
    shape = (NETWORKS, POSITIONS, network.directions, OUTPUTS)
    return {
        "directions": np.tile(directions, (NETWORKS, 1, 1)),
        "prior_std": np.full(shape, _FIRST_STD, np.float32),
        "kl_shares": np.ones(shape, np.int32),
    }


def _inverse_root(matrices: np.ndarray) -> np.ndarray:
    """Return the inverse square roots of some symmetric matrices, after a slight ridge."""
    values, vectors = np.linalg.eigh(matrices.astype(float))
    values = values.clip(0) + _RIDGE * values.mean(-1, keepdims=True) + 1e-6
    return np.asarray(vectors / np.sqrt(values)[..., None, :] @ vectors.swapaxes(-1, -2))


def _best_directions(
    frames: Iterable[Frame], networks: Sequence[Weights], count: int
) -> np.ndarray:
    """Return the directions along which these frames would gain most."""
    rows = networks[0].layers[-2].biases.shape[1] + 1
    every_unit = np.tile(np.eye(rows, dtype=np.float32), (NETWORKS, 1, 1))
    unit_products = np.zeros((NETWORKS, rows, rows))
    spread = np.zeros_like(unit_products)
    for frame in frames:
        moments = measure(frame, networks, every_unit).moments
        unit_products += moments.unit_products.sum(1)
        # The last unit is the bias, so its curvature is the size of an output's gradients.
        sizes = moments.curvature[:, :, -1:]
        floor = _SIZE_FLOOR * sizes.mean(1, keepdims=True) + 1e-3
        gradient = moments.gradient / np.sqrt(sizes + floor)
        products = (gradient @ gradient.swapaxes(-1, -2)).sum(1)
        # The root keeps a few odd frames from choosing all the directions.
        spread += products / (np.sqrt(products[:, -1:, -1:]) + 1e-9)
    # The best directions have the most of that spread for each unit of the hidden units' variance.
    # They are the strongest eigenvectors once the hidden units are whitened.
    whitening = _inverse_root(unit_products / np.maximum(unit_products[:, -1:, -1:], 1))
    _, vectors = np.linalg.eigh(whitening @ spread @ whitening)
    directions = np.zeros((NETWORKS, rows, count), np.float32)
    strongest = (whitening @ vectors)[..., ::-1][..., :count]
    directions[..., : strongest.shape[-1]] = strongest
    return directions.clip(-_LARGEST_DIRECTION, _LARGEST_DIRECTION)


def fitted_deviations(tensors: Tensors, frames: Iterable[Frame]) -> Tensors:
    """Return the directions, the deviations and the shares that suit one or more frames."""
    networks = weights_of(tensors)
    first_pass, second_pass = tee(frames)
    directions = _best_directions(first_pass, networks, tensors["directions"].shape[-1])
    quadratics = [quadratic_of(measure(x, networks, directions).moments) for x in second_pass]

    deviations = np.full(tensors["prior_std"].shape, _FIRST_STD, np.float32)
    for _ in range(_ROUNDS):
        # This is MacKay's update: a variance becomes the sum of the posteriors' squared means, over
        # the sum of how far each frame determines the weight, from 0 to 1.
        squares = np.full_like(deviations, _STEADYING)
        informed = np.full_like(deviations, _STEADYING)
        for quadratic in quadratics:
            posterior = fit_posterior(quadratic, deviations)
            squares += posterior.mean**2
            informed += 1 - 1 / posterior.precision
        deviations = (deviations * np.sqrt(squares / informed)).clip(_LEAST_STD, _MOST_STD)

    kl_nats = np.zeros_like(deviations)
    for quadratic in quadratics:
        kl_nats += np.log1p(quadratic.root_curvature**2 * _USUAL_SIZE * deviations**2) / 2
    shares = np.rint(kl_nats * _SHARES_PER_NAT / len(quadratics)).clip(1, MAX_SHARE)
    unsent = np.argsort(kl_nats, axis=None)[:-_SENT_WEIGHTS]
    deviations.flat[unsent] = 0
    shares.flat[unsent] = 1
    return {
        "directions": directions,
        "prior_std": deviations.astype(np.float16).astype(np.float32),
        "kl_shares": shares.astype(np.int32),
    }
