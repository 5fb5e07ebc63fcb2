"""All of a picture but its samples, to a container's header and sections, and back."""

import math
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from bayesinr.bitstream.container import NEEDS_TIFF, SRGB_CURVE, Colour, Container, Section
from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, framed, varint, varints
from bayesinr.bitstream.form import dtype_code, dtype_of, pack_form
from bayesinr.codecs.registry.decoders import sample_decoder
from bayesinr.errors import FormatError, LimitError, damaged
from bayesinr.image import calibration, ifd
from bayesinr.image.picture import Home, Metadata, Picture, Resolution, Tag, plain
from bayesinr.image.scale import Scale, needs_scale
from bayesinr.io.formats.jpeg.segments import SEGMENT_BYTES
from bayesinr.io.formats.tiff.codes import IPTC
from bayesinr.io.writing import needs_tiff
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PROFILE_BYTES, MAX_TEXTS, scaled_limit
from bayesinr.pipeline.overrides import encode_mask

T = TypeVar("T")
_LENGTHS = {
    Section.RANGE: 4,
    Section.GAMMA: 4,
    Section.PRIMARIES: 32,
    Section.CODE_POINTS: 4,
    Section.RESOLUTION: 9,
}
_NO_TAGS: tuple[tuple[Tag, ...], ...] = ((), ())
_MASK = 65021  # A private TIFF tag, under which a part's mask is stored with its calibration.
_PROFILES = 16  # A file's pages may have this many distinct profiles of the largest size.


def _pack_metadata(own: Metadata) -> bytes:
    fields = own.exif, own.xmp, *(x.encode(errors="replace") for pair in own.text for x in pair)
    return deflate(b"".join(map(framed, fields))) if own.exif or own.xmp or own.text else b""


def _mask_tags(part: Picture) -> tuple[Tag, ...]:
    """Return the tag that holds a part's mask, if it has one."""
    if part.mask is None:
        return ()
    data = encode_mask(part.mask[..., None])
    return (Tag(Home.TIFF, _MASK, data, ifd.UNDEFINED),)


def _mask_in(tags: tuple[Tag, ...], size: tuple[int, int]) -> np.ndarray | None:
    """Return the mask of (height, width) that a part's calibration tags hold, if any."""
    for tag in tags:
        if tag[:2] == (Home.TIFF, _MASK):
            bits = sample_decoder().decode(tag.data, (*size, 1), np.dtype(np.uint8), "mask")
            return bits[..., 0] > 0
    return None


def _pack_tags(picture: Picture) -> bytes:
    own = picture.metadata
    others = own.tags + (Tag(Home.TIFF, IPTC, own.iptc, ifd.UNDEFINED),) * bool(own.iptc)
    records = b"".join(
        varints(2 * tag.home + is_calibration, tag.code, tag.type) + framed(tag.data)
        for is_calibration, tags in enumerate((others, picture.calibration + _mask_tags(picture)))
        for tag in tags
    )
    return records and bytes([NEEDS_TIFF * needs_tiff(picture)]) + deflate(records)


def _pack_scale(scale: Scale, is_exact: bool) -> bytes:
    """Exact samples are the values themselves, and need only their type."""
    own = scale.exceptions
    listed = deflate(own.astype(own.dtype.newbyteorder("<")).tobytes()) if len(own) else b""
    numbers = b"" if is_exact else struct.pack("<dd", scale.offset, scale.step) + listed
    return bytes([dtype_code(own.dtype.newbyteorder("<").str)]) + numbers


def dtype_of_part(container: Container) -> np.dtype:
    """Of its source's samples."""
    if (content := container.sections.get(Section.SCALE)) is None:
        return np.dtype(np.uint16 if Section.RANGE in container.sections else np.uint8)
    dtype = np.dtype(dtype_of(Cursor(content).take(1)[0])).newbyteorder("=")
    if not needs_scale(dtype) or Section.RANGE not in container.sections or container.has_alpha:
        raise damaged("its samples' type is impossible")
    return dtype


