"""Adjusting a picture's calibration tags when it is cropped or resized.

A pixel's size, a map's tie points and an array's shape all depend on the grid of pixels. Each such
tag is rewritten for the new grid. One that cannot be is dropped, and that is reported as a loss.
"""

import json
import re
from typing import NamedTuple
from xml.dom import minidom

import numpy as np

from bayesinr.image import calibration, ifd
from bayesinr.image.calibration import DESCRIPTION, IMAGEJ, IMAGEJ_LENGTHS
from bayesinr.image.ifd import Entry
from bayesinr.image.picture import Home, Tag
from bayesinr.image.xmp import parse_xml
from bayesinr.losses import Loss, LossKind

_SCALE_CHUNK = int.from_bytes(b"sCAL")
_RASTER_TYPE_KEY = 1025  # The GeoTIFF key that says what a pixel's coordinates refer to.
_PIXEL_IS_POINT = 2  # That key's value if they refer to its centre, and not to its corner.
# ImageJ's kinds of content for a region and an overlay, in both byte orders.
_IMAGEJ_REGIONS = re.compile(rb"roi | ior|over|revo")

Size = tuple[int, int]  # (width, height)


class GridChange(NamedTuple):
    """A crop or a resize. A place `x` of the old grid is `(x - origin) * scale` in the new one."""

    old: Size
    new: Size
    scales: tuple[float, float]  # (across, down)
    origin: tuple[int, int] = (0, 0)  # (left, top)

    @property
    def is_crop(self) -> bool:
        """Return whether the pixels keep their size."""
        return self.scales == (1, 1)


def regridded(tags: tuple[Tag, ...], change: GridChange) -> tuple[tuple[Tag, ...], list[Loss]]:
    """Return the tags that are right for the same scene on the new grid, and the others' losses."""
    entries = calibration.as_entries(tags)
    kept = list[Tag]()
    losses = list[Loss]()
    corner = _corner_coordinate(entries)
    if entries.pop(calibration.CAMERA_MODEL, None):
        losses.append(_dropped("its camera model (RPC)"))
    if _has_imagej_regions(entries):
        del entries[IMAGEJ], entries[IMAGEJ_LENGTHS]
        losses.append(_dropped("ImageJ's block of regions, labels and colour tables"))
    for code, entry in entries.items():
        try:
            adjusted = _regridded_entry(code, entry, change, corner, losses)
        except (ValueError, OverflowError):
            losses.append(_dropped("its description" if code == DESCRIPTION else f"its tag {code}"))
        else:
            kept += calibration.as_tags({code: adjusted})
    for tag in tags:
        if tag.home != Home.TIFF:
            try:
                kept.append(_regridded_chunk(tag, change))
            except ValueError:
                losses.append(_dropped("its sCAL chunk"))
    return tuple(kept), losses


def _dropped(what: str) -> Loss:
    """Return the loss of a piece of calibration that cannot be adjusted."""
    return Loss(LossKind.CALIBRATION, f"{what} would be wrong at another size, so it is dropped")


def _corner_coordinate(entries: dict[int, Entry]) -> float:
    """Return the raster coordinate that a GeoTIFF gives to the picture's top left corner."""
    numbers = entries[calibration.GEO_KEYS].numbers if calibration.GEO_KEYS in entries else []
    # After a header of four numbers, each key has four: its id first, and its value last.
    keys = zip(numbers[4::4], numbers[7::4], strict=False)
    return -0.5 if (_RASTER_TYPE_KEY, _PIXEL_IS_POINT) in keys else 0.0


def _has_imagej_regions(entries: dict[int, Entry]) -> bool:
    """Return whether the header of ImageJ's block lists any region of interest or overlay."""
    if IMAGEJ not in entries or IMAGEJ_LENGTHS not in entries:
        return False
    lengths = entries[IMAGEJ_LENGTHS].numbers
    header_length = int(lengths[0]) if lengths else 0
    return bool(_IMAGEJ_REGIONS.search(entries[IMAGEJ].data[:header_length]))


def _regridded_entry(
    code: int, entry: Entry, change: GridChange, corner: float, losses: list[Loss]
) -> Entry:
    """Return a TIFF tag for the new grid, and add to `losses` whatever is left out of it.

    `corner` is the raster coordinate of the picture's corner. It raises `ValueError` for a tag that
    cannot be adjusted.
    """
    if code == DESCRIPTION:
        return Entry.of_text(_regridded_description(entry.text, change, losses))
    if code == calibration.X_RESOLUTION and not change.is_crop:
        return ifd.scaled(entry, change.scales[0])
    if code == calibration.Y_RESOLUTION and not change.is_crop:
        return ifd.scaled(entry, change.scales[1])
    if code in (calibration.PIXEL_SCALE, calibration.TIE_POINTS, calibration.TRANSFORMATION):
        return _regridded_georeference(code, entry, change, corner)
    return entry


