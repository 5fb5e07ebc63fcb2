"""What the network reads around each site. One prior serves every depth, since differences are
divided by their local size.

A plane is held sheared, so that a wavefront's sites lie side by side, sixteen to a vector.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from operator import add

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
    OWN_PAIRS,
    OWN_RESIDUALS,
    REFERENCE_PAIRS,
    REFERENCE_RESIDUALS,
    REFERENCES,
    SIZE,
    SLOPE,
    SPREAD,
    TOP,
    Tap,
)
from bayesinr.kernels.compiling import vector_part
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, steps, when

_NEAR_PAIRS, _SIZED_PAIRS = 3, 9
_LEAST_SIZE, _LEAST_RESIDUAL = 0.5, 0.125  # In steps of the lattice.

Reader = Callable[[Tap], Lanes]


class Plane:
    """`memory` is its values, and then the residuals of their predictions, each with a margin."""

    def __init__(self, height: int, width: int) -> None:
        rows, columns = height + 2 * MARGIN, width + 2 * MARGIN
        self.pitch = min(rows, -(-columns // SLOPE))  # From one wavefront to the next.
        self.memory = np.zeros(
            (2, (columns + SLOPE * rows) * self.pitch + rows + LANES), np.float32
        )
        strides = (self.memory.strides[0], 4 * (SLOPE * self.pitch + 1), 4 * self.pitch)
        self.padded = np.lib.stride_tricks.as_strided(self.memory, (2, rows, columns), strides)

    @property
    def values(self) -> np.ndarray:
        return self.padded[0, MARGIN:-MARGIN, MARGIN:-MARGIN]

    def repeat_edges(self) -> None:
        """Once it is whole, so that later planes can read all round a site."""
        for own in (self.padded[0, MARGIN:-MARGIN].T, self.padded[0]):
            own[:MARGIN], own[-MARGIN:] = own[MARGIN], own[-MARGIN - 1]


def _sum_of_sizes(terms: Iterable[Lanes]) -> Lanes:
    return reduce(add, map(abs, terms))


def _log(x: Lanes) -> Lanes:
    """Near `log(x) / 2` around 1, from roots, which all machines round alike."""
    return (x.root().root().root() - 1) * 4


def _is_zero(x: Lanes) -> Lanes:
    return (abs(x) < 0.5).choose(1, 0)


def _larger(a: Lanes, b: Lanes) -> Lanes:
    return (a > b).choose(a, b)


def _own_inputs(
    value: Reader, residual: Reader, step: Lanes
) -> tuple[list[Lanes], Lanes, Lanes, Lanes]:
    """Also the base, the size of the differences, and that of the residuals."""
    base, gaps = (value(LEFT) + value(ABOVE)) * 0.5, [value(a) - value(b) for a, b in OWN_PAIRS]
    residuals, least = [*map(residual, OWN_RESIDUALS)], step * _LEAST_RESIDUAL
    size = _sum_of_sizes(gaps[:_SIZED_PAIRS]) * 0.125 + step * _LEAST_SIZE
    near, middle = _sum_of_sizes(residuals[:2]), _sum_of_sizes(residuals[2:])
    far = _sum_of_sizes(map(residual, FAR_RESIDUALS))
    spread = near * 0.125 + middle * 0.09375 + far * 0.046875 + least
    per_size, per_spread = Lanes(1) / size, Lanes(1) / spread
    sizes = [size * per_spread, spread / step, (near * 0.5 + least) * per_spread]
    sizes += [(far * 0.125 + least) * per_spread]
    inputs = [x * per_size for x in gaps] + [x * per_spread for x in residuals]
    inputs += [_is_zero(value(a) - value(b)) for a, b in EQUAL_PAIRS]
    inputs += [*map(_log, sizes), _log((base + step) * per_size * 0.125), Lanes(1)]
    return inputs, base, size, spread


def _reference_inputs(
    value: Reader,
    residual: Reader,
    counts: tuple[int, int],
    step: Lanes,
    base: Lanes,
    size: Lanes,
    spread: Lanes,
) -> list[Lanes]:
    here, own_base = value(HERE), (value(LEFT) + value(ABOVE)) * 0.5
    gaps = [here - own_base, *(value(a) - value(b) for a, b in REFERENCE_PAIRS[: counts[0]])]
    residuals = [*map(residual, REFERENCE_RESIDUALS)]
    own_size = _sum_of_sizes(gaps[: 1 + _NEAR_PAIRS]) * 0.25 + step * _LEAST_SIZE
    own_spread = _sum_of_sizes(residuals) * 0.1875 + step * _LEAST_RESIDUAL
    per_size = Lanes(1) / _larger(size, own_size * 0.375)
    per_spread = Lanes(1) / _larger(spread, own_spread * 0.5)
    level = (own_base - base) / (abs(own_base - base) * 0.25 + size)
    inputs = [x * per_size for x in gaps] + [x * per_spread for x in residuals[: counts[1]]]
    inputs += [_log(own_size / size), _log(own_spread / spread), level]
    return inputs + [_is_zero(here - value(tap)) for tap in (LEFT, ABOVE)]


@vector_part
def set_inputs(
    start: Int,
    sites: Int,
    place: Int,
    pitch: Int,
    row: Int,
    column: Int,
    step: Lanes,
    top: Lanes,
    references: Int,
    own: Array,
    first: Array,
    second: Array,
    third: Array,
    inputs: Array,
    facts: Array,
) -> None:
    """For sites of a wavefront, the first of which is at `place`, `row` and `column`.

    Each gets a column of `inputs` and of `facts`, from `start`.
    """
    for site in steps(sites, LANES):

        def reader(plane: Array, kind: int, at: Int = place + site) -> Reader:
            return lambda tap: plane[kind, at + pitch * (tap[1] + SLOPE * tap[0]) + tap[0]]

        def put(rows: list[Lanes], first_row: int, at: Int = start + site) -> None:
            for number, x in enumerate(rows, first_row):
                inputs[number, at] = x.clamp(-INPUT_LIMIT, INPUT_LIMIT)

        value = reader(own, 0)
        rows, base, size, spread = _own_inputs(value, reader(own, 1), step)
        for coordinate in (column, row):  # Both change parity from each site to the next.
            half = (Lanes.of(coordinate & 1) + Lanes.counting()) * 0.5
            rows.append(abs(half - half.round()) * 2 - 0.5)
        put(rows, 0)
        for number, plane in enumerate((first, second, third)):
            with when(references > number):
                readers = reader(plane, 0), reader(plane, 1)
                rows = _reference_inputs(*readers, REFERENCES[number], step, base, size, spread)
                put(rows, INPUTS_BY_REFERENCES[number])
        left, above, corner, before = value(LEFT), value(ABOVE), value((-1, -1)), reader(first, 0)
        has_first, has_second = (Lanes.of(references) > n for n in (0, 1))
        candidates = [
            left,
            above,
            has_first.choose(before(HERE), value((-1, 1))),
            has_second.choose(reader(second, 0)(HERE), left + above - corner),
            has_first.choose(before(HERE) + left - before(LEFT), value((0, -2))),
            has_first.choose(before(HERE) + above - before(ABOVE), value((-2, 0))),
        ]
        for number, x in enumerate(candidates, AT_CANDIDATES):
            facts[number, start + site] = x.clamp(0, top)
        for number, x in ((BASE, base), (SIZE, size), (SPREAD, spread), (TOP, top)):
            facts[number, start + site] = x
