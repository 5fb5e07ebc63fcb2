"""Which metadata a lossy file keeps, and what one picture lacks of another's.

The default set is a list of what is known to be harmless, so an unknown field is left out.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from bayesinr.errors import LimitError
from bayesinr.image import annotations, exif, ifd, iptc, xmp
from bayesinr.image.picture import Home, Metadata, Picture, Tag
from bayesinr.limits import MAX_METADATA_BYTES, MAX_TEXTS
from bayesinr.losses import Loss, LossKind, listing
from bayesinr.settings import Keep

_PLACE, _SERIALS, _OWNER, _NOTES = "place", "serial numbers", "owner", "maker notes"
_PRIVATE_WORDS = {
    _PLACE: re.compile(r"gps|location|city|\bstate|province|country|coverage|[gt]itude", re.I),
    _SERIALS: re.compile(r"serial|uniqueid", re.I),
    _OWNER: re.compile(
        r"^owner|ownername|contactinfo|personinimage|hostcomputer|operator|patient", re.I
    ),
    _NOTES: re.compile(r"makernote", re.I),
}
_COORDINATE = re.compile(r"latitude|longt?itude", re.I)  # One maker of drones spells it so.
_GPS_COORDINATES = ((ifd.GPS, 2), (ifd.GPS, 4))
_PRIVATE_EXIF = {316: _OWNER, 42032: _OWNER, exif.MAKER_NOTE: _NOTES, 50740: _NOTES}
_PRIVATE_EXIF |= dict.fromkeys((42016, 42033, 42037, 50735), _SERIALS)
_PRIVATE_IPTC = dict.fromkeys((26, 27, 90, 92, 95, 100, 101), _PLACE) | {118: _OWNER}
_USUAL_FIRST = {*exif.DESCRIPTIVE, 256, 257, 258, 259, 262, 274, 277, 282, 283, 284, 296}
_USUAL_FIRST |= {529, 530, 531, 532}
_USUAL_EXIF = (range(33434, 37894), range(40960, 42241))  # The standard's own tags.
_USUAL_XMP = re.compile(
    r"http://(purl\.org/dc/elements/|iptc\.org/std/|ns\.useplus\.org/|creativecommons\.org/ns"
    r"|cipa\.jp/exif/|ns\.google\.com/photos/1\.0/panorama/"
    r"|ns\.adobe\.com/(xap/1\.0/(rights/)?$|photoshop/|tiff/|exif/|lightroom/))"
)
_USUAL_TEXT = re.compile(
    r"title|author|description|copyright|creation time|software|disclaimer|warning|source"
    r"|comment|keywords?|caption|label|artist|(date|exif|iptc)[: ].*",
    re.I,
)
_USUAL_CHUNKS = [int.from_bytes(name) for name in (b"tIME", b"bKGD", b"oFFs")]
_COLOUR_SPACE, _INTEROP_INDEX = (ifd.EXIF, 40961), (ifd.EXIF, ifd.INTEROP, 1)
_COLOUR_PATHS = (_COLOUR_SPACE, _INTEROP_INDEX, (318,), (319,), (ifd.EXIF, 42240))
_ADOBE_RGB = 2
_COMPARED = ("metadata", "calibration", "resolution")


class _Group(NamedTuple):
    """What a field counts as."""

    name: str
    is_usual: bool = False
    is_private: bool = False


def _group(name: str, private: str | None, is_usual: bool) -> _Group:
    if private:
        return _Group(private, is_private=True)
    return _Group(name, is_usual=True) if is_usual else _Group(f"other {name}")


def _private(words: str) -> str | None:
    return next((name for name, found in _PRIVATE_WORDS.items() if found.search(words)), None)


def _of_exif(path: exif.Path) -> _Group:
    *within, code = path
    private = _PLACE if ifd.GPS in within else _PRIVATE_EXIF.get(code)
    is_usual = any(code in x for x in _USUAL_EXIF) or ifd.INTEROP in within or code in _USUAL_FIRST
    return _group("EXIF", private, is_usual)


def _of_xmp(found: xmp.Property) -> _Group:
    is_usual = _USUAL_XMP.match(found.namespace) and "DocumentAncestors" not in found.names
    return _group("XMP", _private(found.names), bool(is_usual))


def _of_text(key: str) -> _Group:
    key = key.partition("\0")[0]
    number = re.fullmatch(r"IPTC 2:(\d{1,3})", key)
    private = _PRIVATE_IPTC.get(int(number[1])) if number else _private(key)
    return _group("text", private, bool(_USUAL_TEXT.fullmatch(key)))


def _of_iptc(found: iptc.Dataset) -> _Group:
    private = _PRIVATE_IPTC.get(found.number) if found.record == 2 else None
    return _group("IPTC", private, found.record in (1, 2) and found.number < 200)


def _of_tag(tag: Tag) -> _Group:
    name = {Home.TIFF: "TIFF tags", Home.PNG: "PNG chunks", Home.JPEG: "JPEG segments"}[tag.home]
    return _group(name, None, tag.home == Home.PNG and tag.code in _USUAL_CHUNKS)


def _fields(page: Picture) -> Iterator[tuple[object, _Group]]:
    own = page.metadata
    yield from ((x, _of_exif(x[0])) for x in exif.entries(exif.parse(own.exif)))
    yield from ((x, _of_xmp(x)) for x in xmp.properties(own.xmp))
    yield from ((x, _of_text(x[0])) for x in own.text)
    yield from ((x, _of_iptc(x)) for x in iptc.datasets(own.iptc))
    yield from ((x, _of_tag(x)) for x in own.tags)
    for found in annotations.annotations(page.calibration):
        yield found, _group("annotations", _private(found.name), True)
    if page.resolution:
        yield page.resolution.as_float32(), _Group("resolution", is_usual=True)


def _colour_space(page: Picture) -> bytes:
    """The EXIF that says that it is Adobe RGB, where nothing else does."""
    directory = exif.parse(page.metadata.exif)
    index = dict(exif.entries(directory)).get(_INTEROP_INDEX)
    is_named = exif.number(directory, *_COLOUR_SPACE) == _ADOBE_RGB or (
        index and index.text == b"R03"
    )
    if not is_named or page.profile or page.srgb:
        return b""
    return exif.build(exif.filtered(directory, _COLOUR_PATHS.__contains__), "<")[0]


def _usual(own: Metadata) -> Metadata:
    directory = exif.filtered(exif.parse(own.exif), lambda path: _of_exif(path).is_usual)
    style = exif.style_of(own.exif)
    return Metadata(
        exif=exif.build(directory, style.order)[0] if style else b"",
        xmp=xmp.filtered(own.xmp, lambda x: _of_xmp(x).is_usual),
        text=tuple(x for x in own.text if _of_text(x[0]).is_usual),
        iptc=iptc.pack(x for x in iptc.datasets(own.iptc) if _of_iptc(x).is_usual),
        tags=tuple(x for x in own.tags if _of_tag(x).is_usual),
    )


def _with_usual_metadata(page: Picture) -> Picture:
    tags = annotations.filtered(page.calibration, lambda x: not _private(x.name))
    return replace(page, calibration=tags, metadata=_usual(page.metadata))


def shareable(picture: Picture) -> Picture:
    """Return the picture with only the default set of metadata. The rest is among its losses."""
    kept = picture.each_page(_with_usual_metadata)
    return kept.losing(*metadata_lost(picture, kept))


def has_position(picture: Picture) -> bool:
    """Return whether the EXIF, the XMP or a text of any page has a latitude or a longitude."""
    for metadata in {page.metadata for page in (picture, *picture.pages)}:
        if any(path in _GPS_COORDINATES for path, _ in exif.entries(exif.parse(metadata.exif))):
            return True
        names = [x.names if x.namespace else x.value for x in xmp.properties(metadata.xmp)]
        names += [key for key, _ in metadata.text]
        if any(map(_COORDINATE.search, names)):
            return True
    return False


def selected(picture: Picture, keep: Keep) -> Picture:
    """With that much of its metadata, or with less if that is past a file's limits."""

    def of_page(page: Picture) -> Picture:
        if keep == Keep.DEFAULT:
            return _with_usual_metadata(page)
        page = replace(page, calibration=annotations.bare(page.calibration))
        own = page.resolution
        is_scale = own and (own.is_scale or picture.is_measurement)
        bare = Metadata(exif=_colour_space(page))
        return replace(page, metadata=bare, resolution=own if is_scale else None)

    kept = picture if keep == Keep.ALL else picture.each_page(of_page)
    distinct = {page.metadata for page in (kept, *kept.pages)}
    distinct |= {Metadata(tags=page.calibration) for page in (kept, *kept.pages)}
    is_within = sum(len(x.text) + len(x.tags) + 1 for x in distinct) <= MAX_TEXTS
    if is_within and sum(x.size for x in distinct) <= MAX_METADATA_BYTES:
        return kept
    if keep == Keep.NONE:
        raise LimitError(
            f"its calibration is over the limit of {MAX_METADATA_BYTES:,} bytes; "
            "--lossless and --max-error have none"
        )
    return selected(picture, Keep.DEFAULT if keep == Keep.ALL else Keep.NONE)


def metadata_lost(original: Picture, result: Picture) -> list[Loss]:
    """What the pages of `result` lack."""
    groups = list[_Group]()
    for ours, theirs in zip((original, *original.pages), (result, *result.pages), strict=False):
        if any(getattr(ours, x) != getattr(theirs, x) for x in _COMPARED):
            kept = {field for field, _ in _fields(theirs)}
            groups += [group for field, group in _fields(ours) if field not in kept]
    losses = []
    for kind, words in ((LossKind.PRIVATE, "private metadata"), (LossKind.METADATA, "metadata")):
        names = sorted({x.name for x in groups if x.is_private == (kind == LossKind.PRIVATE)})
        if names:
            losses.append(Loss(kind, f"{words} is left out ({listing(names, 12)})", True))
    return losses
