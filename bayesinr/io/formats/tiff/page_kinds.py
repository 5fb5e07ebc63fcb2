"""What kind of page a TIFF directory describes, what its samples are, and where they lie.

A *main* page is one of the picture. The others are thumbnails, the coarser levels of a pyramid,
and masks. A pixel's samples are its colours and then its *extras*, which are alpha or bands.
"""

from typing import Any

import numpy as np

from bayesinr.io.formats.tiff import codes
from bayesinr.io.page import UPRIGHT

TiffPage = Any  # tifffile's, which is imported only when a TIFF is met.

_COLOURS_OF_MODEL = {
    codes.RGB: 3,
    codes.YCBCR: 3,
    codes.CIE_LAB: 3,
    codes.ICC_LAB: 3,
    codes.INKS: 4,
}


def role_of(page: TiffPage) -> int:
    """Return 0 for a main page, and otherwise its bits `IS_REDUCED` and `IS_MASK`."""
    return int(page.subfiletype & (codes.IS_REDUCED | codes.IS_MASK))


def main_pages_among(pages: list[TiffPage]) -> list[TiffPage]:
    """Return the main pages. If none is marked as such, the first page is taken for one."""
    return [page for page in pages if not role_of(page)] or pages[:1]


def size_of(page: TiffPage) -> tuple[int, int]:
    """Return a page's width and height, as it is stored."""
    return page.imagewidth, page.imagelength


def orientation_of(page: TiffPage) -> int:
    """Return the value of a page's orientation tag, which may be an impossible one."""
    return page.tags.valueof(codes.ORIENTATION, UPRIGHT)


def colour_count(page: TiffPage) -> int:
    """Return how many of a pixel's samples make one colour. With too few, each is a band."""
    count = _COLOURS_OF_MODEL.get(page.photometric, 1)
    ink_set = page.tags.valueof(codes.INK_SET, codes.CMYK)
    has_other_inks = page.photometric == codes.INKS and ink_set != codes.CMYK
    return 1 if has_other_inks or page.samplesperpixel < count else count


def extras_of(page: TiffPage) -> list[int]:
    """Return what each extra sample means, as a value of the tag `EXTRA_SAMPLES`.

    A fourth sample of RGB that is not declared at all is alpha, as other readers have it.
    """
    is_four_of_rgb = page.photometric == codes.RGB and page.samplesperpixel == 4
    if is_four_of_rgb and codes.EXTRA_SAMPLES not in page.tags:
        return [codes.ALPHA]
    return list(page.extrasamples)


def is_alpha(extra: int) -> bool:
    """Return whether an extra sample of this meaning is alpha, premultiplied or not."""
    return extra in (codes.PREMULTIPLIED, codes.ALPHA)


def is_grey(page: TiffPage) -> bool:
    """Return whether it is shown in grey. Instruments write such pages, and cameras do not."""
    return colour_count(page) == 1 and page.photometric != codes.PALETTE


def is_shown_as_stored(page: TiffPage) -> bool:
    """Return whether a viewer shows its samples with no palette, inversion, scaling or turn."""
    return (
        page.photometric in (codes.BLACK_IS_ZERO, codes.RGB)
        and page.bitspersample in (8, 16)
        and orientation_of(page) == UPRIGHT
        and codes.PREMULTIPLIED not in extras_of(page)
    )


def part_count(page: TiffPage) -> int:
    """Return how many parts a page becomes: one for its colours and one a band, at each depth."""
    alpha_count = 1 if any(map(is_alpha, extras_of(page))) else 0
    band_count = max(page.samplesperpixel - colour_count(page) - alpha_count, 0)
    return int(page.imagedepth * (1 + band_count))


def stored_samples(page: TiffPage) -> np.ndarray:
    """Decode a page, and return its (planes, depth, height, width, samples side by side).

    Raises `OSError` if it does not say how its several samples are arranged. tifffile would then
    decode one plane, and leave the others as whatever was in memory.
    """
    is_arranged = page.planarconfig in (codes.SIDE_BY_SIDE, codes.IN_PLANES)
    if page.samplesperpixel > 1 and not is_arranged:
        raise OSError("its header is damaged")
    return page.asarray(squeeze=False, maxworkers=1)


def segment_size(page: TiffPage) -> tuple[int, int]:
    """Return the rows and the columns of a whole strip or tile of a page."""
    if page.is_tiled:
        return page.tilelength, page.tilewidth
    return min(page.rowsperstrip or page.imagelength, page.imagelength), page.imagewidth


def segment_spans(page: TiffPage) -> list[tuple[int, int]]:
    """Return the offsets of the start and the end of each strip or tile that a page lists."""
    places = zip(page.dataoffsets, page.databytecounts, strict=False)
    return [(start, start + length) for start, length in places]


def end_of_samples(page: TiffPage, slice_count: int = 1) -> int:
    """Return the offset where a page's samples end, if it stands for this many raw slices."""
    if slice_count > 1:
        return int(page.dataoffsets[0] + slice_count * page.nbytes)
    return max((end for _, end in segment_spans(page)), default=0)
