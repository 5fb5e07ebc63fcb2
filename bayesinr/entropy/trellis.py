"""Trellis-coded quantisation (Marcellin and Fischer, 1990), searched for the least true cost.

In state `s` the quantiser is `s & 1`, and index `k` stands for `2k - quantiser * sign(k)` steps
from the predicted mean. The parity of `k` picks the next state.
"""

import math
from functools import cache

import numpy as np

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
from bayesinr.kernels.compiling import kernel, part, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, aligned_zeros, scratch, steps

# Ungerboeck's parity checks (h0, h1), by number of states.
CODES = {8: (0o13, 0o04), 32: (0o45, 0o10), 256: (0o515, 0o362), 1024: (0o2327, 0o1162)}
STRETCH = 512  # The state returns to 0 this often, so that stretches are searched side by side.
_FARTHEST = 2.0**23  # An offset must be a whole number in float32.
_LN2 = 0.6931472


@cache
def transitions(states: int) -> np.ndarray:
    """The next state, by state and parity. One state is plain quantisation, with no trellis."""
    feedback, feed = CODES[states] if states > 1 else (0, 0)
    state = np.arange(states)[:, None]
    return (state >> 1) ^ (state & 1) * (feedback >> 1) ^ np.arange(2) * (feed >> 1)


@cache
def arrivals(states: int) -> np.ndarray:
    """Each state is reached by two branches, numbered 2 * state + parity."""
    return np.argsort(transitions(states).ravel(), kind="stable").reshape(states, 2)


def search(
    residual: np.ndarray,
    parameters: np.ndarray,
    states: int,
    weight: float,
    offsets: np.ndarray,
    quantisers: np.ndarray,
) -> None:
    """Fill `offsets` and `quantisers` so as to minimise nats + weight * error**2.

    They and `residual` are (sites, colours) in float32. `parameters` is int16 activations.
    """
    (sites, colours), branches = residual.shape, arrivals(states)
    length = min(STRETCH, sites)
    # A subset is 2 * quantiser + parity. Each holds its best size, and that size's cost.
    costs, sizes = aligned_zeros((2, length, 4, LANES), np.float32)
    taken, totals = np.empty((length, states), np.uint16), np.empty((states, LANES), np.float32)
    for first in range(0, -(-sites // STRETCH) * colours, LANES):
        _branch_costs(residual, parameters, first, weight, TABLES, costs, sizes)
        _viterbi(costs, branches, taken, totals)
        _trace_back(residual, first, branches, taken, totals.argmin(0), sizes, offsets, quantisers)


@part
def _far_nats(size: int, quantiser: int, scale: int, tables: Tables) -> float:
    group = (size - 2) >> tables.group_bits[scale]
    if group < GROUPS:
        return tables.group_nats[scale, quantiser, group]
    return tables.group_nats[scale, quantiser, GROUPS] + _LN2 + 2 * math.log(group - GROUPS + 1)


@kernel
def _branch_costs(
    residual: np.ndarray,
    parameters: np.ndarray,
    first: int,
    weight: float,
    tables: Tables,
    costs: np.ndarray,
    sizes: np.ndarray,
) -> None:
    """Lane `n` takes stretch `first + n`, where the colours' stretches alternate."""
    sites, colours = residual.shape
    for lane in range(LANES):
        start, colour = (first + lane) // colours * STRETCH, (first + lane) % colours
        at = colour * COLOUR_STRIDE
        for step in range(len(costs)):
            site = start + step
            if site >= sites:  # A short stretch goes on for free.
                for subset in range(4):
                    costs[step, subset, lane] = 0
                continue
            distance = abs(residual[site, colour])
            distance = distance if distance < _FARTHEST else _FARTHEST
            for quantiser in range(2):
                zero = logit_row(parameters[site, at + ZERO + quantiser])
                one = logit_row(parameters[site, at + ONE + quantiser])
                as_zero = tables.yes_nats[zero] + weight * distance * distance
                below = int((distance + quantiser) * 0.5)
                for size in range(below, below + 2):
                    error = distance - (2 * size - quantiser)
                    cost, chosen = tables.no_nats[zero] + _LN2 + weight * error * error, size
                    if size > 1:
                        scale = scale_row(parameters[site, at + LOG_SCALE])
                        cost += tables.no_nats[one] + _far_nats(size, quantiser, scale, tables)
                    else:
                        cost += tables.yes_nats[one]
                    if size == 0 or (size == 2 and as_zero < cost):
                        cost, chosen = as_zero, 0
                    subset = 2 * quantiser + (size & 1)
                    costs[step, subset, lane], sizes[step, subset, lane] = cost, chosen


@vector_kernel
def _viterbi(costs: Array, arrivals: Array, taken: Array, totals: Array) -> None:
    """`taken` gets a bit a lane for the better arrival, and `totals` each state's last cost."""
    states = arrivals.shape[0]
    both = scratch(2 * states, LANES)  # This step's totals and the next's, by turns.
    for state in steps(states):
        both[state, 0] = Lanes(1e30)
    both[0, 0] = Lanes(0)

    def half(step: Int) -> Int:
        return (step & 1) * states

    for step in steps(costs.shape[0]):
        for state in steps(states):
            first, second = (
                both[half(step) + (branch >> 1), 0] + costs[step, branch & 3, 0]
                for branch in (arrivals.integer(state, 0), arrivals.integer(state, 1))
            )
            taken[step, state] = better = second < first
            both[half(step + 1) + state, 0] = better.choose(second, first)
    for state in steps(states):
        totals[state, 0] = both[half(costs.shape[0]) + state, 0]


@kernel
def _trace_back(
    residual: np.ndarray,
    first: int,
    arrivals: np.ndarray,
    taken: np.ndarray,
    states: np.ndarray,
    sizes: np.ndarray,
    offsets: np.ndarray,
    quantisers: np.ndarray,
) -> None:
    """From each lane's best last state, in `states`."""
    sites, colours = residual.shape
    for lane in range(LANES):
        start, colour = (first + lane) // colours * STRETCH, (first + lane) % colours
        state = states[lane]
        for step in range(len(taken) - 1 if start < sites else -1, -1, -1):
            branch = arrivals[state, taken[step, state] >> lane & 1]
            state, site = branch >> 1, start + step
            if site < sites:
                size = sizes[step, branch & 3, lane]
                reach = 2 * size - (state & 1) if size else 0
                offsets[site, colour] = -reach if residual[site, colour] < 0 else reach
                quantisers[site, colour] = state & 1
