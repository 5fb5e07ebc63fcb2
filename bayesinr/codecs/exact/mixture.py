"""A sample's distribution under the `exact` network: coding it, and the gradient of its cost.

The distribution is a mixture of three logistics and six point masses. `layout` says how the
network's outputs and the sample's *statistics* describe it. A *slot* is a sample's number in its
batch: its row of the outputs and the mixtures, and its column of the statistics.

Scalar steps are in float64, and cumulative masses in float32. Every operation and its order is part
of the format, so that all machines agree.

The point masses lie at *candidates*: values, such as a neighbour's, that the sample may repeat
exactly. Among the statistics, `BASE` is the mean of the left and upper neighbours, `SIZE` the local
size of their differences, `SPREAD` that of earlier predictions' errors, and `TOP` the largest
value. The *centre* is the whole number nearest to the predicted mean.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.exact.layout import (
    AT_CANDIDATES,
    AT_LOG_SCALES,
    AT_MEANS,
    AT_SHARED_MEAN,
    BASE,
    CANDIDATES,
    COMPONENTS,
    LOGISTICS,
    OUTPUTS,
    SIZE,
    SPREAD,
    STATISTICS,
    TOP,
    VALUE,
)
from bayesinr.codecs.exact.network import Activations, exponential
from bayesinr.entropy.range_coder import code_symbol, flag_fault
from bayesinr.kernels.jit import part, vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Int, Lanes, aligned_zeros

# A mixture's row is laid out as the outputs are. It has the components' weights, the logistics'
# inverse scales, their means as distances from a centre, and that centre.
_AT_INVERSE_SCALES = AT_LOG_SCALES
_AT_CENTRE = AT_SHARED_MEAN

_BINS = LANES  # One symbol names one of so many bins, whose edges fill a vector.
_REACH = 17.0  # Beyond this many scales from its mean, a logistic has no mass left in float32.
_TOTAL_COUNT = 2.0**22  # It stands for all the mass. Each bin gets 1 more, so that none has 0.
# Past these mean scales, the first symbol's bins are 16 and then 256 values wide, and not 1.
_WIDE_SCALE = 2.5
_WIDER_SCALE = 40.0
_LEAST_MASS = 1e-7  # It keeps the gradient finite for a value that had no mass.


class Mixtures(NamedTuple):
    """The distributions of a batch's samples, and room to work on one of them."""

    statistics: AnyArray  # (STATISTICS, slots)
    parameters: AnyArray  # (slots, OUTPUTS): each sample's mixture.
    counts: AnyArray  # The count below each bin's upper edge.
    totals: AnyArray  # Those counts as the range coder takes them.
    terms: AnyArray  # One sample's gradient by the outputs, before it is divided by its mass.


class _Bins(NamedTuple):
    """Sixteen bins for the values from `low` up to `high`, as floats for vector code.

    Bin `n` ends at `first_edge + n * width`, but the first and the last take all that is beyond.
    """

    first_edge: Any
    width: Any
    low: Any
    high: Any


def new_mixtures(slots: int) -> Mixtures:
    """Return zeros for a batch of so many samples."""
    return Mixtures(
        statistics=aligned_zeros((STATISTICS, slots), np.float32),
        parameters=aligned_zeros((slots, OUTPUTS), np.float32),
        counts=np.zeros(_BINS, np.int32),
        totals=np.zeros(_BINS + 1, np.int64),
        terms=np.zeros(OUTPUTS),
    )


@part
def _shared_mean(outputs: np.ndarray, statistics: np.ndarray, slot: int) -> float:
    """Return the value that all of a sample's logistics have their means measured from."""
    size = np.float64(statistics[SIZE, slot])
    return statistics[BASE, slot] + size * outputs[slot, AT_SHARED_MEAN]


@part
def predicted_mean(activations: Activations, statistics: np.ndarray, slot: int, top: int) -> float:
    """Return the weighted mean of a sample's logistics, held between 0 and `top`."""
    outputs = activations.outputs
    weights = activations.exponentials
    total_weight = 0.0
    weighted_sum = 0.0
    for logistic in range(LOGISTICS):
        total_weight += weights[slot, logistic]
        weighted_sum += np.float64(weights[slot, logistic]) * outputs[slot, AT_MEANS + logistic]
    mean = _shared_mean(outputs, statistics, slot)
    mean += statistics[SPREAD, slot] * weighted_sum / total_weight
    return min(mean, top) if mean > 0 else 0.0


