"""A file as rasters of samples, and all its other bytes, which stay at their offsets.

So no tag has to be understood. A compressed segment is written again with the same codec, into the
room that the old ones took, and only the entries that locate segments change.
"""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from bayesinr.errors import damaged
from bayesinr.format.fields import Cursor, varints
from bayesinr.format.source import Packing
from bayesinr.images import ifd
from bayesinr.images.ifd import Entry, Style
from bayesinr.settings import MAX_PARTS
from bayesinr.sources.layout import Shape, check_room, deflated, inflated
from bayesinr.sources.raster import Compression, Raster

Span = tuple[int, int]  # A start and an end.
_MOST_SLICES = 4 * MAX_PARTS  # With those of pyramids and thumbnails.
_LOCATOR_TYPES = (ifd.SHORT, ifd.LONG, ifd.LONG8)


def merged(spans: list[Span]) -> list[Span]:
    """In order, with those that touch or overlap as one."""
    runs = list[Span]()
    for start, end in sorted(spans):
        if runs and start <= runs[-1][1]:
            runs[-1] = runs[-1][0], max(end, runs[-1][1])
        else:
            runs.append((start, end))
    return runs


def _style(file: bytes | bytearray) -> Style:
    if not (style := Style.of(bytes(file[:4]))):
        raise ValueError
    return style


def _locator(file: bytes | bytearray, position: int) -> Entry:
    entry = ifd.entry_of(file, ifd.field_at(file, position, style := _style(file)), style)
    if not entry or entry.type not in _LOCATOR_TYPES:
        raise ValueError
    return entry


def segments(raster: Raster, file: bytes | bytearray) -> list[Span]:
    """Raises `ValueError` if they do not fit the raster or the file."""
    tops = range(0, raster.height, raster.segment_height)
    sizes = [min(raster.segment_height, raster.height - top) * raster.row_bytes for top in tops]
    sizes *= raster.segment_count // len(sizes)  # Tiles all have one size.
    starts = [*accumulate(sizes[:-1], initial=raster.position)]
    if raster.lengths_position:
        starts = _locator(file, raster.position).numbers
        if raster.compression != Compression.NONE:
            sizes = _locator(file, raster.lengths_position).numbers
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    if len(spans) != raster.segment_count or not all(0 < a < b <= len(file) for a, b in spans):
        raise ValueError
    return spans


def read_raster(raster: Raster, file: bytes) -> list[np.ndarray]:
    """Raises `ValueError` if the samples would not give the same rows again."""
    slices = [np.empty(*raster.shape) for _ in range(raster.slices)]
    for window, (start, end) in zip(raster.windows(slices), segments(raster, file), strict=True):
        rows = raster.decompressed(file[start:end], len(window))
        window[:] = raster.samples_of(rows)
        has_padding = 8 * raster.row_bytes > raster.segment_width * raster.channels * raster.bits
        if has_padding and not np.array_equal(raster.rows_of(window), rows):
            raise ValueError
    return slices


def _outside(file: bytes, holes: list[Span]) -> bytes:
    ends = [0, *(x for hole in holes for x in hole), len(file)]
    return b"".join(file[a:b] for a, b in zip(ends[::2], ends[1::2], strict=True))


def _relocate(file: bytearray, position: int, numbers: list[int]) -> None:
    """Overwrite an entry's numbers. If they outgrow their type, they go to the end of the file."""
    style, old = _style(file), _locator(file, position)
    kind, start = old.type, old.offset
    if max(numbers) >= 1 << 8 * len(old.data) // len(numbers):
        kind = ifd.LONG8 if style.is_big else ifd.LONG
        struct.pack_into(f"{style.order}H", file, position + 2, kind)
        start = position + 4 + style.word.size
        if len(numbers) > 1:
            file += bytes(len(file) % 2)
            style.word.pack_into(file, start, start := len(file))
    data = ifd.reordered(Entry.of(kind, *numbers).data, kind, style.order)
    file[start : start + len(data)] = data


