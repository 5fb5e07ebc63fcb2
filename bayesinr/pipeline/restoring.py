"""A source file out of a compressed one: whole, or as a picture of some of it."""

import numpy as np

from bayesinr.errors import FormatError, ImageError, damaged
from bayesinr.image.cropping import selected
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture
from bayesinr.io.held import array_of_part, picture_of_part, volumes_for_region
from bayesinr.io.layout import Layout, Volume, check_room
from bayesinr.io.limits import Limits
from bayesinr.io.part import Part
from bayesinr.io.reading import picture_in
from bayesinr.io.whole import Whole
from bayesinr.pipeline.opened import Drawing, Opened
from bayesinr.progress import within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner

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


def _part(opened: Opened, how: Drawing, threads: int) -> Part:
    """Return what `how` asks of the source that a file holds."""
    return Part(
        region=how.region,
        page=how.page,
        shown_size=(opened.container.width, opened.container.height),
        as_stored=how.as_stored,
        max_pixels=how.max_pixels,
        threads=threads,
        progress=how.progress,
    )


def stored_array(opened: Opened, form: Form, how: Drawing, threads: int) -> tuple[np.ndarray, Form]:
    """The region and the page that are asked for, as a volume, and their form."""
    return array_of_part(opened.layout, opened.reader, form, _part(opened, how, threads))


def source_picture(opened: Opened, how: Drawing, threads: int, run: Runner) -> Picture:
    """What reading the source leaves out is lost in this picture, though the file has it."""
    source, layout, limits = opened.container.source, opened.layout, Limits(how.max_pixels)
    assert source
    if not source.is_drawable:
        raise ImageError(
            f"it holds a {source.suffix or 'source'} file that cannot be converted; "
            "restore it in its own format and size"
        )
    part = _part(opened, how, threads)
    picture = picture_of_part(layout, opened.reader, part)
    if picture:
        return picture
    limits.check(*opened.container.size[::-1], pixels=opened.container.pixels)
    check_room(sum(shape.nbytes for shape in layout.shapes), how.max_pixels)
    volumes = volumes_for_region(layout, opened.reader, part)
    file = joined_file(opened, volumes or volumes_of(opened, threads), run, compact=False)
    whole = run(picture_in, bytes(file), limits, as_stored=how.as_stored)
    return selected(whole, how.region, how.page)
