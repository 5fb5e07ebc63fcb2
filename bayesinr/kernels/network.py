"""A small network at many places of a grid: a depthwise mix, then one or two dense layers.

Activations are (places, channels). A few places at a time go through all of it, so that nothing
leaves the first-level cache. In int16 every stage is rounded and clamped, and in float32 none is.
"""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import (
    LANES,
    Array,
    Held,
    Int,
    Lanes,
    aligned_zeros,
    padded,
    scratch,
    steps,
    when,
)
from bayesinr.kernels.tile import multiply

LIMIT = 2047  # Of an int16 activation.
_PLACES_AT_ONCE = 32
_SCALE, _BIAS, _OFFSET = range(3)
_NO_GATES = np.zeros((0, 0), np.uint16)
_HERE = np.zeros(1, np.int64)


class Dense(NamedTuple):
    """`(weight @ x) * scale + bias`, and `offset` after the rounding. Each has a row an output."""

    weight: np.ndarray
    bias: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        return self.weight * np.reshape(self.scale, (-1, 1))


def _settled(value: Lanes, like: Array, low: int = -LIMIT) -> Lanes:
    if like.is_whole:
        return value.round().clamp(low, LIMIT)
    return value if low else (value > 0).choose(value, 0)


@vector_kernel
def _run(
    source: Array,
    places: Array,
    near: Array,
    mix: Array,
    extra: Array,
    weights: Array,
    terms: Array,
    sizes: Array,
    gates: Array,
    obeys_gates: Int,
    base: Array,
    target: Array,
    destinations: Array,
    kept: Array,
) -> None:
    channels, last = mix.shape[1], sizes.shape[0] - 1
    inputs = scratch(_PLACES_AT_ONCE, channels + extra.shape[1] + terms.shape[2], source.element)
    sums = scratch(_PLACES_AT_ONCE, terms.shape[2])
    for row in steps(_PLACES_AT_ONCE):  # A short batch's spare rows must hold no slow denormals.
        for column in steps(inputs.shape[1], LANES):
            inputs[row, column] = Lanes(0)

    def gather(row: Int, site: Int) -> None:
        place = places.integer(site)
        with when(mix.shape[0] < 2):  # A lone tap is 1.
            for column in steps(channels, LANES):
                inputs[row, column] = source[place, column]
        with when(mix.shape[0] > 1):
            for column in steps(channels, LANES):
                total = Held(Lanes(0).value)
                for tap in steps(mix.shape[0]):
                    value = source[place + near.integer(tap), column]
                    total.value = value.times_plus(mix[tap, column], Lanes(total)).value
                inputs[row, column] = _settled(Lanes(total), inputs)
        for column in steps(extra.shape[1], LANES):
            inputs[row, channels + column] = extra[site, column]

    def output(layer: Int, row: Int, column: Int) -> Lanes:
        return sums[row, column].times_plus(
            terms[layer, _SCALE, column], terms[layer, _BIAS, column]
        )

    def rectify(layer: Int, row: Int, site: Int) -> None:
        width = sizes.integer(layer, 1)
        with when(obeys_gates > 0):
            for column in steps(width, LANES):
                is_open = gates.mask(site, column // LANES)
                inputs[row, column] = is_open.choose(output(layer, row, column), 0)
        with when(obeys_gates < 1):
            for column in steps(width, LANES):
                inputs[row, column] = value = _settled(output(layer, row, column), inputs, 0)
                with when(gates.shape[0] > 0):
                    gates[site, column // LANES] = (
                        value * (Lanes(LIMIT) - value if inputs.is_whole else 1) > 0
                    )

    def deliver(row: Int, site: Int) -> None:
        place = destinations.integer(site)
        for column in steps(sizes.integer(last, 1), LANES):
            value = output(last, row, column)
            value = value.round() + terms[last, _OFFSET, column] if target.is_whole else value
            total = Held(value.value)
            with when(base.shape[0] > 0):
                total.value = (value + base[place, column]).value
            result = Lanes(total)
            target[place, column] = result.clamp(-LIMIT, LIMIT) if target.is_whole else result

    for start in steps(places.shape[0], _PLACES_AT_ONCE):
        count = (places.shape[0] - start).at_most(_PLACES_AT_ONCE)
        for row in steps(count):
            gather(row, start + row)
        for layer in steps(sizes.shape[0]):
            inner, width = sizes.integer(layer, 0), sizes.integer(layer, 1)
            with when(kept.shape[0] > 0):
                for row in steps(count):
                    for column in steps(inner, LANES):
                        kept[layer, start + row, column] = inputs[row, column]
            multiply(inputs, weights.part(layer), sums, count, inner, width)
            with when(layer < last):
                for row in steps(count):
                    rectify(layer, row, start + row)
        for row in steps(count):
            deliver(row, start + row)


@vector_kernel
def _unmix(gradient: Array, places: Array, near: Array, mix: Array, target: Array) -> None:
    for site in steps(places.shape[0]):
        for tap in steps(mix.shape[0]):
            place = places.integer(site) + near.integer(tap)
            for column in steps(mix.shape[1], LANES):
                share = gradient[site, column]
                target[place, column] = share.times_plus(mix[tap, column], target[place, column])


@cache
def _counting(count: int) -> np.ndarray:
    return np.arange(count, dtype=np.int32)


def in_order(count: int) -> np.ndarray:
    """The places of an array that has a row a site."""
    return _counting(1 << count.bit_length())[:count]


class Network:
    def __init__(self, mix: np.ndarray | int, layers: Sequence[Dense], dtype: Any) -> None:
        """`mix` is (channels, taps), or the number of channels that are read as they are.

        The first layer reads the mixed channels, and then any others.
        """
        filters = np.ones((mix, 1)) if isinstance(mix, int) else mix
        channels, pack = len(filters), 4 // np.dtype(dtype).itemsize
        self.channels, spaced = channels, layers[0].weight
        if channels % LANES:
            spaced = np.insert(spaced, [channels] * (-channels % LANES), 0, axis=1)
        self.layers = [layers[0]._replace(weight=spaced), *layers[1:]]
        shapes = [layer.weight.shape for layer in self.layers]
        self.sizes = np.array([(padded(inputs, pack), padded(rows)) for rows, inputs in shapes])
        inner, width = self.sizes.max(0)
        self.weights = aligned_zeros((len(layers), inner // pack, width * pack), dtype)
        self.terms = aligned_zeros((len(layers), 3, width), np.float32)
        for layer, weights, terms in zip(self.layers, self.weights, self.terms, strict=True):
            full, (rows, inputs) = np.zeros((width, inner), dtype), layer.weight.shape
            full[:rows, :inputs] = layer.weight
            weights[:] = full.reshape(width, -1, pack).swapaxes(0, 1).reshape(weights.shape)
            for row, term in ((_SCALE, layer.scale), (_BIAS, layer.bias), (_OFFSET, layer.offset)):
                terms[row, :rows] = np.ravel(term)
        self.mix = aligned_zeros((filters.shape[1], padded(channels)), np.float32)
        self.mix[:, :channels] = filters.T

    @cached_property
    def _transposed(self) -> "Network":
        layers = [Dense(layer.matrix.T) for layer in reversed(self.layers)]
        return Network(len(self.layers[-1].weight), layers, np.float32)

    def back(
        self, gradient: np.ndarray, places: np.ndarray | None = None, **how: Any
    ) -> np.ndarray:
        """From the gradient by the outputs to that by the first layer's inputs, given the gates."""
        return self._transposed(gradient, places, **how)

    @property
    def width(self) -> int:
        return int(self.sizes[-1, 1])

    def new_gates(self, sites: int) -> np.ndarray:
        """A bit for each hidden unit: all that the gradient needs of a rectified network."""
        return np.empty((sites, self.sizes[0, 1] // LANES), np.uint16)

    def __call__(
        self,
        source: np.ndarray,
        places: np.ndarray | None = None,
        *,
        near: np.ndarray = _HERE,
        extra: np.ndarray | None = None,
        add_to: np.ndarray | None = None,
        into: np.ndarray | None = None,
        at: np.ndarray | None = None,
        record: np.ndarray | None = None,
        replay: np.ndarray | None = None,
        keep: np.ndarray | None = None,
    ) -> np.ndarray:
        """Read `source` at `places + near`, and the rows of `extra`.

        The result, plus `add_to`, goes `into` an array `at` some places. That is `add_to` or else
        a new array, and its first rows, by default. Hidden units are rectified, and `record` takes
        which were open. With `replay`, those are open and no others. `keep` takes each layer's
        inputs, as (layers, sites, inputs).
        """
        places = in_order(len(source)) if places is None else places
        nothing = np.empty((0, 0), source.dtype)
        if into is None:
            into = np.empty((len(places), self.width), source.dtype) if add_to is None else add_to
        gates = replay if record is None else record
        _run(
            *(source, places, near, self.mix, nothing if extra is None else extra),
            *(self.weights, self.terms, self.sizes),
            *(_NO_GATES if gates is None else gates, int(replay is not None)),
            *(nothing if add_to is None else add_to, into),
            in_order(len(places)) if at is None else at,
            nothing.reshape(0, 0, 0) if keep is None else keep,
        )
        return into

    def unmix(
        self, gradient: np.ndarray, places: np.ndarray, near: np.ndarray, target: np.ndarray
    ) -> None:
        """Add the gradient by the mixed channels, a row a site, to that by the source."""
        _unmix(gradient, places, near, self.mix, target)
