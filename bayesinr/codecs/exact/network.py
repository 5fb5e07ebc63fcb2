"""The `exact` network as vector code: its forward pass, and the step by which it learns.

The network has two hidden layers. The encoder and the decoder both train it on the samples that
they have coded, so they must get the same bits on any machine. All is therefore float32 in a fixed
order, with nothing fused, and nothing that matters is small enough for a CPU to flush it to zero.

A name `by_x` is the gradient by `x` of the samples' code length.

A `@vector_part` runs once, to emit code that is inlined into a kernel. In it, `Lanes` is a vector
of sixteen floats, `Int` is an integer of the emitted code, and `steps` emits a loop.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.layout import (
    INPUT_LIMIT,
    INPUTS,
    LINEAR_UNITS,
    OUTPUT_LIMIT,
    OUTPUTS,
    UNIT_LIMIT,
)
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import FLOAT, LANES, AnyArray, Array, Int, Lanes, aligned_zeros, steps
from bayesinr.kernels.matmul import multiply

# The first axis of a learner's layer: its weights, their gradient, and Adam's two running means.
_WEIGHT, _GRADIENT, _MEAN, _VARIANCE = range(4)
# The share of the way that each running mean moves in a step. They are Adam's 1 - beta.
_MEAN_RATE = 0.25
_VARIANCE_RATE = 1 / 64
_LEAST_VARIANCE = 2.0**-20  # It keeps a step finite, as Adam's epsilon does.
# Adding a constant and taking it away again rounds a number, so that it cannot become denormal.
_GRADIENT_SNAP = 384.0  # This rounds a number below 128 to a multiple of 2**-15.
_WEIGHT_SNAP = 2.0**-60  # This takes a far smaller number to 0, and leaves a usual one as it is.


class Learner(NamedTuple):
    """A copy of one of the prior's networks, which changes as it codes."""

    # Each layer is (4, inputs, outputs): the weights, their gradient, and Adam's two running means.
    first_layer: AnyArray
    second_layer: AnyArray
    output_layer: AnyArray
    # These two hold the weights again, for the backward pass.
    second_transposed: AnyArray
    output_transposed: AnyArray
    limits: AnyArray  # They are from `unit_limits`.


class Activations(NamedTuple):
    """The values in the network for a batch of samples, and the gradients by them."""

    inputs: AnyArray  # It has a column for each sample, where all the others have a row.
    first_hidden: AnyArray
    second_hidden: AnyArray
    outputs: AnyArray
    exponentials: AnyArray  # They are those of the outputs.
    by_first_hidden: AnyArray
    by_second_hidden: AnyArray
    by_outputs: AnyArray


def unit_limits(width: int) -> np.ndarray:
    """Return the least and the greatest value of each hidden unit, as (2, width).

    Clamping to these is the activation function. The first unit is held at 1 to be a bias.
    """
    limits = np.array([[0], [UNIT_LIMIT]], np.float32).repeat(width, 1)
    limits[0, :LINEAR_UNITS] = -UNIT_LIMIT
    limits[:, 0] = 1
    return limits


def new_learner(weights: Sequence[np.ndarray]) -> Learner:
    """Return a learner that starts from three layers' weights, each (inputs, outputs)."""
    first, second, output = (aligned_zeros((4, *matrix.shape), np.float32) for matrix in weights)
    for layer, matrix in zip((first, second, output), weights, strict=True):
        layer[_WEIGHT] = (matrix + np.float32(_WEIGHT_SNAP)) - np.float32(_WEIGHT_SNAP)
    return Learner(
        first_layer=first,
        second_layer=second,
        output_layer=output,
        second_transposed=np.ascontiguousarray(second[_WEIGHT].T),
        output_transposed=np.ascontiguousarray(output[_WEIGHT].T),
        limits=unit_limits(max(weights[1].shape)),
    )


def new_activations(samples: int, first_units: int, second_units: int) -> Activations:
    """Return zeros for a batch of so many samples, in a network with hidden layers so wide."""
    return Activations(
        inputs=aligned_zeros((INPUTS, samples), np.float32),
        first_hidden=aligned_zeros((samples, first_units), np.float32),
        second_hidden=aligned_zeros((samples, second_units), np.float32),
        outputs=aligned_zeros((samples, OUTPUTS), np.float32),
        exponentials=aligned_zeros((samples, OUTPUTS), np.float32),
        by_first_hidden=aligned_zeros((samples, first_units), np.float32),
        by_second_hidden=aligned_zeros((samples, second_units), np.float32),
        by_outputs=aligned_zeros((samples, OUTPUTS), np.float32),
    )


def exponential(x: Lanes) -> Lanes:
    """Return about `exp(x)`, for x within 20 of 0, as the 64th power of a short series."""
    x = x * (1 / 64)
    x = x * (x * 0.5 + 1) + 1
    for _ in range(6):
        x = x * x
    return x


