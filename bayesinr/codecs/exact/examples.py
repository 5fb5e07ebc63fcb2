"""The examples that an `exact` prior is fitted to: crops of pictures, as the coder would see them.

A general prior must suit data that its training pictures lack, so some examples are put under a
bound, and some photos are made to look like an instrument's measurements.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.bound import Bound
from bayesinr.codecs.exact.layout import Stack
from bayesinr.codecs.exact.mapping import codes_of
from bayesinr.codecs.exact.prediction import stack_of
from bayesinr.image.picture import Picture
from bayesinr.image.stacks import channels_of

_BOUNDED_SHARE = 0.2  # So many of the examples are coded under a bound.
_SIMULATED_SHARE = 0.3  # So many of the photos become simulated measurements.
_ENLARGED_SHARE = 0.15  # So many of those have bands that were enlarged by repeating samples.
_AS_BANDS, _AS_FILM, _AS_ONE_PLANE = range(3)  # The forms that a simulated measurement takes.


class Example(NamedTuple):
    """A crop as the whole numbers that the network codes."""

    codes: np.ndarray  # (slices, rows, columns, channels)
    stack: Stack


def plain_example(picture: Picture) -> Example:
    """Return a picture, with all its pages, as it would be coded without loss."""
    return _example(_samples_of(picture), 0)


def augmented_example(crop: Picture, rng: np.random.Generator, *, is_general: bool) -> Example:
    """Return a crop as an example, which by chance may be under a bound.

    For a general prior it may also be flipped, transposed, or made into a simulated measurement.
    """
    samples = _samples_of(crop)
    if is_general:
        samples = samples[:, :: rng.choice([1, -1]), :: rng.choice([1, -1])]
        if rng.random() < 0.5:
            samples = samples.swapaxes(1, 2)
        if not crop.is_measurement and rng.random() < _SIMULATED_SHARE:
            samples = _simulated_measurement(samples[0], rng)
    is_bounded = rng.random() < _BOUNDED_SHARE and samples.dtype.kind != "f"
    return _example(samples, rng.choice([1, 2, 4, 4, 8]) if is_bounded else 0)


def _samples_of(picture: Picture) -> np.ndarray:
    """Return a picture's pages as (slices, rows, columns, channels)."""
    return np.stack([channels_of(page) for page in (picture, *picture.pages)])


def _example(samples: np.ndarray, error: float) -> Example:
    """Return (slices, rows, columns, channels) as they would be coded within `error`."""
    codes = codes_of(np.ascontiguousarray(samples), Bound(error))
    return Example(codes.array, stack_of(codes.array, codes.top, codes.error, period=1))


def _simulated_measurement(photo: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a photo as an instrument might have measured it, as (slices, rows, columns, 1).

    The photo is (rows, columns, channels). Its gamma, sharpness, gain and noise are all random.
    """
    gamma = rng.uniform(1, 3)
    planes = np.moveaxis(photo / np.iinfo(photo.dtype).max, 2, 0) ** gamma
    form = rng.integers(3)
    if form == _AS_FILM:
        drift = rng.integers(-1, 2, 2) * rng.integers(2)
        planes = np.stack([np.roll(planes[0], frame * drift, (0, 1)) for frame in range(4)])
        if min(planes.shape[1:]) > 16:
            planes = planes[:, 3:-3, 3:-3]  # This cuts off what has wrapped round.
    elif form == _AS_ONE_PLANE:
        planes = planes.mean(0, keepdims=True)
    planes = _blurred(planes, int(rng.integers(4))) * 2 ** rng.uniform(5, 14)

    shot_variance = planes * 2 ** rng.uniform(-6, 3)
    read_variance = 2 ** rng.uniform(-4, 6)
    noise = _blurred(rng.standard_normal(planes.shape), rng.choice([0, 0, 0, 1]))
    noise += rng.choice([0, 0, 0.5]) * rng.standard_normal(planes.shape[1:])  # A sensor's pattern.
    black_level = rng.choice([0, 100, 100])
    planes = planes + np.sqrt(shot_variance + read_variance) * noise + black_level

    if rng.random() < _ENLARGED_SHARE:
        for plane in planes:
            factor = rng.choice([1, 2, 2, 3, 6])
            rows, columns = plane.shape
            enlarged = plane[::factor, ::factor].repeat(factor, 0).repeat(factor, 1)
            plane[:] = enlarged[:rows, :columns]
    return np.rint(planes).clip(0, 65535).astype(np.uint16)[..., None]


def _blurred(planes: np.ndarray, passes: int) -> np.ndarray:
    """Return (planes, rows, columns) after so many passes of a [1, 2, 1] filter each way."""
    for _ in range(2 * passes):
        padded = np.pad(planes, ((0, 0), (1, 1), (0, 0)), "edge")
        planes = (padded[:, :-2] + 2 * planes + padded[:, 2:]).swapaxes(1, 2) / 4
    return planes
