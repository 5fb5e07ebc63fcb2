"""The network as vector code, with a block in each lane: from its inputs to a forecast.

The encoder and the decoder must get the same bits on any machine, so all is float32 in a fixed
order, with nothing fused.
"""

from bayesinr.codecs.jpeg.arithmetic import exponential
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
    AT_GATES,
    AT_HIDDEN,
    AT_INPUTS,
    AT_OUTPUTS,
    AT_TERMS,
    LOG_HEAVY_ODDS,
    LOG_MORE_ODDS,
    LOG_SCALE,
    LOG_SCALE_RATIO,
    LOG_ZERO_FACTOR,
    OUTPUT_LIMIT,
    OUTPUTS,
    TERMS,
    WIDTH_MULTIPLE,
)
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import Array, Int, Lanes, Variable, cpu_features, steps


def _sums(
    layer: Array, below: Array, below_count: Int, first: Int | int, count: int
) -> list[Lanes]:
    """Return the sums of `count` units of a layer from its `first`. They stay in registers."""
    bias_row = layer.shape[0] - 1
    sums = [Variable(layer.repeated(bias_row, first + unit).value) for unit in range(count)]
    for row in steps(below_count):
        value = below[row, 0]
        for unit, running in enumerate(sums):
            running.value = (Lanes(running) + value * layer.repeated(row, first + unit)).value
    return [Lanes(running) for running in sums]


def _units_at_once() -> int:
    """Return how many units' sums fit in the CPU's registers. It does not change any result."""
    return WIDTH_MULTIPLE if "+avx512f" in cpu_features() else WIDTH_MULTIPLE // 2


def _set_hidden(units: Array, layer: Array, below: Array, below_count: Int) -> None:
    """Emit the code that sets a hidden layer's units from the values of the layer below."""
    count = _units_at_once()
    for first in steps(layer.shape[1], count):
        for unit, value in enumerate(_sums(layer, below, below_count, first, count)):
            units[first + unit, 0] = (value > 0).choose(value, 0)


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
def set_forecast(weights: Weights, work: Work, position: Int, input_count: Int) -> None:
    """Run a position's network on the sample's first `input_count` inputs, and set the forecast."""
    sample = work.sample
    first = work.first_hidden
    second = sample.after(AT_HIDDEN, 0)
    second_layer = weights.second_layer.part(position)
    output_layer = weights.output_layer.part(position)
    _set_hidden(first, weights.first_layer.part(position), sample.after(AT_INPUTS, 0), input_count)
    _set_hidden(second, second_layer, first, first.shape[0])

    outputs = []
    most_at_once = _units_at_once() + 1
    for start in range(0, OUTPUTS, most_at_once):
        count = min(most_at_once, OUTPUTS - start)
        sums = _sums(output_layer, second, second_layer.shape[1], start, count)
        outputs += [value.clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT) for value in sums]
    for row, output in enumerate(outputs):
        sample[AT_OUTPUTS + row, 0] = output
    terms = [sample[AT_TERMS + term, 0] for term in range(TERMS)]
    for row, value in forecast_of(outputs, terms).items():
        work.forecast[row, 0] = value
