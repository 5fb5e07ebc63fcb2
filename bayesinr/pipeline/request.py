"""What `compress` is asked for, and what it gives."""

import hashlib
from dataclasses import dataclass, replace
from typing import NamedTuple

from bayesinr.codecs import CODECS, EXACT
from bayesinr.curves import Point
from bayesinr.errors import ConfigError
from bayesinr.images.comparing import Errors
from bayesinr.images.formats.found import Limits
from bayesinr.losses import Loss
from bayesinr.priors.prior import Prior
from bayesinr.settings import DEFAULT_PRIOR, Effort, Keep, Mask, Target
from bayesinr.sources.opening import Keeping


@dataclass(frozen=True)
class Request:
    prior: Prior
    target: Target
    effort: Effort
    keep: Keep = Keep.DEFAULT
    is_method_only: bool = False  # For measuring a codec: nothing is coded exactly in its place.
    is_logged: bool = False

    @classmethod
    def for_measuring(cls, prior: Prior, target: Target, effort: Effort) -> "Request":
        return cls(prior, target, effort, Keep.NONE, is_method_only=True)

    def __post_init__(self) -> None:
        prior, target = self.prior, self.target
        if target.max_error is not None and not CODECS[prior.kind].yields_to_exact:
            raise ConfigError(f"a {prior.kind} prior cannot bound the error; leave out the prior")
        if target.kl_bits is not None and not CODECS[prior.kind].is_bayesian:
            raise ConfigError(
                f"kl_bits cannot go with a {prior.kind} prior, whose latents are not a posterior; "
                "use the prior bayes or siren"
            )
        if target.map_options and not CODECS[prior.kind].maps_steps(prior.network):
            raise ConfigError(
                f"{target.map_options} cannot go with the prior {prior.name}, which has no step "
                f"map; use {DEFAULT_PRIOR}, or a prior fitted from it"
            )

    def target_for(self, is_measurement: bool) -> Target:
        is_lossless = is_measurement and self.target.is_default and not self.is_method_only
        return Target(max_error=0) if is_lossless else self.target

    @property
    def may_be_exact(self) -> bool:
        """Whether exact samples may stand in for a lossy payload, where they are smaller."""
        return CODECS[self.prior.kind].yields_to_exact and not self.is_method_only

    @property
    def keeping(self) -> Keeping:
        return Keeping.of(self.target, self.keep)

    def limits(self, max_pixels: int) -> Limits:
        return Limits(max_pixels, self.bytes_a_pixel(False), self.bytes_a_pixel(True))

    def bytes_a_pixel(self, is_measurement: bool) -> int:
        """Of memory."""
        is_exact = self.target_for(is_measurement).max_error is not None
        codec = EXACT if is_exact else CODECS[self.prior.kind]
        return codec.encoding_bytes[self.effort != Effort.FAST]

    def fingerprint(self) -> bytes:
        """The same for two requests only if they give the same files."""
        focus = [
            hashlib.sha256(x.samples.tobytes()).hexdigest() if isinstance(x, Mask) else x
            for x in self.target.focus
        ]
        parts = replace(self.target, focus=(), tune=str(self.target.tune)), focus, self.prior.hash
        return repr((*parts, str(self.effort), str(self.keep))).encode()


class Encoded(NamedTuple):
    data: bytes
    target: Target  # The one that was used.
    size: tuple[int, int]  # Height and width.
    pixels: int  # Of all its bands and pages.
    psnr: float  # Of the picture that the file decodes to.
    errors: Errors | None  # Of a deep picture, and under a bound.
    is_lossless: bool  # Whether nothing at all was lost.
    losses: tuple[Loss, ...] = ()
    uses_prior: bool = False
    kl_bits: float = 0
    posterior_bits: int = 0
    log: tuple[Point, ...] = ()  # Each part's steps in turn, and last the file's own figures.
