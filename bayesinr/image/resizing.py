"""Bringing a picture to another size, with its alpha, its gaps and its tags right for that size.

A *part* is a page's colours or one of its further bands. A *gap* is a sample that was not measured:
it has the no-data value, or a mask leaves it out. Sizes are (width, height).
"""

from dataclasses import replace

import numpy as np

from bayesinr.image import calibration, exif
from bayesinr.image.lanczos import resampled, resampled_by_alpha
from bayesinr.image.picture import Home, Picture
from bayesinr.image.regridding import GridChange, Size, regridded
from bayesinr.losses import Loss, LossKind

RESAMPLED = Loss(LossKind.SAMPLES, "it is resampled with Lanczos", is_routine=True)
_TIME_CHUNK = int.from_bytes(b"tIME")  # The one unread tag that is known to suit any size.
_TAGS_LOST = Loss(LossKind.METADATA, "its unread tags are dropped: they may not fit another size")


def resized(part: Picture, old: Size, new: Size) -> Picture:
    """Return a part at the size `new`. `old` is the size that its tags describe.

    Its pixels may have been decoded at the new size already.
    """
    if new == old:
        return part
    width, height = new
    alpha_mask = part.alpha if _has_mask_as_alpha(part) else None
    has_gaps = part.no_data is not None or part.mask is not None or alpha_mask is not None
    if part.size == new:
        pixels = part.pixels
    elif has_gaps:
        pixels = _resampled_around_gaps(replace(part, alpha=alpha_mask), new)
    elif part.alpha is not None and part.alpha.min() < part.alpha.max():
        pixels = resampled_by_alpha(part.pixels, part.alpha, width, height)
    else:
        pixels = resampled(part.pixels, width, height)
    alpha = None
    if alpha_mask is not None:
        alpha = _resized_mask(alpha_mask > 0, new) * alpha_mask.max()
    elif part.alpha is not None:
        alpha = resampled(part.alpha, width, height)
    mask = None if part.mask is None else _resized_mask(part.mask, new)
    part = replace(part, pixels=pixels, alpha=alpha, mask=mask, stored=None)
    return retagged(part, GridChange(old, new, scales=(width / old[0], height / old[1])))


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
    filled = replace(part, used=whole_range).with_hidden_filled()
    pixels = resampled(filled.pixels, *size)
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
