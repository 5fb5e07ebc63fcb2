"""A picture as the codec sees it: upright samples, and what says how to show them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

MAX_PROFILE_BYTES = 4 * 2**20
MAX_METADATA_BYTES = 16 * 2**20
_RAREST = 1000  # One sample in this many may be left out at each end of a deep picture's range,
_FENCE = 0.5  # if it lies this share of the others' range beyond them.
_RAREST_APART, _LEAST_SPAN = 50, 8
_FEWEST_FOR_EXTREMES = 64


class Resolution(NamedTuple):
    across: float
    down: float
    per_inch: bool  # Otherwise only their ratio counts.

    @property
    def is_square(self) -> bool:
        return math.isclose(self.across, self.down, rel_tol=1e-4)


class Metadata(NamedTuple):
    exif: bytes = b""  # From its TIFF header on.
    xmp: bytes = b""
    text: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True, kw_only=True, eq=False)
class Picture:
    pixels: np.ndarray  # (height, width, 1 or 3), in uint8 or uint16.
    # The range of a 16-bit picture that the codec's 255 levels stand for. Any samples beyond it are
    # rare extremes.
    used: tuple[int, int] | None = None
    alpha: np.ndarray | None = None  # (height, width), of the pixels' type.
    profile: bytes = b""  # ICC.
    srgb: bool = False
    gamma: bytes = b""  # The content of PNG's gAMA chunk,
    primaries: bytes = b""  # of cHRM,
    code_points: bytes = b""  # and of cICP.
    resolution: Resolution | None = None
    metadata: Metadata = Metadata()
    bands: tuple["Picture", ...] = ()  # Further ones, each grey and of this size and depth.
    pages: tuple["Picture", ...] = ()  # Further ones. They may have bands, but no pages.
    shared_peak: int | None = None  # Where it is one part of a deep picture: the whole's `peak`.
    losses: tuple[str, ...] = ()  # What the source had and this has not, each as a sentence.

    @property
    def area(self) -> int:
        return int(self.pixels.shape[0] * self.pixels.shape[1])

    @cached_property
    def has_colour(self) -> bool:
        return bool((self.pixels[..., 1:] != self.pixels[..., :1]).any())

    def parts(self) -> Iterator["Picture"]:
        """Itself and its bands, and then so for each further page."""
        for page in (self, *self.pages):
            yield replace(page, bands=(), pages=()) if page.bands or page.pages else page
            yield from page.bands

    @property
    def lacks_frames(self) -> bool:
        return any(loss.startswith("only ") for loss in self.losses)

    @property
    def span(self) -> int:
        return max(self.used[1] - self.used[0], 1) if self.used else 255

    @cached_property
    def peak(self) -> int:
        """What the PSNR refers to: for deep samples, from the lowest to the highest."""
        deep = [part.pixels for part in self.parts() if part.used]
        if self.shared_peak or not deep:
            return self.shared_peak or 255
        return max(max(int(x.max()) for x in deep) - min(int(x.min()) for x in deep), 1)

    def levels(self) -> np.ndarray:
        """The samples in float32, from 0 to 255."""
        samples = self.pixels.astype(np.float32)
        return (
            (samples.clip(*self.used) - self.used[0]) * (255 / self.span) if self.used else samples
        )

    def samples(self, levels: np.ndarray) -> np.ndarray:
        """Undo `levels`."""
        low, high = self.used or (0, 255)
        scaled = levels * (self.span / 255) + low if self.used else levels
        return np.rint(scaled).clip(low, high).astype(self.pixels.dtype)

    def window(self, top: int, left: int, height: int, width: int) -> "Picture":
        """Part of the samples, alone."""
        pixels = self.pixels[top : top + height, left : left + width].copy()
        return Picture(pixels=pixels, used=self.used)

    def misses(self, decoded: np.ndarray) -> Iterator[np.ndarray]:
        """The errors, some rows at a time, of the pixels that are not fully transparent."""
        for top in range(0, len(decoded), 64):
            rows = slice(top, top + 64)
            error = self.pixels[rows].astype(np.int64) - decoded[rows]
            yield (error if self.alpha is None else error[self.alpha[rows] > 0]).ravel()

    def psnr(self, decoded: np.ndarray) -> float:
        """Of these pixels alone, over every channel."""
        total = count = 0
        for error in self.misses(decoded):
            total, count = total + int(error @ error), count + error.size
        return 10 * math.log10(self.peak**2 * count / total) if total else math.inf

    def with_hidden_filled(self) -> "Picture":
        """With smooth colours, which cost little, in place of extremes and transparent pixels."""
        shown = np.ones((1, 1, 1), bool) if self.alpha is None else (self.alpha > 0)[..., None]
        if self.used:
            shown = shown & (self.pixels >= self.used[0]) & (self.pixels <= self.used[1])
        if shown.all():
            return self
        visible = shown.astype(np.float32)
        return replace(self, pixels=self.samples(_spread(self.levels() * visible, visible)))


def plain(pixels: np.ndarray, alpha: np.ndarray | None = None) -> Picture:
    """With no tags."""
    return Picture(pixels=pixels, used=usual_range(pixels, alpha), alpha=alpha)


def usual_range(pixels: np.ndarray, alpha: np.ndarray | None = None) -> tuple[int, int] | None:
    """Of the deep samples that show, without the rare ones that lie far from the rest."""
    if pixels.dtype == np.uint8:
        return None
    counts, rows = np.zeros(2**16, np.int64), -(-(2**18) // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        some = pixels[top : top + rows]
        some = some if alpha is None else some[alpha[top : top + rows] > 0]
        counts += np.bincount(some.ravel(), minlength=2**16)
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
    return replace(picture, pixels=narrowed(picture.pixels), alpha=alpha, used=None)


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
