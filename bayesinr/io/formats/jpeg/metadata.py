"""Reading a JPEG's application segments and comments, which hold all but its coded picture.

Several kinds of content share a marker, so each starts with a label that says what it is.
"""

import re
import struct
from typing import Any

from bayesinr.image import exif, iptc
from bayesinr.image.picture import Home, Tag
from bayesinr.io.formats.jpeg.segments import (
    ADOBE,
    APP1,
    APP2,
    APP3,
    COMMENT,
    JFIF,
    PHOTOSHOP,
    PICTURE_INFO,
    SEGMENT_BYTES,
)
from bayesinr.io.page import pictures_lost
from bayesinr.losses import Loss, LossKind

XMP_LABEL = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP_LABEL = b"http://ns.adobe.com/xmp/extension/\0"
PROFILE_LABEL = b"ICC_PROFILE\0"
_THUMBNAIL_LABEL = b"JFXX\0"
_ANY_LABEL = re.compile(rb"[A-Za-z][\w -]{2,15}(?=\0)")
_PIECE_NUMBER_BYTES = 2  # A piece of a profile starts with its number, and how many there are.
_PROFILE_SIGNATURE = b"acsp"
_PROFILE_SIGNATURE_START = 36
_PROFILE_HEADER_BYTES = 128  # It starts with the whole profile's length, in four bytes.

DENSITY_IN_JFIF = slice(7, 12)  # A unit, and the pixels in it across and down.
_CENTIMETRE = 2  # That unit is 0 for none, and 1 for an inch.
_CENTIMETRES_AN_INCH = 2.54

EXTRA_PICTURES = pictures_lost("such as a gain map, a depth map or a preview")
_THERMAL_DATA = Loss(LossKind.UNKNOWN, "its thermal data is not kept")
_EXTENDED_XMP = Loss(LossKind.UNKNOWN, "its extended XMP, which may hold a depth map, is not kept")
_DAMAGED_PROFILE = Loss(LossKind.COLOUR, "the colour profile is dropped: it is damaged")


def is_for_decoder(marker: int, content: bytes) -> bool:
    """Return whether a segment says how to decode the picture, or what colours its samples are."""
    return (
        marker < JFIF
        or _is_jfif(marker, content)
        or _is_profile(marker, content)
        or (marker == ADOBE and content.startswith(b"Adobe"))
    )


def _is_jfif(marker: int, content: bytes) -> bool:
    """Return whether a segment is JFIF's header, and is long enough to give a density."""
    return marker == JFIF and content.startswith(b"JFIF") and len(content) >= DENSITY_IN_JFIF.stop


def _is_profile(marker: int, content: bytes) -> bool:
    """Return whether a segment is a piece of a colour profile."""
    return marker == APP2 and content.startswith(PROFILE_LABEL)


class ApplicationSegments:
    """What the segments of one file say. They are given to `take` one by one."""

    def __init__(self) -> None:
        """Start with nothing taken."""
        self.info: dict[str, Any] = {"text": []}  # Under Pillow's keys.
        self.tags = list[Tag]()  # Segments and Photoshop's resources that are carried unread.
        self.unknown = list[str]()  # The names of those that are dropped unread.
        self.losses = list[Loss]()
        self._profile_pieces = list[bytes]()
        self._photoshop_pieces = list[bytes]()

    @property
    def profile(self) -> bytes:
        """Return the colour profile, or nothing unless all its pieces are there and make one."""
        pieces = sorted(self._profile_pieces)
        numbers = [tuple(piece[:_PIECE_NUMBER_BYTES]) for piece in pieces]
        if numbers != [(number + 1, len(pieces)) for number in range(len(pieces))]:
            return b""
        profile = b"".join(piece[_PIECE_NUMBER_BYTES:] for piece in pieces)
        length = int.from_bytes(profile[:4])
        has_signature = profile.startswith(_PROFILE_SIGNATURE, _PROFILE_SIGNATURE_START)
        if not has_signature or not _PROFILE_HEADER_BYTES < length <= len(profile):
            return b""
        return profile[:length]

    def take(self, marker: int, content: bytes) -> None:
        """Read a segment, carry it, or note it as lost. One that codes the picture is ignored."""
        info = self.info
        if _is_jfif(marker, content):
            self._take_density(content)
        elif _is_profile(marker, content):
            self._profile_pieces.append(content.removeprefix(PROFILE_LABEL))
        elif marker == APP1 and content.startswith(exif.PREFIX) and "exif" not in info:
            info["exif"] = content
        elif marker == APP1 and content.startswith(XMP_LABEL) and "xmp" not in info:
            info["xmp"] = content.removeprefix(XMP_LABEL)
        elif marker == APP1 and content.startswith(_EXTENDED_XMP_LABEL):
            self.losses.append(_EXTENDED_XMP)
        elif marker == APP1 and content.startswith(b"FLIR\0"):
            self.losses.append(_THERMAL_DATA)
        elif marker == APP2 and content.startswith(b"MPF\0"):
            self.losses.append(EXTRA_PICTURES)
        elif marker == PHOTOSHOP and content.startswith(iptc.PHOTOSHOP):
            self._photoshop_pieces.append(content.removeprefix(iptc.PHOTOSHOP))
        elif marker == PICTURE_INFO:
            self.tags.append(Tag(Home.JPEG, marker, content))
        elif marker == COMMENT:
            info["text"].append(("Comment", content.decode(errors="replace")))
        elif not is_for_decoder(marker, content) and not content.startswith(_THUMBNAIL_LABEL):
            self.unknown.append(_name_of(marker, content))

    def finish(self) -> None:
        """Judge the profile and read Photoshop's resources, which may run over several segments."""
        if self._profile_pieces and not self.profile:
            self.losses.append(_DAMAGED_PROFILE)
        for number, content in iptc.resources(b"".join(self._photoshop_pieces)):
            if number == iptc.RESOURCE:
                self.info["iptc"] = content
            elif len(content) > SEGMENT_BYTES:
                self.unknown.append(f"Photoshop's resource {number}")
            elif number not in iptc.DERIVED_RESOURCES:
                self.tags.append(Tag(Home.JPEG, PHOTOSHOP, iptc.resource(number, content)))

    def _take_density(self, jfif: bytes) -> None:
        """Read the resolution, or the pixels' shape, from JFIF's header."""
        unit, across, down = struct.unpack(">BHH", jfif[DENSITY_IN_JFIF])
        scale = _CENTIMETRES_AN_INCH if unit == _CENTIMETRE else 1
        self.info["dpi" if unit else "aspect"] = [across * scale, down * scale]


def _name_of(marker: int, content: bytes) -> str:
    """Return what a message calls an unknown segment: its marker, and any label that it has."""
    name = f"APP{marker - JFIF}"
    if marker == APP3:
        return f"{name} where thermal data may lie"
    label = _ANY_LABEL.match(content)
    return f"{name} {label[0].decode()}".strip() if label else name
