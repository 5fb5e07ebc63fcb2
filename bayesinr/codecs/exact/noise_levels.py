"""Choosing the *levels* that samples are rounded to under a bound in units of noise.

A sample's *tolerance* is how far it may move. Levels that lie two tolerances apart leave every
sample one level within reach, and so they spread out as the noise grows with the light.

Rounding to the nearest of unevenly spaced levels shifts a region's mean. So wherever the gap
between levels changes, it is left a little short. The samples in its middle can then reach both
levels, and `noise_rounding` sends those whichever way cancels the shift.

There are two kinds of levels. `levels_among` picks them from a tile's own values. `fixed_levels`
gives a *fixed grid*, which depends only on the noise, so that rounding twice moves nothing twice.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.kernels.jit import kernel, part
from bayesinr.sensor import Noise

# Rounding a normal distribution to levels so many deviations apart shifts its mean by up to 0.005
# deviations. With a gap of 2.5 the shift is 0.03, and with one of 4 it is 0.37.
WIDEST_GAP = 2.0
_FLOAT_GAP_SHARE = 0.98  # This leaves room for rounding a level to the samples' type.
_SHORTFALL_SHARE = 1 / 3  # A gap that grows is left short by this share of its growth.
# A fixed grid is found by stepping from 0. It ends after so many steps, or once so many of its
# levels lie among the samples. Samples beyond its end stay as they are.
_MOST_LEVELS_FROM_ZERO = 2**22
_MOST_FIXED_LEVELS = 2**16  # On each side of 0.
_LEAST_FIXED_GAP = 1 / 16  # In electrons. It carries fixed levels across values with no noise.


class Spacing(NamedTuple):
    """All that decides the gap between two levels. The first four fields are those of `Noise`."""

    gain: float
    offset: float
    read: float
    ceiling: float
    deviations: float  # A sample's tolerance, in deviations.
    unit: float  # Every gap is a multiple of this. It is 0 for floats, which may have any gap.
    share: float  # A gap takes this share of the most that it could.

    @classmethod
    def of(cls, noise: Noise, deviations: float, unit: float, share: float) -> "Spacing":
        """Return the spacing with every field a float, so that one kernel serves all."""
        return cls(*map(float, (*noise, deviations, unit, share)))


def levels_among(values: np.ndarray, spacing: Spacing) -> np.ndarray:
    """Return levels for these sorted, distinct float64 values. Each level is one of the values.

    The first and the last value are levels, so nothing is rounded past them. Values that lie on a
    coarse lattice, as counts of photons do, stay on it.
    """
    levels = np.empty(len(values))
    count = _walk_among(values, spacing, levels) if len(values) else 0
    return levels[:count]


def fixed_levels(low: float, high: float, spacing: Spacing, *, avoids_zero: bool) -> np.ndarray:
    """Return the sorted levels around `low..high` of a grid that no samples have any say in.

    The grid starts from 0. If it `avoids_zero`, as it must where samples are clipped at 0 or 0
    means no-data, its levels crowd towards 0 from both sides.
    """
    sides = []
    for direction, near, far in ((-1.0, -high, -low), (1.0, low, high)):
        distances = np.empty(_MOST_FIXED_LEVELS)
        count = _walk_from_zero(direction, near, far, spacing, avoids_zero, distances)
        sides.append(direction * distances[:count] + 0.0)  # Adding 0.0 turns -0.0 into 0.0.
    return np.unique(np.concatenate(sides))


@kernel
def _walk_among(values: np.ndarray, spacing: Spacing, levels: np.ndarray) -> int:
    """Write the levels of `levels_among` into `levels`, and return how many there are."""
    last = len(values) - 1
    place = 0
    gap = 0.0
    levels[0] = values[0]
    count = 1
    while place < last:
        level = values[place]
        full_gap = _full_gap(level, spacing)
        # The gaps also shrink towards the end, where saturation may cut the samples off.
        gap = min(_eased(full_gap, gap, spacing.unit), max(values[last] - level, full_gap) / 2)
        place += 1
        while place < last and values[place + 1] <= level + gap:
            place += 1
        gap = values[place] - level
        levels[count] = values[place]
        count += 1
    return count


@kernel
def _walk_from_zero(
    direction: float,
    near: float,
    far: float,
    spacing: Spacing,
    avoids_zero: bool,
    distances: np.ndarray,
) -> int:
    """Write how far from 0 the fixed levels lie in one direction, and return how many there are.

    `direction` is 1 or -1, and the samples lie from `near` to `far` in it. Only the levels from the
    last before `near` to the first past `far` are written.
    """
    least_gap = spacing.unit
    if not least_gap:  # Floats have no unit. One photon adds `gain` to a value.
        least_gap = _LEAST_FIXED_GAP * spacing.deviations * spacing.deviations * spacing.gain
    gap = _full_gap(0.0, spacing)
    distance = 0.0
    count = 0
    if avoids_zero:
        # There are two levels close to 0, since the first may be a tile's least value.
        distances[0] = spacing.unit if spacing.unit else max(_LEAST_FIXED_GAP * gap, least_gap)
        distance = 2 * distances[0]
        gap = 0.0
        count = 1
    for _ in range(_MOST_LEVELS_FROM_ZERO):
        if distance <= near:
            count = 0
        distances[count] = distance
        count += 1
        if distance >= far or count == len(distances):
            break
        full_gap = _full_gap(direction * distance, spacing)
        if direction < 0:  # The darker end of a gap has the smaller tolerance.
            full_gap = _full_gap(-distance - full_gap, spacing)
        gap = max(_eased(full_gap, gap, spacing.unit), least_gap)
        distance += gap
    return count


@part
def _full_gap(level: float, spacing: Spacing) -> float:
    """Return the widest gap above a level that leaves no sample out of reach of both its ends."""
    light = min(max(level, spacing.offset), spacing.ceiling) - spacing.offset
    deviation = math.sqrt(spacing.gain * light + spacing.read * spacing.read)
    tolerance = spacing.deviations * deviation
    unit = spacing.unit
    # Values that come in coarse steps, of a unit or of a photon, need narrower gaps.
    widest = max(WIDEST_GAP * deviation - max(unit, spacing.gain), deviation)
    if not unit:
        return spacing.share * min(_FLOAT_GAP_SHARE * 2 * tolerance, widest)
    # Each of the two levels takes the whole units within a tolerance of it, on its side.
    units = min(2 * np.floor(tolerance / unit) + 1, widest / unit)
    return float(unit * max(np.floor(spacing.share * units), 1.0))


@part
def _eased(full_gap: float, previous_gap: float, unit: float) -> float:
    """Return the gap that follows `previous_gap`, which is short of `full_gap` while it grows."""
    growth = full_gap - previous_gap
    if growth <= unit:
        return full_gap
    shortfall = _SHORTFALL_SHARE * growth
    if unit:
        shortfall = unit * np.ceil(shortfall / unit)
    return full_gap - shortfall
