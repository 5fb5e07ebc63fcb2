"""What gives samples their meaning: scale, axes, colour tables, no-data and a place on the map.

It is carried in the source's own tags, unread but for the fields that depend on the picture's size.
"""

import json
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bayesinr.image import ifd
from bayesinr.image.ifd import Directory, Entry
from bayesinr.image.picture import Home, Tag
from bayesinr.image.xmp import parse_xml
from bayesinr.losses import Loss, LossKind

BITS, PHOTOMETRIC, DESCRIPTION, ORIENTATION, PLANAR, COLOUR_MAP = 258, 262, 270, 274, 284, 320
RESOLUTION = (282, 283, 296)
DISPLAY = (BITS, PHOTOMETRIC, ORIENTATION, COLOUR_MAP)  # How stored values are shown.
IMAGEJ_LENGTHS, IMAGEJ = 50838, 50839
_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _GEO_KEYS, _RPC = 33550, 33922, 34264, 34735, 50844
GDAL, NO_DATA = 42112, 42113
VALUES = (GDAL, NO_DATA)  # GDAL's scale, offset and no-data.
_GEOTIFF = (_PIXEL_SCALE, _TIE_POINTS, _MATRIX, _GEO_KEYS, 34736, 34737, _RPC)
SCIENTIFIC = (*_GEOTIFF, *VALUES, IMAGEJ_LENGTHS, IMAGEJ)
_SCALE_CHUNK = int.from_bytes(b"sCAL")
CHUNKS = (b"mDCV", b"cLLI", b"sCAL", b"pCAL", b"sBIT", b"sTER")
_RASTER_TYPE, _PIXEL_IS_POINT = 1025, 2

Size = tuple[int, int]  # (width, height)


class Change(NamedTuple):
    """From one grid to another. A place `x` of the old is `(x - origin) * scale` in the new."""

    old: Size
    new: Size
    scales: tuple[float, float]
    origin: tuple[int, int] = (0, 0)

    @property
    def is_crop(self) -> bool:
        return self.scales == (1, 1)


def as_tags(directory: Directory) -> tuple[Tag, ...]:
    entries = sorted((code, x) for code, x in directory.items() if isinstance(x, Entry))
    return tuple(Tag(Home.TIFF, code, x.data, x.type) for code, x in entries)


def as_entries(tags: tuple[Tag, ...]) -> dict[int, Entry]:
    return {tag.code: Entry(tag.type, tag.data) for tag in tags if tag.home == Home.TIFF}


def is_georeferenced(tags: tuple[Tag, ...]) -> bool:
    """Return whether these tags place a picture on a map."""
    return any(tag.home == Home.TIFF and tag.code in _GEOTIFF for tag in tags)


def is_imagej(description: bytes) -> bool:
    return description.startswith((b"ImageJ=", b"SCIFIO="))


def is_ome(description: bytes) -> bool:
    return description[-32:].rstrip().endswith(b"OME>")


def shaped(description: bytes) -> dict | None:
    """tifffile's note of an array's shape and axes."""
    with suppress(ValueError, RecursionError):
        fields = json.loads(description) if description.startswith(b"{") else {}
        if isinstance(shape := fields.get("shape"), list) and all(type(x) is int for x in shape):
            return dict(fields)
    return None


def no_data_values(entries: dict[int, Entry]) -> list[float]:
    """One for all bands, or one for each, as GDAL has them. None if there are none."""
    listed = re.search(
        rb'"NODATA_VALUES"[^>]*>([^<]*)', entries[GDAL].text if GDAL in entries else b""
    )
    with suppress(ValueError):
        text = entries[NO_DATA].text if NO_DATA in entries else listed[1] if listed else b""
        return [*map(float, text.split())]
    return []


def no_data_keys(entries: dict[int, Entry], dtype: np.dtype) -> list[float]:
    """`no_data_values`, if samples of this type can have them all."""
    values = no_data_values(entries)
    if dtype.kind == "f":
        return [] if any(np.isnan(values)) else values
    fits = all(x % 1 == 0 and np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in values)
    return [*map(int, values)] if fits else []


def _dropped(what: str) -> Loss:
    return Loss(LossKind.CALIBRATION, f"{what} would be wrong at another size, so it is dropped")


def _resized_ome(text: bytes, change: Change, losses: list[Loss]) -> bytes:
    if not (document := parse_xml(text)):
        raise ValueError
    for pixels in document.getElementsByTagNameNS("*", "Pixels"):
        for axis, before, after, scale in zip("XY", *change[:3], strict=True):
            if int(pixels.getAttribute(f"Size{axis}")) != before:
                raise ValueError
            pixels.setAttribute(f"Size{axis}", str(after))
            if size := pixels.getAttribute(name := f"PhysicalSize{axis}"):
                pixels.setAttribute(name, repr(float(size) / scale))
    for plane in document.getElementsByTagNameNS("*", "Plane") if change.is_crop else ():
        for name in filter(plane.hasAttribute, ("PositionX", "PositionY")):
            plane.removeAttribute(name)
            losses.append(_dropped("each stage position"))
    for node in [x for n in ("ROI", "ROIRef") for x in document.getElementsByTagNameNS("*", n)]:
        assert node.parentNode
        node.parentNode.removeChild(node)
        losses.append(_dropped("each of its regions of interest"))
    return document.toxml("utf-8")


