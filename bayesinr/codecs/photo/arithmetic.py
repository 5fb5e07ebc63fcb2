"""The context model's fixed-point arithmetic, which gives the same bits on every machine.

One wrong probability would ruin the rest of a file, so all that steers the range coder is exact.

- An *activation* is an integer of at most `LIMIT`, which stands for itself over `UNIT`.
- A wavelet *coefficient* is counted in quantiser steps, and is a multiple of `1 / GRID`.
- Each row of weights is integers times one power of two, small enough that its sum of absolute
  products stays below 2**24. So a sum fits an int32, and float32 holds it exactly.
- Logarithms and exponentials are tables.
"""

from typing import Any

import numpy as np

from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.network import LIMIT, Dense

UNIT = 128
GRID = 32
LARGEST_COEFFICIENT = 2.0**24  # A damaged file's values are clamped to this, and so stay finite.
# A distribution's scale, in steps, is this floor plus the exponential of a clamped log scale.
SMALLEST_SCALE = 0.5
LOG_SCALE_RANGE = (-4, 12)
_SCALE_GRID = 64  # A scale is a multiple of one over this.
_LAST_SQUASHED = 2**16 - 1  # A coefficient of more than this over GRID is squashed as that one is.
_FINEST_POWER = 16  # A weight has at most this many binary places.
_EXACT_SUMS = 2**24  # float32 holds every integer below this.


def unrounded_tables() -> dict[str, np.ndarray]:
    """Return the entries of `SQUASHED` and `SCALES`, as they are before rounding to integers.

    No entry is near a tie (a test checks), so every maths library rounds them alike.
    """
    log_scales = (np.arange(2 * LIMIT + 1) - LIMIT) / UNIT
    return {
        "squash": UNIT * np.log1p(np.arange(_LAST_SQUASHED + 1) / GRID),
        "scale": _SCALE_GRID * (SMALLEST_SCALE + np.exp(log_scales.clip(*LOG_SCALE_RANGE))),
    }


_ROUNDED = {name: np.rint(table) for name, table in unrounded_tables().items()}
# Indexed by a coefficient times GRID, with 0 in the middle.
SQUASHED = np.concatenate([-_ROUNDED["squash"][:0:-1], _ROUNDED["squash"]]).astype(np.int16)
SCALES = _ROUNDED["scale"] / _SCALE_GRID  # Indexed by a log scale's activation plus LIMIT.


def squash(coefficients: np.ndarray) -> np.ndarray:
    """Return the activation that a network reads for each coefficient: sign(x) log(1 + |x|)."""
    indices = (coefficients * GRID).clip(-_LAST_SQUASHED, _LAST_SQUASHED).astype(np.intp)
    return SQUASHED.take(indices + _LAST_SQUASHED)


def snap_to_grid(coefficients: np.ndarray) -> None:
    """Round coefficients to multiples of `1 / GRID` and clamp them to their range, in place."""
    coefficients *= GRID
    np.rint(coefficients, out=coefficients)
    coefficients *= 1 / GRID
    coefficients.clip(-LARGEST_COEFFICIENT, LARGEST_COEFFICIENT, out=coefficients)


@part
def _clamp(x: Any, limit: Any) -> Any:
    """Return the number from `-limit` to `limit` that is nearest to `x`, in the type of both."""
    raised = x if x > -limit else -limit
    return raised if raised < limit else limit


@part
def activation_one(x: Any) -> int:
    """Return one float rounded to a whole number and clamped to an activation's range."""
    return int(np.rint(_clamp(x, np.float32(LIMIT))))


@part
def squash_one(x: np.float32, squashed: np.ndarray) -> int:
    """Return what `squash` does, for one number in a kernel. `squashed` is the table `SQUASHED`."""
    index = _clamp(x * np.float32(GRID), np.float32(_LAST_SQUASHED))
    return int(squashed[np.uint64(np.int64(index) + _LAST_SQUASHED)])


@part
def snap_one(x: Any) -> np.float32:
    """Return what `snap_to_grid` makes of one float32 or float64, in a kernel."""
    rounded = np.rint(x * np.float32(GRID)) * np.float32(1 / GRID)
    return np.float32(_clamp(rounded, np.float32(LARGEST_COEFFICIENT)))


def quantise_rows(weight: np.ndarray, bias: np.ndarray) -> Dense:
    """Return a layer in which each row is rounded as finely as exact sums allow.

    `weight` is (outputs, inputs). `bias` is (outputs, 1), and is already multiplied by `UNIT`.
    """
    weight = np.ascontiguousarray(weight, np.float64)
    bias = np.ascontiguousarray(bias[:, 0], np.float64)
    integers = np.empty_like(weight)
    scales = np.empty_like(bias)
    _round_rows(weight, bias, integers, scales)
    rounded_bias = np.rint(bias / np.where(scales, scales, np.inf)) * scales
    return Dense(integers, rounded_bias, scales)


@part
def _round_row(row: np.ndarray, bias: float, factor: float, integers: np.ndarray) -> bool:
    """Fill `integers` with `row * factor`, rounded, and return whether its sums will be exact."""
    largest_sum = abs(np.rint(bias * factor))
    largest_weight = 0.0
    for column in range(len(row)):
        integers[column] = np.rint(row[column] * factor)
        largest_sum += LIMIT * abs(integers[column])
        largest_weight = max(largest_weight, abs(integers[column]))
    return bool(largest_sum < _EXACT_SUMS and largest_weight <= LIMIT)


@kernel
def _round_rows(
    weight: np.ndarray, bias: np.ndarray, integers: np.ndarray, scales: np.ndarray
) -> None:
    """Write each row of `weight` as `integers` times the smallest power of two that fits.

    The powers go into `scales`. A row that never fits becomes zeros, as does its scale.
    """
    for row in range(len(weight)):
        largest = 0.0
        for column in range(weight.shape[1]):
            largest = max(largest, abs(weight[row, column]))
        factor = 2.0**_FINEST_POWER
        while factor >= 1 and largest * factor > 2 * LIMIT:  # These cannot fit, and need no trial.
            factor /= 2
        while factor >= 1 and not _round_row(weight[row], bias[row], factor, integers[row]):
            factor /= 2
        if factor >= 1:
            scales[row] = 1 / factor
        else:
            scales[row] = 0
            for column in range(weight.shape[1]):
                integers[row, column] = 0
