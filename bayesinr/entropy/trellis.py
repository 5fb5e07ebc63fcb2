"""The encoder's search for trellis-coded quantisation, by the Viterbi algorithm.

It finds the indices with the least true cost: their nats under the tables of `symbols`, plus a
weight times their squared error. `state_machine` defines the states, quantisers and offsets.

Each position has an index for each colour, whose *size* is its magnitude. A *branch* leaves a
state by one parity, and is numbered `2 * state + parity`. Its lowest two bits are its *subset*,
`2 * quantiser + parity`, and all the branches of a subset have the same best size at a position.

The states pair up in *butterflies*: two states of one quantiser lead to the same two states, by
opposite parities. So the search reads each state's cost once in a step.

The state returns to 0 at the start of each *stretch* of positions. So sixteen stretches, each of
one colour, are searched at once, with one in each lane of a vector.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesinr.entropy.state_machine import STRETCH, transitions
from bayesinr.entropy.symbols import (
    COLOUR_STRIDE,
    GROUPS,
    LOG_SCALE,
    ONE,
    TABLES,
    ZERO,
    Tables,
    logit_row,
    scale_row,
)
from bayesinr.kernels.jit import kernel, part, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, aligned_zeros, scratch, steps

_SUBSETS = 4
_FARTHEST = 2.0**23  # An offset must be a whole number in float32.
_LN2 = 0.6931472  # The nats of one bit, such as a sign.
_STEPS_AT_ONCE = 32  # The costs of so many steps stay in the cache while all lanes are filled in.
_UNREACHABLE = 1e30  # The cost of starting in any state but 0.


class _Positions(NamedTuple):
    """The arrays that have a row for each position. `search` explains them."""

    residual: np.ndarray
    parameters: np.ndarray
    offsets: np.ndarray
    quantisers: np.ndarray


@cache
def arrivals(states: int) -> np.ndarray:
    """Return the two branches that lead into each state, as (states, 2)."""
    return np.argsort(transitions(states).ravel(), kind="stable").reshape(states, 2)


@cache
def _butterflies(states: int) -> tuple[np.ndarray, ...]:
    """Return each quantiser's butterflies, as (count, 4).

    A row has two states in rising order, and then where the first leads by parities 0 and 1.
    """
    sources = arrivals(states) >> 1
    by_arrival = np.hstack([sources, transitions(states)[sources[:, 0]]]).tolist()
    rows = np.array(sorted(set(map(tuple, by_arrival))))  # `np.unique` would import `numpy.ma`.
    return tuple(rows[rows[:, 0] % 2 == quantiser].astype(np.int32) for quantiser in range(2))


def search(
    residual: np.ndarray,
    parameters: np.ndarray,
    states: int,
    weight: float,
    offsets: np.ndarray,
    quantisers: np.ndarray,
) -> None:
    """Fill `offsets` and `quantisers` so as to minimise `nats + weight * error**2`.

    Those two and `residual` are (positions, colours) in float32. The residual is the value to be
    coded less its predicted mean, in quantisation steps. `parameters` is the context model's int16
    outputs, with a row for each position.
    """
    positions = _Positions(residual, parameters, offsets, quantisers)
    position_count, colours = residual.shape
    stretches = -(-position_count // STRETCH) * colours
    length = min(STRETCH, position_count)
    branches = arrivals(states)
    costs, sizes = aligned_zeros((2, length, _SUBSETS, LANES), np.float32)
    last_states = np.empty(LANES, np.int64)
    decisions = np.empty((length, states), np.uint16)
    totals = np.empty((states, LANES), np.float32)
    for first_stretch in range(0, stretches, LANES):
        _set_subset_costs(positions, first_stretch, weight, TABLES, costs, sizes)
        _viterbi(costs, _butterflies(states), decisions, totals)
        totals.argmin(0, out=last_states)
        _trace_back(positions, first_stretch, branches, decisions, last_states, sizes)


@part
def _locate(stretch: int, colours: int) -> tuple[int, int]:
    """Return a stretch's first position and its colour. The colours' stretches take turns."""
    return stretch // colours * STRETCH, stretch % colours


@part
def _large_size_nats(size: int, quantiser: int, scale: int, tables: Tables) -> float:
    """Return the cost of a size, once it is known to be 2 or more. `scale` is a row of `tables`."""
    group = (size - 2) >> tables.group_bits[scale]
    if group < GROUPS:
        return tables.group_nats[scale, quantiser, group]
    # This is a smooth form of the Exp-Golomb code's length.
    return tables.group_nats[scale, quantiser, GROUPS] + _LN2 + 2 * math.log(group - GROUPS + 1)


@kernel
def _set_subset_costs(
    positions: _Positions,
    first_stretch: int,
    weight: float,
    tables: Tables,
    costs: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Set each subset's best size and its cost, both as (step, subset, lane).

    Lane `n` takes the stretch `first_stretch + n`.
    """
    position_count, colours = positions.residual.shape
    length = len(costs)
    for first_step in range(0, length, _STEPS_AT_ONCE):
        for lane in range(LANES):
            start, colour = _locate(first_stretch + lane, colours)
            for step in range(first_step, min(first_step + _STEPS_AT_ONCE, length)):
                row = np.uint64(step)  # An unsigned index needs no test for a negative one.
                if start + step >= position_count:  # A short stretch goes on for free.
                    for subset in range(_SUBSETS):
                        costs[row, subset, lane] = 0
                    continue
                position = np.uint64(start + step)
                distance = abs(positions.residual[position, colour])
                parameters = positions.parameters[position, colour * COLOUR_STRIDE :]
                for quantiser in range(2):
                    even, odd = _best_sizes(distance, quantiser, parameters, weight, tables)
                    sizes[row, 2 * quantiser, lane], costs[row, 2 * quantiser, lane] = even
                    sizes[row, 2 * quantiser + 1, lane], costs[row, 2 * quantiser + 1, lane] = odd


