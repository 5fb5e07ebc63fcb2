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

from bayesinr.image.patches import SURE, Measurement
from bayesinr.sensor import NO_NOISE, Noise

_ROUNDING_VARIANCE = 1 / 12  # Rounding to integers adds this, which is not the sensor's noise.
_FLAT_TILT = 1.15  # A real camera's noise has up to this tilt.
_TEXTURE_TILT = 1.7  # A texture that is blurred by half a pixel has a little more than this.
_MOST_EXCESS = 1.2  # A real sensor's variance may lie this far above its line.
_UNIFORM_KURTOSIS = -1.2
_MOST_TEXTURE_SHARE = 0.3  # A measurement with more texture than this is not corrected but dropped.
_SQUARE_MARGIN = 1.5  # So many times a parabola's square term is taken for texture.
_MOST_SQUARE_SHARE = 0.5  # The same for texture that a parabola shows, which is known far better.
_LEAST_FITTING_SHARE = 0.9  # A parabola must describe this share of the patches.
_WIDE_RANGE = 8  # Variances that differ by this factor show well how they grow with the light.
_MOST_UNEXPLAINED_SKEW = 0.5  # That is the skew of four photons.
# Read noise dilutes the skew, and an amplifier adds to it. The gain that the skew implies is taken
# to be within this factor of the true one.
_SKEW_FACTOR = 2
_LEAST_SKEW_RATIO = 0.8  # Photons give at least this share of the skew that their gain implies.
_MOST_READ_CONTRAST = 0.05  # Read noise is seldom a larger share than this of the offset.
_BACKGROUND_GAP = 10  # In deviations. Objects lie at least this far above an empty background.
_LEAST_SLOPE = 0.01  # A variance is taken to grow by at least this share over the measured range.
_DARK_DEVIATIONS = 5  # Noise alone takes a sample up to this far below its brightness.
_DARK_ELECTRONS = 2  # Read noise takes the least value about this far below the dark level.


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


def fit_noise(measurements: list[Measurement], least: float, *, is_integer: bool) -> Noise:
    """Return the noise that a channel surely has, from its measurements, darkest first.

    `least` is the channel's least value.
    """
    rounding = _ROUNDING_VARIANCE if is_integer else 0
    measurements = [
        each._replace(variance=each.variance - rounding)
        for each in measurements
        if np.isfinite(each).all() and each.least_variance > 0 and each.variance > 2 * rounding
    ]
    if not measurements:
        return NO_NOISE
    white = _without_texture(_without_square(_rising(measurements)))
    if 2 * _patches_in(white) < _patches_in(measurements):
        smoothed = [each._replace(variance=each.fine_variance - rounding) for each in measurements]
        noise = _fit_trusted(_smoothed_photon_noise(_rising(smoothed)), smoothed, least)
        if not noise.is_zero:
            return noise
    return _fit_trusted(white, measurements, least)


def _patches_in(measurements: list[Measurement]) -> int:
    """Return the number of patches that these measurements stand for."""
    return sum(each.patches for each in measurements)


def _pooled(values: list[float], errors: list[float]) -> tuple[float, float]:
    """Return the weighted mean of some estimates of one thing, and its standard error."""
    least_error = max(min(errors), np.finfo(float).tiny)
    weights = (least_error / np.maximum(errors, least_error)) ** 2
    return float(np.average(values, weights=weights)), least_error / math.sqrt(weights.sum())


