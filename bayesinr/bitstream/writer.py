"""Turning a container into the bytes of a compressed file, as `docs/format.md` specifies them.

A *part* is a page's colours or one of its further bands. Its *body* is a byte of flags, its size,
its leading sections, its payload and its trailing sections. The bodies of further bands and pages
lie in two of the first part's sections.
"""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

from bayesinr.bitstream import envelope
from bayesinr.bitstream.container import INHERITED_SECTIONS, Container, Section
from bayesinr.bitstream.fields import framed, varint
from bayesinr.bitstream.lossy_tiles import joined_index
from bayesinr.bitstream.tiles import Tiles
from bayesinr.runtime.blobs import Blob, joined

# A picture can be shown without these. They follow the payload, so a cut file loses them first.
_TRAILING_SECTIONS = {
    Section.ALPHA,
    Section.PROFILE,
    Section.EXTREMES,
    Section.WHITE,
    Section.BLACK,
    Section.METADATA,
    Section.BANDS,
    Section.PAGES,
    Section.TAGS,
    Section.NO_DATA,
}
# Only the newest version has these.
_NEW_SECTIONS = {Section.CURVE, Section.NOISE, Section.RESCALING}


def file_of(container: Container, prior_hash: bytes) -> Blob:
    """Return a container's whole file. Large tiles stay on disk until they are read."""
    tiles = _tiles_of(container)
    return joined(pack(container, prior_hash), tiles.data if tiles else b"")


def pack(container: Container, prior_hash: bytes) -> bytes:
    """Return a container's file up to and with its checksum, which is all of it but any tiles."""
    body = _body(container)
    tiles = _tiles_of(container)
    if tiles:
        flags = _version_bits(container) | envelope.TILED
        body = bytes([flags]) + framed(framed(tiles.pack_index()) + body)
    return envelope.wrapped(body, prior_hash)


def section_sizes(container: Container) -> Counter[str]:
    """Return the bytes of each kind of section in all the parts, by the names that `info` uses."""
    as_written = replace(container, pages=_pages_without_repeats(container))
    sizes = Counter[str]()
    for part in as_written.parts():
        for kind, content in part.sections.items():
            if content:
                sizes["copy" if kind == Section.EXACT else kind.name.lower()] += len(content)
    return sizes


def _tiles_of(container: Container) -> Tiles | None:
    """Return the tiles of all a container's parts, exact or lossy, if it has any."""
    lossy = [part.lossy_tiles for part in container.parts() if part.lossy_tiles]
    return joined_index(lossy) if lossy else container.tiles


def _version_bits(container: Container) -> int:
    """Return the oldest version that holds all a container's parts, shifted into the flags."""
    has_new_section = any(_NEW_SECTIONS & part.sections.keys() for part in container.parts())
    has_new_source = container.source is not None and container.source.needs_version_4
    version = envelope.VERSION if has_new_section or has_new_source else envelope.USUAL_VERSION
    version = max(version, *(part.payload_version for part in container.parts()))
    return version << envelope.VERSION_SHIFT


def _body(container: Container) -> bytes:
    """Return a part's body, with those of its further bands and pages inside it."""
    sections = dict(container.sections)
    if container.bands:
        sections[Section.BANDS] = _framed_bodies(container.bands)
    if container.pages:
        sections[Section.PAGES] = _framed_bodies(_pages_without_repeats(container))
    leading = _section_list(sections, sorted(sections.keys() - _TRAILING_SECTIONS))
    trailing = _section_list(sections, sorted(sections.keys() & _TRAILING_SECTIONS))
    flags = _version_bits(container) | container.colour
    if container.srgb:
        flags |= envelope.IS_SRGB
    if leading:
        flags |= envelope.HAS_LEADING_SECTIONS
    if trailing:
        flags |= envelope.HAS_TRAILING_SECTIONS
    size = varint(container.width - 1) + varint(container.height - 1)
    # A payload needs a length only if something follows it.
    payload = framed(container.payload) if trailing else container.payload
    return b"".join([bytes([flags]), size, leading, payload, trailing])


def _framed_bodies(parts: tuple[Container, ...]) -> bytes:
    """Return the bodies of further bands or pages, each after its length."""
    return b"".join(framed(_body(part)) for part in parts)


def _section_list(sections: dict[Section, bytes], kinds: list[Section]) -> bytes:
    """Return the sections of these kinds in turn, each as its kind, its length and its content."""
    pieces = []
    for kind in kinds:
        first_byte = (kind | envelope.LAST_SECTION) if kind == kinds[-1] else kind
        pieces.append(bytes([first_byte]) + framed(sections[kind]))
    return b"".join(pieces)


def _pages_without_repeats(container: Container) -> tuple[Container, ...]:
    """Return the further pages, with each section emptied that they can inherit instead."""
    pages = []
    for previous, page in pairwise((container, *container.pages)):
        repeated = [
            kind
            for kind in INHERITED_SECTIONS
            if kind in page.sections and page.sections[kind] == previous.sections.get(kind)
        ]
        pages.append(page.adding(dict.fromkeys(repeated, b"")))
    return tuple(pages)
