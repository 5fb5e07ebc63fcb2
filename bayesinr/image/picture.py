"""A picture as the codecs see it: upright samples, and the tags that say how to show them.

- A *page* is one image of a file that may have several, such as a slice of a stack.
- A *band* is a grey channel that a page has beyond its one or three colours and its alpha.
- A *part* is what a codec codes on its own: a page's colours, or one of its bands.
- A *deep* picture has samples of 16 bits.
- *Levels* are samples as the lossy codecs take them: floats from 0 to 255, whatever the depth.
- A *typical* sample is visible, was measured, and is no rare extreme. Only those count in a PSNR.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.image.extremes import usual_range
from bayesinr.image.form import Form
from bayesinr.image.inpainting import inpainted
from bayesinr.image.labels import is_label_map
from bayesinr.image.scale import MISSING, Scale, needs_scale, scaled
from bayesinr.image.transfer import level_table, linear_samples
from bayesinr.losses import Loss

_FINEST_PRINT_DPI = 1200  # A finer resolution is taken for a microscope's.
_FIELD_OVERHEAD_BYTES = 12  # The most that a field's type, code and length take in a file.
_ROWS_AT_ONCE = 64


class Resolution(NamedTuple):
    """How densely a picture's pixels lie, across and down."""

    across: float
    down: float
    per_inch: bool  # Whether they are pixels per inch. Otherwise only their ratio counts.

    @property
    def is_square(self) -> bool:
        """Return whether a pixel is as wide as it is high."""
        return math.isclose(self.across, self.down, rel_tol=1e-4)

    @property
    def is_scale(self) -> bool:
        """Return whether it says more than a size to print at: a pixel's shape or its true size."""
        return not self.is_square or (self.per_inch and not 1 <= self.across < _FINEST_PRINT_DPI)

    def fits(self, inches: float, most: int) -> bool:
        """Return whether a format can hold it to within 1%.

        The format counts the whole pixels in a length of `inches`, up to `most` of them.
        """
        if not self.per_inch:
            return True
        counts = (self.across * inches, self.down * inches)
        return all(count <= most and abs(round(count) - count) <= count / 100 for count in counts)

    def as_float32(self) -> "Resolution":
        """Return it rounded to the precision that a compressed file holds."""
        return self._replace(
            across=float(np.float32(self.across)), down=float(np.float32(self.down))
        )


class Home(IntEnum):
    """The only file format that can hold a tag."""

    TIFF = 0
    PNG = 1
    JPEG = 2


class Tag(NamedTuple):
    """A TIFF tag, a PNG chunk or a JPEG segment that is carried as it is."""

    home: Home
    code: int  # The tag's number, the chunk's name as a big-endian number, or the marker.
    data: bytes  # A TIFF tag's numbers are little-endian.
    type: int = 0  # The field type of a TIFF tag.


class Metadata(NamedTuple):
    """What a file says about a picture that is not needed to show or measure it."""

    exif: bytes = b""  # From its TIFF header on.
    xmp: bytes = b""
    # Pairs of a key and a text. A key may go on with a zero and PNG's language fields.
    text: tuple[tuple[str, str], ...] = ()
    iptc: bytes = b""  # IIM datasets.
    tags: tuple[Tag, ...] = ()

    @property
    def size(self) -> int:
        """Return an upper bound on its bytes in a compressed file, before they are deflated."""
        fields = [self.exif, self.xmp, self.iptc]
        fields += [words.encode(errors="replace") for pair in self.text for words in pair]
        fields += [tag.data for tag in self.tags]
        return sum(len(field) + _FIELD_OVERHEAD_BYTES for field in fields)


