"""Training points for the SIREN: what it reads at some pixels, and what it should add there.

The SIREN is the network that corrects the decoded linear field. So its target at a pixel is the
original picture less that field, in units of the noise's standard deviation. Pixels are chosen in
*runs* of `LANES` neighbours along a row, since the kernel computes the inputs of a run at once.
"""

import itertools

import numpy as np

from bayesinr.codecs.bayes.features import source_at_pixels
from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.synthesis import DecodedField
from bayesinr.inr.correction.pixels import MOST_POINTS, Pixels, random_subset
from bayesinr.kernels.lanes import LANES

_WINDOW_SIDE = 256  # A large picture is sampled in windows of this side, which bounds the memory.
_NATS_PER_SQUARED_ERROR = 0.5  # The noise is Gaussian, and its variance is 1 in these units.


class Window:
    """A rectangle of a picture, from which training points can be taken."""

    def __init__(
        self, field: DecodedField, original: np.ndarray, rows: range, columns: range
    ) -> None:
        """Cut these rows and columns from the field and from the original.

        `original` is the whole picture as (3, height, width), in 8-bit levels.
        """
        self._source = source_at_pixels(field, rows, columns)
        self._run_starts = self._source.run_starts.ravel()
        self.run_count = len(self._run_starts)

        box = np.s_[:, rows.start : rows.stop, columns.start : columns.stop]
        residual = original[box] / np.float32(noise_of(field.noise_index)) - field.planes[box]
        # A row's last run may reach past the window. `points` drops what lies outside.
        padding = self._source.padded_width - len(columns)
        residual = np.pad(residual, ((0, 0), (0, 0), (0, padding)), "edge")
        self._targets = residual.reshape(3, self.run_count, LANES)
        is_inside = np.arange(self._source.padded_width) < len(columns)
        self._is_inside = is_inside.reshape(-1, LANES)  # For each run of a row.

    def points(self, runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs, (features, points), and the targets, (3, points), of some runs.

        Runs are numbered row by row, from 0 to below `run_count`.
        """
        inputs = self._source.features(self._run_starts[runs])
        targets = self._targets[:, runs].reshape(3, -1)
        runs_per_row = len(self._is_inside)
        is_inside = self._is_inside[runs % runs_per_row].ravel()
        if is_inside.all():
            return inputs, targets
        return inputs[:, is_inside], targets[:, is_inside]


def pixels_of(field: DecodedField, original: np.ndarray, most: int = MOST_POINTS) -> Pixels:
    """Return about `most` training points from all over a picture, or all that it has.

    `original` is the picture as (3, height, width), in 8-bit levels. The choice is seeded.
    """
    _, height, width = original.shape
    area = height * width
    rng = np.random.default_rng(0)
    input_pieces = []
    target_pieces = []
    corners = itertools.product(range(0, height, _WINDOW_SIDE), range(0, width, _WINDOW_SIDE))
    for top, left in corners:
        rows = range(top, min(top + _WINDOW_SIDE, height))
        columns = range(left, min(left + _WINDOW_SIDE, width))
        window = Window(field, original, rows, columns)
        inputs, targets = window.points(random_subset(window.run_count, most / area, rng))
        input_pieces.append(inputs.T)
        target_pieces.append(targets.T)
    inputs = np.ascontiguousarray(np.concatenate(input_pieces))
    targets = np.ascontiguousarray(np.concatenate(target_pieces))
    return Pixels.of(inputs, targets, area, field.has_colour, _NATS_PER_SQUARED_ERROR)
