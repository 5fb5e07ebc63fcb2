"""What the model remembers of the blocks that are coded, as vector code with a block in each lane.

*Vector code* runs once, at compile time, and emits instructions that work on sixteen *lanes* at
once. `when` and `steps` emit a branch and a loop, `repeated` puts one number in every lane, and a
last index of 0 stands for all the lanes. A *turn* codes one 8×8 block in each lane. Each lane is
one row of blocks below the lane before it, and two columns behind.

Each block leaves a *record* of several *planes*, which have a number for each *position*, or place
in zigzag order. Unless a name says that they are in quantisation steps, they are dequantised.

- A coefficient's *edge prediction* is linear in the blocks above and to the left, and in this block
  so far. Its *innovation* is its value less that prediction.
- Its *residual* is its value less the mean that the network gave. Its *miss* is the size of that.
  Its *surprise* is how far the miss exceeds what the network foresaw.
- A *guide* is an earlier component's block at the same place, brought to this component's grid.
- A *regression* is a running least-squares fit of the innovations to one known number, which is
  its *regressor*. It is held as two sums, of which a block inherits shares from its neighbours.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import FREQUENCIES, POSITIONS, SIDE
from bayesinr.codecs.jpeg.arithmetic import shifted, total
from bayesinr.codecs.jpeg.layout import (
    AROUND,
    BORDER_BLOCKS,
    EARLIER,
    FURTHER,
    HIGHER,
    LINES,
    REGRESSIONS,
)
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import (
    FLOAT,
    LANES,
    AnyArray,
    Array,
    Int,
    Lanes,
    aligned_zeros,
    steps,
    when,
)

GUIDES = 2  # The first component, and the one before this.

# The planes of a record. The guides' values follow the block's own.
VALUES = 0
AT_GUIDE_VALUES = VALUES + 1
INNOVATIONS = AT_GUIDE_VALUES + GUIDES
RESIDUALS = INNOVATIONS + 1
MISSES = RESIDUALS + 1
NEAR_MISSES = MISSES + 1  # An average over the nearest few blocks.
FAR_MISSES = MISSES + 2  # An average over many blocks.
FAR_SURPRISES = MISSES + 3  # By how much the misses of many blocks were larger than foreseen.
REMAINING = MISSES + 4  # The number of coefficients other than 0, from this position on.
SUMMARY = MISSES + 5  # This plane's rows are not positions, but those below.
PLANES = SUMMARY + 1
PLANE_ROWS = POSITIONS + 1  # The last row stays 0. It is read for a frequency outside the block.

# The rows of the plane `SUMMARY`. A name with `AT_` is that of the first of several.
AT_PRODUCTS = 0  # Each regression's sum of its regressor times the innovation.
AT_SQUARES = REGRESSIONS  # Each regression's sum of its regressor's squares.
ALL_MISSES = 2 * REGRESSIONS  # The sum of the block's misses, in steps.
NEAR_COUNT = ALL_MISSES + 1  # The nearest few blocks' average number of coefficients other than 0.
AT_GUIDE_SIZES = ALL_MISSES + 2  # Each guide's sum of its innovations' magnitudes.

# The rows of `Context.edges`. Each is 1 if the picture's strip has a block on that side.
HAS_ABOVE, HAS_LEFT, HAS_RIGHT = range(3)

STEP, PER_STEP = range(2)  # The rows of `Context.steps`.

_HISTORY = 4  # The block to the upper left was coded three turns ago.
# Each of these is the share that a block's own number has in an average.
_NEAR_RATE = 1 / 4
_FAR_RATE = 1 / 32
_SURPRISE_RATE = 1 / 128
# Adding this and taking it away rounds a tiny number to 0. An average that fades over flat blocks
# would otherwise become denormal, and a processor is slow with those.
_SNAP = 256.0


class Geometry(NamedTuple):
    """The tables of `layout` that say which positions lie near which."""

    frequencies: AnyArray
    earlier: AnyArray
    further: AnyArray
    around: AnyArray
    higher: AnyArray
    lines: AnyArray


GEOMETRY = Geometry(
    *map(np.ascontiguousarray, (FREQUENCIES, EARLIER, FURTHER, AROUND, HIGHER, LINES))
)


class Context(NamedTuple):
    """The records around the sixteen blocks of a turn. An array's last axis is usually the lane."""

    history: AnyArray  # The records of this turn and of the three before, in a ring.
    # The record of the last lane's latest block in each column, which is the row above the first
    # lane's. It has no lanes.
    last_row: AnyArray
    above: AnyArray  # The neighbours' records. If one is missing, the other stands in for it.
    left: AnyArray
    corners: AnyArray  # The sum of the misses to the upper left and to the upper right.
    # For `experts`, the values of the blocks above, left, upper left and upper right, in turn.
    border_blocks: AnyArray
    edges: AnyArray  # Which neighbours each block has.
    guide_blocks: AnyArray  # (GUIDES, 16, 16): up to two by two blocks, by their frequencies.
    guide_rows: AnyArray  # (16, 8): one of those, once its rows are resampled.
    guide_innovations: AnyArray  # (GUIDES, PLANE_ROWS)
    steps: AnyArray  # (2, POSITIONS): each position's step, and its inverse. It has no lanes.
    geometry: Geometry


