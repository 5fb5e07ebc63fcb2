"""EXIF, XMP and text. They are changed in place, so that a maker's notes keep their offsets."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bayesinr.images.picture import MAX_METADATA_BYTES, Metadata, Picture

_ORIENTATION, _THUMBNAIL = 0x0112, ((0x0201, 0x0202), (0x0111, 0x0117))
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))([1-8])""")
_XMP_THUMBNAIL = re.compile(rb"<(x[ma]p):Thumbnails>.*?</\1:Thumbnails>", re.DOTALL)
_SHORT = 3
_IPTC_START, _IPTC_CODING, _IPTC_UTF_8 = 0x1C, (1, 90), b"\x1b%G"
_IPTC_NAMES = {5: "Title", 25: "Keyword", 80: "Author", 116: "Copyright", 120: "Description"}


class _Exif:
    """Its methods raise `struct.error` where it is cut short."""

    def __init__(self, info: dict[Any, Any]) -> None:
        given = info.get("exif")
        self.data = bytearray(given.removeprefix(b"Exif\0\0") if isinstance(given, bytes) else b"")
        self.order = {b"II*\0": "<", b"MM\0*": ">"}.get(bytes(self.data[:4]), "")

    def number(self, kind: str, place: int) -> int:
        return int(struct.unpack_from(self.order + kind, self.data, place)[0])

    def entries(self, directory: int) -> Iterator[tuple[int, str, int]]:
        """Each one's tag, and its value's type and place."""
        for place in range(directory + 2, self.end(directory), 12):
            yield (
                self.number("H", place),
                "H" if self.number("H", place + 2) == _SHORT else "I",
                place + 8,
            )

    def end(self, directory: int) -> int:
        return directory + 2 + 12 * self.number("H", directory)

    def orientation(self) -> tuple[str, int] | None:
        with suppress(struct.error):
            entries = self.entries(self.number("I", 4)) if self.order else ()
            found = next(
                ((kind, place) for tag, kind, place in entries if tag == _ORIENTATION), None
            )
            return found if found and self.number(*found) else None
        return None

    def upright_and_without_thumbnail(self) -> bytes:
        if not self.order or len(self.data) < 10:
            return b""
        if found := self.orientation():
            struct.pack_into(self.order + found[0], self.data, found[1], 1)
        with suppress(struct.error):
            if second := self.number("I", link := self.end(self.number("I", 4))):
                struct.pack_into("I", self.data, link, 0)
                tags = {tag: self.number(kind, place) for tag, kind, place in self.entries(second)}
                for start, length in ((tags.get(a), tags.get(b, 0)) for a, b in _THUMBNAIL):
                    if start and start + length + 2 >= len(self.data):
                        del self.data[start:]
                    elif start:
                        self.data[start : start + length] = bytes(length)
        return bytes(self.data)


def _xmp(info: dict[Any, Any]) -> bytes:
    xmp = info.get("xmp")
    return (
        xmp.encode(errors="replace")
        if isinstance(xmp, str)
        else xmp
        if isinstance(xmp, bytes)
        else b""
    )


def _iptc_text(data: bytes) -> Iterator[tuple[str, str]]:
    """The text fields of IPTC's application record, under PNG's names where it has them."""
    coding, place = "latin-1", 0
    while place + 5 <= len(data) and data[place] == _IPTC_START:
        record, number, length = struct.unpack_from(">BBH", data, place + 1)
        content, place = data[place + 5 : place + 5 + length], place + 5 + length
        if (record, number, content) == (*_IPTC_CODING, _IPTC_UTF_8):
            coding = "utf-8"
        elif record == 2 and 0 < number < 200:
            yield _IPTC_NAMES.get(number, f"IPTC 2:{number}"), content.decode(coding, "replace")


def orientation_of(info: dict[Any, Any]) -> int:
    exif = _Exif(info)
    if found := exif.orientation():
        return turn if (turn := exif.number(*found)) <= 8 else 1
    return int(said[2]) if (said := _XMP_ORIENTATION.search(_xmp(info))) else 1


def metadata_of(info: dict[Any, Any]) -> tuple[Metadata, list[str]]:
    """For the upright picture. Also what was lost."""
    xmp = _XMP_THUMBNAIL.sub(b"", _XMP_ORIENTATION.sub(rb"\g<1>1", _xmp(info)))
    text = info["text"] if isinstance(info.get("text"), list) else []
    if isinstance(comment := info.get("comment"), bytes):
        text = [*text, ("Comment", comment.decode(errors="replace"))]
    if isinstance(iptc := info.get("iptc"), bytes):
        text = [*text, *_iptc_text(iptc)]
    metadata = Metadata(_Exif(info).upright_and_without_thumbnail(), xmp, tuple(text))
    size = (
        len(metadata.exif)
        + len(xmp)
        + sum(len(f"{a}{b}".encode(errors="replace")) + 10 for a, b in text)
    )
    if size + 10 > MAX_METADATA_BYTES:
        return Metadata(), [f"its metadata is dropped: it is over {MAX_METADATA_BYTES:,} bytes"]
    return metadata, []


def without_metadata(picture: Picture) -> tuple[Picture, list[str]]:
    """Also the kinds that it had. The shape of pixels that are not square stays."""
    pages, had = [], dict[str, bool]()
    for page in (picture, *picture.pages):
        drops_resolution = bool(page.resolution and page.resolution.is_square)
        kinds = zip(
            ("EXIF", "XMP", "text", "resolution"), (*page.metadata, drops_resolution), strict=True
        )
        had |= {name: True for name, is_there in kinds if is_there}
        resolution = None if drops_resolution else page.resolution
        pages.append(replace(page, metadata=Metadata(), resolution=resolution))
    return replace(pages[0], pages=tuple(pages[1:])), [*had]
