"""Opening what the user gave to be compressed: as a picture to code, or as a file to give back.

Which of the two it becomes depends on the target (see `Keeping`). A file to give back is split into
its samples and its layout if its format allows, and is otherwise kept whole.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.source import Packing, SourceHeader, suffix_of
from bayesinr.errors import ImageError, LimitError
from bayesinr.image.metadata import has_position
from bayesinr.image.picture import Picture
from bayesinr.io.failures import WAY_TO_KEEP, Undrawn, explained
from bayesinr.io.formats.npy.splitting import source_in_memory
from bayesinr.io.inputs import Array
from bayesinr.io.layout import Layout, Split
from bayesinr.io.limits import Limits
from bayesinr.io.page import picture_of_pages
from bayesinr.io.reading import (
    check_picture_may_be_coded,
    file_bytes,
    is_image,
    picture_in,
    refusal_for,
    why_only_kept,
)
from bayesinr.io.registry import (
    all_formats,
    format_in,
    format_to_split,
    recompressor_for,
    refusal_by_name,
)
from bayesinr.io.source import Keeping, SourceFile, header_of
from bayesinr.io.whole import FrameDecoder, Whole
from bayesinr.limits import check_file_size
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes


def is_source(path: Path, keeping: Keeping) -> bool:
    """Return whether `compress` takes this file from a folder."""
    if is_image(path):
        return keeping.takes(is_measurement=True) or not why_only_kept(path)
    refusal = refusal_for(path)
    return refusal is not None and keeping.takes(refusal.is_measurement)


def why_skipped(path: Path) -> str | None:
    """Return why a file that is no source is skipped, or `None` if it holds no picture at all."""
    refusal = refusal_for(path)
    cause = refusal.cause if refusal else why_only_kept(path)
    return f"{cause}; {WAY_TO_KEEP}" if cause else None


def open_array(array: Array, keeping: Keeping, limits: Limits) -> Picture | SourceFile:
    """Return an array as a picture, or as the `.npy` file that would hold it if it is kept."""
    if keeping == Keeping.NONE:
        return array.picture(limits)
    return source_in_memory(array.values, array.form, limits.max_pixels)


def open_source(
    source: Path | bytes, name: str, keeping: Keeping, limits: Limits
) -> Picture | SourceFile:
    """Return a file's picture, or the file taken apart if it is of a kind that is kept.

    `name` is empty for a file that came through a pipe. A damaged file is refused, even where it
    could be kept.
    """
    lazy_data = source_bytes(source)
    suffix = _suffix_to_restore(name, lazy_data)
    if not refusal_by_name(name):
        unread = _opened_unread(lazy_data, suffix, keeping, limits.max_pixels)
        if unread:
            return unread
    if not keeping.takes(is_measurement=True):
        check_picture_may_be_coded(lazy_data)
    data = lazy_data if isinstance(lazy_data, bytes) else file_bytes(source, limits)
    try:
        picture, size = _picture_and_size(data, name, keeping, limits)
    except Undrawn as error:
        if not keeping.takes(error.is_measurement):
            raise ImageError(f"{error}; {WAY_TO_KEEP}") from error
        header = SourceHeader(Packing.STORED, suffix)
        size = error.size
        is_measurement = error.is_measurement
        is_grey = is_located = False
    else:
        if not keeping.takes(picture.is_measurement):
            return picture
        header = header_of(picture, suffix)
        is_measurement = picture.is_measurement
        is_grey = picture.pixels.shape[2] == 1
        is_located = has_position(picture)
        del picture  # Splitting decodes the samples again, so this makes room for them.
    check_file_size(len(data), limits.max_pixels)
    split = split_of(data, limits.max_pixels)
    return SourceFile(data, header, size, is_grey, is_measurement, split, is_located)


def source_bytes(source: Path | bytes) -> Blob:
    """Return a file's bytes. Those of a large file stay on disk until they are asked for."""
    if isinstance(source, bytes):
        return source
    with explained():
        data = FileBytes(source)
        return data if len(data) > HELD_BYTES else source.read_bytes()


def split_of(data: Blob, max_pixels: int) -> Split:
    """Return a file taken apart. Whatever else goes wrong in that, the file is kept whole."""
    file_format = format_to_split(data)
    split = None
    if file_format and file_format.splitter:
        try:
            split = file_format.splitter.split(data, max_pixels)
        except (MemoryError, LimitError, ImportError):
            raise
        except Exception:
            pass  # Image readers raise nearly every type on a file that they do not expect.
    return split or Split(Whole(Packing.STORED, bytes(data), max_pixels), [])


def layout_of(
    container: Container, content: bytes, max_pixels: int, decode_frame: FrameDecoder
) -> Layout:
    """Return the layout of the source that a container holds, from its packed `content`."""
    assert container.source
    packing = container.source.packing
    recompressor = recompressor_for(packing)
    if recompressor:
        return recompressor.layout(content, max_pixels, decode_frame)
    for entry in all_formats():
        layouts = (entry.splitter.layout, *entry.splitter.variants) if entry.splitter else ()
        for layout in layouts:
            if layout.packing == packing:
                return layout.unpack(content, container.form, max_pixels)
        for retired_packing, unpack in entry.retired_packings:
            if retired_packing == packing:
                return Whole(packing, content, max_pixels, partial(unpack, content, max_pixels))
    return Whole(packing, content, max_pixels)


def _picture_and_size(
    data: bytes, name: str, keeping: Keeping, limits: Limits
) -> tuple[Picture, tuple[int, int]]:
    """Return a file's picture and (width, height). If the file is kept, a miniature may serve."""
    file_format = format_in(data)
    is_kept = keeping == Keeping.ALL and not refusal_by_name(name)
    if is_kept and file_format and file_format.read_miniature:
        with explained():
            miniature = file_format.read_miniature(data, limits)
            if miniature:
                return picture_of_pages([miniature.page]), miniature.shown_size
    picture = picture_in(data, limits, name)
    height, width = picture.pixels.shape[:2]
    return picture, (width, height)


def _suffix_to_restore(name: str, data: Blob) -> str:
    """Return the extension that the file is given back with. It may be empty."""
    if not name:
        file_format = format_in(data)
        return file_format.piped_suffix if file_format else ""
    return suffix_of(name)


def _opened_unread(data: Blob, suffix: str, keeping: Keeping, max_pixels: int) -> SourceFile | None:
    """Return the file taken apart without its picture being read, if its format can do that."""
    file_format = format_in(data)
    if not file_format or not file_format.splitter or not file_format.splitter.open_unread:
        return None
    with suppress(Undrawn), explained():  # A file with no picture can still be kept whole.
        return file_format.splitter.open_unread(data, suffix, keeping, max_pixels)
    return None
