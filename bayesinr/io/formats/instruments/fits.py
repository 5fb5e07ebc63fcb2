"""FITS, which is a run of units that each have a header and data. astropy finds the images.

Tables stay as bytes, and so do the compressed images that are stored as tables.
"""

import math
from numbers import Real
from typing import Any

import numpy as np

from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    HAS_CHECKSUM,
    Inventory,
    Meaning,
    StoredArray,
    form_of,
    names_a_measurement,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob, stream_of

_TYPE_OF_BITPIX = {8: "|u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


def _find_arrays(file: Blob) -> Inventory:
    """Return the image of each unit that has one."""
    from astropy.io import fits

    arrays = []
    packed_size = 0
    why_lossless = ""
    last_start = 0
    with fits.open(stream_of(file), memmap=False, disable_image_compression=True) as units:
        for number, unit in enumerate(units):
            start = unit.fileinfo()["datLoc"]
            if start <= last_start:  # A negative size would send astropy round in a circle.
                raise ValueError("its units overlap")
            last_start = start
            if unit.header.get("ZIMAGE"):
                packed_size = max(packed_size, _compressed_size(unit.header))
            is_image = type(unit) in (fits.PrimaryHDU, fits.ImageHDU)
            array = _array_of(unit, number, start) if is_image else None
            if array:
                arrays.append(array)
                if "CHECKSUM" in unit.header or "DATASUM" in unit.header:
                    why_lossless = HAS_CHECKSUM
    return Inventory(arrays, packed_size, why_lossless)


def _array_of(unit: Any, number: int, start: int) -> StoredArray | None:
    """Return the image of a unit whose data lies at the offset `start`, unless it is empty."""
    header = unit.header
    dtype = np.dtype(_TYPE_OF_BITPIX[header["BITPIX"]])
    form = form_of(unit.shape, dtype, picture_roles(len(unit.shape)))
    if not form:
        return None
    blank = header.get("BLANK")
    meaning = Meaning(
        is_measured=names_a_measurement(unit.name),
        unit=str(header.get("BUNIT", "")).strip().lower(),
        scale=float(header.get("BSCALE", 1)),
        zero=float(header.get("BZERO", 0)),
        blanks=(header["BLANK"],) if isinstance(blank, Real) else (),
        states_extremes="DATAMIN" in header or "DATAMAX" in header,
    )
    return StoredArray(unit.name or f"HDU {number}", form, start, meaning)


def _compressed_size(header: Any) -> int:
    """Return the number of samples of the compressed image that a table's header describes."""
    return math.prod(header[f"ZNAXIS{axis + 1}"] for axis in range(header["ZNAXIS"]))


FORMAT = Instrument(
    name="FITS", library="astropy", find_arrays=_find_arrays, usual_saving=25
).file_format((".fits", ".fit", ".fts"), rb"SIMPLE  =")
