"""Reading part of a held source: the original file that a compressed file can give back."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image.cropping import check_page, cropped, ranges_of
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.image.scale import needs_scale
from bayesinr.io.failures import explained
from bayesinr.io.formats import plain
from bayesinr.io.formats.npy.layout import Npy
from bayesinr.io.formats.png import chunks as png
from bayesinr.io.formats.png.layout import Png
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff import reader as tiff
from bayesinr.io.formats.tiff.layout import place_of, slices_of
from bayesinr.io.formats.tiff.masks import mask_pages, read_mask
from bayesinr.io.formats.tiff.pages import ALPHA, PREMULTIPLIED, extras_of
from bayesinr.io.layout import Layout, Volume
from bayesinr.io.limits import Limits
from bayesinr.io.page import picture_of_pages
from bayesinr.io.part import ArrayPart, HeldSamples, MaskPlaces, Part, SlicePlace, StoredMasks
from bayesinr.io.raster.layout import Rasters, Skeleton
from bayesinr.io.reading import found_in, picture_of_form
from bayesinr.runtime.memory import require_memory


def masks_of(layout: Layout, samples: HeldSamples, max_pixels: int) -> StoredMasks:
    """Return the source's masks of valid pixels. Most formats have none."""
    places: MaskPlaces = {}
    if isinstance(layout, Rasters) and layout.remainder.startswith(tiff_pages.MAGICS):
        with explained(), tiff_pages.listed(Skeleton(layout), max_pixels) as listing:
            masks = mask_pages(listing.every)
            first_slice = 0
            for page, count in zip(listing.pages, listing.counts, strict=True):
                mask = masks.get(page.offset)
                if mask is not None:
                    place = place_of(listing, layout, mask, 1)
                    if not place:
                        require_memory(3 * mask.nbytes)
                    places[first_slice] = SlicePlace(*place) if place else read_mask(mask)
                first_slice += count
    return StoredMasks(places, samples)


def array_of_part(
    layout: Layout, samples: HeldSamples, form: Form, part: Part
) -> tuple[np.ndarray, Form]:
    """Return the part of the source's array as a volume, masked if it has masks, and its form."""
    indices, part_form = ArrayPart.of(form, part)
    volume = samples.read(0, indices, part.threads, part.progress)
    return masks_of(layout, samples, part.max_pixels).applied(volume, indices), part_form


def picture_of_part(layout: Layout, samples: HeldSamples, part: Part) -> Picture | None:
    """Return the picture of the part, or `None` if the whole file must be joined and read."""
    if isinstance(layout, Npy):
        volume, form = array_of_part(layout, samples, layout.form, part)
        return picture_of_form(lambda: form.array_of(volume), form, Limits(part.max_pixels))
    if isinstance(layout, Png) and not part.is_all:
        return _of_png(layout, samples, part)
    is_tiff = isinstance(layout, Rasters) and layout.remainder.startswith(tiff_pages.MAGICS)
    if isinstance(layout, Rasters) and is_tiff and not part.is_all:
        return _of_tiff(layout, samples, part)
    return None


def _of_tiff(layout: Rasters, held: HeldSamples, how: Part) -> Picture | None:
    with explained(), tiff_pages.listed(Skeleton(layout), how.max_pixels) as own:
        pages = [x for x, count in zip(own.pages, own.counts, strict=True) for _ in range(count)]
        is_turned = any(x.tags.valueof(274, 1) != 1 for x in own.pages)
        if is_turned or not (slices := slices_of(own, layout)):
            return None
        only = None if how.page is None else check_page(how.page, len(slices))
        numbers = range(len(slices)) if only is None else [only]
        sizes = {n: (pages[n].imagewidth, pages[n].imagelength) for n in numbers}
        boxes = {n: ranges_of(how.region, *size) for n, size in sizes.items()}
        pixels = sum(len(rows) * len(columns) for rows, columns in boxes.values())
        rows, columns = boxes[numbers[0]]
        Limits(how.max_pixels).check(len(columns), len(rows), parts=len(numbers), pixels=pixels)

        def samples_of(number: int) -> np.ndarray:
            volume, own = slices[number]
            indices = range(own, own + 1), *boxes[number], range(layout.shapes[volume].size[3])
            samples = held.read(volume, indices, how.threads)[0]
            how.progress((number - numbers[0] + 1) / len(numbers))
            return samples

        masks = masks_of(layout, held, how.max_pixels)
        founds = tiff.read_with(
            own, samples_of, only, how.as_stored, lambda n: masks.valid(n, *boxes[n])
        )
        picture = picture_of_pages(founds)
    return cropped(picture, [*sizes.values()], how.region)


