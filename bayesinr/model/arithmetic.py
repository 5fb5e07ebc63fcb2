"""The two arithmetics that the context model runs in: float to train, integer to code.

Integers are held in float32, so that matrix products stay fast. An activation is an integer of at
most `LIMIT`, standing for itself over `ONE`. Each row of weights is integers times one power of
two, small enough that its sum of absolute products stays below 2**24. float32 holds such a sum
exactly in any order, on any device. Eleven bits also pass through TF32 unchanged.
"""

from functools import cache

import numpy as np
import torch
from torch import Tensor

ONE = 128
LIMIT = 2047
GRID = 32  # Coefficients are multiples of 1/GRID.
LARGEST_COEFFICIENT = 2.0**24
SMALLEST_SCALE = 0.5
LOG_SCALE_RANGE = (-4, 12)


def unrounded_tables() -> dict[str, np.ndarray]:
    """No entry is near a tie (a test checks), so every maths library rounds them alike."""
    log_scales = np.arange(LOG_SCALE_RANGE[0] * ONE, LOG_SCALE_RANGE[1] * ONE + 1) / ONE
    return {
        "squash": ONE * np.log1p(np.arange(2**16) / GRID),
        "scale": 64 * (SMALLEST_SCALE + np.exp(log_scales)),
    }


@cache
def _table(name: str, device: torch.device) -> Tensor:
    return torch.tensor(np.rint(unrounded_tables()[name]), dtype=torch.float32, device=device)


def quantise_rows(weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Round each row as finely as exact sums allow. The bias comes back in activation units."""
    factors = 2.0 ** np.arange(17)[:, None, None]
    whole, whole_bias = (np.rint(x.double().numpy() * factors) for x in (weight, bias * ONE))
    total = np.abs(whole).sum(2) * LIMIT + np.abs(whole_bias[..., 0])
    fits = (total < 2**24) & (np.abs(whole).max(2) <= LIMIT)  # True up to some power, then false.
    power, rows = np.maximum(fits.sum(0) - 1, 0), np.arange(len(weight))
    unit = fits[0, :, None] / factors[power, 0]  # A row that never fits becomes zeros.
    weight, bias = (torch.from_numpy(x[power, rows] * unit).float() for x in (whole, whole_bias))
    return weight, bias


class FloatArithmetic:
    """Differentiable, with the same limits as the integers."""

    one = 1.0
    compact = torch.float32  # The smallest type that holds any activation.

    def activation(self, x: Tensor) -> Tensor:
        """Bring a fresh tensor into the range of activations. It may be overwritten."""
        return torch.nn.functional.hardtanh(x, -LIMIT / ONE, LIMIT / ONE)

    def rectify(self, x: Tensor) -> Tensor:
        return torch.nn.functional.hardtanh(x, 0.0, LIMIT / ONE)

    def round(self, x: Tensor) -> Tensor:
        return x

    def coefficient(self, x: Tensor) -> Tensor:
        return x

    def squash(self, x: Tensor) -> Tensor:
        """A coefficient as an activation: sign(x) log(1 + |x|)."""
        sign = torch.ones_like(x).copysign_(x.detach())  # Never 0, so that 0 keeps its gradient.
        return (x * sign).log1p() * sign

    def scale(self, log_scale: Tensor) -> Tensor:
        return SMALLEST_SCALE + log_scale.clamp(*LOG_SCALE_RANGE).exp()

    def wide(self, x: Tensor) -> Tensor:
        """In a type that holds a sum of activations times coefficients."""
        return x


class IntegerArithmetic(FloatArithmetic):
    """The same bits on every machine."""

    one = float(ONE)
    compact = torch.int16

    def activation(self, x: Tensor) -> Tensor:
        return x.round_().clamp_(-LIMIT, LIMIT)

    def rectify(self, x: Tensor) -> Tensor:
        return x.round_().clamp_(0, LIMIT)

    def round(self, x: Tensor) -> Tensor:
        return x.round_()

    def coefficient(self, x: Tensor) -> Tensor:
        on_grid = (x * GRID).round_().mul_(1 / GRID)
        return on_grid.clamp_(-LARGEST_COEFFICIENT, LARGEST_COEFFICIENT).float()

    def squash(self, x: Tensor) -> Tensor:
        index = x.abs().mul_(GRID).clamp_(max=2**16 - 1).int()
        return self._look_up("squash", index).copysign_(x)

    def scale(self, log_scale: Tensor) -> Tensor:
        low, high = (ONE * end for end in LOG_SCALE_RANGE)
        return self._look_up("scale", (log_scale.clamp(low, high) - low).int()).mul_(1 / 64)

    def wide(self, x: Tensor) -> Tensor:
        return x.double()

    @staticmethod
    def _look_up(name: str, index: Tensor) -> Tensor:
        return _table(name, index.device).index_select(0, index.flatten()).view(index.shape)
