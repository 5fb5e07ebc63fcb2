"""Parsing the bytes of a compressed file into a container, as `docs/format.md` specifies them.

A *part* is a page's colours or one of its further bands. Its *body* is a byte of flags, its size,
its leading sections, its payload and its trailing sections. The bodies of further bands and pages
lie in two of the first part's sections.

A file is not trusted. Whatever is impossible raises `FormatError`, and a picture of more than
`max_pixels` raises `LimitError`. No payload is decoded here, and no checksum is tested.
"""

from contextlib import suppress
from dataclasses import replace

from bayesinr.bitstream import envelope
from bayesinr.bitstream.container import INHERITED_SECTIONS, Colour, Container, Section, with_parts
from bayesinr.bitstream.envelope import UPGRADE_ADVICE
from bayesinr.bitstream.fields import Cursor
from bayesinr.bitstream.lossy_tiles import split_index
from bayesinr.bitstream.source import Packing
from bayesinr.bitstream.tiles import Tiles
from bayesinr.errors import BayesinrError, FormatError, damaged
from bayesinr.limits import check_parts, check_size, streamed_limit
from bayesinr.runtime.blobs import Blob, joined

_FIRST_VERSION_WITH_TRAILING = 2
NO_PIXEL_LIMIT = 2**62  # This serves a caller that reads only headers, and decodes nothing.
_SECTIONS_OF_SOURCE = {Section.SOURCE, Section.FORM, Section.NOISE, Section.RESCALING}
_FIRST_VERSION_WITH_JPEG = 4  # The packings after that one came with it.
_COLOURS = frozenset(Colour)
_SECTIONS = frozenset(Section)


def unpack(data: Blob, max_pixels: int) -> Container:
    """Return the container of a whole file. The caller first asks whether its head `is_intact`."""
    head = envelope.head_of(data)
    envelope.prior_id(head)  # A short foreign file is refused as foreign, and not as cut.
    cursor = Cursor(envelope.unwrapped(head[: -envelope.CHECKSUM_BYTES]))
    if not envelope.is_tiled(head):
        return _checked_version(_read_all_parts(cursor, max_pixels), head)
    cursor.take(1)  # The flags say no more than that it is a file of tiles.
    content = Cursor(cursor.framed())
    tiles = Tiles.unpack(content.framed(), joined(b"", data, len(head)))
    container = _checked_version(_read_all_parts(content, streamed_limit(max_pixels)), head)
    if container.holds_coefficients:
        raise damaged("it has tiles beside a payload")
    if container.source or all(part.exact and not part.payload for part in container.parts()):
        return replace(container, tiles=tiles)
    # Lossy tiles are decoded into one picture in memory, so the plain limit holds for them.
    check_size(container.width, container.height, max_pixels)
    check_parts(1, container.pixels, max_pixels)
    return _with_lossy_tiles(container, tiles)


def _checked_version(container: Container, head: bytes) -> Container:
    """Return the container, or raise `FormatError` if its packing is newer than its version."""
    has_new_packing = container.source is not None and container.source.packing >= Packing.JPEG
    if has_new_packing and envelope.version_of(head) < _FIRST_VERSION_WITH_JPEG:
        raise damaged("its packing is newer than its format version")
    return container


def unpack_start(data: bytes, max_pixels: int) -> tuple[Container, int | None]:
    """Return what the start of a cut file holds of its first part.

    The second value is the percentage of the payload that is there, or `None` if the file does not
    tell its payload's length.
    """
    if envelope.is_tiled(data):
        raise FormatError("too little of it has arrived to draw, or its index of tiles is damaged")
    cursor = Cursor(envelope.unwrapped(data))
    container, has_trailing = _read_header(cursor, max_pixels)
    if not has_trailing:
        return replace(container, payload=cursor.rest(), is_cut=True), None
    length = cursor.varint()
    payload = cursor.take(min(length, len(cursor.data) - cursor.position))
    with suppress(FormatError):  # The trailing sections that are whole are kept.
        _read_sections(cursor, container.sections)
    _drop_sections_about_other_parts(container)
    percentage = 100 * len(payload) // max(length, 1)
    return replace(container, payload=payload, is_cut=True), percentage


def claimed_area(data: Blob) -> int:
    """Return the number of pixels that a file says it has, or 0 if it cannot be parsed."""
    try:
        return unpack(data, NO_PIXEL_LIMIT).pixels
    except BayesinrError:
        return 0


class _PartCounter:
    """The parts and the pixels that have been read so far, which must stay within the limits."""

    def __init__(self, max_pixels: int) -> None:
        """Start with no parts."""
        self.max_pixels = max_pixels
        self._parts = 0
        self._pixels = 0

    def add(self, part: Container) -> None:
        """Count one more part, and raise `LimitError` if that is too much."""
        self._parts += 1
        self._pixels += part.width * part.height
        check_parts(self._parts, self._pixels, self.max_pixels)


def _read_all_parts(cursor: Cursor, max_pixels: int) -> Container:
    """Read a file's first body, and return its container with all its bands and pages."""
    container = _read_body(cursor, _PartCounter(max_pixels), within=None)
    check_parts(1, container.pixels, max_pixels)  # A source's header has a count of its own.
    return container


