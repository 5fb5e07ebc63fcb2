"""A JPEG's quantised coefficients, as its parser and the `jpeg` codec hand them to each other."""

from typing import NamedTuple

import numpy as np


class Component(NamedTuple):
    """One colour component of one frame."""

    # It is int16 (block rows, block columns, 64) in zigzag order, and is padded to whole MCUs. The
    # DC is absolute, and not a difference from the block before.
    coefficients: np.ndarray
    table: np.ndarray  # The quantisation table, as uint16 (64,) in zigzag order.
    sampling: tuple[int, int]  # The vertical and the horizontal sampling factor.