def _regridded_georeference(code: int, entry: Entry, change: GridChange, corner: float) -> Entry:
    """Return a GeoTIFF's pixel scale, tie points or transformation matrix for the new grid."""
    scales = np.array(change.scales, float)
    numbers = np.array(entry.numbers, float)
    if code == calibration.PIXEL_SCALE:
        numbers[:2] /= scales
    elif code == calibration.TIE_POINTS:
        # A tie point is three coordinates in the raster, and then three on the map.
        places = numbers.reshape(-1, 6)[:, :2]
        places[:] = (places - change.origin - corner) * scales + corner
    else:
        matrix = numbers.reshape(4, 4)
        new_origin_in_old_grid = corner * (1 - 1 / scales) + change.origin
        matrix[:, 3] += (matrix[:, :2] * new_origin_in_old_grid).sum(1)
        matrix[:, :2] /= scales
    return Entry.of(ifd.DOUBLE, *numbers)


def _regridded_description(description: bytes, change: GridChange, losses: list[Loss]) -> bytes:
    """Return a TIFF's description for the new grid, and add to `losses` what is left out of it."""
    if calibration.is_ome(description):
        return _regridded_ome(description, change, losses)
    if fields := calibration.shaped(description):
        return _regridded_json(fields, change, losses)
    return _regridded_imagej(description, change)


def _regridded_ome(xml: bytes, change: GridChange, losses: list[Loss]) -> bytes:
    """Return OME-XML for the new grid, and add to `losses` what is left out of it."""
    document = parse_xml(xml)
    if not document:
        raise ValueError("the XML cannot be read")
    for pixels in document.getElementsByTagNameNS("*", "Pixels"):
        _resize_ome_pixels(pixels, change)
    if change.is_crop:
        for plane in document.getElementsByTagNameNS("*", "Plane"):
            for name in filter(plane.hasAttribute, ("PositionX", "PositionY")):
                plane.removeAttribute(name)
                losses.append(_dropped("each stage position"))
    regions = document.getElementsByTagNameNS("*", "ROI")
    references_to_regions = document.getElementsByTagNameNS("*", "ROIRef")
    for element in (*regions, *references_to_regions):
        assert element.parentNode
        element.parentNode.removeChild(element)
        losses.append(_dropped("each of its regions of interest"))
    return document.toxml("utf-8")


def _resize_ome_pixels(pixels: minidom.Element, change: GridChange) -> None:
    """Set the number and the physical size of pixels in OME's `Pixels` element, in place."""
    for axis, old, new, scale in zip("XY", change.old, change.new, change.scales, strict=True):
        if int(pixels.getAttribute(f"Size{axis}")) != old:
            raise ValueError("the XML describes a picture of another size")
        pixels.setAttribute(f"Size{axis}", str(new))
        physical_size = pixels.getAttribute(f"PhysicalSize{axis}")
        if physical_size:
            pixels.setAttribute(f"PhysicalSize{axis}", repr(float(physical_size) / scale))


def _regridded_json(fields: dict, change: GridChange, losses: list[Loss]) -> bytes:
    """Return tifffile's description with the new shape. Any other field is added to `losses`."""
    shape = fields["shape"]
    axes = str(fields.get("axes", ""))
    old_width, old_height = change.old
    new_width, new_height = change.new
    possible_row_axes = [
        axis for axis in range(len(shape) - 1) if shape[axis : axis + 2] == [old_height, old_width]
    ]
    row_axis = axes.find("YX")
    if row_axis not in possible_row_axes:
        row_axis = max(possible_row_axes)  # This raises `ValueError` if there is none.
    kept: dict = {"shape": [*shape[:row_axis], new_height, new_width, *shape[row_axis + 2 :]]}
    if axes:
        kept["axes"] = axes
    if fields.keys() - {"shape", "axes"}:  # Any of the others may be a pixel's size.
        losses.append(_dropped("the rest of its description"))
    return json.dumps(kept).encode()


def _regridded_imagej(description: bytes, change: GridChange) -> bytes:
    """Return ImageJ's description with its `xorigin` and `yorigin` on the new grid."""

    def moved_origin(line: re.Match[bytes]) -> bytes:
        """Return one such line, whose groups are the axis's letter and a place in pixels."""
        letter, old_place = line.groups()
        axis = b"xy".index(letter)
        new_place = (float(old_place) - change.origin[axis]) * change.scales[axis]
        return b"%sorigin=%r" % (letter, new_place)

    # An origin of 0 is not written, but a crop moves it too.
    for key, shift in zip((b"\nxorigin=", b"\nyorigin="), change.origin, strict=True):
        if shift and calibration.is_imagej(description) and key not in description:
            description = description.rstrip(b"\n") + key + b"0\n"
    return re.sub(rb"(?m)^([xy])origin=(.*)$", moved_origin, description)


def _regridded_chunk(tag: Tag, change: GridChange) -> Tag:
    """Return a PNG chunk for the new grid. Only sCAL, a pixel's physical size, depends on that."""
    if tag.code != _SCALE_CHUNK or change.is_crop:
        return tag
    unit = tag.data[:1]
    old_sides = tag.data[1:].split(b"\0")
    new_sides = [
        b"%r" % (float(side) * old_count / new_count)
        for side, old_count, new_count in zip(old_sides, change.old, change.new, strict=True)
    ]
    return tag._replace(data=unit + b"\0".join(new_sides))
