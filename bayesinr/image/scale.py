"""Signed, wide and floating-point values as 16-bit samples, for the lossy codecs to code.

A *scale* maps the samples linearly onto the values' range. An *exception* is a value that has no
place on it: a NaN, an infinity, no-data or a far extreme. Exceptions are kept exactly, in a list,
and one reserved sample marks their places.
"""

from typing import NamedTuple

import numpy as np

MISSING = 2**16 - 1  # The sample that marks an exception.
_TOP_SAMPLE = MISSING - 1  # The sample that stands for the highest value.
_LEAST_STEP = 2.0**-1070  # It rounds up a step that is too small for float64 to hold well.

_RARE_SHARE = 0.001  # This share of the values at each end may be extremes.
_FENCE = 4  # An extreme lies this many times the other values' range beyond them.
_FEWEST_FOR_EXTREMES = 64  # Among fewer values, none is rare.
_SORTED_VALUES = 2**18  # The range is judged from about this many values, evenly spaced.


class Scale(NamedTuple):
    """The map from 16-bit samples to values: a sample stands for `offset + step * sample`."""

    offset: float
    step: float
    exceptions: np.ndarray  # In the order of their samples. Even if empty, it has the values' type.

    def is_same(self, other: "Scale") -> bool:
        """Return whether two scales are equal, with their exceptions compared bit by bit."""
        return (
            self.offset == other.offset
            and self.step == other.step
            and self.exceptions.tobytes() == other.exceptions.tobytes()
        )

    @np.errstate(all="ignore")
    def values(self, pixels: np.ndarray) -> np.ndarray:
        """Return the values that 16-bit samples stand for, in the source's type and in their shape.

        If `pixels` has not one mark for each exception, as after resizing, every mark becomes the
        commonest exception.
        """
        unrounded = 2 * (self.offset / 2 + self.step / 2 * pixels)  # No sum of halves overflows.
        values = _saturated(unrounded, self.exceptions.dtype)
        if not len(self.exceptions):
            return values
        is_marked = pixels == MISSING
        if is_marked.sum() == len(self.exceptions):
            values[is_marked] = self.exceptions
        else:
            distinct, counts = np.unique(self.exceptions, return_counts=True)
            values[is_marked] = distinct[counts.argmax()]
        return values


def _saturated(numbers: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Return float64 numbers rounded to another type, and clipped to its range."""
    if dtype.kind == "f":
        return numbers.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
    # As a float64, the largest 64-bit integer would round up and out of its type.
    top = np.nextafter(float(np.iinfo(dtype).max + 1), 0)
    return np.rint(numbers).clip(np.iinfo(dtype).min, top).astype(dtype)


def needs_scale(dtype: np.dtype) -> bool:
    """Return whether a type is neither boolean nor unsigned of at most 16 bits."""
    return dtype.kind not in "ub" or dtype.itemsize > 2


@np.errstate(all="ignore")
def range_of(values: np.ndarray) -> tuple[float, float]:
    """Return the lowest and highest of a row of finite values, without rare far extremes."""
    if not values.size:
        return 0, 0
    stride = (len(values) // _SORTED_VALUES) | 1  # An odd one does not keep to a few columns.
    ordered = np.sort(values[::stride])
    rare = 0
    if len(ordered) >= _FEWEST_FOR_EXTREMES:
        rare = max(int(_RARE_SHARE * len(ordered)), 1)
    low = np.float64(ordered[rare])
    high = np.float64(ordered[-1 - rare])
    reach = _FENCE * (high - low) if high > low else np.inf
    least = float(values.min())
    greatest = float(values.max())
    if low - reach <= least and greatest <= high + reach:
        return least, greatest
    near = values[(values >= low - reach) & (values <= high + reach)]
    return float(near.min()), float(near.max())


@np.errstate(all="ignore")
def scaled(
    values: np.ndarray, no_data: float | None, mask: np.ndarray | None = None
) -> tuple[np.ndarray, Scale]:
    """Return the 16-bit samples that stand in for (height, width, channels), and their scale.

    It spans the pixels that `mask` has as valid. Whole numbers whose range fits keep a step of 1.
    """
    is_measured = np.isfinite(values)
    if no_data is not None:
        is_measured &= values != no_data
    low, high = range_of(values[is_measured if mask is None else is_measured & mask[..., None]])
    step = _step_between(low, high, values.dtype)
    numbers = values.astype(np.float64)
    is_on_scale = is_measured & (numbers >= low) & (numbers <= high)
    # No difference of halves overflows.
    samples = np.rint((numbers / 2 - low / 2) / (step / 2)).clip(0, _TOP_SAMPLE)
    pixels = np.where(is_on_scale, samples, MISSING).astype(np.uint16)
    return pixels, Scale(low, step, exceptions=values[~is_on_scale])


def _step_between(low: float, high: float, dtype: np.dtype) -> float:
    """Return the finest step at which the samples span this range of values of this type."""
    step = high / _TOP_SAMPLE - low / _TOP_SAMPLE
    if dtype.kind != "f":
        return max(step, 1.0)
    return step + _LEAST_STEP if high > low else 1.0
