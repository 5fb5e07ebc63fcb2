"""Rounding a tile's samples within some deviations of their noise, without shifting any mean.

Each channel is rounded to its own *levels*, which `noise_levels` chooses. Most samples can reach
only one level. A few can reach two, and those keep the mean in place, in two ways:

- They go up by the odds that cancel the shift of any smooth distribution of values.
- A few photons give no smooth distribution. So the *books* sum the errors at each brightness, and
  where a sum strays from 0, these samples go whichever way brings it back. A sample's *brightness*
  is taken from its neighbours, so that its own noise has no say in it.

As under any bound, NaN, infinities and the no-data value never move, and no other sample takes that
value. In a Zarr chunk, the same holds for the values that `markers` suspects. Nor does a *wall*
move: the least or the greatest value, a detector's flag, or a value at which a plane saturates. No
other sample reaches or passes a wall. All the other samples are *free*.

The levels usually follow the tile's own values. But a Zarr chunk is decoded and rounded again
whenever a part of it is written, and errors would then add up. So its levels are a *fixed grid*,
which depends only on the noise: a sample that has moved lies on that grid, and never moves again.

A decoder knows nothing of this. It gets a table of values, and each sample's *rank* in that table,
which the format has anyway. The table holds the channels' levels one after another, so that each
channel's ranks have no gaps. A sample with no rank is an *exception*, and is stored by itself.
"""

from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.extremes import clipping_values, inner_values
from bayesinr.codecs.exact.layout import MOST_BITS
from bayesinr.codecs.exact.markers import markers_of
from bayesinr.codecs.exact.noise_levels import WIDEST_GAP, Spacing, fixed_levels, levels_among
from bayesinr.codecs.exact.values import (
    Codes,
    Kind,
    Numbers,
    from_sort_keys,
    pack_table,
    sort_keys,
    to_codes,
)
from bayesinr.kernels.jit import kernel, part
from bayesinr.sensor import Noise

# If the errors do not cancel, the gaps between levels are narrowed to these shares in turn. At the
# last, every sample can reach two levels.
_GAP_SHARES = (1.0, 0.8, 0.5)
_COUNTING_READ = 0.35  # In electrons. With less read noise, each photon has a peak of its own.
# For such peaks a fixed grid's gaps are narrowed to this share. That lets 3/7 of the values in a
# gap reach both its levels, which gives the books room to cancel each peak's error.
_COUNTING_SHARE = 0.7
# A fixed grid may have no level next to a wall. The last level then takes samples from this share
# of a gap beyond it, and those further on stay. With `d` samples for each unit of value there, the
# rounding that ends at this level pushes the sum towards it by `d * gap**2 / 24`, as is derived in
# `_odds_of_going_up`. The samples within a reach pull it back by `d * reach**2 / 2`, and the two
# cancel at `reach = gap / sqrt(12)`.
_LAST_REACH = 12**-0.5
_LARGEST_VALUE = 2.0**52  # Beyond this, float64 does not hold every integer or its half.
_SHORT_TABLE = 256  # A longer table pays only if it has fewer values than half the samples.
_REACH = 2  # A sample's brightness is the mean of the others up to so many pixels away.
_WINDOW = 2 * _REACH + 1
_BRIGHTNESSES_A_LEVEL = 4  # The books have so many rows between one level and the next.
_STRAYING = 1.0  # A sum of errors is brought back once it is so many of its deviations from 0.
_MOST_BIAS = 0.005  # In deviations. A mean error counts as bias only beyond this and chance.
_CHANCE_DEVIATIONS = 4  # A sum of random errors is rarely past so many of its own deviations.
# The columns of the books, which have a row for each brightness.
_ERRORS, _SQUARED_ERRORS, _DEVIATIONS = range(3)


class _Channel(NamedTuple):
    """One channel of a tile, as ranks in a table of its values."""

    table: np.ndarray  # It has the sorted, distinct values, in the samples' type.
    ranks: np.ndarray  # It is int32, with each sample's place in the table.


