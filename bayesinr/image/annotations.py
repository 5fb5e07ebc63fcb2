"""The metadata inside calibration: ImageJ's notes, and the words in OME, GDAL and JSON fields.

A calibration tag is kept for its numbers, such as a pixel's size. An *annotation* is anything else
that such a tag says, such as its owner's name. It has to be taken out field by field.
"""

import json
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from typing import NamedTuple
from xml.dom import minidom

from bayesinr.image import calibration, ifd
from bayesinr.image.calibration import DESCRIPTION, GDAL, IMAGEJ, IMAGEJ_LENGTHS
from bayesinr.image.ifd import Entry
from bayesinr.image.picture import Home, Tag
from bayesinr.image.xmp import child_elements, parse_xml

# A field with one of these words in its name says what the samples mean.
_CALIBRATION_WORDS = re.compile(
    r"unit|scale|offset|axes|shape|size|spacing|nodata|area_or|band|channel", re.I
)
_NUMBERS_OR_CONSTANT = re.compile(r"[-+\d.eE\s,{}\[\]]*|True|False|None")

_MAKER_NOTE = "MakerNote"  # The name of any annotation that may hold a vendor's whole header.
# The next two tables give the name of the annotation that each kind of content or attribute is.
_IMAGEJ_NOTES = {b"info": _MAKER_NOTE, b"prop": _MAKER_NOTE, b"labl": "Label"}
_OME_ATTRIBUTES = {
    "SerialNumber": "SerialNumber",
    "LotNumber": "SerialNumber",
    "FirstName": "Owner",
    "MiddleName": "Owner",
    "LastName": "Owner",
    "Email": "Owner",
    "UserName": "Owner",
}
_OME_ELEMENTS = ("Description", "AcquisitionDate", "Rights")
_IMAGEJ_BIG_ENDIAN_MAGIC = b"IJIJ"


class Annotation(NamedTuple):
    """A field of a calibration tag that the samples' meaning does not depend on."""

    name: str  # In the words of EXIF and XMP, where it has a match there.
    value: str


Filter = Callable[[Annotation], bool]  # Says whether to keep an annotation.


def filtered(tags: tuple[Tag, ...], keeps: Filter) -> tuple[Tag, ...]:
    """Return the calibration tags with only the annotations that `keeps` accepts."""
    entries = calibration.as_entries(tags)
    description = entries[DESCRIPTION].text if DESCRIPTION in entries else b""
    if calibration.is_ome(description):
        entries[DESCRIPTION] = Entry.of_text(_filtered_ome(description, keeps))
    elif fields := calibration.shaped(description):
        entries[DESCRIPTION] = Entry.of_text(_filtered_json(fields, keeps))
    if GDAL in entries:
        entries[GDAL] = Entry.of_text(_filtered_gdal(entries[GDAL].text, keeps))
    if IMAGEJ in entries and IMAGEJ_LENGTHS in entries:
        block = entries.pop(IMAGEJ)
        lengths = entries.pop(IMAGEJ_LENGTHS)
        # A damaged block is dropped, since ImageJ could not read it either.
        with suppress(struct.error, ValueError, TypeError):
            entries |= _filtered_imagej(block, lengths, keeps)
    other_formats_tags = tuple(tag for tag in tags if tag.home != Home.TIFF)
    return calibration.as_tags({**entries}) + other_formats_tags


def annotations(tags: tuple[Tag, ...]) -> list[Annotation]:
    """Return every annotation in these calibration tags."""
    collected = list[Annotation]()

    def collect(annotation: Annotation) -> bool:
        """Add the annotation to the list, and keep it."""
        collected.append(annotation)
        return True

    filtered(tags, collect)
    return collected


def bare(tags: tuple[Tag, ...]) -> tuple[Tag, ...]:
    """Return the calibration tags without any annotation."""
    return filtered(tags, lambda _: False)


def _is_field_kept(name: str, value: str, keeps: Filter) -> bool:
    """Return whether a free-form field is calibration, or else an annotation to keep."""
    if _CALIBRATION_WORDS.search(name) or _NUMBERS_OR_CONSTANT.fullmatch(value):
        return True
    return keeps(Annotation(name, value))


