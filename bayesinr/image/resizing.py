"""Bringing a picture to another size, with its alpha, its gaps and its tags right for that size.

A *part* is a page's colours or one of its further bands. A *gap* is a sample that was not measured:
it has the no-data value, or a mask leaves it out. Sizes are (width, height).

Resizing invents no value that would mislead. A map of labels takes the nearest sample. Any other
picture is filtered with Lanczos, whose overshoot at edges is clipped to each channel's range.
"""

from dataclasses import replace

import numpy as np

from bayesinr.image import calibration, exif
from bayesinr.image.labels import is_label_map
from bayesinr.image.lanczos import resampled, resampled_by_alpha
from bayesinr.image.picture import Home, Picture
from bayesinr.image.regridding import GridChange, Size, regridded
from bayesinr.image.scale import MISSING
from bayesinr.losses import Loss, LossKind

RESAMPLED = Loss(LossKind.SAMPLES, "it is resampled to another size", is_routine=True)
_TIME_CHUNK = int.from_bytes(b"tIME")  # The one unread tag that is known to suit any size.
_TAGS_LOST = Loss(LossKind.METADATA, "its unread tags are dropped: they may not fit another size")


def resized(part: Picture, old: Size, new: Size) -> Picture:
    """Return a part at the size `new`. `old` is the size that its tags describe.

    Its pixels may have been decoded at the new size already.
    """
    if new == old:
        return part
    width, height = new
    # Pixels that were decoded at another size are from a lossy file, and so are no labels.
    if part.size == old and _must_not_blend(part):
        part = _with_nearest_samples(part, new)
    else:
        part = _with_filtered_samples(part, new)
    return retagged(part, GridChange(old, new, scales=(width / old[0], height / old[1])))


def _must_not_blend(part: Picture) -> bool:
    """Return whether a part holds booleans or labels, between which there is no value.

    Pure black and white is blended all the same. It is usually a scan of text, whose thin strokes
    the nearest samples would break, and in a mask a grey still tells how much is covered.
    """
    if part.shows_booleans:
        return True
    values = part.values
    if not is_label_map(values):
        return False
    is_black_and_white = values.dtype == np.uint8 and np.isin(values, (0, 255)).all()
    return not is_black_and_white


def _with_nearest_samples(part: Picture, new: Size) -> Picture:
    """Return a part in which each new pixel is a copy of the old one under its centre."""
    rows, columns = (
        (2 * np.arange(new_length) + 1) * length // (2 * new_length)
        for length, new_length in zip(part.size[::-1], new[::-1], strict=True)
    )
    grid = np.ix_(rows, columns)
    pixels = part.pixels[grid]
    alpha = None if part.alpha is None else part.alpha[grid]
    mask = None if part.mask is None else part.mask[grid]
    scale = part.scale
    stored = None
    if scale:
        stored = part.values[grid]
        if len(scale.exceptions):
            scale = scale._replace(exceptions=stored[pixels == MISSING])
    return replace(part, pixels=pixels, alpha=alpha, mask=mask, scale=scale, stored=stored)


def _with_filtered_samples(part: Picture, new: Size) -> Picture:
    """Return a part with its pixels, its alpha and its mask resampled to the size `new`."""
    width, height = new
    alpha_mask = part.alpha if _has_mask_as_alpha(part) else None
    has_gaps = part.no_data is not None or part.mask is not None or alpha_mask is not None
    if part.size == new:
        pixels = part.pixels
    elif has_gaps:
        pixels = _resampled_around_gaps(replace(part, alpha=alpha_mask), new)
    elif part.alpha is not None and part.alpha.min() < part.alpha.max():
        pixels = resampled_by_alpha(part.pixels, part.alpha, width, height)
        _clip_to_range(pixels, part.pixels)
    else:
        pixels = resampled(part.pixels, width, height)
        _clip_to_range(pixels, part.pixels)
    alpha = None
    if alpha_mask is not None:
        alpha = _resized_mask(alpha_mask > 0, new) * alpha_mask.max()
    elif part.alpha is not None:
        alpha = resampled(part.alpha, width, height).clip(part.alpha.min(), part.alpha.max())
    mask = None if part.mask is None else _resized_mask(part.mask, new)
    stored = _values_in_range(pixels, part)
    return replace(part, pixels=pixels, alpha=alpha, mask=mask, stored=stored)


