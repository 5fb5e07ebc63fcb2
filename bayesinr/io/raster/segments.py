"""Reading and writing a raster's segments (its strips or tiles) where they lie in a file.

A raw segment is written back to its own place, and so is a fax's. Any other is compressed again
with the same codec, into the room that the old segments took. Then only the *locators* change,
which are the two TIFF entries that list the segments' offsets and lengths.
"""

import struct
import zlib
from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image import ifd
from bayesinr.image.ifd import Entry, Style
from bayesinr.io.layout import Volume, blocks_of, ranges_in
from bayesinr.io.raster.coding import (
    compressed,
    decompressed,
    fax_coded,
    samples_in,
    stored_rows_of,
)
from bayesinr.io.raster.geometry import Raster, Segment
from bayesinr.runtime.blobs import HELD_BYTES, Blob, Spool
from bayesinr.runtime.memory import require_memory

Span = tuple[int, int]  # The offsets of the start and the end of some bytes.
UNREADABLE = (ValueError, RuntimeError, zlib.error)  # Every codec of imagecodecs raises the second.
_LOCATOR_TYPES = (ifd.SHORT, ifd.LONG, ifd.LONG8)
_TYPE_IN_ENTRY = 2  # A TIFF entry has two bytes of code, two of type, a count, and then a value.
_COUNT_IN_ENTRY = 4
_BANDS_HELD = 4  # Bands of rows are sized so that this many of them could be held.


def merged(spans: list[Span]) -> list[Span]:
    """Return the spans in order, with those that touch or overlap made one."""
    runs = list[Span]()
    for start, end in sorted(spans):
        if runs and start <= runs[-1][1]:
            run_start, run_end = runs.pop()
            runs.append((run_start, max(end, run_end)))
        else:
            runs.append((start, end))
    return runs


def length_of(spans: list[Span]) -> int:
    """Return the sum of the spans' lengths."""
    return sum(end - start for start, end in spans)


