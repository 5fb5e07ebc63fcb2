"""Correcting a step map from a decoded picture's errors: one round of reweighted least squares.

A *step map* gives each cell of the picture, and each wavelet level, a quantiser step of its own.
The first map guesses from the original where an error will show. This one has seen the errors.

A term's *pull* in a cell or a level is the inner product there of its gradient and the error. Where
the perceptual metric pulls harder than the squared error does, the step becomes finer.
"""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.eye.objective import METRIC_SHARE, EyeObjective
from bayesinr.codecs.photo.pooling import block_means
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.step_map import WEIGHED_LEVELS, StepMap
from bayesinr.codecs.photo.windows import parts_of
from bayesinr.runtime.devices import Machine

# This share of the cells' mean pull is added to each. A cell with next to no error says little, and
# so stays as it is.
_FLOOR_SHARE = 0.15
_MOST_FINER_OCTAVES = 1.5
_TINY = 1e-12  # It keeps a perfect picture from dividing by zero.


def reweighted_step_map(
    planes: np.ndarray, decoded: np.ndarray, canvas: Canvas, machine: Machine
) -> StepMap:
    """Return the canvas's step map, corrected for the errors of what `planes` has `decoded` to.

    Both pictures are (height, width, 3), on the scale of 8-bit samples.
    """
    # Along the first axis of each are the squared error's pulls, and then the metric's.
    pixel_pulls = np.zeros((2, canvas.height, canvas.width), np.float32)
    level_pulls = np.zeros((2, WEIGHED_LEVELS, 2))
    for window, part in parts_of(canvas):
        of_error, of_metric, weight = EyeObjective(planes[window], part, machine).slopes(
            decoded[window]
        )
        error = decoded[window] - planes[window]
        error_pyramid = analyse(error)
        gradients = (of_error, of_metric * weight if weight else of_error)
        for term, gradient in enumerate(gradients):
            pixel_pulls[term][window] = np.einsum("yxc,yxc->yx", gradient, error)
            level_pulls[term] += _pulls_by_level(gradient, error_pyramid)
    cell_side = 1 << canvas.map.cell_bits
    error_pulls = block_means(pixel_pulls[0], cell_side)
    metric_pulls = block_means(pixel_pulls[1], cell_side)
    cell_octaves = _coarser_octaves(
        error_pulls, metric_pulls, _FLOOR_SHARE * abs(error_pulls.mean())
    )
    level_octaves = _coarser_octaves(level_pulls[0], level_pulls[1], 0)
    return canvas.map.coarser(cell_octaves, level_octaves)


def _pulls_by_level(gradient: np.ndarray, error_pyramid: list[list[np.ndarray]]) -> np.ndarray:
    """Return a gradient's pull in each level's luma and chroma, as (WEIGHED_LEVELS, 2)."""
    pulls = np.zeros((WEIGHED_LEVELS, 3))
    for level, (bands, error_bands) in enumerate(
        zip(analyse(gradient), error_pyramid, strict=True)
    ):
        for band, error in zip(bands[1:], error_bands[1:], strict=True):
            pulls[min(level, WEIGHED_LEVELS - 1)] += np.einsum("yxc,yxc->c", band, error)
    return np.add.reduceat(pulls, [0, 1], 1)  # This adds the two chromas.


def _coarser_octaves(error_pulls: np.ndarray, metric_pulls: np.ndarray, floor: float) -> np.ndarray:
    """Return how many octaves coarser each step should be, for about as many bytes in all."""
    error_pulls = error_pulls.clip(0)
    pull_ratios = (metric_pulls.clip(0) + floor + _TINY) / (error_pulls + floor + _TINY)
    error_weights = 1 + METRIC_SHARE * (pull_ratios - 1)
    # The best step goes as the inverse root of its error's weight.
    octaves = (-np.log2(error_weights) / 2).clip(-_MOST_FINER_OCTAVES)
    return octaves - np.average(octaves, weights=error_pulls + _TINY)
