"""A raster: rows of samples in a file, as one run of bytes or as a TIFF page's strips or tiles.

A strip or a tile is called a *segment*. The numbers for sample formats, predictors and compressions
are TIFF's, whatever the file's format is. Only the flipped sample formats are our own.
"""

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayesinr.io.bits import dtype_for, packed_bytes
from bayesinr.io.layout import Shape

# Sample formats.
UNSIGNED = 1
SIGNED = 2
FLOATING = 3
# These integers are stored with their top bit flipped, as FITS stores the types that it lacks.
FLIPPED_UNSIGNED = 9
FLIPPED_SIGNED = 10
# By the kind of a numpy type.
FORMAT_OF_KIND = {"u": UNSIGNED, "i": SIGNED, "f": FLOATING}
FLIPPED_FORMAT_OF_KIND = {"u": FLIPPED_UNSIGNED, "i": FLIPPED_SIGNED}
_KIND_OF_FORMAT = {
    number: kind for kind, number in [*FORMAT_OF_KIND.items(), *FLIPPED_FORMAT_OF_KIND.items()]
}

# Predictors.
NO_PREDICTOR = 1
DIFFERENCES = 2  # Each sample is less the one to its left.
BYTE_DIFFERENCES = 3  # For floats: a row's bytes are sorted by significance, and then differenced.

_WORD_BITS = (8, 16, 32, 64)
_MOST_PADDING = 7  # The bytes that may follow a row's samples.


class Compression(IntEnum):
    """The compressions that can be undone, and done again."""

    NONE = 1
    FAX_RUNS = 2
    FAX_GROUP_3 = 3
    FAX_GROUP_4 = 4
    LZW = 5
    DEFLATE = 8
    PACKBITS = 32773
    LZMA = 34925
    ZSTD = 50000


FAX_COMPRESSIONS = (Compression.FAX_RUNS, Compression.FAX_GROUP_3, Compression.FAX_GROUP_4)
# Bits of a TIFF's options for Group 3.
T4_USES_ROW_ABOVE = 1
T4_IS_ALIGNED = 4


class FaxStyle(NamedTuple):
    """The choices that a fax's coder made. A raster holds them in place of a predictor."""

    is_lowest_bit_first: bool
    has_end: bool  # Whether a segment ends with the codes that end a page.
    is_aligned: bool  # In Group 3, whether each end of line also ends a byte.
    # In Group 3, one row in so many is coded alone, and each other one against the row above. If
    # this is 0, all are coded alone, and no bit says so.
    period: int

    @classmethod
    def of(cls, number: int) -> "FaxStyle":
        """Return the style that has this `number`."""
        return cls(bool(number & 1), bool(number & 2), bool(number & 4), number >> 3)

    @property
    def number(self) -> int:
        """Return the style as one number, with a bit for each flag and the period above those."""
        return (
            self.is_lowest_bit_first | self.has_end << 1 | self.is_aligned << 2 | self.period << 3
        )

    @property
    def t4_options(self) -> int:
        """Return the value that a TIFF's tag of options for Group 3 has for this style."""
        options = T4_USES_ROW_ABOVE if self.period else 0
        return options | T4_IS_ALIGNED if self.is_aligned else options


class Segment(NamedTuple):
    """Where a strip or a tile lies in its raster's samples."""

    slice_number: int
    rows: range
    columns: slice
    channels: slice


