"""The context model's integers, which give the same bits on every machine.

An activation is an integer of at most `LIMIT`, standing for itself over `UNIT`. Each row of weights
is integers times one power of two, small enough that its sum of absolute products stays below
2**24. So a sum fits an int32, and float32 holds it exactly.
"""

import numpy as np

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


def quantise_rows(weight: np.ndarray, bias: np.ndarray) -> Dense:
    """Round each row as finely as exact sums allow. `bias` is (rows, 1), in activation units."""
    sizes = np.abs(weight).astype(np.float64) + 2.0**-30
    room = np.minimum(LIMIT / sizes.max(1), 2**24 / (sizes.sum(1) * LIMIT + np.abs(bias[:, 0])))
    # Rounding moves the answer from this by one power at most.
    powers = (np.floor(np.log2(room)) + np.arange(-1, 2)[:, None]).clip(0, _FINEST_POWER)
    factors = 2.0 ** powers[..., None]
    whole, whole_bias = np.rint(weight * factors), np.rint(bias * factors)[..., 0]
    sizes = np.abs(whole)
    # True up to some power, then false.
    fits = (sizes.sum(2) * LIMIT + np.abs(whole_bias) < 2**24) & (sizes.max(2) <= LIMIT)
    best, rows = np.maximum(fits.sum(0) - 1, 0), np.arange(len(weight))
    scale = fits[0] / factors[best, rows, 0]  # A row that never fits becomes zeros.
    return Dense(whole[best, rows] * fits[0, :, None], whole_bias[best, rows] * scale, scale)
