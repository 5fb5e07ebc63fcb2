"""What the SIREN reads at a picture's pixels, and what it should add there."""

import math

import numpy as np

from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.synthesis import Tile, Window, tile_windows
from bayesinr.inr.points import MOST_POINTS, Pixels, some_of
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT


def pixels_of(level: Level, planes: np.ndarray, threads: Threads) -> Pixels:
    """`planes` is (height, width, 3) in levels."""
    area, canvas = math.prod(level.size), level.canvas

    def of_tile(window: Window) -> list[tuple[np.ndarray, np.ndarray]]:
        tile, pairs = Tile(level, window), []
        rng, width = np.random.default_rng([x.start for x in window]), tile.size[1]
        for rows, base, ratios, features in tile.pieces():
            wanted = planes[tile.pixels][rows] / canvas.step - base[..., :width].transpose(1, 2, 0)
            wanted /= ratios[:, :width, None]
            chosen = some_of(len(wanted) * width, MOST_POINTS / area, rng)
            places = chosen + chosen // width * (base.shape[2] - width)
            pairs.append((features.T[places], wanted.reshape(-1, 3)[chosen]))
        return pairs

    pairs = (pair for tile in threads.map(of_tile, tile_windows(level)) for pair in tile)
    return Pixels.of(pairs, area, canvas.colour, ERROR_WEIGHT)
