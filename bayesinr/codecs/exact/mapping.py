"""The encoder's choice of a *mapping*: the way to number a tile's samples for the predictor.

The aim is small numbers that keep the values' order and waste no room between them. `values` lists
the kinds of mapping, and stores the result. A sample that would spoil the numbering, such as a NaN,
becomes an *exception*, and is listed instead.

Samples are (slices, rows, columns, channels) throughout. `has_number` is a flat mask of those that
are no exceptions, and some steps change it in place. Under a bound, quantising happens here too.

A number is the sample *itself*, its *rank* in a table of the values that occur, its index on a
*grid* of evenly spaced values, or, for other floats, its *cell*: a range of values, within which a
remainder is stored plainly. *Codes* are the numbers and the exceptions as the predictor takes them.

A bound's *keys* are the no-data values, which must stay exact. A *sort key* is something else: an
unsigned integer that has its value's order. An *extreme* is the least or the greatest value.
"""

import math
from functools import partial

import numpy as np

from bayesinr.bitstream.bound import LOSSLESS, Bound
from bayesinr.codecs.exact.extremes import (
    guarded_levels,
    has_plane_clipped_apart,
    inner_values,
    snapped_by_plane,
    snapped_to_grid,
)
from bayesinr.codecs.exact.floats import Cells, Grid, bits_of, find_grid, subsample
from bayesinr.codecs.exact.layout import MOST_BITS
from bayesinr.codecs.exact.lookup import Census, has_census
from bayesinr.codecs.exact.markers import markers_of
from bayesinr.codecs.exact.noise_rounding import rounded_codes
from bayesinr.codecs.exact.values import (
    Codes,
    Kind,
    Numbers,
    from_sort_keys,
    pack_table,
    sort_keys,
    to_codes,
)

# An extreme is an exception if it lies so many times the other values' range away from them. One
# that is common, as a no-data value is, need not be as far.
_FAR = 64
_FAR_IF_COMMON = 4
_COMMON_SHARE = 0.01

# A value in a table of ranks costs about so many bits, beside those of the gap before it.
_INTEGER_ENTRY_BITS = 3
_FLOAT_ENTRY_BITS = 10
_LEAST_RANK_GAIN = 0.02  # Ranks must also save this many bits a sample, as a margin.
_MOST_RANKS = 2**MOST_BITS - 1  # One code is kept free for exceptions.

_REPEATING_SHARE = 0.25  # With more of its edges followed by a repeat, a band was enlarged.
_RAGGED_SHARE = 0.1  # With more of its samples entering or leaving an extreme, noise was clipped.
_MOST_GUARDED_LEVELS = 2**17  # A table costs about a byte for each 250 levels.
_EXCEPTION_RUN_BYTES = 2  # It costs about this much to enter a run of exceptions and to leave it.


@np.errstate(all="ignore")
def codes_of(samples: np.ndarray, bound: Bound) -> Codes:
    """Return the samples as codes, by the mapping that suits them, within the bound."""
    if bound.noise:
        return rounded_codes(samples, bound) or codes_of(samples, LOSSLESS)
    has_number = _find_ordinary(samples, bound)
    samples, numbers = _choose_mapping(samples, has_number, bound)
    return to_codes(samples, has_number, numbers)


def _where_numbered(array: np.ndarray, has_number: np.ndarray) -> np.ndarray:
    """Return the flat elements that a flat mask has. It copies none if the mask has them all."""
    return array.ravel() if has_number.all() else array.ravel()[has_number]


def _find_ordinary(samples: np.ndarray, bound: Bound) -> np.ndarray:
    """Return a flat mask of the samples that are finite, no declared key, and no far extreme.

    A wide type's no-data value often lies far from all the others, whether declared or not.
    """
    is_ordinary = np.isfinite(samples)
    if bound.error and bound.keys:
        is_ordinary &= samples != np.array(bound.keys).astype(samples.dtype)
    if samples.itemsize > 2 and is_ordinary.any():
        for extreme in _far_extremes(samples[is_ordinary]):
            is_ordinary &= samples != extreme
    return is_ordinary.ravel()


def _far_extremes(values: np.ndarray) -> list[np.generic]:
    """Return those of the least and the greatest value that lie far from all the rest."""
    least = values.min()
    greatest = values.max()
    inner = values[(values != least) & (values != greatest)]
    if not len(inner):
        return []
    inner_least = float(inner.min())
    inner_greatest = float(inner.max())
    gaps = inner_least - float(least), float(greatest) - inner_greatest
    far_extremes = []
    for extreme, gap in zip((least, greatest), gaps, strict=True):
        is_common = (subsample(values) == extreme).mean() > _COMMON_SHARE
        if gap > (_FAR_IF_COMMON if is_common else _FAR) * (inner_greatest - inner_least):
            far_extremes.append(extreme)
    return far_extremes


