"""What one step of a fit codes: a picture, a step and perhaps a step map."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.codecs.photo.eye.masking import LEVEL_WEIGHTS, masking_octaves
from bayesinr.codecs.photo.step_map import FLAT, StepMap
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime.threads import Threads
from bayesinr.settings import STEP_PER_NOISE
from bayesinr.training.drawings import drawing
from bayesinr.training.pool import Pool

# The share of examples below each step index: all steps are seen, and most get a usual one.
_STEP_SHARES, _STEP_INDICES = (0, 0.05, 0.93, 0.98, 1), (480, 820, 1320, 1500, 1755)
_GOLDEN = 0.618034  # Its multiples spread evenly.
_OVERLAP = 16
_MOST_SMALL = 16  # Pictures in a step, if they are small. Each has a fixed cost.
_DRAWN_SHARE, _MAPPED_SHARE = 0.02, 0.2


class Example(NamedTuple):
    planes: np.ndarray  # (height, width, 3) in levels.
    canvas: Canvas

    @classmethod
    def of(cls, picture: Picture, index: int) -> "Example":
        height, width, _ = picture.pixels.shape
        return cls(planes_of(picture), Canvas(height, width, picture.has_colour, index))

    @property
    def weight(self) -> float:
        """Of its nats. A coarse step has few, which should count as much."""
        noise = min(self.canvas.step / STEP_PER_NOISE, 60)
        return float((noise / 8) ** 0.7 / (self.canvas.height * self.canvas.width))


def step_index_at(share: float) -> int:
    return int(np.interp(share, _STEP_SHARES, _STEP_INDICES))


def _collage(pieces: list[np.ndarray], across: int, rng: np.random.Generator) -> np.ndarray:
    """One walk over several crops costs less than a walk over each. Faded seams take few bits."""

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        whole = parts[0]
        for part in parts[1:]:
            ramp = (np.arange(_OVERLAP, dtype="f4") - _OVERLAP / 2) / rng.uniform(4, _OVERLAP) + 0.5
            ending = whole[-_OVERLAP:]
            seam = ending + ramp.clip(0, 1)[:, None, None] * (part[:_OVERLAP] - ending)
            whole = np.concatenate([whole[:-_OVERLAP], seam, part[_OVERLAP:]])
        return whole.swapaxes(0, 1)

    starts = range(0, len(pieces) - across + 1, across)
    return np.ascontiguousarray(joined([joined(pieces[n : n + across]) for n in starts]))


def _some_map(planes: np.ndarray, rng: np.random.Generator) -> StepMap:
    """Like the eye's or like a focus, and varied, so that an encoder may choose others."""
    bits, is_for_eye = int(rng.choice([4, 5, 5])), rng.random() < 0.85
    octaves = masking_octaves(planes, bits) * (rng.uniform(0.6, 1.3) * is_for_eye)
    octaves += rng.normal(0, 0.1, octaves.shape) - octaves.mean()
    if not is_for_eye or rng.random() < 0.1:
        top, left = rng.integers(octaves.shape)
        octaves[top:, left:] -= rng.uniform(0.5, 2)
    weights = LEVEL_WEIGHTS * rng.uniform(0.6, 1.3) + rng.normal(0, 1.2, LEVEL_WEIGHTS.shape)
    return StepMap.of(bits, octaves, np.rint(weights * is_for_eye).astype(int))


class Examples:
    def __init__(self, config: PhotoConfig, pool: Pool, *, is_general: bool) -> None:
        """A general prior's crops are varied, and several make one picture."""
        self.config, self.pool, self.is_general = config, pool, is_general
        self._share = pool.rng.random()

    def _crops(self) -> tuple[list[Picture], bool]:
        """Also whether they are to make one collage."""
        fit, rng = self.config.fit, self.pool.rng
        side = fit.crop + _OVERLAP // 2 if self.is_general else round(fit.crop * fit.crops**0.5)
        pixels = fit.crops * side**2 if self.is_general else side**2
        crops = self.pool.crops(side, pixels, max(_MOST_SMALL, fit.crops), vary=self.is_general)
        if not self.is_general or crops[0].area < side**2:
            return crops, False
        return [drawing(side, rng) if rng.random() < _DRAWN_SHARE else x for x in crops], True

    def take(self, mapped_share: float = _MAPPED_SHARE) -> list[Example]:
        return self.take_many(1, 1, mapped_share)

    def take_many(
        self, count: int, threads: int, mapped_share: float = _MAPPED_SHARE
    ) -> list[Example]:
        """The pool is read in turn, and the rest is done side by side."""

        def made(
            crops: list[Picture], is_collage: bool, shares: np.ndarray, rng: np.random.Generator
        ) -> Iterator[Example]:
            pieces, colours = [*map(planes_of, crops)], [x.has_colour for x in crops]
            if is_collage:
                pieces, colours = [_collage(pieces, math.isqrt(len(crops)), rng)], [any(colours)]
            for planes, colour, share in zip(pieces, colours, shares, strict=True):
                canvas = Canvas(len(planes), planes.shape[1], colour, step_index_at(share))
                is_mapped = self.config.network.step_map and rng.random() < mapped_share
                yield Example(
                    planes, canvas._replace(map=_some_map(planes, rng) if is_mapped else FLAT)
                )

        works = []
        for rng in self.pool.rng.spawn(count):
            crops, is_collage = self._crops()
            shares = (self._share + _GOLDEN * np.arange(1, 2 if is_collage else len(crops) + 1)) % 1
            self._share = shares[-1]
            works.append(made(crops, is_collage, shares, rng))
        with Threads(threads) as pool:
            return [*chain.from_iterable(pool.map(list, works))]
