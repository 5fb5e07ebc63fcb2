"""Coding one component of a strip, sixteen blocks at a time.

A *component* is one channel of a JPEG, as 8×8 blocks of DCT coefficients, and a *strip* is some
rows of blocks that are coded as one stream. A *position* is a coefficient's place in zigzag order.
A small network forecasts each coefficient, for sixteen blocks at once, one in each vector *lane*.

Each lane takes every sixteenth row of blocks, and keeps two columns behind the lane before it. So
the blocks of one *turn* have their left and their three upper neighbours coded. A turn codes the
first position of all its blocks, then the second, and so on until every block has *ended*, which a
*flag* says once only zeros are left. A *band* is sixteen rows, one for each lane.

A *guide* is an earlier component, whose block at the same place helps the forecast. A *sample* is
all that the network read and wrote for one coefficient, as a column of numbers. One kernel both
writes and reads. A writer may also *survey* the samples, which keeps them to fit weights to.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import Component
from bayesinr.codecs.jpeg.context import (
    GUIDES,
    HAS_ABOVE,
    HAS_LEFT,
    HAS_RIGHT,
    Context,
    finish_blocks,
    new_context,
    start_blocks,
    start_guide,
    steps_of,
)
from bayesinr.codecs.jpeg.distribution import MOST_DECISIONS, code_end, code_value
from bayesinr.codecs.jpeg.inputs import BASE, Work, new_work, note_values, set_inputs
from bayesinr.codecs.jpeg.layout import (
    HAS_FLAG,
    HAS_VALUE,
    INPUTS,
    LUMA_INPUTS,
    POSITIONS,
    SIDE,
    VALUE,
)
from bayesinr.codecs.jpeg.network import set_forecast
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.entropy.range_coder import RangeCoder, flag_fault
from bayesinr.kernels.jit import kernel, part, vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, aligned_zeros, steps

_LAG = 2  # The columns by which a lane is behind the one before.
_TURNS_AT_ONCE = 31  # Odd, so that the rows of a survey do not share the cache's sets.
# The rows of `_Blocks.places`. A block's end is the position from which it has only zeros.
_ROW, _COLUMN, _END = range(3)


class _Guide(NamedTuple):
    """An earlier component, with its coefficients and the steps of its quantisation table.

    `rows` by `columns` of its blocks cover one block of the component that is being coded. Each is
    1 or 2, or both are 0 if the guide is unused.
    """

    coefficients: AnyArray
    steps: AnyArray
    rows: int
    columns: int


class _Blocks(NamedTuple):
    """The component that is being coded, and where each lane is in it."""

    coefficients: AnyArray
    guides: tuple[_Guide, ...]
    input_count: int
    period: int  # The turns that a lane spends on one row.
    places: AnyArray  # (3, LANES). A lane that has no block, or has finished it, has the end -1.


class _Stream(NamedTuple):
    """The range coder's state."""

    registers: AnyArray
    data: AnyArray
    is_reading: bool


class Survey(NamedTuple):
    """The samples of some turns. One with neither a value nor a flag is only padding."""

    samples: AnyArray  # (POSITIONS, rows, room): some rows of each sample, from `first_row`.
    counts: AnyArray  # (POSITIONS,): how much of the room is filled.
    first_row: int
    stride: int  # Only one turn in this many is kept.
    phase: int  # A turn is kept if its number over the stride leaves this remainder.


_NO_SURVEY = Survey(np.zeros((POSITIONS, 0, 0), np.float32), np.zeros(POSITIONS, np.int64), 0, 1, 0)


def network_of(index: int) -> int:
    """Return which network codes the component that has this index.

    The first component, which has no guides, has network 0. All the others share network 1.
    """
    return min(index, 1)


