"""Rows of samples in a file: one run of bytes, or a TIFF page's strips or tiles."""

import zlib
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesinr.images.bits import dtype_for, pack_rows, unpack_rows
from bayesinr.sources.layout import Shape


class Compression(IntEnum):
    """By TIFF's numbers."""

    NONE = 1
    LZW = 5
    DEFLATE = 8
    PACKBITS = 32773
    LZMA = 34925
    ZSTD = 50000


_STRONGEST = {Compression.DEFLATE: 12, Compression.LZMA: 9, Compression.ZSTD: 19}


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
    is_signed: int = 0
    is_differenced: int = 0  # TIFF's horizontal predictor.
    compression: int = Compression.NONE
    # Where its segments start, one after another. Or, if there is a second position, those of the
    # TIFF entries that list the segments' offsets and lengths.
    position: int = 0
    lengths_position: int = 0

    @property
    def is_valid(self) -> bool:
        is_whole = self.bits in (8, 16, 32, 64)
        return (
            min(self[:9]) > 0
            and (is_whole or (self.bits < 16 and not self.is_differenced))
            and self.compression in list(Compression)
            and bool(self.lengths_position or self.compression == Compression.NONE)
            and self.width % self.segment_width == 0
            and 0 <= self.row_bytes - (self.segment_width * self.channels * self.bits + 7) // 8 < 8
        )

    @property
    def shape(self) -> Shape:
        """Of a slice. A sample of 32 or 64 bits is several channels of 16."""
        channels = self.planes * self.channels * max(self.bits // 16, 1)
        return Shape((self.height, self.width, channels), dtype_for(self.bits))

    @property
    def segment_count(self) -> int:
        across, down = self.width // self.segment_width, -(-self.height // self.segment_height)
        return self.slices * self.planes * down * across

    def windows(self, slices: list[np.ndarray]) -> Iterator[np.ndarray]:
        """Each segment's part of the samples."""
        for plane in (x for values in slices for x in np.split(values, self.planes, 2)):
            for top in range(0, self.height, self.segment_height):
                strip = plane[top : top + self.segment_height]
                yield from np.split(strip, self.width // self.segment_width, 1)

    @property
    def sign_bit(self) -> int:
        """Flipping it makes signed samples unsigned, in the same order."""
        return 1 << self.bits - 1 if self.is_signed and self.bits <= 16 else 0

    def _stored_type(self) -> np.dtype:
        return np.dtype(f"{'>' if self.is_big_endian else '<'}u{self.bits // 8}")

    def rows_of(self, window: np.ndarray) -> np.ndarray:
        """(rows, `row_bytes`), before compression."""
        values = np.ascontiguousarray(window ^ self.sign_bit, window.dtype.newbyteorder("<"))
        if self.bits % 8:
            rows = pack_rows(values.reshape(len(values), -1), self.bits)
        else:
            values = values.view(f"<u{self.bits // 8}")
            if self.is_differenced:
                values = np.diff(values, axis=1, prepend=values.dtype.type(0))
            rows = values.astype(self._stored_type()).reshape(len(values), -1).view(np.uint8)
        padding = self.row_bytes - rows.shape[1]
        return np.pad(rows, ((0, 0), (0, padding))) if padding else rows

    def samples_of(self, rows: np.ndarray) -> np.ndarray:
        """Undo `rows_of`."""
        count, shape = self.segment_width * self.channels, (len(rows), self.segment_width, -1)
        if self.bits % 8:
            return unpack_rows(rows, count, self.bits).reshape(shape) ^ self.sign_bit
        stored = np.ascontiguousarray(rows[:, : count * self.bits // 8]).view(self._stored_type())
        values = stored.reshape(shape)
        if self.is_differenced:
            values = values.cumsum(1, f"u{self.bits // 8}")
        values = values.astype(f"<u{self.bits // 8}", copy=False)
        return values.view(dtype_for(self.bits).newbyteorder("<")) ^ self.sign_bit

    def compressed(self, rows: np.ndarray, room: float) -> bytes:
        """Harder, if the usual effort gives more than `room` bytes."""
        if self.compression == Compression.NONE:
            return rows.tobytes()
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
