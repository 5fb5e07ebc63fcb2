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
_COLUMNS = range(0, POINTS_AT_ONCE, LANES)
_FEW_OUTPUTS = 3  # A last layer of no more is not padded to a whole tile of the matrix product.
# The columns of a plan, which has a row for each layer: the first row of the stack that the layer
# reads, how many it reads, how many outputs it has, and the first row that a hidden layer fills.
_FIRST_INPUT, _INPUTS, _OUTPUTS, _FIRST_OUTPUT = range(4)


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

    def run(self) -> None:
        """Run every layer on the inputs in `rows`."""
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
                    for column in _COLUMNS:
                        turns = self._sums[row, column] + biases.repeated(layer, row)
                        self.rows[first_output + row, column] = sine(turns)

    def output(self, row: Int | int, column: Int | int) -> Lanes:
        """Return one of the network's outputs, for the sixteen points from `column`."""
        return self._sums[row, column] + self._siren.biases.repeated(self._last_layer, row)


@vector_kernel
def _run(siren: PackedSiren, inputs: Array, outputs: Array) -> None:
    """Fill `outputs` with the network's values. The points must be a multiple of `LANES`."""
    feature_count, point_count = inputs.shape
    stack = Stack(siren, feature_count)
    for start in steps(point_count, POINTS_AT_ONCE):
        # Past the end of the points, the last vector is done again.
        point_at = {column: (start + column).at_most(point_count - LANES) for column in _COLUMNS}
        for row in steps(feature_count):
            for column in _COLUMNS:
                stack.rows[row, column] = inputs[row, point_at[column]]
        stack.run()
        for row in steps(outputs.shape[0]):
            for column in _COLUMNS:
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
        plan[:, _FIRST_INPUT] = first_inputs
        plan[:, _INPUTS] = [len(matrix) - 1 for matrix in matrices]
        plan[:, _OUTPUTS] = [matrix.shape[1] for matrix in matrices]
        plan[:, _FIRST_OUTPUT] = first_outputs
        most_outputs = padded(plan[:, _OUTPUTS].max(), ROW_MULTIPLE)
        weights = np.zeros((len(layers), most_outputs, plan[:, _INPUTS].max()), np.float32)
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
        outputs = np.empty((self.packed.plan[-1, _OUTPUTS], point_count), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        _run(self.packed, inputs, outputs)
        return outputs


class SirenGradient:
    """The backward pass of a SIREN, from the gradient by its outputs to that by its inputs."""

    def __init__(self, siren: Siren) -> None:
        """Lay out each of the SIREN's layers by itself, both as it is and transposed."""
        hidden_layers = [siren.w0 * layer for layer in siren.layers[:-1]]
        self._forward = [_linear(layer) for layer in hidden_layers]
        self._backward = [_transposed(layer) for layer in hidden_layers]
        self._last_backward = _transposed(siren.layers[-1])
        self._skip_backward = None if siren.skip is None else _transposed(siren.skip)

    def __call__(self, inputs: np.ndarray, by_outputs: np.ndarray) -> np.ndarray:
        """Return the gradient by the (features, points) `inputs`, given that by the outputs."""
        layer_inputs = [inputs]
        angles = []
        for layer in self._forward:
            angles.append(layer(layer_inputs[-1]))
            layer_inputs.append(np.sin(angles[-1]))

        last_index = len(angles)
        self._reached(last_index, layer_inputs[-1], by_outputs)
        gradient = self._last_backward(by_outputs)
        for index in reversed(range(last_index)):
            gradient *= np.cos(angles[index])
            self._reached(index, layer_inputs[index], gradient)
            gradient = self._backward[index](gradient)
        if self._skip_backward:
            by_skipped = self._skip_backward(by_outputs)
            self._reached(last_index + 1, inputs[-len(by_skipped) :], by_outputs)
            gradient[-len(by_skipped) :] += by_skipped
        return gradient

    def _reached(self, layer: int, inputs: np.ndarray, by_sums: np.ndarray) -> None:
        """Do nothing. A subclass overrides this to add up the gradient by each layer's weights.

        It is called with a layer's number, what that layer read, and the gradient by its angles or
        by its outputs. The skip's number follows the last layer's.
        """


def _linear(layer: np.ndarray) -> Siren:
    """Return a network that applies only this layer, with no sine."""
    return Siren([layer], 1, None)


def _transposed(layer: np.ndarray) -> Siren:
    """Return a network that multiplies by the transpose of this layer's matrix, with no bias."""
    return _linear(np.pad(layer[:-1].T, ((0, 1), (0, 0))))
