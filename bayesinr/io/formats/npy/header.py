"""The header of numpy's `.npy` file. An array of objects is a pickle, and is never read."""

import math
import struct
from typing import Literal, NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image.form import DTYPES, MOST_AXES, Form
from bayesinr.io.failures import Undrawn
from bayesinr.runtime.blobs import Blob, stream_of

MAGIC = b"\x93NUMPY"
SUFFIX = ".npy"
_VERSION_AND_LENGTH = struct.Struct("<BBH")  # These follow the magic, and then comes the text.
_ALIGNMENT = 64  # The text is padded so that the samples start at a multiple of this.


class Header(NamedTuple):
    """What a file's header says."""

    form: Form
    is_fortran: bool  # Whether the first axis runs fastest.
    length: int  # The header's own, in bytes.

    @property
    def end_of_array(self) -> int:
        """Return the offset where the samples end."""
        return self.length + math.prod(self.form.shape) * np.dtype(self.form.dtype).itemsize

    def array_in(self, data: Blob) -> np.ndarray:
        """Return the array that follows this header in a file. It may not be written to."""
        order: Literal["C", "F"] = "F" if self.is_fortran else "C"
        flat = np.frombuffer(bytes(data), self.form.dtype, math.prod(self.form.shape), self.length)
        return flat.reshape(self.form.shape, order=order)


def form_of(shape: tuple[int, ...], dtype: np.dtype, axes: str | None = None) -> Form:
    """Return the form of an array, unless it is of a type that cannot be coded."""
    if not DTYPES.fullmatch(dtype.str) or len(shape) > MOST_AXES:
        cause = (
            f"it is an array of {dtype}, and only integers and floats of up to 64 bits are coded"
        )
        raise Undrawn(cause, is_measurement=True)
    return Form.of(shape, dtype.str, axes)


def header_in(data: Blob) -> Header:
    """Return a file's header. A file that is too short for its array is refused."""
    stream = stream_of(data)
    major_version, _ = np.lib.format.read_magic(stream)
    # Version 3 differs from 2 only in how the names of a record's fields are encoded.
    read_header = getattr(np.lib.format, f"read_array_header_{min(major_version, 2)}_0")
    shape, is_fortran, dtype = read_header(stream)
    if min(shape, default=0) < 0:
        raise ImageError("its header is damaged")
    header = Header(form_of(shape, dtype), is_fortran, stream.tell())
    if header.end_of_array > len(data):
        raise ImageError("cannot read the array: the file is truncated")
    return header


def usual_header(form: Form, is_fortran: bool = False) -> bytes:
    """Return the header of version 1.0 for an array of this form, with the least padding."""
    text = f"{{'descr': '{form.dtype}', 'fortran_order': {is_fortran}, 'shape': {form.shape}, }}"
    unpadded_length = len(MAGIC) + _VERSION_AND_LENGTH.size + len(text) + len("\n")
    text += " " * (-unpadded_length % _ALIGNMENT) + "\n"
    return MAGIC + _VERSION_AND_LENGTH.pack(1, 0, len(text)) + text.encode()
