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
from bayesinr.io.inputs import Array
from bayesinr.io.opening import open_array, open_source
from bayesinr.io.reading import file_bytes
from bayesinr.io.source import SourceFile
from bayesinr.runtime.isolation import Runner, directly


class SourcePicture(NamedTuple):
    """A picture that is to be coded, and what it was read from, which may be read again."""

    picture: Picture
    origin: Path | bytes | Array | None = None
    name: str = ""  # Of the file, whose extension helps to tell its format.


Source = SourcePicture | SourceFile
# An image to compress: a file's path or its bytes, an array, a picture, or what was read already.
Input = Path | bytes | Array | Picture | Source


def read_source(image: Input, request: Request, run: Runner = directly) -> Source:
    """Return an image as a picture or as a file, whichever the request keeps of it.

    `run` calls the image library, which may crash, and so may do that in a child process.
    """
    if isinstance(image, Source):
        return image
    if isinstance(image, Picture):
        return SourcePicture(image)
    name = image.name if isinstance(image, Path) else ""
    limits = request.limits
    with explaining_shortage():
        if isinstance(image, Path):  # A child has neither our pipes nor, maybe, our working folder.
            image = image.absolute() if os.path.isfile(image) else file_bytes(image, limits)
        if isinstance(image, Array):
            source = open_array(image, request.keeping, limits)
        else:
            source = run(open_source, image, name, request.keeping, limits)
    return SourcePicture(source, image, name) if isinstance(source, Picture) else source
