"""Evaluating a SIREN with known weights, without torch. Arrays are (features, points)."""

import math
from collections.abc import Sequence

import numpy as np

from bayesinr.inr.shape import SirenShape
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Lanes, padded, scratch, steps, when
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply

_POINTS_AT_ONCE = 48
_FIRST, _INPUTS, _OUTPUTS = range(3)


def sine(turns: Lanes) -> Lanes:
    """sin(2 pi turns), to 1e-6."""
    series = np.polynomial.Chebyshev.interpolate(
        lambda square: 2 * np.pi * np.sinc(2 * np.sqrt(square)), 5, [0, 0.25]
    )
    *terms, highest = series.convert(kind=np.polynomial.Polynomial).coef.tolist()
    part, total = turns - turns.round(), Lanes(highest)
    square = part * part
    for term in reversed(terms):
        total = total.times_plus(square, term)
    return total * part


@vector_kernel
def _run(inputs: Array, weights: Array, biases: Array, plan: Array, outputs: Array) -> None:
    """Every layer's activations are stacked below the inputs, and `plan` says which it reads."""
    (features, points), (layers, widest) = inputs.shape, biases.shape
    stack = scratch(features + layers * widest, _POINTS_AT_ONCE)
    sums = scratch(widest, _POINTS_AT_ONCE)
    for start in steps(points, _POINTS_AT_ONCE):
        # Past the end, the last vector is done again.
        columns = [
            (n, (start + n).at_most(points - LANES)) for n in range(0, _POINTS_AT_ONCE, LANES)
        ]
        for row in steps(features):
            for column, point in columns:
                stack[row, column] = inputs[row, point]
        for layer in steps(layers):
            first, count, rows = (plan.integer(layer, n) for n in (_FIRST, _INPUTS, _OUTPUTS))
            multiply(weights.part(layer), stack, sums, rows, count, _POINTS_AT_ONCE, skipped=first)
            with when(layer < layers - 1):
                for row in steps(rows):
                    for column, _ in columns:
                        turns = sums[row, column] + biases.repeated(layer, row)
                        stack[features + layer * rows + row, column] = sine(turns)
        for row in steps(outputs.shape[0]):
            for column, point in columns:
                outputs[row, point] = sums[row, column] + biases.repeated(layers - 1, row)


class Siren:
    def __init__(self, layers: Sequence[np.ndarray], w0: float, skip: np.ndarray | None) -> None:
        """Each is (inputs + 1, outputs)."""
        *hidden, last = layers
        self.layers, self.w0, self.skip = layers, w0, skip
        features, width = len(layers[0]) - 1, layers[0].shape[1]
        firsts = [0, *(features + n * width for n in range(len(hidden)))]
        if skip is not None:  # One layer reads from the skip's first input to the stack's end.
            between = np.zeros((firsts[-1] - features, last.shape[1]), np.float32)
            last = np.concatenate([skip[:-1], between, last[:-1], last[-1:] + skip[-1:]])
            firsts[-1] = features + 1 - len(skip)
        matrices = [*(x * (w0 / (2 * math.pi)) for x in hidden), last]
        rows = zip(firsts, matrices, strict=True)
        self._plan = np.array([(first, len(x) - 1, x.shape[1]) for first, x in rows])
        _, inputs, outputs = self._plan.max(0)
        self._weights = np.zeros((len(layers), padded(outputs, ROW_MULTIPLE), inputs), np.float32)
        self._biases = np.zeros(self._weights.shape[:2], np.float32)
        for number, matrix in enumerate(matrices):
            self._weights[number, : matrix.shape[1], : len(matrix) - 1] = matrix[:-1].T
            self._biases[number, : matrix.shape[1]] = matrix[-1]

    @classmethod
    def of(cls, shape: SirenShape, weights: np.ndarray) -> "Siren":
        layers = shape.layers(weights)
        return cls(layers[: shape.num_layers], shape.w0, layers[-1] if shape.dim_skip else None)

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        points = inputs.shape[1]
        if points % LANES:
            return self(np.pad(inputs, ((0, 0), (0, -points % LANES))))[:, :points]
        outputs = np.empty((self._plan[-1, _OUTPUTS], points), np.float32)
        inputs = np.ascontiguousarray(inputs, np.float32)
        _run(inputs, self._weights, self._biases, self._plan, outputs)
        return outputs


class SirenGradient:
    """From the gradient by a SIREN's outputs to that by its inputs."""

    def __init__(self, siren: Siren) -> None:
        def linear(matrix: np.ndarray) -> Siren:
            return Siren([matrix], 1, None)

        def transposed(matrix: np.ndarray) -> Siren:
            return linear(np.pad(matrix[:-1].T, ((0, 1), (0, 0))))

        hidden = [siren.w0 * layer for layer in siren.layers[:-1]]
        self._forward, self._back = [*map(linear, hidden)], [*map(transposed, hidden)]
        self._last = transposed(siren.layers[-1])
        self._skip = None if siren.skip is None else transposed(siren.skip)

    def __call__(self, inputs: np.ndarray, by_outputs: np.ndarray) -> np.ndarray:
        read, angles = [inputs], []
        for layer in self._forward:
            angles.append(layer(read[-1]))
            read.append(np.sin(angles[-1]))
        self._reached(len(angles), read[-1], by_outputs)
        gradient = self._last(by_outputs)
        for number in reversed(range(len(angles))):
            gradient *= np.cos(angles[number])
            self._reached(number, read[number], gradient)
            gradient = self._back[number](gradient)
        if self._skip:
            skipped = self._skip(by_outputs)
            self._reached(len(read), inputs[-len(skipped) :], by_outputs)
            gradient[-len(skipped) :] += skipped
        return gradient

    def _reached(self, layer: int, inputs: np.ndarray, by_sums: np.ndarray) -> None:
        """What a layer read, and the gradient by its angles or by its outputs."""
