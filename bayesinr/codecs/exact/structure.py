"""Telling whether a tile has an exact structure, which a bound could spoil.

Under a bound, each sample usually moves towards its own prediction, or by the odds that keep a
mean. Equal samples then come out unequal, and what had cost nothing must be paid for. That is so in
enlarged bands, repeated frames, grey that is stored as colour, and drawings. Likewise a clean slope
becomes rough, and the gaps in a sparse set of values fill up.

The tests read a few scattered *points*, so that they cost a noisy tile next to nothing. A point's
*sources* are the samples that it may repeat, and a *miss* is its distance from one of them.
"""

from functools import lru_cache

import numpy as np

_POINTS = 512
_GOLDEN_SHARE = (5**0.5 - 1) / 2  # Its multiples scatter evenly, and fall in with no period.
_EARLIER_PLANES = 3  # A predictor reads up to so many earlier slices or channels.
_LEAST_BUSY_SHARE = 0.1  # With fewer points outside its flat regions, a tile is mostly repeats.
_REPEATING_SHARE = 0.15  # A tile repeats itself if so many more points do than noise explains.
_SMOOTH_SHARE = 0.9  # A tile has no noise to speak of if so many points are within 1 of a slope.
_LEAST_RECURRING = 8  # With fewer values that several points have, their set cannot be judged.
_STEPS_A_GAP = 4  # A bound whose step spans more gaps between values gains more than it loses.
_HERE, _LEFT, _ABOVE, _CORNER = range(4)  # These are the first rows of `_places_of`.


@np.errstate(all="ignore")
def bound_may_spoil(samples: np.ndarray, error: float, period: int) -> bool:
    """Return whether (slices, rows, columns, channels) may be smaller if they move less freely.

    `error` is 0 for a bound in units of noise. Each run of `period` slices holds the channels of
    one moment or depth.
    """
    values = samples.take(_places_of(samples.shape, period)).astype(np.float64)
    # The corner stands for the source that continues the slope of the three neighbours.
    values[_CORNER] = values[_LEFT] + values[_ABOVE] - values[_CORNER]
    misses = np.abs(values - values[_HERE])
    is_whole = samples.dtype.kind != "f"
    if is_whole and np.count_nonzero(misses[_CORNER] <= 1) > _SMOOTH_SHARE * _POINTS:
        return True
    step = 2 * error + 1 if is_whole else 2 * error
    return _has_repeats(misses) or (error > 0 and _is_sparse(values[_HERE], step))


def _has_repeats(misses: np.ndarray) -> bool:
    """Return whether the points hit one of their sources more often than noise would.

    Flat regions do not count unless they are nearly everything, since a bound leaves them flat.
    """
    is_busy = misses[_LEFT] + misses[_ABOVE] > 0  # It is false next to a NaN.
    busy_count = np.count_nonzero(is_busy)
    if busy_count < _LEAST_BUSY_SHARE * _POINTS:
        return True
    misses = misses[_LEFT:].compress(is_busy, axis=1)
    unit = np.where(misses > 0, misses, np.inf).min()  # It is 16 if 12 bits were shifted to 16.
    # Noise hits a source about as often as it misses it by one unit up, or by one unit down.
    excess_hits = ((misses == 0) - 0.5 * (misses == unit)).sum(axis=1)
    return bool(excess_hits.max() > _REPEATING_SHARE * busy_count)


def _is_sparse(values: np.ndarray, step: float) -> bool:
    """Return whether the points' values come from a set whose gaps are about as wide as `step`.

    If all the gaps are wider, the samples are numbered by their ranks anyway, and none moves.
    """
    gaps = np.diff(np.sort(values))
    recurring_count = np.count_nonzero((gaps[:-1] == 0) & (gaps[1:] > 0))
    # Among values without gaps, one has a successor at least as often as it recurs.
    if recurring_count < _LEAST_RECURRING or recurring_count < 2 * np.count_nonzero(gaps == 1):
        return False
    gaps = gaps[gaps > 0]
    return float(gaps.min()) <= step < _STEPS_A_GAP * float(np.median(gaps))


@lru_cache(maxsize=16)
def _places_of(shape: tuple[int, ...], period: int) -> np.ndarray:
    """Return the flat places of the points in the first row, and of one source in each other row.

    A source that would lie before the tile's start has a negative place, and so is at its end.
    """
    slices, rows, columns, channels = shape
    row_size = columns * channels
    slice_size = rows * row_size
    size = slices * slice_size
    near_lags = range(1, _EARLIER_PLANES + 1)
    distances = [0, channels, row_size, row_size + channels]
    distances += [lag for lag in near_lags if lag < channels]
    distances += [lag * slice_size for lag in sorted({*near_lags, period}) if lag < slices]
    points = (np.arange(_POINTS) * _GOLDEN_SHARE % 1 * size).astype(np.int64)
    return points - np.array(distances)[:, None] % size
