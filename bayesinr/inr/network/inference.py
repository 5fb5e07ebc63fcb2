"""Running a SIREN with known weights on the CPU, without torch. Every decoder does that.

Inputs and outputs are (features, points). A *layer* is a matrix of (inputs + 1, outputs), with the
bias as its last row. The hidden layers apply `sin(w0 * x)`, and the last is linear. The *skip* is
an optional linear layer from the last few inputs straight to the outputs.

The kernel keeps a *stack* of rows: the inputs, and under them the hidden layers' activations, the
last first. A layer reads a run of those rows, so the skip and the last layer can be run as one.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.inr.network.shape import SirenShape
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import (
    LANES,
    AnyArray,
    Array,
    Int,
    Lanes,
    padded,
    scratch,
    steps,
    when,
)
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply

POINTS_AT_ONCE = 48  # The width of the stack, which is three vectors.
COLUMNS = range(0, POINTS_AT_ONCE, LANES)
_FEW_OUTPUTS = 3  # A last layer of no more is not padded to a whole tile of the matrix product.
# The columns of a plan, which has a row for each layer: the first row of the stack that the layer
# reads, how many it reads, how many outputs it has, and the first row that a hidden layer fills.
FIRST_INPUT, INPUTS, OUTPUTS, FIRST_OUTPUT = range(4)


class PackedSiren(NamedTuple):
    """A SIREN as a kernel reads it. The weights of the hidden layers are scaled to give turns."""

    weights: AnyArray  # (layers, outputs, inputs), padded with zeros.
    biases: AnyArray  # (layers, outputs)
    plan: AnyArray


def sine(turns: Lanes) -> Lanes:
    """Emit vector code for `sin(2 * pi * turns)`, which is right to 1e-6."""
    # Within half a turn of 0, sin(2 pi t) / t is close to a polynomial in the square of t.
    series = np.polynomial.Chebyshev.interpolate(
        lambda square: 2 * np.pi * np.sinc(2 * np.sqrt(square)), 5, [0, 0.25]
    )
    *lower_terms, highest_term = series.convert(kind=np.polynomial.Polynomial).coef.tolist()
    fraction = turns - turns.round()
    square = fraction * fraction
    polynomial = Lanes(highest_term)
    for term in reversed(lower_terms):
        polynomial = polynomial.times_plus(square, term)
    return polynomial * fraction


class Stack:
    """Emits the vector code that runs a SIREN on `POINTS_AT_ONCE` points.

    A kernel sets the first `rows` to the inputs, calls `run`, and then takes each `output`.
    """

    def __init__(self, siren: PackedSiren, feature_count: Int) -> None:
        """Make room on the kernel's stack for the inputs and the activations."""
        self._siren = siren
        layer_count, widest = siren.biases.shape
        self._last_layer = layer_count - 1
        self.rows = scratch(feature_count + self._last_layer * widest, POINTS_AT_ONCE)
        self._sums = scratch(widest, POINTS_AT_ONCE)

    def load(self, inputs: Array, start: Int) -> dict[int, Int]:
        """Copy the points from `start` on to `rows`, and return each vector's point by its column.

        `inputs` is (features, points). Past the end of the points, the last vector is done again.
        """
        feature_count, point_count = inputs.shape
        point_at = {column: (start + column).at_most(point_count - LANES) for column in COLUMNS}
        for row in steps(feature_count):
            for column in COLUMNS:
                self.rows[row, column] = inputs[row, point_at[column]]
        return point_at

    def run(self, slopes: Array | None = None) -> None:
        """Run every layer on the inputs in `rows`. Any `slopes`, like `rows`, takes the cosines."""
        weights, biases, plan = self._siren
        for layer in steps(self._last_layer + 1):
            first_input, inputs, width, first_output = (plan.integer(layer, n) for n in range(4))
            operands = (weights.part(layer), self.rows, self._sums, width, inputs, POINTS_AT_ONCE)
            with when(width > _FEW_OUTPUTS):
                multiply(*operands, skipped=first_input)
            with when(width < _FEW_OUTPUTS + 1):
                multiply(*operands, skipped=first_input, most_tile_rows=_FEW_OUTPUTS)
            with when(layer < self._last_layer):
                for row in steps(width):
                    for column in COLUMNS:
                        turns = self._sums[row, column] + biases.repeated(layer, row)
                        self.rows[first_output + row, column] = sine(turns)
                        if slopes:
                            slopes[first_output + row, column] = sine(turns + 0.25)

    def output(self, row: Int | int, column: Int | int) -> Lanes:
        """Return one of the network's outputs, for the sixteen points from `column`."""
        return self._sums[row, column] + self._siren.biases.repeated(self._last_layer, row)


