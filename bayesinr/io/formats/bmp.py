"""Windows bitmaps. Pillow reads and writes the pixels, and this adds the colour profile.

A file has a file header, an info header whose length gives its version, any palette, and then its
rows. Those are padded to four bytes, and usually run from the bottom up.
"""

import struct

import numpy as np
from PIL import Image

from bayesinr.image.picture import Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Splitter, Writer, Written
from bayesinr.io.formats.resolution import fits_per_metre
from bayesinr.io.layout import Split
from bayesinr.io.page import DecodedPage
from bayesinr.io.pillow import page_of_image, saved_as
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.raster.plain import split_as_pillow_finds
from bayesinr.losses import Loss, LossKind, trailing
from bayesinr.runtime.blobs import Blob

_MAGIC = b"BM"
# The file header (magic, file size, offset of the rows), and then the info header's length.
_START = struct.Struct("<2sI4xII")
_INFO_START = 14
# The lengths of the info header's versions.
_V1_BYTES = 40
_V4_BYTES = 108
_V5_BYTES = 124
# Fields of the info header.
_STORAGE = struct.Struct("<14xHII")  # Bits a pixel, compression, and the length of the rows.
_COLOUR_SPACE = slice(56, 60)
_ENDPOINTS_AND_GAMMA = slice(60, _V4_BYTES)
_PROFILE_PLACE = struct.Struct("<112xII")  # Its offset from the info header, and its length.
_V1_TO_V5 = struct.Struct("<16x4s48xIII4x")  # Colour space, intent, and the profile's place.
# Colour spaces. Their names are stored backwards.
_EMBEDDED = b"DEBM"
_LINKED = b"KNIL"
_CALIBRATED = bytes(4)

_RUN_LENGTH_CODED = (1, 2)  # The compressions for 8 bits and for 4.
_PERCEPTUAL_INTENT = 4
_DEFAULT_DPI = 96  # A BMP must give a resolution, and this is what programs give for none.


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the page with any embedded profile, and with what is left of the file as losses."""
    page = page_of_image(image)
    _, _, rows_start, info_length = _START.unpack_from(data)
    info = data[_INFO_START : _INFO_START + _V5_BYTES]
    bits, end = _depth_and_end(image, data, info)
    if bits == 32 and page.alpha is None:
        fourth_bytes = set(data[rows_start + 3 : end : 4])
        if fourth_bytes not in ({0}, {255}):
            text = "its fourth channel, which some programs take for alpha, is not kept"
            page.losses.append(Loss(LossKind.UNKNOWN, text))
    space = info[_COLOUR_SPACE] if info_length >= _V4_BYTES else b""
    if space == _EMBEDDED and info_length == _V5_BYTES:
        offset, length = _PROFILE_PLACE.unpack_from(info)
        profile_start = _INFO_START + offset
        page.info["icc_profile"] = data[profile_start : profile_start + length]
        end = max(end, profile_start + length)
    elif space == _LINKED or (space == _CALIBRATED and any(info[_ENDPOINTS_AND_GAMMA])):
        page.losses.append(Loss(LossKind.COLOUR, "its calibrated or linked colours are not kept"))
    page.losses += trailing(data[end:])
    if page.info.get("dpi") and np.allclose(page.info["dpi"], _DEFAULT_DPI, atol=0.1):
        del page.info["dpi"]
    return page


def _depth_and_end(image: Image.Image, data: bytes, info: bytes) -> tuple[int, int]:
    """Return the bits of a pixel and the offset where the rows end.

    For OS/2's short header neither is read: the depth is 0, and the rows run to the file's end.
    """
    _, _, rows_start, info_length = _START.unpack_from(data)
    if info_length < _V1_BYTES:
        return 0, len(data)
    bits, compression, rows_length = _STORAGE.unpack_from(info)
    if compression in _RUN_LENGTH_CODED:
        return bits, rows_start + (rows_length or len(data))
    row_bytes = (image.width * bits + 31) // 32 * 4
    return bits, rows_start + row_bytes * image.height


def _write(picture: Picture) -> Written:
    """Return the picture as a BMP of 8 or 24 bits."""
    across, down, per_inch = picture.resolution or (1, 1, False)
    scale = 1 if per_inch else _DEFAULT_DPI / min(across, down)
    data = saved_as("BMP", samples_of(picture), dpi=(across * scale, down * scale))
    return Written(_with_profile(data, picture.profile) if picture.profile else data)


def _with_profile(data: bytes, profile: bytes) -> bytes:
    """Return Pillow's file with its info header grown to version 5, and the profile at its end."""
    _, size, rows_start, info_length = _START.unpack_from(data)
    growth = _V5_BYTES - info_length
    start = _START.pack(_MAGIC, size + growth + len(profile), rows_start + growth, _V5_BYTES)
    profile_offset = size + growth - _INFO_START
    added = _V1_TO_V5.pack(_EMBEDDED, _PERCEPTUAL_INTENT, profile_offset, len(profile))
    info_end = _INFO_START + info_length
    return start + data[_START.size : info_end] + added + data[info_end:] + profile


def _no_room_for(picture: Picture) -> Feature:
    """Return the tags that a BMP has a place for, but not as this picture has them."""
    features = Feature.NONE
    if picture.pixels.shape[2] == 1:  # It is written as colours, which a grey profile does not fit.
        features |= Feature.PROFILE
    if not fits_per_metre(picture.resolution):
        features |= Feature.RESOLUTION
    return features


def _split(file: Blob, max_pixels: int) -> Split | None:
    """Return the file taken apart, unless its rows are run-length coded or not of 8-bit samples."""
    return split_as_pillow_finds(bytes(file), "BMP")


def _rows_holding(rows: range, height: int) -> set[range]:
    """Return the stored rows that may hold these of the picture's, which may run either way."""
    return {rows, range(height - rows.stop, height - rows.start)}


FORMAT = FileFormat(
    name="BMP",
    suffixes=(".bmp",),
    signature=_MAGIC,
    pillow=PillowReader(_read),
    writer=Writer(_write, Feature.PROFILE | Feature.RESOLUTION, no_room_for=_no_room_for),
    splitter=Splitter(
        RasterLayout,
        _split,
        rows_holding=_rows_holding,
        why_not_in_c=lambda layout, limit: "a BMP or a TGA",
    ),
)