def new_context(table: np.ndarray, columns: int) -> Context:
    """Return an empty context for a component with this quantisation table and width in blocks."""

    def lanes(*shape: int) -> np.ndarray:
        """Return zeros of this shape for each lane."""
        return aligned_zeros((*shape, LANES), np.float32)

    step_sizes = steps_of(table)
    return Context(
        history=lanes(_HISTORY, PLANES, PLANE_ROWS),
        last_row=np.zeros((columns, PLANES, PLANE_ROWS), np.float32),
        above=lanes(PLANES, PLANE_ROWS),
        left=lanes(PLANES, PLANE_ROWS),
        corners=lanes(POSITIONS),
        border_blocks=lanes(BORDER_BLOCKS * POSITIONS),
        edges=lanes(3),
        guide_blocks=lanes(GUIDES, 2 * SIDE, 2 * SIDE),
        guide_rows=lanes(2 * SIDE, SIDE),
        guide_innovations=lanes(GUIDES, PLANE_ROWS),
        steps=np.stack([step_sizes, 1 / step_sizes]),
        geometry=GEOMETRY,
    )


def steps_of(table: np.ndarray) -> np.ndarray:
    """Return a quantisation table as float32. An entry of 0, which no encoder means, becomes 1."""
    return np.maximum(table, 1).astype(np.float32)


def record_of(context: Context, turn: Int) -> Array:
    """Return the record of the blocks of this turn, or of one of the three before."""
    record: Array = context.history.part(turn & (_HISTORY - 1))
    return record


def neighbours_mean(context: Context, plane: int, row: Int | int) -> Lanes:
    """Return the mean of a number in the record above and in the record to the left."""
    mean: Lanes = (context.above[plane, row, 0] + context.left[plane, row, 0]) * 0.5
    return mean


def edge_predictions(
    context: Context, weights: Weights, record: Array, plane: Int | int, position: Int
) -> tuple[Lanes, Lanes]:
    """Return a value's edge prediction, and its prediction from above less that from the left.

    The prediction from above is a weighted sum over the position's column of frequencies, in the
    block above and in this block. That from the left is over its row. The weights are the *taps*.
    """
    predictions = []
    for side, neighbour in enumerate((context.above, context.left)):
        line = [context.geometry.lines.integer(position, side, tap) for tap in range(SIDE)]
        values = [block[plane, place, 0] for block in (neighbour, record) for place in line]
        products = (
            value * weights.taps.repeated(position, side, tap) for tap, value in enumerate(values)
        )
        predictions.append(total(products))
    from_above, from_left = predictions
    blended = from_above * weights.blend.repeated(position, 0)
    blended += from_left * weights.blend.repeated(position, 1)
    return blended, from_above - from_left