class _Moves(NamedTuple):
    """Where each distinct value of a channel may go. With one choice, `down` and `up` are alike."""

    values: np.ndarray  # They are float64, as are the next four.
    deviations: np.ndarray
    down: np.ndarray
    up: np.ndarray
    odds: np.ndarray  # This share of the samples that have the value should go up.
    cells: np.ndarray  # So many levels lie at or below the value.


@np.errstate(all="ignore")
def rounded_codes(samples: np.ndarray, bound: Bound) -> Codes | None:
    """Return the codes of (slices, rows, columns, channels), within a bound in units of noise.

    The result is `None` if rounding leaves so many values that their table would gain nothing.
    Dividing by a deviation of 0 is meant, here and below: its result is within no tolerance.
    """
    assert bound.noise
    # A stack's slices may alternate between the channels of a microscope, each with its own noise.
    # A slice's *turn* is the number of the channel that it shows.
    turns = np.array([bound.noise.turn_of(number) for number in range(len(samples))])
    numbers = np.empty(samples.shape, np.int32)
    has_number = np.ones(samples.shape, bool)
    tables = []
    table_length = 0
    for turn, channel in product(np.unique(turns), range(samples.shape[3])):
        slices = np.flatnonzero(turns == turn)
        planes = np.s_[slices, :, :, channel]
        noise = bound.noise.noise_of(slices[0], channel)
        rounded = _rounded(samples[planes], noise, bound.of_channels(slice(channel, channel + 1)))
        is_in_table = _belong_in_table(rounded, noise)
        places = is_in_table.cumsum(dtype=np.int32) + np.int32(table_length - 1)
        numbers[planes] = places[rounded.ranks]
        if not is_in_table.all():
            has_number[planes] = is_in_table[rounded.ranks]
        tables.append(rounded.table[is_in_table])
        table_length += len(tables[-1])
    if not 0 < table_length < min(max(samples.size / 2, _SHORT_TABLE), 2**MOST_BITS - 1):
        return None
    fields = pack_table(sort_keys(np.concatenate(tables)))
    return to_codes(samples, has_number.ravel(), Numbers(Kind.RANKS, numbers[has_number], fields))


def _belong_in_table(rounded: _Channel, noise: Noise) -> np.ndarray:
    """Return which of a channel's values get a rank. The others become exceptions.

    Those are NaN, infinities, and the floats that occur once where there is no noise to round by.
    """
    if rounded.table.dtype.kind != "f":
        return np.ones(len(rounded.table), bool)
    is_lone = np.bincount(rounded.ranks.ravel()) == 1
    return np.isfinite(rounded.table) & ~(is_lone & (noise.deviations(rounded.table) == 0))


def _rounded(samples: np.ndarray, noise: Noise, bound: Bound) -> _Channel:
    """Return (slices, rows, columns) of one channel, rounded within the bound of that channel.

    The samples stay as they are if no levels would keep their means.
    """
    assert bound.noise
    original = _ranked(samples)
    values = original.table.astype(np.float64)
    is_free = np.abs(values) < _LARGEST_VALUE if samples.dtype.kind != "f" else np.isfinite(values)
    no_data = np.array(bound.keys).astype(samples.dtype)
    is_free &= ~np.isin(original.table, no_data)
    if noise.is_zero or not is_free.any():
        return original
    walls = np.unique(values[_wall_ranks(original, is_free)])
    is_free &= ~np.isin(values, walls)

    # A larger tolerance would be of no use, since the levels can lie no further apart.
    tolerance = min(bound.noise.deviations, WIDEST_GAP / 2)
    shares = (_fixed_share(noise),) if bound.uses_fixed_grid else _GAP_SHARES
    for share in shares:
        if bound.uses_fixed_grid:
            spacing = Spacing.of(noise, tolerance, samples.dtype.kind != "f", share)
            grid = _fixed_grid(walls, spacing, no_data)
            is_free &= ~np.isin(values, grid)  # So a sample that has moved never moves again.
            markers = markers_of(samples[..., None], partial(np.isin, test_elements=grid))
            is_free &= ~np.isin(original.table, markers)
            levels = np.setdiff1d(_clear_of(walls, grid), markers)
        else:
            spacing = Spacing.of(noise, tolerance, _unit_of(values[is_free]), share)
            runs = np.split(values[is_free], np.searchsorted(values[is_free], walls))
            levels = np.concatenate([levels_among(run, spacing) for run in runs])
        moves = _moves_to(levels, values, is_free, walls, noise, spacing)
        choices = np.empty(samples.shape, np.int32)
        books = np.zeros((_BRIGHTNESSES_A_LEVEL * len(levels) + 1, 3))
        column_sums = np.empty(samples.shape[2] + 2 * _REACH, np.int64)
        _choose(original.ranks, moves, books, column_sums, np.zeros(len(values)), choices)
        if not _is_biased(books):
            return _after_moving(original.table, moves, choices)
    return original


