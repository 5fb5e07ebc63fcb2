"""What every way of taking a file apart gives."""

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


class Shape(NamedTuple):
    size: Shape4
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.size) * self.dtype.itemsize


class Volume(Protocol):
    """(slices, rows, columns, channels): an array, or one on disk that is read in blocks."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, block: tuple[slice, slice], /) -> np.ndarray:
        """These slices and rows."""


def shape_of(volume: Volume) -> Shape:
    slices, rows, columns, channels = volume.shape
    return Shape((slices, rows, columns, channels), volume.dtype.newbyteorder("="))


def blocks_of(shape: Shape, depth: int = 1, height: int = 1) -> Iterator[tuple[slice, slice]]:
    """Each has `depth` slices, and as many times `height` rows as can be held."""
    slices, rows = shape.size[:2]
    if shape.nbytes:
        count = max(HELD_BYTES * slices * rows // (shape.nbytes * depth * height), 1) * height
        for first in range(0, slices, depth):
            for top in range(0, rows, count):
                yield slice(first, min(first + depth, slices)), slice(top, min(top + count, rows))


class Samples(NamedTuple):
    """Stored values, and what a bounded error must leave alone."""

    values: Volume
    exact: tuple[int, ...] = ()  # The channels of alpha, of indices and the like.
    keys: tuple[float, ...] = ()  # For each channel, the value that means no-data or transparent.
    period: int = 1  # How many slices in turn are the channels of one moment or depth.


class Layout(Protocol):
    """All of a file but its samples, which no code has to understand."""

    @property
    def packing(self) -> Packing: ...

    @property
    def shapes(self) -> list[Shape]: ...

    def pack(self) -> bytes: ...

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        """The file, in `folder` if it is large. If only read again, it need not be `compact`."""

    def describes(self, file: Blob) -> bool:
        """Whether this is the file that it was taken from, but for the samples."""

    def read(self, file: Blob) -> list[Volume]:
        """The samples of a file that it `describes`, or that it has joined."""


class Split(NamedTuple):
    layout: Layout
    samples: list[Samples]
    form: Form | None = None  # Of the first volume, if that is all of the picture.


def deflated(data: bytes) -> bytes:
    """With its length first, so that a reader can refuse it unread."""
    return varint(len(data)) + deflate(data) if data else b""


def inflated(data: bytes, max_pixels: int) -> bytes:
    if not data:
        return b""
    check_room(size := (cursor := Cursor(data)).varint(), max_pixels)
    if len(content := inflate(cursor.rest(), size, "source")) != size:
        raise damaged("its source has the wrong length")
    return content


def check_room(size: int, max_pixels: int) -> None:
    """For restoring this many bytes, which are held in up to three forms at once."""
    check_file_size(size, min(max_pixels, 2**30 - 2**20))  # A varint holds its length.
    require_memory(3 * size)
