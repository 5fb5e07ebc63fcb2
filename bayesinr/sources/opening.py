"""Opening a source: as a picture to code, or as a file to give back."""

from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.format.source import SUFFIX, Packing, SourceHeader
from bayesinr.images.comparing import largest_error
from bayesinr.images.formats import jpeg
from bayesinr.images.formats import png as png_format
from bayesinr.images.formats import tiff as tiff_format
from bayesinr.images.formats.found import Limits, Undrawn
from bayesinr.images.picture import Picture
from bayesinr.images.reading import file_bytes, is_image, other_kind, picture_in
from bayesinr.settings import Keep, Target, check_file_size
from bayesinr.sources import plain, png, tiff
from bayesinr.sources.layout import Layout, Split
from bayesinr.sources.rasters import Rasters
from bayesinr.sources.whole import Whole

_KEPT_WHOLE = "--lossless keeps the file as it is, metadata and all"
_MAGICS = {".png": (png_format.MAGIC,), ".tif": tiff_format.MAGICS, ".jpg": (jpeg.MAGIC,)}


class Keeping(Enum):
    """Which sources are kept as files, to be given back."""

    NONE = auto()
    MEASUREMENTS = auto()
    ALL = auto()

    @classmethod
    def of(cls, target: Target, keep: Keep) -> "Keeping":
        """A file that is given back has all its metadata, so stripping codes only the picture."""
        if keep == Keep.NONE:
            return cls.NONE
        if target.max_error is not None:
            return cls.ALL
        return cls.MEASUREMENTS if target.is_default else cls.NONE

    def takes(self, is_measurement: bool) -> bool:
        return self == Keeping.ALL or (self == Keeping.MEASUREMENTS and is_measurement)


def is_source(path: Path, keeping: Keeping) -> bool:
    """Whether `compress` takes it from a folder."""
    return is_image(path) or bool((kind := other_kind(path)) and keeping.takes(kind.is_measurement))


def why_skipped(path: Path) -> str | None:
    """For a picture that is no source."""
    return (kind := other_kind(path)) and f"{kind.cause}; {_KEPT_WHOLE}"


class SourceFile(NamedTuple):
    data: bytes
    header: SourceHeader  # But for its packing and its error.
    size: tuple[int, int]  # (width, height) as it is shown, or (1, 1) if that is not known.
    is_grey: bool
    is_measurement: bool
    split: Split


def split_of(data: bytes, max_pixels: int) -> Split:
    """Whatever goes wrong in taking it apart, the file can still be kept whole."""
    splitter: Callable[[bytes], Split | None] = plain.split
    if data.startswith((png_format.MAGIC, *tiff_format.MAGICS)):
        splitter = png.split if data.startswith(png_format.MAGIC) else tiff.split
    try:
        split = splitter(data)
    except MemoryError:
        raise
    except Exception:
        split = None
    return split or Split(Whole.of(data, max_pixels), [])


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


def open_source(
    source: Path | bytes, name: str, keeping: Keeping, limits: Limits
) -> Picture | SourceFile:
    """A damaged file is refused, even where it could be kept."""
    data, suffix = file_bytes(source, limits), Path(name).suffix
    suffix = suffix if SUFFIX.fullmatch(suffix) else ""
    if not name:  # It came through a pipe.
        suffix = next((x for x, magic in _MAGICS.items() if data.startswith(magic)), "")
    try:
        picture = picture_in(data, limits, name)
    except Undrawn as error:
        if not keeping.takes(is_measurement := error.is_measurement):
            raise ImageError(f"{error}; {_KEPT_WHOLE}") from error
        header, size, is_grey = SourceHeader(Packing.STORED, suffix), error.size, False
    else:
        if not keeping.takes(is_measurement := picture.is_measurement):
            return picture
        header, size = _header_of(picture, suffix), picture.pixels.shape[1::-1]
        is_grey = picture.pixels.shape[2] == 1
        del picture
    check_file_size(len(data), limits.max_pixels)
    split = split_of(data, limits.max_pixels)
    return SourceFile(data, header, (size[0], size[1]), is_grey, is_measurement, split)


def layout_of(packing: Packing, content: bytes, max_pixels: int) -> Layout:
    if packing == Packing.PNG:
        return png.Png.unpack(content, max_pixels)
    if packing == Packing.RASTERS:
        return Rasters.unpack(content, max_pixels)
    return Whole(packing, content, max_pixels)


def error_against(layout: Layout, arrays: list[np.ndarray], file: bytes) -> int | None:
    """The largest error of the samples. `None` if `file` differs in anything else."""
    with suppress(ValueError, OSError, RuntimeError, SyntaxError):
        if layout.describes(file):
            return max(map(largest_error, layout.read(file), arrays), default=0)
    return None
