"""Reading a region or a page of a TIFF that a compressed file holds, without joining the file.

The held layout has all the file's bytes but its samples. So tifffile can list the pages of its
`Skeleton`, and only the samples that are wanted are decoded from the compressed file's tiles.
"""

import numpy as np

from bayesinr.image.cropping import check_page, cropped, ranges_of
from bayesinr.image.ifd import Style
from bayesinr.image.picture import Picture
from bayesinr.image.scale import needs_scale
from bayesinr.io.failures import explained
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.directories import may_have_masks
from bayesinr.io.formats.tiff.listing import Listing, listed
from bayesinr.io.formats.tiff.masks import mask_pages, read_mask
from bayesinr.io.formats.tiff.page_kinds import extras_of, is_alpha, orientation_of, size_of
from bayesinr.io.formats.tiff.reading import read_with
from bayesinr.io.formats.tiff.splitting import place_of, slice_places
from bayesinr.io.limits import Limits
from bayesinr.io.page import UPRIGHT, picture_of_pages
from bayesinr.io.part import HeldSamples, MaskPlaces, Part, StoredMasks
from bayesinr.io.raster.layout import RasterLayout, Skeleton
from bayesinr.runtime.memory import require_memory

_COPIES_OF_MASK = 3  # While a mask that is kept as bytes is being decoded.


def read_part(layout: RasterLayout, samples: HeldSamples, part: Part) -> Picture | None:
    """Return the picture of the part, unless a main page is turned or is not held as samples."""
    if part.is_all:
        return None
    with explained(), listed(Skeleton(layout), part.max_pixels) as listing:
        if any(orientation_of(page) != UPRIGHT for page in listing.main_pages):
            return None
        places = slice_places(listing, layout)
        if not places:
            return None
        only = None if part.page is None else check_page(part.page, len(places))
        numbers = range(len(places)) if only is None else range(only, only + 1)
        sizes = [size_of(page) for page, count in listing.counted_pages() for _ in range(count)]
        boxes = {number: ranges_of(part.region, *sizes[number]) for number in numbers}
        _check_limits(list(boxes.values()), part.max_pixels)
        masks = StoredMasks(_masks_in(listing, layout), samples)
        shapes = layout.shapes

        def samples_of(number: int) -> np.ndarray:
            """Return the (rows, columns, samples) in the region of the slice of this number."""
            place = places[number]
            channels = range(shapes[place.volume].size[3])
            indices = range(place.number, place.number + 1), *boxes[number], channels
            (window,) = samples.read(place.volume, indices, part.threads)
            part.progress((number - numbers.start + 1) / len(numbers))
            return window

        def mask_of(number: int) -> np.ndarray | None:
            """Return the region of the mask of the slice of this number, if it has one."""
            return masks.valid(number, *boxes[number])

        picture = picture_of_pages(read_with(listing, samples_of, only, part.as_stored, mask_of))
    return cropped(picture, [sizes[number] for number in numbers], part.region)


def _check_limits(boxes: list[tuple[range, range]], max_pixels: int) -> None:
    """Raise an error if the rows and columns that are wanted of each slice are too many."""
    pixels = sum(len(rows) * len(columns) for rows, columns in boxes)
    rows, columns = boxes[0]
    Limits(max_pixels).check(len(columns), len(rows), parts=len(boxes), pixels=pixels)


def find_masks(layout: RasterLayout, max_pixels: int) -> MaskPlaces:
    """Return where each slice's internal mask is held. One that is no raster is decoded now."""
    skeleton = Skeleton(layout)
    style = Style.of(skeleton[:4])
    if style and not may_have_masks(skeleton, style):
        return {}
    with explained(), listed(skeleton, max_pixels) as listing:
        return _masks_in(listing, layout)


def _masks_in(listing: Listing, layout: RasterLayout) -> MaskPlaces:
    """Return what `find_masks` does, for a file whose pages are listed already."""
    places: MaskPlaces = {}
    masks = mask_pages(listing.all_pages)
    first_slice = 0
    for page, count in listing.counted_pages():
        mask = masks.get(page.offset)
        if mask is not None:
            place = place_of(listing, layout, mask, 1)
            if not place:
                require_memory(_COPIES_OF_MASK * mask.nbytes)
            places[first_slice] = place or read_mask(mask)
        first_slice += count
    return places


def why_not_in_c(layout: RasterLayout, max_pixels: int) -> str | None:
    """Return what kind of TIFF it is, if the C decoder cannot draw it."""
    with explained(), listed(Skeleton(layout), max_pixels) as listing:
        pages = listing.main_pages
        if any(page.photometric >= codes.INKS for page in pages):
            return "a TIFF in CMYK, Lab or YCbCr"
        if not slice_places(listing, layout) or any(page.is_subifd for page in pages):
            return "a TIFF with a page that is not held as samples"
        for page in pages:
            extras = extras_of(page)
            has_alpha = not needs_scale(page.dtype) and any(map(is_alpha, extras))
            if has_alpha and extras[0] != codes.ALPHA:
                return "a TIFF whose alpha is premultiplied, or follows a further band"
    return None
