"""The properties of a HEIF or AVIF item that are read or written, and PNG's forms of them.

A picture carries its HDR light levels and its source's depth as PNG chunks, whatever format they
came from. Colour spaces are code points, as ITU-T H.273 numbers them.
"""

import struct
from contextlib import suppress

# The properties that say how a picture is coded or shown. Reading applies or keeps them all.
APPLIED = (
    *(b"ispe", b"pixi", b"av1C", b"hvcC", b"a1op", b"a1lx", b"lsel"),  # Size and coding.
    *(b"irot", b"imir", b"clap", b"pasp"),  # Turn, mirror, crop, and the pixels' shape.
    *(b"nclx", b"prof", b"rICC", b"clli", b"mdcv"),  # Colour and light levels.
)

# Code points. "Unspecified" is the same for primaries and for transfer.
UNSPECIFIED = 2
SRGB_PRIMARIES = 1
BT2020_PRIMARIES = 9
SRGB_TRANSFER = 13
LINEAR_TRANSFER = 8
PQ_TRANSFER = 16
HLG_TRANSFER = 18
IDENTITY_MATRIX = 0
BT601_MATRIX = 6
BT2020_MATRIX = 9

_PNG_LIGHT_UNITS = 10_000  # In one cd/m2, which is the unit here.
_CONTENT_LIGHT = struct.Struct(">HH")  # The brightest pixel, and the brightest frame's mean.
_PNG_CONTENT_LIGHT = struct.Struct(">II")
# A mastering display has three primaries of four bytes, its white, and its range of light. PNG has
# red first, and here red follows green and blue.
_DISPLAY_BYTES = 24


def light_as_png_chunks(properties: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Return the contents of the PNG chunks for an item's light levels, by their names."""
    contents = {}
    light = properties.get(b"clli", b"")
    if len(light) == _CONTENT_LIGHT.size:
        levels = [_PNG_LIGHT_UNITS * level for level in _CONTENT_LIGHT.unpack(light)]
        contents[b"cLLI"] = _PNG_CONTENT_LIGHT.pack(*levels)
    display = properties.get(b"mdcv", b"")
    if len(display) == _DISPLAY_BYTES:
        green_and_blue, red, rest = display[:8], display[8:12], display[12:]
        contents[b"mDCV"] = red + green_and_blue + rest
    return contents


def light_as_properties(light: bytes, display: bytes) -> dict[bytes, bytes]:
    """Return the properties for the contents of PNG's `cLLI` and `mDCV`, which may be empty."""
    properties = {}
    with suppress(struct.error):  # The chunk is absent, or holds an impossible level.
        levels = [round(level / _PNG_LIGHT_UNITS) for level in _PNG_CONTENT_LIGHT.unpack(light)]
        properties[b"clli"] = _CONTENT_LIGHT.pack(*levels)
    if len(display) == _DISPLAY_BYTES:
        red, green_and_blue, rest = display[:4], display[4:12], display[12:]
        properties[b"mdcv"] = green_and_blue + red + rest
    return properties
