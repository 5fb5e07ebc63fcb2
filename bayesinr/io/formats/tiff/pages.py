"""Listing a TIFF's pages, through tifffile, and what their headers say of them."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, cast

import numpy as np

from bayesinr.errors import ImageError
from bayesinr.image import calibration
from bayesinr.image.display import PALETTE
from bayesinr.image.form import Form
from bayesinr.image.ifd import Style
from bayesinr.image.scale import needs_scale
from bayesinr.io.failures import Undrawn
from bayesinr.io.formats.tiff import axes as tiff_axes
from bayesinr.io.formats.tiff import tags as tiff_tags
from bayesinr.io.formats.tiff.tags import PageTags
from bayesinr.io.limits import Limits
from bayesinr.limits import MAX_PIXELS, check_parts
from bayesinr.runtime.blobs import Blob, stream_of

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
RAW = "it is a camera's raw file"
BLACK_IS_ZERO, RGB, INKS, YCBCR = 1, 2, 5, 6
PREMULTIPLIED, ALPHA = 1, 2
_MOSAICS, _OLD_JPEG, JPEG, _DNG_VERSION = (32803, 34892), 6, 7, 50706
IS_REDUCED, IS_MASK = 1, 4  # Bits of a page's NewSubfileType.
_MOST_PADDING = 16
_TRUNCATED = "cannot read the image: the file is truncated"


def all_pages(tiff: Any) -> list[Any]:
    """Each followed by those inside it."""
    pages = []
    for outer in (page.aspage() for page in tiff.pages):
        for page in (outer, *(outer.pages or ())):
            pages.append(page.aspage())
            check_parts(len(pages), 0, 0)
    if not pages:
        raise ImageError("it is a TIFF with no page that can be read")
    return pages


def is_raw(pages: list[Any], start: Blob) -> bool:
    is_canon = start[8:11] == b"CR\2" and pages[0].compression == _OLD_JPEG
    return (
        is_canon or _DNG_VERSION in pages[0].tags or any(x.photometric in _MOSAICS for x in pages)
    )


def main_pages(pages: list[Any]) -> list[Any]:
    """Without the thumbnails, the coarser copies and the masks."""
    return [x for x in pages if not x.subfiletype & (IS_REDUCED | IS_MASK)] or pages[:1]


def planes_of(page: Any, is_alone: bool) -> int:
    """How many planes a page stands for. Some programs list only the first of a large stack."""
    with suppress(Exception):  # A description may hold anything.
        fields = calibration.shaped(page.description.encode()) or {}
        if not page.is_final or not (is_alone or fields.get("truncated")):
            return 1
        if fields:
            return max(int(math.prod(fields["shape"]) // page.size), 1)
        if page.is_stk:
            return int(page.tags[33629].count)
        return max(int((page.parent.imagej_metadata or {}).get("images", 1)), 1)
    return 1


def extras_of(page: Any) -> list[int]:
    """A fourth sample of RGB that is not declared at all is alpha, as other readers have it."""
    is_undeclared = (page.photometric, page.samplesperpixel) == (RGB, 4) and 338 not in page.tags
    return [ALPHA] if is_undeclared else [*page.extrasamples]


def colours_of(page: Any) -> int:
    """How many of its samples are one colour. With too few of them, each is a band."""
    count = {RGB: 3, YCBCR: 3, INKS: 4, 8: 3, 9: 3}.get(page.photometric, 1)
    is_other_inks = page.photometric == INKS and page.tags.valueof(332, 1) != 1
    return 1 if is_other_inks or page.samplesperpixel < count else count


def is_grey(page: Any) -> bool:
    """Return whether it is shown in grey. Instruments write such pages, and cameras do not."""
    return colours_of(page) == 1 and page.photometric != PALETTE


def _is_plain(page: Any) -> bool:
    """Whether a viewer shows its samples as they are stored."""
    return (
        page.photometric in (BLACK_IS_ZERO, RGB)
        and page.bitspersample in (8, 16)
        and page.tags.valueof(calibration.ORIENTATION, 1) == 1
        and PREMULTIPLIED not in extras_of(page)
    )


def _parts(page: Any) -> int:
    has_alpha = any(x in (PREMULTIPLIED, ALPHA) for x in extras_of(page))
    return int(page.imagedepth * max(1 + page.samplesperpixel - colours_of(page) - has_alpha, 1))


def area_of(data: Blob) -> int:
    import tifffile

    tiff_tags.check_directories(data, cast(Style, Style.of(data)), MAX_PIXELS)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        pages = main_pages(all_pages(tiff))
        counts = (_parts(x) * planes_of(x, len(pages) == 1) for x in pages)
        return sum(n * x.imagelength * x.imagewidth for n, x in zip(counts, pages, strict=True))


def end_of_samples(page: Any, count: int = 1) -> int:
    if count > 1:
        return int(page.dataoffsets[0] + count * page.nbytes)
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)


def _is_saved_alone(page: Any, size: int) -> bool:
    """As a page that was taken from a stack is, with the stack's description."""
    start = page.dataoffsets[0]
    return bool(page.offset > start or size - start - page.nbytes < _MOST_PADDING)


