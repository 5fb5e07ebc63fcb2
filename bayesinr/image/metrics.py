"""How far decoded samples are from their original: the PSNR, the RMS error and the largest error.

A *part* is a page's colours or one of its further bands. A *volume* is an array of (slices, rows,
columns, channels). A *key* is the value that means no-data or transparent in a channel.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.image.extremes import usual_range
from bayesinr.image.picture import Picture, row_slices
from bayesinr.image.scale import range_of
from bayesinr.losses import Loss, LossKind
from bayesinr.sensor import NoiseBound

HIDDEN_COLOUR = Loss(LossKind.HIDDEN_COLOUR, "the colours under full transparency are not kept")


class Errors(NamedTuple):
    """The errors of a whole decoded picture or volume."""

    psnr: float  # In dB, with each band's errors against its own range.
    rms: float  # In sample values.
    largest: float  # In sample values. It counts rare extremes too.
    deviations: float = 0  # The largest error in deviations of the noise, if that is known.


NO_ERRORS = Errors(math.inf, 0, 0)


def have_one_shape(first: Picture, second: Picture) -> bool:
    """Return whether two pictures have as many parts, and those of the same shapes and types."""

    def layout(part: Picture) -> tuple[object, ...]:
        """Return a part's shape, the type of any scaled values, and the type of its samples."""
        scaled_type = part.scale.exceptions.dtype if part.scale else None
        return part.pixels.shape, scaled_type, part.pixels.dtype

    return list(map(layout, first.parts())) == list(map(layout, second.parts()))


def errors_of(original: Picture, decoded: Picture) -> Errors:
    """Return the errors of a decoded picture, over all its bands and pages."""
    value_squares = 0.0
    relative_squares = 0.0  # With each part's range as the unit.
    count = 0
    largest: float = 0
    for part, decoded_part in zip(original.parts(), decoded.parts(), strict=True):
        sample_squares, samples = part.squared_error(decoded_part.pixels)
        step = part.scale.step if part.scale else 1
        if part.stored is not None and decoded_part.stored is not None:
            is_typical = np.broadcast_to(part.typical(), part.pixels.shape)
            errors = _absolute_differences(part.stored, decoded_part.stored)[is_typical]
            sample_squares = float(np.square(errors / step).sum())
        value_squares += sample_squares * step * step
        relative_squares += sample_squares / part.span**2
        count += samples
        largest = max(largest, largest_error(part.values, decoded_part.values, part.visible))
    psnr = 10 * math.log10(count / relative_squares) if relative_squares else math.inf
    return Errors(psnr, math.sqrt(value_squares / max(count, 1)), largest)


def largest_error(
    original: np.ndarray, decoded: np.ndarray, alpha: np.ndarray | None = None
) -> float:
    """Return the largest difference of two like arrays, leaving out pixels where `alpha` is 0."""
    largest = 0
    for rows in row_slices(original):
        errors = _absolute_differences(original[rows], decoded[rows])
        if alpha is not None:
            errors = errors[alpha[rows] > 0]
        largest = max(largest, errors.max(initial=0).item())
    return largest


def alpha_error(original: Picture, decoded: Picture) -> float:
    """Return the largest difference of two parts' alphas. It is infinite if their masks differ."""
    if not np.array_equal(np.asarray(original.mask), np.asarray(decoded.mask)):
        return math.inf
    if original.alpha is None or decoded.alpha is None:
        return 0 if original.alpha is decoded.alpha else math.inf
    return largest_error(original.alpha, decoded.alpha)


def hides_picture(part: Picture) -> bool:
    """Return whether a part's fully transparent pixels have more than one colour."""
    if part.alpha is None:
        return False
    hidden = part.pixels[part.alpha == 0]
    return bool((hidden != hidden[:1]).any())


def worst_block(original: Picture, decoded: np.ndarray, side: int) -> float:
    """Return the largest RMS error of a square of `side` pixels, with the picture's range as 255.

    `decoded` is (height, width, channels). Squares are tried at every column of each band of rows.
    """
    height, width = decoded.shape[:2]
    block_width = min(side, width)
    box_filter = np.full(block_width, 1 / block_width)
    worst = 0.0
    for top in range(0, height, side):
        # The last band moves up, so that it is as high as the others.
        rows = slice(max(min(top, height - side), 0), top + side)
        squares = np.square(original.pixels[rows].astype(np.float32) - decoded[rows]).mean(2)
        if original.alpha is not None:
            squares = squares * (original.alpha[rows] > 0)
        block_means = np.convolve(squares.mean(0), box_filter, "valid")
        worst = max(worst, float(block_means.max()))
    return math.sqrt(worst) * 255 / original.span


class _SliceErrors(NamedTuple):
    """The sum of a slice's squared errors, and the range of its original values."""

    squares: float
    low: float
    high: float


