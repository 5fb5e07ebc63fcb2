"""Finding the quantiser step that meets a size or a PSNR, in few passes over the picture.

A *step index* names a quantiser step on a logarithmic scale, on which higher is coarser. A *pass*
codes the picture at one index, and gives a *margin*: by how much it beats the target, in dB or in
log bytes. An index *passes* if its margin is at least 0. Passes are slow, so the search starts from
a *forecast* of the margin at every index, which is quick and rough.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from bayesinr.step_size import INDICES_PER_OCTAVE

LAST_INDEX = 2047
_MOST_PASSES = 32
_AIM = 0.4  # The search aims at a margin of this share of the window.
_GOLDEN_RATIO = 0.618034  # The fractions of its multiples spread evenly.

# The histogram of the coefficients' magnitudes covers these octaves of a level.
_LOWEST_OCTAVE = -6
_HIGHEST_OCTAVE = 20
_BINS_PER_OCTAVE = 8
_FORECAST_STRIDE = 16  # A forecast is made at every so many indices.


class Forecast:
    """The size and the PSNR by step index, roughly, from the coefficients' histogram alone.

    Attributes:
        indices: The step indices at which the other two are given.
        log_bytes: The natural log of the payload's size.
        psnr: The PSNR in dB.
    """

    def __init__(self, bands: Iterable[np.ndarray]) -> None:
        """Make the forecast. `bands` holds an orthonormal transform's coefficients, in levels."""
        bin_numbers = np.arange(
            _LOWEST_OCTAVE * _BINS_PER_OCTAVE, _HIGHEST_OCTAVE * _BINS_PER_OCTAVE
        )
        magnitudes = 2.0 ** ((bin_numbers + 0.5) / _BINS_PER_OCTAVE)  # At each bin's middle.
        counts = sum(np.bincount(_bins(band).ravel(), minlength=len(magnitudes)) for band in bands)

        self.indices = np.arange(0, LAST_INDEX + 1 + _FORECAST_STRIDE, _FORECAST_STRIDE)
        steps = 2.0 ** (self.indices / INDICES_PER_OCTAVE - 4)
        squares = (magnitudes / steps[:, None]) ** 2  # (indices, bins), in steps.
        # These curves were fitted to real files of twelve photos. The search corrects what is left.
        bits = 0.42 * np.log2(1 + 2 * squares**2) @ counts
        squared_error = 1.77 * squares / np.hypot(1, squares / 0.176) @ counts * steps**2
        self.log_bytes = np.log(bits / 8 + 8)
        self.psnr = 10 * np.log10(255**2 * max(np.sum(counts), 1) / (squared_error + 1e-9))


def _bins(band: np.ndarray) -> np.ndarray:
    """Return the histogram's bin for each of a band's coefficients."""
    magnitudes = np.abs(band).clip(2**_LOWEST_OCTAVE, 2 ** (_HIGHEST_OCTAVE - 0.1))
    octaves = np.log2(magnitudes) - _LOWEST_OCTAVE
    return (octaves * _BINS_PER_OCTAVE).astype(np.uint8)


@dataclass(frozen=True)
class Goal:
    """What a search looks for: an index whose margin is from 0 to `window`."""

    margin: Callable[[float], float]  # Runs a pass at an index, and returns its margin.
    forecast: np.ndarray  # The margin that is expected at each of `Forecast.indices`.
    window: float
    sign: int  # It is 1 if the margin grows with the index, as a size's does, and otherwise -1.


def first_guess(goal: Goal, forecast: Forecast, first_index: int, offset: float = 0.0) -> float:
    """Return the index at which the forecast margin, plus `offset`, is inside the window.

    The result is from `first_index`, the finest that the codec allows, to `LAST_INDEX`.
    """
    rising_curve = np.maximum.accumulate(goal.sign * goal.forecast)
    index = np.interp(goal.sign * (_AIM * goal.window - offset), rising_curve, forecast.indices)
    return float(min(max(index, first_index), LAST_INDEX))


def corrected_guess(
    goal: Goal, forecast: Forecast, first_index: int, index: float, margin: float
) -> float:
    """Return `first_guess`, with the forecast moved to agree that `index` has this `margin`."""
    expected_margin = float(np.interp(index, forecast.indices, goal.forecast))
    return first_guess(goal, forecast, first_index, margin - expected_margin)


def find_step(goal: Goal, forecast: Forecast, first_index: int, start: float | None) -> float:
    """Return the passing index with the least margin, or the safest index if none passes.

    The search begins at `start`, if that is given, and tries nothing finer than `first_index`. An
    index may have a fraction. That nudges the trellis, which gives a small file fresh tries.
    """
    safest = LAST_INDEX if goal.sign > 0 else first_index
    boldest = first_index if goal.sign > 0 else LAST_INDEX
    margins: dict[float, float] = {}  # By the index, of every pass so far.
    # These two bracket the answer. Each is infinite until such an index has been seen.
    passing = math.inf * goal.sign
    failing = -math.inf * goal.sign

    index = first_guess(goal, forecast, first_index) if start is None else start
    while len(margins) < _MOST_PASSES and index not in margins:
        margin = goal.margin(index)
        margins[index] = margin
        is_at_limit = index == (boldest if margin >= 0 else safest)
        if 0 <= margin <= goal.window or is_at_limit:
            break
        if abs(passing - failing) < 1:
            # The margin jumps over the window, and near here it is mostly noise.
            index = _scattered_around(passing, len(margins))
        else:
            if margin >= 0:
                passing = index
            else:
                failing = index
            if math.isinf(passing - failing):
                index = _extrapolated(goal, forecast, first_index, margins, index)
            else:
                index = _interpolated(goal, margins, passing, failing)
        index = min(max(index, first_index), LAST_INDEX)

    passed = [index for index, margin in margins.items() if margin >= 0]
    return min(passed, key=lambda index: (margins[index], index * goal.sign), default=safest)


def _extrapolated(
    goal: Goal, forecast: Forecast, first_index: int, margins: dict[float, float], index: float
) -> float:
    """Return the next index to try after `index`, while all passes lie on one side of the goal."""
    margin = margins[index]
    guess = corrected_guess(goal, forecast, first_index, index, margin)
    # The forecast may be far too steep, so the least move grows with each pass.
    distance = max(abs(guess - index), 4.0 ** (len(margins) - 2))
    direction = -goal.sign if margin >= 0 else goal.sign
    return index + distance * direction


def _interpolated(goal: Goal, margins: dict[float, float], passing: float, failing: float) -> float:
    """Return the next index to try between two that bracket the goal, by false position."""
    share = (_AIM * goal.window - margins[failing]) / (margins[passing] - margins[failing])
    # Later passes keep away from the ends, so that the bracket is sure to shrink.
    least_share = 0.02 if len(margins) < 4 else 0.3
    return failing + (passing - failing) * min(max(share, least_share), 1 - least_share)


def _scattered_around(index: float, pass_count: int) -> float:
    """Return a fresh index near this one, and further from it as the passes go on."""
    signed_fraction = 2 * (pass_count * _GOLDEN_RATIO % 1) - 1
    return index + pass_count * signed_fraction / 3
