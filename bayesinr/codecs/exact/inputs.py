"""The inputs of the `exact` network: what it reads around each sample of a plane.

Differences between neighbours are divided by their local size, so one prior serves every bit depth.
`layout` lists the neighbours, and defines planes, references, residuals, wavefronts and a sample's
statistics. A *step* is the distance between the values that can be coded: `2 * bound + 1`.

The functions that take or return `Lanes` emit vector code, for sixteen samples at a time. Every
operation and its order is part of the format.
"""

from collections.abc import Iterable
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.exact.layout import (
    ABOVE,
    AT_CANDIDATES,
    BASE,
    EQUAL_PAIRS,
    FAR_RESIDUALS,
    HERE,
    INPUT_LIMIT,
    INPUTS_BY_REFERENCES,
    LEFT,
    MARGIN,
    NEAR_RESIDUALS,
    PLANE_PAIRS,
    REFERENCE_PAIRS,
    REFERENCE_RESIDUALS,
    REFERENCES,
    SIZE,
    SLOPE,
    SPREAD,
    TOP,
    ReferenceUse,
    Tap,
)
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, Lanes, steps, when

VALUES, RESIDUALS = range(2)  # The two rows of a plane's memory.
# The local size of the differences is found from this many of the nearest ones.
_SIZED_DIFFERENCES = 9
_SIZED_REFERENCE_DIFFERENCES = 4
# These are added to the local sizes, in steps, so that a flat region is not divided by 0.
_LEAST_SIZE = 0.5
_LEAST_SPREAD = 0.125