def _ranked(samples: np.ndarray) -> _Channel:
    """Return the samples as they are, as ranks in a table of their distinct bit patterns."""
    ordered_bits = sort_keys(samples)  # These are unsigned integers that sort as the samples do.
    if samples.itemsize <= 2:  # Counting is far quicker than sorting.
        occurs = np.bincount(ordered_bits.ravel()) > 0
        table = np.flatnonzero(occurs).astype(ordered_bits.dtype)
        ranks = (occurs.cumsum(dtype=np.int32) - 1)[ordered_bits]
    else:
        table, ranks = np.unique(ordered_bits, return_inverse=True)
    ranks = np.ascontiguousarray(ranks.reshape(samples.shape), np.int32)
    return _Channel(from_sort_keys(table, samples.dtype), ranks)


def _wall_ranks(channel: _Channel, is_free: np.ndarray) -> np.ndarray:
    """Return the ranks of a channel's walls. `is_free` says which ranks are measurements."""
    is_inner = np.isin(channel.table, inner_values(channel.table[is_free]))
    walls: list[int | np.generic] = list(np.flatnonzero(is_free & ~is_inner))
    if len(channel.ranks) > 1:
        free_ranks = np.where(is_free, np.arange(len(is_free), dtype=np.float32), np.nan)
        walls += clipping_values(free_ranks[channel.ranks][..., None])
    return np.array(walls, np.int64)


def _unit_of(values: np.ndarray) -> float:
    """Return the step of the lattice that these sorted values lie on, or 0 if they are not whole.

    A camera that shifts its 12 bits to the top of 16 has a step of 16.
    """
    if len(values) < 2 or (values % 1).any() or np.abs(values).max() >= _LARGEST_VALUE:
        return 0
    return float(np.gcd.reduce(np.diff(values).astype(np.int64)))


def _fixed_share(noise: Noise) -> float:
    """Return the one share of their width that a fixed grid's gaps can have.

    The grid cannot follow the values of a sensor that tells single photons apart, and so it needs
    more samples that can go either way. With a gain of exactly 1, the peaks are the integers, for
    which the odds are made, and so its gaps need no narrowing.
    """
    tells_photons_apart = noise.read < _COUNTING_READ * noise.gain and noise.gain != 1
    return _COUNTING_SHARE if tells_photons_apart else 1.0


def _fixed_grid(walls: np.ndarray, spacing: Spacing, no_data: np.ndarray) -> np.ndarray:
    """Return the fixed levels that span the walls, as the samples' type holds them.

    `no_data` has that type, and holds the no-data value if there is one, which is never a level.
    """
    dtype = no_data.dtype
    # Unsigned samples are often clipped at 0, which is then a wall that no other sample may take.
    avoids_zero = bool(dtype.kind == "u" or (no_data == 0).any())
    levels = fixed_levels(float(walls[0]), float(walls[-1]), spacing, avoids_zero=avoids_zero)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    is_held = (float(limits.min) <= levels) & (levels < float(limits.max))
    typed_levels = np.unique(levels[is_held].astype(dtype))
    return typed_levels[~np.isin(typed_levels, no_data)].astype(np.float64)


