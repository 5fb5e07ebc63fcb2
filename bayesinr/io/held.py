"""Reading from a held source, which is the original file that a compressed file can give back.

Each function takes the source's layout, and its samples as the compressed file's tiles hold them.
It asks the source's format for the answer, so that only the tiles that matter are decoded.
"""

from typing import Any

import numpy as np

from bayesinr.bitstream.source import Packing
from bayesinr.image.cropping import ranges_of
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.file_format import Splitter
from bayesinr.io.layout import Layout, Volume
from bayesinr.io.part import ArrayPart, HeldSamples, Part, StoredMasks
from bayesinr.io.registry import format_to_split, recompressor_for, recompressor_of


def picture_of_part(layout: Layout, samples: HeldSamples, part: Part) -> Picture | None:
    """Return the picture of the part, or `None` if the whole file must be joined and read."""
    splitter = _splitter_of(layout)
    if splitter and splitter.read_part:
        return splitter.read_part(layout, samples, part)
    return None


def volumes_for_region(layout: Layout, samples: HeldSamples, part: Part) -> list[Volume] | None:
    """Return volumes to join that are right within the part's region, and zero elsewhere.

    The result is `None` if there is no region, or the format cannot tell where its rows lie.
    """
    splitter = _splitter_of(layout)
    if not part.region or not splitter or not splitter.rows_holding or len(layout.shapes) > 1:
        return None
    size, dtype = layout.shapes[0]
    _, height, width, channels = size
    rows, columns = ranges_of(part.region, width, height)
    volume = np.zeros(size, dtype)
    for stored_rows in splitter.rows_holding(rows, height):
        window = samples.read(0, (range(1), stored_rows, columns, range(channels)), part.threads)
        volume[:1, stored_rows.start : stored_rows.stop, columns.start : columns.stop] = window
    return [volume]


def array_of_part(
    layout: Layout, samples: HeldSamples, form: Form, part: Part
) -> tuple[np.ndarray, Form]:
    """Return the part of the source's array as a volume, masked if it has masks, and its form."""
    wanted = ArrayPart.of(form, part, samples.shapes)
    masks = masks_of(layout, samples, part.max_pixels)
    return masks.applied(wanted.read(samples, part), wanted.indices), wanted.form


def masks_of(layout: Layout, samples: HeldSamples, max_pixels: int) -> StoredMasks:
    """Return the source's masks of valid pixels. Most formats have none."""
    splitter = _splitter_of(layout)
    if splitter and splitter.find_masks:
        return StoredMasks(splitter.find_masks(layout, max_pixels), samples)
    return StoredMasks({}, samples)


def why_not_in_c(
    layout: Layout, form: Form | None, is_drawable: bool, max_pixels: int
) -> str | None:
    """Return what kind of file the source is, if the C decoder can neither draw nor restore it."""
    if _is_restored_in_c(layout) or (layout.shapes and form and form.is_shown):
        return None
    if not layout.shapes or not is_drawable:
        return "a file that is kept as bytes"
    splitter = _splitter_of(layout)
    if splitter and splitter.why_not_in_c:
        return splitter.why_not_in_c(layout, max_pixels)
    return "a file of a format that it does not know"


def _is_restored_in_c(layout: Layout) -> bool:
    """Return whether the source is a JPEG that is recompressed, or is kept as its own bytes."""
    if layout.packing in (Packing.STORED, Packing.DEFLATED):
        return recompressor_of(bytes(layout.join([], compact=False))) is not None
    return recompressor_for(layout.packing) is not None


def _splitter_of(layout: Layout) -> Splitter[Any] | None:
    """Return the splitter that made a layout. A file that is kept whole has none."""
    file_format = format_to_split(layout.start)
    splitter = file_format.splitter if file_format else None
    return splitter if splitter and isinstance(layout, splitter.layout) else None
