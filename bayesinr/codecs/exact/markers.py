"""Guessing which values may mark missing cells in a chunk of a Zarr array.

xarray keeps its `_FillValue` among the array's attributes, which Zarr shows to no codec. That value
may lie inside the range of the data. A bound must then move no sample from it, and none to it.

So a *marker* is any value that could be it. No real cell has the true one, which therefore differs
from the values next to it: it is much more or much less common, it fills blocks, or its cells are
unrelated to their neighbours. A wrong guess only costs some bytes, so the tests are generous.
"""

import math
from collections.abc import Callable

import numpy as np

from bayesinr.codecs.exact.lookup import Census, has_census
from bayesinr.kernels.jit import kernel, part

# These are markers unless they are plainly ordinary. A type's own limits need no place here, since
# they are a chunk's extremes wherever they occur.
_CONVENTIONAL = (0, -1, -99, -99.9, -999, -999.9, -9999, -32767, -32768, -99999, 9999, 99999)
_LEAST_ORDINARY = 500  # So many cells give a count to about 5%.
_ORDINARY_TOLERANCE = 0.15
_LEAST_RATIO = 1.3  # A value stands out if it exceeds those beside it by this factor,
_LEAST_SCORE = 2.0  # and then still by so many standard errors.
_MOST_FOR_A_SIGN = 3  # An array has one or two true markers, so only the clearest few are taken.
_LEAST_BESIDE_HOLE = 3  # A value is avoided if the two on each side of it occur so often.
_MOST_SPARED = 8  # A write leaves about so many values off the grid, beside those in sparse tails.
_MOST_DISTINCT_SHARE = 0.5  # With more distinct values, too few repeat to judge their neighbours.

# The columns of the tallies, which have a row for each distinct value. The last three are about
# the pairs of cells that lie side by side, and in which a cell has that value.
_CELLS, _EQUAL_PAIRS, _UNEQUAL_PAIRS, _DISTANCE = range(4)
_NOTHING = 4  # This column stays 0, and divides a count that is no ratio.
# The columns of the scores, which are the signs of a marker.
_COMMON, _RARE, _BLOCKS, _UNRELATED = range(4)


