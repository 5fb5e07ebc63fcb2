"""The method for (rows, columns, channels) whose pixels have only one or two values.

It stores the two pixels, and then a range-coded bit for each position. A picture of one colour has
no bits.
"""

import numpy as np

from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.exact.bilevel import code_bilevel
from bayesinr.codecs.exact.byte_planes import little_endian
from bayesinr.codecs.exact.floats import bits_of
from bayesinr.entropy.range_coder import RangeCoder

_GLANCE_PIXELS = 64  # So many of the middle row rule out most pictures at once.
_GRID_SIDE = 32


def pack_two_colours(samples: np.ndarray) -> bytes | None:
    """Return the samples by this method, or `None` if they have more than two colours."""
    pixels = bits_of(samples)  # NaNs and signed zeros are told apart by their bits.
    # A middle row's middle is the likeliest place to have more, and then a sparse grid is.
    rows, columns = pixels.shape[:2]
    middle = pixels[rows // 2, max(columns - _GLANCE_PIXELS, 0) // 2 :][:_GLANCE_PIXELS]
    grid = pixels[:: rows // _GRID_SIDE + 1, :: columns // _GRID_SIDE + 1]
    if any(len(set(glance[..., 0].ravel().tolist())) > 2 for glance in (middle, grid)):
        return None
    first_colour = pixels[0, 0]
    is_second = (pixels != first_colour).any(2)
    second_colour = pixels.reshape(-1, pixels.shape[2])[is_second.argmax()]
    if ((pixels != second_colour).any(2) & is_second).any():
        return None
    colours = little_endian(np.array([first_colour, second_colour])).tobytes()
    if not is_second.any():
        return colours
    coder = RangeCoder()
    code_bilevel(coder, is_second)
    return colours + coder.written()


def unpack_two_colours(data: bytes, like: np.ndarray) -> np.ndarray:
    """Return samples with the shape and type of `like`, from what `pack_two_colours` made."""
    cursor = Cursor(data)
    colours = np.frombuffer(cursor.take(2 * like[0, 0].nbytes), like.dtype.newbyteorder("<"))
    is_second = np.zeros(like.shape[:2], np.uint8)
    if stream := cursor.rest():
        coder = RangeCoder(stream)
        is_second = code_bilevel(coder, is_second)
        coder.expect_end()
    return colours.astype(like.dtype).reshape(2, -1)[is_second]
