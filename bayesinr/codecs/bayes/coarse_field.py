"""The coarse field: the transform and the prior with which a `bayes` file codes its tiles' means.

The means form a small picture, which is *depth* 0 of a pyramid. A depth is cut into *blocks* of 8x8
means, smaller at the far edges, and each block is transformed by the DCT. A block's first
coefficient gives its mean, and those means are the next depth. Its other coefficients are *weights*
that the file codes. The pyramid ends at a single mean for each plane, its *average*.

Every mean is scaled by the root of the pixels that it stands for, so that an error in a weight is
about as large an error in the picture. A weight's prior is given by its *log variance*, the KL that
it expects in sixteenths of a bit. That falls with its frequency, and rises with the *scale* that
the side information gives its block.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

_BLOCK = 8
# These are all part of the format.
LOG_VARIANCE_PER_SCALE = 8  # One step of the scale doubles the variance.
_LOG_VARIANCE_PER_AREA_OCTAVE = 8  # So does a doubling of the pixels that a mean stands for.
_LOG_VARIANCE_OFFSET = -16
_FALL_PER_OCTAVE = 9  # The log variance falls by this much when the squared frequency doubles.
_AVERAGE_SCALES = (25, 21, 21)  # By plane. The side information has no scale for an average.


@cache
def dct_matrix(length: int) -> np.ndarray:
    """Return the orthonormal DCT-II of this length, with one row for each frequency."""
    rows = np.cos(np.pi / length * np.outer(range(length), np.arange(length) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _block_dct_along_rows(values: np.ndarray, *, inverse: bool) -> np.ndarray:
    """Return the DCT, or its inverse, of each run of 8 along the last axis, and of the rest."""
    length = values.shape[-1]
    whole_length = length // _BLOCK * _BLOCK
    subscripts = "bf,fp->bp" if inverse else "bp,fp->bf"  # A block, a frequency and a place.
    transformed = np.empty(values.shape)
    for start, stop in ((0, whole_length), (whole_length, length)):
        if start < stop:
            run_length = min(stop - start, _BLOCK)
            part = values[..., start:stop]
            runs = np.einsum(subscripts, part.reshape(-1, run_length), dct_matrix(run_length))
            transformed[..., start:stop] = runs.reshape(part.shape)
    return transformed


def _block_dct(values: np.ndarray, *, inverse: bool) -> np.ndarray:
    """Return the 2-D DCT, or its inverse, of every block of (planes, rows, columns)."""
    transposed = _block_dct_along_rows(values, inverse=inverse).swapaxes(1, 2)
    return _block_dct_along_rows(transposed, inverse=inverse).swapaxes(1, 2)


def _block_lengths(length: int) -> np.ndarray:
    """Return, for each place along an axis of this length, the length of the block that has it."""
    block_starts = np.arange(length) // _BLOCK * _BLOCK
    return np.minimum(_BLOCK, length - block_starts)


def _frequencies(length: int) -> np.ndarray:
    """Return the frequency of the coefficient at each place along an axis, as in a block of 8."""
    return np.arange(length) % _BLOCK * _BLOCK // _block_lengths(length)


class Depth(NamedTuple):
    """The size of one grid of means in the pyramid."""

    rows: int
    columns: int
    pixels_per_mean: int

    @property
    def blocks(self) -> tuple[int, int]:
        """Return the number of rows and of columns of blocks."""
        return -(-self.rows // _BLOCK), -(-self.columns // _BLOCK)

    @property
    def mean_gains(self) -> np.ndarray:
        """Return, in the shape of `blocks`, each block's first coefficient over its mean."""
        areas = np.outer(_block_lengths(self.rows), _block_lengths(self.columns))
        return np.sqrt(self.pixels_per_mean * areas[::_BLOCK, ::_BLOCK])

    @property
    def is_weight(self) -> np.ndarray:
        """Return a (rows, columns) mask of all the coefficients but the first of each block."""
        return np.add.outer(np.arange(self.rows) % _BLOCK, np.arange(self.columns) % _BLOCK) > 0

    @property
    def block_of_weight(self) -> np.ndarray:
        """Return the number of each weight's block. Weights and blocks both count row by row."""
        rows, columns = np.nonzero(self.is_weight)
        return rows // _BLOCK * self.blocks[1] + columns // _BLOCK

    def base_log_variance(self, noise_index: int) -> int:
        """Return the log variance of a weight at scale 0, before its fall with frequency."""
        area_octaves = self.pixels_per_mean.bit_length() - 1
        return _LOG_VARIANCE_OFFSET + _LOG_VARIANCE_PER_AREA_OCTAVE * area_octaves - noise_index

    def log_variances_at_scale_zero(self, noise_index: int) -> np.ndarray:
        """Return the log variance that each weight of a plane has if its block's scale is 0."""
        squares = np.add.outer(_frequencies(self.rows) ** 2, _frequencies(self.columns) ** 2)
        falls = np.rint(_FALL_PER_OCTAVE * np.log2(squares[self.is_weight])).astype(int)
        return self.base_log_variance(noise_index) - falls


