"""Sorting a TIFF page's tags by what becomes of them.

Tags of *storage* are dropped, since a writer makes its own. Tags of *display* say how stored
values are shown. *Calibration* gives the samples their meaning, such as a scale or a place on a
map. Descriptive tags become EXIF. Any other tag is carried unread, unless it may be an offset.
"""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from bayesinr.image import calibration, exif, ifd
from bayesinr.image.ifd import Directory, Entry, Style
from bayesinr.image.picture import Resolution
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.page_kinds import TiffPage
from bayesinr.io.formats.tiff.vendors import VENDOR_OF_TAG, is_from_instrument, pixel_size_of
from bayesinr.losses import Loss, LossKind, unread
from bayesinr.runtime.blobs import Blob

# The tags of storage, but for those that locate the samples.
STORAGE = {
    *(codes.NEW_SUBFILE_TYPE, codes.SUBFILE_TYPE, codes.PAGE_NUMBER, codes.SUB_PAGES),
    *(codes.WIDTH, codes.HEIGHT, codes.IMAGE_DEPTH, codes.ORIENTATION),
    *(codes.ROWS_PER_STRIP, codes.TILE_WIDTH, codes.TILE_HEIGHT, codes.TILE_DEPTH),
    *(codes.BITS_PER_SAMPLE, codes.SAMPLE_FORMAT, codes.SAMPLES_PER_PIXEL, codes.EXTRA_SAMPLES),
    *(codes.PLANAR_CONFIGURATION, codes.FILL_ORDER, codes.THRESHOLDING),
    *(codes.PHOTOMETRIC, codes.COLOUR_MAP, codes.INK_SET, *codes.YCBCR_TAGS),
    *(codes.COMPRESSION, codes.PREDICTOR, codes.LERC_PARAMETERS),
    *(codes.T4_OPTIONS, codes.T6_OPTIONS, *codes.FAX_QUALITY_TAGS),
    *(codes.JPEG_TABLES, *codes.OLD_JPEG_TAGS),
}
_LOCATORS = (
    *(codes.STRIP_OFFSETS, codes.STRIP_LENGTHS, codes.TILE_OFFSETS, codes.TILE_LENGTHS),
    *(codes.FREE_OFFSETS, codes.FREE_LENGTHS),
)
_INFO_KEYS = {codes.XMP: "xmp", codes.IPTC: "iptc", codes.PROFILE: "icc_profile"}
_DIRECTORY_OFFSET = 13  # The two types that hold the offset of a directory.
_LONG_DIRECTORY_OFFSET = 18
# An unknown tag of one of these types may point anywhere.
_OFFSET_TYPES = (ifd.LONG, ifd.LONG8, _DIRECTORY_OFFSET, _LONG_DIRECTORY_OFFSET)
_UNITS_AN_INCH = {codes.INCH: 1, codes.CENTIMETRE: 2.54}
_MICRONS_A_CENTIMETRE = 1e4


@dataclass
class PageTags:
    """The tags of one page, sorted."""

    info: dict[str, Any] = field(default_factory=dict)  # Metadata, under Pillow's keys.
    calibration: Directory = field(default_factory=dict)
    others: Directory = field(default_factory=dict)  # Those that are carried unread.
    display: dict[int, Entry] = field(default_factory=dict)
    losses: list[Loss] = field(default_factory=list)
    is_scientific: bool = False  # Whether its tags speak of the stored values.
    is_imagej: bool = False

    @property
    def calibration_entries(self) -> dict[int, Entry]:
        """Return the calibration as it will read once a picture has carried it."""
        return calibration.as_entries(calibration.as_tags(self.calibration))

    @property
    def no_data(self) -> list[float]:
        """Return the values that mark a missing sample: none, one for all bands, or one each."""
        return calibration.no_data_values(self.calibration_entries)


def tags_of(
    data: Blob, style: Style, page: TiffPage, is_stack: bool, is_measured: bool
) -> PageTags:
    """Return a page's tags, sorted. The two flags are of the file as a whole."""
    tags = PageTags()
    # Each step below removes what it takes from this directory.
    directory = ifd.read_directory(data, page.offset, style, _LOCATORS)
    _take_description(tags, directory, is_stack)
    for code in calibration.SCIENTIFIC:
        if code in directory:
            tags.calibration[code] = directory.pop(code)
            tags.is_scientific = True
    if is_from_instrument(page.parent):
        tags.is_scientific = True
    _take_resolution(tags, directory, page, is_measured)
    is_in_planes = page.planarconfig == codes.IN_PLANES and page.samplesperpixel > 1
    if is_in_planes and (tags.calibration or is_stack):
        tags.calibration[codes.PLANAR_CONFIGURATION] = Entry.of(ifd.SHORT, codes.IN_PLANES)
    if directory.get(codes.SOFTWARE) == Entry.of_text(b"tifffile.py"):
        del directory[codes.SOFTWARE]  # It names the writer, and says nothing of the picture.
    descriptive = {code: directory.pop(code) for code in exif.DESCRIPTIVE & directory.keys()}
    tags.info["exif"], tags.losses = exif.build(descriptive, style.order)
    _take_the_rest(tags, directory, style)
    return tags


