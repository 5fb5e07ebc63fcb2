"""A numcodecs codec, which is what Zarr v2 takes as a compressor. It is found by its entry point.

A compressor is told less than a Zarr v3 codec is:

- It gets a buffer, and must give back the same memory. Zarr reads that in the array's own order,
  type and byte order.
- Filters may have run before it. Those that leave differences, shuffled bytes or a checksum, where
  a small error would become a large one, also flatten the chunk. So a flat buffer is never bounded.
- It is not told the array's fill value, which is therefore one of its settings.

This module does not import zarr, so it serves zarr-python 2 as well as 3.
"""

import math
from numbers import Real
from typing import Any

import numpy as np
from numcodecs.abc import Codec
from numcodecs.compat import ensure_bytes, ensure_ndarray, ndarray_copy

from bayesinr.chunks import CODEC_NAME, ChunkCoder
from bayesinr.errors import ConfigError
from bayesinr.image.form import DTYPES


class BayesinrCompressor(Codec):
    """Compresses a Zarr v2 array's chunks without loss, or within a bound.

    Its keywords are those of the Zarr v3 codec, and the array's `fill_value`. A bound moves no
    sample to or from that value.
    """

    codec_id = CODEC_NAME

    def __init__(self, *, fill_value: float | None = 0, **settings: Any) -> None:
        """Check the settings, and raise a `ConfigError` if one is wrong."""
        self._coder = ChunkCoder.of(settings)
        self._fill_value = _plain_fill_value(fill_value)

    def __repr__(self) -> str:
        """Return the settings, without all the bytes of a prior."""
        return f"{type(self).__name__}({self._coder!r}, fill_value={self._fill_value})"

    def get_config(self) -> dict[str, Any]:
        """Return the codec's entry in an array's metadata."""
        config = {"id": self.codec_id, **self._coder.settings}
        if self._fill_value != 0:
            config["fill_value"] = self._fill_value
        return config

    def encode(self, buf: Any) -> bytes:
        """Return the compressed file of an array, or of any other buffer."""
        chunk = _in_memory_order(ensure_ndarray(buf))
        if not DTYPES.fullmatch(chunk.dtype.str):
            chunk = _as_integers(chunk)
        elif chunk.ndim > 1:
            return self._coder.compress(chunk, self._fill_value)
        return self._coder.without_bound.compress(chunk, None)

    def decode(self, buf: Any, out: Any = None) -> Any:
        """Return an array with the memory that was encoded, or else copy that memory to `out`."""
        return ndarray_copy(self._coder.decompress(ensure_bytes(buf)), out)


def _plain_fill_value(fill_value: Any) -> float | None:
    """Return a fill value as JSON can hold it. NaN and infinities, which never move, are `None`."""
    if fill_value is None:
        return None
    if not isinstance(fill_value, Real):
        raise ConfigError(f"fill_value must be a number, not {fill_value!r}")
    return np.asarray(fill_value).item() if math.isfinite(fill_value) else None


def _in_memory_order(chunk: np.ndarray) -> np.ndarray:
    """Return an array in C order. One in Fortran order keeps its memory, with its axes reversed."""
    if np.isfortran(chunk):
        return chunk.T
    return np.asarray(chunk, order="C")


def _as_integers(chunk: np.ndarray) -> np.ndarray:
    """Return the memory of dates, complex numbers, text or records as a flat array of integers."""
    if chunk.dtype.hasobject:
        raise ConfigError("an array of objects needs a filter that turns them into bytes")
    is_time = chunk.dtype.kind in "mM"
    return chunk.reshape(-1).view(np.int64 if is_time else np.uint8)