class Wavefront:
    """One pass over a component. The components before it must hold their coefficients."""

    def __init__(
        self, components: Sequence[Component], index: int, networks: Sequence[Weights]
    ) -> None:
        """Prepare for the component at `index`."""
        coefficients, table, _ = components[index]
        rows, columns = coefficients.shape[:2]
        # In a narrow picture the first lane must wait, to stay behind the last lane's row above it.
        period = max(columns, _LAG * LANES)
        self._weights = networks[network_of(index)]
        self._context = new_context(table, columns)
        self._work = new_work(self._weights)
        self._blocks = _Blocks(
            coefficients=coefficients,
            # The guides are the first component, and the one just before if that is another.
            guides=(
                _guide(components[0], coefficients, is_earlier=index > 0),
                _guide(components[index - 1], coefficients, is_earlier=index > 1),
            ),
            input_count=INPUTS if index else LUMA_INPUTS,
            period=period,
            places=np.zeros((3, LANES), np.int64),
        )
        last_band, last_lane = divmod(rows - 1, LANES)
        self._turns = last_band * period + last_lane * _LAG + columns

    def code(self, coder: RangeCoder) -> None:
        """Write the coefficients, or read them into the component, which must hold zeros."""
        for first_turn in range(0, self._turns, _TURNS_AT_ONCE):
            self._run(coder, first_turn, _NO_SURVEY)

    def surveys(
        self, coder: RangeCoder, rows: range, stride: int = 1, phase: int = 0
    ) -> Iterator[Survey]:
        """Write the coefficients, and yield these rows of the samples of one turn in `stride`.

        Each survey overwrites the one before.
        """
        samples = aligned_zeros((POSITIONS, len(rows), _TURNS_AT_ONCE * LANES), np.float32)
        survey = Survey(samples, np.zeros(POSITIONS, np.int64), rows.start, stride, phase)
        for first_turn in range(0, self._turns, _TURNS_AT_ONCE * stride):
            survey.counts[:] = 0
            self._run(coder, first_turn, survey)
            yield survey

    def _run(self, coder: RangeCoder, first_turn: int, survey: Survey) -> None:
        """Take as many turns from `first_turn` as a survey has room for."""
        turn_count = min(_TURNS_AT_ONCE * survey.stride, self._turns - first_turn)
        coder.reserve(turn_count * LANES * POSITIONS * MOST_DECISIONS)
        stream = _Stream(coder.registers, coder.data, coder.reading)
        model = self._context, self._weights, self._work
        _take_turns(stream, (first_turn, first_turn + turn_count), self._blocks, model, survey)
        coder.check()


def code_strip(strip: Sequence[Component], networks: Sequence[Weights], coder: RangeCoder) -> None:
    """Write a strip's components in order, or read them into arrays that hold zeros."""
    for index in range(len(strip)):
        Wavefront(strip, index, networks).code(coder)


def write_strip(strip: Sequence[Component], networks: Sequence[Weights]) -> bytes:
    """Return the range coder's stream for a strip."""
    coder = RangeCoder()
    code_strip(strip, networks, coder)
    return coder.written()


def _guide(source: Component, coefficients: np.ndarray, *, is_earlier: bool) -> _Guide:
    """Return a component as a guide. It is unused unless its grid is the same or twice as fine."""
    rows, spare_rows = divmod(source.coefficients.shape[0], coefficients.shape[0])
    columns, spare_columns = divmod(source.coefficients.shape[1], coefficients.shape[1])
    if not is_earlier or spare_rows or spare_columns or max(rows, columns) > 2:
        rows = columns = 0
    return _Guide(source.coefficients, steps_of(source.table), rows, columns)


@kernel
def _take_turns(
    stream: _Stream,
    turns: tuple[int, int],
    blocks: _Blocks,
    model: tuple[Context, Weights, Work],
    survey: Survey,
) -> None:
    """Code the blocks of a range of turns."""
    context, weights, work = model
    places = blocks.places
    for turn in range(turns[0], turns[1]):
        _place_lanes(blocks, context.edges, turn, stream.is_reading)
        # What the last lane learns is kept by column, for the first lane to read in the next band.
        last_column = places[_COLUMN, LANES - 1] if places[_END, LANES - 1] >= 0 else -1
        start_blocks(context, weights, turn, places[_COLUMN, 0])
        for index in range(GUIDES):
            guide = blocks.guides[index]
            if guide.rows:
                _gather_guide(guide, places, context, index)
                start_guide(context, weights, turn, index, guide.rows, guide.columns)

        for position in range(POSITIONS):
            set_inputs(context, weights, work, turn, position, blocks.input_count)
            set_forecast(weights, work, position, blocks.input_count)
            coded_count = _code_position(stream, blocks, weights.tails, work, position)
            if survey.samples.size and turn % survey.stride == survey.phase:
                kept = survey.counts[position]
                _keep_sample(work.sample, survey.first_row, survey.samples, position, kept)
                survey.counts[position] += LANES
            if not coded_count:
                break
            note_values(context, work, turn, position)
        finish_blocks(context, turn, last_column)


