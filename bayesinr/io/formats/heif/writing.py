"""Writing an AVIF that keeps a picture's depth, colour space and HDR light levels.

A library codes the samples. The profile, the light levels and the metadata are then added to the
items of its file.
"""

import numpy as np

from bayesinr.errors import OutputError
from bayesinr.image.colour import with_gamma_as_code_points
from bayesinr.image.picture import Home, Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.file_format import Feature, Written
from bayesinr.io.formats.heif.items import Items
from bayesinr.io.formats.heif.properties import (
    BT601_MATRIX,
    BT2020_MATRIX,
    BT2020_PRIMARIES,
    SRGB_PRIMARIES,
    SRGB_TRANSFER,
    UNSPECIFIED,
    light_as_properties,
)
from bayesinr.io.pillow import saved_as
from bayesinr.losses import Loss, LossKind

# The calibration, carried as PNG chunks, that an AVIF has a place for.
HELD_PNG_TAGS = tuple((Home.PNG, int.from_bytes(name)) for name in (b"sBIT", b"cLLI", b"mDCV"))
_MOST_BITS = 12
_QUALITY = 90


def prepare(picture: Picture) -> tuple[Picture, list[Loss]]:
    """Return the picture with any gamma as code points, and the loss of bits beyond twelve.

    To lose the depth of a grey picture, which may be a measurement, is an error.
    """
    picture = with_gamma_as_code_points(picture)
    if _significant_bits(picture) <= _MOST_BITS:
        return picture, []
    if picture.is_deep_grey and picture.alpha is None:
        raise OutputError("AVIF cannot hold this picture's 16-bit depth; write a .png")
    text = "AVIF cannot hold its 16-bit samples, so they are written at 12 bits; a .png holds all"
    return picture, [Loss(LossKind.DEPTH, text)]


def no_room_for(picture: Picture) -> Feature:
    """Return the profile, if the picture has code points too. In an AVIF it would override them."""
    return Feature.PROFILE if picture.code_points else Feature.NONE


def write(picture: Picture) -> Written:
    """Return the picture as a lossy AVIF of high quality, with its tags."""
    if picture.used or picture.code_points:
        items = Items.read(_coded_by_libavif(picture))
    else:
        items = Items.read(_coded_by_pillow(picture))
    properties = items.properties[items.main]
    if picture.profile:
        properties[b"prof"] = b"prof" + picture.profile
    properties.update(light_as_properties(_chunk(picture, b"cLLI"), _chunk(picture, b"mDCV")))
    items.add_metadata(picture.metadata.exif, picture.metadata.xmp)
    return Written(items.pack())


def _chunk(picture: Picture, name: bytes) -> bytes:
    """Return the content of a PNG chunk of the picture's calibration, or nothing."""
    wanted = Home.PNG, int.from_bytes(name)
    return next((tag.data for tag in picture.calibration if (tag.home, tag.code) == wanted), b"")


def _significant_bits(picture: Picture) -> int:
    """Return how many bits the samples of the picture's source had."""
    depth = 8 * picture.pixels.itemsize
    return min(max(_chunk(picture, b"sBIT"), default=depth), depth)


def _coded_by_pillow(picture: Picture) -> bytes:
    """Return an AVIF of 8 bits. Pillow can write no more, and no code points."""
    return saved_as(
        "AVIF",
        samples_of(picture),
        quality=_QUALITY,
        subsampling="4:4:4" if picture.pixels.shape[2] == 3 else "4:0:0",
        icc_profile=picture.profile,
    )


def _coded_by_libavif(picture: Picture) -> bytes:
    """Return an AVIF with the picture's code points, in 10 or 12 bits if it is deep."""
    import imagecodecs

    samples = samples_of(picture)
    bits = 8
    if picture.used:
        bits = 10 if _significant_bits(picture) <= 10 else _MOST_BITS
        samples = np.rint(samples * np.float32((2**bits - 1) / 65535)).astype(np.uint16)
    if picture.code_points:
        primaries, transfer = picture.code_points[:2]
    elif picture.profile:
        primaries = transfer = UNSPECIFIED
    else:
        primaries, transfer = SRGB_PRIMARIES, SRGB_TRANSFER
    coded = imagecodecs.avif_encode(
        samples,
        _QUALITY,
        bitspersample=bits,
        pixelformat="yuv444" if picture.pixels.shape[2] == 3 else "yuv400",
        primaries=primaries,
        transfer=transfer,
        matrix=BT2020_MATRIX if primaries == BT2020_PRIMARIES else BT601_MATRIX,
    )
    return bytes(coded)