class Tally:
    """The errors of volumes that are compared a block at a time, in any order."""

    def __init__(self) -> None:
        """Start with no samples."""
        self.largest: float = 0
        self.deviations: float = 0  # The largest error in deviations of the noise.
        self._count = 0  # The number of samples that were free to move.
        # Only the slices that have errors, by their volume's number and their own.
        self._slices = dict[tuple[int, int], _SliceErrors]()

    def add(
        self,
        first: tuple[int, int],
        original: np.ndarray,
        decoded: np.ndarray,
        exact: tuple[int, ...],
        keys: tuple[float, ...],
    ) -> None:
        """Count the errors of a block of (slices, rows, columns, channels).

        `first` has the numbers of the block's volume and of its first slice. `keys` is empty, or
        has one for each channel. Any change to a sample of an `exact` channel, or to or from a
        key, counts as infinite.
        """
        volume, first_slice = first
        may_move = np.array([channel not in exact for channel in range(original.shape[3])], bool)
        movable_count = math.prod(original.shape[1:3]) * int(may_move.sum())  # In one slice.
        for number, (before, after) in enumerate(zip(original, decoded, strict=True), first_slice):
            if np.array_equal(_bit_patterns(before), _bit_patterns(after)):
                self._count += movable_count
            else:
                self._add_changed_slice((volume, number), before, after, may_move, keys)

    def add_deviations(self, original: np.ndarray, decoded: np.ndarray, noise: NoiseBound) -> None:
        """Count the errors of a block in deviations of the noise at each original sample."""
        for number, channel in np.ndindex(len(original), original.shape[3]):
            before = original[number, ..., channel]
            errors = _absolute_differences(before, decoded[number, ..., channel])
            with np.errstate(all="ignore"):
                ratios = errors / noise.noise_of(number, channel).deviations(before)
            # This passes over the NaN of a sample that has neither an error nor any noise.
            self.deviations = float(np.fmax.reduce(ratios, axis=None, initial=self.deviations))

    def merge(self, other: "Tally") -> None:
        """Add all that another tally has counted."""
        self.largest = max(self.largest, other.largest)
        self.deviations = max(self.deviations, other.deviations)
        self._count += other._count
        for place, errors in other._slices.items():
            self._accumulate(place, errors)

    def errors(self) -> Errors:
        """Return the errors of all that was counted. The PSNR refers to each slice's own range."""
        count = max(self._count, 1)
        relative_squares = 0.0
        for squares, low, high in self._slices.values():
            span = (high - low) or 1
            relative_squares += squares / span / span  # The span's square may overflow.
        is_finite = 0 < relative_squares < math.inf
        psnr = 10 * math.log10(count / relative_squares) if is_finite else math.inf
        value_squares = sum(errors.squares for errors in self._slices.values())
        return Errors(psnr, math.sqrt(value_squares / count), self.largest, self.deviations)

    def _add_changed_slice(
        self,
        place: tuple[int, int],
        original: np.ndarray,
        decoded: np.ndarray,
        may_move: np.ndarray,
        keys: tuple[float, ...],
    ) -> None:
        """Count (rows, columns, channels) whose bits differ. `may_move` has a flag a channel."""
        errors = _absolute_differences(original, decoded)
        largest = errors.max().item()
        values = original.ravel()
        if keys or original.dtype.kind == "f" or not may_move.all():
            is_counted = _is_free_to_move(original, decoded, may_move, keys)
            if errors[~is_counted].any():
                largest = math.inf
            errors = errors[is_counted]
            values = original[is_counted]
        # Zeros of unlike signs differ too, by the least amount that there is.
        self.largest = max(self.largest, largest or math.ulp(0))
        squares = _sum_of_squares(errors, largest)
        self._count += len(values)
        self._accumulate(place, _SliceErrors(squares, *_psnr_range(values)))

    def _accumulate(self, place: tuple[int, int], errors: _SliceErrors) -> None:
        """Add the errors of some of a slice to those that it has so far."""
        before = self._slices.get(place, errors._replace(squares=0))
        self._slices[place] = _SliceErrors(
            before.squares + errors.squares,
            min(before.low, errors.low),
            max(before.high, errors.high),
        )


@np.errstate(all="ignore")
def _is_free_to_move(
    original: np.ndarray, decoded: np.ndarray, may_move: np.ndarray, keys: tuple[float, ...]
) -> np.ndarray:
    """Return which samples are finite, in a channel that may move, and no key before or after."""
    is_free = may_move & np.isfinite(original)
    if keys:
        typed_keys = np.array(keys).astype(original.dtype)
        is_free &= (original != typed_keys) & (decoded != typed_keys)
    return is_free


@np.errstate(all="ignore")
def _sum_of_squares(errors: np.ndarray, largest: float) -> float:
    """Return the sum of the squares of some absolute errors, of which none is over `largest`."""
    if errors.dtype.kind == "u" and largest < 2**8:  # Narrow integers are several times as fast.
        return float(np.square(errors, dtype=np.uint16, casting="unsafe").sum(dtype=np.uint64))
    return float(np.square(errors, dtype=np.float64).sum())


def _psnr_range(values: np.ndarray) -> tuple[float, float]:
    """Return the range that a PSNR refers to, for a row of finite values of any type."""
    if values.dtype.kind != "u" or values.itemsize > 2:
        return range_of(values)
    if not len(values):
        return 0, 0
    return usual_range(values.reshape(1, -1, 1)) or (0, 255)


def _bit_patterns(samples: np.ndarray) -> np.ndarray:
    """Return a view of the samples as unsigned integers of the same size."""
    return samples.view(f"u{samples.itemsize}")


@np.errstate(all="ignore")
def _absolute_differences(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the size of each difference between two arrays of one type, without overflow.

    Where a float is not finite, that is 0 if the other has the same bits, and otherwise infinite.
    """
    if first.dtype.kind != "f":
        return _bit_patterns(np.maximum(first, second) - np.minimum(first, second))
    differences = np.abs(first.astype(np.float64) - second)
    differences = np.where(np.isfinite(differences), differences, np.inf)
    return np.where(_bit_patterns(first) == _bit_patterns(second), 0, differences)
