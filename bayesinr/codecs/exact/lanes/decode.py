"""Decoding the fast method: its predictors, and then each segment's stream.

Any bytes are safe to decode. Every symbol is one that its context has, and every value is clamped.
The stream is padded by as much as one wavefront can read, and the decoder stops after a wavefront
that has read past its end. `rans` explains states, groups, passes, slots and entries.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.exact.lanes.planes import (
    FROM_SLOT,
    SLOTS,
    Front,
    Planes,
    copy_plane,
    fill_margins,
    new_front,
    planes_of,
    segments_of,
    start_plane,
    wavefront_at,
    wavefront_count,
)
from bayesinr.codecs.exact.lanes.predictor import find_patterns, predict, skip_copies, unfold
from bayesinr.codecs.exact.lanes.rans import (
    LEAST_STATE,
    MOST_PASSES,
    MOST_STATES,
    SPAN_FACTOR,
    WORD_BITS,
    Group,
    edge_pairs,
    groups_of,
    slots_of,
    widths_from,
)
from bayesinr.codecs.exact.lanes.tables import (
    PROBABILITY_BITS,
    ROW,
    Tables,
    count_front,
    new_tables,
)
from bayesinr.codecs.exact.lanes.tokens import IDLE, most_bits_of, range_of
from bayesinr.codecs.exact.lanes.weights import (
    HAS_COPIES,
    Predictors,
    any_has_copies,
    unpack_predictors,
)
from bayesinr.codecs.exact.layout import Stack
from bayesinr.errors import damaged
from bayesinr.kernels.jit import kernel, vector_part
from bayesinr.kernels.lanes import (
    I16,
    LANES,
    AnyArray,
    Array,
    Int,
    Variable,
    aligned_zeros,
    steps,
    when,
)
from bayesinr.kernels.words import (
    Words,
    count_at_most,
    count_true,
    expand,
    first_lanes,
    store_integer,
    where,
)

_IMPOSSIBLE = "its coded samples are impossible"


class _Stream(NamedTuple):
    """A segment's stream, as it is being read."""

    state_count: int  # It is a power of two.
    states: AnyArray  # They are `MOST_STATES` uint32, of which the unused are `LEAST_STATE`.
    words: AnyArray  # They are uint16, with padding after them.
    word_count: int
    position: AnyArray  # It is one int64: the number of the next word.
    most_bits: int  # No token is followed by more bits.
    scratch: AnyArray  # It is two vectors of uint32, through which single lanes are read.


def decode_lanes(data: bytes, codes: np.ndarray, stack: Stack) -> None:
    """Read (slices, rows, columns, channels) of int32 into `codes`, or raise a `FormatError`."""
    cursor = Cursor(data)
    planes = planes_of(codes, stack)
    span_less_one, state_bits = divmod(cursor.varint(), SPAN_FACTOR)
    if 2**state_bits > MOST_STATES:
        raise damaged(_IMPOSSIBLE)
    predictors = unpack_predictors(cursor.framed(), planes, span_less_one + 1)
    tables = new_tables(has_copies=any_has_copies(predictors))
    front = new_front(planes)
    for segment in segments_of(planes):
        stream = _read_stream(cursor, 2**state_bits, planes, front)
        plane_range = segment.start, segment.stop
        if not _decode_planes(planes, predictors, tables, front, stream, plane_range):
            raise damaged(_IMPOSSIBLE)
    if not cursor.is_done:
        raise damaged("it has bytes left over")


def _read_stream(cursor: Cursor, state_count: int, planes: Planes, front: Front) -> _Stream:
    """Read a segment's states and words at the cursor."""
    states, scratch = aligned_zeros((2, MOST_STATES), np.uint32)
    states[:] = LEAST_STATE
    states[:state_count] = np.frombuffer(cursor.take(4 * state_count), "<u4")
    if states.min() < LEAST_STATE:
        raise damaged(_IMPOSSIBLE)
    word_count = cursor.varint()
    # In each pass over the longest wavefront, every sample may read a word of two bytes.
    padding = bytes(2 * MOST_PASSES * len(front.tokens))
    return _Stream(
        state_count=state_count,
        states=states,
        words=np.frombuffer(cursor.take(2 * word_count) + padding, "<u2"),
        word_count=word_count,
        position=np.zeros(1, np.int64),
        most_bits=most_bits_of(planes.top, planes.bound),
        scratch=scratch,
    )


