"""A JPEG's quantised coefficients, as its parser and the `jpeg` codec hand them to each other.

A frame's *unit* is its lowest slice that has whole rows of blocks in every component. A
*position* is a coefficient's place in a block's zigzag order, and its *frequency* is (vertical,
horizontal), each from 0 to 7.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

SIDE = 8
POSITIONS = SIDE * SIDE


def _zigzag_rank(frequency: tuple[int, int]) -> tuple[int, int]:
    """Return a key that sorts frequencies into zigzag order."""
    vertical, horizontal = frequency
    diagonal = vertical + horizontal
    return diagonal, vertical if diagonal % 2 else horizontal


FREQUENCIES = np.array(sorted(np.ndindex(SIDE, SIDE), key=_zigzag_rank))  # (POSITIONS, 2)
POSITION_OF = np.zeros((SIDE, SIDE), np.int64)
POSITION_OF[FREQUENCIES[:, 0], FREQUENCIES[:, 1]] = np.arange(POSITIONS)


class Component(NamedTuple):
    """One colour component of one frame."""

    # It is int16 (block rows, block columns, 64) in zigzag order, and is padded to whole MCUs. The
    # DC is absolute, and not a difference from the block before.
    coefficients: np.ndarray
    table: np.ndarray  # The quantisation table, as uint16 (64,) in zigzag order.
    sampling: tuple[int, int]  # The vertical and the horizontal sampling factor.


def unit_count(components: Sequence[Component]) -> int:
    """Return the height of a frame in units."""
    return math.gcd(*(len(component.coefficients) for component in components))


def block_count(components: Sequence[Component]) -> int:
    """Return the number of blocks in all the components."""
    return sum(math.prod(component.coefficients.shape[:2]) for component in components)


def cut_units(components: Sequence[Component], start: int, stop: int) -> list[Component]:
    """Return views of the components that have only the units from `start` up to `stop`."""
    units = unit_count(components)
    views = []
    for component in components:
        unit_rows = len(component.coefficients) // units
        rows = component.coefficients[start * unit_rows : stop * unit_rows]
        views.append(component._replace(coefficients=rows))
    return views
