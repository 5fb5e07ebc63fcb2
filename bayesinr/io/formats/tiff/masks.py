"""A TIFF's internal masks: further pages that say which of a main page's pixels are valid."""

from typing import Any

import numpy as np

from bayesinr.io.formats.tiff.pages import IS_MASK, IS_REDUCED


def mask_pages(every: list[Any]) -> dict[int, Any]:
    """Return the mask of each main page that has one, by that page's offset in the file.

    As in GDAL, a mask follows its page, has its size, and has one sample or one for each band.
    The masks of a pyramid's coarser levels are left out.
    """
    masks = dict[int, Any]()
    main = None
    for page in every:
        kind = page.subfiletype & (IS_MASK | IS_REDUCED)
        if not kind:
            main = page
        elif kind == IS_MASK and main is not None and _fits(page, main):
            masks.setdefault(main.offset, page)
    return masks


def _fits(mask: Any, page: Any) -> bool:
    return bool(
        (mask.imagewidth, mask.imagelength) == (page.imagewidth, page.imagelength)
        and mask.samplesperpixel in (1, page.samplesperpixel)
        and mask.imagedepth == page.imagedepth == 1
    )


def read_mask(mask: Any) -> np.ndarray:
    """Return whether each pixel is valid, as (rows, columns, 1 or the main page's samples)."""
    planes = mask.asarray(squeeze=False, maxworkers=1)[:, 0]
    return np.concatenate(planes, axis=2) != 0
