"""Samples byte by byte, through a general compressor: all their lowest bytes, then the next."""

import numpy as np

from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, framed, varint
from bayesinr.errors import damaged

_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


def little(samples: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(samples, samples.dtype.newbyteorder("<"))


def _shuffled(samples: np.ndarray) -> bytes:
    return little(samples).reshape(-1, 1).view(np.uint8).T.tobytes()


def _unshuffled(data: bytes | bytearray, count: int, dtype: np.dtype) -> np.ndarray:
    if len(data) != count * dtype.itemsize:
        raise damaged("its samples do not fit the picture")
    rows = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, count).T.copy()
    return rows.view(dtype.newbyteorder("<"))[:, 0].astype(dtype, copy=False)


def as_zstd(samples: np.ndarray, level: int) -> bytes:
    import imagecodecs

    return bytes(imagecodecs.zstd_encode(_shuffled(samples), level=level))[len(_ZSTD_MAGIC) :]


def from_zstd(data: bytes, count: int, dtype: np.dtype) -> np.ndarray:
    import imagecodecs

    try:
        content = imagecodecs.zstd_decode(_ZSTD_MAGIC + data, out=count * dtype.itemsize)
    except (RuntimeError, ValueError) as error:
        raise damaged("its samples cannot be unpacked") from error
    return _unshuffled(content, count, dtype)


def listed(values: np.ndarray) -> bytes:
    return varint(len(values)) + framed(deflate(_shuffled(values)))


def take_list(cursor: Cursor, dtype: np.dtype, most: int) -> np.ndarray:
    if not 0 < (count := cursor.varint()) <= most:
        raise damaged("a list of its values is impossible")
    return _unshuffled(inflate(cursor.framed(), count * dtype.itemsize, "values"), count, dtype)
