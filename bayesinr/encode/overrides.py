"""Choosing *overrides*: the samples that are set exactly after a lossy codec has decoded the rest.

There are three kinds, each in a section of its own. *No-data* samples were never measured.
*Extremes* are the rare samples of a 16-bit picture that lie outside the range which it mostly uses.
A *background* is an area of pure white or pure black. `decode/overrides.py` applies them.

Each function takes a *part*, which is one band of one page, and returns the sections that it needs.
"""

import numpy as np

from bayesinr.bitstream.container import Section
from bayesinr.bitstream.deflate import deflate
from bayesinr.bitstream.fields import varint
from bayesinr.decode.overrides import BACKGROUNDS, background_value
from bayesinr.encode.sections import encode_mask
from bayesinr.image.picture import Picture

# A pure colour is a background if it covers this much of the picture, and this much of its rim.
_LEAST_SHARE = 0.03
_LEAST_RIM_SHARE = 0.2
_SURE_SHARE = 0.25  # Or it may cover this much of the picture, as on a page with a frame.
# Short of that share, a mask that takes this many bits for each pure pixel is only of clipping.
_RAGGED_BITS = 0.35
_MASK_OVERHEAD_BYTES = 50

Sections = dict[Section, bytes]


def no_data_of(part: Picture) -> Sections:
    """Return the section with the part's no-data value and the mask of where that is, if any."""
    if part.no_data is None:
        return {}
    return {Section.NO_DATA: varint(part.no_data) + encode_mask(part.pixels == part.no_data)}


def extremes_of(part: Picture) -> Sections:
    """Return the section that lists the part's visible extremes, if it has any."""
    if not part.used:
        return {}
    low, high = part.used
    is_extreme = (part.pixels < low) | (part.pixels > high)
    visible = part.visible
    if visible is not None:
        is_extreme &= visible[..., None] > 0
    if part.no_data is not None:
        is_extreme &= part.pixels != part.no_data
    indices = np.flatnonzero(is_extreme)
    if not len(indices):
        return {}
    gaps = np.diff(indices, prepend=-1) - 1
    values = part.pixels.flat[indices].astype("<u2")
    fields = b"".join(map(varint, gaps.tolist())) + values.tobytes()
    return {Section.EXTREMES: varint(len(indices)) + deflate(fields)}


def backgrounds_of(part: Picture) -> Sections:
    """Return a section with the mask of each of white and black, where that is a background."""
    sections = {}
    for kind in BACKGROUNDS:
        packed_mask = _background_mask(part, background_value(kind, part.pixels.dtype))
        if packed_mask:
            sections[kind] = packed_mask
    return sections


def _background_mask(part: Picture, value: int) -> bytes | None:
    """Return the coded mask of the pixels whose samples all have this value, if it is worth it."""
    if value == part.no_data:
        return None
    pixels = part.pixels
    # Most photos are ruled out by their rim and by one pixel in 49.
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    sparse = pixels[3::7, 3::7] if min(pixels.shape[:2]) > 3 else pixels
    is_on_rim = (rim == value).all(-1).mean() >= _LEAST_RIM_SHARE
    is_sure = (sparse == value).all(-1).mean() >= _SURE_SHARE
    if not is_on_rim and not is_sure:
        return None
    mask = (pixels == value).all(2)
    if part.alpha is not None:
        mask &= part.alpha > 0
    if mask.mean() < _LEAST_SHARE:
        return None
    packed_mask = encode_mask(mask[..., None])
    is_ragged = 8 * (len(packed_mask) - _MASK_OVERHEAD_BYTES) >= _RAGGED_BITS * mask.sum()
    return packed_mask if is_sure or not is_ragged else None
