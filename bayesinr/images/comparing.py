"""How far a decoded picture is from its original, over all its bands and pages."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.images.picture import Picture


class Errors(NamedTuple):
    psnr: float
    rms: float  # In counts,
    largest: int  # as is this.


def have_one_shape(a: Picture, b: Picture) -> bool:
    def shapes(picture: Picture) -> list[object]:
        return [(x.pixels.shape, x.pixels.dtype) for x in picture.parts()]

    return shapes(a) == shapes(b)


def errors_of(original: Picture, decoded: Picture) -> Errors:
    squares = relative = count = largest = 0.0
    for ours, theirs in zip(original.parts(), decoded.parts(), strict=True):
        for error in ours.misses(theirs.pixels):
            total = int(error @ error)
            squares, count = squares + total, count + error.size
            relative += total / (original.peak if ours.used else 255) ** 2
            largest = max(largest, np.abs(error).max(initial=0))
    psnr = 10 * math.log10(count / relative) if relative else math.inf
    return Errors(psnr, math.sqrt(squares / max(count, 1)), int(largest))


def worst_block(original: Picture, decoded: np.ndarray, side: int) -> float:
    """The largest RMS error of any square of this side, in levels."""
    worst, (height, width) = 0.0, decoded.shape[:2]
    for top in range(0, height, side):
        rows = slice(max(min(top, height - side), 0), top + side)
        squares = np.square(original.pixels[rows].astype(np.float32) - decoded[rows]).mean(2)
        columns = (
            squares if original.alpha is None else squares * (original.alpha[rows] > 0)
        ).mean(0)
        worst = max(
            worst,
            float(
                np.convolve(columns, np.full(min(side, width), 1 / min(side, width)), "valid").max()
            ),
        )
    return math.sqrt(worst) * 255 / original.span
