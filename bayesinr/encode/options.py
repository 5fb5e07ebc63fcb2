"""Turning a user's options into a `Request`.

The command line, the API, the Pillow plugin and the Zarr codec all come through `make_request`.
"""

import os
from collections.abc import Sequence
from typing import Any

from bayesinr.codecs.loading import as_prior
from bayesinr.encode.request import Request
from bayesinr.errors import ConfigError
from bayesinr.io.focus import regions_of
from bayesinr.limits import MAX_PIXELS
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.sensor import noise_of
from bayesinr.settings import (
    DEFAULT_PRIOR,
    EXACT_PRIOR,
    KEY_INTERVAL,
    KL_PRIOR,
    Effort,
    Keep,
    Size,
    Target,
    Tune,
    size_of,
)


class OptionError(ConfigError):
    """The options of the target or of metadata are out of range, or contradict each other."""

    def with_flags(self) -> str:
        """Return the message for a user of the command line."""
        return str(self)


class _SizeBesideBound(OptionError):
    """A size is given together with an option that limits how far each sample may move."""

    _MESSAGE = "{} changes every sample, so it cannot go with {}"

    def __init__(self, keyword: str) -> None:
        """Name that other option by its keyword in Python."""
        super().__init__(keyword)
        self._keyword = keyword

    def __str__(self) -> str:
        """Return the message with Python's keywords."""
        return self._MESSAGE.format("size", self._keyword)

    def with_flags(self) -> str:
        """Return the message with the command line's flags."""
        return self._MESSAGE.format("--size", "--" + self._keyword.replace("_", "-"))


def make_request(
    *,
    quality: float | None = None,
    bytes: int | None = None,
    bpp: float | None = None,
    psnr: float | None = None,
    kl_bits: float | None = None,
    lossless: bool = False,
    max_error: float | None = None,
    max_noise: float | None = None,
    noise: Sequence[float] | str | None = None,
    size: Size | None = None,
    tune: str = Tune.PSNR,
    focus: Any = None,
    keep_metadata: bool = False,
    strip_metadata: bool = False,
    effort: str = Effort.DEFAULT,
    prior: Prior | PriorFile | str | os.PathLike[str] | None = None,
    sequence: bool = False,
    key_interval: int = KEY_INTERVAL,
    max_pixels: int = MAX_PIXELS,
    is_logged: bool = False,
    uses_fixed_grid: bool = False,
) -> Request:
    """Check the options, read the prior and any masks of focus, and return the request.

    The last two options are those of `Request`, and the rest are those of `bayesinr.compress`.
    With no `prior`, the request has the shipped one that suits its target. A reference is added
    afterwards, by `Request.with_reference`, since opening one needs the prior.
    """
    if size is not None:
        _refuse_bounds(
            lossless=lossless or None, max_error=max_error, max_noise=max_noise, noise=noise
        )
    regions = regions_of(focus, max_pixels)
    try:
        keep = Keep.of(keep_metadata=keep_metadata, strip_metadata=strip_metadata)
        target = Target.of(
            quality=quality,
            bytes=bytes,
            bpp=bpp,
            psnr=psnr,
            kl_bits=kl_bits,
            lossless=lossless,
            max_error=max_error,
            max_noise=max_noise,
            noise=noise_of(noise),
            tune=tune,
            focus=regions,
        )
    except ConfigError as error:
        raise OptionError(str(error)) from None
    is_prior_named = prior is not None
    if prior is None:
        prior = _shipped_prior_for(target)
    return Request(
        prior=as_prior(prior if isinstance(prior, Prior | PriorFile) else os.fspath(prior)),
        is_prior_named=is_prior_named,
        target=target,
        size=size_of(size),
        effort=Effort.of(effort),
        keep=keep,
        max_pixels=max_pixels,
        is_logged=is_logged,
        uses_fixed_grid=uses_fixed_grid,
        key_interval=key_interval,
        is_sequence=sequence,
    )


def _refuse_bounds(**bounds: object) -> None:
    """Raise an error if any of these options, none of which can go with a size, is set."""
    for keyword, value in bounds.items():
        if value is not None:
            raise _SizeBesideBound(keyword)


def _shipped_prior_for(target: Target) -> str:
    """Return the name of the shipped prior that serves a target when the user names none."""
    if target.has_bound:
        return EXACT_PRIOR
    if target.kl_bits is not None:
        return KL_PRIOR
    return DEFAULT_PRIOR
