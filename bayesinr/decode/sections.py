"""Reading all of a picture but its samples from a container's header and sections.

A *part* is one band of one page, and has a container of its own. Its *blank* is a `Picture` with
the part's size, type, colour tags and metadata, whose samples are still zeros. `docs/format.md`
specifies each section, and `encode/sections.py` writes them.

A tag's *home* is the format that it came from: TIFF, PNG or JPEG. A *mask* marks the pixels that
are valid. Samples that are signed, wider than 16 bits or floats have a *scale*, which maps 16-bit
samples back to them, and *exceptions*, which are the values that it cannot give.
"""

import math
import struct
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bayesinr.bitstream.container import SRGB_CURVE, Colour, Container, Section
from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor
from bayesinr.bitstream.form import dtype_of
from bayesinr.codecs.registry.decoders import sample_decoder
from bayesinr.errors import FormatError, LimitError, damaged
from bayesinr.image import ifd
from bayesinr.image.picture import Home, Metadata, Picture, Resolution, Tag
from bayesinr.image.scale import Scale, needs_scale
from bayesinr.io.formats.tiff.codes import IPTC
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PROFILE_BYTES, MAX_TEXTS, scaled_limit

T = TypeVar("T")

MASK_TAG = 65021  # A private TIFF tag, which stores a part's mask among its calibration tags.
_MOST_PROFILES = 16  # A file's pages may have this many distinct profiles of the largest size.
_MOST_SEGMENT_BYTES = 2**16 - 1 - 2  # A JPEG segment's 16-bit length counts its own two bytes.
_FIXED_LENGTHS = {
    Section.RANGE: 4,
    Section.GAMMA: 4,
    Section.PRIMARIES: 32,
    Section.CODE_POINTS: 4,
    Section.RESOLUTION: 9,
}


class _Tags(NamedTuple):
    """The content of a part's section of tags."""

    metadata: tuple[Tag, ...] = ()
    calibration: tuple[Tag, ...] = ()  # These give the samples their meaning.


class _Allowance:
    """A limit on how much of something all the parts of a file may have together."""

    def __init__(self, what: str, limit: int) -> None:
        """Start with nothing spent. `what` names the unit in the error."""
        self.limit = limit
        self._what = what
        self._spent = 0

    def spend(self, amount: int) -> None:
        """Count an amount, and raise an error if that passes the limit."""
        self._spent += amount
        if self._spent > self.limit:
            raise LimitError(
                f"it has more than {self.limit:,} {self._what}; "
                "raise --max-pixels, which raises this limit too, if you trust the file"
            )


