"""Rounding a tile's samples within some deviations of their noise, without shifting any mean.

Each channel is rounded to its own *levels*, which `noise_levels` chooses. Most samples can reach
only one level. A few can reach two, and those keep the books: each goes whichever way brings the
sum of the errors at its brightness nearer to 0. A sample's *brightness* is taken from its
neighbours, so that its own noise has no say in it.

As under any bound, NaN, infinities and *keys*, which are no-data values, never move, and no other
sample takes a key. Nor does a *wall* move: the least or the greatest value, or one at which a plane
saturates. No other sample reaches or passes a wall.

A decoder knows nothing of this. The levels become a table of ranks, which the format has anyway.
The table holds the channels' levels one after another, so that each channel's ranks have no gaps.
"""

from itertools import product
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.extremes import clipping_values
from bayesinr.codecs.exact.layout import MOST_BITS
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
from bayesinr.kernels.jit import kernel
from bayesinr.sensor import Noise

# If the errors do not cancel, the gaps between levels are narrowed to these shares in turn. At the
# last, every sample can reach two levels.
_GAP_SHARES = (1.0, 0.8, 0.5)
_LARGEST_VALUE = 2.0**52  # Beyond this, float64 does not hold every integer or its half.
_SHORT_TABLE = 256  # A longer table must have fewer values than half the samples.
_BRIGHTNESSES_A_LEVEL = 2
_MOST_BIAS = 0.008  # In deviations. A mean error counts as bias only beyond this and chance.
_CHANCE_DEVIATIONS = 4  # A sum of random errors is rarely past so many of its own deviations.
# The columns of the books, which have a row for each brightness.
_ERRORS, _SQUARED_ERRORS, _DEVIATIONS = range(3)


class _Channel(NamedTuple):
    """One channel of a tile, as ranks in a table of its values."""

    table: np.ndarray  # It has the sorted, distinct values, in the samples' type.
    ranks: np.ndarray  # It is int32, with each sample's place in the table.


class _Moves(NamedTuple):
    """Where each distinct value of a channel may go. With one choice, `down` and `up` are alike."""

    values: np.ndarray  # They are float64, as are the next three.
    deviations: np.ndarray
    down: np.ndarray
    up: np.ndarray
    cells: np.ndarray  # So many levels lie at or below the value.


def rounded_codes(samples: np.ndarray, bound: Bound) -> Codes | None:
    """Return the codes of (slices, rows, columns, channels), within a bound in units of noise.

    The result is `None` if rounding leaves so many values that their table would gain nothing.
    """
    assert bound.noise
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
    """Return which of a channel's values get a rank. The others never moved, and are listed.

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
    keys = np.array(bound.keys).astype(samples.dtype)
    is_free &= ~np.isin(original.table, keys)
    if noise.is_zero or not is_free.any():
        return original
    walls = _walls(samples, original.table[is_free], keys)
    is_free &= ~np.isin(values, walls)

    # A larger tolerance would be of no use, since the levels can lie no further apart.
    tolerance = min(bound.noise.deviations, WIDEST_GAP / 2)
    for share in _GAP_SHARES[:1] if bound.uses_fixed_grid else _GAP_SHARES:
        if bound.uses_fixed_grid:
            spacing = Spacing.of(noise, tolerance, samples.dtype.kind != "f", share)
            levels = _fixed_levels_between(walls, spacing, keys)
        else:
            spacing = Spacing.of(noise, tolerance, _unit_of(values[is_free]), share)
            runs = np.split(values[is_free], np.searchsorted(values[is_free], walls))
            levels = np.concatenate([levels_among(run, spacing) for run in runs])
        moves = _moves_to(levels, values, is_free, walls, noise, tolerance)
        choices = np.empty(samples.shape, np.int32)
        books = np.zeros((_BRIGHTNESSES_A_LEVEL * len(levels) + 1, 3))
        _choose(original.ranks, moves, books, choices)
        if not _is_biased(books):
            return _after_moving(original.table, moves, choices)
    return original


def _ranked(samples: np.ndarray) -> _Channel:
    """Return the samples as they are, as ranks in a table of their distinct bit patterns."""
    keys = sort_keys(samples)
    if samples.itemsize <= 2:  # Counting is far quicker than sorting.
        occurs = np.bincount(keys.ravel()) > 0
        table = np.flatnonzero(occurs).astype(keys.dtype)
        ranks = (occurs.cumsum(dtype=np.int32) - 1)[keys]
    else:
        table, ranks = np.unique(keys, return_inverse=True)
    ranks = np.ascontiguousarray(ranks.reshape(samples.shape), np.int32)
    return _Channel(from_sort_keys(table, samples.dtype), ranks)


def _walls(samples: np.ndarray, values: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return a channel's sorted walls, as float64. `values` are its sorted, ordinary ones."""
    clipped = np.fromiter(clipping_values(samples[..., None]), samples.dtype)
    clipped = clipped[np.isfinite(clipped) & ~np.isin(clipped, keys)]
    return np.unique(np.concatenate([values[[0, -1]], clipped]).astype(np.float64))


