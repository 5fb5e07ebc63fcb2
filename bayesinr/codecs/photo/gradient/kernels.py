"""The gradient of what a pass does at each site. An activation counts as itself over `UNIT`."""

import numpy as np

from bayesinr.codecs.photo.arithmetic import LOG_SCALE_RANGE, SMALLEST_SCALE, UNIT
from bayesinr.codecs.photo.layout import COEFFICIENT_FEATURES, MEAN_DEGREES, SHARE, WEIGHTS
from bayesinr.entropy.symbols import CERTAIN, COLOUR_STRIDE, LOG_SCALE, ONE, ZERO, logit_row
from bayesinr.kernels.compiling import kernel, part
from bayesinr.kernels.network import LIMIT
from bayesinr.settings import ERROR_WEIGHT

_LOWEST, _HIGHEST = (UNIT * end for end in LOG_SCALE_RANGE)


@part
def _tail(u: float) -> tuple[float, float]:
    """`symbols.tail_root`, and the slope of its logarithm by that of `u`."""
    root = 1 + u * (3 / 16 + u * (3 / 32))
    return root, u * (3 / 16 + u * (3 / 16)) / root


@part
def _through_squash(x: float, by_squashed: float, by_size: float) -> float:
    return float((by_squashed + np.sign(x) * by_size) / (1 + abs(x)))


@kernel
def through_coded(
    coded: tuple[np.ndarray, ...],
    luma: tuple[np.ndarray, ...],
    by_news: np.ndarray,
    yes: np.ndarray,
    scales: np.ndarray,
    fits_scale: bool,
    by_values: np.ndarray,
    by_means: np.ndarray,
    by_head: np.ndarray,
) -> None:
    """For chroma and then for luma, whose gradient chroma adds to.

    The target moves the decoded value and its offset alike, so `by_values` stands for
    both. It and `by_means` have all three colours. With `fits_scale`, a scale also
    answers for its mean's misses.
    """
    head, mean, offsets, quantisers, values, targets = coded
    colours = mean.shape[1]
    first = colours - 1
    for site in range(len(mean)):
        for n in range(colours):
            colour, at, new = first + n, n * COLOUR_STRIDE, first * COEFFICIENT_FEATURES + n
            value, offset, target = values[site, n], offsets[site, n], targets[site, n]
            by_own = by_news[site, new]
            if first:
                by_both, lead = by_news[site, 3 * COEFFICIENT_FEATURES + n] / 2, luma[4][site, 0]
                by_own += by_both * np.sign(lead) * np.log1p(abs(lead))
                by_news[site, 0] += by_both * np.sign(value) * np.log1p(abs(value))
            by_values[site, colour] += (
                _through_squash(value, by_own, by_news[site, new + 2 * colours])
                + _through_squash(
                    offset, by_news[site, new + colours], by_news[site, new + 3 * colours]
                )
                - 2 * ERROR_WEIGHT * (value - target)
            )

            log_scale, miss = head[site, at + LOG_SCALE], target - mean[site, n]
            scale = scales[log_scale + LIMIT]
            by_mean = -(MEAN_DEGREES + 1) * miss / (MEAN_DEGREES * scale * scale + miss * miss)
            by_means[site, colour], by_head[site, at + SHARE] = by_mean, by_mean * scale
            by_scale = by_mean * head[site, at + SHARE] / UNIT
            if fits_scale:
                by_scale += (1 + by_mean * miss) / scale
            if first:
                by_head[site, at + WEIGHTS] = by_mean * luma[4][site, 0] / 4
                by_head[site, at + WEIGHTS + 1] = by_mean * luma[2][site, 0] / 4
                led = head[site, at + WEIGHTS] + head[site, at + WEIGHTS + 1]
                by_values[site, 0] += by_mean * led / (4 * UNIT)

            quantiser = int(quantisers[site, n])
            size = (int(abs(offset)) + quantiser) >> 1
            for asked in range(min(size + 1, 2)):
                column = at + (ONE if asked else ZERO) + quantiser
                by_head[site, column] = yes[logit_row(head[site, column])] / CERTAIN - (
                    size == asked
                )
            if size > 1:
                _, at_start = _tail((3 - quantiser) / scale)
                near, at_near = _tail((2 * size - 1 - quantiser) / scale)
                far, at_far = _tail((2 * size + 1 - quantiser) / scale)
                odds = 1 / max((far / near) ** 4 - 1, 1e-12)
                by_scale += 4 * (at_start - at_near + odds * (at_far - at_near)) / scale
            if _LOWEST <= log_scale <= _HIGHEST:
                by_head[site, at + LOG_SCALE] = by_scale * (scale - SMALLEST_SCALE)


@kernel
def to_tap_weights(
    planes: np.ndarray, places: np.ndarray, taps: np.ndarray, by_means: np.ndarray, out: np.ndarray
) -> None:
    for site in range(len(by_means)):
        y, u, v = by_means[site, 0], by_means[site, 1], by_means[site, 2]
        for tap in range(len(taps)):
            place = np.uint64(places[site] + taps[tap])
            total = y * planes[place, 0] + u * planes[place, 1] + v * planes[place, 2]
            out[site, WEIGHTS + tap] += total * np.float32(1 / 8)


@kernel
def to_taps(
    planes: np.ndarray,
    places: np.ndarray,
    taps: np.ndarray,
    head: np.ndarray,
    by_means: np.ndarray,
    by_inputs: np.ndarray,
    first: int,
    by_planes: np.ndarray,
) -> None:
    """Through the means, and through the block, whose inputs hold the taps from `first` on."""
    for site in range(len(places)):
        for tap in range(len(taps)):
            place = np.uint64(places[site] + taps[tap])
            weight = np.float32(head[site, WEIGHTS + tap]) * np.float32(1 / (8 * UNIT))
            by_luma = by_inputs[site, first + tap] / (np.float32(1) + abs(planes[place, 0]))
            by_planes[place, 0] += by_luma + weight * by_means[site, 0]
            by_planes[place, 1] += weight * by_means[site, 1]
            by_planes[place, 2] += weight * by_means[site, 2]
