"""The layout of a file of rasters: where they lie, and all the file's other bytes.

The bytes of the rasters' segments are the file's *holes*. All the others are its *remainder*, and
they stay at their offsets, so no tag has to be understood.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import ClassVar

import numpy as np

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.form import Form
from bayesinr.io.layout import Shape, Volume, check_room, deflated, inflated
from bayesinr.io.part import SlicePlace
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.segments import (
    RasterVolume,
    Span,
    length_of,
    merged,
    spans_of,
    write_raster,
)
from bayesinr.limits import MAX_PARTS, check_file_size, streamed_limit
from bayesinr.runtime.blobs import Blob, LazyBytes, Spool

MOST_RASTERS = 4 * MAX_PARTS  # With those of pyramids and thumbnails.
_MOST_HOLES = 2**22
# A TIFF lists each strip or tile, which takes bytes. A layout may have so many segments besides,
# such as the slices of a stack, which simply follow each other.
MOST_UNLISTED = 2**20
# The holes may take this many times the bytes of their samples, and this many more for a segment.
_MOST_GROWTH = 9
_SPARE_BYTES = 2**12


@dataclass(frozen=True)
class RasterLayout:
    """A file as its rasters, its holes and its remainder. It is a `Layout`."""

    rasters: list[Raster]
    holes: list[Span]  # In order.
    remainder: bytes
    trailer_bytes: int = 0  # The remainder's last ones, which stay at the end if the file grows.
    packing: ClassVar[Packing] = Packing.RASTERS

    @classmethod
    def of(
        cls, file: Blob, rasters: list[Raster], max_pixels: int, trailer_bytes: int = 0
    ) -> "RasterLayout":
        """Return the layout of a file that has these rasters."""
        holes = merged([span for raster in rasters for span in spans_of(raster, file)])
        return cls(rasters, holes, remainder_of(file, holes, max_pixels), trailer_bytes)

    @cached_property
    def groups(self) -> list[list[Raster]]:
        """Return the rasters of each volume."""
        groups = dict[int, list[Raster]]()
        for raster in self.rasters:
            groups.setdefault(raster.volume, []).append(raster)
        return [groups[number] for number in sorted(groups)]

    @cached_property
    def places(self) -> dict[int, SlicePlace]:
        """Return where each raster's first slice lies among the volumes, by its `position`."""
        places = {}
        for volume, group in enumerate(self.groups):
            first_slice = 0
            for raster in group:
                places[raster.position] = SlicePlace(volume, first_slice)
                first_slice += raster.slices
        return places

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of each volume, whose slices are those of all its rasters."""
        shapes = []
        for group in self.groups:
            (_, rows, columns, channels), dtype = group[0].shape
            slices = sum(raster.slices for raster in group)
            shapes.append(Shape((slices, rows, columns, channels), dtype))
        return shapes

    @property
    def start(self) -> bytes:
        """Return the remainder, which starts as the file does."""
        return self.remainder

    @cached_property
    def size(self) -> int:
        """Return the length of the file."""
        return len(self.remainder) + length_of(self.holes)

    @property
    def _sample_bytes(self) -> int:
        """Return the bytes that all its samples take in memory."""
        return sum(raster.shape.nbytes for raster in self.rasters)

    def pack(self) -> bytes:
        """Return the Deflate of the holes, then the rasters field by field, then the remainder."""
        steps = np.diff([0, *_edges_of(self.holes)])
        numbers = [self.trailer_bytes, len(self.holes), *steps, len(self.rasters)]
        for field_values in zip(*self.rasters, strict=True):
            numbers += field_values
        return deflated(varints(*numbers) + self.remainder)

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "RasterLayout":
        """Return the layout that `pack` gave `content` for, unless it is impossible or too big."""
        layout = cls.unpack_unchecked(content, max_pixels)
        layout.check(max_pixels)
        return layout

    @classmethod
    def unpack_unchecked(cls, content: bytes, max_pixels: int) -> "RasterLayout":
        """Return the fields that `pack` gave `content` for. They may not agree with each other."""
        cursor = Cursor(inflated(content, max_pixels))
        trailer_bytes = cursor.varint()
        hole_count = cursor.varint()
        steps = read_numbers(cursor, 2 * hole_count, 2 * _MOST_HOLES)
        raster_count = cursor.varint()
        fields = [read_numbers(cursor, raster_count, MOST_RASTERS) for _ in Raster._fields]
        rasters = [Raster(*values) for values in zip(*fields, strict=True)]
        return cls(rasters, _spans_from(list(accumulate(steps))), cursor.rest(), trailer_bytes)

    def check(self, max_pixels: int) -> None:
        """Raise an error if a layout that was unpacked is impossible, or is over the limit."""
        if not self.is_valid():
            raise damaged("its source's layout is impossible")
        check_file_size(max(self.size, self._sample_bytes), streamed_limit(max_pixels))

    def is_valid(self) -> bool:
        """Return whether its parts agree, and joining takes work in proportion to the samples."""
        if not self.rasters or not all(raster.is_valid for raster in self.rasters):
            return False
        segment_count = sum(raster.segment_count for raster in self.rasters)
        most_hole_bytes = _MOST_GROWTH * self._sample_bytes + _SPARE_BYTES * segment_count
        return (
            all(map(_have_like_slices, self.groups))
            and len(self.places) == len(self.rasters)
            # Listing a segment takes bytes, so a small file cannot ask for endless work.
            and segment_count <= len(self.remainder) + MOST_UNLISTED
            and self.size - len(self.remainder) <= most_hole_bytes
            and all(end <= self.size for _, end in self.holes[-1:])
            and len(self.holes) <= _MOST_HOLES
            and self.trailer_bytes <= len(self.remainder)
        )

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        """Return the file with these samples in its holes. A large one is spooled in `folder`."""
        is_output = compact and folder is not None
        file = Spool(max(self.size, self._sample_bytes), folder, self.size, is_output=is_output)
        for offset, piece in Skeleton(self).pieces():
            file.write(offset, piece)
        try:
            for raster in self.rasters:
                self._write(file, raster, volumes, compact)
        except (ValueError, OverflowError, StopIteration, struct.error) as error:
            raise damaged("its source's samples do not fit their places") from error
        if len(file) > self.size:
            file.append(file[self.size - self.trailer_bytes : self.size])
        return file.done()

    def _write(self, file: Spool, raster: Raster, volumes: list[Volume], compact: bool) -> None:
        """Write one raster's samples into the file."""
        place = self.places[raster.position]
        write_raster(file, raster, volumes[place.volume], place.number, compact)

    def describes(self, file: Blob) -> bool:
        """Return whether a file has this length, and this remainder at the same offsets."""
        if len(file) != self.size:
            return False
        pieces = Skeleton(self).pieces()
        return all(file[offset : offset + len(piece)] == piece for offset, piece in pieces)

    def read(self, file: Blob) -> list[Volume]:
        """Return the file's volumes, which are read from it as they are asked for."""
        return [RasterVolume(group, file) for group in self.groups]


