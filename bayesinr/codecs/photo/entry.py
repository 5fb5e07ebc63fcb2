"""Entering a level of the pyramid: its first state, from the coarser level's and the low band.

The *state* is the context model's int16 activations at each position of the level's padded grid.
Each 2x2 of positions first *inherits* the coarser level's state. A network then adds what the
*entry features* show. Most of those are the low band's four *differences*: its *slope* to the next
sample and the *bend* of that slope, along the rows and then along the columns. A network reads them
*squashed*, by a signed log(1 + |x|).

A *ratio* is a local quantiser step over the file's, and a *shift* is its logarithm in 32nds of an
octave. An activation of `UNIT` stands for 1. A `position` is an index into the level's padded grid,
as `Grid` explains, and a `place` is one into a padded grid of only the rows in hand. Indices are
cast to unsigned integers, which spares numba's check for a negative one.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import GRID, SQUASHED, UNIT, activation_one, squash_one
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import (
    BEND_X,
    LOW,
    MAPPED_ENTRY_FEATURES,
    MIDDLE_STEP,
    STEP_FEATURE_RANGE,
    Entry,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.step_map import (
    INDICES_PER_SHIFT,
    SHIFTS_PER_OCTAVE,
    LocalRatios,
    ratio_at,
)
from bayesinr.kernels.jit import kernel, part, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, padded, steps
from bayesinr.runtime.threads import Threads

# Where each group of entry features starts, as plain numbers that a kernel can read.
_CHROMA = Entry.CHROMA.at.start
_BENDS = Entry.BENDS.at.start
_TOGETHER = Entry.TOGETHER.at.start
_LOW = Entry.LOW.at.start
_COARSENESS = Entry.COARSENESS.at.start
_ODD_ROW = Entry.ODD_ROW.at.start
_STEP_MAP = Entry.STEP_MAP.at.start
_FINEST_STEP, _COARSEST_STEP = STEP_FEATURE_RANGE
_ACTIVATION_PER_SHIFT = UNIT // SHIFTS_PER_OCTAVE  # So that a network reads an octave as 1.
# These are the four differences, along the last axis of `squashed_differences`.
_ROW_SLOPE, _ROW_BEND, _COLUMN_SLOPE, _COLUMN_BEND = range(4)


class _Rows(NamedTuple):
    """Some rows of a level's grid, and what a kernel must know of the grid."""

    first: int
    stop: int
    grid_rows: int
    columns: int
    pitch: int  # The distance from one row to the next, in positions.
    origin: int  # The position of the grid's top left corner.

    @classmethod
    def of(cls, grid: Grid, rows: slice) -> "_Rows":
        """Return these rows of this grid."""
        return cls(rows.start, rows.stop, grid.rows, grid.columns, grid.pitch, grid.origin)


class _Steps(NamedTuple):
    """What the entry features tell of the quantiser's step."""

    colour_scale: np.float32  # The low band times this is an activation.
    shifts: np.ndarray  # (positions, 1): those of the step map's cells.
    luma_step_index: int  # The file's step index, with this level's weight for luma.
    # Luma's shift less the coarser level's, the same for chroma, and chroma's less luma's.
    shift_differences: np.ndarray


def copy_low_band(level: Level, parent: Level, threads: Threads) -> None:
    """Set a level's low band to the coarser level's picture."""
    low_band = level.grid.view(level.planes[LOW])
    threads.map(
        lambda rows: parent.copy_picture(low_band[rows], rows.start), level.grid.row_batches()
    )


def inherited_state(level: Level, parent: Level, threads: Threads) -> np.ndarray:
    """Return what each position of the coarser level hands down, on that level's padded grid."""
    inherited = np.empty((parent.grid.size, level.entry.width), np.int16)

    def hand_down(positions: slice) -> None:
        """Run the inheriting network on some of the coarser level's positions."""
        level.context.inherit(parent.state[positions], into=inherited[positions])

    threads.share(hand_down, len(inherited))
    return inherited


def inherit(level: Level, inherited: np.ndarray, threads: Threads) -> None:
    """Set each 2x2 of a level's state to its position's row of the `inherited_state`."""
    grid = level.grid
    parent = _Rows.of(grid.parent, slice(0, grid.parent.rows))
    threads.map(
        lambda rows: _spread(inherited, parent, _Rows.of(grid, rows), level.state),
        grid.row_batches(),
    )


