"""What the SIREN reads at a point: the field there and around it, and its prior's variances."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.layout import (
    COLOURS,
    FEATURES,
    PLAIN,
    REACH,
    SHAPE_TAPS,
    SOFT_TAPS,
    SOFTNESS,
    noise_of,
)
from bayesinr.codecs.bayes.synthesis import Drawn
from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, Lanes, padded, steps
from bayesinr.kernels.product import product

_CENTRES = [(plane, 0, 0) for plane in range(COLOURS + PLAIN)]
_TAPS = _CENTRES + SOFT_TAPS
_LOBES = 3


@vector_kernel
def _features(source: Array, taps: Array, starts: Array, out: Array) -> None:
    for run in steps(starts.shape[0]):
        start, column = starts.integer(run), run * LANES

        def at(tap: tuple[int, int, int], start: Int = start) -> Lanes:
            return source[start + taps.integer(_TAPS.index(tap))]

        centres = [at(tap) for tap in _CENTRES]
        shape = [at(tap) - centres[0] for tap in SHAPE_TAPS]
        energy = sum((x * x for x in shape), Lanes(0)) * (1 / len(shape)) + SOFTNESS
        gain = energy.inverse_root()
        rows = [*centres[COLOURS:], gain.root() * 4 - 1.5, *(x * gain * 0.5 for x in shape)]
        for row, value in enumerate(rows):
            out[row, column] = value
        for row, tap in enumerate(SOFT_TAPS, len(rows)):
            x = at(tap) - centres[tap[0]]
            out[row, column] = x * x.times_plus(x, SOFTNESS).inverse_root()


@vector_kernel
def _features_back(
    source: Array, taps: Array, starts: Array, by_features: Array, by_field: Array, out: Array
) -> None:
    """Add to `out`, which is like `source`, the gradient by the field's three planes."""
    for run in steps(starts.shape[0]):
        start, column = starts.integer(run), run * LANES
        place = {tap: start + taps.integer(number) for number, tap in enumerate(_TAPS)}
        gaps = {tap: source[place[tap]] - source[place[_CENTRES[tap[0]]]] for tap in SOFT_TAPS}
        by_gain, *rows = (by_features[row, column] for row in range(PLAIN, FEATURES))
        by_shape = dict(zip(SHAPE_TAPS, rows, strict=False))
        energy = sum((gaps[x] * gaps[x] for x in SHAPE_TAPS), Lanes(0)) * (1 / len(SHAPE_TAPS))
        gain = (energy + SOFTNESS).inverse_root()
        by_gain = sum(
            (by_shape[x] * gaps[x] * 0.5 for x in SHAPE_TAPS), 2 * by_gain * gain.inverse_root()
        )
        by_energy = by_gain * gain * gain * gain * (-1 / len(SHAPE_TAPS))
        by_centres = [by_field[plane, column] for plane in range(COLOURS)]
        for tap, by_soft in zip(SOFT_TAPS, rows[len(SHAPE_TAPS) :], strict=True):
            soft = gaps[tap].times_plus(gaps[tap], SOFTNESS).inverse_root()
            by_gap = by_soft * soft * soft * soft * SOFTNESS
            if tap in by_shape:
                by_gap += by_shape[tap] * gain * 0.5 + by_energy * gaps[tap]
            out[place[tap]] += by_gap
            by_centres[tap[0]] -= by_gap
        for tap, by_centre in zip(_CENTRES, by_centres, strict=False):
            out[place[tap]] += by_centre


