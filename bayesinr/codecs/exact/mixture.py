"""One sample under the network's mixture: coding it, and the gradient of its code length.

The scalar steps are float64, and the cumulative masses float32, each with lone IEEE operations.
"""

import numpy as np

from bayesinr.codecs.exact.layout import (
    AT_CANDIDATES,
    AT_LOG_SCALES,
    AT_MEANS,
    AT_SHARED_MEAN,
    BASE,
    CANDIDATES,
    LOGISTICS,
    SIZE,
    SPREAD,
    TOP,
    VALUE,
)
from bayesinr.codecs.exact.network import exponential
from bayesinr.entropy.range_coder import code_symbol, flag_fault
from bayesinr.kernels.compiling import part, vector_part
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes

# A site's mixture has the outputs' places: masses, then inverse scales, then means from its centre.
_AT_CENTRE = AT_SHARED_MEAN
_REACH = 17.0  # In scales. Further out, float32 has no mass left.
_COUNTS = 2.0**22  # For all the mass. Each bin gets one more.
_WIDEST = (2.5, 40.0)  # Past these mean scales, the first bins are 16 and 256 values wide.
_LEAST_MASS = 1e-7


@part
def mean_of(
    outputs: np.ndarray, powers: np.ndarray, facts: np.ndarray, site: int, top: int
) -> float:
    """Of the site's logistics, from 0 to `top`."""
    mass = weighed = 0.0
    for number in range(LOGISTICS):
        mass += powers[site, number]
        weighed += np.float64(powers[site, number]) * outputs[site, AT_MEANS + number]
    mean = facts[BASE, site] + np.float64(facts[SIZE, site]) * outputs[site, AT_SHARED_MEAN]
    mean += facts[SPREAD, site] * weighed / mass
    return min(mean, top) if mean > 0 else 0.0


@part
def to_lattice(facts: np.ndarray, site: int, centre: int, top: int, bound: int) -> int:
    """Under a bound, the values that can be coded lie `2 * bound + 1` apart, through `centre`.

    This restates the facts in their indices, and gives the centre's.
    """
    step = 2 * bound + 1
    own, inverse = (centre + bound) // step, 1 / step
    facts[TOP, site] = own + (top - centre + bound) // step
    facts[BASE, site] = own + (np.float64(facts[BASE, site]) - centre) * inverse
    facts[SIZE, site], facts[SPREAD, site] = (
        facts[SIZE, site] * inverse,
        facts[SPREAD, site] * inverse,
    )
    for row in range(AT_CANDIDATES, AT_CANDIDATES + CANDIDATES):
        facts[row, site] = own + np.floor((np.float64(facts[row, site]) - centre) * inverse + 0.5)
    return own


@part
def set_mixture(
    outputs: np.ndarray,
    powers: np.ndarray,
    facts: np.ndarray,
    site: int,
    centre: int,
    mixtures: np.ndarray,
) -> None:
    total, spread = 0.0, np.float64(facts[SPREAD, site])
    shared = facts[BASE, site] + np.float64(facts[SIZE, site]) * outputs[site, AT_SHARED_MEAN]
    for number in range(AT_LOG_SCALES):
        total += powers[site, number]
    mixtures[site, _AT_CENTRE], inverse = centre, 1 / total
    for number in range(AT_LOG_SCALES):
        mixtures[site, number] = powers[site, number] * inverse
    for number in range(LOGISTICS):
        mixtures[site, AT_LOG_SCALES + number] = 1 / (spread * powers[site, AT_LOG_SCALES + number])
        mixtures[site, AT_MEANS + number] = (
            shared - centre + spread * outputs[site, AT_MEANS + number]
        )


@vector_part
def _masses_below(
    mixtures: Array,
    facts: Array,
    site: Int,
    first: Lanes,
    stride: Lanes,
    low: Lanes,
    high: Lanes,
    counts: Array,
) -> None:
    """In counts: the mass of the values below each of 16 edges, which are held from low to high."""
    edges = (first + stride * Lanes.counting()).clamp(low, high)
    places, mass = edges - mixtures.repeated(site, _AT_CENTRE) - 0.5, Lanes(0)
    for number in range(LOGISTICS):
        mean, inverse = (mixtures.repeated(site, at + number) for at in (AT_MEANS, AT_LOG_SCALES))
        odds = exponential(((mean - places) * inverse).clamp(-_REACH, _REACH))
        mass += mixtures.repeated(site, number) / (odds + 1)
    for number in range(CANDIDATES):
        is_below = facts.repeated(AT_CANDIDATES + number, site) < edges
        mass += is_below.choose(mixtures.repeated(site, LOGISTICS + number), 0)
    mass = (edges > facts.repeated(TOP, site)).choose(1, (edges > 0).choose(mass.clamp(0, 1), 0))
    counts.store_int32(0, mass * _COUNTS)