def spans_of(raster: Raster, file: Blob) -> list[Span]:
    """Return where each segment lies. Raises `ValueError` if they do not fit raster and file."""
    starts = []
    if raster.lengths_position:
        starts = _locator(file, raster.position).numbers
        if len(starts) != raster.segment_count:
            raise ValueError("the segments are not as many as the page needs")
    if raster.is_compressed:
        lengths = _locator(file, raster.lengths_position).numbers
    else:
        segments = map(raster.segment, range(raster.segment_count))
        lengths = [len(segment.rows) * raster.row_bytes for segment in segments]
    if not starts:
        starts = list(accumulate(lengths[:-1], initial=raster.position))
    spans = [(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    if not all(0 < start < end <= len(file) for start, end in spans):
        raise ValueError("a segment is empty, or lies outside the file")
    return spans


def check_raster(raster: Raster, file: Blob) -> None:
    """Raise one of `UNREADABLE` unless all the raster's segments can be read, and written again."""
    spans = spans_of(raster, file)
    if raster.is_compressed or raster.has_padding:
        for slices, rows in blocks_of(raster.shape):
            _read_rows(raster, file, spans, slices.start, range(raster.height)[rows])


def read_raster(raster: Raster, file: Blob) -> np.ndarray:
    """Return all a raster's (slices, rows, columns, channels), or raise as `check_raster` does."""
    spans = spans_of(raster, file)
    rows = range(raster.height)
    slices = [_read_rows(raster, file, spans, number, rows) for number in range(raster.slices)]
    return slices[0][None] if len(slices) == 1 else np.stack(slices)


class RasterVolume:
    """A volume that is read from a file as it is asked for. Like rasters give its slices."""

    def __init__(self, rasters: list[Raster], file: Blob) -> None:
        """Take the rasters in the order of their slices. Nothing is read yet."""
        self._rasters = rasters
        self._file = file
        self._first_slices = list(accumulate((raster.slices for raster in rasters), initial=0))
        self.shape = self._first_slices[-1], *rasters[0].shape.size[1:]
        self.dtype = rasters[0].dtype
        self._last_spans: tuple[int, list[Span]] = -1, []  # A raster's index, and its spans.

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        slices, rows = ranges_in(block, self.shape)
        samples = np.empty((len(slices), len(rows), *self.shape[2:]), self.dtype)
        try:
            for plane, number in zip(samples, slices, strict=True):
                index = bisect_right(self._first_slices, number) - 1
                spans = self._spans_of(index)
                slice_number = number - self._first_slices[index]
                plane[:] = _read_rows(self._rasters[index], self._file, spans, slice_number, rows)
        except UNREADABLE as error:
            raise ImageError("cannot read the image: its samples are damaged") from error
        return samples

    def _spans_of(self, index: int) -> list[Span]:
        """Return the spans of the raster of this index. Those of the last one are remembered."""
        last_index, spans = self._last_spans
        if last_index != index:
            spans = spans_of(self._rasters[index], self._file)
            self._last_spans = index, spans
        return spans


def _read_rows(
    raster: Raster, file: Blob, spans: list[Span], slice_number: int, rows: range
) -> np.ndarray:
    """Return these rows of one slice, as (rows, columns, channels).

    Raises `ValueError` if any padding is not zero, since the samples would not give it again.
    """
    samples = np.empty((len(rows), *raster.shape.size[2:]), raster.dtype)
    for number in raster.segments_over(slice_number, rows):
        segment = raster.segment(number)
        top = max(rows.start, segment.rows.start)
        bottom = min(rows.stop, segment.rows.stop)
        stored_rows = _read_stored_rows(raster, file, spans[number], segment, range(top, bottom))
        window = samples[top - rows.start : bottom - rows.start, segment.columns, segment.channels]
        window[:] = samples_in(raster, stored_rows)
        if raster.has_padding and not np.array_equal(stored_rows_of(raster, window), stored_rows):
            raise ValueError("a row's padding is not zero")
    return samples


def _read_stored_rows(
    raster: Raster, file: Blob, span: Span, segment: Segment, rows: range
) -> np.ndarray:
    """Return the decompressed bytes of some rows of the raster, which lie within one segment."""
    start, end = span
    first = rows.start - segment.rows.start
    last = rows.stop - segment.rows.start
    if raster.is_compressed:
        held_row_bytes = raster.segment_width if raster.is_fax else raster.row_bytes
        require_memory(2 * len(segment.rows) * held_row_bytes)
        return decompressed(raster, file[start:end], len(segment.rows))[first:last]
    data = file[start + first * raster.row_bytes : start + last * raster.row_bytes]
    return decompressed(raster, data, len(rows))


def write_raster(
    file: Spool, raster: Raster, volume: Volume, first_slice: int, compact: bool
) -> None:
    """Write a raster's segments into `file`, from the volume's slices that start at `first_slice`.

    With `compact`, a segment that outgrows its old room is compressed harder before it is moved.
    """
    old_spans = spans_of(raster, file)
    bands = _Bands(raster, volume, first_slice)
    file_order = sorted(range(len(old_spans)), key=old_spans.__getitem__)
    if raster.is_fax:
        for number in file_order:
            start, end = old_spans[number]
            (window,) = bands.windows_of(raster.segment(number))
            file.write(start, fax_coded(raster, window, end - start))
        return
    if raster.is_compressed:
        _write_compressed(file, raster, bands, {n: old_spans[n] for n in file_order}, compact)
        return
    for number in file_order:
        position, _ = old_spans[number]
        for window in bands.windows_of(raster.segment(number)):
            stored_rows = stored_rows_of(raster, window)
            file.write(position, stored_rows.data)
            position += stored_rows.nbytes


class _Bands:
    """A raster's samples in a volume, which are read a band of whole rows at a time.

    The last band is remembered, since the tiles of one row and the planes of a page all need it.
    """

    def __init__(self, raster: Raster, volume: Volume, first_slice: int) -> None:
        """Choose the height of a band. Only a raw segment may be cut into several."""
        self._volume = volume
        self._first_slice = first_slice
        all_rows = raster.slices * raster.height
        height = max(HELD_BYTES * all_rows // (_BANDS_HELD * raster.shape.nbytes), 1)
        if raster.is_compressed or height > raster.segment_height:
            height = max(height // raster.segment_height, 1) * raster.segment_height
            require_memory(3 * min(height, raster.height) * raster.shape.nbytes // all_rows)
        self._height = height
        self._last_place = -1, -1
        self._last_band = np.empty(0)

    def windows_of(self, segment: Segment) -> Iterator[np.ndarray]:
        """Yield a segment's (rows, columns, channels) from the top, in one piece for each band."""
        rows = segment.rows
        for top in range(rows.start - rows.start % self._height, rows.stop, self._height):
            band = self._band(self._first_slice + segment.slice_number, top)
            within = slice(max(rows.start - top, 0), rows.stop - top)
            yield band[within, segment.columns, segment.channels]

    def _band(self, number: int, top: int) -> np.ndarray:
        """Return the band that starts at the row `top` of the volume's slice of this number."""
        if self._last_place != (number, top):
            self._last_band = self._volume[number : number + 1, top : top + self._height][0]
            self._last_place = number, top
        return self._last_band


def _write_compressed(
    file: Spool, raster: Raster, bands: _Bands, old_spans: dict[int, Span], compact: bool
) -> None:
    """Compress each segment into the runs of bytes that the old ones took, and locate them anew.

    `old_spans` is by a segment's number, in the file's order. A segment that does not fit in its
    run goes to the end of the file.
    """
    runs = iter(merged(list(old_spans.values())))
    free = run_end = 0  # The bytes of the current run that are still unused.
    starts = [0] * len(old_spans)
    lengths = [0] * len(old_spans)
    for number, (old_start, old_end) in old_spans.items():
        (window,) = bands.windows_of(raster.segment(number))
        if old_start >= run_end:
            free, run_end = next(runs)
        room = old_end - free if compact else None
        data = compressed(raster, stored_rows_of(raster, window), room)
        if free + len(data) <= run_end:
            starts[number] = free
            free += len(data)
        else:
            starts[number] = _even_end(file)
        lengths[number] = len(data)
        file.write(starts[number], data)
    _rewrite_locator(file, raster.position, starts)
    _rewrite_locator(file, raster.lengths_position, lengths)


def _even_end(file: Spool) -> int:
    """Return the first offset past the file's end that is even, as TIFF asks its offsets to be."""
    return len(file) + len(file) % 2


def _style_of(file: Blob) -> Style:
    """Return a TIFF's byte order and offset size. Raises `ValueError` for any other file."""
    style = Style.of(file[:4])
    if not style:
        raise ValueError("only a TIFF has locators")
    return style


def _locator(file: Blob, position: int) -> Entry:
    """Return the TIFF entry at this offset. Raises `ValueError` unless it lists whole numbers."""
    style = _style_of(file)
    entry = ifd.entry_of(file, ifd.field_at(file, position, style), style)
    if not entry or entry.type not in _LOCATOR_TYPES:
        raise ValueError("a locator is damaged")
    return entry


def _rewrite_locator(file: Spool, position: int, numbers: list[int]) -> None:
    """Overwrite an entry's numbers. If they outgrow their type, they go to the end of the file."""
    style = _style_of(file)
    old_entry = _locator(file, position)
    number_type = old_entry.type
    start = old_entry.offset
    old_bits = 8 * len(old_entry.data) // len(numbers)
    if max(numbers) >= 2**old_bits:
        number_type = ifd.LONG8 if style.is_big else ifd.LONG
        file.write(position + _TYPE_IN_ENTRY, struct.pack(f"{style.order}H", number_type))
        value_field = position + _COUNT_IN_ENTRY + style.word.size
        if len(numbers) == 1:  # One number lies in the entry itself.
            start = value_field
        else:
            start = _even_end(file)
            file.write(value_field, style.word.pack(start))
    values = Entry.of(number_type, *numbers).data
    file.write(start, ifd.reordered(values, number_type, style.order))
