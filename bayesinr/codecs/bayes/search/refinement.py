"""Refining the linear field's posterior by gradient, so that it allows for the rest of the decoder.

The posterior has a closed form only for a decoder that is an orthonormal transform. The real one
also filters across the tiles' borders (*lapping*), and adds a correction from the SIREN. So the
closed form is kept, but is applied to a *target* picture in place of the original. That target is
moved until the closed form's gradient is, on average, the true one. Each move is a natural gradient
step of the posterior's mean, estimated from one sample.
"""

import math
from functools import partial

import numpy as np

from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.search.analysis import TiledPictures
from bayesinr.codecs.bayes.search.gradient import (
    ErrorGradient,
    gradient_by_kernels,
    gradient_by_torch,
)
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.codecs.bayes.synthesis import DecodedField, FieldWeights, synthesise
from bayesinr.codecs.bayes.tiles import lap
from bayesinr.codecs.bayes.variances import is_coded, variances_of
from bayesinr.curves import Point, rate_point
from bayesinr.inr.network.inference import Siren
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.threads import Threads

# Step n moves the target by the share _FIRST_STEP_SIZE / (1 + _STEP_DECAY * n) of the way. The
# shrinking steps average out the noise of the samples.
_FIRST_STEP_SIZE = 0.9
_STEP_DECAY = 0.5


def refine_target(
    tiled: TiledPictures,
    side: SideInformation,
    original: np.ndarray,
    siren: Siren,
    *,
    steps: int,
    machine: Machine,
    log: list[Point] | None,
) -> TiledPictures:
    """Return the tiles of a target whose closed-form posterior decodes closer to the original.

    `tiled` holds the original, which is (planes, height, width) in 8-bit levels. The result keeps
    its bases and turns, and suits the noise that `side` names. `log` gains a point for each step.
    """
    plane_count, height, width = original.shape
    noise = np.float32(noise_of(side.noise_index))
    original_in_noises = original / noise
    target = original.copy()
    rng = np.random.default_rng(0)
    for step in range(steps):
        field, kl_nats = sample_field(tiled, side, (height, width), rng)
        gradient, error_nats = _gradient(field, siren, original_in_noises, machine, tiled.threads)
        if not math.isfinite(error_nats):
            break
        if log is not None:
            mean_square = 2 * error_nats * float(noise) ** 2 / (3 * height * width)
            log.append(rate_point("field", kl_nats, error_nats, mean_square))

        # The closed form takes the gradient to be the sample less the target. For this sample,
        # that would be true of the following target.
        gradient = _allow_for_lapping(gradient, tiled.prior.lap, tiled.prior.network.tile)
        matching_target = (field.planes[:plane_count] - gradient) * noise
        step_size = np.float32(_FIRST_STEP_SIZE / (1 + _STEP_DECAY * step))
        target += step_size * (matching_target - target)

        bases = tiled.bases
        turns = tiled.turns
        tiled = TiledPictures(tiled.costs, target[None], tiled.threads)
        tiled.set_orientations(bases, turns)
    return tiled


def sample_field(
    tiled: TiledPictures, side: SideInformation, size: tuple[int, int], rng: np.random.Generator
) -> tuple[DecodedField, float]:
    """Return the field of one random sample from the closed-form posterior, and its KL in nats.

    `size` is the picture's (height, width). No trellis runs, so this is much quicker than coding.
    """
    log_variances = side.log_variances(tiled.prior)
    coarse_log_variances, tile_log_variances = np.split(log_variances, [side.coarse.size])
    coarse_weights, coarse_nats = _sample_weights(
        tiled.ideal_coarse_weights(side.noise_index), coarse_log_variances, rng
    )
    means = side.coarse.synthesise(coarse_weights)
    tile_weights, tile_nats = _sample_weights(
        tiled.ideal_tile_weights(side, means), tile_log_variances, rng
    )
    weights = FieldWeights(coarse_weights, tile_weights)
    field = synthesise(tiled.prior, side, log_variances, weights, size, tiled.threads)
    return field, coarse_nats + tile_nats


def _sample_weights(
    ideal_weights: np.ndarray, log_variances: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, float]:
    """Return a flat sample from the posterior of some weights, and that posterior's KL in nats.

    In units of the noise, a weight of variance `v` and ideal value `x` has the posterior N(k x, k),
    where the shrinkage k is 1 - 1 / v. A weight that is not coded is 0.
    """
    places = np.flatnonzero(is_coded(log_variances))
    variances = variances_of(log_variances[places])
    ideal = ideal_weights.ravel()[places]
    shrinkage = 1 - 1 / variances
    normals = rng.standard_normal(len(places), np.float32)
    weights = np.zeros(len(log_variances), np.float32)
    weights[places] = shrinkage * ideal + np.sqrt(shrinkage) * normals
    kl_nats = float((shrinkage * (ideal**2 / variances - 1) + np.log(variances)).sum()) / 2
    return weights, kl_nats


def _gradient(
    field: DecodedField, siren: Siren, original: np.ndarray, machine: Machine, threads: Threads
) -> ErrorGradient:
    """Return the error and its gradient, from torch or from the kernels as the machine prefers."""
    if machine.uses_torch():
        return machine.run_on_device(partial(gradient_by_torch, field, siren, original))
    return gradient_by_kernels(field, siren, original, threads)


def _allow_for_lapping(gradient: np.ndarray, lap_matrix: np.ndarray, tile: int) -> np.ndarray:
    """Return a (planes, height, width) gradient as the change of target that would give it.

    The closed form measures error before the lapping filter, which is not quite orthonormal. So the
    gradient goes back through the filter by its transpose, and then forward through the filter.
    """
    _, height, width = gradient.shape
    whole_tiles = np.pad(gradient, [(0, 0), (0, -height % tile), (0, -width % tile)])
    lap(whole_tiles, lap_matrix @ lap_matrix.T, tile)
    return whole_tiles[:, :height, :width]
