"""Trellis-coded quantisation (Marcellin and Fischer, 1990), searched for the least true cost.

In state `s` the quantiser is `s & 1`, and index `k` stands for `2k - quantiser * sign(k)` steps
from the predicted mean. The parity of `k` picks the next state.
"""

from functools import cache

import numpy as np

from bayesinr.coding.kernel import inlined, kernel
from bayesinr.coding.symbols import GROUPS, TABLES, Tables, logit_row, scale_row

# Ungerboeck's parity checks (h0, h1), by number of states.
CODES = {8: (0o13, 0o04), 32: (0o45, 0o10), 256: (0o515, 0o362), 1024: (0o2327, 0o1162)}
STRETCH = 512  # The state returns to 0 this often, so that stretches are searched side by side.
_LANES = 16
_FARTHEST = 2.0**23  # An offset must be a whole number in float32.
_LN2 = 0.6931472


@cache
def transitions(states: int) -> np.ndarray:
    """The next state, by state and parity. One state is plain quantisation, with no trellis."""
    feedback, feed = CODES[states] if states > 1 else (0, 0)
    state = np.arange(states)[:, None]
    return (state >> 1) ^ (state & 1) * (feedback >> 1) ^ np.arange(2) * (feed >> 1)


@cache
def _arrivals(states: int) -> np.ndarray:
    """Each state is reached by two branches, numbered 2 * state + parity."""
    return np.argsort(transitions(states).ravel(), kind="stable").reshape(states, 2)


def search(
    residual: np.ndarray, parameters: np.ndarray, sites: np.ndarray, states: int, weight: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """Minimise nats + weight * error**2 over the given sites of each row of `residual`.

    `residual` is (colours, n) and `parameters` (colours, 5, n), in activation units. Gives each
    site's offset from its mean and its quantiser, both (colours, n), and the nats in all.
    """
    offsets, quantisers = np.zeros((2, *residual.shape), np.float32)
    arrivals = _arrivals(states)
    nats = _search(residual, parameters, sites, arrivals, weight, TABLES, offsets, quantisers)
    return offsets, quantisers, nats


@inlined
def _nats(size: int, quantiser: int, zero: int, one: int, scale: int, tables: Tables) -> float:
    if size == 0:
        return tables.yes_nats[zero]
    nats = tables.no_nats[zero] + _LN2
    if size == 1:
        return nats + tables.yes_nats[one]
    group = (size - 2) >> tables.group_bits[scale]
    if group >= GROUPS:
        nats += _LN2 + 2 * np.log(group - GROUPS + 1)
    return nats + tables.no_nats[one] + tables.group_nats[scale, quantiser, min(group, GROUPS)]


@kernel
def _viterbi(costs: np.ndarray, arrivals: np.ndarray, length: int, taken: np.ndarray) -> np.ndarray:
    """Fill `taken`, (step, state * lane), with the better arrival. Gives the final totals."""
    states = len(arrivals)
    total = np.full(states * _LANES, 1e30, np.float32)
    total[:_LANES] = 0
    following = np.empty_like(total)
    # Unsigned indices spare numba's check for negative ones, which would stop vectorisation.
    origin = ((arrivals >> 1) * _LANES).astype(np.uint64)
    subset = ((arrivals & 3) * _LANES).astype(np.uint64)
    for step in range(length):
        for state in range(states):
            here = np.uint64(state * _LANES)
            a, b, p, q = origin[state, 0], origin[state, 1], subset[state, 0], subset[state, 1]
            for signed in range(_LANES):
                lane = np.uint64(signed)
                first = total[a + lane] + costs[step, p + lane]
                second = total[b + lane] + costs[step, q + lane]
                taken[step, here + lane] = second < first
                following[here + lane] = min(first, second)
        total, following = following, total
    return total


@kernel
def _search(
    residual: np.ndarray,
    parameters: np.ndarray,
    sites: np.ndarray,
    arrivals: np.ndarray,
    weight: float,
    tables: Tables,
    offsets: np.ndarray,
    quantisers: np.ndarray,
) -> float:
    per_colour = (len(sites) + STRETCH - 1) // STRETCH
    stretches, length = per_colour * len(residual), min(STRETCH, len(sites))
    # A subset is 2 * quantiser + parity. Each holds its best size, with that size's nats and cost.
    costs, nats = np.empty((2, length, 4 * _LANES), np.float32)
    sizes = np.empty((length, 4 * _LANES), np.int32)
    taken = np.empty((length, len(arrivals) * _LANES), np.uint8)
    spent = 0.0
    for first in range(0, stretches, _LANES):
        lanes = min(_LANES, stretches - first)
        costs[:] = 0  # A short stretch goes on for free.
        for lane in range(lanes):
            colour, stretch = divmod(first + lane, per_colour)
            for step in range(min(length, len(sites) - stretch * STRETCH)):
                site = sites[stretch * STRETCH + step]
                distance = abs(residual[colour, site])
                distance = distance if distance < _FARTHEST else _FARTHEST
                scale = scale_row(parameters[colour, 0, site])
                for quantiser in range(2):
                    zero = logit_row(parameters[colour, 1 + quantiser, site])
                    one = logit_row(parameters[colour, 3 + quantiser, site])
                    below = int((distance + quantiser) * 0.5)
                    for size in range(below, below + 2):
                        error = distance - max(2 * size - quantiser, 0)
                        rate = _nats(size, quantiser, zero, one, scale, tables)
                        cost, chosen = rate + weight * error * error, size
                        if size == 2 and tables.yes_nats[zero] + weight * distance**2 < cost:
                            rate, chosen = tables.yes_nats[zero], 0
                            cost = rate + weight * distance**2
                        at = (2 * quantiser + (size & 1)) * _LANES + lane
                        costs[step, at], nats[step, at], sizes[step, at] = cost, rate, chosen
        totals = _viterbi(costs, arrivals, length, taken)
        for lane in range(lanes):
            colour, stretch = divmod(first + lane, per_colour)
            state = np.argmin(totals[lane::_LANES])
            for step in range(length - 1, -1, -1):
                branch = arrivals[state, taken[step, state * _LANES + lane]]
                state = branch >> 1
                if stretch * STRETCH + step < len(sites):
                    site, at = sites[stretch * STRETCH + step], (branch & 3) * _LANES + lane
                    reach = max(2 * sizes[step, at] - (state & 1), 0)
                    offsets[colour, site] = -reach if residual[colour, site] < 0 else reach
                    quantisers[colour, site] = state & 1
                    spent += nats[step, at]
    return spent
