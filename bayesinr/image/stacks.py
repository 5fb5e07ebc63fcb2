"""Between a picture's pages and bands, and (slices, rows, columns, channels)."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from bayesinr.image.picture import Picture, joined

_CLIP_PLANES = 8


def channels_of(page: Picture) -> np.ndarray:
    """(rows, columns, channels), in the source's type: the colours, any alpha, and the bands."""
    alpha = [] if page.alpha is None else [page.alpha]
    more = [*alpha, *(band.values for band in page.bands)]
    return np.dstack([page.values, *more]) if more else page.values


def clips_of(picture: Picture) -> Iterator[Picture]:
    """Its bands and pages a few at a time, each as like pages with nothing but their samples."""
    parts = (part.window(0, 0, *part.pixels.shape[:2]) for part in picture.parts())
    for (shape, _), run in groupby(parts, lambda x: (x.pixels.shape, x.values.dtype)):
        pages, count = [*run], _CLIP_PLANES // shape[2]
        yield from (joined(pages[n : n + count]) for n in range(0, len(pages), count))
