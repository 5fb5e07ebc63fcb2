"""Restoring a JPEG that a release before 4.0 kept as a JPEG XL file. Nothing new is kept so."""

from bayesinr.errors import damaged
from bayesinr.io.formats.boxes import inside
from bayesinr.io.limits import Limits, Memory

_DECODING_BYTES = 24  # The memory that libjxl takes for each pixel.
_CODESTREAM_START = b"\xff\x0a"
_PART_NUMBER_BYTES = 4  # A codestream may be cut into boxes `jxlp`, which start with these.
_MOST_SIZE_HEADER_BYTES = 10
_SIDE_BITS = (9, 13, 18, 30)  # By the two bits before a side.
# The ratios of width to height that a size header can name, from 1. With 0, it gives the width.
_ASPECTS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_DAMAGED = "its JPEG cannot be put together"


def restore_from_jpeg_xl(jpeg_xl: bytes, max_pixels: int) -> bytes:
    """Return the JPEG. Its size is checked first, so that libjxl is given no bomb."""
    import imagecodecs

    Limits(max_pixels, Memory(_DECODING_BYTES)).check(*size_of_jpeg_xl(jpeg_xl))
    try:
        return bytes(imagecodecs.jpegxl_decode_jpeg(jpeg_xl, numthreads=1))
    except (RuntimeError, ValueError) as error:
        raise damaged(_DAMAGED) from error


class _BitReader:
    """Reads JPEG XL's fields, which start at the lowest bit of the first byte."""

    def __init__(self, data: bytes) -> None:
        """Start at the first bit of `data`."""
        self._bits = int.from_bytes(data, "little")

    def take(self, count: int) -> int:
        """Return the number in the next `count` bits."""
        self._bits, number = divmod(self._bits, 1 << count)
        return number

    def side(self, is_small: bool) -> int:
        """Return the next height or width. A small picture's sides are multiples of 8."""
        if is_small:
            return 8 * (1 + self.take(5))
        return 1 + self.take(_SIDE_BITS[self.take(2)])


def size_of_jpeg_xl(data: bytes) -> tuple[int, int]:
    """Return the width and the height in a JPEG XL file's size header."""
    codestream = inside(data, b"jxlc") or inside(data, b"jxlp")[_PART_NUMBER_BYTES:]
    if not codestream.startswith(_CODESTREAM_START):
        raise damaged(_DAMAGED)
    start = len(_CODESTREAM_START)
    bits = _BitReader(codestream[start : start + _MOST_SIZE_HEADER_BYTES])
    is_small = bool(bits.take(1))
    height = bits.side(is_small)
    aspect = bits.take(3)
    if not aspect:
        return bits.side(is_small), height
    across, down = _ASPECTS[aspect - 1]
    return height * across // down, height
