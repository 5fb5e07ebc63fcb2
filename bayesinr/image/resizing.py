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
        missing = resampled(missing * np.uint8(255), width, height) > 127
    pixels[np.broadcast_to(missing, pixels.shape)] = value


def resized(part: Picture, old: tuple[int, int], new: tuple[int, int]) -> Picture:
    """One band of a page, from the (width, height) that its tags are of.

    Its pixels may have been drawn at the new size already.
    """
    if new == old:
        return part
    pixels, scales = part.pixels, (new[0] / old[0], new[1] / old[1])
    if pixels.shape[1::-1] != new and part.no_data is not None:
        # No-data is no number, so it must not leak into its neighbours.
        measured = replace(part, alpha=None, used=part.used and (0, 65535)).with_hidden_filled()
        pixels = resampled(measured.pixels, *new)
        mark_no_data(pixels, part.no_data, part.pixels == part.no_data)
    alpha = None if part.alpha is None else resampled(part.alpha, *new)
    part = replace(part, pixels=resampled(pixels, *new), alpha=alpha, stored=None)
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
