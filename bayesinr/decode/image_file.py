"""Decoding a compressed file to the bytes of an image file, as the command line writes it.

A lossless or bounded file may hold its *source*, the very file that was compressed. That is given
back as it was, unless another format, a region, a page or a size is asked for.
"""

from typing import NamedTuple

from bayesinr.bitstream.container import NEEDS_TIFF, Container, Section
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.picture import decode_picture
from bayesinr.decode.source import check_drawable, source_file, unzipped_source
from bayesinr.errors import OutputError, explaining_shortage
from bayesinr.image.picture import Picture
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.registry import format_with_suffix, is_same_format, is_unzipped_format
from bayesinr.io.writing import format_of, image_file, written_suffixes
from bayesinr.losses import Loss
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.runtime.threads import available_cores


class Restored(NamedTuple):
    """An image file that a compressed one was decoded to."""

    data: Blob
    size: tuple[int, int]  # (height, width)
    losses: tuple[Loss, ...]
    picture: Picture | None = None  # What `data` was written from, unless it is the source.


def restore(
    file: CompressedFile, suffix: str | None, threads: int | None = None, run: Runner = directly
) -> Restored:
    """Return an image file with this extension, or with the usual one if that is `None`.

    `run` calls any image library, which may crash. With no count of `threads`, all cores are used.
    """
    container = file.container
    options = file.options
    threads = threads or available_cores()
    if suffix is None:
        suffix = usual_suffix(container, options)
    source = container.source
    if source and not options.is_derived and is_same_format(suffix, source.suffix):
        with explaining_shortage():
            data = source_file(file, threads, run)
        return Restored(data, _source_size(container), tuple(file.losses))
    if source and not options.is_derived and is_unzipped_format(suffix, source.suffix):
        with explaining_shortage():
            data = unzipped_source(file, threads, run)
        return Restored(data, _source_size(container), tuple(file.losses))

    if source:
        check_drawable(source)
    file_format = format_with_suffix(suffix)
    if not file_format or not file_format.writer:  # This fails before the work.
        wanted = "a region, a page or another size" if options.is_derived else "its picture"
        raise OutputError(f"{wanted} cannot be written as {suffix}; write {written_suffixes()}")
    format_name = file_format.name
    picture = decode_picture(file, threads, run, options._replace(as_stored=format_name == "TIFF"))
    data, writing_losses = image_file(picture, format_name)
    height, width = picture.pixels.shape[:2]
    return Restored(data, (height, width), (*picture.losses, *writing_losses), picture)


def usual_suffix(container: Container, options: DecodeOptions) -> str:
    """Return the extension of an image file that can hold all that this one decodes to."""
    form = container.form
    source = container.source
    if source:
        if not options.is_derived or not source.is_drawable:
            return source.suffix
        has_several_parts = bool(source.pixels)
        needs_tiff = has_several_parts or format_of(source.suffix) == "TIFF"
    else:
        needs_tiff = container.sections.get(Section.TAGS, b"")[:1] == bytes([NEEDS_TIFF])
    # An array of booleans that was taken as a picture has neither a source nor a scale.
    is_plain_picture = not source and Section.SCALE not in container.sections
    if form and not form.is_tiff and not (is_plain_picture and form.dtype == "|b1"):
        return npy.SUFFIX
    is_beyond_png = container.bands or container.pages or Section.SCALE in container.sections
    return ".tif" if needs_tiff or is_beyond_png else ".png"


def _source_size(container: Container) -> tuple[int, int]:
    """Return the source's (height, width). The header has 1x1 for an array that it cannot size."""
    form = container.form
    if form and container.size == (1, 1):
        return form.volume[1:3]
    return container.size
