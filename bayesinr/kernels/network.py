"""A small network, run at many positions of a grid: a depthwise filter, then dense layers.

A grid's activations are (places, channels), where a *place* is an index into the flattened grid.
One call evaluates a list of positions, each of which has a place. The filter, or *mix*, sums each
channel over a few *taps*: places at fixed offsets from the position's. One or two dense layers
follow, with a ReLU between them. A hidden unit's *gate* is one bit, which says whether its ReLU had
a slope.

A few positions at a time go through all of it, so that nothing leaves the first-level cache. In
int16 every stage is rounded and clamped, so that all machines agree. In float32 none is.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import (
    I32,
    LANES,
    AnyArray,
    Array,
    Index,
    Int,
    Lanes,
    Variable,
    aligned_zeros,
    current_builder,
    padded,
    scratch,
    steps,
    when,
)
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply
from bayesinr.kernels.rounding import Rounded

LIMIT = 2047  # The largest int16 activation. It leaves room for sums to be exact in float32.
_POSITIONS_AT_ONCE = 32  # Their activations fit in the first-level cache, beside the weights.
_LINE_BYTES = 64  # Of the cache.
_SCALE, _BIAS, _OFFSET = range(3)  # The rows of a layer's `terms`.
_NO_GATES = np.zeros((0, 0), np.uint16)
_CENTRE_TAP = np.zeros(1, np.int64)


class Dense(NamedTuple):
    """A dense layer, which computes `(weight @ x) * scale + bias`.

    `weight` is (outputs, inputs), and each other field is a number or has one for each output.
    `offset` is added after the rounding, and only by the last layer of an int16 network.
    """

    weight: np.ndarray
    bias: np.ndarray | float = 0.0
    scale: np.ndarray | float = 1.0
    offset: np.ndarray | float = 0.0

    @property
    def matrix(self) -> np.ndarray:
        """Return the weights with each output's scale multiplied in, as (outputs, inputs)."""
        return self.weight * np.reshape(self.scale, (-1, 1))


class _Parameters(NamedTuple):
    """A network as its kernel reads it. Channels and outputs are padded to whole vectors."""

    mix: AnyArray  # (taps, channels)
    weights: AnyArray  # (layers, inputs, outputs), with int16 rows interleaved for `multiply`.
    terms: AnyArray  # (layers, 3, outputs): each output's scale, bias and offset.
    sizes: AnyArray  # (layers, 2): each layer's inputs and outputs.


class _Inputs(NamedTuple):
    """What one call reads. `Network.__call__` explains the fields."""

    source: AnyArray
    places: AnyArray
    near: AnyArray
    extra: AnyArray


class _Outputs(NamedTuple):
    """Where one call's results go. `Network.__call__` explains the fields."""

    add_to: AnyArray
    into: AnyArray
    at: AnyArray
    keep: AnyArray


