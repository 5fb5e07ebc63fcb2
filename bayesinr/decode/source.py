"""Decoding a compressed file that holds its *source*, the very file that was compressed.

Such a file has the source's samples as *volumes*, arrays of (slices, rows, columns, channels), and
all its other bytes as a *layout*. *Joining* those gives the source back. A picture, or a region or
a page of one, can often be had without joining: `io/held.py` knows for which formats.
"""

from pathlib import Path

import numpy as np

from bayesinr.bitstream.source import Packing, SourceHeader
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.frames import Frames
from bayesinr.decode.large_volumes import all_volumes
from bayesinr.decode.options import DecodeOptions
from bayesinr.errors import FormatError, ImageError, damaged
from bayesinr.image.cropping import page_and_region
from bayesinr.image.display import upright
from bayesinr.image.form import Form
from bayesinr.image.picture import Picture, plain
from bayesinr.io.failures import explained
from bayesinr.io.gzip_files import DAMAGED, unzipped
from bayesinr.io.held import array_of_part, picture_of_part, volumes_for_region
from bayesinr.io.layout import Layout, Volume, check_room
from bayesinr.io.limits import Limits
from bayesinr.io.part import Part
from bayesinr.io.raster.gzipped import GzipLayout
from bayesinr.io.reading import pages_in, picture_in
from bayesinr.io.registry import recompressor_for
from bayesinr.progress import within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner

_DECODING_SHARE = 0.97  # Of the time. The rest goes to joining.


def source_file(file: CompressedFile, threads: int, run: Runner) -> Blob:
    """Return the bytes of the source. `run` calls any image library, which may crash."""
    return _join(file, _decode_volumes(file, threads), threads, run, compact=True)


def unzipped_source(file: CompressedFile, threads: int, run: Runner) -> Blob:
    """Return the bytes that a source inflates to, which is a gzip file."""
    layout = file.layout
    if isinstance(layout, GzipLayout):
        volumes = _decode_volumes(file, threads)
        return _join_layout(layout.content, volumes, True, file.options.spool_folder)
    try:
        return unzipped(source_file(file, threads, run), most_bytes=file.options.max_pixels)
    except DAMAGED as error:
        raise ImageError("it holds a damaged gzip file; restore that under its own name") from error


def check_drawable(header: SourceHeader) -> None:
    """Raise an error unless a source has a picture, and so can be converted."""
    if not header.is_drawable:
        raise ImageError(
            f"it holds a {header.suffix or 'source'} file that cannot be converted; "
            "restore it in its own format and size"
        )


def source_picture(
    file: CompressedFile, options: DecodeOptions, threads: int, run: Runner
) -> Picture:
    """Return the source's picture, or the region and the page of it that are asked for.

    Whatever reading the source would leave out is lost in this picture, though the file holds it.
    """
    header = file.container.source
    assert header
    layout = file.layout
    check_drawable(header)
    wanted = _wanted_part(file, options, threads)
    picture = picture_of_part(layout, file.reader, wanted)
    if picture:
        return picture

    # The source has to be joined, and then read as any image file is.
    limits = Limits(options.max_pixels)
    limits.check(file.container.width, file.container.height, pixels=file.container.pixels)
    check_room(sum(shape.nbytes for shape in layout.shapes), options.max_pixels)
    volumes = volumes_for_region(layout, file.reader, wanted) or _decode_volumes(file, threads)
    source = _join(file, volumes, threads, run, compact=False)
    del volumes  # Reading the source makes its samples anew.
    whole = run(picture_in, bytes(source), limits, as_stored=options.as_stored)
    return page_and_region(whole, options.region, options.page)


def source_thumbnail(file: CompressedFile) -> Picture | None:
    """Return the upright thumbnail that the source has of itself, if it can be decoded alone."""
    header = file.container.source
    recompressor = recompressor_for(header.packing) if header else None
    if not recompressor:
        return None
    max_pixels = file.options.max_pixels
    frames = Frames(file.prior, thread_count=1)
    thumbnail = recompressor.thumbnail(file.packed_layout, max_pixels, frames.decode)
    if not thumbnail:
        return None
    with explained():
        (page,) = pages_in(thumbnail.file, Limits(max_pixels))
    return plain(upright(page.pixels, thumbnail.orientation))


def source_form(file: CompressedFile) -> Form | None:
    """Return the shape, axes and type of the source, if the file holds one that is an array."""
    form = file.container.form
    if not form or not file.container.source or not file.layout.shapes:
        return None
    volume = file.layout.shapes[0]
    fits = all(length <= most for length, most in zip(form.volume, volume.size, strict=True))
    if not fits or np.dtype(form.dtype).itemsize != volume.dtype.itemsize:
        raise damaged("its array's shape does not fit its samples")
    return form


def source_array(file: CompressedFile, form: Form, threads: int) -> np.ndarray:
    """Return the region and the page that are asked for, of a source that has this form."""
    wanted = _wanted_part(file, file.options, threads)
    volume, wanted_form = array_of_part(file.layout, file.reader, form, wanted)
    return wanted_form.array_of(volume)


def _wanted_part(file: CompressedFile, options: DecodeOptions, threads: int) -> Part:
    """Return what the options ask of the source, in the terms of the formats' readers."""
    assert file.container.source
    return Part(
        region=options.region,
        page=options.page,
        shown_size=(file.container.width, file.container.height),
        as_stored=options.as_stored,
        max_pixels=options.max_pixels,
        threads=threads,
        progress=options.progress,
        form=source_form(file),
        page_count=file.container.source.pages + 1,
        rescalings=file.container.rescalings,
    )


def _decode_volumes(file: CompressedFile, threads: int) -> list[Volume]:
    """Return all the source's samples, of which large ones are never all in memory."""
    progress = within(file.options.progress, 0, _DECODING_SHARE)
    return all_volumes(file.reader, threads, file.options.spool_folder, progress)


def _join(
    file: CompressedFile, volumes: list[Volume], threads: int, run: Runner, *, compact: bool
) -> Blob:
    """Return the source with these samples. If it is only read again, it need not be `compact`."""
    if file.container.holds_coefficients:
        return _join_layout(file.layout_on(threads), [], compact, None)
    if file.layout.packing == Packing.JPEG_XL:  # libjxl rebuilds this, and may crash.
        return run(_join_layout, file.layout, [], compact, None)
    return _join_layout(file.layout, volumes, compact, file.options.spool_folder)


def _join_layout(layout: Layout, volumes: list[Volume], compact: bool, folder: Path | None) -> Blob:
    """Join a layout with its samples, or raise an error that names a library which is missing."""
    try:
        return layout.join(volumes, compact=compact, folder=folder)
    except ImportError as error:
        raise FormatError(f"restoring it needs {error.name}; install it") from error
