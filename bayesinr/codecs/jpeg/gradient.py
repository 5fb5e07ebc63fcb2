"""The gradient and the curvature of a strip's code length by the weights of the posterior.

The posterior's weights move each group's last layer along a few *directions* in its hidden units. A
*group* is one position of one network. For each sample, one vector holds its hidden units along
those directions, and then the gradient of its nats by the outputs. The sums of that vector's
products, its *moments*, hold the gradient by the weights and both factors of the curvature, as in
K-FAC (Martens and Grosse, 2015). Those factors miss that large units come with large gradients, so
the curvature along each weight is summed too, and they give only the correlations.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import Component
from bayesinr.codecs.jpeg.arithmetic import exponential, total
from bayesinr.codecs.jpeg.distribution import LEAST_MASS
from bayesinr.codecs.jpeg.inputs import (
    END_CHANCE,
    HEAVY_INVERSE,
    LIGHT_INVERSE,
    LIGHT_SHARE,
    MEAN,
    ZERO_FACTOR,
)
from bayesinr.codecs.jpeg.layout import (
    AT_HIDDEN,
    AT_OUTPUTS,
    AT_TERMS,
    HAS_FLAG,
    HAS_VALUE,
    NETWORKS,
    OUTPUTS,
    POSITIONS,
    TAIL_REACH,
    TAIL_SHAPES,
    TERMS,
    VALUE,
    WIDTH_MULTIPLE,
)
from bayesinr.codecs.jpeg.network import forecast_of
from bayesinr.codecs.jpeg.wavefront import Wavefront, network_of
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, Variable, aligned_zeros, scratch, steps

_STEEPEST = 20.0  # The largest log odds that a tail is given.
_LARGEST_GRADIENT = 48.0  # So that no one sample can decide a step.
# A change of weights also changes later samples' inputs, so the true curvature is greater.
_CURVATURE_MARGIN = 1.8
_SHRINKAGE = 0.35  # The correlations are only rough, so no direction is trusted to be flat.
_SNAP = 64.0  # Adding this and taking it away rounds a gradient, so that no product is denormal.


class Quadratic(NamedTuple):
    """A model of the nats near the prior's weights. Each array starts (NETWORKS, POSITIONS)."""

    gradient: np.ndarray  # (directions, OUTPUTS)
    root_curvature: np.ndarray  # The same shape: the root of the curvature along each weight.
    unit_correlations: np.ndarray  # (directions, directions)
    output_correlations: np.ndarray  # (OUTPUTS, OUTPUTS)

    def curved(self, weights: np.ndarray) -> np.ndarray:
        """Return the curvature times some weights, in their shape."""
        scaled = self.root_curvature * weights
        product = self.unit_correlations @ scaled @ self.output_correlations
        return np.asarray(self.root_curvature * product)