class Skeleton(LazyBytes):
    """The file of a layout with zeros in its holes. Its headers can be parsed with no samples."""

    def __init__(self, layout: RasterLayout) -> None:
        """Work out where each piece of the remainder lies, in the file and in the remainder."""
        self._remainder = layout.remainder
        self._spans = spans_between(layout.holes, layout.size)
        self._edges = list(accumulate((end - start for start, end in self._spans), initial=0))

    def __len__(self) -> int:
        """Return the length of the file."""
        return self._spans[-1][1]

    def pieces(self, first: int = 0) -> Iterator[tuple[int, memoryview]]:
        """Yield the offset in the file and the bytes of each piece, from the index `first` on."""
        remainder = memoryview(self._remainder)
        for index in range(first, len(self._spans)):
            offset, _ = self._spans[index]
            yield offset, remainder[self._edges[index] : self._edges[index + 1]]

    def read(self, start: int, count: int) -> bytes:
        """Return `count` bytes of the file, from the offset `start`."""
        data = bytearray(count)
        end = start + count
        first = bisect_right(self._spans, start, key=lambda span: span[0]) - 1
        for offset, piece in self.pieces(first):
            if offset >= end:
                break
            wanted = piece[max(start - offset, 0) : end - offset]
            place = max(offset - start, 0)
            data[place : place + len(wanted)] = wanted
        return bytes(data)


def remainder_of(file: Blob, holes: list[Span], max_pixels: int) -> bytes:
    """Return a file without its holes, unless that is too large for the limit or for memory."""
    check_room(len(file) - length_of(holes), max_pixels)
    return b"".join(file[start:end] for start, end in spans_between(holes, len(file)))


def _edges_of(spans: list[Span]) -> list[int]:
    """Return the start and the end of each span, in one flat list."""
    return [edge for span in spans for edge in span]


def _spans_from(edges: list[int]) -> list[Span]:
    """Return the spans that a flat list of starts and ends gives."""
    return list(zip(edges[::2], edges[1::2], strict=True))


def spans_between(holes: list[Span], size: int) -> list[Span]:
    """Return the spans before, between and after the holes of a file of this length."""
    return _spans_from([0, *_edges_of(holes), size])


def _have_like_slices(rasters: list[Raster]) -> bool:
    """Return whether the rasters' slices all have one shape and one type."""
    return len({(raster.shape.size[1:], raster.dtype) for raster in rasters}) == 1


def read_numbers(cursor: Cursor, count: int, most: int) -> list[int]:
    """Return the next `count` numbers. To ask for more than `most` shows that a file is damaged."""
    if count > most:
        raise damaged("its source has too many parts")
    return [cursor.varint(wide=True) for _ in range(count)]
