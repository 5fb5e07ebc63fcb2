"""A PNG's scanlines: the bytes that its `IDAT` chunks hold once they are inflated.

Each row of pixels is one byte that names a filter, and then the row as that filter predicts it. An
interlaced file has seven passes, each a small picture of some of the rows and columns.
"""

import zlib
from collections.abc import Iterator

import numpy as np

from bayesinr.image.picture import row_slices
from bayesinr.io.bits import pack_rows, packed_bytes
from bayesinr.io.formats.png.chunks import CHANNELS, PALETTE, Header, chunk
from bayesinr.kernels.jit import kernel

# Each pass's first row and first column, and its steps down and across.
_ADAM7_PASSES = [
    (0, 0, 8, 8),
    (0, 4, 8, 8),
    (4, 0, 8, 4),
    (0, 2, 4, 4),
    (2, 0, 4, 2),
    (0, 1, 2, 2),
    (1, 0, 2, 1),
]
_ONE_PASS = [(0, 0, 1, 1)]
_NO_FILTER = 0
_PAETH = 4
_IDAT_BYTES = 2**20  # The most in one chunk.


def scanlines_of(samples: np.ndarray, header: Header, compact: bool) -> Iterator[bytes]:
    """Yield the scanlines of (height, width, channels), some rows at a time.

    With `compact`, intensities of whole bytes get the Paeth filter. Nothing else is filtered.
    """
    is_filtered = compact and header.depth >= 8 and header.colour_type != PALETTE
    for picture in _passes_of(samples, header):
        for rows in row_slices(picture):
            if is_filtered:
                yield _paeth_scanlines(picture, rows)
            else:
                yield _plain_scanlines(picture[rows], header.depth)


def zlib_chunks(samples: np.ndarray, header: Header, level: int) -> list[bytes]:
    """Return the `IDAT` chunks of (height, width, channels), at a zlib level of 0 to 9.

    At level 0 the samples are neither filtered nor compressed. Most PNGs were written by zlib, so a
    restored one often has the very bytes of its source.
    """
    compressor = zlib.compressobj(level)
    scanlines = scanlines_of(samples, header, compact=level > 0)
    pieces = [compressor.compress(some_lines) for some_lines in scanlines]
    pieces.append(compressor.flush())
    return _chunks_of(b"".join(pieces))


def deflated_chunks(samples: np.ndarray, header: Header, level: int) -> list[bytes]:
    """Return such chunks from the quicker libdeflate, if imagecodecs is installed."""
    try:
        import imagecodecs
    except ImportError:  # The smallest install has no imagecodecs, and must still write a PNG.
        return zlib_chunks(samples, header, level)
    scanlines = bytearray()
    for some_lines in scanlines_of(samples, header, compact=level > 0):
        scanlines += some_lines
    return _chunks_of(imagecodecs.deflate_encode(scanlines, level))


def _chunks_of(stream: bytes | bytearray) -> list[bytes]:
    """Return the `IDAT` chunks that hold a zlib stream."""
    starts = range(0, len(stream), _IDAT_BYTES)
    return [chunk(b"IDAT", bytes(stream[start : start + _IDAT_BYTES])) for start in starts]


def scanline_bytes(header: Header) -> int:
    """Return the length of all the scanlines of a file with this header."""
    size = header.height, header.width, CHANNELS[header.colour_type]
    passes = _passes_of(np.broadcast_to(0, size), header)
    return sum(len(rows) * (1 + packed_bytes(rows[0].size, header.depth)) for rows in passes)


def _passes_of(samples: np.ndarray, header: Header) -> Iterator[np.ndarray]:
    """Yield a view of the samples of each pass, but for those that have none."""
    for top, left, down, across in _ADAM7_PASSES if header.is_interlaced else _ONE_PASS:
        picture = samples[top::down, left::across]
        if picture.size:
            yield picture


def _plain_scanlines(samples: np.ndarray, depth: int) -> bytes:
    """Return the scanlines of (rows, columns, channels), with no filter."""
    lines = pack_rows(samples.reshape(len(samples), -1), depth) if depth < 8 else _bytes_of(samples)
    return np.insert(lines, 0, _NO_FILTER, axis=1).tobytes()


def _bytes_of(samples: np.ndarray) -> np.ndarray:
    """Return (rows, columns, channels) of whole bytes as a row of big-endian bytes for each row."""
    flat_rows = samples.reshape(len(samples), -1)
    return np.ascontiguousarray(flat_rows, flat_rows.dtype.newbyteorder(">")).view(np.uint8)


def _paeth_scanlines(picture: np.ndarray, rows: slice) -> bytes:
    """Return the scanlines of some rows of a pass, with the Paeth filter."""
    lines = _bytes_of(picture[rows])
    if rows.start:
        line_above = _bytes_of(picture[rows.start - 1 : rows.start])[0]
    else:
        line_above = np.zeros_like(lines[0])
    filtered = np.empty((len(lines), 1 + lines.shape[1]), np.uint8)
    _filter_paeth(lines, line_above, picture[0, 0].nbytes, filtered)
    return filtered.tobytes()


@kernel
def _filter_paeth(
    lines: np.ndarray, line_above: np.ndarray, pixel_bytes: int, filtered: np.ndarray
) -> None:
    """Fill each row of `filtered` with the filter's number, and its line less the predictions.

    A byte is predicted by the one to the left, above, or above the left: whichever is nearest to
    the sum of the first two less the third.
    """
    for row in range(len(lines)):
        line = lines[row]
        upper = lines[row - 1] if row else line_above
        out = filtered[row]
        out[0] = _PAETH
        for i in range(pixel_bytes):
            out[1 + i] = line[i] - upper[i]
        for i in range(len(line) - pixel_bytes):
            here = np.uint64(i + pixel_bytes)
            left = np.int16(line[i])
            above = np.int16(upper[here])
            corner = np.int16(upper[i])
            left_distance = abs(np.int16(above - corner))
            above_distance = abs(np.int16(left - corner))
            corner_distance = abs(np.int16(left + above - 2 * corner))
            prediction = above if above_distance <= corner_distance else corner
            if left_distance <= min(above_distance, corner_distance):
                prediction = left
            out[np.uint64(1 + i + pixel_bytes)] = line[here] - prediction
