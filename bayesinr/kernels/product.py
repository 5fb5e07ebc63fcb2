"""A matrix product of numpy arrays on the calling thread. numpy's would start threads."""

import numpy as np

from bayesinr.kernels.jit import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, padded
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right` in float32. `left` is (..., inner), and `right` (inner, columns)."""
    left_rows = left.reshape(-1, left.shape[-1])
    inner, columns = right.shape
    padded_rows = padded(len(left_rows), ROW_MULTIPLE)
    padded_columns = padded(columns, LANES)
    sums = np.empty((padded_rows, padded_columns), np.float32)
    _product(
        _zero_padded(left_rows, (padded_rows, inner)),
        _zero_padded(right, (inner, padded_columns)),
        sums,
    )
    return sums[: len(left_rows), :columns].reshape(*left.shape[:-1], columns)


def _zero_padded(matrix: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Return a matrix as contiguous float32, with zeros added below and to the right to `shape`."""
    if matrix.shape == shape:
        return np.ascontiguousarray(matrix, np.float32)
    larger = np.zeros(shape, np.float32)
    larger[: len(matrix), : matrix.shape[1]] = matrix
    return larger


@vector_kernel
def _product(left: Array, right: Array, sums: Array) -> None:
    """Set `sums` to `left @ right`, for matrices that are padded as `multiply` needs."""
    multiply(left, right, sums, left.shape[0], left.shape[1], right.shape[1])