def _filtered_ome(xml: bytes, keeps: Filter) -> bytes:
    """Return OME-XML without the unwanted annotations. If it has none, its bytes are unchanged."""
    document = parse_xml(xml)
    if not document:
        return xml
    before = document.toxml()
    for element in document.getElementsByTagName("*"):
        for attribute, name in _OME_ATTRIBUTES.items():
            if not element.hasAttribute(attribute):
                continue
            if not keeps(Annotation(name, element.getAttribute(attribute))):
                element.removeAttribute(attribute)
        annotation = _ome_annotation(element)
        if annotation and element.parentNode and not keeps(annotation):
            element.parentNode.removeChild(element)
    return xml if document.toxml() == before else document.toxml("utf-8")


def _ome_annotation(element: minidom.Element) -> Annotation | None:
    """Return the annotation that a whole element of OME-XML is, if it is one."""
    name = element.localName or ""
    # OME's "modulo" annotations describe further axes. The others copy the vendor's header.
    if name.endswith("Annotation") and "modulo" not in element.getAttribute("Namespace"):
        return Annotation(_MAKER_NOTE, element.toxml())
    if name in _OME_ELEMENTS:
        return Annotation(name, element.toxml())
    return None


def _filtered_gdal(xml: bytes, keeps: Filter) -> bytes:
    """Return GDAL's XML without the unwanted items. If it has none, its bytes are unchanged."""
    document = parse_xml(xml)
    root = document.documentElement if document else None
    if not root:
        return xml
    is_changed = False
    for item in child_elements(root):
        if item.hasAttribute("role"):  # Such an item is a band's scale, offset, unit or name.
            continue
        value = "".join(node.data for node in item.childNodes if isinstance(node, minidom.Text))
        if not _is_field_kept(item.getAttribute("name"), value, keeps):
            root.removeChild(item)
            is_changed = True
    return root.toxml().encode() if is_changed else xml


def _filtered_json(fields: dict, keeps: Filter) -> bytes:
    """Return tifffile's JSON description of an array without the unwanted fields."""
    kept = {key: value for key, value in fields.items() if _is_field_kept(key, str(value), keeps)}
    return json.dumps(kept).encode()


def _filtered_imagej(block: Entry, lengths: Entry, keeps: Filter) -> dict[int, Entry]:
    """Return ImageJ's two tags without the unwanted notes, or no tags if nothing else is left.

    `block` is a header and then items of content. The header is a magic of four bytes, and then
    each kind of content with its count of items. `lengths` has the header's and each item's bytes.
    """
    is_big_endian = block.data.startswith(_IMAGEJ_BIG_ENDIAN_MAGIC)
    kind_and_count = struct.Struct(">4sI" if is_big_endian else "<4sI")
    header_length, *item_lengths = lengths.numbers
    remaining_lengths = iter(item_lengths)
    position = header_length
    kept_header = block.data[:4]
    kept_items = list[bytes]()
    for kind, count in kind_and_count.iter_unpack(block.data[4:header_length]):
        items = []
        for length in islice(remaining_lengths, count):
            items.append(block.data[position : position + length])
            position += length
        annotation = _imagej_annotation(kind, items, is_big_endian)
        if annotation is None or keeps(annotation):
            kept_header += kind_and_count.pack(kind, count)
            kept_items += items
    if not kept_items:
        return {}
    pieces = [kept_header, *kept_items]
    return {
        IMAGEJ: Entry(block.type, b"".join(pieces)),
        IMAGEJ_LENGTHS: Entry.of(ifd.LONG, *map(len, pieces)),
    }


def _imagej_annotation(kind: bytes, items: list[bytes], is_big_endian: bool) -> Annotation | None:
    """Return the annotation that ImageJ's items of one kind are, if they are notes or labels."""
    name = _IMAGEJ_NOTES.get(kind if is_big_endian else kind[::-1])
    if name is None:
        return None
    text = b"".join(items).decode("utf-16-be" if is_big_endian else "utf-16-le", "replace")
    # A label of several lines is a slice's whole DICOM header.
    return Annotation(_MAKER_NOTE if "\n" in text else name, text)
