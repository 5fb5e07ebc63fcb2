"""The tiles' means, as a field of their own: cosines in small blocks, and so on for their means."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

_BLOCK = 8
LOG_VARIANCE_PER_SCALE = 8
_LOG_VARIANCE_OF_SCALE_ZERO = -16
_AVERAGE_SCALES = (25, 21, 21)  # Of the whole picture's mean, by plane.
_FALL = 9  # Log variances, for each doubling of the squared frequency.


@cache
def cosines(length: int) -> np.ndarray:
    """The orthonormal DCT-II, a row a frequency."""
    rows = np.cos(np.pi / length * np.outer(range(length), np.arange(length) + 0.5))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _transformed(values: np.ndarray, back: bool) -> np.ndarray:
    for _ in range(2):
        out, (*_, length) = np.empty(values.shape), values.shape
        whole = length // _BLOCK * _BLOCK
        for part, side in ((slice(whole), _BLOCK), (slice(whole, None), length - whole)):
            if values[..., part].size:
                blocks = values[..., part].reshape(-1, side)
                done = np.einsum("bf,fp->bp" if back else "bp,fp->bf", blocks, cosines(side))
                out[..., part] = done.reshape(out[..., part].shape)
        values = out.swapaxes(1, 2)
    return values


class Depth(NamedTuple):
    rows: int
    columns: int
    pixels: int  # That each of its means stands for.

    @property
    def blocks(self) -> tuple[int, int]:
        return -(-self.rows // _BLOCK), -(-self.columns // _BLOCK)

    def _lengths(self) -> list[np.ndarray]:
        """Of the block that each row, and each column, is in."""
        return [np.minimum(_BLOCK, n - np.arange(n) // _BLOCK * _BLOCK) for n in self[:2]]

    @property
    def mean_gains(self) -> np.ndarray:
        """From each block's mean to its first coefficient."""
        return np.sqrt(self.pixels * np.outer(*self._lengths())[::_BLOCK, ::_BLOCK])

    @property
    def is_weight(self) -> np.ndarray:
        return np.add.outer(*(np.arange(n) % _BLOCK for n in self[:2])) > 0

    @property
    def block_of_weight(self) -> np.ndarray:
        rows, columns = np.nonzero(self.is_weight)
        return rows // _BLOCK * self.blocks[1] + columns // _BLOCK

    def log_variance_at_scale_zero(self, noise_index: int) -> int:
        return _LOG_VARIANCE_OF_SCALE_ZERO + 8 * (self.pixels.bit_length() - 1) - noise_index

    def first_log_variances(self, noise_index: int) -> np.ndarray:
        """Each weight's log variance where its block's scale is 0."""
        down, across = (np.arange(len(x)) % _BLOCK * _BLOCK // x for x in self._lengths())
        squares = np.add.outer(down**2, across**2)[self.is_weight]
        return self.log_variance_at_scale_zero(noise_index) - np.rint(
            _FALL * np.log2(squares)
        ).astype(int)


class Coarse:
    """Its weights are those of each depth, plane by plane, and then each plane's average."""

    def __init__(self, grid: tuple[int, int], tile: int, planes: int) -> None:
        self.planes, self.depths, depth = planes, [], Depth(*grid, tile * tile)
        while depth[:2] != (1, 1):
            self.depths.append(depth)
            area = min(depth.rows, _BLOCK) * min(depth.columns, _BLOCK)
            depth = Depth(*depth.blocks, depth.pixels * area)
        self.top, self.size = depth, planes * math.prod(grid)

    def analyse(self, means: np.ndarray) -> np.ndarray:
        weights = []
        for depth in self.depths:
            coefficients = _transformed(means * math.sqrt(depth.pixels), False)
            weights.append(coefficients[:, depth.is_weight].ravel())
            means = coefficients[:, ::_BLOCK, ::_BLOCK] / depth.mean_gains
        return np.concatenate([*weights, means.ravel() * math.sqrt(self.top.pixels)])

    def split(self, weights: np.ndarray) -> list[np.ndarray]:
        """By depth, and then the averages. Each is (planes, any)."""
        ends = np.cumsum([self.planes * x.is_weight.sum() for x in self.depths], dtype=int)
        return [part.reshape(self.planes, -1) for part in np.split(weights, ends)]

    def synthesise(self, weights: np.ndarray) -> np.ndarray:
        *parts, averages = self.split(weights)
        means = averages[..., None] / math.sqrt(self.top.pixels)
        for depth, part in zip(self.depths[::-1], parts[::-1], strict=True):
            coefficients = np.empty((self.planes, depth.rows, depth.columns))
            coefficients[:, depth.is_weight] = part
            coefficients[:, ::_BLOCK, ::_BLOCK] = means * depth.mean_gains
            means = _transformed(coefficients, True) / math.sqrt(depth.pixels)
        return means

    def log_variances(self, scales: list[np.ndarray], noise_index: int) -> np.ndarray:
        """`scales` has a (planes, blocks) for each depth."""
        parts = [
            (
                depth.first_log_variances(noise_index)
                + LOG_VARIANCE_PER_SCALE * own[:, depth.block_of_weight]
            ).ravel()
            for depth, own in zip(self.depths, scales, strict=True)
        ]
        averages = LOG_VARIANCE_PER_SCALE * np.array(_AVERAGE_SCALES[: self.planes])
        return np.concatenate([*parts, self.top.log_variance_at_scale_zero(noise_index) + averages])