class Raster(NamedTuple):
    """How a block of samples is stored. Its segments come by slice, then by plane, then by row.

    A compressed file holds these fields in this order, so they may not change.
    """

    height: int  # With the padding of any tiles.
    width: int  # With the padding of any tiles.
    channels: int  # Those that are side by side in a pixel.
    bits: int  # Of a sample.
    row_bytes: int  # Of a segment's row, with any padding, which is zeros.
    segment_height: int
    segment_width: int
    planes: int = 1  # Channels that are stored one after another.
    slices: int = 1  # Of a stack.
    is_big_endian: int = 1
    sample_format: int = UNSIGNED
    predictor: int = NO_PREDICTOR  # For a fax, the number of its `FaxStyle`.
    compression: int = Compression.NONE
    # If `lengths_position` is 0, the segments follow each other from the offset `position`.
    # Otherwise the two are the offsets of the TIFF entries that list their starts and lengths.
    position: int = 0
    lengths_position: int = 0
    volume: int = 0  # The number of the volume whose next slices these are.

    @classmethod
    def of_run(
        cls, start: int, width: int, height: int, channels: int, bits: int, row_bytes: int = 0
    ) -> "Raster":
        """Return the raster of raw rows that follow each other from the offset `start`.

        Its samples are unsigned and big-endian. `row_bytes` is needed only if rows are padded.
        """
        return cls(
            height=height,
            width=width,
            channels=channels,
            bits=bits,
            row_bytes=row_bytes or packed_bytes(width * channels, bits),
            segment_height=height,
            segment_width=width,
            position=start,
        )

    @property
    def is_valid(self) -> bool:
        """Return whether its fields agree, and describe samples that can be read and written."""
        return self._has_valid_sizes and self._has_valid_samples and self._has_valid_compression

    @property
    def _has_valid_sizes(self) -> bool:
        """Return whether no size is zero, and its segments cover it with little padding."""
        counts = self.height, self.width, self.channels, self.planes, self.slices
        if min(*counts, self.bits, self.row_bytes, self.segment_height, self.segment_width) <= 0:
            return False
        is_in_strips = self.width == self.segment_width
        padding = self.row_bytes - packed_bytes(self.row_samples, self.bits)
        return (
            self.width % self.segment_width == 0
            and (is_in_strips or self.height % self.segment_height == 0)
            and 0 <= padding <= _MOST_PADDING
        )

    @property
    def _has_valid_samples(self) -> bool:
        """Return whether its depth, its sample format and its predictor go together."""
        if self.is_fax:
            is_bilevel = self.bits == self.channels == 1 and self.sample_format == UNSIGNED
            return is_bilevel and FaxStyle.of(self.predictor).period <= self.segment_height
        if self.bits not in _WORD_BITS:
            is_plain = self.predictor == NO_PREDICTOR and self.sample_format == UNSIGNED
            return self.bits < 16 and is_plain
        if self.is_top_bit_flipped:  # No TIFF has such samples.
            return self.predictor == NO_PREDICTOR and not self.lengths_position
        formats = (UNSIGNED, SIGNED, FLOATING) if self.bits > 8 else (UNSIGNED, SIGNED)
        predictors = NO_PREDICTOR, DIFFERENCES, BYTE_DIFFERENCES
        return self.sample_format in formats and self.predictor in predictors

    @property
    def _has_valid_compression(self) -> bool:
        """Return whether its compression is known, and any compressed segments have lengths."""
        if not self.is_compressed:
            return True
        return self.compression in list(Compression) and bool(self.lengths_position)

    @property
    def is_compressed(self) -> bool:
        """Return whether its segments are compressed."""
        return self.compression != Compression.NONE

    @property
    def is_fax(self) -> bool:
        """Return whether its segments are in one of the fax codings."""
        return self.compression in FAX_COMPRESSIONS

    @property
    def is_top_bit_flipped(self) -> bool:
        """Return whether the file stores each sample with its top bit flipped."""
        return self.sample_format in (FLIPPED_UNSIGNED, FLIPPED_SIGNED)

    @property
    def needs_version_4(self) -> bool:
        """Return whether it is of a kind that version 3 of the container has not."""
        return self.is_fax or self.is_top_bit_flipped

    @property
    def row_samples(self) -> int:
        """Return how many samples one row of a segment has."""
        return self.segment_width * self.channels

    @property
    def has_padding(self) -> bool:
        """Return whether a row has bits beyond those of its samples."""
        return 8 * self.row_bytes > self.row_samples * self.bits

    @property
    def dtype(self) -> np.dtype:
        """Return the type that holds a sample, in this machine's byte order."""
        if self.bits % 8:
            return dtype_for(self.bits)
        return np.dtype(f"{_KIND_OF_FORMAT[self.sample_format]}{self.bits // 8}")

    @property
    def shape(self) -> Shape:
        """Return the shape of its samples, with each plane as a further channel."""
        size = self.slices, self.height, self.width, self.planes * self.channels
        return Shape(size, self.dtype)

    @property
    def _segments_down(self) -> int:
        """Return how many rows of segments a plane has."""
        return -(-self.height // self.segment_height)

    @property
    def _segments_across(self) -> int:
        """Return how many columns of segments a plane has."""
        return self.width // self.segment_width

    @property
    def segment_count(self) -> int:
        """Return how many segments it has in all."""
        return self.slices * self.planes * self._segments_down * self._segments_across

    def segment(self, number: int) -> Segment:
        """Return where the segment of this number lies in the samples."""
        rest, column = divmod(number, self._segments_across)
        rest, row = divmod(rest, self._segments_down)
        slice_number, plane = divmod(rest, self.planes)
        top = row * self.segment_height
        return Segment(
            slice_number,
            range(top, min(top + self.segment_height, self.height)),
            slice(column * self.segment_width, (column + 1) * self.segment_width),
            slice(plane * self.channels, (plane + 1) * self.channels),
        )

    def segments_over(self, slice_number: int, rows: range) -> Iterator[int]:
        """Yield the numbers of the segments that hold these rows of a slice."""
        first_row = rows[0] // self.segment_height
        end_row = rows[-1] // self.segment_height + 1
        across = self._segments_across
        for plane in range(slice_number * self.planes, (slice_number + 1) * self.planes):
            rows_before = plane * self._segments_down
            yield from range((rows_before + first_row) * across, (rows_before + end_row) * across)
