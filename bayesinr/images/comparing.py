"""How far a decoded picture is from its original, over all its bands and pages."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.images.picture import Picture, row_slices
from bayesinr.losses import Loss, LossKind

HIDDEN_COLOUR = Loss(LossKind.HIDDEN_COLOUR, "the colours under full transparency are not kept")


class Errors(NamedTuple):
    psnr: float  # With each band's errors against its own range.
    rms: float  # In sample values,
    largest: int  # as is this. It counts rare extremes too.


def have_one_shape(a: Picture, b: Picture) -> bool:
    def shapes(picture: Picture) -> list[object]:
        return [(x.pixels.shape, x.pixels.dtype) for x in picture.parts()]

    return shapes(a) == shapes(b)


def largest_error(a: np.ndarray, b: np.ndarray, alpha: np.ndarray | None = None) -> int:
    """Of the samples that `alpha` shows."""
    largest = 0
    for rows in row_slices(a):
        error = np.maximum(a[rows], b[rows]) - np.minimum(a[rows], b[rows])
        shown = error if alpha is None else error[alpha[rows] > 0]
        largest = max(largest, int(shown.max(initial=0)))
    return largest


def alpha_error(a: Picture, b: Picture) -> float:
    if a.alpha is None or b.alpha is None:
        return 0 if a.alpha is b.alpha else math.inf
    return largest_error(a.alpha, b.alpha)


def errors_of(original: Picture, decoded: Picture) -> Errors:
    squares = relative = count = 0.0
    largest = 0
    for ours, theirs in zip(original.parts(), decoded.parts(), strict=True):
        total, samples = ours.squared_error(theirs.pixels)
        squares, relative, count = squares + total, relative + total / ours.span**2, count + samples
        largest = max(largest, largest_error(ours.pixels, theirs.pixels, ours.alpha))
    psnr = 10 * math.log10(count / relative) if relative else math.inf
    return Errors(psnr, math.sqrt(squares / max(count, 1)), largest)


def hides_picture(part: Picture) -> bool:
    """Whether its fully transparent pixels have more than one colour."""
    if part.alpha is None:
        return False
    hidden = part.pixels[part.alpha == 0]
    return bool((hidden != hidden[:1]).any())


def worst_block(original: Picture, decoded: np.ndarray, side: int) -> float:
    """The largest RMS error of any square of this side, in levels."""
    worst, (height, width) = 0.0, decoded.shape[:2]
    window = np.full(min(side, width), 1 / min(side, width))
    for top in range(0, height, side):
        rows = slice(max(min(top, height - side), 0), top + side)
        squares = np.square(original.pixels[rows].astype(np.float32) - decoded[rows]).mean(2)
        shown = squares if original.alpha is None else squares * (original.alpha[rows] > 0)
        worst = max(worst, float(np.convolve(shown.mean(0), window, "valid").max()))
    return math.sqrt(worst) * 255 / original.span
