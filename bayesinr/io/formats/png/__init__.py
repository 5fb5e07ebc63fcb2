"""PNG. Pillow and imagecodecs read its pixels. Its chunks and its scanlines are made here."""

import re

from bayesinr.image.picture import Home
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Splitter, Writer
from bayesinr.io.formats.png.chunks import MAGIC
from bayesinr.io.formats.png.reading import read
from bayesinr.io.formats.png.splitting import PngLayout, read_part, split, why_not_in_c
from bayesinr.io.formats.png.writing import no_room_for, scrub, write

FORMAT = FileFormat(
    name="PNG",
    suffixes=(".png", ".apng"),
    signature=re.escape(MAGIC),
    piped_suffix=".png",
    read=read,
    pillow=PillowReader(),
    writer=Writer(write, ~(Feature.PARTS | Feature.MASK), no_room_for=no_room_for, home=Home.PNG),
    splitter=Splitter(PngLayout, split, read_part=read_part, why_not_in_c=why_not_in_c),
    scrub=scrub,
)
