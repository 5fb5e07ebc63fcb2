"""The gradient of a batch's code length by all the networks' weights, as a kernel for the CPU.

It is that of `model`, and several times as fast as torch's. A *group* is one position of one
network, and a *run* is some samples of one group. A name `by_x` is the gradient of the nats by `x`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS
from bayesinr.codecs.jpeg.arithmetic import transposed
from bayesinr.codecs.jpeg.layout import (
    ACTIVATION_LIMIT,
    ACTIVATION_UNIT,
    INPUTS,
    LUMA_INPUTS,
    OUTPUT_LIMIT,
)
from bayesinr.codecs.jpeg.likelihood import add_products, set_gradients
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, Variable, scratch, steps
from bayesinr.kernels.matmul import multiply

_LARGEST_UNIT = ACTIVATION_LIMIT / ACTIVATION_UNIT
_WIDEST_LAYER = 128


class Batch(NamedTuple):
    """Some runs of samples. A run's length is a multiple of 16."""

    groups: np.ndarray  # (runs,)
    inputs: np.ndarray  # The network's int16, as (runs, samples, INPUTS).
    outcomes: np.ndarray  # float32 (runs, samples, OUTCOME_SIZE).


def add_gradients(
    batch: Batch, layers: Sequence[np.ndarray], by_layers: Sequence[np.ndarray]
) -> float:
    """Add the gradient of a batch's total nats to `by_layers`, and return its mean nats.

    A layer and its gradient are float32 (groups, inputs + 1, units), with the bias last.
    """
    chances = np.empty(batch.inputs.shape[:2], np.float32)
    _add_gradients(*batch, tuple(layers), tuple(by_layers), chances)
    return float(-np.log(chances).mean())


def _forward(
    above: Array, below: Array, below_count: Int, layer: Array, low: float, high: float
) -> None:
    """Emit the code that sets a layer's units, which are held between `low` and `high`."""
    samples, width = above.shape
    multiply(below, layer, above, samples, below_count, width)
    for first in steps(width, LANES):
        biases = layer[layer.shape[0] - 1, first]
        for sample in steps(samples):
            above[sample, first] = (above[sample, first] + biases).clamp(low, high)


def _add_to_bias(by_layer: Array, by_above: Array) -> None:
    """Emit the code that adds the gradient by a layer's bias."""
    for first in steps(by_layer.shape[1], LANES):
        by_bias = Variable(Lanes(0).value)
        for sample in steps(by_above.shape[0]):
            by_bias.value = (Lanes(by_bias) + by_above[sample, first]).value
        by_layer[by_layer.shape[0] - 1, first] += Lanes(by_bias)


def _backward(by_below: Array, below: Array, layer: Array, by_above: Array, room: Array) -> None:
    """Emit the code that sets the gradient by the sums of a hidden layer, which is `below`.

    `layer` is the one that reads it, and is transposed into `room`. A clamped unit has no gradient.
    """
    samples, width = below.shape
    for row in steps(width, LANES):
        for column in steps(layer.shape[1], LANES):
            square = transposed([layer[row + offset, column] for offset in range(LANES)])
            for offset, values in enumerate(square):
                room[column + offset, row] = values
    multiply(by_above, room, by_below, samples, layer.shape[1], width)
    for sample in steps(samples):
        for first in steps(width, LANES):
            unit = below[sample, first]
            gradient = (unit > 0).choose(by_below[sample, first], 0)
            by_below[sample, first] = (unit < _LARGEST_UNIT).choose(gradient, 0)


@vector_kernel
def _add_gradients(
    groups: Array,
    inputs: Array,
    outcomes: Array,
    layers: tuple[Array, ...],
    by_layers: tuple[Array, ...],
    chances: Array,
) -> None:
    """Add the gradient of each run to its group's, and set each sample's probability."""
    samples = inputs.shape[1]
    # The inputs come first, and then each layer's units.
    units = [scratch(samples, INPUTS), *(scratch(samples, layer.shape[2]) for layer in layers)]
    by_sums = [scratch(samples, layer.shape[2]) for layer in layers]
    # Its rows are a little longer than a power of two, so that they do not share the cache's sets.
    room = scratch(_WIDEST_LAYER, _WIDEST_LAYER + LANES)
    last = len(layers) - 1
    for run in steps(groups.shape[0]):
        group = groups.integer(run)
        # The first network's groups come first, and read only `LUMA_INPUTS`.
        input_count = group // POSITIONS * (INPUTS - LUMA_INPUTS) + LUMA_INPUTS
        counts = [input_count, *(hidden.shape[1] for hidden in units[1:])]
        for sample in steps(samples):
            for first in steps(input_count, LANES):
                units[0][sample, first] = inputs[run, sample, first] * (1 / ACTIVATION_UNIT)
        for number, layer in enumerate(layers):
            limits = (-OUTPUT_LIMIT, OUTPUT_LIMIT) if number == last else (0, _LARGEST_UNIT)
            _forward(units[number + 1], units[number], counts[number], layer.part(group), *limits)

        set_gradients(by_sums[last], chances.part(run), units[-1], outcomes.part(run), samples)
        for number in range(last, -1, -1):
            by_layer = by_layers[number].part(group)
            add_products(by_layer, units[number], by_sums[number], counts[number], samples, room)
            _add_to_bias(by_layer, by_sums[number])
            if number:
                layer = layers[number].part(group)
                _backward(by_sums[number - 1], units[number], layer, by_sums[number], room)
