"""A picture as the codec sees it: upright samples, and what says how to show them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

MAX_PROFILE_BYTES = 4 * 2**20


@dataclass(frozen=True, kw_only=True, eq=False)
class Picture:
    pixels: np.ndarray  # (height, width, 1 or 3) in uint8, or (height, width, 1) in uint16.
    used: tuple[int, int] | None = None  # The lowest and highest sample of a 16-bit picture.
    alpha: np.ndarray | None = None  # (height, width) in uint8.
    profile: bytes = b""  # ICC.
    srgb: bool = False
    gamma: bytes = b""  # The content of PNG's gAMA chunk.
    primaries: bytes = b""  # The content of PNG's cHRM chunk.
    losses: tuple[str, ...] = ()  # What the source had and this has not, each as a sentence.

    @property
    def area(self) -> int:
        return int(self.pixels.shape[0] * self.pixels.shape[1])

    @cached_property
    def has_colour(self) -> bool:
        return bool((self.pixels[..., 1:] != self.pixels[..., :1]).any())

    @property
    def peak(self) -> int:
        """The range in use, which the codec's 255 levels and the PSNR refer to."""
        return max(self.used[1] - self.used[0], 1) if self.used else 255

    def levels(self) -> np.ndarray:
        """The samples in float32, from 0 to 255."""
        samples = self.pixels.astype(np.float32)
        return (samples - self.used[0]) * (255 / self.peak) if self.used else samples

    def samples(self, levels: np.ndarray) -> np.ndarray:
        """Undo `levels`."""
        low, high = self.used or (0, 255)
        scaled = levels * (self.peak / 255) + low if self.used else levels
        return np.rint(scaled).clip(low, high).astype(self.pixels.dtype)

    def window(self, top: int, left: int, height: int, width: int) -> "Picture":
        """Part of the samples, alone."""
        pixels = self.pixels[top : top + height, left : left + width].copy()
        return Picture(pixels=pixels, used=self.used)

    def psnr(self, decoded: np.ndarray) -> float:
        """Over every channel of the pixels that are not fully transparent."""
        total = count = 0
        for top in range(0, len(decoded), 64):
            rows = slice(top, top + 64)
            error = self.pixels[rows].astype(np.int64) - decoded[rows]
            error = (error if self.alpha is None else error[self.alpha[rows] > 0]).ravel()
            total, count = total + int(error @ error), count + error.size
        return 10 * math.log10(self.peak**2 * count / total) if total else math.inf

    def with_hidden_filled(self) -> "Picture":
        """With smooth colours, which cost little, under the fully transparent pixels."""
        if self.alpha is None or self.alpha.all():
            return self
        visible = (self.alpha > 0)[..., None].astype(np.float32)
        return replace(self, pixels=self.samples(_spread(self.levels() * visible, visible)))


def _spread(sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The means, where each that has no samples takes a blur of the coarser means around it."""
    means = sums / np.maximum(counts, 1)
    height, width = counts.shape[:2]
    if counts.all() or counts.size == 1:
        return means
    even = (np.pad(x, ((0, height % 2), (0, width % 2), (0, 0))) for x in (sums, counts))
    around = _spread(*(x[::2, ::2] + x[::2, 1::2] + x[1::2, ::2] + x[1::2, 1::2] for x in even))
    for _ in range(2):
        doubled = np.concatenate([around[:1], around.repeat(2, 0), around[-1:]])
        around = ((doubled[:-2] + 2 * doubled[1:-1] + doubled[2:]) / 4).swapaxes(0, 1)
    return np.where(counts > 0, means, around[:height, :width])
