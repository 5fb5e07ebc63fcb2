"""The CDF 9/7 pyramid. Planes are (..., rows, columns, colours), as arrays or as tensors.

The transform is close to orthonormal, so an error in a coefficient is the same error in the
picture. Every step is a lone IEEE addition or multiplication, never a fused one, so all machines
give the same bits. Lifting works in place, which a large picture's memory needs.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

_LIFTS = (-1.586134342, -0.052980118, 0.882911075, 0.443506852)
_GAIN = 1.149604398
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))  # Where each band's samples lie among the pixels.
# The pairs of bands that are lifted, with their axis: first along the columns, then the rows.
_PAIRS = ((0, 2, -3), (1, 3, -3), (0, 1, -2), (2, 3, -2))

Bands = Sequence[Any]  # Low, across, down and diagonal.


def level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """The picture's size, then each low band's, down to a single sample."""
    sizes = [(height, width)]
    while len(sizes) == 1 or sizes[-1] != (1, 1):
        height, width = (height + 1) // 2, (width + 1) // 2
        sizes.append((height, width))
    return sizes


def band_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Along an odd side the low band has one sample more than the high band."""
    return [((height + 1 - y) // 2, (width + 1 - x) // 2) for y, x in _CORNERS]


def low_gain(sizes: list[tuple[int, int]]) -> float:
    """About how much a flat colour grows when pictures of these sizes are each split once."""
    halvings = sum(side > 1 for size in sizes for side in size)
    return float(2 ** (halvings // 2) * (1.4140625 if halvings % 2 else 1))


def corners(planes: Any) -> list[Any]:
    """Views of the samples that become each band."""
    return [planes[..., y::2, x::2, :] for y, x in _CORNERS]


def _copy(planes: Any) -> Any:
    return planes.copy() if isinstance(planes, np.ndarray) else planes.clone()


def _halves(bands: Bands, pairs: Sequence[tuple[int, int, int]]) -> Iterator[tuple[Any, Any]]:
    for low, high, axis in pairs:
        if bands[high].shape[axis]:
            yield bands[low].swapaxes(axis, 0), bands[high].swapaxes(axis, 0)


def _neighbours(low: Any, high: Any, step: int) -> list[tuple[Any, Any, Any]]:
    """Views of the samples that a step changes, and of their two neighbours. The ends repeat."""
    count, inner = len(high), len(low) - 1
    if step % 2 == 0:
        ends = low[inner:count]
        return [(high[:inner], low[:inner], low[1:]), (high[inner:], ends, ends)]
    first, last = high[:1], high[-1:]
    return [(low[:1], first, first), (low[1:count], high[:-1], high[1:]), (low[count:], last, last)]


def analyse(planes: Any) -> list[list[Any]]:
    """Every level's bands, the finest first."""
    levels = []
    for _ in level_sizes(*planes.shape[-3:-1])[1:]:
        bands = [*map(_copy, corners(planes))]
        for low, high in _halves(bands, _PAIRS):
            for step, factor in enumerate(_LIFTS):
                for changed, before, after in _neighbours(low, high, step):
                    changed += (before + after) * factor
            low *= _GAIN
            high *= 1 / _GAIN
        levels.append(bands)
        planes = bands[0]
    return levels


def unlift(bands: Bands) -> None:
    """Undo one level, in place: the bands become the `corners` of the finer picture."""
    for low, high in _halves(bands, _PAIRS[::-1]):
        low *= 1 / _GAIN
        high *= _GAIN
        for step, factor in reversed([*enumerate(_LIFTS)]):
            for changed, before, after in _neighbours(low, high, step):
                changed += (before + after) * -factor


def unlift_transposed(gradients: Bands) -> None:
    """In place, from the gradient by `unlift`'s result to that by its bands."""
    for low, high in _halves(gradients, _PAIRS):
        for step, factor in enumerate(_LIFTS):
            for changed, before, after in _neighbours(low, high, step):
                if len(changed):
                    share = changed * -factor
                    before += share
                    after += share
        low *= 1 / _GAIN
        high *= _GAIN


def interleave(bands: Bands, planes: Any) -> Any:
    """Fill `planes` from its corners."""
    for (y, x), band in zip(_CORNERS, bands, strict=True):
        planes[..., y::2, x::2, :] = band
    return planes


def update_lows(levels: list[list[Any]]) -> None:
    """In place, after the other bands have changed."""
    for coarser, finer in pairwise(reversed(levels)):
        unlift(bands := [*map(_copy, coarser)])
        interleave(bands, finer[0])


def synthesise(levels: list[list[np.ndarray]]) -> np.ndarray:
    """Undo `analyse`, from the coarsest low band and all the others."""
    planes = levels[-1][0]
    for _, *details in reversed(levels):
        bands = [band.copy() for band in (planes, *details)]
        unlift(bands)
        size = bands[0].shape[-3] + bands[3].shape[-3], bands[0].shape[-2] + bands[3].shape[-2]
        planes = interleave(
            bands, np.empty((*planes.shape[:-3], *size, planes.shape[-1]), np.float32)
        )
    return planes
