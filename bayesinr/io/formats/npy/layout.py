"""An array, as the `.npy` file that holds it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bayesinr.bitstream.source import Packing
from bayesinr.errors import damaged
from bayesinr.image.form import Form
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.layout import Samples, Shape, Split, Volume, blocks_of, deflated, inflated
from bayesinr.runtime.blobs import Blob, Spool
from bayesinr.runtime.memory import require_memory


def _stored_type(form: Form) -> np.dtype:
    return np.dtype(form.dtype.replace("b", "u"))


class _RawVolume:
    """Whose samples lie in a file in their own order."""

    def __init__(self, file: Blob, start: int, form: Form) -> None:
        self.file, self.start, self.shape, self.dtype = file, start, form.volume, _stored_type(form)

    def __getitem__(self, block: tuple[slice, slice]) -> np.ndarray:
        slices, rows = (range(size)[part] for size, part in zip(self.shape, block, strict=False))
        samples = np.empty((len(slices), len(rows), *self.shape[2:]), self.dtype)
        for own, number in zip(samples, slices, strict=True):
            start = self.start + (number * self.shape[1] + rows.start) * own.strides[0]
            own.flat = np.frombuffer(self.file[start : start + own.nbytes], self.dtype)
        return samples


@dataclass(frozen=True)
class Npy:
    form: Form
    is_fortran: bool = False
    odd_header: bytes = b""  # If it is not the usual one.
    packing = Packing.ARRAY

    @property
    def shapes(self) -> list[Shape]:
        return [Shape(self.form.volume, _stored_type(self.form).newbyteorder("="))]

    @property
    def _header(self) -> bytes:
        return self.odd_header or npy.usual_header(self.form, self.is_fortran)

    @property
    def _is_in_order(self) -> bool:
        """Otherwise it is held whole, to be transposed."""
        axes = [n for n in self.form.order if self.form.shape[n] != 1]
        return not self.is_fortran and axes == sorted(axes)

    def pack(self) -> bytes:
        is_usual = not self.is_fortran and not self.odd_header
        return b"" if is_usual else bytes([self.is_fortran]) + deflated(self.odd_header)

    @classmethod
    def unpack(cls, data: bytes, form: Form | None, max_pixels: int) -> "Npy":
        if not form:
            raise damaged("its array has no shape")
        return cls(form, data[:1] == b"\1", inflated(data[1:], max_pixels))

    def join(self, volumes: list[Volume], *, compact: bool, folder: Path | None = None) -> Blob:
        (volume,), (shape,), dtype = volumes, self.shapes, _stored_type(self.form)
        size = len(self._header) + shape.nbytes
        (file := Spool(size, folder, size)).write(0, self._header)
        if self._is_in_order:
            parts = (volume[block].astype(dtype).tobytes() for block in blocks_of(shape))
        else:
            require_memory(3 * size)
            whole = self.form._replace(dtype=dtype.str).array_of(volume[:, :])
            parts = (whole.tobytes("F" if self.is_fortran else "C") for _ in range(1))
        position = len(self._header)
        for part in parts:
            file.write(position, part)
            position += len(part)
        return file.done()

    def describes(self, file: Blob) -> bool:
        size = len(self._header) + self.shapes[0].nbytes
        return len(file) == size and file[: len(self._header)] == self._header

    def read(self, file: Blob) -> list[Volume]:
        if self._is_in_order:
            return [_RawVolume(file, len(self._header), self.form)]
        require_memory(3 * len(file))
        header = npy.Header(self.form, self.is_fortran, len(self._header))
        return [self.form.volume_of(header.array_in(file))]


def _split(layout: Npy, volume: Volume) -> Split:
    exact = tuple(range(volume.shape[3])) * (layout.form.dtype == "|b1")
    return Split(layout, [Samples(volume, exact, period=layout.form.period)], layout.form)


def split_of_array(array: np.ndarray, form: Form) -> Split:
    return _split(Npy(form), form.volume_of(array))


def split(file: Blob) -> Split | None:
    form, is_fortran, length = npy.header_in(file)
    is_usual = file[:length] == npy.usual_header(form, is_fortran)
    layout = Npy(form, is_fortran, b"" if is_usual else file[:length])
    return _split(layout, layout.read(file)[0]) if layout.describes(file) else None