def _read_body(cursor: Cursor, counter: _PartCounter, within: Section | None) -> Container:
    """Read a part's body, which must use the cursor up, and return its container.

    `within` is the section of bands or of pages that the body lies in, or `None` for the first.
    """
    container, has_trailing = _read_header(cursor, counter.max_pixels)
    counter.add(container)
    if has_trailing:
        payload = cursor.framed()
        _read_sections(cursor, container.sections)
    else:
        payload = cursor.rest()
    if not cursor.is_done:
        raise damaged("it has bytes left over")
    bands = _take_inner_parts(container, Section.BANDS, counter, within)
    pages = _take_inner_parts(container, Section.PAGES, counter, within)
    if not all(_is_band_of(container, band) for band in bands):
        raise damaged("one of its bands does not fit the picture")
    if Section.SOURCE in container.sections:
        other_sections = container.sections.keys() - _SECTIONS_OF_SOURCE
        if within is not None or bands or pages or other_sections:
            raise damaged("it holds a source file beside other sections")
        if container.holds_coefficients and Section.FORM in container.sections:
            raise damaged("it holds a source file beside other sections")
    _check_noise(container, is_first=within is None)
    return replace(
        container,
        payload=payload,
        bands=tuple(bands),
        pages=_with_inherited_sections(container, pages),
    )


def _check_noise(part: Container, *, is_first: bool) -> None:
    """Raise `FormatError` if a part has a model of the noise, and is no bounded file's first."""
    if part.noise is None:
        return
    header = part.source or part.exact
    if not (is_first and header and header.max_error):
        raise damaged("its model of the noise is impossible")


def _read_header(cursor: Cursor, max_pixels: int) -> tuple[Container, bool]:
    """Read a body up to its payload. Return a container of that, and whether sections trail."""
    (flags,) = cursor.take(1)
    version = flags >> envelope.VERSION_SHIFT
    colour = flags & envelope.COLOUR_BITS
    has_trailing = bool(flags & envelope.HAS_TRAILING_SECTIONS)
    if colour not in _COLOURS or (has_trailing and version < _FIRST_VERSION_WITH_TRAILING):
        raise FormatError(f"the file has a flag from a newer release; {UPGRADE_ADVICE}")
    width = cursor.varint() + 1
    height = cursor.varint() + 1
    check_size(width, height, max_pixels)
    container = Container(
        width=width, height=height, colour=Colour(colour), srgb=bool(flags & envelope.IS_SRGB)
    )
    if flags & envelope.HAS_LEADING_SECTIONS:
        _read_sections(cursor, container.sections)
    return container, has_trailing


def _read_sections(cursor: Cursor, sections: dict[Section, bytes]) -> None:
    """Read one list of sections, and add each to `sections` as soon as it is whole."""
    previous_kind = 0
    while True:
        is_last, kind = divmod(cursor.take(1)[0], envelope.LAST_SECTION)
        if kind <= previous_kind or kind in sections:
            raise damaged("its sections are out of order")
        if kind not in _SECTIONS:
            raise FormatError(f"the file has a section from a newer release; {UPGRADE_ADVICE}")
        sections[Section(kind)] = cursor.framed()
        if is_last:
            return
        previous_kind = kind


def _take_inner_parts(
    container: Container, kind: Section, counter: _PartCounter, within: Section | None
) -> list[Container]:
    """Remove a container's section of bands or of pages, and return the parts that were in it.

    `within` is the section that the container itself lies in. A further page may hold bands but no
    pages, and a band holds neither.
    """
    cursor = Cursor(container.sections.pop(kind, b""))
    if within in (kind, Section.BANDS) and not cursor.is_done:
        raise damaged("its bands and pages lie within each other")
    parts = []
    while not cursor.is_done:
        parts.append(_read_body(Cursor(cursor.framed()), counter, within=kind))
    return parts


def _is_band_of(page: Container, band: Container) -> bool:
    """Return whether a band is opaque grey of the page's size and depth, as it must be."""
    has_pages_depth = (Section.RANGE in band.sections) == (Section.RANGE in page.sections)
    is_opaque_grey = not band.has_alpha and band.colour == Colour.GREY
    return is_opaque_grey and has_pages_depth and band.size == page.size


def _with_inherited_sections(first: Container, pages: list[Container]) -> tuple[Container, ...]:
    """Return the further pages, with each empty inheritable section filled from the page before."""
    filled = [first]
    for page in pages:
        inherited = {
            kind: filled[-1].sections.get(kind, b"")
            for kind in INHERITED_SECTIONS
            if page.sections.get(kind) == b""
        }
        filled.append(page.adding(inherited))
    return tuple(filled[1:])


def _with_lossy_tiles(container: Container, index: Tiles) -> Container:
    """Return the container with the tiles of an index given to its parts that have no payload."""
    parts = [replace(part, bands=(), pages=()) for part in container.parts()]
    tiled_parts = [part for part in parts if not part.payload]
    if not tiled_parts or any(part.exact and not part.payload for part in parts):
        raise damaged("it has tiles beside a payload")
    tiles = iter(split_index(index, [part.size for part in tiled_parts]))
    parts = [part if part.payload else replace(part, lossy_tiles=next(tiles)) for part in parts]
    return with_parts(parts, [len(page.bands) for page in (container, *container.pages)])


def _drop_sections_about_other_parts(first: Container) -> None:
    """Remove from a first part, in place, the sections that would not fit it without the others."""
    channels = 1 if first.colour == Colour.GREY else 3
    if first.has_alpha:
        channels += 1
    form = first.form
    if form and form.volume != (1, *first.size, channels):
        del first.sections[Section.FORM]
    if Section.BANDS in first.sections or Section.PAGES in first.sections:
        first.sections.pop(Section.TAGS, None)
