"""These small files ask for much. `scripts/refusals.py` measures what refusing them takes."""

import math
import struct
import zlib
from dataclasses import replace

from helpers import photo, png, quick

import bayesinr
from bayesinr.bitstream import container, reader, writer
from bayesinr.bitstream.container import Section
from bayesinr.bitstream.deflate import deflate
from bayesinr.bitstream.fields import framed, varint, varints
from bayesinr.bitstream.form import pack_form
from bayesinr.bitstream.source import Packing, SourceHeader
from bayesinr.bitstream.tiles import Tiles, grid_of
from bayesinr.image.form import Form


def _changed(change):
    small = reader.unpack(quick(photo(8, 8), bytes=40), 64)
    return writer.pack(change(small), bayesinr.load_prior().hash)


def _pages_of_metadata(small):
    fields = (framed(bytes([n]) * 15 * 2**20) + b"\0" for n in range(8))
    first, *pages = (small.adding({Section.METADATA: deflate(x)}) for x in fields)
    return replace(first, pages=tuple(pages))


def _source(packing, content):
    sections = {Section.SOURCE: SourceHeader(packing, ".tif").pack()}
    return _changed(lambda x: replace(x, sections=sections, payload=framed(content)))


def _tiff_of_shared_tags(pages=4000, size=2**20):
    """Every page has the same long description."""
    tags = {256: (4, 1, 1), 257: (4, 1, 1), 270: (2, size, 8), 273: (4, 1, 8), 279: (4, 1, 1)}
    table = struct.pack("<H", 5) + b"".join(struct.pack("<HHII", a, *x) for a, x in tags.items())
    links = [8 + size + n * (len(table) + 4) for n in range(pages)] + [0]
    start = struct.pack("<4sI", b"II*\0", links[0]) + b"a" * size
    return start + b"".join(table + struct.pack("<I", link) for link in links[1:])


def _array_of_zeros(shape, tile):
    """Each tile is one value, in three bytes."""
    count = math.prod(grid_of(shape, tile))
    sections = {Section.SOURCE: SourceHeader(Packing.ARRAY, ".npy").pack()}
    sections[Section.FORM] = pack_form(Form(shape, "|u1", "dhwc"))
    zeros = b"\6\0\0"
    tiles = Tiles([tile], [3] * count, [zlib.crc32(zeros)] * count, zeros * count)
    whole = container.Container(
        width=1,
        height=1,
        colour=container.Colour.GREY,
        sections=sections,
        payload=framed(b""),
        tiles=tiles,
    )
    return writer.file_of(whole, bayesinr.load_prior("exact").hash)


BOMBS = {
    "9-terabyte-array.bin": (
        lambda: _array_of_zeros((2**17, 2**13, 2**13, 1), (1, 2**13, 2**13, 1)),
        "disk",
    ),
    "one-huge-tile.bin": (lambda: _array_of_zeros(*[(8, 2**13, 2**13, 1)] * 2), "tiles"),
    "empty-texts.bin": (
        lambda: _changed(lambda x: x.adding({Section.METADATA: deflate(bytes(2**24))})),
        "texts",
    ),
    "pages-of-metadata.bin": (lambda: _changed(_pages_of_metadata), "bytes of metadata"),
    "240-megapixels.bin": (lambda: _changed(lambda x: replace(x, width=16000, height=15000)), "GB"),
    "6-gigabyte-source.bin": (lambda: _source(Packing.DEFLATED, varint(6 * 10**9) + b"\3\0"), "GB"),
    "240-megapixel-source.bin": (
        lambda: _source(Packing.PNG, varints(4 | 6 << 3, 16000, 15000)),
        "GB",
    ),
    "240-megapixels.png": (lambda: png(16000, 15000, 1, 0, [b""]), "GB"),
    "shared-tags.tif": (_tiff_of_shared_tags, "tags are over"),
}