def add_low_band(level: Level, threads: Threads) -> None:
    """Add what the low band shows to a level's state, and store its bends in the level's planes."""
    grid = level.grid
    local_steps = _steps_of(level)

    def enter_rows(rows: slice) -> None:
        """Add the entry network's output to the state in some rows."""
        low_band = level.planes[LOW]
        differences = squashed_differences(level, low_band, level.planes, rows)
        positions = grid.positions(rows)
        features = np.empty((len(positions), padded(MAPPED_ENTRY_FEATURES)), np.int16)
        _copy_luma_windows(
            differences.view(np.int64), _Rows.of(grid, rows), features.view(np.int64)
        )
        _fill_other_features(differences, low_band, local_steps, _Rows.of(grid, rows), features)
        # The network reads the state and the features at these positions, and adds to that state.
        level.entry(level.state, positions, extra=features, add_to=level.state, at=positions)

    threads.map(enter_rows, grid.row_batches())


def squashed_differences(
    level: Level, low_band: np.ndarray, planes: np.ndarray, rows: slice
) -> np.ndarray:
    """Return the differences of a (positions, 3) low band in some rows, as activations.

    The result is (positions, 3 colours, 4), on a padded grid of only those rows. Its border has
    luma's differences in the rows above and below. The two bends are also stored in `planes`. All
    are in local steps.
    """
    squashed = np.zeros((Grid(rows.stop - rows.start, level.grid.columns).size, 3, 4), np.int16)
    span = _Rows.of(level.grid, rows)
    bend_planes = planes[BEND_X:]
    _squash_differences(low_band, level.local_ratios, span, SQUASHED, bend_planes, squashed)
    return squashed


def _steps_of(level: Level) -> _Steps:
    """Return what a level's entry features tell of its step.

    The shifts tell the network how the step differs from the coarser level's, whose state it has
    inherited, and between luma and chroma.
    """
    luma_shift, chroma_shift, _ = level.colour_shifts
    coarser_luma_shift, coarser_chroma_shift, _ = level.canvas.map.colour_shifts(level.index + 1)
    shift_differences = [
        luma_shift - coarser_luma_shift,
        chroma_shift - coarser_chroma_shift,
        chroma_shift - luma_shift,
    ]
    return _Steps(
        colour_scale=level.colour_scale,
        shifts=level.shifts,
        luma_step_index=int(level.canvas.step_index) + INDICES_PER_SHIFT * int(luma_shift),
        shift_differences=np.array(shift_differences, np.int64),
    )


@vector_kernel
def _spread(inherited: Array, parent: _Rows, rows: _Rows, state: Array) -> None:
    """Copy to the state in some rows what their positions inherit from the `parent` grid."""
    for row in steps(rows.stop, start=rows.first):
        source = (row >> 1) * parent.pitch + parent.origin
        target = row * rows.pitch + rows.origin
        for column in steps(rows.columns):
            for channel in steps(state.shape[1], LANES):
                state[target + column, channel] = inherited[source + (column >> 1), channel]


@part
def _in_local_steps(difference: np.float32, ratio: np.float32) -> np.float32:
    """Return a difference over its ratio, rounded to the coefficients' grid."""
    return np.float32(np.rint(difference / ratio * np.float32(GRID)) * np.float32(1 / GRID))


