"""A `.npy` file as one volume and its header. An array in memory is kept as such a file too.

The compressed file holds the array's `Form`, from which the usual header follows. So the layout
itself is mostly empty.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.formats.npy.header import MAGIC, SUFFIX, Header, header_in, usual_header
from bayesinr.io.layout import (
    Samples,
    Shape,
    Split,
    Volume,
    blocks_of,
    deflated,
    inflated,
    ranges_in,
)
from bayesinr.io.part import ArrayPart, HeldSamples, Part
from bayesinr.io.source import Keeping, SourceFile, source_of_array
from bayesinr.runtime.blobs import Blob, Spool
from bayesinr.runtime.memory import require_memory

_COPIES_TO_TRANSPOSE = 3  # The file, the array, and the array with its axes in another order.


@dataclass(frozen=True)
class NpyLayout:
    """All of a `.npy` file but its samples. It is a `Layout`."""

    form: Form
    is_fortran: bool = False
    odd_header: bytes = b""  # The file's header, if that is not the usual one.
    packing: ClassVar[Packing] = Packing.ARRAY
    start: ClassVar[bytes] = MAGIC

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of its one volume."""
        return [Shape(self.form.volume, _stored_type(self.form).newbyteorder("="))]

    @property
    def _header(self) -> bytes:
        """Return the bytes of the file's header."""
        return self.odd_header or usual_header(self.form, self.is_fortran)

    @property
    def _size(self) -> int:
        """Return the length of the file."""
        return len(self._header) + self.shapes[0].nbytes

    @property
    def _is_in_volume_order(self) -> bool:
        """Return whether the samples lie as a volume's do. If not, all are held and transposed."""
        axes = [axis for axis in self.form.order if self.form.shape[axis] != 1]
        return not self.is_fortran and axes == sorted(axes)

    def pack(self) -> bytes:
        """Return a byte for the order and then any odd header, or nothing if both are usual."""
        if not self.is_fortran and not self.odd_header:
            return b""
        return bytes([self.is_fortran]) + deflated(self.odd_header)

    @classmethod
    def unpack(cls, content: bytes, form: Form | None, max_pixels: int) -> "NpyLayout":
        """Return the layout that `pack` gave `content` for, of an array of this form."""
        if not form:
            raise damaged("its array has no shape")
        return cls(form, content[:1] == b"\1", inflated(content[1:], max_pixels))

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        """Return the file with these samples. A large one is spooled in `folder`."""
        (volume,) = volumes
        file = Spool(self._size, folder, self._size, is_output=compact and folder is not None)
        file.write(0, self._header)
        position = len(self._header)
        for piece in self._stored_pieces(volume):
            file.write(position, piece)
            position += piece.nbytes
        return file.done()

    def _stored_pieces(self, volume: Volume) -> Iterator[memoryview]:
        """Yield the samples' bytes in the file's order, a block at a time where that can be."""
        dtype = _stored_type(self.form)
        if self._is_in_volume_order:
            for block in blocks_of(self.shapes[0]):
                yield np.ascontiguousarray(volume[block], dtype).data
        else:
            require_memory(_COPIES_TO_TRANSPOSE * self._size)
            array = self.form._replace(dtype=dtype.str).array_of(volume[:, :])
            yield array.ravel("F" if self.is_fortran else "C").data

    def describes(self, file: Blob) -> bool:
        """Return whether a file has this header, and nothing after its samples."""
        return len(file) == self._size and file[: len(self._header)] == self._header

    def read(self, file: Blob) -> list[Volume]:
        """Return the file's volume, which stays on disk unless it must be transposed."""
        if self._is_in_volume_order:
            return [_RawVolume(file, len(self._header), self.form)]
        require_memory(_COPIES_TO_TRANSPOSE * len(file))
        header = Header(self.form, self.is_fortran, len(self._header))
        return [self.form.volume_of(header.array_in(file))]


class _RawVolume:
    """A volume whose samples lie in a file in their own order, and are read as asked for."""

    def __init__(self, file: Blob, start: int, form: Form) -> None:
        """Take the file, and the offset of its first sample."""
        self._file = file
        self._start = start
        self.shape = form.volume
        self.dtype = _stored_type(form)

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        """Return these slices and rows, with all their columns and channels."""
        slices, rows = ranges_in(block, self.shape)
        _, height, width, channels = self.shape
        row_bytes = width * channels * self.dtype.itemsize
        samples = np.empty((len(slices), len(rows), width, channels), self.dtype)
        for plane, number in zip(samples, slices, strict=True):
            start = self._start + (number * height + rows.start) * row_bytes
            plane.ravel()[:] = np.frombuffer(self._file[start : start + plane.nbytes], self.dtype)
        return samples


def split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless any bytes follow its array."""
    form, is_fortran, length = header_in(file)
    header = file[:length]
    is_usual = header == usual_header(form, is_fortran)
    layout = NpyLayout(form, is_fortran, b"" if is_usual else header)
    if not layout.describes(file):
        return None
    (volume,) = layout.read(file)
    return _split_with(layout, volume)


def open_unread(file: Blob, suffix: str, keeping: Keeping, max_pixels: int) -> SourceFile | None:
    """Return the file as a source, from its header alone, if arrays are kept."""
    if keeping == Keeping.NONE:
        return None
    parts = split(file, max_pixels)
    return source_of_array(parts, suffix, max_pixels) if parts else None


def source_in_memory(array: np.ndarray, form: Form, max_pixels: int) -> SourceFile:
    """Return an array as the source that its `.npy` file would be."""
    return source_of_array(_split_with(NpyLayout(form), form.volume_of(array)), SUFFIX, max_pixels)


def read_part(layout: NpyLayout, samples: HeldSamples, part: Part) -> Picture:
    """Return the picture of a part of a held array, or of all of it."""
    return ArrayPart.of(layout.form, part, samples.shapes).picture(samples, part)


def _split_with(layout: NpyLayout, volume: Volume) -> Split:
    """Return the layout with its samples. A bound must leave booleans alone."""
    form = layout.form
    exact = tuple(range(volume.shape[3])) if form.dtype == "|b1" else ()
    return Split(layout, [Samples(volume, exact, period=form.period)], form)


def _stored_type(form: Form) -> np.dtype:
    """Return the type of the samples in the file, with booleans as bytes."""
    return np.dtype(form.dtype.replace("b", "u"))
