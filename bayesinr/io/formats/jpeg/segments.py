"""JPEG: with 12 bits, with no end marker, and with further pictures and data inside."""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.image import exif, iptc
from bayesinr.image.picture import Home, Metadata, Picture, Tag
from bayesinr.io.limits import Limits
from bayesinr.io.page import Found, pictures_lost
from bayesinr.losses import Loss, LossKind, trailing, unread

MAGIC = b"\xff\xd8\xff"
EXTRA_PICTURES = pictures_lost("such as a gain map, a depth map or a preview")
SEGMENT_BYTES = 65_500  # Of content, less room for what names it.
_END, _SCAN, _COMMENT = b"\xff\xd9", 0xDA, 0xFE
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_JFIF, _APP1, _APP2, _APP3, _PICTURE_INFO, _PHOTOSHOP, _ADOBE = (
    0xE0,
    0xE1,
    0xE2,
    0xE3,
    *b"\xec\xed\xee",
)
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_MORE_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_PROFILE = b"ICC_PROFILE\0"
_SQUARE_PIXELS = b"\0\0\1\0\1"  # JFIF's unit and densities, where there is no resolution.
_METADATA_MARKER = re.compile(rb"\xff[\xe0-\xef\xfe]")
_THERMAL = Loss(LossKind.UNKNOWN, "its thermal data is not kept")


