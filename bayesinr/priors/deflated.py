"""A prior's large tensors of any type but float32. Its file holds them deflated, in byte planes."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.errors import FormatError, PriorError

_SUFFIX = ".deflated"
_LEAST_BYTES = 2**15


def deflated(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    held = {}
    for name, tensor in tensors.items():
        if tensor.dtype == np.float32 or tensor.nbytes < _LEAST_BYTES:
            held[name] = np.ascontiguousarray(tensor)
        else:
            planes = tensor.ravel().view(np.uint8).reshape(tensor.size, -1).T
            held[name + _SUFFIX] = np.frombuffer(deflate(planes.tobytes()), np.uint8)
    return held


def inflated(held: Mapping[str, np.ndarray], expected: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """`expected` has each tensor's `Expected`, which bounds what it may inflate to."""
    tensors = dict(held)
    for name, (shape, _, _, dtype) in expected.items():
        if name not in held and name + _SUFFIX in held:
            width = np.dtype(dtype).itemsize
            try:
                data = inflate(
                    tensors.pop(name + _SUFFIX).tobytes(), width * math.prod(shape), name
                )
            except FormatError as error:
                raise PriorError(f"the tensor {name!r} cannot be inflated") from error
            planes = np.frombuffer(data, np.uint8).reshape(width, -1)
            tensors[name] = np.ascontiguousarray(planes.T).view(dtype).reshape(shape)
    return tensors
