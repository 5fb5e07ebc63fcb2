"""Opening a source: as a picture to code, or as a file to give back."""

from collections.abc import Callable
from enum import Enum, auto
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.source import SUFFIX, Packing, SourceHeader
from bayesinr.errors import ImageError, LimitError
from bayesinr.image.form import Form
from bayesinr.image.metadata import has_position
from bayesinr.image.picture import Picture
from bayesinr.io.formats import jpeg
from bayesinr.io.formats import plain_layout as plain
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
from bayesinr.io.page import Undrawn
from bayesinr.io.raster.layout import Rasters
from bayesinr.io.reading import (
    DICOM_OR_FITS,
    explained,
    file_bytes,
    is_dicom,
    is_image,
    is_raw,
    other_kind,
    picture_in,
)
from bayesinr.io.whole import Whole
from bayesinr.runtime.blobs import HELD_BYTES, Blob, FileBytes
from bayesinr.settings import (
    MAX_SIDE,
    Keep,
    Target,
    check_file_size,
    check_parts,
    streamed_limit,
)

_KEPT_WHOLE = "--lossless keeps the file as it is, metadata and all"
_MAGICS = {".png": (png_format.MAGIC,), ".tif": tiff_pages.MAGICS, ".jpg": (jpeg.MAGIC,)}
_MAGICS |= {npy.SUFFIX: (npy.MAGIC,)}
_DRAWN_PIXELS = 2**24  # A larger TIFF is not read as a picture first.


class Keeping(Enum):
    """Which sources are kept as files, to be given back."""

    NONE = auto()
    ARRAYS = auto()  # They have no metadata to strip.
    MEASUREMENTS = auto()
    ALL = auto()

    @classmethod
    def of(cls, target: Target, keep: Keep) -> "Keeping":
        """A file that is given back has all its metadata, so stripping codes only the picture."""
        if target.max_error is None and not target.is_default:
            return cls.NONE
        if keep == Keep.NONE:
            return cls.ARRAYS
        return cls.MEASUREMENTS if target.is_default else cls.ALL

    def takes(self, is_measurement: bool) -> bool:
        return self == Keeping.ALL or (self == Keeping.MEASUREMENTS and is_measurement)


def is_source(path: Path, keeping: Keeping) -> bool:
    """Whether `compress` takes it from a folder."""
    return is_image(path) or bool((kind := other_kind(path)) and keeping.takes(kind.is_measurement))


def why_skipped(path: Path) -> str | None:
    """For a picture that is no source."""
    return (kind := other_kind(path)) and f"{kind.cause}; {_KEPT_WHOLE}"


class SourceFile(NamedTuple):
    data: bytes | None  # Unless it is too large to hold, or is an array in memory.
    header: SourceHeader  # But for its packing and its error.
    size: tuple[int, int]  # (width, height) as it is shown, or (1, 1) if that is not known.
    is_grey: bool
    is_measurement: bool
    split: Split
    has_position: bool = False  # Whether its metadata gives a GPS position.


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


def _header_of(picture: Picture, suffix: str) -> SourceHeader:
    has_parts = bool(picture.bands or picture.pages)
    return SourceHeader(
        packing=Packing.STORED,
        suffix=suffix,
        is_drawable=True,
        is_deep=bool(picture.used),
        has_alpha=picture.alpha is not None,
        bands=len(picture.bands),
        pages=len(picture.pages),
        pixels=sum(part.area for part in picture.parts()) * has_parts,
    )


def _of_form(split: Split, form: Form, suffix: str, max_pixels: int) -> SourceFile:
    (slices, height, width, channels), is_deep = form.volume, form.dtype != "|u1"
    check_parts(1, form.pixels, streamed_limit(max_pixels))
    bands = 0 if form.has_colours else max(channels - 1, 0)
    header = SourceHeader(Packing.ARRAY, suffix, is_drawable=bool(form.pixels), is_deep=is_deep)
    if form.pixels != width * height or max(width, height) > MAX_SIDE:
        header = header._replace(bands=bands, pages=max(slices - 1, 0), pixels=form.pixels)
    header = header._replace(has_alpha=form.has_colours and channels in (2, 4))
    return SourceFile(None, header, (width, height), bool(bands) or channels < 3, True, split)


def open_array(given: Array, keeping: Keeping, limits: Limits) -> Picture | SourceFile:
    if keeping == Keeping.NONE:
        return given.picture(limits)
    return _of_form(array.split_of_array(*given), given.form, npy.SUFFIX, limits.max_pixels)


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
        header = _header_of(first, suffix)._replace(pages=sum(own.counts) - 1, pixels=own.pixels)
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
                return (
                    _of_form(split, split.form, suffix, max_pixels)
                    if split and split.form
                    else None
                )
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
        header, size = _header_of(picture, suffix), picture.pixels.shape[1::-1]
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
