"""A picture at another size, with tags that are right for that size."""

from dataclasses import replace

import numpy as np

from bayesinr.image import calibration, exif
from bayesinr.image.picture import Home, Picture
from bayesinr.image.resampling import resampled
from bayesinr.losses import Loss, LossKind

RESAMPLED = Loss(LossKind.SAMPLES, "it is resampled with Lanczos", is_routine=True)
_TIME = int.from_bytes(b"tIME")
_TAGS_LOST = Loss(LossKind.METADATA, "its unread tags are dropped: they may not fit another size")


def mark_no_data(pixels: np.ndarray, value: int, missing: np.ndarray) -> None:
    """In place, so that exactly the `missing` samples have that value. The mask may be any size."""
    height, width = pixels.shape[:2]
    pixels[pixels == value] = value - 1 if value > np.iinfo(pixels.dtype).max // 2 else value + 1
    if missing.shape[:2] != (height, width):
        missing = _resized_mask(missing, (width, height))
    pixels[np.broadcast_to(missing, pixels.shape)] = value


def _resized_mask(mask: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a mask at another (width, height). A pixel is set if most of what it covers was."""
    return resampled(mask * np.uint8(255), *size) > 127


def _has_mask_as_alpha(part: Picture) -> bool:
    """Return whether it is a map whose alpha only says which cells are missing."""
    if part.alpha is None or not calibration.is_georeferenced(part.calibration):
        return False
    return bool(np.isin(part.alpha, (0, np.iinfo(part.alpha.dtype).max)).all())


def resized(part: Picture, old: tuple[int, int], new: tuple[int, int]) -> Picture:
    """One band of a page, from the (width, height) that its tags are of.

    Its pixels may have been drawn at the new size already.
    """
    if new == old:
        return part
    pixels, scales = part.pixels, (new[0] / old[0], new[1] / old[1])
    alpha_mask = part.alpha if _has_mask_as_alpha(part) else None
    has_gaps = part.no_data is not None or part.mask is not None or alpha_mask is not None
    if pixels.shape[1::-1] != new and has_gaps:
        # A missing sample is no number, so it must not leak into its neighbours.
        measured = replace(part, alpha=alpha_mask, used=part.used and (0, 65535))
        pixels = resampled(measured.with_hidden_filled().pixels, *new)
        if part.no_data is not None:
            mark_no_data(pixels, part.no_data, part.pixels == part.no_data)
    if alpha_mask is not None:
        alpha = _resized_mask(alpha_mask > 0, new) * alpha_mask.max()
    else:
        alpha = None if part.alpha is None else resampled(part.alpha, *new)
    mask = None if part.mask is None else _resized_mask(part.mask, new)
    part = replace(part, pixels=resampled(pixels, *new), alpha=alpha, mask=mask, stored=None)
    return retagged(part, calibration.Change(old, new, scales))


def retagged(part: Picture, change: calibration.Change) -> Picture:
    if change.new == change.old:
        return part
    if own := part.resolution:
        own = own._replace(across=own.across * change.scales[0], down=own.down * change.scales[1])
    tags, losses = calibration.changed(part.calibration, change)
    others = tuple(x for x in part.metadata.tags if x.home == Home.PNG and x.code == _TIME)
    block = exif.resized(part.metadata.exif, change.new, change.scales)
    return replace(
        part,
        form=part.form and part.form.resized(*change.new),
        resolution=own,
        calibration=tags,
        metadata=part.metadata._replace(exif=block, tags=others),
    ).losing(*losses, *[_TAGS_LOST] * (others != part.metadata.tags))
