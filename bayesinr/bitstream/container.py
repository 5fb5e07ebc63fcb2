"""A compressed file as header, sections and payload. `docs/format.md` specifies it."""

import hashlib
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import IntEnum
from itertools import accumulate
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bayesinr.bitstream.fields import Cursor, amount, framed, varint
from bayesinr.bitstream.form import unpack_form
from bayesinr.bitstream.lossy_tiles import LossyTiles, joined_index, shared_out
from bayesinr.bitstream.source import SourceHeader
from bayesinr.bitstream.tiles import Tiles
from bayesinr.errors import BayesinrError, FormatError, damaged
from bayesinr.image.form import Form
from bayesinr.limits import check_parts, check_size, streamed_limit
from bayesinr.losses import listing
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes, joined

MAGIC = b"\xb1\x9e"
VERSION = 4  # The newest that is read. Only a file that has a curve is written with it.
_USUAL_VERSION = 3
ID_BYTES, FILE_ID_BYTES = 2, 6
NEEDS_TIFF = 1  # In the first byte of the tags: only a TIFF holds their calibration.
SRGB_CURVE = b"\1"  # The only content that the curve's section may have.
_SRGB, _LEADING, _TRAILING = 0x04, 0x08, 0x10
_TILED = 3  # In the colour's place among the flags.
_LAST_SECTION = 0x80
CHECKSUM_BYTES = 4
_NEWER = "upgrade bayesinr to read it (or the file is damaged)"


class Colour(IntEnum):
    RGB = 0
    GREY = 1
    NEUTRAL = 2  # RGB whose three channels are equal: coded as grey.


class Section(IntEnum):
    ALPHA = 1
    PROFILE = 2
    RANGE = 3
    GAMMA = 4
    PRIMARIES = 5
    CODE_POINTS = 6
    RESOLUTION = 7
    EXACT = 8
    EXTREMES = 9
    WHITE = 10
    BLACK = 11
    METADATA = 12
    BANDS = 13
    PAGES = 14
    SOURCE = 15
    TAGS = 16
    NO_DATA = 17
    FORM = 18
    SCALE = 19
    REFERENCE = 20
    CURVE = 21


# In a further page, one of these that is empty stands for that of the page before.
_REPEATED = (Section.PROFILE, Section.METADATA, Section.TAGS)


def _trails(kind: int) -> bool:
    """Whether a picture can be drawn without it, so that it follows the payload."""
    is_late = Section.EXTREMES <= kind < Section.FORM and kind != Section.SOURCE
    return kind <= Section.PROFILE or is_late


class Exact(NamedTuple):
    """Of a payload that the `exact` codec wrote, whatever the prior."""

    max_error: float
    with_alpha: bool
    is_lossless: bool = False  # Whether the source had nothing else that is missing.

    def pack(self) -> bytes:
        whole = int(self.max_error) if self.max_error < 2**16 else 0
        finer = amount(self.max_error) * (whole != self.max_error)
        marks = bytes([self.is_lossless]) * bool(self.is_lossless or finer)
        return varint(2 * whole + self.with_alpha) + marks + finer

    @classmethod
    def unpack(cls, content: bytes) -> "Exact":
        max_error, with_alpha = divmod((cursor := Cursor(content)).varint(), 2)
        is_lossless = not cursor.is_done and cursor.take(1) == b"\1"
        return cls(max_error if cursor.is_done else cursor.amount(), bool(with_alpha), is_lossless)


