"""Running a SIREN with known weights on the CPU, without torch. Every decoder does that.

Inputs and outputs are (features, points). A *layer* is a matrix of (inputs + 1, outputs), with the
bias as its last row. The hidden layers apply `sin(w0 * x)`, and the last is linear. The *skip* is
an optional linear layer from the last few inputs straight to the outputs.

The kernel keeps a *stack* of rows: the inputs, and under them each hidden layer's activations. A
layer reads a run of those rows, so the skip and the last layer can be run as one.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesinr.inr.network.shape import SirenShape
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Lanes, padded, scratch, steps, when
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply

_POINTS_AT_ONCE = 48  # The width of the stack, which is three vectors.
# The columns of a plan, which has a row for each layer: the first row of the stack that the layer
# reads, how many it reads, and how many outputs it has.
_FIRST_ROW, _INPUTS, _OUTPUTS = range(3)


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


@vector_kernel
def _run(inputs: Array, weights: Array, biases: Array, plan: Array, outputs: Array) -> None:
    """Fill `outputs` with the network's values. The points must be a multiple of `LANES`.

    `weights` is (layers, outputs, inputs) and `biases` is (layers, outputs), both padded with
    zeros. Those of the hidden layers are scaled to give turns.
    """
    feature_count, point_count = inputs.shape
    layer_count, widest = biases.shape
    stack = scratch(feature_count + layer_count * widest, _POINTS_AT_ONCE)
    sums = scratch(widest, _POINTS_AT_ONCE)
    columns = range(0, _POINTS_AT_ONCE, LANES)
    for start in steps(point_count, _POINTS_AT_ONCE):
        # Past the end of the points, the last vector is done again.
        point_at = {column: (start + column).at_most(point_count - LANES) for column in columns}
        for row in steps(feature_count):
            for column in columns:
                stack[row, column] = inputs[row, point_at[column]]
        for layer in steps(layer_count):
            first_row = plan.integer(layer, _FIRST_ROW)
            input_count = plan.integer(layer, _INPUTS)
            width = plan.integer(layer, _OUTPUTS)
            matrix = weights.part(layer)
            multiply(matrix, stack, sums, width, input_count, _POINTS_AT_ONCE, skipped=first_row)
            with when(layer < layer_count - 1):
                for row in steps(width):
                    for column in columns:
                        turns = sums[row, column] + biases.repeated(layer, row)
                        stack[feature_count + layer * width + row, column] = sine(turns)
        for row in steps(outputs.shape[0]):
            for column in columns:
                output = sums[row, column] + biases.repeated(layer_count - 1, row)
                outputs[row, point_at[column]] = output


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
        first_rows = [0, *(feature_count + index * width for index in range(len(hidden_layers)))]
        if skip is not None:
            # The last layer now reads from the skip's first input to the end of the stack.
            unread = np.zeros((first_rows[-1] - feature_count, last_layer.shape[1]), np.float32)
            bias = last_layer[-1:] + skip[-1:]
            last_layer = np.concatenate([skip[:-1], unread, last_layer[:-1], bias])
            first_rows[-1] = feature_count - (len(skip) - 1)
        to_turns = w0 / (2 * math.pi)
        matrices = [*(layer * to_turns for layer in hidden_layers), last_layer]

        self._plan = np.array(
            [
                (first_row, len(matrix) - 1, matrix.shape[1])
                for first_row, matrix in zip(first_rows, matrices, strict=True)
            ]
        )
        _, most_inputs, most_outputs = self._plan.max(0)
        padded_shape = (len(layers), padded(most_outputs, ROW_MULTIPLE), most_inputs)
        self._weights = np.zeros(padded_shape, np.float32)
        self._biases = np.zeros(padded_shape[:2], np.float32)
        for index, matrix in enumerate(matrices):
            self._weights[index, : matrix.shape[1], : len(matrix) - 1] = matrix[:-1].T
            self._biases[index, : matrix.shape[1]] = matrix[-1]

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
        outputs = np.empty((self._plan[-1, _OUTPUTS], point_count), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        _run(inputs, self._weights, self._biases, self._plan, outputs)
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
