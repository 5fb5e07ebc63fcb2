"""A picture as the codec sees it: upright samples, and what says how to show them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesinr.image.form import Form
from bayesinr.image.labels import is_label_map
from bayesinr.image.scale import MISSING, Scale, needs_scale, scaled
from bayesinr.image.transfer import level_table, linear_samples
from bayesinr.losses import Loss

_RAREST = 1000  # One sample in this many may be left out at each end of a deep picture's range,
_FENCE = 0.5  # if it lies this share of the others' range beyond them.
_RAREST_APART, _LEAST_SPAN = 50, 8
_FEWEST_FOR_EXTREMES = 64
_FINEST_PRINT_DPI = 1200


class Resolution(NamedTuple):
    across: float
    down: float
    per_inch: bool  # Otherwise only their ratio counts.

    @property
    def is_square(self) -> bool:
        return math.isclose(self.across, self.down, rel_tol=1e-4)

    @property
    def is_scale(self) -> bool:
        """Whether it says more than a size to print at: the pixels' shape, or a microscope's."""
        return not self.is_square or (self.per_inch and not 1 <= self.across < _FINEST_PRINT_DPI)

    def fits(self, inches: float, most: int) -> bool:
        """Whether whole numbers of pixels, up to `most` for this many inches, come close to it."""
        counts = (self.across * inches, self.down * inches) if self.per_inch else ()
        return all(x <= most and abs(round(x) - x) <= x / 100 for x in counts)

    def as_float32(self) -> "Resolution":
        """As a compressed file holds it."""
        return self._replace(
            across=float(np.float32(self.across)), down=float(np.float32(self.down))
        )


class Home(IntEnum):
    """The only format that can hold a tag."""

    TIFF = 0
    PNG = 1
    JPEG = 2


class Tag(NamedTuple):
    """A TIFF tag, a PNG chunk or a JPEG segment that is carried as it is."""

    home: Home
    code: int  # The tag's number, the chunk's name as a big-endian number, or the marker.
    data: bytes  # A TIFF tag's numbers are little-endian.
    type: int = 0  # A TIFF tag's.


class Metadata(NamedTuple):
    exif: bytes = b""  # From its TIFF header on.
    xmp: bytes = b""
    text: tuple[tuple[str, str], ...] = ()  # A key may go on with a zero and PNG's language fields.
    iptc: bytes = b""  # IIM datasets.
    tags: tuple[Tag, ...] = ()

    @property
    def size(self) -> int:
        """At least the bytes that it takes in a compressed file, before they are deflated."""
        texts = (x.encode(errors="replace") for pair in self.text for x in pair)
        fields = self.exif, self.xmp, self.iptc, *texts, *(tag.data for tag in self.tags)
        return sum(len(x) + 12 for x in fields)


@dataclass(frozen=True, kw_only=True, eq=False)
class Picture:
    pixels: np.ndarray  # (height, width, 1 or 3), in uint8 or uint16.
    # The range of a 16-bit picture that the codec's 255 levels stand for. Any samples beyond it are
    # rare extremes.
    used: tuple[int, int] | None = None
    has_curve: bool = False  # Whether the levels are the samples' linear light on the sRGB curve.
    alpha: np.ndarray | None = None  # (height, width), of the pixels' type.
    mask: np.ndarray | None = None  # (height, width), of whether each pixel is valid.
    no_data: int | None = None  # The value of the samples that were not measured.
    # Where the source's type is another, `pixels` stand in for its values.
    scale: Scale | None = None
    stored: np.ndarray | None = None  # Those values, where they are known exactly.
    form: Form | None = None  # Of the array that all its pages and bands make.
    profile: bytes = b""  # ICC.
    srgb: bool = False
    gamma: bytes = b""  # The content of PNG's gAMA chunk,
    primaries: bytes = b""  # of cHRM,
    code_points: bytes = b""  # and of cICP.
    resolution: Resolution | None = None
    calibration: tuple[Tag, ...] = ()  # What gives the samples their meaning.
    metadata: Metadata = Metadata()
    bands: tuple["Picture", ...] = ()  # Further ones, each grey and of this size and depth.
    pages: tuple["Picture", ...] = ()  # Further ones. They may have bands, but no pages.
    losses: tuple[Loss, ...] = ()  # What the source had and this has not.
    is_as_stored: bool = True  # Whether no palette, scaling or turn lies between it and its source.
    is_scientific: bool = (
        False  # Whether it is from an ImageJ, OME or GeoTIFF file, or a grey TIFF.
    )

    @property
    def area(self) -> int:
        return int(self.pixels.shape[0] * self.pixels.shape[1])

    @property
    def values(self) -> np.ndarray:
        """Its samples, in the source's type."""
        if self.stored is not None:
            return self.stored
        return self.scale.values(self.pixels) if self.scale else self.pixels

    @cached_property
    def has_colour(self) -> bool:
        if self.scale:
            return self.pixels.shape[2] > 1
        return bool((self.pixels[..., 1:] != self.pixels[..., :1]).any())

    def parts(self) -> Iterator["Picture"]:
        """Itself and its bands, and then so for each further page."""
        for page in (self, *self.pages):
            yield replace(page, bands=(), pages=()) if page.bands or page.pages else page
            yield from page.bands

    def each_page(self, change: Callable[["Picture"], "Picture"]) -> "Picture":
        """With every page changed, and with all their losses."""
        pages = [change(replace(page, pages=())) for page in (self, *self.pages)]
        return joined(pages)

    def losing(self, *losses: Loss) -> "Picture":
        return replace(self, losses=tuple(dict.fromkeys((*self.losses, *losses))))

    @property
    def is_deep_grey(self) -> bool:
        return bool(self.used) and self.pixels.shape[2] == 1

    @cached_property
    def is_measurement(self) -> bool:
        """Whether its numbers matter, and not only its looks."""
        if self.is_deep_grey or self.bands or self.pages or self.is_scientific or self.scale:
            return True
        return is_label_map(self.pixels)

    @property
    def visible(self) -> np.ndarray | None:
        """Its alpha with 0 for each masked pixel, as (height, width). `None` if it has neither."""
        return _visible(self.alpha, self.mask)

    @property
    def span(self) -> int:
        """What the PSNR refers to."""
        return max(self.used[1] - self.used[0], 1) if self.used else 255

    @property
    def peak(self) -> int:
        """The largest sample that its depth holds."""
        return 65535 if self.used else 255

    def levels(self) -> np.ndarray:
        """The samples in float32, from 0 to 255."""
        if self.has_curve:
            low, high = self.used or (0, 255)
            return level_table(low, high, self.peak)[self.pixels]
        samples = self.pixels.astype(np.float32)
        return (
            (samples.clip(*self.used) - self.used[0]) * (255 / self.span) if self.used else samples
        )

    def samples(self, levels: np.ndarray) -> np.ndarray:
        """Undo `levels`."""
        low, high = self.used or (0, 255)
        if self.has_curve:
            scaled = linear_samples(levels, low, high, self.peak)
        else:
            scaled = levels * (self.span / 255) + low if self.used else levels
        return np.rint(scaled).clip(low, high).astype(self.pixels.dtype)

    def window(self, top: int, left: int, height: int, width: int) -> "Picture":
        """Part of each page's colours, alone."""
        box = slice(top, top + height), slice(left, left + width)
        return Picture(
            pixels=self.pixels[box].copy(),
            used=self.used,
            has_curve=self.has_curve,
            scale=None if self.stored is None else self.scale,
            stored=None if self.stored is None else self.stored[box].copy(),
            pages=tuple(page.window(top, left, height, width) for page in self.pages),
        )

    def typical(self, rows: slice = slice(None)) -> np.ndarray:
        """Whether each sample is visible, measured and no rare extreme. It broadcasts to them."""
        pixels, alpha = self.pixels[rows], self.alpha
        typical = np.ones((1, 1, 1), bool) if alpha is None else alpha[rows, :, None] > 0
        if self.mask is not None:
            typical = typical & self.mask[rows, :, None]
        if self.used:
            typical = typical & (pixels >= self.used[0]) & (pixels <= self.used[1])
        return typical if self.no_data is None else typical & (pixels != self.no_data)

    def squared_error(self, decoded: np.ndarray) -> tuple[float, int]:
        """The sum over the typical samples, and their number."""
        total = count = 0
        for rows in row_slices(decoded):
            error, typical = self.pixels[rows].astype(np.int64) - decoded[rows], self.typical(rows)
            if self.scale and self.stored is not None:
                with np.errstate(all="ignore"):
                    drawn = self.scale.values(decoded[rows]).astype(np.float64)
                    error = (self.stored[rows] - drawn) / self.scale.step
            error = error.ravel() if typical.all() else error[np.broadcast_to(typical, error.shape)]
            total, count = total + (error @ error).item(), count + error.size
        return total, count

    def psnr(self, decoded: np.ndarray) -> float:
        """Of these pixels alone, over every channel."""
        total, count = self.squared_error(decoded)
        return 10 * math.log10(self.span**2 * count / total) if total else math.inf

    def with_hidden_filled(self) -> "Picture":
        """With smooth colours, which cost little, in place of the samples that are not typical."""
        if (typical := self.typical()).all():
            return self
        known = typical.astype(np.float32)
        return replace(self, pixels=self.samples(_spread(self.levels() * known, known)))