def _rising(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements without each whose variance is well above a brighter one's."""
    kept = []
    most = math.inf
    for each in reversed(measurements):
        if each.least_variance <= _MOST_EXCESS * most:
            kept.append(each)
        most = min(most, each.most_variance)
    return kept[::-1]


def _without_texture(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less the share of texture that their spectrum or their tails show.

    A share that is too faint to show at one brightness shows when those near it are pooled.
    """
    corrected = []
    for each in measurements:
        alike = [other for other in measurements if 0.5 < other.variance / each.variance < 2]
        share = _texture_share(alike)
        least_tilt = each.tilt * math.exp(-SURE * each.relative_error)
        if share < _MOST_TEXTURE_SHARE and least_tilt < _MOST_EXCESS * _FLAT_TILT:
            corrected.append(each._replace(variance=(1 - share) * each.variance))
    return corrected


def _texture_share(measurements: list[Measurement]) -> float:
    """Return the share of these measurements' variance that seems to be texture."""
    tilt, error = _pooled(
        [math.log(each.tilt) for each in measurements],
        [math.sqrt(2) * each.relative_error for each in measurements],
    )
    share = max(math.exp(tilt - error) - _FLAT_TILT, 0) / (_TEXTURE_TILT - _FLAT_TILT)
    plain = [each for each in measurements if each.is_plain]
    if plain:
        kurtosis, error = _pooled(
            [each.kurtosis for each in plain], [each.kurtosis_error for each in plain]
        )
        share = max(share, math.sqrt(max((kurtosis + SURE * error) / _UNIFORM_KURTOSIS, 0)))
    return share


def _smoothed_photon_noise(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements of noise whose spectrum is not flat, or none if it may be texture.

    Interpolation and slow amplifiers smooth noise. It is then known by having one tilt at every
    brightness, and a variance that grows along a line over a wide range.
    """
    if not measurements:
        return []
    tilt = float(np.median([each.tilt for each in measurements]))
    alike = [
        each
        for each in measurements
        if abs(math.log(each.tilt / tilt)) <= math.log(_MOST_EXCESS) + 2 * each.relative_error
    ]
    alike = _on_one_line(_without_square(alike))
    if 2 * _patches_in(alike) <= _patches_in(measurements) or not _has_middle(alike):
        return []
    line = _fitted(alike, 1)
    is_wide = line.variance_at(alike[-1].brightness, -SURE) >= _WIDE_RANGE * alike[0].most_variance
    return alike if is_wide and tilt > _MOST_EXCESS else []


def _fit_trusted(trusted: list[Measurement], everything: list[Measurement], least: float) -> Noise:
    """Return the largest model that some of the darkest `trusted` allow, and `everything` too."""
    trusted = _without_square(_on_one_line(trusted))
    if not trusted or _has_too_much_skew(trusted):
        return NO_NOISE
    # Over a narrow range a parabola looks like a line, and only the skew tells the two apart.
    if _has_middle(trusted) and not _has_wide_range(trusted) and _has_too_little_skew(trusted):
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
    kept = measurements[:1]
    for each in measurements[1:]:
        expected = math.inf
        if not _is_one_level(kept):
            expected = _fitted(kept, 1).variance_at(each.brightness, SURE)
        most = _MOST_EXCESS * max(expected, kept[-1].variance)
        if each.least_variance <= most:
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
    """Return the measurements less any share that grows with the square of the light.

    They are returned as they are if no parabola describes them.
    """
    unclipped = [each for each in measurements if not each.is_clipped]
    if len(unclipped) < 4:
        return measurements
    parabola = _fitted(unclipped, 2)
    fitting = [each for each in unclipped if _is_near(each, parabola.variance_at(each.brightness))]
    is_parabola = _patches_in(fitting) >= _LEAST_FITTING_SHARE * _patches_in(unclipped)
    # Over a wide range, to take a little of the noise for texture costs little.
    is_wide = _has_wide_range(measurements)
    if not is_parabola or parabola.coefficient(2, -2 if is_wide else -SURE) <= 0:
        return measurements
    # There is no light below the parabola's upper root, or below its vertex if it has none.
    dark = parabola.centre + parabola.scale * np.roots(parabola.coefficients[::-1]).real.max()
    factor = _SQUARE_MARGIN * parabola.coefficient(2, -1)
    shares = [factor * max(each.brightness - dark, 0) ** 2 / each.variance for each in measurements]
    if shares[0] > _MOST_TEXTURE_SHARE or not is_wide:
        return _background(measurements)
    return [
        each._replace(
            variance=(1 - share) * each.variance, relative_error=each.relative_error / (1 - share)
        )
        for each, share in zip(measurements, shares, strict=True)
        if share < _MOST_SQUARE_SHARE
    ]


def _background(measurements: list[Measurement]) -> list[Measurement]:
    """Return the darkest measurements if they have one level, far below all the others."""
    level = [each for each in measurements if _is_one_level([measurements[0], each])]
    far = measurements[0].brightness + _BACKGROUND_GAP * math.sqrt(measurements[0].variance)
    is_apart = all(each.brightness > far for each in measurements[len(level) + 1 :])
    return level if is_apart and 1 < len(level) < len(measurements) - 1 else []


def _is_near(measurement: Measurement, variance: float) -> bool:
    """Return whether a real sensor of this variance could give the measurement."""
    least = measurement.least_variance / _MOST_EXCESS
    return least <= variance <= measurement.most_variance * _MOST_EXCESS


def _is_one_level(measurements: list[Measurement]) -> bool:
    """Return whether the measurements' brightnesses differ by less than their noise."""
    span = measurements[-1].brightness - measurements[0].brightness
    return bool(span < math.sqrt(measurements[-1].variance))


def _has_too_much_skew(measurements: list[Measurement]) -> bool:
    """Return whether the samples are skewed more than photons of the line's gain would be."""
    gain = 0 if _is_one_level(measurements) else _fitted(measurements, 1).coefficient(1, -SURE)
    skewed = [
        each
        for each in measurements
        if each.is_plain
        and each.gain > max(_MOST_UNEXPLAINED_SKEW * math.sqrt(each.variance), _SKEW_FACTOR * gain)
    ]
    return 2 * _patches_in(skewed) > _patches_in(measurements)


def _has_too_little_skew(measurements: list[Measurement]) -> bool:
    """Return whether the variance grows with the light, and yet lacks the skew of photons."""
    if _is_one_level(measurements):
        return False
    line = _fitted(measurements, 1)
    darkest = measurements[0].brightness
    plain = [each for each in measurements if each.is_plain and each.brightness > darkest]
    if not plain or line.coefficient(1, -SURE) <= 0:
        return False
    # Photons must make all that the variance has grown by since the darkest measurement. They must
    # also make much of that one, if it is too large for the read noise of a camera with an offset.
    gain = line.coefficient(1)
    contrast = math.sqrt(measurements[0].variance) / darkest if darkest > 0 else 0
    least_share = 0.5 if _MOST_READ_CONTRAST < contrast < 1 / SURE else 0
    least_gains = [
        gain * max(gain * (each.brightness - darkest) / each.variance, least_share)
        for each in plain
    ]
    ratio, error = _pooled(
        [each.gain / least for each, least in zip(plain, least_gains, strict=True)],
        [each.gain_error / least for each, least in zip(plain, least_gains, strict=True)],
    )
    return ratio + SURE * error < _LEAST_SKEW_RATIO


def _gain_by_skew(measurements: list[Measurement]) -> float:
    """Return the largest gain that the skew of these measurements allows."""
    gain, error = _pooled(
        [each.gain for each in measurements], [each.gain_error for each in measurements]
    )
    return _SKEW_FACTOR * max(gain, 0) + SURE * error


def _most_gain(plain: list[Measurement]) -> float:
    """Return the largest gain that some plain measurements allow by themselves, or 0 for none.

    The others may make a line too flat: by texture in the dark, or by light in a patch's corner.
    """
    if not plain:
        return 0
    if _is_one_level(plain):
        return _gain_by_skew(plain)
    return min(_gain_by_skew(plain), _fitted(plain, 1).coefficient(1, SURE))


def _model_under(measurements: list[Measurement]) -> Noise:
    """Return a model below all the lines that these measurements allow.

    The least of those lines is a concave function, so it is above its own chord from where it
    reaches 0 to the brightest measurement. Beyond that, the variance is only known not to fall.
    """
    darkest = measurements[0]
    brightest = measurements[-1]
    if _is_one_level(measurements):
        return _model_of_one_level(measurements)
    # Texture alone may be what raises the second of two levels, unless their skew agrees.
    is_skew_right = brightest.is_plain and not _has_too_little_skew(measurements)
    if not (_has_middle(measurements) or is_skew_right):
        return NO_NOISE

    line = _fitted(measurements, 1)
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
    level = _fitted(measurements, 0)
    variance = level.variance_at(level.centre, -SURE)
    if variance <= 0:
        return NO_NOISE
    # The gain may be as large as the skew allows, or as it would be if 0 were dark.
    light = max(level.centre, _DARK_DEVIATIONS * math.sqrt(variance))
    gain = max(_gain_by_skew(measurements), variance / light)
    return Noise(gain, level.centre - variance / gain, 0, level.centre)


def _read_variance(darkest: Measurement, line: _Fit) -> float:
    """Return the variance that surely is read noise, because it adds nothing to the dark's skew."""
    gain = line.coefficient(1, -SURE)
    if gain * _DARK_DEVIATIONS < math.sqrt(darkest.variance):
        return 0
    photon_share = _gain_by_skew([darkest]) / gain
    return max(1 - photon_share, 0) * darkest.variance