class CoarseField:
    """The pyramid over one picture's tiles, which turns their means into weights and back.

    The weights are one flat array of `size` values: those of each depth, plane by plane, and then
    each plane's average.
    """

    def __init__(self, grid: tuple[int, int], tile: int, planes: int) -> None:
        """Lay out the pyramid for `planes` planes of (rows, columns) tiles, `tile` pixels wide."""
        self.planes = planes
        self.size = planes * math.prod(grid)
        self.depths: list[Depth] = []
        depth = Depth(*grid, pixels_per_mean=tile * tile)
        while (depth.rows, depth.columns) != (1, 1):
            self.depths.append(depth)
            block_area = min(depth.rows, _BLOCK) * min(depth.columns, _BLOCK)
            depth = Depth(*depth.blocks, pixels_per_mean=depth.pixels_per_mean * block_area)
        self._top = depth  # The 1x1 grid that holds the average.

    def analyse(self, means: np.ndarray) -> np.ndarray:
        """Return the weights that give exactly these (planes, rows, columns) means of tiles."""
        weights = []
        for depth in self.depths:
            coefficients = _block_dct(means * math.sqrt(depth.pixels_per_mean), inverse=False)
            weights.append(coefficients[:, depth.is_weight].ravel())
            means = coefficients[:, ::_BLOCK, ::_BLOCK] / depth.mean_gains
        weights.append(means.ravel() * math.sqrt(self._top.pixels_per_mean))
        return np.concatenate(weights)

    def split(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return a (planes, weights) view for each depth, and then one for the averages."""
        counts = [self.planes * depth.is_weight.sum() for depth in self.depths]
        parts = np.split(weights, np.cumsum(counts, dtype=int))
        return [part.reshape(self.planes, -1) for part in parts]

    def synthesise(self, weights: np.ndarray) -> np.ndarray:
        """Return the (planes, rows, columns) means of the tiles. This inverts `analyse`."""
        *weights_by_depth, averages = self.split(weights)
        means = averages[..., None] / math.sqrt(self._top.pixels_per_mean)
        for depth, depth_weights in zip(self.depths[::-1], weights_by_depth[::-1], strict=True):
            coefficients = np.empty((self.planes, depth.rows, depth.columns))
            coefficients[:, depth.is_weight] = depth_weights
            coefficients[:, ::_BLOCK, ::_BLOCK] = means * depth.mean_gains
            means = _block_dct(coefficients, inverse=True) / math.sqrt(depth.pixels_per_mean)
        return means

    def log_variances(self, scales: list[np.ndarray], noise_index: int) -> np.ndarray:
        """Return every weight's log variance, given (planes, blocks) scales for each depth."""
        parts = []
        for depth, block_scales in zip(self.depths, scales, strict=True):
            rises = LOG_VARIANCE_PER_SCALE * block_scales[:, depth.block_of_weight]
            parts.append((depth.log_variances_at_scale_zero(noise_index) + rises).ravel())
        average_rises = LOG_VARIANCE_PER_SCALE * np.array(_AVERAGE_SCALES[: self.planes])
        parts.append(self._top.base_log_variance(noise_index) + average_rises)
        return np.concatenate(parts)