class Network:
    """A depthwise filter and one or two dense layers, laid out for the kernel that runs them."""

    def __init__(self, mix: np.ndarray | int, layers: Sequence[Dense], dtype: Any) -> None:
        """Pack the weights for activations of `dtype`, which is int16 or float32.

        `mix` is the filter, as (channels, taps), or the number of channels if there is no filter.
        The first layer's inputs are the filtered channels, and then any extra ones.
        """
        filters = np.ones((mix, 1)) if isinstance(mix, int) else mix
        self.channels = len(filters)
        self.mix = aligned_zeros((filters.shape[1], padded(self.channels)), np.float32)
        self.mix[:, : self.channels] = filters.T

        # The filtered channels are padded to whole vectors, and the padding gets weights of 0.
        first_weight = layers[0].weight
        if padding := -self.channels % LANES:
            first_weight = np.insert(first_weight, [self.channels] * padding, 0, axis=1)
        self.layers = [layers[0]._replace(weight=first_weight), *layers[1:]]

        self.sizes, self.weights, self.terms = _packed_layers(self.layers, dtype)
        self._parameters = _Parameters(self.mix, self.weights, self.terms, self.sizes)

    @property
    def width(self) -> int:
        """Return the number of outputs, padded to whole vectors."""
        return int(self.sizes[-1, 1])

    def new_gates(self, positions: int) -> np.ndarray:
        """Return room for the gates of so many positions, which `back` needs from a call."""
        return np.empty((positions, self.sizes[0, 1] // LANES), np.uint16)

    def __call__(
        self,
        source: np.ndarray,
        places: np.ndarray | None = None,
        *,
        near: np.ndarray = _CENTRE_TAP,
        extra: np.ndarray | None = None,
        add_to: np.ndarray | None = None,
        into: np.ndarray | None = None,
        at: np.ndarray | None = None,
        record: np.ndarray | None = None,
        replay: np.ndarray | None = None,
        keep: np.ndarray | None = None,
    ) -> np.ndarray:
        """Run the network at some places of a grid, and return the array that has its outputs.

        Args:
            source: The grid's activations, as (places, padded channels).
            places: Each position's place. By default, every row of `source` is a position.
            near: Each tap's offset from the position's place.
            extra: More inputs for the first layer, with a row for each position.
            add_to: An array like `into`, whose rows are added to the outputs.
            into: The array that takes the outputs. By default it is `add_to`, or else a new one.
            at: Each position's row of `into`. By default they are its first rows, in order.
            record: An array from `new_gates`, which takes the hidden units' gates.
            replay: Recorded gates, which take the ReLU's place: a unit passes if its gate is set.
            keep: An array that takes each layer's inputs, as (layers, positions, inputs).
        """
        if places is None:
            places = in_order(len(source))
        if at is None:
            at = in_order(len(places))
        if into is None:
            into = np.empty((len(places), self.width), source.dtype) if add_to is None else add_to
        gates = replay if record is None else record

        # The kernel takes an empty array for one that is absent.
        absent = np.empty((0, 0), source.dtype)
        inputs = _Inputs(source, places, near, absent if extra is None else extra)
        outputs = _Outputs(
            absent if add_to is None else add_to,
            into,
            at,
            absent.reshape(0, 0, 0) if keep is None else keep,
        )
        gates = _NO_GATES if gates is None else gates
        _run(self._parameters, inputs, outputs, gates, int(replay is not None))
        return into

    @cached_property
    def _transposed(self) -> "Network":
        """Return the float32 network that carries a gradient back through the dense layers."""
        layers = [Dense(layer.matrix.T) for layer in reversed(self.layers)]
        return Network(len(self.layers[-1].weight), layers, np.float32)

    def back(
        self, gradient: np.ndarray, places: np.ndarray | None = None, **options: Any
    ) -> np.ndarray:
        """Return the gradient by the first layer's inputs, from the gradient by the outputs.

        The options are those of a call. With a hidden layer, `replay` must be the recorded gates.
        """
        return self._transposed(gradient, places, **options)

    def unmix(
        self, gradient: np.ndarray, places: np.ndarray, near: np.ndarray, target: np.ndarray
    ) -> None:
        """Carry a gradient back through the filter, and add it to `target`.

        `gradient` is by the filtered channels, with a row for each position. `target` is the
        gradient by the source.
        """
        _unmix(gradient, places, near, self.mix, target)


def in_order(count: int) -> np.ndarray:
    """Return the places 0 to `count - 1`, in an array that is shared and must not be changed."""
    return _shared_range(1 << count.bit_length())[:count]


@cache
def _shared_range(count: int) -> np.ndarray:
    """Return the numbers below `count` as int32. Only powers of two are asked for."""
    return np.arange(count, dtype=np.int32)


def _packed_layers(
    layers: Sequence[Dense], dtype: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the layers as the `sizes`, `weights` and `terms` of `_Parameters`."""
    per_lane = 4 // np.dtype(dtype).itemsize  # Two int16 take the room of one float32.
    shapes = [layer.weight.shape for layer in layers]
    sizes = np.array([(padded(inputs, per_lane), padded(outputs)) for outputs, inputs in shapes])
    most_inputs, most_outputs = sizes.max(0)
    weights = aligned_zeros((len(layers), most_inputs // per_lane, most_outputs * per_lane), dtype)
    terms = aligned_zeros((len(layers), 3, most_outputs), np.float32)
    for number, layer in enumerate(layers):
        outputs, inputs = layer.weight.shape
        matrix = np.zeros((most_outputs, most_inputs), dtype)
        matrix[:outputs, :inputs] = layer.weight
        weights[number].view(np.uint32)[:] = matrix.view(np.uint32).T  # A lane's go together.
        terms[number, _SCALE, :outputs] = np.ravel(layer.scale)
        terms[number, _BIAS, :outputs] = np.ravel(layer.bias)
        terms[number, _OFFSET, :outputs] = np.ravel(layer.offset)
    return sizes, weights, terms


class _Group:
    """`ROW_MULTIPLE` positions of a batch, whose code is unrolled so that their work overlaps.

    Past the call's last position, a group repeats that one. It then stores the same result again.
    """

    def __init__(self, batch_start: Int, first_row: Int, position_count: Int) -> None:
        """Work out each member's row in the batch's scratch arrays, and its number in the call."""
        self.rows = [first_row + member for member in range(ROW_MULTIPLE)]
        self.positions = [(batch_start + row).at_most(position_count - 1) for row in self.rows]

    def __iter__(self) -> Iterator[tuple[Int, Int]]:
        """Yield each member's row and position."""
        return zip(self.rows, self.positions, strict=True)


class _Batch:
    """The steps of the kernel `_run`, on the few positions that it holds at once.

    Each method emits vector code for one group of those positions.
    """

    def __init__(self, parameters: _Parameters, element: Any, extra_channels: Int) -> None:
        """Make room on the stack for a layer's inputs, of LLVM type `element`, and its sums."""
        self.mix, self.weights, self.terms, self.sizes = parameters
        self.channels = self.mix.shape[1]
        self.last_layer = self.sizes.shape[0] - 1
        most_outputs = self.terms.shape[2]
        columns = self.channels + extra_channels + most_outputs
        self.activations = scratch(_POSITIONS_AT_ONCE, columns, element)
        self.sums = scratch(_POSITIONS_AT_ONCE, most_outputs)

    def gather(self, inputs: _Inputs, group: _Group) -> None:
        """Set the rows to the first layer's inputs: the filtered channels, then the extra ones."""
        places = [inputs.places.integer(position) for position in group.positions]
        taps = self.mix.shape[0]
        with when(taps < 2):  # A lone tap has the weight 1.
            for column in steps(self.channels, LANES):
                for row, place in zip(group.rows, places, strict=True):
                    _copy(inputs.source, (place, column), self.activations, (row, column))
        with when(taps > 1):
            for column in steps(self.channels, LANES):
                self._filter(inputs, group, places, column)
        for column in steps(inputs.extra.shape[1], LANES):
            for row, position in group:
                target = (row, self.channels + column)
                _copy(inputs.extra, (position, column), self.activations, target)

    def prefetch(self, inputs: _Inputs, group: _Group) -> None:
        """Start to fetch the next batch's rows of the source, while this batch is multiplied.

        Only the last tap is fetched, since the others have been read before. The rows between the
        group's are fetched too, unless they are many, as a checkerboard leaves out every other.
        """
        source = inputs.source.flat()
        width = inputs.source.shape[1]
        last_position = inputs.places.shape[0] - 1
        last_tap = inputs.near.integer(inputs.near.shape[0] - 1)
        first, last = (
            inputs.places.integer((position + _POSITIONS_AT_ONCE).at_most(last_position)) + last_tap
            for position in (group.positions[0], group.positions[-1])
        )
        stop = (last + 2).at_most(first + 2 * ROW_MULTIPLE).at_most(inputs.source.shape[0])
        element_bytes = 2 if source.is_integer else 4
        for element in steps(stop * width, _LINE_BYTES // element_bytes, first * width):
            _prefetch(source, element)

    def _filter(self, inputs: _Inputs, group: _Group, places: list[Int], column: Int) -> None:
        """Set sixteen columns of the rows to the filter's sums around their `places`."""
        totals = [Variable(Lanes(0).value) for _ in places]
        source = inputs.source.flat()
        width = inputs.source.shape[1]
        for tap in steps(self.mix.shape[0]):
            weight = self.mix[tap, column]
            offset = inputs.near.integer(tap) * width + column
            for total, place in zip(totals, places, strict=True):
                value = source[place * width + offset]
                total.value = value.times_plus(weight, Lanes(total)).value
        for row, total in zip(group.rows, totals, strict=True):
            if self.activations.is_integer:
                Rounded.of(Lanes(total)).store(self.activations, (row, column), -LIMIT, LIMIT)
            else:
                self.activations[row, column] = Lanes(total)

    def _outputs(self, layer: Int, group: _Group, column: Int) -> list[Lanes]:
        """Return sixteen of each row's sums, times the layer's scales and plus its biases."""
        scale = self.terms[layer, _SCALE, column]
        bias = self.terms[layer, _BIAS, column]
        return [self.sums[row, column].times_plus(scale, bias) for row in group.rows]

    def rectify(self, layer: Int, group: _Group) -> None:
        """Set the rows to the ReLU of a hidden layer's outputs."""
        for column in steps(self.sizes.integer(layer, 1), LANES):
            for row, value in zip(group.rows, self._outputs(layer, group, column), strict=True):
                if self.activations.is_integer:
                    Rounded.of(value).store(self.activations, (row, column), 0, LIMIT)
                else:
                    self.activations[row, column] = (value > 0).choose(value, 0)

    def record(self, layer: Int, group: _Group, gates: Array) -> None:
        """Set the gates of the hidden units that `rectify` has left with a slope."""
        for column in steps(self.sizes.integer(layer, 1), LANES):
            for row, position in group:
                value = self.activations[row, column]
                if self.activations.is_integer:
                    value *= Lanes(LIMIT) - value
                gates[position, column // LANES] = value > 0

    def replay(self, layer: Int, group: _Group, gates: Array) -> None:
        """Set the rows to those of a hidden layer's outputs whose gates are set, or else to 0."""
        for column in steps(self.sizes.integer(layer, 1), LANES):
            values = self._outputs(layer, group, column)
            for (row, position), value in zip(group, values, strict=True):
                is_open = gates.mask(position, column // LANES)
                self.activations[row, column] = is_open.choose(value, 0)

    def deliver(self, outputs: _Outputs, group: _Group, *, adds: bool) -> None:
        """Store the last layer's outputs, plus their rows of `add_to` if it `adds`."""
        places = [outputs.at.integer(position) for position in group.positions]
        for column in steps(self.sizes.integer(self.last_layer, 1), LANES):
            results: list[Any] = self._outputs(self.last_layer, group, column)
            if outputs.into.is_integer:
                offset = self.terms[self.last_layer, _OFFSET, column]
                results = [Rounded.of(result) + offset for result in results]
            if adds:  # All are read before any is stored, so a repeated position is added once.
                for member, place in enumerate(places):
                    results[member] += outputs.add_to[place, column]
            for result, place in zip(results, places, strict=True):
                if outputs.into.is_integer:
                    result.store(outputs.into, (place, column), -LIMIT, LIMIT)
                else:
                    outputs.into[place, column] = result


def _copy(source: Array, source_index: Index, target: Array, target_index: Index) -> None:
    """Emit a copy of sixteen elements. They are converted only if the arrays' types differ."""
    if source.element == target.element:
        vector = ir.VectorType(source.element, LANES)
        target.write(target_index, source.read(source_index, vector, LANES), LANES)
    else:
        target[target_index] = source[source_index]


def _prefetch(array: Array, index: Index) -> None:
    """Emit a hint that the cache line of an element will soon be read."""
    builder = current_builder()
    pointer = array.pointer(index, ir.IntType(8))
    signature = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=signature)
    # The numbers say that it will be read, that every cache is to keep it, and that it is data.
    builder.call(function, [pointer, I32(0), I32(3), I32(1)])


@vector_kernel
def _run(
    parameters: _Parameters, inputs: _Inputs, outputs: _Outputs, gates: Array, replays: Int
) -> None:
    """Run a network at every position. It reads `gates` if `replays` is 1, or else sets them."""
    batch = _Batch(parameters, inputs.source.element, inputs.extra.shape[1])
    positions = inputs.places.shape[0]
    for start in steps(positions, _POSITIONS_AT_ONCE):
        rows = (positions - start).at_most(_POSITIONS_AT_ONCE)
        group_rows = (rows + (ROW_MULTIPLE - 1)) & -ROW_MULTIPLE  # With the repeated positions.
        for group in _groups(start, rows, positions):
            batch.gather(inputs, group)
            batch.prefetch(inputs, group)
        for layer in steps(parameters.sizes.shape[0]):
            layer_inputs = parameters.sizes.integer(layer, 0)
            layer_outputs = parameters.sizes.integer(layer, 1)
            with when(outputs.keep.shape[0] > 0):
                for row in steps(rows):
                    for column in steps(layer_inputs, LANES):
                        outputs.keep[layer, start + row, column] = batch.activations[row, column]
            weights = parameters.weights.part(layer)
            multiply(
                batch.activations, weights, batch.sums, group_rows, layer_inputs, layer_outputs
            )
            with when(layer < batch.last_layer):
                for group in _groups(start, rows, positions):
                    with when(replays > 0):
                        batch.replay(layer, group, gates)
                    with when(replays < 1):
                        batch.rectify(layer, group)
                        with when(gates.shape[0] > 0):
                            batch.record(layer, group, gates)
        for group in _groups(start, rows, positions):
            with when(outputs.add_to.shape[0] > 0):
                batch.deliver(outputs, group, adds=True)
            with when(outputs.add_to.shape[0] < 1):
                batch.deliver(outputs, group, adds=False)


def _groups(start: Int, rows: Int, position_count: Int) -> Iterator[_Group]:
    """Emit a loop over the groups of a batch, which has `rows` positions from `start`."""
    for first_row in steps(rows, ROW_MULTIPLE):
        yield _Group(start, first_row, position_count)


@vector_kernel
def _unmix(gradient: Array, places: Array, near: Array, mix: Array, target: Array) -> None:
    """Add each position's gradient, times each tap's weights, to `target` at that tap's place."""
    width = target.shape[1]
    for position in steps(places.shape[0]):
        # The last tap's row and the one before it are the first to reach new memory.
        ahead = places.integer((position + _POSITIONS_AT_ONCE).at_most(places.shape[0] - 1))
        newest = ahead + near.integer(near.shape[0] - 1)
        for element in steps((newest + 1) * width, LANES, (newest - 1) * width):
            _prefetch(target.flat(), element)
        for tap in steps(mix.shape[0]):
            place = places.integer(position) + near.integer(tap)
            for column in steps(mix.shape[1], LANES):
                share = gradient[position, column]
                target[place, column] = share.times_plus(mix[tap, column], target[place, column])
