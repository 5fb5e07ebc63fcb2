"""Finding the *flags* at the ends of a picture's range: values that mark a pixel, and measure none.

No header need declare them. A Pilatus detector writes -1 in the gaps between its modules, and -2
for a bad pixel. An Eiger writes the two greatest values of its unsigned type. A map may have -9999
for "no data" beside -8888 for "sea".
"""

import numpy as np

_LEAST_NEGATIVE_FLAG = -3  # Programs that process counts add -3, for a pixel that is not trusted.
_MOST_FLAGS = 4  # At one end of the range.


def count_flags(values: np.ndarray) -> tuple[int, int]:
    """Return how many of the least, and how many of the greatest, of some values may be flags.

    `values` are distinct, finite and in rising order. To take a measurement for a flag costs only
    a few bytes, so a value that merely lies far from all the others counts too.
    """
    if len(values) < 2:
        return 0, 0
    numbers = values.astype(np.float64)
    low = max(_count_far(numbers), _count_negative_flags(numbers))
    high = max(_count_far(-numbers[::-1]), _count_flags_of_full_scale(values))
    return low, high


def _count_negative_flags(numbers: np.ndarray) -> int:
    """Return how many numbers are negative, if those are such as a counting detector writes."""
    if numbers[0] < _LEAST_NEGATIVE_FLAG:
        return 0
    negative = numbers[: np.searchsorted(numbers, 0)]
    return 0 if (negative % 1).any() else len(negative)


def _count_flags_of_full_scale(values: np.ndarray) -> int:
    """Return how many of the two greatest values of an integer type occur as flags."""
    if values.dtype.kind not in "iu":
        return 0
    first_flag = np.iinfo(values.dtype).max - 1
    count = int(np.count_nonzero(values[-2:] >= first_flag))
    # A photo that is clipped at 255 has 253 and 254 too, and many of them.
    is_clipped_photo = values.itemsize == 1 and first_flag - 1 in values[-3:]
    return 0 if is_clipped_photo else count


def _count_far(numbers: np.ndarray) -> int:
    """Return how many of the first numbers lie further from the rest than the rest's own range."""
    # Flags at the other end must not count towards that range.
    last = max(len(numbers) - 1 - _MOST_FLAGS, len(numbers) // 2)
    for count in range(min(_MOST_FLAGS, last - 1), 0, -1):
        if numbers[count] - numbers[count - 1] > numbers[last] - numbers[count]:
            return count
    return 0
