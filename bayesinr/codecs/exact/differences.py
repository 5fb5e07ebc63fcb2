"""The Deflate methods, which store (rows, columns, channels) as differences between neighbours.

They suit tiny arrays and regular patterns. `axes` has bit 0 set if each sample has had the one
above it taken away, and bit 1 for the one to its left. Differences are of the samples' bits, as
unsigned integers, so they wrap and are exact for any type.
"""

import numpy as np

from bayesinr.bitstream.deflate import inflate
from bayesinr.codecs.exact.byte_planes import little_endian
from bayesinr.codecs.exact.floats import bits_of
from bayesinr.errors import damaged


def differenced(samples: np.ndarray, axes: int) -> bytes:
    """Return the samples' differences along `axes`, as the bytes for Deflate to compress."""
    differences = bits_of(samples)
    for axis in (0, 1):
        if axes & (1 << axis):
            differences = np.diff(differences, axis=axis, prepend=differences.dtype.type(0))
    return little_endian(differences).tobytes()


def unpack_deflate(data: bytes, axes: int, like: np.ndarray, name: str) -> np.ndarray:
    """Return samples with the shape and type of `like`, from their deflated differences.

    `name` says in an error what the samples are.
    """
    content = inflate(data, like.nbytes, name)
    if len(content) != like.nbytes:
        raise damaged(f"its {name} does not fit the picture")
    sums = np.frombuffer(content, f"<u{like.itemsize}").astype(f"u{like.itemsize}")
    sums = sums.reshape(like.shape)
    for axis in (0, 1):
        if axes & (1 << axis):
            sums = sums.cumsum(axis, dtype=sums.dtype)
    return sums.view(like.dtype)
