"""The network as vector code: from the inputs of sixteen blocks to their forecasts.

The network is in integers, so that every machine gets the same bits. Its matrix products have a
*slot*, which is a row, for each block that has not ended, and so spend no time on the others. The
inputs are transposed on their way in from the lanes, and the outputs on their way back.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.arithmetic import exponential, transposed
from bayesinr.codecs.jpeg.inputs import (
    END_CHANCE,
    HEAVY_INVERSE,
    LIGHT_INVERSE,
    LIGHT_SHARE,
    MEAN,
    SPREAD,
    ZERO_FACTOR,
    Work,
)
from bayesinr.codecs.jpeg.layout import (
    ACTIVATION_LIMIT,
    ACTIVATION_UNIT,
    AT_GATES,
    INPUTS,
    LOG_HEAVY_ODDS,
    LOG_MORE_ODDS,
    LOG_SCALE,
    LOG_SCALE_RATIO,
    LOG_ZERO_FACTOR,
    OUTPUT_LIMIT,
    OUTPUTS,
    TERMS,
    WEIGHT_UNIT,
)
from bayesinr.codecs.jpeg.weights import Layer, Weights
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, Lanes, aligned_zeros, steps
from bayesinr.kernels.matmul import multiply

SPARE_SLOT = LANES  # The lanes that have no block share it, and no product reads it.
_SLOTS_AT_ONCE = 4


class Activations(NamedTuple):
    """The network's numbers at one position. All but `slots` have a row for each slot."""

    slots: AnyArray  # The slot of each lane.
    inputs: AnyArray  # These three are int16.
    first_hidden: AnyArray
    second_hidden: AnyArray
    outputs: AnyArray
    sums: AnyArray  # Those of the latest layer, without its bias.


def new_activations(weights: Weights) -> Activations:
    """Return zeros for a network with these weights."""
    first_width, second_width, _ = (layer.biases.shape[1] for layer in weights.layers)
    rows = SPARE_SLOT + 1
    return Activations(
        slots=np.zeros(LANES, np.int64),
        inputs=aligned_zeros((rows, INPUTS), np.int16),
        first_hidden=aligned_zeros((rows, first_width), np.int16),
        second_hidden=aligned_zeros((rows, second_width), np.int16),
        outputs=aligned_zeros((rows, OUTPUTS), np.float32),
        sums=aligned_zeros((rows, max(first_width, second_width, OUTPUTS)), np.float32),
    )


def _run_layer(
    layer: Layer,
    position: Int,
    below: Array,
    below_count: Int,
    above: Array,
    *,
    sums: Array,
    slot_count: Int,
) -> None:
    """Emit the code that sets `above` from the first `below_count` units of `below`.

    `above` is a hidden layer if it holds integers, and otherwise the outputs. `sums` is room.
    """
    matrix = layer.matrices.part(position)
    width = above.shape[1]
    multiply(below, matrix, sums, slot_count, below_count, width, most_tile_rows=_SLOTS_AT_ONCE)
    for first in steps(width, LANES):
        biases = layer.biases[position, first]
        for slot in steps(slot_count):
            value = sums[slot, first] * (1 / WEIGHT_UNIT) + biases
            if above.is_integer:
                above[slot, first] = value.clamp(0, ACTIVATION_LIMIT).round()
            else:
                value = value * (1 / ACTIVATION_UNIT)
                above[slot, first] = value.clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)


def forecast_of(outputs: list[Lanes], terms: list[Lanes]) -> dict[int, Lanes]:
    """Return the rows of a forecast, but for its base, from the outputs and the mean's terms."""
    mean = terms[0]
    for gate, term in zip(outputs[AT_GATES:], terms, strict=True):
        mean += gate * term
    light_scale = exponential(outputs[LOG_SCALE])
    heavy_scale = light_scale * exponential(outputs[LOG_SCALE_RATIO])
    light_share = Lanes(1) / (exponential(outputs[LOG_HEAVY_ODDS]) + 1)
    return {
        MEAN: mean.clamp(-65536, 65536),
        SPREAD: heavy_scale + (light_scale - heavy_scale) * light_share,
        LIGHT_INVERSE: Lanes(1) / light_scale,
        HEAVY_INVERSE: Lanes(1) / heavy_scale,
        LIGHT_SHARE: light_share,
        ZERO_FACTOR: exponential(outputs[LOG_ZERO_FACTOR]),
        END_CHANCE: Lanes(1) / (exponential(outputs[LOG_MORE_ODDS]) + 1),
    }


@vector_part
def set_forecast(
    weights: Weights,
    work: Work,
    activations: Activations,
    position: Int,
    input_count: Int,
    slot_count: Int,
) -> None:
    """Run a position's network on the first `input_count` inputs, and set the forecast."""
    slots = [activations.slots.integer(lane) for lane in range(LANES)]
    for first in steps(input_count, LANES):
        inputs = transposed([work.inputs[first + row, 0] for row in range(LANES)])
        for slot, values in zip(slots, inputs, strict=True):
            values = (values * ACTIVATION_UNIT).clamp(-ACTIVATION_LIMIT, ACTIVATION_LIMIT)
            activations.inputs[slot, first] = values.round()

    below = activations.inputs
    below_count = input_count
    results = activations.first_hidden, activations.second_hidden, activations.outputs
    sums = activations.sums
    for layer, above in zip(weights.layers, results, strict=True):
        _run_layer(layer, position, below, below_count, above, sums=sums, slot_count=slot_count)
        below = above
        below_count = above.shape[1]

    outputs = []
    for column in range(0, OUTPUTS, LANES):
        outputs += transposed([activations.outputs[slot, column] for slot in slots])
    terms = [work.outcome[term, 0] for term in range(TERMS)]
    for row, value in forecast_of(outputs, terms).items():
        work.forecast[row, 0] = value
