"""JPEG 2000, in boxes (`.jp2`) or as a bare codestream (`.j2k`).

Pillow opens it, and decodes plain 8-bit pictures. imagecodecs decodes all others. The boxes beside
the codestream are read and written here.
"""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from bayesinr.image import calibration, exif
from bayesinr.image.display import widened
from bayesinr.image.ifd import Directory, Entry
from bayesinr.image.picture import Picture, Tag
from bayesinr.io.arrays import samples_of
from bayesinr.io.failures import Undrawn, undrawn_samples
from bayesinr.io.file_format import Feature, FileFormat, PillowReader, Refusal, Writer, Written
from bayesinr.io.formats.boxes import box, boxes, inside, unknown_boxes
from bayesinr.io.page import INDICES_LOST, DecodedPage
from bayesinr.io.pillow import page_of_image, saved_as
from bayesinr.losses import unread

_CODESTREAM_START = b"\xff\x4f\xff\x51"  # The markers that start it and its segment of sizes.
_COUNT_IN_SIZES = slice(36, 38)  # Three bytes follow for each component. The first is its depth.
_IS_SIGNED = 0x80  # In a depth, whose other bits are one less than the bits of a sample.
_KNOWN_BOXES = (b"jP  ", b"ftyp", b"jp2h", b"jp2c", b"rreq", b"uuid")

# A colour box has a method, two more bytes, and then the profile if the method is one of these.
_PROFILE_METHODS = (b"\2", b"\3")
_PROFILE_START = b"\2\0\0"
# A channel definition: its number, its type, and the colour that it is of (from 1, or 0 for all).
_DEFINITION = struct.Struct(">3H")
_COLOUR = 0
_OPACITY = 1

_UUID_BYTES = 16
_GEOTIFF_UUID = bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03")  # A TIFF that has only tags.
_INFO_KEYS = {
    bytes.fromhex("be7acfcb97a942e89c71999491e3afac"): "xmp",
    bytes.fromhex("33c7a4d2b81d4723a0baf1a3e097ad38"): "iptc",
    b"JpgTiffExif->JP2": "exif",
}
_ENCODER_COMMENTS = (b"Created by", b"Kakadu", b"Kdu")  # These only name the program that wrote it.


class _Channels(NamedTuple):
    """The channels that a file decodes to, after any palette."""

    number: int
    depths: set[int]  # As they are stored.
    has_palette: bool


def _read(image: Image.Image, data: bytes) -> DecodedPage:
    """Return the page with its profile, its metadata and any GeoJP2 tags."""
    header = inside(data, b"jp2h")
    page = _decoded(image, data, header)
    colour = inside(header, b"colr")
    has_profile = colour[:1] in _PROFILE_METHODS and image.mode != "CMYK"
    page.info = {
        "icc_profile": colour[len(_PROFILE_START) :] if has_profile else None,
        "dpi": image.info.get("dpi"),
    }
    comment = image.info.get("comment", b"")
    if not comment.startswith(_ENCODER_COMMENTS):
        page.info["comment"] = comment
    if header:
        _take_other_boxes(page, data)
    return page


def _decoded(image: Image.Image, data: bytes, header: bytes) -> DecodedPage:
    """Return the page's samples. `header` is the box `jp2h`, which a bare codestream lacks."""
    count, depths, has_palette = _channels_of(data, header)
    if max(depths) & _IS_SIGNED:
        raise undrawn_samples(np.dtype(np.int16), image.size)
    if len(depths) > 1:
        raise Undrawn("its bands have unlike depths", is_measurement=True, size=image.size)
    top = 2 ** (max(depths) + 1) - 1
    last_is_band = count in (2, 4) and not _is_alpha(header, count - 1)
    if image.mode == "CMYK" or (top == 255 and not has_palette and not last_is_band):
        return page_of_image(image)
    import imagecodecs

    samples = imagecodecs.jpeg2k_decode(data, planar=False, numthreads=1)
    if samples.dtype.kind in "fci" or samples.dtype.itemsize > 2:
        raise undrawn_samples(samples.dtype)
    samples = samples.reshape(*samples.shape[:2], count)
    if last_is_band:
        page = DecodedPage.of_array(samples[..., :-1], top)
        page.bands = [widened(samples[..., -1], top)]
    else:
        page = DecodedPage.of_array(samples, top)
    return replace(page, losses=[INDICES_LOST] if has_palette else [])


