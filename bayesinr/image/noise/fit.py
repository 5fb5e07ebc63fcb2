"""Fitting a model of a sensor's noise that errs on the small side.

The model is a `Noise`. It gives a sample the variance

    gain * (clip(value, offset, ceiling) - offset) + read**2

One photon adds `gain` to a sample, `offset` is the value in the dark, `read` is the deviation in
the dark, and `ceiling` is the brightest value that was measured. Photons arrive at random, and the
variance of their count equals its mean. That is why the variance grows along a line.

The input is a list of `Measurement`s, darkest first. Each is the variance of the finest detail in
the flattest patches of one brightness. That detail is noise plus any *texture* of the scene, so a
measurement can only be too large. A model that is too large would break the user's bound, while
one that is too small only costs bytes. So every step leans one way:

1. `texture` drops or lowers the measurements that show texture. The rest are *trusted*.
2. `camera` refuses them all if no real camera would give them. The result is then `NO_NOISE`.
3. `models` draws a line below the darkest of them, below the darkest two, and so on.
4. Each line is lowered until no measurement at all is surely below it. The best of them wins.

"Surely" means by three standard errors, throughout this package.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.noise.camera import could_be_a_camera, has_too_much_read_noise, most_gain
from bayesinr.image.noise.models import model_from_least, model_under, without_noise_near
from bayesinr.image.noise.patches import Measurement
from bayesinr.image.noise.texture import (
    on_one_line,
    smoothed_noise,
    white_noise,
    without_squared_growth,
)
from bayesinr.image.noise.trends import patches_in
from bayesinr.sensor import NO_NOISE, Noise

_ROUNDING_VARIANCE = 1 / 12  # Rounding to integers adds this, which is not the sensor's noise.
# Among many textured measurements, a few pass for noise by chance. More than this share do not.
_LEAST_TRUSTED_SHARE = 0.15
_QUIET_SITE_SHARE = 0.7  # A site with more of its patches' variance stays within the margins.
_LEAST_VARIANCE = 1e-60  # A file could not record the noise of less.
# A sample that stays exact is taken to cost four bits more than one of the quietest that move. So
# a model with no noise at some brightness has a finite cost.
_EXACT_DEVIATION_SHARE = 2.0**-4
# Where the darkest patches have coarser detail too, only this share of their variance is taken for
# noise. The noise is least there, so texture that is too faint to show is a large part of it.
_DARK_NOISE_SHARE = 0.6


class Channel(NamedTuple):
    """What is known of a channel beside its measurements."""

    least: float  # Its least value.
    is_integer: bool  # Whether all its values are whole.
    max_noise: float  # Its samples may move by so many deviations. This only chooses among models.


def fit_noise(measurements: list[Measurement], channel: Channel) -> Noise:
    """Return the noise that a channel surely has, from its measurements, darkest first."""
    rounding = _ROUNDING_VARIANCE if channel.is_integer else 0
    quietest = _without_rounding(measurements, rounding)
    # Noise that is independent from pixel to pixel is *white*: it has one variance at all
    # frequencies. Most cameras' noise is, so that is tried first.
    white = white_noise(quietest)
    if 2 * patches_in(white) < patches_in(quietest):
        # Most of the picture is not white. Either it is textured, or its noise was smoothed, as by
        # interpolation. The quietest frequencies would understate such noise, so all the fine ones
        # are used. If they do not behave as noise either, the white part is all that is left.
        all_fine = [each._replace(variance=each.fine_variance) for each in measurements]
        all_fine = _without_rounding(all_fine, rounding)
        noise = _fit_trusted(smoothed_noise(all_fine), all_fine, channel, dark_share=1)
        if not noise.is_zero:
            return noise
    has_dark_detail = bool(white) and not (white[0].is_featureless or white[0].is_clipped)
    dark_share = _DARK_NOISE_SHARE if has_dark_detail else 1
    return _fit_trusted(white, quietest, channel, dark_share)


def _without_rounding(measurements: list[Measurement], rounding: float) -> list[Measurement]:
    """Return the measurements less the variance of rounding, and without those that say nothing.

    Those have overflowed, or are mostly rounding. Every variance that is returned is above 0.
    """
    return [
        each._replace(variance=each.variance - rounding)
        for each in measurements
        if np.isfinite(each).all()
        and each.tilt > 0  # Its logarithm is taken later.
        and each.least_variance > _LEAST_VARIANCE
        and each.variance > 2 * rounding
    ]


def _fit_trusted(
    trusted: list[Measurement], everything: list[Measurement], channel: Channel, dark_share: float
) -> Noise:
    """Return the largest model that some of the darkest `trusted` allow, and `everything` too.

    `dark_share` is the share of the darkest variance that is taken for noise.
    """
    # Dropping the outliers may reveal a parabola that they hid, so that is looked for once more.
    trusted = without_squared_growth(on_one_line(trusted))
    if patches_in(trusted) <= _LEAST_TRUSTED_SHARE * patches_in(everything):
        return NO_NOISE
    if not could_be_a_camera(trusted, channel.least, is_integer=channel.is_integer):
        return NO_NOISE
    limits = everything + _quiet_sites(everything)
    if has_too_much_read_noise(trusted, channel.least):
        return _lowered(model_from_least(trusted, channel.least), limits)
    # Bright areas hold the most texture, so a line through only the darker ones may be better.
    models = [model_under(trusted[:count], dark_share) for count in range(1, len(trusted) + 1)]
    models = [without_noise_near(channel.least, trusted[0], noise) for noise in models]
    limits = _limited_by_gain(limits, trusted[0], most_gain(trusted))
    models = [_lowered(noise, limits) for noise in models]
    return max(models, key=lambda noise: _bits_saved(noise, everything, channel))


def _quiet_sites(measurements: list[Measurement]) -> list[Measurement]:
    """Return a measurement of each site in a mosaic that is far quieter than its patches are."""
    sites = [
        each._replace(brightness=each.site_brightness, variance=each.site_variance)
        for each in measurements
    ]
    return [
        site
        for site, each in zip(sites, measurements, strict=True)
        if 0 < site.most_variance < _QUIET_SITE_SHARE * each.variance
    ]


def _limited_by_gain(
    measurements: list[Measurement], darkest: Measurement, gain: float
) -> list[Measurement]:
    """Return the measurements, each cut to what this gain would make of the `darkest` one."""
    limited = []
    for each in measurements:
        light = each.brightness - darkest.brightness
        most = darkest.most_variance + gain * light if light > 0 else math.inf
        limited.append(each._replace(variance=min(each.variance, most)))
    return limited


def _lowered(noise: Noise, measurements: list[Measurement]) -> Noise:
    """Return the model, scaled down until no measurement is surely below it."""
    brightnesses = np.array([each.brightness for each in measurements])
    most_variances = [each.most_variance for each in measurements]
    excess = max((noise.deviations(brightnesses) ** 2 / most_variances).max(), 1)
    return noise._replace(gain=noise.gain / excess, read=noise.read / math.sqrt(excess))


def _bits_saved(noise: Noise, measurements: list[Measurement], channel: Channel) -> float:
    """Return how many bits a model saves, give or take a constant.

    A deviation that is twice as large doubles the gaps between levels, which saves a bit a sample.
    """
    deviations = noise.deviations(np.array([each.brightness for each in measurements]))
    floor = _EXACT_DEVIATION_SHARE * math.sqrt(min(each.most_variance for each in measurements))
    bits = np.log2(deviations + floor)
    if channel.is_integer:
        # Integers move by whole steps, which counts for half. A patch's samples lie on both sides
        # of its brightness, so the other half is still the smooth figure.
        bits = (bits + np.log2(2 * np.floor(channel.max_noise * deviations) + 1)) / 2
    return float(bits @ [each.patches for each in measurements])