def _resized_shape(fields: dict, change: Change, losses: list[Loss]) -> bytes:
    shape, axes, (old, new) = fields["shape"], str(fields.get("axes", "")), change[:2]
    fits = [n for n in range(len(shape) - 1) if tuple(shape[n : n + 2]) == old[::-1]]
    start = axes.find("YX") if axes.find("YX") in fits else max(fits)
    kept = {"shape": [*shape[:start], *new[::-1], *shape[start + 2 :]]}
    if fields.keys() - {"shape", "axes"}:  # Any of them may be a pixel's size.
        losses.append(_dropped("the rest of its description"))
    return json.dumps(kept | ({"axes": axes} if axes else {})).encode()


def _resized_description(text: bytes, change: Change, losses: list[Loss]) -> bytes:
    if is_ome(text):
        return _resized_ome(text, change, losses)
    if fields := shaped(text):
        return _resized_shape(fields, change, losses)

    def origin(found: re.Match[bytes]) -> bytes:
        axis = found[1] == b"y"
        place = (float(found[2]) - change.origin[axis]) * change.scales[axis]
        return b"%sorigin=%r" % (found[1], place)

    for axis, start in zip(b"xy", change.origin, strict=True):
        if start and is_imagej(text) and b"\n%corigin=" % axis not in text:
            text = text.rstrip(b"\n") + b"\n%corigin=0\n" % axis
    return re.sub(rb"(?m)^([xy])origin=(.*)$", origin, text)


def _resized_entry(
    code: int, entry: Entry, change: Change, corner: float, losses: list[Loss]
) -> Entry:
    """Raises `ValueError` for one that cannot be adjusted. `corner` is the first pixel's."""
    scales = np.array(change.scales, float)
    if code == DESCRIPTION:
        return Entry.of_text(_resized_description(entry.text, change, losses))
    if code in RESOLUTION[:2] and not change.is_crop:
        return ifd.scaled(entry, float(scales[code - RESOLUTION[0]]))
    if code not in (_PIXEL_SCALE, _TIE_POINTS, _MATRIX):
        return entry
    numbers = np.array(entry.numbers, float)
    if code == _PIXEL_SCALE:
        numbers[:2] /= scales
    elif code == _TIE_POINTS:
        places = numbers.reshape(-1, 6)[:, :2]
        places[:] = (places - change.origin - corner) * scales + corner
    else:
        matrix = numbers.reshape(4, 4)
        matrix[:, 3] += (matrix[:, :2] * (corner * (1 - 1 / scales) + change.origin)).sum(1)
        matrix[:, :2] /= scales
    return Entry.of(ifd.DOUBLE, *numbers)


def _resized_chunk(tag: Tag, change: Change) -> Tag:
    if tag.code != _SCALE_CHUNK or change.is_crop:
        return tag
    sides = zip(tag.data[1:].split(b"\0"), change.old, change.new, strict=True)
    return tag._replace(
        data=tag.data[:1] + b"\0".join(b"%r" % (float(x) * a / b) for x, a, b in sides)
    )


def changed(tags: tuple[Tag, ...], change: Change) -> tuple[tuple[Tag, ...], list[Loss]]:
    """The tags that are right for the same scene on another grid, and the loss of the others."""
    entries, kept, losses = as_entries(tags), list[Tag](), list[Loss]()
    keys = entries[_GEO_KEYS].numbers if _GEO_KEYS in entries else []
    is_point = (_RASTER_TYPE, _PIXEL_IS_POINT) in zip(keys[4::4], keys[7::4], strict=False)
    if entries.pop(_RPC, None):
        losses.append(_dropped("its camera model (RPC)"))
    if IMAGEJ in entries and _has_regions(entries):
        entries = {code: x for code, x in entries.items() if code not in (IMAGEJ, IMAGEJ_LENGTHS)}
        losses.append(_dropped("ImageJ's block of regions, labels and colour tables"))
    for code, entry in entries.items():
        try:
            kept += as_tags({code: _resized_entry(code, entry, change, -0.5 * is_point, losses)})
        except (ValueError, OverflowError):
            losses.append(_dropped("its description" if code == DESCRIPTION else f"its tag {code}"))
    for tag in (tag for tag in tags if tag.home != Home.TIFF):
        try:
            kept.append(_resized_chunk(tag, change))
        except ValueError:
            losses.append(_dropped("its sCAL chunk"))
    return tuple(kept), losses


def _has_regions(entries: dict[int, Entry]) -> bool:
    """The block's header lists its kinds of content, in the file's byte order."""
    length = int((entries[IMAGEJ_LENGTHS].numbers or [0])[0]) if IMAGEJ_LENGTHS in entries else 0
    return bool(re.search(rb"roi | ior|over|revo", entries[IMAGEJ].data[:length]))
