"""TIFF and BigTIFF, with GeoTIFF, ImageJ's and OME's stacks, and microscopes' own kinds.

A TIFF is a chain of *directories*, each a table of tags that describes one *page* and says where
its samples lie. tifffile parses and decodes the pages. Tags are read, and files are written, here.
"""

import re

from bayesinr.image.picture import Home
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Splitter, Writer
from bayesinr.io.formats.tiff.codes import MAGICS
from bayesinr.io.formats.tiff.listing import count_pixels
from bayesinr.io.formats.tiff.reading import read, read_as_stored
from bayesinr.io.formats.tiff.regions import find_masks, read_part, why_not_in_c
from bayesinr.io.formats.tiff.scrubbing import scrub
from bayesinr.io.formats.tiff.splitting import open_unread, split
from bayesinr.io.formats.tiff.writing import write
from bayesinr.io.raster.layout import RasterLayout

FORMAT = FileFormat(
    name="TIFF",
    suffixes=(".tif", ".tiff"),
    suffixes_are_synonyms=True,
    signature=b"|".join(map(re.escape, MAGICS)),
    piped_suffix=".tif",
    read=read,
    read_as_stored=read_as_stored,
    count_pixels=count_pixels,
    pillow=PillowReader(),
    writer=Writer(write, ~(Feature.GAMMA | Feature.CODE_POINTS), home=Home.TIFF),
    splitter=Splitter(
        RasterLayout,
        split,
        open_unread=open_unread,
        read_part=read_part,
        find_masks=find_masks,
        why_not_in_c=why_not_in_c,
    ),
    scrub=scrub,
)
