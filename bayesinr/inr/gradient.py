"""The error of many small SIRENs and its gradient by their weights, in one kernel for the CPU.

Torch spends three quarters of its time on such narrow layers in moving their activations.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from bayesinr.inr.drawing import sine
from bayesinr.inr.shape import SirenShape
from bayesinr.kernels.compiling import kernel, vector_kernel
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
from bayesinr.kernels.tile import multiply

_POINTS_AT_ONCE = 64
_INPUTS, _OUTPUTS = range(2)


@kernel
def _gather(source: np.ndarray, index: np.ndarray, target: np.ndarray) -> None:
    for row in range(len(index)):
        own = source[index[row] if len(source) > 1 else 0]
        for column in range(len(own)):
            target[row, column] = own[column]


@vector_kernel
def _run(
    weights: Array,
    places: Array,
    gains: Array,
    sizes: Array,
    hidden: Int,
    inputs: Array,
    targets: Array,
    counts: Array,
    matrices: Array,
    work: Array,
    errors: Array,
    gradient: Array,
) -> None:
    """A layer's matrix has its bias as the last row. Any layer past the last is the skip."""
    layers, bias, flat = sizes.shape[0], matrices.shape[2] - 1, matrices.flat()
    forward, backward, sums = (matrices.part(Int(n)) for n in range(3))
    values, slopes, spare = (work.part(Int(n)) for n in range(3))
    y, dy, square = spare.part(Int(0)), spare.part(Int(1)), matrices.part(Int(3)).part(Int(0))
    for weight in steps(weights.shape[0]):
        for side in range(2):
            flat.write(places.integer(weight, side), weights.read(weight, FLOAT))
    for layer in steps(layers):
        for row in steps(bias + 1):
            for column in steps(sizes.integer(layer, _OUTPUTS), LANES):
                sums[layer, row, column] = Lanes(0)

    def cells(layer: Int) -> Iterator[tuple[Int, Int]]:
        for row in steps(_POINTS_AT_ONCE):
            for column in steps(sizes.integer(layer, _OUTPUTS), LANES):
                yield row, column

    def reads(layer: Int) -> Array:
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
            with when(layer * (hidden + 1 - layer) > 0):
                below = sizes.integer(layer - 1, _OUTPUTS)
                multiply(dy, backward.part(layer), y, Int(_POINTS_AT_ONCE), width, below)
                for row, column in cells(layer - 1):
                    dy[row, column] = y[row, column] * slopes[layer - 1, row, column]
    for weight in steps(weights.shape[0]):
        gradient.write(weight, sums.flat().read(places.integer(weight, 0), FLOAT))


@cache
def _layout(shape: SirenShape) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """The matrices' shape, each weight's place forward and backward, and each layer's sizes."""
    side = padded(max(shape.dim_emb, shape.dim_hid, shape.dim_out))
    whole, places, sizes = (4, len(shape.shapes), side + 1, side), [], []
    numbers = np.arange(math.prod(whole)).reshape(whole)
    for layer, (rows, outputs) in enumerate(shape.shapes):
        inputs = shape.dim_emb if layer == shape.num_layers else rows - 1
        own = numbers[0, layer, [*range(inputs + 1 - rows, inputs), side], :outputs]
        turned = np.vstack([numbers[1, layer, :outputs, : rows - 1].T, own[-1:]])
        places.append(np.stack([own.ravel(), turned.ravel()], 1))
        sizes.append((inputs, padded(outputs)))
    return whole, np.concatenate(places), np.array(sizes)


def error_gradient(
    shape: SirenShape, weights: np.ndarray, points: Sequence[np.ndarray], index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`weights` is (tiles, weights), and `points` the parts of `Points`, to be read at `index`."""
    (whole, places, sizes), rows = _layout(shape), padded(len(index), _POINTS_AT_ONCE)
    matrices = aligned_zeros(whole, np.float32)
    work = aligned_zeros((3, max(len(sizes), 2), _POINTS_AT_ONCE, whole[-1]), np.float32)
    picked = [aligned_zeros((rows, padded(x.shape[-1])), np.float32) for x in points]
    errors, gradient = np.zeros((len(weights), LANES), np.float32), np.empty_like(weights)
    network = places, np.array([shape.w0 / (2 * math.pi), shape.w0], np.float32), sizes
    if points[0].ndim == 2:
        _gather(points[0], index, picked[0])
    for tile, own in enumerate(weights):
        for source, target in zip(points, picked, strict=True):
            if source.ndim == 3:
                _gather(source[tile], index, target)
        results = errors[tile], gradient[tile]
        _run(own, *network, shape.num_layers - 1, *picked, matrices, work, *results)
    return errors.sum(1), gradient
