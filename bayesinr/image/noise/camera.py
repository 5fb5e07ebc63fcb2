"""Judging whether a real camera could have given some measurements, which are darkest first.

A random texture that is as fine as a pixel has the spectrum of noise. It may still betray itself,
because a camera's variance, skew and kurtosis all follow from one gain:

- A count of `n` photons has a variance, a third and a fourth cumulant that are all `n`.
- In sample values, those become `gain**2 * n`, `gain**3 * n` and `gain**4 * n`.
- Read noise adds to the variance alone, and is small beside both the offset and many electrons.

A texture that happens to agree with all this cannot be told from noise in a single frame.
"""

import math

import numpy as np

from bayesinr.image.noise.patches import SURE_ERRORS, Measurement
from bayesinr.image.noise.trends import (
    SKEW_FACTOR,
    fit_curve,
    has_middle_levels,
    has_wide_range,
    is_one_level,
    patches_in,
    pooled,
    pooled_gain,
    pooled_kurtosis,
    pooled_log_tilt,
)

_MOST_UNEXPLAINED_SKEW = 0.5  # That is the skew of four photons.
_LEAST_SKEW_RATIO = 0.8  # Photons give at least this share of the skew that their gain implies.
_MOST_READ_CONTRAST = 0.05  # Read noise is seldom a larger share than this of the offset.
_MOST_READ_SHARE = 0.015  # With a small offset, it is still at most this share of the full range.
# At the value 0, a camera's line has the variance of at most so many electrons. That allows for a
# read noise of 9, under an offset of five times as much.
_MOST_READ_ELECTRONS = 6
# Nearly any camera has a deviation of so many integer steps, and its electronics may colour that.
_COMMON_DEVIATION = 3
_MOST_OFFSET = 4096  # In integer steps. Cameras have offsets of up to a few thousand.
_TELLING_GROWTH = 0.5  # A variance that grows by this share is mostly that of photons.
_WHITE_TILT = 1.05  # Noise up to this tilt counts as white.
_LEAST_COARSE_RATIO = 0.9  # White noise is no weaker at coarse frequencies than at fine ones.
_KURTOSIS_MARGIN = 1.25  # Patches of 64 samples understate a kurtosis by about this factor.


def could_be_a_camera(measurements: list[Measurement], least: float, *, is_integer: bool) -> bool:
    """Return whether the measurements may be of noise alone, in a channel with this least value."""
    if _has_too_much_skew(measurements):
        return False
    # Over a narrow range a parabola looks like a line, and only the skew tells the two apart.
    is_narrow_line = has_middle_levels(measurements) and not has_wide_range(measurements)
    if is_narrow_line and has_too_little_skew(measurements):
        return False
    darkest = measurements[0]
    if is_integer and darkest.variance < _COMMON_DEVIATION**2:
        return True
    if _has_telling_growth(measurements):
        return not (is_integer and _has_too_high_offset(measurements))
    # A variance that hardly grows with the light must give every other sign of being noise.
    return _is_white(measurements) and _has_skew_of_its_level(measurements, least)


def has_too_much_read_noise(measurements: list[Measurement], least: float) -> bool:
    """Return whether the variance grows with the light, from more than a camera has in the dark.

    At the value 0, a camera's line is at most its read noise, since its offset is not negative.
    That says nothing of a picture with negative values, from which a background was subtracted.
    """
    if least < 0 or _sure_slope(measurements) <= 0:
        return False
    line = fit_curve(measurements, 1)
    gain = line.coefficient(1, 1)
    if not _has_telling_growth(measurements):
        # Light in the corners of patches flattens a short line. The skew then shows a larger gain.
        skew_gain, error = pooled_gain(measurements)
        gain = min(max(gain, skew_gain - SURE_ERRORS * error), SKEW_FACTOR * gain)
    return line.variance_at(0, -1) > (_MOST_READ_ELECTRONS * gain) ** 2


