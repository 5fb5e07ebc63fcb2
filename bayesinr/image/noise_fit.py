"""Fitting a model of a sensor's noise that errs on the small side.

`patches` measures a variance at each brightness. Any of those may still hold some of the scene, so
only the ones that behave as a sensor's noise does are trusted:

- Its spectrum is flat, where a texture's falls towards the finest frequency.
- Its tails are no lighter than a normal distribution's, and photons alone explain its skew.
- Its variance grows along a line with the brightness, where a texture's grows with the square.

The model then lies below every line that the trusted measurements allow, at every value, also those
darker or brighter than any that was measured.

One thing cannot be told from noise in a single frame: a texture that is random and bell-shaped from
pixel to pixel, is everywhere, and does not grow with the light. Read noise is just that.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.patches import Measurement
from bayesinr.sensor import NO_NOISE, Noise

_SURE = 3  # A difference of so many standard errors is no chance.
_ROUNDING_VARIANCE = 1 / 12  # Rounding to integers adds this, which is not the sensor's noise.
_MOST_TILT = 1.15  # A spectrum counts as flat up to this.
_MOST_EXCESS = 1.2  # A real sensor's variance may lie this far above its line.
_UNIFORM_KURTOSIS = -1.2
_LEAST_KURTOSIS = -0.1
_MOST_TEXTURE_SHARE = 0.3  # A measurement with more texture than this is not corrected but dropped.
_WIDE_RANGE = 8  # Variances that differ by this factor show well how they grow with the light.
_MOST_UNEXPLAINED_SKEW = 0.5  # That is the skew of four photons.
# Read noise dilutes the skew, and an amplifier adds to it. The gain that the skew implies is taken
# to be within this factor of the true one.
_SKEW_FACTOR = 2
_DARK_DEVIATIONS = 5  # A value this near to where the variance ends may be truly dark.


class _Fit(NamedTuple):
    """A polynomial in the brightness that gives the variance, and how well it is known."""

    centre: float
    scale: float  # The polynomial's variable is `(brightness - centre) / scale`.
    coefficients: np.ndarray  # The constant comes first.
    covariance: np.ndarray

    def variance_at(self, brightness: float, errors: float = 0) -> float:
        """Return the variance at a brightness, plus this many of its standard errors."""
        powers = ((brightness - self.centre) / self.scale) ** np.arange(len(self.coefficients))
        error = math.sqrt(max(powers @ self.covariance @ powers, 0))
        return float(powers @ self.coefficients + errors * error)

    def coefficient(self, power: int, errors: float = 0) -> float:
        """Return the factor of a power of the brightness, plus this many of its standard errors."""
        error = math.sqrt(self.covariance[power, power])
        return float(self.coefficients[power] + errors * error) / self.scale**power


def fit_noise(measurements: list[Measurement], *, is_integer: bool) -> Noise:
    """Return the noise that a channel surely has, from its measurements, darkest first."""
    rounding = _ROUNDING_VARIANCE if is_integer else 0
    measurements = [
        each._replace(variance=each.variance - rounding)
        for each in measurements
        if np.isfinite(each).all() and each.variance > 2 * rounding
    ]
    flat = [each for each in measurements if _has_tilt(each, 1)]
    if 2 * _patches_in(flat) < _patches_in(measurements):
        smoothed = [each._replace(variance=each.fine_variance - rounding) for each in measurements]
        noise = _fit_trusted(_smoothed_photon_noise(smoothed), smoothed)
        if not noise.is_zero:
            return noise
    return _fit_trusted(_without_bounded_texture(flat), measurements)


def _patches_in(measurements: list[Measurement]) -> int:
    """Return the number of patches that these measurements stand for."""
    return sum(each.patches for each in measurements)


def _has_tilt(measurement: Measurement, tilt: float) -> bool:
    """Return whether a measurement's spectrum has about this tilt."""
    allowed = math.log(_MOST_TILT) + 2 * measurement.relative_error
    return abs(math.log(max(measurement.tilt, 1) / tilt)) <= allowed


