"""Regrouping a picture's pages and bands: as the channels of an array, or as clips to train on.

A *clip* is a short run of pages of one shape and type, which hold nothing but their samples.
"""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from bayesinr.image.picture import Picture, joined

_CLIP_PLANES = 8  # The most channels that all the pages of a clip have together.


def channels_of(page: Picture) -> np.ndarray:
    """Return a page's colours, any alpha and its bands as (rows, columns, channels).

    The samples have the source's type.
    """
    channels = [page.values]
    if page.alpha is not None:
        channels.append(page.alpha)
    channels += [band.values for band in page.bands]
    return np.dstack(channels) if len(channels) > 1 else channels[0]


def clips_of(picture: Picture) -> Iterator[Picture]:
    """Yield all of a picture's pages and bands, in order, as the pages of clips."""
    bare_parts = (part.window(0, 0, *part.pixels.shape[:2]) for part in picture.parts())
    runs = groupby(bare_parts, lambda part: (part.pixels.shape, part.values.dtype))
    for (shape, _), run in runs:
        pages = list(run)
        pages_per_clip = _CLIP_PLANES // shape[2]
        for first in range(0, len(pages), pages_per_clip):
            yield joined(pages[first : first + pages_per_clip])