def _channels_of(data: bytes, header: bytes) -> _Channels:
    """Return what the palette says of the channels, or else what the codestream says."""
    palette = inside(header, b"pclr")
    if palette:  # Two bytes count its entries and one its channels, and then come their depths.
        count = palette[2]
        return _Channels(count, set(palette[3 : 3 + count]), has_palette=True)
    codestream = inside(data, b"jp2c") if header else data
    sizes = codestream.removeprefix(_CODESTREAM_START)
    count = int.from_bytes(sizes[_COUNT_IN_SIZES])
    start = _COUNT_IN_SIZES.stop
    return _Channels(count, set(sizes[start : start + 3 * count : 3]), has_palette=False)


def _is_alpha(header: bytes, channel: int) -> bool:
    """Return whether a channel is defined as alpha. One with no definition is a band."""
    table = inside(header, b"cdef")[2:]  # After the number of definitions.
    whole_bytes = len(table) - len(table) % _DEFINITION.size
    definitions = _DEFINITION.iter_unpack(table[:whole_bytes])
    return any(number == channel and kind == _OPACITY for number, kind, _ in definitions)


def _take_other_boxes(page: DecodedPage, data: bytes) -> None:
    """Give the page the metadata and the georeferencing in `uuid` boxes. Others are losses."""
    unknown = unknown_boxes(data, _KNOWN_BOXES)
    for name, content in boxes(data):
        if name != b"uuid":
            continue
        uuid = content[:_UUID_BYTES]
        if uuid == _GEOTIFF_UUID:
            page.calibration = _georeferencing(content[_UUID_BYTES:])
            page.is_scientific = True
        elif uuid in _INFO_KEYS:
            page.info[_INFO_KEYS[uuid]] = content[_UUID_BYTES:]
        else:
            unknown.append("uuid")
    page.losses += unread("boxes", unknown)


def _georeferencing(tiff: bytes) -> list[Tag]:
    """Return the tags of a GeoJP2's small TIFF that place the picture or give its values."""
    directory: Directory = {
        code: entry
        for code, entry in exif.parse(tiff).items()
        if code in calibration.SCIENTIFIC and isinstance(entry, Entry)
    }
    return list(calibration.as_tags(directory))


def _write(picture: Picture) -> Written:
    """Return the picture as a lossless `.jp2`, with its profile and with its alpha defined."""
    data = _coded(picture)
    header = dict(boxes(inside(data, b"jp2h")))
    if picture.profile:
        header[b"colr"] = _PROFILE_START + picture.profile
    if picture.alpha is not None:
        colours = picture.pixels.shape[2]
        definitions = [_DEFINITION.pack(number, _COLOUR, number + 1) for number in range(colours)]
        definitions.append(_DEFINITION.pack(colours, _OPACITY, 0))
        header[b"cdef"] = len(definitions).to_bytes(2) + b"".join(definitions)
    packed_header = b"".join(box(name, content) for name, content in header.items())
    parts = [box(name, packed_header if name == b"jp2h" else old) for name, old in boxes(data)]
    return Written(b"".join(parts))


def _coded(picture: Picture) -> bytes:
    """Return a `.jp2` of only the samples. Pillow writes 16 bits only if they are plain grey."""
    samples = samples_of(picture)
    if not picture.used or samples.ndim == 2:
        return saved_as("JPEG2000", samples)
    import imagecodecs

    spaces = imagecodecs.JPEG2K.CLRSPC
    space = spaces.SRGB if picture.pixels.shape[2] == 3 else spaces.GRAY
    data = imagecodecs.jpeg2k_encode(
        samples, 0, codecformat="jp2", colorspace=space, planar=False, reversible=True
    )
    return bytes(data)


FORMAT = FileFormat(
    name="JPEG2000",
    suffixes=(".jp2", ".j2k", ".jpc", ".jpf", ".jpx", ".j2c"),
    signature=rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    pillow=PillowReader(_read),
    refusal=Refusal("JPEG 2000 of over 4 bands is not read", is_measurement=True),
    writer=Writer(_write, Feature.ALPHA | Feature.DEPTH | Feature.PROFILE),
)
