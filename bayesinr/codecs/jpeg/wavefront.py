"""Coding one component of a strip, sixteen blocks at a time.

A *component* is one channel of a JPEG, as 8×8 blocks of DCT coefficients, and a *strip* is some
rows of blocks that are coded as one stream. A *position* is a coefficient's place in zigzag order.
A small network forecasts each coefficient, for sixteen blocks at once, one in each vector *lane*.

A *turn* codes one block in each lane. Each lane takes every sixteenth row of blocks, and keeps two
columns behind the lane before it, so that a block's left and three upper neighbours come in earlier
turns. A *band* is sixteen rows, one for each lane. A turn codes the first position of all its
blocks, then the second, and so on. A block's *end* is the position from which it has only zeros. A
coded *flag* says that it has *ended* there, and the turn is over once every block has.

At each position, the *experts*, which are linear predictors, predict the value. The network reads
that and the *context*, which is what is known of the blocks around, and forecasts a distribution.
The value is then coded under it, as the answers to yes-or-no *questions*. The network runs only for
blocks that have not ended, and each of those gets a *slot*, which is a row of its matrices.

A *guide* is an earlier component, whose block at the same place helps the forecast. A *sample* is
all that the network read and wrote for one coefficient, and its *outcome* is the part that scores a
forecast: the value, and the terms of the mean. One kernel writes, reads and *surveys*. A survey
codes nothing, but keeps the samples, to fit weights to. A *part* is a function that only kernels
call, and a *vector part* is one that works on all the lanes at once.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS, SIDE, Component
from bayesinr.codecs.jpeg.arithmetic import transposed
from bayesinr.codecs.jpeg.context import (
    GUIDES,
    HAS_ABOVE,
    HAS_LEFT,
    HAS_RIGHT,
    PLANE_ROWS,
    PLANES,
    Context,
    finish_blocks,
    new_context,
    start_blocks,
    start_guide,
    steps_of,
)
from bayesinr.codecs.jpeg.distribution import (
    MOST_DECISIONS,
    Questions,
    code_position,
    look_up_position,
    new_questions,
)
from bayesinr.codecs.jpeg.experts import (
    Experts,
    mix_experts,
    new_experts,
    note_experts,
    start_experts,
)
from bayesinr.codecs.jpeg.inputs import Work, new_work, note_values, set_inputs
from bayesinr.codecs.jpeg.layout import (
    BORDER_BLOCKS,
    EXPERT_ENTRIES,
    EXPERTS,
    INPUTS,
    LUMA_INPUTS,
    OUTCOME_SIZE,
    OUTPUTS,
)
from bayesinr.codecs.jpeg.network import SPARE_SLOT, Activations, new_activations, set_forecast
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.entropy.range_coder import RangeCoder, flag_fault
from bayesinr.kernels.jit import kernel, part, vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Int, aligned_zeros, steps

_LAG = 2  # A lane is so many columns behind the one before, so that the upper right block is coded.
# A kernel cannot allocate, so a writer first reserves room for the worst that so many turns could
# take. That is 16 MB for each thread, and all of it is in memory once the C library reuses it.
_TURNS_AT_ONCE = 64
_SURVEYED_TURNS = 30  # A survey has room for the samples of so many turns.
_ROW, _COLUMN = range(2)  # The rows of `_Blocks.places`.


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
    input_count: int  # How many of the inputs its network reads.
    period: int  # The turns that a lane spends on one row, with those in which it waits.
    places: AnyArray  # (2, LANES). A lane that has no block in this turn has the row -1.


class _Model(NamedTuple):
    """The weights, and all the state of the vector code."""

    weights: Weights
    context: Context
    experts: Experts
    work: Work
    activations: Activations
    questions: Questions


class _Stream(NamedTuple):
    """The range coder's state."""

    registers: AnyArray
    data: AnyArray
    is_reading: bool


