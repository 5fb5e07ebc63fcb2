"""Range coding all that a photo's stream holds besides the context model's own symbols.

Before the wavelet coefficients come the step map, which varies the quantiser's step, the gain of a
reference picture, and the picture's average colour. After them come the ceilings on the noise that
a decoder may add as texture.

Each function serves both sides. If the coder writes, it writes the value that it is passed. If the
coder reads, that value is only a placeholder. Either way it returns what a decoder will have.
"""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.reference import GAIN_UNIT, MOST_GAIN
from bayesinr.codecs.photo.step_map import CELL_BITS, MOST_CELL, MOST_WEIGHT, StepMap, cells_of
from bayesinr.entropy.range_coder import RangeCoder

AVERAGE_STEP = 2  # The coarsest low band is plainly rounded, to multiples of this many steps.
MOST_CEILING = 5  # The largest code of a ceiling.

# The remaining numbers are part of the format.
_CELL_SIZE_BITS = 3  # They choose one of the eight `CELL_BITS`.
_WEIGHT_ORDER = 3  # Of the Exp-Golomb code of a step map's weight.
_GAIN_ORDER = 7  # Of that of a gain's distance from 1.
_LEAST_PROBABILITY = 128  # Out of 65,536, for any decision about a cell.
_CONTEXTS = 4  # A cell's context says how much its neighbours disagree.
# A cell is a chain of decisions, each with its own tally: whether it differs from its prediction,
# whether it is lower, and whether it is further off than 1, than 2, and than any larger distance.
_DIFFERS, _IS_LOWER, _DECISIONS = 0, 1, 5


def code_average(coder: RangeCoder, canvas: Canvas, counts: list[int]) -> list[int]:
    """Code the coarsest low band, as three counts of `AVERAGE_STEP`. Grey has 0 for its chromas."""
    gain = low_gain(level_sizes(canvas.height, canvas.width))
    order = int(16 * gain / canvas.step).bit_length()  # That of a usual count.
    coded_counts = [0, 0, 0]
    for colour in range(canvas.colour_count):
        coded_counts[colour] = coder.signed(counts[colour], order)
    coder.check()
    return coded_counts


def code_gain(coder: RangeCoder, gain: int) -> int:
    """Code a reference's gain, which takes one bit if it is `GAIN_UNIT`."""
    if not coder.bits(gain != GAIN_UNIT, 1):
        return GAIN_UNIT
    return _clamped(GAIN_UNIT + coder.signed(gain - GAIN_UNIT, _GAIN_ORDER), MOST_GAIN)


def code_map(coder: RangeCoder, size: tuple[int, int], step_map: StepMap) -> StepMap:
    """Code the step map of a picture of this (height, width). A reader passes `FLAT`."""
    cell_bits = CELL_BITS[coder.bits(CELL_BITS.index(step_map.cell_bits), _CELL_SIZE_BITS)]
    weights = step_map.weights.ravel().tolist()
    if coder.bits(any(weights), 1):
        weights = [_clamped(coder.signed(weight, _WEIGHT_ORDER), MOST_WEIGHT) for weight in weights]
    cells = np.broadcast_to(step_map.cells, cells_of(*size, cell_bits))
    cells = _code_cells(coder, cells, -MOST_CELL, MOST_CELL)
    return StepMap(cell_bits, cells, np.reshape(weights, step_map.weights.shape))


def code_ceilings(coder: RangeCoder, step_map: StepMap, ceilings: np.ndarray | int) -> np.ndarray:
    """Code the texture's ceiling for each of the step map's cells. A reader passes 0."""
    return _code_cells(coder, np.broadcast_to(ceilings, step_map.cells.shape), 0, MOST_CEILING)


def _clamped(number: int, limit: int) -> int:
    """Return the number from `-limit` to `limit` that is nearest to `number`."""
    return min(max(number, -limit), limit)


def _code_cells(coder: RangeCoder, cells: np.ndarray, low: int, high: int) -> np.ndarray:
    """Code a grid of integers from `low` to `high`, each from those to its left and above.

    The probabilities adapt, so a cell whose neighbours agree costs next to nothing.
    """
    tallies = [[[1, 1] for _ in range(_DECISIONS)] for _ in range(_CONTEXTS)]
    rows = cells.tolist()
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            prediction, context = _predict_cell(rows, y, x)
            difference = _code_difference(coder, tallies[context], cell - prediction, high - low)
            row[x] = min(max(prediction + difference, low), high)
        coder.check()
    return np.array(rows)


def _predict_cell(rows: list[list[int]], y: int, x: int) -> tuple[int, int]:
    """Return a cell's prediction, which is the median predictor of JPEG-LS, and its context."""
    if y == 0:
        left = rows[0][x - 1] if x else 0
        return left, 0
    row_above = rows[y - 1]
    above = row_above[x]
    left = rows[y][x - 1] if x else above
    above_left = row_above[max(x - 1, 0)]
    above_right = row_above[min(x + 1, len(row_above) - 1)]
    prediction = sorted([left, above, left + above - above_left])[1]
    disagreement = abs(left - above_left) + abs(above - above_left) + abs(above_right - above)
    return prediction, min((disagreement + 1) // 2, _CONTEXTS - 1)


def _code_difference(
    coder: RangeCoder, tallies: list[list[int]], difference: int, most: int
) -> int:
    """Code a cell's difference from its prediction, of at most `most`, and update the `tallies`."""
    if not coder.tallied(difference != 0, tallies[_DIFFERS], _LEAST_PROBABILITY):
        return 0
    is_lower = coder.tallied(difference < 0, tallies[_IS_LOWER], _LEAST_PROBABILITY)
    distance = 1
    while distance < most:
        tally = tallies[min(distance + 1, _DECISIONS - 1)]
        if not coder.tallied(abs(difference) > distance, tally, _LEAST_PROBABILITY):
            break
        distance += 1
    return -distance if is_lower else distance
