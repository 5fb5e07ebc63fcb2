"""Estimating the noise of each channel of a volume of any size, from patches spread all over it.

`image/noise/` measures the patches and fits a model to them. Where slices take turns as
channels, each *turn* is estimated by itself.
"""

import math

import numpy as np

from bayesinr.image.flags import count_flags
from bayesinr.image.noise.drift import MOST_DRIFT, drift_between
from bayesinr.image.noise.fit import Channel, fit_noise
from bayesinr.image.noise.patches import SIDE, measure
from bayesinr.io.layout import Samples, Volume, shape_of
from bayesinr.sensor import LARGEST_PARAMETER, NO_NOISE, Noise, NoiseBound, Turns

_MOST_PATCHES = 2**13  # For one channel. So many give its variances to about 2%.
_LEAST_PATCHES = 2**9  # A channel gets so many however many channels there are.
_PATCHES_HELD = 2**16  # For all the channels together, which bounds the memory.
_BANDS = 32  # The patches come from about so many bands of rows, or more if those are small.
_DRIFT_COLUMNS = 512  # A band's drift is found from so many columns at most, in its middle.
_LEAST_ALIGNED_SHARE = 0.8  # A film is measured only if this share of its bands can be aligned.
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
    models = tuple(_estimate(samples, slices, bound.deviations) for slices in slices_by_turn)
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


def _estimate(samples: Samples, slices: list[int], max_noise: float) -> tuple[Noise, ...]:
    """Return the noise of each channel in the slices of one turn. An exact channel has none."""
    channels = range(max(samples.values.shape[3], 1))
    blocks = [] if _is_all_exact(samples) else _patch_blocks(samples.values, slices)
    if not blocks:
        return (NO_NOISE,) * len(channels)
    patches = np.concatenate(blocks, axis=1)
    return tuple(
        _estimate_channel(patches[..., channel], samples, channel, max_noise)
        for channel in channels
    )


@np.errstate(all="ignore")
def _estimate_channel(
    patches: np.ndarray, samples: Samples, channel: int, max_noise: float
) -> Noise:
    """Return the noise of one channel's (frames, count, 8, 8) patches, of one or two frames."""
    if channel in samples.exact:
        return NO_NOISE
    frames = patches.astype(np.float64)
    is_missing = ~(np.abs(frames) <= LARGEST_PARAMETER)  # A value past this is a fill value.
    if samples.keys:
        is_missing |= patches == np.array(samples.keys[channel]).astype(patches.dtype)
    frames[is_missing | _are_flags(patches, ~is_missing)] = np.nan
    measurements = measure(frames[0], frames[1] if len(frames) > 1 else None)
    is_integer = not np.nansum(frames % 1)
    least = float(np.fmin.reduce(frames, axis=None))
    noise = fit_noise(measurements, Channel(least, is_integer, max_noise))
    return _in_float32(noise) if noise.is_possible else NO_NOISE