class Survey(NamedTuple):
    """The samples of some turns. Each of the first four arrays is (POSITIONS, room, numbers).

    One that is not wanted has no numbers. The inputs and the hidden units are the network's int16.
    """

    inputs: AnyArray
    hidden: AnyArray  # The second hidden layer.
    outputs: AnyArray
    outcomes: AnyArray  # `layout` lists an outcome's numbers.
    counts: AnyArray  # (POSITIONS,): how much of the room is filled.
    stride: int  # Only one turn in this many is kept, or none if it is 0.
    phase: int  # A turn is kept if `turn % stride` is this.


def _new_survey(widths: tuple[int, int, int, int], stride: int, phase: int = 0) -> Survey:
    """Return an empty survey, whose four arrays have so many numbers for each sample."""
    # Lanes without a block write their outcomes to the spare slot, which lies past the samples.
    room = _SURVEYED_TURNS * LANES + SPARE_SLOT + 1
    types = np.int16, np.int16, np.float32, np.float32
    inputs, hidden, outputs, outcomes = (
        aligned_zeros((POSITIONS, room, width), dtype)
        for width, dtype in zip(widths, types, strict=True)
    )
    return Survey(inputs, hidden, outputs, outcomes, np.zeros(POSITIONS, np.int64), stride, phase)


_NO_SURVEY = _new_survey((0, 0, 0, 0), stride=0)  # With this one, the kernel codes.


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
        weights = networks[network_of(index)]
        context = new_context(table, columns)
        self._model = _Model(
            weights, context, new_experts(), new_work(), new_activations(weights), new_questions()
        )
        self._blocks = _Blocks(
            coefficients=coefficients,
            # The guides are the first component, and the one just before if that is another.
            guides=(
                _guide(components[0], coefficients, is_earlier=index > 0),
                _guide(components[index - 1], coefficients, is_earlier=index > 1),
            ),
            input_count=INPUTS if index else LUMA_INPUTS,
            period=period,
            places=np.zeros((2, LANES), np.int64),
        )
        # The pass is over once the last row, which starts later than all the others, is done.
        last_band, last_lane = divmod(rows - 1, LANES)
        self._turns = last_band * period + last_lane * _LAG + columns

    def code(self, coder: RangeCoder) -> None:
        """Write the coefficients, or read them into the component, which must hold zeros."""
        for first_turn in range(0, self._turns, _TURNS_AT_ONCE):
            coder.reserve(_TURNS_AT_ONCE * LANES * POSITIONS * MOST_DECISIONS)
            self._run(coder, first_turn, _TURNS_AT_ONCE, _NO_SURVEY)
            coder.check()

    def input_surveys(self, stride: int = 1, phase: int = 0) -> Iterator[Survey]:
        """Yield the inputs and the outcomes of one turn in `stride`."""
        return self._surveys(_new_survey((INPUTS, 0, 0, OUTCOME_SIZE), stride, phase))

    def output_surveys(self) -> Iterator[Survey]:
        """Yield the last hidden units, the outputs and the outcomes of every turn."""
        units = self._model.activations.second_hidden.shape[1]
        return self._surveys(_new_survey((0, units, OUTPUTS, OUTCOME_SIZE), stride=1))

    def _surveys(self, survey: Survey) -> Iterator[Survey]:
        """Yield the survey each time that it has been filled anew, until the component ends.

        The same arrays are filled each time, so the caller must copy what it wants to keep.
        """
        unused_coder = RangeCoder()
        turn_count = _SURVEYED_TURNS * survey.stride
        for first_turn in range(0, self._turns, turn_count):
            survey.counts[:] = 0
            self._run(unused_coder, first_turn, turn_count, survey)
            yield survey

    def _run(self, coder: RangeCoder, first_turn: int, turn_count: int, survey: Survey) -> None:
        """Take so many turns from `first_turn`, or as many as are left."""
        turns = first_turn, min(first_turn + turn_count, self._turns)
        stream = _Stream(coder.registers, coder.data, coder.reading)
        _take_turns(stream, turns, self._blocks, self._model, survey)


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
    is_whole_multiple = not spare_rows and not spare_columns  # A coarser grid is not.
    if not is_earlier or not is_whole_multiple or max(rows, columns) > 2:
        rows = columns = 0
    return _Guide(source.coefficients, steps_of(source.table), rows, columns)


