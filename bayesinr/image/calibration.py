"""What gives samples their meaning: scale, axes, colour tables, no-data and a place on the map.

This *calibration* is carried in the source's own TIFF tags and PNG chunks. This module names those
tags, and reads the few that the codec must understand. `regridding.py` adjusts them to another
size.
"""

import json
import re
from contextlib import suppress

import numpy as np

from bayesinr.image.ifd import Directory, Entry
from bayesinr.image.picture import Home, Tag

# The codes of baseline TIFF's tags.
BITS = 258
PHOTOMETRIC = 262
DESCRIPTION = 270
ORIENTATION = 274
X_RESOLUTION = 282
Y_RESOLUTION = 283
PLANAR = 284
_RESOLUTION_UNIT = 296
COLOUR_MAP = 320
RESOLUTION = (X_RESOLUTION, Y_RESOLUTION, _RESOLUTION_UNIT)
DISPLAY = (BITS, PHOTOMETRIC, ORIENTATION, COLOUR_MAP)  # These say how stored values are shown.

# ImageJ has a block of labels, colour tables and regions, and the length of each item in it.
IMAGEJ = 50839
IMAGEJ_LENGTHS = 50838

# GeoTIFF's tags place a picture on a map.
PIXEL_SCALE = 33550
TIE_POINTS = 33922
TRANSFORMATION = 34264
GEO_KEYS = 34735
_GEO_DOUBLES = 34736
_GEO_TEXT = 34737
CAMERA_MODEL = 50844  # Rational polynomial coefficients (RPC).
_GEOTIFF = (
    PIXEL_SCALE,
    TIE_POINTS,
    TRANSFORMATION,
    GEO_KEYS,
    _GEO_DOUBLES,
    _GEO_TEXT,
    CAMERA_MODEL,
)

GDAL = 42112  # XML that has each band's scale and offset.
NO_DATA = 42113
VALUES = (GDAL, NO_DATA)  # These say what a sample's value stands for.

SCIENTIFIC = (*_GEOTIFF, *VALUES, IMAGEJ_LENGTHS, IMAGEJ)  # Only a measurement has any of these.
CHUNKS = (b"mDCV", b"cLLI", b"sCAL", b"pCAL", b"sBIT", b"sTER")  # PNG's calibration.


def as_tags(directory: Directory) -> tuple[Tag, ...]:
    """Return a TIFF directory's entries as tags, sorted by code, without its inner directories."""
    return tuple(
        Tag(Home.TIFF, code, entry.data, entry.type)
        for code, entry in sorted(directory.items())
        if isinstance(entry, Entry)
    )


def as_entries(tags: tuple[Tag, ...]) -> dict[int, Entry]:
    """Return the TIFF tags among these as a directory's entries, by their codes."""
    return {tag.code: Entry(tag.type, tag.data) for tag in tags if tag.home == Home.TIFF}


def is_georeferenced(tags: tuple[Tag, ...]) -> bool:
    """Return whether these tags place a picture on a map."""
    return any(tag.home == Home.TIFF and tag.code in _GEOTIFF for tag in tags)


def is_imagej(description: bytes) -> bool:
    """Return whether a TIFF's description is ImageJ's lines of `key=value`."""
    return description.startswith((b"ImageJ=", b"SCIFIO="))


def is_ome(description: bytes) -> bool:
    """Return whether a TIFF's description is OME-XML, judged by its closing tag."""
    return description[-32:].rstrip().endswith(b"OME>")


def shaped(description: bytes) -> dict | None:
    """Return the fields of a description, if it is tifffile's JSON with an array's shape."""
    if not description.startswith(b"{"):
        return None
    with suppress(ValueError, RecursionError):
        fields = json.loads(description)
        shape = fields.get("shape")
        if isinstance(shape, list) and all(type(side) is int for side in shape):
            return dict(fields)
    return None


def no_data_values(entries: dict[int, Entry]) -> list[float]:
    """Return the values that GDAL's tags mark as no-data: none, one for all bands, or one each."""
    text = b""
    if NO_DATA in entries:
        text = entries[NO_DATA].text
    elif GDAL in entries:
        item = re.search(rb'"NODATA_VALUES"[^>]*>([^<]*)', entries[GDAL].text)
        text = item[1] if item else b""
    try:
        return [float(word) for word in text.split()]
    except ValueError:
        return []


def no_data_keys(entries: dict[int, Entry], dtype: np.dtype) -> list[float]:
    """Return the no-data values, or none unless a sample of this type can equal each of them."""
    values = no_data_values(entries)
    if dtype.kind == "f":
        return [] if any(np.isnan(values)) else values
    for value in values:
        if value % 1 != 0 or not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            return []
    return [int(value) for value in values]