def _are_flags(patches: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    """Return which samples are a detector's flags, and so say nothing of its noise."""
    values = np.unique(patches[is_present])
    low_flags, high_flags = count_flags(values)
    return np.isin(
        patches, np.concatenate([values[:low_flags], values[len(values) - high_flags :]])
    )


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


def _patch_blocks(volume: Volume, slices: list[int]) -> list[np.ndarray]:
    """Return blocks of (frames, count, 8, 8, channels), from a few bands of these slices' rows.

    There are two frames, one after the other, if there is more than one slice. There are no blocks
    if the scene often drifts in a way that cannot be undone.
    """
    shape = shape_of(volume)
    _, rows, columns, channels = shape.size
    down = rows // SIDE
    across = columns // SIDE
    if not shape.nbytes or not slices or not down or not across:
        return []
    wanted = min(max(_PATCHES_HELD // channels, _LEAST_PATCHES), _MOST_PATCHES)
    band_height = min(math.ceil(wanted / (_BANDS * across)), down)  # In patches.
    bands = math.ceil(down / band_height)
    frames = min(len(slices), 2)
    starts = len(slices) - frames + 1
    band_patches = band_height * across
    reads = min(max(_BANDS, wanted // band_patches), starts * bands)
    stride = math.ceil(reads * band_patches / (2 * wanted))

    places = _spread_over(starts, bands, reads)
    blocks = []
    for start, band in places:
        band_rows = slice(SIDE * band * band_height, SIDE * min((band + 1) * band_height, down))
        if frames == 1:
            block = volume[slices[start] : slices[start] + 1, band_rows]
        else:
            pair = slices[start : start + frames]
            # Only the first of a pair is also measured alone, and the last slice needs its turn.
            if start == starts - 1 and band % 2:
                pair.reverse()
            block = _aligned_band(volume, pair, band_rows)
        patches = _cut_into_patches(block)[:, :, band % stride :: stride].astype(shape.dtype)
        if block.size:
            blocks.append(
                patches.reshape(frames, patches.shape[1] * patches.shape[2], SIDE, SIDE, channels)
            )
    # Such a drift is in the other bands too, where it was only too faint to show.
    return blocks if len(blocks) >= _LEAST_ALIGNED_SHARE * len(places) else []


@np.errstate(all="ignore")
def _aligned_band(volume: Volume, pair: list[int], band_rows: slice) -> np.ndarray:
    """Return a band of one slice, and the same part of the scene in another, however it drifted.

    The result is (2, rows, columns, channels). It lacks what only one of the slices shows, and is
    empty if the drift cannot be undone.
    """
    top = max(band_rows.start - MOST_DRIFT, 0)
    wider_rows = slice(top, min(band_rows.stop + MOST_DRIFT, volume.shape[1]))
    block = np.concatenate([volume[number : number + 1, wider_rows] for number in pair])
    _, rows, columns, _ = block.shape
    left = max(columns - _DRIFT_COLUMNS, 0) // 2
    middles = block[:, :, left : left + _DRIFT_COLUMNS].mean(axis=3, dtype=np.float64)
    drift = drift_between(*_without_outliers(middles))
    if drift is None:
        return block[:, :0]
    down, across = drift
    first_row = max(band_rows.start - top, -down)
    end_row = max(min(band_rows.stop - top, rows - down), first_row)
    first = block[0, first_row:end_row, max(-across, 0) : columns - max(across, 0)]
    second = block[1, first_row + down : end_row + down, max(across, 0) : columns + min(across, 0)]
    return np.stack([first, second])


def _without_outliers(frames: np.ndarray) -> np.ndarray:
    """Return frames without their missing cells and hot pixels, which stand still in any drift."""
    some = frames[:, ::3, ::3]
    present = some[np.abs(some) <= LARGEST_PARAMETER]
    if not len(present):
        return np.zeros_like(frames)
    low, middle, high = np.percentile(present, [1, 50, 99])
    return np.where(np.abs(frames - middle) <= 2 * (high - low), frames - middle, 0)


def _cut_into_patches(block: np.ndarray) -> np.ndarray:
    """Return (frames, rows, columns, channels) as (frames, down, across, 8, 8, channels)."""
    frames, rows, columns, channels = block.shape
    down = rows // SIDE
    across = columns // SIDE
    whole_patches = block[:, : SIDE * down, : SIDE * across]
    return whole_patches.reshape(frames, down, SIDE, across, SIDE, channels).swapaxes(2, 3)


def _spread_over(moments: int, bands: int, count: int) -> list[tuple[int, int]]:
    """Return up to `count` distinct pairs of a moment and a band, spread evenly and in order."""
    if count == moments * bands:
        return list(np.ndindex(moments, bands))
    pairs = {
        (int(moments * (number * _GOLDEN_RATIO % 1)), bands * number // count)
        for number in range(count)
    }
    return sorted(pairs)
