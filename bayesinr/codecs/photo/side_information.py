"""Range coding the step map and the texture's ceilings. Each function writes, or reads."""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.reference import GAIN_UNIT, MOST_GAIN
from bayesinr.codecs.photo.step_map import (
    CELL_BITS,
    MOST_CELL,
    MOST_WEIGHT,
    StepMap,
    cells_of,
)
from bayesinr.entropy.range_coder import RangeCoder

MOST_CEILING = 5
_LEAST_CHANCE = 128
_CONTEXTS, _QUESTIONS = 4, 5


def _code_cells(coder: RangeCoder, cells: np.ndarray, low: int, high: int) -> np.ndarray:
    """Each from those to its left and above. Where they agree, a cell costs next to nothing."""
    counts = [[[1, 1] for _ in range(_QUESTIONS)] for _ in range(_CONTEXTS)]

    def flag(count: list[int], yes: bool) -> bool:
        return coder.tallied(yes, count, _LEAST_CHANCE)

    rows = cells.tolist()
    for y, row in enumerate(rows):
        for x, cell in enumerate(row):
            above = rows[y - 1][x] if y else row[x - 1] if x else 0
            left = row[x - 1] if x else above
            corner, ahead = (rows[y - 1][min(max(x + n, 0), len(row) - 1)] for n in (-1, 1))
            corner, ahead = (corner, ahead) if y else (left, left)
            guess = sorted([left, above, left + above - corner])[1]
            own = counts[
                min(abs(left - corner) + abs(above - corner) + abs(ahead - above), 5) + 1 >> 1
            ]
            if flag(own[0], cell != guess):
                sign, size = -1 if flag(own[1], cell < guess) else 1, 1
                while size < high - low and flag(own[min(size + 1, 4)], abs(cell - guess) > size):
                    size += 1
                guess += sign * size
            row[x] = min(max(guess, low), high)
        coder.check()
    return np.array(rows)


def code_map(coder: RangeCoder, size: tuple[int, int], given: StepMap) -> StepMap:
    """Of a picture of this size. A reader gives any map."""
    cell_bits = CELL_BITS[coder.bits(CELL_BITS.index(given.cell_bits), 3)]
    weights = given.weights.ravel().tolist()
    if coder.bits(any(weights), 1):
        weights = [min(max(coder.signed(x, 3), -MOST_WEIGHT), MOST_WEIGHT) for x in weights]
    cells = np.broadcast_to(given.cells, cells_of(*size, cell_bits))
    cells = _code_cells(coder, cells, -MOST_CELL, MOST_CELL)
    return StepMap(cell_bits, cells, np.reshape(weights, given.weights.shape))


def code_ceilings(coder: RangeCoder, step_map: StepMap, given: np.ndarray | int) -> np.ndarray:
    """One for each of the map's cells. A reader gives 0."""
    return _code_cells(coder, np.broadcast_to(given, step_map.cells.shape), 0, MOST_CEILING)


AVERAGE_STEP = 2  # The coarsest low band is plainly rounded, to this many steps.


def code_average(coder: RangeCoder, canvas: Canvas, counts: list[int]) -> list[int]:
    """The three counts of `AVERAGE_STEP`."""
    gain = low_gain(level_sizes(canvas.height, canvas.width))
    order = int(16 * gain / canvas.step).bit_length()
    coded = [coder.signed(count, order) for count in (counts if canvas.colour else counts[:1])]
    coder.check()
    return coded + [0] * (3 - len(coded))


def code_gain(coder: RangeCoder, gain: int) -> int:
    if not coder.bits(gain != GAIN_UNIT, 1):
        return GAIN_UNIT
    return min(max(GAIN_UNIT + coder.signed(gain - GAIN_UNIT, 7), -MOST_GAIN), MOST_GAIN)
