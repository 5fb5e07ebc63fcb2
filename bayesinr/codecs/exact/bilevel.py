"""Range coding a picture of 0s and 1s, such as a mask, much as JBIG does.

Each pixel is coded in an adaptive context that sixteen of its coded neighbours name. Most of those
65,536 contexts are rare, so a new one starts from a coarse context that only the nearest six name.
"""

import numpy as np

from bayesinr.codecs.exact.contexts import COUNT, PROBABILITY, adapt, code_in_context, new_contexts
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.kernels.jit import kernel

# The neighbours, as (down, right). The first gives the context's highest bit.
_TAPS = np.array(
    [
        (0, -4),
        (0, -3),
        (-1, -3),
        (-1, 3),
        (-2, -2),
        (-2, 2),
        (-2, -1),
        (-2, 1),
        (-1, -2),
        (-1, 2),
        (-2, 0),
        (0, -2),
        (-1, -1),
        (-1, 1),
        (-1, 0),
        (0, -1),
    ]
)
_COARSE_MASK = (1 << 6) - 1  # It keeps the last six taps, which are the nearest.
_FINE, _COARSE = range(2)  # The two tables of contexts.
# The picture is padded with zeros as far as the taps reach.
_TOP_MARGIN = 2
_SIDE_MARGIN = 4
_MOST_COUNT = 2000  # A probability moves at least one part in this many towards each bit.
_PIXELS_AT_ONCE = 2**16  # A damaged stream is noticed after this many.


def code_bilevel(coder: RangeCoder, bits: np.ndarray) -> np.ndarray:
    """Write (rows, columns) of 0s and 1s, or read as many, and return them as uint8."""
    padded = np.pad(bits.astype(np.uint8), ((_TOP_MARGIN, 0), (_SIDE_MARGIN, _SIDE_MARGIN)))
    pitch = padded.shape[1]
    offsets = _TAPS @ (pitch, 1)
    contexts = new_contexts(2, 1 << len(_TAPS))
    stride = pitch * -(-_PIXELS_AT_ONCE // pitch)
    for start in range(_TOP_MARGIN * pitch, padded.size, stride):
        row_starts = (start, min(start + stride, padded.size), pitch)
        coder.reserve(stride)
        _code_rows(coder.registers, coder.data, padded.ravel(), row_starts, offsets, contexts)
        coder.check()
    return padded[_TOP_MARGIN:, _SIDE_MARGIN:-_SIDE_MARGIN]


@kernel
def _code_rows(
    registers: np.ndarray,
    data: np.ndarray,
    pixels: np.ndarray,
    row_starts: tuple[int, int, int],
    offsets: np.ndarray,
    contexts: np.ndarray,
) -> None:
    """Code some rows of the flattened, padded picture, in place.

    `row_starts` is the start, stop and step of a range, and `offsets` are the taps' in `pixels`.
    """
    start, stop, pitch = row_starts
    for row_start in range(start, stop, pitch):
        for place in range(row_start + _SIDE_MARGIN, row_start + pitch - _SIDE_MARGIN):
            pattern = 0
            for offset in offsets:
                # An unsigned index spares numba its test for a negative one.
                pattern = 2 * pattern + pixels[np.uint64(place + offset)]
            fine = contexts[_FINE, pattern]
            coarse = contexts[_COARSE, pattern & _COARSE_MASK]
            if not fine[COUNT]:
                fine[PROBABILITY] = coarse[PROBABILITY]
                fine[COUNT] = 1
            bit = code_in_context(registers, data, fine, pixels[place] > 0, _MOST_COUNT)
            pixels[place] = bit
            adapt(coarse, bit, _MOST_COUNT)
