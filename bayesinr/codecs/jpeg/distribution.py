"""Coding one coefficient under its forecast, as a few binary decisions.

The distribution is a mixture of a *light* one, which is nearly normal, and a *heavy* one, which is
logistic. They share a mean, and their mass at 0 is multiplied by a factor. All is float64, and
every operation and its order is part of the format.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.inputs import (
    END_CHANCE,
    HEAVY_INVERSE,
    LIGHT_INVERSE,
    LIGHT_SHARE,
    MEAN,
    SPREAD,
    ZERO_FACTOR,
)
from bayesinr.codecs.jpeg.layout import TAIL_REACH, TAIL_RESOLUTION
from bayesinr.entropy.range_coder import code_bit, flag_fault
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.jit import part

MOST_DECISIONS = 40  # A flag, a zero, a sign, and at most 17 each to bound and to find a magnitude.
LEAST_MASS = 2.0**-22  # Each side of a decision gets this too, so that far tails have even odds.
_LARGEST_MAGNITUDE = 65535  # A DC can lie this far from its base.
_WIDEST_START = 4096.0


class _Mixture(NamedTuple):
    """The part of one lane's forecast that gives its shape."""

    light_inverse: Any
    heavy_inverse: Any
    light_share: Any


@part
def _tail(tails: np.ndarray, shape: int, scales: float) -> float:
    """Return the mass of one of the two distributions that is more than so many scales up."""
    place = (min(max(scales, -TAIL_REACH), TAIL_REACH) + TAIL_REACH) * TAIL_RESOLUTION
    entry = int(place)
    low = np.float64(tails[shape, np.uint64(entry)])
    return float(low + (tails[shape, np.uint64(entry + 1)] - low) * (place - entry))


@part
def _mass_beyond(tails: np.ndarray, mixture: _Mixture, distance: float) -> float:
    """Return the mixture's mass that is more than `distance` above its mean."""
    light = _tail(tails, 0, distance * mixture.light_inverse)
    heavy = _tail(tails, 1, distance * mixture.heavy_inverse)
    return float(heavy + (light - heavy) * mixture.light_share)


@part
def _probability(chance: float) -> int:
    """Return a chance from 0 to 1 as the range coder takes it."""
    return min(max(int(chance * CERTAIN), 1), CERTAIN - 1)


@part
def _odds(yes_mass: float, no_mass: float) -> int:
    """Return the range coder's probability of a 1, for a decision between these two masses."""
    yes_mass = max(yes_mass, 0.0) + LEAST_MASS
    no_mass = max(no_mass, 0.0) + LEAST_MASS
    return _probability(yes_mass / (yes_mass + no_mass))


@part
def code_end(
    registers: np.ndarray, data: np.ndarray, forecast: np.ndarray, lane: int, has_ended: bool
) -> bool:
    """Write or read whether the rest of a lane's block is zeros, and return that."""
    probability = _probability(np.float64(forecast[END_CHANCE, lane]))
    return code_bit(registers, data, has_ended, probability)


@part
def code_value(
    registers: np.ndarray,
    data: np.ndarray,
    tails: np.ndarray,
    forecast: np.ndarray,
    lane: int,
    value: int,
) -> int:
    """Write or read a lane's value, and return it. `registers` and `data` are the range coder's."""
    mean = np.float64(forecast[MEAN, lane])
    mixture = _Mixture(
        np.float64(forecast[LIGHT_INVERSE, lane]),
        np.float64(forecast[HEAVY_INVERSE, lane]),
        np.float64(forecast[LIGHT_SHARE, lane]),
    )
    positive_mass = _mass_beyond(tails, mixture, 0.5 - mean)
    negative_mass = _mass_beyond(tails, mixture, 0.5 + mean)
    other_mass = positive_mass + negative_mass
    zero_mass = (1 - other_mass) * forecast[ZERO_FACTOR, lane]
    sign_probability = _odds(negative_mass, positive_mass)
    if code_bit(registers, data, value == 0, _odds(zero_mass, other_mass)):
        return 0
    is_negative = code_bit(registers, data, value < 0, sign_probability)
    mean = -mean if is_negative else mean
    magnitude = abs(value)

    # The magnitude is at least `low`, and less than `high` once that is not 0. Until then, steps
    # that double look for a bound. After that, each decision halves the interval.
    low = 1
    high = 0
    mass_from_low = negative_mass if is_negative else positive_mass
    mass_from_high = 0.0
    width = 1 + int(min(max(mean, 0.0) + forecast[SPREAD, lane] * 0.5, _WIDEST_START))
    while high != low + 1:
        if low > _LARGEST_MAGNITUDE:
            flag_fault(registers)
            return 0
        if high:
            split = (low + high) >> 1
        else:
            split = low + width
            width *= 2
        mass = _mass_beyond(tails, mixture, split - 0.5 - mean)
        probability = _odds(mass - mass_from_high, mass_from_low - mass)
        if code_bit(registers, data, magnitude >= split, probability):
            low = split
            mass_from_low = mass
        else:
            high = split
            mass_from_high = mass
    return -low if is_negative else low
