"""Which metadata a lossy file keeps, and what one picture lacks of another's.

A *field* is one item of metadata: an EXIF entry, an XMP property, a text, and so on. It is
*private* if it tells a place, an owner or a device's identity, and *usual* if it is known to be
harmless. By default a lossy file keeps only the usual fields, so an unknown field is left out.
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

# The topics of private fields, in the words that the user is told.
_PLACE = "place"
_SERIALS = "serial numbers"
_OWNER = "owner"
_NOTES = "maker notes"

_PRIVATE_WORDS = {
    _PLACE: re.compile(r"gps|location|city|\bstate|province|country|coverage|[gt]itude", re.I),
    _SERIALS: re.compile(r"serial|uniqueid", re.I),
    _OWNER: re.compile(
        r"^owner|ownername|contactinfo|personinimage|hostcomputer|operator|patient", re.I
    ),
    _NOTES: re.compile(r"makernote", re.I),
}
_PRIVATE_EXIF = {
    316: _OWNER,  # HostComputer
    42032: _OWNER,  # CameraOwnerName
    exif.MAKER_NOTE: _NOTES,
    50740: _NOTES,  # DNGPrivateData
    42016: _SERIALS,  # ImageUniqueID
    42033: _SERIALS,  # BodySerialNumber
    42037: _SERIALS,  # LensSerialNumber
    50735: _SERIALS,  # CameraSerialNumber
}
_PRIVATE_IPTC = {  # By the number of a dataset in the application record.
    26: _PLACE,  # Content location code
    27: _PLACE,  # Content location name
    90: _PLACE,  # City
    92: _PLACE,  # Sublocation
    95: _PLACE,  # Province or state
    100: _PLACE,  # Country code
    101: _PLACE,  # Country name
    118: _OWNER,  # Contact
}
_COORDINATE = re.compile(r"latitude|longt?itude", re.I)  # One maker of drones spells it so.
_GPS_COORDINATES = ((ifd.GPS, 2), (ifd.GPS, 4))  # The paths of the latitude and the longitude.

_USUAL_TIFF_CODES = {
    *exif.DESCRIPTIVE,
    *(256, 257, 258, 259, 262, 277, 284),  # The size, depth, compression and layout of samples.
    *(exif.ORIENTATION, 282, 283, 296),  # The orientation and the resolution.
    *(529, 530, 531, 532),  # How YCbCr is coded.
}
_USUAL_EXIF_RANGES = (range(33434, 37894), range(40960, 42241))  # The standard's own tags.
_USUAL_XMP_NAMESPACES = re.compile(
    r"http://(purl\.org/dc/elements/|iptc\.org/std/|ns\.useplus\.org/|creativecommons\.org/ns"
    r"|cipa\.jp/exif/|ns\.google\.com/photos/1\.0/panorama/"
    r"|ns\.adobe\.com/(xap/1\.0/(rights/)?$|photoshop/|tiff/|exif/|lightroom/))"
)
_USUAL_TEXT_KEYS = re.compile(
    r"title|author|description|copyright|creation time|software|disclaimer|warning|source"
    r"|comment|keywords?|caption|label|artist|(date|exif|iptc)[: ].*",
    re.I,
)
_USUAL_CHUNKS = [int.from_bytes(name) for name in (b"tIME", b"bKGD", b"oFFs")]
_TAG_NAMES = {Home.TIFF: "TIFF tags", Home.PNG: "PNG chunks", Home.JPEG: "JPEG segments"}

# A camera says in one of two EXIF entries that a picture is Adobe RGB, and adds three more.
_COLOUR_SPACE = (ifd.EXIF, 40961)
_ADOBE_RGB_SPACE = 2
_INTEROP_INDEX = (ifd.EXIF, ifd.INTEROP, 1)
_ADOBE_RGB_INDEX = b"R03"
_WHITE_POINT = (318,)
_PRIMARIES = (319,)
_GAMMA = (ifd.EXIF, 42240)
_COLOUR_PATHS = (_COLOUR_SPACE, _INTEROP_INDEX, _WHITE_POINT, _PRIMARIES, _GAMMA)

_MOST_LISTED_GROUPS = 12


class _Group(NamedTuple):
    """What a field counts as, and the name by which the user is told of its loss."""

    name: str
    is_usual: bool = False
    is_private: bool = False


def with_kept_metadata(picture: Picture, keep: Keep) -> Picture:
    """Return the picture with that much of its metadata, or less if that is past a file's limits.

    It raises `LimitError` if its calibration alone is past them.
    """
    if keep == Keep.ALL:
        kept = picture
    elif keep == Keep.DEFAULT:
        kept = picture.each_page(_with_usual_metadata)
    else:
        kept = picture.each_page(lambda page: _without_metadata(page, picture))
    if _is_within_limits(kept):
        return kept
    if keep == Keep.NONE:
        raise LimitError(
            f"its calibration is over the limit of {MAX_METADATA_BYTES:,} bytes; "
            "--lossless and --max-error have none"
        )
    return with_kept_metadata(picture, Keep.DEFAULT if keep == Keep.ALL else Keep.NONE)


def shareable(picture: Picture) -> Picture:
    """Return the picture with only the usual metadata. The rest is among its losses."""
    kept = picture.each_page(_with_usual_metadata)
    return kept.losing(*metadata_lost(picture, kept))


def has_position(picture: Picture) -> bool:
    """Return whether the EXIF, the XMP or a text of any page has a latitude or a longitude."""
    for metadata in {page.metadata for page in (picture, *picture.pages)}:
        if any(path in _GPS_COORDINATES for path, _ in exif.entries(exif.parse(metadata.exif))):
            return True
        # A packet that cannot be parsed is one property of no namespace, and is searched whole.
        names = [
            item.names if item.namespace else item.value for item in xmp.properties(metadata.xmp)
        ]
        names += [key for key, _ in metadata.text]
        if any(map(_COORDINATE.search, names)):
            return True
    return False


def metadata_lost(original: Picture, result: Picture) -> list[Loss]:
    """Return what the pages of `result` lack: at most one loss that is private, and one other."""
    groups = set[_Group]()
    page_pairs = zip((original, *original.pages), (result, *result.pages), strict=False)
    for page, result_page in page_pairs:
        groups |= _groups_lost(page, result_page)
    private_names = sorted({group.name for group in groups if group.is_private})
    other_names = sorted({group.name for group in groups if not group.is_private})
    losses = []
    for kind, words, names in (
        (LossKind.PRIVATE, "private metadata", private_names),
        (LossKind.METADATA, "metadata", other_names),
    ):
        if names:
            text = f"{words} is left out ({listing(names, _MOST_LISTED_GROUPS)})"
            losses.append(Loss(kind, text, is_routine=True))
    return losses


def _groups_lost(page: Picture, result: Picture) -> set[_Group]:
    """Return the groups of the fields that a page has and `result` lacks."""
    is_unchanged = (
        page.metadata == result.metadata
        and page.calibration == result.calibration
        and page.resolution == result.resolution
    )
    if is_unchanged:
        return set()
    kept = {field for field, _ in _grouped_fields(result)}
    return {group for field, group in _grouped_fields(page) if field not in kept}


def _is_within_limits(picture: Picture) -> bool:
    """Return whether a compressed file may hold this much metadata. Like pages count once."""
    pages = (picture, *picture.pages)
    distinct = {page.metadata for page in pages}
    distinct |= {Metadata(tags=page.calibration) for page in pages}
    field_count = sum(len(metadata.text) + len(metadata.tags) + 1 for metadata in distinct)
    if field_count > MAX_TEXTS:
        return False
    return sum(metadata.size for metadata in distinct) <= MAX_METADATA_BYTES


def _with_usual_metadata(page: Picture) -> Picture:
    """Return a page with only its usual fields, and with no private word in its calibration."""
    tags = annotations.filtered(page.calibration, lambda note: not _private_topic(note.name))
    metadata = page.metadata
    usual = Metadata(
        exif=_usual_exif(metadata.exif),
        xmp=xmp.filtered(metadata.xmp, lambda item: _xmp_group(item).is_usual),
        text=tuple((key, text) for key, text in metadata.text if _text_group(key).is_usual),
        iptc=iptc.pack(item for item in iptc.datasets(metadata.iptc) if _iptc_group(item).is_usual),
        tags=tuple(tag for tag in metadata.tags if _tag_group(tag).is_usual),
    )
    return replace(page, calibration=tags, metadata=usual)


def _usual_exif(block: bytes) -> bytes:
    """Return a block of EXIF with only its usual entries."""
    style = exif.style_of(block)
    if not style:
        return b""
    directory = exif.filtered(exif.parse(block), lambda path: _exif_group(path).is_usual)
    usual_block, _ = exif.build(directory, style.order)
    return usual_block


def _without_metadata(page: Picture, picture: Picture) -> Picture:
    """Return a page of `picture` with only what is needed to show it and to measure in it."""
    resolution = page.resolution
    is_needed = resolution and (resolution.is_scale or picture.is_measurement)
    return replace(
        page,
        calibration=annotations.bare(page.calibration),
        metadata=Metadata(exif=_adobe_rgb_exif(page)),
        resolution=resolution if is_needed else None,
    )


def _adobe_rgb_exif(page: Picture) -> bytes:
    """Return a block of only the EXIF that says that a page is Adobe RGB, if no colour tag does."""
    if page.profile or page.srgb:
        return b""
    directory = exif.parse(page.metadata.exif)
    index = dict(exif.entries(directory)).get(_INTEROP_INDEX)
    has_adobe_index = index is not None and index.text == _ADOBE_RGB_INDEX
    if not has_adobe_index and exif.number(directory, *_COLOUR_SPACE) != _ADOBE_RGB_SPACE:
        return b""
    block, _ = exif.build(exif.filtered(directory, lambda path: path in _COLOUR_PATHS), "<")
    return block


def _grouped_fields(page: Picture) -> Iterator[tuple[object, _Group]]:
    """Yield each of a page's fields, as a hashable value, with its group."""
    metadata = page.metadata
    for path, entry in exif.entries(exif.parse(metadata.exif)):
        yield (path, entry), _exif_group(path)
    for item in xmp.properties(metadata.xmp):
        yield item, _xmp_group(item)
    for key, text in metadata.text:
        yield (key, text), _text_group(key)
    for dataset in iptc.datasets(metadata.iptc):
        yield dataset, _iptc_group(dataset)
    for tag in metadata.tags:
        yield tag, _tag_group(tag)
    for note in annotations.annotations(page.calibration):
        yield note, _group("annotations", _private_topic(note.name), is_usual=True)
    if page.resolution:
        yield page.resolution.as_float32(), _Group("resolution", is_usual=True)


