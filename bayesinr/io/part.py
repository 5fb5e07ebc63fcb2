"""A part of a source file that a compressed file holds: a region, a page, or both.

A compressed file holds its source's samples in tiles, so a part can be read without decoding the
rest. This module has what every format needs for that. `held.py` picks the format.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.bitstream.rescaling import Rescaling
from bayesinr.errors import damaged
from bayesinr.image.cropping import check_page, ranges_of
from bayesinr.image.form import ROLES, Form
from bayesinr.image.picture import Picture
from bayesinr.io.arrays import pages_of_array
from bayesinr.io.layout import Shape
from bayesinr.io.limits import Limits
from bayesinr.io.page import picture_of_pages
from bayesinr.progress import Progress, no_progress
from bayesinr.settings import Rectangle

Indices = Sequence[range | np.ndarray]  # For each axis of a volume, in rising order.


class Part(NamedTuple):
    """What is wanted of a held source, and how to read it."""

    region: Rectangle | None
    page: int | None  # From 1.
    shown_size: tuple[int, int]  # The whole picture's (width, height), once it is upright.
    as_stored: bool  # Whether a measurement is to keep its stored values.
    max_pixels: int
    threads: int
    progress: Progress
    form: Form | None = None  # That of the source's first volume, if it is an array.
    page_count: int = 1  # Any pages past that array's are the slices of the further volumes.
    rescalings: tuple[Rescaling, ...] = ()  # How the source's headers scale its first volumes.

    @property
    def is_all(self) -> bool:
        """Return whether neither a region nor a page is asked for."""
        return self.region is None and self.page is None


class HeldSamples(Protocol):
    """The volumes of a held source, whose tiles are decoded as they are asked for."""

    @property
    def shapes(self) -> list[Shape]:
        """Return the shape of each volume."""

    def read(
        self, volume: int, indices: Indices, threads: int, progress: Progress = no_progress
    ) -> np.ndarray:
        """Return the (slices, rows, columns, channels) at `indices` of the volume of a number."""


class SlicePlace(NamedTuple):
    """Where a slice lies among the volumes of a held source."""

    volume: int
    number: int


class ArrayPart(NamedTuple):
    """A part of an array that one of a source's volumes is."""

    volume: int
    indices: Indices  # Of that volume.
    form: Form  # Of the part alone.

    @classmethod
    def of(cls, form: Form, part: Part, shapes: list[Shape]) -> "ArrayPart":
        """Return where `part` lies among volumes of these shapes. One outside them is an error.

        `form` is that of the first volume, which is the only one unless a page is asked for.
        """
        volume = 0
        pages = range(form.volume[0])
        if part.page is not None:
            number = check_page(part.page, max(len(pages), part.page_count))
            if number >= len(pages):
                volume, number = _place_of_slice(number, shapes)
                form = _form_of_volume(shapes[volume])
            pages = range(number, number + 1)
            form = form.of_one_slice()
        _, height, width, channels = form.volume
        rows, columns = ranges_of(part.region, width, height)
        form = form.resized(len(columns), len(rows)) or form
        return cls(volume, (pages, rows, columns, range(channels)), form)

    def read(self, samples: HeldSamples, part: Part) -> np.ndarray:
        """Return its samples as (slices, rows, columns, channels)."""
        return samples.read(self.volume, self.indices, part.threads, part.progress)

    def picture(self, samples: HeldSamples, part: Part) -> Picture:
        """Return its samples as a picture, with a page for each slice."""
        volume = self.read(samples, part)
        limits = Limits(part.max_pixels)
        pages = pages_of_array(lambda: self.form.array_of(volume), self.form, limits)
        return picture_of_pages(pages)


def _place_of_slice(number: int, shapes: list[Shape]) -> SlicePlace:
    """Return where a slice lies, by its number among those of all the volumes."""
    for volume, shape in enumerate(shapes):
        if number < shape.size[0]:
            return SlicePlace(volume, number)
        number -= shape.size[0]
    raise damaged("it has fewer pages than it says")


def _form_of_volume(shape: Shape) -> Form:
    """Return the form of a volume that has none of its own. A lone channel gets no axis."""
    size = shape.size if shape.size[3] > 1 else shape.size[:3]
    return Form(size, shape.dtype.str, ROLES[: len(size)])


# By the number of a slice of the picture: where its mask is held, or the mask itself if the file
# keeps it as bytes.
MaskPlaces = dict[int, SlicePlace | np.ndarray]


class StoredMasks:
    """The masks of a held source, which say which of its pixels are valid."""

    def __init__(self, places: MaskPlaces, samples: HeldSamples) -> None:
        """Keep where the masks are. None of them is decoded yet."""
        self._places = places
        self._samples = samples

    def valid(
        self, number: int, rows: range | np.ndarray, columns: range | np.ndarray
    ) -> np.ndarray | None:
        """Return these pixels of a slice's mask, if any, as (rows, columns, 1 or all samples)."""
        mask = self._places.get(number)
        if mask is None:
            return None
        if isinstance(mask, np.ndarray):
            return mask[np.ix_(np.asarray(rows), np.asarray(columns))]
        channels = range(self._samples.shapes[mask.volume].size[3])
        indices = range(mask.number, mask.number + 1), rows, columns, channels
        return self._samples.read(mask.volume, indices, threads=1)[0] != 0

    def applied(self, volume: np.ndarray, indices: Indices) -> np.ndarray:
        """Return the picture's samples at `indices` as a masked array, if the file has a mask."""
        if not self._places:
            return volume
        slices, rows, columns, channels = indices
        missing = np.zeros(volume.shape, bool)
        for plane, number in zip(missing, slices, strict=True):
            valid = self.valid(int(number), rows, columns)
            if valid is not None:
                plane[:] = ~(valid if valid.shape[2] == 1 else valid[..., channels])
        return np.ma.masked_array(volume, missing)
