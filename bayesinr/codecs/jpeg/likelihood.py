"""The probability of samples and its gradient by the network's outputs, as vector code.

This is the distribution that `distribution` codes with and that `model` has in torch. It serves
only to fit weights, so machines need not agree on its last bits. A *sample* is the network's
outputs for one coefficient, with the outcome that `layout` lists. A name `by_x` is a derivative
by `x`, and `per_x` is the inverse of `x`.
"""

from bayesinr.codecs.jpeg.arithmetic import total, transposed
from bayesinr.codecs.jpeg.distribution import LEAST_MASS, tail
from bayesinr.codecs.jpeg.inputs import (
    END_CHANCE,
    HEAVY_INVERSE,
    LIGHT_INVERSE,
    LIGHT_SHARE,
    MEAN,
    ZERO_FACTOR,
)
from bayesinr.codecs.jpeg.layout import (
    HAS_FLAG,
    HAS_VALUE,
    OUTCOME_SIZE,
    OUTPUT_LIMIT,
    OUTPUTS,
    TAIL_SHAPES,
    TERMS,
    VALUE,
)
from bayesinr.codecs.jpeg.network import forecast_of
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, steps
from bayesinr.kernels.matmul import multiply

_LARGEST_GRADIENT = 48.0  # So that no one sample can decide a step.
_SNAP = 64.0  # Adding this and taking it away rounds a gradient, so that no product is denormal.


def _likelihood(outputs: list[Lanes], outcome: list[Lanes]) -> tuple[Lanes, list[Lanes]]:
    """Return the probability of a sample, and the gradient of its nats by each output."""
    terms = outcome[:TERMS]
    forecast = forecast_of(outputs, terms)
    mean = forecast[MEAN]
    light_share = forecast[LIGHT_SHARE]
    heavy_share = Lanes(1) - light_share
    zero_factor = forecast[ZERO_FACTOR]

    # The edges are those of the value's bin, mirrored to lie above the mean, and those of 0's bin.
    distance = abs(outcome[VALUE] - mean)
    edges = [distance - 0.5, distance + 0.5, Lanes(0.5) - mean, mean + 0.5]
    toward_value = (outcome[VALUE] > mean).choose(-1, 1)
    edges_by_mean = [toward_value, toward_value, Lanes(-1), Lanes(1)]
    light = [tail(edge, forecast[LIGHT_INVERSE], *TAIL_SHAPES[0]) for edge in edges]
    heavy = [tail(edge, forecast[HEAVY_INVERSE], *TAIL_SHAPES[1]) for edge in edges]
    near, far, positive, negative = (
        one.mass * light_share + other.mass * heavy_share
        for one, other in zip(light, heavy, strict=True)
    )
    # A value's probability is its bin's mass over all the mass, in which 0's bin has been scaled.
    zero_mass = (Lanes(1) - positive - negative).clamp(0, 1) * zero_factor
    per_all = Lanes(1) / (zero_mass + positive + negative + LEAST_MASS)
    floor = Lanes(LEAST_MASS) / ((distance + 1) * (distance + 1))
    per_mass = Lanes(1) / (abs(near - far) + floor)
    # These are the derivatives of the nats by the mass beyond each of the four edges.
    by_other = (Lanes(1) - zero_factor) * per_all
    by_masses = [per_mass * -1, per_mass, by_other, by_other]

    def through_edges(derivatives: list[Lanes]) -> Lanes:
        """Return the gradient by something, from the derivative of each edge's mass by it."""
        return total(outer * inner for outer, inner in zip(by_masses, derivatives, strict=True))

    by_light_scale = through_edges([part.by_log_scale for part in light]) * light_share
    by_heavy_scale = through_edges([part.by_log_scale for part in heavy]) * heavy_share
    by_share = through_edges([heavy[n].mass - light[n].mass for n in range(len(edges))])
    by_mean = through_edges(
        [
            (light[n].by_edge * light_share + heavy[n].by_edge * heavy_share) * edge_by_mean
            for n, edge_by_mean in enumerate(edges_by_mean)
        ]
    )
    has_value = outcome[HAS_VALUE]
    is_not_zero = abs(outcome[VALUE]) > 0
    is_zero = is_not_zero.choose(0, 1)
    end_chance = forecast[END_CHANCE]
    value_chance = is_not_zero.choose(1, zero_factor) * per_all / per_mass
    flag_chance = (outcome[HAS_FLAG] > 0).choose(abs(has_value - end_chance), 1)
    chance = (has_value > 0).choose(value_chance, 1) * flag_chance
    by_outputs = [  # They are in the order of the outputs, with the gates last.
        (by_light_scale + by_heavy_scale) * has_value,
        by_heavy_scale * has_value,
        by_share * light_share * heavy_share * has_value,
        (zero_mass * per_all - is_zero) * has_value,
        (Lanes(1) - end_chance - has_value) * outcome[HAS_FLAG],
        *(by_mean * has_value * term for term in terms),
    ]
    return chance, by_outputs


def _columns(samples: Array, first: Int, count: int) -> list[Lanes]:
    """Return the first `count` numbers of sixteen samples from `first`, a sample in each lane."""
    columns = []
    for column in range(0, count, LANES):
        columns += transposed([samples[first + lane, column] for lane in range(LANES)])
    return columns


def set_gradients(
    gradients: Array, chances: Array, outputs: Array, outcomes: Array, count: Int
) -> None:
    """Emit the code that sets the probabilities of samples, and the gradients of their nats.

    Each array has a row for each sample, and room for `count` rounded up to a multiple of 16. The
    samples past `count` get gradients of 0 and a probability of 1.
    """
    for first in steps(count, LANES):
        is_sample = Lanes.counting() < Lanes.of(count - first)
        outcome = _columns(outcomes, first, OUTCOME_SIZE)
        for row in (HAS_VALUE, HAS_FLAG):
            outcome[row] = is_sample.choose(outcome[row], 0)
        output_columns = _columns(outputs, first, OUTPUTS)
        chances[first], by_outputs = _likelihood(output_columns, outcome)
        for row, output in enumerate(output_columns):
            gradient = by_outputs[row].clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
            # An output that was clamped to its limit has no gradient.
            by_outputs[row] = (abs(output) < OUTPUT_LIMIT).choose((gradient + _SNAP) - _SNAP, 0)
        for column in range(0, OUTPUTS, LANES):
            for lane, values in enumerate(transposed(by_outputs[column : column + LANES])):
                gradients[first + lane, column] = values


def add_products(
    sums: Array, left: Array, right: Array, rows: Int, count: Int, room: Array
) -> None:
    """Emit `sums[:rows] += left[:count].T @ right[:count]`. The product is first put in `room`."""
    columns = sums.shape[1]
    multiply(left.transposed(), right, room, rows, count, columns)
    for row in steps(rows):
        for first in steps(columns, LANES):
            sums[row, first] += room[row, first]
