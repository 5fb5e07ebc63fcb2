"""The error of many small SIRENs and its gradient by their weights, in one kernel for the CPU.

Torch spends three quarters of its time on such narrow layers in moving their activations.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesinr.inr.drawing import sine
from bayesinr.inr.shape import SirenShape
from bayesinr.kernels.jit import kernel, vector_kernel
from bayesinr.kernels.lanes import (
    FLOAT,
    LANES,
    Array,
    Int,
    Lanes,
    aligned_zeros,
    padded,
    steps,
    when,
)
from bayesinr.kernels.matmul import multiply

_POINTS_AT_ONCE = 64  # Their activations stay in the cache.
_INPUTS, _OUTPUTS = range(2)  # The columns of `_Network.sizes`.


class _Network(NamedTuple):
    """A SIREN's shape, and room to work in. The kernel sees each array as an `Array`.

    A layer's matrix has its bias as the last row. Any layer past the output layer is the skip.
    """

    places: Any  # (weights, 2): where each lies in `matrices`, as it is and transposed.
    gains: Any  # The sines' `w0` in turns, and in radians.
    sizes: Any  # (layers, 2): the inputs, and the outputs padded to whole vectors.
    hidden_layers: Any
    matrices: Any  # (4, layers, rows, columns): weights, their transposes, gradients, and a spare.
    work: Any  # (3, layers, points, columns): activations, the sines' slopes, and spares.


class _Picked(NamedTuple):
    """One tile's points for this step, padded to whole groups of points and whole vectors."""

    inputs: Any
    targets: Any
    counts: Any


@kernel
def _gather(source: np.ndarray, index: np.ndarray, target: np.ndarray) -> None:
    """Copy the rows in `index` to `target`. A source of one row stands for all points."""
    for row in range(len(index)):
        source_row = source[index[row] if len(source) > 1 else 0]
        for column in range(len(source_row)):
            target[row, column] = source_row[column]


