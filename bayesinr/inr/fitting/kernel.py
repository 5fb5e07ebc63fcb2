"""The error of a batch of small SIRENs and its gradient by their weights, in a kernel for the CPU.

On such narrow layers, torch spends three quarters of its time in moving activations. This kernel
takes a few points at a time through the whole network and back, so that they stay in the cache.

Each SIREN is called a *tile*. Its layers are numbered from 0: first the hidden ones, which apply a
sine, then the linear output layer, and last any *skip*, which is a linear layer from the inputs
straight to the outputs. A layer's *sums* are its inputs times its matrix. `kernels/lanes.py`
explains `steps` and `when`, which emit the compiled code's loops and branches.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from bayesinr.inr.network.inference import sine
from bayesinr.inr.network.shape import SirenShape
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import (
    FLOAT,
    LANES,
    AnyArray,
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
_WEIGHTS, _TRANSPOSES, _GRADIENTS, _SPARE_MATRICES = range(4)  # The parts of `_Network.matrices`.
_ACTIVATIONS, _SLOPES, _SPARE_ROWS = range(3)  # The parts of `_Network.work`.
_IN_TURNS, _IN_RADIANS = range(2)  # The entries of `_Network.gains`.


class _Network(NamedTuple):
    """A SIREN's shape, and room to work in. The kernel sees each array as an `Array`."""

    # (weights, 2): where each weight lies in the flat `matrices`, as it is and transposed.
    places: AnyArray
    gains: AnyArray  # The sines' factor `w0`, in turns and in radians.
    sizes: AnyArray  # (layers, 2): the inputs, and the outputs padded to whole vectors.
    hidden_count: Any  # The number of hidden layers, which is also the output layer's number.
    # (4, layers, side + 1, side). Every layer is padded to one square, with its bias below that.
    matrices: AnyArray
    work: AnyArray  # (3, layers, points, side), for the points that are in hand.


class _Picked(NamedTuple):
    """One tile's points for this step, padded to whole groups of points and whole vectors."""

    inputs: AnyArray
    targets: AnyArray
    error_weights: AnyArray  # They are 0 in the padding, which therefore adds nothing.