def row_slices(samples: np.ndarray) -> Iterator[slice]:
    """Some rows at a time, so that wide copies of them stay small."""
    return (slice(top, top + 64) for top in range(0, len(samples), 64))


def joined(pages: list[Picture]) -> Picture:
    return replace(
        pages[0],
        pages=tuple(pages[1:]),
        losses=tuple(dict.fromkeys(loss for page in pages for loss in page.losses)),
        is_as_stored=all(page.is_as_stored for page in pages),
    )


def _visible(alpha: np.ndarray | None, mask: np.ndarray | None) -> np.ndarray | None:
    if alpha is None or mask is None:
        return mask if alpha is None else alpha
    return alpha * mask


def plain(
    pixels: np.ndarray,
    alpha: np.ndarray | None = None,
    no_data: float | None = None,
    mask: np.ndarray | None = None,
) -> Picture:
    """Return a picture with no tags. Only 8-bit and 16-bit unsigned samples may have alpha."""
    scale = stored = None
    if needs_scale(pixels.dtype):
        stored, (pixels, scale) = pixels, scaled(pixels, no_data, mask)
        no_data = MISSING if len(scale.exceptions) else None
    key = None if no_data is None else int(no_data)
    used = usual_range(pixels, _visible(alpha, mask), key)
    return Picture(
        pixels=pixels, used=used, alpha=alpha, mask=mask, no_data=key, scale=scale, stored=stored
    )