def _choose_mapping(
    samples: np.ndarray, has_number: np.ndarray, bound: Bound
) -> tuple[np.ndarray, Numbers]:
    """Return the samples as the exceptions will list them, and the numbers of the others.

    `has_number` is changed in place where the mapping has other exceptions.
    """
    values = _where_numbered(samples, has_number)
    if not len(values):
        return samples, Numbers(Kind.ITSELF, np.zeros(0, np.int32))
    is_float = values.dtype.kind == "f"
    exact_grid = find_grid(values) if is_float else None
    coarse_grid = _grid_for_bound(values, bound, exact_grid) if bound.error else None
    ranks = _by_ranks(values, coarse_grid or exact_grid, is_bounded=coarse_grid is not None)
    if ranks:
        return samples, ranks
    if coarse_grid:
        return _quantised(samples, has_number, coarse_grid, bound)
    if exact_grid:
        return samples, _by_grid(samples, has_number, exact_grid)
    if is_float:
        cells = Cells.fitted_to(values)
        numbers, remainders = cells.split(values)
        return samples, Numbers(Kind.CELLS, numbers, cells.pack() + remainders)
    numbers = values if values.itemsize <= 2 else values.astype(np.int64)
    return samples, Numbers(Kind.ITSELF, numbers)


def _by_ranks(values: np.ndarray, grid: Grid | None, *, is_bounded: bool) -> Numbers | None:
    """Return each value's rank, if so few distinct values occur that a table of them pays.

    `grid` is the one that would number them otherwise, if there is one.
    """
    # Ranks forgo a bound, which a run of padding far from the rest is not worth. So under one, a
    # run of one value counts only once.
    census = None
    if has_census(values):  # Counting is far quicker than sorting.
        census = Census.of(values, runs_count_once=is_bounded)
        table = sort_keys(census.values)
        counts = census.counts
    else:
        keys = sort_keys(values)
        table, counts = np.unique(keys, return_counts=True)
    if not 1 < len(table) < min(_MOST_RANKS, len(values) / 2):
        return None
    if is_bounded and not census:
        run_keys, run_counts = np.unique(keys[1:][keys[1:] != keys[:-1]], return_counts=True)
        counts = np.zeros_like(counts)
        counts[np.searchsorted(table, run_keys)] = run_counts
    if not _do_ranks_pay(table, counts, values.dtype, grid):
        return None
    return Numbers(Kind.RANKS, _ranks_in(table, values, census), pack_table(table))


def _ranks_in(table: np.ndarray, values: np.ndarray, census: Census | None) -> np.ndarray:
    """Return each value's place in the table of their sort keys. A census finds them sooner."""
    if census:
        return census.spread(np.arange(len(table), dtype=np.int32))
    return np.searchsorted(table, sort_keys(values))


def _do_ranks_pay(
    table: np.ndarray, counts: np.ndarray, dtype: np.dtype, grid: Grid | None
) -> bool:
    """Return whether closing the gaps between a table's sort keys saves more than the table costs.

    `counts` says how often each occurs.
    """
    is_float = dtype.kind == "f"
    if is_float and grid is None:  # Floats on no grid would be numbered much as their keys are.
        gaps = np.diff(table)
    else:
        gaps = np.diff(from_sort_keys(table, dtype).astype(np.float64))
    padded_gaps = np.concatenate([gaps[:1], gaps, gaps[-1:]], dtype=np.float64)
    before = padded_gaps[:-1]
    after = padded_gaps[1:]
    # A value far from the rest, or at a gap's edge, gains little.
    spacing = np.minimum((before + after) / 2, 2 * np.minimum(before, after))
    unit = grid.spacing if grid else 1
    bits_saved = np.log2(np.maximum(spacing / unit, 0.25))
    entry_bits = _FLOAT_ENTRY_BITS if is_float else _INTEGER_ENTRY_BITS
    table_bits = np.maximum(bits_saved, 0).sum() + len(table) * entry_bits
    return bool(bits_saved @ counts > table_bits + _LEAST_RANK_GAIN * counts.sum())


def _by_grid(samples: np.ndarray, has_number: np.ndarray, grid: Grid) -> Numbers:
    """Return the indices of the samples that are on a grid, and make the others exceptions."""
    if has_census(samples):
        census = Census.of(samples.ravel())
        indices = grid.indices(census.values)
        is_on_grid = grid.values(indices) == census.values
        if not is_on_grid.all():
            has_number &= census.spread(is_on_grid)
        numbers = _where_numbered(census.spread(indices.astype(np.int32)), has_number)
        return Numbers(Kind.GRID, numbers, grid.pack())
    indices = grid.indices(np.where(has_number.reshape(samples.shape), samples, grid.ends[0]))
    has_number &= (bits_of(grid.values(indices)) == bits_of(samples)).ravel()
    return Numbers(Kind.GRID, _where_numbered(indices, has_number), grid.pack())


