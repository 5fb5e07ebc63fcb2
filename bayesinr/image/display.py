"""From stored sample values to what a viewer shows: depth, inversion, palette and orientation.

An *orientation* is TIFF's and EXIF's number from 1 to 8 for how the stored rows must be mirrored
and turned. 1 is upright, and from 5 on the rows are stored as columns.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesinr.image import calibration
from bayesinr.image.extremes import usual_range
from bayesinr.image.picture import Home, Picture

# Two of TIFF's photometric interpretations.
WHITE_IS_ZERO = 0
PALETTE = 3

_LAST_UNTRANSPOSED = 4
# The orientations whose rows, or columns, are in reverse order once any transposing is done.
_UPSIDE_DOWN = (3, 4, 7, 8)
_MIRRORED = (2, 3, 6, 7)


class _Display(NamedTuple):
    """What a TIFF's tags say about showing its stored values."""

    top: int  # The stored value of full brightness.
    orientation: int
    photometric: int | None
    colour_map: np.ndarray  # Empty if there is none.


def widened(samples: np.ndarray, top: int) -> np.ndarray:
    """Return samples from 0 to `top` stretched to all of uint8, or if they need it of uint16."""
    dtype = np.uint8 if top < 256 else np.uint16
    full = np.iinfo(dtype).max
    samples = samples.astype(dtype, copy=False)
    if top == full:
        return samples
    table = np.rint(np.arange(top + 1) * (full / top)).astype(dtype)
    return table[np.minimum(samples, top)]


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    """Return (rows, columns, ...) that are stored in this orientation as they are to be shown."""
    if orientation > _LAST_UNTRANSPOSED:
        samples = samples.swapaxes(0, 1)
    if orientation in _UPSIDE_DOWN:
        samples = samples[::-1]
    if orientation in _MIRRORED:
        samples = samples[:, ::-1]
    return np.ascontiguousarray(samples)


def through_palette(indices: np.ndarray, colour_map: np.ndarray) -> np.ndarray:
    """Return the (rows, columns, 3) colours of (rows, columns, 1) indices, at the indices' depth.

    `colour_map` is a TIFF's: all the 16-bit reds, then the greens, then the blues.
    """
    colours = colour_map.reshape(3, -1).T.astype(np.uint16)
    if colours.max() < 256:  # Old programs wrote 8-bit colours there.
        colours = colours * (65535 // 255)
    if indices.dtype != np.uint16:
        colours = (colours >> 8).astype(np.uint8)
    return colours.take(indices[..., 0], 0, mode="clip")


def shown(picture: Picture) -> Picture:
    """Return the picture with its display tags applied, for a format that cannot hold them.

    A scientific TIFF is read as its stored values, with the tags that say how to show them.
    """
    return picture.each_page(_shown_page)


def _shown_page(page: Picture) -> Picture:
    """Return a page and its bands as a viewer shows them, without the tags that were applied."""
    numbers_by_code = {
        code: entry.numbers
        for code, entry in calibration.as_entries(page.calibration).items()
        if code in calibration.DISPLAY and entry.data
    }
    if not numbers_by_code:
        return page
    display = _display_of(numbers_by_code, depth=8 * page.pixels.itemsize)
    bands = tuple(_shown_part(band, display._replace(photometric=None)) for band in page.bands)
    other_tags = tuple(
        tag for tag in page.calibration if tag.home != Home.TIFF or tag.code not in numbers_by_code
    )
    return replace(_shown_part(page, display), bands=bands, calibration=other_tags)


def _display_of(numbers_by_code: dict[int, list], depth: int) -> _Display:
    """Return what the display tags' numbers say about samples that are held in `depth` bits."""
    bits = numbers_by_code.get(calibration.BITS, [depth])[0]
    is_possible = depth - 8 < bits <= depth and bits >= 1
    return _Display(
        top=2 ** (int(bits) if is_possible else depth) - 1,
        orientation=numbers_by_code.get(calibration.ORIENTATION, [1])[0],
        photometric=numbers_by_code.get(calibration.PHOTOMETRIC, [None])[0],
        colour_map=np.array(numbers_by_code.get(calibration.COLOUR_MAP, [])),
    )


def _shown_part(part: Picture, display: _Display) -> Picture:
    """Return a page's colours or a band, with its alpha and its mask, as a viewer shows it."""
    has_colour_map = display.colour_map.size > 0 and display.colour_map.size % 3 == 0
    if display.photometric == PALETTE and has_colour_map:
        pixels = through_palette(part.pixels, np.nan_to_num(display.colour_map))
    elif display.photometric == WHITE_IS_ZERO:
        pixels = ~widened(part.pixels, display.top)
    else:
        pixels = widened(part.pixels, display.top)
    pixels = upright(pixels, display.orientation)
    alpha = None
    if part.alpha is not None:
        alpha = upright(widened(part.alpha, display.top), display.orientation)
    mask = None if part.mask is None else upright(part.mask, display.orientation)
    used = usual_range(pixels, alpha)
    return replace(part, pixels=pixels, alpha=alpha, mask=mask, used=used, no_data=None)
