"""The gradient and the curvature of a strip's code length by the weights of the posterior.

The posterior's weights move each group's last layer along a few *directions* in its hidden units. A
*group* is one network at one zigzag position, and a *sample* is what it read and wrote for one
coefficient. A sample's *projections* are its hidden units along the directions, and its *gradients*
are those of its code length in nats by the outputs. The sums of their products are the *moments*,
from which `quadratic` makes a model. A *triangle* is the lower half of a matrix, row after row.

The functions that *emit* code are vector code, which `kernels/lanes.py` explains.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS, Component
from bayesinr.codecs.jpeg.layout import ACTIVATION_UNIT, MOST_DIRECTIONS, NETWORKS, OUTPUTS
from bayesinr.codecs.jpeg.likelihood import add_products, set_gradients
from bayesinr.codecs.jpeg.wavefront import Survey, Wavefront, network_of
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import (
    LANES,
    AnyArray,
    Array,
    Int,
    aligned_zeros,
    padded,
    scratch,
    steps,
    when,
)
from bayesinr.kernels.matmul import multiply

_SAMPLES_AT_ONCE = 64  # Their rows stay in the cache.
_CORRELATED_SAMPLES = 128  # Only so many of a survey's samples of a group count for correlations.

Count = TypeVar("Count", int, Int)


class Moments(NamedTuple):
    """Sums over samples. Each array starts (NETWORKS, POSITIONS).

    The last three give only correlations, and so are summed over only some of the samples.
    """

    gradient: AnyArray  # (directions, OUTPUTS): of the projections times the gradients.
    curvature: AnyArray  # The same shape: of the squares of those products.
    unit_products: AnyArray  # (directions, directions): of two projections.
    output_products: AnyArray  # (OUTPUTS, OUTPUTS): of two gradients.
    pair_products: AnyArray  # (triangle, OUTPUTS): of two projections times a squared gradient.


class Measurement(NamedTuple):
    """The code length of some strips, and the moments of their samples."""

    nats: float
    moments: Moments


def triangle_size(rows: Count) -> Count:
    """Return the number of entries in the first rows of a triangle."""
    size: Count = rows * (rows + 1) // 2
    return size


def measure(
    strip: Sequence[Component], networks: Sequence[Weights], directions: np.ndarray
) -> Measurement:
    """Return a strip's code length under these networks, and its moments.

    `directions` is (NETWORKS, hidden units + 1, directions), and its last row is for the bias. To
    choose a prior's directions, `deviations` passes one for every row. If that is more than a
    posterior may have, the moments have no products of pairs.
    """
    _, rows, count = directions.shape
    padded_count = padded(count)
    padded_directions = aligned_zeros((NETWORKS, rows, padded_count), np.float32)
    padded_directions[..., :count] = directions
    pairs = triangle_size(count) if count <= MOST_DIRECTIONS else 0

    def zeros(*shape: int) -> np.ndarray:
        """Return zeros of this shape for each group."""
        return aligned_zeros((NETWORKS, POSITIONS, *shape), np.float32)

    sums = Moments(
        gradient=zeros(count, OUTPUTS),
        curvature=zeros(count, OUTPUTS),
        unit_products=zeros(count, padded_count),
        output_products=zeros(OUTPUTS, OUTPUTS),
        pair_products=zeros(pairs, OUTPUTS),
    )
    nats = 0.0
    for index in range(len(strip)):
        network = network_of(index)
        network_sums = Moments(*(array[network] for array in sums))
        wavefront = Wavefront(strip, index, networks)
        nats += _measure_component(wavefront, padded_directions[network], network_sums)
    return Measurement(nats, sums._replace(unit_products=sums.unit_products[..., :count]))


def _measure_component(wavefront: Wavefront, directions: np.ndarray, sums: Moments) -> float:
    """Add a component's moments to its network's `sums`, and return its nats."""
    nats = 0.0
    for survey in wavefront.output_surveys():
        # Room that holds no sample keeps a probability of 1, which adds no nats.
        chances = np.ones(survey.outcomes.shape[:2], np.float32)
        _add_moments(survey, directions, sums, chances)
        nats -= float(np.log(chances).sum())
    return nats


def combined(measurements: Sequence[Measurement]) -> Measurement:
    """Return the measurement of several strips together."""
    by_field = zip(*(measurement.moments for measurement in measurements), strict=True)
    nats = sum(measurement.nats for measurement in measurements)
    return Measurement(nats, Moments(*map(sum, by_field)))


def _whole_vectors(count: Int) -> Int:
    """Return a count rounded up to a multiple of the number of lanes."""
    return (count + (LANES - 1)) & -LANES


def _project(along: Array, units: Array, hidden: Array, directions: Array, count: Int) -> None:
    """Emit the code that sets `along` to the projections of `count` samples.

    `hidden` has their hidden units as int16, and `units` is room for those as floats.
    """
    unit_count = hidden.shape[1]
    for column in steps(unit_count, LANES):
        for sample in steps(_whole_vectors(count)):  # `multiply` reads rows past the count.
            units[sample, column] = hidden[sample, column] * (1 / ACTIVATION_UNIT)
    multiply(units, directions, along, count, unit_count, along.shape[1])
    for column in steps(along.shape[1], LANES):
        for sample in steps(count):
            along[sample, column] += directions[unit_count, column]  # The bias is a unit of 1.


def _square(factors: Array, count: Int) -> None:
    """Emit the code that squares the first rows of an array in place."""
    for column in steps(factors.shape[1], LANES):
        for sample in steps(count):
            factors[sample, column] *= factors[sample, column]


def _set_pairs(pairs: Array, along: Array, direction_count: Int, count: Int) -> None:
    """Emit the code that sets each sample's triangle of the products of two projections."""
    for row in steps(direction_count):
        # What is written past the end of a triangle's row is then replaced by the next row.
        for column in steps(row + 1, LANES):
            for sample in steps(count):
                products = along[sample, column] * along.repeated(sample, row)
                pairs[sample, triangle_size(row) + column] = products