@part
def to_lattice(statistics: np.ndarray, slot: int, centre: int, top: int, bound: int) -> int:
    """Restate a sample's statistics as indices of its lattice, and return the index of `centre`.

    Under a bound, only a *lattice* of values can be coded: those `2 * bound + 1` apart that pass
    through `centre`. They are numbered from 0.
    """
    step = 2 * bound + 1
    per_step = 1 / step
    middle = (centre + bound) // step
    statistics[TOP, slot] = middle + (top - centre + bound) // step
    statistics[BASE, slot] = middle + (np.float64(statistics[BASE, slot]) - centre) * per_step
    statistics[SIZE, slot] = statistics[SIZE, slot] * per_step
    statistics[SPREAD, slot] = statistics[SPREAD, slot] * per_step
    for row in range(AT_CANDIDATES, AT_CANDIDATES + CANDIDATES):
        steps_away = (np.float64(statistics[row, slot]) - centre) * per_step
        statistics[row, slot] = middle + np.floor(steps_away + 0.5)
    return middle


@part
def set_mixture(activations: Activations, mixtures: Mixtures, slot: int, centre: int) -> None:
    """Set a sample's mixture from the network's outputs, with its means measured from `centre`."""
    outputs = activations.outputs
    exponentials = activations.exponentials
    parameters = mixtures.parameters
    spread = np.float64(mixtures.statistics[SPREAD, slot])
    shared_mean = _shared_mean(outputs, mixtures.statistics, slot)
    total_weight = 0.0
    for component in range(COMPONENTS):
        total_weight += exponentials[slot, component]
    per_total = 1 / total_weight
    parameters[slot, _AT_CENTRE] = centre
    for component in range(COMPONENTS):
        parameters[slot, component] = exponentials[slot, component] * per_total
    for logistic in range(LOGISTICS):
        scale = spread * exponentials[slot, AT_LOG_SCALES + logistic]
        parameters[slot, _AT_INVERSE_SCALES + logistic] = 1 / scale
        offset = spread * outputs[slot, AT_MEANS + logistic]
        parameters[slot, AT_MEANS + logistic] = shared_mean - centre + offset


@vector_part
def _set_counts(mixtures: Mixtures, slot: Int, bins: _Bins) -> None:
    """Set `mixtures.counts` to the mass of a sample's values below the upper edge of each bin."""
    statistics = mixtures.statistics
    parameters = mixtures.parameters
    edges = (bins.first_edge + bins.width * Lanes.counting()).clamp(bins.low, bins.high)
    from_centre = edges - parameters.repeated(slot, _AT_CENTRE) - 0.5
    mass = Lanes(0)
    for logistic in range(LOGISTICS):
        mean = parameters.repeated(slot, AT_MEANS + logistic)
        inverse_scale = parameters.repeated(slot, _AT_INVERSE_SCALES + logistic)
        odds_above = exponential(((mean - from_centre) * inverse_scale).clamp(-_REACH, _REACH))
        mass += parameters.repeated(slot, logistic) / (odds_above + 1)
    for candidate in range(CANDIDATES):
        is_below = statistics.repeated(AT_CANDIDATES + candidate, slot) < edges
        mass += is_below.choose(parameters.repeated(slot, LOGISTICS + candidate), 0)
    # The values 0 and `TOP` take all the mass that lies beyond them.
    mass = (edges > 0).choose(mass.clamp(0, 1), 0)
    mass = (edges > statistics.repeated(TOP, slot)).choose(1, mass)
    mixtures.counts.store_int32(0, mass * _TOTAL_COUNT)


@part
def _first_bin_bits(parameters: np.ndarray, slot: int) -> int:
    """Return log2 of the width of the first symbol's bins, which suits the logistics' scale."""
    weight = 0.0
    weighted_inverse_scale = 0.0
    for logistic in range(LOGISTICS):
        weight += parameters[slot, logistic]
        inverse_scale = parameters[slot, _AT_INVERSE_SCALES + logistic]
        weighted_inverse_scale += np.float64(parameters[slot, logistic]) * inverse_scale
    is_wide = weight > _WIDE_SCALE * weighted_inverse_scale
    is_wider = weight > _WIDER_SCALE * weighted_inverse_scale
    return 4 * (int(is_wide) + int(is_wider))


