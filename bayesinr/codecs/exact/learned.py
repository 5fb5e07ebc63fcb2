"""Coding a stack's planes by the network, which learns from each sample, on both sides alike."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.exact.inputs import Plane, set_inputs
from bayesinr.codecs.exact.layout import (
    FACTS,
    GENERAL,
    INPUTS,
    INPUTS_BY_REFERENCES,
    MARGIN,
    OUTPUTS,
    SLOPE,
    VALUE,
    Stack,
)
from bayesinr.codecs.exact.mixture import (
    code_sample,
    mean_of,
    set_gradient,
    set_mixture,
    to_lattice,
)
from bayesinr.codecs.exact.network import Learner, forward, learn, unit_limits
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.kernels.compiling import kernel, part
from bayesinr.kernels.lanes import LANES, aligned_zeros

_BATCH = 128  # The network learns once it has coded this many sites, and a run has no more.
_ROOM = 2 * _BATCH + LANES
_WARM_STEPS = 16
_MOST_SYMBOLS = 7  # For one sample.
_OWN_LEARNERS = 4  # Up to this many channels each have one.
_RESIDUAL_GRID = 256


class _Pace(NamedTuple):
    """Of learning as it codes. It is part of the format."""

    rate: float = 0.0007
    first_rate: float = 0.001  # It is added, and falls to half in `half_life` steps.
    half_life: int = 200
    # After this many batches, it learns from one in `stride`. From all, files would be 1 to 2%
    # smaller and take a quarter longer.
    eager_batches: int = 64
    stride: int = 2


_PACE = _Pace()


class Record(NamedTuple):
    """Of a plane's sites, for fitting a prior."""

    network: int
    inputs: np.ndarray  # (sites, INPUTS)
    facts: np.ndarray  # (sites, FACTS)


@part
def _set_value(
    own: np.ndarray, place: int, pitch: int, row: int, column: int, width: int, value: int
) -> None:
    """Also in the margins that later sites read."""
    own[0, place], down = value, SLOPE * pitch + 1
    if row == 0 or column == 0 or column == width - 1:
        for near in range(1, MARGIN + 1):
            if column == 0:
                own[0, place - near * pitch] = own[0, place + down - near * pitch] = value
            if column == width - 1:
                own[0, place + near * pitch] = value
            if row == 0:
                for right in range(-MARGIN * (column == 0), MARGIN + 1):
                    own[0, place - near * down + right * pitch] = value


