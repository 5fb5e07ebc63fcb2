"""The compiled steps of the context model's backward pass that lie between its networks.

`grad_x` is the gradient of the picture's cost, in nats, with respect to `x`. Each kernel loops over
a *run*, which is some positions of one wavelet band, and row `i` of an array is for the `i`th.

A network's int16 outputs, its `head`, count as themselves over `UNIT`. They give each colour a
distribution, and a mean that is mostly a weighted sum of *taps*, the known values nearby.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import LOG_SCALE_RANGE, SMALLEST_SCALE, UNIT
from bayesinr.codecs.photo.layout import COEFFICIENT_FEATURES, MEAN_DEGREES, SHARE, WEIGHTS
from bayesinr.codecs.photo.runs import CodedRun
from bayesinr.entropy.symbols import CERTAIN, COLOUR_STRIDE, LOG_SCALE, ONE, ZERO, logit_row
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.network import LIMIT
from bayesinr.step_size import ERROR_WEIGHT

# Outside these activations a log scale is clamped, and has no gradient.
_LOWEST_LOG_SCALE, _HIGHEST_LOG_SCALE = (UNIT * end for end in LOG_SCALE_RANGE)


class RunGradients(NamedTuple):
    """The gradients with respect to a run's arrays, which chroma and then luma add to."""

    # Those of the features by which networks read the decoded coefficients.
    features: np.ndarray
    # (positions, 3). The quantiser's target moves a decoded value and its offset from the mean
    # alike, so this stands for both.
    values: np.ndarray
    means: np.ndarray  # (positions, 3)


class DistributionTables(NamedTuple):
    """The tables that turn a head's activations into a distribution."""

    probabilities: np.ndarray  # Out of `CERTAIN`, indexed by `logit_row`.
    scales: np.ndarray  # Indexed by a log scale plus `LIMIT`.


class Taps(NamedTuple):
    """Where the taps of a run are."""

    planes: np.ndarray  # All the planes of a level end to end, (planes * positions, 3).
    positions: np.ndarray
    offsets: np.ndarray  # From a position to each of its taps.


@part
def _tail(distance: float) -> tuple[float, float]:
    """Return the root of the distribution's tail at a distance in scales, and its log-log slope.

    A coefficient lies further from its mean with the probability of that root to the power -4.
    """
    root = 1 + distance * (3 / 16 + distance * (3 / 32))
    return root, distance * (3 / 16 + distance * (3 / 16)) / root


@part
def _tail_slope(size: int, quantiser: int, scale: float) -> float:
    """Return how fast the nats of an index's size grow with the scale, for a size above 1."""
    _, slope_at_start = _tail((3 - quantiser) / scale)
    near_root, slope_at_near = _tail((2 * size - 1 - quantiser) / scale)
    far_root, slope_at_far = _tail((2 * size + 1 - quantiser) / scale)
    odds_of_further = 1 / max((far_root / near_root) ** 4 - 1, 1e-12)
    return (
        4
        * (slope_at_start - slope_at_near + odds_of_further * (slope_at_far - slope_at_near))
        / scale
    )


@part
def _through_squash(x: float, grad_squashed: float, grad_size: float) -> float:
    """Return the gradient of `x`, from those of sign(x) log(1 + |x|) and of that feature's size."""
    return float((grad_squashed + np.sign(x) * grad_size) / (1 + abs(x)))


