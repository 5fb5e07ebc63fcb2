"""Drawing a model of the noise below some trusted measurements, which are darkest first.

A model is a line of variance against value, which `fit` describes. The measurements allow many
lines. A model lies below all of them at every value, also one that is darker or brighter than any
that was measured. It is built from two points: its *top*, at the brightest measurement, and its
*root*, the value at which its variance would fall to 0.
"""

import math

from bayesinr.image.noise.camera import has_too_little_skew
from bayesinr.image.noise.patches import SURE_ERRORS, Measurement
from bayesinr.image.noise.trends import (
    Curve,
    fit_curve,
    has_middle_levels,
    is_one_level,
    most_gain_by_skew,
)
from bayesinr.sensor import NO_NOISE, Noise

_LEAST_GROWTH = 0.01  # A variance is taken to grow by at least this share over the measured range.
_DARK_DEVIATIONS = 5  # Noise alone takes a sample up to this far below its brightness.
_DARK_ELECTRONS = 2  # Read noise takes the least value about this far below the dark level.
_FEW_PHOTONS_SKEW = 0.3  # That is the skew of about ten photons.
_MOST_SKEWED_ELECTRONS = 5  # Noise with a deviation of more electrons has too little skew to use.


def model_under(measurements: list[Measurement], dark_share: float) -> Noise:
    """Return a model below all the lines that these measurements allow.

    The least of those lines is a concave function, so it is above its own chord from its root to
    its top. Beyond the top, the variance is only known not to fall. `dark_share` is the share of
    the darkest variance that is taken for noise.
    """
    darkest = measurements[0]
    brightest = measurements[-1]
    if is_one_level(measurements):
        return _model_of_one_level(measurements, dark_share)
    # A line passes through any two levels, so texture alone may be what raises the second. It takes
    # further levels between them to confirm the line, or else the skew that its gain implies.
    is_skew_right = brightest.is_featureless and not has_too_little_skew(measurements)
    if not (has_middle_levels(measurements) or is_skew_right):
        return NO_NOISE

    line = fit_curve(measurements, 1)
    span = brightest.brightness - darkest.brightness
    top_variance = line.variance_at(brightest.brightness, -SURE_ERRORS)
    dark_variance = dark_share * line.variance_at(darkest.brightness, -SURE_ERRORS)
    if top_variance <= 0:
        return NO_NOISE
    if dark_variance > 0:
        # Below the darkest measurement, the steepest line that is allowed is the lowest.
        slope = max(
            line.coefficient(1, SURE_ERRORS),
            _most_slope([each for each in measurements if each.is_featureless]),
            _LEAST_GROWTH * top_variance / span,
        )
    else:  # The root then lies between the measurements.
        slope = (top_variance - dark_variance) / span
    root = darkest.brightness - dark_variance / slope
    gain = top_variance / (brightest.brightness - root)
    # The variance stops falling at the offset, where only the read noise is left.
    read_variance = min(_read_variance(darkest, line), max(dark_variance, 0), top_variance)
    return Noise(gain, root + read_variance / gain, math.sqrt(read_variance), brightest.brightness)


def model_from_least(measurements: list[Measurement], least: float) -> Noise:
    """Return a model of only the variance that grows with the light, from the `least` value up.

    Texture that is added evenly raises the line and leaves its slope alone, so this holds however
    much of it there is.
    """
    gain = fit_curve(measurements, 1).coefficient(1, -SURE_ERRORS)
    noise = Noise(gain, least, 0, measurements[-1].brightness)
    return _rooted_from(least + _DARK_ELECTRONS * gain, noise)


def without_noise_near(least: float, darkest: Measurement, noise: Noise) -> Noise:
    """Return a model with no noise at the `least` value, if that may be the dark level.

    It may be if it is far darker than was measured, or if the `darkest` level has only a few
    photons. A small error in the line is a large share of the little noise that such a value has.
    """
    is_far = least < darkest.brightness - _DARK_DEVIATIONS * math.sqrt(darkest.variance)
    if is_far:
        return _rooted_from(least + _DARK_ELECTRONS * noise.gain, noise)
    has_few_photons = darkest.gain > _FEW_PHOTONS_SKEW * math.sqrt(darkest.variance)
    return _rooted_from(least, noise) if has_few_photons and not noise.read else noise


def _rooted_from(root: float, noise: Noise) -> Noise:
    """Return a model with the same top, whose root is no lower than this one."""
    if noise.is_zero or root <= noise.offset - noise.read**2 / noise.gain:
        return noise
    if root >= noise.ceiling:
        return NO_NOISE
    top_variance = noise.gain * (noise.ceiling - noise.offset) + noise.read**2
    return Noise(top_variance / (noise.ceiling - root), root, 0, noise.ceiling)


def _model_of_one_level(measurements: list[Measurement], noise_share: float) -> Noise:
    """Return the model for a picture whose flat parts all have one brightness, such as a sky."""
    level = fit_curve(measurements, 0)
    variance = noise_share * level.variance_at(level.centre, -SURE_ERRORS)
    if variance <= 0:
        return NO_NOISE
    # One level has no slope to measure, so the steepest is assumed. The gain may be as large as the
    # skew allows, or as it would be if 0 were dark.
    light = max(level.centre, _DARK_DEVIATIONS * math.sqrt(variance))
    gain = max(most_gain_by_skew(measurements), variance / light)
    return Noise(gain, level.centre - variance / gain, 0, level.centre)


def _most_slope(featureless: list[Measurement]) -> float:
    """Return the largest gain that some featureless measurements allow by themselves, or else 0.

    The others may make a line too flat: by texture in the dark, or by light in a patch's corner.
    """
    if not featureless:
        return 0
    by_skew = most_gain_by_skew(featureless)
    if is_one_level(featureless):
        return by_skew
    return min(by_skew, fit_curve(featureless, 1).coefficient(1, SURE_ERRORS))


def _read_variance(darkest: Measurement, line: Curve) -> float:
    """Return the part of the darkest variance that surely is read noise.

    Photons skew their noise and reading does not. So the gain that the skew implies, over the true
    gain, is the photons' share of the variance.
    """
    gain = line.coefficient(1, -SURE_ERRORS)
    if math.sqrt(darkest.variance) > _MOST_SKEWED_ELECTRONS * gain:
        return 0
    photon_share = most_gain_by_skew([darkest]) / gain
    return max(1 - photon_share, 0) * darkest.variance