@kernel
def _take_turns(
    stream: _Stream,
    turns: tuple[int, int],
    blocks: _Blocks,
    model: _Model,
    survey: Survey,
) -> None:
    """Code the blocks of a range of turns, or else survey them if the survey has a stride."""
    weights, context, experts, work, activations, questions = model
    places = blocks.places
    _assert_shapes(blocks, model)
    for turn in range(turns[0], turns[1]):
        _place_lanes(blocks, context.edges, turn)
        _load_blocks(blocks, questions, stream.is_reading)
        # What the last lane learns is kept by column, for the first lane to read in the next band.
        last_column = places[_COLUMN, LANES - 1] if places[_ROW, LANES - 1] >= 0 else -1
        start_blocks(context, weights, turn, places[_COLUMN, 0])
        start_experts(experts, weights, context)
        for index in range(GUIDES):
            guide = blocks.guides[index]
            if guide.rows:
                _gather_guide(guide, places, context, index)
                start_guide(context, weights, turn, index, guide.rows, guide.columns)

        slot_count = _give_slots(questions.ends, activations.slots)
        for position in range(POSITIONS):
            mix_experts(experts, weights, position)
            set_inputs(context, weights, experts, work, turn, position, blocks.input_count)
            set_forecast(weights, work, activations, position, blocks.input_count, slot_count)
            if survey.stride:
                look_up_position(questions, work, position)
                if turn % survey.stride == survey.phase:
                    _keep_samples(survey, work, activations, position, slot_count)
                    survey.counts[position] += slot_count
            else:
                code_position(stream.registers, stream.data, questions, work, position)
            slot_count = _give_slots(questions.ends, activations.slots)
            if not slot_count:
                break  # Every block ended before this position, so there is no value to note.
            note_values(context, work, turn, position)
            note_experts(experts, weights, context, turn, position)
        finish_blocks(context, turn, last_column)
        if stream.is_reading:
            _store_blocks(blocks, questions, stream.registers)


@part
def _assert_shapes(blocks: _Blocks, model: _Model) -> None:
    """Assert the shapes that never vary, which lets the compiler fold their strides."""
    weights, context, experts, work, activations, questions = model
    record = PLANES, PLANE_ROWS, LANES
    assert context.history.shape[1:] == record and context.last_row.shape[1:] == record[:2]
    assert context.above.shape == record and context.left.shape == record
    assert context.guide_innovations.shape[1:] == record[1:]
    assert context.corners.shape[1] == LANES and context.border_blocks.shape[1] == LANES
    assert context.guide_blocks.shape[2:] == (2 * SIDE, LANES)
    assert context.guide_rows.shape[1:] == (SIDE, LANES)
    assert context.geometry.lines.shape[1:] == (2, SIDE) and weights.taps.shape[1:] == (2, 2 * SIDE)
    assert weights.expert_taps.shape[1:] == (EXPERTS, EXPERT_ENTRIES)
    assert weights.border.shape[1] == BORDER_BLOCKS * POSITIONS
    assert experts.entries.shape[1] == LANES and experts.predictions.shape[1] == LANES
    assert experts.energies.shape[1] == LANES and experts.mixture.shape[1] == LANES
    assert work.inputs.shape[1] == LANES and work.outcome.shape[1] == LANES
    assert work.regressors.shape[1] == LANES and work.running.shape[1] == LANES
    assert work.forecast.shape[1] == LANES and blocks.places.shape[1] == LANES
    assert activations.inputs.shape[1] == INPUTS and activations.outputs.shape[1] == OUTPUTS
    assert questions.coefficients.shape[1] == LANES and questions.search.shape[1] == LANES
    assert blocks.coefficients.shape[2] == POSITIONS


