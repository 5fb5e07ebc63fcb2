"""How the parts of a file's pages lie in its volumes of exact samples."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.io.layout import Shape
from bayesinr.pipeline.sections import dtype_of_part


def _channels(part: Container) -> int:
    return (3 if part.has_colour else 1) + part.has_alpha


def runs_of(pages: list[list[Container]]) -> Iterator[tuple[Shape, int]]:
    """Each volume of these pages' parts, and its first page."""

    def kind(page: list[Container]) -> tuple:
        first = page[0]
        no_data = first.sections.get(Section.NO_DATA)
        return first.size, [*map(_channels, page)], first.has_alpha, dtype_of_part(first), no_data

    first = 0
    for (size, channels, _, dtype, _), run in groupby(pages, kind):
        yield Shape((count := len([*run]), size[0], size[1], sum(channels)), dtype), first
        first += count


def pages_of(container: Container) -> list[list[Container]]:
    return [[page, *page.bands] for page in (container, *container.pages)]


def samples_of_parts(page: list[Container], samples: np.ndarray) -> list[np.ndarray]:
    """Each part's, from the page's (rows, columns, channels)."""
    return np.split(samples, np.cumsum([*map(_channels, page)])[:-1], 2)
