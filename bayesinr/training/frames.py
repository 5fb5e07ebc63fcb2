"""The JPEG frames that a prior for coefficients is fitted to and measured on.

A JPEG gives its own coefficients. Any other picture is first saved as one, at a random quality and
subsampling, as pictures on the web are. Only a band of rows is taken from a large frame.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from bayesinr.bitstream.coefficients import Component, block_count, cut_units, unit_count
from bayesinr.errors import BayesinrError, ImageError
from bayesinr.image.picture import Picture
from bayesinr.io.formats.jpeg.cutting import components_of
from bayesinr.training.pool import Pool, Reader, Source, random_window

Frame = Sequence[Component]

_JPEG_START = b"\xff\xd8\xff"
_BAND_BLOCKS = 7000  # A band has about so many blocks,
_BAND_UNITS = 16  # and a multiple of so many units, which keeps all of the coder's lanes at work.
_LEAST_QUALITY = 30
_MOST_QUALITY = 100
_SUBSAMPLINGS = ("4:4:4", "4:2:2", "4:2:0", "4:2:0")  # The last is the most usual.
_CMYK_CHANCE = 0.04
_SAVED_SIDE = 1024  # At most a window of this side is saved as a JPEG.


def random_frame(pool: Pool) -> Frame:
    """Return a random band of a random one of the pool's sources that can be read."""
    for index in pool.rng.permutation(len(pool.sources)):
        frame = _frame_of(pool.sources[index], pool.read, pool.rng)
        if frame:
            return frame
    raise ImageError("none of the images can be read; name a folder that has some good ones")


def held_frames(sources: Sequence[Source], read: Reader) -> list[Frame]:
    """Return a band of each source that can be read. They are the same on every run."""
    rng = np.random.default_rng(0)
    frames = (_frame_of(source, read, rng) for source in sources)
    return [frame for frame in frames if frame]


def frame_area(frame: Frame) -> int:
    """Return the number of pixels that a frame's blocks cover."""
    return max(component.coefficients.size for component in frame)


def _frame_of(source: Source, read: Reader, rng: np.random.Generator) -> Frame | None:
    """Return a random band of a source, or `None` if it cannot be read."""
    frame = _stored_frame(source) if isinstance(source, Path) else None
    if frame is None:
        parts = read(source)
        if not parts:
            return None
        frame = _saved_frame(parts[rng.integers(len(parts))], rng)
    units = unit_count(frame)
    band_units = _BAND_UNITS * -(-_BAND_BLOCKS * units // (block_count(frame) * _BAND_UNITS))
    start = int(rng.integers(max(units - band_units, 0) + 1))
    band = cut_units(frame, start, start + band_units)
    return [component._replace(coefficients=component.coefficients.copy()) for component in band]


def _stored_frame(path: Path) -> Frame | None:
    """Return the coefficients that a file holds, or `None` unless it is a JPEG that we parse."""
    with suppress(OSError, BayesinrError), path.open("rb") as file:
        if file.read(len(_JPEG_START)) == _JPEG_START:
            return components_of(_JPEG_START + file.read())
    return None


def _saved_frame(picture: Picture, rng: np.random.Generator) -> Frame:
    """Return the coefficients of a window of a picture, once it is saved as a JPEG."""
    pixels = random_window(picture, _SAVED_SIDE, _SAVED_SIDE, rng).pixels
    pixels = (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    image = Image.fromarray(pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., 0])
    if rng.random() < _CMYK_CHANCE:
        image = image.convert("CMYK")
    file = io.BytesIO()
    quality = int(rng.integers(_LEAST_QUALITY, _MOST_QUALITY + 1))
    image.save(file, "JPEG", quality=quality, subsampling=str(rng.choice(_SUBSAMPLINGS)))
    return components_of(file.getvalue())
