"""What is done at each site, between its networks. `planes` is all of a level's, end to end."""

import numpy as np

from bayesinr.codecs.photo.arithmetic import GRID, LARGEST_COEFFICIENT, UNIT
from bayesinr.codecs.photo.layout import (
    CHANGED_TAPS,
    COEFFICIENT_FEATURES,
    MIDDLE_STEP,
    SHARE,
    STEP_FEATURE_RANGE,
    WEIGHTS,
    Entry,
)
from bayesinr.codecs.photo.step_map import INDICES_PER_SHIFT, SHIFTS_PER_OCTAVE
from bayesinr.entropy.symbols import COLOUR_STRIDE, LOG_SCALE
from bayesinr.kernels.compiling import kernel, part
from bayesinr.kernels.network import LIMIT

_, _CHROMA, _BENDS, _TOGETHER, _LOW, _COARSENESS, _ODD_ROW, _STEP_MAP = (x.at.start for x in Entry)
(_FINEST, _COARSEST), _PER_SHIFT = STEP_FEATURE_RANGE, UNIT / SHIFTS_PER_OCTAVE


@part
def _clamp(x: float, limit: float) -> float:
    return -limit if x < -limit else limit if x > limit else x


@part
def _grid(x: float) -> np.float32:
    return np.float32(_clamp(np.rint(x * GRID) * (1 / GRID), LARGEST_COEFFICIENT))


@part
def squash_one(x: float | np.float32, squashed: np.ndarray) -> int:
    size = squashed[np.uint32(_clamp(abs(np.float64(x)) * GRID, len(squashed) - 1.0))]
    return -size if x < 0 else size


@part
def _activation(x: float | np.float32) -> float:
    return _clamp(np.float64(np.rint(x)), float(LIMIT))


@kernel
def entry_features(
    described: np.ndarray,
    window: np.ndarray,
    low: np.ndarray,
    to_colour: np.float32,
    shifts: np.ndarray,
    told: np.ndarray,
    places: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
) -> None:
    """As `Entry` lists them. `told` is luma's step index, and three differences of weights."""
    for site in range(len(places)):
        place = np.uint64(places[site])
        for near in range(len(window)):
            other = np.uint64(places[site] + window[near])
            for kind in range(4):
                out[site, 4 * near + kind] = described[other, kind, 0]
        for colour in range(3):
            out[site, _BENDS + colour] = abs(described[place, 1, colour])
            out[site, _BENDS + 3 + colour] = abs(described[place, 3, colour])
            out[site, _LOW + colour] = _activation(low[place, colour] * to_colour)
            out[site, _STEP_MAP + 1 + colour] = _activation(told[1 + colour] * _PER_SHIFT)
        for chroma in range(2):
            for kind in range(4):
                out[site, _CHROMA + 2 * kind + chroma] = described[place, kind, 1 + chroma]
            across = described[place, 0, 0] * described[place, 0, 1 + chroma]
            down = described[place, 2, 0] * described[place, 2, 1 + chroma]
            out[site, _TOGETHER + chroma] = _activation((across + down) / (4 * UNIT))
        distance = told[0] + INDICES_PER_SHIFT * shifts[place, 0] - MIDDLE_STEP
        out[site, _COARSENESS] = _activation(min(max(distance, _FINEST), _COARSEST) / 2)
        out[site, _ODD_ROW] = UNIT * (rows[site] & 1)
        out[site, _STEP_MAP] = _activation(shifts[place, 0] * _PER_SHIFT)


@kernel
def squash_taps(
    planes: np.ndarray, places: np.ndarray, taps: np.ndarray, squashed: np.ndarray, out: np.ndarray
) -> None:
    for site in range(len(places)):
        for tap in range(len(taps)):
            out[site, tap] = squash_one(planes[np.uint64(places[site] + taps[tap]), 0], squashed)


@kernel
def compare_taps(
    planes: np.ndarray,
    known: np.ndarray,
    band: np.ndarray,
    places: np.ndarray,
    taps: np.ndarray,
    squashed: np.ndarray,
    out: np.ndarray,
) -> None:
    """`known` is the reference's planes, and `band` that of them which is being coded."""
    for site in range(len(places)):
        out[site, 0] = squash_one(band[places[site], 0], squashed)
        for colour in range(3):
            out[site, 1 + colour] = squash_one(abs(band[places[site], colour]), squashed)
        for tap in range(len(taps)):
            place = np.uint64(places[site] + taps[tap])
            change = abs(planes[place, 0] - known[place, 0])
            out[site, CHANGED_TAPS + tap] = squash_one(change, squashed)


@kernel
def weigh_taps(
    planes: np.ndarray, places: np.ndarray, taps: np.ndarray, head: np.ndarray, guided: np.ndarray
) -> None:
    """Each colour's known coefficients under the predicted weights, times `UNIT`."""
    for site in range(len(places)):
        y = u = v = 0.0
        for tap in range(len(taps)):
            weight, place = head[site, WEIGHTS + tap] / 8, np.uint64(places[site] + taps[tap])
            y += weight * planes[place, 0]
            u += weight * planes[place, 1]
            v += weight * planes[place, 2]
        guided[site, 0], guided[site, 1], guided[site, 2] = y, u, v


@kernel
def luma_means(head: np.ndarray, scales: np.ndarray, guided: np.ndarray, mean: np.ndarray) -> None:
    for site in range(len(head)):
        shared = head[site, SHARE] * scales[head[site, LOG_SCALE] + LIMIT]
        mean[site, 0] = _grid((guided[site, 0] + shared) / UNIT)


@kernel
def chroma_means(
    head: np.ndarray,
    scales: np.ndarray,
    guided: np.ndarray,
    luma_values: np.ndarray,
    luma_offsets: np.ndarray,
    mean: np.ndarray,
) -> None:
    for site in range(len(head)):
        value, offset = np.float64(luma_values[site, 0]), np.float64(luma_offsets[site, 0])
        for colour in range(2):
            at = colour * COLOUR_STRIDE
            shared = head[site, at + SHARE] * scales[head[site, at + LOG_SCALE] + LIMIT]
            led = head[site, at + WEIGHTS] * value + head[site, at + WEIGHTS + 1] * offset
            mean[site, colour] = _grid((guided[site, 1 + colour] + shared + led / 4) / UNIT)


@kernel
def take_in(
    mean: np.ndarray,
    offsets: np.ndarray,
    quantisers: np.ndarray,
    squashed: np.ndarray,
    places: np.ndarray,
    band: np.ndarray,
    values: np.ndarray,
    news: np.ndarray,
) -> None:
    """Luma's or chroma's decoded coefficients: into their band, and as `absorb` reads them."""
    colours = mean.shape[1]
    first = colours - 1  # Luma is one colour from 0, and chroma two from 1.
    for site in range(len(places)):
        for colour in range(colours):
            value = _grid(mean[site, colour] + offsets[site, colour])
            values[site, colour] = band[places[site], first + colour] = value
            own, offset = squash_one(value, squashed), squash_one(offsets[site, colour], squashed)
            at = first * COEFFICIENT_FEATURES + colour
            news[site, at], news[site, at + colours] = own, offset
            news[site, at + 2 * colours], news[site, at + 3 * colours] = abs(own), abs(offset)
            news[site, at + 4 * colours] = quantisers[site, colour] * (UNIT // 2)
            if first:
                together = np.rint(news[site, 0] * own / (2 * UNIT))
                news[site, 3 * COEFFICIENT_FEATURES + colour] = _clamp(together, float(LIMIT))