@kernel
def _squash_differences(
    low_band: np.ndarray,
    ratios: LocalRatios,
    rows: _Rows,
    squash_table: np.ndarray,
    bends: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` and the two planes of `bends`, as `squashed_differences` explains."""
    for row in range(max(rows.first - 1, 0), min(rows.stop + 1, rows.grid_rows)):
        is_border = row < rows.first or row >= rows.stop
        # At an edge a sample is its own neighbour, which gives a slope of 0.
        up = rows.pitch if row > 0 else 0
        down = rows.pitch if row < rows.grid_rows - 1 else 0
        for colour in range(1 if is_border else 3):
            for column in range(rows.columns):
                position = rows.origin + row * rows.pitch + column
                left = 1 if column > 0 else 0
                right = 1 if column < rows.columns - 1 else 0
                sample = low_band[np.uint64(position), colour]
                ratio = ratio_at(ratios, position, colour)
                place = np.uint64(position - rows.first * rows.pitch)
                for axis in range(2):
                    after = position + (down if axis else right)
                    before = position - (up if axis else left)
                    slope = low_band[np.uint64(after), colour] - sample
                    bend = slope - (sample - low_band[np.uint64(before), colour])
                    if not ratios.is_flat:  # Otherwise every ratio is 1.
                        slope = _in_local_steps(slope, ratio)
                        bend = _in_local_steps(bend, ratio)
                    out[place, colour, 2 * axis] = squash_one(slope, squash_table)
                    out[place, colour, 2 * axis + 1] = squash_one(bend, squash_table)
                    if not is_border:
                        bends[axis, np.uint64(position), colour] = bend


@part
def _copy_luma_window(words: np.ndarray, place: int, pitch: int, out: np.ndarray) -> None:
    """Set the first nine of `out` to luma's word at each position of a 3x3 window, row by row."""
    for down in range(3):
        for right in range(3):
            out[3 * down + right] = words[np.uint64(place + (down - 1) * pitch + right - 1), 0, 0]


@kernel
def _copy_luma_windows(words: np.ndarray, rows: _Rows, out: np.ndarray) -> None:
    """Fill in the features `Entry.LUMA`, and clear the padding at the end of each row of `out`.

    Both arrays are seen as 64-bit words, each of which has one colour's four differences.
    """
    for row in range(rows.stop - rows.first):
        for column in range(rows.columns):
            features = out[np.uint64(row * rows.columns + column)]
            _copy_luma_window(words, rows.origin + row * rows.pitch + column, rows.pitch, features)
            features[-1] = 0  # This word has all the padding, and a feature that is set later.


@kernel
def _fill_other_features(
    differences: np.ndarray, low_band: np.ndarray, local_steps: _Steps, rows: _Rows, out: np.ndarray
) -> None:
    """Fill in the features that `Entry` lists after `LUMA`. `out` has a row for each position."""
    for row in range(rows.stop - rows.first):
        for column in range(rows.columns):
            i = np.uint64(row * rows.columns + column)
            place = np.uint64(rows.origin + row * rows.pitch + column)
            position = np.uint64(rows.origin + (rows.first + row) * rows.pitch + column)
            for colour in range(3):
                out[i, _BENDS + colour] = abs(differences[place, colour, _ROW_BEND])
                out[i, _BENDS + 3 + colour] = abs(differences[place, colour, _COLUMN_BEND])
                low = low_band[position, colour] * local_steps.colour_scale
                out[i, _LOW + colour] = activation_one(low)
            for chroma in range(2):
                colour = 1 + chroma
                for kind in range(4):
                    out[i, _CHROMA + 2 * kind + chroma] = differences[place, colour, kind]
                # A quarter of the dot product of luma's gradient and this chroma's says whether
                # their edges go together. A product of activations has one `UNIT` too many.
                across = differences[place, 0, _ROW_SLOPE] * differences[place, colour, _ROW_SLOPE]
                luma_down = differences[place, 0, _COLUMN_SLOPE]
                down = luma_down * differences[place, colour, _COLUMN_SLOPE]
                out[i, _TOGETHER + chroma] = activation_one((across + down) / (4 * UNIT))

            # The ranges of the step and of a map keep all of these within an activation's.
            shift = local_steps.shifts[position, 0]
            coarseness = local_steps.luma_step_index + INDICES_PER_SHIFT * shift - MIDDLE_STEP
            coarseness = min(max(coarseness, _FINEST_STEP), _COARSEST_STEP)
            out[i, _COARSENESS] = np.rint(coarseness / 2)  # So a network reads two octaves as 1.
            out[i, _ODD_ROW] = UNIT * ((rows.first + row) & 1)
            out[i, _STEP_MAP] = shift * _ACTIVATION_PER_SHIFT
            for number in range(3):
                difference = local_steps.shift_differences[number]
                out[i, _STEP_MAP + 1 + number] = difference * _ACTIVATION_PER_SHIFT