def _segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Those before the first scan, and then all the rest as one."""
    start = 2
    while (start := data.index(b"\xff", start)) and (marker := data[start + 1]) != _SCAN:
        if marker in (0, 0xFF):
            start += 1
            continue
        end = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        yield marker, data[start:end]
        start = end
    yield _SCAN, data[start:]


def _has_all_scans(scans: bytes, frame: bytes) -> bool:
    """Whether they reach the last bit of every coefficient. A progressive file has many."""
    missing = {(part, n) for part in frame[10::3] for n in range(64)}
    for found in re.finditer(rb"\xff\xda\0(?=([\x08\x0a\x0c\x0e].{4}))", scans, re.DOTALL):
        header = scans[found.end() + 1 : found.end() + found[1][0] - 1]
        first, last, bits = header[-3:] if frame[1] & 3 == 2 else (0, 63, 0)
        if len(header) == found[1][0] - 2 and not bits & 15:
            missing -= {(part, n) for part in header[1:-3:2] for n in range(first, last + 1)}
    return not missing


def _decoded(data: bytes, bits: int) -> Found:
    if bits == 8:
        return Found.of_image(Image.open(io.BytesIO(data), formats=["JPEG"]))
    import imagecodecs

    if not data.rstrip(b"\0").endswith(_END):
        raise OSError("the file is truncated")
    return Found.of_array(imagecodecs.jpeg8_decode(data), 2**bits - 1)


class _Application:
    """What the segments beside the pixels say."""

    def __init__(self) -> None:
        self.info: dict[str, Any] = {"text": []}
        self.profile, self.photoshop, self.unknown = list[bytes](), list[bytes](), list[str]()
        self.losses, self.tags = list[Loss](), list[Tag]()

    def take(self, marker: int, content: bytes) -> bool:
        """Whether the decoder needs it too."""
        info = self.info
        if marker == _JFIF and content.startswith(b"JFIF") and len(content) >= 12:
            unit, *both = struct.unpack_from(">BHH", content, 7)
            info["dpi" if unit else "aspect"] = [x * (2.54 if unit == 2 else 1) for x in both]
            return True
        if marker == _APP2 and content.startswith(_PROFILE):
            self.profile.append(content[12:])
            return True
        if marker == _ADOBE and content.startswith(b"Adobe"):
            return True
        if marker == _APP1 and content.startswith(exif.PREFIX) and "exif" not in info:
            info["exif"] = content
        elif marker == _APP1 and content.startswith(_XMP) and "xmp" not in info:
            info["xmp"] = content.removeprefix(_XMP)
        elif marker == _APP1 and content.startswith(_MORE_XMP):
            lost = "its extended XMP, which may hold a depth map, is not kept"
            self.losses.append(Loss(LossKind.UNKNOWN, lost))
        elif marker == _APP1 and content.startswith(b"FLIR\0"):
            self.losses.append(_THERMAL)
        elif marker == _APP2 and content.startswith(b"MPF\0"):
            self.losses.append(EXTRA_PICTURES)
        elif marker == _PHOTOSHOP and content.startswith(iptc.PHOTOSHOP):
            self.photoshop.append(content.removeprefix(iptc.PHOTOSHOP))
        elif marker == _PICTURE_INFO:
            self.tags.append(Tag(Home.JPEG, marker, content))
        elif marker == _COMMENT:
            info["text"].append(("Comment", content.decode(errors="replace")))
        elif not content.startswith(b"JFXX\0"):  # That is a thumbnail.
            label = re.match(rb"[A-Za-z][\w -]{2,15}(?=\0)|", content)
            hint = "where thermal data may lie" if marker == _APP3 else label and label[0].decode()
            self.unknown.append(f"APP{marker - _JFIF} {hint}".strip())
        return False

    def take_photoshop(self) -> None:
        """Its resources may run over several segments."""
        for number, content in iptc.resources(b"".join(self.photoshop)):
            if number == iptc.RESOURCE:
                self.info["iptc"] = content
            elif len(content) > SEGMENT_BYTES:
                self.unknown.append(f"Photoshop's resource {number}")
            elif number not in iptc.DERIVED_RESOURCES:
                self.tags.append(Tag(Home.JPEG, _PHOTOSHOP, iptc.resource(number, content)))


def read(data: bytes, limits: Limits) -> Found:
    """Pillow is given no tags but the profile, so that none of them can refuse the pixels."""
    side, kept, bits = _Application(), [data[:2]], 8
    try:
        segments = list(_segments(data))
    except (ValueError, IndexError) as error:
        raise OSError("the file is truncated") from error
    for marker, segment in segments:
        if marker in _FRAMES:
            bits, height, width, count = struct.unpack_from(">BHHB", segment, 4)
            limits.check(width, height, is_measured=bits > 8 and count == 1)
        if marker < _JFIF or side.take(marker, segment[4:]):
            kept.append(segment)
    side.take_photoshop()
    losses = side.losses + unread("JPEG segments", side.unknown)
    trailer = segments[-1][1].partition(_END)[2]
    losses += trailing(trailer) if b"ftyp" in trailer or EXTRA_PICTURES not in losses else []
    whole = b"".join(kept)
    try:
        found = _decoded(whole, bits)
    except OSError:
        frame = next(segment for marker, segment in segments if marker in _FRAMES)
        if not _has_all_scans(segments[-1][1], frame):
            raise
        # If only the end marker is missing, nothing that follows the data changes a pixel.
        endings = (x * 256 + _END for x in (b"", b"\x5a", b"\xa7"))
        found, *others = (_decoded(whole.removesuffix(b"\xff") + x, bits) for x in endings)
        if not all(np.array_equal(found.pixels, x.pixels) for x in others):
            raise
    if not found.losses:  # Otherwise the profile was of inks, and has been applied.
        side.info["icc_profile"] = b"".join(x[2:] for x in sorted(side.profile))
    losses = found.losses + losses
    return replace(found, info=side.info, losses=losses, tags=side.tags, is_as_stored=False)


def _segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def comment_of(picture: Picture) -> bytes:
    lines = (x if key == "Comment" else f"{key}: {x}" for key, x in picture.metadata.text)
    return "\n".join(lines).replace("\0", " ").encode(errors="replace")


def _carried_segments(metadata: Metadata) -> bytes:
    """Return the segments of the IPTC fields, and of the JPEG tags that are carried unread."""
    carried = [tag for tag in metadata.tags if tag.home == Home.JPEG]
    resources = iptc.resource(iptc.RESOURCE, metadata.iptc) if metadata.iptc else b""
    resources += b"".join(tag.data for tag in carried if tag.code == _PHOTOSHOP)
    segments = [_segment(tag.code, tag.data) for tag in carried if tag.code != _PHOTOSHOP]
    for start in range(0, len(resources), SEGMENT_BYTES):
        piece = resources[start : start + SEGMENT_BYTES]
        segments.append(_segment(_PHOTOSHOP, iptc.PHOTOSHOP + piece))
    return b"".join(segments)


def _metadata_segments(metadata: Metadata, turn: int) -> bytes:
    """Return the segments of all this metadata, for samples stored in the orientation `turn`."""
    stored_exif = exif.as_stored(metadata.exif, turn)
    segments = []
    if stored_exif:
        segments.append(_segment(_APP1, exif.PREFIX + stored_exif))
    if metadata.xmp:
        segments.append(_segment(_APP1, _XMP + metadata.xmp))
    segments.append(_carried_segments(metadata))
    segments += [_segment(_COMMENT, comment.encode()) for _, comment in metadata.text]
    return b"".join(segments)


def with_metadata(data: bytes, picture: Picture) -> bytes:
    """Return the file with its coded picture as it is, and with only `picture`'s metadata."""
    *segments, (_, rest) = _segments(data)
    scans, end, _ = rest.partition(_END)
    if _METADATA_MARKER.search(scans):
        raise ValueError("it has metadata between its scans")
    application = _Application()
    jfif = b""
    coding = []
    for marker, segment in segments:
        content = segment[4:]
        if marker >= _JFIF and not application.take(marker, content):
            continue
        if marker == _JFIF:
            density = content[7:12] if picture.resolution else _SQUARE_PIXELS
            no_thumbnail = bytes(2)
            jfif = _segment(_JFIF, content[:7] + density + no_thumbnail)
        else:
            coding.append(segment)
    turn = exif.orientation(application.info.get("exif", b"").removeprefix(exif.PREFIX))
    metadata = _metadata_segments(picture.metadata, turn)
    return b"".join([data[:2], jfif, metadata, *coding, scans, end])


def write(picture: Picture, samples: np.ndarray) -> bytes:
    own, options = picture.metadata, dict[str, Any](quality=95, subsampling=0)
    if picture.resolution:
        *both, per_inch = picture.resolution
        options["dpi"] = [min(x * (1 if per_inch else 72 / min(both)), 65535) for x in both]
    tags = {"icc_profile": picture.profile, "exif": own.exif and exif.PREFIX + own.exif}
    tags |= {"xmp": own.xmp, "comment": comment_of(picture), "extra": _carried_segments(own)}
    options |= {key: x for key, x in tags.items() if x}
    Image.fromarray(samples).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()