@dataclass(frozen=True, kw_only=True)
class Container:
    width: int
    height: int
    colour: Colour
    srgb: bool = False
    sections: dict[Section, bytes] = field(default_factory=dict)
    payload: bytes = b""
    bands: tuple["Container", ...] = ()
    pages: tuple["Container", ...] = ()
    tiles: Tiles | None = None  # The exact samples of all its parts, if they are several tiles.
    lossy_tiles: LossyTiles | None = None  # This part's own, in place of a payload.
    is_cut: bool = False  # Whether the payload may be only its start.

    def adding(self, sections: dict[Section, bytes]) -> "Container":
        return replace(self, sections=self.sections | sections)

    def parts(self) -> list["Container"]:
        """Itself and its bands, and then so for each further page."""
        return [part for page in (self, *self.pages) for part in (page, *page.bands)]

    @property
    def exact(self) -> Exact | None:
        content = self.sections.get(Section.EXACT)
        return None if content is None else Exact.unpack(content)

    @property
    def source(self) -> SourceHeader | None:
        content = self.sections.get(Section.SOURCE)
        return None if content is None else SourceHeader.unpack(content)

    @property
    def form(self) -> Form | None:
        content = self.sections.get(Section.FORM)
        return None if content is None else unpack_form(content)

    @property
    def reference(self) -> bytes | None:
        """The id of the file that it was coded against."""
        if (content := self.sections.get(Section.REFERENCE)) is None:
            return None
        if len(content) != FILE_ID_BYTES:
            raise damaged("its reference's id has the wrong length")
        return content

    def check_tiles(self) -> None:
        """Against their own checksums, which the file's does not stand for."""
        if tiles := self.tiles:
            intact = [tiles.intact(n) is not None for n in range(len(tiles.lengths))]
        else:
            own = (part.with_one_payload_each() for part in self.parts() if part.lossy_tiles)
            intact = [not x.is_cut for pieces in own for x in pieces]
        if bad := [number for number, is_intact in enumerate(intact, 1) if not is_intact]:
            raise FormatError(
                f"of its {len(intact):,} tiles, these are cut or damaged: {listing(bad)}; get "
                "another copy, or decompress --partial gives the rest"
            )

    def with_one_payload_each(self) -> list["Container"]:
        """Its lossy tiles, or else itself."""
        tiles = self.lossy_tiles
        return [*map(self.lossy_tile, range(tiles.tiling.total))] if tiles else [self]

    def lossy_tile(self, number: int) -> "Container":
        """As a picture of its own, which `is_cut` if a layer is damaged or missing."""
        tiles = self.lossy_tiles
        assert tiles
        payload, (rows, columns) = tiles.payload(number), tiles.tiling.boxes[number]
        return Container(
            height=rows.stop - rows.start,
            width=columns.stop - columns.start,
            colour=self.colour,
            payload=payload,
            is_cut=len(payload) < tiles.size_of(number),
        )

    @property
    def has_tiles(self) -> bool:
        return bool(self.tiles) or any(part.lossy_tiles for part in self.parts())

    @property
    def has_alpha(self) -> bool:
        return Section.ALPHA in self.sections or bool(self.exact and self.exact.with_alpha)

    @property
    def pixels(self) -> int:
        """Of all its bands and pages."""
        if (source := self.source) and source.pixels:
            return source.pixels
        return sum(part.width * part.height for part in self.parts())

    @property
    def size(self) -> tuple[int, int]:
        """In an array's order."""
        return self.height, self.width

    @property
    def has_colour(self) -> bool:
        return self.colour == Colour.RGB


def _checksum(body: bytes, prior_hash: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(prior_hash)).to_bytes(CHECKSUM_BYTES, "little")


def with_parts(containers: list[Container], bands: list[int]) -> Container:
    """Undo `parts`, given each page's count of further bands."""
    parts = iter(containers)
    first, *pages = (
        replace(next(parts), bands=tuple(next(parts) for _ in range(n))) for n in bands
    )
    return replace(first, pages=tuple(pages))


def _without_repeats(page: Container, before: Container) -> Container:
    own = page.sections
    return page.adding({x: b"" for x in _REPEATED if x in own and own[x] == before.sections.get(x)})


def _with_repeats(before: Container, page: Container) -> Container:
    repeated = [kind for kind in _REPEATED if page.sections.get(kind) == b""]
    return page.adding({kind: before.sections.get(kind, b"") for kind in repeated})


def section_sizes(container: Container) -> Counter[str]:
    """The bytes of each kind of section in all its parts, by the names that `info` gives them."""
    pages = map(_without_repeats, container.pages, (container, *container.pages))
    parts = replace(container, pages=tuple(pages)).parts()
    names = {kind: "copy" if kind == Section.EXACT else kind.name.lower() for kind in Section}
    return sum(
        (Counter({names[x]: len(own) for x, own in part.sections.items()}) for part in parts),
        Counter(),
    )


def _version_bits(container: Container) -> int:
    """Return the oldest version that holds all its parts, in its place among the flags."""
    has_curve = any(Section.CURVE in part.sections for part in container.parts())
    return (VERSION if has_curve else _USUAL_VERSION) << 5


def _body(container: Container) -> bytes:
    """All but the magic, the prior's id and the checksum."""
    sections, lists = dict(container.sections), [b"", b""]
    pages = [*map(_without_repeats, container.pages, (container, *container.pages))]
    for kind, parts in ((Section.BANDS, container.bands), (Section.PAGES, pages)):
        sections |= {kind: b"".join(framed(_body(x)) for x in parts)} if parts else {}
    for trails in (False, True):
        kinds = sorted(kind for kind in sections if _trails(kind) == trails)
        lists[trails] = b"".join(
            bytes([x | _LAST_SECTION * (x == kinds[-1])]) + framed(sections[x]) for x in kinds
        )
    flags = (
        container.colour
        | _SRGB * container.srgb
        | _LEADING * bool(lists[0])
        | _TRAILING * bool(lists[1])
    )
    size = varint(container.width - 1) + varint(container.height - 1)
    start = bytes([_version_bits(container) | flags]) + size
    return b"".join(
        [start, lists[0], framed(container.payload) if lists[1] else container.payload, lists[1]]
    )


