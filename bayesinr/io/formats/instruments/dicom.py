"""DICOM, whose pixel data pydicom finds. A file holds one picture, or many frames of one size."""

import io
from typing import Any, BinaryIO

import numpy as np

from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    Inventory,
    StoredArray,
    form_of,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob, stream_of

# The first 128 bytes are free, and may be a TIFF's start. The group of the first element, which
# follows the mark, then confirms that it is a DICOM.
_WITH_PREAMBLE = rb".{128}DICM\x02\0|\0{128}DICM"
# Old scanners write no preamble. They start with the length of group 2 or 8 and then a further
# element of that group, or else with the character set or the type of the image.
_GROUP_LENGTH = rb"(?P<group>[\x02\x08]\0)\0\0(\x04\0\0\0|UL\x04\0).{4}(?P=group)[^\0]\0"
_FIRST_TEXT = rb"\x08\0[\x05\x08]\0(CS.\0|.\0\0\0)(\\?ISO|GB|ORIGINAL|DERIVED)"
_META_GROUP = 2
_MOST_VALUE_BYTES = 2**8  # A longer value is skipped, and only its place is noted.
_UNDEFINED_LENGTH = 2**32 - 1  # Compressed pixel data has this.
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_WHOLE_BYTE_BITS = (8, 16, 32, 64)
_NO_ARRAYS = Inventory(why_lossless="a DICOM's header says whether its samples are the originals")


def _find_arrays(file: Blob) -> Inventory:
    """Return the file's pixel data, if that is raw samples of whole bytes."""
    import pydicom

    # pydicom would inflate all of a deflated file, however large that turned out to be.
    if _transfer_syntax(stream_of(file)) == pydicom.uid.DeflatedExplicitVRLittleEndian:
        return _NO_ARRAYS
    stream: Any = stream_of(file)
    if isinstance(stream, io.BufferedReader):  # pydicom takes this for an open file with a name.
        stream.raw.name = ""
    dataset = pydicom.dcmread(stream, defer_size=_MOST_VALUE_BYTES, force=True)
    keyword = next((keyword for keyword in _PIXEL_KEYWORDS if keyword in dataset), None)
    array = _array_of(dataset, keyword) if keyword else None
    return _NO_ARRAYS._replace(arrays=[array] if array else [])


def _transfer_syntax(stream: BinaryIO) -> str | None:
    """Return the UID that says how the elements after the file's first group are stored."""
    from pydicom.filereader import read_dataset, read_preamble

    read_preamble(stream, force=True)
    meta = read_dataset(
        stream,
        is_implicit_VR=False,
        is_little_endian=True,
        stop_when=lambda tag, representation, length: tag.group != _META_GROUP,
    )
    return meta.get("TransferSyntaxUID")


def _array_of(dataset: Any, keyword: str) -> StoredArray | None:
    """Return the array in the element of this keyword, in the shape that pydicom gives it."""
    element = dataset.get_item(keyword, keep_deferred=True)
    is_raw = element.is_raw and element.length != _UNDEFINED_LENGTH
    if not is_raw or dataset.BitsAllocated not in _WHOLE_BYTE_BITS:
        return None
    kind = "f"
    if keyword == "PixelData":
        kind = "i" if dataset.get("PixelRepresentation") else "u"
    order = "<" if element.is_little_endian else ">"
    dtype = np.dtype(f"{order}{kind}{dataset.BitsAllocated // 8}")

    lengths = {"Y": dataset.Rows, "X": dataset.Columns}
    frames = int(dataset.get("NumberOfFrames") or 1)
    if frames > 1:
        lengths = {"I": frames} | lengths
    channels = dataset.get("SamplesPerPixel") or 1
    if dataset.get("PhotometricInterpretation") == "YBR_FULL_422":
        lengths["C"] = 2  # Two pixels share their two samples of chroma.
    elif channels > 1:
        lengths["S"] = channels
    axes = "".join(lengths)
    roles = picture_roles(len(axes), has_channels=not axes.endswith("X"))
    form = form_of(list(lengths.values()), dtype, roles, axes)
    if not form:
        return None
    is_planar = dataset.get("PlanarConfiguration") == 1
    array = StoredArray(keyword, form, element.value_tell, is_planar=is_planar)
    if array.nbytes > element.length:
        raise ValueError("its pixel data is shorter than its picture")
    return array


FORMAT = Instrument(
    name="DICOM", library="pydicom", find_arrays=_find_arrays, usual_saving=60, is_personal=True
).file_format((".dcm", ".dicom", ".ima"), b"|".join([_WITH_PREAMBLE, _GROUP_LENGTH, _FIRST_TEXT]))