@part
def _place_lanes(blocks: _Blocks, edges: np.ndarray, turn: int, is_reading: bool) -> None:
    """Set each lane's place and edges for a turn. A reader takes each block to have no end yet."""
    rows, columns, _ = blocks.coefficients.shape
    for lane in range(LANES):
        band, column = divmod(turn - _LAG * lane, blocks.period)
        row = band * LANES + lane
        end = -1
        if 0 <= row < rows and column < columns:
            end = POSITIONS
            while not is_reading and end > 1 and blocks.coefficients[row, column, end - 1] == 0:
                end -= 1
        blocks.places[_ROW, lane] = row
        blocks.places[_COLUMN, lane] = column
        blocks.places[_END, lane] = end
        edges[HAS_ABOVE, lane] = row > 0
        edges[HAS_LEFT, lane] = column > 0
        edges[HAS_RIGHT, lane] = column < columns - 1


@part
def _gather_guide(guide: _Guide, places: np.ndarray, context: Context, index: int) -> None:
    """Copy the guide's blocks that lie under each lane's block to the context, dequantised."""
    frequencies = context.geometry.frequencies
    for lane in range(LANES):
        if places[_END, lane] < 0:
            continue
        for down in range(guide.rows):
            for across in range(guide.columns):
                row = places[_ROW, lane] * guide.rows + down
                column = places[_COLUMN, lane] * guide.columns + across
                block = guide.coefficients[row, column]
                for position in range(POSITIONS):
                    vertical = np.uint64(down * SIDE + frequencies[position, 0])
                    horizontal = np.uint64(across * SIDE + frequencies[position, 1])
                    value = np.float32(block[position]) * guide.steps[position]
                    context.guide_blocks[np.uint64(index), vertical, horizontal, lane] = value


@part
def _code_position(
    stream: _Stream,
    blocks: _Blocks,
    tails: np.ndarray,
    work: Work,
    position: int,
) -> int:
    """Code one position of each block that has not ended, and return how many values that was."""
    registers, data, is_reading = stream
    places = blocks.places
    sample = work.sample
    coded_count = 0
    for lane in range(LANES):
        end = places[_END, lane]
        # A block can end only after its DC, or after a value other than 0.
        has_flag = end >= 0 and position > 0 and (position == 1 or sample[VALUE, lane] != 0)
        if has_flag and code_end(registers, data, work.forecast, lane, position == end):
            end = places[_END, lane] = -1
        value = 0
        if end >= 0:
            coded_count += 1
            block = blocks.coefficients[places[_ROW, lane], places[_COLUMN, lane]]
            # A DC is coded as its difference from a predicted base. For an AC, the base is 0.
            base = int(work.forecast[BASE, lane])
            value = code_value(registers, data, tails, work.forecast, lane, block[position] - base)
            if is_reading:
                block[position] = value + base
                if block[position] != value + base:  # Only a damaged stream overflows int16.
                    flag_fault(registers)
        sample[VALUE, lane] = value
        sample[HAS_VALUE, lane] = end >= 0
        sample[HAS_FLAG, lane] = has_flag
    return coded_count


@vector_part
def _keep_sample(sample: Array, first_row: Int, samples: Array, position: Int, kept: Int) -> None:
    """Copy some rows of the lanes' sample to a survey, after the `kept` that it has already."""
    for row in steps(samples.shape[1]):
        samples[position, row, kept] = sample[first_row + row, 0]