def _clip_to_range(
    samples: np.ndarray, source: np.ndarray, is_measured: np.ndarray | None = None
) -> None:
    """Clip each channel of (height, width, channels), in place, to the range that `source` has.

    If `is_measured` is given, which broadcasts to `source`, only those samples of it count.
    """
    for channel in range(samples.shape[2]):
        values = source[..., channel]
        if is_measured is not None:
            values = values[np.broadcast_to(is_measured, source.shape)[..., channel]]
        if values.size:
            samples[..., channel] = samples[..., channel].clip(values.min(), values.max())


def _values_in_range(pixels: np.ndarray, source: Picture) -> np.ndarray | None:
    """Return the values of pixels that were resampled from a part with exact values on a scale.

    The scale rounds, which could take a value just past the source's least or greatest.
    """
    if not source.scale or source.stored is None:
        return None
    values = source.scale.values(pixels)
    clipped = values.copy()
    _clip_to_range(clipped, source.stored, source.pixels != MISSING)
    return np.where(pixels == MISSING, values, clipped)


def retagged(part: Picture, change: GridChange) -> Picture:
    """Return a cropped or resized part with its form, resolution, calibration and EXIF adjusted.

    Whatever cannot be adjusted is dropped, and is among the result's losses.
    """
    if change.new == change.old:
        return part
    resolution = part.resolution
    if resolution:
        across, down = change.scales
        resolution = resolution._replace(
            across=resolution.across * across, down=resolution.down * down
        )
    calibration_tags, losses = regridded(part.calibration, change)
    unread_tags = tuple(
        tag for tag in part.metadata.tags if tag.home == Home.PNG and tag.code == _TIME_CHUNK
    )
    if unread_tags != part.metadata.tags:
        losses.append(_TAGS_LOST)
    exif_block = exif.resized(part.metadata.exif, change.new, change.scales)
    return replace(
        part,
        form=part.form.resized(*change.new) if part.form else None,
        resolution=resolution,
        calibration=calibration_tags,
        metadata=part.metadata._replace(exif=exif_block, tags=unread_tags),
    ).losing(*losses)


def mark_no_data(pixels: np.ndarray, value: int, missing: np.ndarray) -> None:
    """Change `pixels` in place, so that exactly the `missing` samples have the no-data `value`.

    `pixels` is (height, width, channels). `missing` has as many channels or one, at any size. Any
    other sample of that value moves by 1 toward the middle of its type's range.
    """
    height, width = pixels.shape[:2]
    is_high = value > np.iinfo(pixels.dtype).max // 2
    pixels[pixels == value] = value - 1 if is_high else value + 1
    if missing.shape[:2] != (height, width):
        missing = _resized_mask(missing, (width, height))
    pixels[np.broadcast_to(missing, pixels.shape)] = value


def _resampled_around_gaps(part: Picture, size: Size) -> np.ndarray:
    """Return a part's pixels at another size, without its gaps leaking into their neighbours."""
    # With the whole 16-bit range in use, rare extremes are resampled and not filled like gaps.
    whole_range = (0, 65535) if part.used else None
    part = replace(part, used=whole_range)
    pixels = resampled(part.with_hidden_filled().pixels, *size)
    _clip_to_range(pixels, part.pixels, part.typical())
    if part.no_data is not None:
        mark_no_data(pixels, part.no_data, part.pixels == part.no_data)
    return pixels


def _resized_mask(mask: np.ndarray, size: Size) -> np.ndarray:
    """Return a boolean mask at another size. A pixel is set if most of what it covers was."""
    return resampled(mask * np.uint8(255), *size) > 127


def _has_mask_as_alpha(part: Picture) -> bool:
    """Return whether a part is a map whose alpha only says which cells are missing."""
    if part.alpha is None or not calibration.is_georeferenced(part.calibration):
        return False
    return bool(np.isin(part.alpha, (0, np.iinfo(part.alpha.dtype).max)).all())
