"""The geometry of the square tiles that cover a `bayes` picture.

Tiles are numbered row by row, and so are the pixels within one. `tile` is always a tile's side, in
pixels. *Lapping* is a filter across each border, which lets a tile's functions reach into the next
tile. A *turn* is one of the eight rotations and reflections of a square. A *tilt* is a rotation of
the three colour axes, which a pair of symbols names.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.layout import NEIGHBOURS, SLOPES, TURNS

_LAPPED_AT_ONCE = 2048  # A product along this many pixels is too small for BLAS to start threads.
_LARGEST_GROUP = 256  # The arrays of this many tiles stay in the CPU's cache.
_CENTRE_OF_3X3 = 4


class BasisGroup(NamedTuple):
    """Some tiles that use the same basis, so that one matrix product serves them all."""

    basis: int
    tiles: np.ndarray  # Their numbers, in rising order.


def group_by_basis(bases: np.ndarray) -> Iterator[BasisGroup]:
    """Yield groups that between them hold each tile once, given a flat array of tiles' bases."""
    order = np.argsort(bases, kind="stable")
    changes = np.flatnonzero(np.diff(bases[order])) + 1
    for tiles in np.split(order, changes):
        for start in range(0, len(tiles), _LARGEST_GROUP):
            yield BasisGroup(int(bases[tiles[0]]), tiles[start : start + _LARGEST_GROUP])


def grid_of(size: tuple[int, int], tile: int) -> tuple[int, int]:
    """Return the rows and columns of tiles that cover a picture of this (height, width)."""
    height, width = size
    return -(-height // tile), -(-width // tile)


def lap(planes: np.ndarray, matrix: np.ndarray, tile: int) -> None:
    """Filter (planes, rows, columns) across every border between two tiles, in place.

    The square `matrix` multiplies each line of pixels that is centred on a border: first those
    down the columns, and then those along the rows. The planes must hold whole tiles.
    """
    overlap = len(matrix) // 2
    for plane in planes:
        for view in (plane, plane.T):
            length, breadth = view.shape
            # Each of these slabs is a tile long, and starts `overlap` pixels before a border.
            slabs = view[tile - overlap : length - overlap].reshape(-1, tile, breadth)
            for start in range(0, breadth, _LAPPED_AT_ONCE):
                borders = slabs[:, : 2 * overlap, start : start + _LAPPED_AT_ONCE]
                borders[:] = matrix @ np.ascontiguousarray(borders)


def cut_tiles(planes: np.ndarray, tile: int) -> np.ndarray:
    """Return (planes, rows, columns), which must hold whole tiles, as (tiles, planes, pixels)."""
    plane_count, rows, _ = planes.shape
    tiles = planes.reshape(plane_count, rows // tile, tile, -1, tile).transpose(1, 3, 0, 2, 4)
    return tiles.reshape(-1, plane_count, tile * tile)


def place_tiles(planes: np.ndarray, numbers: np.ndarray, pixels: np.ndarray, tile: int) -> None:
    """Write (tiles, planes, pixels) into the tiles of `planes` that have these numbers."""
    plane_count, rows, columns = planes.shape
    tile_rows, tile_columns = np.divmod(numbers, columns // tile)
    view = planes.reshape(plane_count, rows // tile, tile, -1, tile)
    view[:, tile_rows, :, tile_columns] = pixels.reshape(-1, plane_count, tile, tile)


def neighbour_differences(means: np.ndarray) -> np.ndarray:
    """Return the means of the eight tiles around each tile, less the mean of the tile itself.

    `means` is (planes, rows, columns) of tiles, and repeats at its edges. The result is
    (tiles, planes, 8) in float32, with the neighbours row by row.
    """
    plane_count, rows, columns = means.shape
    padded = np.pad(means, ((0, 0), (1, 1), (1, 1)), "edge")
    differences = [
        padded[:, top : top + rows, left : left + columns] - means
        for top, left in np.ndindex(3, 3)
        if (top, left) != (1, 1)
    ]
    return np.array(differences, np.float32).reshape(NEIGHBOURS, plane_count, -1).T


@cache
def turn_permutations(side: int) -> np.ndarray:
    """Return (turns, side * side): the pixel that each pixel of a turned square comes from.

    Bit 0 of a turn reverses the columns, bit 1 reverses the rows, and bit 2 then transposes.
    """
    permutations = []
    for turn in range(TURNS):
        square = np.arange(side * side).reshape(side, side)
        if turn & 1:
            square = square[:, ::-1]
        if turn & 2:
            square = square[::-1]
        if turn & 4:
            square = square.T
        permutations.append(square.ravel())
    return np.array(permutations)


@cache
def neighbour_permutations() -> np.ndarray:
    """Return (turns, 8): the neighbour that each neighbour of a turned tile comes from."""
    around = np.delete(turn_permutations(3), _CENTRE_OF_3X3, axis=1)
    # Without the centre, the places after it are numbered one lower.
    return np.where(around > _CENTRE_OF_3X3, around - 1, around)


def turn_neighbours(differences: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """Return (tiles, planes, 8) values of neighbours, reordered by each tile's turn."""
    return np.take_along_axis(differences, neighbour_permutations()[turns, None], 2)


@cache
def _tilt_rotations() -> np.ndarray:
    """Return (tilts, tilts, 3, 3): the rotation of the colour axes for each pair of tilts.

    With the slopes `u` and `v`, it is the smallest rotation that takes (1, u, v) to the first axis.
    """
    u, v = np.meshgrid(SLOPES, SLOPES, indexing="ij")
    cosine = 1 / np.sqrt(1 + u * u + v * v)
    bend = cosine * cosine / (1 + cosine)
    rows = (
        [cosine, u * cosine, v * cosine],
        [-u * cosine, 1 - u * u * bend, -u * v * bend],
        [-v * cosine, -u * v * bend, 1 - v * v * bend],
    )
    return np.array(rows, np.float32).transpose(2, 3, 0, 1)


def tilt_colours(values: np.ndarray, tilts: np.ndarray, *, inverse: bool = False) -> np.ndarray:
    """Return (tiles, planes, any) rotated from luma and chroma into each tile's tilted axes.

    `tilts` is (2, tiles). With `inverse` the values are rotated back. A grey picture has no tilt,
    so an array with one plane is returned itself.
    """
    if values.shape[1] == 1:
        return values
    rotations = _tilt_rotations()[tilts[0], tilts[1]]
    if inverse:
        rotations = rotations.swapaxes(1, 2)
    return np.matmul(rotations, values)