def _smoothed_photon_noise(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements of noise whose spectrum is not flat, or none if it may be texture.

    Interpolation and slow amplifiers smooth noise. It is then known by having one tilt at every
    brightness, and a variance that grows along a line over a wide range.
    """
    tilt = float(np.median([each.tilt for each in measurements]))
    alike = _on_one_line([each for each in measurements if _has_tilt(each, tilt)])
    is_most = 2 * _patches_in(alike) > _patches_in(measurements)
    return alike if is_most and _has_wide_range(alike) and _has_middle(alike) else []


def _without_bounded_texture(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less any share that has lighter tails than noise can have."""
    plausible = [
        each
        for each in measurements
        if each.is_clipped or each.kurtosis + _SURE * each.kurtosis_error > _LEAST_KURTOSIS
    ]
    unclipped = [each for each in plausible if not each.is_clipped]
    if not unclipped:
        return plausible
    # A texture too faint to show at one brightness shows in all of them together.
    kurtosis = np.median([each.kurtosis for each in unclipped])
    error = np.median([each.kurtosis_error for each in unclipped]) / math.sqrt(len(unclipped))
    share = math.sqrt(max((kurtosis + _SURE * error) / _UNIFORM_KURTOSIS, 0))
    if share > _MOST_TEXTURE_SHARE:
        return []
    return [each._replace(variance=(1 - share) * each.variance) for each in plausible]


def _fit_trusted(trusted: list[Measurement], everything: list[Measurement]) -> Noise:
    """Return the largest model that some of the darkest `trusted` allow, and `everything` too."""
    trusted = _without_square(_on_one_line(trusted))
    if not trusted or _has_unexplained_skew(trusted):
        return NO_NOISE
    brightnesses = np.array([each.brightness for each in everything])
    most_variances = [each.variance * (1 + _SURE * each.relative_error) for each in everything]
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
    return max(map(under_everything, models), key=bits_saved)


def _fitted(measurements: list[Measurement], degree: int) -> _Fit:
    """Return the polynomial that fits the variances best, by weighted least squares."""
    brightnesses = np.array([each.brightness for each in measurements])
    variances = np.array([each.variance for each in measurements])
    errors = variances * [each.relative_error for each in measurements]
    centre = float(np.average(brightnesses, weights=(errors.min() / errors) ** 2))
    scale = float(np.ptp(brightnesses)) or 1.0
    powers = np.vander((brightnesses - centre) / scale, degree + 1, increasing=True)
    solver = np.linalg.pinv(powers / errors[:, None])
    return _Fit(centre, scale, solver @ (variances / errors), solver @ solver.T)


def _on_one_line(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements without each that lies well above the line of the darker ones."""
    kept = measurements[:2]
    for each in measurements[2:]:
        expected = _fitted(kept, 1).variance_at(each.brightness, _SURE)
        most = _MOST_EXCESS * max(expected, kept[-1].variance)
        if each.variance * (1 - _SURE * each.relative_error) <= most:
            kept.append(each)
    return kept


def _has_wide_range(measurements: list[Measurement]) -> bool:
    """Return whether the brightest measurement has many times the variance of the darkest."""
    return measurements[-1].variance >= _WIDE_RANGE * measurements[0].variance


def _has_middle(measurements: list[Measurement]) -> bool:
    """Return whether several measurements lie between the ends, as it takes to confirm a line."""
    darkest = measurements[0].brightness
    span = measurements[-1].brightness - darkest
    # One bin may lie between two levels only because it holds patches of both.
    return sum(0.1 * span < each.brightness - darkest < 0.9 * span for each in measurements) > 1


def _without_square(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less any share that grows with the square of the light."""
    unclipped = [each for each in measurements if not each.is_clipped]
    if len(unclipped) < 4:
        return measurements
    parabola = _fitted(unclipped, 2)
    if parabola.coefficient(2, -_SURE) <= 0:
        return measurements
    if not _has_wide_range(measurements):
        return []
    # There is no light below the parabola's upper root, or below its vertex if it has none.
    dark = parabola.centre + parabola.scale * np.roots(parabola.coefficients[::-1]).real.max()
    corrected = []
    for each in measurements:
        texture = parabola.coefficient(2) * max(each.brightness - dark, 0) ** 2
        if texture < _MOST_TEXTURE_SHARE * each.variance:
            corrected.append(each._replace(variance=each.variance - texture))
    return corrected


def _has_unexplained_skew(measurements: list[Measurement]) -> bool:
    """Return whether the samples are skewed more than photons of the line's gain would be."""
    gain = _fitted(measurements, 1).coefficient(1, -_SURE) if len(measurements) > 1 else 0
    skewed = [
        each
        for each in measurements
        if not each.is_clipped
        and each.gain - _SURE * each.gain_error
        > max(_MOST_UNEXPLAINED_SKEW * math.sqrt(each.variance), _SKEW_FACTOR * gain)
    ]
    return 2 * _patches_in(skewed) > _patches_in(measurements)


def _gain_by_skew(measurements: list[Measurement]) -> float:
    """Return the largest gain that the skew of these measurements allows."""
    gains = np.array([each.gain for each in measurements])
    errors = np.array([each.gain_error for each in measurements])
    weights = (errors.min() / errors) ** 2
    error = errors.min() / math.sqrt(weights.sum())
    return float(_SKEW_FACTOR * max(np.average(gains, weights=weights), 0) + _SURE * error)


def _model_under(measurements: list[Measurement]) -> Noise:
    """Return a model below all the lines that these measurements allow.

    The least of those lines is a concave function, so it is above its own chord from where it
    reaches 0 to the brightest measurement. Beyond that, the variance is only known not to fall.
    """
    darkest = measurements[0]
    brightest = measurements[-1]
    level = _fitted(measurements, 0)
    deviation = math.sqrt(level.variance_at(level.centre))
    line = _fitted(measurements, 1)
    if brightest.brightness - darkest.brightness < deviation:
        return _model_of_one_level(measurements, level)

    # Texture alone may be what raises the second of two levels, unless their skew agrees.
    upper_half = [each for each in measurements if each.brightness >= line.centre]
    if not _has_middle(measurements) and line.coefficient(1, -_SURE) > _gain_by_skew(upper_half):
        return NO_NOISE
    top_variance = line.variance_at(brightest.brightness, -_SURE)
    dark_variance = line.variance_at(darkest.brightness, -_SURE)
    if top_variance <= 0:
        return NO_NOISE
    steepest = max(line.coefficient(1, _SURE), top_variance / (100 * deviation + line.scale))
    end = darkest.brightness - dark_variance / steepest
    if dark_variance <= 0:  # The chord must then start at a value that has some variance.
        span = brightest.brightness - darkest.brightness
        end = darkest.brightness - dark_variance * span / (top_variance - dark_variance)
    gain = top_variance / (brightest.brightness - end)
    read_variance = min(_read_variance(darkest, line), max(dark_variance, 0), top_variance)
    return Noise(gain, end + read_variance / gain, math.sqrt(read_variance), brightest.brightness)


def _model_of_one_level(measurements: list[Measurement], level: _Fit) -> Noise:
    """Return the model for a picture whose flat parts all have one brightness, such as a sky."""
    variance = level.variance_at(level.centre, -_SURE)
    if variance <= 0:
        return NO_NOISE
    # The gain may be as large as the skew allows, or as it would be if 0 were dark.
    light = max(level.centre, _DARK_DEVIATIONS * math.sqrt(variance))
    gain = max(_gain_by_skew(measurements), variance / light)
    return Noise(gain, level.centre - variance / gain, 0, level.centre)


def _read_variance(darkest: Measurement, line: _Fit) -> float:
    """Return the variance that surely is read noise, because it adds nothing to the dark's skew."""
    gain = line.coefficient(1, -_SURE)
    if gain * _DARK_DEVIATIONS < math.sqrt(darkest.variance):
        return 0
    photon_share = _gain_by_skew([darkest]) / gain
    return max(1 - photon_share, 0) * darkest.variance
