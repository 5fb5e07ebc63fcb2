"""The layout of the methods that predict each sample: by the network, in lanes, or by a filter.

All code *codes*, the small whole numbers that `values` turns samples of any type into. The bytes
are a header, the mapping from codes back to samples, and then the method's own stream.
"""

from collections.abc import Callable

import numpy as np

from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.codecs.exact.layout import MOST_BITS, Stack
from bayesinr.codecs.exact.values import Codes, samples_of
from bayesinr.errors import damaged

_MOST_PERIOD = 16  # The header has four bits for it.

# A method's own part. One returns the stream of some codes, and the other reads a stream into them.
WriteCodes = Callable[[np.ndarray, Stack], bytes]
ReadCodes = Callable[[bytes, np.ndarray, Stack], None]


def stack_of(codes: np.ndarray, top: int, bound: int, period: int) -> Stack:
    """Return the description of (slices, rows, columns, channels) that a predictor takes."""
    return Stack(top, bound, period, is_colour=codes.shape[3] in (3, 4))


def pack_predicted(codes: Codes, period: int, write: WriteCodes) -> bytes:
    """Return the bytes for codes of (slices, rows, columns, channels), which may be changed.

    Each `period` slices are the channels of one moment or depth.
    """
    if period > _MOST_PERIOD:
        period = 1
    stream = write(codes.array, stack_of(codes.array, codes.top, codes.error, period))
    header = varints(codes.top, codes.error * _MOST_PERIOD + period - 1)
    return header + framed(codes.mapping) + stream


def unpack_predicted(data: bytes, like: np.ndarray, read: ReadCodes) -> np.ndarray:
    """Return samples with the shape and type of `like`, from what `pack_predicted` made."""
    cursor = Cursor(data)
    top = cursor.varint()
    error, period_less_one = divmod(cursor.varint(), _MOST_PERIOD)
    if not error <= top <= 2**MOST_BITS:
        raise damaged("its samples' range is impossible")
    mapping = cursor.framed()
    codes = np.zeros(like.shape, np.int32)
    read(cursor.rest(), codes, stack_of(codes, top, error, period_less_one + 1))
    return samples_of(codes, mapping, like.dtype)
