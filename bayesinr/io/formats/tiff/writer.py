"""Writing a TIFF. tifffile cannot write EXIF's directories, or leave a maker note where it lay."""

import json
import zlib
from dataclasses import replace

import numpy as np

from bayesinr.image import calibration, exif, ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.masks import has_mask, valid_samples
from bayesinr.image.picture import Picture
from bayesinr.io.bits import pack_rows
from bayesinr.io.formats.tiff.codes import IPTC, PROFILE, XMP
from bayesinr.io.formats.tiff.pages import ALPHA, BLACK_IS_ZERO, IS_MASK, RGB
from bayesinr.losses import Loss, LossKind

_STRIP_BYTES = 2**18
_DEFLATE = 8
_SUBFILE_TYPE = 254
_TRANSPARENCY_MASK = 4  # A photometric interpretation.
_TEXT_TAGS = {"Description": 270, "Author": 315, "Copyright": 33432, "Software": 305, "Title": 269}
_TEXT_TAGS |= {"Comment": 270}


def _short(*numbers: int) -> Entry:
    return Entry.of(ifd.SHORT, *numbers)


def _style(first: Picture, size: int) -> Style:
    """ImageJ's block and a maker note are each written in the byte order of their file."""
    block = calibration.as_entries(first.calibration).get(calibration.IMAGEJ)
    own = exif.style_of(first.metadata.exif) or Style()
    order = own.order if block is None else ">" if block.data.startswith(b"IJIJ") else "<"
    return Style(order, is_big=size > 2**32 - 2**28)


def _metadata(page: Picture) -> tuple[Directory, list[Loss]]:
    own, meaning = page.metadata, calibration.as_entries(page.calibration)
    directory = exif.filtered(exif.parse(own.exif), lambda path: path[0] in exif.DESCRIPTIVE)
    if page.form and not page.form.is_tiff:  # As tifffile notes an array's shape.
        order = page.form.order
        fields = {"shape": [page.form.shape[n] for n in order]}
        axes = {"axes": "".join(page.form.axes[n] for n in order).upper()} if page.form.axes else {}
        meaning[calibration.DESCRIPTION] = Entry.of_text(json.dumps(fields | axes).encode())
    is_lost = calibration.DESCRIPTION in directory and calibration.DESCRIPTION in meaning
    for key, text in own.text:
        code, entry = _TEXT_TAGS.get(key), Entry.of_text(text.encode(errors="replace"))
        is_lost |= code is None or code in meaning or directory.setdefault(code, entry) != entry
    blocks = {XMP: (ifd.BYTE, own.xmp), IPTC: (ifd.UNDEFINED, own.iptc)}
    blocks[PROFILE] = ifd.UNDEFINED, page.profile
    directory |= {code: Entry(*block) for code, block in blocks.items() if block[1]}
    across, down, per_inch = page.resolution or (1, 1, False)
    if 282 not in meaning:
        directory |= {282: ifd.rational(across), 283: ifd.rational(down), 296: _short(1 + per_inch)}
    losses = [Loss(LossKind.METADATA, "TIFF cannot hold all of the text")] * is_lost
    return calibration.as_entries(own.tags) | directory | meaning, losses


def _strip(rows: np.ndarray, bits: int, order: str) -> bytes:
    if bits != 8 * rows.itemsize:
        return zlib.compress(
            pack_rows(rows.reshape(len(rows), -1).clip(max=2**bits - 1), bits).data
        )
    steps = rows.view(f"u{rows.itemsize}")
    if rows.dtype.kind != "f":
        steps = np.diff(steps, axis=1, prepend=steps.dtype.type(0))
    return zlib.compress(np.ascontiguousarray(steps, f"{order}u{rows.itemsize}").data)


