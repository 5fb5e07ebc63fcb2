"""A region or a page of a picture, with tags that are right for it."""

from dataclasses import replace

import numpy as np

from bayesinr.errors import ConfigError
from bayesinr.image import calibration
from bayesinr.image.picture import Picture, joined
from bayesinr.image.resizing import retagged
from bayesinr.losses import Loss, LossKind
from bayesinr.settings import Rectangle

_OTHER_PAGES = Loss(LossKind.CALIBRATION, "its description is dropped: it tells of other pages")


def check_page(page: int, count: int) -> int:
    """Gives its index."""
    if not 1 <= page <= count:
        raise ConfigError(f"it has no page {page}: its pages are 1 to {count}")
    return page - 1


def ranges_of(region: Rectangle | None, width: int, height: int) -> tuple[range, range]:
    """Its rows and its columns."""
    left, top, across, down = region or (0, 0, width, height)
    if left + across > width or top + down > height:
        raise ConfigError(
            f"the region {left},{top},{across},{down} is not within its {width}x{height} pixels"
        )
    return range(top, top + down), range(left, left + across)


def _cropped_part(part: Picture, size: tuple[int, int], region: Rectangle) -> Picture:
    rows, columns = ranges_of(region, *size)
    box = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
    if part.pixels.shape[1::-1] == size:
        part = replace(
            part,
            pixels=np.ascontiguousarray(part.pixels[box]),
            alpha=None if part.alpha is None else part.alpha[box],
            stored=part.values[box] if part.scale else None,
        )
    if part.mask is not None and part.mask.shape[::-1] == size:
        part = replace(part, mask=part.mask[box])
    return retagged(part, calibration.Change(size, region[2:], (1, 1), region[:2]))


def cropped(picture: Picture, sizes: list[tuple[int, int]], region: Rectangle | None) -> Picture:
    """`sizes` are each page's (width, height) by its tags. Samples may be cropped already."""
    if not region:
        return picture
    pages = []
    for page, size in zip((picture, *picture.pages), sizes, strict=True):
        own, *bands = (_cropped_part(x, size, region) for x in (page, *page.bands))
        pages.append(replace(own, bands=tuple(bands), pages=()))
    return joined(pages)


def alone(page: Picture) -> Picture:
    """One of several pages, without what tells of the others."""
    kept = tuple(x for x in page.calibration if x.code != calibration.DESCRIPTION)
    form = page.form and page.form.of_one_slice()
    lost = [_OTHER_PAGES] * (kept != page.calibration)
    return replace(page, calibration=kept, pages=(), form=form).losing(*lost)


def selected(picture: Picture, region: Rectangle | None, page: int | None) -> Picture:
    """From all of it."""
    pages = [picture, *picture.pages]
    if page is not None and (own := pages[check_page(page, len(pages))]) and picture.pages:
        picture = alone(replace(own, form=picture.form))
    sizes = [(x.pixels.shape[1], len(x.pixels)) for x in (picture, *picture.pages)]
    return cropped(picture, sizes, region)
