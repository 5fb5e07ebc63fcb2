"""How measurements of noise change with the brightness. A list of them is always darkest first."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.noise.patches import SURE_ERRORS, Measurement

FLAT_TILT = 1.15  # A real camera's noise has up to this tilt.
WIDE_RANGE = 8  # Variances that differ by this factor show well how they grow with the light.
# Read noise dilutes the skew, and an amplifier adds to it. The gain that the skew implies is taken
# to be within this factor of the true one.
SKEW_FACTOR = 2
_CLEAR_DEVIATIONS = 6  # Levels that lie so many deviations apart share hardly any samples.


class Curve(NamedTuple):
    """A polynomial in the brightness that gives the variance, and how well it is known."""

    # The polynomial's variable is `(brightness - centre) / scale`, which keeps the fit accurate.
    centre: float  # The measurements' weighted mean brightness.
    scale: float  # The span from the darkest measurement to the brightest.
    coefficients: np.ndarray  # The constant comes first.
    covariance: np.ndarray  # It is that of the coefficients.

    def variance_at(self, brightness: float, errors: float = 0) -> float:
        """Return the variance at a brightness, plus this many of its standard errors."""
        powers = ((brightness - self.centre) / self.scale) ** np.arange(len(self.coefficients))
        error = math.sqrt(max(powers @ self.covariance @ powers, 0))
        return float(powers @ self.coefficients + errors * error)

    def coefficient(self, power: int, errors: float = 0) -> float:
        """Return the factor of a power of the brightness, plus this many of its standard errors."""
        error = math.sqrt(self.covariance[power, power])
        return float(self.coefficients[power] + errors * error) / self.scale**power


def fit_curve(measurements: list[Measurement], degree: int) -> Curve:
    """Return the polynomial that fits the variances best, by weighted least squares."""
    brightnesses = np.array([each.brightness for each in measurements])
    variances = np.array([each.variance for each in measurements])
    errors = variances * [each.relative_error for each in measurements]
    centre = float(np.average(brightnesses, weights=(errors.min() / errors) ** 2))
    scale = float(np.ptp(brightnesses)) or 1.0
    powers = np.vander((brightnesses - centre) / scale, degree + 1, increasing=True)
    solver = np.linalg.pinv(powers / errors[:, None])
    return Curve(centre, scale, solver @ (variances / errors), solver @ solver.T)


def pooled(values: list[float], errors: list[float]) -> tuple[float, float]:
    """Return the weighted mean of some estimates of one thing, and its standard error."""
    least_error = max(min(errors), np.finfo(float).tiny)
    weights = (least_error / np.maximum(errors, least_error)) ** 2
    return float(np.average(values, weights=weights)), least_error / math.sqrt(weights.sum())


def pooled_gain(measurements: list[Measurement]) -> tuple[float, float]:
    """Return the gain that the measurements' skew implies, and its standard error."""
    return pooled([each.gain for each in measurements], [each.gain_error for each in measurements])


def pooled_kurtosis(measurements: list[Measurement]) -> tuple[float, float]:
    """Return the measurements' excess kurtosis, and its standard error."""
    errors = [each.kurtosis_error for each in measurements]
    return pooled([each.kurtosis for each in measurements], errors)


def pooled_log_tilt(measurements: list[Measurement]) -> tuple[float, float]:
    """Return the logarithm of the measurements' tilt, and its standard error."""
    # A tilt is the ratio of two variances, each about as uncertain as the measurement's own.
    errors = [math.sqrt(2) * each.relative_error for each in measurements]
    return pooled([math.log(each.tilt) for each in measurements], errors)


def patches_in(measurements: list[Measurement]) -> int:
    """Return the number of patches that these measurements stand for."""
    return sum(each.patches for each in measurements)


def is_one_level(measurements: list[Measurement]) -> bool:
    """Return whether the measurements' brightnesses differ by less than their noise."""
    span = measurements[-1].brightness - measurements[0].brightness
    return bool(span < math.sqrt(measurements[-1].variance))


def has_wide_range(measurements: list[Measurement]) -> bool:
    """Return whether the brightest measurement has many times the variance of the darkest."""
    return measurements[-1].variance >= WIDE_RANGE * measurements[0].variance


def has_middle_levels(measurements: list[Measurement]) -> bool:
    """Return whether several measurements lie between the ends, as it takes to confirm a line."""
    darkest = measurements[0]
    span = measurements[-1].brightness - darkest.brightness
    # Over a vast span, a level is clear of the darkest long before it is a tenth of the way up.
    low = min(0.1 * span, _CLEAR_DEVIATIONS * math.sqrt(darkest.variance))
    heights = [each.brightness - darkest.brightness for each in measurements]
    # One bin may lie between two levels only because it holds patches of both.
    return sum(low < height < 0.9 * span for height in heights) > 1


def most_gain_by_skew(measurements: list[Measurement]) -> float:
    """Return the largest gain that the skew of these measurements allows."""
    gain, error = pooled_gain(measurements)
    return SKEW_FACTOR * max(gain, 0) + SURE_ERRORS * error
