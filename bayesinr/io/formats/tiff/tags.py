"""Sorting a TIFF page's tags: how it is stored, what its samples mean, metadata, and the rest."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bayesinr.errors import LimitError
from bayesinr.image import calibration, exif, ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.picture import Resolution
from bayesinr.io.formats.tiff.codes import IPTC, PROFILE, XMP
from bayesinr.limits import MAX_METADATA_BYTES, MAX_PARTS, check_parts, scaled_limit
from bayesinr.losses import Loss, LossKind, unread
from bayesinr.runtime.blobs import Blob

_LOCATORS = (273, 279, 324, 325, 288, 289)
STORAGE = {254, 255, 256, 257, 258, 259, 262, 263, 266, 274, 277, 278, 284, 292, 293, 297, 317}
STORAGE |= {320, 322, 323, 326, 327, 328, 330, 332, 338, 339, 347, 32997, 32998, 50674}
STORAGE |= {*range(512, 522), *range(529, 533)}
_VENDORS = {33628: "MetaMorph", 33629: "MetaMorph", 33630: "MetaMorph", 33631: "MetaMorph"}
_VENDORS |= {34412: "Zeiss LSM"}
_LAYERS = 37724
_OFFSET_TYPES = (ifd.LONG, 13, ifd.LONG8, 18)  # An unknown tag of these may point anywhere.
_CENTIMETRE = 3
_MICRONS_IN = {"um": 1, "µm": 1, "micron": 1, "microns": 1, "nm": 1e-3, "mm": 1e3}


def check_directories(data: Blob, style: Style, max_pixels: int) -> bool:
    """Whether the chain of pages is whole. tifffile would read all tags before any limit."""
    offset, seen = ifd.first_directory(data, style), set[int]()
    room = len(data) + scaled_limit(MAX_METADATA_BYTES, max_pixels)
    while offset and offset not in seen:
        if offset + style.length.size > len(data):
            return False
        seen.add(offset)
        check_parts(len(seen), 0, 0)
        fields = ifd.fields(data, offset, style)
        room -= sum(style.entry.size + x.size * (x.offset + x.size <= len(data)) for x in fields)
        if room < 0:
            raise LimitError(f"its pages' tags are over the limit of {MAX_METADATA_BYTES:,} bytes")
        link = ifd.link_of(data, offset, style)
        offset = ifd.number_at(data, link, style.word) if link + style.word.size <= len(data) else 0
    return True


def directory_spans(data: Blob, style: Style, offsets: list[int]) -> Iterator[tuple[int, int]]:
    """The start and the end of these directories, those inside them, and all their values."""
    waiting, seen = offsets.copy(), set[int]()
    yield 0, len(style.header(0))
    while waiting and len(seen) < 4 * MAX_PARTS:
        if (offset := waiting.pop()) in seen or not 0 < offset <= len(data) - style.length.size:
            continue
        seen.add(offset)
        yield offset, ifd.link_of(data, offset, style) + style.word.size
        for found in ifd.fields(data, offset, style):
            if found.size > style.word.size and found.offset + found.size <= len(data):
                yield found.offset, found.offset + found.size
            elif found.code in (ifd.EXIF, ifd.GPS, ifd.INTEROP):
                entry = ifd.entry_of(data, found, style)
                waiting += map(int, entry.numbers[:1]) if entry else ()


@dataclass
class PageTags:
    info: dict[str, Any] = field(default_factory=dict)  # With Pillow's keys.
    calibration: Directory = field(default_factory=dict)
    others: Directory = field(default_factory=dict)
    display: dict[int, Entry] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    is_scientific: bool = False
    is_imagej: bool = False

    @property
    def no_data(self) -> list[float]:
        return calibration.no_data_values(
            calibration.as_entries(calibration.as_tags(self.calibration))
        )


def _take_description(tags: PageTags, directory: Directory, is_stack: bool) -> None:
    entry = directory.get(calibration.DESCRIPTION)
    text = entry.text if isinstance(entry, Entry) else b""
    tags.is_imagej = calibration.is_imagej(text)
    if tags.is_imagej or calibration.is_ome(text):
        tags.calibration[calibration.DESCRIPTION] = Entry.of_text(text)
        tags.is_scientific = True
    elif fields := calibration.shaped(text):
        fields.pop("truncated", None)  # Every page is written with a directory of its own.
        if is_stack or len(fields) > 1:
            tags.calibration[calibration.DESCRIPTION] = Entry.of_text(json.dumps(fields).encode())
    elif text.startswith(b"Aperio"):  # It gives the picture's size, so it must not outlive that.
        tags.others[calibration.DESCRIPTION] = Entry.of_text(text)
    else:
        return
    del directory[calibration.DESCRIPTION]


def _is_aperio(tiff: Any) -> bool:
    """Return whether it is Aperio's, in tiles or in strips. tifffile's `is_svs` asks for tiles."""
    return bool(tiff.pages.first.description.startswith("Aperio"))


def _vendor_pixel_size(tiff: Any) -> tuple[float, ...] | None:
    """In microns."""
    with suppress(Exception):  # A vendor's tags may hold anything.
        if tiff.is_lsm:
            return tuple(1e6 * tiff.lsm_metadata[f"VoxelSize{axis}"] for axis in "XY")
        if _is_aperio(tiff) and (found := re.search(r"MPP = ([\d.]+)", tiff.pages[0].description)):
            return (float(found[1]),) * 2
        if tiff.is_fei:
            return tuple(1e6 * tiff.fei_metadata["Scan"][f"Pixel{x}"] for x in ("Width", "Height"))
        if tiff.is_sem:
            fields = tiff.sem_metadata
            _, size, unit = fields.get("ap_image_pixel_size") or fields["ap_pixel_size"]
            return (size * _MICRONS_IN[unit],) * 2
        fields = tiff.stk_metadata
        unit = _MICRONS_IN[fields["CalibrationUnits"].strip().lower()]
        return tuple(unit * float(fields[f"{axis}Calibration"]) for axis in "XY")
    return None


def _take_resolution(tags: PageTags, directory: Directory, page: Any, is_measured: bool) -> None:
    tiff = page.parent
    is_instruments = tiff.is_lsm or tiff.is_stk or _is_aperio(tiff) or tiff.is_fei or tiff.is_sem
    tags.is_scientific |= is_instruments
    is_full_size = is_instruments and page.shape == tiff.pages.first.shape
    own = {
        x: entry for x in calibration.RESOLUTION if isinstance(entry := directory.pop(x, 0), Entry)
    }
    if is_full_size and (size := _vendor_pixel_size(tiff)) and min(size) > 0:
        own = {282: ifd.rational(1e4 / size[0]), 283: ifd.rational(1e4 / size[1])}
        own[296] = Entry.of(ifd.SHORT, _CENTIMETRE)
    with suppress(KeyError, IndexError, ValueError, ZeroDivisionError):
        unit = {2: 1, _CENTIMETRE: 2.54}.get(own[296].numbers[0] if 296 in own else 2)
        both = [a / b * (unit or 1) for a, b in (own[282].numbers, own[283].numbers)]
        tags.info["dpi" if unit else "aspect"] = both
        is_scale = (
            is_measured
            or tags.is_scientific
            or not unit
            or Resolution(both[0], both[1], True).is_scale
        )
        if is_scale and (unit or both != [1, 1]):
            tags.calibration |= own  # Exactly, and in the unit that a description may rely on.


def tags_of(data: Blob, style: Style, page: Any, is_stack: bool, is_measured: bool) -> PageTags:
    tags, directory = PageTags(), ifd.read_directory(data, page.offset, style, _LOCATORS)
    _take_description(tags, directory, is_stack)
    for code in (code for code in calibration.SCIENTIFIC if code in directory):
        tags.calibration[code], tags.is_scientific = directory.pop(code), True
    _take_resolution(tags, directory, page, is_measured)
    if (tags.calibration or is_stack) and page.planarconfig == 2 and page.samplesperpixel > 1:
        tags.calibration[calibration.PLANAR] = Entry.of(ifd.SHORT, 2)
    if directory.get(305) == Entry.of_text(b"tifffile.py"):  # It names the writer, not the picture.
        del directory[305]
    descriptive = {code: directory.pop(code) for code in exif.DESCRIPTIVE & directory.keys()}
    tags.info["exif"], tags.losses = exif.build(descriptive, style.order)
    unknown = []
    for code, entry in directory.items():
        assert isinstance(entry, Entry)
        if key := {XMP: "xmp", IPTC: "iptc", PROFILE: "icc_profile"}.get(code):
            tags.info[key] = ifd.reordered(entry.data, entry.type, style.order)
        elif code in calibration.DISPLAY:
            tags.display[code] = entry
        elif code in _VENDORS:
            lost = f"its {_VENDORS[code]} tags are not kept, but for any pixel size"
            tags.losses.append(Loss(LossKind.CALIBRATION, lost))
        elif code == _LAYERS:
            tags.losses.append(Loss(LossKind.LAYERS, "its layers are flattened"))
        elif code not in STORAGE and entry.type in _OFFSET_TYPES:
            unknown.append(code)
        elif code not in STORAGE:
            tags.others[code] = entry
    tags.losses += unread("TIFF tags", unknown)
    return tags
