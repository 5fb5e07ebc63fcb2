"""A quadratic model of a frame's code length, in the weights that a posterior moves.

A *group* is one position of one network, and has a weight for each direction and each output. The
curvature along each weight is measured. So are the correlations among one output's weights, and
those among the outputs. The model joins the two as K-FAC does (Martens and Grosse, 2015), but each
output keeps its own correlations, since each is informed by other samples: a gate by the few that
lie on edges, and a scale by all. A *triangle* is the lower half of a matrix, row after row.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.gradient import Moments, triangle_size
from bayesinr.codecs.jpeg.layout import MOST_DIRECTIONS, OUTPUTS
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, Variable, scratch, steps
from bayesinr.kernels.matmul import multiply

# A change of weights also changes later samples' inputs, so the true curvature is greater.
_CURVATURE_MARGIN = 1.3
_SHRINKAGE = 0.1  # The correlations are only rough, so no direction is trusted to be flat.
_LEAST_ROOT = 1e-6  # It keeps a weight that no sample informs from dividing by 0.


class Quadratic(NamedTuple):
    """A model of the nats near the prior's weights. Each array has a part for each group."""

    gradient: np.ndarray  # (directions, OUTPUTS)
    root_curvature: np.ndarray  # The same shape: the root of the curvature along each weight.
    factors: np.ndarray  # (triangle, OUTPUTS): the Cholesky factor of each output's correlations.
    output_correlations: np.ndarray  # (OUTPUTS, OUTPUTS)

    def curved(self, weights: np.ndarray) -> np.ndarray:
        """Return the curvature times some weights, in their shape."""
        product: np.ndarray = self.root_curvature * weights
        _correlate(product, self.factors, self.output_correlations)
        product *= self.root_curvature
        return product


def quadratic_of(moments: Moments) -> Quadratic:
    """Return the model of the nats that some moments give."""
    products = moments.output_products
    roots = np.sqrt(np.diagonal(products, axis1=-2, axis2=-1)) + _LEAST_ROOT
    correlations = products / (roots[..., :, None] * roots[..., None, :]) * (1 - _SHRINKAGE)
    correlations[..., range(OUTPUTS), range(OUTPUTS)] = 1
    factors = np.empty(moments.pair_products.shape, np.float32)
    _factorise(factors, np.ascontiguousarray(moments.pair_products), moments.gradient.shape[-2])
    return Quadratic(
        gradient=moments.gradient.copy(),
        root_curvature=np.sqrt(_CURVATURE_MARGIN * moments.curvature),
        factors=factors,
        output_correlations=correlations,
    )


@vector_kernel
def _factorise(factors: Array, products: Array, size: Int) -> None:
    """Set the Cholesky factors of the shrunk correlations that triangles of products give.

    Each lane has one output's matrix, which is `size` square. A product becomes a correlation when
    it is divided by the roots of its two diagonal entries. `per_roots` holds their inverses.
    """
    per_roots = scratch(size, LANES)
    for network in steps(products.shape[0]):
        for position in steps(products.shape[1]):
            factor = factors.part(network).part(position)
            triangle = products.part(network).part(position)
            for first in steps(OUTPUTS, LANES):
                for row in steps(size):
                    start = triangle_size(row)
                    root = triangle[start + row, first].root()
                    per_roots[row, 0] = Lanes(1) / (root + _LEAST_ROOT)
                    # This is the diagonal's 1, less the squares of the row's other entries.
                    left_over = Variable(Lanes(1).value)
                    for column in steps(row):
                        column_start = triangle_size(column)
                        scale = per_roots[row, 0] * per_roots[column, 0] * (1 - _SHRINKAGE)
                        entry = Variable((triangle[start + column, first] * scale).value)
                        for inner in steps(column):
                            known = factor[start + inner, first]
                            known *= factor[column_start + inner, first]
                            entry.value = (Lanes(entry) - known).value
                        value = Lanes(entry) / factor[column_start + column, first]
                        factor[start + column, first] = value
                        left_over.value = (Lanes(left_over) - value * value).value
                    factor[start + row, first] = Lanes(left_over).clamp(_SHRINKAGE, 1).root()


@vector_kernel
def _correlate(weights: Array, factors: Array, output_correlations: Array) -> None:
    """Multiply each group's weights, in place, by the matrix of all their correlations.

    That takes three products: by the transpose of each output's factor, by the correlations among
    the outputs, and by each output's factor.
    """
    size = weights.shape[2]
    whitened = scratch(MOST_DIRECTIONS, OUTPUTS)
    mixed = scratch(MOST_DIRECTIONS, OUTPUTS)
    halves = range(0, OUTPUTS, LANES)  # The outputs fill two vectors.
    for row in steps(MOST_DIRECTIONS):
        for first in halves:
            whitened[row, first] = Lanes(0)
    for network in steps(weights.shape[0]):
        for position in steps(weights.shape[1]):
            group = weights.part(network).part(position)
            factor = factors.part(network).part(position)
            for row in steps(size):
                for first in halves:
                    whitened[row, first] = Lanes(0)
                for column in steps(row + 1):
                    for first in halves:
                        entry = factor[triangle_size(row) + column, first]
                        whitened[column, first] += entry * group[row, first]
            correlations = output_correlations.part(network).part(position)
            multiply(whitened, correlations, mixed, size, Int(OUTPUTS), OUTPUTS)
            for row in steps(size):
                sums = {first: Variable(Lanes(0).value) for first in halves}
                for column in steps(row + 1):
                    for first, running in sums.items():
                        entry = factor[triangle_size(row) + column, first]
                        running.value = entry.times_plus(mixed[column, first], Lanes(running)).value
                for first, running in sums.items():
                    group[row, first] = Lanes(running)
