"""A plain matrix product on the calling thread. numpy's would start threads of its own."""

import numpy as np

from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, padded
from bayesinr.kernels.tile import ROW_MULTIPLE, multiply


@vector_kernel
def _product(left: Array, right: Array, sums: Array) -> None:
    multiply(left, right, sums, left.shape[0], left.shape[1], right.shape[1])


def _widened(matrix: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if matrix.shape == shape:
        return np.ascontiguousarray(matrix, np.float32)
    wider = np.zeros(shape, np.float32)
    wider[: len(matrix), : matrix.shape[1]] = matrix
    return wider


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """`left @ right` in float32, where `right` is one matrix."""
    flat, (inner, columns) = left.reshape(-1, left.shape[-1]), right.shape
    sums = np.empty((padded(len(flat), ROW_MULTIPLE), padded(columns, LANES)), np.float32)
    _product(_widened(flat, (len(sums), inner)), _widened(right, (inner, sums.shape[1])), sums)
    return sums[: len(flat), :columns].reshape(*left.shape[:-1], columns)