def _append_samples(
    file: bytearray, page: Picture, samples: np.ndarray, style: Style, tags: Directory
) -> Directory:
    """Gives the tags that say how they are stored."""
    height, width, count = (samples := np.atleast_3d(samples)).shape
    depth = 8 * samples.itemsize
    bits = exif.number(tags, calibration.BITS) or depth
    bits = bits if depth - 8 < bits <= depth else depth
    is_planar = exif.number(tags, calibration.PLANAR) == 2
    rows, offsets, lengths = min(max(_STRIP_BYTES // samples[0].nbytes, 1), height), [], []
    for plane in np.split(samples, count if is_planar else 1, 2):
        for top in range(0, height, rows):
            strip = _strip(plane[top : top + rows], bits, style.order)
            offsets.append(len(file))
            lengths.append(len(strip))
            file += strip + bytes(len(strip) % 2)
    extras = [ALPHA] * (page.alpha is not None) + [0] * len(page.bands)
    kind, word = (
        RGB if page.pixels.shape[2] == 3 else BLACK_IS_ZERO,
        ifd.LONG8 if style.is_big else ifd.LONG,
    )
    storage: Directory = {
        256: Entry.of(ifd.LONG, width),
        257: Entry.of(ifd.LONG, height),
        calibration.BITS: _short(*[bits] * count),
        259: _short(_DEFLATE),
        calibration.PHOTOMETRIC: tags.get(calibration.PHOTOMETRIC, _short(kind)),
        273: Entry.of(word, *offsets),
        277: _short(count),
        278: Entry.of(ifd.LONG, rows),
        279: Entry.of(word, *lengths),
        calibration.PLANAR: _short(1 + is_planar),
        317: _short(2 if bits == depth and samples.dtype.kind != "f" else 1),
    }
    if samples.dtype.kind != "u":
        storage[339] = _short(*["uif".index(samples.dtype.kind) + 1] * count)
    return storage | ({338: _short(*extras)} if extras else {})


def _append_mask(file: bytearray, page: Picture, style: Style) -> Directory:
    """Append a page's mask as GDAL's internal one, and return the tags of the mask's own page."""
    valid = valid_samples(page)
    if (valid == valid[..., :1]).all():
        valid = valid[..., :1]
    first, *others = (Picture(pixels=x.view(np.uint8)) for x in np.dsplit(valid, valid.shape[2]))
    tags: Directory = {
        calibration.BITS: _short(1),
        calibration.PHOTOMETRIC: _short(_TRANSPARENCY_MASK),
        calibration.PLANAR: _short(2 if others else 1),
    }
    bits = replace(first, bands=tuple(others))
    storage = _append_samples(file, bits, valid.view(np.uint8), style, tags)
    return storage | {_SUBFILE_TYPE: Entry.of(ifd.LONG, IS_MASK)}


def _append_directory(file: bytearray, tags: Directory, link: int, style: Style) -> int:
    """Append a page's directory and point `link` at it. Return the place of its own link."""
    start = len(file)
    style.word.pack_into(file, link, start)
    file += ifd.write_directory(tags, start, style)
    return ifd.link_of(file, start, style)


def write(pages: list[tuple[Picture, np.ndarray]]) -> tuple[bytes, list[Loss]]:
    """Each page comes with its samples: the colours, any alpha, and then the bands."""
    first = pages[0][0]
    style, losses = _style(first, sum(x.nbytes for _, x in pages)), list[Loss]()
    file, link = bytearray(style.header(0)), style.word.size
    for page, samples in pages:
        tags, lost = _metadata(page)
        note = exif.note_of(tags)
        if note and page is first and exif.style_of(page.metadata.exif) == style:
            # EXIF starts as a TIFF does. So with the block first, the note's offsets still hold.
            file += page.metadata.exif[len(file) :] + bytes(len(page.metadata.exif) % 2)
            tags = exif.with_note_pinned(tags, note)
        elif note:
            tags, lost = exif.without_note(tags), [*lost, exif.NOTE_LOST]
        tags |= _append_samples(file, page, samples, style, tags)
        link = _append_directory(file, tags, link, style)
        if has_mask(replace(page, pages=())):
            link = _append_directory(file, _append_mask(file, page, style), link, style)
        losses += lost
    return bytes(file), losses
