"""Sums, means and maxima over the square blocks of a picture, and the way back from blocks.

Blocks start at the top left. Those at the right and the bottom edge are cut short.
"""

import numpy as np


def block_sums(values: np.ndarray, side: int) -> np.ndarray:
    """Return the sum of each block of `values`, which is (rows, columns, ...)."""
    for axis in (0, 1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis)
    return values


def block_means(plane: np.ndarray, side: int) -> np.ndarray:
    """Return the mean of each block of `plane`, which is (rows, columns), in float32."""
    for _ in range(2):  # Each round pools the rows, and transposes.
        starts = np.arange(0, len(plane), side)
        lengths = np.diff(starts, append=len(plane))
        plane = (np.add.reduceat(plane, starts, dtype=np.float32).T / lengths).astype(np.float32)
    return plane


def block_maxima(plane: np.ndarray, side: int) -> np.ndarray:
    """Return the largest value in each block of `plane`, which is (rows, columns)."""
    for _ in range(2):  # Each round pools the rows, and transposes.
        plane = np.maximum.reduceat(plane, np.arange(0, len(plane), side)).T
    return plane


def stretched_blocks(blocks: np.ndarray, side: int, size: tuple[int, ...]) -> np.ndarray:
    """Return each block's value repeated over the block, in the rows and columns of `size`."""
    return blocks.repeat(side, 0).repeat(side, 1)[: size[0], : size[1]]


def box_sums(planes: np.ndarray) -> np.ndarray:
    """Return the sum of every 3x3 window: two rows and two columns fewer than `planes` has."""
    rows = planes[:-2] + planes[1:-1] + planes[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]
