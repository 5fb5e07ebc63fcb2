"""Deciding which of a file's stacks a bound may move, besides the main one.

A bound such as `--max-error 4` is in the unit of the file's picture, which is its main stack. The
other stacks are its *companions*. One that holds variances or rotations would be ruined by errors
of that size, and nothing need mark it. So a companion moves only if it is plainly the same kind of
measurement, and stays exact in any doubt.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.io.formats.instruments.stacks import Stack
from bayesinr.io.layout import Volume

_JUDGED_SAMPLES = 2**16  # An array's range is judged by about so many, from its middle.
_USUAL_QUANTILES = (0.05, 0.95)
_MOST_WIDTH_RATIO = 2  # Of two ranges that are alike.


class _Range(NamedTuple):
    """The values between which most of an array's samples lie."""

    low: float
    high: float

    def is_like(self, other: "_Range") -> bool:
        """Return whether two ranges are about as wide, and lie no further apart than that."""
        narrower, wider = sorted([self.high - self.low, other.high - other.low])
        gap = max(self.low, other.low) - min(self.high, other.high)
        return 0 < wider <= _MOST_WIDTH_RATIO * narrower and gap <= narrower


def is_plainly_measured(main: Stack, most_samples: int) -> bool:
    """Return whether the main stack may be trusted to be what the file is about.

    `most_samples` is the size of the file's largest array or stack. If that is another one, the
    main stack may be only its companion, unless it has a unit or a picture's usual name.
    """
    if not main.first.meaning.is_measured:
        return False
    return main.sample_count >= most_samples or main.has_usual_name or bool(main.first.meaning.unit)


def is_same_measurement(stack: Stack, volume: Volume, main: Stack, main_volume: Volume) -> bool:
    """Return whether all a stack's arrays plainly hold what the main stack's first one does.

    They must have its unit. Then they must have its name but for any numbers, or else its type and
    a like range of values, with its size of slice unless the unit is declared. The stack may be the
    main one itself. A few rows of the volumes are read only if the names do not decide.
    """
    array = stack.first
    picture = main.first
    if array.meaning.unit != picture.meaning.unit:
        return False
    if stack is main and len(stack.arrays) == 1:
        return True
    if array.name_pattern and array.name_pattern == picture.name_pattern:
        return True
    if volume.dtype != main_volume.dtype:
        return False
    if volume.shape[1:] != main_volume.shape[1:] and not array.meaning.unit:
        return False
    main_range = _range_of(main, main_volume, 0)
    ranges = (_range_of(stack, volume, number) for number in range(len(stack.arrays)))
    return all(map(main_range.is_like, ranges))


@np.errstate(all="ignore")
def _range_of(stack: Stack, volume: Volume, number: int) -> _Range:
    """Return the range of a stack's array of this number, in the values that readers show."""
    slices, height, width, channels = stack.first.form.volume
    middle = number * slices + slices // 2
    row_count = min(max(_JUDGED_SAMPLES // (width * channels), 1), height)
    top = (height - row_count) // 2
    samples = volume[middle : middle + 1, top : top + row_count].astype(float)
    meaning = stack.first.meaning
    measured = samples[np.isfinite(samples) & ~np.isin(samples, meaning.blanks)]
    if not measured.size:
        return _Range(0, 0)
    return _Range(*np.quantile(meaning.scale * measured + meaning.zero, _USUAL_QUANTILES))
