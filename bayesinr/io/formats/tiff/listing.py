"""Listing a TIFF's pages through tifffile, before any of their samples is read.

A *main* page is one of the picture, and no thumbnail or mask. It mostly holds one *slice* of the
picture. Some programs list only the first page of a large stack, and let the raw samples of all
the other slices follow it.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image import calibration
from bayesinr.image.form import Form
from bayesinr.image.ifd import Style
from bayesinr.image.scale import needs_scale
from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.axes import form_of
from bayesinr.io.formats.tiff.directories import check_directories
from bayesinr.io.formats.tiff.page_kinds import (
    TiffPage,
    colour_count,
    end_of_samples,
    is_grey,
    is_shown_as_stored,
    main_pages_among,
    orientation_of,
    part_count,
    size_of,
)
from bayesinr.io.formats.tiff.tags import PageTags, tags_of
from bayesinr.io.formats.unread import CAMERA_RAW_REFUSAL
from bayesinr.io.limits import Limits
from bayesinr.io.page import UPRIGHT
from bayesinr.io.raster.geometry import UNSIGNED
from bayesinr.limits import MAX_PIXELS, check_parts
from bayesinr.runtime.blobs import Blob, stream_of

_CANON_MARK = b"CR\2"  # It follows the header of a CR2.
_MARK_PLACE = slice(8, 11)
_MOSAIC_MODELS = (codes.COLOUR_FILTER_ARRAY, codes.LINEAR_RAW)
_MOST_PADDING = 16
_TRUNCATED = "cannot read the image: the file is truncated"


class Listing(NamedTuple):
    """A file's pages, as its headers give them."""

    data: Blob
    style: Style  # The byte order, and the size of an offset.
    all_pages: list[TiffPage]
    main_pages: list[TiffPage]
    slice_counts: list[int]  # For each main page.
    # If the file is one page that was taken from a stack with the stack's description, this is
    # how many slices that description tells of. Otherwise it is 0.
    slices_described: int = 0

    def counted_pages(self) -> Iterator[tuple[TiffPage, int]]:
        """Yield each main page, and how many slices it stands for."""
        return zip(self.main_pages, self.slice_counts, strict=True)

    @property
    def slice_count(self) -> int:
        """Return how many slices the picture has."""
        return sum(self.slice_counts)

    @property
    def part_count(self) -> int:
        """Return how many parts the picture has: each slice's colours, and each of its bands."""
        return sum(count * part_count(page) for page, count in self.counted_pages())

    @property
    def pixels(self) -> int:
        """Return how many pixels all the picture's parts have."""
        return sum(_pixels_of(page, count) for page, count in self.counted_pages())

    @property
    def is_measured(self) -> bool:
        """Return whether it has several pages or bands, or samples that no camera writes."""
        first = self.main_pages[0]
        bits = np.max(first.bitspersample)
        is_deep_grey = colour_count(first) == 1 and bits > 8
        is_wide = bits > 16 or first.sampleformat != UNSIGNED
        has_parts = len(self.main_pages) > 1 or self.slice_counts[0] * part_count(first) > 1
        return bool(has_parts or is_deep_grey or is_wide)

    @property
    def form(self) -> Form | None:
        """Return the form of the array that the main pages make, if they are alike."""
        first = self.main_pages[0]
        kinds = {(page.shaped, page.dtype, page.photometric) for page in self.main_pages}
        if len(kinds) > 1 or first.imagedepth > 1 or first.dtype is None:
            return None
        plane_count = first.shaped[0]
        is_plain = all(map(is_shown_as_stored, self.main_pages))
        is_shown = needs_scale(first.dtype) or (is_plain and (self.is_measured or plane_count == 1))
        return form_of(first, self.slice_count, is_shown)

    def tags_of(self, page: TiffPage, as_stored: bool = False) -> PageTags:
        """Return a page's tags, sorted by what becomes of them.

        With `as_stored`, any upright measurement keeps its values, as a scientific file does.
        """
        first = self.main_pages[0]
        is_measured = self.is_measured
        has_several_planes = sum(self.slice_counts[:2]) > 1 or first.samplesperpixel > 1
        is_stack = (is_measured and has_several_planes) or first.imagedepth > 1
        tags = tags_of(self.data, self.style, page, is_stack, is_measured)
        if as_stored and is_measured and orientation_of(page) == UPRIGHT:
            tags.is_scientific = True
        return tags


