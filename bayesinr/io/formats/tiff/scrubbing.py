"""A TIFF with its coded samples as they are, and with other metadata."""

from typing import Any

from bayesinr.image import calibration, exif, ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.picture import Picture
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff.codes import IPTC, PROFILE, SUB_PAGES, XMP
from bayesinr.io.formats.tiff.tags import STORAGE
from bayesinr.limits import MAX_PIXELS

_STRIP_OFFSETS, _STRIP_LENGTHS, _TILE_OFFSETS, _TILE_LENGTHS = 273, 279, 324, 325
_OF_SAMPLES = (STORAGE - {SUB_PAGES}) | {PROFILE, _STRIP_LENGTHS, _TILE_LENGTHS}
_BYTE = 1


def _metadata_entries(page: Picture) -> Directory:
    """Return the tags that hold a page's calibration and metadata."""
    directory = exif.parse(page.metadata.exif)
    directory.update(calibration.as_entries(page.metadata.tags + page.calibration))
    if page.metadata.xmp:
        directory[XMP] = Entry(_BYTE, page.metadata.xmp)
    if page.metadata.iptc:
        directory[IPTC] = Entry(ifd.UNDEFINED, page.metadata.iptc)
    return directory


def _append_samples(file: bytearray, data: bytes, page: Any, style: Style) -> Directory:
    """Append a page's strips or tiles to `file`, and return the tag that locates them."""
    offsets = []
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        offsets.append(len(file) if length else 0)
        file += data[start : start + length]
    code = _TILE_OFFSETS if page.is_tiled else _STRIP_OFFSETS
    return {code: Entry.of(ifd.LONG8 if style.is_big else ifd.LONG, *offsets)}


def with_metadata(data: bytes, picture: Picture) -> bytes:
    """Return the file's main pages and masks, with only `picture`'s calibration and metadata."""
    with tiff_pages.listed(data, MAX_PIXELS) as listing:
        style = listing.style
        pairs = zip(listing.pages, (picture, *picture.pages), strict=False)
        pictures = {id(page): shown for page, shown in pairs}
        file = bytearray(style.header(0))
        link = len(file) - style.word.size  # Where the offset of the next directory belongs.
        for page in listing.every:
            shown = pictures.get(id(page))
            if not shown and page.subfiletype != tiff_pages.IS_MASK:
                continue
            kept = set(_OF_SAMPLES)
            if shown and shown.resolution:
                kept.update(calibration.RESOLUTION)
            source_tags = ifd.read_directory(data, page.offset, style)
            directory = _metadata_entries(shown) if shown else {}
            directory.update({code: x for code, x in source_tags.items() if code in kept})
            directory.update(_append_samples(file, data, page, style))
            file += bytes(len(file) % 2)
            start = len(file)
            style.word.pack_into(file, link, start)
            file += ifd.write_directory(directory, start, style)
            link = ifd.link_of(file, start, style)
    return bytes(file)
