"""The encoder's search for trellis-coded quantisation, by the Viterbi algorithm.

It finds the indices with the least true cost: their nats under the tables of `symbols`, plus a
weight times their squared error. `state_machine` defines the states, quantisers and offsets.

Each position has an index for each colour, whose *size* is its magnitude. A *branch* leaves a
state by one parity, and is numbered `2 * state + parity`. Its lowest two bits are its *subset*,
`2 * quantiser + parity`, and all the branches of a subset have the same best size at a position.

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
    decisions = np.empty((length, states), np.uint16)
    totals = np.empty((states, LANES), np.float32)
    for first_stretch in range(0, stretches, LANES):
        _set_subset_costs(positions, first_stretch, weight, TABLES, costs, sizes)
        _viterbi(costs, branches, decisions, totals)
        _trace_back(positions, first_stretch, branches, decisions, totals.argmin(0), sizes)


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
    residual = positions.residual
    parameters = positions.parameters
    position_count, colours = residual.shape
    for lane in range(LANES):
        start, colour = _locate(first_stretch + lane, colours)
        first = colour * COLOUR_STRIDE
        for step in range(len(costs)):
            position = start + step
            if position >= position_count:  # A short stretch goes on for free.
                for subset in range(_SUBSETS):
                    costs[step, subset, lane] = 0
                continue
            distance = abs(residual[position, colour])
            distance = distance if distance < _FARTHEST else _FARTHEST  # This takes a NaN too.
            for quantiser in range(2):
                zero_row = logit_row(parameters[position, first + ZERO + quantiser])
                one_row = logit_row(parameters[position, first + ONE + quantiser])
                cost_of_zero = tables.yes_nats[zero_row] + weight * distance * distance
                # The sizes on either side of the residual have one parity each.
                size_below = int((distance + quantiser) * 0.5)
                for size in range(size_below, size_below + 2):
                    error = distance - (2 * size - quantiser)
                    cost = tables.no_nats[zero_row] + _LN2 + weight * error * error
                    if size > 1:
                        scale = scale_row(parameters[position, first + LOG_SCALE])
                        tail_nats = _large_size_nats(size, quantiser, scale, tables)
                        cost += tables.no_nats[one_row] + tail_nats
                    else:
                        cost += tables.yes_nats[one_row]
                    best_size = size
                    # Zero has the parity of 2, and is often so much cheaper that it wins.
                    if size == 0 or (size == 2 and cost_of_zero < cost):
                        cost = cost_of_zero
                        best_size = 0
                    subset = 2 * quantiser + (size & 1)
                    costs[step, subset, lane] = cost
                    sizes[step, subset, lane] = best_size


@vector_kernel
def _viterbi(costs: Array, arrivals: Array, decisions: Array, totals: Array) -> None:
    """Find the cheapest path into each state, step by step, in every lane.

    `decisions` is (step, state), and gets a bit for each lane that is set if the second arrival was
    the cheaper. `totals` is (state, lane), and gets the cost of each path after the last step.
    """
    length = costs.shape[0]
    states = arrivals.shape[0]
    path_costs = scratch(2 * states, LANES)  # Its halves are this step's and the next's, by turns.
    for state in steps(states):
        path_costs[state, 0] = Lanes(_UNREACHABLE)
    path_costs[0, 0] = Lanes(0)

    def row_of(step: Int, state: Int) -> Int:
        """Return the row of `path_costs` that has a state's cost before this step."""
        return (step & 1) * states + state

    def cost_through(step: Int, branch: Int) -> Lanes:
        """Return the cost of the best path that takes this branch at this step."""
        return path_costs[row_of(step, branch >> 1), 0] + costs[step, branch & 3, 0]

    for step in steps(length):
        for state in steps(states):
            first = cost_through(step, arrivals.integer(state, 0))
            second = cost_through(step, arrivals.integer(state, 1))
            second_is_cheaper = second < first
            decisions[step, state] = second_is_cheaper
            path_costs[row_of(step + 1, state), 0] = second_is_cheaper.choose(second, first)
    for state in steps(states):
        totals[state, 0] = path_costs[row_of(length, state), 0]


@kernel
def _trace_back(
    positions: _Positions,
    first_stretch: int,
    arrivals: np.ndarray,
    decisions: np.ndarray,
    last_states: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Follow each lane's decisions back from its last state, and set its offsets and quantisers."""
    residual, _, offsets, quantisers = positions
    position_count, colours = residual.shape
    for lane in range(LANES):
        start, colour = _locate(first_stretch + lane, colours)
        if start >= position_count:
            continue
        state = last_states[lane]
        for step in range(len(decisions) - 1, -1, -1):
            branch = arrivals[state, (decisions[step, state] >> lane) & 1]
            state = branch >> 1
            position = start + step
            if position < position_count:
                quantiser = state & 1
                size = sizes[step, branch & 3, lane]
                distance = 2 * size - quantiser if size else 0
                offsets[position, colour] = (
                    -distance if residual[position, colour] < 0 else distance
                )
                quantisers[position, colour] = quantiser