@kernel
def _code_plane(
    registers: np.ndarray,
    data: np.ndarray,
    given: np.ndarray,
    top: int,
    bound: int,
    pitch: int,
    references: int,
    width: int,
    planes: tuple[np.ndarray, ...],
    learner: tuple[np.ndarray, ...],
    room: tuple[np.ndarray, ...],
    record: tuple[np.ndarray, ...],
    pace: _Pace,
) -> None:
    """`width` is that of the inputs. With room in `record`, it neither codes nor learns."""
    own, first_plane, second_plane, third_plane = planes
    layer_0, layer_1, layer_2, transposed_1, transposed_2, steps = learner
    inputs, facts, first, second, outputs, powers, mixtures = room[:7]
    by_first, by_second, by_outputs, limits, counts, totals, spare = room[7:]
    (rows, columns), step, filled, recorded = given.shape, 2 * bound + 1, 0, 0
    for wave in range(columns + SLOPE * (rows - 1)):
        end = min(wave // SLOPE + 1, rows)
        for row in range(max((wave - columns) // SLOPE + 1, 0), end, _BATCH):
            sites, column = min(end - row, _BATCH), wave - SLOPE * row
            place = (wave + (SLOPE + 1) * MARGIN) * pitch + row + MARGIN
            set_inputs(
                filled,
                sites,
                place,
                pitch,
                row,
                column,
                float(step),
                float(top),
                references,
                own,
                first_plane,
                second_plane,
                third_plane,
                inputs,
                facts,
            )
            forward(
                filled,
                sites,
                width,
                inputs,
                first,
                second,
                outputs,
                powers,
                layer_0,
                layer_1,
                layer_2,
                limits,
            )
            for number in range(sites):
                site, y, x = filled + number, row + number, column - SLOPE * number
                mean = mean_of(outputs, powers, facts, site, top)
                centre = middle = int(mean + 0.5)
                index: Any = np.int64(given[y, x])
                if bound:
                    middle = to_lattice(facts, site, centre, top, bound)
                    index = middle + (index - centre + bound) // step
                if not len(record[0]):
                    set_mixture(outputs, powers, facts, site, middle, mixtures)
                    index = code_sample(
                        registers, data, mixtures, facts, site, index, counts, totals
                    )
                facts[VALUE, site] = index
                value = min(max(centre + (index - middle) * step, 0), top)
                _set_value(own, place + number, pitch, y, x, columns, value)
                own[1, place + number] = value - int(mean * _RESIDUAL_GRID) / _RESIDUAL_GRID
            filled += sites
            if len(record[0]):
                for site in range(filled):
                    for number in range(width):
                        record[0][recorded + site, number] = inputs[number, site]
                    for number in range(FACTS):
                        record[1][recorded + site, number] = facts[number, site]
                filled, recorded = 0, recorded + filled
            elif filled >= _BATCH:
                steps[1], sites, filled = steps[1] + 1, filled, 0
                if steps[1] > pace.eager_batches and steps[1] % pace.stride:
                    continue
                for site in range(sites):
                    set_gradient(mixtures, facts, site, spare, by_outputs)
                steps[0] += 1
                rate = pace.rate + pace.first_rate * pace.half_life / (pace.half_life + steps[0])
                rate *= min(steps[0] / _WARM_STEPS, 1)
                learn(
                    sites,
                    width,
                    rate,
                    inputs,
                    first,
                    second,
                    by_outputs,
                    by_first,
                    by_second,
                    layer_0,
                    layer_1,
                    layer_2,
                    transposed_1,
                    transposed_2,
                    limits,
                )


def _room(first: int, second: int) -> tuple[np.ndarray, ...]:
    shapes = [(INPUTS, _ROOM), (FACTS, _ROOM)]
    shapes += [
        (_ROOM, x) for x in (first, second, OUTPUTS, OUTPUTS, OUTPUTS, first, second, OUTPUTS)
    ]
    small = np.zeros(LANES, np.int32), np.zeros(LANES + 1, np.int64), np.zeros(OUTPUTS)
    return *(aligned_zeros(x, np.float32) for x in shapes), unit_limits(max(first, second)), *small


def _references(plane: int, cycle: int, is_pixels: bool) -> list[int]:
    """The planes that it reads, where each `cycle` of them are the channels of one moment.

    The likest comes first: of a pixel's colours the one before, and else its own last moment.
    """
    if cycle == 1 or plane < cycle:
        steps = [1, 2, 3]
    elif plane % cycle:
        steps = [1, cycle, cycle + 1] if is_pixels else [cycle, 1, cycle + 1]
    else:
        steps = [cycle, 2 * cycle]
    return [plane - x for x in steps if x <= plane]


def _walk(
    coder: RangeCoder,
    samples: np.ndarray,
    stack: Stack,
    layers: Sequence[np.ndarray],
    records: bool,
) -> Iterator[Record]:
    slices, height, width, channels = samples.shape
    order = [1, 0, *range(2, channels)] if stack.is_colour else range(channels)
    cycle, room = channels * stack.period, _room(*layers[1].shape[1:])
    learners, planes = dict[tuple[int, int], Learner](), dict[int, Plane]()
    for number in range(slices * channels):
        given, channel = samples[number // channels, :, :, order[number % channels]], number % cycle
        network = channel if stack.is_colour and channel < GENERAL and number < cycle else GENERAL
        if (key := (network, channel * (cycle <= _OWN_LEARNERS))) not in learners:
            learners[key] = Learner([x[network] for x in layers])
        learner, before = (
            learners[key],
            [planes[n] for n in _references(number, cycle, channels > 1)],
        )
        own = planes[number] = Plane(height, width)
        own.padded[0, : MARGIN + 1, : 2 * MARGIN + 1] = (
            before[0].values[0, 0] if before else stack.top // 2
        )
        record = tuple(np.zeros((given.size * records, x), np.float32) for x in (INPUTS, FACTS))
        coder.reserve(0 if records else _MOST_SYMBOLS * given.size)
        _code_plane(
            coder.registers,
            coder.data,
            given.astype(np.int32, "C"),
            stack.top,
            stack.bound,
            own.pitch,
            len(before),
            INPUTS_BY_REFERENCES[len(before)],
            tuple(x.memory for x in (own, *before, own, own, own)[:4]),
            (*learner.layers, *learner.transposed, learner.steps),
            room,
            record,
            _PACE,
        )
        coder.check()
        own.repeat_edges()
        given[:] = own.values
        planes.pop(number - max(2 * cycle, 3), None)
        yield Record(network, *record)


def code_planes(
    coder: RangeCoder, samples: np.ndarray, stack: Stack, layers: Sequence[np.ndarray]
) -> None:
    """Write (slices, height, width, channels), or read into them.

    Either way they end as the decoder has them: each within the bound of what it was.
    """
    for _ in _walk(coder, samples, stack, layers, records=False):
        pass


def recorded(samples: np.ndarray, stack: Stack, layers: Sequence[np.ndarray]) -> list[Record]:
    """What the network reads of each plane, before it has learned from any."""
    return [*_walk(RangeCoder(), samples.copy(), stack, layers, records=True)]