def _index_of(container: Container) -> Tiles | None:
    lossy = [part.lossy_tiles for part in container.parts() if part.lossy_tiles]
    return joined_index(lossy) if lossy else container.tiles


def pack(container: Container, prior_hash: bytes) -> bytes:
    """All but any tiles."""
    body = _body(container)
    if tiles := _index_of(container):
        flags = bytes([_version_bits(container) | _TILED])
        body = flags + framed(framed(tiles.pack_index()) + body)
    body = MAGIC + body[:1] + prior_hash[:ID_BYTES] + body[1:]
    return body + _checksum(body, prior_hash)


def file_of(container: Container, prior_hash: bytes) -> Blob:
    tiles = _index_of(container)
    return joined(pack(container, prior_hash), tiles.data if tiles else b"")


def _is_tiled(data: Blob) -> bool:
    starts = [MAGIC + bytes([version << 5 | _TILED]) for version in (_USUAL_VERSION, VERSION)]
    return data[:3] in starts


def _head_length(data: Blob) -> int:
    if not _is_tiled(data):
        return len(data)
    cursor = Cursor(data[:16])
    cursor.take(3 + ID_BYTES)
    return min(min(cursor.varint(), 2**31) + cursor.position + CHECKSUM_BYTES, len(data))


def head_of(data: Blob) -> bytes:
    """What the file's own checksum covers, and ends: all but any tiles."""
    return data[: _head_length(data)]


def checksum_of(data: Blob) -> bytes:
    length = _head_length(data)
    return data[max(length - CHECKSUM_BYTES, 0) : length]


def file_id(data: Blob) -> bytes:
    """What a file that is coded against this one names it by."""
    return (checksum_of(data) + hashlib.sha256(head_of(data)).digest())[:FILE_ID_BYTES]


def read_file(file: BinaryIO) -> bytes:
    """The bytes of a compressed file. A foreign one, which may be huge, is not read on."""
    start = file.read(len(MAGIC))
    return start + file.read() if start == MAGIC else start


def read_path(path: Path, *, is_lazy: bool = False) -> Blob:
    """A file of tiles stays on disk, if it is large or `is_lazy`."""
    try:
        if path.is_file() and _is_tiled(data := FileBytes(path)):
            return data if is_lazy or len(data) > HELD_BYTES else bytes(data)
        with path.open("rb") as file:
            return read_file(file)
    except OSError as error:
        raise FormatError(f"cannot read the file: {error.strerror}") from error


def version_of(data: Blob) -> int:
    return Cursor(data[:3]).take(3)[2] >> 5


def prior_id(data: bytes) -> bytes:
    """The start of the hash of the prior that the file needs."""
    if not data.startswith(MAGIC):
        raise FormatError("not a bayesinr file" if data else "the file is empty")
    version = version_of(data)
    if version > VERSION:
        raise FormatError(f"the file has format version {version}, which is newer; {_NEWER}")
    if version == 0:
        raise damaged("its format version is 0")
    return Cursor(data).take(3 + ID_BYTES)[3:]


def is_intact(data: bytes, prior_hash: bytes) -> bool:
    return data[-CHECKSUM_BYTES:] == _checksum(data[:-CHECKSUM_BYTES], prior_hash)


def made_whole(data: bytes, prior_hashes: list[bytes]) -> bytes | None:
    """The intact file, if all of it is there, with or without zeros after it."""
    length = len(data.rstrip(b"\0"))
    tries = (data[: length + zeros] for zeros in range(CHECKSUM_BYTES + 1))
    return next((x for x in tries for own in prior_hashes if is_intact(x, own)), None)


def _after_id(data: bytes) -> Cursor:
    prior_id(data)
    return Cursor(data[2:3] + data[3 + ID_BYTES :])


def _opening(cursor: Cursor, max_pixels: int) -> tuple[Container, bool]:
    """All that comes before the payload, and whether sections follow that."""
    (flags,) = cursor.take(1)
    if flags & 3 not in list(Colour) or (flags & _TRAILING and flags >> 5 < 2):
        raise FormatError(f"the file has a flag from a newer release; {_NEWER}")
    width, height = cursor.varint() + 1, cursor.varint() + 1
    check_size(width, height, max_pixels)
    container = Container(
        width=width, height=height, colour=Colour(flags & 3), srgb=bool(flags & _SRGB)
    )
    if flags & _LEADING:
        _read_sections(cursor, container.sections)
    return container, bool(flags & _TRAILING)


