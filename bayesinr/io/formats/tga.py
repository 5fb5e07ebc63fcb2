"""Truevision TGA. It has no signature, so it is tried when no other format claims a file."""

from PIL import Image

from bayesinr.io.file_format import FileFormat, PillowReader, Splitter
from bayesinr.io.layout import Split
from bayesinr.io.page import DecodedPage
from bayesinr.io.pillow import page_losing
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.plain import split_as_pillow_finds
from bayesinr.losses import unread
from bayesinr.runtime.blobs import Blob

_FOOTER_END = b"TRUEVISION-XFILE.\0"
# The two offsets that start a footer, counted from the file's end. Zero means that there is none.
_EXTENSION_OFFSET = slice(-26, -22)
_DEVELOPER_OFFSET = slice(-22, -18)


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the page, with each optional area that the file has as a loss."""
    has_footer = data.endswith(_FOOTER_END)
    identifier_length = data[0]
    areas = []
    if identifier_length:
        areas.append("identifier")
    if has_footer and any(data[_EXTENSION_OFFSET]):
        areas.append("extension")
    if has_footer and any(data[_DEVELOPER_OFFSET]):
        areas.append("developer")
    return page_losing(image, unread("TGA areas", areas))


def _split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless its rows are run-length coded or not of 8-bit samples."""
    return split_as_pillow_finds(bytes(file), "TGA")


FORMAT = FileFormat(
    name="TGA",
    suffixes=(".tga", ".icb", ".vda", ".vst"),
    pillow=PillowReader(_read),
    splitter=Splitter(RasterLayout, _split, why_not_in_c=lambda layout, limit: "a BMP or a TGA"),
)