def write_and_measure(
    strip: Sequence[Component], networks: Sequence[Weights], directions: np.ndarray
) -> tuple[bytes, np.ndarray]:
    """Return a strip's stream under these networks, and the moments of its samples.

    `directions` is (NETWORKS, POSITIONS, hidden units + 1, directions). The moments of several
    strips may be added. Each group's are a lower triangle, and then each weight's curvature.
    """
    *_, rows, direction_count = directions.shape
    size = direction_count + OUTPUTS
    moments = np.zeros((NETWORKS, POSITIONS, size * (size + 1) // 2 + direction_count * OUTPUTS))
    coder = RangeCoder()
    for index in range(len(strip)):
        network = network_of(index)
        sums = aligned_zeros((*moments.shape[1:], LANES), np.float32)
        wavefront = Wavefront(strip, index, networks)
        for survey in wavefront.surveys(coder, range(AT_TERMS, AT_HIDDEN + rows - 1)):
            _add_moments(survey.samples, survey.counts, directions[network], sums)
        moments[network] += sums.sum(-1)
    return coder.written(), moments


def products_of(moments: np.ndarray, direction_count: int) -> tuple[np.ndarray, ...]:
    """Return the summed products of units with units, units with gradients, and two gradients."""
    size = direction_count + OUTPUTS
    rows, columns = np.tril_indices(size)
    square = np.zeros((NETWORKS, POSITIONS, size, size), np.float32)
    square[..., rows, columns] = moments[..., : len(rows)]
    square[..., columns, rows] = moments[..., : len(rows)]
    units = slice(direction_count)
    outputs = slice(direction_count, size)
    return square[..., units, units], square[..., units, outputs], square[..., outputs, outputs]


def quadratic_of(moments: np.ndarray, direction_count: int) -> Quadratic:
    """Return the model of the nats that some moments give."""
    unit_products, gradient, output_products = products_of(moments, direction_count)
    curvature = moments[..., -direction_count * OUTPUTS :].reshape(gradient.shape)
    return Quadratic(
        gradient=gradient.copy(),
        root_curvature=np.sqrt(_CURVATURE_MARGIN * curvature, dtype=np.float32),
        unit_correlations=_correlations(unit_products),
        output_correlations=_correlations(output_products),
    )


def _correlations(products: np.ndarray) -> np.ndarray:
    """Return matrices of summed products with their diagonals brought to 1, less a shrinkage."""
    roots = np.sqrt(np.diagonal(products, axis1=-2, axis2=-1)) + 1e-6
    correlations = products / (roots[..., :, None] * roots[..., None, :])
    identity = np.eye(products.shape[-1], dtype=np.float32)
    return np.asarray(correlations + (identity - correlations) * _SHRINKAGE)


class _Tail(NamedTuple):
    """One distribution's mass above an edge, and its derivatives."""

    mass: Lanes
    by_log_scale: Lanes
    by_edge: Lanes


def _tail(edge: Lanes, inverse_scale: Lanes, linear: float, cubic: float) -> _Tail:
    """Return the tail beyond an edge, which is measured from the mean."""
    scales = (edge * inverse_scale).clamp(-TAIL_REACH, TAIL_REACH)
    bend = scales * scales * cubic
    odds = exponential((scales * (bend + linear)).clamp(-_STEEPEST, _STEEPEST))
    mass = Lanes(1) / (odds + 1)
    density = mass * mass * odds * (bend * 3 + linear)
    return _Tail(mass, density * scales, density * inverse_scale * -1)


def _output_gradients(sample: dict[int, Lanes]) -> list[Lanes]:
    """Return the gradient of a sample's nats by each output. `sample` holds its rows."""
    terms = [sample[AT_TERMS + term] for term in range(TERMS)]
    forecast = forecast_of([sample[AT_OUTPUTS + output] for output in range(OUTPUTS)], terms)
    mean = forecast[MEAN]
    light_share = forecast[LIGHT_SHARE]
    heavy_share = Lanes(1) - light_share
    zero_factor = forecast[ZERO_FACTOR]

    # The edges are those of the value's bin, mirrored to lie above the mean, and those of 0's bin.
    distance = abs(sample[VALUE] - mean)
    edges = [distance - 0.5, distance + 0.5, Lanes(0.5) - mean, mean + 0.5]
    toward_value = (sample[VALUE] > mean).choose(-1, 1)
    edges_by_mean = [toward_value, toward_value, Lanes(-1), Lanes(1)]
    light = [_tail(edge, forecast[LIGHT_INVERSE], *TAIL_SHAPES[0]) for edge in edges]
    heavy = [_tail(edge, forecast[HEAVY_INVERSE], *TAIL_SHAPES[1]) for edge in edges]
    near, far, positive, negative = (
        one.mass * light_share + other.mass * heavy_share
        for one, other in zip(light, heavy, strict=True)
    )
    zero_mass = (Lanes(1) - positive - negative).clamp(0, 1) * zero_factor
    per_all = Lanes(1) / (zero_mass + positive + negative + LEAST_MASS)
    floor = Lanes(LEAST_MASS) / ((distance + 1) * (distance + 1))
    per_mass = Lanes(1) / (abs(near - far) + floor)
    by_other = (Lanes(1) - zero_factor) * per_all
    by_masses = [per_mass * -1, per_mass, by_other, by_other]

    def through_edges(derivatives: list[Lanes]) -> Lanes:
        """Return the gradient by something, from the derivative of each edge's mass by it."""
        return total(outer * inner for outer, inner in zip(by_masses, derivatives, strict=True))

    by_light_scale = through_edges([tail.by_log_scale for tail in light]) * light_share
    by_heavy_scale = through_edges([tail.by_log_scale for tail in heavy]) * heavy_share
    by_share = through_edges([heavy[n].mass - light[n].mass for n in range(len(edges))])
    by_mean = through_edges(
        [
            (light[n].by_edge * light_share + heavy[n].by_edge * heavy_share) * edge_by_mean
            for n, edge_by_mean in enumerate(edges_by_mean)
        ]
    )
    has_value = sample[HAS_VALUE]
    is_zero = (abs(sample[VALUE]) > 0).choose(0, 1)
    return [
        (by_light_scale + by_heavy_scale) * has_value,
        by_heavy_scale * has_value,
        by_share * light_share * heavy_share * has_value,
        (zero_mass * per_all - is_zero) * has_value,
        (Lanes(1) - forecast[END_CHANCE] - has_value) * sample[HAS_FLAG],
        *(by_mean * has_value * term for term in terms),
    ]


@vector_kernel
def _add_moments(samples: Array, counts: Array, directions: Array, sums: Array) -> None:
    """Add a survey's moments to `sums`, which is (POSITIONS, moments, LANES)."""
    unit_count = directions.shape[1] - 1
    direction_count = directions.shape[2]
    size = direction_count + OUTPUTS
    vector = scratch(size, LANES)
    for position in steps(POSITIONS):
        for first in steps(counts.integer(position), LANES):
            rows = range(AT_TERMS, AT_HIDDEN)
            sample = {row: samples[position, row - AT_TERMS, first] for row in rows}
            is_used = (sample[HAS_VALUE] + sample[HAS_FLAG]).clamp(0, 1)
            for output, gradient in enumerate(_output_gradients(sample)):
                gradient = gradient.clamp(-_LARGEST_GRADIENT, _LARGEST_GRADIENT)
                vector[direction_count + output, 0] = (gradient + _SNAP) - _SNAP
            for direction in steps(direction_count):
                along = Variable(directions.repeated(position, unit_count, direction).value)
                for start in steps(unit_count, WIDTH_MULTIPLE):
                    products = (
                        samples[position, start + (AT_HIDDEN - AT_TERMS + unit), first]
                        * directions.repeated(position, start + unit, direction)
                        for unit in range(WIDTH_MULTIPLE)
                    )
                    along.value = (Lanes(along) + total(products)).value
                vector[direction, 0] = Lanes(along) * is_used

            for row in steps(size):
                row_start: Int = row * (row + 1) // 2
                entry = vector[row, 0]
                for column in steps(row + 1):
                    sums[position, row_start + column, 0] += entry * vector[column, 0]
            for direction in steps(direction_count):
                start = size * (size + 1) // 2 + direction * OUTPUTS
                for output in range(OUTPUTS):
                    by_weight = vector[direction, 0] * vector[direction_count + output, 0]
                    sums[position, start + output, 0] += by_weight * by_weight
