"""Taking metadata out of an image file without coding its picture again.

Each format's function builds a new file from the parts that it knows to hold the picture, and
adds the metadata that is to stay. So nothing that is unknown is carried over.
"""

from collections.abc import Callable

from bayesinr.image.picture import Picture
from bayesinr.io.formats import webp
from bayesinr.io.formats.heif import reader as heif
from bayesinr.io.formats.jpeg import segments as jpeg
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff import scrubbing as tiff_scrubbing

Scrubber = Callable[[bytes, Picture], bytes]


def scrubber_of(data: bytes) -> Scrubber | None:
    """Return the function that gives this file a picture's metadata, if its format has one."""
    if data.startswith(jpeg.MAGIC):
        return jpeg.with_metadata
    if data.startswith(png.MAGIC):
        return png.with_metadata
    if data.startswith(tiff_pages.MAGICS):
        return tiff_scrubbing.with_metadata
    if webp.is_webp(data):
        return webp.with_metadata
    if data[4:8] == b"ftyp":
        return heif.with_metadata
    return None


def may_be_recompressed(file: bytes) -> bool:
    """Return whether the file's format has a better way than Deflate to keep it whole."""
    return file.startswith(jpeg.MAGIC)