@part
def code_sample(
    registers: np.ndarray,
    data: np.ndarray,
    mixtures: np.ndarray,
    facts: np.ndarray,
    site: int,
    value: int,
    counts: np.ndarray,
    totals: np.ndarray,
) -> int:
    """By naming one of 16 bins, and then one of 16 within that, until it holds one value."""
    mass = weighed = 0.0
    for number in range(LOGISTICS):
        mass += mixtures[site, number]
        weighed += np.float64(mixtures[site, number]) * mixtures[site, AT_LOG_SCALES + number]
    shift = 4 * (int(mass > _WIDEST[0] * weighed) + int(mass > _WIDEST[1] * weighed))
    # Bin `n` ends at `first + (n << shift)`, but the first and the last take all that is beyond.
    first = int(mixtures[site, _AT_CENTRE]) - (7 << shift) - ((1 << shift) >> 1)
    low, high, below, above = 0, int(facts[TOP, site]) + 1, 0, int(_COUNTS)
    while high - low > 1:
        _masses_below(
            mixtures, facts, site, float(first), float(1 << shift), float(low), float(high), counts
        )
        running = below
        for number in range(LANES - 1):
            running = min(max(running, counts[number]), above)
            totals[number + 1] = running - below + number + 1
        totals[LANES] = above - below + LANES
        own = min(max(((value - first) >> shift) + 1, 0), LANES - 1)
        own = code_symbol(registers, data, totals, own)
        end = high if own == LANES - 1 else min(first + (own << shift), high)
        start = max(first + (own - 1 << shift), low) if own else low
        if end <= start:
            flag_fault(registers)
            return low
        low, high = start, end
        below, above = below + totals[own] - own, below + totals[own + 1] - own - 1
        shift = 0
        while high - low > LANES << shift:
            shift += 1
        first = low + (1 << shift)
    return low


@part
def _sigmoid(x: float) -> float:
    x = min(max(-x, -_REACH), _REACH) * (1 / 64)
    x = x * (x * 0.5 + 1) + 1
    for _ in range(6):
        x = x * x
    return 1 / (x + 1)


@part
def set_gradient(
    mixtures: np.ndarray, facts: np.ndarray, site: int, spare: np.ndarray, by_outputs: np.ndarray
) -> None:
    """Of the sample's nats. `spare` is laid out as the outputs are."""
    value, mass, shared = np.float64(facts[VALUE, site]), _LEAST_MASS, 0.0
    for number in range(LOGISTICS):
        weight, inverse = np.float64(mixtures[site, number]), mixtures[site, AT_LOG_SCALES + number]
        gap = value - mixtures[site, _AT_CENTRE] - mixtures[site, AT_MEANS + number]
        low, high = (gap - 0.5) * inverse, (gap + 0.5) * inverse
        below, above = (
            _sigmoid(low) if value > 0 else 0.0,
            _sigmoid(high) if value < facts[TOP, site] else 1.0,
        )
        spare[number] = weight * (above - below)
        below, above = weight * below * (1 - below), weight * above * (1 - above)
        spare[AT_LOG_SCALES + number] = high * above - low * below
        spare[AT_MEANS + number] = (above - below) * inverse * facts[SPREAD, site]
        shared += (above - below) * inverse
        mass += spare[number]
    for number in range(LOGISTICS, AT_LOG_SCALES):
        is_value = facts[AT_CANDIDATES + number - LOGISTICS, site] == value
        spare[number] = mixtures[site, number] if is_value else 0
        mass += spare[number]
    spare[AT_SHARED_MEAN], inverse_mass = shared * facts[SIZE, site], 1 / mass
    for number in range(AT_LOG_SCALES):
        by_outputs[site, number] = mixtures[site, number] - spare[number] * inverse_mass
    for number in range(AT_LOG_SCALES, AT_SHARED_MEAN + 1):
        by_outputs[site, number] = spare[number] * inverse_mass