def _read_sections(cursor: Cursor, sections: dict[Section, bytes]) -> None:
    last = before = 0
    while not last:
        last, kind = divmod(cursor.take(1)[0], _LAST_SECTION)
        if kind <= before or kind in sections:
            raise damaged("its sections are out of order")
        if kind not in list(Section):
            raise FormatError(f"the file has a section from a newer release; {_NEWER}")
        sections[Section(before := kind)] = cursor.framed()


def _whole(cursor: Cursor, max_pixels: int, within: int, areas: list[int]) -> Container:
    """A part holds only parts of a lower section than the one that it is `within`."""
    container, has_trailing = _opening(cursor, max_pixels)
    areas[:] = areas[0] + 1, areas[1] + container.width * container.height
    check_parts(areas[0], areas[1], max_pixels)
    payload, parts = cursor.framed() if has_trailing else cursor.rest(), []
    if has_trailing:
        _read_sections(cursor, container.sections)
    if cursor.rest():
        raise damaged("it has bytes left over")
    for kind in (Section.BANDS, Section.PAGES):
        inner, own = Cursor(container.sections.pop(kind, b"")), []
        while not inner.is_done:
            if kind >= within:
                raise damaged("its bands and pages lie within each other")
            own.append(_whole(Cursor(inner.framed()), max_pixels, kind, areas))
        parts.append(tuple(own))
    for band in parts[0]:
        is_deep = {Section.RANGE in x.sections for x in (band, container)}
        if (band.size, band.colour, band.has_alpha, len(is_deep)) != (
            container.size,
            Colour.GREY,
            False,
            1,
        ):
            raise damaged("one of its bands does not fit the picture")
    if Section.SOURCE in container.sections and (
        within <= Section.PAGES
        or any(parts)
        or container.sections.keys() - {Section.SOURCE, Section.FORM}
    ):
        raise damaged("it holds a source file beside other sections")
    _, *pages = accumulate(parts[1], _with_repeats, initial=container)
    return replace(container, payload=payload, bands=parts[0], pages=tuple(pages))


def unpack(data: Blob, max_pixels: int) -> Container:
    """Split a file. It is for the caller to ask first whether its head `is_intact`."""
    prior_id(head := head_of(data))
    cursor, tiles, limit = _after_id(head[:-CHECKSUM_BYTES]), None, max_pixels
    if _is_tiled(head):
        cursor, limit = Cursor(Cursor(cursor.data[1:]).framed()), streamed_limit(max_pixels)
        tiles = Tiles.unpack(cursor.framed(), joined(b"", data, len(head)))
    container = _whole(cursor, limit, Section.PAGES + 1, [0, 0])
    check_parts(1, container.pixels, limit)
    if not tiles or container.source or all(x.exact and not x.payload for x in container.parts()):
        return replace(container, tiles=tiles)
    check_size(container.width, container.height, max_pixels)
    check_parts(1, container.pixels, max_pixels)
    return _with_lossy_tiles(container, tiles)


def _with_lossy_tiles(container: Container, index: Tiles) -> Container:
    """They are those of the parts that have no payload."""
    parts = [replace(x, bands=(), pages=()) for x in container.parts()]
    if all(x.payload for x in parts) or any(x.exact and not x.payload for x in parts):
        raise damaged("it has tiles beside a payload")
    own = iter([*shared_out(index, (x.size for x in parts if not x.payload))])
    parts = [x if x.payload else replace(x, lossy_tiles=next(own)) for x in parts]
    return with_parts(parts, [len(page.bands) for page in (container, *container.pages)])


def unpack_start(data: bytes, max_pixels: int) -> tuple[Container, int | None]:
    """What the start of a file holds of its first part.

    If sections follow the payload, also how many percent of the payload it has.
    """
    if _is_tiled(data):
        raise FormatError("too little of it has arrived to draw, or its index of tiles is damaged")
    container, has_trailing = _opening(cursor := _after_id(data), max_pixels)
    if not has_trailing:
        return replace(container, payload=cursor.rest(), is_cut=True), None
    length, sections = cursor.varint(), container.sections
    payload = cursor.take(min(length, len(cursor.data) - cursor.position))
    with suppress(FormatError):
        _read_sections(cursor, sections)
    # What describes all the bands and pages would not fit the first alone.
    channels = (1 if container.colour == Colour.GREY else 3) + container.has_alpha
    if (form := container.form) and form.volume != (1, *container.size, channels):
        del sections[Section.FORM]
    if sections.keys() & {Section.BANDS, Section.PAGES}:
        sections.pop(Section.TAGS, None)
    return replace(container, payload=payload, is_cut=True), 100 * len(payload) // max(length, 1)


def claimed_area(data: Blob) -> int:
    """The number of pixels, unchecked. 0 for a file that will not open."""
    try:
        return unpack(data, 2**62).pixels
    except BayesinrError:
        return 0
