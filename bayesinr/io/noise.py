"""Estimating the noise of each channel of a volume of any size, from patches spread all over it.

`image/noise/` measures the patches and fits a model to them. Where slices take turns as
channels, each *turn* is estimated by itself.
"""

import math
from collections.abc import Iterator

import numpy as np

from bayesinr.image.noise.fit import fit_noise
from bayesinr.image.noise.patches import SIDE, measure
from bayesinr.io.layout import Samples, Volume, shape_of
from bayesinr.sensor import LARGEST_PARAMETER, NO_NOISE, Noise, NoiseBound, Turns

_MOST_PATCHES = 2**13  # For one channel. So many give its variances to about 2%.
_LEAST_PATCHES = 2**9  # A channel gets so many however many channels there are.
_PATCHES_HELD = 2**16  # For all the channels together, which bounds the memory.
_BANDS = 32  # The patches come from about so many bands of rows, or more if those are small.
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Any first few of its multiples are spread evenly, modulo 1.


def with_noise_bound(samples: Samples, bound: NoiseBound) -> Samples:
    """Return `samples` with the bound, and with their noise estimated if the bound has none.

    A noise that the user gave is in the values that readers show, and is converted to the stored
    ones. A channel in which no noise can be measured is then among the exact ones.
    """
    if bound.models:
        noise = _as_stored(bound.noise_of(0, 0), samples)
        return samples._replace(noise=bound._replace(models=((noise,),)))
    turns = samples.turns or Turns(samples.period)
    slices_by_turn = [list[int]() for _ in range(turns.channels)]
    for number in range(samples.values.shape[0]):
        slices_by_turn[turns.turn_of(number)].append(number)
    models = tuple(_estimate(samples, slices) for slices in slices_by_turn)
    by_channel = zip(*models, strict=True)
    exact = [
        channel for channel, noises in enumerate(by_channel) if all(each.is_zero for each in noises)
    ]
    return samples._replace(exact=tuple(exact), noise=bound._replace(models=models, run=turns.run))


def lacks_noise(original: Samples, estimated: Samples) -> bool:
    """Return whether `with_noise_bound` measured no noise in a channel that was free to move."""
    assert estimated.noise
    return any(
        noise.is_zero and channel not in original.exact
        for turn in estimated.noise.models
        for channel, noise in enumerate(turn)
    )


def _as_stored(noise: Noise, samples: Samples) -> Noise:
    """Return the noise of the stored values, given that of the values which readers show."""
    if _is_all_exact(samples):
        return NO_NOISE
    scale = abs(samples.gain)
    if samples.gain < 0:  # The stored values fall with the light, which no model describes.
        return Noise(0, 0, noise.read / scale)
    return Noise(noise.gain / scale, (noise.offset - samples.zero) / scale, noise.read / scale)


def _is_all_exact(samples: Samples) -> bool:
    """Return whether no channel is free to move."""
    return len(samples.exact) == samples.values.shape[3]


def _estimate(samples: Samples, slices: list[int]) -> tuple[Noise, ...]:
    """Return the noise of each channel in the slices of one turn. An exact channel has none."""
    channels = range(max(samples.values.shape[3], 1))
    blocks = [] if _is_all_exact(samples) else list(_patch_blocks(samples.values, slices))
    if not blocks:
        return (NO_NOISE,) * len(channels)
    patches = np.concatenate(blocks, axis=1)
    return tuple(_estimate_channel(patches[..., channel], samples, channel) for channel in channels)


@np.errstate(all="ignore")
def _estimate_channel(patches: np.ndarray, samples: Samples, channel: int) -> Noise:
    """Return the noise of one channel's (frames, count, 8, 8) patches, of one or two frames."""
    if channel in samples.exact:
        return NO_NOISE
    frames = patches.astype(np.float64)
    is_missing = ~(np.abs(frames) <= LARGEST_PARAMETER)  # A value past this is a fill value.
    if samples.keys:
        is_missing |= patches == np.array(samples.keys[channel]).astype(patches.dtype)
    frames[is_missing] = np.nan
    measurements = measure(frames[0], frames[1] if len(frames) > 1 else None)
    is_integer = not np.nansum(frames % 1)
    noise = fit_noise(measurements, float(np.fmin.reduce(frames, axis=None)), is_integer=is_integer)
    return _in_float32(noise) if noise.is_possible else NO_NOISE


def _in_float32(noise: Noise) -> Noise:
    """Return an estimate as a file records it. Values far from 0 are rounded to claim less."""
    gain, offset, read, ceiling = np.array(noise, np.float32)
    if float(offset) < noise.offset:
        offset = np.nextafter(offset, np.float32(np.inf))
    if float(ceiling) > noise.ceiling:
        ceiling = np.nextafter(ceiling, np.float32(-np.inf))
    if ceiling <= offset:
        return NO_NOISE
    return Noise(float(gain), float(offset), float(read), float(ceiling))


def _patch_blocks(volume: Volume, slices: list[int]) -> Iterator[np.ndarray]:
    """Yield patches as (frames, count, 8, 8, channels), from a few bands of these slices' rows.

    There are two frames, one after the other, if there is more than one slice.
    """
    shape = shape_of(volume)
    _, rows, columns, channels = shape.size
    down = rows // SIDE
    across = columns // SIDE
    if not shape.nbytes or not slices or not down or not across:
        return
    wanted = min(max(_PATCHES_HELD // channels, _LEAST_PATCHES), _MOST_PATCHES)
    band_height = min(math.ceil(wanted / (_BANDS * across)), down)  # In patches.
    bands = math.ceil(down / band_height)
    frames = min(len(slices), 2)
    starts = len(slices) - frames + 1
    band_patches = band_height * across
    reads = min(max(_BANDS, wanted // band_patches), starts * bands)
    stride = math.ceil(reads * band_patches / (2 * wanted))

    for start, band in _spread_over(starts, bands, reads):
        band_rows = slice(SIDE * band * band_height, SIDE * min((band + 1) * band_height, down))
        numbers = slices[start : start + frames]
        block = np.concatenate([volume[number : number + 1, band_rows] for number in numbers])
        block = block[:, :, : SIDE * across].reshape(frames, -1, SIDE, across, SIDE, channels)
        patches = block[:, :, :, band % stride :: stride].swapaxes(2, 3).astype(shape.dtype)
        yield patches.reshape(frames, -1, SIDE, SIDE, channels)


def _spread_over(moments: int, bands: int, count: int) -> list[tuple[int, int]]:
    """Return up to `count` distinct pairs of a moment and a band, spread evenly and in order."""
    if count == moments * bands:
        return list(np.ndindex(moments, bands))
    pairs = {
        (int(moments * (number * _GOLDEN_RATIO % 1)), bands * number // count)
        for number in range(count)
    }
    return sorted(pairs)