class SectionReader:
    """Reads the parts of one file. The limits on metadata hold for all of them together."""

    def __init__(self, max_pixels: int) -> None:
        """Set the limits, which rise with a raised `max_pixels`."""
        metadata_limit = scaled_limit(MAX_METADATA_BYTES, max_pixels)
        profile_limit = scaled_limit(_MOST_PROFILES * MAX_PROFILE_BYTES, max_pixels)
        self._metadata_bytes = _Allowance("bytes of metadata", metadata_limit)
        self._profile_bytes = _Allowance("bytes of colour profiles", profile_limit)
        self._texts_and_tags = _Allowance("texts and tags", scaled_limit(MAX_TEXTS, max_pixels))
        self._parsed: dict[tuple[Section, bytes], Any] = {}

    def blank_picture(self, part: Container) -> Picture:
        """Return the blank of a part. Its samples are zeros that take no memory."""
        sections = part.sections
        for kind, length in _FIXED_LENGTHS.items():
            if kind in sections and len(sections[kind]) != length:
                raise damaged(f"its {kind.name.lower()} section has the wrong length")
        if sections.get(Section.CURVE, SRGB_CURVE) != SRGB_CURVE:
            raise FormatError("its curve is from a newer release; upgrade bayesinr to read it")
        used_range = _used_range_of(part)
        resolution = _resolution_of(part)
        zero = np.zeros((), np.uint16 if used_range else np.uint8)
        no_data = _no_data_of(part, zero.dtype)

        tags = self._parse_once(part, Section.TAGS, self._parse_tags, _Tags())
        iptc, metadata_tags = _take_tiff_tag(tags.metadata, IPTC)
        packed_mask, calibration = _take_tiff_tag(tags.calibration, MASK_TAG)
        metadata = self._parse_once(part, Section.METADATA, self._parse_metadata, Metadata())

        channels = 1 if part.colour == Colour.GREY else 3
        return Picture(
            pixels=np.broadcast_to(zero, (*part.size, channels)),
            used=used_range,
            has_curve=Section.CURVE in sections,
            alpha=np.broadcast_to(zero, part.size) if part.has_alpha else None,
            no_data=no_data,
            scale=_scale_of(part),
            form=part.form,
            profile=self._parse_once(part, Section.PROFILE, self._parse_profile, b""),
            srgb=part.srgb,
            gamma=sections.get(Section.GAMMA, b""),
            primaries=sections.get(Section.PRIMARIES, b""),
            code_points=sections.get(Section.CODE_POINTS, b""),
            resolution=resolution,
            mask=None if packed_mask is None else decode_plane_mask(packed_mask, part.size, "mask"),
            calibration=calibration,
            metadata=metadata._replace(iptc=iptc or b"", tags=metadata_tags),
        )

    def _parse_once(
        self, part: Container, kind: Section, parse: Callable[[bytes], T], default: T
    ) -> T:
        """Return a section's parsed content, which all the parts that repeat the section share."""
        content = part.sections.get(kind)
        if content is None:
            return default
        if (kind, content) not in self._parsed:
            self._parsed[kind, content] = parse(content)
        parsed: T = self._parsed[kind, content]
        return parsed

    def _parse_profile(self, content: bytes) -> bytes:
        """Return the ICC profile in a section."""
        profile = inflate(content, MAX_PROFILE_BYTES, "colour profile")
        self._profile_bytes.spend(len(profile))
        return profile

    def _parse_metadata(self, content: bytes) -> Metadata:
        """Return the EXIF, the XMP and the texts in a section."""
        fields = self._inflate_metadata(content)
        exif = fields.framed()
        xmp = fields.framed()
        texts = []
        while not fields.is_done:
            self._texts_and_tags.spend(1)
            key = fields.framed().decode(errors="replace")
            value = fields.framed().decode(errors="replace")
            texts.append((key, value))
        return Metadata(exif, xmp, tuple(texts))

    def _parse_tags(self, content: bytes) -> _Tags:
        """Return the TIFF tags, PNG chunks and JPEG segments in a section."""
        fields = self._inflate_metadata(content[1:])  # The first byte holds flags.
        metadata: list[Tag] = []
        calibration: list[Tag] = []
        while not fields.is_done:
            self._texts_and_tags.spend(1)
            home, is_calibration = divmod(fields.varint(), 2)
            code = fields.varint()
            tiff_type = fields.varint()
            if home not in list(Home):
                raise damaged("one of its tags is impossible")
            tag = Tag(Home(home), code, fields.framed(), tiff_type)
            if not _is_writable(tag):
                raise damaged("one of its tags is impossible")
            (calibration if is_calibration else metadata).append(tag)
        return _Tags(tuple(metadata), tuple(calibration))

    def _inflate_metadata(self, content: bytes) -> Cursor:
        """Return a cursor on deflated fields, which count towards the limit on metadata."""
        fields = inflate(content, self._metadata_bytes.limit, "metadata")
        self._metadata_bytes.spend(len(fields))
        return Cursor(fields)


def sample_type_of(part: Container) -> np.dtype:
    """Return the type that a part's samples had in its source."""
    content = part.sections.get(Section.SCALE)
    if content is None:
        return np.dtype(np.uint16 if Section.RANGE in part.sections else np.uint8)
    type_code = Cursor(content).take(1)[0]
    dtype = np.dtype(dtype_of(type_code)).newbyteorder("=")
    if not needs_scale(dtype) or Section.RANGE not in part.sections or part.has_alpha:
        raise damaged("its samples' type is impossible")
    return dtype