@vector_part
def forward(
    learner: Learner, activations: Activations, first_slot: Int, samples: Int, input_count: Int
) -> None:
    """Run the network on the batch's samples from `first_slot`, which use so many inputs."""
    inputs = activations.inputs.after(0, first_slot).transposed()
    first = activations.first_hidden.after(first_slot, 0)
    second = activations.second_hidden.after(first_slot, 0)
    outputs = activations.outputs.after(first_slot, 0)
    exponentials = activations.exponentials.after(first_slot, 0)

    def set_hidden(units: Array, layer: Array, below: Array, below_count: Int) -> None:
        """Set a hidden layer's units from the `below_count` values of the layer below."""
        width = units.shape[1]
        weights = layer.part(Int(_WEIGHT))
        multiply(below, weights, units, samples, below_count, width, may_fuse=False)
        for sample in steps(samples):
            for column in steps(width, LANES):
                least = learner.limits[0, column]
                greatest = learner.limits[1, column]
                units[sample, column] = units[sample, column].clamp(least, greatest)

    set_hidden(first, learner.first_layer, inputs, input_count)
    set_hidden(second, learner.second_layer, first, first.shape[1])
    weights = learner.output_layer.part(Int(_WEIGHT))
    multiply(second, weights, outputs, samples, second.shape[1], OUTPUTS, may_fuse=False)
    for sample in steps(samples):
        clamped = outputs[sample, 0].clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)
        outputs[sample, 0] = clamped
        exponentials[sample, 0] = exponential(clamped)


@vector_part
def learn(
    learner: Learner, activations: Activations, samples: Int, input_count: Int, rate: Lanes
) -> None:
    """Take one step of Adam (Kingma and Ba, 2015) on the batch, whose `by_outputs` must be set."""
    first = activations.first_hidden
    second = activations.second_hidden
    by_first = activations.by_first_hidden
    by_second = activations.by_second_hidden
    by_outputs = activations.by_outputs

    def set_by_hidden(by_units: Array, units: Array, by_above: Array, transposed: Array) -> None:
        """Set the gradient by a hidden layer's sums. It is 0 for a unit at one of its limits."""
        width = units.shape[1]
        multiply(by_above, transposed, by_units, samples, by_above.shape[1], width, may_fuse=False)
        for sample in steps(samples):
            for column in steps(width, LANES):
                unit = units[sample, column]
                by_unit = _snapped(by_units[sample, column])
                by_unit = (unit > learner.limits[0, column]).choose(by_unit, 0)
                by_units[sample, column] = (unit < learner.limits[1, column]).choose(by_unit, 0)

    def update(
        layer: Array, below: Array, rows: Int, by_sums: Array, transposed: Array | None
    ) -> None:
        """Move a layer's first `rows` of weights, and copy them to `transposed` if it has one."""
        columns = by_sums.shape[1]
        gradient = layer.part(Int(_GRADIENT))
        multiply(below, by_sums, gradient, rows, samples, columns, may_fuse=False)
        for row in steps(rows):
            for column in steps(columns, LANES):
                _adam_step(layer, row, column, rate)
            if transposed is not None:
                for column in steps(columns):
                    transposed.write((column, row), layer.read((_WEIGHT, row, column), FLOAT))

    for sample in steps(samples):
        by_outputs[sample, 0] = _snapped(by_outputs[sample, 0])
    set_by_hidden(by_second, second, by_outputs, learner.output_transposed)
    set_by_hidden(by_first, first, by_second, learner.second_transposed)
    update(learner.first_layer, activations.inputs, input_count, by_first, None)
    update(
        learner.second_layer,
        first.transposed(),
        first.shape[1],
        by_second,
        learner.second_transposed,
    )
    update(
        learner.output_layer,
        second.transposed(),
        second.shape[1],
        by_outputs,
        learner.output_transposed,
    )


def _snapped(gradient: Lanes) -> Lanes:
    """Return a gradient clamped, and rounded so that a tiny one becomes 0."""
    return (gradient.clamp(-INPUT_LIMIT, INPUT_LIMIT) + _GRADIENT_SNAP) - _GRADIENT_SNAP


def _adam_step(layer: Array, row: Int, column: Int, rate: Lanes) -> None:
    """Emit the update of sixteen weights, and of their running means, from their gradient."""
    weight = layer[_WEIGHT, row, column]
    gradient = layer[_GRADIENT, row, column]
    mean = layer[_MEAN, row, column]
    variance = layer[_VARIANCE, row, column]
    mean = (mean + (gradient - mean) * _MEAN_RATE + _WEIGHT_SNAP) - _WEIGHT_SNAP
    variance += (gradient * gradient + _LEAST_VARIANCE - variance) * _VARIANCE_RATE
    layer[_MEAN, row, column] = mean
    layer[_VARIANCE, row, column] = variance
    layer[_WEIGHT, row, column] = weight - rate * mean / variance.root()
