"""Telling which measurements are of a sensor's noise, and which hold some of the scene's texture.

A list of measurements is always darkest first. Noise is known by these signs:

- It is *white*: its spectrum is flat. A texture's falls towards the finest frequency, and the
  *tilt* of a measurement says by how much.
- Its tails are no lighter than a normal distribution's, as those of a pattern are.
- Its variance never falls with the brightness, and grows along a line. A texture reflects a share
  of the light, so its variance grows with the square.

`camera` then judges the measurements that are left as a whole.
"""

import math

import numpy as np

from bayesinr.image.noise.patches import SURE_ERRORS, Measurement
from bayesinr.image.noise.trends import (
    FLAT_TILT,
    WIDE_RANGE,
    fit_curve,
    has_middle_levels,
    has_wide_range,
    is_one_level,
    patches_in,
    pooled_kurtosis,
    pooled_log_tilt,
)

_MOST_EXCESS = 1.2  # A real sensor may be this far from what its model says.
_TEXTURE_TILT = 1.7  # A texture that is blurred by half a pixel has a little more than this.
_UNIFORM_KURTOSIS = -1.2  # That of a uniform distribution, which stands for a pattern.
_MOST_TEXTURE_SHARE = 0.3  # A measurement with more texture than this is not corrected but dropped.
_MOST_SQUARE_SHARE = 0.5  # The same for texture that a parabola shows, which is known far better.
_SQUARE_MARGIN = 1.5  # So many times a parabola's square term is taken for texture.
_LEAST_FITTING_SHARE = 0.9  # A parabola must describe this share of the patches.
_MOST_FLATTER_SHARE = 0.1  # Smoothed noise may seem less tilted in this share of the patches.
_FEATURELESS_SHARE = 0.7  # With more of such patches, a parabola is fitted to those alone.
# Smoothing raises the coarse frequencies over the fine by up to so many times its tilt.
_MOST_COARSE_TILTS = 2
_MOST_UNEVENNESS = 0.5  # Patches whose variances differ by more hold the detail of a scene.
_BACKGROUND_GAP = 10  # In deviations. Objects lie at least this far above an empty background.


def white_noise(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements that may be of white noise, each less the texture that it shows."""
    return _without_texture(without_squared_growth(_without_falls(measurements)))


def _without_falls(measurements: list[Measurement]) -> list[Measurement]:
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
            expected = fit_curve(kept, 1).variance_at(each.brightness, SURE_ERRORS)
        most = _MOST_EXCESS * max(expected, kept[-1].variance)
        if each.least_variance <= most:
            kept.append(each)
    return kept


def _without_texture(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less the share of texture that their spectrum or their tails show.

    A share that is too faint to show at one brightness shows when those near it are pooled.
    """
    corrected = []
    for each in measurements:
        alike = [other for other in measurements if 0.5 < other.variance / each.variance < 2]
        share = _texture_share(alike)
        least_tilt = each.tilt * math.exp(-SURE_ERRORS * each.relative_error)
        is_flat = least_tilt < _MOST_EXCESS * FLAT_TILT
        if share < _MOST_TEXTURE_SHARE and is_flat and each.unevenness <= _MOST_UNEVENNESS:
            corrected.append(each._replace(variance=(1 - share) * each.variance))
    return corrected


def without_squared_growth(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements less any share that grows with the square of the light.

    That share is texture. They are returned as they are if no parabola that bends up describes
    them. If the bend leaves the noise too uncertain, only an empty background is returned.
    """
    unclipped = [each for each in measurements if not each.is_clipped]
    featureless = [each for each in measurements if each.is_featureless]
    if patches_in(featureless) > _FEATURELESS_SHARE * patches_in(unclipped):
        unclipped = featureless  # The others may be the edges of objects, far above any curve.
    if len(unclipped) < 4:  # A parabola passes through any three.
        return measurements
    parabola = fit_curve(unclipped, 2)
    fitting = [each for each in unclipped if _is_near(each, parabola.variance_at(each.brightness))]
    is_parabola = patches_in(fitting) >= _LEAST_FITTING_SHARE * patches_in(unclipped)
    # Over a wide range, to take a little of the noise for texture costs little.
    is_wide = has_wide_range(measurements)
    errors = 2 if is_wide else SURE_ERRORS
    if not is_parabola or parabola.coefficient(2, -errors) <= 0:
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


def smoothed_noise(measurements: list[Measurement]) -> list[Measurement]:
    """Return the measurements of noise whose spectrum is not flat, or none if it may be texture.

    Interpolation and slow amplifiers smooth noise. It is then known by having one tilt at every
    brightness, and a variance that grows along a line over a wide range.
    """
    measurements = _without_falls(measurements)
    if not measurements:
        return []
    tilt = float(np.median([each.tilt for each in measurements]))
    alike = [
        each
        for each in measurements
        if abs(math.log(each.tilt / tilt)) <= math.log(_MOST_EXCESS) + 2 * each.relative_error
    ]
    # Whatever smoothed the noise did so everywhere. A flatter spectrum anywhere shows the true one.
    flatter = [each for each in measurements if each.tilt < tilt and each not in alike]
    if patches_in(flatter) > _MOST_FLATTER_SHARE * patches_in(measurements):
        return []
    log_tilt, error = pooled_log_tilt(measurements[2 * len(measurements) // 3 :])
    if FLAT_TILT * math.exp(log_tilt + 2 * error) < tilt:  # The brightest third is flatter.
        return []
    if min(each.coarse_ratio for each in measurements) > _MOST_COARSE_TILTS * tilt:
        return []  # No brightness is free of the scene's detail, which may be what tilts it.
    alike = on_one_line(without_squared_growth(alike))
    if 2 * patches_in(alike) <= patches_in(measurements) or not has_middle_levels(alike):
        return []
    line = fit_curve(alike, 1)
    is_wide = (
        line.variance_at(alike[-1].brightness, -SURE_ERRORS) >= WIDE_RANGE * alike[0].most_variance
    )
    return alike if is_wide and tilt > _MOST_EXCESS else []


def _texture_share(measurements: list[Measurement]) -> float:
    """Return the share of these measurements' variance that seems to be texture."""
    log_tilt, error = pooled_log_tilt(measurements)
    share = max(math.exp(log_tilt - error) - FLAT_TILT, 0) / (_TEXTURE_TILT - FLAT_TILT)
    featureless = [each for each in measurements if each.is_featureless]
    if featureless:
        # A pattern adds its own kurtosis, times the square of its share of the variance.
        kurtosis, error = pooled_kurtosis(featureless)
        share = max(share, math.sqrt(max((kurtosis + SURE_ERRORS * error) / _UNIFORM_KURTOSIS, 0)))
    return share


def _background(measurements: list[Measurement]) -> list[Measurement]:
    """Return the darkest measurements if they have one level, far below all the others."""
    level = [each for each in measurements if is_one_level([measurements[0], each])]
    far = measurements[0].brightness + _BACKGROUND_GAP * math.sqrt(measurements[0].variance)
    # One bin is passed over, since it may hold patches of both the background and the objects.
    is_apart = all(each.brightness > far for each in measurements[len(level) + 1 :])
    return level if is_apart and 1 < len(level) < len(measurements) - 1 else []


def _is_near(measurement: Measurement, variance: float) -> bool:
    """Return whether a real sensor of this variance could give the measurement."""
    least = measurement.least_variance / _MOST_EXCESS
    return least <= variance <= measurement.most_variance * _MOST_EXCESS