@dataclass(frozen=True, kw_only=True, eq=False)
class Picture:
    """The first part of an image, which holds the image's further bands and pages."""

    pixels: np.ndarray  # (height, width, 1 or 3), in uint8 or uint16.
    # The lowest and highest sample of a deep picture, which become the levels 0 and 255. Any
    # samples beyond them are rare extremes. An 8-bit picture has `None`.
    used: tuple[int, int] | None = None
    has_curve: bool = False  # Whether the levels are the samples' linear light on the sRGB curve.
    alpha: np.ndarray | None = None  # (height, width), in the pixels' type.
    mask: np.ndarray | None = None  # (height, width), true where a pixel is valid.
    no_data: int | None = None  # The value of the samples that were not measured.
    # A source of signed, wide or floating-point values has a scale, and `pixels` stand in for them.
    scale: Scale | None = None
    stored: np.ndarray | None = None  # Those values, where they are known exactly.
    form: Form | None = None  # The shape and type of the array that all its pages and bands make.
    profile: bytes = b""  # An ICC profile.
    srgb: bool = False  # Whether the source says that it is sRGB.
    gamma: bytes = b""  # The content of PNG's gAMA chunk.
    primaries: bytes = b""  # The content of PNG's cHRM chunk.
    code_points: bytes = b""  # The content of PNG's cICP chunk.
    resolution: Resolution | None = None
    calibration: tuple[Tag, ...] = ()  # The tags that give the samples their meaning.
    metadata: Metadata = Metadata()
    bands: tuple["Picture", ...] = ()  # Further bands, each grey and of this size and depth.
    pages: tuple["Picture", ...] = ()  # Further pages. They may have bands, but no pages.
    losses: tuple[Loss, ...] = ()  # What the source had and this picture lacks.
    is_as_stored: bool = True  # Whether no palette, scaling or turn lies between it and its source.
    # Whether it is from an ImageJ, OME or GeoTIFF file or a grey TIFF, or is a shrunk measurement.
    is_scientific: bool = False

    @property
    def area(self) -> int:
        """Return the number of pixels of its first part."""
        return int(self.pixels.shape[0] * self.pixels.shape[1])

    @property
    def size(self) -> tuple[int, int]:
        """Return the (width, height) of its first part."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def values(self) -> np.ndarray:
        """Return its samples in the source's type, as (height, width, channels)."""
        if self.stored is not None:
            return self.stored
        return self.scale.values(self.pixels) if self.scale else self.pixels

    @cached_property
    def has_colour(self) -> bool:
        """Return whether it has three channels that cannot be coded as one grey channel."""
        if self.scale:
            return self.pixels.shape[2] > 1
        return bool((self.pixels[..., 1:] != self.pixels[..., :1]).any())

    def parts(self) -> Iterator["Picture"]:
        """Yield each page's colours, without its bands and pages, and then that page's bands."""
        for page in (self, *self.pages):
            yield replace(page, bands=(), pages=()) if page.bands or page.pages else page
            yield from page.bands

    def each_page(self, change: Callable[["Picture"], "Picture"]) -> "Picture":
        """Return the picture with `change` applied to every page, and with all their losses."""
        pages = [change(replace(page, pages=())) for page in (self, *self.pages)]
        return joined(pages)

    def with_samples_of(self, other: "Picture") -> "Picture":
        """Return the picture with another's samples, and their range, scale and no-data value."""
        return replace(
            self,
            pixels=other.pixels,
            used=other.used,
            no_data=other.no_data,
            scale=other.scale,
            stored=other.stored,
        )

    def losing(self, *losses: Loss) -> "Picture":
        """Return the picture with these losses added to its list, each only once."""
        return replace(self, losses=tuple(dict.fromkeys((*self.losses, *losses))))

    @property
    def is_deep_grey(self) -> bool:
        """Return whether it has one channel of 16 bits."""
        return bool(self.used) and self.pixels.shape[2] == 1

    @property
    def shows_booleans(self) -> bool:
        """Return whether its samples of 0 and 255 stand for an array's `False` and `True`."""
        return self.form is not None and self.form.dtype == "|b1" and not self.scale

    @cached_property
    def is_measurement(self) -> bool:
        """Return whether its numbers matter, and not only its looks."""
        if self.is_deep_grey or self.bands or self.pages or self.is_scientific or self.scale:
            return True
        return self.shows_booleans or is_label_map(self.pixels)

    @property
    def visible(self) -> np.ndarray | None:
        """Return (height, width) of its alpha with 0 where masked, or `None` if it has neither."""
        return _visibility(self.alpha, self.mask)

    @property
    def span(self) -> int:
        """Return the range of sample values that its PSNR refers to."""
        if not self.used:
            return 255
        low, high = self.used
        return max(high - low, 1)

    @property
    def peak(self) -> int:
        """Return the largest sample that its depth holds."""
        return 65535 if self.used else 255

    def levels(self) -> np.ndarray:
        """Return its samples as float32 levels from 0 to 255, in (height, width, channels)."""
        low, high = self.used or (0, 255)
        if self.has_curve:
            return level_table(low, high, self.peak)[self.pixels]
        samples = self.pixels.astype(np.float32)
        if not self.used:
            return samples
        return (samples.clip(low, high) - low) * (255 / self.span)

    def samples(self, levels: np.ndarray) -> np.ndarray:
        """Return the samples, in the pixels' type, that levels stand for. This undoes `levels`."""
        low, high = self.used or (0, 255)
        if self.has_curve:
            unrounded = linear_samples(levels, low, high, self.peak)
        elif self.used:
            unrounded = levels * (self.span / 255) + low
        else:
            unrounded = levels
        return np.rint(unrounded).clip(low, high).astype(self.pixels.dtype)

    def window(self, top: int, left: int, height: int, width: int) -> "Picture":
        """Return a copy of a rectangle of each page's colours, with no alpha, bands or tags."""
        box = np.s_[top : top + height, left : left + width]
        return Picture(
            pixels=self.pixels[box].copy(),
            used=self.used,
            has_curve=self.has_curve,
            scale=None if self.stored is None else self.scale,
            stored=None if self.stored is None else self.stored[box].copy(),
            pages=tuple(page.window(top, left, height, width) for page in self.pages),
        )

    def typical(self, rows: slice = slice(None)) -> np.ndarray:
        """Return whether each sample of these rows is visible, measured and no rare extreme.

        The result broadcasts to (rows, width, channels), and may have any of those sides as 1.
        """
        pixels = self.pixels[rows]
        if self.alpha is None:
            is_typical = np.ones((1, 1, 1), bool)
        else:
            is_typical = self.alpha[rows, :, None] > 0
        if self.mask is not None:
            is_typical = is_typical & self.mask[rows, :, None]
        if self.used:
            low, high = self.used
            is_typical = is_typical & (pixels >= low) & (pixels <= high)
        if self.no_data is not None:
            is_typical = is_typical & (pixels != self.no_data)
        return is_typical

    def squared_error(self, decoded: np.ndarray) -> tuple[float, int]:
        """Return the sum of the typical samples' squared errors, and the number of those samples.

        `decoded` has the shape of `pixels`. The errors count in steps of a sample.
        """
        total = 0
        count = 0
        for rows in row_slices(decoded):
            errors = self._errors(decoded, rows)
            is_typical = self.typical(rows)
            if is_typical.all():
                errors = errors.ravel()
            else:
                errors = errors[np.broadcast_to(is_typical, errors.shape)]
            total += (errors @ errors).item()
            count += errors.size
        return total, count

    def _errors(self, decoded: np.ndarray, rows: slice) -> np.ndarray:
        """Return the errors of these rows in steps of a sample, against any exact values."""
        if not self.scale or self.stored is None:
            return self.pixels[rows].astype(np.int64) - decoded[rows]
        with np.errstate(all="ignore"):
            decoded_values = self.scale.values(decoded[rows]).astype(np.float64)
            return (self.stored[rows] - decoded_values) / self.scale.step

    def psnr(self, decoded: np.ndarray) -> float:
        """Return the PSNR in dB of `decoded` against its first part, over every channel."""
        total, count = self.squared_error(decoded)
        return 10 * math.log10(self.span**2 * count / total) if total else math.inf

    def with_hidden_filled(self) -> "Picture":
        """Return it with smooth colours, which cost few bits, where its samples are not typical."""
        is_typical = self.typical()
        if is_typical.all():
            return self
        return replace(self, pixels=self.samples(inpainted(self.levels(), is_typical)))