@part
def _place_lanes(blocks: _Blocks, edges: np.ndarray, turn: int) -> None:
    """Set each lane's place and edges for a turn."""
    rows, columns, _ = blocks.coefficients.shape
    for lane in range(LANES):
        band, column = divmod(turn - _LAG * lane, blocks.period)
        row = band * LANES + lane
        has_block = 0 <= row < rows and column < columns
        blocks.places[_ROW, lane] = row if has_block else -1
        blocks.places[_COLUMN, lane] = column
        edges[HAS_ABOVE, lane] = row > 0
        edges[HAS_LEFT, lane] = column > 0
        edges[HAS_RIGHT, lane] = column < columns - 1


@part
def _load_blocks(blocks: _Blocks, questions: Questions, is_reading: bool) -> None:
    """Copy the lanes' blocks to the questions, with their ends.

    A lane that has no block gets the end -1, as a block does once it has ended. A writer's ends are
    at least 1, since the DC is always coded. A reader has only zeros yet, and ends of POSITIONS.
    """
    for lane in range(LANES):
        end = -1
        if blocks.places[_ROW, lane] >= 0:
            block = blocks.coefficients[blocks.places[_ROW, lane], blocks.places[_COLUMN, lane]]
            end = POSITIONS if is_reading else 1
            for position in range(POSITIONS):
                questions.coefficients[position, lane] = block[position]
                end = max(end, position + 1 if block[position] else 0)
        questions.ends[lane] = end


@part
def _store_blocks(blocks: _Blocks, questions: Questions, registers: np.ndarray) -> None:
    """Copy the coefficients that were read to the lanes' blocks."""
    overflows = False
    for lane in range(LANES):
        if blocks.places[_ROW, lane] >= 0:
            block = blocks.coefficients[blocks.places[_ROW, lane], blocks.places[_COLUMN, lane]]
            for position in range(POSITIONS):
                coefficient = np.int32(questions.coefficients[position, lane])
                block[position] = coefficient
                overflows |= np.int16(coefficient) != coefficient
    if overflows:  # Only a damaged stream does.
        flag_fault(registers)


@part
def _gather_guide(guide: _Guide, places: np.ndarray, context: Context, index: int) -> None:
    """Copy the guide's blocks that lie under each lane's block to the context, dequantised."""
    frequencies = context.geometry.frequencies
    for lane in range(LANES):
        if places[_ROW, lane] < 0:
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
def _give_slots(ends: np.ndarray, slots: np.ndarray) -> int:
    """Give the network's first slots to the blocks that have not ended, and return how many."""
    count = 0
    for lane in range(LANES):
        has_block = ends[lane] >= 0
        slots[lane] = count if has_block else SPARE_SLOT
        count += has_block
    return count


@vector_part
def _keep_samples(
    survey: Survey, work: Work, activations: Activations, position: Int, slot_count: Int
) -> None:
    """Copy the samples of the network's first slots to a survey, after those that it has."""
    kept = survey.counts.integer(position)
    for source, target in (
        (activations.inputs, survey.inputs),
        (activations.second_hidden, survey.hidden),
        (activations.outputs, survey.outputs),
    ):
        for first in steps(target.shape[2], LANES):
            for slot in steps(slot_count):
                target[position, kept + slot, first] = source[slot, first]
    # The outcomes are held by lane, so they are transposed, and each goes to its lane's slot.
    for column in range(0, OUTCOME_SIZE, LANES):
        outcomes = transposed([work.outcome[column + row, 0] for row in range(LANES)])
        for lane, outcome in enumerate(outcomes):
            survey.outcomes[position, kept + activations.slots.integer(lane), column] = outcome
