"""A step map that suits one decoded picture: a round of reweighted least squares.

The first map guesses from the original where an error will show. This one has seen the errors.
Where the eye's cost rises faster with them than their squares do, the step becomes finer.
"""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.eye.objective import MEASURE_SHARE, EyeObjective
from bayesinr.codecs.photo.pooling import block_means
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.refine import parts_of
from bayesinr.codecs.photo.step_map import WEIGHED_LEVELS, StepMap
from bayesinr.runtime.devices import Machine

_FLOOR = 0.15  # Of a cell's mean error. One with next to none says little, and stays as it is.
_MOST_OCTAVES = 1.5


def _by_level(slope: np.ndarray, errors: list[list[np.ndarray]]) -> np.ndarray:
    """Their inner products, (WEIGHED_LEVELS, 2): luma's and chroma's."""
    sums = np.zeros((WEIGHED_LEVELS, 3))
    for level, (bands, others) in enumerate(zip(analyse(slope), errors, strict=True)):
        for band, other in zip(bands[1:], others[1:], strict=True):
            sums[min(level, WEIGHED_LEVELS - 1)] += np.einsum("yxc,yxc->c", band, other)
    return np.add.reduceat(sums, [0, 1], 1)


def _octaves(squares: np.ndarray, measures: np.ndarray, floor: float) -> np.ndarray:
    """How much coarser each step should be, with about as many bytes in all."""
    squares = squares.clip(0)
    ratios = (measures.clip(0) + floor + 1e-12) / (squares + floor + 1e-12)
    octaves = (-np.log2(1 + MEASURE_SHARE * (ratios - 1)) / 2).clip(-_MOST_OCTAVES)
    return octaves - np.average(octaves, weights=squares + 1e-12)


def reweighted_step_map(
    planes: np.ndarray, drawn: np.ndarray, canvas: Canvas, machine: Machine
) -> StepMap:
    """`drawn` is what the original's `planes` decode to. Both are (height, width, 3) in levels."""
    pixels, levels = np.zeros((2, *canvas[:2]), np.float32), np.zeros((2, WEIGHED_LEVELS, 2))
    for window, part in parts_of(canvas):
        objective = EyeObjective(planes[window], part, machine)
        by_error, by_measure, weight = objective.slopes(drawn[window])
        errors = analyse(error := drawn[window] - planes[window])
        for number, slope in enumerate((by_error, by_measure * weight if weight else by_error)):
            pixels[number][window] = np.einsum("yxc,yxc->yx", slope, error)
            levels[number] += _by_level(slope, errors)
    squares, measures = (block_means(x, 1 << canvas.map.cell_bits) for x in pixels)
    cells = _octaves(squares, measures, _FLOOR * abs(squares.mean()))
    return canvas.map.coarser(cells, _octaves(levels[0], levels[1], 0))
