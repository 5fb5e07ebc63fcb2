"""Sums and means over blocks of a plane."""

import numpy as np


def box_sums(planes: np.ndarray) -> np.ndarray:
    rows = planes[:-2] + planes[1:-1] + planes[2:]
    return rows[:, :-2] + rows[:, 1:-1] + rows[:, 2:]


def block_sums(values: np.ndarray, side: int) -> np.ndarray:
    for axis in (0, 1):
        values = np.add.reduceat(values, np.arange(0, values.shape[axis], side), axis)
    return values


def stretched_blocks(blocks: np.ndarray, side: int, size: tuple[int, ...]) -> np.ndarray:
    return blocks.repeat(side, 0).repeat(side, 1)[: size[0], : size[1]]


def block_means(plane: np.ndarray, side: int) -> np.ndarray:
    """Of square blocks, which may be cut at the far edges."""
    for _ in range(2):
        starts = np.arange(0, len(plane), side)
        plane = (
            np.add.reduceat(plane, starts, dtype="f4").T / np.diff(starts, append=len(plane))
        ).astype("f4")
    return plane
