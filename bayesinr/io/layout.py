"""What every way of splitting a file gives: volumes of samples, and a layout.

A *volume* is an array of (slices, rows, columns, channels), which may lie on disk. A *layout* is
all of a file but its samples. It is packed into the compressed file as it is, and later joins the
decoded samples to the file again.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.form import Form, Shape4
from bayesinr.limits import check_file_size
from bayesinr.runtime.blobs import HELD_BYTES, Blob
from bayesinr.runtime.memory import require_memory
from bayesinr.sensor import NoiseBound, Turns

_MOST_PIXELS_HELD = 2**30 - 2**20  # So that a varint holds the length of a file of that many.
_FORMS_HELD = 3  # Bytes that are being restored are in memory up to this many times.


class Shape(NamedTuple):
    """The size and the sample type of a volume."""

    size: Shape4  # (slices, rows, columns, channels).
    dtype: np.dtype  # In this machine's byte order.

    @property
    def nbytes(self) -> int:
        """Return the bytes that the volume's samples take."""
        return math.prod(self.size) * self.dtype.itemsize


class Volume(Protocol):
    """An array of (slices, rows, columns, channels), or one on disk that is read in blocks."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Return the four sizes."""

    @property
    def dtype(self) -> np.dtype:
        """Return the type of its samples, in either byte order."""

    def __getitem__(self, block: tuple[slice, slice], /) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""


class Samples(NamedTuple):
    """A volume of stored values, and what a bounded error must leave alone in it."""

    values: Volume
    exact: tuple[int, ...] = ()  # The channels of alpha, of indices and the like.
    keys: tuple[float, ...] = ()  # For each channel, the value that means no-data or transparent.
    period: int = 1  # How many slices in turn are the channels of one moment or depth.
    # A header may tell readers to take each value for `gain * value + zero`.
    gain: float = 1
    zero: float = 0
    is_opaque: bool = False  # Whether they are only bytes of a file, and not worth predicting.
    saturation: float = math.inf  # No sample from this value up moves, and no other one reaches it.
    # The encoder adds these two, for a bound in units of noise.
    turns: Turns | None = None
    noise: NoiseBound | None = None


class Layout(Protocol):
    """All of a file but its samples, which no other code has to understand."""

    @property
    def packing(self) -> Packing:
        """Return the number by which a compressed file names this kind of layout."""

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of each volume that it joins."""

    @property
    def start(self) -> bytes:
        """Return enough of the file's first bytes to tell its format, if it has any volumes."""

    def pack(self) -> bytes:
        """Return the layout as a compressed file holds it."""

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        """Return the file with these samples. If it is large, it is spooled in `folder`.

        A file that will only be read again need not be `compact`, which saves time.
        """

    def describes(self, file: Blob) -> bool:
        """Return whether this is the file that it was taken from, but for the samples."""

    def read(self, file: Blob) -> list[Volume]:
        """Return the samples of a file that it `describes`, or that it has joined."""


class Split(NamedTuple):
    """A file that is taken apart. One that is kept whole has no samples."""

    layout: Layout
    samples: list[Samples]
    form: Form | None = None  # That of the first volume, if that volume is all of the picture.


def shape_of(volume: Volume) -> Shape:
    """Return a volume's size, and its type in this machine's byte order."""
    slices, rows, columns, channels = volume.shape
    return Shape((slices, rows, columns, channels), volume.dtype.newbyteorder("="))


def ranges_in(block: tuple[slice, slice], shape: tuple[int, ...]) -> tuple[range, range]:
    """Return the slices and the rows that `block` selects from a volume of this shape."""
    slices, rows = block
    return range(shape[0])[slices], range(shape[1])[rows]


def blocks_of(shape: Shape, depth: int = 1, height: int = 1) -> Iterator[tuple[slice, slice]]:
    """Yield the slices and the rows of blocks that cover a volume, each small enough to hold.

    A block has `depth` slices, and a multiple of `height` rows. The last ones may have fewer.
    """
    if not shape.nbytes:
        return
    slices, rows = shape.size[:2]
    bands_held = HELD_BYTES * slices * rows // (shape.nbytes * depth * height)
    block_rows = max(bands_held, 1) * height
    for first in range(0, slices, depth):
        for top in range(0, rows, block_rows):
            yield slice(first, min(first + depth, slices)), slice(top, min(top + block_rows, rows))


def deflated(data: bytes) -> bytes:
    """Return the length of `data` and then its Deflate, so that a reader can refuse it unread."""
    return varint(len(data)) + deflate(data) if data else b""


def inflated(data: bytes, max_pixels: int) -> bytes:
    """Return what `deflated` was given, unless that is too large for the limit or for memory."""
    if not data:
        return b""
    cursor = Cursor(data)
    size = cursor.varint()
    check_room(size, max_pixels)
    content = inflate(cursor.rest(), size, "source")
    if len(content) != size:
        raise damaged("its source has the wrong length")
    return content


def check_room(size: int, max_pixels: int) -> None:
    """Raise an error if restoring this many bytes is past the limit, or would not fit in memory."""
    check_file_size(size, min(max_pixels, _MOST_PIXELS_HELD))
    require_memory(_FORMS_HELD * size)
