"""A source file out of a compressed one: whole, or as a picture of some of it."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from bayesinr.errors import FormatError, ImageError, damaged
from bayesinr.image.cropping import check_page, cropped, ranges_of, selected
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.formats import plain
from bayesinr.io.formats.npy.layout import Npy
from bayesinr.io.formats.png.layout import Png
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff import reader as tiff
from bayesinr.io.formats.tiff.layout import slices_of
from bayesinr.io.layout import Layout, Volume, check_room
from bayesinr.io.limits import Limits
from bayesinr.io.page import picture_of_pages
from bayesinr.io.raster.layout import Rasters, Skeleton
from bayesinr.io.reading import explained, found_in, picture_in, picture_of_form
from bayesinr.io.whole import Whole
from bayesinr.pipeline.masks import StoredMasks
from bayesinr.pipeline.opened import Drawing, Opened
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner
from bayesinr.settings import within

_DECODING_SHARE = 0.97  # Of the time. The rest is joining.


def _joined(layout: Layout, volumes: list[Volume], compact: bool, how: Drawing) -> Blob:
    try:
        return layout.join(volumes, compact=compact, folder=how.spool_folder)
    except ImportError as error:
        raise FormatError(f"restoring it needs {error.name}; install it") from error


def volumes_of(opened: Opened, threads: int) -> list[Volume]:
    how = opened.how
    return opened.reader.volumes(
        threads, how.spool_folder, within(how.progress, 0, _DECODING_SHARE)
    )


def joined_file(
    opened: Opened, volumes: list[Volume], run: Runner, *, compact: bool = True
) -> Blob:
    if isinstance(opened.layout, Whole):  # libjxl may crash.
        return run(_joined, opened.layout, [], compact, Drawing())
    return _joined(opened.layout, volumes, compact, opened.how)


def stored_form(opened: Opened) -> Form | None:
    """Of the array that is its first volume, if it holds a source that is one."""
    form = opened.container.form
    if not form or not opened.container.source or not opened.layout.shapes:
        return None
    size, dtype = opened.layout.shapes[0]
    is_within = all(own <= most for own, most in zip(form.volume, size, strict=True))
    if not is_within or np.dtype(form.dtype).itemsize != dtype.itemsize:
        raise damaged("its array's shape does not fit its samples")
    return form


def stored_array(opened: Opened, form: Form, how: Drawing, threads: int) -> tuple[np.ndarray, Form]:
    """The region and the page that are asked for, as a volume, and their form."""
    slices, height, width, channels = form.volume
    rows, columns = ranges_of(how.region, width, height)
    pages = range(slices) if how.page is None else range(check_page(how.page, slices), how.page)
    form = form if how.page is None else form.of_one_slice()
    form = form.resized(len(columns), len(rows)) or form
    indices = pages, rows, columns, range(channels)
    volume = opened.reader.read(0, indices, threads, how.progress)
    return StoredMasks(opened).applied(volume, indices), form


def _of_tiff(opened: Opened, layout: Rasters, how: Drawing, threads: int) -> Picture | None:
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
            samples = opened.reader.read(volume, indices, threads)[0]
            how.progress((number - numbers[0] + 1) / len(numbers))
            return samples

        masks = StoredMasks(opened)
        founds = tiff.read_with(
            own, samples_of, only, how.as_stored, lambda n: masks.valid(n, *boxes[n])
        )
        picture = picture_of_pages(founds)
    return cropped(picture, [*sizes.values()], how.region)


def _of_png(opened: Opened, layout: Png, how: Drawing, threads: int) -> Picture | None:
    check_page(how.page or 1, 1)

    def found_of(rows: range, columns: range) -> list:
        indices = range(1), rows, columns, range(layout.shapes[0].size[3])
        samples = opened.reader.read(0, indices, threads, how.progress)
        part = replace(layout, width=len(columns), height=len(rows))
        with explained():
            return found_in(part.join([samples], compact=False), Limits(how.max_pixels))

    ranges = ranges_of(how.region, opened.container.width, opened.container.height)
    if opened.container.size == (layout.height, layout.width):
        with suppress(ImageError):  # An animation's frames do not fit another size.
            if (found := found_of(*ranges))[0].turn == 1:
                return cropped(picture_of_pages(found), [(layout.width, layout.height)], how.region)
    return None


def _needed_rows(
    opened: Opened, layout: Rasters, how: Drawing, threads: int
) -> list[Volume] | None:
    """Of a PNM or a BMP, with zeros for all but the region. A BMP's rows may run either way."""
    if (
        not (plain.is_pnm(layout.remainder) or layout.remainder.startswith(b"BM"))
        or len(layout.shapes) > 1
    ):
        return None
    (_, height, width, channels), samples = layout.shapes[0].size, np.zeros(*layout.shapes[0])
    rows, columns = ranges_of(how.region, width, height)
    for own in {
        rows,
        range(height - rows.stop, height - rows.start) if layout.remainder[:1] == b"B" else rows,
    }:
        part = opened.reader.read(0, (range(1), own, columns, range(channels)), threads)
        samples[:1, own.start : own.stop, columns.start : columns.stop] = part
    return [samples]


def source_picture(opened: Opened, how: Drawing, threads: int, run: Runner) -> Picture:
    """What reading the source leaves out is lost in this picture, though the file has it."""
    source, layout, limits = opened.container.source, opened.layout, Limits(how.max_pixels)
    assert source
    if not source.is_drawable:
        raise ImageError(
            f"it holds a {source.suffix or 'source'} file that cannot be converted; "
            "restore it in its own format and size"
        )
    if isinstance(layout, Npy):
        volume, form = stored_array(opened, layout.form, how, threads)
        return picture_of_form(lambda: form.array_of(volume), form, limits)
    picture = volumes = None
    if isinstance(layout, Png) and not how.is_all:
        picture = _of_png(opened, layout, how, threads)
    elif (
        isinstance(layout, Rasters)
        and not how.is_all
        and layout.remainder.startswith(tiff_pages.MAGICS)
    ):
        picture = _of_tiff(opened, layout, how, threads)
    if picture:
        return picture
    limits.check(*opened.container.size[::-1], pixels=opened.container.pixels)
    check_room(sum(shape.nbytes for shape in layout.shapes), how.max_pixels)
    if isinstance(layout, Rasters) and how.region:
        volumes = _needed_rows(opened, layout, how, threads)
    file = joined_file(opened, volumes or volumes_of(opened, threads), run, compact=False)
    whole = run(picture_in, bytes(file), limits, as_stored=how.as_stored)
    return selected(whole, how.region, how.page)
