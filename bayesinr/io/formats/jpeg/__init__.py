"""JPEG: also with 12 bits, with no end marker, and with further pictures and data inside.

Its samples are never split off, since coding them again would change them. It is kept whole, as
libjxl recompresses it.
"""

import re

from bayesinr.image.picture import Home
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Writer
from bayesinr.io.formats.jpeg.reading import read
from bayesinr.io.formats.jpeg.recompression import AS_JPEG_XL
from bayesinr.io.formats.jpeg.segments import MAGIC
from bayesinr.io.formats.jpeg.writing import no_room_for, scrub, write

_METADATA = Feature.EXIF | Feature.XMP | Feature.TEXT | Feature.IPTC

FORMAT = FileFormat(
    name="JPEG",
    suffixes=(".jpg", ".jpeg", ".jpe", ".jfif"),
    suffixes_are_synonyms=True,
    signature=re.escape(MAGIC),
    piped_suffix=".jpg",
    read=read,
    pillow=PillowReader(),
    writer=Writer(
        write,
        Feature.PROFILE | Feature.RESOLUTION | _METADATA,
        is_lossy=True,
        no_room_for=no_room_for,
        home=Home.JPEG,
    ),
    recompressor=AS_JPEG_XL,
    scrub=scrub,
)
