"""From stored sample values to what a viewer shows: depth, inversion, palette and orientation."""

from dataclasses import replace

import numpy as np

from bayesinr.image import calibration
from bayesinr.image.picture import Home, Picture, usual_range

WHITE_IS_ZERO, PALETTE = 0, 3  # Of TIFF's photometric interpretations.


def widened(samples: np.ndarray, top: int) -> np.ndarray:
    """From 0 to `top`, to all of 8 bits or of 16."""
    full, dtype = (255, np.uint8) if top < 256 else (65535, np.uint16)
    if top == full:
        return samples.astype(dtype, copy=False)
    table = np.rint(np.arange(top + 1) * (full / top)).astype(dtype)
    return table[np.minimum(samples.astype(dtype, copy=False), top)]


def upright(samples: np.ndarray, orientation: int) -> np.ndarray:
    samples = samples.swapaxes(0, 1) if orientation > 4 else samples
    down, across = (-1 if orientation in x else 1 for x in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return np.ascontiguousarray(samples[::down, ::across])


def through_palette(indices: np.ndarray, colour_map: np.ndarray) -> np.ndarray:
    """`colour_map` is a TIFF's: 16-bit reds, then greens, then blues. Deep indices stay deep."""
    colours = colour_map.reshape(3, -1).T.astype(np.uint16)
    colours = colours * 257 if colours.max() < 256 else colours  # As old programs wrote it.
    colours = colours if indices.dtype == np.uint16 else (colours >> 8).astype(np.uint8)
    return colours.take(indices[..., 0], 0, mode="clip")


def shown(picture: Picture) -> Picture:
    """A scientific TIFF keeps its stored values, with the tags that say how to show them.

    This applies those tags, for whatever cannot hold them.
    """
    return picture.each_page(_shown_page)


def _shown_page(page: Picture) -> Picture:
    entries = calibration.as_entries(page.calibration)
    tags = {x: own.numbers for x in calibration.DISPLAY if (own := entries.get(x)) and own.data}
    if not tags:
        return page
    depth = 8 * page.pixels.itemsize
    bits, kind, turn = (
        tags.get(code, [usual])[0]
        for code, usual in ((calibration.BITS, depth), (calibration.PHOTOMETRIC, None), (274, 1))
    )
    top = 2 ** (int(bits) if depth - 8 < bits <= depth and bits >= 1 else depth) - 1
    colour_map = np.array(tags.get(calibration.COLOUR_MAP, []))

    def part_shown(part: Picture, kind: int | None = None) -> Picture:
        pixels = widened(part.pixels, top)
        if kind == PALETTE and colour_map.size and not colour_map.size % 3:
            pixels = through_palette(part.pixels, np.nan_to_num(colour_map))
        elif kind == WHITE_IS_ZERO:
            pixels = ~pixels
        alpha = None if part.alpha is None else upright(widened(part.alpha, top), turn)
        pixels = upright(pixels, turn)
        mask = None if part.mask is None else upright(part.mask, turn)
        used = usual_range(pixels, alpha)
        return replace(part, pixels=pixels, alpha=alpha, mask=mask, used=used, no_data=None)

    rest = (x for x in page.calibration if x.home != Home.TIFF or x.code not in tags)
    bands = tuple(map(part_shown, page.bands))
    return replace(part_shown(page, kind), bands=bands, calibration=tuple(rest))
