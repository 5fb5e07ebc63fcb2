"""Windows icons. A file holds one icon in several sizes, and Pillow reads the largest."""

from PIL import Image

from bayesinr.io.file_format import FileFormat, PillowReader
from bayesinr.io.page import DecodedPage, pictures_lost
from bayesinr.io.pillow import page_losing

_ICON_COUNT = slice(4, 6)


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the largest icon, with the others as a loss."""
    count = int.from_bytes(data[_ICON_COUNT], "little")
    losses = [pictures_lost(f"{count - 1} of its {count} icons")] if count > 1 else []
    return page_losing(image, losses)


FORMAT = FileFormat(name="ICO", suffixes=(".ico",), pillow=PillowReader(_read))
