"""Reading samples by an adaptive linear filter, which was the fast method up to release 3.0.

Each sample is predicted from ten coded neighbours in every channel, and from the pixel's earlier
channels. The weights learn by normalised least mean squares. The prediction's error is counted in
*steps* of `2 * bound + 1`, and that *index* is coded in adaptive binary contexts. They are chosen
by the size of the errors nearby, and by how much the neighbours differ.

Predictions are in float64, with lone IEEE operations in a fixed order, so all machines agree.
docs/format-exact.md defines every constant.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.exact.contexts import code_in_context, new_contexts
from bayesinr.codecs.exact.layout import Stack, green_first
from bayesinr.entropy.range_coder import RangeCoder, exp_golomb, plain_bits
from bayesinr.errors import damaged
from bayesinr.kernels.jit import kernel, part

# The neighbours, as (down, right).
_TAPS = np.array(
    [(0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-2, 1), (-1, -2), (-1, 2), (-2, -1)]
)
_ROWS = 3  # The taps reach two rows up, so three are held, and are used in turn.
_MARGIN = 4  # Those rows have so many more columns on each side.
_MOST_CHANNELS = 4  # The work grows with their square, so more are coded as separate pictures.
_SAMPLES_AT_ONCE = 2**16  # A damaged stream is noticed after this many.

# There is a set of contexts for each channel, level of nearby errors, and level of texture.
_ERROR_LEVELS = 64
_TEXTURE_LEVELS = 12
# A set has a context for "is zero", one for "is negative", and these for the magnitude in unary.
_IS_ZERO, _IS_NEGATIVE, _FIRST_UNARY = range(3)
_UNARY_CONTEXTS = 14
_MOST_COUNT = 500  # A probability moves at least one part in this many towards each bit.

_LEARNING_RATE = 0.035
_DAMPING = 24  # It is added to the inputs' energy, in squared steps, so flat regions teach little.
_FIRST_CHANNEL_WEIGHT = 0.4  # Each channel starts by following the one before it this much.


class _Filter(NamedTuple):
    """A filter's settings, and all that it has learned."""

    top: int  # The samples run from 0 to this.
    bound: int  # Coding may move a sample by this much.
    known_channels: int  # So many of the first channels are coded already, and are only read.
    taps: np.ndarray
    weights: np.ndarray  # (channels, inputs): every channel's taps, and then the pixel's channels.
    inputs: np.ndarray  # It is room for one pixel's.
    contexts: np.ndarray  # (channels, error levels, texture levels, contexts, 2)


class _History(NamedTuple):
    """The latest rows, as (`_ROWS`, padded columns, channels). Row `y` is at `y % _ROWS`."""

    values: np.ndarray
    errors: np.ndarray  # They are the magnitudes of the predictions' errors, in quarters.