def _scale_of(container: Container) -> Scale | None:
    if (content := container.sections.get(Section.SCALE)) is None:
        return None
    dtype, cursor = dtype_of_part(container), Cursor(content[1:])
    offset, step = (0, 1) if container.exact else struct.unpack("<dd", cursor.take(16))
    most = 3 * container.width * container.height * dtype.itemsize
    listed = b"" if cursor.is_done else inflate(cursor.rest(), most, "list of exceptions")
    if not (math.isfinite(offset) and 0 < step < math.inf) or len(listed) % dtype.itemsize:
        raise damaged("its scale of values is impossible")
    return Scale(offset, step, np.frombuffer(listed, dtype.newbyteorder("<")).astype(dtype))


def with_samples(container: Container, blank: Picture, samples: np.ndarray) -> Picture:
    """A part, from its exact colours and then any alpha that they hold."""
    assert container.exact
    if container.exact.with_alpha:
        samples, blank = samples[..., :-1], replace(blank, alpha=samples[..., -1])
    samples = np.ascontiguousarray(
        np.broadcast_to(samples, (*samples.shape[:2], blank.pixels.shape[2]))
    )
    if not blank.scale:
        return replace(blank, pixels=np.require(samples, requirements="W"))
    keys = calibration.no_data_values(calibration.as_entries(blank.calibration))
    is_whole = samples.shape[:2] == container.size
    own = plain(samples, None, next(iter(keys), None), blank.mask if is_whole else None)
    return replace(
        blank, **{x: getattr(own, x) for x in ("pixels", "used", "no_data", "scale", "stored")}
    )


def header_of(picture: Picture, *, is_exact: bool = False) -> Container:
    """Of one part, without its alpha and its payload."""
    height, width, channels = picture.pixels.shape
    sections = {
        Section.PROFILE: picture.profile and deflate(picture.profile),
        Section.RANGE: struct.pack("<HH", *picture.used) if picture.used else b"",
        Section.GAMMA: picture.gamma,
        Section.PRIMARIES: picture.primaries,
        Section.CODE_POINTS: picture.code_points,
        Section.RESOLUTION: struct.pack("<ff?", *picture.resolution) if picture.resolution else b"",
        Section.METADATA: _pack_metadata(picture.metadata),
        Section.TAGS: _pack_tags(picture),
        Section.NO_DATA: b"" if picture.no_data is None else varint(picture.no_data),
        Section.FORM: pack_form(picture.form) if picture.form else b"",
        Section.SCALE: _pack_scale(picture.scale, is_exact) if picture.scale else b"",
    }
    if picture.has_curve and not is_exact:
        sections[Section.CURVE] = SRGB_CURVE
    if picture.scale and is_exact:  # These are of the samples that stand in.
        sections |= {Section.RANGE: bytes(4), Section.NO_DATA: b""}
    neutral = Colour.GREY if channels == 1 else Colour.NEUTRAL
    return Container(
        width=width,
        height=height,
        colour=Colour.RGB if picture.has_colour else neutral,
        srgb=picture.srgb,
        sections={kind: content for kind, content in sections.items() if content},
    )


def _is_writable(tag: Tag) -> bool:
    if tag.home == Home.TIFF:
        return tag.code < 2**16 and ifd.Entry(tag.type, tag.data).is_valid
    if tag.home == Home.PNG:
        return tag.code < 2**32 and (name := tag.code.to_bytes(4)).isalpha() and name[:1].islower()
    return 0xE0 <= tag.code <= 0xEF and len(tag.data) <= SEGMENT_BYTES + 33


