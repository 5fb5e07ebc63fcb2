"""Choosing a `Message`'s bits: the stream whose weights have the largest q / p."""

from functools import lru_cache

import numpy as np

from bayesinr.entropy.message import CELL_SPREAD, MOST_SHIFT, OFFSET_BITS, Message, Tails, table
from bayesinr.kernels.compiling import kernel, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, aligned_zeros, steps

_UNIT = 2048  # Of the tables, which are int16 to spare the cache.
_REACH = 4.0  # About the largest value in them.
_AHEAD_STATES = 6  # A search looks this many states' bits past the last weight that it settles.
_TRAIL_BITS = 28  # It holds about 2**this of its choices at once.
_SHIFT, _START, _STRIDE, _TRAIL = range(4)
_SMALLEST_STD = 1e-12


@lru_cache(maxsize=4)
def value_tables(state_bits: int, tails: Tails) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """All shifts' tables end to end, where each starts, and the length of its rows."""
    shifts, size = np.arange(MOST_SHIFT + 1), (1 << state_bits) + (1 << OFFSET_BITS)
    tables = [
        table(tails, shift, np.arange(1 << shift)[:, None], np.arange(size >> shift)).ravel()
        for shift in range(MOST_SHIFT + 1)
    ]
    return np.rint(_UNIT * np.concatenate(tables)).astype(np.int16), size * shifts, size >> shifts


@vector_kernel
def _forward(costs: Array, tables: Array, plan: Array, terms: Array, trail: Array) -> None:
    """A state's oldest bit is its lowest. `trail` gets each such bit of the better arrivals."""
    states = costs.shape[0]
    for weight in steps(plan.shape[0]):
        shift, start, stride, mark = (plan.integer(weight, n) for n in range(4))
        for bit in steps(shift):
            first = mark + (states - (states >> bit)) // LANES
            for state in steps(states >> (bit + 1), LANES):
                even, odd = costs[2 * state].unzip(costs[2 * state + LANES])
                trail[first + (state >> 4)] = better = odd < even
                costs[state] = better.choose(odd, even)
        square, linear, constant = (terms.repeated(weight, n) for n in range(3))
        kept, last = states >> shift, (Int(1) << shift) - 1
        for back in steps(last + 1):  # Row 0 overwrites what all the rows read, so it comes last.
            row = last - back
            for old in steps(kept, LANES):
                value = tables[start + row * stride + old]
                own = value.times_plus(square, linear).times_plus(value, constant)
                costs[row * kept + old] = costs[old] + own


@kernel
def _backward(
    state: int, state_bits: int, plan: np.ndarray, trail: np.ndarray, bits: np.ndarray
) -> None:
    """Fill `bits`: those of the state before the first weight, and all that follow."""
    states, end = 1 << state_bits, len(bits)
    for bit in range(state_bits):
        bits[end - state_bits + bit] = state >> bit & 1
    end -= state_bits
    for weight in range(len(plan) - 1, -1, -1):
        state &= (states >> plan[weight, _SHIFT]) - 1
        for bit in range(plan[weight, _SHIFT] - 1, -1, -1):
            place = states - (states >> bit) + state
            end -= 1
            bits[end] = oldest = trail[plan[weight, _TRAIL] + (place >> 4)] >> (place & 15) & 1
            state = 2 * state + oldest


class Search:
    """Settles a message's weights in their shuffled order, in as many stages as are wanted."""

    def __init__(self, message: Message) -> None:
        self.message, self.settled = message, 0
        self._padded = np.zeros(message.state_bits + message.bits, np.uint8)
        self.stream = self._padded[message.state_bits :]

    def settle(self, mean: np.ndarray, std: np.ndarray, *, stop: int | None = None) -> None:
        """Up to the place `stop`, or the end. The posterior is whitened, and not shuffled."""
        message, size = self.message, len(self.message.order)
        stop, terms = size if stop is None else stop, self.terms(mean, std)
        at_once = min(max(1 << _TRAIL_BITS - message.state_bits, 1024), 8192)
        while self.settled < stop:
            until = min(self._place_after(self.settled, at_once), stop)
            places = self.reach(until)
            self._search(places, terms)
            self.settled = stop if places.stop == size else until

    def reach(self, until: int) -> slice:
        """The weights to search, so as to settle those up to this place."""
        return slice(
            self.settled, self._place_after(until - 1, _AHEAD_STATES * self.message.state_bits)
        )

    def bits_of(self, places: slice) -> np.ndarray:
        """A view: those of the state before these weights, and all that they shift in."""
        ends, length = self.message.ends, self.message.state_bits
        return self._padded[
            ends[places.start] - self.message.shifts[places.start] : ends[places.stop - 1] + length
        ]

    def known_state(self) -> tuple[int, int]:
        """Before the first open weight: a mask of the state's bits that are known, and those."""
        length = self.message.state_bits
        if not self.settled:
            return (1 << length - self.message.head) - 1, 0
        bits = self.bits_of(slice(self.settled, self.settled + 1))[:length]
        return (1 << length) - 1, int(bits @ (1 << np.arange(length)))

    def _place_after(self, place: int, bits: int) -> int:
        return int(np.searchsorted(self.message.ends, self.message.ends[place] + bits, "right"))

    def terms(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """log p - log q, as a quadratic in the table's value. It also writes the open cells."""
        message = self.message
        mean, std = (
            np.nan_to_num(x[message.order].astype(float)).clip(-1e6, 1e6) for x in (mean, std)
        )
        precision = np.maximum(std, _SMALLEST_STD) ** -2
        square, linear = (precision - 1) / 2, -mean * precision
        if (unsettled := message.celled >= self.settled).any():
            places, bits = message.celled[unsettled], message.cell_bits[unsettled]
            steep = np.maximum(square[places], 0.5)
            share = 1 / (1 + np.exp((linear[places] / (2 * steep)).clip(-20, 20)))
            cell, part = np.divmod(share * 2.0**bits, 1)
            square[places] = steep * (CELL_SPREAD / (2.0**bits * share * (1 - share))) ** 2
            linear[places] = -2 * square[places] * (part - 0.5) / CELL_SPREAD
            for bit in range(bits.max()):
                has = bit < bits
                starts = message.cell_starts[unsettled][has]
                self.stream[starts + bit] = cell[has].astype(np.int64) >> bit & 1
        # Sums are float32. So no weight may drown the rest, and each one's least cost is about 0.
        calm = np.minimum(1, 1e5 / (np.abs(square) + np.abs(linear) + 1))
        square, linear = square * calm, linear * calm
        best = (-linear / (2 * np.maximum(square, 0.5))).clip(-_REACH, _REACH)
        terms = square / _UNIT**2, linear / _UNIT, -best * (square * best + linear)
        return np.stack(terms, 1).astype(np.float32)

    def _search(self, places: slice, terms: np.ndarray) -> None:
        message, length = self.message, self.message.state_bits
        (tables, starts, strides), shifts = (
            value_tables(length, message.tails),
            message.shifts[places],
        )
        states, (known, first) = 1 << length, self.known_state()
        marks = np.cumsum(np.append(0, (states - (states >> shifts)) // LANES))
        rows = shifts, starts[shifts] + message.offsets[places], strides[shifts], marks[:-1]
        plan, trail = np.stack(rows, 1), np.empty(marks[-1], np.uint16)
        costs = aligned_zeros((states,), np.float32)
        costs[:] = 1e30
        costs[first :: known + 1] = 0
        _forward(costs, tables, plan, terms[places], trail)
        _backward(int(costs.argmin()), length, plan, trail, self.bits_of(places))