def has_too_little_skew(measurements: list[Measurement]) -> bool:
    """Return whether the variance grows with the light, and yet lacks the skew of photons."""
    darkest = measurements[0].brightness
    brighter = [each for each in measurements if each.is_featureless and each.brightness > darkest]
    if not brighter or _sure_slope(measurements) <= 0:
        return False
    # Photons must make all that the variance has grown by since the darkest measurement. They must
    # also make half of that one, if it is too large for the read noise of a camera with an offset.
    # A level within its own noise of 0 has no offset.
    gain = fit_curve(measurements, 1).coefficient(1)
    contrast = math.sqrt(measurements[0].variance) / darkest if darkest > 0 else 0
    least_share = 0.5 if _MOST_READ_CONTRAST < contrast < 1 / SURE_ERRORS else 0
    least_gains = [
        gain * max(gain * (each.brightness - darkest) / each.variance, least_share)
        for each in brighter
    ]
    ratio, error = pooled(
        [each.gain / least for each, least in zip(brighter, least_gains, strict=True)],
        [each.gain_error / least for each, least in zip(brighter, least_gains, strict=True)],
    )
    return ratio + SURE_ERRORS * error < _LEAST_SKEW_RATIO


def most_gain(measurements: list[Measurement]) -> float:
    """Return the largest gain that the darkest level allows, which is infinite if it shows no skew.

    The fourth cumulant over the third is the gain, whatever the read noise. Bright areas that have
    texture cannot raise this figure, as they can a line's slope.
    """
    darkest = measurements[0]
    level = [each for each in measurements if each.is_featureless and is_one_level([darkest, each])]
    if not level:
        return math.inf
    gain, gain_error = pooled_gain(level)
    if gain <= 2 * SURE_ERRORS * gain_error:  # A less certain skew makes a useless divisor.
        return math.inf
    kurtosis, kurtosis_error = pooled_kurtosis(level)
    most_kurtosis = _KURTOSIS_MARGIN * (kurtosis + SURE_ERRORS * kurtosis_error)
    return max(most_kurtosis * darkest.variance / gain, gain)


def _sure_slope(measurements: list[Measurement]) -> float:
    """Return a slope that the variance surely grows by, which is 0 if they have one level."""
    if is_one_level(measurements):
        return 0
    return fit_curve(measurements, 1).coefficient(1, -SURE_ERRORS)


def _has_telling_growth(measurements: list[Measurement]) -> bool:
    """Return whether the variance surely grows by enough to show that photons make much of it."""
    span = measurements[-1].brightness - measurements[0].brightness
    return bool(_sure_slope(measurements) * span > _TELLING_GROWTH * measurements[0].variance)


def _has_too_high_offset(measurements: list[Measurement]) -> bool:
    """Return whether a short line would reach 0 at a value that is no camera's offset.

    A texture's variance grows with the square of the light, so its line reaches 0 half-way up.
    """
    line = fit_curve(measurements, 1)
    return not has_wide_range(measurements) and line.variance_at(_MOST_OFFSET, 1) < 0


def _has_too_much_skew(measurements: list[Measurement]) -> bool:
    """Return whether most samples are skewed more than photons of the line's gain would be.

    Speckle is skewed like a few photons. So a picture of under four photons a pixel is refused too,
    unless it has brighter areas that show the gain.
    """
    most = SKEW_FACTOR * _sure_slope(measurements)
    skewed = [
        each
        for each in measurements
        if each.is_featureless
        and each.gain > max(_MOST_UNEXPLAINED_SKEW * math.sqrt(each.variance), most)
    ]
    return 2 * patches_in(skewed) > patches_in(measurements)


def _is_white(measurements: list[Measurement]) -> bool:
    """Return whether the spectrum is as flat as the measurements can show."""
    log_tilt, error = pooled_log_tilt(measurements)
    coarse_ratio = float(np.median([each.coarse_ratio for each in measurements]))
    return log_tilt - 2 * error <= math.log(_WHITE_TILT) and coarse_ratio >= _LEAST_COARSE_RATIO


def _has_skew_of_its_level(measurements: list[Measurement], least: float) -> bool:
    """Return whether a variance that shows little growth has a skew that a camera would give it."""
    gain, error = pooled_gain(measurements)
    if not is_one_level(measurements):
        most_slope = fit_curve(measurements, 1).coefficient(1, SURE_ERRORS)
        if gain - SURE_ERRORS * error > SKEW_FACTOR * max(most_slope, 0):
            return False  # Photons of such a gain would have made the variance grow.
    darkest = measurements[0]
    full_range = measurements[-1].brightness
    most_read = max(_MOST_READ_CONTRAST * darkest.brightness, _MOST_READ_SHARE * full_range)
    if least < 0 or math.sqrt(darkest.variance) <= most_read:
        return True  # It may be read noise, which has no skew.
    least_gain = darkest.variance / darkest.brightness  # That is for an offset of 0.
    return gain + SURE_ERRORS * error >= _LEAST_SKEW_RATIO * least_gain
