"""Whether a compressed file is of a given original, and what it lacks of it."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior
from bayesinr.errors import ImageError
from bayesinr.image import annotations
from bayesinr.image.colour import in_srgb
from bayesinr.image.comparing import (
    HIDDEN_COLOUR,
    alpha_error,
    errors_of,
    have_one_shape,
    hides_picture,
    largest_error,
    worst_block,
)
from bayesinr.image.display import shown
from bayesinr.image.metadata import metadata_lost
from bayesinr.image.picture import Picture
from bayesinr.image.resampling import resampled
from bayesinr.image.writing import fitted
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.opened import Opened
from bayesinr.pipeline.stored import errors_between
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import step_of
from bayesinr.sources.layout import Layout, Samples, Volume, shape_of
from bayesinr.sources.opening import split_of

_BLOCK = 16
_STEPS, _SPARE_LEVELS = 0.9, 1.0  # No block of a true file is further off than this.
_COARSE_LEVELS = 20.0  # Nor is a block's mean, in a file that names no step.
# A step map may make the finest levels this much coarser, so there the means are held closer.
_FINE_LEVELS, _MEAN_STEPS = 2.5, 0.25
_SAFE_DEFAULTS_VERSION = 3  # Before it, a measurement was lossy even if nobody had asked for that.
_UNASKED = Loss(LossKind.SAMPLES, "it is a measurement, and an earlier release made its file lossy")
_COLOUR_TAGS = ("profile", "srgb", "gamma", "primaries", "code_points")


class Match(NamedTuple):
    psnr: float
    max_error: float
    is_lossless: bool
    losses: tuple[Loss, ...] = ()


def match_source(
    layout: Layout, volumes: list[Volume], original: Blob, bound: float, max_pixels: int
) -> Match | None:
    """For a file that holds its source. `None` if that is not this original."""
    with suppress(ValueError, OSError, RuntimeError, SyntaxError, ImageError):
        if not layout.describes(original):
            return None
        samples = [*map(Samples, layout.read(original))]
        meant = split_of(original, max_pixels).samples if bound else []
        is_alike = [shape_of(x.values) for x in meant] == layout.shapes
        psnr, _, error = errors_between(meant if is_alike else samples, volumes)
        return Match(psnr, error, not error) if error <= bound else None
    return None


def match_picture(
    opened: Opened, version: int, decoded: Picture, original: Picture, is_vouched: bool
) -> Match | None:
    """`None` if it is further from the original than its own header allows."""
    container, whole = opened.container, original
    if version < _SAFE_DEFAULTS_VERSION:
        original = shown(original)
    for holds in (["depth"], []):  # Earlier releases read no more of some files.
        if not have_one_shape(original, decoded):
            original, lacking = fitted(original, "its file", holds, "compress it again")
            original = original.losing(*lacking)
    if not have_one_shape(original, decoded):
        return None
    if any(ours.profile and theirs.srgb for ours, theirs in _pages(original, decoded)):
        original = in_srgb(original)
    parts = [*zip(original.parts(), decoded.parts(), container.parts(), strict=True)]
    if not all(_is_near(*part, opened, is_vouched) for part in parts):
        return None
    errors, is_lossy = errors_of(original, decoded), not all(x.exact for x in container.parts())
    losses = [*original.losses, *(loss for part in parts for loss in _samples_lost(*part))]
    losses += [x for pair in _pages(original, decoded) for x in _tags_lost(*pair)]
    losses += metadata_lost(original, decoded)
    if whole.is_measurement and version < _SAFE_DEFAULTS_VERSION and is_lossy and errors.largest:
        losses.append(_UNASKED)
    is_lossless = not (is_lossy or errors.largest or losses) and whole.is_as_stored
    return Match(errors.psnr, errors.largest, is_lossless, tuple(dict.fromkeys(losses)))


def _pages(a: Picture, b: Picture) -> list[tuple[Picture, Picture]]:
    return [*zip((a, *a.pages), (b, *b.pages), strict=False)]


def _samples_lost(ours: Picture, theirs: Picture, own: Container) -> list[Loss]:
    losses = [Loss(LossKind.SAMPLES, "its alpha differs")] * bool(alpha_error(ours, theirs))
    if hides_picture(ours):
        is_kept = own.exact and largest_error(ours.pixels, theirs.pixels) <= own.exact.max_error
        losses += [HIDDEN_COLOUR] * (not is_kept)
    if (
        ours.no_data is not None
        and not (own.exact and ours.scale)
        and ((ours.pixels == ours.no_data) != (theirs.pixels == ours.no_data)).any()
    ):
        losses.append(Loss(LossKind.CALIBRATION, "its no-data cells differ"))
    return losses


def _tags_lost(ours: Picture, theirs: Picture) -> list[Loss]:
    losses = []
    if any(getattr(ours, x) and getattr(ours, x) != getattr(theirs, x) for x in _COLOUR_TAGS):
        losses.append(Loss(LossKind.COLOUR, "its colour profile or colour tags are not kept"))
    had, has = ({*annotations.bare(x.calibration)} for x in (ours, theirs))
    if had - has:
        losses.append(Loss(LossKind.CALIBRATION, "its calibration is not kept"))
    return losses


def _is_near(
    ours: Picture, theirs: Picture, own: Container, opened: Opened, is_vouched: bool
) -> bool:
    if alpha_error(ours, theirs) > 1:
        return False
    if own.exact:
        return largest_error(ours.values, theirs.values, ours.alpha) <= own.exact.max_error
    if ours.scale and theirs.scale and not ours.scale.is_same(theirs.scale):
        return False
    if is_vouched:
        return True
    prior = as_prior(opened.prior)
    describe = CODECS[prior.kind].payload.describe
    each = (describe(x, lambda: prior).facts for x in own.with_one_payload_each())
    facts = max(each, key=lambda x: x.get("coarsest_step_index", x.get("step_index", 0)))
    errors, means = _limits(facts, theirs.span / ours.span)
    return (errors is None or worst_block(ours, theirs.pixels, _BLOCK) <= errors) and (
        means is None or _worst_mean(ours, theirs) <= means
    )


def _limits(facts: dict[str, Any], scale: float) -> tuple[float | None, float | None]:
    """How far a block of a true file may be off, and how far its mean. `None` is no limit."""
    if "coarsest_step_index" in facts:
        step = step_of(facts["coarsest_step_index"])
        errors = _STEPS * step * _FINE_LEVELS + _SPARE_LEVELS
        return errors * scale, (_MEAN_STEPS * step + 2 * _SPARE_LEVELS) * scale
    if "step_index" in facts:
        return (_STEPS * step_of(facts["step_index"]) + _SPARE_LEVELS) * scale, None
    return None, _COARSE_LEVELS


def _worst_mean(ours: Picture, theirs: Picture) -> float:
    height, width = (-(-side // _BLOCK) for side in ours.pixels.shape[:2])
    a, b = (resampled(x.with_hidden_filled().pixels, width, height) for x in (ours, theirs))
    return float(np.abs(a.astype(float) - b).max() * 255 / ours.span)