@vector_kernel
def _run(
    weights: Array, network: _Network, points: _Picked, errors: Array, gradient: Array
) -> None:
    """Add one tile's error to the lanes of `errors`, and write its gradient by `weights`."""
    places, gains, sizes, hidden, matrices, work = network
    inputs, targets, counts = points
    layers = sizes.shape[0]
    bias = matrices.shape[2] - 1
    flat = matrices.flat()
    forward, backward, sums = (matrices.part(Int(n)) for n in range(3))
    values, slopes, spare = (work.part(Int(n)) for n in range(3))
    y = spare.part(Int(0))  # A layer's sums.
    dy = spare.part(Int(1))  # The gradient by them.
    square = matrices.part(Int(3)).part(Int(0))  # These points' share of a layer's gradient.
    for weight in steps(weights.shape[0]):
        for side in range(2):
            flat.write(places.integer(weight, side), weights.read(weight, FLOAT))
    for layer in steps(layers):
        for row in steps(bias + 1):
            for column in steps(sizes.integer(layer, _OUTPUTS), LANES):
                sums[layer, row, column] = Lanes(0)

    def cells(layer: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over the points, and over the vectors of a layer's outputs."""
        for row in steps(_POINTS_AT_ONCE):
            for column in steps(sizes.integer(layer, _OUTPUTS), LANES):
                yield row, column

    def reads(layer: Int) -> Array:
        """Return a layer's inputs. The skip reads those of the first layer."""
        return values.part(layer * (hidden + 1 - layer).at_most(1))

    for start in steps(inputs.shape[0], _POINTS_AT_ONCE):
        for row in steps(_POINTS_AT_ONCE):
            for column in steps(inputs.shape[1], LANES):
                values[0, row, column] = inputs[start + row, column]
        for row, column in cells(hidden):
            dy[row, column] = targets[start + row, column] * -1
        for layer in steps(layers):
            inner, width = (sizes.integer(layer, n) for n in (_INPUTS, _OUTPUTS))
            multiply(reads(layer), forward.part(layer), y, Int(_POINTS_AT_ONCE), inner, width)
            with when(layer < hidden):
                for row, column in cells(layer):
                    turns = (y[row, column] + forward[layer, bias, column]) * gains.repeated(0)
                    values[layer + 1, row, column] = sine(turns)
                    slopes[layer, row, column] = sine(turns + 0.25) * gains.repeated(1)
            with when(layer > hidden - 1):
                for row, column in cells(layer):
                    dy[row, column] = (
                        dy[row, column] + y[row, column] + forward[layer, bias, column]
                    )
        for row, column in cells(hidden):
            weighed = dy[row, column] * counts[start + row, column]
            errors[0] = weighed.times_plus(dy[row, column], errors[0])
            dy[row, column] = 2 * weighed
        for back in steps(layers):
            layer = layers - 1 - back
            inner, width = (sizes.integer(layer, n) for n in (_INPUTS, _OUTPUTS))
            multiply(reads(layer).transposed(), dy, square, inner, Int(_POINTS_AT_ONCE), width)
            for row in steps(inner):
                for column in steps(width, LANES):
                    sums[layer, row, column] = sums[layer, row, column] + square[row, column]
            for row, column in cells(layer):
                sums[layer, bias, column] = sums[layer, bias, column] + dy[row, column]
            with when(layer * (hidden + 1 - layer) > 0):  # Neither the first layer nor the skip.
                below = sizes.integer(layer - 1, _OUTPUTS)
                multiply(dy, backward.part(layer), y, Int(_POINTS_AT_ONCE), width, below)
                for row, column in cells(layer - 1):
                    dy[row, column] = y[row, column] * slopes[layer - 1, row, column]
    for weight in steps(weights.shape[0]):
        gradient.write(weight, sums.flat().read(places.integer(weight, 0), FLOAT))


@cache
def _layout(shape: SirenShape) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """Return the shape of a `_Network`'s matrices, its `places` and its `sizes`."""
    side = padded(max(shape.dim_emb, shape.dim_hid, shape.dim_out))
    matrices_shape = (4, len(shape.shapes), side + 1, side)
    numbers = np.arange(math.prod(matrices_shape)).reshape(matrices_shape)
    places, sizes = [], []
    for layer, (rows, outputs) in enumerate(shape.shapes):
        inputs = shape.dim_emb if layer == shape.num_layers else rows - 1
        plain = numbers[0, layer, [*range(inputs + 1 - rows, inputs), side], :outputs]
        transposed = np.vstack([numbers[1, layer, :outputs, : rows - 1].T, plain[-1:]])
        places.append(np.stack([plain.ravel(), transposed.ravel()], 1))
        sizes.append((inputs, padded(outputs)))
    return matrices_shape, np.concatenate(places), np.array(sizes)


def error_gradient(
    shape: SirenShape, weights: np.ndarray, points: Sequence[np.ndarray], index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's error, (tiles,), and its gradient by `weights`, (tiles, weights).

    `points` holds the parts of `Points`, of which the points in `index` are read.
    """
    matrices_shape, places, sizes = _layout(shape)
    work_shape = (3, max(len(sizes), 2), _POINTS_AT_ONCE, matrices_shape[-1])
    network = _Network(
        places=places,
        gains=np.array([shape.w0 / (2 * math.pi), shape.w0], np.float32),
        sizes=sizes,
        hidden_layers=shape.num_layers - 1,
        matrices=aligned_zeros(matrices_shape, np.float32),
        work=aligned_zeros(work_shape, np.float32),
    )
    rows = padded(len(index), _POINTS_AT_ONCE)
    picked = _Picked(*(aligned_zeros((rows, padded(x.shape[-1])), np.float32) for x in points))
    errors = np.zeros((len(weights), LANES), np.float32)
    gradient = np.empty_like(weights)
    if points[0].ndim == 2:  # All tiles share their inputs.
        _gather(points[0], index, picked.inputs)
    for tile in range(len(weights)):
        for source, target in zip(points, picked, strict=True):
            if source.ndim == 3:
                _gather(source[tile], index, target)
        _run(weights[tile], network, picked, errors[tile], gradient[tile])
    return errors.sum(1), gradient