class Source(NamedTuple):
    """Planes as one flat array, and how far each tap lies from a point's place in it."""

    values: np.ndarray
    taps: np.ndarray
    starts: np.ndarray  # (rows, runs): the places of runs of `LANES` points along a row.

    def features(self, starts: np.ndarray) -> np.ndarray:
        out = np.empty((FEATURES, starts.size * LANES), np.float32)
        _features(self.values, self.taps, starts.ravel(), out)
        return out

    @property
    def width(self) -> int:
        return self.starts.shape[1] * LANES

    def add_gradient(
        self,
        starts: np.ndarray,
        by_features: np.ndarray,
        by_field: np.ndarray,
        by_values: np.ndarray,
    ) -> None:
        _features_back(self.values, self.taps, starts.ravel(), by_features, by_field, by_values)

    def field(self, starts: np.ndarray) -> np.ndarray:
        """(3, points)."""
        places = (starts.reshape(-1, 1) + np.arange(LANES)).ravel()
        return np.array([self.values[places + tap] for tap in self.taps[:COLOURS]])


def planes_at(drawn: Drawn, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """At these pixels. Outside the picture, the nearest within it stands in."""
    rows, columns = (
        x.clip(0, n - 1) for x, n in zip((rows, columns), drawn.planes.shape[1:], strict=True)
    )
    out, box = (
        np.empty((COLOURS + PLAIN, len(rows), len(columns)), np.float32),
        np.s_[:, rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1],
    )
    for target, planes in ((out[:3], drawn.planes), (out[3:6], drawn.spreads)):
        target[:] = planes[box].take(rows - rows[0], 1).take(columns - columns[0], 2)
    out[3:5] = 2 * np.sqrt(out[3:5]) - 1
    out[5] = np.log(out[5] + np.float32(1 / 16)) / 4
    for first, pixels in ((6, rows[:, None]), (8, columns)):
        angles = (pixels + 0.5) * (2 * np.pi / drawn.tile)
        out[first], out[first + 1] = np.cos(angles) / 2, np.sin(angles) / 2
    out[10] = out[0] * (noise_of(drawn.noise_index) / 256)
    out[11] = (min(max(drawn.noise_index, 64), 208) - 136) / 48
    return out


def source_of(drawn: Drawn, rows: range, columns: range) -> Source:
    """For some of the picture's own pixels."""
    width = padded(len(columns))
    down = np.arange(rows.start - REACH, rows.stop + REACH)
    planes = planes_at(drawn, down, columns.start + np.arange(-REACH, width + REACH))
    strides = np.array(planes.strides) // planes.itemsize
    starts = np.add.outer(np.arange(len(rows)) * strides[1], np.arange(0, width, LANES))
    return Source(planes.ravel(), (np.array(_TAPS) + (0, REACH, REACH)) @ strides, starts)


def _interpolation(places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels that Lanczos reads, and a matrix from those to the places. Both sum to one."""
    pixels = np.arange(np.floor(places[0]) - _LOBES + 1, np.floor(places[-1]) + _LOBES + 1)
    distance = places[:, None] - pixels
    matrix = np.sinc(distance) * np.sinc(distance / _LOBES) * (np.abs(distance) < _LOBES)
    return pixels.astype(int), (matrix / matrix.sum(1, keepdims=True)).astype(np.float32)


def source_between(drawn: Drawn, rows: np.ndarray, columns: np.ndarray) -> Source:
    """For a grid of any rising coordinates, in pixels. A pixel's centre is a whole number."""
    columns = np.pad(columns, (0, -len(columns) % LANES), "edge")
    (above, down), (left, across) = _interpolation(rows), _interpolation(columns)
    planes = planes_at(drawn, *(np.arange(x[0] - REACH, x[-1] + REACH + 1) for x in (above, left)))
    wide = {
        (plane, x): product(planes[plane, :, REACH + x :][:, : len(left)], across.T)
        for plane, x in {(plane, x) for plane, _, x in _TAPS}
    }
    values = np.array([product(down, wide[n, x][REACH + y :][: len(above)]) for n, y, x in _TAPS])
    starts = np.arange(0, values[0].size, LANES).reshape(len(rows), -1)
    return Source(values.ravel(), np.arange(len(_TAPS)) * values[0].size, starts)