@kernel
def _decode_planes(
    planes: Planes,
    predictors: Predictors,
    tables: Tables,
    front: Front,
    stream: _Stream,
    plane_range: tuple[int, int],
) -> bool:
    """Decode a segment's planes into the codes, and return whether its stream ended with them."""
    first_plane, stop_plane = plane_range
    samples_before = first_plane * planes.rows * planes.columns
    for plane in range(first_plane, stop_plane):
        start_plane(planes, plane)
        has_copies = predictors.settings[predictors.numbers[plane], HAS_COPIES]
        for number in range(wavefront_count(planes)):
            wavefront = wavefront_at(planes, plane, number)
            predict(planes, predictors, wavefront, front)
            if has_copies:
                find_patterns(planes, predictors, wavefront, front)
                _read_symbols(stream, tables, front.patterns, front.copies, wavefront.length)
                skip_copies(front, wavefront.length)
            _read_symbols(stream, tables, front.contexts, front.tokens, wavefront.length)
            _read_folded(stream, front, wavefront.length)
            if stream.position[0] > stream.word_count:
                return False
            unfold(planes, predictors, wavefront, front)
            fill_margins(planes, wavefront)
            count_front(tables, front, wavefront, has_copies, samples_before)
            samples_before += wavefront.length
        decoded = planes.values[planes.schedule[plane, SLOTS] :]
        copy_plane(planes, plane, decoded, FROM_SLOT)
    # The encoder started every state at `LEAST_STATE`, so a sound stream leads back to that.
    finished_states = 0
    for state in stream.states:
        finished_states += state == LEAST_STATE
    return finished_states == MOST_STATES and stream.position[0] == stream.word_count


class _Pass:
    """Emits one pass of the states over a wavefront."""

    def __init__(self, stream: _Stream) -> None:
        """Start at the stream's position, which is kept in a register until the pass ends."""
        self._stream = stream
        self._position = Variable(stream.position.integer(0).value)

    def groups(self, length: Int) -> Iterator[Group]:
        """Emit the loop over the groups of so many samples, and yield one to trace its body."""
        yield from groups_of(length, self._stream.state_count)
        self._stream.position.write(0, self._position.value)

    def refill(self, group: Group, states: Words) -> None:
        """Keep a group's new states, after each that is too small has taken in a word."""
        is_low = states < LEAST_STATE
        words = expand(self._stream.words, Int(self._position), is_low)
        self._position.value = (Int(self._position) + count_true(is_low)).value
        refilled = where(is_low, (states << WORD_BITS) | words, states)
        refilled.write(self._stream.states, group.first_state)


@vector_part
def _read_symbols(
    stream: _Stream, tables: Tables, contexts: Array, symbols: Array, length: Int
) -> None:
    """Read a symbol in each of the first `length` contexts."""

    def search(group: Group) -> Iterator[Int]:
        """Store each lane's symbol, and yield its entry in the tables.

        The scratch has where each lane's context starts in the tables, and then each lane's slot.
        The symbol is the last one whose first edge is at most that slot.
        """
        for lane in range(LANES):
            row = stream.scratch.integer(lane)
            slot = stream.scratch.read(LANES + lane, I16)
            symbol = count_at_most(tables.edges, row, ROW, slot) - 1
            store_integer(symbols, group.lane + lane, symbol)
            yield row + symbol

    reading = _Pass(stream)
    for group in reading.groups(length):
        rows = where(first_lanes(group.size), Words.read(contexts, group.lane), IDLE) * ROW
        Words(0).write(symbols, group.lane)  # These stand if every lane is idle.
        with when(count_true(rows > IDLE) > 0):
            states = Words.read(stream.states, group.first_state)
            slots = states.low_bits(PROBABILITY_BITS)
            rows.write(stream.scratch, 0)
            slots.write(stream.scratch, LANES)
            starts, frequencies = slots_of(edge_pairs(tables, search(group)))
            new_states = frequencies * (states >> PROBABILITY_BITS) + slots - starts
            reading.refill(group, new_states)


@vector_part
def _read_folded(stream: _Stream, front: Front, length: Int) -> None:
    """Read the bits that follow the front's tokens, and set its folded errors."""
    for lane in steps(length, LANES):
        tokens = Words.read(front.tokens, lane)
        starts, widths = range_of(tokens, Words.read(front.contexts, lane), Int(stream.most_bits))
        starts.write(front.folded, lane)
        widths.write(front.widths, lane)
    for shift in steps(stream.most_bits, WORD_BITS):
        reading = _Pass(stream)
        for group in reading.groups(length):
            widths = widths_from(front, group, shift)
            states = Words.read(stream.states, group.first_state)
            folded = Words.read(front.folded, group.lane) + (states.low_bits(widths) << shift)
            folded.write(front.folded, group.lane)
            reading.refill(group, states >> widths)
