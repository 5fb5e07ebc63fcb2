"""Filling the holes in a picture smoothly, so that they cost a lossy codec few bits.

The known samples are summed over squares of 2, 4, 8 and more pixels, until every square has some.
Each hole then takes the blurred mean of the finest squares around it that have any.
"""

import numpy as np


def inpainted(levels: np.ndarray, is_known: np.ndarray) -> np.ndarray:
    """Return float32 (height, width, channels) with smooth values where `is_known` is false.

    `is_known` is (height, width, channels) or (height, width, 1).
    """
    counts = is_known.astype(np.float32)
    return _filled_means(levels * counts, counts)


def _filled_means(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return `sums / counts`, with a blur of the coarser means wherever a count is 0."""
    means = sums / np.maximum(counts, 1)
    height, width = counts.shape[:2]
    if counts.all() or height * width == 1:
        return means
    coarse_means = _filled_means(_block_sums(sums), _block_sums(counts))
    return np.where(counts > 0, means, _doubled(coarse_means)[:height, :width])


def _block_sums(samples: np.ndarray) -> np.ndarray:
    """Return the sum of each 2 by 2 pixels of (height, width, channels), padded with zeros."""
    height, width = samples.shape[:2]
    even = np.pad(samples, ((0, height % 2), (0, width % 2), (0, 0)))
    return even[::2, ::2] + even[::2, 1::2] + even[1::2, ::2] + even[1::2, 1::2]


def _doubled(samples: np.ndarray) -> np.ndarray:
    """Return (height, width, channels) at twice the height and width, interpolated linearly."""
    for _ in range(2):  # The rows are doubled, and then the columns in the rows' place.
        repeated = np.concatenate([samples[:1], samples.repeat(2, 0), samples[-1:]])
        blurred = (repeated[:-2] + 2 * repeated[1:-1] + repeated[2:]) / 4
        samples = blurred.swapaxes(0, 1)
    return samples