def _clear_of(walls: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the levels between the outer walls that have their `_LAST_REACH` free of any wall."""
    steps = np.diff(levels, prepend=-np.inf, append=np.inf)
    reaches = _LAST_REACH * np.minimum(steps[:-1], steps[1:])
    walls_below = np.searchsorted(walls, levels - reaches)
    is_clear = walls_below == np.searchsorted(walls, levels + reaches, "right")
    return levels[is_clear & (walls[0] < levels) & (levels < walls[-1])]


def _moves_to(
    levels: np.ndarray,
    values: np.ndarray,
    is_free: np.ndarray,
    walls: np.ndarray,
    noise: Noise,
    spacing: Spacing,
) -> _Moves:
    """Return the levels that each value can reach, within its tolerance and the walls.

    A value stays if it is not free, is a level, or can reach none.
    """
    deviations = noise.deviations(values)
    cells = np.searchsorted(levels, values, "right")
    padded = np.concatenate([[-np.inf, -np.inf], levels, [np.inf, np.inf]])
    further_below, below, above, further_above = (padded[cells + step] for step in range(4))
    walls_below = np.searchsorted(walls, values)
    # A side is open if no wall lies between the value and the level on that side.
    is_open_below = np.searchsorted(walls, below) == walls_below
    is_open_above = np.searchsorted(walls, above) == walls_below

    can_go_down = is_free & is_open_below & ((values - below) / deviations <= spacing.deviations)
    can_go_up = is_free & is_open_above & ((above - values) / deviations <= spacing.deviations)
    can_go_down &= is_open_above | (values - below <= _LAST_REACH * (below - further_below))
    can_go_up &= is_open_below | (above - values <= _LAST_REACH * (further_above - above))
    # No value goes to a level without noise, since `_belong_in_table` takes those for unrounded.
    can_go_down &= noise.deviations(below) > 0
    can_go_up &= below != values
    down = np.where(can_go_down, below, np.where(can_go_up, above, values))
    up = np.where(can_go_up, above, down)
    odds = _odds_of_going_up(values, levels, cells, spacing)
    return _Moves(values, deviations, down, up, odds, cells.astype(np.int32))


def _odds_of_going_up(
    values: np.ndarray, levels: np.ndarray, cells: np.ndarray, spacing: Spacing
) -> np.ndarray:
    """Return the share of each value's samples that should go to the level above it.

    Take a smooth density of values `d(v)`, and levels that lie `gap(v)` apart.

    1. In one gap, rounding to the nearest level gives errors that sum to `gap**3 * d' / 24`, since
       the denser half outweighs the other. Over all gaps that is the integral of
       `gap**2 * d' / 24`. By parts, it is the mean of `-(gap**2)' / 24` over the samples.
    2. To lower the point from which values go up by a `shift` sends `d * shift` more samples up,
       each by a whole gap. That raises the mean by `shift`. So `shift = (gap**2)' / 24` cancels
       the error of step 1 for every `d`. The slope is taken from the gaps on both sides.
    3. The odds rise evenly over a *ramp* around that point. It is one unit wide, or as wide as the
       part of a narrowed gap that can reach both levels. A ramp leaves only the share
       `1 - (ramp / gap)**2` of the error of step 1, and so needs only that share of the shift.

    Gaps of half their full width are all ramp, and each sample's expected error is then 0.
    """
    if len(levels) < 2:
        return np.zeros(len(values))
    gaps = np.diff(levels)
    squares = np.pad(np.square(gaps), 1)
    shifts = (squares[2:] - squares[:-2]) / (2 * 24 * gaps)
    ramps = np.maximum(gaps * (1 - spacing.share) / spacing.share, spacing.unit)
    points = levels[:-1] + gaps / 2 - shifts * (1 - np.square(ramps / gaps))
    gap_numbers = (cells - 1).clip(0, len(gaps) - 1)
    # Where the ramp has no width, dividing by it gives a step.
    odds = (values - points[gap_numbers]) / ramps[gap_numbers] + 0.5
    return np.nan_to_num(odds.clip(0, 1))


@kernel
def _choose(
    ranks: np.ndarray,
    moves: _Moves,
    books: np.ndarray,
    column_sums: np.ndarray,
    owed: np.ndarray,
    choices: np.ndarray,
) -> None:
    """Choose a move for each of the (slices, rows, columns) `ranks`, and enter it in the books.

    `choices` gets twice the rank, plus 1 for a move up. `column_sums` is room for a padded row.
    `owed` starts as zeros, and counts how far each value's moves up lag behind its odds.
    """
    slices, rows, columns = ranks.shape
    for number in range(slices):
        plane = ranks[number]
        for y in range(rows):
            _sum_columns(plane, y, moves.cells, column_sums)
            around = 0
            for x in range(_WINDOW - 1):
                around += column_sums[x]
            for x in range(columns):
                rank = plane[y, x]
                around += column_sums[x + _WINDOW - 1]
                neighbours = around - moves.cells[rank]
                around -= column_sums[x]
                brightness = _BRIGHTNESSES_A_LEVEL * neighbours // (_WINDOW * _WINDOW - 1)

                value = moves.values[rank]
                error_down = moves.down[rank] - value
                error_up = moves.up[rank] - value
                errors = books[brightness, _ERRORS]
                if errors * errors > _STRAYING**2 * books[brightness, _SQUARED_ERRORS]:
                    goes_up = errors < 0
                else:
                    owed[rank] += moves.odds[rank]
                    goes_up = owed[rank] > 0.5
                    owed[rank] -= goes_up
                choices[number, y, x] = 2 * rank + goes_up
                if np.isfinite(value):
                    error = error_up if goes_up else error_down
                    books[brightness, _ERRORS] += error
                    books[brightness, _SQUARED_ERRORS] += error * error
                    books[brightness, _DEVIATIONS] += moves.deviations[rank]


@part
def _sum_columns(plane: np.ndarray, y: int, cells: np.ndarray, sums: np.ndarray) -> None:
    """Write the sum of the cells in each column of the window around row `y`, with margins.

    Past an edge, the plane is mirrored, so that a sample is seldom its own neighbour.
    """
    rows, columns = plane.shape
    sums[:] = 0
    for row in range(y - _REACH, y + _REACH + 1):
        ranks = plane[_mirrored(row, rows)]
        for x in range(columns):
            sums[_REACH + x] += cells[ranks[x]]
    for x in range(_REACH):
        sums[x] = sums[_REACH + _mirrored(x - _REACH, columns)]
        sums[_REACH + columns + x] = sums[_REACH + _mirrored(columns + x, columns)]


@part
def _mirrored(place: int, length: int) -> int:
    """Return a place that may lie past either end of an axis, reflected into the axis."""
    return max(length - 1 - abs(length - 1 - abs(place)), 0)


def _is_biased(books: np.ndarray) -> bool:
    """Return whether the errors at any brightness add up to more than chance explains."""
    padded = np.pad(books, ((1, 1), (0, 0)))
    pooled = padded[:-2] + padded[1:-1] + padded[2:]  # A flat region spreads over a few rows.
    errors, squared_errors, deviations = np.concatenate([books, pooled]).T
    allowed = _MOST_BIAS * deviations + _CHANCE_DEVIATIONS * np.sqrt(squared_errors)
    return bool((np.abs(errors) > allowed).any())


def _after_moving(table: np.ndarray, moves: _Moves, choices: np.ndarray) -> _Channel:
    """Return the channel whose values were `table`, once the chosen moves are made."""
    targets = np.stack([moves.down, moves.up], axis=1)
    # A value that stays is taken from the table, since float64 may not hold all its bits.
    stays = (targets == moves.values[:, None]) | np.isnan(targets)
    typed_targets = np.where(stays, table[:, None], targets.astype(table.dtype)).ravel()
    is_chosen = np.bincount(choices.ravel(), minlength=len(typed_targets)) > 0
    chosen = _ranked(typed_targets[is_chosen])
    ranks = np.zeros(len(typed_targets), np.int32)
    ranks[is_chosen] = chosen.ranks
    return _Channel(chosen.table, ranks[choices])
