"""A level's four wavelet bands turned into the finer picture, and windows on that picture.

These kernels do to a level's padded grid what `pyramid.unlift` and `pyramid.interleave` do to any
bands, and give the same bits. They go over the memory twice, where numpy would take some fifty
turns, and threads can share them.

*Lifting* computes a wavelet transform in four *steps*. A signal is split into a *low* half, of its
even samples, and a *high* half. Each step adds to every sample of one half a multiple of its two
neighbours in the other. Undoing that *merges* the halves.

`planes` is (4 bands, positions, 3 colours). After `undo_level`, each plane holds one corner of
every 2x2 of the picture's samples. The kernels that lift see all the planes as one flat array of
`samples`, in which a neighbour along the row is three elements away.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import snap_one
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import ACROSS, DIAGONAL
from bayesinr.codecs.photo.pyramid import GAIN, LIFTS
from bayesinr.codecs.photo.step_map import LocalRatios, ratio_at
from bayesinr.kernels.jit import kernel
from bayesinr.runtime.threads import Threads

_LOW_GAIN = np.float32(1 / GAIN)
_HIGH_GAIN = np.float32(GAIN)
# Lifting is undone by the opposite factors, the last first. They change low and high by turns.
_UNDOING_FACTORS = tuple(np.float32(-factor) for factor in reversed(LIFTS))
_SAMPLES_TO_SHARE = 2**15  # Waking a thread takes as long as the work on fewer.


class Layout(NamedTuple):
    """The size of the picture, and where its level's grid lies in a plane."""

    height: int
    width: int
    origin: int  # The position of the grid's top left corner.
    pitch: int  # The distance from one row to the next, in positions.

    @classmethod
    def of(cls, size: tuple[int, int], grid: Grid) -> "Layout":
        """Return the layout of a picture of this size, whose bands lie on `grid`."""
        return cls(*size, grid.origin, grid.pitch)