def _group(kind: str, private_topic: str | None, is_usual: bool) -> _Group:
    """Return the group of a field of this kind, such as "EXIF". A private field is never usual."""
    if private_topic:
        return _Group(private_topic, is_private=True)
    return _Group(kind, is_usual=True) if is_usual else _Group(f"other {kind}")


def _private_topic(name: str) -> str | None:
    """Return the private topic that a field's name tells of, if any."""
    for topic, words in _PRIVATE_WORDS.items():
        if words.search(name):
            return topic
    return None


def _exif_group(path: exif.Path) -> _Group:
    """Return the group of the EXIF entry at this path."""
    *directories, code = path
    topic = _PLACE if ifd.GPS in directories else _PRIVATE_EXIF.get(code)
    is_usual = (
        code in _USUAL_TIFF_CODES
        or any(code in codes for codes in _USUAL_EXIF_RANGES)
        or ifd.INTEROP in directories
    )
    return _group("EXIF", topic, is_usual)


def _xmp_group(item: xmp.Property) -> _Group:
    """Return the group of an XMP property."""
    # Photoshop's list of every document that was pasted into this one can take megabytes.
    is_usual = _USUAL_XMP_NAMESPACES.match(item.namespace) and "DocumentAncestors" not in item.names
    return _group("XMP", _private_topic(item.names), bool(is_usual))


def _text_group(key: str) -> _Group:
    """Return the group of a text with this key. The key may name the IPTC dataset it came from."""
    keyword = key.partition("\0")[0]
    dataset = re.fullmatch(r"IPTC 2:(\d{1,3})", keyword)
    topic = _PRIVATE_IPTC.get(int(dataset[1])) if dataset else _private_topic(keyword)
    return _group("text", topic, bool(_USUAL_TEXT_KEYS.fullmatch(keyword)))


def _iptc_group(dataset: iptc.Dataset) -> _Group:
    """Return the group of an IPTC dataset."""
    topic = _PRIVATE_IPTC.get(dataset.number) if dataset.record == iptc.APPLICATION_RECORD else None
    is_known_record = dataset.record in (iptc.ENVELOPE_RECORD, iptc.APPLICATION_RECORD)
    return _group("IPTC", topic, is_known_record and dataset.number < iptc.FIRST_BINARY_NUMBER)


def _tag_group(tag: Tag) -> _Group:
    """Return the group of a tag that is carried unread."""
    is_usual = tag.home == Home.PNG and tag.code in _USUAL_CHUNKS
    return _group(_TAG_NAMES[tag.home], None, is_usual)
