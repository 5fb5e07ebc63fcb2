"""How far a decoded picture is from its original, over all its bands and pages."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.picture import Picture, row_slices, usual_range
from bayesinr.image.scale import range_of
from bayesinr.losses import Loss, LossKind

HIDDEN_COLOUR = Loss(LossKind.HIDDEN_COLOUR, "the colours under full transparency are not kept")


class Errors(NamedTuple):
    psnr: float  # With each band's errors against its own range.
    rms: float  # In sample values,
    largest: float  # as is this. It counts rare extremes too.


NO_ERRORS = Errors(math.inf, 0, 0)


def have_one_shape(a: Picture, b: Picture) -> bool:
    def shapes(picture: Picture) -> list[object]:
        return [
            (x.pixels.shape, x.scale and x.scale.exceptions.dtype, x.pixels.dtype)
            for x in picture.parts()
        ]

    return shapes(a) == shapes(b)


@np.errstate(all="ignore")
def _differences(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Their sizes. Where a float is not finite, it is 0 for the same bits and else infinite."""
    if a.dtype.kind != "f":
        return (np.maximum(a, b) - np.minimum(a, b)).view(f"u{a.itemsize}")
    sizes, word = np.abs(a.astype(np.float64) - b), f"u{a.itemsize}"
    return np.where(a.view(word) == b.view(word), 0, np.where(np.isfinite(sizes), sizes, np.inf))


def largest_error(a: np.ndarray, b: np.ndarray, alpha: np.ndarray | None = None) -> float:
    """Of the samples that `alpha` shows."""
    largest = 0
    for rows in row_slices(a):
        error = _differences(a[rows], b[rows])
        shown = error if alpha is None else error[alpha[rows] > 0]
        largest = max(largest, shown.max(initial=0).item())
    return largest


class Tally:
    """The errors of a volume's slices, a block at a time."""

    def __init__(self) -> None:
        self.largest: float = 0
        self._count = 0
        self._slices = dict[tuple[int, int], tuple[float, float, float]]()  # Squares, and range.

    def add(
        self,
        first: tuple[int, int],
        ours: np.ndarray,
        theirs: np.ndarray,
        exact: tuple[int, ...],
        keys: tuple[float, ...],
    ) -> None:
        """`first` is the block's volume and its first slice. Any change to a sample of an `exact`
        channel, or to or from a channel's key, counts as infinite."""
        moving, word = np.isin(np.arange(ours.shape[3]), exact, invert=True), f"u{ours.itemsize}"
        for number, (a, b) in enumerate(zip(ours, theirs, strict=True), first[1]):
            if np.array_equal(a.view(word), b.view(word)):
                self._count += a[..., moving].size
                continue
            with np.errstate(all="ignore"):
                errors, marks = _differences(a, b), np.array(keys).astype(a.dtype)
                counted = moving & np.isfinite(a) & ((a != marks) & (b != marks) if keys else True)
                squares = float(np.square(errors[counted], dtype=np.float64).sum())
            largest = math.inf if errors[~counted].any() else errors.max().item()
            # Zeros of unlike signs differ too.
            self.largest = max(self.largest, largest or math.ulp(0))
            self._count += len(values := a[counted])
            if a.dtype.kind == "u" and a.itemsize <= 2:
                ends: tuple[float, float] = (
                    usual_range(values.reshape(1, -1, 1)) or (0, 255) if len(values) else (0, 0)
                )
            else:
                ends = range_of(values)
            self._take((first[0], number), squares, *ends)

    def _take(self, place: tuple[int, int], squares: float, low: float, high: float) -> None:
        before = self._slices.get(place, (0, low, high))
        self._slices[place] = before[0] + squares, min(before[1], low), max(before[2], high)

    def merge(self, other: "Tally") -> None:
        self.largest, self._count = max(self.largest, other.largest), self._count + other._count
        for place, own in other._slices.items():
            self._take(place, *own)

    def errors(self) -> Errors:
        own, count = self._slices.values(), max(self._count, 1)
        relative = sum(x / ((high - low) or 1) / ((high - low) or 1) for x, low, high in own)
        psnr = 10 * math.log10(count / relative) if 0 < relative < math.inf else math.inf
        return Errors(psnr, math.sqrt(sum(x[0] for x in own) / count), self.largest)


def alpha_error(a: Picture, b: Picture) -> float:
    """Return the largest difference of two parts' alphas. It is infinite if their masks differ."""
    if not np.array_equal(np.asarray(a.mask), np.asarray(b.mask)):
        return math.inf
    if a.alpha is None or b.alpha is None:
        return 0 if a.alpha is b.alpha else math.inf
    return largest_error(a.alpha, b.alpha)


def errors_of(original: Picture, decoded: Picture) -> Errors:
    squares = relative = count = 0.0
    largest: float = 0
    for ours, theirs in zip(original.parts(), decoded.parts(), strict=True):
        total, samples = ours.squared_error(theirs.pixels)
        step = ours.scale.step if ours.scale else 1
        if ours.stored is not None and theirs.stored is not None:
            errors = _differences(ours.stored, theirs.stored)[
                np.broadcast_to(ours.typical(), ours.pixels.shape)
            ]
            total = float(np.square(errors / step).sum())
        squares, relative = squares + total * step * step, relative + total / ours.span**2
        count += samples
        largest = max(largest, largest_error(ours.values, theirs.values, ours.visible))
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
