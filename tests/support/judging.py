"""Other libraries judge here whether a restored file is its original's equal."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import tifffile

LOCATORS = {273, 279, 324, 325}


def png_parts(data):
    """Return a PNG's chunks in order, with only a name for its IDATs, and what follows them."""
    start, name, chunks = 8, b"", []
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        whole, start = data[start : start + length + 12], start + length + 12
        if name != b"IDAT" or chunks[-1] != b"IDAT":
            chunks.append(name if name == b"IDAT" else whole)
    return chunks, data[start:]


def png_samples(data):
    """Return a list with a PNG's samples. A ramp replaces any palette, to give the indices."""
    chunks, _ = png_parts(data)
    for old in (x for x in chunks if x[4:8] == b"PLTE" and data[25] == 3):
        ramp = b"PLTE" + bytes(n // 3 for n in range(len(old) - 12))
        data = data.replace(old, old[:4] + ramp + struct.pack(">I", zlib.crc32(ramp)))
    return [imagecodecs.png_decode(data)]


def _pages(tiff):
    """Return every page of an open TIFF, with those in its SubIFDs."""
    return [x.aspage() for page in tiff.pages for x in (page, *(page.aspage().pages or ()))]


def tiff_tags(data):
    """Return each page's tags as their types and bytes, without those that locate the samples."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return [
            {
                tag.code: (tag.dtype, data[tag.valueoffset : tag.valueoffset + tag.valuebytecount])
                for tag in page.tags
                if tag.code not in LOCATORS
            }
            for page in _pages(tiff)
        ]


def tiff_samples(data):
    """Return the samples of each page of a TIFF, and then those of each series."""
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return [x.asarray() for x in (*_pages(tiff), *tiff.series)]


def largest_error(original, restored):
    """Return how far any sample moved, or infinity if more than samples and packing differ."""
    if original == restored:
        return 0
    if original.startswith(b"\x89PNG") and png_parts(original) == png_parts(restored):
        pairs = zip(png_samples(original), png_samples(restored), strict=True)
    elif original.startswith((b"II", b"MM")) and tiff_tags(original) == tiff_tags(restored):
        pairs = zip(tiff_samples(original), tiff_samples(restored), strict=True)
    else:
        return np.inf
    errors = [0]
    for a, b in pairs:
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return np.inf
        if a.tobytes() != b.tobytes():
            errors.append(np.abs(a.astype(float) - b).max() or np.inf)
    return max(errors)
