"""The header of numpy's `.npy` file. An array of objects is a pickle, and is never read."""

import math
import struct
from typing import NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image.form import DTYPES, MOST_AXES, Form
from bayesinr.io.failures import Undrawn
from bayesinr.runtime.blobs import Blob, stream_of

MAGIC = b"\x93NUMPY"
SUFFIX = ".npy"
_ALIGNMENT = 64


class Header(NamedTuple):
    form: Form
    is_fortran: bool
    length: int

    def array_in(self, data: Blob) -> np.ndarray:
        count, order = math.prod(self.form.shape), "F" if self.is_fortran else "C"
        flat = np.frombuffer(bytes(data), self.form.dtype, count, self.length)
        return flat.reshape(self.form.shape, order=order)  # type: ignore[call-overload]


def form_of(shape: tuple[int, ...], dtype: np.dtype, axes: str | None = None) -> Form:
    if not DTYPES.fullmatch(dtype.str) or len(shape) > MOST_AXES:
        cause = (
            f"it is an array of {dtype}, and only integers and floats of up to 64 bits are coded"
        )
        raise Undrawn(cause, is_measurement=True)
    return Form.of(shape, dtype.str, axes)


def size_of(form: Form) -> int:
    return math.prod(form.shape) * np.dtype(form.dtype).itemsize


def header_in(data: Blob) -> Header:
    version = np.lib.format.read_magic(stream := stream_of(data))
    read = getattr(np.lib.format, f"read_array_header_{min(version[0], 2)}_0")
    shape, is_fortran, dtype = read(stream)
    if min(shape, default=0) < 0:
        raise ImageError("its header is damaged")
    header = Header(form_of(shape, dtype), is_fortran, stream.tell())
    if header.length + size_of(header.form) > len(data):
        raise ImageError("cannot read the array: the file is truncated")
    return header


def usual_header(form: Form, is_fortran: bool = False) -> bytes:
    text = f"{{'descr': '{form.dtype}', 'fortran_order': {is_fortran}, 'shape': {form.shape}, }}"
    text += " " * (-(len(text) + 11) % _ALIGNMENT) + "\n"
    return MAGIC + struct.pack("<BBH", 1, 0, len(text)) + text.encode()