class Listing(NamedTuple):
    """A file's pages, as its headers give them."""

    data: Blob
    style: Style
    every: list[Any]
    pages: list[Any]  # The main ones,
    counts: list[int]  # and how many slices each stands for.
    told: int  # By the first page, if that is a stack's description on one of its slices.

    @property
    def parts(self) -> list[int]:
        return [count * _parts(page) for count, page in zip(self.counts, self.pages, strict=True)]

    @property
    def pixels(self) -> int:
        areas = (page.imagelength * page.imagewidth for page in self.pages)
        return int(sum(n * area for n, area in zip(self.parts, areas, strict=True)))

    @property
    def is_measured(self) -> bool:
        first, bits = self.pages[0], np.max(self.pages[0].bitspersample)
        is_deep = (colours_of(first) == 1 and bits > 8) or bits > 16 or first.sampleformat != 1
        return bool(len(self.pages) > 1 or self.counts[0] * _parts(first) > 1 or is_deep)

    def tags_of(self, page: Any, as_stored: bool = False) -> PageTags:
        """`as_stored` has any upright measurement keep its values, as a scientific file does."""
        is_stack = self.is_measured and (
            sum(self.counts[:2]) > 1 or self.pages[0].samplesperpixel > 1
        )
        is_stack |= self.pages[0].imagedepth > 1
        tags = tiff_tags.tags_of(self.data, self.style, page, is_stack, self.is_measured)
        is_upright = page.tags.valueof(calibration.ORIENTATION, 1) == 1
        tags.is_scientific |= as_stored and self.is_measured and is_upright
        return tags

    @property
    def form(self) -> Form | None:
        """If its pages are alike."""
        first = self.pages[0]
        if (
            len({(x.shaped, x.dtype, x.photometric) for x in self.pages}) > 1
            or first.imagedepth > 1
        ):
            return None
        is_shown = first.dtype is not None and (
            needs_scale(first.dtype)
            or (all(map(_is_plain, self.pages)) and (self.is_measured or first.shaped[0] == 1))
        )
        return tiff_axes.form_of(first, sum(self.counts), is_shown)


@contextmanager
def listed(
    data: Blob, max_pixels: int, only: int | None = None, limits: Limits | None = None
) -> Iterator[Listing]:
    """Of every page, or `only` the one of this number. A file that is cut is refused.

    `limits` are for reading it whole.
    """
    import tifffile

    style = Style.of(data)
    assert style
    is_whole = tiff_tags.check_directories(data, style, max_pixels)
    with tifffile.TiffFile(stream_of(data)) as tiff:
        if is_raw(every := all_pages(tiff), data):
            raise Undrawn(RAW)
        pages = main_pages(every) if only is None else [tiff.pages[only].aspage()]
        counts = [planes_of(page, len(every) == 1) if only is None else 1 for page in pages]
        is_part = counts[0] > 1 == len(every) and end_of_samples(pages[0], 2) > len(data)
        told = counts[0] if is_part and _is_saved_alone(pages[0], len(data)) else 0
        own = Listing(data, style, every, pages, [1] if told else counts, told)
        parts, pixels = sum(own.parts), own.pixels
        is_measured = own.is_measured or is_grey(pages[0])
        for width, height in {(x.imagewidth, x.imagelength) for x in pages} if limits else ():
            assert limits
            limits.check(width, height, parts=parts, pixels=pixels, is_measured=is_measured)
        if max(map(end_of_samples, pages, own.counts)) > len(data):
            raise ImageError(_TRUNCATED)
        if only is None and not is_whole:
            raise ImageError(f"{_TRUNCATED}, and lacks some pages")
        yield own
