"""Opening a source: as a picture to code, or as a file to give back."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.source import SUFFIX, Packing, SourceHeader
from bayesinr.errors import ImageError, LimitError
from bayesinr.image.metadata import has_position
from bayesinr.image.picture import Picture
from bayesinr.io.failures import Undrawn, explained
from bayesinr.io.formats import plain_layout as plain
from bayesinr.io.formats.jpeg import segments as jpeg
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.formats.npy import layout as array
from bayesinr.io.formats.png import chunks as png_format
from bayesinr.io.formats.png import layout as png
from bayesinr.io.formats.tiff import layout as tiff
from bayesinr.io.formats.tiff import pages as tiff_pages
from bayesinr.io.formats.tiff import reader as tiff_format
from bayesinr.io.inputs import Array
from bayesinr.io.layout import Layout, Split
from bayesinr.io.limits import Limits
from bayesinr.io.raster.layout import Rasters
from bayesinr.io.reading import (
    DICOM_OR_FITS,
    file_bytes,
    is_dicom,
    is_image,
    is_raw,
    other_kind,
    picture_in,
)
from bayesinr.io.source import Keeping, SourceFile, header_of, source_of_array
from bayesinr.io.whole import Whole
from bayesinr.limits import check_file_size, check_parts, streamed_limit
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes

_KEPT_WHOLE = "--lossless keeps the file as it is, metadata and all"
_MAGICS = {".png": (png_format.MAGIC,), ".tif": tiff_pages.MAGICS, ".jpg": (jpeg.MAGIC,)}
_MAGICS |= {npy.SUFFIX: (npy.MAGIC,)}
_DRAWN_PIXELS = 2**24  # A larger TIFF is not read as a picture first.


def is_source(path: Path, keeping: Keeping) -> bool:
    """Whether `compress` takes it from a folder."""
    return is_image(path) or bool((kind := other_kind(path)) and keeping.takes(kind.is_measurement))


def why_skipped(path: Path) -> str | None:
    """For a picture that is no source."""
    return (kind := other_kind(path)) and f"{kind.cause}; {_KEPT_WHOLE}"


def split_of(data: Blob, max_pixels: int) -> Split:
    """Whatever goes wrong in taking it apart, the file can still be kept whole."""
    if is_dicom(data):
        return Split(Whole.of(bytes(data), max_pixels), [])
    start = data[:8]
    splitter: Callable[[], Split | None]
    if start.startswith(tiff_pages.MAGICS):
        splitter = partial(tiff.split, data, max_pixels)
    elif start.startswith(npy.MAGIC):
        splitter = partial(array.split, data)
    else:
        splitter = partial(png.split if start == png_format.MAGIC else plain.split, bytes(data))
    try:
        split = splitter()
    except (MemoryError, LimitError):
        raise
    except Exception:
        split = None
    return split or Split(Whole.of(bytes(data), max_pixels), [])


def open_array(given: Array, keeping: Keeping, limits: Limits) -> Picture | SourceFile:
    if keeping == Keeping.NONE:
        return given.picture(limits)
    return source_of_array(array.split_of_array(*given), npy.SUFFIX, limits.max_pixels)


def _streamed_tiff(data: Blob, suffix: str, keeping: Keeping, max_pixels: int) -> SourceFile | None:
    """A large one that is kept, and whose main pages are rasters. No page is held whole."""
    with tiff_pages.listed(data, max_pixels) as own:
        if own.pixels <= _DRAWN_PIXELS and len(data) <= HELD_BYTES:
            return None
        check_parts(1, own.pixels, streamed_limit(max_pixels))
        page = own.pages[0]
        if page.dtype is None or page.dtype.kind == "c" or page.photometric > tiff_pages.INKS:
            return None
        pixel = np.zeros((1, 1, page.samplesperpixel), page.dtype)
        (found,) = tiff_format.read_with(own, lambda _: pixel, 0)
        first = found.picture()
        if not keeping.takes(is_measurement := first.is_measurement or own.is_measured):
            return None
        split = tiff.split_listed(own, max_pixels)
        if (
            not split
            or not isinstance(split.layout, Rasters)
            or not tiff.slices_of(own, split.layout)
        ):
            return None
        header = header_of(first, suffix)._replace(pages=sum(own.counts) - 1, pixels=own.pixels)
        size = (page.imagewidth, page.imagelength)[:: -1 if found.turn > 4 else 1]
        is_grey = first.pixels.shape[2] == 1
        return SourceFile(
            None, header, (size[0], size[1]), is_grey, is_measurement, split, has_position(first)
        )


def _streamed(data: Blob, suffix: str, keeping: Keeping, max_pixels: int) -> SourceFile | None:
    try:
        with explained():
            if data[:8].startswith(npy.MAGIC) and keeping != Keeping.NONE:
                split = array.split(data)
                return source_of_array(split, suffix, max_pixels) if split and split.form else None
            if data[:8].startswith(tiff_pages.MAGICS) and keeping.takes(True):
                return _streamed_tiff(data, suffix, keeping, max_pixels)
    except Undrawn:  # It can still be kept whole.
        pass
    return None


def source_bytes(source: Path | bytes) -> Blob:
    """A large file stays on disk."""
    if isinstance(source, bytes):
        return source
    with explained():
        data = FileBytes(source)
        return data if len(data) > HELD_BYTES else source.read_bytes()


def open_source(
    source: Path | bytes, name: str, keeping: Keeping, limits: Limits
) -> Picture | SourceFile:
    """A damaged file is refused, even where it could be kept."""
    lazy, suffix = source_bytes(source), Path(name).suffix
    suffix = suffix if SUFFIX.fullmatch(suffix) else ""
    if not name:  # It came through a pipe.
        suffix = next((x for x, magic in _MAGICS.items() if lazy[:8].startswith(magic)), "")
    may_be_drawn = not is_raw(name) and not is_dicom(lazy)
    if may_be_drawn and (streamed := _streamed(lazy, suffix, keeping, limits.max_pixels)):
        return streamed
    data = lazy if isinstance(lazy, bytes) else file_bytes(source, limits)
    try:
        if is_dicom(data):
            raise DICOM_OR_FITS.error()
        picture = picture_in(data, limits, name)
    except Undrawn as error:
        if not keeping.takes(is_measurement := error.is_measurement):
            raise ImageError(f"{error}; {_KEPT_WHOLE}") from error
        header, size, is_grey = SourceHeader(Packing.STORED, suffix), error.size, False
        is_located = False
    else:
        if not keeping.takes(is_measurement := picture.is_measurement):
            return picture
        header, size = header_of(picture, suffix), picture.pixels.shape[1::-1]
        is_grey = picture.pixels.shape[2] == 1
        is_located = has_position(picture)
        del picture
    check_file_size(len(data), limits.max_pixels)
    split = split_of(data, limits.max_pixels)
    return SourceFile(data, header, (size[0], size[1]), is_grey, is_measurement, split, is_located)


def layout_of(container: Container, content: bytes, max_pixels: int) -> Layout:
    assert container.source
    packing = container.source.packing
    if packing == Packing.PNG:
        return png.Png.unpack(content, max_pixels)
    if packing == Packing.RASTERS:
        return Rasters.unpack(content, max_pixels)
    if packing == Packing.ARRAY:
        return array.Npy.unpack(content, container.form, max_pixels)
    return Whole(packing, content, max_pixels)
