"""Finding the choices that a fax page's coder made, of which its tags tell only some."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from bayesinr.io.formats.tiff import codes
from bayesinr.io.formats.tiff.page_kinds import TiffPage
from bayesinr.io.raster.geometry import (
    T4_IS_ALIGNED,
    T4_USES_ROW_ABOVE,
    Compression,
    FaxStyle,
    Raster,
)
from bayesinr.io.raster.segments import UNREADABLE, check_raster
from bayesinr.runtime.blobs import Blob

# T.4 sets the period by the page's resolution. The usual ones come first.
_PERIODS = (4, 2, 6, 8, 12, 16, 24, 1)


def with_fax_style(raster: Raster, page: TiffPage, file: Blob) -> Raster:
    """Return a fax page's raster with the style that gives all its segments byte for byte.

    Raises `ValueError` if no style does, as when a page was damaged on the telephone line.
    """
    for style in _possible_styles(raster, page):
        styled = raster._replace(predictor=style.number)
        with suppress(*UNREADABLE):
            check_raster(styled, file)
            return styled
    raise ValueError("its fax codes are not those that its pixels give")


def _possible_styles(raster: Raster, page: TiffPage) -> Iterator[FaxStyle]:
    """Yield the styles that a page's tags allow, with the likely ones first."""
    is_lowest_bit_first = page.fillorder != codes.HIGHEST_BIT_FIRST
    if raster.compression == Compression.FAX_RUNS:
        yield FaxStyle(is_lowest_bit_first, has_end=False, is_aligned=False, period=0)
        return
    if raster.compression == Compression.FAX_GROUP_4:
        for has_end in (True, False):
            yield FaxStyle(is_lowest_bit_first, has_end, is_aligned=False, period=0)
        return
    options = page.tags.valueof(codes.T4_OPTIONS, 0)
    periods = [0]
    if options & T4_USES_ROW_ABOVE:
        periods = [period for period in _PERIODS if period < raster.segment_height]
        periods.append(raster.segment_height)
    for period, has_end in product(periods, (False, True)):
        yield FaxStyle(is_lowest_bit_first, has_end, bool(options & T4_IS_ALIGNED), period)