def row_slices(samples: np.ndarray) -> Iterator[slice]:
    """Yield slices of a few rows each, so that a copy of them in a wider type stays small."""
    return (slice(top, top + _ROWS_AT_ONCE) for top in range(0, len(samples), _ROWS_AT_ONCE))


def joined(pages: list[Picture]) -> Picture:
    """Return one picture that has these pages, and the losses of them all."""
    return replace(
        pages[0],
        pages=tuple(pages[1:]),
        losses=tuple(dict.fromkeys(loss for page in pages for loss in page.losses)),
        is_as_stored=all(page.is_as_stored for page in pages),
    )


def _visibility(alpha: np.ndarray | None, mask: np.ndarray | None) -> np.ndarray | None:
    """Return (height, width) that is 0 where either hides a pixel, or `None` if both are."""
    if alpha is None:
        return mask
    if mask is None:
        return alpha
    return alpha * mask


def plain(
    pixels: np.ndarray,
    alpha: np.ndarray | None = None,
    no_data: float | None = None,
    mask: np.ndarray | None = None,
) -> Picture:
    """Return a picture with no tags, from (height, width, 1 or 3) of any type of number.

    `alpha` and `mask` are (height, width). Only 8-bit and 16-bit unsigned samples may have alpha.
    """
    scale = None
    stored = None
    if needs_scale(pixels.dtype):
        stored = pixels
        pixels, scale = scaled(stored, no_data, mask)
        no_data = MISSING if len(scale.exceptions) else None
    no_data_sample = None if no_data is None else int(no_data)
    return Picture(
        pixels=pixels,
        used=usual_range(pixels, _visibility(alpha, mask), no_data_sample),
        alpha=alpha,
        mask=mask,
        no_data=no_data_sample,
        scale=scale,
        stored=stored,
    )


def in_eight_bits(picture: Picture) -> Picture:
    """Return a deep picture with only the high byte of each sample and of its alpha."""
    pixels = (picture.pixels >> 8).astype(np.uint8)
    alpha = None if picture.alpha is None else (picture.alpha >> 8).astype(np.uint8)
    return replace(picture, pixels=pixels, alpha=alpha, used=None, no_data=None)
