"""The training points of one picture's SIREN: what it reads at a pixel, and what it should add.

The SIREN is the last stage of decoding. It corrects what the wavelet coefficients and the synthesis
network have made, in *local steps*, which are the quantiser's steps at each pixel.
"""

import math
from collections.abc import Callable

import numpy as np

from bayesinr.bitstream.lossy_tiles import Box
from bayesinr.codecs.photo.layout import FEATURES
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.synthesis import Tile, Window, tile_windows
from bayesinr.inr.correction.pixels import MOST_POINTS, Pixels, random_subset
from bayesinr.kernels.jit import kernel
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

# Synthesis takes time for each pixel, so a large picture's points come from *patches* of it.
_PATCH_SIDE = 48  # In positions, each of which has 2x2 pixels.
_PATCH_PIXELS = 3 * MOST_POINTS  # The patches have about this many pixels in all.
_PATCH_POINTS = 2**18  # With more, they would set the peak of a large picture's memory.
_GOLDEN_RATIO = 0.618034  # The fractions of its multiples spread evenly.


def pixels_of(level: Level, planes_in: Callable[[Box], np.ndarray], threads: Threads) -> Pixels:
    """Return the points at a picture's pixels, or at a fixed random choice of them if it is large.

    `level` is the coded finest level of the pyramid. `planes_in` returns a window on the picture
    that the SIREN should come near: (rows, columns, 3), on the scale of 8-bit samples.
    """
    area = math.prod(level.size)
    windows = tile_windows(level)
    most_points = MOST_POINTS
    if area > 2 * _PATCH_PIXELS:
        windows = _patches(level)
        most_points = _PATCH_POINTS
    height, width = level.size
    # A window's last positions may have only one row or one column of pixels.
    areas = [
        len(range(height)[2 * rows.start : 2 * rows.stop])
        * len(range(width)[2 * columns.start : 2 * columns.stop])
        for rows, columns in windows
    ]
    share = min(most_points / sum(areas), 1)
    starts = np.cumsum([0, *(math.ceil(share * window_area) for window_area in areas)])
    inputs = np.empty((starts[-1], FEATURES), np.float32)
    targets = np.empty((starts[-1], 3), np.float32)

    def fill_points(number: int) -> None:
        """Fill in the inputs and the targets of the window with this number."""
        tile = Tile(level, windows[number])
        pixel_rows, pixel_columns = tile.pixels
        _, tile_width = tile.size
        wanted = planes_in((pixel_rows, pixel_columns)) / level.canvas.step
        rng = np.random.default_rng([pixel_rows.start, pixel_columns.start])
        is_chosen = np.zeros(tile.size, bool)
        is_chosen.flat[random_subset(is_chosen.size, share, rng)] = True
        start = starts[number]
        for strip in tile.strips():
            chosen = np.flatnonzero(is_chosen[strip.rows])
            points = slice(start, start + len(chosen))
            # The features' rows are padded, and the targets' are not.
            row_padding = strip.base.shape[2] - tile_width
            columns = chosen + chosen // tile_width * row_padding
            _copy_columns(strip.features, columns, inputs[points])
            misses = wanted[strip.rows] - strip.base[..., :tile_width].transpose(1, 2, 0)
            misses /= strip.ratios[:, :tile_width, None]
            targets[points] = misses.reshape(-1, 3).take(chosen, 0)
            start = points.stop

    threads.map(fill_points, range(len(windows)))
    return Pixels.of(inputs, targets, area, level.canvas.colour, ERROR_WEIGHT)


@kernel
def _copy_columns(source: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Copy some columns of `source` to the rows of `out`."""
    for row in range(len(columns)):
        column = np.uint64(columns[row])
        for number in range(len(source)):
            out[row, number] = source[number, column]


def _patches(level: Level) -> list[Window]:
    """Return small windows that are spread evenly over the level, and have `_PATCH_PIXELS`."""
    rows, columns = level.grid
    height = min(_PATCH_SIDE, rows)
    width = min(_PATCH_SIDE, columns)
    count = _PATCH_PIXELS // (4 * height * width)
    patches = []
    for number in range(count):
        top = round((number + 0.5) / count * (rows - height))
        left = round(number * _GOLDEN_RATIO % 1 * (columns - width))
        patches.append((range(top, top + height), range(left, left + width)))
    return patches
