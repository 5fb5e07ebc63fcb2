"""A PNG as its stored samples or indices, and every chunk but `IDAT`."""

import io
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.picture import row_slices
from bayesinr.io.bits import dtype_for, pack_rows
from bayesinr.io.formats.png.chunks import HEADER_END, MAGIC, chunk, chunks, is_sound
from bayesinr.io.layout import Samples, Shape, Split, Volume, check_room, deflated, inflated
from bayesinr.limits import check_size
from bayesinr.runtime.blobs import Blob

_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGB_ALPHA = 0, 2, 3, 4, 6
_CHANNELS = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGB_ALPHA: 4}
_END = chunk(b"IEND", b"")
# Each pass's first row and column, and its steps down and across.
_ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
_ADAM7 += [(1, 0, 2, 1)]
_NO_FILTER, _PAETH = 0, 4
_IDAT_BYTES = 2**20


@dataclass(frozen=True)
class Png:
    width: int
    height: int
    depth: int
    colour_type: int
    is_interlaced: bool
    before: bytes  # The chunks between the header and the pixels.
    after: bytes  # All that follows the pixels.
    packing = Packing.PNG

    @property
    def shapes(self) -> list[Shape]:
        size = 1, self.height, self.width, _CHANNELS[self.colour_type]
        return [Shape(size, dtype_for(self.depth))]

    def pack(self) -> bytes:
        flags = self.depth.bit_length() - 1 | self.colour_type << 3 | self.is_interlaced << 6
        is_bare = (self.before, self.after) == (b"", _END)
        rest = b"" if is_bare else deflated(framed(self.before) + self.after)
        return varints(flags, self.width, self.height) + rest

    @classmethod
    def unpack(cls, data: bytes, max_pixels: int) -> "Png":
        cursor = Cursor(data)
        flags, width, height = cursor.varint(), cursor.varint(), cursor.varint()
        depth, kind = 1 << (flags & 7), flags >> 3 & 7
        if depth > 16 or kind not in _CHANNELS or flags > 127:
            raise damaged("its PNG's header is impossible")
        check_size(width, height, max_pixels)
        check_room(width * height * _CHANNELS[kind] * dtype_for(depth).itemsize, max_pixels)
        rest = Cursor(inflated(cursor.rest(), max_pixels) or framed(b"") + _END)
        return cls(width, height, depth, kind, bool(flags >> 6), rest.framed(), rest.rest())

    def _start(self, colour_type: int) -> bytes:
        fields = self.width, self.height, self.depth, colour_type, self.is_interlaced
        return MAGIC + chunk(b"IHDR", struct.pack(">IIBB2xB", *fields))

    def _passes(self, values: np.ndarray) -> Iterator[np.ndarray]:
        steps = _ADAM7 if self.is_interlaced else [(0, 0, 1, 1)]
        return (x for y, left, down, right in steps if (x := values[y::down, left::right]).size)

    def _lines(self, values: np.ndarray, compact: bool) -> Iterator[bytes]:
        """Filtered, each after its filter's number."""
        is_smooth = compact and self.depth >= 8 and self.colour_type != _PALETTE
        for own in self._passes(values):
            flat = own.reshape(len(own), -1)
            if self.depth < 8:
                lines = pack_rows(flat, self.depth)
            else:
                lines = flat.astype(flat.dtype.newbyteorder(">"), "C").view(np.uint8)
            for rows in row_slices(lines):
                body = _paeth(lines, rows, own[0, 0].nbytes) if is_smooth else lines[rows]
                yield np.insert(body, 0, _PAETH if is_smooth else _NO_FILTER, 1).tobytes()

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> bytes:
        stream, (values,) = zlib.compressobj(6 * compact), volumes[0][:, :]
        data = b"".join([*map(stream.compress, self._lines(values, compact)), stream.flush()])
        starts = range(0, len(data), _IDAT_BYTES)
        pixels = (chunk(b"IDAT", data[start : start + _IDAT_BYTES]) for start in starts)
        return b"".join([self._start(self.colour_type), self.before, *pixels, self.after])

    def describes(self, file: Blob) -> bool:
        return _layout_of(bytes(file)) == self

    def _idat(self, file: Blob) -> bytes:
        return file[HEADER_END + len(self.before) : len(file) - len(self.after)]

    def read(self, file: Blob) -> list[Volume]:
        if self.depth == 16:
            import imagecodecs

            bare = self._start(self.colour_type) + self._idat(file) + _END
            return [np.atleast_3d(imagecodecs.png_decode(bare))[None]]
        start = self._start(self.colour_type)
        if _CHANNELS[self.colour_type] == 1:  # Pillow widens greys, but gives indices as stored.
            start = self._start(_PALETTE) + chunk(b"PLTE", bytes(3 << self.depth))
        image = Image.open(io.BytesIO(start + self._idat(file) + _END), formats=["PNG"])
        return [np.atleast_3d(np.asarray(image))[None]]

    def holds_only_samples(self, file: bytes) -> bool:
        """Whether its `IDAT` has nothing after the last row."""
        passes = self._passes(np.broadcast_to(0, self.shapes[0].size[1:]))
        left = sum(len(x) * (1 + (x[0].size * self.depth + 7) // 8) for x in passes)
        stream = zlib.decompressobj()
        for _, whole in chunks(MAGIC + self._idat(file)):
            left -= len(stream.decompress(whole[8:-4], max(left, 0) + 1))
            if left < 0 or not is_sound(whole):
                return False
        return stream.eof and not stream.unused_data and not left


def _paeth(lines: np.ndarray, rows: slice, pixel_bytes: int) -> np.ndarray:
    some = lines[max(rows.start - 1, 0) : rows.stop]
    padded = np.pad(some, ((int(not rows.start), 0), (pixel_bytes, 0))).astype(np.int16)
    left, above, corner = (
        padded[1:, :-pixel_bytes],
        padded[:-1, pixel_bytes:],
        padded[:-1, :-pixel_bytes],
    )
    to_left, to_above = np.abs(above - corner), np.abs(left - corner)
    to_corner = np.abs(left + above - 2 * corner)
    guess = np.where(to_above <= to_corner, above, corner)
    guess = np.where(to_left <= np.minimum(to_above, to_corner), left, guess)
    return (padded[1:, pixel_bytes:] - guess).astype(np.uint8)


def _layout_of(file: bytes) -> Png | None:
    if not file.startswith(MAGIC) or len(file) < HEADER_END:
        return None
    position, first, last = len(MAGIC), 0, 0
    for name, whole in chunks(file):
        if name == b"IDAT":
            if first and position != last:
                return None
            first, last = first or position, position + len(whole)
        position += len(whole)
    width, height, depth, kind, interlace = struct.unpack_from(">IIBB2xB", file, 16)
    layout = Png(width, height, depth, kind, bool(interlace), file[HEADER_END:first], file[last:])
    return layout if first and file.startswith(layout._start(kind)) else None


def split(file: bytes) -> Split | None:
    if not (layout := _layout_of(file)) or not layout.holds_only_samples(file):
        return None
    kind, channels = layout.colour_type, _CHANNELS[layout.colour_type]
    is_exact = kind == _PALETTE or layout.depth < 8 or kind in (_GREY_ALPHA, _RGB_ALPHA)
    key = next((bytes(x[8:-4]) for name, x in chunks(file) if name == b"tRNS"), b"")
    top, has_key = 2**layout.depth - 1, kind in (_GREY, _RGB) and len(key) == 2 * channels
    keys = tuple(x & top for x in struct.unpack(f">{channels}H", key)) if has_key else ()
    (values,) = layout.read(file)
    return Split(layout, [Samples(values, (channels - 1,) * is_exact, keys)])
