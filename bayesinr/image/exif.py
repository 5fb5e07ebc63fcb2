"""Reading, building and editing a camera's EXIF.

An EXIF *block* is laid out as a small TIFF: a header, a first directory that points to inner ones,
and a second directory for a thumbnail. A *maker note* is one entry in a camera maker's own format.
Most hold offsets into the whole block, so they must not move, and a block is edited in place.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from bayesinr.image import ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.losses import Loss, LossKind

PREFIX = b"Exif\0\0"  # It comes before the block in a JPEG segment.
ORIENTATION = 274
MAKER_NOTE = 37500
NOTE_LOST = Loss(LossKind.PRIVATE, "its maker note is dropped: moving it would garble it")
# The tags of the first directory that describe the picture, and not how it is stored.
DESCRIPTIVE = {
    269,  # DocumentName
    270,  # ImageDescription
    271,  # Make
    272,  # Model
    285,  # PageName
    301,  # TransferFunction
    305,  # Software
    306,  # DateTime
    315,  # Artist
    316,  # HostComputer
    318,  # WhitePoint
    319,  # PrimaryChromaticities
    18246,  # Rating
    18249,  # RatingPercent
    33432,  # Copyright
    ifd.EXIF,
    ifd.GPS,
    *range(40091, 40096),  # Windows' title, comment, author, keywords and subject.
}

# Each of these pairs of tags is for across and for down.
_SIZE = (40962, 40963)
_PRINT_RESOLUTION = (282, 283)
_FOCAL_PLANE_RESOLUTION = (41486, 41487)
# Each of these pairs of tags is for a thumbnail's start and its length.
_JPEG_THUMBNAIL = (513, 514)
_STRIP_THUMBNAIL = (273, 279)

_HEADER_BYTES = 8
_SHORTEST_BLOCK = 10  # A header, and the count of a directory's entries.
_WHOLE_NUMBER_TYPES = (ifd.SHORT, ifd.LONG)
_LAST_UNTRANSPOSED = 4  # In the orientations after this one, the rows are stored as columns.
_LAST_ORIENTATION = 8

_NOTE_PATH = (ifd.EXIF, MAKER_NOTE)
# A note that starts with one of these counts its offsets from itself, so it may lie anywhere.
_MOVABLE = (b"Nikon\0\2", b"FUJIFILM", b"OLYMPUS\0", b"OM SYSTEM", b"Apple iOS", b"PENTAX \0")
_LONGEST_PLAIN_NOTE = 8  # A note of no more bytes has no room for an offset.
_FURTHEST_NOTE = 2**20  # Up to this offset, a note from a TIFF is padded to where it lay.

Path = tuple[int, ...]  # A tag's code, after the codes of the inner directories that it is in.


def style_of(exif: bytes) -> Style | None:
    """Return a block's byte order as a `Style`, or `None` if it does not start as EXIF must."""
    style = Style.of(exif)
    return style if style and not style.is_big and len(exif) >= _SHORTEST_BLOCK else None


def parse(exif: bytes) -> Directory:
    """Return a block's first directory, with its inner ones. It is empty if the block is none."""
    style = style_of(exif)
    if not style:
        return {}
    return ifd.read_directory(exif, ifd.first_directory(exif, style), style)


def entries(directory: Directory, within: Path = ()) -> Iterator[tuple[Path, Entry]]:
    """Yield each entry at any depth with its path. `within` is the directory's own path."""
    for code, entry in directory.items():
        if isinstance(entry, dict):
            yield from entries(entry, (*within, code))
        else:
            yield (*within, code), entry


def filtered(directory: Directory, is_kept: Callable[[Path], bool], within: Path = ()) -> Directory:
    """Return the entries whose paths `is_kept` accepts, without any emptied inner directory."""
    kept = Directory()
    for code, entry in directory.items():
        path = (*within, code)
        if isinstance(entry, dict):
            inner = filtered(entry, is_kept, path)
            if inner:
                kept[code] = inner
        elif is_kept(path):
            kept[code] = entry
    return kept


def number(directory: Directory, *path: int) -> int | None:
    """Return the first number of the entry at this path, if it has one and that is whole."""
    entry = dict(entries(directory)).get(path)
    if entry and entry.data and entry.type in _WHOLE_NUMBER_TYPES:
        return entry.numbers[0]
    return None


def orientation(exif: bytes) -> int:
    """Return a block's orientation, from 1 to 8. It is 1, upright, if the block has no such."""
    turn = number(parse(exif), ORIENTATION)
    return turn if turn and turn <= _LAST_ORIENTATION else 1


def note_of(directory: Directory) -> Entry | None:
    """Return the maker note if it must keep its offset, and otherwise `None`."""
    note = dict(entries(directory)).get(_NOTE_PATH)
    if note and len(note.data) > _LONGEST_PLAIN_NOTE and not note.data.startswith(_MOVABLE):
        return note
    return None


