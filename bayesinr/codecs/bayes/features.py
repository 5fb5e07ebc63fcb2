"""The SIREN's inputs, computed by a vector kernel at a picture's pixels or between them.

The SIREN is the network that corrects the decoded linear field, one point at a time. Its inputs are
called *features*, and `taps.py` lists them. They are read from a stack of *input planes*: the
field's three, and nine of context. A *tap* is a (plane, down, right) at which a point reads that
stack. Points are handled in *runs* of `LANES` neighbours along a row, which fill one vector.
`model.py` defines the same features in torch.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.noise import noise_of
from bayesinr.codecs.bayes.synthesis import DecodedField
from bayesinr.codecs.bayes.taps import (
    ALL_TAPS,
    CENTRE_TAPS,
    COLOUR_PLANES,
    FEATURES,
    INPUT_PLANES,
    NORMALISED_TAPS,
    REACH,
    SOFT_SIGN_TAPS,
    SOFTNESS,
    Tap,
)
from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, padded, steps
from bayesinr.kernels.product import product

# The places of the input planes in their stack. Each phase is a cosine and then a sine.
_UNKNOWN_VARIANCES = slice(3, 5)
_CODED_VARIANCE = 5
_ROW_PHASE = 6
_COLUMN_PHASE = 8
_BRIGHTNESS = 10
_NOISE = 11

_LANCZOS_LOBES = 3


@vector_kernel
def _compute_features(values: Array, tap_offsets: Array, run_starts: Array, out: Array) -> None:
    """Fill `out`, (features, points), for some runs. The other arrays are a `FeatureSource`'s.

    Only the loop over `steps` happens at run time. The rest is unrolled as the kernel is compiled.
    """

    def read(run_start: Int, tap: Tap) -> Lanes:
        """Return the value at one tap for each point of a run."""
        return values[run_start + tap_offsets.integer(ALL_TAPS.index(tap))]

    for run in steps(run_starts.shape[0]):
        start = run_starts.integer(run)
        column = run * LANES
        centres = [read(start, tap) for tap in CENTRE_TAPS]
        pattern = [read(start, tap) - centres[0] for tap in NORMALISED_TAPS]
        sum_of_squares = sum((difference * difference for difference in pattern), Lanes(0))
        gain = (sum_of_squares * (1 / len(pattern)) + SOFTNESS).inverse_root()
        leading_features = [
            *centres[COLOUR_PLANES:],
            gain.root() * 4 - 1.5,
            *(difference * gain * 0.5 for difference in pattern),
        ]
        for row, feature in enumerate(leading_features):
            out[row, column] = feature

        for row, tap in enumerate(SOFT_SIGN_TAPS, len(leading_features)):
            plane, _, _ = tap
            difference = read(start, tap) - centres[plane]
            softened_square = difference.times_plus(difference, SOFTNESS)
            out[row, column] = difference * softened_square.inverse_root()


class FeatureSource(NamedTuple):
    """All that a grid of points reads, laid out so that a tap is one offset from any point."""

    values: np.ndarray  # One flat float32 array.
    tap_offsets: np.ndarray  # For each of `ALL_TAPS`, its index in `values` less the point's.
    run_starts: np.ndarray  # (rows, runs): the index of the first point of each run.

    @property
    def padded_width(self) -> int:
        """Return the number of points in a row, which is rounded up to whole runs."""
        return self.run_starts.shape[1] * LANES

    def features(self, run_starts: np.ndarray) -> np.ndarray:
        """Return the SIREN's inputs, (features, points), for some of this source's runs."""
        out = np.empty((FEATURES, run_starts.size * LANES), np.float32)
        _compute_features(self.values, self.tap_offsets, run_starts.ravel(), out)
        return out

    def field(self, run_starts: np.ndarray) -> np.ndarray:
        """Return the field's planes, (3, points), for some of this source's runs."""
        points = (run_starts.reshape(-1, 1) + np.arange(LANES)).ravel()
        offsets = self.tap_offsets[:COLOUR_PLANES]
        return np.array([self.values[points + offset] for offset in offsets])


def input_planes(field: DecodedField, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return the input planes, (12, rows, columns), at these rising pixel coordinates.

    A pixel outside the picture takes the values of the nearest within it. The constants here bring
    each context plane to about the range from -1 to 1, and are part of the format.
    """
    _, height, width = field.planes.shape
    rows = rows.clip(0, height - 1)
    columns = columns.clip(0, width - 1)

    def gather(whole_planes: np.ndarray) -> np.ndarray:
        """Return the chosen rows and columns of (planes, height, width)."""
        box = whole_planes[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        return box.take(rows - rows[0], 1).take(columns - columns[0], 2)

    planes = np.empty((INPUT_PLANES, len(rows), len(columns)), np.float32)
    planes[:COLOUR_PLANES] = gather(field.planes)
    planes[COLOUR_PLANES:_ROW_PHASE] = gather(field.variance_planes)
    planes[_UNKNOWN_VARIANCES] = 2 * np.sqrt(planes[_UNKNOWN_VARIANCES]) - 1
    planes[_CODED_VARIANCE] = np.log(planes[_CODED_VARIANCE] + np.float32(1 / 16)) / 4
    for phase, coordinates in ((_ROW_PHASE, rows[:, None]), (_COLUMN_PHASE, columns)):
        angles = (coordinates + 0.5) * (2 * np.pi / field.tile)
        planes[phase] = np.cos(angles) / 2
        planes[phase + 1] = np.sin(angles) / 2
    planes[_BRIGHTNESS] = planes[0] * (noise_of(field.noise_index) / 256)
    planes[_NOISE] = (min(max(field.noise_index, 64), 208) - 136) / 48
    return planes


def with_margin(first: int, count: int) -> np.ndarray:
    """Return `count` coordinates from `first`, with those that their taps reach on either side."""
    return np.arange(first - REACH, first + count + REACH)


def source_at_pixels(field: DecodedField, rows: range, columns: range) -> FeatureSource:
    """Return the source for a rectangle of the picture's own pixels."""
    padded_width = padded(len(columns))
    planes = input_planes(
        field, with_margin(rows.start, len(rows)), with_margin(columns.start, padded_width)
    )
    strides = np.array(planes.strides) // planes.itemsize
    tap_offsets = (np.array(ALL_TAPS) + (0, REACH, REACH)) @ strides
    row_starts = np.arange(len(rows)) * strides[1]
    run_starts = np.add.outer(row_starts, np.arange(0, padded_width, LANES))
    return FeatureSource(planes.ravel(), tap_offsets, run_starts)


def _lanczos(coordinates: np.ndarray) -> tuple[int, np.ndarray]:
    """Return what interpolates at rising coordinates: the first pixel that is read, and a matrix.

    The matrix is (coordinates, pixels from that one on), and each of its rows adds up to 1.
    """
    first = np.floor(coordinates[0]) - _LANCZOS_LOBES + 1
    pixels = np.arange(first, np.floor(coordinates[-1]) + _LANCZOS_LOBES + 1)
    distances = coordinates[:, None] - pixels
    is_in_reach = np.abs(distances) < _LANCZOS_LOBES
    matrix = np.sinc(distances) * np.sinc(distances / _LANCZOS_LOBES) * is_in_reach
    return int(first), (matrix / matrix.sum(1, keepdims=True)).astype(np.float32)


def source_between_pixels(
    field: DecodedField, rows: np.ndarray, columns: np.ndarray
) -> FeatureSource:
    """Return the source for a grid of any rising coordinates, by Lanczos interpolation.

    Coordinates are in pixels, and a pixel's centre is a whole number. A tap stays a whole number of
    the picture's pixels from its point, so each tap gets an interpolated plane to itself.
    """
    columns = np.pad(columns, (0, -len(columns) % LANES), "edge")
    top, row_matrix = _lanczos(rows)
    left, column_matrix = _lanczos(columns)
    height = row_matrix.shape[1]
    width = column_matrix.shape[1]
    planes = input_planes(field, with_margin(top, height), with_margin(left, width))

    # Taps that differ only in how far down they lie share the interpolation along the rows.
    along_rows = {}
    for plane, right in {(plane, right) for plane, _, right in ALL_TAPS}:
        shifted = planes[plane, :, REACH + right : REACH + right + width]
        along_rows[plane, right] = product(shifted, column_matrix.T)
    tap_planes = np.array(
        [
            product(row_matrix, along_rows[plane, right][REACH + down : REACH + down + height])
            for plane, down, right in ALL_TAPS
        ]
    )

    point_count = tap_planes[0].size
    tap_offsets = np.arange(len(ALL_TAPS)) * point_count
    run_starts = np.arange(0, point_count, LANES).reshape(len(rows), -1)
    return FeatureSource(tap_planes.ravel(), tap_offsets, run_starts)
