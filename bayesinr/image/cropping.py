"""Taking a region or one page out of a picture, with tags that are right for what is taken.

A *region* is a rectangle of (left, top, width, height) in pixels. Users number pages from 1.
"""

from dataclasses import replace

import numpy as np

from bayesinr.errors import ConfigError
from bayesinr.image import calibration
from bayesinr.image.picture import Picture, joined
from bayesinr.image.regridding import GridChange, Size
from bayesinr.image.resizing import retagged
from bayesinr.losses import Loss, LossKind
from bayesinr.settings import Rectangle

_DESCRIPTION_LOST = Loss(
    LossKind.CALIBRATION, "its description is dropped: it tells of other pages"
)


def check_page(page: int, count: int) -> int:
    """Return the index from 0 of a page's number, or raise `ConfigError` if there is no such."""
    if not 1 <= page <= count:
        raise ConfigError(f"it has no page {page}: its pages are 1 to {count}")
    return page - 1


def ranges_of(region: Rectangle | None, width: int, height: int) -> tuple[range, range]:
    """Return the rows and the columns of a region, or with `None` of the whole picture.

    It raises `ConfigError` if the region is not within a picture of this width and height.
    """
    left, top, across, down = region or (0, 0, width, height)
    if left + across > width or top + down > height:
        raise ConfigError(
            f"the region {left},{top},{across},{down} is not within its {width}x{height} pixels"
        )
    return range(top, top + down), range(left, left + across)


def page_and_region(picture: Picture, region: Rectangle | None, page: int | None) -> Picture:
    """Return a region of one page of a whole picture. `None` stands for all of either."""
    if page is not None:
        pages = [picture, *picture.pages]
        chosen = pages[check_page(page, len(pages))]
        if picture.pages:
            picture = alone(replace(chosen, form=picture.form))
    sizes = [(kept.pixels.shape[1], kept.pixels.shape[0]) for kept in (picture, *picture.pages)]
    return cropped(picture, sizes, region)


def alone(page: Picture) -> Picture:
    """Return one of several pages as a picture of its own, without what tells of the others."""
    tags = tuple(tag for tag in page.calibration if tag.code != calibration.DESCRIPTION)
    losses = [_DESCRIPTION_LOST] if tags != page.calibration else []
    form = page.form.of_one_slice() if page.form else None
    return replace(page, calibration=tags, pages=(), form=form).losing(*losses)


def cropped(picture: Picture, sizes: list[Size], region: Rectangle | None) -> Picture:
    """Return a region of every band and page, or with `None` the picture as it is.

    `sizes` has each page's whole (width, height), which its tags describe. Its samples may have
    been cropped already, by a decoder that decoded only that region.
    """
    if not region:
        return picture
    pages = []
    for page, size in zip((picture, *picture.pages), sizes, strict=True):
        colours = _cropped_part(page, size, region)
        bands = tuple(_cropped_part(band, size, region) for band in page.bands)
        pages.append(replace(colours, bands=bands, pages=()))
    return joined(pages)


def _cropped_part(part: Picture, size: Size, region: Rectangle) -> Picture:
    """Return a region of a page's colours or of a band, whose whole (width, height) is `size`."""
    width, height = size
    rows, columns = ranges_of(region, width, height)
    box = np.s_[rows.start : rows.stop, columns.start : columns.stop]
    if part.pixels.shape[:2] == (height, width):
        part = replace(
            part,
            pixels=np.ascontiguousarray(part.pixels[box]),
            alpha=None if part.alpha is None else part.alpha[box],
            stored=part.values[box] if part.scale else None,
        )
    if part.mask is not None and part.mask.shape == (height, width):
        part = replace(part, mask=part.mask[box])
    return retagged(part, GridChange(old=size, new=region[2:], scales=(1, 1), origin=region[:2]))