@kernel
def through_coding(
    coded: CodedRun,
    luma: CodedRun,
    tables: DistributionTables,
    fits_scale: bool,
    grad: RunGradients,
    grad_head: np.ndarray,
) -> None:
    """Fill `grad_head` and `grad.means`, and add to `grad.values`, for a run's chroma or its luma.

    Chroma must go first, since it adds to the gradients of the `luma` that it follows. The rate
    has no slope in a mean, so a Student's t of the target's distance stands in for it. With
    `fits_scale`, the scale answers for that distance too.
    """
    head = coded.head
    colour_count = coded.mean.shape[1]
    is_chroma = colour_count > 1
    first_colour = colour_count - 1  # Luma is one colour from 0, and chroma is two from 1.
    for i in range(len(coded.mean)):
        for n in range(colour_count):
            colour = first_colour + n
            start = n * COLOUR_STRIDE  # Of this colour's parameters, in the head.
            value = coded.values[i, n]
            offset = coded.offsets[i, n]
            target = coded.targets[i, n]

            # The value and the offset, through the features that were made of them.
            feature = first_colour * COEFFICIENT_FEATURES + n
            grad_squashed = grad.features[i, feature]
            if is_chroma:  # One feature is the product of squashed luma and this chroma.
                grad_product = grad.features[i, 3 * COEFFICIENT_FEATURES + n] / 2
                luma_value = luma.values[i, 0]
                grad_squashed += grad_product * np.sign(luma_value) * np.log1p(abs(luma_value))
                grad.features[i, 0] += grad_product * np.sign(value) * np.log1p(abs(value))
            from_value = _through_squash(
                value, grad_squashed, grad.features[i, feature + 2 * colour_count]
            )
            from_offset = _through_squash(
                offset,
                grad.features[i, feature + colour_count],
                grad.features[i, feature + 3 * colour_count],
            )
            # The trellis has already counted the coefficient's own error, so that is taken out.
            grad.values[i, colour] += from_value + from_offset - 2 * ERROR_WEIGHT * (value - target)

            # The mean, and the parameters that it was made from.
            log_scale = head[i, start + LOG_SCALE]
            scale = tables.scales[log_scale + LIMIT]
            miss = target - coded.mean[i, n]
            grad_mean = -(MEAN_DEGREES + 1) * miss / (MEAN_DEGREES * scale * scale + miss * miss)
            grad.means[i, colour] = grad_mean
            grad_head[i, start + SHARE] = grad_mean * scale
            grad_scale = grad_mean * head[i, start + SHARE] / UNIT
            if fits_scale:
                grad_scale += (1 + grad_mean * miss) / scale
            if is_chroma:
                grad_head[i, start + WEIGHTS] = grad_mean * luma.values[i, 0] / 4
                grad_head[i, start + WEIGHTS + 1] = grad_mean * luma.offsets[i, 0] / 4
                luma_weight = head[i, start + WEIGHTS] + head[i, start + WEIGHTS + 1]
                grad.values[i, 0] += grad_mean * luma_weight / (4 * UNIT)

            # The nats of the index's size: whether it is 0, whether it is 1, and then its tail.
            quantiser = int(coded.quantisers[i, n])
            size = (int(abs(offset)) + quantiser) >> 1
            for asked_size in range(min(size + 1, 2)):
                column = start + (ONE if asked_size else ZERO) + quantiser
                probability = tables.probabilities[logit_row(head[i, column])] / CERTAIN
                grad_head[i, column] = probability - (size == asked_size)
            if size > 1:
                grad_scale += _tail_slope(size, quantiser, scale)
            if _LOWEST_LOG_SCALE <= log_scale <= _HIGHEST_LOG_SCALE:
                grad_head[i, start + LOG_SCALE] = grad_scale * (scale - SMALLEST_SCALE)


@kernel
def to_tap_weights(taps: Taps, grad_means: np.ndarray, grad_head: np.ndarray) -> None:
    """Add to `grad_head` the gradient of each tap's weight, which the three colours share."""
    planes = taps.planes
    for i in range(len(grad_means)):
        grad_y, grad_u, grad_v = grad_means[i, 0], grad_means[i, 1], grad_means[i, 2]
        for tap in range(len(taps.offsets)):
            tapped = np.uint64(taps.positions[i] + taps.offsets[tap])
            total = (
                grad_y * planes[tapped, 0] + grad_u * planes[tapped, 1] + grad_v * planes[tapped, 2]
            )
            grad_head[i, WEIGHTS + tap] += total * np.float32(1 / 8)


@kernel
def to_taps(
    taps: Taps,
    head: np.ndarray,
    grad_means: np.ndarray,
    grad_inputs: np.ndarray,
    first_tap: int,
    grad_planes: np.ndarray,
) -> None:
    """Add the gradient of each tap to `grad_planes`, which is laid out like `taps.planes`.

    A tap reaches the means, by its weight in luma's `head`. Its squashed luma is also an input of
    the pass's block, in the columns of `grad_inputs` from `first_tap` on.
    """
    for i in range(len(taps.positions)):
        for tap in range(len(taps.offsets)):
            tapped = np.uint64(taps.positions[i] + taps.offsets[tap])
            weight = np.float32(head[i, WEIGHTS + tap]) * np.float32(1 / (8 * UNIT))
            from_block = grad_inputs[i, first_tap + tap] / (
                np.float32(1) + abs(taps.planes[tapped, 0])
            )
            grad_planes[tapped, 0] += from_block + weight * grad_means[i, 0]
            grad_planes[tapped, 1] += weight * grad_means[i, 1]
            grad_planes[tapped, 2] += weight * grad_means[i, 2]
