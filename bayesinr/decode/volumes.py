"""How the pages of a lossless or bounded picture lie in its volumes of exact samples.

A *volume* is an array of (slices, rows, columns, channels). A run of pages that are alike makes one
volume, with a slice for each page. A *part* is one band of one page, and a slice's channels are
those of the page's parts in turn: the colours, any alpha, and then each further band.
"""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.decode.sections import sample_type_of
from bayesinr.io.layout import Shape


class PageVolume(NamedTuple):
    """A volume's shape, and the numbers of the pages that are its slices, counted from 0."""

    shape: Shape
    pages: range


class _PageKind(NamedTuple):
    """What the pages of one volume have in common."""

    size: tuple[int, int]
    channels_by_part: list[int]
    has_alpha: bool
    dtype: np.dtype
    no_data: bytes | None


def pages_of(container: Container) -> list[list[Container]]:
    """Return the containers of a file's parts, by page and then by band."""
    return [[page, *page.bands] for page in (container, *container.pages)]


def volumes_of(pages: list[list[Container]]) -> list[PageVolume]:
    """Return the volumes that hold these pages' samples, in the file's order."""
    volumes = []
    first_page = 0
    for kind, run in groupby(pages, _kind_of):
        count = len(list(run))
        height, width = kind.size
        shape = Shape((count, height, width, sum(kind.channels_by_part)), kind.dtype)
        volumes.append(PageVolume(shape, range(first_page, first_page + count)))
        first_page += count
    return volumes


def split_into_parts(page: list[Container], samples: np.ndarray) -> list[np.ndarray]:
    """Return each part's channels of a page's (rows, columns, channels) samples."""
    ends = np.cumsum([_channel_count(part) for part in page])
    return np.split(samples, ends[:-1], axis=2)


def _kind_of(page: list[Container]) -> _PageKind:
    """Return all that decides whether a page may share a volume with the page before."""
    first = page[0]
    return _PageKind(
        size=first.size,
        channels_by_part=[_channel_count(part) for part in page],
        has_alpha=first.has_alpha,
        dtype=sample_type_of(first),
        no_data=first.sections.get(Section.NO_DATA),
    )


def _channel_count(part: Container) -> int:
    """Return how many channels a part takes in its volume, with any alpha."""
    return (3 if part.has_colour else 1) + part.has_alpha
