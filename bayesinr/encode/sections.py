"""Writing all of a picture but its samples into a container's header and sections.

A *part* is one band of one page, and has a container of its own. `docs/format.md` specifies each
section, and `decode/sections.py` reads them.
"""

import struct

import numpy as np

from bayesinr.bitstream.container import NEEDS_TIFF, SRGB_CURVE, Colour, Container, Section
from bayesinr.bitstream.deflate import deflate
from bayesinr.bitstream.fields import framed, varint, varints
from bayesinr.bitstream.form import dtype_code, pack_form
from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.decode.sections import MASK_TAG
from bayesinr.image import ifd
from bayesinr.image.picture import Home, Metadata, Picture, Tag
from bayesinr.image.scale import Scale
from bayesinr.io.formats.tiff.codes import IPTC
from bayesinr.io.writing import needs_tiff


def header_of(part: Picture, *, is_exact: bool = False) -> Container:
    """Return a part's container, without its alpha and its payload.

    `is_exact` says that the payload will be the samples themselves, and not a lossy codec's.
    """
    sections = {
        Section.PROFILE: deflate(part.profile) if part.profile else b"",
        Section.RANGE: struct.pack("<HH", *part.used) if part.used else b"",
        Section.GAMMA: part.gamma,
        Section.PRIMARIES: part.primaries,
        Section.CODE_POINTS: part.code_points,
        Section.RESOLUTION: struct.pack("<ff?", *part.resolution) if part.resolution else b"",
        Section.METADATA: _pack_metadata(part.metadata),
        Section.TAGS: _pack_tags(part),
        Section.NO_DATA: b"" if part.no_data is None else varint(part.no_data),
        Section.FORM: pack_form(part.form) if part.form else b"",
        Section.SCALE: _pack_scale(part.scale, is_exact) if part.scale else b"",
    }
    if part.has_curve and not is_exact:
        sections[Section.CURVE] = SRGB_CURVE
    if part.scale and is_exact:  # These two describe 16-bit stand-ins, which are then not coded.
        sections[Section.RANGE] = bytes(4)
        sections[Section.NO_DATA] = b""
    height, width = part.pixels.shape[:2]
    return Container(
        width=width,
        height=height,
        colour=_colour_of(part),
        srgb=part.srgb,
        sections={kind: content for kind, content in sections.items() if content},
    )


def encode_mask(mask: np.ndarray) -> bytes:
    """Return a (height, width, channels) mask, coded exactly and with no need of a prior."""
    return sample_encoder(is_fast=True).encode(mask.astype(np.uint8))


def _colour_of(part: Picture) -> Colour:
    """Return whether a part is in colour, is grey, or is RGB with three equal channels."""
    if part.has_colour:
        return Colour.RGB
    return Colour.GREY if part.pixels.shape[2] == 1 else Colour.NEUTRAL


def _pack_metadata(metadata: Metadata) -> bytes:
    """Return the section of EXIF, XMP and texts, which is empty if there are none."""
    if not (metadata.exif or metadata.xmp or metadata.text):
        return b""
    fields = [metadata.exif, metadata.xmp]
    for key, value in metadata.text:
        fields += [key.encode(errors="replace"), value.encode(errors="replace")]
    return deflate(b"".join(map(framed, fields)))


def _pack_tags(part: Picture) -> bytes:
    """Return the section of tags, which also holds IPTC and the mask. It may be empty."""
    metadata_tags = list(part.metadata.tags)
    if part.metadata.iptc:
        metadata_tags.append(Tag(Home.TIFF, IPTC, part.metadata.iptc, ifd.UNDEFINED))
    calibration_tags = list(part.calibration)
    if part.mask is not None:
        packed_mask = encode_mask(part.mask[..., None])
        calibration_tags.append(Tag(Home.TIFF, MASK_TAG, packed_mask, ifd.UNDEFINED))
    records = [_pack_tag(tag, is_calibration=False) for tag in metadata_tags]
    records += [_pack_tag(tag, is_calibration=True) for tag in calibration_tags]
    if not records:
        return b""
    flags = NEEDS_TIFF if needs_tiff(part) else 0
    return bytes([flags]) + deflate(b"".join(records))


def _pack_tag(tag: Tag, *, is_calibration: bool) -> bytes:
    """Return one record of the section of tags."""
    return varints(2 * tag.home + is_calibration, tag.code, tag.type) + framed(tag.data)


def _pack_scale(scale: Scale, is_exact: bool) -> bytes:
    """Return the section that maps 16-bit samples to values. Exact ones need only their type."""
    dtype = scale.exceptions.dtype.newbyteorder("<")
    section = bytes([dtype_code(dtype.str)])
    if is_exact:
        return section
    section += struct.pack("<dd", scale.offset, scale.step)
    if len(scale.exceptions):
        section += deflate(scale.exceptions.astype(dtype).tobytes())
    return section
