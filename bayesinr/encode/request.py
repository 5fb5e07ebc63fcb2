"""A `Request`: all that a user asks of `compress`, checked, and the same for every image of a run.

A *measurement* is an image whose numbers matter, and not only its looks. An *exact prior* is one of
the `exact` codec, which codes samples without loss or within a bound. A *reference* is an earlier
compressed file that a picture may be predicted from, and a *key picture* is coded without one.

The *folder's prior* is one that the command line found, and that the user did not name. It takes
the shipped prior's place for the images that it suits, and never decides which are lossless.
"""

import hashlib
from dataclasses import dataclass, replace
from numbers import Integral

from bayesinr.codecs.encoder import InterEncoder, SampleEncoder
from bayesinr.codecs.registry.encoders import inter_encoder, lossy_encoder, sample_encoder
from bayesinr.codecs.registry.kinds import EXACT_KIND, JPEG_KIND, LOSSLESS_KINDS
from bayesinr.decode.file import CompressedFile
from bayesinr.errors import ConfigError
from bayesinr.io.limits import Limits, Memory
from bayesinr.io.source import Keeping
from bayesinr.limits import MAX_KEY_INTERVAL, MAX_PIXELS
from bayesinr.priors.prior import Prior
from bayesinr.settings import DEFAULT_PRIOR, KEY_INTERVAL, Effort, Keep, Mask, Size, Target

ONLY_EXACT_PRIORS = "only an exact or a jpeg prior serves a lossless or bounded file"


