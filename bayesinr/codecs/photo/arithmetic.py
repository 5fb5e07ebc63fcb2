"""The context model's integers, which give the same bits on every machine.

An activation is an integer of at most `LIMIT`, standing for itself over `UNIT`. Each row of weights
is integers times one power of two, small enough that its sum of absolute products stays below
2**24. So a sum fits an int32, and float32 holds it exactly.
"""

import numpy as np

from bayesinr.kernels.compiling import kernel, part
from bayesinr.kernels.network import LIMIT, Dense

UNIT = 128
GRID = 32  # Coefficients are multiples of 1/GRID.
LARGEST_COEFFICIENT = 2.0**24
SMALLEST_SCALE = 0.5
LOG_SCALE_RANGE = (-4, 12)
_FINEST_POWER = 16


def unrounded_tables() -> dict[str, np.ndarray]:
    """No entry is near a tie (a test checks), so every maths library rounds them alike."""
    log_scales = (np.arange(2 * LIMIT + 1) - LIMIT) / UNIT
    return {
        "squash": UNIT * np.log1p(np.arange(2**16) / GRID),
        "scale": 64 * (SMALLEST_SCALE + np.exp(log_scales.clip(*LOG_SCALE_RANGE))),
    }


_WHOLE = {name: np.rint(table) for name, table in unrounded_tables().items()}
SQUASHED = _WHOLE["squash"].astype(np.int16)  # By a coefficient's size, times GRID.
SCALES = _WHOLE["scale"] / 64  # By an activation, plus LIMIT.


def activation(x: np.ndarray) -> np.ndarray:
    return np.rint(x).clip(-LIMIT, LIMIT)


def squash(x: np.ndarray) -> np.ndarray:
    """A coefficient as an activation: sign(x) log(1 + |x|)."""
    size = SQUASHED.take(np.minimum(np.abs(x) * GRID, len(SQUASHED) - 1).astype(np.intp))
    return np.copysign(size, x)


def round_to_grid(x: np.ndarray) -> None:
    x *= GRID
    np.rint(x, out=x)
    x *= 1 / GRID


def snap_to_grid(x: np.ndarray) -> None:
    round_to_grid(x)
    x.clip(-LARGEST_COEFFICIENT, LARGEST_COEFFICIENT, out=x)


@part
def _round_row(row: np.ndarray, bias: float, factor: float, whole: np.ndarray) -> bool:
    """Gives whether its sums are exact."""
    total, largest = abs(np.rint(bias * factor)), 0.0
    for column in range(len(row)):
        whole[column] = np.rint(row[column] * factor)
        total, largest = total + LIMIT * abs(whole[column]), max(largest, abs(whole[column]))
    return bool(total < 2**24 and largest <= LIMIT)


@kernel
def _round_rows(weight: np.ndarray, bias: np.ndarray, whole: np.ndarray, scale: np.ndarray) -> None:
    """A row that never fits becomes zeros, as does its scale."""
    for row in range(len(weight)):
        factor, largest = 2.0**_FINEST_POWER, 0.0
        for column in range(weight.shape[1]):
            largest = max(largest, abs(weight[row, column]))
        while factor >= 1 and largest * factor > 2 * LIMIT:
            factor /= 2
        while factor >= 1 and not _round_row(weight[row], bias[row], factor, whole[row]):
            factor /= 2
        scale[row] = 1 / factor if factor >= 1 else 0
        for column in range(0 if factor >= 1 else weight.shape[1]):
            whole[row, column] = 0


def quantise_rows(weight: np.ndarray, bias: np.ndarray) -> Dense:
    """Round each row as finely as exact sums allow. `bias` is (rows, 1), in activation units."""
    weight, bias = (np.ascontiguousarray(x, np.float64) for x in (weight, bias[:, 0]))
    _round_rows(weight, bias, whole := np.empty_like(weight), scale := np.empty_like(bias))
    return Dense(whole, np.rint(bias / np.where(scale, scale, np.inf)) * scale, scale)