class Plane:
    """One plane's values and residuals, held sheared so that a wavefront's samples are adjacent.

    Attributes:
        memory: The values and the residuals, as two flat rows. A *place* is an index into those.
        pitch: The distance in places from one wavefront to the next.
        padded: A view of `memory` as (2, rows, columns), with a margin on every side.
    """

    def __init__(self, height: int, width: int) -> None:
        """Make a plane of zeros."""
        rows = height + 2 * MARGIN
        columns = width + 2 * MARGIN
        self.pitch = min(rows, -(-columns // SLOPE))
        places = (columns + SLOPE * rows) * self.pitch + rows + LANES
        self.memory = np.zeros((2, places), np.float32)
        row_bytes = (SLOPE * self.pitch + 1) * self.memory.itemsize
        column_bytes = self.pitch * self.memory.itemsize
        strides = (self.memory.strides[0], row_bytes, column_bytes)
        self.padded = np.lib.stride_tricks.as_strided(self.memory, (2, rows, columns), strides)

    @property
    def values(self) -> np.ndarray:
        """Return a view of the values without their margin, as (height, width)."""
        return self.padded[VALUES, MARGIN:-MARGIN, MARGIN:-MARGIN]

    def repeat_edges(self) -> None:
        """Fill a finished plane's margin with the nearest values, for later planes to read."""
        columns = self.padded[VALUES, MARGIN:-MARGIN].T
        rows = self.padded[VALUES]
        for lines in (columns, rows):
            lines[:MARGIN] = lines[MARGIN]
            lines[-MARGIN:] = lines[-MARGIN - 1]


class Planes(NamedTuple):
    """The memory of the plane that is being coded, and of its references, for a kernel."""

    current: AnyArray
    references: tuple[AnyArray, ...]  # There are always three, but those past the count are unused.
    reference_count: Any
    pitch: Any


class Run(NamedTuple):
    """Some samples in a row along one wavefront. Each is one down and `SLOPE` left of the last."""

    length: Any
    row: Any  # This and the next two say where the first sample is.
    column: Any
    place: Any
    slot: Any  # The first sample's number in its batch.


class _Neighbourhood:
    """A reader of one plane, around sixteen samples of a wavefront."""

    def __init__(self, memory: Array, place: Int, pitch: Int) -> None:
        """Centre it on the samples from `place` on."""
        self._memory = memory
        self._place = place
        self._pitch = pitch

    def _place_of(self, tap: Tap) -> Int:
        """Return the place of the first sample's neighbour."""
        down, right = tap
        return self._place + self._pitch * (right + SLOPE * down) + down

    def value(self, tap: Tap) -> Lanes:
        """Return the value of each sample's neighbour."""
        return self._memory[VALUES, self._place_of(tap)]

    def residual(self, tap: Tap) -> Lanes:
        """Return the residual of each sample's neighbour."""
        return self._memory[RESIDUALS, self._place_of(tap)]

    def base(self) -> Lanes:
        """Return the mean of the values to the left and above."""
        return (self.value(LEFT) + self.value(ABOVE)) * 0.5

    def differences(self, pairs: Iterable[tuple[Tap, Tap]]) -> list[Lanes]:
        """Return, for each pair of neighbours, the first one's value less the second's."""
        return [self.value(first) - self.value(second) for first, second in pairs]


class _Scales(NamedTuple):
    """The statistics of the current plane that its references' inputs are measured against."""

    base: Lanes
    size: Lanes
    spread: Lanes


@vector_part
def set_inputs(
    run: Run, planes: Planes, step: Lanes, top: Lanes, inputs: Array, statistics: Array
) -> None:
    """Set a run's columns of `inputs`, and all but the `VALUE` in its columns of `statistics`."""

    def store_inputs(rows: list[Lanes], first_row: int, slot: Int) -> None:
        """Clamp some inputs of the sixteen samples from `slot`, and store them."""
        for row, values in enumerate(rows, first_row):
            inputs[row, slot] = values.clamp(-INPUT_LIMIT, INPUT_LIMIT)

    for sample in steps(run.length, LANES):
        slot = run.slot + sample
        place = run.place + sample
        current = _Neighbourhood(planes.current, place, planes.pitch)
        references = [_Neighbourhood(memory, place, planes.pitch) for memory in planes.references]

        rows, scales = _plane_inputs(current, step)
        store_inputs([*rows, _parities(run.column), _parities(run.row)], 0, slot)
        for number, reference in enumerate(references):
            with when(planes.reference_count > number):
                rows = _reference_inputs(reference, REFERENCES[number], step, scales)
                store_inputs(rows, INPUTS_BY_REFERENCES[number], slot)

        candidates = _candidates(current, references, planes.reference_count)
        for row, candidate in enumerate(candidates, AT_CANDIDATES):
            statistics[row, slot] = candidate.clamp(0, top)
        statistics[BASE, slot] = scales.base
        statistics[SIZE, slot] = scales.size
        statistics[SPREAD, slot] = scales.spread
        statistics[TOP, slot] = top


def _plane_inputs(plane: _Neighbourhood, step: Lanes) -> tuple[list[Lanes], _Scales]:
    """Return the inputs that come from the current plane's neighbours, and its local scales."""
    base = plane.base()
    differences = plane.differences(PLANE_PAIRS)
    size = _sum_of_magnitudes(differences[:_SIZED_DIFFERENCES]) * 0.125 + step * _LEAST_SIZE

    residuals = [plane.residual(tap) for tap in NEAR_RESIDUALS]
    least = step * _LEAST_SPREAD
    near = _sum_of_magnitudes(residuals[:2])
    middle = _sum_of_magnitudes(residuals[2:])
    far = _sum_of_magnitudes(plane.residual(tap) for tap in FAR_RESIDUALS)
    # This is a weighted mean of the fourteen residuals, in which the nearer ones weigh more.
    spread = near * 0.125 + middle * 0.09375 + far * 0.046875 + least

    per_size = Lanes(1) / size
    per_spread = Lanes(1) / spread
    inputs = [difference * per_size for difference in differences]
    inputs += [residual * per_spread for residual in residuals]
    inputs += [_is_zero(difference) for difference in plane.differences(EQUAL_PAIRS)]
    inputs += [
        _log(size * per_spread),
        _log(spread / step),
        _log((near * 0.5 + least) * per_spread),
        _log((far * 0.125 + least) * per_spread),
        _log((base + step) * per_size * 0.125),
        Lanes(1),  # It gives the first layer its biases.
    ]
    return inputs, _Scales(base, size, spread)


def _reference_inputs(
    reference: _Neighbourhood, use: ReferenceUse, step: Lanes, current: _Scales
) -> list[Lanes]:
    """Return the inputs that come from one reference."""
    here = reference.value(HERE)
    base = reference.base()
    differences = [here - base, *reference.differences(REFERENCE_PAIRS[: use.pairs])]
    residuals = [reference.residual(tap) for tap in REFERENCE_RESIDUALS]
    nearest = differences[:_SIZED_REFERENCE_DIFFERENCES]
    size = _sum_of_magnitudes(nearest) * 0.25 + step * _LEAST_SIZE
    spread = _sum_of_magnitudes(residuals) * 0.1875 + step * _LEAST_SPREAD

    # The current plane's scales are the unit, unless the reference's are far larger.
    per_size = Lanes(1) / _larger(current.size, size * 0.375)
    per_spread = Lanes(1) / _larger(current.spread, spread * 0.5)
    base_gap = base - current.base
    inputs = [difference * per_size for difference in differences]
    inputs += [residual * per_spread for residual in residuals[: use.residuals]]
    inputs += [
        _log(size / current.size),
        _log(spread / current.spread),
        base_gap / (abs(base_gap) * 0.25 + current.size),
        _is_zero(here - reference.value(LEFT)),
        _is_zero(here - reference.value(ABOVE)),
    ]
    return inputs


def _candidates(
    current: _Neighbourhood, references: list[_Neighbourhood], reference_count: Int
) -> list[Lanes]:
    """Return the six values that a sample is likely to repeat exactly.

    Where the plane lacks a reference that one of them needs, a neighbour stands in.
    """
    first, second, _ = references
    has_first = Lanes.of(reference_count) > 0
    has_second = Lanes.of(reference_count) > 1
    left = current.value(LEFT)
    above = current.value(ABOVE)
    return [
        left,
        above,
        has_first.choose(first.value(HERE), current.value((-1, 1))),
        has_second.choose(second.value(HERE), left + above - current.value((-1, -1))),
        has_first.choose(first.value(HERE) + left - first.value(LEFT), current.value((0, -2))),
        has_first.choose(first.value(HERE) + above - first.value(ABOVE), current.value((-2, 0))),
    ]


def _parities(first: Int) -> Lanes:
    """Return -0.5 where a coordinate is even and 0.5 where it is odd, given the first sample's.

    Both the row and the column change their parity from each sample of a wavefront to the next.
    """
    half = (Lanes.of(first & 1) + Lanes.counting()) * 0.5
    return abs(half - half.round()) * 2 - 0.5


def _sum_of_magnitudes(terms: Iterable[Lanes]) -> Lanes:
    """Return the sum of the terms' absolute values, added in order."""
    return reduce(add, map(abs, terms))


def _log(x: Lanes) -> Lanes:
    """Return about `log(x) / 2` for x near 1, from square roots, which all machines round alike."""
    return (x.root().root().root() - 1) * 4


def _is_zero(x: Lanes) -> Lanes:
    """Return 1 where a whole number is 0, and 0 elsewhere."""
    return (abs(x) < 0.5).choose(1, 0)


def _larger(a: Lanes, b: Lanes) -> Lanes:
    """Return the larger of the two in each lane."""
    return (a > b).choose(a, b)