def _grid_for_bound(values: np.ndarray, bound: Bound, exact_grid: Grid | None) -> Grid | None:
    """Return the coarsest grid that keeps the bound.

    Return `None` where the values' precision, or the grid that they lie on, is as coarse already.
    """
    is_float = values.dtype.kind == "f"
    ends = np.array([values.min(), values.max()])
    are_whole_floats = exact_grid is not None and exact_grid.step == exact_grid.divisor == 1
    step: float
    if not is_float or (are_whole_floats and not bound.uses_fixed_grid):
        step = 2 * math.floor(bound.error) + 1
        present_step = 1.0
    else:
        step = 2 * bound.error
        present_step = exact_grid.spacing if exact_grid else 0
    largest = max(abs(float(end)) for end in ends)
    precision = largest * np.finfo(values.dtype if is_float else np.float64).eps
    return Grid(step, 1, ends) if step > max(float(precision), present_step) else None


def _quantised(
    samples: np.ndarray, has_number: np.ndarray, grid: Grid, bound: Bound
) -> tuple[np.ndarray, Numbers]:
    """Return what `_choose_mapping` does, for samples that the bound lets move."""
    markers = np.zeros(0, samples.dtype)
    if bound.uses_fixed_grid:  # It is a Zarr chunk, whose no-data value may be unknown.
        markers = markers_of(samples, partial(_are_on_grid, grid))
    if has_plane_clipped_apart(samples):
        snapped = snapped_by_plane(samples, grid, bound, markers)
        return snapped, _by_grid_or_table(snapped, has_number, grid)
    # Moving each sample towards its prediction gives smaller files than a fixed grid does.
    needs_grid = (
        samples.dtype.kind == "f" or bound.keys or bound.uses_fixed_grid or not has_number.all()
    )
    if not (needs_grid or _was_enlarged(samples, bound.error) or _has_ragged_extremes(samples)):
        guarded = _by_guarded_levels(samples.ravel(), bound)
        if guarded:
            return samples, guarded
    snapped = snapped_to_grid(samples, grid, bound, markers)
    return snapped, _by_grid_or_table(snapped, has_number, grid)


def _are_on_grid(grid: Grid, values: np.ndarray) -> np.ndarray:
    """Return which finite values are points of a grid."""
    return grid.values(grid.indices(values)) == values


def _by_guarded_levels(values: np.ndarray, bound: Bound) -> Numbers | None:
    """Return numbers that the predictor may move, unless none can move or their table is long.

    Their table is such that no move changes an extreme or a flag, or makes another.
    """
    census = Census.of(values) if has_census(values) else None
    distinct = census.values if census else np.unique(values)
    inner = inner_values(distinct)
    if not len(inner):
        return None
    span = int(inner[-1]) - int(inner[0])
    error = min(int(bound.error), span)
    if span + 4 * error > _MOST_GUARDED_LEVELS:
        return None
    codes, table = guarded_levels(distinct, inner, error)
    numbers = census.spread(codes) if census else codes[np.searchsorted(distinct, values)]
    return Numbers(Kind.RANKS, numbers, pack_table(sort_keys(table)), error)


def _by_grid_or_table(snapped: np.ndarray, has_number: np.ndarray, grid: Grid) -> Numbers:
    """Return the numbers of samples that are mostly on a grid, and set `has_number` to match.

    Those that are off it are exceptions, unless a table of all the values costs less.
    """
    is_finite = np.isfinite(snapped).ravel()
    by_grid = _by_grid(snapped, has_number, grid)
    is_listed = is_finite & ~has_number
    runs = np.count_nonzero(is_listed[1:] & ~is_listed[:-1])
    values = _where_numbered(snapped, is_finite)
    census = Census.of(values) if has_census(values) else None
    table = np.unique(sort_keys(census.values if census else values))
    fields = pack_table(table)
    is_cheaper = len(fields) <= len(by_grid.fields) + _EXCEPTION_RUN_BYTES * runs
    if not is_cheaper or len(table) >= _MOST_RANKS:
        return by_grid
    has_number[:] = is_finite
    return Numbers(Kind.RANKS, _ranks_in(table, values, census), fields)


def _was_enlarged(samples: np.ndarray, error: float) -> bool:
    """Return whether an edge is often followed by the very same value, as in an enlarged band.

    Only a fixed grid keeps such values the same.
    """
    some_rows = samples[:, :: (samples.shape[1] // 16) | 1]
    jumps = np.abs(np.diff(some_rows.astype(np.int64), axis=2))
    after_edges = jumps[:, :, 1:][jumps[:, :, :-1] > 2 * error + 1]
    return bool(np.count_nonzero(after_edges == 0) > _REPEATING_SHARE * len(after_edges))


def _has_ragged_extremes(samples: np.ndarray) -> bool:
    """Return whether the rows often enter and leave an extreme, as clipped noise does.

    Saying where that happens is then most of the cost, which is less on a fixed grid.
    """
    is_extreme = (samples == samples.min()) | (samples == samples.max())
    changes = np.count_nonzero(is_extreme[:, :, 1:] != is_extreme[:, :, :-1])
    return bool(changes > _RAGGED_SHARE * samples.size)