def decode_mask(data: bytes, shape: tuple[int, ...], name: str) -> np.ndarray:
    """Return a mask of (height, width, channels) booleans. `name` says in an error what it is."""
    return sample_decoder().decode(data, shape, np.dtype(np.uint8), name) > 0


def decode_plane_mask(data: bytes, size: tuple[int, int], name: str) -> np.ndarray:
    """Return a mask of (height, width) booleans. `name` says in an error what it is."""
    return decode_mask(data, (*size, 1), name)[..., 0]


def _used_range_of(part: Container) -> tuple[int, int] | None:
    """Return the range of samples that a 16-bit part uses, or `None` for an 8-bit one."""
    if Section.RANGE not in part.sections:
        return None
    low, high = struct.unpack("<HH", part.sections[Section.RANGE])
    if low > high:
        raise damaged("its 16-bit range is impossible")
    return low, high


def _resolution_of(part: Container) -> Resolution | None:
    """Return the part's density of pixels, if it has one."""
    if Section.RESOLUTION not in part.sections:
        return None
    resolution = Resolution(*struct.unpack("<ff?", part.sections[Section.RESOLUTION]))
    if not all(math.isfinite(density) and 1e-7 < density < 1e10 for density in resolution[:2]):
        raise damaged("its resolution is impossible")
    return resolution


def _no_data_of(part: Container, dtype: np.dtype) -> int | None:
    """Return the value that marks the samples which were not measured, if there is one."""
    if Section.NO_DATA not in part.sections:
        return None
    no_data = Cursor(part.sections[Section.NO_DATA]).varint()
    if no_data > np.iinfo(dtype).max:
        raise damaged("its no-data value is impossible")
    return no_data


def _scale_of(part: Container) -> Scale | None:
    """Return how 16-bit samples map to the source's values, if those are of another type."""
    content = part.sections.get(Section.SCALE)
    if content is None:
        return None
    dtype = sample_type_of(part)
    fields = Cursor(content[1:])
    # Exact samples are the values themselves, so their section holds only the type.
    offset, step = (0, 1) if part.exact else struct.unpack("<dd", fields.take(16))
    exceptions = b""
    if not fields.is_done:
        most_bytes = 3 * part.width * part.height * dtype.itemsize
        exceptions = inflate(fields.rest(), most_bytes, "list of exceptions")
    if not (math.isfinite(offset) and 0 < step < math.inf) or len(exceptions) % dtype.itemsize:
        raise damaged("its scale of values is impossible")
    return Scale(offset, step, np.frombuffer(exceptions, dtype.newbyteorder("<")).astype(dtype))


def _take_tiff_tag(tags: tuple[Tag, ...], code: int) -> tuple[bytes | None, tuple[Tag, ...]]:
    """Return the data of the first TIFF tag with this code, if any, and the other codes' tags."""
    matching = [tag.data for tag in tags if (tag.home, tag.code) == (Home.TIFF, code)]
    others = tuple(tag for tag in tags if (tag.home, tag.code) != (Home.TIFF, code))
    return matching[0] if matching else None, others


def _is_writable(tag: Tag) -> bool:
    """Return whether a tag can be written to an image file of its format without harming that."""
    if tag.home == Home.TIFF:
        return tag.code < 2**16 and ifd.Entry(tag.type, tag.data).is_valid
    if tag.home == Home.PNG:
        if tag.code >= 2**32:
            return False
        name = tag.code.to_bytes(4)
        return name.isalpha() and name[:1].islower()  # A capital would make the chunk critical.
    is_application_segment = 0xE0 <= tag.code <= 0xEF
    return is_application_segment and len(tag.data) <= _MOST_SEGMENT_BYTES
