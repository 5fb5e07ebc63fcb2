"""The encoder's search for a `Message`'s bits, by the Viterbi algorithm.

It finds the stream whose weights have the largest q / p, where q is their posterior and p their
prior. `message` defines states, shifts, cells and *places*, which are positions in the shuffled
order of the weights. A weight is *settled* once its bits can no longer change.
"""

from functools import lru_cache

import numpy as np

from bayesinr.entropy.message import CELL_SPREAD, MOST_SHIFT, OFFSET_BITS, Message, Tails, table
from bayesinr.kernels.jit import kernel, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, aligned_zeros, steps

_TABLE_UNIT = 2048  # The tables are int16, to spare the cache, and this stands for 1.
_LARGEST_VALUE = 4.0  # It is about the largest in the tables.
# Paths have merged within this many states' worth of bits, so a search looks that far ahead.
_LOOKAHEAD_STATES = 6
_DECISION_BITS = 28  # A search holds about 2**28 of its decisions at once, which is 32 MB.
_UNREACHABLE = 1e30  # The cost of a first state that disagrees with the settled bits.
# These keep a degenerate posterior's costs finite.
_SMALLEST_STD = 1e-12
_LARGEST_MOMENT = 1e6
_LARGEST_TERM = 1e5  # Sums are float32, so one weight's cost must not drown the others'.

# The columns of a search's `plan`, which has a row for each weight.
_SHIFT = 0
_TABLE_START = 1  # Where its values start in the tables.
_TABLE_STRIDE = 2  # The distance there from one value of the new bits to the next.
_FIRST_DECISION = 3  # Where its decisions start, in uint16.


