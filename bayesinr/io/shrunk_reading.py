"""Reading a file's picture at a smaller size, which some formats can do without decoding it all.

`verify` reads an original in the same way, and so gets the very samples that were coded.
"""

from pathlib import Path
from typing import NamedTuple

from bayesinr.image.picture import Picture
from bayesinr.image.shrinking import shrunk, shrunk_page
from bayesinr.io.failures import explained
from bayesinr.io.limits import Limits
from bayesinr.io.reading import check_picture_may_be_coded, file_bytes, picture_in
from bayesinr.io.registry import format_in, refusal_by_name
from bayesinr.settings import Size


class ShrunkPicture(NamedTuple):
    """A picture at the size that was asked for, and the (width, height) that its first page had."""

    picture: Picture
    full_size: tuple[int, int]

    @classmethod
    def of(cls, picture: Picture, size: Size) -> "ShrunkPicture":
        """Return a picture that has been read in full, at the size that `size` asks of it."""
        return cls(shrunk(picture, size), picture.size)


def read_shrunk(source: Path | bytes, name: str, size: Size, max_pixels: int) -> ShrunkPicture:
    """Return the picture in the image file of this name, at the size that `size` asks of it."""
    limits = Limits(max_pixels)
    data = file_bytes(source, limits)
    check_picture_may_be_coded(data)
    file_format = format_in(data)
    if file_format and file_format.read_shrunk and not refusal_by_name(name):
        with explained():
            miniature = file_format.read_shrunk(data, limits, size)
            if miniature:
                full_size = miniature.shown_size
                picture = shrunk_page(miniature.page.picture(), full_size, size)
                return ShrunkPicture(picture, full_size)
    return ShrunkPicture.of(picture_in(data, limits, name), size)
