"""What an `exact` prior is fitted to: codes as the coder would see them."""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coding import Bound
from bayesinr.codecs.exact.layout import Stack
from bayesinr.codecs.exact.predicted import stack_of
from bayesinr.codecs.exact.values import codes_of
from bayesinr.image.picture import Picture
from bayesinr.image.stacks import channels_of

_BOUNDED_SHARE, _SIMULATED_SHARE = 0.2, 0.3


class Example(NamedTuple):
    codes: np.ndarray  # (slices, rows, columns, channels)
    stack: Stack


def _samples(clip: Picture) -> np.ndarray:
    return np.stack([channels_of(page) for page in (clip, *clip.pages)])


def _example(samples: np.ndarray, error: float = 0) -> Example:
    codes, top, moved, _ = codes_of(np.ascontiguousarray(samples), Bound(error))
    return Example(codes, stack_of(codes, top, moved, 1))


def example_of(clip: Picture) -> Example:
    return _example(_samples(clip))


def _blurred(planes: np.ndarray, passes: int) -> np.ndarray:
    for _ in range(2 * passes):
        padded = np.pad(planes, ((0, 0), (1, 1), (0, 0)), "edge")
        planes = (padded[:, :-2] + 2 * planes + padded[:, 2:]).swapaxes(1, 2) / 4
    return planes


def _simulated(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A photo as an instrument might have measured it: as bands, as a film, or alone."""
    planes = np.moveaxis(photo / np.iinfo(photo.dtype).max, 2, 0) ** rng.uniform(1, 3)
    if (kind := rng.integers(3)) == 1:
        moves = rng.integers(-1, 2, 2) * rng.integers(2)
        planes = np.stack([np.roll(planes[0], n * moves, (0, 1)) for n in range(4)])
        planes = planes[:, 3:-3, 3:-3] if min(planes.shape[1:]) > 16 else planes
    elif kind == 2:
        planes = planes.mean(0, keepdims=True)
    planes = _blurred(planes, int(rng.integers(4))) * 2 ** rng.uniform(5, 14)
    spread = np.sqrt(planes * 2 ** rng.uniform(-6, 3) + 2 ** rng.uniform(-4, 6))
    noise = _blurred(rng.standard_normal(planes.shape), rng.choice([0, 0, 0, 1]))
    noise += rng.choice([0, 0, 0.5]) * rng.standard_normal(planes.shape[1:])  # A sensor's pattern.
    planes = planes + spread * noise + rng.choice([0, 100, 100])
    if rng.random() < 0.15:  # Some bands are enlarged by repeating their samples.
        for plane in planes:
            times, (rows, columns) = rng.choice([1, 2, 2, 3, 6]), plane.shape
            plane[:] = plane[::times, ::times].repeat(times, 0).repeat(times, 1)[:rows, :columns]
    return np.rint(planes).clip(0, 65535).astype(np.uint16)[..., None]


def varied(clip: Picture, rng: np.random.Generator, *, is_general: bool) -> Example:
    """Some are under a bound. A general prior also gets turns, and simulated measurements."""
    samples = _samples(clip)
    if is_general:
        samples = samples[:, :: rng.choice([1, -1]), :: rng.choice([1, -1])]
        samples = samples.swapaxes(1, 2) if rng.random() < 0.5 else samples
        if not clip.is_measurement and rng.random() < _SIMULATED_SHARE:
            samples = _simulated(samples[0], rng)
    is_bounded = rng.random() < _BOUNDED_SHARE and samples.dtype.kind != "f"
    return _example(samples, rng.choice([1, 2, 4, 4, 8]) if is_bounded else 0)
