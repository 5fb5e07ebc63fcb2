"""EXIF. A maker note holds offsets into the whole block, so a block with one is edited in place."""

import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from bayesinr.image import ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.losses import Loss, LossKind

PREFIX = b"Exif\0\0"
ORIENTATION, MAKER_NOTE = 274, 37500
NOTE_LOST = Loss(LossKind.PRIVATE, "its maker note is dropped: moving it would garble it")
# Those of the first directory that describe the picture, and not how it is stored.
DESCRIPTIVE = {
    *(269, 270, 271, 272, 285, 301, 305, 306, 315, 316, 318, 319, 18246, 18249, 33432),
    *(ifd.EXIF, ifd.GPS, *range(40091, 40096)),
}
_THUMBNAIL = (513, 514), (273, 279)  # The tags of its start and its length, as JPEG or as a strip.
_SIZE, _RESOLUTIONS = (40962, 40963), ((282, 283), (41486, 41487))
# These makers count a note's offsets from the note itself.
_MOVABLE = (b"Nikon\0\2", b"FUJIFILM", b"OLYMPUS\0", b"OM SYSTEM", b"Apple iOS", b"PENTAX \0")
_FURTHEST_NOTE = 2**20  # Up to here, a note from a TIFF is padded to where it lay.

Path = tuple[int, ...]  # A tag's code, after those of the directories that it is in.


def style_of(exif: bytes) -> Style | None:
    style = Style.of(exif)
    return style if style and not style.is_big and len(exif) >= 10 else None


def parse(exif: bytes) -> Directory:
    style = style_of(exif)
    return ifd.read_directory(exif, ifd.first_directory(exif, style), style) if style else {}


def entries(directory: Directory, within: Path = ()) -> Iterator[tuple[Path, Entry]]:
    for code, entry in directory.items():
        if isinstance(entry, dict):
            yield from entries(entry, (*within, code))
        else:
            yield (*within, code), entry


def filtered(directory: Directory, is_kept: Callable[[Path], bool], within: Path = ()) -> Directory:
    kept = Directory()
    for code, entry in directory.items():
        if isinstance(entry, dict):
            kept |= {code: inner} if (inner := filtered(entry, is_kept, (*within, code))) else {}
        elif is_kept((*within, code)):
            kept[code] = entry
    return kept


def note_of(directory: Directory) -> Entry | None:
    """Its maker note, unless it has none or the note may lie anywhere."""
    note = dict(entries(directory)).get((ifd.EXIF, MAKER_NOTE))
    return note if note and len(note.data) > 8 and not note.data.startswith(_MOVABLE) else None


def with_note_pinned(directory: Directory, note: Entry) -> Directory:
    inner = directory[ifd.EXIF]
    assert isinstance(inner, dict)
    return directory | {ifd.EXIF: inner | {MAKER_NOTE: replace(note, is_pinned=True)}}


def without_note(directory: Directory) -> Directory:
    return filtered(directory, lambda path: path != (ifd.EXIF, MAKER_NOTE))


def build(directory: Directory, order: str) -> tuple[bytes, list[Loss]]:
    """A block in which a maker note keeps its offset, or is lost."""
    start, losses, style = bytearray(8), [], Style(order)
    if (note := note_of(directory)) and len(start) <= note.offset <= _FURTHEST_NOTE:
        start = start.ljust(note.offset, b"\0") + ifd.reordered(note.data, note.type, order)
        start, directory = start + bytes(len(start) % 2), with_note_pinned(directory, note)
    elif note:
        directory, losses = without_note(directory), [NOTE_LOST]
    start[:8] = style.header(len(start))
    block = bytes(start + ifd.write_directory(directory, len(start), style))
    return block if directory else b"", losses


def number(directory: Directory, *path: int) -> int | None:
    entry = dict(entries(directory)).get(path)
    return entry.numbers[0] if entry and entry.data and entry.type in (3, 4) else None


def orientation(exif: bytes) -> int:
    turn = number(parse(exif), ORIENTATION)
    return turn if turn and turn <= 8 else 1


def _edited(exif: bytes, change: Callable[[dict[int, Entry]], dict[int, Entry]]) -> bytes:
    """`change` takes entries of the first two directories, and gives those that change."""
    data, style = bytearray(exif), style_of(exif)
    old = {path[-1]: x for path, x in entries(parse(exif)) if path[:-1] in ((), (ifd.EXIF,))}
    for code, new in change(old).items():
        if style and (new.type, len(new.data)) == (old[code].type, len(old[code].data)):
            start = old[code].offset
            data[start : start + len(new.data)] = ifd.reordered(new.data, new.type, style.order)
    return bytes(data)


def _whole_numbers(old: dict[int, Entry], numbers: dict[int, int]) -> dict[int, Entry]:
    found = {code: old[code].type for code in numbers if code in old}
    return {code: Entry.of(kind, numbers[code]) for code, kind in found.items() if kind in (3, 4)}


def upright(exif: bytes, is_transposed: bool) -> bytes:
    """For a picture that has been turned, and without the thumbnail, which has not."""

    def change(old: dict[int, Entry]) -> dict[int, Entry]:
        pairs = [x for x in (_SIZE, *_RESOLUTIONS) if is_transposed and {*x} <= old.keys()]
        swapped = {a: old[b] for pair in pairs for a, b in (pair, pair[::-1])}
        return swapped | _whole_numbers(old, {ORIENTATION: 1})

    return _without_thumbnail(_edited(exif, change), style) if (style := style_of(exif)) else b""


def as_stored(exif: bytes, turn: int) -> bytes:
    """Return an upright picture's block for samples that are stored in the orientation `turn`."""
    if turn == 1:
        return exif
    directory = parse(upright(exif, is_transposed=turn > 4))
    directory[ORIENTATION] = Entry.of(ifd.SHORT, turn)
    return build(directory, (style_of(exif) or Style()).order)[0]


def resized(exif: bytes, size: tuple[int, int], scales: tuple[float, float]) -> bytes:
    """`size` is the new (width, height), and `scales` its ratios to the old."""

    def change(old: dict[int, Entry]) -> dict[int, Entry]:
        codes = [x for pair in _RESOLUTIONS for x in zip(pair, scales, strict=True)]
        scaled = {code: ifd.scaled(old[code], scale) for code, scale in codes if code in old}
        return scaled | _whole_numbers(old, dict(zip(_SIZE, size, strict=True)))

    return _edited(exif, change)


def _without_thumbnail(exif: bytes, style: Style) -> bytes:
    data = bytearray(exif)
    with suppress(struct.error):
        link = ifd.link_of(exif, ifd.first_directory(exif, style), style)
        second = ifd.read_directory(exif, style.word.unpack_from(exif, link)[0], style)
        style.word.pack_into(data, link, 0)
        for start, length in ((number(second, a), number(second, b) or 0) for a, b in _THUMBNAIL):
            if start and start + length + 2 >= len(data):
                del data[start:]
            elif start:
                data[start : start + length] = bytes(length)
    return bytes(data)
