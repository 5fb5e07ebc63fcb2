"""The range that a 16-bit picture's samples really use.

A lossy codec spreads its 255 levels over that range. An *extreme* is a rare sample far from the
rest, such as a hot pixel. It would stretch the range, so it is left out here and stored exactly.
"""

import numpy as np

_PIXELS_AT_ONCE = 2**18

# One sample in this many may be left out at each end of the range, if it lies beyond the *fence*.
_ONE_IN_BEYOND_FENCE = 1000
_FENCE = 0.5  # How far the fence is from the other samples, as a share of their range.
_FEWEST_FOR_FENCE = 64  # Among fewer samples, none is rare.

# One sample in this many may be left out at each end, if a wide gap parts it from the others.
_ONE_IN_BEYOND_GAP = 50
_WIDE_GAP = 2  # In multiples of the other samples' range.
_LEAST_SPAN_FOR_GAP = 8  # Beside a range no wider than this, any gap would look wide.


def usual_range(
    pixels: np.ndarray, alpha: np.ndarray | None = None, no_data: int | None = None
) -> tuple[int, int] | None:
    """Return the lowest and highest sample that is no extreme, or `None` for 8-bit samples.

    `pixels` is (height, width, channels). Samples of the value `no_data` do not count, nor do the
    pixels where `alpha`, of (height, width), is 0.
    """
    if pixels.dtype == np.uint8:
        return None
    counts = _histogram(pixels, alpha)
    if no_data is not None and no_data < len(counts):
        counts[no_data] = 0
    cumulative = counts.cumsum()
    if not cumulative[-1]:
        return 0, 0
    values = _within_fence(np.flatnonzero(counts > 0), cumulative, channels=pixels.shape[2])
    return _range_between_gaps(values, cumulative)


def _histogram(pixels: np.ndarray, alpha: np.ndarray | None) -> np.ndarray:
    """Return how many visible samples have each value, from 0 to the greatest of any sample."""
    counts = np.zeros(int(pixels.max(initial=0)) + 1, np.int64)
    rows = -(-_PIXELS_AT_ONCE // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        samples = pixels[top : top + rows]
        if alpha is not None:
            samples = samples[alpha[top : top + rows] > 0]
        counts += np.bincount(samples.ravel(), minlength=len(counts))
    return counts


def _trimmed_range(cumulative: np.ndarray, trimmed: int) -> np.ndarray:
    """Return the two ends of a cumulative histogram's range, less `trimmed` samples at each."""
    return np.searchsorted(cumulative, [trimmed + 1, cumulative[-1] - trimmed])


def _within_fence(values: np.ndarray, cumulative: np.ndarray, channels: int) -> np.ndarray:
    """Return those of the sorted distinct values that are not far beyond nearly all samples."""
    total = cumulative[-1]
    # One whole pixel may always be an extreme.
    rare = max(total // _ONE_IN_BEYOND_FENCE, channels) if total >= _FEWEST_FOR_FENCE else 0
    low, high = _trimmed_range(cumulative, rare)
    reach = _FENCE * (high - low)
    return values[(values >= low - reach) & (values <= high + reach)]


def _range_between_gaps(values: np.ndarray, cumulative: np.ndarray) -> tuple[int, int]:
    """Return the ends of the sorted distinct values, less a few that lie beyond a wide gap.

    A sensor's bad column has too many samples for the fence, but it lies beyond such a gap.
    """
    lowest = values[0]
    highest = values[-1]
    low, high = _trimmed_range(cumulative, cumulative[-1] // _ONE_IN_BEYOND_GAP)
    if high - low > _LEAST_SPAN_FOR_GAP:
        for gap in np.flatnonzero(np.diff(values) > _WIDE_GAP * (high - low)):
            if values[gap + 1] <= low:
                lowest = max(lowest, values[gap + 1])
            if values[gap] >= high:
                highest = min(highest, values[gap])
    return int(lowest), int(highest)
