"""Encoding by the fast method: fit the predictors, and then write each segment's stream.

rANS writes in the reverse of the order in which it reads. So a segment's planes are first modelled
as the decoder will model them, which records each *step* that a group of states will take. In a
step, each state of the group codes one symbol, or else up to a word of plain bits. The steps are
then taken from the last to the first. `rans` explains states, groups and edges. The function
`steps` is unrelated: it is the loop of vector code.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.fields import framed, varint
from bayesinr.codecs.exact.lanes.fit import fit_predictors
from bayesinr.codecs.exact.lanes.planes import (
    TO_SLOT,
    Front,
    Planes,
    copy_plane,
    fill_margins,
    longest_wavefront,
    new_front,
    planes_of,
    segments_of,
    slot_size,
    start_plane,
    wavefront_at,
    wavefront_count,
)
from bayesinr.codecs.exact.lanes.predictor import find_patterns, fold, predict, skip_copies, unfold
from bayesinr.codecs.exact.lanes.rans import (
    LEAST_STATE,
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
from bayesinr.codecs.exact.lanes.tokens import IDLE, most_bits_of, range_of, tokens_of
from bayesinr.codecs.exact.lanes.weights import (
    HAS_COPIES,
    THRESHOLD,
    Predictors,
    any_has_copies,
    pack_predictors,
)
from bayesinr.codecs.exact.layout import Stack
from bayesinr.kernels.jit import kernel, vector_kernel, vector_part
from bayesinr.kernels.lanes import (
    LANES,
    AnyArray,
    Array,
    Int,
    Mask,
    Variable,
    aligned_zeros,
    steps,
    when,
)
from bayesinr.kernels.words import (
    Words,
    compress_reversed,
    count_true,
    first_lanes,
    store_integer,
    where,
)

_SAMPLES_A_STATE = 1024  # More states are faster, and each costs about three bytes.
# A step's *kind* is a byte. Its low five bits are the group's size, from 1 to 16. The next bit is
# twice the group's first state, which is 0 or 16. The one after is set for a step of plain bits.
_SIZE_MASK = 2 * LANES - 1
_IS_SYMBOLS = 0
_IS_BITS = 4 * LANES
_RECORDS, _KINDS, _WORDS = range(3)  # They are the places of `_Steps.ends`.
# These are the edges of a symbol that has all the slots. Coding it leaves a state as it is.
_CERTAIN = 2**PROBABILITY_BITS << 16


class _Steps(NamedTuple):
    """The steps of one segment, and room for its stream."""

    state_count: int
    most_bits: int  # No token is followed by more bits.
    # Each lane of a step has a uint32. Its low and high halves are a symbol's two edges, or else
    # some plain bits and their number.
    records: AnyArray
    kinds: AnyArray  # Each step has an int8.
    words: AnyArray  # They are the stream, from its last word to its first.
    ends: AnyArray  # They say how much of those three is in use.
    states: AnyArray
    scratch: AnyArray  # It is a vector of uint32, through which single lanes are read.
    originals: AnyArray  # It is room for one plane's codes, laid out as a slot is.


def encode_lanes(codes: np.ndarray, stack: Stack) -> bytes:
    """Return the bytes of (slices, rows, columns, channels) of int32, each within the bound."""
    planes = planes_of(codes, stack)
    predictors = fit_predictors(planes)
    has_copies = any_has_copies(predictors)
    tables = new_tables(has_copies=has_copies)
    front = new_front(planes)
    segments = segments_of(planes)
    recorded = _new_steps(planes, predictors, len(segments[0]))

    state_bits = recorded.state_count.bit_length() - 1
    header = SPAN_FACTOR * (predictors.span - 1) + state_bits
    fields = [varint(header), framed(pack_predictors(predictors))]
    for segment in segments:
        recorded.ends[:] = 0
        recorded.states[:] = LEAST_STATE
        _model_planes(planes, predictors, tables, front, recorded, (segment.start, segment.stop))
        _take_steps(recorded)
        words = recorded.words[: recorded.ends[_WORDS]][::-1].astype("<u2")
        states = recorded.states[: recorded.state_count].astype("<u4")
        fields += [states.tobytes(), varint(len(words)), words.tobytes()]
    return b"".join(fields)


def _new_steps(planes: Planes, predictors: Predictors, plane_count: int) -> _Steps:
    """Return room for the steps of a segment of so many planes."""
    samples = plane_count * planes.rows * planes.columns
    has_copies = any_has_copies(predictors)
    # Planes that have too few errors for two sets of weights have few bytes, so each state counts.
    has_two_sets = predictors.settings[:, THRESHOLD].any()
    most_states = MOST_STATES if has_two_sets else LANES
    useful_states = min(samples // _SAMPLES_A_STATE, longest_wavefront(planes), most_states)
    most_bits = most_bits_of(planes.top, planes.bound)
    symbol_passes = 2 if has_copies else 1
    bit_passes = -(-most_bits // WORD_BITS)
    passes = symbol_passes + bit_passes  # In each, a sample has at most one record and one word.
    states, scratch = aligned_zeros((2, MOST_STATES), np.uint32)
    return _Steps(
        state_count=2 ** max(useful_states.bit_length() - 1, 0),  # It is rounded down.
        most_bits=most_bits,
        records=np.empty(passes * samples + LANES, np.uint32),
        kinds=np.empty(passes * samples, np.int8),
        words=np.empty(passes * samples + LANES, np.uint16),
        ends=np.zeros(3, np.int64),
        states=states,
        scratch=scratch,
        originals=np.zeros(slot_size(planes.rows, planes.columns), np.float32),
    )


@kernel
def _model_planes(
    planes: Planes,
    predictors: Predictors,
    tables: Tables,
    front: Front,
    recorded: _Steps,
    plane_range: tuple[int, int],
) -> None:
    """Record the steps of a segment's planes."""
    first_plane, stop_plane = plane_range
    samples_before = first_plane * planes.rows * planes.columns
    for plane in range(first_plane, stop_plane):
        copy_plane(planes, plane, recorded.originals, TO_SLOT)
        start_plane(planes, plane)
        has_copies = predictors.settings[predictors.numbers[plane], HAS_COPIES]
        for number in range(wavefront_count(planes)):
            wavefront = wavefront_at(planes, plane, number)
            predict(planes, predictors, wavefront, front)
            fold(planes, predictors, wavefront, front, recorded.originals)
            if has_copies:
                find_patterns(planes, predictors, wavefront, front)
                _record_symbols(recorded, tables, front.patterns, front.copies, wavefront.length)
                skip_copies(front, wavefront.length)
            unfold(planes, predictors, wavefront, front)
            fill_margins(planes, wavefront)
            _split_folded(front, wavefront.length, recorded.most_bits)
            _record_symbols(recorded, tables, front.contexts, front.tokens, wavefront.length)
            _record_bits(recorded, front, wavefront.length)
            count_front(tables, front, wavefront, has_copies, samples_before)
            samples_before += wavefront.length