def with_note_pinned(directory: Directory, note: Entry) -> Directory:
    """Return the directory with a maker note that a writer only points to, at its old offset."""
    inner = directory[ifd.EXIF]
    assert isinstance(inner, dict)
    return directory | {ifd.EXIF: inner | {MAKER_NOTE: replace(note, is_pinned=True)}}


def without_note(directory: Directory) -> Directory:
    """Return the directory without its maker note."""
    return filtered(directory, lambda path: path != _NOTE_PATH)


def build(directory: Directory, order: str) -> tuple[bytes, list[Loss]]:
    """Return a directory as a block in the byte order "<" or ">", and what was lost of it.

    A maker note keeps its offset, or else it is lost. With no entries, the block has no bytes.
    """
    losses = []
    note_area = b""  # It lies between the header and the directory.
    note = note_of(directory)
    if note and _HEADER_BYTES <= note.offset <= _FURTHEST_NOTE:
        note_area = bytes(note.offset - _HEADER_BYTES) + ifd.reordered(note.data, note.type, order)
        note_area += bytes(len(note_area) % 2)
        directory = with_note_pinned(directory, note)
    elif note:
        directory = without_note(directory)
        losses.append(NOTE_LOST)
    if not directory:
        return b"", losses
    style = Style(order)
    offset = _HEADER_BYTES + len(note_area)
    return style.header(offset) + note_area + ifd.write_directory(directory, offset, style), losses


def upright(exif: bytes, is_transposed: bool) -> bytes:
    """Return the block for a picture that has been turned upright.

    `is_transposed` says whether its rows became columns. The thumbnail was not turned, so it goes.
    """
    style = style_of(exif)
    if not style:
        return b""
    old = _editable_entries(exif)
    changes = _retyped_numbers(old, {ORIENTATION: 1})
    for across, down in (_SIZE, _PRINT_RESOLUTION, _FOCAL_PLANE_RESOLUTION):
        if is_transposed and across in old and down in old:
            changes[across] = old[down]
            changes[down] = old[across]
    return _without_thumbnail(_overwritten(exif, style, old, changes), style)


def as_stored(exif: bytes, turn: int) -> bytes:
    """Return an upright picture's block for samples that are stored in the orientation `turn`."""
    if turn == 1:
        return exif
    directory = parse(upright(exif, is_transposed=turn > _LAST_UNTRANSPOSED))
    directory[ORIENTATION] = Entry.of(ifd.SHORT, turn)
    style = style_of(exif) or Style()
    block, _ = build(directory, style.order)
    return block


def resized(exif: bytes, size: tuple[int, int], scales: tuple[float, float]) -> bytes:
    """Return the block for a picture of the new (width, height) `size`.

    `scales` says by how much its pixels became denser, across and down.
    """
    style = style_of(exif)
    if not style:
        return exif
    old = _editable_entries(exif)
    changes = {}
    for codes in (_PRINT_RESOLUTION, _FOCAL_PLANE_RESOLUTION):
        for code, scale in zip(codes, scales, strict=True):
            if code in old:
                changes[code] = ifd.scaled(old[code], scale)
    changes |= _retyped_numbers(old, dict(zip(_SIZE, size, strict=True)))
    return _overwritten(exif, style, old, changes)


def _editable_entries(exif: bytes) -> dict[int, Entry]:
    """Return the entries of the first directory and of the inner EXIF one, by their codes."""
    return {
        path[-1]: entry for path, entry in entries(parse(exif)) if path[:-1] in ((), (ifd.EXIF,))
    }


def _retyped_numbers(old: dict[int, Entry], numbers: dict[int, int]) -> dict[int, Entry]:
    """Return entries for these whole numbers, by code, each in the type of the one it replaces."""
    return {
        code: Entry.of(old[code].type, value)
        for code, value in numbers.items()
        if code in old and old[code].type in _WHOLE_NUMBER_TYPES
    }


def _overwritten(
    exif: bytes, style: Style, old: dict[int, Entry], changes: dict[int, Entry]
) -> bytes:
    """Return the block with each change written over its old entry, if it fits there exactly."""
    block = bytearray(exif)
    for code, new in changes.items():
        if new.type == old[code].type and len(new.data) == len(old[code].data):
            start = old[code].offset
            block[start : start + len(new.data)] = ifd.reordered(new.data, new.type, style.order)
    return bytes(block)


def _without_thumbnail(exif: bytes, style: Style) -> bytes:
    """Return the block with its second directory unlinked, and its thumbnail cut off or zeroed."""
    block = bytearray(exif)
    with suppress(struct.error):
        link = ifd.link_of(exif, ifd.first_directory(exif, style), style)
        (second_offset,) = style.word.unpack_from(exif, link)
        second = ifd.read_directory(exif, second_offset, style)
        style.word.pack_into(block, link, 0)
        for start_code, length_code in (_JPEG_THUMBNAIL, _STRIP_THUMBNAIL):
            start = number(second, start_code)
            length = number(second, length_code) or 0
            if not start:
                continue
            if start + length + 2 >= len(block):  # At most some padding follows it.
                del block[start:]
            else:
                block[start : start + length] = bytes(length)
    return bytes(block)