def usual_range(
    pixels: np.ndarray, alpha: np.ndarray | None = None, no_data: int | None = None
) -> tuple[int, int] | None:
    """Of the deep samples that show, without no-data and rare ones far from the rest."""
    if pixels.dtype == np.uint8:
        return None
    counts, rows = np.zeros(2**16, np.int64), -(-(2**18) // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        some = pixels[top : top + rows]
        some = some if alpha is None else some[alpha[top : top + rows] > 0]
        counts += np.bincount(some.ravel(), minlength=2**16)
    if no_data is not None:
        counts[no_data] = 0
    running, present = counts.cumsum(), np.flatnonzero(counts)
    if not running[-1]:
        return 0, 0
    rare = max(running[-1] // _RAREST, pixels.shape[2]) * (running[-1] >= _FEWEST_FOR_EXTREMES)
    low, high = np.searchsorted(running, [rare + 1, running[-1] - rare])
    reach = _FENCE * (high - low)
    kept = present[(present >= low - reach) & (present <= high + reach)]
    # More may lie beyond a wide gap with no sample in it, as a sensor's bad column does.
    few = running[-1] // _RAREST_APART
    low, high = np.searchsorted(running, [few + 1, running[-1] - few])
    gaps = (
        np.flatnonzero(np.diff(kept) > 2 * (high - low)) if high - low > _LEAST_SPAN else kept[:0]
    )
    first = max((kept[n + 1] for n in gaps if kept[n + 1] <= low), default=kept[0])
    return int(first), int(min((kept[n] for n in gaps if kept[n] >= high), default=kept[-1]))


def in_eight_bits(picture: Picture) -> Picture:
    def narrowed(samples: np.ndarray) -> np.ndarray:
        return (samples >> 8).astype(np.uint8)

    alpha = None if picture.alpha is None else narrowed(picture.alpha)
    return replace(picture, pixels=narrowed(picture.pixels), alpha=alpha, used=None, no_data=None)


def _spread(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means, where each that has no samples takes a blur of the coarser means around it."""
    means = sums / np.maximum(counts, 1)
    height, width = counts.shape[:2]
    if counts.all() or height * width == 1:
        return means
    even = (np.pad(x, ((0, height % 2), (0, width % 2), (0, 0))) for x in (sums, counts))
    around = _spread(*(x[::2, ::2] + x[::2, 1::2] + x[1::2, ::2] + x[1::2, 1::2] for x in even))
    for _ in range(2):
        doubled = np.concatenate([around[:1], around.repeat(2, 0), around[-1:]])
        around = ((doubled[:-2] + 2 * doubled[1:-1] + doubled[2:]) / 4).swapaxes(0, 1)
    return np.where(counts > 0, means, around[:height, :width])
