"""The training points of one picture's SIREN: what it reads at a pixel, and what it should add.

The SIREN is the last stage of decoding. It corrects what the wavelet coefficients and the synthesis
network have made, in *local steps*, which are the quantiser's steps at each pixel.
"""

import math

import numpy as np

from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.synthesis import Tile, Window, tile_windows
from bayesinr.inr.correction.pixels import MOST_POINTS, Pixels, random_subset
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT


def pixels_of(level: Level, planes: np.ndarray, threads: Threads) -> Pixels:
    """Return the points at a picture's pixels, or at a fixed random choice of them if it is large.

    `level` is the coded finest level of the pyramid. `planes` is the picture that the SIREN should
    come near: (height, width, 3), on the scale of 8-bit samples.
    """
    area = math.prod(level.size)

    def tile_points(window: Window) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the (points, features) inputs and (points, 3) targets of each strip of a tile."""
        tile = Tile(level, window)
        width = tile.size[1]
        rng = np.random.default_rng([span.start for span in window])
        points = []
        for strip in tile.strips():
            base = strip.base[..., :width].transpose(1, 2, 0)
            targets = planes[tile.pixels][strip.rows] / level.canvas.step - base
            targets /= strip.ratios[:, :width, None]
            chosen = random_subset(len(targets) * width, MOST_POINTS / area, rng)
            # The features' rows are padded, and the targets' are not.
            row_padding = strip.base.shape[2] - width
            inputs = strip.features.T[chosen + chosen // width * row_padding]
            points.append((inputs, targets.reshape(-1, 3)[chosen]))
        return points

    strips = (strip for tile in threads.map(tile_points, tile_windows(level)) for strip in tile)
    return Pixels.of(strips, area, level.canvas.colour, ERROR_WEIGHT)
