"""JPEG: also with 12 bits, with no end marker, and with further pictures and data inside.

Its samples are never split off, since coding them again would change them. It is recompressed
instead: `recompression.py` takes it apart into coefficients, and puts it together again.
"""

import re

from bayesinr.bitstream.source import Packing
from bayesinr.image.picture import Home
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Writer
from bayesinr.io.formats.jpeg import recompression
from bayesinr.io.formats.jpeg.jpeg_xl import restore_from_jpeg_xl
from bayesinr.io.formats.jpeg.reading import read, read_miniature, read_shrunk
from bayesinr.io.formats.jpeg.rebuilding import rebuild, why_unparsed
from bayesinr.io.formats.jpeg.segments import MAGIC
from bayesinr.io.formats.jpeg.writing import no_room_for, scrub, write
from bayesinr.io.whole import Recompressor

_METADATA = Feature.EXIF | Feature.XMP | Feature.TEXT | Feature.IPTC

FORMAT = FileFormat(
    name="JPEG",
    suffixes=(".jpg", ".jpeg", ".jpe", ".jfif"),
    suffixes_are_synonyms=True,
    signature=re.escape(MAGIC),
    piped_suffix=".jpg",
    read=read,
    read_miniature=read_miniature,
    read_shrunk=read_shrunk,
    pillow=PillowReader(),
    writer=Writer(
        write,
        Feature.PROFILE | Feature.RESOLUTION | _METADATA,
        is_lossy=True,
        no_room_for=no_room_for,
        home=Home.JPEG,
    ),
    recompressor=Recompressor(
        packing=Packing.JPEG,
        encode=recompression.recompress,
        estimate=recompression.estimate_size,
        decode=recompression.restore,
        thumbnail=recompression.restore_thumbnail,
        rebuild=rebuild,
        why_unparsed=why_unparsed,
    ),
    retired_packings=((Packing.JPEG_XL, restore_from_jpeg_xl),),
    scrub=scrub,
)
