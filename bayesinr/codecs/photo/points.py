"""What the SIREN reads at a picture's pixels, and what it should add there."""

import math

import numpy as np

from bayesinr.codecs.photo.synthesis import Tile, Window, windows
from bayesinr.codecs.photo.walk import Level
from bayesinr.settings import ERROR_WEIGHT

SMALLEST_AREA = 128 * 128  # In a smaller picture no posterior repays its bytes.
_MOST_POINTS = 2**19


def points_of(level: Level, planes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The parts of `Points`, with errors in nats. `planes` is (height, width, 3) in levels."""
    area, canvas = math.prod(level.size), level.canvas

    def of_tile(window: Window) -> list[tuple[np.ndarray, np.ndarray]]:
        tile, pairs = Tile(level, window), []
        rng, width = np.random.default_rng([x.start for x in window]), tile.size[1]
        for rows, base, ratios, features in tile.pieces():
            wanted = planes[tile.pixels][rows] / canvas.step - base[..., :width].transpose(1, 2, 0)
            wanted /= ratios[:, :width, None]
            count = len(wanted) * width
            chosen = np.sort(rng.permutation(count)[: math.ceil(count * _MOST_POINTS / area)])
            places = chosen + chosen // width * (base.shape[2] - width)
            pairs.append((features.T[places], wanted.reshape(-1, 3)[chosen]))
        return pairs

    pairs = (pair for tile in level.threads.map(of_tile, windows(level)) for pair in tile)
    inputs, targets = map(np.concatenate, zip(*pairs, strict=True))
    counts = np.array([[[1, canvas.colour, canvas.colour]]]) * (ERROR_WEIGHT * area / len(inputs))
    return inputs, targets[None], counts
