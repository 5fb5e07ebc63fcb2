"""The backward pass of a SIREN with known weights, on the CPU and without torch.

`inference.py` explains the layers, the skip, and the *stack* of rows that its kernel keeps. The way
back keeps a second stack of the same layout, with the gradient by each row of the first.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.inr.network.inference import (
    COLUMNS,
    FIRST_OUTPUT,
    OUTPUTS,
    POINTS_AT_ONCE,
    PackedSiren,
    Siren,
    Stack,
)
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, Lanes, padded, scratch, steps, when
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply


class _Results(NamedTuple):
    """What the kernel fills. Each array has a column for each point."""

    by_inputs: AnyArray
    # These two have the hidden layers' rows, in the stack's order.
    activations: AnyArray
    by_angles: AnyArray


class SirenGradient:
    """The backward pass of a SIREN, from the gradient by its outputs to that by its inputs."""

    def __init__(self, siren: Siren) -> None:
        """Lay out the transposes of the SIREN's layers."""
        self._siren = siren
        layer_count, most_outputs, most_inputs = siren.packed.weights.shape
        shape = (layer_count, padded(most_inputs, ROW_MULTIPLE), most_outputs)
        self._transposes = np.zeros(shape, np.float32)
        self._transposes[:, :most_inputs] = siren.packed.weights.swapaxes(1, 2)
        self._transposes[:-1] *= 2 * math.pi  # The hidden layers were scaled to give turns.

    def __call__(self, inputs: np.ndarray, by_outputs: np.ndarray) -> np.ndarray:
        """Return the gradient by the (features, points) `inputs`, given that by the outputs."""
        feature_count, point_count = inputs.shape
        if point_count % LANES:
            padding = ((0, 0), (0, -point_count % LANES))
            return self(np.pad(inputs, padding), np.pad(by_outputs, padding))[:, :point_count]
        packed = self._siren.packed
        hidden_plan = packed.plan[:-1]
        hidden_shape = (2, hidden_plan[:, OUTPUTS].sum(), point_count)
        results = _Results(np.empty(inputs.shape, np.float32), *np.empty(hidden_shape, np.float32))
        _run_back(
            packed,
            self._transposes,
            np.ascontiguousarray(inputs, np.float32),
            np.ascontiguousarray(by_outputs, np.float32),
            results,
        )

        layer_inputs = inputs
        for layer, row in enumerate(hidden_plan):
            first = row[FIRST_OUTPUT] - feature_count
            units = slice(first, first + row[OUTPUTS])
            self._reached(layer, layer_inputs, results.by_angles[units])
            layer_inputs = results.activations[units]
        self._reached(len(hidden_plan), layer_inputs, by_outputs)
        if self._siren.skip is not None:
            skipped_inputs = inputs[feature_count - (len(self._siren.skip) - 1) :]
            self._reached(len(hidden_plan) + 1, skipped_inputs, by_outputs)
        return results.by_inputs

    def _reached(self, layer: int, inputs: np.ndarray, by_sums: np.ndarray) -> None:
        """Do nothing. A subclass overrides this to add up the gradient by each layer's weights.

        It is called with a layer's number, what that layer read, and the gradient by its angles or
        by its outputs. The skip's number follows the last layer's.
        """


@vector_kernel
def _run_back(
    siren: PackedSiren, transposes: Array, inputs: Array, by_outputs: Array, results: _Results
) -> None:
    """Fill `results`. `transposes` is (layers, inputs, outputs), and is scaled to give angles."""
    feature_count, point_count = inputs.shape
    last_layer = transposes.shape[0] - 1
    stack = Stack(siren, feature_count)
    row_count = stack.rows.shape[0]
    slopes = scratch(row_count, POINTS_AT_ONCE)
    by_rows = scratch(row_count, POINTS_AT_ONCE)
    by_sums = scratch(transposes.shape[2], POINTS_AT_ONCE)
    product = scratch(transposes.shape[1], POINTS_AT_ONCE)

    def through_layer(layer: Int, point_at: dict[int, Int]) -> None:
        """Add what comes back through one layer to the gradient by the rows that it read."""
        first_input, input_count, width, first_output = (
            siren.plan.integer(layer, n) for n in range(4)
        )
        with when(layer < last_layer):
            for unit in steps(width):
                row = first_output + unit
                for column in COLUMNS:
                    by_angle = by_rows[row, column] * slopes[row, column]
                    by_sums[unit, column] = by_angle
                    place = (row - feature_count, point_at[column])
                    results.by_angles[place] = by_angle
                    results.activations[place] = stack.rows[row, column]
        multiply(transposes.part(layer), by_sums, product, input_count, width, POINTS_AT_ONCE)
        for row in steps(input_count):
            for column in COLUMNS:
                by_rows[first_input + row, column] += product[row, column]

    for start in steps(point_count, POINTS_AT_ONCE):
        point_at = stack.load(inputs, start)
        stack.run(slopes)
        for row in steps(row_count):
            for column in COLUMNS:
                by_rows[row, column] = Lanes(0)
        for row in steps(by_outputs.shape[0]):
            for column in COLUMNS:
                by_sums[row, column] = by_outputs[row, point_at[column]]
        for layers_done in steps(last_layer + 1):
            through_layer(last_layer - layers_done, point_at)
        for row in steps(feature_count):
            for column in COLUMNS:
                results.by_inputs[row, point_at[column]] = by_rows[row, column]
