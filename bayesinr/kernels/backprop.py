"""A `Network` that also adds up the gradient by its own weights, for fitting a prior on a CPU.

It remembers each call, so each must later be followed by its `back`, the last call first. A name
`by_x` is the gradient of the loss by `x`. `network` defines positions, places, taps and the mix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, AnyArray, Array, padded, scratch, steps
from bayesinr.kernels.matmul import multiply
from bayesinr.kernels.network import LIMIT, Dense, Network, in_order

_POSITIONS_AT_ONCE = 64  # Their rows are copied to the stack, where they stay in the cache.


class _FilterInputs(NamedTuple):
    """What a call's depthwise filter read."""

    source: AnyArray  # A copy, since the caller may overwrite the original.
    places: AnyArray
    near: AnyArray


class _Call(NamedTuple):
    """What `back` needs to know of a call."""

    layer_inputs: np.ndarray  # (layers, positions, inputs)
    clamped_positions: np.ndarray  # With `clamped_outputs`, the results that met their limit.
    clamped_outputs: np.ndarray
    filter_inputs: _FilterInputs | None


class LearningNetwork(Network):
    """A network whose `back` also adds to `by_mix`, and to the gradients that `by_layers` gives."""

    def __init__(self, mix: np.ndarray | int, layers: Sequence[Dense], dtype: Any) -> None:
        """Pack the weights as `Network` does, and start their gradients at zero."""
        super().__init__(mix, layers, dtype)
        self._calls: list[_Call] = []
        self._by_weights = [
            np.zeros((outputs, padded(inputs)), np.float32) for inputs, outputs in self.sizes
        ]
        self._by_biases = [np.zeros(outputs, np.float32) for _, outputs in self.sizes]
        self.by_mix = np.zeros_like(self.mix)

    def __call__(
        self, source: np.ndarray, places: np.ndarray | None = None, **options: Any
    ) -> np.ndarray:
        """Run the network as `Network` does, and remember the call for `back`."""
        if places is None:
            places = in_order(len(source))
        filter_inputs = None
        if "near" in options:
            filter_inputs = _FilterInputs(source.copy(), places, options["near"])
        layer_inputs = _room_for_inputs(self, len(places), source.dtype)
        result = super().__call__(source, places, **options, keep=layer_inputs)

        clamped = np.zeros(0, int)
        if result.dtype == np.int16:
            outputs = result.take(options["at"], 0) if "at" in options else result
            clamped = np.flatnonzero(np.abs(outputs) == LIMIT)
        clamped_positions, clamped_outputs = np.divmod(clamped, result.shape[1])
        self._calls.append(_Call(layer_inputs, clamped_positions, clamped_outputs, filter_inputs))
        return result

    def back(
        self, gradient: np.ndarray, places: np.ndarray | None = None, **options: Any
    ) -> np.ndarray:
        """Return the gradient by the latest call's inputs, and add to those by the weights.

        An output at its limit has no slope, so its entry of `gradient` is cleared in place.
        """
        call = self._calls.pop()
        if places is None:
            places = in_order(len(gradient))
        gradient[places[call.clamped_positions], call.clamped_outputs] = 0

        # The inputs of the transposed network's layers are the gradients by this one's sums.
        by_sums = _room_for_inputs(self._transposed, len(places), np.float32)
        by_inputs = super().back(gradient, places, **options, keep=by_sums)
        for layer, by_layer_sums in enumerate(by_sums[::-1]):
            inputs = call.layer_inputs[layer]
            _add_by_layer(by_layer_sums, inputs, self._by_weights[layer], self._by_biases[layer])
        if call.filter_inputs is not None:
            _add_by_mix(by_inputs, call.layer_inputs[0], call.filter_inputs, self.by_mix)
        return by_inputs

    def by_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the gradients by each layer's weight and bias, in the shapes that those had."""
        gradients = []
        for number, layer in enumerate(self.layers):
            outputs, inputs = layer.weight.shape
            by_weight = self._by_weights[number][:outputs, :inputs]
            if number == 0:  # Its inputs have padding after the filtered channels.
                by_weight = np.delete(by_weight, slice(self.channels, padded(self.channels)), 1)
            gradients.append((by_weight, self._by_biases[number][:outputs]))
        return gradients


def _room_for_inputs(network: Network, positions: int, dtype: Any) -> np.ndarray:
    """Return an empty (layers, positions, inputs) array for a call's `keep` option."""
    most_inputs = network.sizes[:, 0].max()
    return np.empty((len(network.sizes), positions, padded(most_inputs)), dtype)


@vector_kernel
def _add_by_layer(by_sums: Array, inputs: Array, by_weight: Array, by_bias: Array) -> None:
    """Add `by_sums.T @ inputs` to `by_weight`, and the sum of `by_sums`' rows to `by_bias`.

    The first two have a row for each position. `by_weight`'s shape says how many columns count.
    """
    positions = inputs.shape[0]
    rows, columns = by_weight.shape
    left = scratch(_POSITIONS_AT_ONCE, rows)
    right = scratch(_POSITIONS_AT_ONCE, columns)
    sums = scratch(rows, columns)
    for start in steps(positions, _POSITIONS_AT_ONCE):
        count = (positions - start).at_most(_POSITIONS_AT_ONCE)
        for position in steps(count):
            for row in steps(rows, LANES):
                by_sum = by_sums[start + position, row]
                left[position, row] = by_sum
                by_bias[row] += by_sum
            for column in steps(columns, LANES):
                right[position, column] = inputs[start + position, column]
        multiply(left.transposed(), right, sums, rows, count, columns)
        for row in steps(rows):
            for column in steps(columns, LANES):
                by_weight[row, column] += sums[row, column]


@vector_kernel
def _add_by_mix(by_filtered: Array, filtered: Array, inputs: _FilterInputs, by_mix: Array) -> None:
    """Add the gradient by the filter's weights to `by_mix`, which is (taps, channels).

    The first two have a row for each position. `by_filtered` is cleared where `filtered` met its
    limit.
    """
    taps, channels = by_mix.shape
    for position in steps(inputs.places.shape[0]):
        if filtered.is_integer:
            for column in steps(channels, LANES):
                value = filtered[position, column]
                has_slope = value * value < LIMIT**2
                by_filtered[position, column] = has_slope.choose(by_filtered[position, column], 0)
        for tap in steps(taps):
            place = inputs.places.integer(position) + inputs.near.integer(tap)
            for column in steps(channels, LANES):
                share = by_filtered[position, column]
                source = inputs.source[place, column]
                by_mix[tap, column] = share.times_plus(source, by_mix[tap, column])
