"""Scrubbing a TIFF: giving it other metadata, with its coded samples as they are.

A new file is built of the main pages and their masks. Thumbnails and coarser levels are left out.
"""

from bayesinr.errors import ImageError
from bayesinr.image import calibration, exif, ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.picture import Picture
from bayesinr.io.formats.jpeg.segments import holds_more_than_picture
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.listing import listed
from bayesinr.io.formats.tiff.page_kinds import TiffPage
from bayesinr.io.formats.tiff.tags import STORAGE
from bayesinr.io.formats.tiff.writing import NewTiff
from bayesinr.limits import MAX_PIXELS

# The source's own tags that stay, since its coded samples cannot be read or shown without them.
_TAGS_OF_SAMPLES = STORAGE - {codes.SUB_PAGES}
_TAGS_OF_SAMPLES |= {codes.PROFILE, codes.STRIP_LENGTHS, codes.TILE_LENGTHS}


def scrub(data: bytes, picture: Picture) -> bytes:
    """Return the file's main pages and masks, with only `picture`'s calibration and metadata."""
    with listed(data, MAX_PIXELS) as listing:
        pairs = zip(listing.main_pages, (picture, *picture.pages), strict=False)
        picture_of_page = {id(page): page_picture for page, page_picture in pairs}
        file = NewTiff(listing.style)
        for page in listing.all_pages:
            page_picture = picture_of_page.get(id(page))
            if page_picture or page.subfiletype == codes.IS_MASK:
                directory = _tags_for(data, listing.style, page, page_picture)
                file.add_directory(directory | _copy_samples(file, data, page))
    return bytes(file.data)


def _tags_for(data: bytes, style: Style, page: TiffPage, picture: Picture | None) -> Directory:
    """Return the page's own tags of its samples, and the picture's others. A mask has none."""
    kept = set(_TAGS_OF_SAMPLES)
    if picture and picture.resolution:
        kept.update(calibration.RESOLUTION)
    source_tags = ifd.read_directory(data, page.offset, style)
    directory = _metadata_entries(picture) if picture else {}
    return directory | {code: entry for code, entry in source_tags.items() if code in kept}


def _metadata_entries(page: Picture) -> Directory:
    """Return the tags that hold a page's calibration and metadata."""
    directory = exif.parse(page.metadata.exif)
    directory.update(calibration.as_entries(page.metadata.tags + page.calibration))
    if page.metadata.xmp:
        directory[codes.XMP] = Entry(ifd.BYTE, page.metadata.xmp)
    if page.metadata.iptc:
        directory[codes.IPTC] = Entry(ifd.UNDEFINED, page.metadata.iptc)
    return directory


def _copy_samples(file: NewTiff, data: bytes, page: TiffPage) -> Directory:
    """Append a page's strips or tiles to `file`, and return the tag that locates them.

    Raises `ImageError` if one is a JPEG with metadata of its own, which copying would keep.
    """
    offsets = []
    for start, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        offsets.append(len(file.data) if length else 0)
        coded = data[start : start + length]
        if coded and page.compression == codes.JPEG and holds_more_than_picture(coded):
            raise ImageError("a JPEG inside it holds more than its picture")
        file.data += coded
    code = codes.TILE_OFFSETS if page.is_tiled else codes.STRIP_OFFSETS
    return {code: file.offsets_entry(offsets)}