@dataclass(frozen=True, kw_only=True)
class Request:
    """The settings of a run. Creating one raises a `ConfigError` if they do not go together."""

    prior: Prior
    is_prior_named: bool = False  # Whether the user chose the prior.
    folder_prior: Prior | None = None
    target: Target
    size: Size | None = None  # A larger picture is first made this small.
    effort: Effort
    keep: Keep = Keep.DEFAULT  # How much metadata.
    max_pixels: int = MAX_PIXELS
    is_logged: bool = False  # Whether the result gets the figures of each step of its fit.
    is_codec_only: bool = False  # Whether exact samples never take the lossy codec's place.
    uses_fixed_grid: bool = False  # So that coding a decoded array again moves no sample.
    key_interval: int = KEY_INTERVAL  # The most pictures from one key picture to the next.
    is_sequence: bool = False  # Whether each picture's reference is the one before.
    reference: CompressedFile | None = None

    @classmethod
    def for_measuring(cls, prior: Prior, target: Target, effort: Effort) -> "Request":
        """Return a request that shows what a codec alone achieves, with no metadata."""
        return cls(prior=prior, target=target, effort=effort, keep=Keep.NONE, is_codec_only=True)

    def __post_init__(self) -> None:
        """Raise a `ConfigError` if the prior cannot do what is asked."""
        self._check_target()
        self._check_inter_prediction()

    def with_reference(self, reference: CompressedFile | None) -> "Request":
        """Return the same request, for pictures that may be predicted from this file."""
        return replace(self, reference=reference)

    def with_folder_prior(self, prior: Prior) -> "Request":
        """Return the request with a folder's prior, or raise a `ConfigError` if it cannot serve."""
        if prior.kind not in LOSSLESS_KINDS and self.target.has_bound:
            raise ConfigError(ONLY_EXACT_PRIORS)
        replace(self, prior=prior)  # Creating a request checks its prior against its options.
        if prior.kind == EXACT_KIND and self.effort == Effort.FAST:
            raise ConfigError("--effort fast takes an exact prior only if --prior names it")
        return replace(self, folder_prior=prior)

    def without_folder_prior(self) -> "Request":
        """Return the request as it would be if the folder held no prior."""
        return replace(self, folder_prior=None)

    def for_file(self, *, is_lossy: bool) -> "Request":
        """Return the request for one file, whose `prior` is the folder's if that is of its kind."""
        prior = self.folder_prior
        if prior is None or (prior.kind in LOSSLESS_KINDS) == is_lossy:
            return self
        return replace(self, prior=prior)

    @property
    def named_prior(self) -> Prior | None:
        """Return the prior if the user chose it, and else `None`."""
        return self.prior if self.is_prior_named else None

    @property
    def has_exact_prior(self) -> bool:
        """Return whether the prior is one for lossless and bounded files."""
        return self.prior.kind == EXACT_KIND

    @property
    def has_lossless_prior(self) -> bool:
        """Return whether the prior is an exact one or one for JPEGs, which serve no lossy file."""
        return self.prior.kind in LOSSLESS_KINDS

    @property
    def has_inter_prediction(self) -> bool:
        """Return whether the prior can predict a picture from another."""
        encoder = inter_encoder(self.prior)
        return encoder is not None and encoder.takes_references()

    @property
    def sample_encoder(self) -> SampleEncoder:
        """Return the encoder of exact samples. An exact prior that was named serves any effort."""
        must_use_prior = self.is_prior_named and self.has_exact_prior
        return sample_encoder(self.prior, is_fast=self.effort == Effort.FAST and not must_use_prior)

    def target_for(self, *, is_measurement: bool) -> Target:
        """Return an image's target. If the user gave none, a measurement is lossless."""
        is_kept_exactly = is_measurement and not self.is_codec_only
        if self.target.is_default and (self.has_lossless_prior or is_kept_exactly):
            return Target(max_error=0)
        return self.target

    @property
    def keeping(self) -> Keeping:
        """Return which images are coded as whole files, to be given back as they were."""
        return Keeping.of(self.target_for(is_measurement=False), self.keep)

    @property
    def limits(self) -> Limits:
        """Return the limits that an image must pass before it is read."""
        photo = self.memory_for(is_measurement=False)
        measurement = self.memory_for(is_measurement=True)
        return Limits(self.max_pixels, photo, measurement)

    def memory_for(self, *, is_measurement: bool) -> Memory:
        """Return the memory that coding an image takes, by its number of pixels."""
        target = self.target_for(is_measurement=is_measurement)
        if target.has_bound:
            return Memory(self.sample_encoder.bytes_per_pixel)
        encoder = lossy_encoder(self.prior)
        bytes_per_pixel = encoder.working_bytes_per_pixel(self.effort)
        if isinstance(encoder, InterEncoder):
            return Memory(bytes_per_pixel, encoder.most_untiled_pixels, encoder.tile_side**2)
        return Memory(bytes_per_pixel)

    def fingerprint(self) -> bytes:
        """Return bytes that are the same for two requests only if they have the same options.

        The folder's prior is left out, so that a command's results still count as done after a
        prior has come to the folder, changed or gone.
        """
        focus = [
            hashlib.sha256(region.samples.tobytes()).hexdigest()
            if isinstance(region, Mask)
            else region
            for region in self.target.focus
        ]
        reference_digest = self.reference.digest if self.reference else None
        settings: tuple[object, ...] = (
            replace(self.target, focus=(), tune=str(self.target.tune)),
            focus,
            self.prior.hash,
            str(self.effort),
            str(self.keep),
            self.sample_encoder.is_fast,
            (self.key_interval, self.is_sequence, reference_digest),
        )
        if self.target.max_noise is not None:
            settings += (float(self.target.max_noise), self.target.noise)
        if self.size is not None:
            settings += (("size", self.size),)
        return repr(settings).encode()

    def _check_target(self) -> None:
        """Raise a `ConfigError` if the prior cannot meet a target of this kind."""
        target = self.target
        if not self.has_lossless_prior:
            lossy_encoder(self.prior).check_target(target)
            return
        if not target.has_bound and (target.map_options or not target.is_default):
            if self.prior.kind == JPEG_KIND:
                purpose = "a jpeg prior, for --lossless"
            else:
                purpose = "an exact prior, for --lossless and --max-error"
            raise ConfigError(
                f"{self.prior.name} is {purpose}; for a lossy target, leave it out, or fit one "
                f"with fit-prior --from {DEFAULT_PRIOR}"
            )

    def _check_inter_prediction(self) -> None:
        """Raise a `ConfigError` if the key interval, a sequence or a reference cannot be used."""
        interval = self.key_interval
        if not (isinstance(interval, Integral) and 1 <= interval <= MAX_KEY_INTERVAL):
            raise ConfigError(
                f"key_interval must be from 1 to {MAX_KEY_INTERVAL}, not {interval!r}"
            )
        if not self.is_sequence and not self.reference:
            return
        option = "sequence" if self.is_sequence else "reference"
        if self.target.has_bound:
            raise ConfigError(f"{option} is for lossy files; leave it out of an exact one")
        if not self.has_inter_prediction:
            raise ConfigError(
                f"{option} cannot go with the prior {self.prior.name}, which takes no reference; "
                f"use {DEFAULT_PRIOR}, or a prior fitted from it"
            )