@vector_part
def start_blocks(context: Context, weights: Weights, turn: Int, first_column: Int) -> None:
    """Gather the neighbours' records, and start this turn's. `first_column` is the first lane's."""
    has_above = context.edges[HAS_ABOVE, 0] > 0
    has_left = context.edges[HAS_LEFT, 0] > 0
    has_right = context.edges[HAS_RIGHT, 0] > 0
    record = record_of(context, turn)
    last_column = context.last_row.shape[0] - 1

    def in_row_above(offset: int, plane: Int | int, row: Int) -> Lanes:
        """Return a number of the blocks in the row above, so many columns to the right."""
        column = (first_column + offset).at_most(last_column)
        column = column - (column >> 63)  # The shift gives -1 for -1, which so becomes 0.
        # The lane before was in this column two turns ago. The first lane has none before it, and
        # reads the row that the last lane left.
        in_lane_before = record_of(context, turn - 2 + offset)[plane, row, 0]
        return shifted(in_lane_before, context.last_row.repeated(column, plane, row))

    for plane in steps(PLANES):
        for row in steps(POSITIONS):
            above = has_above.choose(in_row_above(0, plane, row), 0)
            left = has_left.choose(record_of(context, turn - 1)[plane, row, 0], above)
            context.above[plane, row, 0] = has_above.choose(above, left)
            context.left[plane, row, 0] = left
            record[plane, row, 0] = Lanes(0)

    def in_corners(plane: int, position: Int) -> tuple[Lanes, Lanes]:
        """Return a number of the blocks to the upper left and to the upper right."""
        above = context.above[plane, position, 0]
        upper_left = has_left.choose(in_row_above(-1, plane, position), above)
        upper_right = has_right.choose(in_row_above(1, plane, position), above)
        return has_above.choose(upper_left, above), has_above.choose(upper_right, above)

    for position in steps(POSITIONS):
        context.corners[position, 0] = total(in_corners(MISSES, position))
        beside = [block[VALUES, position, 0] for block in (context.above, context.left)]
        for number, value in enumerate([*beside, *in_corners(VALUES, position)]):
            context.border_blocks[position + number * POSITIONS, 0] = value

    # Each regression's sums start as shares of those above and to the left.
    for term in steps(REGRESSIONS):
        for row in (term + AT_PRODUCTS, term + AT_SQUARES):
            inherited = context.above[SUMMARY, row, 0] * weights.inheritance.repeated(term, 0)
            inherited += context.left[SUMMARY, row, 0] * weights.inheritance.repeated(term, 1)
            record[SUMMARY, row, 0] = (inherited + _SNAP) - _SNAP


@vector_part
def start_guide(
    context: Context, weights: Weights, turn: Int, guide: Int, rows: Int, columns: Int
) -> None:
    """Set a guide's values and innovations from its `rows` by `columns` blocks, each 1 or 2."""
    record = record_of(context, turn)
    plane = guide + AT_GUIDE_VALUES
    blocks = context.guide_blocks.part(guide)
    resampled = context.guide_rows

    # A matrix takes the frequencies of one block, or of two side by side, to those of one block.
    # It is applied along each row here, and then down each column.

    for row in steps(rows * SIDE):
        for frequency in range(SIDE):
            resampled[row, frequency, 0] = Lanes(0)
        for column in steps(columns * SIDE):
            for frequency in range(SIDE):
                factor = weights.resampling.repeated(columns - 1, frequency, column)
                resampled[row, frequency, 0] += blocks[row, column, 0] * factor
    for row in steps(rows * SIDE):
        for position in steps(POSITIONS):
            vertical = context.geometry.frequencies.integer(position, 0)
            horizontal = context.geometry.frequencies.integer(position, 1)
            factor = weights.resampling.repeated(rows - 1, vertical, row)
            record[plane, position, 0] += resampled[row, horizontal, 0] * factor

    for position in steps(POSITIONS):
        predicted, _ = edge_predictions(context, weights, record, plane, position)
        innovation = record[plane, position, 0] - predicted
        context.guide_innovations[guide, position, 0] = innovation
        record[SUMMARY, guide + AT_GUIDE_SIZES, 0] += abs(innovation)


@vector_part
def finish_blocks(context: Context, turn: Int, last_column: Int) -> None:
    """Complete this turn's records. The last lane's is kept for `last_column`, unless it is -1."""
    record = record_of(context, turn)

    def average(plane: int, row: Int | int, latest: Lanes, rate: float) -> None:
        """Set a number to the neighbours' mean of it, moved toward this block's `latest`."""
        mean = neighbours_mean(context, plane, row)
        record[plane, row, 0] = (mean + (latest - mean) * rate + _SNAP) - _SNAP

    # The positions go from last to first. `REMAINING` has held 1 for each coefficient other than 0,
    # and so becomes the count of those from each position on.
    for done in steps(POSITIONS):
        position = Int(POSITIONS - 1) - done
        miss = record[MISSES, position, 0]
        average(NEAR_MISSES, position, miss, _NEAR_RATE)
        average(FAR_MISSES, position, miss, _FAR_RATE)
        # Until now, that plane has held the block's own surprises.
        average(FAR_SURPRISES, position, record[FAR_SURPRISES, position, 0], _SURPRISE_RATE)
        record[REMAINING, position, 0] += record[REMAINING, position + 1, 0]
    average(SUMMARY, NEAR_COUNT, record[REMAINING, 0, 0], _NEAR_RATE)

    with when(last_column > -1):
        for plane in steps(PLANES):
            for row in steps(POSITIONS):
                in_last_lane = record.read((plane, row, LANES - 1), FLOAT)
                context.last_row.write((last_column, plane, row), in_last_lane)
