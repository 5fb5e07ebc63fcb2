"""Fitting a model of a sensor's noise that errs on the small side.

Only the measurements that `texture` trusts are fitted. The model lies below every line that those
allow, at every value, also one that is darker or brighter than any that was measured.
"""

import math

import numpy as np

from bayesinr.image.noise.patches import SURE, Measurement
from bayesinr.image.noise.texture import (
    has_too_little_skew,
    has_too_much_skew,
    on_one_line,
    smoothed_photon_noise,
    without_falls,
    without_square,
    without_texture,
)
from bayesinr.image.noise.trends import (
    Curve,
    fit_curve,
    gain_by_skew,
    has_middle,
    has_wide_range,
    is_one_level,
    patches_in,
)
from bayesinr.sensor import NO_NOISE, Noise

_ROUNDING_VARIANCE = 1 / 12  # Rounding to integers adds this, which is not the sensor's noise.
_LEAST_VARIANCE = 1e-60  # A file could not record the noise of less.
_LEAST_SLOPE = 0.01  # A variance is taken to grow by at least this share over the measured range.
_DARK_DEVIATIONS = 5  # Noise alone takes a sample up to this far below its brightness.
_DARK_ELECTRONS = 2  # Read noise takes the least value about this far below the dark level.


def fit_noise(measurements: list[Measurement], least: float, *, is_integer: bool) -> Noise:
    """Return the noise that a channel surely has, from its measurements, darkest first.

    `least` is the channel's least value.
    """
    rounding = _ROUNDING_VARIANCE if is_integer else 0
    measurements = [
        each._replace(variance=each.variance - rounding)
        for each in measurements
        if np.isfinite(each).all()
        and each.tilt > 0
        and each.least_variance > _LEAST_VARIANCE
        and each.variance > 2 * rounding
    ]
    if not measurements:
        return NO_NOISE
    white = without_texture(without_square(without_falls(measurements)))
    if 2 * patches_in(white) < patches_in(measurements):
        smoothed = [each._replace(variance=each.fine_variance - rounding) for each in measurements]
        noise = _fit_trusted(smoothed_photon_noise(without_falls(smoothed)), smoothed, least)
        if not noise.is_zero:
            return noise
    return _fit_trusted(white, measurements, least)


def _fit_trusted(trusted: list[Measurement], everything: list[Measurement], least: float) -> Noise:
    """Return the largest model that some of the darkest `trusted` allow, and `everything` too."""
    trusted = without_square(on_one_line(trusted))
    if not trusted or has_too_much_skew(trusted):
        return NO_NOISE
    # Over a narrow range a parabola looks like a line, and only the skew tells the two apart.
    if has_middle(trusted) and not has_wide_range(trusted) and has_too_little_skew(trusted):
        return NO_NOISE
    brightnesses = np.array([each.brightness for each in everything])
    most_variances = [each.most_variance for each in everything]
    weights = [each.patches for each in everything]
    least_deviation = math.sqrt(min(most_variances)) / 16

    def under_everything(noise: Noise) -> Noise:
        """Return the model, scaled down if any measurement is surely below it."""
        excess = max((noise.deviations(brightnesses) ** 2 / most_variances).max(), 1)
        return noise._replace(gain=noise.gain / excess, read=noise.read / math.sqrt(excess))

    def bits_saved(noise: Noise) -> float:
        """Return how many bits a model saves, give or take a constant."""
        return float(np.log2(noise.deviations(brightnesses) + least_deviation) @ weights)

    models = [_model_under(trusted[:count]) for count in range(1, len(trusted) + 1)]
    if least < trusted[0].brightness - _DARK_DEVIATIONS * math.sqrt(trusted[0].variance):
        models = [_ending_above(least, noise) for noise in models]
    return max(map(under_everything, models), key=bits_saved)


def _model_under(measurements: list[Measurement]) -> Noise:
    """Return a model below all the lines that these measurements allow.

    The least of those lines is a concave function, so it is above its own chord from where it
    reaches 0 to the brightest measurement. Beyond that, the variance is only known not to fall.
    """
    darkest = measurements[0]
    brightest = measurements[-1]
    if is_one_level(measurements):
        return _model_of_one_level(measurements)
    # Texture alone may be what raises the second of two levels, unless their skew agrees.
    is_skew_right = brightest.is_plain and not has_too_little_skew(measurements)
    if not (has_middle(measurements) or is_skew_right):
        return NO_NOISE

    line = fit_curve(measurements, 1)
    top_variance = line.variance_at(brightest.brightness, -SURE)
    dark_variance = line.variance_at(darkest.brightness, -SURE)
    if top_variance <= 0:
        return NO_NOISE
    steepest = max(
        line.coefficient(1, SURE),
        _most_gain([each for each in measurements if each.is_plain]),
        _LEAST_SLOPE * top_variance / line.scale,
    )
    end = darkest.brightness - dark_variance / steepest
    if dark_variance <= 0:  # The chord must then start at a value that has some variance.
        span = brightest.brightness - darkest.brightness
        end = darkest.brightness - dark_variance * span / (top_variance - dark_variance)
    gain = top_variance / (brightest.brightness - end)
    read_variance = min(_read_variance(darkest, line), max(dark_variance, 0), top_variance)
    return Noise(gain, end + read_variance / gain, math.sqrt(read_variance), brightest.brightness)


def _model_of_one_level(measurements: list[Measurement]) -> Noise:
    """Return the model for a picture whose flat parts all have one brightness, such as a sky."""
    level = fit_curve(measurements, 0)
    variance = level.variance_at(level.centre, -SURE)
    if variance <= 0:
        return NO_NOISE
    # The gain may be as large as the skew allows, or as it would be if 0 were dark.
    light = max(level.centre, _DARK_DEVIATIONS * math.sqrt(variance))
    gain = max(gain_by_skew(measurements), variance / light)
    return Noise(gain, level.centre - variance / gain, 0, level.centre)


def _most_gain(plain: list[Measurement]) -> float:
    """Return the largest gain that some plain measurements allow by themselves, or 0 for none.

    The others may make a line too flat: by texture in the dark, or by light in a patch's corner.
    """
    if not plain:
        return 0
    if is_one_level(plain):
        return gain_by_skew(plain)
    return min(gain_by_skew(plain), fit_curve(plain, 1).coefficient(1, SURE))


def _read_variance(darkest: Measurement, line: Curve) -> float:
    """Return the variance that surely is read noise, because it adds nothing to the dark's skew."""
    gain = line.coefficient(1, -SURE)
    if gain * _DARK_DEVIATIONS < math.sqrt(darkest.variance):
        return 0
    photon_share = gain_by_skew([darkest]) / gain
    return max(1 - photon_share, 0) * darkest.variance


def _ending_above(least: float, noise: Noise) -> Noise:
    """Return a model that claims no noise for a value far darker than any that was measured.

    A small error in the line is a large share of the little noise that such a value has.
    """
    if noise.is_zero:
        return noise
    end = least + _DARK_ELECTRONS * noise.gain
    if end <= noise.offset - noise.read**2 / noise.gain:
        return noise
    if end >= noise.ceiling:
        return NO_NOISE
    top_variance = noise.gain * (noise.ceiling - noise.offset) + noise.read**2
    return Noise(top_variance / (noise.ceiling - end), end, 0, noise.ceiling)
