"""Signed, wide and floating-point samples as 16-bit ones, for the lossy codecs to code."""

from typing import NamedTuple

import numpy as np

MISSING = 2**16 - 1  # It stands for an exception: a NaN, an infinity, no-data or a far extreme.
_RARE_SHARE, _FENCE, _FEWEST = 0.001, 4, 64
_LEAST_STEP = 2.0**-1070  # It rounds up a step that is too small for float64 to hold well.
_SORTED = 2**18  # Samples, at most.


class Scale(NamedTuple):
    """A sample's value is `offset + step * sample`."""

    offset: float
    step: float
    exceptions: np.ndarray  # In the order of their samples. It has the values' type.

    def is_same(self, other: "Scale") -> bool:
        return self[:2] == other[:2] and self.exceptions.tobytes() == other.exceptions.tobytes()

    @np.errstate(all="ignore")
    def values(self, pixels: np.ndarray) -> np.ndarray:
        """At another size than its own, every exception is the commonest."""
        dtype, own = self.exceptions.dtype, self.exceptions
        values = 2 * (self.offset / 2 + self.step / 2 * pixels)  # No sum of halves overflows.
        if dtype.kind == "f":
            values = values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
        else:
            top = np.nextafter(float(np.iinfo(dtype).max + 1), 0)
            values = np.rint(values).clip(np.iinfo(dtype).min, top).astype(dtype)
        if len(own):
            missing = pixels == MISSING
            kinds, counts = np.unique(own, return_counts=True)
            values[missing] = own if missing.sum() == len(own) else kinds[counts.argmax()]
        return values


def needs_scale(dtype: np.dtype) -> bool:
    return dtype.kind not in "ub" or dtype.itemsize > 2


def measured(values: np.ndarray, no_data: float | None) -> np.ndarray:
    """Whether each is a number that was measured."""
    with np.errstate(all="ignore"):
        return np.isfinite(values) & (True if no_data is None else values != no_data)


@np.errstate(all="ignore")
def range_of(values: np.ndarray) -> tuple[float, float]:
    """Of some finite values, without rare ones that lie far from the rest."""
    if not values.size:
        return 0, 0
    some = np.sort(values[:: len(values) // _SORTED | 1]).astype(np.float64)
    rare = max(int(_RARE_SHARE * len(some)), int(len(some) >= _FEWEST))
    low, high = some[rare], some[-1 - rare]
    reach = _FENCE * (high - low) if high > low else np.inf
    near = values[(values >= low - reach) & (values <= high + reach)]
    return float(near.min()), float(near.max())


@np.errstate(all="ignore")
def scaled(
    values: np.ndarray, no_data: float | None, mask: np.ndarray | None = None
) -> tuple[np.ndarray, Scale]:
    """Return the 16-bit samples that stand in for (height, width, channels), and their scale.

    It spans the pixels that `mask` has as valid. Whole numbers whose range fits keep a step of 1.
    """
    usual = measured(values, no_data)
    low, high = range_of(values[usual if mask is None else usual & mask[..., None]])
    numbers = values.astype(np.float64)
    usual &= (numbers >= low) & (numbers <= high)
    step = high / (MISSING - 1) - low / (MISSING - 1)
    step = (
        (step + _LEAST_STEP if high > low else 1.0) if values.dtype.kind == "f" else max(step, 1.0)
    )
    pixels = np.rint((numbers / 2 - low / 2) / (step / 2)).clip(0, MISSING - 1)
    return np.where(usual, pixels, MISSING).astype(np.uint16), Scale(low, step, values[~usual])
