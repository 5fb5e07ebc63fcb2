"""The metadata inside calibration: ImageJ's notes, and the words in OME, GDAL and JSON fields.

Such a tag is kept for its numbers, so whatever else it says has to be taken out field by field.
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
from bayesinr.image.xmp import parse_xml

_MEANING = re.compile(
    r"unit|scale|offset|axes|shape|size|spacing|nodata|area_or|band|channel", re.I
)
_IMAGEJ_NOTES = {b"info": "MakerNote", b"prop": "MakerNote", b"labl": "Label"}
_OME_ATTRIBUTES = {"SerialNumber": "SerialNumber", "LotNumber": "SerialNumber"}
_OME_ATTRIBUTES |= dict.fromkeys(
    ("FirstName", "MiddleName", "LastName", "Email", "UserName"), "Owner"
)
_OME_ELEMENTS = ("Description", "AcquisitionDate", "Rights")


class Annotation(NamedTuple):
    name: str  # In the words of EXIF and XMP, where it has a match there.
    value: str


Filter = Callable[[Annotation], bool]  # Whether to keep it.


def _is_number(value: object) -> bool:
    return bool(re.fullmatch(r"[-+\d.eE\s,{}\[\]]*|True|False|None", str(value)))


def _ome(text: bytes, keeps: Filter) -> bytes:
    if not (document := parse_xml(text)):
        return text
    before = document.toxml()
    for node in document.getElementsByTagName("*"):
        for key, name in _OME_ATTRIBUTES.items():
            if node.hasAttribute(key) and not keeps(Annotation(name, node.getAttribute(key))):
                node.removeAttribute(key)
        name = node.localName or ""
        # Those that are not about the axes hold a copy of the vendor's header.
        is_note = name.endswith("Annotation") and "modulo" not in node.getAttribute("Namespace")
        if (is_note or name in _OME_ELEMENTS) and node.parentNode:
            value = node.toxml()
            if not keeps(Annotation("MakerNote" if is_note else name, value)):
                node.parentNode.removeChild(node)
    return text if document.toxml() == before else document.toxml("utf-8")


def _gdal(text: bytes, keeps: Filter) -> bytes:
    if not (document := parse_xml(text)) or not (root := document.documentElement):
        return text
    items = [x for x in root.childNodes if isinstance(x, minidom.Element)]
    for item in (x for x in items if not x.hasAttribute("role")):
        name = item.getAttribute("name")
        value = "".join(x.data for x in item.childNodes if isinstance(x, minidom.Text))
        if not (_MEANING.search(name) or _is_number(value) or keeps(Annotation(name, value))):
            root.removeChild(item)
    return text if all(x.parentNode for x in items) else root.toxml().encode()


def _json(fields: dict, keeps: Filter) -> bytes:
    def is_kept(key: str, value: object) -> bool:
        return bool(_MEANING.search(key)) or _is_number(value) or keeps(Annotation(key, str(value)))

    return json.dumps({key: x for key, x in fields.items() if is_kept(key, x)}).encode()


def _imagej(block: Entry, lengths: Entry, keeps: Filter) -> dict[int, Entry]:
    """Its header lists each kind of content and their count, and `lengths` has all their bytes."""
    order, (start, *sizes) = ">" if block.data.startswith(b"IJIJ") else "<", lengths.numbers
    header, contents, left = block.data[:4], list[bytes](), iter(sizes)
    for mark, count in struct.iter_unpack(f"{order}4sI", block.data[4:start]):
        own = [block.data[start : (start := start + size)] for size in islice(left, count)]
        if name := _IMAGEJ_NOTES.get(mark if order == ">" else mark[::-1]):
            text = b"".join(own).decode("utf-16-be" if order == ">" else "utf-16-le", "replace")
            # A label of several lines is a slice's whole DICOM header.
            if not keeps(Annotation("MakerNote" if "\n" in text else name, text)):
                continue
        header, contents = header + struct.pack(f"{order}4sI", mark, count), contents + own
    lengths = Entry.of(ifd.LONG, *map(len, (header, *contents)))
    kept = {IMAGEJ: Entry(block.type, b"".join([header, *contents])), IMAGEJ_LENGTHS: lengths}
    return kept if contents else {}


def filtered(tags: tuple[Tag, ...], keeps: Filter) -> tuple[Tag, ...]:
    entries = calibration.as_entries(tags)
    text = entries[DESCRIPTION].text if DESCRIPTION in entries else b""
    if calibration.is_ome(text):
        entries[DESCRIPTION] = Entry.of_text(_ome(text, keeps))
    elif fields := calibration.shaped(text):
        entries[DESCRIPTION] = Entry.of_text(_json(fields, keeps))
    if GDAL in entries:
        entries[GDAL] = Entry.of_text(_gdal(entries[GDAL].text, keeps))
    if IMAGEJ in entries and IMAGEJ_LENGTHS in entries:
        block, lengths = entries.pop(IMAGEJ), entries.pop(IMAGEJ_LENGTHS)
        with suppress(struct.error, ValueError, TypeError):  # ImageJ could not read it either.
            entries |= _imagej(block, lengths, keeps)
    return calibration.as_tags({**entries}) + tuple(x for x in tags if x.home != Home.TIFF)


def annotations(tags: tuple[Tag, ...]) -> list[Annotation]:
    found = list[Annotation]()

    def noting(annotation: Annotation) -> bool:
        found.append(annotation)
        return True

    filtered(tags, noting)
    return found


def bare(tags: tuple[Tag, ...]) -> tuple[Tag, ...]:
    return filtered(tags, lambda _: False)
