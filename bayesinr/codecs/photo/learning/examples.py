"""What one step of a fit codes: a picture, a step and perhaps a step map."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.config import PhotoConfig
from bayesinr.codecs.photo.eye.masking import LEVEL_WEIGHTS, masking_octaves
from bayesinr.codecs.photo.step_map import StepMap
from bayesinr.image.picture import Picture
from bayesinr.image.planes import planes_of
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import STEP_PER_NOISE
from bayesinr.training.drawings import drawing
from bayesinr.training.pool import Pool

# The share of examples below each step index: all steps are seen, and most get a usual one.
_STEP_SHARES, _STEP_INDICES = (0, 0.05, 0.93, 0.98, 1), (480, 820, 1320, 1500, 1755)
_GOLDEN = 0.618034  # Its multiples spread evenly.
_OVERLAP = 16  # Pixels by which the crops of a collage overlap.
_MOST_SMALL = 16  # Pictures in a step, if they are small. Each has a fixed cost.
_DRAWN_SHARE = 0.02  # Of the crops: those that are replaced by a made-up drawing.
_MAPPED_SHARE = 0.2  # Of the examples: those with a step map.


class Example(NamedTuple):
    """A picture to learn from, and how it is to be coded."""

    planes: np.ndarray  # (height, width, 3) in levels.
    canvas: Canvas

    @classmethod
    def of(cls, picture: Picture, index: int) -> "Example":
        height, width, _ = picture.pixels.shape
        return cls(planes_of(picture), Canvas(height, width, picture.has_colour, index))

    @property
    def area(self) -> int:
        return self.canvas.height * self.canvas.width

    @property
    def weight(self) -> float:
        """Return the factor on its nats. A coarse step has few, which should count as much."""
        noise = min(self.canvas.step / STEP_PER_NOISE, 60)
        return float((noise / 8) ** 0.7 / self.area)


def step_index_at(share: float) -> int:
    """Return the step index that this share of all examples lies below."""
    return int(np.interp(share, _STEP_SHARES, _STEP_INDICES))


def _collage(pieces: list[np.ndarray], across: int, rng: np.random.Generator) -> np.ndarray:
    """Return the crops joined in rows of `across`, with faded seams that take few bits.

    One pass over several crops costs less than a pass over each.
    """

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        """Return the parts one below another, transposed so that a second call joins across."""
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
    """Return a step map like the eye's or a focus's, varied so that encoders may choose others."""
    bits = int(rng.choice([4, 5, 5]))
    is_for_eye = rng.random() < 0.85
    eye_share = 1.0 if is_for_eye else 0.0
    octaves = masking_octaves(planes, bits) * (rng.uniform(0.6, 1.3) * eye_share)
    octaves += rng.normal(0, 0.1, octaves.shape) - octaves.mean()
    if not is_for_eye or rng.random() < 0.1:
        top, left = rng.integers(octaves.shape)
        octaves[top:, left:] -= rng.uniform(0.5, 2)
    weights = LEVEL_WEIGHTS * rng.uniform(0.6, 1.3) + rng.normal(0, 1.2, LEVEL_WEIGHTS.shape)
    return StepMap.of(bits, octaves, np.rint(weights * eye_share).astype(int))


class Examples:
    """Draws examples from a pool of images. A draw is one collage, or several small crops."""

    def __init__(self, config: PhotoConfig, pool: Pool, *, is_general: bool) -> None:
        """A general prior's crops are varied, and several make one picture."""
        self.config, self.pool, self.is_general = config, pool, is_general
        self._share = pool.rng.random()

    def _crops(self) -> tuple[list[Picture], bool]:
        """Return one draw's crops, and whether they are to make one collage."""
        fit, rng = self.config.fit, self.pool.rng
        side = fit.crop + _OVERLAP // 2 if self.is_general else round(fit.crop * fit.crops**0.5)
        pixels = fit.crops * side**2 if self.is_general else side**2
        crops = self.pool.crops(side, pixels, max(_MOST_SMALL, fit.crops), vary=self.is_general)
        if not self.is_general or crops[0].area < side**2:
            return crops, False
        return [drawing(side, rng) if rng.random() < _DRAWN_SHARE else x for x in crops], True

    def take(self, mapped_share: float = _MAPPED_SHARE) -> list[Example]:
        """Return one draw's examples. Each has a step map with the chance `mapped_share`."""
        return self.take_many(1, 1, mapped_share)

    def take_many(
        self, count: int, threads: int, mapped_share: float = _MAPPED_SHARE
    ) -> list[Example]:
        """Return the examples of `count` draws. All but reading the pool is done side by side."""

        def examples_of(
            crops: list[Picture], is_collage: bool, shares: np.ndarray, rng: np.random.Generator
        ) -> Iterator[Example]:
            """Yield one draw's examples. `shares` places each one's step among all steps."""
            pieces = [planes_of(x) for x in crops]
            colours = [x.has_colour for x in crops]
            if is_collage:
                pieces = [_collage(pieces, math.isqrt(len(crops)), rng)]
                colours = [any(colours)]
            for planes, colour, share in zip(pieces, colours, shares, strict=True):
                canvas = Canvas(len(planes), planes.shape[1], colour, step_index_at(share))
                if self.config.network.step_map and rng.random() < mapped_share:
                    canvas = canvas._replace(map=_some_map(planes, rng))
                yield Example(planes, canvas)

        draws = []
        for rng in self.pool.rng.spawn(count):
            crops, is_collage = self._crops()
            shares = (self._share + _GOLDEN * np.arange(1, 2 if is_collage else len(crops) + 1)) % 1
            self._share = shares[-1]
            draws.append(examples_of(crops, is_collage, shares, rng))
        with Threads(threads) as pool:
            return [*chain.from_iterable(pool.map(list, draws))]
