"""Range coding a picture's samples from their neighbours: within a bound, or of two values.

Predictions are in float64, with lone IEEE operations in a fixed order, so all machines agree.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from bayesinr.codecs.exact.layout import Stack
from bayesinr.entropy.range_coder import RangeCoder, code_bit, exp_golomb, plain_bits
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.compiling import kernel, part

_TAPS = np.array(
    [(0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0), (-2, 1), (-1, -2), (-1, 2), (-2, -1)]
)
# The last `_NEAR_BITS` of these are the nearest, and stand in where all have not been seen before.
_BIT_TAPS = np.array(
    [
        (0, -4),
        (0, -3),
        (-1, -3),
        (-1, 3),
        (-2, -2),
        (-2, 2),
        (-2, -1),
        (-2, 1),
        (-1, -2),
        (-1, 2),
        (-2, 0),
        (0, -2),
        (-1, -1),
        (-1, 1),
        (-1, 0),
        (0, -1),
    ]
)
_NEAR_BITS = 6
_ROWS, _MARGIN = 3, 4  # That are held, and the columns on either side of them.
_SAMPLES_AT_ONCE = 2**16
_MOST_FLAGS = 16  # A sample's cells, and its plain bits, take no more room than this many flags.
_SPREADS, _TEXTURES, _UNARY = 64, 12, 14
_SLOWEST, _SLOWEST_FOR_BITS = 500, 2000  # A probability moves at least 1 / this of the way.
_RATE, _DAMPING = 0.035, 24  # Of the predictor, which learns by normalised least mean squares.
_FINE_BITS = 8  # A probability is held with this many more bits than it is used with.


@part
def _learn(cell: np.ndarray, yes: bool, slowest: int) -> None:
    cell[1] = min(cell[1] + 1, slowest)
    cell[0] += 2 * ((CERTAIN << _FINE_BITS) * yes - cell[0]) // (2 * cell[1] + 1)


@part
def _code_in_cell(
    registers: np.ndarray, data: np.ndarray, cell: np.ndarray, yes: bool, slowest: int
) -> bool:
    """`cell` is a probability, and how many bits it has coded."""
    yes = code_bit(registers, data, yes, min(max(cell[0] >> _FINE_BITS, 2), CERTAIN - 2))
    _learn(cell, yes, slowest)
    return yes


def _fresh_cells(*shape: int) -> np.ndarray:
    return np.tile(np.array([CERTAIN << _FINE_BITS - 1, 0], np.int32), (*shape, 1))


@part
def _half_octaves(number: int) -> int:
    """0, 1, 2 and 3 for themselves, and then two more for each doubling."""
    count = 0
    while number > 3:
        number, count = number >> 1, count + 2
    return count + number


@part
def _code_index(
    registers: np.ndarray, data: np.ndarray, cells: np.ndarray, shift: int, index: int
) -> int:
    if _code_in_cell(registers, data, cells[0], index == 0, _SLOWEST):
        return 0
    negative, rest, high = (
        _code_in_cell(registers, data, cells[1], index < 0, _SLOWEST),
        abs(index) - 1,
        0,
    )
    while high < _UNARY and _code_in_cell(
        registers, data, cells[2 + high], rest >> shift > high, _SLOWEST
    ):
        high += 1
    if high == _UNARY:
        high += exp_golomb(registers, data, (rest >> shift) - _UNARY)
    size = 1 + (high << shift) + plain_bits(registers, data, rest, shift)
    return -size if negative else size


@kernel
def _code_rows(
    registers: np.ndarray,
    data: np.ndarray,
    samples: np.ndarray,
    first: int,
    known: int,
    top: int,
    bound: int,
    taps: np.ndarray,
    held: np.ndarray,
    weights: np.ndarray,
    inputs: np.ndarray,
    cells: np.ndarray,
) -> None:
    """`held` is the last rows' values and the sizes of their errors, by row modulo `_ROWS`.

    The first `known` channels are only read.
    """
    (rows, width, channels), step = samples.shape, 2 * bound + 1
    values, residuals, around = held[0], held[1], len(taps) * channels
    for row in range(rows):
        y, above = (first + row) % _ROWS, (first + row - 1) % _ROWS
        for channel in range(channels):
            for x in range(_MARGIN):
                values[y, x, channel] = values[above, _MARGIN, channel]
                values[above, width + _MARGIN + x, channel] = values[
                    above, width + _MARGIN - 1, channel
                ]
        for column in range(width):
            x, energy = column + _MARGIN, 0.0
            for channel in range(channels):
                base = (values[y, x - 1, channel] + values[above, x, channel]) * 0.5
                for tap in range(len(taps)):
                    line = y + taps[tap, 0]
                    gap = (
                        values[line + _ROWS if line < 0 else line, x + taps[tap, 1], channel] - base
                    )
                    inputs[channel * len(taps) + tap] = gap
                    energy += gap * gap
            for channel in range(channels):
                base = (values[y, x - 1, channel] + values[above, x, channel]) * 0.5
                own, guess, count = weights[channel], base, around + channel
                if channel < known:
                    values[y, x, channel] = samples[row, column, channel]
                    inputs[count] = gap = (values[y, x, channel] - base) * 2
                    energy += gap * gap
                    continue
                for number in range(count):
                    guess += own[number] * inputs[number]
                guess = min(max(guess, 0.0), top) if guess == guess else base
                centre = int(guess + 0.5)
                nearby = 2 * (residuals[y, x - 1, channel] + residuals[above, x, channel])
                nearby += residuals[above, x - 1, channel] + residuals[above, x + 1, channel]
                nearby += residuals[y, x - 2, channel] + residuals[(y + 1) % _ROWS, x, channel]
                if channel:
                    nearby += 2 * residuals[y, x, channel - 1]
                spread = min(_half_octaves(nearby // step), _SPREADS - 1)
                busy = _half_octaves(int(4 * energy) // (step * step * channels)) // 3
                table = cells[channel, spread, min(busy, _TEXTURES - 1)]
                sign = -1 if guess < centre else 1
                index = (int(samples[row, column, channel]) - centre + bound) // step * sign
                index = _code_index(registers, data, table, max(spread // 2 - 5, 0), index)
                value = min(max(centre + index * sign * step, 0), top)
                samples[row, column, channel] = values[y, x, channel] = value
                residuals[y, x, channel] = int(4 * abs(value - guess))
                pull = _RATE * (value - guess) / (energy + _DAMPING * step * step)
                for number in range(count):
                    own[number] += pull * inputs[number]
                inputs[count] = gap = (value - base) * 2
                energy += gap * gap


def green_first(channels: int) -> list[int]:
    """Its own inverse."""
    return [1, 0, *range(2, channels)] if channels > 2 else [*range(channels)]


def code_samples(
    coder: RangeCoder, pictures: Iterable[np.ndarray], top: int, bound: int, known: int = 0
) -> None:
    """Write like (rows, columns, channels) from 0 to `top`, or read into them, with one filter.

    Either way they end as the decoder has them: each within `bound` of what it was.
    """
    model: tuple[np.ndarray, ...] = ()
    for samples in pictures:
        _, width, channels = samples.shape
        if not model:
            weights = np.zeros((channels, (len(_TAPS) + 1) * channels))
            for channel in range(1, channels):  # Each starts by following the one before it.
                weights[channel, len(_TAPS) * channels + channel - 1] = 0.4
            cells = _fresh_cells(channels, _SPREADS, _TEXTURES, 2 + _UNARY)
            model = weights, weights[0].copy(), cells
        held = np.zeros((2, _ROWS, width + 2 * _MARGIN, channels), np.int32)
        rows = -(-_SAMPLES_AT_ONCE // (width * channels))
        for first in range(0, len(samples), rows):
            own = samples[first : first + rows]
            coder.reserve(_MOST_FLAGS * own.size)
            _code_rows(
                coder.registers, coder.data, own, first, known, top, bound, _TAPS, held, *model
            )
            coder.check()


def code_slices(coder: RangeCoder, codes: np.ndarray, stack: Stack) -> None:
    """As `code_samples`, for (slices, rows, columns, channels). Each reads the slice before."""
    if codes.shape[3] > 4:
        slices = [plane[..., None] for own in codes for plane in np.moveaxis(own, 2, 0)]
    else:
        slices = [*codes]
    order = green_first(channels := slices[0].shape[2])

    def joined(numbers: range) -> Iterator[np.ndarray]:
        for number in numbers:
            both = np.dstack([x[..., order] for x in slices[max(number - 1, 0) : number + 1]])
            yield (both := np.ascontiguousarray(both))
            slices[number][..., order] = both[..., -channels:]

    code_samples(coder, joined(range(1)), stack.top, stack.bound)
    code_samples(coder, joined(range(1, len(slices))), stack.top, stack.bound, channels)


@kernel
def _code_bits(
    registers: np.ndarray,
    data: np.ndarray,
    padded: np.ndarray,
    start: int,
    stop: int,
    pitch: int,
    offsets: np.ndarray,
    cells: np.ndarray,
) -> None:
    for line in range(start, stop, pitch):
        for place in range(line + _MARGIN, line + pitch - _MARGIN):
            seen = 0
            for offset in offsets:
                seen = 2 * seen + padded[np.uint64(place + offset)]
            cell, near = cells[0, seen], cells[1, seen & (1 << _NEAR_BITS) - 1]
            if not cell[1]:
                cell[0], cell[1] = near[0], 1
            padded[place] = yes = _code_in_cell(
                registers, data, cell, padded[place] > 0, _SLOWEST_FOR_BITS
            )
            _learn(near, yes, _SLOWEST_FOR_BITS)


def code_bits(coder: RangeCoder, bits: np.ndarray) -> np.ndarray:
    """Write (rows, columns) of 0 and 1, or read as many."""
    padded = np.pad(bits.astype(np.uint8), ((_ROWS - 1, 0), (_MARGIN, _MARGIN)))
    pitch, cells = padded.shape[1], _fresh_cells(2, 1 << len(_BIT_TAPS))
    size, offsets = pitch * -(-_SAMPLES_AT_ONCE // pitch), _BIT_TAPS @ (pitch, 1)
    for start in range((_ROWS - 1) * pitch, padded.size, size):
        coder.reserve(size)
        stop = min(start + size, padded.size)
        _code_bits(coder.registers, coder.data, padded.ravel(), start, stop, pitch, offsets, cells)
        coder.check()
    return padded[_ROWS - 1 :, _MARGIN:-_MARGIN]
