"""Reading a TIFF page that LERC compresses, with the mask that each of its segments may have.

A segment is a strip or a tile. tifffile drops its mask, so every missing sample would read as 0.
This follows libtiff, which GDAL uses: a missing float is NaN, and an alpha of only 0 and 255 is
stored as the mask alone.
"""

import math
import struct
import zlib
from collections.abc import Iterator
from itertools import product

import numpy as np

from bayesinr.io.formats.tiff.codes import LERC_PARAMETERS
from bayesinr.io.formats.tiff.page_kinds import TiffPage, segment_size

# The last number of the tag `LERC_PARAMETERS` says what compresses each segment once more.
_DEFLATE = 1
_ZSTD = 2
_MAGIC = b"Lerc2 "
# The first versions of LERC whose headers have a checksum, and a number of samples for a pixel.
_FIRST_WITH_CHECKSUM = 3
_FIRST_WITH_DEPTH = 4
_SPARE_BYTES = 2**16  # A segment may have these beyond twice the bytes of its samples.
_OPAQUE = 255


def read_lerc(
    page: TiffPage, data: bytes, no_data: list[float]
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return a page's (rows, columns, samples), and whether each sample is valid.

    `no_data` has the values that the page declares, for all bands or for each. The second array is
    `None` where NaN or those values mark every missing sample.
    """
    planes, _, height, width, channels = page.shaped
    samples = np.zeros((height, width, planes * channels), page.dtype)
    valid = np.zeros(samples.shape, bool)
    is_stored = np.zeros(samples.shape, bool)
    spans = zip(page.dataoffsets, page.databytecounts, strict=True)
    for box, (start, length) in zip(_segment_boxes(page), spans, strict=False):
        if length:
            values, is_valid = _decoded(page, data[start : start + length])
            rows, columns, _ = samples[box].shape
            samples[box] = values[:rows, :columns]
            valid[box] = is_valid[:rows, :columns]
            is_stored[box] = True
    if no_data:
        # A sparse file leaves out the segments that hold only no-data.
        is_marked = ~is_stored if samples.dtype.kind == "f" else ~valid
        with np.errstate(all="ignore"):
            marks = np.resize(no_data, samples.shape[2]).astype(samples.dtype)
        return np.where(is_marked, marks, samples), None
    valid |= ~is_stored
    return samples, None if samples.dtype.kind == "f" or valid.all() else valid


def _segment_boxes(page: TiffPage) -> Iterator[tuple[slice, slice, slice]]:
    """Yield the rows, columns and samples of each strip or tile, in the file's order."""
    planes, _, height, width, channels = page.shaped
    rows, columns = segment_size(page)
    corners = product(range(planes), range(0, height, rows), range(0, width, columns))
    for plane, top, left in corners:
        samples = slice(plane * channels, (plane + 1) * channels)
        yield slice(top, top + rows), slice(left, left + columns), samples


def _unwrapped(page: TiffPage, segment: bytes) -> bytes:
    """Return a segment's LERC, without the Deflate or Zstandard around it."""
    import imagecodecs

    *_, channels = page.shaped
    most_bytes = 2 * math.prod(segment_size(page)) * channels * page.dtype.itemsize + _SPARE_BYTES
    method = np.ravel(page.tags.valueof(LERC_PARAMETERS, 0))[-1]
    if segment.startswith(_MAGIC):
        return segment
    if method == _DEFLATE:
        return zlib.decompressobj().decompress(segment, most_bytes)
    if method == _ZSTD:
        return bytes(imagecodecs.zstd_decode(segment, out=most_bytes))
    return segment


def _size_in_header(blob: bytes) -> tuple[int, int, int]:
    """Return the rows and the columns of a LERC blob, and how many samples each pixel has in it."""
    if not blob.startswith(_MAGIC):
        raise ValueError("a segment is not in LERC 2")
    (version,) = struct.unpack_from("<i", blob, len(_MAGIC))
    start = len(_MAGIC) + (8 if version >= _FIRST_WITH_CHECKSUM else 4)
    rows, columns, depth = struct.unpack_from("<3i", blob, start)
    return rows, columns, depth if version >= _FIRST_WITH_DEPTH else 1


def _decoded(page: TiffPage, segment: bytes) -> tuple[np.ndarray, np.ndarray]:
    """Return a segment's (rows, columns, samples), and whether each sample is valid."""
    import imagecodecs

    blob = _unwrapped(page, segment)
    rows, columns, depth = _size_in_header(blob)
    most_rows, most_columns = segment_size(page)
    *_, channels = page.shaped
    if rows > most_rows or columns > most_columns or depth > channels:
        raise ValueError("a LERC segment does not fit its page")
    values, masks = imagecodecs.lerc_decode(blob, masks=True)
    # Bands whose masks differ are stored one after another, and others side by side.
    values = np.concatenate(values.reshape(-1, rows, columns, depth), axis=2).view(page.dtype)
    valid = np.ones((rows, columns, 1), bool)
    if masks is not None:
        valid = np.moveaxis(masks.reshape(-1, rows, columns), 0, 2)
    if values.dtype.kind == "f":
        values = np.where(valid, values, values.dtype.type(np.nan))
    if values.dtype == np.uint8 and values.shape[2] == channels - 1:
        values = np.dstack([values, valid * np.uint8(_OPAQUE)])
        valid = np.ones_like(valid)
    if values.shape[2] != channels:
        raise ValueError("a LERC segment does not fit its page")
    # libtiff hands LERC the samples in the file's byte order.
    return values.view(page.dtype.newbyteorder(page.parent.byteorder)), valid