def unpack_version_2(data: bytes, like: np.ndarray, name: str) -> np.ndarray:
    """Return samples like `like`, from the linear filter as version 2 of the format stored it.

    That held one (rows, columns, 1 to 4 channels) of 8 or 16 bits. Its only mapping was a bit for
    each possible value, which says whether it occurs. `name` says in an error what the samples are.
    """
    if like.dtype not in (np.uint8, np.uint16) or like.shape[2] > 4:
        raise damaged(f"its {name} is impossible")
    cursor = Cursor(data)
    bound = cursor.varint()
    table = cursor.take(cursor.varint())
    values = np.arange(np.iinfo(like.dtype).max + 1, dtype=like.dtype)
    if table:
        occurs = np.unpackbits(np.frombuffer(inflate(table, len(values) // 8, name), np.uint8))
        values = values[np.flatnonzero(occurs)]
    if bound >= 2**16 or not len(values):
        raise damaged(f"its {name} is impossible")
    codes = np.zeros(like.shape, np.int32)
    coder = RangeCoder(cursor.rest())
    _read_picture(coder, codes, len(values) - 1, bound)
    coder.expect_end()
    return values[codes].take(green_first(like.shape[2]), 2)


def read_linear(stream: bytes, samples: np.ndarray, stack: Stack) -> None:
    """Read a stream into (slices, rows, columns, channels) of int32, or raise a `FormatError`."""
    coder = RangeCoder(stream)
    _read_slices(coder, samples, stack)
    coder.expect_end()


def _read_slices(coder: RangeCoder, samples: np.ndarray, stack: Stack) -> None:
    """Read into `samples`. Each slice but the first is predicted from the one before too."""
    if samples.shape[3] > _MOST_CHANNELS:
        pictures = [plane[..., None] for layer in samples for plane in np.moveaxis(layer, 2, 0)]
    else:
        pictures = list(samples)
    channels = pictures[0].shape[2]
    order = green_first(channels)

    first = np.ascontiguousarray(pictures[0][..., order])
    _read_picture(coder, first, stack.top, stack.bound)
    pictures[0][..., order] = first
    if len(pictures) == 1:
        return
    # The rest share one filter, to which the picture before is so many more channels.
    shared_filter = _new_filter(2 * channels, stack.top, stack.bound, known_channels=channels)
    for previous, picture in zip(pictures, pictures[1:], strict=False):
        both = np.ascontiguousarray(np.dstack([previous[..., order], picture[..., order]]))
        _read_with_filter(coder, both, shared_filter)
        picture[..., order] = both[..., channels:]


def _read_picture(coder: RangeCoder, samples: np.ndarray, top: int, bound: int) -> None:
    """Read into (rows, columns, channels) of int32, which run from 0 to `top`."""
    _read_with_filter(coder, samples, _new_filter(samples.shape[2], top, bound, known_channels=0))


def _new_filter(channels: int, top: int, bound: int, *, known_channels: int) -> _Filter:
    """Return a filter that has learned nothing."""
    tap_inputs = len(_TAPS) * channels
    weights = np.zeros((channels, tap_inputs + channels))
    for channel in range(1, channels):
        weights[channel, tap_inputs + channel - 1] = _FIRST_CHANNEL_WEIGHT
    inputs = np.zeros(tap_inputs + channels)
    contexts = new_contexts(channels, _ERROR_LEVELS, _TEXTURE_LEVELS, 2 + _UNARY_CONTEXTS)
    return _Filter(top, bound, known_channels, _TAPS, weights, inputs, contexts)


def _read_with_filter(coder: RangeCoder, samples: np.ndarray, predictor: _Filter) -> None:
    """Read into (rows, columns, channels), a few rows at a time, as the filter learns."""
    height, width, channels = samples.shape
    history = _History(*np.zeros((2, _ROWS, width + 2 * _MARGIN, channels), np.int32))
    rows_at_once = -(-_SAMPLES_AT_ONCE // (width * channels))
    for first_row in range(0, height, rows_at_once):
        rows = samples[first_row : first_row + rows_at_once]
        _read_rows(coder.registers, coder.data, rows, first_row, predictor, history)
        coder.check()


@kernel
def _read_rows(
    registers: np.ndarray,
    data: np.ndarray,
    samples: np.ndarray,
    first_row: int,
    predictor: _Filter,
    history: _History,
) -> None:
    """Read into `samples`. They are a picture's rows from `first_row` on."""
    top, bound, known_channels, taps, weights, inputs, contexts = predictor
    values, errors = history
    rows, width, channels = samples.shape
    step = 2 * bound + 1
    for row in range(rows):
        y = (first_row + row) % _ROWS
        above = (first_row + row - 1) % _ROWS
        _fill_margins(values, y, above, width)
        for column in range(width):
            x = column + _MARGIN
            energy = _set_tap_inputs(values, y, above, x, taps, inputs)
            for channel in range(channels):
                base = _base(values, y, above, x, channel)
                input_count = len(taps) * channels + channel
                if channel < known_channels:
                    value = samples[row, column, channel]
                else:
                    channel_weights = weights[channel]
                    guess = base
                    for number in range(input_count):
                        guess += channel_weights[number] * inputs[number]
                    is_number = guess == guess  # Only a NaN is unequal to itself.
                    guess = min(max(guess, 0.0), top) if is_number else base
                    centre = int(guess + 0.5)

                    nearby = _nearby_errors(errors, y, above, x, channel)
                    error_level = min(_half_octaves(nearby // step), _ERROR_LEVELS - 1)
                    texture = _half_octaves(int(4 * energy) // (step * step * channels)) // 3
                    context_set = contexts[channel, error_level, min(texture, _TEXTURE_LEVELS - 1)]
                    low_bits = max(error_level // 2 - 5, 0)

                    # A positive index lies on the same side of the centre as the guess does.
                    sign = -1 if guess < centre else 1
                    index = _read_index(registers, data, context_set, low_bits)
                    value = min(max(centre + index * sign * step, 0), top)
                    samples[row, column, channel] = value
                    errors[y, x, channel] = int(4 * abs(value - guess))

                    pull = _LEARNING_RATE * (value - guess) / (energy + _DAMPING * step * step)
                    for number in range(input_count):
                        channel_weights[number] += pull * inputs[number]
                # This sample is one more input for the pixel's later channels.
                values[y, x, channel] = value
                difference = (value - base) * 2
                inputs[input_count] = difference
                energy += difference * difference


@part
def _fill_margins(values: np.ndarray, y: int, above: int, width: int) -> None:
    """Fill row `y`'s left margin and the right margin of the row above, from that row's ends."""
    for channel in range(values.shape[2]):
        for x in range(_MARGIN):
            values[y, x, channel] = values[above, _MARGIN, channel]
            last = values[above, width + _MARGIN - 1, channel]
            values[above, width + _MARGIN + x, channel] = last


@part
def _base(values: np.ndarray, y: int, above: int, x: int, channel: int) -> float:
    """Return the mean of the values to a sample's left and above it."""
    return (values[y, x - 1, channel] + values[above, x, channel]) * 0.5


@part
def _set_tap_inputs(
    values: np.ndarray, y: int, above: int, x: int, taps: np.ndarray, inputs: np.ndarray
) -> float:
    """Set a pixel's inputs to each tap less its channel's base, and return their sum of squares."""
    energy = 0.0
    for channel in range(values.shape[2]):
        base = _base(values, y, above, x, channel)
        for tap in range(len(taps)):
            line = y + taps[tap, 0]
            if line < 0:
                line += _ROWS
            difference = values[line, x + taps[tap, 1], channel] - base
            inputs[channel * len(taps) + tap] = difference
            energy += difference * difference
    return energy


@part
def _nearby_errors(errors: np.ndarray, y: int, above: int, x: int, channel: int) -> int:
    """Return a weighted sum of the errors around a sample, and in the pixel's channel before."""
    two_above = (y + 1) % _ROWS
    total = 2 * (errors[y, x - 1, channel] + errors[above, x, channel])
    total += errors[above, x - 1, channel] + errors[above, x + 1, channel]
    total += errors[y, x - 2, channel] + errors[two_above, x, channel]
    if channel:
        total += 2 * errors[y, x, channel - 1]
    return total


@part
def _half_octaves(number: int) -> int:
    """Return a number's rough logarithm: 0 to 3 for themselves, and 2 more for each doubling."""
    count = 0
    while number > 3:
        number >>= 1
        count += 2
    return count + number


@part
def _read_index(
    registers: np.ndarray, data: np.ndarray, contexts: np.ndarray, low_bits: int
) -> int:
    """Read a signed index in one set of contexts, and return it.

    The magnitude less 1 has its `low_bits` coded plainly. The rest of it is coded in unary, and
    by an Exp-Golomb code once the contexts run out. A reading coder ignores the value to write.
    """
    if code_in_context(registers, data, contexts[_IS_ZERO], False, _MOST_COUNT):
        return 0
    is_negative = code_in_context(registers, data, contexts[_IS_NEGATIVE], False, _MOST_COUNT)
    high = 0
    while high < _UNARY_CONTEXTS:
        if not code_in_context(registers, data, contexts[_FIRST_UNARY + high], False, _MOST_COUNT):
            break
        high += 1
    if high == _UNARY_CONTEXTS:
        high += exp_golomb(registers, data, 0)
    magnitude = 1 + (high << low_bits) + plain_bits(registers, data, 0, low_bits)
    return -magnitude if is_negative else magnitude
