"""Rows of samples in a file: one run of bytes, or a TIFF page's strips or tiles."""

import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesinr.io.bits import dtype_for, pack_rows, unpack_rows
from bayesinr.io.layout import Shape

UNSIGNED, SIGNED, FLOATING = 1, 2, 3  # TIFF's sample formats,
_DIFFERENCES, _BYTE_DIFFERENCES = 2, 3  # and its predictors.


class Compression(IntEnum):
    """By TIFF's numbers."""

    NONE = 1
    LZW = 5
    DEFLATE = 8
    PACKBITS = 32773
    LZMA = 34925
    ZSTD = 50000


_STRONGEST = {Compression.DEFLATE: 12, Compression.LZMA: 9, Compression.ZSTD: 19}


class Segment(NamedTuple):
    """Where a strip or a tile lies in the samples."""

    number: int  # Of its slice.
    rows: range
    columns: slice
    channels: slice


class Raster(NamedTuple):
    """Its segments come slice by slice, then plane by plane, and then row by row."""

    height: int  # With the padding of any tiles,
    width: int  # as is this.
    channels: int  # Side by side in a pixel.
    bits: int
    row_bytes: int  # Of a segment, with any padding, which is zeros.
    segment_height: int
    segment_width: int
    planes: int = 1  # Channels that are stored one after another.
    slices: int = 1  # Of a stack.
    is_big_endian: int = 1
    sample_format: int = UNSIGNED
    predictor: int = 1
    compression: int = Compression.NONE
    # Where its segments start, one after another. Or, if there is a second position, those of the
    # TIFF entries that list the segments' offsets and lengths.
    position: int = 0
    lengths_position: int = 0
    volume: int = 0  # Whose next slices these are.

    @property
    def is_valid(self) -> bool:
        is_whole = self.bits in (8, 16, 32, 64)
        return (
            min(self[:9]) > 0
            and (is_whole or (self.bits < 16 and self.predictor == self.sample_format == 1))
            and self.sample_format in (UNSIGNED, SIGNED, FLOATING)[: 2 + (self.bits > 8)]
            and self.predictor in (1, _DIFFERENCES, _BYTE_DIFFERENCES)
            and self.compression in list(Compression)
            and bool(self.lengths_position or self.compression == Compression.NONE)
            and self.width % self.segment_width == 0
            and (self.width == self.segment_width or self.height % self.segment_height == 0)
            and 0 <= self.row_bytes - (self.segment_width * self.channels * self.bits + 7) // 8 < 8
        )

    @property
    def has_padding(self) -> bool:
        return 8 * self.row_bytes > self.segment_width * self.channels * self.bits

    @property
    def dtype(self) -> np.dtype:
        if self.bits % 8:
            return dtype_for(self.bits)
        return np.dtype(f"{'uif'[self.sample_format - 1]}{self.bits // 8}")

    @property
    def shape(self) -> Shape:
        return Shape(
            (self.slices, self.height, self.width, self.planes * self.channels), self.dtype
        )

    @property
    def _grid(self) -> tuple[int, int]:
        return -(-self.height // self.segment_height), self.width // self.segment_width

    @property
    def segment_count(self) -> int:
        return self.slices * self.planes * self._grid[0] * self._grid[1]

    def segment(self, number: int) -> Segment:
        rest, column = divmod(number, self._grid[1])
        rest, row = divmod(rest, self._grid[0])
        (own, plane), top = divmod(rest, self.planes), row * self.segment_height
        return Segment(
            own,
            range(top, min(top + self.segment_height, self.height)),
            slice(column * self.segment_width, (column + 1) * self.segment_width),
            slice(plane * self.channels, (plane + 1) * self.channels),
        )

    def segments_over(self, own: int, rows: range) -> Iterator[int]:
        """The numbers of those that hold these rows of a slice."""
        down, across = self._grid
        first, last = rows[0] // self.segment_height, rows[-1] // self.segment_height
        for plane in range(own * self.planes, (own + 1) * self.planes):
            yield from range((plane * down + first) * across, (plane * down + last + 1) * across)

    def _stored_type(self) -> np.dtype:
        is_big = self.is_big_endian or self.predictor == _BYTE_DIFFERENCES
        return np.dtype(f"{'>' if is_big else '<'}u{self.bits // 8}")

    def rows_of(self, window: np.ndarray) -> np.ndarray:
        """(rows, `row_bytes`) of (rows, columns, channels), before compression."""
        values, count = np.ascontiguousarray(window).view(f"u{window.itemsize}"), len(window)
        if self.bits % 8:
            rows = pack_rows(values.reshape(count, -1), self.bits)
        else:
            values = _differences(values) if self.predictor == _DIFFERENCES else values
            rows = values.astype(self._stored_type()).reshape(count, -1).view(np.uint8)
        if self.predictor == _BYTE_DIFFERENCES:  # All the highest bytes come first.
            rows = rows.reshape(count, -1, window.itemsize).swapaxes(1, 2)
            rows = _differences(rows.reshape(count, -1, self.channels)).reshape(count, -1)
        padding = self.row_bytes - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, padding))) if padding else rows

    def samples_of(self, rows: np.ndarray) -> np.ndarray:
        """Undo `rows_of`."""
        count, shape = self.segment_width * self.channels, (len(rows), self.segment_width, -1)
        if self.bits % 8:
            return unpack_rows(rows, count, self.bits).reshape(shape)
        rows, word = rows[:, : count * self.bits // 8], f"u{self.bits // 8}"
        if self.predictor == _BYTE_DIFFERENCES:
            rows = rows.reshape(len(rows), -1, self.channels).cumsum(1, np.uint8)
            rows = rows.reshape(len(rows), -1, count).swapaxes(1, 2).reshape(len(rows), -1)
        values = np.ascontiguousarray(rows).view(self._stored_type()).reshape(shape)
        values = values.cumsum(1, word) if self.predictor == _DIFFERENCES else values
        return values.astype(word, copy=False).view(self.dtype)

    def compressed(self, rows: np.ndarray, room: float) -> bytes:
        """Harder, if the usual effort gives more than `room` bytes."""
        import imagecodecs

        encode = getattr(imagecodecs, f"{Compression(self.compression).name.lower()}_encode")
        data = bytes(encode(rows))  # PackBits packs each row of an array alone, as TIFF asks.
        if len(data) > room and (level := _STRONGEST.get(Compression(self.compression))):
            return min(data, bytes(encode(rows, level=level)), key=len)
        return data

    def decompressed(self, data: bytes, rows: int) -> np.ndarray:
        """Raises `ValueError` unless it is exactly this many rows."""
        size = rows * self.row_bytes
        if self.compression == Compression.DEFLATE:
            data = zlib.decompressobj().decompress(data, size + 1)
        elif self.compression != Compression.NONE:
            import imagecodecs

            name = Compression(self.compression).name.lower()
            data = getattr(imagecodecs, f"{name}_decode")(data, out=size + 1)
        return np.frombuffer(data, np.uint8).reshape(rows, self.row_bytes)


def _differences(values: np.ndarray) -> np.ndarray:
    return np.diff(values, axis=1, prepend=values.dtype.type(0))