@part
def _best_sizes(
    distance: float, quantiser: int, parameters: np.ndarray, weight: float, tables: Tables
) -> tuple[tuple[int, float], tuple[int, float]]:
    """Return the best even size with its cost, and the best odd one, for a residual's magnitude.

    `parameters` starts with those of the residual's colour.
    """
    zero_row = np.uint64(logit_row(parameters[ZERO + quantiser]))
    one_row = np.uint64(logit_row(parameters[ONE + quantiser]))
    nonzero_nats = tables.no_nats[zero_row] + _LN2
    if distance < 2 - quantiser:  # Nearly all residuals lie between the sizes 0 and 1.
        error = distance - (2 - quantiser)
        cost_of_zero = tables.yes_nats[zero_row] + weight * distance * distance
        cost_of_one = nonzero_nats + weight * error * error + tables.yes_nats[one_row]
        return (0, cost_of_zero), (1, cost_of_one)

    distance = distance if distance < _FARTHEST else _FARTHEST  # This takes a NaN too.
    scale = scale_row(parameters[LOG_SCALE])
    # The sizes on either side of the residual have one parity each.
    size_below = int((distance + quantiser) * 0.5)
    even_size = (size_below + 1) & -2
    odd_size = size_below | 1
    even_error = distance - (2 * even_size - quantiser)
    even_cost = nonzero_nats + weight * even_error * even_error + tables.no_nats[one_row]
    even_cost += _large_size_nats(even_size, quantiser, scale, tables)
    odd_error = distance - (2 * odd_size - quantiser)
    odd_cost = nonzero_nats + weight * odd_error * odd_error
    if odd_size == 1:
        odd_cost += tables.yes_nats[one_row]
    else:
        odd_cost += tables.no_nats[one_row] + _large_size_nats(odd_size, quantiser, scale, tables)
    # Zero has the parity of 2, and is often so much cheaper that it wins.
    cost_of_zero = tables.yes_nats[zero_row] + weight * distance * distance
    if even_size == 2 and cost_of_zero < even_cost:
        return (0, cost_of_zero), (odd_size, odd_cost)
    return (even_size, even_cost), (odd_size, odd_cost)


@vector_kernel
def _viterbi(costs: Array, butterflies: tuple[Array, ...], decisions: Array, totals: Array) -> None:
    """Find the cheapest path into each state, step by step, in every lane.

    `decisions` is (step, state), and gets a bit for each lane that is set if the second arrival was
    the cheaper. `totals` is (state, lane), and gets the cost of each path after the last step.
    """
    length = costs.shape[0]
    states = totals.shape[0]
    path_costs = scratch(2 * states, LANES)  # Its halves are this step's and the next's, by turns.
    for state in steps(states):
        path_costs[state, 0] = Lanes(_UNREACHABLE)
    path_costs[0, 0] = Lanes(0)

    def costs_before(step: Int) -> Array:
        """Return the cost of the best path into each state before this step."""
        return path_costs.after((step & 1) * states, 0)

    def arrive(step: Int, state: Int, first: Lanes, second: Lanes) -> None:
        """Keep the cheaper of the two paths that reach a state in this step."""
        second_is_cheaper = second < first
        decisions[step, state] = second_is_cheaper
        costs_before(step + 1)[state, 0] = second_is_cheaper.choose(second, first)

    for step in steps(length):
        for quantiser, table in enumerate(butterflies):
            even_cost = costs[step, 2 * quantiser, 0]
            odd_cost = costs[step, 2 * quantiser + 1, 0]
            for row in steps(table.shape[0]):
                lower, higher, by_even, by_odd = (table.integer(row, n) for n in range(4))
                first = costs_before(step)[lower, 0]
                second = costs_before(step)[higher, 0]
                # With only one state both are the same, and `arrivals` has the later one's order.
                arrive(step, by_odd, first + odd_cost, second + even_cost)
                arrive(step, by_even, first + even_cost, second + odd_cost)
    for state in steps(states):
        totals[state, 0] = costs_before(length)[state, 0]


@kernel
def _trace_back(
    positions: _Positions,
    first_stretch: int,
    arrivals: np.ndarray,
    decisions: np.ndarray,
    states: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Follow each lane's decisions back, and set its offsets and quantisers.

    `states` starts as each lane's last state, and is changed. The lanes take turns at each step,
    so that the processor need not wait for one decision before it fetches the next.
    """
    residual, _, offsets, quantisers = positions
    position_count, colours = residual.shape
    for step in range(len(decisions) - 1, -1, -1):
        row = np.uint64(step)
        for lane in range(LANES):
            state = np.uint64(states[lane])
            branch = arrivals[state, (decisions[row, state] >> lane) & 1]
            states[lane] = branch >> 1
            # The chosen subset's size takes the first one's place, and its quantiser the second's.
            sizes[row, 0, lane] = sizes[row, branch & 3, lane]
            sizes[row, 1, lane] = (branch >> 1) & 1
    for first_step in range(0, len(decisions), _STEPS_AT_ONCE):
        for lane in range(LANES):
            start, colour = _locate(first_stretch + lane, colours)
            last_step = min(first_step + _STEPS_AT_ONCE, len(decisions), position_count - start)
            for step in range(first_step, last_step):
                position = np.uint64(start + step)
                quantiser = sizes[np.uint64(step), 1, lane]
                distance = max(2 * sizes[np.uint64(step), 0, lane] - quantiser, 0)
                is_negative = residual[position, colour] < 0
                offsets[position, colour] = 0 - distance if is_negative else distance
                quantisers[position, colour] = quantiser
