"""Telling which measurements are of a sensor's noise, and which hold some of the scene's texture.

A list of measurements is always darkest first. Noise is known by these signs:

- Its spectrum is flat, where a texture's falls towards the finest frequency.
- Its tails are no lighter than a normal distribution's, and photons alone explain its skew.
- Its variance grows along a line with the brightness, where a texture's grows with the square.

One thing cannot be told from noise in a single frame: a texture that is random and bell-shaped from
pixel to pixel, is everywhere, and grows little with the light. Read noise is just that.
"""

import math

import numpy as np

from bayesinr.image.noise.patches import SURE, Measurement
from bayesinr.image.noise.trends import (
    SKEW_FACTOR,
    WIDE_RANGE,
    fit_curve,
    has_middle,
    has_wide_range,
    is_one_level,
    patches_in,
    pooled,
)

_MOST_EXCESS = 1.2  # A real sensor may be this far from what its model says.
_FLAT_TILT = 1.15  # A real camera's noise has up to this tilt.
_TEXTURE_TILT = 1.7  # A texture that is blurred by half a pixel has a little more than this.
_UNIFORM_KURTOSIS = -1.2
_MOST_TEXTURE_SHARE = 0.3  # A measurement with more texture than this is not corrected but dropped.
_MOST_SQUARE_SHARE = 0.5  # The same for texture that a parabola shows, which is known far better.
_SQUARE_MARGIN = 1.5  # So many times a parabola's square term is taken for texture.
_LEAST_FITTING_SHARE = 0.9  # A parabola must describe this share of the patches.
_BACKGROUND_GAP = 10  # In deviations. Objects lie at least this far above an empty background.
_MOST_UNEXPLAINED_SKEW = 0.5  # That is the skew of four photons.
_LEAST_SKEW_RATIO = 0.8  # Photons give at least this share of the skew that their gain implies.
_MOST_READ_CONTRAST = 0.05  # Read noise is seldom a larger share than this of the offset.


def without_falls(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements without each whose variance is well above a brighter one's."""
    kept = []
    most = math.inf
    for each in reversed(measurements):
        if each.least_variance <= _MOST_EXCESS * most:
            kept.append(each)
        most = min(most, each.most_variance)
    return kept[::-1]


def on_one_line(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements without each that lies well above the line of the darker ones."""
    kept = measurements[:1]
    for each in measurements[1:]:
        expected = math.inf
        if not is_one_level(kept):
            expected = fit_curve(kept, 1).variance_at(each.brightness, SURE)
        most = _MOST_EXCESS * max(expected, kept[-1].variance)
        if each.least_variance <= most:
            kept.append(each)
    return kept


def without_texture(measurements: list[Measurement]) -> list[Measurement]:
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


def without_square(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less any share that grows with the square of the light.

    They are returned as they are if no parabola describes them.
    """
    unclipped = [each for each in measurements if not each.is_clipped]
    if len(unclipped) < 4:
        return measurements
    parabola = fit_curve(unclipped, 2)
    fitting = [each for each in unclipped if _is_near(each, parabola.variance_at(each.brightness))]
    is_parabola = patches_in(fitting) >= _LEAST_FITTING_SHARE * patches_in(unclipped)
    # Over a wide range, to take a little of the noise for texture costs little.
    is_wide = has_wide_range(measurements)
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


def smoothed_photon_noise(measurements: list[Measurement]) -> list[Measurement]:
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
    alike = on_one_line(without_square(alike))
    if 2 * patches_in(alike) <= patches_in(measurements) or not has_middle(alike):
        return []
    line = fit_curve(alike, 1)
    is_wide = line.variance_at(alike[-1].brightness, -SURE) >= WIDE_RANGE * alike[0].most_variance
    return alike if is_wide and tilt > _MOST_EXCESS else []


def has_too_much_skew(measurements: list[Measurement]) -> bool:
    """Return whether the samples are skewed more than photons of the line's gain would be."""
    gain = 0 if is_one_level(measurements) else fit_curve(measurements, 1).coefficient(1, -SURE)
    skewed = [
        each
        for each in measurements
        if each.is_plain
        and each.gain > max(_MOST_UNEXPLAINED_SKEW * math.sqrt(each.variance), SKEW_FACTOR * gain)
    ]
    return 2 * patches_in(skewed) > patches_in(measurements)


def has_too_little_skew(measurements: list[Measurement]) -> bool:
    """Return whether the variance grows with the light, and yet lacks the skew of photons."""
    if is_one_level(measurements):
        return False
    line = fit_curve(measurements, 1)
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
    ratio, error = pooled(
        [each.gain / least for each, least in zip(plain, least_gains, strict=True)],
        [each.gain_error / least for each, least in zip(plain, least_gains, strict=True)],
    )
    return ratio + SURE * error < _LEAST_SKEW_RATIO


def _texture_share(measurements: list[Measurement]) -> float:
    """Return the share of these measurements' variance that seems to be texture."""
    tilt, error = pooled(
        [math.log(each.tilt) for each in measurements],
        [math.sqrt(2) * each.relative_error for each in measurements],
    )
    share = max(math.exp(tilt - error) - _FLAT_TILT, 0) / (_TEXTURE_TILT - _FLAT_TILT)
    plain = [each for each in measurements if each.is_plain]
    if plain:
        kurtosis, error = pooled(
            [each.kurtosis for each in plain], [each.kurtosis_error for each in plain]
        )
        share = max(share, math.sqrt(max((kurtosis + SURE * error) / _UNIFORM_KURTOSIS, 0)))
    return share


def _background(measurements: list[Measurement]) -> list[Measurement]:
    """Return the darkest measurements if they have one level, far below all the others."""
    level = [each for each in measurements if is_one_level([measurements[0], each])]
    far = measurements[0].brightness + _BACKGROUND_GAP * math.sqrt(measurements[0].variance)
    is_apart = all(each.brightness > far for each in measurements[len(level) + 1 :])
    return level if is_apart and 1 < len(level) < len(measurements) - 1 else []


def _is_near(measurement: Measurement, variance: float) -> bool:
    """Return whether a real sensor of this variance could give the measurement."""
    least = measurement.least_variance / _MOST_EXCESS
    return least <= variance <= measurement.most_variance * _MOST_EXCESS
