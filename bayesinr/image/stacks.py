"""Between a picture's pages and bands, and (slices, rows, columns, channels)."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from bayesinr.image.form import Form
from bayesinr.image.formats.found import Found
from bayesinr.image.picture import Picture, joined
from bayesinr.image.scale import needs_scale

_CLIP_PLANES = 8


def channels_of(page: Picture) -> np.ndarray:
    """(rows, columns, channels), in the source's type: the colours, any alpha, and the bands."""
    alpha = [] if page.alpha is None else [page.alpha]
    more = [*alpha, *(band.values for band in page.bands)]
    return np.dstack([page.values, *more]) if more else page.values


def picture_of_volume(volume: np.ndarray, form: Form) -> Picture:
    def found(page: np.ndarray) -> Found:
        if form.has_colours and (page.shape[2] % 2 or not needs_scale(page.dtype)):
            return Found.of_array(page)
        return Found(page[..., :1], bands=[*np.moveaxis(page[..., 1:], 2, 0)])

    # A copy, since the caller may change an array while a batch is at work on it.
    volume = volume.astype("i1" if form.dtype == "|b1" else volume.dtype.newbyteorder("="))
    pages = [found(page).picture() for page in volume]
    return replace(joined(pages), form=form, is_scientific=True)


def clips_of(picture: Picture) -> Iterator[Picture]:
    """Its bands and pages a few at a time, each as like pages with nothing but their samples."""
    parts = (part.window(0, 0, *part.pixels.shape[:2]) for part in picture.parts())
    for (shape, _), run in groupby(parts, lambda x: (x.pixels.shape, x.values.dtype)):
        pages, count = [*run], _CLIP_PLANES // shape[2]
        yield from (joined(pages[n : n + count]) for n in range(0, len(pages), count))