def error_gradient_in_kernel(
    shape: SirenShape, weights: np.ndarray, points: Sequence[np.ndarray], index: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each tile's error, (tiles,), and its gradient by `weights`, (tiles, weights).

    `points` holds the three parts of a `Points`, of which only the points in `index` are read.
    """
    matrices_shape, places, sizes = _layout(shape)
    work_shape = (3, max(len(sizes), 2), _POINTS_AT_ONCE, matrices_shape[-1])
    network = _Network(
        places=places,
        gains=np.array([shape.w0 / (2 * math.pi), shape.w0], np.float32),
        sizes=sizes,
        hidden_count=shape.num_layers - 1,
        matrices=aligned_zeros(matrices_shape, np.float32),
        work=aligned_zeros(work_shape, np.float32),
    )
    row_count = padded(len(index), _POINTS_AT_ONCE)
    picked = _Picked(
        *(aligned_zeros((row_count, padded(part.shape[-1])), np.float32) for part in points)
    )
    errors = np.zeros((len(weights), LANES), np.float32)
    gradient = np.empty_like(weights)
    if points[0].ndim == 2:  # All tiles share their inputs.
        _gather(np.ascontiguousarray(points[0]), index, picked.inputs)
    for tile in range(len(weights)):
        for source, target in zip(points, picked, strict=True):
            if source.ndim == 3:
                _gather(np.ascontiguousarray(source[tile]), index, target)
        _run(weights[tile], network, picked, errors[tile], gradient[tile])
    return errors.sum(1), gradient


@cache
def _layout(shape: SirenShape) -> tuple[tuple[int, ...], np.ndarray, np.ndarray]:
    """Return the shape of a `_Network`'s `matrices`, its `places` and its `sizes`."""
    side = padded(max(shape.dim_emb, shape.dim_hid, shape.dim_out))
    matrices_shape = (4, len(shape.shapes), side + 1, side)
    offsets = np.arange(math.prod(matrices_shape)).reshape(matrices_shape)
    places = []
    sizes = []
    for layer, (rows, outputs) in enumerate(shape.shapes):
        # The skip is given all the inputs, with rows of zeros for those that it does not read.
        is_skip = layer == shape.num_layers
        inputs = shape.dim_emb if is_skip else rows - 1
        used_rows = [*range(inputs - (rows - 1), inputs), side]
        plain = offsets[_WEIGHTS, layer, used_rows, :outputs]
        # The way back needs no bias, so a bias's second place is its first again.
        transposed = np.vstack([offsets[_TRANSPOSES, layer, :outputs, : rows - 1].T, plain[-1:]])
        places.append(np.stack([plain.ravel(), transposed.ravel()], 1))
        sizes.append((inputs, padded(outputs)))
    return matrices_shape, np.concatenate(places), np.array(sizes)


@vector_kernel
def _gather(source: Array, index: Array, target: Array) -> None:
    """Copy the rows in `index` to `target`. A source of one row stands for all points."""
    source_rows, width = source.shape
    for row in steps(index.shape[0]):
        source_row = index.integer(row).at_most(source_rows - 1)
        with when(width < LANES):
            for column in steps(width):
                target.write((row, column), source.read((source_row, column), FLOAT))
        with when(width > LANES - 1):
            for column in steps(width, LANES):
                start = column.at_most(width - LANES)  # The last vector may overlap the one before.
                target[row, start] = source[source_row, start]


@vector_kernel
def _run(
    weights: Array, network: _Network, points: _Picked, errors: Array, gradient: Array
) -> None:
    """Add one tile's error to the lanes of `errors`, and write its gradient by `weights`."""
    passes = _Passes(network)
    passes.load(weights)
    for start in steps(points.inputs.shape[0], _POINTS_AT_ONCE):
        passes.forward(points, start)
        passes.measure(points, start, errors)
        passes.backward()
    passes.store(gradient)


class _Passes:
    """Emits the code of the forward and the backward pass, over a `_Network`'s arrays."""

    def __init__(self, network: _Network) -> None:
        """Name the parts of the network's arrays."""
        self.network = network
        self.layer_count = network.sizes.shape[0]
        self.output_layer = network.hidden_count
        self.bias_row = network.matrices.shape[2] - 1
        # These three are (layers, rows, columns).
        self.weights = network.matrices.part(Int(_WEIGHTS))
        self.transposes = network.matrices.part(Int(_TRANSPOSES))
        self.gradients = network.matrices.part(Int(_GRADIENTS))
        # This is the share of one layer's gradient that comes from the points in hand.
        self.partial_gradient = network.matrices.part(Int(_SPARE_MATRICES)).part(Int(0))
        # These two are (layers, points, columns): what each layer reads, and its sines' slopes.
        self.activations = network.work.part(Int(_ACTIVATIONS))
        self.slopes = network.work.part(Int(_SLOPES))
        # These two are (points, columns): a layer's sums, and the error's gradient by them.
        self.sums = network.work.part(Int(_SPARE_ROWS)).part(Int(0))
        self.by_sums = network.work.part(Int(_SPARE_ROWS)).part(Int(1))

    def load(self, weights: Array) -> None:
        """Spread the vector of weights over the matrices, and set the gradients to zero."""
        flat_matrices = self.network.matrices.flat()
        for weight in steps(weights.shape[0]):
            for copy in (_WEIGHTS, _TRANSPOSES):
                place = self.network.places.integer(weight, copy)
                flat_matrices.write(place, weights.read(weight, FLOAT))
        for layer in steps(self.layer_count):
            for row in steps(self.bias_row + 1):
                for column in steps(self._width(layer), LANES):
                    self.gradients[layer, row, column] = Lanes(0)

    def forward(self, points: _Picked, start: Int) -> None:
        """Run the points from `start` on, and leave their outputs less the targets in `by_sums`."""
        gains = self.network.gains
        residuals = self.by_sums
        for point in steps(_POINTS_AT_ONCE):
            for column in steps(points.inputs.shape[1], LANES):
                self.activations[0, point, column] = points.inputs[start + point, column]
        for point, column in self._cells(self.output_layer):
            residuals[point, column] = points.targets[start + point, column] * -1
        for layer in steps(self.layer_count):
            multiply(
                self._inputs(layer),
                self.weights.part(layer),
                self.sums,
                rows=Int(_POINTS_AT_ONCE),
                inner=self._input_count(layer),
                columns=self._width(layer),
            )
            with when(layer < self.output_layer):
                for point, column in self._cells(layer):
                    bias = self.weights[layer, self.bias_row, column]
                    turns = (self.sums[point, column] + bias) * gains.repeated(_IN_TURNS)
                    self.activations[layer + 1, point, column] = sine(turns)
                    cosine = sine(turns + 0.25)
                    self.slopes[layer, point, column] = cosine * gains.repeated(_IN_RADIANS)
            with when(layer > self.output_layer - 1):  # It is the output layer, or the skip.
                for point, column in self._cells(layer):
                    total = residuals[point, column] + self.sums[point, column]
                    residuals[point, column] = total + self.weights[layer, self.bias_row, column]

    def measure(self, points: _Picked, start: Int, errors: Array) -> None:
        """Add the points' error to `errors`, and turn their residuals into its gradient."""
        for point, column in self._cells(self.output_layer):
            residual = self.by_sums[point, column]
            weighted = residual * points.error_weights[start + point, column]
            errors[0] = weighted.times_plus(residual, errors[0])
            self.by_sums[point, column] = 2 * weighted

    def backward(self) -> None:
        """Add the points' share to the gradient of every layer, from the last to the first."""
        for layers_done in steps(self.layer_count):
            layer = self.layer_count - 1 - layers_done
            input_count = self._input_count(layer)
            width = self._width(layer)
            multiply(
                self._inputs(layer).transposed(),
                self.by_sums,
                self.partial_gradient,
                rows=input_count,
                inner=Int(_POINTS_AT_ONCE),
                columns=width,
            )
            for row in steps(input_count):
                for column in steps(width, LANES):
                    self.gradients[layer, row, column] += self.partial_gradient[row, column]
            for point, column in self._cells(layer):
                self.gradients[layer, self.bias_row, column] += self.by_sums[point, column]
            with when(self._source_of(layer) > 0):  # It reads a hidden layer, and not the inputs.
                by_inputs = self.sums
                multiply(
                    self.by_sums,
                    self.transposes.part(layer),
                    by_inputs,
                    rows=Int(_POINTS_AT_ONCE),
                    inner=width,
                    columns=self._width(layer - 1),
                )
                for point, column in self._cells(layer - 1):
                    slope = self.slopes[layer - 1, point, column]
                    self.by_sums[point, column] = by_inputs[point, column] * slope

    def store(self, gradient: Array) -> None:
        """Gather the layers' gradients into one vector, in the order of the weights."""
        flat_gradients = self.gradients.flat()
        for weight in steps(gradient.shape[0]):
            place = self.network.places.integer(weight, _WEIGHTS)
            gradient.write(weight, flat_gradients.read(place, FLOAT))

    def _input_count(self, layer: Int) -> Int:
        """Return how many inputs a layer has."""
        return self.network.sizes.integer(layer, _INPUTS)

    def _width(self, layer: Int) -> Int:
        """Return how many outputs a layer has, padded to whole vectors."""
        return self.network.sizes.integer(layer, _OUTPUTS)

    def _source_of(self, layer: Int) -> Int:
        """Return which of the `activations` a layer reads: its own number, or 0 for the skip."""
        zero_if_skip = (self.output_layer + 1 - layer).at_most(1)
        return layer * zero_if_skip

    def _inputs(self, layer: Int) -> Array:
        """Return what a layer reads, as (points, columns)."""
        return self.activations.part(self._source_of(layer))

    def _cells(self, layer: Int) -> Iterator[tuple[Int, Int]]:
        """Loop over the points in hand, and over the first column of each vector of outputs."""
        for point in steps(_POINTS_AT_ONCE):
            for column in steps(self._width(layer), LANES):
                yield point, column