def _unit_of(values: np.ndarray) -> float:
    """Return the step of the lattice that these sorted values lie on, or 0 if they are not whole.

    A camera that shifts its 12 bits to the top of 16 has a step of 16.
    """
    if len(values) < 2 or (values % 1).any() or np.abs(values).max() >= _LARGEST_VALUE:
        return 0
    return float(np.gcd.reduce(np.diff(values).astype(np.int64)))


def _fixed_levels_between(walls: np.ndarray, spacing: Spacing, keys: np.ndarray) -> np.ndarray:
    """Return the fixed grid's levels between the outer walls, as the type of `keys` holds them."""
    avoids_zero = bool(keys.dtype.kind == "u" or (keys == 0).any())
    levels = fixed_levels(float(walls[0]), float(walls[-1]), spacing, avoids_zero=avoids_zero)
    typed_levels = np.unique(levels[(walls[0] < levels) & (levels < walls[-1])].astype(keys.dtype))
    return np.setdiff1d(typed_levels[~np.isin(typed_levels, keys)].astype(np.float64), walls)


def _moves_to(
    levels: np.ndarray,
    values: np.ndarray,
    is_free: np.ndarray,
    walls: np.ndarray,
    noise: Noise,
    tolerance: float,
) -> _Moves:
    """Return the levels that each value can reach, within `tolerance` deviations and the walls.

    A value stays if it is not free, is a level, or can reach none.
    """
    deviations = noise.deviations(values)
    cells = np.searchsorted(levels, values, "right")
    padded_levels = np.concatenate([[-np.inf], levels, [np.inf]])
    below = padded_levels[cells]
    above = padded_levels[cells + 1]
    walls_below = np.searchsorted(walls, values)
    can_go_down = ((values - below) / deviations <= tolerance) & (
        np.searchsorted(walls, below) == walls_below
    )
    can_go_up = ((above - values) / deviations <= tolerance) & (
        np.searchsorted(walls, above) == walls_below
    )
    # A level that has no noise could be listed as an exception, as if nothing had moved to it.
    can_go_down &= is_free & (noise.deviations(below) > 0)
    can_go_up &= is_free & (below != values)
    down = np.where(can_go_down, below, np.where(can_go_up, above, values))
    up = np.where(can_go_up, above, down)
    return _Moves(values, deviations, down, up, cells.astype(np.int32))


@kernel
def _choose(ranks: np.ndarray, moves: _Moves, books: np.ndarray, choices: np.ndarray) -> None:
    """Choose a move for each of the (slices, rows, columns) `ranks`, and enter it in the books.

    `choices` gets twice the rank, plus 1 for a move up.
    """
    slices, rows, columns = ranks.shape
    cells = moves.cells
    for number in range(slices):
        plane = ranks[number]
        for y in range(rows):
            # At an edge, the neighbour on the other side counts twice.
            above = y - 1 if y else min(1, rows - 1)
            below = y + 1 if y + 1 < rows else above
            for x in range(columns):
                rank = plane[y, x]
                value = moves.values[rank]
                if not np.isfinite(value):
                    choices[number, y, x] = 2 * rank
                    continue
                left = x - 1 if x else min(1, columns - 1)
                right = x + 1 if x + 1 < columns else left
                around = cells[plane[y, left]] + cells[plane[y, right]]
                for row in (above, below):
                    around += cells[plane[row, left]] + cells[plane[row, right]]
                    around += cells[plane[row, x]]
                brightness = _BRIGHTNESSES_A_LEVEL * around // 8

                error_down = moves.down[rank] - value
                error_up = moves.up[rank] - value
                goes_up = 2 * books[brightness, _ERRORS] + error_down + error_up < 0
                error = error_up if goes_up else error_down
                choices[number, y, x] = 2 * rank + goes_up
                books[brightness, _ERRORS] += error
                books[brightness, _SQUARED_ERRORS] += error * error
                books[brightness, _DEVIATIONS] += moves.deviations[rank]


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
