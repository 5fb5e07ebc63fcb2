"""A PNG as its stored samples or indices, and every chunk but `IDAT`, which holds those.

The joined file has the same chunks and the same samples. Its `IDAT` is compressed anew.
"""

import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np

from bayesinr.bitstream.fields import Cursor, framed, varints
from bayesinr.bitstream.source import Packing
from bayesinr.errors import ImageError, damaged
from bayesinr.image.cropping import check_page, cropped, ranges_of
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.bits import dtype_for
from bayesinr.io.failures import explained
from bayesinr.io.formats.png.chunks import (
    CHANNELS,
    END,
    GREY,
    GREY_ALPHA,
    HEADER_END,
    MAGIC,
    PALETTE,
    RGB,
    RGB_ALPHA,
    Header,
    chunk,
    chunks,
)
from bayesinr.io.formats.png.reading import read
from bayesinr.io.formats.png.scanlines import scanline_bytes, zlib_chunks
from bayesinr.io.layout import Samples, Shape, Split, Volume, check_room, deflated, inflated
from bayesinr.io.limits import Limits
from bayesinr.io.page import UPRIGHT, picture_of_pages
from bayesinr.io.part import HeldSamples, Part
from bayesinr.io.pillow import opened_as
from bayesinr.limits import check_size
from bayesinr.runtime.blobs import Blob

_DEFLATE_LEVEL = 6
# A packed layout starts with flags: three bits for the log of the depth, three for the colour
# type, and one for interlacing.
_THREE_BITS = 0b111
_COLOUR_TYPE_SHIFT = 3
_INTERLACED = 1 << 6


@dataclass(frozen=True)
class PngLayout:
    """All of a PNG but its samples. It is a `Layout`."""

    header: Header
    before: bytes  # The chunks between the header and the pixels.
    after: bytes  # All that follows the pixels.
    packing: ClassVar[Packing] = Packing.PNG
    start: ClassVar[bytes] = MAGIC

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of its one volume, which has one slice."""
        return [_shape_of(self.header)]

    def pack(self) -> bytes:
        """Return the header's fields, and then the other chunks unless there is only `IEND`."""
        header = self.header
        flags = header.depth.bit_length() - 1
        flags |= header.colour_type << _COLOUR_TYPE_SHIFT
        flags |= _INTERLACED if header.is_interlaced else 0
        is_bare = not self.before and self.after == END
        others = b"" if is_bare else deflated(framed(self.before) + self.after)
        return varints(flags, header.width, header.height) + others

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "PngLayout":
        """Return the layout that `pack` gave `content` for, unless it is impossible or too big."""
        cursor = Cursor(content)
        flags = cursor.varint()
        header = Header(
            width=cursor.varint(),
            height=cursor.varint(),
            depth=1 << (flags & _THREE_BITS),
            colour_type=(flags >> _COLOUR_TYPE_SHIFT) & _THREE_BITS,
            is_interlaced=bool(flags & _INTERLACED),
        )
        if header.depth > 16 or header.colour_type not in CHANNELS or flags >= 2 * _INTERLACED:
            raise damaged("its PNG's header is impossible")
        check_size(header.width, header.height, max_pixels)
        check_room(_shape_of(header).nbytes, max_pixels)
        others = Cursor(inflated(cursor.rest(), max_pixels) or framed(b"") + END)
        return cls(header, before=others.framed(), after=others.rest())

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> bytes:
        """Return the file with these samples. Unless it is `compact`, they are not compressed."""
        (samples,) = volumes[0][:, :]
        pixels = zlib_chunks(samples, self.header, _DEFLATE_LEVEL if compact else 0)
        return b"".join([self.header.file_start(), self.before, *pixels, self.after])

    def describes(self, file: Blob) -> bool:
        """Return whether a file has this header and these chunks."""
        return _layout_of(bytes(file)) == self

    def read(self, file: Blob) -> list[Volume]:
        """Return the file's samples or indices as they are stored, with no palette or key."""
        header = self.header
        rest = self.pixel_chunks_in(file) + END
        if header.depth == 16:
            import imagecodecs

            samples = imagecodecs.png_decode(header.file_start() + rest)
        elif CHANNELS[header.colour_type] == 1:  # Pillow widens greys, but gives indices as stored.
            start = header._replace(colour_type=PALETTE).file_start()
            black_palette = chunk(b"PLTE", bytes(3 * 2**header.depth))
            samples = np.asarray(opened_as("PNG", start + black_palette + rest))
        else:
            samples = np.asarray(opened_as("PNG", header.file_start() + rest))
        return [np.atleast_3d(samples)[None]]

    def pixel_chunks_in(self, file: Blob) -> bytes:
        """Return all the `IDAT` chunks of a file that has this layout."""
        return file[HEADER_END + len(self.before) : len(file) - len(self.after)]


