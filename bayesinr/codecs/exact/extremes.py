"""Quantising under a bound so that a tile's least and greatest values keep their meaning.

An extreme is often no measurement: it is a fill value that nobody declared, or a saturated pixel.
So the extremes never move, and no other sample reaches or passes them. The same is true of a
detector's *flags* next to them, and of the level at which one channel saturates, where another
reaches further. Two kinds of value are kept wherever they lie: a *key*, which is a declared no-data
value, and a *marker*, which may be an undeclared one.

A decoder knows nothing of this. Both quantisers end in tables and lists that the format has anyway.
"""

from collections.abc import Iterator

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.floats import Grid
from bayesinr.codecs.exact.lookup import Census, has_census
from bayesinr.image.flags import count_flags

# A plane is clipped if so many samples have its extreme, and so many times fewer the next value.
_LEAST_PILE = 8
_PILE_RATIO = 4


def inner_values(values: np.ndarray) -> np.ndarray:
    """Return those of some sorted, distinct, finite values that are no extreme and no flag."""
    low_flags, high_flags = count_flags(values)
    return values[max(low_flags, 1) : len(values) - max(high_flags, 1)]


def guarded_levels(
    values: np.ndarray, inner: np.ndarray, error: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each of some sorted, distinct integers, and the value of every code.

    `inner` is their `inner_values`, and is not empty. The predictor may move a code by `error`. The
    table repeats each outer value, and both ends of the inner ones, often enough that no such move
    changes an outer value or makes one.
    """
    below = values[values < inner[0]]
    above = values[values > inner[-1]]
    inner_levels = np.arange(int(inner[0]), int(inner[-1]) + 1, dtype=values.dtype)
    width = 2 * error + 1  # An outer value has so many codes, and is given the middle one.
    table = np.concatenate(
        [below.repeat(width), np.pad(inner_levels, error, "edge"), above.repeat(width)]
    )
    inner_start = width * len(below) + error
    above_start = len(table) - width * len(above) + error
    # The subtraction may wrap in a signed type, which reading it as unsigned undoes.
    offsets = (inner - inner[0]).view(f"u{values.itemsize}").astype(np.int32)
    codes = np.concatenate(
        [
            error + width * np.arange(len(below)),
            inner_start + offsets,
            above_start + width * np.arange(len(above)),
        ]
    )
    # No move leaves the codes' range, so the table's ends are not needed.
    return (codes - error).astype(np.int32), table[error : len(table) - error]


def snapped_to_grid(
    samples: np.ndarray, grid: Grid, bound: Bound, markers: np.ndarray
) -> np.ndarray:
    """Return (..., channels) `samples` with each on its nearest point of `grid`, where it may be.

    Keys, markers, extremes, flags, NaN and infinities stay as they are. A sample whose point is one
    of those, or lies past an extreme or a flag, takes the median of the samples that share its
    point and lie on its side of it.

    So a sample never leaves its half of its cell, and one that is on the grid never moves again.
    However often the result is quantised, among whatever other samples, it stays within the bound
    of the original.
    """
    if has_census(samples) and len(set(bound.keys)) <= 1:
        census = Census.of(samples.ravel())
        one_key = bound._replace(keys=bound.keys[:1])
        snapped = _snapped(census.values, census.counts, grid, one_key, markers)
        return census.spread(snapped).reshape(samples.shape)
    return _snapped(samples, np.broadcast_to(1, samples.shape), grid, bound, markers)


def _snapped(
    samples: np.ndarray, counts: np.ndarray, grid: Grid, bound: Bound, markers: np.ndarray
) -> np.ndarray:
    """Return what `snapped_to_grid` does, for samples that each stand for so many."""
    keys = np.array(bound.keys).astype(samples.dtype)
    is_free = np.isfinite(samples)
    if bound.keys:
        is_free &= samples != keys
    values = np.unique(samples[is_free])
    inner = inner_values(values)
    if not len(inner):
        return samples
    low_wall = values[values < inner[0]][-1]
    high_wall = values[values > inner[-1]][0]
    is_free &= (low_wall < samples) & (samples < high_wall)
    markers = markers[(low_wall < markers) & (markers < high_wall)]
    is_free &= ~np.isin(samples, markers)

    indices = grid.indices(np.where(is_free, samples, inner[0]))
    points = indices * float(grid.step)
    snapped = grid.values(indices)
    is_blocked = (snapped <= low_wall) | (snapped >= high_wall) | np.isin(snapped, markers)
    if bound.keys:
        is_blocked |= snapped == keys
    if bound.uses_fixed_grid and samples.dtype.kind != "f":
        # A marker that this chunk lacks leaves no sign, so no sample takes a value that none has.
        is_blocked |= ~np.isin(snapped, values)
    is_blocked &= is_free
    half_cells = 2 * indices[is_blocked] + (samples[is_blocked] > points[is_blocked])
    snapped[is_blocked] = _group_medians(samples[is_blocked], counts[is_blocked], half_cells)

    # Rounding to the samples' type can break the bound, and one channel's median can be another's
    # key. Such samples stay as they are.
    is_free &= _distances(snapped, samples) <= bound.error
    if bound.keys:
        is_free &= snapped != keys
    return np.where(is_free, snapped, samples)


def has_plane_clipped_apart(samples: np.ndarray) -> bool:
    """Return whether a plane saturates at a value that is no extreme of the whole tile."""
    return next(clipping_values(samples), None) is not None


def clipping_values(samples: np.ndarray) -> Iterator[np.generic]:
    """Yield each value at which a plane saturates, and that is no extreme of the whole tile.

    `samples` is (slices, rows, columns, channels), and a plane is one channel of one slice. Samples
    pile up at a value where they are clipped, and thin out towards any other extreme.
    """
    slices, rows, columns, channels = samples.shape
    if slices == channels == 1:
        return
    planes = np.moveaxis(samples, 3, 1).reshape(-1, rows * columns)
    if planes.dtype.kind == "f" and np.isinf(planes).any():  # One would hide its plane's extreme.
        planes = np.where(np.isinf(planes), np.nan, planes)
    for outermost in (np.fmin, np.fmax):  # These pass over NaN.
        extremes = outermost.reduce(planes, axis=1)
        for number in np.flatnonzero(extremes != outermost.reduce(extremes)):
            others = planes[number][planes[number] != extremes[number]]
            piled = rows * columns - len(others)
            if piled < _LEAST_PILE or not len(others):
                continue
            if piled >= _PILE_RATIO * np.count_nonzero(others == outermost.reduce(others)):
                yield extremes[number]


def snapped_by_plane(
    samples: np.ndarray, grid: Grid, bound: Bound, markers: np.ndarray
) -> np.ndarray:
    """Return what `snapped_to_grid` does, but with the extremes of each slice's channels kept."""
    snapped = np.empty_like(samples)
    for number, channel in np.ndindex(len(samples), samples.shape[3]):
        one_channel = slice(channel, channel + 1)
        plane = samples[number, ..., one_channel]
        plane_bound = bound.of_channels(one_channel)
        snapped[number, ..., one_channel] = snapped_to_grid(plane, grid, plane_bound, markers)
    return snapped


def _group_medians(values: np.ndarray, counts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each value, the median of its group, where each value occurs `counts` times.

    A greater value must never be in a lesser group.
    """
    order = np.argsort(values)
    totals = np.concatenate([[0], counts[order].cumsum()])  # So many samples come before each.
    starts = totals[np.searchsorted(groups[order], groups, "left")]
    ends = totals[np.searchsorted(groups[order], groups, "right")]
    middles = np.searchsorted(totals, (starts + ends) // 2, "right") - 1
    return values[order[middles]]


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the absolute differences, which are exact for integers of any width."""
    if first.dtype.kind == "f":
        return np.abs(first.astype(np.float64) - second)
    return (np.maximum(first, second) - np.minimum(first, second)).view(f"u{first.itemsize}")