@contextmanager
def listed(
    data: Blob, max_pixels: int, only: int | None = None, limits: Limits | None = None
) -> Iterator[Listing]:
    """Open a TIFF, and yield its listing. A camera's raw file, or a file that is cut, is refused.

    With `only`, the page of that index is the one main page. `limits` are given if all the main
    pages will be read into memory, and are then checked.
    """
    import tifffile

    style = _style_of(data)
    has_all_pages = check_directories(data, style, max_pixels)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        pages = _all_pages(tiff)
        if _is_camera_raw(pages, data):
            raise CAMERA_RAW_REFUSAL.error()
        if only is None:
            listing = _listing_of_all(data, style, pages)
        else:
            listing = Listing(data, style, pages, [tiff.pages[only].aspage()], [1])
        if limits:
            _check_limits(listing, limits)
        if max(end_of_samples(page, count) for page, count in listing.counted_pages()) > len(data):
            raise ImageError(_TRUNCATED)
        if only is None and not has_all_pages:
            raise ImageError(f"{_TRUNCATED}, and lacks some pages")
        yield listing


def count_pixels(data: Blob) -> int:
    """Return how many pixels all a TIFF's slices and bands have, even if the file is cut."""
    import tifffile

    check_directories(data, _style_of(data), MAX_PIXELS)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        pages = main_pages_among(_all_pages(tiff))
        return sum(_pixels_of(page, _slices_in(page, is_alone=len(pages) == 1)) for page in pages)


def _style_of(data: Blob) -> Style:
    """Return the byte order and the offset size of a file that has TIFF's signature."""
    style = Style.of(data)
    assert style
    return style


def _all_pages(tiff: Any) -> list[TiffPage]:
    """Return the pages of a file that tifffile has opened, each followed by those inside it."""
    pages = []
    for outer in (page.aspage() for page in tiff.pages):
        for page in (outer, *(outer.pages or ())):
            pages.append(page.aspage())
            check_parts(len(pages), 0, 0)
    if not pages:
        raise ImageError("it is a TIFF with no page that can be read")
    return pages


def _is_camera_raw(pages: list[TiffPage], data: Blob) -> bool:
    """Return whether it is a CR2, a DNG, or any file with a page of a sensor's raw values."""
    is_canon = data[_MARK_PLACE] == _CANON_MARK and pages[0].compression == codes.OLD_JPEG
    has_mosaic = any(page.photometric in _MOSAIC_MODELS for page in pages)
    return is_canon or has_mosaic or codes.DNG_VERSION in pages[0].tags


def _listing_of_all(data: Blob, style: Style, pages: list[TiffPage]) -> Listing:
    """Return the listing with all the main pages."""
    main_pages = main_pages_among(pages)
    is_alone = len(pages) == 1
    counts = [_slices_in(page, is_alone) for page in main_pages]
    if is_alone and counts[0] > 1 and _is_taken_from_stack(pages[0], len(data)):
        return Listing(data, style, pages, main_pages, [1], slices_described=counts[0])
    return Listing(data, style, pages, main_pages, counts)


def _slices_in(page: TiffPage, is_alone: bool) -> int:
    """Return how many slices a page stands for, by what tifffile, MetaMorph or ImageJ wrote."""
    with suppress(Exception):  # A description may hold anything.
        fields = calibration.shaped(page.description.encode()) or {}
        is_raw_run = page.is_final
        if not is_raw_run or not (is_alone or fields.get("truncated")):
            return 1
        if fields:
            return max(int(math.prod(fields["shape"]) // page.size), 1)
        if page.is_stk:
            return int(page.tags[codes.METAMORPH_PLANES].count)
        return max(int((page.parent.imagej_metadata or {}).get("images", 1)), 1)
    return 1


def _is_taken_from_stack(page: TiffPage, file_size: int) -> bool:
    """Return whether a page that tells of a stack was saved alone, and is no stack that is cut."""
    if end_of_samples(page, 2) <= file_size:
        return False
    samples_start = page.dataoffsets[0]
    bytes_after = file_size - samples_start - page.nbytes
    directory_follows = page.offset > samples_start
    return bool(directory_follows or bytes_after < _MOST_PADDING)


def _pixels_of(page: TiffPage, slice_count: int) -> int:
    """Return how many pixels all the parts of a page of this many slices have."""
    return int(slice_count * part_count(page) * page.imagelength * page.imagewidth)


def _check_limits(listing: Listing, limits: Limits) -> None:
    """Raise an error if reading all the main pages is past the limits."""
    parts = listing.part_count
    pixels = listing.pixels
    is_measured = listing.is_measured or is_grey(listing.main_pages[0])
    for width, height in set(map(size_of, listing.main_pages)):
        limits.check(width, height, parts=parts, pixels=pixels, is_measured=is_measured)
