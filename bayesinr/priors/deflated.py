"""Deflating the large tensors in a prior's file, but for those of float32, which gain little.

A tensor `X` is then held as the bytes `X.deflated`. They are raw Deflate of its *byte planes*: the
lowest byte of each of its values, then the next byte of each, and so on.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.errors import FormatError, PriorError

_SUFFIX = ".deflated"
_LEAST_BYTES = 2**15  # A smaller tensor is held as it is.


def deflated(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the tensors as a prior's file holds them, by the names that they have there."""
    held = {}
    for name, tensor in tensors.items():
        if tensor.dtype == np.float32 or tensor.nbytes < _LEAST_BYTES:
            held[name] = np.ascontiguousarray(tensor)
        else:
            planes = tensor.ravel().view(np.uint8).reshape(tensor.size, -1).T
            held[name + _SUFFIX] = np.frombuffer(deflate(planes.tobytes()), np.uint8)
    return held


def inflated(held: Mapping[str, np.ndarray], expected: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Return the tensors of a prior's file as they were before `deflated`.

    `expected` has the `shape` and `dtype` of each by its name, which bound what it may inflate to.
    """
    tensors = dict(held)
    for name, description in expected.items():
        if name not in held and name + _SUFFIX in held:
            stream = tensors.pop(name + _SUFFIX).tobytes()
            tensors[name] = _inflated_tensor(name, stream, description.shape, description.dtype)
    return tensors


def _inflated_tensor(name: str, stream: bytes, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return the tensor whose byte planes a Deflate stream holds. `name` is for an error."""
    value_bytes = np.dtype(dtype).itemsize
    try:
        data = inflate(stream, value_bytes * math.prod(shape), name)
    except FormatError as error:
        raise PriorError(f"the tensor {name!r} cannot be inflated") from error
    planes = np.frombuffer(data, np.uint8).reshape(value_bytes, -1)
    return np.ascontiguousarray(planes.T).view(dtype).reshape(shape)
