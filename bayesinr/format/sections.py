"""All of a picture but what a codec draws, to a container's header and sections, and back."""

import math
import struct
from dataclasses import replace

import numpy as np

from bayesinr.errors import damaged
from bayesinr.format import exact
from bayesinr.format.container import Colour, Container, Cursor, Section, varint
from bayesinr.images.picture import (
    MAX_METADATA_BYTES,
    MAX_PROFILE_BYTES,
    Metadata,
    Picture,
    Resolution,
)

_LENGTHS = {
    Section.RANGE: 4,
    Section.GAMMA: 4,
    Section.PRIMARIES: 32,
    Section.CODE_POINTS: 4,
    Section.RESOLUTION: 9,
}


def _pack_metadata(metadata: Metadata) -> bytes:
    texts = (x.encode(errors="replace") for pair in metadata.text for x in pair)
    fields = metadata.exif, metadata.xmp, *texts
    return exact.deflate(b"".join(varint(len(x)) + x for x in fields)) if any(metadata) else b""


def _unpack_metadata(data: bytes) -> Metadata:
    cursor, fields = Cursor(exact.inflate(data, MAX_METADATA_BYTES, "metadata")), list[bytes]()
    while len(fields) < 2 or len(fields) % 2 or cursor.position < len(cursor.data):
        fields.append(cursor.take(cursor.varint()))
    texts = [x.decode(errors="replace") for x in fields[2:]]
    return Metadata(fields[0], fields[1], tuple(zip(texts[::2], texts[1::2], strict=True)))


def _tags(picture: Picture) -> Container:
    height, width, channels = picture.pixels.shape
    sections = {
        Section.PROFILE: picture.profile and exact.deflate(picture.profile),
        Section.RANGE: struct.pack("<HH", *picture.used) if picture.used else b"",
        Section.GAMMA: picture.gamma,
        Section.PRIMARIES: picture.primaries,
        Section.CODE_POINTS: picture.code_points,
        Section.RESOLUTION: struct.pack("<ff?", *picture.resolution) if picture.resolution else b"",
        Section.METADATA: _pack_metadata(picture.metadata),
    }
    neutral = Colour.GREY if channels == 1 else Colour.NEUTRAL
    return Container(
        width=width,
        height=height,
        colour=Colour.RGB if picture.has_colour else neutral,
        srgb=picture.srgb,
        sections={kind: content for kind, content in sections.items() if content},
    )


def describe(picture: Picture) -> Container:
    """The container of one part, with no payload yet."""
    container = _tags(picture)
    if picture.alpha is None:
        return container
    return container.adding({Section.ALPHA: exact.pack(picture.alpha[..., None])})


def samples_to_copy(picture: Picture, with_alpha: bool) -> np.ndarray:
    pixels = picture.pixels if picture.has_colour else picture.pixels[..., :1]
    return pixels if picture.alpha is None or not with_alpha else np.dstack([pixels, picture.alpha])


def copy_of(picture: Picture, bound: int, rival: float = math.inf) -> Container:
    """With its samples themselves as the payload. Alpha is always exact."""
    with_alpha = picture.alpha is not None and not bound
    container = _tags(picture) if with_alpha else describe(picture)
    payload = exact.pack(samples_to_copy(picture, with_alpha), bound, rival=rival)
    return replace(
        container.adding({Section.COPY: varint(2 * bound + with_alpha)}), payload=payload
    )


def blank_picture(container: Container) -> Picture:
    """The picture that a container describes. Its samples are zeros that take no memory."""
    sections = container.sections
    for kind, length in _LENGTHS.items():
        if kind in sections and len(sections[kind]) != length:
            raise damaged(f"its {kind.name.lower()} section has the wrong length")
    used = resolution = None
    if Section.RANGE in sections:
        used = low, high = struct.unpack("<HH", sections[Section.RANGE])
        if low > high:
            raise damaged("its 16-bit range is impossible")
    if Section.RESOLUTION in sections:
        resolution = Resolution(*struct.unpack("<ff?", sections[Section.RESOLUTION]))
        if not all(math.isfinite(x) and 1e-7 < x < 1e10 for x in resolution[:2]):
            raise damaged("its resolution is impossible")
    zero, profile = np.zeros((), np.uint16 if used else np.uint8), sections.get(Section.PROFILE)
    return Picture(
        pixels=np.broadcast_to(
            zero, (*container.size, 1 if container.colour == Colour.GREY else 3)
        ),
        used=used,
        alpha=np.broadcast_to(zero, container.size) if container.has_alpha else None,
        profile=b""
        if profile is None
        else exact.inflate(profile, MAX_PROFILE_BYTES, "colour profile"),
        srgb=container.srgb,
        gamma=sections.get(Section.GAMMA, b""),
        primaries=sections.get(Section.PRIMARIES, b""),
        code_points=sections.get(Section.CODE_POINTS, b""),
        resolution=resolution,
        metadata=_unpack_metadata(sections[Section.METADATA])
        if Section.METADATA in sections
        else Metadata(),
    )


def with_exact_samples(picture: Picture, container: Container) -> Picture:
    """A `blank_picture` with its alpha, and with its pixels if the payload is a copy."""
    dtype, size, colours = picture.pixels.dtype, container.size, 3 if container.has_colour else 1
    if Section.ALPHA in container.sections:
        alpha = exact.unpack(container.sections[Section.ALPHA], (*size, 1), dtype, "alpha")
        picture = replace(picture, alpha=alpha[..., 0])
    if copy := container.copy:
        samples = exact.unpack(container.payload, (*size, colours + copy.with_alpha), dtype, "copy")
        pixels = np.broadcast_to(samples[..., :colours], picture.pixels.shape).copy()
        picture = replace(
            picture, pixels=pixels, alpha=samples[..., -1] if copy.with_alpha else picture.alpha
        )
    return picture