class SectionReader:
    """For one file, since the limits on metadata hold for all its pages together."""

    def __init__(self, max_pixels: int) -> None:
        self._metadata_limit = scaled_limit(MAX_METADATA_BYTES, max_pixels)
        self._room = {
            "bytes of metadata": self._metadata_limit,
            "bytes of colour profiles": scaled_limit(_PROFILES * MAX_PROFILE_BYTES, max_pixels),
            "texts and tags": scaled_limit(MAX_TEXTS, max_pixels),
        }
        self._limits, self._read = dict(self._room), dict[tuple[Section, bytes], Any]()

    def _spend(self, what: str, amount: int) -> None:
        self._room[what] -= amount
        if self._room[what] < 0:
            raise LimitError(
                f"it has more than {self._limits[what]:,} {what}; "
                "raise --max-pixels, which raises this limit too, if you trust the file"
            )

    def _once(self, kind: Section, container: Container, read: Callable[[bytes], T], none: T) -> T:
        """Pages that have the same section share it."""
        if (content := container.sections.get(kind)) is None:
            return none
        if (kind, content) not in self._read:
            self._read[kind, content] = read(content)
        found: T = self._read[kind, content]
        return found

    def _fields(self, data: bytes) -> Cursor:
        content = inflate(data, self._metadata_limit, "metadata")
        self._spend("bytes of metadata", len(content))
        return Cursor(content)

    def _profile(self, data: bytes) -> bytes:
        profile = inflate(data, MAX_PROFILE_BYTES, "colour profile")
        self._spend("bytes of colour profiles", len(profile))
        return profile

    def _metadata(self, data: bytes) -> Metadata:
        cursor, text = self._fields(data), []
        exif, xmp = cursor.framed(), cursor.framed()
        while not cursor.is_done:
            self._spend("texts and tags", 1)
            key, value = cursor.framed(), cursor.framed()
            text.append((key.decode(errors="replace"), value.decode(errors="replace")))
        return Metadata(exif, xmp, tuple(text))

    def _tags(self, data: bytes) -> tuple[tuple[Tag, ...], ...]:
        """Those of metadata, and those of calibration."""
        cursor, tags = self._fields(data[1:]), (list[Tag](), list[Tag]())
        while not cursor.is_done:
            self._spend("texts and tags", 1)
            (home, is_calibration), code, kind = (
                divmod(cursor.varint(), 2),
                cursor.varint(),
                cursor.varint(),
            )
            if home not in list(Home) or not _is_writable(
                tag := Tag(Home(home), code, cursor.framed(), kind)
            ):
                raise damaged("one of its tags is impossible")
            tags[is_calibration].append(tag)
        return tuple(map(tuple, tags))

    def blank_picture(self, container: Container) -> Picture:
        """The part that a container describes. Its samples are zeros that take no memory."""
        sections = container.sections
        for kind, length in _LENGTHS.items():
            if kind in sections and len(sections[kind]) != length:
                raise damaged(f"its {kind.name.lower()} section has the wrong length")
        if sections.get(Section.CURVE, SRGB_CURVE) != SRGB_CURVE:
            raise FormatError("its curve is from a newer release; upgrade bayesinr to read it")
        used = resolution = no_data = None
        if Section.RANGE in sections:
            used = low, high = struct.unpack("<HH", sections[Section.RANGE])
            if low > high:
                raise damaged("its 16-bit range is impossible")
        if Section.RESOLUTION in sections:
            resolution = Resolution(*struct.unpack("<ff?", sections[Section.RESOLUTION]))
            if not all(math.isfinite(x) and 1e-7 < x < 1e10 for x in resolution[:2]):
                raise damaged("its resolution is impossible")
        zero = np.zeros((), np.uint16 if used else np.uint8)
        if Section.NO_DATA in sections:
            no_data = Cursor(sections[Section.NO_DATA]).varint()
            if no_data > np.iinfo(zero.dtype).max:
                raise damaged("its no-data value is impossible")
        tags, meaning = self._once(Section.TAGS, container, self._tags, _NO_TAGS)
        iptc = [tag for tag in tags if tag[:2] == (Home.TIFF, IPTC)]
        metadata = self._once(Section.METADATA, container, self._metadata, Metadata())._replace(
            iptc=iptc[0].data if iptc else b"",
            tags=tuple(x for x in tags if x[:2] != (Home.TIFF, IPTC)),
        )
        channels = 1 if container.colour == Colour.GREY else 3
        return Picture(
            pixels=np.broadcast_to(zero, (*container.size, channels)),
            used=used,
            has_curve=Section.CURVE in sections,
            alpha=np.broadcast_to(zero, container.size) if container.has_alpha else None,
            no_data=no_data,
            scale=_scale_of(container),
            form=container.form,
            profile=self._once(Section.PROFILE, container, self._profile, b""),
            srgb=container.srgb,
            gamma=sections.get(Section.GAMMA, b""),
            primaries=sections.get(Section.PRIMARIES, b""),
            code_points=sections.get(Section.CODE_POINTS, b""),
            resolution=resolution,
            mask=_mask_in(meaning, container.size),
            calibration=tuple(x for x in meaning if x[:2] != (Home.TIFF, _MASK)),
            metadata=metadata,
        )
