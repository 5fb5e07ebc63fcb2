"""NIfTI-1 and NIfTI-2 in one file, plain or in gzip. nibabel reads the header.

The first of a header's axes runs fastest in the file. So the array here is nibabel's transposed,
and has the axes T, Z, Y and X.
"""

import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from bayesinr.image.form import Form
from bayesinr.io import gzip_files
from bayesinr.io.file_format import has_signature
from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    Inventory,
    Meaning,
    StoredArray,
    form_of,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob

# A header starts with its length, which is 348 or 540 in either byte order, and has a magic.
_NIFTI_1 = rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}n\+1\0"
_NIFTI_2 = rb"(\x1c\x02\0\0|\0\0\x02\x1c)n\+2\0"
_SIGNATURE = _NIFTI_1 + b"|" + _NIFTI_2
_AXES = "XYZTUVW"  # In the header's order.
# The intents of labels, of names of brain regions, and of a surface's points, faces and nodes.
_UNMEASURED_INTENTS = (1002, 1003, 1008, 1009, 2002)


def _find_arrays(file: Blob) -> Inventory:
    """Return the file's one array. Only the header is read, and none of its extensions."""
    import nibabel

    is_first_version = has_signature(file[: nibabel.Nifti1Header.sizeof_hdr], _NIFTI_1)
    header_class = nibabel.Nifti1Header if is_first_version else nibabel.Nifti2Header
    header: Any = header_class(file[: header_class.sizeof_hdr], check=False)
    dtype = header.get_data_dtype()
    form = _form_of(header.get_data_shape(), dtype)
    if not form:
        return Inventory()
    slope, intercept = header.get_slope_inter()
    meaning = Meaning(
        # A bound on each part of a complex number, or on alpha, is none on what they stand for.
        is_measured=form.volume[3] in (1, 3) and header["intent_code"] not in _UNMEASURED_INTENTS,
        scale=float(slope or 1),
        zero=float(intercept or 0),
    )
    start = max(header.get_data_offset(), header.single_vox_offset)
    return Inventory([StoredArray("image", form, start, meaning)])


def _form_of(header_shape: tuple[int, ...], dtype: np.dtype) -> Form | None:
    """Return the form of the array that a header gives this shape and this type."""
    shape = header_shape[::-1]
    axes = _AXES[: len(shape)][::-1]
    if dtype.names:  # Its fields are red, green, blue and any alpha.
        roles = picture_roles(len(shape) + 1, has_channels=True)
        return form_of((*shape, len(dtype.names)), dtype[0], roles, axes + "S")
    if 1 in header_shape[:2]:  # It holds a surface or a matrix, whose long axes lie elsewhere.
        return form_of(shape, dtype, Form.of(shape, dtype.str).roles)
    return form_of(shape, dtype, picture_roles(len(shape)), axes)


def _holds_nifti(start: bytes) -> bool:
    """Return whether the first bytes of a gzip file inflate to the start of a NIfTI file."""
    try:
        return has_signature(gzip_files.start_of_content(start), _SIGNATURE)
    except zlib.error:
        return False


_PLAIN = Instrument(name="NIfTI", library="nibabel", find_arrays=_find_arrays, usual_saving=35)
_GZIPPED = replace(_PLAIN, name="gzipped NIfTI", is_gzipped=True)

FORMAT = _PLAIN.file_format((".nii",), _SIGNATURE)
GZIP_FORMAT = _GZIPPED.file_format((".nii.gz",), gzip_files.MAGIC, _holds_nifti)
