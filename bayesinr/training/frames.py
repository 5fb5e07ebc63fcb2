"""The JPEG frames that a prior for coefficients is fitted to and measured on.

A JPEG gives its own coefficients. Any other picture is first saved as one, at a random quality and
subsampling, as pictures on the web are. Only a band of rows is taken from a large frame. For a
general prior, frames are also *varied*: mirrored, transposed and quantised more coarsely.
"""

import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from bayesinr.bitstream.coefficients import (
    FREQUENCIES,
    POSITION_OF,
    Component,
    block_count,
    cut_units,
    unit_count,
)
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
_JPEG_SUFFIXES = (".jpg", ".jpeg")
_TRANSPOSE_CHANCE = 0.12  # Cameras treat rows and columns differently, and few files are turned.
_COARSEN_CHANCE = 0.25
_LEAST_COARSENING = 2.0  # With less, the new steps would show the pattern of the old ones.
_MOST_COARSENING = 3.5
_COARSEST_TABLE = 16  # A table whose mean step is larger is coarse enough.
_TRANSPOSED_POSITIONS = POSITION_OF[FREQUENCIES[:, 1], FREQUENCIES[:, 0]]


class RandomFrames:
    """An endless supply of random bands of a pool's sources."""

    def __init__(self, pool: Pool, jpeg_share: float | None = None) -> None:
        """Take the sources as they are, unless a general prior's `jpeg_share` is given.

        That share of the frames then comes from JPEG files if there are others, and all are varied.
        """
        self._pool = pool
        self._jpeg_share = jpeg_share
        self._are_jpegs = np.array([_is_named_jpeg(source) for source in pool.sources])

    def next(self) -> Frame:
        """Return a band of a random source that can be read."""
        pool = self._pool
        rng = pool.rng
        order = rng.permutation(len(pool.sources))
        if self._jpeg_share is not None:
            is_wanted = self._are_jpegs[order] == (rng.random() < self._jpeg_share)
            order = np.concatenate([order[is_wanted], order[~is_wanted]])
        for index in order:
            frame = _frame_of(pool.sources[index], pool.read, rng)
            if frame:
                return _band_of(frame, rng) if self._jpeg_share is None else _varied(frame, rng)
        raise ImageError("none of the images can be read; name a folder that has some good ones")


def held_frames(sources: Sequence[Source], read: Reader) -> list[Frame]:
    """Return a band of each source that can be read. They are the same on every run."""
    rng = np.random.default_rng(0)
    frames = (_frame_of(source, read, rng) for source in sources)
    return [_band_of(frame, rng) for frame in frames if frame]


def frame_area(frame: Frame) -> int:
    """Return the number of pixels that a frame's blocks cover."""
    return max(component.coefficients.size for component in frame)


def _is_named_jpeg(source: Source) -> bool:
    """Return whether a source is a file whose name says that it is a JPEG."""
    return isinstance(source, Path) and source.suffix.lower() in _JPEG_SUFFIXES


def _frame_of(source: Source, read: Reader, rng: np.random.Generator) -> Frame | None:
    """Return a source's coefficients, or `None` if it cannot be read."""
    frame = _stored_frame(source) if isinstance(source, Path) else None
    if frame is not None:
        return frame
    parts = read(source)
    return _saved_frame(parts[rng.integers(len(parts))], rng) if parts else None


def _band_of(frame: Frame, rng: np.random.Generator) -> Frame:
    """Return a copy of a random band of a frame."""
    units = unit_count(frame)
    band_units = _BAND_UNITS * -(-_BAND_BLOCKS * units // (block_count(frame) * _BAND_UNITS))
    start = int(rng.integers(max(units - band_units, 0) + 1))
    band = cut_units(frame, start, start + band_units)
    return [component._replace(coefficients=component.coefficients.copy()) for component in band]


def _varied(frame: Frame, rng: np.random.Generator) -> Frame:
    """Return a random band of a frame, which may be mirrored, transposed or made coarser."""
    if rng.random() < _TRANSPOSE_CHANCE:
        frame = [transposed(component) for component in frame]
    frame = _band_of(frame, rng)
    for axis in range(2):
        if rng.random() < 0.5:
            frame = [mirrored(component, axis) for component in frame]
    if rng.random() < _COARSEN_CHANCE and frame[0].table.mean() <= _COARSEST_TABLE:
        factor = rng.uniform(_LEAST_COARSENING, _MOST_COARSENING)
        frame = [_coarsened(component, factor, rng) for component in frame]
    return frame


def transposed(component: Component) -> Component:
    """Return the component of the same picture with its rows and columns exchanged."""
    coefficients, table, (down, across) = component
    coefficients = coefficients.swapaxes(0, 1).take(_TRANSPOSED_POSITIONS, 2)
    return Component(coefficients, table[_TRANSPOSED_POSITIONS], (across, down))


def mirrored(component: Component, axis: int) -> Component:
    """Return the component of the same picture with its rows (0) or its columns (1) reversed."""
    signs = (1 - 2 * (FREQUENCIES[:, axis] % 2)).astype(np.int16)
    return component._replace(coefficients=np.flip(component.coefficients, axis) * signs)


def _coarsened(component: Component, factor: float, rng: np.random.Generator) -> Component:
    """Return a component with steps that are about `factor` times as large."""
    steps = np.maximum(component.table, 1)
    table = np.rint(steps * factor).clip(max=np.iinfo(np.uint16).max)
    # Each value is first put at a random place within its old step, where it may have been.
    values = component.coefficients + (rng.random(component.coefficients.shape, np.float32) - 0.5)
    coefficients = np.rint(values * (steps / table).astype(np.float32)).astype(np.int16)
    return component._replace(coefficients=coefficients, table=table.astype(np.uint16))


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
