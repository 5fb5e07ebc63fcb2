"""Samples through a general compressor, in *byte planes*: all their lowest bytes, then the next.

Bytes of one significance are alike, so they compress better together. Blosc and HDF5 call this
shuffling. It serves the Zstandard method, and the short lists of values that a mapping stores.
"""

import numpy as np

from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.errors import damaged

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"  # Every frame starts with it, so it is not stored.


def little_endian(samples: np.ndarray) -> np.ndarray:
    """Return the samples as a contiguous little-endian array, which is how files hold them."""
    return np.ascontiguousarray(samples, samples.dtype.newbyteorder("<"))


def _to_planes(samples: np.ndarray) -> bytes:
    """Return the samples' byte planes, the lowest first."""
    return little_endian(samples).reshape(-1, 1).view(np.uint8).T.tobytes()


def _from_planes(data: bytes | bytearray, count: int, dtype: np.dtype) -> np.ndarray:
    """Return `count` samples from their byte planes, as a flat array."""
    if len(data) != count * dtype.itemsize:
        raise damaged("its samples do not fit the picture")
    bytes_by_sample = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, count).T.copy()
    return bytes_by_sample.view(dtype.newbyteorder("<"))[:, 0].astype(dtype, copy=False)


def pack_zstd(samples: np.ndarray, level: int) -> bytes:
    """Return the samples' byte planes, compressed by Zstandard at this level."""
    import imagecodecs

    frame = imagecodecs.zstd_encode(_to_planes(samples), level=level)
    return bytes(frame)[len(_ZSTD_MAGIC) :]


def unpack_zstd(data: bytes, count: int, dtype: np.dtype) -> np.ndarray:
    """Return the `count` samples that `pack_zstd` made into `data`, as a flat array."""
    import imagecodecs

    try:
        planes = imagecodecs.zstd_decode(_ZSTD_MAGIC + data, out=count * dtype.itemsize)
    except (RuntimeError, ValueError) as error:
        raise damaged("its samples cannot be unpacked") from error
    return _from_planes(planes, count, dtype)


def pack_list(values: np.ndarray) -> bytes:
    """Return a flat array as its length, and then its byte planes under Deflate."""
    return varint(len(values)) + framed(deflate(_to_planes(values)))


def read_list(cursor: Cursor, dtype: np.dtype, most: int) -> np.ndarray:
    """Read what `pack_list` wrote at the cursor. It must have from 1 to `most` values."""
    count = cursor.varint()
    if not 0 < count <= most:
        raise damaged("a list of its values is impossible")
    planes = inflate(cursor.framed(), count * dtype.itemsize, "values")
    return _from_planes(planes, count, dtype)