def _take_description(tags: PageTags, directory: Directory, is_stack: bool) -> None:
    """Take the description if a program wrote it. One in plain words is left to become EXIF."""
    entry = directory.get(codes.DESCRIPTION)
    text = entry.text if isinstance(entry, Entry) else b""
    tags.is_imagej = calibration.is_imagej(text)
    shape_note = calibration.shaped(text)  # tifffile's.
    if tags.is_imagej or calibration.is_ome(text):
        tags.calibration[codes.DESCRIPTION] = Entry.of_text(text)
        tags.is_scientific = True
    elif shape_note:
        shape_note.pop("truncated", None)  # Every page is written with a directory of its own.
        if is_stack or len(shape_note) > 1:
            tags.calibration[codes.DESCRIPTION] = Entry.of_text(json.dumps(shape_note).encode())
    elif text.startswith(b"Aperio"):  # It gives the picture's size, so it must not outlive that.
        tags.others[codes.DESCRIPTION] = Entry.of_text(text)
    else:
        return
    del directory[codes.DESCRIPTION]


def _take_resolution(
    tags: PageTags, directory: Directory, page: TiffPage, is_measured: bool
) -> None:
    """Take the resolution, or a vendor's pixel size. Where it is a scale, it is calibration too."""
    entries = {}
    for code in calibration.RESOLUTION:
        entry = directory.pop(code, None)
        if isinstance(entry, Entry):
            entries[code] = entry
    entries = _vendor_resolution(page) or entries
    with suppress(KeyError, IndexError, ValueError, ZeroDivisionError):  # They are damaged.
        unit_entry = entries.get(codes.RESOLUTION_UNIT)
        units_an_inch = _UNITS_AN_INCH.get(unit_entry.numbers[0] if unit_entry else codes.INCH)
        across = _value_of(entries[codes.X_RESOLUTION]) * (units_an_inch or 1)
        down = _value_of(entries[codes.Y_RESOLUTION]) * (units_an_inch or 1)
        if units_an_inch:
            tags.info["dpi"] = [across, down]
            is_scale = is_measured or tags.is_scientific or Resolution(across, down, True).is_scale
        else:
            tags.info["aspect"] = [across, down]
            is_scale = (across, down) != (1, 1)
        if is_scale:
            tags.calibration |= entries  # Exactly, and in the unit that a description may rely on.


def _vendor_resolution(page: TiffPage) -> dict[int, Entry]:
    """Return the tags of resolution for a vendor's pixel size, if that is of this page's pixels."""
    tiff = page.parent
    if not is_from_instrument(tiff) or page.shape != tiff.pages.first.shape:
        return {}
    size = pixel_size_of(tiff)
    if not size or not min(size) > 0:
        return {}
    width, height = size
    return {
        codes.X_RESOLUTION: ifd.rational(_MICRONS_A_CENTIMETRE / width),
        codes.Y_RESOLUTION: ifd.rational(_MICRONS_A_CENTIMETRE / height),
        codes.RESOLUTION_UNIT: Entry.of(ifd.SHORT, codes.CENTIMETRE),
    }


def _value_of(rational: Entry) -> float:
    """Return the value of an entry that is one fraction. Raises `ValueError` for any other."""
    numerator, denominator = rational.numbers
    return numerator / denominator


def _take_the_rest(tags: PageTags, directory: Directory, style: Style) -> None:
    """Sort the tags that are left: blocks of metadata, display, and those that are not known."""
    unknown = []
    for code, entry in directory.items():
        assert isinstance(entry, Entry)
        if code in _INFO_KEYS:
            tags.info[_INFO_KEYS[code]] = ifd.reordered(entry.data, entry.type, style.order)
        elif code in calibration.DISPLAY:
            tags.display[code] = entry
        elif code in VENDOR_OF_TAG:
            text = f"its {VENDOR_OF_TAG[code]} tags are not kept, but for any pixel size"
            tags.losses.append(Loss(LossKind.CALIBRATION, text))
        elif code == codes.PHOTOSHOP_LAYERS:
            tags.losses.append(Loss(LossKind.LAYERS, "its layers are flattened"))
        elif code in STORAGE:
            continue
        elif entry.type in _OFFSET_TYPES:
            unknown.append(code)
        else:
            tags.others[code] = entry
    tags.losses += unread("TIFF tags", unknown)