@vector_kernel
def _add_moments(survey: Survey, directions: Array, sums: Moments, chances: Array) -> None:
    """Add a survey's moments to one network's `sums`, and set each sample's probability."""
    width = directions.shape[1]
    direction_count = sums.gradient.shape[1]
    pair_count = sums.pair_products.shape[1]
    pair_room = _whole_vectors(pair_count + LANES)  # `_set_pairs` writes a vector past the end.
    units = scratch(_SAMPLES_AT_ONCE, survey.hidden.shape[2])
    along = scratch(_SAMPLES_AT_ONCE, width)
    gradients = scratch(_SAMPLES_AT_ONCE, OUTPUTS)
    pairs = scratch(_SAMPLES_AT_ONCE, pair_room)
    # Each product of matrices below is put here before it is added to its sums.
    room = scratch(width + OUTPUTS + pair_room, width + OUTPUTS)
    for position in steps(POSITIONS):
        group = Moments(*(array.part(position) for array in sums))
        sample_count = survey.counts.integer(position)
        for first in steps(sample_count, _SAMPLES_AT_ONCE):
            count = (sample_count - first).at_most(_SAMPLES_AT_ONCE)
            hidden, outputs, outcomes = (
                array.part(position).after(first, 0)
                for array in (survey.hidden, survey.outputs, survey.outcomes)
            )
            set_gradients(gradients, chances.part(position).after(first), outputs, outcomes, count)
            _project(along, units, hidden, directions, count)
            add_products(group.gradient, along, gradients, direction_count, count, room)
            with when(first < _CORRELATED_SAMPLES):
                add_products(group.unit_products, along, along, direction_count, count, room)
                add_products(group.output_products, gradients, gradients, Int(OUTPUTS), count, room)
            _square(gradients, count)  # The remaining sums are of their squares.
            with when(first < _CORRELATED_SAMPLES), when(pair_count > 0):
                _set_pairs(pairs, along, direction_count, count)
                add_products(group.pair_products, pairs, gradients, pair_count, count, room)
            _square(along, count)
            add_products(group.curvature, along, gradients, direction_count, count, room)
