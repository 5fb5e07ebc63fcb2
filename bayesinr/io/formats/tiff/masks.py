"""A TIFF's internal masks: further pages that say which of a main page's pixels are valid."""

import numpy as np

from bayesinr.io.formats.tiff.codes import IS_MASK
from bayesinr.io.formats.tiff.page_kinds import TiffPage, role_of, size_of, stored_samples


def mask_pages(all_pages: list[TiffPage]) -> dict[int, TiffPage]:
    """Return the mask of each main page that has one, by that page's offset in the file.

    As in GDAL, a mask follows its page, has its size, and has one sample or one for each band.
    The masks of a pyramid's coarser levels are left out.
    """
    masks = dict[int, TiffPage]()
    main_page = None
    for page in all_pages:
        role = role_of(page)
        if not role:
            main_page = page
        elif role == IS_MASK and main_page is not None and _fits(page, main_page):
            masks.setdefault(main_page.offset, page)
    return masks


def read_mask(mask: TiffPage) -> np.ndarray:
    """Return whether each pixel is valid, as (rows, columns, 1 or the main page's samples)."""
    planes = stored_samples(mask)[:, 0]
    return np.concatenate(planes, axis=2) != 0


def _fits(mask: TiffPage, page: TiffPage) -> bool:
    """Return whether a mask has a page's size, and one sample or as many as the page."""
    return bool(
        size_of(mask) == size_of(page)
        and mask.samplesperpixel in (1, page.samplesperpixel)
        and mask.imagedepth == page.imagedepth == 1
    )