@lru_cache(maxsize=4)
def _value_tables(state_bits: int, tails: Tails) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every shift's table end to end in int16, each one's start, and each one's row length.

    A shift's table has a row for each value of the new bits, and a column for the old ones.
    """
    size = (1 << state_bits) + (1 << OFFSET_BITS)
    tables = []
    for shift in range(MOST_SHIFT + 1):
        new = np.arange(1 << shift)[:, None]
        old = np.arange(size >> shift)
        tables.append(table(tails, shift, new, old).ravel())
    values = np.rint(_TABLE_UNIT * np.concatenate(tables)).astype(np.int16)
    shifts = np.arange(MOST_SHIFT + 1)
    return values, size * shifts, size >> shifts


class Search:
    """The search for one message's bits, in as many stages as are wanted.

    Between stages, the caller may fit the posterior again to make up for the settled weights.

    Attributes:
        settled: The number of places that are settled. They are the first ones.
        stream: The bits so far.
    """

    def __init__(self, message: Message) -> None:
        """Start with no weight settled."""
        self.message = message
        self.settled = 0
        # The zeros before the stream are the state that it starts in.
        self._padded = np.zeros(message.state_bits + message.bits, np.uint8)
        self.stream = self._padded[message.state_bits :]

    def settle(self, mean: np.ndarray, std: np.ndarray, *, stop: int | None = None) -> None:
        """Settle the weights before the place `stop`, or all of them.

        `mean` and `std` are every weight's posterior, whitened and not shuffled.
        """
        count = len(self.message.order)
        if stop is None:
            stop = count
        terms = self._terms(mean, std)
        # With too few at once, the look ahead would be much of the work.
        bits_at_once = min(max(1 << (_DECISION_BITS - self.message.state_bits), 1024), 8192)
        while self.settled < stop:
            until = min(self._place_after(self.settled, bits_at_once), stop)
            places = self._reach(until)
            self._search(places, terms)
            self.settled = stop if places.stop == count else until

    def _reach(self, until: int) -> slice:
        """Return the places to search in order to settle those before `until`, and a few more."""
        lookahead = _LOOKAHEAD_STATES * self.message.state_bits
        return slice(self.settled, self._place_after(until - 1, lookahead))

    def _bits_of(self, places: slice) -> np.ndarray:
        """Return a view of the state's bits before these places, and of all that they shift in."""
        message = self.message
        start = message.ends[places.start] - message.shifts[places.start]
        return self._padded[start : message.ends[places.stop - 1] + message.state_bits]

    def _known_state(self) -> tuple[int, int]:
        """Return a mask of the fixed bits of the state before the first open place, and those bits.

        Before the first weight, the newest bits are the message's head, and are free.
        """
        state_bits = self.message.state_bits
        if not self.settled:
            return (1 << (state_bits - self.message.head)) - 1, 0
        bits = self._bits_of(slice(self.settled, self.settled + 1))[:state_bits]
        return (1 << state_bits) - 1, int(bits @ (1 << np.arange(state_bits)))

    def _place_after(self, place: int, bits: int) -> int:
        """Return the first place whose shift ends more than `bits` after this one's."""
        ends = self.message.ends
        return int(np.searchsorted(ends, ends[place] + bits, "right"))

    def _terms(self, mean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Return each place's cost, `log p - log q`, as a quadratic in its int16 table value.

        The result is (places, 3) in float32, for the square, the linear and the constant term.
        The cell of each open place that has one is also chosen, and written to the stream.
        """
        mean = self._shuffled_and_finite(mean)
        precision = np.maximum(self._shuffled_and_finite(std), _SMALLEST_STD) ** -2
        square = (precision - 1) / 2
        linear = -mean * precision
        self._choose_cells(square, linear)

        damping = np.minimum(1, _LARGEST_TERM / (np.abs(square) + np.abs(linear) + 1))
        square = square * damping
        linear = linear * damping
        # The constant brings each weight's least cost to about 0, which keeps the sums precise.
        best = (-linear / (2 * np.maximum(square, 0.5))).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        constant = -best * (square * best + linear)
        columns = square / _TABLE_UNIT**2, linear / _TABLE_UNIT, constant
        return np.stack(columns, 1).astype(np.float32)

    def _shuffled_and_finite(self, values: np.ndarray) -> np.ndarray:
        """Return a value for each weight in the shuffled order, as float64 with no extremes."""
        finite = np.nan_to_num(values[self.message.order].astype(float))
        return finite.clip(-_LARGEST_MOMENT, _LARGEST_MOMENT)

    def _choose_cells(self, square: np.ndarray, linear: np.ndarray) -> None:
        """Write the best cell of each open place that has one to the stream.

        Those places' `square` and `linear` terms are changed, to be in the table's value, which
        now only moves the weight within its cell.
        """
        message = self.message
        is_open = message.celled >= self.settled
        if not is_open.any():
            return
        places = message.celled[is_open]
        cell_bits = message.cell_bits[is_open]
        cell_starts = message.cell_starts[is_open]
        cell_count = 2.0**cell_bits

        curvature = np.maximum(square[places], 0.5)
        # This is the logistic distribution function, at the weight's cheapest value.
        quantile = 1 / (1 + np.exp((linear[places] / (2 * curvature)).clip(-20, 20)))
        cell, position_in_cell = np.divmod(quantile * cell_count, 1)
        slope = CELL_SPREAD / (cell_count * quantile * (1 - quantile))
        square[places] = curvature * slope**2
        linear[places] = -2 * square[places] * (position_in_cell - 0.5) / CELL_SPREAD
        for bit in range(cell_bits.max()):
            has_bit = bit < cell_bits
            self.stream[cell_starts[has_bit] + bit] = (cell[has_bit].astype(np.int64) >> bit) & 1

    def _search(self, places: slice, terms: np.ndarray) -> None:
        """Write the bits of the cheapest path through these places to the stream."""
        message = self.message
        states = 1 << message.state_bits
        tables, table_starts, table_strides = _value_tables(message.state_bits, message.tails)
        shifts = message.shifts[places]
        decision_starts = np.cumsum(np.append(0, (states - (states >> shifts)) // LANES))
        plan = np.empty((len(shifts), 4), np.int64)
        plan[:, _SHIFT] = shifts
        plan[:, _TABLE_START] = table_starts[shifts] + message.offsets[places]
        plan[:, _TABLE_STRIDE] = table_strides[shifts]
        plan[:, _FIRST_DECISION] = decision_starts[:-1]
        decisions = np.empty(decision_starts[-1], np.uint16)

        known_mask, known_bits = self._known_state()
        costs = aligned_zeros((states,), np.float32)
        costs[:] = _UNREACHABLE
        costs[known_bits :: known_mask + 1] = 0
        _forward(costs, tables, plan, terms[places], decisions)
        _backward(int(costs.argmin()), message.state_bits, plan, decisions, self._bits_of(places))


@vector_kernel
def _forward(costs: Array, tables: Array, plan: Array, terms: Array, decisions: Array) -> None:
    """Carry `costs`, which is each state's cheapest path, through the weights of `plan`.

    A state's oldest bit is its lowest. For each bit that a weight shifts out, the two states that
    differ only in that bit merge, and `decisions` gets the bit of the cheaper.
    """
    states = costs.shape[0]
    for weight in steps(plan.shape[0]):
        shift = plan.integer(weight, _SHIFT)
        table_start = plan.integer(weight, _TABLE_START)
        table_stride = plan.integer(weight, _TABLE_STRIDE)
        first_decision = plan.integer(weight, _FIRST_DECISION)
        for bit in steps(shift):
            first = first_decision + (states - (states >> bit)) // LANES
            for state in steps(states >> (bit + 1), LANES):
                even, odd = costs[2 * state].unzip(costs[2 * state + LANES])
                odd_is_cheaper = odd < even
                decisions[first + (state >> 4)] = odd_is_cheaper
                costs[state] = odd_is_cheaper.choose(odd, even)

        # Each survivor goes on with every value of the new bits, and pays for that table value.
        square, linear, constant = (terms.repeated(weight, n) for n in range(3))
        survivors = states >> shift
        last_new = (Int(1) << shift) - 1
        for done in steps(last_new + 1):
            new = last_new - done  # 0 comes last, since it overwrites the survivors' costs.
            for old in steps(survivors, LANES):
                value = tables[table_start + new * table_stride + old]
                cost = value.times_plus(square, linear).times_plus(value, constant)
                costs[new * survivors + old] = costs[old] + cost


@kernel
def _backward(
    state: int, state_bits: int, plan: np.ndarray, decisions: np.ndarray, bits: np.ndarray
) -> None:
    """Follow the decisions back from the last state, and fill `bits` with that path.

    `bits` is the state before the first weight, and then all the bits that were shifted in.
    """
    states = 1 << state_bits
    position = len(bits) - state_bits
    for bit in range(state_bits):
        bits[position + bit] = (state >> bit) & 1
    for weight in range(len(plan) - 1, -1, -1):
        state &= (states >> plan[weight, _SHIFT]) - 1
        for bit in range(plan[weight, _SHIFT] - 1, -1, -1):
            decision = states - (states >> bit) + state
            sixteen = decisions[plan[weight, _FIRST_DECISION] + (decision >> 4)]
            oldest_bit = (sixteen >> (decision & 15)) & 1
            position -= 1
            bits[position] = oldest_bit
            state = 2 * state + oldest_bit
