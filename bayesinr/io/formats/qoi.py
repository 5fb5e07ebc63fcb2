"""QOI. Pillow reads its pixels, and this finds any bytes that follow them."""

from PIL import Image

from bayesinr.io.file_format import FileFormat, PillowReader
from bayesinr.io.page import DecodedPage
from bayesinr.io.pillow import page_losing
from bayesinr.losses import trailing

_END_MARKER = bytes(7) + b"\1"


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the page, with whatever follows the end marker as a loss."""
    _, _, trailer = data.rpartition(_END_MARKER)
    return page_losing(image, trailing(trailer))


FORMAT = FileFormat(name="QOI", suffixes=(".qoi",), pillow=PillowReader(_read))
