"""Writing a picture as a JPEG, and scrubbing one: giving it other metadata but the same scans."""

from typing import Any

from bayesinr.image import exif, iptc
from bayesinr.image.picture import Home, Metadata, Picture
from bayesinr.io.arrays import samples_of
from bayesinr.io.file_format import Feature, Written
from bayesinr.io.formats.jpeg.metadata import (
    DENSITY_IN_JFIF,
    PROFILE_LABEL,
    XMP_LABEL,
    ApplicationSegments,
    is_for_decoder,
)
from bayesinr.io.formats.jpeg.segments import (
    ADOBE,
    APP1,
    APP2,
    COMMENT,
    JFIF,
    PHOTOSHOP,
    SEGMENT_BYTES,
    START,
    body_of,
    segment,
    segments_of,
)
from bayesinr.io.page import orientation_in
from bayesinr.io.pillow import saved_as, without_empty

_QUALITY = 95
_FULL_CHROMA = 0  # As Pillow numbers subsamplings.
_MOST_DPI = 2**16 - 1
_DPI_FOR_ASPECT = 72  # Pillow writes the pixels' shape only as a resolution.
_SQUARE_PIXELS = b"\0\0\1\0\1"  # JFIF's unit and densities, where there is no resolution.
_NO_THUMBNAIL = bytes(2)  # Its width and height, which end JFIF's header.
_VERSION_IN_JFIF = slice(5, 7)
_ADOBE_START = b"Adobe\0\x64\0\0\0\0"  # Its label, its version of 100, and no flags.
_TRANSFORM_IN_ADOBE = slice(11, 12)  # This says whether the colours are stored as YCbCr.
_SPACE_IN_PROFILE = slice(16, 20)
_PROFILE_PIECE_BYTES = 65_519  # All that a segment holds after the label and the piece's number.


def write(picture: Picture) -> Written:
    """Return the picture as a JPEG of high quality, with its tags."""
    metadata = picture.metadata
    tags = {
        "icc_profile": picture.profile,
        "exif": exif.PREFIX + metadata.exif if metadata.exif else b"",
        "xmp": metadata.xmp,
        "comment": _comment_of(metadata),
        "extra": _carried_segments(metadata),
    }
    options: dict[str, Any] = without_empty(tags)
    if picture.resolution:
        across, down, per_inch = picture.resolution
        scale = 1 if per_inch else _DPI_FOR_ASPECT / min(across, down)
        options["dpi"] = [min(density * scale, _MOST_DPI) for density in (across, down)]
    samples = samples_of(picture)
    return Written(saved_as("JPEG", samples, quality=_QUALITY, subsampling=_FULL_CHROMA, **options))


def no_room_for(picture: Picture) -> Feature:
    """Return the blocks that outgrow a segment, and a resolution that JFIF cannot give."""
    metadata = picture.metadata
    blocks = {
        Feature.EXIF: metadata.exif,
        Feature.XMP: metadata.xmp,
        Feature.TEXT: _comment_of(metadata),
    }
    features = Feature.NONE
    for feature, block in blocks.items():
        if len(block) > SEGMENT_BYTES:
            features |= feature
    if picture.resolution and not picture.resolution.fits(1, _MOST_DPI):
        features |= Feature.RESOLUTION
    return features


def scrub(data: bytes, picture: Picture) -> bytes:
    """Return the file with its tables and scans as they are, and with only `picture`'s metadata.

    No application segment is copied: each is written from the fields that were read of it.
    """
    *headers, rest = segments_of(data)
    applications = ApplicationSegments()
    jfif = b""
    adobe = b""
    coding = []
    for header in headers:
        content = header.content
        applications.take(header.marker, content)
        if not is_for_decoder(header.marker, content):
            continue
        if header.marker == JFIF:
            density = content[DENSITY_IN_JFIF] if picture.resolution else _SQUARE_PIXELS
            version = content[_VERSION_IN_JFIF]
            jfif = segment(JFIF, b"JFIF\0" + version + density + _NO_THUMBNAIL)
        elif header.marker == ADOBE:
            adobe = segment(ADOBE, _ADOBE_START + content[_TRANSFORM_IN_ADOBE])
        elif header.marker < JFIF:
            coding.append(header.whole)
    orientation = orientation_in(applications.info.get("exif", b""))
    metadata = _metadata_segments(picture.metadata, orientation)
    profile = _profile_segments(applications.profile, picture)
    return b"".join([START, jfif, adobe, metadata, profile, *coding, body_of(rest.whole).coded])


def _profile_segments(profile: bytes, picture: Picture) -> bytes:
    """Return the segments of a file's colour profile, unless its picture makes no use of that."""
    is_of_inks = profile[_SPACE_IN_PROFILE] == b"CMYK"  # The reader has applied such a one.
    if not (picture.profile or picture.srgb or is_of_inks):
        return b""
    starts = range(0, len(profile), _PROFILE_PIECE_BYTES)
    segments = []
    for number, start in enumerate(starts, 1):
        piece = profile[start : start + _PROFILE_PIECE_BYTES]
        segments.append(segment(APP2, PROFILE_LABEL + bytes([number, len(starts)]) + piece))
    return b"".join(segments)


def _comment_of(metadata: Metadata) -> bytes:
    """Return all the texts as one comment, with a line for each."""
    lines = [text if key == "Comment" else f"{key}: {text}" for key, text in metadata.text]
    return "\n".join(lines).replace("\0", " ").encode(errors="replace")


def _carried_segments(metadata: Metadata) -> bytes:
    """Return the segments of the IPTC fields, and of the JPEG tags that are carried unread."""
    carried = [tag for tag in metadata.tags if tag.home == Home.JPEG]
    resources = iptc.resource(iptc.RESOURCE, metadata.iptc) if metadata.iptc else b""
    resources += b"".join(tag.data for tag in carried if tag.code == PHOTOSHOP)
    segments = [segment(tag.code, tag.data) for tag in carried if tag.code != PHOTOSHOP]
    for start in range(0, len(resources), SEGMENT_BYTES):
        piece = resources[start : start + SEGMENT_BYTES]
        segments.append(segment(PHOTOSHOP, iptc.PHOTOSHOP + piece))
    return b"".join(segments)


def _metadata_segments(metadata: Metadata, orientation: int) -> bytes:
    """Return the segments of all this metadata, for samples that are stored in this orientation."""
    stored_exif = exif.as_stored(metadata.exif, orientation)
    segments = []
    if stored_exif:
        segments.append(segment(APP1, exif.PREFIX + stored_exif))
    if metadata.xmp:
        segments.append(segment(APP1, XMP_LABEL + metadata.xmp))
    segments.append(_carried_segments(metadata))
    segments += [segment(COMMENT, comment.encode()) for _, comment in metadata.text]
    return b"".join(segments)
