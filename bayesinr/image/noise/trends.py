"""How measurements of noise change with the brightness. A list of them is always darkest first."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.noise.patches import SURE, Measurement

WIDE_RANGE = 8  # Variances that differ by this factor show well how they grow with the light.
# Read noise dilutes the skew, and an amplifier adds to it. The gain that the skew implies is taken
# to be within this factor of the true one.
SKEW_FACTOR = 2


class Curve(NamedTuple):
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


def has_middle(measurements: list[Measurement]) -> bool:
    """Return whether several measurements lie between the ends, as it takes to confirm a line."""
    darkest = measurements[0].brightness
    span = measurements[-1].brightness - darkest
    # One bin may lie between two levels only because it holds patches of both.
    return sum(0.1 * span < each.brightness - darkest < 0.9 * span for each in measurements) > 1


def gain_by_skew(measurements: list[Measurement]) -> float:
    """Return the largest gain that the skew of these measurements allows."""
    gain, error = pooled(
        [each.gain for each in measurements], [each.gain_error for each in measurements]
    )
    return SKEW_FACTOR * max(gain, 0) + SURE * error
