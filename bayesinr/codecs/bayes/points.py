"""What the SIREN reads at some of a picture's pixels, and what it should add there."""

import itertools

import numpy as np

from bayesinr.codecs.bayes.features import Source, source_of
from bayesinr.codecs.bayes.layout import noise_of
from bayesinr.codecs.bayes.synthesis import Drawn
from bayesinr.inr.points import MOST_POINTS, Pixels, some_of
from bayesinr.kernels.lanes import LANES

_WINDOW = 256


class Window:
    """Part of a picture: the field as it was coded, beside the original."""

    def __init__(self, drawn: Drawn, planes: np.ndarray, rows: range, columns: range) -> None:
        """`planes` is (3, height, width), in levels."""
        self.source: Source = source_of(drawn, rows, columns)
        self.starts, box = (
            self.source.starts.ravel(),
            np.s_[:, rows.start : rows.stop, columns.start : columns.stop],
        )
        missing = planes[box] / np.float32(noise_of(drawn.noise_index)) - drawn.planes[box]
        # The source repeats the last column to fill its last run.
        missing = np.pad(missing, ((0, 0), (0, 0), (0, -len(columns) % LANES)), "edge")
        self.targets = missing.reshape(3, -1, LANES)
        self.inside = (np.arange(missing.shape[2]) < len(columns)).reshape(-1, LANES)

    def points(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(features, points) and (3, points)."""
        inputs, targets = (
            self.source.features(self.starts[runs]),
            self.targets[:, runs].reshape(3, -1),
        )
        inside = self.inside[runs % len(self.inside)].ravel()
        return (inputs, targets) if inside.all() else (inputs[:, inside], targets[:, inside])


def pixels_of(drawn: Drawn, planes: np.ndarray, most: int = MOST_POINTS) -> Pixels:
    (height, width), rng, pairs = planes.shape[1:], np.random.default_rng(0), []
    for top, left in itertools.product(range(0, height, _WINDOW), range(0, width, _WINDOW)):
        rows, columns = range(height)[top : top + _WINDOW], range(width)[left : left + _WINDOW]
        window = Window(drawn, planes, rows, columns)
        inputs, targets = window.points(some_of(len(window.starts), most / (height * width), rng))
        pairs.append((inputs.T, targets.T))
    return Pixels.of(pairs, height * width, drawn.colour, 0.5)
