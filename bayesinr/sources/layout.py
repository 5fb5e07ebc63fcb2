"""What every way of taking a file apart gives."""

from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.errors import damaged
from bayesinr.format.deflate import deflate, inflate
from bayesinr.format.fields import Cursor, varint
from bayesinr.format.source import Packing
from bayesinr.memory import require_memory
from bayesinr.settings import check_file_size


class Shape(NamedTuple):
    size: tuple[int, int, int]  # (height, width, channels)
    dtype: np.dtype  # uint8 or uint16.


class Samples(NamedTuple):
    """Stored values, and what a bounded error must leave alone."""

    values: np.ndarray  # Of a `Shape`.
    top: int  # The largest value that the file can hold.
    exact: tuple[int, ...] = ()  # The channels of alpha, of indices and the like.
    keys: tuple[int, ...] = ()  # For each channel, the value that means no-data or transparent.


class Layout(Protocol):
    """All of a file but its samples, which no code has to understand."""

    @property
    def packing(self) -> Packing: ...

    @property
    def shapes(self) -> list[Shape]: ...

    def pack(self) -> bytes: ...

    def join(self, arrays: list[np.ndarray], *, compact: bool) -> bytes:
        """The file. If it is only to be read again, it need not be `compact`."""

    def describes(self, file: bytes) -> bool:
        """Whether this is the file that it was taken from, but for the samples."""

    def read(self, file: bytes) -> list[np.ndarray]:
        """The samples of a file that it `describes`, or that it has joined."""


class Split(NamedTuple):
    layout: Layout
    samples: list[Samples]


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
    check_file_size(size, max_pixels)
    require_memory(3 * size)