def undo_level(planes: np.ndarray, layout: Layout, ratios: LocalRatios, threads: Threads) -> None:
    """Turn the bands into the picture's corners, in place, as multiples of the coefficients' grid.

    The detail bands are first multiplied by their `ratios`, which are the local quantiser steps
    over the file's.
    """
    samples = planes.reshape(-1)
    rows = (layout.height + 1) // 2
    columns = (layout.width + 1) // 2

    def merge_rows(part: slice) -> None:
        """Scale some rows of the detail bands, and undo the lifting along those rows."""
        stop = min(part.stop, rows)
        if not ratios.is_flat:
            first_position = layout.origin + part.start * layout.pitch
            _scale_details(planes, ratios, first_position, layout.origin + stop * layout.pitch)
        if layout.width > 1:
            _merge_rows(samples, layout, part.start, stop)

    def merge_columns(part: slice) -> None:
        """Undo the lifting along some columns."""
        _merge_columns(samples, layout, part.start, part.stop)

    threads.share(merge_rows, rows, grain=-(-_SAMPLES_TO_SHARE // columns))
    threads.share(merge_columns, columns, grain=-(-_SAMPLES_TO_SHARE // rows))


@kernel
def _scale_details(planes: np.ndarray, ratios: LocalRatios, start: int, stop: int) -> None:
    """Multiply the three detail bands by their ratios, in a range of positions."""
    for position in range(start, stop):
        for colour in range(3):
            ratio = ratio_at(ratios, position, colour)
            for band in range(ACROSS, DIAGONAL + 1):
                planes[band, np.uint64(position), colour] *= ratio


@kernel
def _scale(samples: np.ndarray, start: int, count: int, factor: np.float32) -> None:
    """Multiply `count` samples by a factor."""
    for i in range(count):
        samples[np.uint64(start + i)] *= factor


@kernel
def _snap(samples: np.ndarray, start: int, count: int) -> None:
    """Make each of `count` samples the nearest valid coefficient."""
    for i in range(count):
        samples[np.uint64(start + i)] = snap_one(samples[np.uint64(start + i)])


@kernel
def _lift(samples: np.ndarray, starts: tuple[int, int, int], count: int, step: int) -> None:
    """Undo a lifting step for `count` samples. `starts` are theirs and their two neighbours'."""
    target, before, after = starts
    factor = _UNDOING_FACTORS[step]
    for i in range(count):
        neighbours = samples[np.uint64(before + i)] + samples[np.uint64(after + i)]
        samples[np.uint64(target + i)] += neighbours * factor


@kernel
def _merge_rows(samples: np.ndarray, layout: Layout, first_row: int, stop_row: int) -> None:
    """Undo the lifting along some rows of the bands. Each half repeats its end samples past them.

    The low and high halves are planes 0 and 1 for the first `pair`, and 2 and 3 for the second.
    """
    plane_length = len(samples) // 4
    low_count = 3 * ((layout.width + 1) // 2)
    high_count = 3 * (layout.width // 2)
    for row in range(first_row, stop_row):
        # The last row of an odd height has only the first pair of bands.
        for pair in range(2 if row < layout.height // 2 else 1):
            low = 2 * pair * plane_length + 3 * (layout.origin + row * layout.pitch)
            high = low + plane_length
            last_low = low + low_count - 3
            last_high = high + high_count - 3
            _scale(samples, low, low_count, _LOW_GAIN)
            _scale(samples, high, high_count, _HIGH_GAIN)
            for step in range(4):
                # An even step changes the low half: its first sample, those between two high ones,
                # and then any past the high ones, which only an odd width has. An odd step changes
                # the high half, whose last sample has no low one after it if the width is even.
                if step % 2 == 0:
                    _lift(samples, (low, high, high), 3, step)
                    _lift(samples, (low + 3, high, high + 3), high_count - 3, step)
                    _lift(samples, (last_low, last_high, last_high), low_count - high_count, step)
                else:
                    _lift(samples, (high, low, low + 3), low_count - 3, step)
                    _lift(
                        samples, (last_high, last_low, last_low), high_count + 3 - low_count, step
                    )


@kernel
def _merge_columns(
    samples: np.ndarray, layout: Layout, first_column: int, stop_column: int
) -> None:
    """Undo the lifting along some columns, and round their samples.

    The low and high halves are planes 0 and 2 for the first `pair`, and 1 and 3 for the second.

    It goes down the rows once, so that they stay in the cache. The row `front` is scaled, and the
    four steps follow 0, 1, 1 and 2 rows behind it, which is as closely as what they read allows.
    The row that is 2 behind is then final, and is rounded.
    """
    plane_length = len(samples) // 4
    stride = 3 * layout.pitch
    row_counts = ((layout.height + 1) // 2, layout.height // 2)  # Of the low half and the high.
    for pair in range(2):
        count = 3 * (min(stop_column, (layout.width + 1 - pair) // 2) - first_column)
        low = pair * plane_length + 3 * (layout.origin + first_column)
        starts = (low, low + 2 * plane_length)
        for front in range(row_counts[0] + 2):
            for half in range(2):
                if front < row_counts[half] and layout.height > 1:
                    gain = _HIGH_GAIN if half else _LOW_GAIN
                    _scale(samples, starts[half] + front * stride, count, gain)
            for step in range(4 if layout.height > 1 else 0):
                half = step % 2  # The one that this step changes.
                row = front - (step + 1) // 2
                if 0 <= row < row_counts[half]:
                    target = starts[half] + row * stride
                    before = starts[1 - half] + max(row + half - 1, 0) * stride
                    after = starts[1 - half] + min(row + half, row_counts[1 - half] - 1) * stride
                    _lift(samples, (target, before, after), count, step)
            for half in range(2):
                if 0 <= front - 2 < row_counts[half]:
                    _snap(samples, starts[half] + (front - 2) * stride, count)


@kernel
def copy_window(planes: np.ndarray, layout: Layout, top: int, left: int, out: np.ndarray) -> None:
    """Fill `out`, (rows, columns, 3), with the picture from `top` and `left` on.

    The picture repeats its outermost samples past its edges. Some of the columns must lie in it.
    """
    rows, columns, _ = out.shape
    first_inside = max(-left, 0)
    stop_inside = min(layout.width - left, columns)
    for row in range(rows):
        y = min(max(top + row, 0), layout.height - 1)
        row_start = layout.origin + (y >> 1) * layout.pitch
        for first in range(first_inside, first_inside + 2):  # Each turn fills every other column.
            # The last bit of each coordinate picks the plane, and the others the position in it.
            corner = np.uint64(2 * (y & 1) + ((left + first) & 1))
            start = row_start + ((left + first) >> 1)
            for i in range((stop_inside - first + 1) // 2):
                for colour in range(3):
                    sample = planes[corner, np.uint64(start + i), colour]
                    out[row, np.uint64(first + 2 * i), colour] = sample
        for colour in range(3):
            for column in range(first_inside):
                out[row, column, colour] = out[row, first_inside, colour]
            for column in range(stop_inside, columns):
                out[row, column, colour] = out[row, stop_inside - 1, colour]
