"""FITS, which is a run of units that each have a header and data. astropy finds the images.

Tables stay as bytes, and so do the compressed images that are stored as tables.
"""

import math
import re
from numbers import Real
from typing import Any

import numpy as np

from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    HAS_CHECKSUM,
    Inventory,
    Meaning,
    OpaqueArray,
    StoredArray,
    form_of,
    names_a_measurement,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob, stream_of

_TYPE_OF_BITPIX = {8: "|u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
# FITS has no such types. It stores their samples as the type of the other sign, with the top bit
# flipped, and says so by a scale of 1 and this zero.
_FLIPPED_TYPES = {(8, -(2**7)): "|i1", (16, 2**15): ">u2", (32, 2**31): ">u4", (64, 2**63): ">u8"}
# A chip with several amplifiers may have a level for each, such as SATURATA and SATURATB.
_SATURATION_KEYWORD = re.compile(r"SATURAT(ION|.)?|SATLEV(EL)?|SATUR_LEVEL")


def _find_arrays(file: Blob) -> Inventory:
    """Return the image of each unit that has one."""
    from astropy.io import fits

    arrays = []
    opaque_arrays = []
    why_lossless = ""
    last_start = 0
    with fits.open(stream_of(file), memmap=False, disable_image_compression=True) as units:
        for number, unit in enumerate(units):
            start = unit.fileinfo()["datLoc"]
            if start <= last_start:  # A negative size would send astropy round in a circle.
                raise ValueError("its units overlap")
            last_start = start
            if unit.header.get("ZIMAGE"):
                opaque_arrays.append(OpaqueArray(_name_of(unit, number), _compressed_size(unit)))
            is_image = type(unit) in (fits.PrimaryHDU, fits.ImageHDU)
            array = _array_of(unit, number, start, units[0].header) if is_image else None
            if array:
                arrays.append(array)
                if "CHECKSUM" in unit.header or "DATASUM" in unit.header:
                    why_lossless = HAS_CHECKSUM
    return Inventory(arrays, opaque_arrays, why_lossless)


def _array_of(unit: Any, number: int, start: int, primary_header: Any) -> StoredArray | None:
    """Return the image of a unit whose data lies at the offset `start`, unless it is empty."""
    header = unit.header
    scale = float(header.get("BSCALE", 1))
    zero = float(header.get("BZERO", 0))
    flipped_type = _FLIPPED_TYPES.get((header["BITPIX"], header.get("BZERO"))) if scale == 1 else ""
    dtype = np.dtype(flipped_type or _TYPE_OF_BITPIX[header["BITPIX"]])
    form = form_of(unit.shape, dtype, picture_roles(len(unit.shape)))
    if not form:
        return None
    blanks = [header["BLANK"]] if isinstance(header.get("BLANK"), Real) else []
    if flipped_type:  # The samples then have the zero added already.
        blanks = [blank + int(zero) for blank in blanks]
        zero = 0
    level = min(_saturation_levels(header) or _saturation_levels(primary_header), default=math.inf)
    meaning = Meaning(
        # Under a negative scale the saturated samples would be the least, which no bound guards.
        is_measured=names_a_measurement(unit.name) and (scale > 0 or level == math.inf),
        unit=str(header.get("BUNIT", "")).strip().lower(),
        scale=scale,
        zero=zero,
        blanks=tuple(blanks),
        saturation=(level - zero) / scale if scale > 0 else math.inf,
        states_extremes="DATAMIN" in header or "DATAMAX" in header,
    )
    return StoredArray(
        _name_of(unit, number),
        form,
        start,
        meaning,
        is_top_bit_flipped=bool(flipped_type),
        is_named="EXTNAME" in header,
    )


def _name_of(unit: Any, number: int) -> str:
    """Return what a message calls the unit of this number."""
    return unit.name or f"HDU {number}"


def _saturation_levels(header: Any) -> list[float]:
    """Return the scaled values at which a header says that pixels saturate. 0 says nothing."""
    levels = [header[keyword] for keyword in header if _SATURATION_KEYWORD.fullmatch(keyword)]
    return [float(level) for level in levels if type(level) in (int, float) and level > 0]


def _compressed_size(unit: Any) -> int:
    """Return the number of samples of the compressed image that a table holds."""
    return math.prod(unit.header[f"ZNAXIS{axis + 1}"] for axis in range(unit.header["ZNAXIS"]))


FORMAT = Instrument(
    name="FITS", library="astropy", find_arrays=_find_arrays, usual_saving=25
).file_format((".fits", ".fit", ".fts"), rb"SIMPLE  =")