@vector_part
def _split_folded(front: Front, length: Int, most_bits: Int) -> None:
    """Set the front's tokens and widths, and leave in `folded` the bits that follow the tokens."""
    for lane in steps(length, LANES):
        folded = Words.read(front.folded, lane)
        contexts = Words.read(front.contexts, lane)
        tokens = tokens_of(folded, contexts)
        starts, widths = range_of(tokens, contexts, most_bits)
        tokens.write(front.tokens, lane)
        widths.write(front.widths, lane)
        (folded - starts).write(front.folded, lane)


@vector_part
def _record_symbols(
    recorded: _Steps, tables: Tables, contexts: Array, symbols: Array, length: Int
) -> None:
    """Record the first `length` symbols, each in its context."""
    for group in groups_of(length, recorded.state_count):
        entries = Words.read(contexts, group.lane) * ROW + Words.read(symbols, group.lane)
        # The idle context is the first and has one symbol, so `IDLE` is also that symbol's entry.
        entries = where(first_lanes(group.size), entries, IDLE)
        with when(count_true(entries > IDLE) > 0):
            entries.write(recorded.scratch, 0)
            each_entry = map(recorded.scratch.integer, range(LANES))
            _record(recorded, group, edge_pairs(tables, each_entry), _IS_SYMBOLS)


@vector_part
def _record_bits(recorded: _Steps, front: Front, length: Int) -> None:
    """Record the bits that follow the front's tokens, a word's worth at a time."""
    for shift in steps(recorded.most_bits, WORD_BITS):
        for group in groups_of(length, recorded.state_count):
            widths = widths_from(front, group, shift)
            with when(count_true(widths > 0) > 0):
                bits = (Words.read(front.folded, group.lane) >> shift).low_bits(widths)
                _record(recorded, group, bits | (widths << 16), _IS_BITS)


def _record(recorded: _Steps, group: Group, records: Words, flag: int) -> None:
    """Emit the code that appends a group's step. `flag` is `_IS_SYMBOLS` or `_IS_BITS`."""
    record_count = recorded.ends.integer(_RECORDS)
    step_count = recorded.ends.integer(_KINDS)
    records.write(recorded.records, record_count)
    store_integer(recorded.kinds, step_count, group.size + group.first_state * 2 + flag)
    store_integer(recorded.ends, _RECORDS, record_count + group.size)
    store_integer(recorded.ends, _KINDS, step_count + 1)


@vector_kernel
def _take_steps(recorded: _Steps) -> None:
    """Take the recorded steps from the last to the first, which sets the states and the words."""
    record = Variable(recorded.ends.integer(_RECORDS).value)
    word = Variable(Int(0).value)

    def emptied(states: Words, is_full: Mask) -> Words:
        """Return the states, after each that is full has moved its low word to the stream.

        A state is *full* if this step would otherwise take it beyond 32 bits.
        """
        compress_reversed(recorded.words, Int(word), states, is_full)
        word.value = (Int(word) + count_true(is_full)).value
        return where(is_full, states >> WORD_BITS, states)

    step_count = recorded.ends.integer(_KINDS)
    for taken in steps(step_count):
        kind = recorded.kinds.integer(step_count - 1 - taken)
        size = kind & _SIZE_MASK
        first_state = (kind >> 1) & LANES
        record.value = (Int(record) - size).value
        records = Words.read(recorded.records, Int(record))
        states = Words.read(recorded.states, first_state)
        with when(kind < _IS_BITS):
            starts, frequencies = slots_of(where(first_lanes(size), records, _CERTAIN))
            is_full = (states >> (32 - PROBABILITY_BITS)) + 1 > frequencies
            rest = emptied(states, is_full)
            # This is rANS's `(x // f << 15) + x % f + start`, in a form that needs no remainder.
            other_slots = Words(2**PROBABILITY_BITS) - frequencies
            new_states = rest + rest.divided_by(frequencies) * other_slots + starts
            new_states.write(recorded.states, first_state)
        with when(kind > _IS_BITS):
            used_records = where(first_lanes(size), records, 0)
            widths = used_records >> 16
            # It takes two shifts, since a single one by `32 - widths` could be by all 32 bits.
            overflowing_bits = (states >> WORD_BITS) >> (Words(WORD_BITS) - widths)
            rest = emptied(states, overflowing_bits > 0)
            ((rest << widths) | used_records.low_bits(16)).write(recorded.states, first_state)
    store_integer(recorded.ends, _WORDS, Int(word))
