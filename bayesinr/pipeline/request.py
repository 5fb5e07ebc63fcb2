"""What `compress` is asked for, and what it gives."""

import hashlib
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.lossy_tiles import Tiling
from bayesinr.codecs.encoder import InterEncoder, SampleEncoder, refuse_kl_budget, refuse_step_map
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.encoders import inter_encoder, lossy_encoder, sample_encoder
from bayesinr.codecs.registry.kinds import EXACT_KIND
from bayesinr.curves import Point
from bayesinr.errors import ConfigError
from bayesinr.image.metrics import Errors
from bayesinr.io.limits import Limits, Memory
from bayesinr.io.source import Keeping
from bayesinr.limits import MAX_KEY_INTERVAL
from bayesinr.losses import Loss
from bayesinr.pipeline.opened import Opened
from bayesinr.priors.prior import Prior
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.devices import Machine
from bayesinr.settings import DEFAULT_PRIOR, EXACT_PRIOR, KEY_INTERVAL, Effort, Keep, Mask, Target


@dataclass(frozen=True)
class Request:
    prior: Prior
    target: Target
    effort: Effort
    keep: Keep = Keep.DEFAULT
    is_method_only: bool = False  # For measuring a codec: nothing is coded exactly in its place.
    is_logged: bool = False
    is_named: bool = False  # Whether the user chose the prior.
    is_stable: bool = False  # As a `Bound` may be.
    key_interval: int = KEY_INTERVAL
    is_sequence: bool = False  # Whether each picture's reference is the one before.
    reference: Opened | None = None

    @classmethod
    def of(
        cls,
        prior: Prior | None,
        target: Target,
        effort: Effort,
        keep: Keep = Keep.DEFAULT,
        **others: Any,
    ) -> "Request":
        """With no prior named, it has the shipped one that suits the target."""
        usual = DEFAULT_PRIOR if target.max_error is None else EXACT_PRIOR
        return cls(prior or as_prior(usual), target, effort, keep, is_named=bool(prior), **others)

    @classmethod
    def for_measuring(cls, prior: Prior, target: Target, effort: Effort) -> "Request":
        return cls(prior, target, effort, Keep.NONE, is_method_only=True)

    def __post_init__(self) -> None:
        prior, target = self.prior, self.target
        if (
            self.is_exact
            and target.max_error is None
            and (target.map_options or not target.is_default)
        ):
            raise ConfigError(
                f"{prior.name} is an exact prior, for --lossless and --max-error; for a lossy "
                f"target, leave it out, or fit one with fit-prior --from {DEFAULT_PRIOR}"
            )
        if self.is_exact:
            refuse_kl_budget(prior, target)
            refuse_step_map(prior, target)
        else:
            lossy_encoder(prior).check_target(target)
        if not (
            isinstance(self.key_interval, Integral) and 1 <= self.key_interval <= MAX_KEY_INTERVAL
        ):
            raise ConfigError(
                f"key_interval must be from 1 to {MAX_KEY_INTERVAL}, not {self.key_interval!r}"
            )
        if option := "sequence" if self.is_sequence else self.reference and "reference":
            if target.max_error is not None:
                raise ConfigError(f"{option} is for lossy files; leave it out of an exact one")
            if not self._takes_references:
                raise ConfigError(
                    f"{option} cannot go with the prior {prior.name}, which takes no reference; "
                    f"use {DEFAULT_PRIOR}, or a prior fitted from it"
                )

    @property
    def links(self) -> bool:
        """Whether a picture may be coded against another."""
        return self._takes_references and self.key_interval > 1

    @property
    def _takes_references(self) -> bool:
        """Return whether the prior can predict a picture from another."""
        encoder = inter_encoder(self.prior)
        return encoder is not None and encoder.takes_references()

    def tiling_for(self, height: int, width: int) -> Tiling | None:
        """Return the lossy tiles of a picture of this size, or `None` if it is coded whole."""
        encoder = inter_encoder(self.prior)
        return encoder.tiling_for(height, width) if encoder else None

    def batch_pixels(self, machine: Machine) -> int:
        """Return how many pixels of small pictures are best coded together."""
        return 0 if self.is_exact else lossy_encoder(self.prior).batch_pixels(machine, self.effort)

    def after(self, reference: Opened | None) -> "Request":
        """With this reference, unless the next picture is due to be a key picture."""
        is_due = reference and len(reference.chain()) >= self.key_interval
        return replace(self, reference=None if is_due else reference)

    @property
    def is_exact(self) -> bool:
        """Whether its prior is."""
        return self.prior.kind == EXACT_KIND

    @property
    def sample_encoder(self) -> SampleEncoder:
        """An exact prior that was named is used at any effort."""
        is_fast = self.effort == Effort.FAST and not (self.is_named and self.is_exact)
        return sample_encoder(self.prior, is_fast=is_fast)

    def bound_of(self, target: Target) -> Bound:
        error = float(target.max_error or 0)
        return Bound(
            int(error) if error % 1 == 0 and error < 2**53 else error, is_stable=self.is_stable
        )

    def target_for(self, is_measurement: bool) -> Target:
        is_lossless = self.is_exact or (is_measurement and not self.is_method_only)
        return Target(max_error=0) if is_lossless and self.target.is_default else self.target

    @property
    def may_be_exact(self) -> bool:
        """Whether exact samples may stand in for a lossy payload, where they are smaller."""
        if self.is_method_only:
            return False
        return self.is_exact or lossy_encoder(self.prior).yields_to_exact()

    @property
    def keeping(self) -> Keeping:
        return Keeping.of(self.target_for(False), self.keep)

    def limits(self, max_pixels: int) -> Limits:
        return Limits(max_pixels, self._memory(False), self._memory(True))

    def _memory(self, is_measurement: bool) -> Memory:
        if self.is_exact or self.target_for(is_measurement).max_error is not None:
            return Memory(self.sample_encoder.bytes_per_pixel)
        encoder = lossy_encoder(self.prior)
        work = encoder.working_bytes_per_pixel(self.effort)
        if isinstance(encoder, InterEncoder):
            return Memory(work, encoder.most_untiled_pixels, encoder.tile_side**2)
        return Memory(work)

    def working_bytes(self, pixels: int, is_measurement: bool) -> int:
        return self._memory(is_measurement).bytes_for(pixels)

    def fingerprint(self) -> bytes:
        """The same for two requests only if they give the same files."""
        focus = [
            hashlib.sha256(x.samples.tobytes()).hexdigest() if isinstance(x, Mask) else x
            for x in self.target.focus
        ]
        parts = replace(self.target, focus=(), tune=str(self.target.tune)), focus, self.prior.hash
        links = self.key_interval, self.is_sequence, self.reference and self.reference.digest
        return repr(
            (*parts, str(self.effort), str(self.keep), self.sample_encoder.is_fast, links)
        ).encode()


class Encoded(NamedTuple):
    data: Blob
    target: Target  # The one that was used.
    size: tuple[int, int]  # Height and width.
    pixels: int  # Of all its bands and pages.
    psnr: float  # Of the picture that the file decodes to.
    errors: Errors | None  # Of a deep picture, and under a bound.
    is_lossless: bool  # Whether nothing at all was lost.
    losses: tuple[Loss, ...] = ()
    uses_prior: bool = False  # The request's.
    notes: tuple[str, ...] = ()
    kl_bits: float = 0
    posterior_bits: int = 0
    reference: bytes | None = None  # Its id, if the file needs one.
    has_labels: bool = False  # Whether a bound left any channel exact because it holds labels.
    log: tuple[Point, ...] = ()  # Each part's steps in turn, and last the file's own figures.
