"""The layout of the methods that predict each sample: by the network, or by a linear filter.

Both code *codes*, the small whole numbers that `values` turns samples of any type into. The bytes
are a header, the mapping from codes back to samples, and one range-coded stream.
"""

from collections.abc import Sequence

import numpy as np

from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.codecs.exact.layout import MOST_BITS, Stack
from bayesinr.codecs.exact.linear_filter import code_picture, code_slices, green_first
from bayesinr.codecs.exact.values import Codes, samples_of
from bayesinr.codecs.exact.wavefront import code_planes
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

_MOST_PERIOD = 16  # The header has four bits for it.

# The network's weights, or `None` for the linear filter.
Layers = Sequence[np.ndarray] | None


def stack_of(codes: np.ndarray, top: int, bound: int, period: int) -> Stack:
    """Return the description of (slices, rows, columns, channels) that a predictor takes."""
    return Stack(top, bound, period, is_colour=codes.shape[3] in (3, 4))


def pack_predicted(codes: Codes, period: int, layers: Layers) -> bytes:
    """Return the bytes for codes of (slices, rows, columns, channels), which are changed in place.

    Each `period` slices are the channels of one moment or depth.
    """
    if period > _MOST_PERIOD:
        period = 1
    coder = RangeCoder()
    _code(coder, codes.array, stack_of(codes.array, codes.top, codes.error, period), layers)
    header = varints(codes.top, codes.error * _MOST_PERIOD + period - 1)
    return header + framed(codes.mapping) + coder.written()


def unpack_predicted(data: bytes, like: np.ndarray, layers: Layers) -> np.ndarray:
    """Return samples with the shape and type of `like`, from what `pack_predicted` made."""
    cursor = Cursor(data)
    top = cursor.varint()
    error, period_less_one = divmod(cursor.varint(), _MOST_PERIOD)
    if not error <= top <= 2**MOST_BITS:
        raise damaged("its samples' range is impossible")
    mapping = cursor.framed()
    codes = np.zeros(like.shape, np.int32)
    coder = RangeCoder(cursor.rest())
    _code(coder, codes, stack_of(codes, top, error, period_less_one + 1), layers)
    coder.expect_end()
    return samples_of(codes, mapping, like.dtype)


def _code(coder: RangeCoder, codes: np.ndarray, stack: Stack, layers: Layers) -> None:
    """Write the codes or read into them, by the network if it has layers, or else the filter."""
    if layers is None:
        code_slices(coder, codes, stack)
    else:
        code_planes(coder, codes, stack, layers)


def unpack_version_2(data: bytes, like: np.ndarray, name: str) -> np.ndarray:
    """Return samples like `like`, from the linear filter as version 2 of the format stored it.

    That held one (rows, columns, 1 to 4 channels) of 8 or 16 bits. Its only mapping was a bit for
    each possible value, which says whether it occurs. `name` says in an error what the samples are.
    """
    if like.dtype not in (np.uint8, np.uint16) or like.shape[2] > 4:
        raise damaged(f"its {name} is impossible")
    cursor = Cursor(data)
    bound = cursor.varint()
    table = cursor.take(cursor.varint())
    values = np.arange(np.iinfo(like.dtype).max + 1, dtype=like.dtype)
    if table:
        occurs = np.unpackbits(np.frombuffer(inflate(table, len(values) // 8, name), np.uint8))
        values = values[np.flatnonzero(occurs)]
    if bound >= 2**16 or not len(values):
        raise damaged(f"its {name} is impossible")
    codes = np.zeros(like.shape, np.int32)
    coder = RangeCoder(cursor.rest())
    code_picture(coder, codes, len(values) - 1, bound)
    coder.expect_end()
    return values[codes].take(green_first(like.shape[2]), 2)