@vector_kernel
def _run(siren: PackedSiren, inputs: Array, outputs: Array) -> None:
    """Fill `outputs` with the network's values. The points must be a multiple of `LANES`."""
    feature_count, point_count = inputs.shape
    stack = Stack(siren, feature_count)
    for start in steps(point_count, POINTS_AT_ONCE):
        point_at = stack.load(inputs, start)
        stack.run()
        for row in steps(outputs.shape[0]):
            for column in COLUMNS:
                outputs[row, point_at[column]] = stack.output(row, column)


class Siren:
    """A SIREN whose weights are laid out for the kernel. Calling it gives its outputs."""

    def __init__(self, layers: Sequence[np.ndarray], w0: float, skip: np.ndarray | None) -> None:
        """Lay out these layers, and any skip. The hidden layers must all have the same width."""
        self.layers = layers
        self.w0 = w0
        self.skip = skip

        *hidden_layers, last_layer = layers
        feature_count = len(layers[0]) - 1
        width = layers[0].shape[1]
        hidden_rows = [feature_count + n * width for n in reversed(range(len(hidden_layers)))]
        first_inputs = [0, *hidden_rows]
        first_outputs = [*hidden_rows, 0]  # The last layer's outputs do not go on the stack.
        if skip is not None:
            # The last layer now reads from the skip's first input, through its own.
            bias = last_layer[-1:] + skip[-1:]
            last_layer = np.concatenate([skip[:-1], last_layer[:-1], bias])
            first_inputs[-1] = feature_count - (len(skip) - 1)
        to_turns = w0 / (2 * math.pi)
        matrices = [*(layer * to_turns for layer in hidden_layers), last_layer]

        plan = np.empty((len(layers), 4), np.int64)
        plan[:, FIRST_INPUT] = first_inputs
        plan[:, INPUTS] = [len(matrix) - 1 for matrix in matrices]
        plan[:, OUTPUTS] = [matrix.shape[1] for matrix in matrices]
        plan[:, FIRST_OUTPUT] = first_outputs
        most_outputs = padded(plan[:, OUTPUTS].max(), ROW_MULTIPLE)
        weights = np.zeros((len(layers), most_outputs, plan[:, INPUTS].max()), np.float32)
        biases = np.zeros((len(layers), most_outputs), np.float32)
        for index, matrix in enumerate(matrices):
            weights[index, : matrix.shape[1], : len(matrix) - 1] = matrix[:-1].T
            biases[index, : matrix.shape[1]] = matrix[-1]
        self.packed = PackedSiren(weights, biases, plan)

    @classmethod
    def of(cls, shape: SirenShape, weights: np.ndarray) -> "Siren":
        """Return the SIREN of this shape whose weights are this vector."""
        layers = shape.layers(weights)
        skip = layers[-1] if shape.dim_skip else None
        return cls(layers[: shape.num_layers], shape.w0, skip)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """Return the (outputs, points) for these (features, points), in float32."""
        point_count = inputs.shape[1]
        if point_count % LANES:
            whole_vectors = np.pad(inputs, ((0, 0), (0, -point_count % LANES)))
            return self(whole_vectors)[:, :point_count]
        outputs = np.empty((self.packed.plan[-1, OUTPUTS], point_count), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        _run(self.packed, inputs, outputs)
        return outputs
