"""Writing an AVIF that keeps a picture's depth, colour space and HDR light levels."""

import io
import struct
from contextlib import suppress

import numpy as np
from PIL import Image

from bayesinr.image.picture import Home, Picture
from bayesinr.io.formats.heif.items import Items

HELD_CHUNKS = (b"sBIT", b"cLLI", b"mDCV")  # The PNG calibration that an AVIF has a place for.
MOST_BITS = 12
_QUALITY = 90
_UNSPECIFIED = bytes([2, 2])  # Primaries and transfer, as ITU-T H.273 numbers them.
_SRGB = bytes([1, 13])
_BT2020 = 9  # Its primaries and its matrix have the same number.
_BT601_MATRIX = 6
_LIGHT_UNITS = 10_000  # PNG's, in one cd/m2.


def _chunk(picture: Picture, name: bytes) -> bytes:
    """Return the content of a PNG chunk of the picture's calibration, or nothing."""
    wanted = Home.PNG, int.from_bytes(name)
    return next((tag.data for tag in picture.calibration if (tag.home, tag.code) == wanted), b"")


def significant_bits(picture: Picture) -> int:
    """Return how many bits the samples of the picture's source had."""
    depth = 8 * picture.pixels.itemsize
    return min(max(_chunk(picture, b"sBIT"), default=depth), depth)


def _light_levels(picture: Picture) -> dict[bytes, bytes]:
    """Return the properties that say how bright the picture and its mastering display are."""
    properties = {}
    with suppress(struct.error):  # The chunk is absent, or holds an impossible level.
        brightest, mean = struct.unpack(">II", _chunk(picture, b"cLLI"))
        levels = round(brightest / _LIGHT_UNITS), round(mean / _LIGHT_UNITS)
        properties[b"clli"] = struct.pack(">HH", *levels)
    volume = _chunk(picture, b"mDCV")
    if len(volume) == 24:  # PNG has red first, and here it follows green and blue.
        properties[b"mdcv"] = volume[4:12] + volume[:4] + volume[12:]
    return properties


def _coded_by_pillow(picture: Picture, samples: np.ndarray) -> bytes:
    """Return an AVIF of 8 bits. Pillow can write no more, and no code points."""
    file = io.BytesIO()
    Image.fromarray(samples).save(
        file,
        "AVIF",
        quality=_QUALITY,
        subsampling="4:4:4" if picture.pixels.shape[2] == 3 else "4:0:0",
        icc_profile=picture.profile,
    )
    return file.getvalue()


def _coded_by_libavif(picture: Picture, samples: np.ndarray) -> bytes:
    """Return an AVIF with the picture's code points, in 10 or 12 bits if it is deep."""
    import imagecodecs

    bits = 8
    if picture.used:
        bits = 10 if significant_bits(picture) <= 10 else MOST_BITS
        samples = np.rint(samples * np.float32((2**bits - 1) / 65535)).astype(np.uint16)
    primaries, transfer = picture.code_points[:2] or (_UNSPECIFIED if picture.profile else _SRGB)
    coded = imagecodecs.avif_encode(
        samples,
        _QUALITY,
        bitspersample=bits,
        pixelformat="yuv444" if picture.pixels.shape[2] == 3 else "yuv400",
        primaries=primaries,
        transfer=transfer,
        matrix=_BT2020 if primaries == _BT2020 else _BT601_MATRIX,
    )
    return bytes(coded)


def write(picture: Picture, samples: np.ndarray) -> bytes:
    """Return the AVIF of `samples`, which are the picture's colours and then any alpha."""
    if picture.used or picture.code_points:
        items = Items.read(_coded_by_libavif(picture, samples))
    else:
        items = Items.read(_coded_by_pillow(picture, samples))
    properties = items.properties[items.main]
    if picture.profile:
        properties[b"prof"] = b"prof" + picture.profile
    properties.update(_light_levels(picture))
    items.add_metadata(picture.metadata.exif, picture.metadata.xmp)
    return items.pack()
