"""A PNG's scanlines: the bytes that its `IDAT` chunks hold once they are inflated.

Each row of pixels is one byte that names a filter, and then the row as that filter predicts it. An
interlaced file has seven passes, each a small picture of some of the rows and columns.
"""

import zlib
from collections.abc import Iterator

import numpy as np

from bayesinr.image.picture import row_slices
from bayesinr.io.bits import pack_rows, packed_bytes
from bayesinr.io.formats.png.chunks import CHANNELS, PALETTE, Header, chunks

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
    flat_rows = samples.reshape(len(samples), -1)
    if depth < 8:
        lines = pack_rows(flat_rows, depth)
    else:
        lines = flat_rows.astype(flat_rows.dtype.newbyteorder(">"), "C").view(np.uint8)
    return np.insert(lines, 0, _NO_FILTER, axis=1).tobytes()


def _paeth_scanlines(picture: np.ndarray, rows: slice) -> bytes:
    """Return the scanlines of some rows of a pass, with the Paeth filter.

    imagecodecs offers PNG's filters only by writing a whole PNG. So the rows are written as one
    with no compression, and its scanlines are taken out. They get a margin of the row above and a
    column of zeros, which is what the filter predicts from. That margin is also needed because
    libpng does not use this filter on a picture that is one pixel wide or high.
    """
    import imagecodecs

    window = picture[max(rows.start - 1, 0) : rows.stop]
    missing_rows = 0 if rows.start else 1
    native = window.astype(window.dtype.newbyteorder("="), copy=False)
    padded = np.pad(native, ((missing_rows, 0), (1, 0), (0, 0)))
    file = imagecodecs.png_encode(padded, level=0, filter=imagecodecs.PNG.FILTER.PAETH)
    stream = b"".join(item.content for item in chunks(bytes(file)) if item.name == b"IDAT")
    lines = np.frombuffer(zlib.decompress(stream), np.uint8).reshape(len(padded), -1)
    margin_bytes = 1 + padded[0, 0].nbytes  # The filter's number, and the column of zeros.
    return np.insert(lines[1:, margin_bytes:], 0, _PAETH, axis=1).tobytes()
