"""JPEG: with 12 bits, with no end marker, and with further pictures inside."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from bayesinr.images.formats.found import Found, widened
from bayesinr.settings import check_size

MAGIC = b"\xff\xd8\xff"
EXTRA_PICTURES = "its extra pictures, such as a gain map or a depth map, are not kept"
_END, _SCAN, _COMMENT = b"\xff\xd9", 0xDA, 0xFE
_FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
_JFIF, _APP1, _APP2, _ADOBE = 0xE0, 0xE1, 0xE2, 0xEE
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_MORE_XMP = b"http://ns.adobe.com/xmp/extension/\0"
_LEAST_TRAILER = 1024  # Phones end many files with a short note of their own.
_PHOTOSHOP, _IPTC = 0xED, re.compile(rb"8BIM\x04\x04(.)", re.DOTALL)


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
    return Found.of_array(widened(imagecodecs.jpeg8_decode(data), 2**bits - 1))


def read(data: bytes, max_pixels: int) -> Found:
    """Pillow is given no tags but the profile, so that none of them can refuse the pixels."""
    info: dict[str, Any] = {"text": []}
    kept, profile, losses, bits = [data[:2]], [], [], 8
    try:
        segments = list(_segments(data))
    except (ValueError, IndexError) as error:
        raise OSError("the file is truncated") from error
    for marker, segment in segments:
        content = segment[4:] if marker != _SCAN else b""
        if marker in _FRAMES:
            bits, height, width = struct.unpack_from(">BHH", content)
            check_size(width, height, max_pixels)
        elif marker == _JFIF and content.startswith(b"JFIF") and len(content) >= 12:
            unit, *both = struct.unpack_from(">BHH", content, 7)
            info["dpi" if unit else "aspect"] = [x * (2.54 if unit == 2 else 1) for x in both]
        elif marker == _APP1 and content.startswith((b"Exif\0\0", _XMP)):
            info.setdefault("exif" if content[:1] == b"E" else "xmp", content.removeprefix(_XMP))
        elif marker == _APP1 and content.startswith(_MORE_XMP):
            losses.append("its extended XMP, which may hold a depth map, is not kept")
        elif marker == _APP2 and content.startswith(b"MPF\0"):
            losses.append(EXTRA_PICTURES)
        elif marker == _PHOTOSHOP and (resource := _IPTC.search(content)):
            name = resource[1][0] + 2 & ~1  # A count of letters and those, to an even length.
            info["iptc"] = content[resource.start(1) + name + 4 :]
        elif marker == _COMMENT:
            info["text"].append(("Comment", content.decode(errors="replace")))
        if is_profile := marker == _APP2 and content.startswith(b"ICC_PROFILE\0"):
            profile.append(content[12:])
        if is_profile or marker < _JFIF or marker in (_JFIF, _ADOBE):
            kept.append(segment)
    trailer = segments[-1][1].partition(_END)[2].strip(b"\0\xff")
    if b"ftyp" in trailer or (len(trailer) >= _LEAST_TRAILER and EXTRA_PICTURES not in losses):
        losses.append("what follows its picture, such as a motion photo's video, is not kept")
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
        info["icc_profile"] = b"".join(x[2:] for x in sorted(profile))
    return Found(found.pixels, None, info, found.losses + losses)
