"""A `Network` that also adds up the gradient by its own weights.

Each call must be followed by its `back`, the last first.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Lanes, padded, scratch, steps
from bayesinr.kernels.network import LIMIT, Dense, Network, in_order
from bayesinr.kernels.tile import multiply

_SITES_AT_ONCE = 64


@vector_kernel
def _add_products(by_sums: Array, inputs: Array, by_weight: Array, by_bias: Array) -> None:
    """The first two have a row a site, of which `by_weight`'s shape says how much counts."""
    sites, (rows, columns) = inputs.shape[0], by_weight.shape
    left, right = scratch(_SITES_AT_ONCE, rows), scratch(_SITES_AT_ONCE, columns)
    sums = scratch(rows, columns)
    for start in steps(sites, _SITES_AT_ONCE):
        count = (sites - start).at_most(_SITES_AT_ONCE)
        for site in steps(count):
            for row in steps(rows, LANES):
                left[site, row] = value = by_sums[start + site, row]
                by_bias[row] += value
            for column in steps(columns, LANES):
                right[site, column] = inputs[start + site, column]
        multiply(left.transposed(), right, sums, rows, count, columns)
        for row in steps(rows):
            for column in steps(columns, LANES):
                by_weight[row, column] += sums[row, column]


@vector_kernel
def _add_taps(
    by_mixed: Array, mixed: Array, source: Array, places: Array, near: Array, by_mix: Array
) -> None:
    """Also clears `by_mixed` where the mix met its limit."""
    for site in steps(places.shape[0]):
        if mixed.is_whole:
            for column in steps(by_mix.shape[1], LANES):
                value = mixed[site, column]
                is_free = value * value < LIMIT**2
                by_mixed[site, column] = is_free.choose(by_mixed[site, column], Lanes(0))
        for tap in steps(by_mix.shape[0]):
            place = places.integer(site) + near.integer(tap)
            for column in steps(by_mix.shape[1], LANES):
                share = by_mixed[site, column]
                by_mix[tap, column] = share.times_plus(source[place, column], by_mix[tap, column])


class _Call(NamedTuple):
    inputs: np.ndarray  # Each layer's.
    limited: tuple[np.ndarray, np.ndarray]  # The sites and the outputs that met their limit.
    mixed: tuple[np.ndarray, ...]  # The source as it was, the places and the taps.


def _room_for_inputs(network: Network, sites: int, dtype: Any) -> np.ndarray:
    return np.empty((len(network.sizes), sites, padded(network.sizes[:, 0].max())), dtype)


class LearningNetwork(Network):
    def __init__(self, mix: np.ndarray | int, layers: Sequence[Dense], dtype: Any) -> None:
        super().__init__(mix, layers, dtype)
        self._calls: list[_Call] = []
        self._by_weights = [np.zeros((rows, padded(inner)), "f4") for inner, rows in self.sizes]
        self.by_biases = [np.zeros(rows, np.float32) for _, rows in self.sizes]
        self.by_mix = np.zeros_like(self.mix)

    def __call__(
        self, source: np.ndarray, places: np.ndarray | None = None, **how: Any
    ) -> np.ndarray:
        places = in_order(len(source)) if places is None else places
        mixed = (source.copy(), places, how["near"]) if "near" in how else ()
        inputs = _room_for_inputs(self, len(places), source.dtype)
        result = super().__call__(source, places, **how, keep=inputs)
        limited = np.zeros(0, int)
        if result.dtype == np.int16:
            own = result.take(how["at"], 0) if "at" in how else result
            limited = np.flatnonzero(np.abs(own) == LIMIT)
        self._calls.append(_Call(inputs, np.divmod(limited, result.shape[1]), mixed))
        return result

    def back(
        self, gradient: np.ndarray, places: np.ndarray | None = None, **how: Any
    ) -> np.ndarray:
        """An output at its limit has no slope, so its `gradient` is cleared in place."""
        inputs, (sites, outputs), mixed = self._calls.pop()
        places = in_order(len(gradient)) if places is None else places
        gradient[places[sites], outputs] = 0
        by_sums = _room_for_inputs(self._transposed, len(places), np.float32)
        by_inputs = super().back(gradient, places, **how, keep=by_sums)
        for given in zip(by_sums[::-1], inputs, self._by_weights, self.by_biases, strict=True):
            _add_products(*given)
        if mixed:
            _add_taps(by_inputs, inputs[0], *mixed, self.by_mix)
        return by_inputs

    def by_layers(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """By each layer's weight and bias, in the shapes that it was given."""
        rows = zip(self.layers, self._by_weights, self.by_biases, strict=True)
        (first, bias), *rest = (
            (weight[: len(x.weight), : x.weight.shape[1]], bias[: len(x.weight)])
            for x, weight, bias in rows
        )
        return [(np.delete(first, slice(self.channels, padded(self.channels)), 1), bias), *rest]
