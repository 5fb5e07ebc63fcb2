"""What the SIREN reads at some of a picture's pixels, and what it should add there."""

import numpy as np

from bayesinr.codecs.bayes.features import Source, source_of
from bayesinr.codecs.bayes.layout import noise_of
from bayesinr.codecs.bayes.synthesis import Drawn
from bayesinr.kernels.lanes import LANES

SMALLEST_AREA = 128 * 128  # In a smaller picture no posterior repays its bytes.
_MOST_POINTS = 2**19
_WINDOW = 256


class Example:
    """Part of a picture: the field as it was coded, beside the original."""

    def __init__(self, drawn: Drawn, planes: np.ndarray, rows: range, columns: range) -> None:
        """`planes` is (3, height, width), in levels."""
        self.source: Source = source_of(drawn, rows, columns)
        self.starts, box = (
            self.source.starts.ravel(),
            np.s_[:, rows.start : rows.stop, columns.start : columns.stop],
        )
        missing = planes[box] / np.float32(noise_of(drawn.grade)) - drawn.planes[box]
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


def points_of(drawn: Drawn, planes: np.ndarray, most: int = _MOST_POINTS) -> tuple[np.ndarray, ...]:
    """The parts of `Points`, with errors in nats."""
    (height, width), rng, pairs = planes.shape[1:], np.random.default_rng(0), []
    for top in range(0, height, _WINDOW):
        for left in range(0, width, _WINDOW):
            example = Example(
                drawn,
                planes,
                range(height)[top : top + _WINDOW],
                range(width)[left : left + _WINDOW],
            )
            count = -(-len(example.starts) * most // (height * width))
            pairs.append(
                [x.T for x in example.points(np.sort(rng.permutation(len(example.starts))[:count]))]
            )
    inputs, targets = (np.ascontiguousarray(np.concatenate(x)) for x in zip(*pairs, strict=True))
    counts = np.array([[[1, drawn.colour, drawn.colour]]]) * (height * width / len(inputs) / 2)
    return inputs, targets[None], counts
