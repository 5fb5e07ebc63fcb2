"""DICOM, whose pixel data pydicom finds. A file holds one picture, or many frames of one size."""

import io
import re
from typing import Any, BinaryIO

import numpy as np

from bayesinr.io.formats.instruments.instrument import Instrument
from bayesinr.io.formats.instruments.inventory import (
    Inventory,
    Meaning,
    StoredArray,
    damage,
    form_of,
    picture_roles,
)
from bayesinr.runtime.blobs import Blob, stream_of

# The first 128 bytes are free, and may be a TIFF's start. The group of the first element, which
# follows the mark, then confirms that it is a DICOM.
_WITH_PREAMBLE = rb".{128}DICM\x02\0|\0{128}DICM"
# Old scanners write no preamble. Their first element is of group 2 or 8, in either byte order, and
# its type is spelt out, or else its value tells it: the length of the group with a further element
# after it, the character set, the type of the image, a date, or a UID.
_FIRST_TYPES = rb"(CS|DA|TM|UI)"
_WITHOUT_PREAMBLE = (
    rb"(?P<group>[\x02\x08]\0)\0\0(\x04\0\0\0|UL\x04\0).{4}(?P=group)[^\0]\0",
    rb"\0\x08\0\0UL\0\x04.{4}\0\x08\0[^\0]",
    rb"(DICM)?\x02\0(\x01\0OB\0\0\x02\0|[\x02\x03\x10]\0UI.\0[12]\.)",
    rb"DICM\x02\0\0\0UL\x04\0",
    rb"\x08\0[^\0]\0" + _FIRST_TYPES + rb".\0",
    rb"\0\x08\0[^\0]" + _FIRST_TYPES + rb"\0",
    rb"\x08\0[^\0]\0.\0\0\0(\\?ISO|GB|ORIGINAL|DERIVED|\d{8}|[12]\.\d+\.)",
)
# This is the element that says what kind of object a DICOM is, which every one has near its start.
_CLASS_ELEMENT = re.compile(
    rb"(\x02\0\x02\0|\x08\0\x16\0|\0\x08\0\x16)(UI..|.\0\0\0)1\.\d\.\d", re.DOTALL
)
_META_GROUP = 2
_MOST_VALUE_BYTES = 2**8  # A longer value is skipped, and only its place is noted.
_UNDEFINED_LENGTH = 2**32 - 1  # Compressed pixel data has this.
_PIXEL_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_WHOLE_BYTE_BITS = (8, 16, 32, 64)
_NO_ARRAYS = Inventory(why_lossless="a DICOM's header says whether its samples are the originals")


def shows_dicom(start: bytes) -> bool:
    """Return whether a file's first bytes hold a DICOM's start anywhere, as a tar file's may."""
    return bool(_CLASS_ELEMENT.search(start))


def _find_arrays(file: Blob) -> Inventory:
    """Return the file's pixel data, if that is raw samples of whole bytes."""
    import pydicom

    # pydicom would inflate all of a deflated file, however large that turned out to be.
    syntax = _transfer_syntax(stream_of(file))
    if syntax == pydicom.uid.DeflatedExplicitVRLittleEndian:
        return _NO_ARRAYS
    stream: Any = stream_of(file)
    if isinstance(stream, io.BufferedReader):  # pydicom takes this for an open file with a name.
        stream.raw.name = ""
    dataset = pydicom.dcmread(stream, defer_size=_MOST_VALUE_BYTES, force=True)
    keyword = next((keyword for keyword in _PIXEL_KEYWORDS if keyword in dataset), None)
    # If the end of compressed pixel data is missing, pydicom only warns, and gives no element.
    if not len(dataset) and syntax in pydicom.uid.AllTransferSyntaxes and syntax.is_compressed:
        raise damage("its pixel data is cut short or missing")
    array = _array_of(dataset, keyword) if keyword else None
    return _NO_ARRAYS._replace(arrays=[array] if array else [])


def _transfer_syntax(stream: BinaryIO) -> Any:
    """Return the UID that says how the elements after the file's first group are stored, if any."""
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
    array = StoredArray(
        keyword,
        form,
        element.value_tell,
        _meaning_of(dataset),
        is_planar=dataset.get("PlanarConfiguration") == 1,
        is_as_read=_is_as_read(dataset, element),
    )
    used_bits = dataset.get("BitsStored") or dataset.BitsAllocated
    if kind != "f" and used_bits < dataset.BitsAllocated:
        least = -(2 ** (used_bits - 1)) if kind == "i" else 0
        array = array._replace(unmasked_range=(least, least + 2**used_bits - 1))
    if array.nbytes > element.length:
        raise damage("its pixel data is shorter than its picture")
    return array


def _is_as_read(dataset: Any, element: Any) -> bool:
    """Return whether pydicom gives an element's samples as they lie, but for their unused bits.

    It turns luma and chroma into RGB. And where bytes are stored in big-endian words, it swaps the
    two of each word.
    """
    is_luma_and_chroma = str(dataset.get("PhotometricInterpretation")).startswith("YBR")
    is_in_big_words = not element.is_little_endian and element.VR == "OW"
    return not is_luma_and_chroma and not (is_in_big_words and dataset.BitsAllocated == 8)


def _meaning_of(dataset: Any) -> Meaning:
    """Return the scale that all a file's frames share, or none if it is not one plain number."""
    try:
        scale = float(dataset.get("RescaleSlope") or dataset.get("DoseGridScaling") or 1)
        return Meaning(scale=scale, zero=float(dataset.get("RescaleIntercept") or 0))
    except (TypeError, ValueError):
        return Meaning()


FORMAT = Instrument(
    name="DICOM", library="pydicom", find_arrays=_find_arrays, usual_saving=60, is_personal=True
).file_format((".dcm", ".dicom", ".ima"), b"|".join([_WITH_PREAMBLE, *_WITHOUT_PREAMBLE]))
