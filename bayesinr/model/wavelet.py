"""The CDF 9/7 pyramid, in an opponent colour space. Tensors are (channel, batch, height, width).

Both transforms are close to orthonormal, so an error in a coefficient is the same error in the
picture. Every step is a lone IEEE addition or multiplication, never a fused one, so all devices
give the same bits.
"""

from typing import NamedTuple

import torch
from torch import Tensor

_LIFTS = (-1.586134342, -0.052980118, 0.882911075, 0.443506852)
_GAIN = 1.149604398
_OPPONENT = (
    (3**-0.5, 3**-0.5, 3**-0.5),
    (2**-0.5, 0.0, -(2**-0.5)),
    (-(6**-0.5), 2 * 6**-0.5, -(6**-0.5)),
)
MID_GREY = 128.0


class Bands(NamedTuple):
    """One level. Along an odd side the low band has one sample more than the high band."""

    low: Tensor
    across: Tensor  # High-pass along a row.
    down: Tensor  # High-pass along a column.
    diagonal: Tensor


def to_opponent(pixels: Tensor) -> Tensor:
    """One or three channels in 0..255, to luma and two chromas around zero."""
    rgb = (pixels - MID_GREY).expand(3, *pixels.shape[1:])
    return torch.tensordot(rgb.new_tensor(_OPPONENT), rgb, 1)


def from_opponent(planes: Tensor) -> Tensor:
    return torch.tensordot(planes.new_tensor(_OPPONENT).T, planes, 1) + MID_GREY


def level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """The picture's size, then each low band's, down to a single sample."""
    sizes = [(height, width)]
    while len(sizes) == 1 or sizes[-1] != (1, 1):
        height, width = (height + 1) // 2, (width + 1) // 2
        sizes.append((height, width))
    return sizes


def low_gain(sizes: list[tuple[int, int]]) -> float:
    """About how much a flat colour grows when pictures of these sizes are each split once."""
    halvings = sum(side > 1 for size in sizes for side in size)
    return float(2 ** (halvings // 2) * (1.4140625 if halvings % 2 else 1))


def _lift(target: Tensor, source: Tensor, factor: float, odd: bool, dim: int) -> Tensor:
    """Add each sample's two neighbours from the other half, mirrored at the ends."""
    count, available = target.shape[dim], source.shape[dim]
    parts = [source, source.narrow(dim, available - 1, 1)]
    padded = torch.cat(parts if odd else [source.narrow(dim, 0, 1), *parts], dim)
    return (padded.narrow(dim, 0, count) + padded.narrow(dim, 1, count)).mul_(factor).add_(target)


def _split(signal: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    low, high = (signal.movedim(dim, 0)[start::2].movedim(0, dim) for start in (0, 1))
    if high.numel() == 0:
        return low, high
    for predict, update in (_LIFTS[:2], _LIFTS[2:]):
        high = _lift(high, low, predict, True, dim)
        low = _lift(low, high, update, False, dim)
    return low * _GAIN, high * (1 / _GAIN)


def _merge(low: Tensor, high: Tensor, dim: int) -> Tensor:
    if high.numel():
        low, high = low * (1 / _GAIN), high * _GAIN
        for predict, update in (_LIFTS[2:], _LIFTS[:2]):
            low = _lift(low, high, -update, False, dim)
            high = _lift(high, low, -predict, True, dim)
    shape = list(low.shape)
    shape[dim] += high.shape[dim]
    signal = low.new_empty(shape)
    signal.movedim(dim, 0)[0::2] = low.movedim(dim, 0)
    signal.movedim(dim, 0)[1::2] = high.movedim(dim, 0)
    return signal


def analyse(planes: Tensor) -> list[Bands]:
    """Every level, the finest first."""
    levels = []
    for _ in level_sizes(*planes.shape[2:])[1:]:
        top, bottom = _split(planes, 2)
        levels.append(Bands(*_split(top, 3), *_split(bottom, 3)))
        planes = levels[-1].low
    return levels


def synthesise(bands: Bands) -> Tensor:
    """Undo one level."""
    return _merge(_merge(bands.low, bands.across, 3), _merge(bands.down, bands.diagonal, 3), 2)
