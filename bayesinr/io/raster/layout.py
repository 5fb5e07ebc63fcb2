"""A file as rasters of samples, and all its other bytes, which stay at their offsets.

So no tag has to be understood.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np

from bayesinr.bitstream.fields import Cursor, varints
from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.io.layout import Shape, Volume, check_room, deflated, inflated
from bayesinr.io.raster.geometry import Raster
from bayesinr.io.raster.segments import RasterVolume, Span, merged, spans_of, write_raster
from bayesinr.limits import MAX_PARTS, check_file_size, streamed_limit
from bayesinr.runtime.blobs import Blob, LazyBytes, Spool

_MOST_RASTERS = 4 * MAX_PARTS  # With those of pyramids and thumbnails.
_MOST_UNLISTED = 2**20  # Slices that no directory lists.
_SPARE_BYTES = 2**12  # That a segment may have beyond twice its samples.


def _between(holes: list[Span], size: int) -> list[Span]:
    ends = [0, *(x for hole in holes for x in hole), size]
    return [*zip(ends[::2], ends[1::2], strict=True)]


class Skeleton(LazyBytes):
    """The file with zeros for its samples."""

    def __init__(self, layout: "Rasters") -> None:
        self.remainder, self.spans = layout.remainder, _between(layout.holes, layout.size)
        self._places = [*accumulate((end - start for start, end in self.spans), initial=0)]

    def __len__(self) -> int:
        return self.spans[-1][1]

    def pieces(self, first: int = 0) -> Iterator[tuple[int, memoryview]]:
        """Of the remainder, each with its offset."""
        whole = memoryview(self.remainder)
        for number in range(first, len(self.spans)):
            yield self.spans[number][0], whole[self._places[number] : self._places[number + 1]]

    def read(self, start: int, count: int) -> bytes:
        data = bytearray(count)
        for offset, piece in self.pieces(bisect_right(self.spans, start, key=lambda x: x[0]) - 1):
            if offset >= start + count:
                break
            part, place = (
                piece[max(start - offset, 0) : start + count - offset],
                max(offset - start, 0),
            )
            data[place : place + len(part)] = part
        return bytes(data)


@dataclass(frozen=True)
class Rasters:
    rasters: list[Raster]
    holes: list[Span]  # Where their segments lie.
    remainder: bytes
    trailer_bytes: int = 0  # At the end, where they stay even if the file grows.
    packing = Packing.RASTERS

    @classmethod
    def of(
        cls, file: Blob, rasters: list[Raster], max_pixels: int, trailer_bytes: int = 0
    ) -> "Rasters":
        holes = merged([span for raster in rasters for span in spans_of(raster, file)])
        check_room(len(file) - sum(end - start for start, end in holes), max_pixels)
        remainder = b"".join(file[start:end] for start, end in _between(holes, len(file)))
        return cls(rasters, holes, remainder, trailer_bytes)

    @cached_property
    def groups(self) -> list[list[Raster]]:
        """Each volume's."""
        groups = dict[int, list[Raster]]()
        for raster in self.rasters:
            groups.setdefault(raster.volume, []).append(raster)
        return [groups[number] for number in sorted(groups)]

    @cached_property
    def places(self) -> dict[int, tuple[int, int]]:
        """By a raster's position: its volume, and its first slice there."""
        return {
            raster.position: (number, first)
            for number, group in enumerate(self.groups)
            for raster, first in zip(
                group, accumulate((x.slices for x in group), initial=0), strict=False
            )
        }

    @property
    def shapes(self) -> list[Shape]:
        return [
            Shape((sum(x.slices for x in own), *own[0].shape.size[1:]), own[0].dtype)
            for own in self.groups
        ]

    @cached_property
    def size(self) -> int:
        return len(self.remainder) + sum(end - start for start, end in self.holes)

    def pack(self) -> bytes:
        steps = np.diff([0, *(x for hole in self.holes for x in hole)])
        numbers = [self.trailer_bytes, len(self.holes), *steps, len(self.rasters)]
        numbers += [number for column in zip(*self.rasters, strict=True) for number in column]
        return deflated(varints(*numbers) + self.remainder)

    @classmethod
    def unpack(cls, data: bytes, max_pixels: int) -> "Rasters":
        cursor = Cursor(inflated(data, max_pixels))

        def numbers(count: int, most: int) -> list[int]:
            if count > most:
                raise damaged("its source has too many parts")
            return [cursor.varint(wide=True) for _ in range(count)]

        trailer_bytes, ends = cursor.varint(), [*accumulate(numbers(2 * cursor.varint(), 2**23))]
        count = cursor.varint()
        columns = [numbers(count, _MOST_RASTERS) for _ in Raster._fields]
        rasters, holes = [*map(Raster, *columns)], [*zip(ends[::2], ends[1::2], strict=True)]
        layout = cls(rasters, holes, cursor.rest(), trailer_bytes)
        if not layout.is_valid():
            raise damaged("its source's layout is impossible")
        stored = sum(shape.nbytes for shape in layout.shapes)
        check_file_size(max(layout.size, stored), streamed_limit(max_pixels))
        return layout

    def is_valid(self) -> bool:
        if not self.rasters or not all(raster.is_valid for raster in self.rasters):
            return False
        count, stored = (
            sum(x)
            for x in zip(*((x.segment_count, x.shape.nbytes) for x in self.rasters), strict=True)
        )
        return (
            all(len({(x.shape.size[1:], x.dtype) for x in own}) == 1 for own in self.groups)
            and len(self.places) == len(self.rasters)
            # Listing a segment takes bytes, so a small file cannot ask for endless work.
            and count <= len(self.remainder) + _MOST_UNLISTED
            and self.size - len(self.remainder) <= 9 * stored + _SPARE_BYTES * count
            and all(end <= self.size for _, end in self.holes[-1:])
            and self.trailer_bytes <= len(self.remainder)
        )

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        file = Spool(max(self.size, sum(x.nbytes for x in self.shapes)), folder, self.size)
        for offset, piece in Skeleton(self).pieces():
            file.write(offset, bytes(piece))
        try:
            for raster in self.rasters:
                number, first = self.places[raster.position]
                write_raster(file, raster, volumes[number], first, compact)
        except (ValueError, OverflowError, StopIteration, struct.error) as error:
            raise damaged("its source's samples do not fit their places") from error
        if len(file) > self.size:
            file.append(file[self.size - self.trailer_bytes : self.size])
        return file.done()

    def describes(self, file: Blob) -> bool:
        pieces = Skeleton(self).pieces()
        return len(file) == self.size and all(file[at : at + len(x)] == x for at, x in pieces)

    def read(self, file: Blob) -> list[Volume]:
        return [RasterVolume(group, file) for group in self.groups]
