"""What a bound may move in an instrument's file, so that the file's headers stay true.

A *bound* is `--max-error` or `--max-noise`, and a *blank* is a value that means padding or no data.
The rules end in a volume's `Samples`, which every kind of bound obeys. They rest on what the codec
promises anyway: a *key*, which is a declared no-data value, is neither moved nor taken, and no
sample moves past the least or the greatest of the others.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.io.formats.instruments.inventory import ANY_VALUE, Meaning
from bayesinr.io.layout import Samples, Volume, blocks_of, shape_of


class _Census(NamedTuple):
    """The values that a volume holds."""

    least: float  # Of those that are finite, and no blanks.
    greatest: float
    blanks: set[float]  # Those that occur.


def exact_samples(volume: Volume) -> Samples:
    """Return a volume of which no bound moves any sample."""
    return Samples(volume, exact=tuple(range(volume.shape[3])))


def guarded_samples(volume: Volume, meaning: Meaning) -> Samples:
    """Return a volume of measurements with what a bound must leave alone, which may be all of it.

    Only a volume with several blanks or a valid range is read for that.
    """
    if not meaning.has_sound_scale:
        return exact_samples(volume)
    blanks = _storable(meaning.blanks, volume.dtype)
    if len(blanks) > 1 or meaning.valid_range != ANY_VALUE:
        census = _census_of(volume, blanks)
        low, high = meaning.valid_range
        # A blank that lies beyond all the samples is out of their reach.
        blanks = [
            blank
            for blank in blanks
            if blank in census.blanks or census.least <= blank <= census.greatest
        ]
        # The codec keeps only one blank apart from the measurements.
        if len(blanks) > 1 or census.least < low or census.greatest > high:
            return exact_samples(volume)
    keys = tuple(blanks) * volume.shape[3]
    return Samples(volume, keys=keys, saturation=meaning.saturation)


def is_within(volume: Volume, value_range: tuple[float, float]) -> bool:
    """Return whether all a volume's integers lie in a range. It is read unless that is endless."""
    if value_range == ANY_VALUE:
        return True
    low, high = value_range
    blocks = (volume[block] for block in blocks_of(shape_of(volume)))
    return all(low <= samples.min() and samples.max() <= high for samples in blocks)


def _storable(values: tuple[float, ...], dtype: np.dtype) -> list[float]:
    """Return the distinct finite samples of this type that stand for some values."""
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            rounded = np.array(values, dtype).tolist()
        return sorted(set(filter(math.isfinite, rounded)))
    limits = np.iinfo(dtype)
    within = (value for value in values if limits.min <= value <= limits.max)
    return sorted({int(value) for value in within if value % 1 == 0})


def _census_of(volume: Volume, blanks: list[float]) -> _Census:
    """Read a volume a block at a time, and return which values it holds."""
    least = math.inf
    greatest = -math.inf
    present = set[float]()
    for block in blocks_of(shape_of(volume)):
        samples = volume[block]
        is_ordinary = np.isfinite(samples)
        for blank in blanks:
            is_blank = samples == blank
            if is_blank.any():
                present.add(blank)
                is_ordinary &= ~is_blank
        ordinary = samples[is_ordinary]
        if ordinary.size:
            least = min(least, ordinary.min().item())
            greatest = max(greatest, ordinary.max().item())
    return _Census(least, greatest, present)
