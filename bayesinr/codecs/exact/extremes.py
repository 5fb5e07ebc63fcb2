"""Quantising under a bound so that a tile's least and greatest values keep their meaning.

An extreme is often no measurement: it is a fill value that nobody declared, or a saturated pixel.
So the extremes never move, and no other sample reaches or passes them. A declared no-data value,
a *key*, is kept in the same way wherever it lies. So is the level at which one channel saturates,
where another reaches further.

A decoder knows nothing of this. Both quantisers end in tables and lists that the format has anyway.
"""

from collections.abc import Iterator

import numpy as np

from bayesinr.codecs.exact.floats import Grid
from bayesinr.codecs.exact.lookup import Census, has_census

# A plane is clipped if so many samples have its extreme, and so many times fewer the next value.
_LEAST_PILE = 8
_PILE_RATIO = 4


def guarded_levels(values: np.ndarray, error: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a code for each integer in `values`, and the table of the value of every code.

    The predictor may move a code by `error`. The table repeats each extreme, and the value next to
    it, often enough that no such move changes an extreme or makes one. `values` must have at least
    three distinct numbers.
    """
    least = values.min()
    greatest = values.max()
    inner = values[(values != least) & (values != greatest)]
    inner_least = inner.min()
    inner_levels = np.arange(int(inner_least), int(inner.max()) + 1, dtype=values.dtype)
    table = np.concatenate(
        [
            np.full(error + 1, least),
            np.pad(inner_levels, error, "edge"),
            np.full(error + 1, greatest),
        ]
    )
    # The subtraction may wrap in a signed type, which reading it as unsigned undoes.
    offsets = (values - inner_least).view(f"u{values.itemsize}")
    codes = offsets.astype(np.int32) + (2 * error + 1)
    codes[values == least] = 0
    codes[values == greatest] = len(table) - 1
    return codes, table


def snapped_to_grid(
    samples: np.ndarray, grid: Grid, error: float, keys: tuple[float, ...]
) -> np.ndarray:
    """Return (..., channels) `samples` with each on its nearest point of `grid`, where it may be.

    `keys` has one value for each channel, or none. Keys, extremes, NaN and infinities stay as they
    are. A sample whose point is a key, or is at or past an extreme, takes the median of the samples
    that share its point and lie on its side of it.

    So a sample never leaves its half of its cell, and one that is on the grid never moves again.
    However often the result is quantised, among whatever other samples, it stays within `error` of
    the original.
    """
    if has_census(samples) and len(set(keys)) <= 1:
        census = Census.of(samples.ravel())
        snapped = _snapped(census.values, census.counts, grid, error, keys[:1])
        return census.spread(snapped).reshape(samples.shape)
    return _snapped(samples, np.broadcast_to(1, samples.shape), grid, error, keys)


def _snapped(
    samples: np.ndarray, counts: np.ndarray, grid: Grid, error: float, keys: tuple[float, ...]
) -> np.ndarray:
    """Return what `snapped_to_grid` does, for samples that each stand for so many."""
    key_values = np.array(keys).astype(samples.dtype)
    is_free = np.isfinite(samples)
    if keys:
        is_free &= samples != key_values
    if not is_free.any():
        return samples
    least = samples[is_free].min()
    greatest = samples[is_free].max()
    is_free &= (samples != least) & (samples != greatest)

    indices = grid.indices(np.where(is_free, samples, least))
    points = indices * float(grid.step)
    snapped = grid.values(indices)
    is_blocked = (snapped <= least) | (snapped >= greatest)
    if keys:
        is_blocked |= snapped == key_values
    is_blocked &= is_free
    half_cells = 2 * indices[is_blocked] + (samples[is_blocked] > points[is_blocked])
    snapped[is_blocked] = _group_medians(samples[is_blocked], counts[is_blocked], half_cells)

    # Rounding to the samples' type can break the bound, and one channel's median can be another's
    # key. Such samples stay as they are.
    is_free &= _distances(snapped, samples) <= error
    if keys:
        is_free &= snapped != key_values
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
    samples: np.ndarray, grid: Grid, error: float, keys: tuple[float, ...]
) -> np.ndarray:
    """Return what `snapped_to_grid` does, but with the extremes of each slice's channels kept."""
    snapped = np.empty_like(samples)
    for number, channel in np.ndindex(len(samples), samples.shape[3]):
        one_channel = slice(channel, channel + 1)
        plane = samples[number, ..., one_channel]
        snapped[number, ..., one_channel] = snapped_to_grid(plane, grid, error, keys[one_channel])
    return snapped


def _group_medians(values: np.ndarray, counts: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each value, the median of its group, where each value occurs `counts` times."""
    medians = np.empty_like(values)
    for group in np.unique(groups):
        is_member = groups == group
        members = np.sort(values[is_member].repeat(counts[is_member]))
        medians[is_member] = members[len(members) // 2]
    return medians


def _distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the absolute differences, which are exact for integers of any width."""
    if first.dtype.kind == "f":
        return np.abs(first.astype(np.float64) - second)
    return (np.maximum(first, second) - np.minimum(first, second)).view(f"u{first.itemsize}")
