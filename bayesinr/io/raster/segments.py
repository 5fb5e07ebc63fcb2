"""Reading and writing a raster's strips or tiles, where they lie in a file.

A compressed segment is written again with the same codec, into the room that the old ones took, and
only the entries that locate segments change.
"""

import math
import struct
import zlib
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import accumulate

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image import ifd
from bayesinr.image.ifd import Entry, Style
from bayesinr.io.layout import Volume, blocks_of
from bayesinr.io.raster.geometry import Compression, Raster
from bayesinr.runtime.blobs import HELD_BYTES, Blob, Spool
from bayesinr.runtime.memory import require_memory

Span = tuple[int, int]  # A start and an end.
UNREADABLE = (ValueError, RuntimeError, zlib.error)  # The second is any codec's.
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


def _style(file: Blob) -> Style:
    if not (style := Style.of(file[:4])):
        raise ValueError
    return style


def _locator(file: Blob, position: int) -> Entry:
    entry = ifd.entry_of(file, ifd.field_at(file, position, style := _style(file)), style)
    if not entry or entry.type not in _LOCATOR_TYPES:
        raise ValueError
    return entry


def spans_of(raster: Raster, file: Blob) -> list[Span]:
    """Of its segments. Raises `ValueError` if they do not fit the raster or the file."""
    starts = _locator(file, raster.position).numbers if raster.lengths_position else []
    if raster.lengths_position and len(starts) != raster.segment_count:
        raise ValueError
    if raster.compression == Compression.NONE:
        sizes = [
            len(raster.segment(n).rows) * raster.row_bytes for n in range(raster.segment_count)
        ]
    else:
        sizes = _locator(file, raster.lengths_position).numbers
    starts = starts or [*accumulate(sizes[:-1], initial=raster.position)]
    spans = [(start, start + size) for start, size in zip(starts, sizes, strict=True)]
    if not all(0 < start < end <= len(file) for start, end in spans):
        raise ValueError
    return spans


def _read_rows(raster: Raster, file: Blob, spans: list[Span], own: int, rows: range) -> np.ndarray:
    """Of one slice. Raises `ValueError` if the samples would not give the same bytes again."""
    samples = np.empty((len(rows), *raster.shape.size[2:]), raster.dtype)
    for number in raster.segments_over(own, rows):
        segment, (start, end) = raster.segment(number), spans[number]
        top, bottom = max(rows.start, segment.rows.start), min(rows.stop, segment.rows.stop)
        first, last = top - segment.rows.start, bottom - segment.rows.start
        if raster.compression == Compression.NONE:
            data = file[start + first * raster.row_bytes : start + last * raster.row_bytes]
            stored = raster.decompressed(data, last - first)
        else:
            require_memory(2 * len(segment.rows) * raster.row_bytes)
            stored = raster.decompressed(file[start:end], len(segment.rows))[first:last]
        window = samples[top - rows.start : bottom - rows.start, segment.columns, segment.channels]
        window[:] = raster.samples_of(stored)
        if raster.has_padding and not np.array_equal(raster.rows_of(window), stored):
            raise ValueError
    return samples


def check_raster(raster: Raster, file: Blob) -> None:
    """Raises one of `UNREADABLE` unless all its segments can be read, and written again."""
    spans = spans_of(raster, file)
    if raster.compression != Compression.NONE or raster.has_padding:
        for slices, rows in blocks_of(raster.shape):
            _read_rows(raster, file, spans, slices.start, range(raster.height)[rows])


class RasterVolume:
    """The samples of like rasters, one after another."""

    def __init__(self, rasters: list[Raster], file: Blob) -> None:
        self.rasters, self.file, self.dtype = rasters, file, rasters[0].dtype
        self._firsts = [*accumulate((x.slices for x in rasters), initial=0)]
        self.shape = self._firsts[-1], *rasters[0].shape.size[1:]
        self._spans: tuple[int, list[Span]] = -1, []

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        slices, rows = (range(size)[part] for size, part in zip(self.shape, block, strict=False))
        samples = np.empty((len(slices), len(rows), *self.shape[2:]), self.dtype)
        try:
            for own, number in zip(samples, slices, strict=True):
                raster = self.rasters[place := bisect_right(self._firsts, number) - 1]
                if self._spans[0] != place:
                    self._spans = place, spans_of(raster, self.file)
                own[:] = _read_rows(
                    raster, self.file, self._spans[1], number - self._firsts[place], rows
                )
        except UNREADABLE as error:
            raise ImageError("cannot read the image: its samples are damaged") from error
        return samples


def _relocate(file: Spool, position: int, numbers: list[int]) -> None:
    """Overwrite an entry's numbers. If they outgrow their type, they go to the end of the file."""
    style, old = _style(file), _locator(file, position)
    kind, start = old.type, old.offset
    if max(numbers) >= 1 << 8 * len(old.data) // len(numbers):
        kind = ifd.LONG8 if style.is_big else ifd.LONG
        file.write(position + 2, struct.pack(f"{style.order}H", kind))
        start = position + 4 + style.word.size
        if len(numbers) > 1:
            end = len(file) + len(file) % 2
            file.write(start, style.word.pack(end))
            start = end
    file.write(start, ifd.reordered(Entry.of(kind, *numbers).data, kind, style.order))


def _band_reader(raster: Raster, volume: Volume, first: int) -> tuple[Callable, int]:
    """It gives the rows of a slice from a top, and holds the last of them. Also how many."""
    rows = max(HELD_BYTES * raster.slices * raster.height // (4 * raster.shape.nbytes), 1)
    if raster.compression != Compression.NONE or rows > raster.segment_height:
        rows = max(rows // raster.segment_height, 1) * raster.segment_height
        require_memory(
            3 * min(rows, raster.height) * raster.shape.nbytes // (raster.slices * raster.height)
        )

    @lru_cache(maxsize=1)
    def band(own: int, top: int) -> np.ndarray:
        return volume[first + own : first + own + 1, top : top + rows][0]

    return band, rows


def write_raster(file: Spool, raster: Raster, volume: Volume, first: int, compact: bool) -> None:
    """From the volume's slices that start at `first`."""
    old, (band, height) = spans_of(raster, file), _band_reader(raster, volume, first)
    runs, new = iter(merged(old)), dict[int, Span]()
    free = end = 0
    for number in sorted(range(len(old)), key=old.__getitem__):
        own, rows, columns, channels = raster.segment(number)
        for top in range(rows.start - rows.start % height, rows.stop, height):
            part = slice(max(rows.start - top, 0), rows.stop - top)
            stored = raster.rows_of(band(own, top)[part, columns, channels])
            if raster.compression == Compression.NONE:
                skipped = max(top - rows.start, 0) * raster.row_bytes
                file.write(old[number][0] + skipped, stored.tobytes())
        if raster.compression == Compression.NONE:
            continue
        if old[number][0] >= end:
            free, end = next(runs)
        data = raster.compressed(stored, old[number][1] - free if compact else math.inf)
        if free + len(data) <= end:
            start, free = free, free + len(data)
        else:
            start = len(file) + len(file) % 2
        file.write(start, data)
        new[number] = start, start + len(data)
    if new:
        spans = [new[number] for number in range(len(old))]
        _relocate(file, raster.position, [start for start, _ in spans])
        _relocate(file, raster.lengths_position, [stop - start for start, stop in spans])
