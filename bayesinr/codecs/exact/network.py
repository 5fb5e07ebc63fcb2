"""The `exact` network's two passes, and the step by which it learns as it codes.

Both sides must get the same bits on any machine. So all is float32 in a fixed order, with nothing
fused, and nothing that matters is ever small enough for a CPU to flush it to zero.
"""

from collections.abc import Sequence

import numpy as np

from bayesinr.codecs.exact.layout import (
    INPUT_LIMIT,
    LINEAR_UNITS,
    OUTPUT_LIMIT,
    OUTPUTS,
    UNIT_LIMIT,
)
from bayesinr.kernels.compiling import vector_part
from bayesinr.kernels.lanes import FLOAT, LANES, Array, Int, Lanes, aligned_zeros, steps
from bayesinr.kernels.tile import multiply

_MOMENTUM, _VARIANCE, _LEAST_VARIANCE = 0.25, 1 / 64, 2.0**-20  # The first two are a step's share.
_SNAP = 384.0  # Adding this rounds a number below 128 to a multiple of 2**-15.
_WEIGHT_SNAP = 2.0**-60  # And this takes a smaller number to 0, or to itself.


def exponential(x: Lanes) -> Lanes:
    """Near `exp(x)`, for x within 20 of 0."""
    x = x * (1 / 64)
    x = x * (x * 0.5 + 1) + 1
    for _ in range(6):
        x = x * x
    return x


def unit_limits(width: int) -> np.ndarray:
    """(2, width): each hidden unit's least and most."""
    limits = np.array([[0], [UNIT_LIMIT]], np.float32).repeat(width, 1)
    limits[0, :LINEAR_UNITS], limits[:, 0] = -UNIT_LIMIT, 1
    return limits


class Learner:
    """One network as it stands, partway through a tile."""

    def __init__(self, layers: Sequence[np.ndarray]) -> None:
        # For each layer: its weights, their gradient, and Adam's two moments of that.
        self.layers = [aligned_zeros((4, *x.shape), np.float32) for x in layers]
        for own, start in zip(self.layers, layers, strict=True):
            own[0] = (start + np.float32(_WEIGHT_SNAP)) - np.float32(_WEIGHT_SNAP)
        self.transposed = [np.ascontiguousarray(x[0].T) for x in self.layers[1:]]
        self.steps = np.zeros(
            2, np.int64
        )  # Those that it has taken, and the batches that it has coded.


@vector_part
def forward(
    start: Int,
    sites: Int,
    width: Int,
    inputs: Array,
    first: Array,
    second: Array,
    outputs: Array,
    powers: Array,
    layer_0: Array,
    layer_1: Array,
    layer_2: Array,
    limits: Array,
) -> None:
    """For the sites from `start`. Each has a column of `inputs`, of which `width` count, and a row
    of the others. `powers` gets the outputs' exponentials."""
    first, second, outputs, powers = (x.after(start, 0) for x in (first, second, outputs, powers))
    for given, layer, units, inner in (
        (inputs.after(0, start).transposed(), layer_0, first, width),
        (first, layer_1, second, first.shape[1]),
    ):
        multiply(given, layer.part(Int(0)), units, sites, inner, units.shape[1], may_fuse=False)
        for site in steps(sites):
            for column in steps(units.shape[1], LANES):
                units[site, column] = units[site, column].clamp(
                    limits[0, column], limits[1, column]
                )
    multiply(second, layer_2.part(Int(0)), outputs, sites, second.shape[1], OUTPUTS, may_fuse=False)
    for site in steps(sites):
        outputs[site, 0] = output = outputs[site, 0].clamp(-OUTPUT_LIMIT, OUTPUT_LIMIT)
        powers[site, 0] = exponential(output)


@vector_part
def learn(
    sites: Int,
    width: Int,
    rate: Lanes,
    inputs: Array,
    first: Array,
    second: Array,
    by_outputs: Array,
    by_first: Array,
    by_second: Array,
    layer_0: Array,
    layer_1: Array,
    layer_2: Array,
    transposed_1: Array,
    transposed_2: Array,
    limits: Array,
) -> None:
    """One step of Adam (Kingma and Ba, 2015), on the sum of these sites' code lengths."""

    def snapped(x: Lanes) -> Lanes:
        return (x.clamp(-INPUT_LIMIT, INPUT_LIMIT) + _SNAP) - _SNAP

    for site in steps(sites):
        by_outputs[site, 0] = snapped(by_outputs[site, 0])
    for by_next, transposed, units, by_units in (
        (by_outputs, transposed_2, second, by_second),
        (by_second, transposed_1, first, by_first),
    ):
        multiply(
            by_next, transposed, by_units, sites, by_next.shape[1], units.shape[1], may_fuse=False
        )
        for site in steps(sites):
            for column in steps(units.shape[1], LANES):
                unit, by_unit = units[site, column], snapped(by_units[site, column])
                by_unit = (unit > limits[0, column]).choose(by_unit, 0)
                by_units[site, column] = (unit < limits[1, column]).choose(by_unit, 0)
    for given, rows, by_sums, layer, turned in (
        (inputs, width, by_first, layer_0, None),
        (first.transposed(), first.shape[1], by_second, layer_1, transposed_1),
        (second.transposed(), second.shape[1], by_outputs, layer_2, transposed_2),
    ):
        columns = by_sums.shape[1]
        multiply(given, by_sums, layer.part(Int(1)), rows, sites, columns, may_fuse=False)
        for row in steps(rows):
            for column in steps(columns, LANES):
                weight, gradient, mean, variance = (layer[n, row, column] for n in range(4))
                mean = (mean + (gradient - mean) * _MOMENTUM + _WEIGHT_SNAP) - _WEIGHT_SNAP
                variance += (gradient * gradient + _LEAST_VARIANCE - variance) * _VARIANCE
                layer[2, row, column], layer[3, row, column] = mean, variance
                layer[0, row, column] = weight - rate * mean / variance.root()
            for column in steps(columns) if turned else ():
                assert turned
                turned.write((column, row), layer.read((0, row, column), FLOAT))
