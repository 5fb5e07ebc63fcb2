"""A part of a source file that a compressed file holds: a region, a page, or both.

A compressed file holds its source's samples in tiles, so a part can be read without decoding the
rest. This module has what every format needs for that. `held.py` picks the format.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.image.cropping import check_page, ranges_of
from bayesinr.image.form import Form
from bayesinr.io.layout import Shape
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
    """A part of the array that a source's first volume is."""

    indices: Indices  # Of that volume.
    form: Form  # Of the part alone.

    @classmethod
    def of(cls, form: Form, part: Part) -> "ArrayPart":
        """Return where `part` lies in an array of this form. One outside it is an error."""
        slices, height, width, channels = form.volume
        rows, columns = ranges_of(part.region, width, height)
        pages = range(slices)
        if part.page is not None:
            pages = range(check_page(part.page, slices), part.page)
            form = form.of_one_slice()
        form = form.resized(len(columns), len(rows)) or form
        return cls((pages, rows, columns, range(channels)), form)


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
