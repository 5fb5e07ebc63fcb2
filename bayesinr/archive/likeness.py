"""Whether a decoded picture is near enough to an original to have been coded from it.

An archive's records answer that by a hash. For a lossy file that has no record, the quantiser's
step in its header says how far a block of a true file can be from its original. Errors here are
in 8-bit levels.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.descriptions import describe
from bayesinr.decode.file import CompressedFile
from bayesinr.image.lanczos import resampled
from bayesinr.image.metrics import alpha_error, largest_error, worst_block
from bayesinr.image.picture import Picture
from bayesinr.step_size import step_of

_BLOCK = 16  # The side of a block, in pixels.
# No block of a true file has an error above this many steps and this many levels.
_ERROR_STEPS = 0.9
_SPARE_LEVELS = 1.0
# A step map may make the finest levels this much coarser, so then the blocks' means are held too.
_STEP_MAP_FACTOR = 2.5
_MEAN_STEPS = 0.25
_MEAN_LEVELS = 20.0  # No block's mean is further off than this, in a file that names no step.


class _Limits(NamedTuple):
    """How far a block of a true file may be off, and how far its mean. `None` is no limit."""

    error: float | None
    mean: float | None


def could_be_coded_from(
    original: Picture, decoded: Picture, coded: Container, file: CompressedFile, *, is_vouched: bool
) -> bool:
    """Return whether one band or page is as near to its original as its header promises.

    `coded` is that part of `file`. With `is_vouched`, a record has settled it for a lossy part.
    """
    if alpha_error(original, decoded) > 1:
        return False
    if coded.exact:
        error = largest_error(original.values, decoded.values, original.alpha)
        return error <= coded.exact.max_error
    if original.scale and decoded.scale and not original.scale.is_same(decoded.scale):
        return False
    if is_vouched:
        return True
    limits = _limits_for(_coarsest_facts(coded, file), decoded.span / original.span)
    if limits.error is not None and worst_block(original, decoded.pixels, _BLOCK) > limits.error:
        return False
    return limits.mean is None or _worst_mean(original, decoded) <= limits.mean


def _coarsest_facts(coded: Container, file: CompressedFile) -> dict[str, Any]:
    """Return what the codec says of that one of a part's tiles which has the largest step."""
    prior = as_prior(file.prior)
    tiles = (
        describe(tile, prior.kind, lambda: prior).facts for tile in coded.with_one_payload_each()
    )
    return max(
        tiles, key=lambda facts: facts.get("coarsest_step_index", facts.get("step_index", 0))
    )


def _limits_for(facts: dict[str, Any], scale: float) -> _Limits:
    """Return a payload's limits. `scale` is the file's range of values over the original's."""
    if "coarsest_step_index" in facts:
        step = step_of(facts["coarsest_step_index"])
        error = _ERROR_STEPS * step * _STEP_MAP_FACTOR + _SPARE_LEVELS
        mean = _MEAN_STEPS * step + 2 * _SPARE_LEVELS
        return _Limits(error * scale, mean * scale)
    if "step_index" in facts:
        error = _ERROR_STEPS * step_of(facts["step_index"]) + _SPARE_LEVELS
        return _Limits(error * scale, None)
    return _Limits(None, _MEAN_LEVELS)


def _worst_mean(original: Picture, decoded: Picture) -> float:
    """Return the largest difference between the means of two pictures' blocks."""
    rows, columns = (-(-side // _BLOCK) for side in original.pixels.shape[:2])
    before = resampled(original.with_hidden_filled().pixels, columns, rows)
    after = resampled(decoded.with_hidden_filled().pixels, columns, rows)
    return float(np.abs(before.astype(float) - after).max() * 255 / original.span)