def _of_png(layout: Png, held: HeldSamples, how: Part) -> Picture | None:
    check_page(how.page or 1, 1)

    def found_of(rows: range, columns: range) -> list:
        indices = range(1), rows, columns, range(layout.shapes[0].size[3])
        samples = held.read(0, indices, how.threads, how.progress)
        part = replace(layout, width=len(columns), height=len(rows))
        with explained():
            return found_in(part.join([samples], compact=False), Limits(how.max_pixels))

    ranges = ranges_of(how.region, *how.shown_size)
    if how.shown_size == (layout.width, layout.height):
        with suppress(ImageError):  # An animation's frames do not fit another size.
            if (found := found_of(*ranges))[0].turn == 1:
                return cropped(picture_of_pages(found), [(layout.width, layout.height)], how.region)
    return None


def volumes_for_region(layout: Layout, held: HeldSamples, how: Part) -> list[Volume] | None:
    """Of a PNM or a BMP, with zeros for all but the region. A BMP's rows may run either way."""
    if (
        not how.region
        or not isinstance(layout, Rasters)
        or not (plain.is_pnm(layout.remainder) or layout.remainder.startswith(b"BM"))
        or len(layout.shapes) > 1
    ):
        return None
    (_, height, width, channels), samples = layout.shapes[0].size, np.zeros(*layout.shapes[0])
    rows, columns = ranges_of(how.region, width, height)
    for own in {
        rows,
        range(height - rows.stop, height - rows.start) if layout.remainder[:1] == b"B" else rows,
    }:
        part = held.read(0, (range(1), own, columns, range(channels)), how.threads)
        samples[:1, own.start : own.stop, columns.start : columns.stop] = part
    return [samples]


def _tiff_in_c(layout: Rasters, max_pixels: int) -> str | None:
    with explained(), tiff_pages.listed(Skeleton(layout), max_pixels) as own:
        if any(page.photometric >= tiff_pages.INKS for page in own.pages):
            return "a TIFF in CMYK, Lab or YCbCr"
        if not slices_of(own, layout) or any(page.is_subifd for page in own.pages):
            return "a TIFF with a page that is not held as samples"
        for extras in (extras_of(x) for x in own.pages if not needs_scale(x.dtype)):
            if extras[:1] != [ALPHA] and {ALPHA, PREMULTIPLIED} & {*extras}:
                return "a TIFF whose alpha is premultiplied, or follows a further band"
    return None


def why_not_in_c(
    layout: Layout, form: Form | None, is_drawable: bool, max_pixels: int
) -> str | None:
    """Return what kind of file the source is, if the C decoder cannot draw it."""
    if isinstance(layout, Npy) or (isinstance(layout, Rasters) and form and form.is_shown):
        return None
    if not is_drawable or not isinstance(layout, Png | Rasters):
        return "a file that is kept as bytes"
    if isinstance(layout, Png):
        names = {name for name, _ in png.chunks(png.MAGIC + layout.before)}
        is_hidden = b"acTL" in names and b"fcTL" not in names
        return "an animation that hides its default image" if is_hidden else None
    if layout.remainder.startswith(tiff_pages.MAGICS):
        return _tiff_in_c(layout, max_pixels)
    return None if plain.is_pnm(layout.remainder) else "a BMP or a TGA"
