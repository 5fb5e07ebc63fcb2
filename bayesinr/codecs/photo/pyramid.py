"""The CDF 9/7 wavelet transform, by lifting, on numpy arrays and torch tensors alike.

*Planes* are a picture of shape (..., rows, columns, colours). One *level* of the transform splits
them into four half-sized *bands*: low, across, down and diagonal. The low band is split again until
it is one sample, and the list of all levels, from the finest, is a *pyramid*.

The transform is close to orthonormal, so an error in a coefficient is the same error in the
picture. On arrays, every step is a lone IEEE addition or multiplication, never a fused one, so all
machines give the same bits. Lifting works in place, which a large picture's memory needs.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

# The factors of the four lifting steps, which change the high and the low samples by turns.
LIFTS = (-1.586134342, -0.052980118, 0.882911075, 0.443506852)
GAIN = 1.149604398  # Scaling the two halves by this makes the transform nearly orthonormal.
_ROOT_TWO = 1.4140625  # To seven binary places, so that a gain is exact in float32.
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))  # Where each band's samples lie in a 2x2 of pixels.
# The bands that are lifted together, as (low, high, axis): along the columns, and then the rows.
_PAIRS = ((0, 2, -3), (1, 3, -3), (0, 1, -2), (2, 3, -2))

Bands = Sequence[Any]  # Low, across, down and diagonal.


def level_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Return the picture's size and then each low band's, down to 1x1. There are at least two."""
    sizes = [(height, width)]
    while len(sizes) == 1 or sizes[-1] != (1, 1):
        height = (height + 1) // 2
        width = (width + 1) // 2
        sizes.append((height, width))
    return sizes


def band_sizes(height: int, width: int) -> list[tuple[int, int]]:
    """Return the sizes of a picture's four bands. The low half of an odd side is the longer one."""
    return [((height + 1 - y) // 2, (width + 1 - x) // 2) for y, x in _CORNERS]


def low_gain(sizes: list[tuple[int, int]]) -> float:
    """Return about how much a flat colour grows when pictures of these sizes are each split once.

    It grows by the root of two for each side that is halved.
    """
    halvings = sum(side > 1 for size in sizes for side in size)
    return float(2 ** (halvings // 2) * (_ROOT_TWO if halvings % 2 else 1))


def corners(planes: Any) -> list[Any]:
    """Return four views of `planes`, each with the samples that lifting turns into one band."""
    return [planes[..., y::2, x::2, :] for y, x in _CORNERS]


def interleave(bands: Bands, planes: Any) -> Any:
    """Fill `planes` from its four `corners`, and return it."""
    for (y, x), band in zip(_CORNERS, bands, strict=True):
        planes[..., y::2, x::2, :] = band
    return planes


def analyse(planes: Any) -> list[list[Any]]:
    """Return the pyramid of a picture: every level's four bands, the finest level first."""
    levels = []
    level_count = len(level_sizes(*planes.shape[-3:-1])) - 1
    for _ in range(level_count):
        bands = [_copy(corner) for corner in corners(planes)]
        for low, high in _halves(bands, _PAIRS):
            for step, factor in enumerate(LIFTS):
                for changed, before, after in _neighbours(low, high, step):
                    _add_scaled(changed, before + after, factor)
            low *= GAIN
            high *= 1 / GAIN
        levels.append(bands)
        planes = bands[0]
    return levels


def synthesise(levels: list[list[np.ndarray]]) -> np.ndarray:
    """Return the picture of a pyramid, in float32. Of the low bands, only the coarsest is read."""
    planes = levels[-1][0]
    for _, *details in reversed(levels):
        bands = [band.copy() for band in (planes, *details)]
        unlift(bands)
        rows = bands[0].shape[-3] + bands[3].shape[-3]
        columns = bands[0].shape[-2] + bands[3].shape[-2]
        shape = (*planes.shape[:-3], rows, columns, planes.shape[-1])
        planes = interleave(bands, np.empty(shape, np.float32))
    return planes


def unlift(bands: Bands) -> None:
    """Undo one level, in place, so that its bands become the `corners` of the finer picture."""
    for low, high in _halves(bands, _PAIRS[::-1]):
        low *= 1 / GAIN
        high *= GAIN
        for step, factor in reversed(list(enumerate(LIFTS))):
            for changed, before, after in _neighbours(low, high, step):
                _add_scaled(changed, before + after, -factor)


def unlift_transposed(gradients: Bands) -> None:
    """Turn the gradient of `unlift`'s result into that of the bands that it took, in place."""
    for low, high in _halves(gradients, _PAIRS):
        for step, factor in enumerate(LIFTS):
            for changed, before, after in _neighbours(low, high, step):
                _add_scaled(before, changed, -factor)
                _add_scaled(after, changed, -factor)
        low *= 1 / GAIN
        high *= GAIN


def update_lows(levels: list[list[Any]]) -> None:
    """Rebuild each low band from the coarser levels, in place, after detail bands have changed."""
    for coarser, finer in pairwise(reversed(levels)):
        bands = [_copy(band) for band in coarser]
        unlift(bands)
        interleave(bands, finer[0])


def _copy(planes: Any) -> Any:
    """Return a copy of an array or of a tensor."""
    return planes.copy() if isinstance(planes, np.ndarray) else planes.clone()


def _add_scaled(total: Any, addend: Any, factor: float) -> None:
    """Add `factor * addend` to an array or a tensor, in place. A tensor takes one operation."""
    if isinstance(total, np.ndarray):
        total += addend * factor
    else:
        total.add_(addend, alpha=factor)


def _halves(bands: Bands, pairs: Sequence[tuple[int, int, int]]) -> Iterator[tuple[Any, Any]]:
    """Yield views of each pair's low and high band, with the axis that is lifted first.

    A side of one sample has no high half, and its pair is left out.
    """
    for low, high, axis in pairs:
        if bands[high].shape[axis]:
            yield bands[low].swapaxes(axis, 0), bands[high].swapaxes(axis, 0)


def _neighbours(low: Any, high: Any, step: int) -> list[tuple[Any, Any, Any]]:
    """Return views of the samples that a lifting step changes, and of those before and after them.

    An even step changes `high`, and an odd one `low`. Each signal repeats past its ends, so the
    samples at an end are a triple of their own. No triple is empty.
    """
    count = len(high)
    if step % 2 == 0:
        inner = len(low) - 1
        last_low = low[inner:count]
        triples = [(high[:inner], low[:inner], low[1:]), (high[inner:], last_low, last_low)]
    else:
        first_high = high[:1]
        last_high = high[-1:]
        triples = [
            (low[:1], first_high, first_high),
            (low[1:count], high[:-1], high[1:]),
            (low[count:], last_high, last_high),
        ]
    return [triple for triple in triples if len(triple[0])]
