"""Applying *overrides*: the samples that are set exactly after a lossy codec has decoded the rest.

There are three kinds, each in a section of its own. *No-data* samples were never measured.
*Extremes* are the rare samples of a 16-bit picture that lie outside the range which it mostly uses.
A *background* is an area of pure white or pure black. `encode/overrides.py` chooses them.
"""

from dataclasses import dataclass, replace

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.deflate import inflate
from bayesinr.bitstream.fields import Cursor
from bayesinr.decode.sections import decode_mask, decode_plane_mask
from bayesinr.errors import damaged
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.image.resizing import mark_no_data

BACKGROUNDS = (Section.WHITE, Section.BLACK)
_EXTREME_BYTES = 7  # The most that one takes: five for its distance from the last, two for itself.


def background_value(kind: Section, dtype: np.dtype) -> int:
    """Return the value that every sample of a white or a black background has."""
    return int(np.iinfo(dtype).max) if kind == Section.WHITE else 0


@dataclass(frozen=True, eq=False)
class Overrides:
    """The overrides of one band of one page, or of a window on that."""

    shape: tuple[int, ...]  # The (height, width, channels) that they were coded for.
    backgrounds: dict[Section, np.ndarray]  # A (height, width) mask for each.
    no_data_value: int | None
    no_data_mask: np.ndarray | None  # It is (height, width, channels).
    extreme_indices: np.ndarray  # Into the flattened samples.
    extreme_values: np.ndarray

    @classmethod
    def of(cls, part: Container, like: Picture) -> "Overrides":
        """Return the overrides in a container, for a picture of the shape and depth of `like`."""
        backgrounds = {
            kind: decode_plane_mask(part.sections[kind], part.size, "background")
            for kind in BACKGROUNDS
            if kind in part.sections
        }
        no_data_mask = _no_data_mask_of(part, like)
        indices, values = _extremes_of(part, like)
        return cls(like.pixels.shape, backgrounds, like.no_data, no_data_mask, indices, values)

    def within(self, box: tuple[slice, slice]) -> "Overrides":
        """Return the overrides of the window that has these rows and columns."""
        rows, columns = box
        height = rows.stop - rows.start
        width = columns.stop - columns.start
        channels = self.shape[2]
        y, x, channel = np.unravel_index(self.extreme_indices, self.shape)
        y = y - rows.start
        x = x - columns.start
        is_inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        return replace(
            self,
            shape=(height, width, channels),
            backgrounds={kind: mask[box] for kind, mask in self.backgrounds.items()},
            no_data_mask=None if self.no_data_mask is None else self.no_data_mask[box],
            extreme_indices=((y * width + x) * channels + channel)[is_inside],
            extreme_values=self.extreme_values[is_inside],
        )

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Set the overrides in (height, width, channels) `pixels`, in place, and return those.

        At another size than was coded, no extreme is set, and a pixel is background only if all of
        its area is.
        """
        height, width = pixels.shape[:2]
        is_coded_size = (height, width) == self.shape[:2]
        if is_coded_size:
            pixels.flat[self.extreme_indices] = self.extreme_values
        for kind, mask in self.backgrounds.items():
            if not is_coded_size:
                mask = resampled(mask * np.uint8(255), width, height) > 253
            np.copyto(pixels, background_value(kind, pixels.dtype), where=mask[..., None])
        if self.no_data_value is not None and self.no_data_mask is not None:
            mark_no_data(pixels, self.no_data_value, self.no_data_mask)
        return pixels


def _no_data_mask_of(part: Container, like: Picture) -> np.ndarray | None:
    """Return which samples are no-data, or `None` if the container does not say."""
    if Section.NO_DATA not in part.sections:
        return None
    fields = Cursor(part.sections[Section.NO_DATA])
    fields.varint()  # This passes over the value.
    packed_mask = fields.rest()
    return decode_mask(packed_mask, like.pixels.shape, "no-data") if packed_mask else None


def _extremes_of(part: Container, like: Picture) -> tuple[np.ndarray, np.ndarray]:
    """Return the extremes' indices into the flattened samples, and their values."""
    if Section.EXTREMES not in part.sections:
        return np.zeros(0, int), np.zeros(0, int)
    section = Cursor(part.sections[Section.EXTREMES])
    count = section.varint()
    if not like.used or count > like.pixels.size // 20 + 6:
        raise damaged("it has more extremes than it may")
    fields = Cursor(inflate(section.rest(), _EXTREME_BYTES * count, "extremes"))
    distances = [fields.varint() + 1 for _ in range(count)]
    indices = np.cumsum(distances, dtype=np.int64) - 1
    values = np.frombuffer(fields.take(2 * count), "<u2")
    if indices.max(initial=0) >= like.pixels.size:
        raise damaged("one of its extremes lies outside the picture")
    return indices, values
