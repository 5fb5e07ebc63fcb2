"""The samples that are set exactly after a codec has drawn the rest.

They are no-data, a deep picture's rare extremes, and a background of pure white or pure black.
"""

import copy

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.deflate import deflate, inflate
from bayesinr.bitstream.fields import Cursor, varint
from bayesinr.codecs.registry.decoders import sample_decoder
from bayesinr.errors import damaged
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.image.resizing import mark_no_data

_BYTE = np.dtype(np.uint8)
# A pure colour is a background if it covers this much of the picture, and this much of its rim.
_LEAST_SHARE, _LEAST_RIM_SHARE = 0.03, 0.2
_SURE_SHARE = 0.25  # Or this much of the picture, as on a page with a frame.
_RAGGED_BITS = 0.35  # For each pure pixel. Below that share, what costs more is only clipping.


def _pure_value(kind: Section, pixels: np.ndarray) -> int:
    return int(np.iinfo(pixels.dtype).max) * (kind == Section.WHITE)


def encode_mask(mask: np.ndarray) -> bytes:
    """Return a (height, width, channels) mask, coded exactly and with no need of a prior."""
    from bayesinr.codecs.registry.encoders import sample_encoder

    return sample_encoder(is_fast=True).encode(mask.astype(np.uint8))


def no_data_of(picture: Picture) -> dict[Section, bytes]:
    if picture.no_data is None:
        return {}
    mask = encode_mask(picture.pixels == picture.no_data)
    return {Section.NO_DATA: varint(picture.no_data) + mask}


def extremes_of(picture: Picture) -> dict[Section, bytes]:
    if not picture.used:
        return {}
    outside = (picture.pixels < picture.used[0]) | (picture.pixels > picture.used[1])
    visible = picture.visible
    if visible is not None:
        outside &= visible[..., None] > 0
    if picture.no_data is not None:
        outside &= picture.pixels != picture.no_data
    places = np.flatnonzero(outside)
    gaps = b"".join(map(varint, (np.diff(places, prepend=-1) - 1).tolist()))
    values = picture.pixels.flat[places].astype("<u2").tobytes()
    return {Section.EXTREMES: varint(len(places)) + deflate(gaps + values)} if gaps else {}


def backgrounds_of(picture: Picture) -> dict[Section, bytes]:
    pixels, sections = picture.pixels, {}
    rim = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    for kind in (Section.WHITE, Section.BLACK):
        value = _pure_value(kind, pixels)
        if value == picture.no_data:
            continue
        on_rim, within = (
            (x == value).all(-1).mean()
            for x in (rim, pixels[3::7, 3::7] if min(pixels.shape[:2]) > 3 else pixels)
        )
        if on_rim >= _LEAST_RIM_SHARE or within >= _SURE_SHARE:
            mask = (pixels == value).all(2)
            mask &= True if picture.alpha is None else picture.alpha > 0
            if mask.mean() >= _LEAST_SHARE:
                packed = encode_mask(mask[..., None])
                if within >= _SURE_SHARE or 8 * (len(packed) - 50) < _RAGGED_BITS * mask.sum():
                    sections[kind] = packed
    return sections


class Overrides:
    def __init__(self, container: Container, like: Picture) -> None:
        self.size, sections, shape = container.size, container.sections, (*container.size, 1)
        self.masks = {
            kind: sample_decoder().decode(sections[kind], shape, _BYTE, "background")[..., 0] > 0
            for kind in (Section.WHITE, Section.BLACK)
            if kind in sections
        }
        self.channels, self.no_data, self.missing = like.pixels.shape[2], like.no_data, None
        if Section.NO_DATA in sections:
            (cursor := Cursor(sections[Section.NO_DATA])).varint()
            if mask := cursor.rest():
                self.missing = (
                    sample_decoder().decode(mask, like.pixels.shape, _BYTE, "no-data") > 0
                )
        self.places = self.values = np.zeros(0, int)
        if Section.EXTREMES in sections:
            cursor = Cursor(sections[Section.EXTREMES])
            count = cursor.varint()
            if not like.used or count > like.pixels.size // 20 + 6:
                raise damaged("it has more extremes than it may")
            cursor = Cursor(inflate(cursor.rest(), 7 * count, "extremes"))
            self.places = np.cumsum([cursor.varint() + 1 for _ in range(count)], dtype=np.int64) - 1
            self.values = np.frombuffer(cursor.take(2 * count), "<u2")
            if self.places.max(initial=0) >= like.pixels.size:
                raise damaged("one of its extremes lies outside the picture")

    def within(self, box: tuple[slice, slice]) -> "Overrides":
        """Those of a window on the picture."""
        own, (rows, columns) = copy.copy(self), box
        own.size = height, width = rows.stop - rows.start, columns.stop - columns.start
        own.masks = {kind: mask[box] for kind, mask in self.masks.items()}
        own.missing = None if self.missing is None else self.missing[box]
        y, x, channel = np.unravel_index(self.places, (*self.size, self.channels))
        y, x = y - rows.start, x - columns.start
        inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
        own.places, own.values = (
            ((y * width + x) * self.channels + channel)[inside],
            self.values[inside],
        )
        return own

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """In place. On another grid none is extreme, and a pixel is pure if all of it is."""
        height, width = pixels.shape[:2]
        if (height, width) == self.size:
            pixels.flat[self.places] = self.values
        for kind, mask in self.masks.items():
            covered = (
                mask
                if mask.shape == (height, width)
                else resampled(mask * np.uint8(255), width, height) > 253
            )
            np.copyto(pixels, _pure_value(kind, pixels), where=covered[..., None])
        if self.no_data is not None and self.missing is not None:
            mark_no_data(pixels, self.no_data, self.missing)
        return pixels
