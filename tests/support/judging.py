"""Whether a restored file is its original's equal, as other libraries see them both."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import tifffile

LOCATORS = {273, 279, 324, 325}


def png_parts(data):
    """Its chunks but IDAT, in order, and what follows them."""
    start, name, chunks = 8, b"", []
    while name != b"IEND":
        length, name = struct.unpack_from(">I4s", data, start)
        whole, start = data[start : start + length + 12], start + length + 12
        if name != b"IDAT" or chunks[-1] != b"IDAT":
            chunks.append(name if name == b"IDAT" else whole)
    return chunks, data[start:]


def png_samples(data):
    """A palette is swapped for a ramp, so that libpng gives the indices themselves."""
    chunks, _ = png_parts(data)
    for old in (x for x in chunks if x[4:8] == b"PLTE" and data[25] == 3):
        ramp = b"PLTE" + bytes(n // 3 for n in range(len(old) - 12))
        data = data.replace(old, old[:4] + ramp + struct.pack(">I", zlib.crc32(ramp)))
    return [imagecodecs.png_decode(data)]


def _pages(tiff):
    return [x.aspage() for page in tiff.pages for x in (page, *(page.aspage().pages or ()))]


def tiff_tags(data):
    """The stored bytes of each tag, but for those that locate the samples."""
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
    with tifffile.TiffFile(io.BytesIO(data)) as tiff:
        return [x.asarray() for x in (*_pages(tiff), *tiff.series)]


def largest_error(original, restored):
    """Infinite if the files differ in anything but their samples and how those are packed."""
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
