"""All of a picture but its colours, to a container's header and sections, and back."""

import struct
import zlib

import numpy as np

from bayesinr.errors import damaged
from bayesinr.format.container import Colour, Container, Section
from bayesinr.images.picture import MAX_PROFILE_BYTES, Picture

_RAW = -15  # Deflate with no header or checksum: the file has its own.


def _deflate(data: bytes) -> bytes:
    return zlib.compress(data, 9 if len(data) < 2**21 else 6, _RAW)


def _inflate(data: bytes, limit: int, name: str) -> bytes:
    stream = zlib.decompressobj(_RAW)
    try:
        content = stream.decompress(data, limit + 1)
    except zlib.error as error:
        raise damaged(f"its {name} cannot be unpacked") from error
    if len(content) > limit:
        raise damaged(f"its {name} inflates past the limit of {limit:,} bytes")
    if not stream.eof or stream.unused_data:
        raise damaged(f"its {name} has the wrong length")
    return content


def _pack_alpha(alpha: np.ndarray) -> bytes:
    """The first byte says what was differenced: 1 for rows, plus 2 for columns."""
    down = np.diff(alpha, axis=0, prepend=np.uint8(0))
    across = [np.diff(plane, axis=1, prepend=np.uint8(0)) for plane in (alpha, down)]
    options = enumerate([alpha, down, *across])
    return min((bytes([kind]) + _deflate(plane.tobytes()) for kind, plane in options), key=len)


def _unpack_alpha(data: bytes, height: int, width: int) -> np.ndarray:
    content = _inflate(data[1:], height * width, "alpha")
    if len(content) != height * width or data[0] > 3:
        raise damaged("its alpha does not fit the picture")
    alpha = np.frombuffer(content, np.uint8).reshape(height, width)
    for axis in (0, 1):
        if data[0] >> axis & 1:
            alpha = alpha.cumsum(axis, dtype=np.uint8)
    return alpha


def describe(picture: Picture) -> Container:
    """The picture's container, with no payload yet."""
    height, width, channels = picture.pixels.shape
    sections = {
        Section.ALPHA: b"" if picture.alpha is None else _pack_alpha(picture.alpha),
        Section.PROFILE: picture.profile and _deflate(picture.profile),
        Section.RANGE: struct.pack("<HH", *picture.used) if picture.used else b"",
        Section.GAMMA: picture.gamma,
        Section.PRIMARIES: picture.primaries,
    }
    neutral = Colour.GREY if channels == 1 else Colour.NEUTRAL
    return Container(
        width=width,
        height=height,
        colour=Colour.RGB if picture.has_colour else neutral,
        srgb=picture.srgb,
        sections={kind: content for kind, content in sections.items() if content},
    )


def blank_picture(container: Container) -> Picture:
    """The picture that a container describes. Its pixels are zeros that take no memory."""
    sections, shape = container.sections, (container.height, container.width)
    for kind, length in ((Section.RANGE, 4), (Section.GAMMA, 4), (Section.PRIMARIES, 32)):
        if kind in sections and len(sections[kind]) != length:
            raise damaged(f"its {kind.name.lower()} section has the wrong length")
    used = alpha = None
    profile = b""
    if Section.RANGE in sections:
        used = low, high = struct.unpack("<HH", sections[Section.RANGE])
        if low > high or container.colour != Colour.GREY or Section.ALPHA in sections:
            raise damaged("its 16-bit range is impossible")
    if Section.PROFILE in sections:
        profile = _inflate(sections[Section.PROFILE], MAX_PROFILE_BYTES, "colour profile")
    if Section.ALPHA in sections:
        alpha = _unpack_alpha(sections[Section.ALPHA], *shape)
    zero = np.zeros((), np.uint16 if used else np.uint8)
    return Picture(
        pixels=np.broadcast_to(zero, (*shape, 1 if container.colour == Colour.GREY else 3)),
        used=used,
        alpha=alpha,
        profile=profile,
        srgb=container.srgb,
        gamma=sections.get(Section.GAMMA, b""),
        primaries=sections.get(Section.PRIMARIES, b""),
    )