def _write_raster(file: bytearray, raster: Raster, slices: list[np.ndarray], compact: bool) -> None:
    old, windows = segments(raster, file), [*raster.windows(slices)]
    runs, new = iter(merged(old)), dict[int, Span]()
    free = end = 0
    for number in sorted(range(len(old)), key=old.__getitem__):
        if old[number][0] >= end:
            free, end = next(runs)
        room = old[number][1] - free if compact else math.inf
        data = raster.compressed(raster.rows_of(windows[number]), room)
        if free + len(data) <= end:
            start, free = free, free + len(data)
        else:
            file += bytes(len(file) % 2)
            start = len(file)
        file[start : start + len(data)] = data
        new[number] = start, start + len(data)
    if raster.compression != Compression.NONE:
        spans = [new[number] for number in range(len(old))]
        _relocate(file, raster.position, [start for start, _ in spans])
        _relocate(file, raster.lengths_position, [stop - start for start, stop in spans])


@dataclass(frozen=True)
class Rasters:
    rasters: list[Raster]
    holes: list[Span]  # Where their segments lie.
    remainder: bytes
    trailer_bytes: int = 0  # At the end, where they stay even if the file grows.
    packing = Packing.RASTERS

    @classmethod
    def of(cls, file: bytes, rasters: list[Raster], trailer_bytes: int = 0) -> "Rasters":
        holes = merged([span for raster in rasters for span in segments(raster, file)])
        return cls(rasters, holes, _outside(file, holes), trailer_bytes)

    @property
    def shapes(self) -> list[Shape]:
        return [raster.shape for raster in self.rasters for _ in range(raster.slices)]

    @property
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
            return [cursor.varint() for _ in range(count)]

        trailer_bytes, ends = cursor.varint(), [*accumulate(numbers(2 * cursor.varint(), 2**23))]
        count = cursor.varint()
        columns = [numbers(count, _MOST_SLICES) for _ in Raster._fields]
        rasters, holes = [*map(Raster, *columns)], [*zip(ends[::2], ends[1::2], strict=True)]
        layout = cls(rasters, holes, cursor.rest(), trailer_bytes)
        if not layout.is_valid():
            raise damaged("its source's layout is impossible")
        stored = (x.slices * math.prod(x.shape.size) * x.shape.dtype.itemsize for x in rasters)
        check_room(max(layout.size, sum(stored)), max_pixels)
        return layout

    def is_valid(self) -> bool:
        return (
            all(raster.is_valid for raster in self.rasters)
            and sum(x.slices * -(-x.shape.size[2] // 4) for x in self.rasters) <= _MOST_SLICES
            # Listing a segment takes bytes, so a small file cannot ask for endless work.
            and sum(x.segment_count for x in self.rasters) <= len(self.remainder) + _MOST_SLICES
            and all(end <= self.size for _, end in self.holes[-1:])
            and self.trailer_bytes <= len(self.remainder)
        )

    def _pieces(self) -> Iterator[bytes]:
        cursor, position = Cursor(self.remainder), 0
        for start, end in self.holes:
            yield cursor.take(start - position) + bytes(end - start)
            position = end
        yield cursor.rest()

    def join(self, arrays: list[np.ndarray], *, compact: bool) -> bytes:
        file, slices = bytearray().join(self._pieces()), iter(arrays)
        try:
            for raster in self.rasters:
                _write_raster(file, raster, [next(slices) for _ in range(raster.slices)], compact)
        except (ValueError, OverflowError, StopIteration, struct.error) as error:
            raise damaged("its source's samples do not fit their places") from error
        if len(file) > self.size:
            file += file[self.size - self.trailer_bytes : self.size]
        return bytes(file)

    def describes(self, file: bytes) -> bool:
        return len(file) == self.size and _outside(file, self.holes) == self.remainder

    def read(self, file: bytes) -> list[np.ndarray]:
        return [values for raster in self.rasters for values in read_raster(raster, file)]
