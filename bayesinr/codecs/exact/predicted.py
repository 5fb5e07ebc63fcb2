"""The methods that predict each sample's code: by the network, or by a linear filter."""

from collections.abc import Sequence

import numpy as np

from bayesinr.bitstream.coding import Bound
from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.codecs.exact.layout import MOST_BITS, Stack
from bayesinr.codecs.exact.learned import code_planes
from bayesinr.codecs.exact.predictor import code_samples, code_slices, green_first
from bayesinr.codecs.exact.values import codes_of, samples_of
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.errors import damaged

MOST_PERIOD = 16

Layers = Sequence[np.ndarray] | None  # Without the network's, the linear filter predicts.


def stack_of(samples: np.ndarray, top: int, error: int, period: int) -> Stack:
    return Stack(top, error, period, is_colour=samples.shape[3] in (3, 4))


def _code(coder: RangeCoder, codes: np.ndarray, stack: Stack, layers: Layers) -> None:
    if layers is None:
        code_slices(coder, codes, stack)
    else:
        code_planes(coder, codes, stack, layers)


def as_predicted(samples: np.ndarray, bound: Bound, period: int, layers: Layers) -> bytes:
    """Of (slices, rows, columns, channels)."""
    codes, top, error, content = codes_of(samples, bound)
    period = period if period <= MOST_PERIOD else 1
    _code(coder := RangeCoder(), codes, stack_of(codes, top, error, period), layers)
    return varints(top, error * MOST_PERIOD + period - 1) + framed(content) + coder.written()


def from_predicted(data: bytes, like: np.ndarray, layers: Layers) -> np.ndarray:
    top, (error, period) = (cursor := Cursor(data)).varint(), divmod(cursor.varint(), MOST_PERIOD)
    if not error <= top <= 2**MOST_BITS:
        raise damaged("its samples' range is impossible")
    content, codes = cursor.framed(), np.zeros(like.shape, np.int32)
    _code(
        coder := RangeCoder(cursor.rest()), codes, stack_of(codes, top, error, period + 1), layers
    )
    coder.expect_end()
    return samples_of(codes, content, like.dtype)


def from_version_2(data: bytes, like: np.ndarray, name: str) -> np.ndarray:
    """The linear filter on (rows, columns, 1 to 4 channels) of 8 or 16 bits, with no mapping."""
    if like.dtype not in (np.uint8, np.uint16) or like.shape[2] > 4:
        raise damaged(f"its {name} is impossible")
    cursor, values = Cursor(data), np.arange(np.iinfo(like.dtype).max + 1, dtype=like.dtype)
    bound, listed = cursor.varint(), cursor.take(cursor.varint())
    if listed:
        present = np.frombuffer(inflate(listed, len(values) // 8, name), np.uint8)
        values = values[np.flatnonzero(np.unpackbits(present))]
    if bound >= 2**16 or not len(values):
        raise damaged(f"its {name} is impossible")
    codes = np.zeros(like.shape, np.int32)
    code_samples(coder := RangeCoder(cursor.rest()), [codes], len(values) - 1, bound)
    coder.expect_end()
    return values[codes].take(green_first(like.shape[2]), 2)
