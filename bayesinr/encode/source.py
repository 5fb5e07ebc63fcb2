"""Step 1 of encoding: reading an image as a *source*.

A source is a `SourcePicture` if only its picture is to be coded. It is a `SourceFile` if the file
itself is to be given back, in which case it has been taken apart into samples and other bytes.
"""

import os
from pathlib import Path
from typing import NamedTuple

from bayesinr.encode.request import Request
from bayesinr.errors import explaining_shortage
from bayesinr.image.picture import Picture
from bayesinr.image.shrinking import SHRUNK
from bayesinr.io.inputs import Array
from bayesinr.io.limits import Limits
from bayesinr.io.opening import open_array, open_source
from bayesinr.io.reading import file_bytes
from bayesinr.io.shrunk_reading import ShrunkPicture, read_shrunk
from bayesinr.io.source import SourceFile
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.settings import Size


class SourcePicture(NamedTuple):
    """A picture that is to be coded, and what it was read from, which may be read again."""

    picture: Picture
    origin: Path | bytes | Array | None = None
    name: str = ""  # Of the file, whose extension helps to tell its format.
    full_size: tuple[int, int] | None = None  # Its (width, height) before, if it has been shrunk.
    full_file: Path | bytes | None = None  # The file that it was read from, if it has been shrunk.


Source = SourcePicture | SourceFile
# An image to compress: a file's path or its bytes, an array, a picture, or what was read already.
Input = Path | bytes | Array | Picture | Source


def read_source(image: Input, request: Request, run: Runner = directly) -> Source:
    """Return an image as a picture or as a file, whichever the request keeps of it.

    `run` calls the image library, which may crash, and so may do that in a child process.
    """
    if isinstance(image, Source):
        return image
    name = image.name if isinstance(image, Path) else ""
    with explaining_shortage():
        if isinstance(image, Path):  # A child has neither our pipes nor, maybe, our working folder.
            image = image.absolute() if os.path.isfile(image) else file_bytes(image, request.limits)
        if request.size is None:
            return _read_in_full(image, name, request, run)
        picture, full_size = _read_at_size(image, name, request.size, request.max_pixels, run)
        if SHRUNK in picture.losses:
            # It has no origin, so that the file at its full size never takes its place.
            full_file = image if isinstance(image, Path | bytes) else None
            return SourcePicture(picture, name=name, full_size=full_size, full_file=full_file)
        if request.keeping.takes(picture.is_measurement) or not isinstance(image, Path | bytes):
            return _read_in_full(image, name, request, run)
        return SourcePicture(picture, image, name)


def _read_in_full(
    image: Path | bytes | Array | Picture, name: str, request: Request, run: Runner
) -> Source:
    """Return an image as a source of its own size."""
    if isinstance(image, Picture):
        return SourcePicture(image)
    if isinstance(image, Array):
        source = open_array(image, request.keeping, request.limits)
    else:
        source = run(open_source, image, name, request.keeping, request.limits)
    return SourcePicture(source, image, name) if isinstance(source, Picture) else source


def _read_at_size(
    image: Path | bytes | Array | Picture, name: str, size: Size, max_pixels: int, run: Runner
) -> ShrunkPicture:
    """Return an image's picture at the size that `size` asks of it."""
    if isinstance(image, Picture):
        return ShrunkPicture.of(image, size)
    if isinstance(image, Array):
        return ShrunkPicture.of(image.picture(Limits(max_pixels)), size)
    return run(read_shrunk, image, name, size, max_pixels)
