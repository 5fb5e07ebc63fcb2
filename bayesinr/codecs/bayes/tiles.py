"""Planes to lapped tiles and back, and the ways to turn a tile and to tilt its colours."""

from functools import cache

import numpy as np

from bayesinr.codecs.bayes.layout import NEIGHBOURS, SLOPES, TURNS


def grid_of(size: tuple[int, int], tile: int) -> tuple[int, int]:
    return -(-size[0] // tile), -(-size[1] // tile)


def lap(planes: np.ndarray, matrix: np.ndarray, tile: int) -> None:
    """Filter (planes, rows, columns) across every border between two tiles, in place."""
    reach = len(matrix) // 2
    for plane in planes:
        for view in (plane, plane.T):
            borders = view[tile - reach : len(view) - reach].reshape(-1, tile, view.shape[1])
            for start in range(0, view.shape[1], 2048):  # Too few for BLAS to start its threads.
                part = borders[:, : 2 * reach, start : start + 2048]
                part[:] = matrix @ np.ascontiguousarray(part)


def cut(planes: np.ndarray, tile: int) -> np.ndarray:
    """(planes, rows, columns) of whole tiles to (tiles, planes, pixels)."""
    count, rows, _ = planes.shape
    tiles = planes.reshape(count, rows // tile, tile, -1, tile).transpose(1, 3, 0, 2, 4)
    return tiles.reshape(-1, count, tile * tile)


def place(planes: np.ndarray, numbers: np.ndarray, tiles: np.ndarray, tile: int) -> None:
    """Put some of the tiles that `cut` gives back."""
    count, rows, columns = planes.shape
    row, column = np.divmod(numbers, columns // tile)
    view = planes.reshape(count, rows // tile, tile, -1, tile)
    view[:, row, :, column] = tiles.reshape(-1, count, tile, tile)


def neighbours(means: np.ndarray) -> np.ndarray:
    """(planes, rows, columns) to (tiles, planes, 8): the means around each, less its own."""
    padded, (count, rows, columns) = np.pad(means, ((0, 0), (1, 1), (1, 1)), "edge"), means.shape
    around = [
        padded[:, y : y + rows, x : x + columns] - means
        for y, x in np.ndindex(3, 3)
        if (y, x) != (1, 1)
    ]
    return np.array(around, np.float32).reshape(NEIGHBOURS, count, -1).T


@cache
def turnings(side: int) -> np.ndarray:
    """(turns, places): where each place of a turned square comes from."""
    square, turned = np.arange(side * side).reshape(side, side), []
    for turn in range(TURNS):
        mirrored = square[:: -1 if turn & 2 else 1, :: -1 if turn & 1 else 1]
        turned.append((mirrored.T if turn & 4 else mirrored).ravel())
    return np.array(turned)


@cache
def neighbour_turnings() -> np.ndarray:
    around = np.delete(turnings(3), 4, 1)
    return around - (around > 4)


@cache
def _rotations() -> np.ndarray:
    u, v = np.meshgrid(SLOPES, SLOPES, indexing="ij")
    c = 1 / np.sqrt(1 + u * u + v * v)
    d = c * c / (1 + c)
    rows = (
        [c, u * c, v * c],
        [-u * c, 1 - u * u * d, -u * v * d],
        [-v * c, -u * v * d, 1 - v * v * d],
    )
    return np.array(rows, np.float32).transpose(2, 3, 0, 1)


def tilted(values: np.ndarray, tilts: np.ndarray, back: bool = False) -> np.ndarray:
    """(tiles, planes, any) in axes whose first has these slopes, (2, tiles), from luma's."""
    if values.shape[1] == 1:
        return values
    rotations = _rotations()[tilts[0], tilts[1]]
    return np.matmul(rotations.swapaxes(1, 2) if back else rotations, values)