def markers_of(samples: np.ndarray, are_levels: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Return the markers of (slices, rows, columns, channels), sorted and in the samples' type.

    Some of them may not occur among the samples. `are_levels` says which of some values lie on the
    grid that the samples will be rounded to.
    """
    values, tallies = _tallied(samples)
    conventional = _conventional(samples.dtype)
    conventional = np.setdiff1d(conventional, _ordinary(values, tallies[:, _CELLS]))
    markers = [conventional, _holes(values, tallies[:, _CELLS])]
    # A conventional marker may fill all that is not yet written, and is no standard for the rest.
    is_unknown = np.isfinite(values) & ~np.isin(values, conventional)
    values = values[is_unknown]
    tallies = tallies[is_unknown]

    # Part of the chunk may have been rounded by an earlier write, which made every level stand out
    # from the values beside it. So those are compared only with each other, and a level must stand
    # out from the other levels too.
    is_level = are_levels(values)
    scores = _scores_of(tallies)
    scores[is_level] = np.minimum(scores[is_level], _scores_of(tallies[is_level]))
    scores[~is_level] = _scores_of(tallies[~is_level])

    for sign_scores in scores.T:
        suspects = np.flatnonzero(sign_scores > _LEAST_SCORE)
        clearest = np.argsort(sign_scores[suspects], kind="stable")[-_MOST_FOR_A_SIGN:]
        markers.append(values[suspects[clearest]])
    if _was_rounded(values, tallies[:, _CELLS], is_level):
        markers.append(values[~is_level])  # The earlier write spared these.
    all_markers = np.unique(np.concatenate(markers))
    return all_markers[np.isfinite(all_markers)]


def _conventional(dtype: np.dtype) -> np.ndarray:
    """Return the conventional markers that a type can hold."""
    if dtype.kind == "f":
        return np.array(_CONVENTIONAL).astype(dtype)
    limits = np.iinfo(dtype)
    whole = [value for value in _CONVENTIONAL if isinstance(value, int)]
    return np.array([value for value in whole if limits.min <= value <= limits.max], dtype)


def _ordinary(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the whole numbers that are common, and just as common as those beside them suggest.

    To spare such a value would be costly, as it would for -999 in the air of a CT scan.
    """
    ratios = counts[1:-1] / np.sqrt(counts[:-2] * counts[2:])
    is_ordinary = (counts[1:-1] >= _LEAST_ORDINARY) & (np.abs(ratios - 1) < _ORDINARY_TOLERANCE)
    return values[1:-1][is_ordinary & (values[2:] - values[:-2] == 2)]


def _holes(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return each whole number that no sample has, although those on both sides are common."""
    common = values[counts >= _LEAST_BESIDE_HOLE]
    steps = np.diff(common)
    is_before_hole = (steps[:-2] == 1) & (steps[1:-1] == 2) & (steps[2:] == 1)
    candidates = common[1:-2][is_before_hole] + 1
    return candidates[~np.isin(candidates, values)]


def _was_rounded(values: np.ndarray, counts: np.ndarray, is_level: np.ndarray) -> bool:
    """Return whether some values are what an earlier write left: the levels, and a few others."""
    has_few_others = (~is_level).sum() <= is_level.sum() + _MOST_SPARED
    has_gaps = 2 * np.count_nonzero(np.diff(values) == 1) < len(values)
    # The commonest value may be a background or a marker, which says nothing of the rest.
    is_judged = counts < counts.max(initial=0)
    are_levels_common = counts[is_judged & is_level].sum() > counts[is_judged & ~is_level].sum()
    return bool(has_few_others and has_gaps and are_levels_common)


def _tallied(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted, distinct values of some samples, and the tallies of each."""
    ranks = None
    if has_census(samples):
        census = Census.of(samples.ravel())
        values = census.values
        counts = census.counts
        ranks = census.spread(np.arange(len(values), dtype=np.int32))
    else:
        values, counts = np.unique(samples, return_counts=True)
        if len(values) <= _MOST_DISTINCT_SHARE * samples.size:
            ranks = np.searchsorted(values, samples).astype(np.int32)
    tallies = np.zeros((len(values), _NOTHING + 1))
    tallies[:, _CELLS] = counts
    if ranks is not None:
        planes = np.moveaxis(ranks.reshape(samples.shape), 3, 1).reshape(-1, *samples.shape[1:3])
        _tally_pairs(np.ascontiguousarray(planes), tallies)
    return values, tallies


@kernel
def _tally_pairs(ranks: np.ndarray, tallies: np.ndarray) -> None:
    """Add each cell of (planes, rows, columns) to the tallies, with its left and upper neighbours.

    Distances are in ranks, so that a far extreme or a NaN weighs no more than any other value.
    """
    planes, rows, columns = ranks.shape
    for plane in range(planes):
        for y in range(rows):
            for x in range(columns):
                rank = ranks[plane, y, x]
                # At an edge, the neighbour on the other side stands in.
                beside = ranks[plane, y, min(abs(x - 1), columns - 1)]
                above = ranks[plane, min(abs(y - 1), rows - 1), x]
                equal_pairs = int(rank == beside) + int(rank == above)
                tallies[rank, _EQUAL_PAIRS] += equal_pairs
                tallies[rank, _UNEQUAL_PAIRS] += 2 - equal_pairs
                tallies[rank, _DISTANCE] += abs(rank - beside) + abs(rank - above)


def _scores_of(tallies: np.ndarray) -> np.ndarray:
    """Return by how many standard errors each value stands out, in a column for each sign."""
    scores = np.zeros((len(tallies), _UNRELATED + 1))
    _score(tallies, scores)
    return scores


@kernel
def _score(tallies: np.ndarray, scores: np.ndarray) -> None:
    """Set what `_scores_of` returns, for all but the two outermost values at each end."""
    for rank in range(2, len(tallies) - 2):
        cells = tallies[rank, _CELLS]
        fewest_cells = min(tallies[rank - 1, _CELLS], tallies[rank + 1, _CELLS])
        scores[rank, _COMMON] = _excess(cells, _expected(tallies, rank, _CELLS, _NOTHING))
        scores[rank, _RARE] = _excess(fewest_cells, cells)
        pairs = tallies[rank, _UNEQUAL_PAIRS]
        equal_pairs = pairs * _expected(tallies, rank, _EQUAL_PAIRS, _UNEQUAL_PAIRS)
        scores[rank, _BLOCKS] = _excess(tallies[rank, _EQUAL_PAIRS], equal_pairs)
        distance = _expected(tallies, rank, _DISTANCE, _UNEQUAL_PAIRS)
        scores[rank, _UNRELATED] = _excess(tallies[rank, _DISTANCE] / distance, pairs)


@part
def _expected(tallies: np.ndarray, rank: int, column: int, per_column: int) -> float:
    """Return the most that one column over another would be for a value that is no marker.

    That continues the rise of the two values on either side, as the peak of a histogram does.
    """
    most = 0.0
    for side in (-1, 1):
        near = (tallies[rank + side, column] + 1) / (tallies[rank + side, per_column] + 1)
        far = (tallies[rank + 2 * side, column] + 1) / (tallies[rank + 2 * side, per_column] + 1)
        most = max(most, far, near * math.sqrt(max(near / far, 1.0)))
    return most


@part
def _excess(count: float, expected: float) -> float:
    """Return by how many standard errors a count is above `_LEAST_RATIO` times the expected one."""
    return (count - _LEAST_RATIO * expected) / math.sqrt(count + expected + 1) * math.sqrt(2)