def split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless its `IDAT` holds anything but the samples."""
    data = bytes(file)
    layout = _layout_of(data)
    if not layout or not _holds_only_samples(layout.pixel_chunks_in(data), layout.header):
        return None
    header = layout.header
    # The last channel is alpha, an index, or grey of very few levels.
    last_is_exact = header.colour_type in (PALETTE, GREY_ALPHA, RGB_ALPHA) or header.depth < 8
    exact = (CHANNELS[header.colour_type] - 1,) if last_is_exact else ()
    (values,) = layout.read(data)
    return Split(layout, [Samples(values, exact, _colour_key(data, header))])


def read_part(layout: PngLayout, samples: HeldSamples, part: Part) -> Picture | None:
    """Return the picture of a region, by joining and reading a PNG of that region alone.

    The result is `None` if the picture is turned, so that its rows are not the stored ones.
    """
    if part.is_all:
        return None
    check_page(part.page or 1, 1)
    header = layout.header
    size = header.width, header.height
    rows, columns = ranges_of(part.region, *part.shown_size)
    if part.shown_size != size:
        return None
    indices = range(1), rows, columns, range(CHANNELS[header.colour_type])
    region_layout = replace(layout, header=header._replace(width=len(columns), height=len(rows)))
    with suppress(ImageError):  # An animation's frames do not fit another size.
        volume = samples.read(0, indices, part.threads, part.progress)
        with explained():
            pages = read(region_layout.join([volume], compact=False), Limits(part.max_pixels))
        if pages[0].stored_orientation == UPRIGHT:
            return cropped(picture_of_pages(pages), [size], part.region)
    return None


def why_not_in_c(layout: PngLayout, max_pixels: int) -> str | None:
    """Return what kind of PNG it is, if the C decoder cannot draw it."""
    names = {item.name for item in chunks(MAGIC + layout.before)}
    if b"acTL" in names and b"fcTL" not in names:
        return "an animation that hides its default image"
    return None


def _shape_of(header: Header) -> Shape:
    """Return the shape of the volume of a file with this header."""
    size = 1, header.height, header.width, CHANNELS[header.colour_type]
    return Shape(size, dtype_for(header.depth))


def _layout_of(file: bytes) -> PngLayout | None:
    """Return a PNG's layout, if its header is sound and its `IDAT` chunks are in one run."""
    if not file.startswith(MAGIC) or len(file) < HEADER_END:
        return None
    position = len(MAGIC)
    pixels_start = pixels_end = 0
    for name, whole in chunks(file):
        if name == b"IDAT":
            if pixels_start and position != pixels_end:
                return None
            pixels_start = pixels_start or position
            pixels_end = position + len(whole)
        position += len(whole)
    header = Header.of(file)
    if not pixels_start or not file.startswith(header.file_start()):
        return None
    return PngLayout(header, before=file[HEADER_END:pixels_start], after=file[pixels_end:])


def _holds_only_samples(pixel_chunks: bytes, header: Header) -> bool:
    """Return whether the `IDAT` chunks are sound, and have all scanlines and nothing after them."""
    bytes_left = scanline_bytes(header)
    stream = zlib.decompressobj()
    for item in chunks(MAGIC + pixel_chunks):
        bytes_left -= len(stream.decompress(item.content, bytes_left + 1))
        if bytes_left < 0 or not item.is_sound:
            return False
    return stream.eof and not stream.unused_data and not bytes_left


def _colour_key(file: bytes, header: Header) -> tuple[int, ...]:
    """Return each channel's value in the colour that `tRNS` makes transparent, if there is one."""
    channels = CHANNELS[header.colour_type]
    content = next((bytes(item.content) for item in chunks(file) if item.name == b"tRNS"), b"")
    if header.colour_type not in (GREY, RGB) or len(content) != 2 * channels:
        return ()
    top = 2**header.depth - 1
    return tuple(value & top for value in struct.unpack(f">{channels}H", content))