@part
def code_sample(
    registers: np.ndarray, data: np.ndarray, mixtures: Mixtures, slot: int, value: int
) -> int:
    """Write or read a sample under its mixture, and return it.

    A symbol names one of 16 bins, and the next one of 16 within that, until one value is left.
    `registers` and `data` are the range coder's.
    """
    counts = mixtures.counts
    totals = mixtures.totals
    bin_bits = _first_bin_bits(mixtures.parameters, slot)
    # The centre lies in the middle of bin 8.
    centre = int(mixtures.parameters[slot, _AT_CENTRE])
    first_edge = centre - (7 << bin_bits) - ((1 << bin_bits) >> 1)
    # The value is at least `low` and less than `high`, and these are the counts below the two.
    low = 0
    high = int(mixtures.statistics[TOP, slot]) + 1
    count_at_low = 0
    count_at_high = int(_TOTAL_COUNT)
    while high - low > 1:
        bins = _Bins(float(first_edge), float(1 << bin_bits), float(low), float(high))
        _set_counts(mixtures, slot, bins)
        count = count_at_low
        for edge in range(_BINS - 1):
            count = min(max(count, counts[edge]), count_at_high)  # Rounding must not make it fall.
            totals[edge + 1] = count - count_at_low + edge + 1
        totals[_BINS] = count_at_high - count_at_low + _BINS

        chosen = min(max(((value - first_edge) >> bin_bits) + 1, 0), _BINS - 1)
        chosen = code_symbol(registers, data, totals, chosen)
        start = max(first_edge + ((chosen - 1) << bin_bits), low) if chosen else low
        end = high if chosen == _BINS - 1 else min(first_edge + (chosen << bin_bits), high)
        if end <= start:  # No writer names an empty bin.
            flag_fault(registers)
            return low

        low = start
        high = end
        count_at_high = count_at_low + totals[chosen + 1] - chosen - 1
        count_at_low = count_at_low + totals[chosen] - chosen
        bin_bits = 0
        while high - low > _BINS << bin_bits:
            bin_bits += 1
        first_edge = low + (1 << bin_bits)
    return low


@part
def _sigmoid(x: float) -> float:
    """Return about `1 / (1 + exp(-x))`, by the same series as `network.exponential`."""
    x = min(max(-x, -_REACH), _REACH) * (1 / 64)
    x = x * (x * 0.5 + 1) + 1
    for _ in range(6):
        x = x * x
    return 1 / (x + 1)


@part
def set_gradient(mixtures: Mixtures, slot: int, by_outputs: np.ndarray) -> None:
    """Set a coded sample's row of `by_outputs` to the gradient of its nats by the outputs."""
    statistics = mixtures.statistics
    parameters = mixtures.parameters
    terms = mixtures.terms
    value = np.float64(statistics[VALUE, slot])
    mass = _LEAST_MASS
    by_shared_mean = 0.0
    for logistic in range(LOGISTICS):
        weight = np.float64(parameters[slot, logistic])
        inverse_scale = parameters[slot, _AT_INVERSE_SCALES + logistic]
        distance = value - parameters[slot, _AT_CENTRE] - parameters[slot, AT_MEANS + logistic]
        lower_edge = (distance - 0.5) * inverse_scale
        upper_edge = (distance + 0.5) * inverse_scale
        lower_cdf = _sigmoid(lower_edge) if value > 0 else 0.0
        upper_cdf = _sigmoid(upper_edge) if value < statistics[TOP, slot] else 1.0
        lower_density = weight * lower_cdf * (1 - lower_cdf)
        upper_density = weight * upper_cdf * (1 - upper_cdf)
        by_mean = (upper_density - lower_density) * inverse_scale
        terms[logistic] = weight * (upper_cdf - lower_cdf)
        terms[AT_LOG_SCALES + logistic] = upper_edge * upper_density - lower_edge * lower_density
        terms[AT_MEANS + logistic] = by_mean * statistics[SPREAD, slot]
        by_shared_mean += by_mean
        mass += terms[logistic]
    for component in range(LOGISTICS, COMPONENTS):
        is_value = statistics[AT_CANDIDATES + component - LOGISTICS, slot] == value
        terms[component] = parameters[slot, component] if is_value else 0
        mass += terms[component]
    terms[AT_SHARED_MEAN] = by_shared_mean * statistics[SIZE, slot]

    per_mass = 1 / mass
    for component in range(COMPONENTS):  # The weights come from a softmax.
        by_outputs[slot, component] = parameters[slot, component] - terms[component] * per_mass
    for output in range(COMPONENTS, OUTPUTS):
        by_outputs[slot, output] = terms[output] * per_mass
