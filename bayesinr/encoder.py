"""The steps of `compress`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesinr.codecs import CODECS
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.decoder import decode
from bayesinr.devices import Machine
from bayesinr.errors import ConfigError, TargetError, explaining_memory
from bayesinr.format import exact, patches
from bayesinr.format.container import Container, Section, pack, with_parts
from bayesinr.format.sections import copy_of, describe, samples_to_copy
from bayesinr.images.colour import in_srgb
from bayesinr.images.comparing import Errors, errors_of
from bayesinr.images.focus import misfit_of
from bayesinr.images.metadata import without_metadata
from bayesinr.images.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import read_prior
from bayesinr.settings import DEFAULT_PRIOR, Effort, Progress, Target, no_progress

_EVEN_BYTES = 256  # Each band and page gets this much of a budget, before the rest goes by detail.
_PATCH_SHARE = 0.25  # Of a budget, at most.
_PATCH_BPP = 0.02  # The most that a background may cost under a PSNR floor.


@dataclass(frozen=True, kw_only=True)
class Extras:
    """What a file may hold besides the method's own work. By default, nothing."""

    metadata: bool = False
    exact: bool = False  # An exact copy where that is smaller, and a pure background.


class Encoded(NamedTuple):
    data: bytes
    psnr: float  # Of the picture that the file decodes to.
    losses: tuple[str, ...]
    size: tuple[int, int]  # Height and width.
    pixels: int  # Of all its bands and pages.
    kl_bits: float
    posterior_bits: int
    is_copy: bool  # Whether it holds the samples themselves, exactly or within a bound.
    errors: Errors | None  # Of a deep picture, and under a bound.
    dropped: list[str]  # The kinds of metadata that were not kept.


def encode(
    picture: Picture,
    prior: Prior,
    target: Target,
    effort: Effort,
    machine: Machine,
    progress: Progress = no_progress,
    extras: Extras | None = None,
) -> Encoded:
    (result,) = encode_together([picture], prior, target, effort, machine, progress, extras)
    if isinstance(result, TargetError):
        raise result
    return result


def check_target(prior: Prior, target: Target) -> None:
    if target.max_error is not None and not CODECS[prior.kind].yields_to_copies:
        raise ConfigError(f"a {prior.kind} prior cannot bound the error; leave out the prior")
    if target.map_options and not CODECS[prior.kind].maps_steps(prior.network):
        raise ConfigError(
            f"{target.map_options} cannot go with the prior {prior.name}, which has no step map; "
            f"use {DEFAULT_PRIOR}, or a prior fitted from it"
        )


def encode_together(
    pictures: list[Picture],
    prior: Prior,
    target: Target,
    effort: Effort,
    machine: Machine,
    progress: Progress = no_progress,
    extras: Extras | None = None,
) -> list[Encoded | TargetError]:
    """A picture whose target is out of reach gets an error, and does not stop the others."""
    check_target(prior, target)

    def payloads_of(jobs: list[Job], progress: Progress) -> list[Payload | TargetError]:
        codec = CODECS[prior.kind]
        return codec.encoder.encode(jobs, prior, effort, machine, progress) if jobs else []

    def finished(file: _File, outcomes: list[Payload | TargetError]) -> Encoded | TargetError:
        if any(isinstance(x, TooSmall) for x in outcomes) and file.give_up_patches():
            outcomes = payloads_of(file.jobs, no_progress)
        return file.finish(outcomes, machine)

    with explaining_memory():
        files = [_File(picture, prior, target, extras or Extras()) for picture in pictures]
        made = iter(payloads_of([job for file in files for job in file.jobs], progress))
        return [finished(file, [next(made) for _ in file.jobs]) for file in files]


def _detail(part: Picture) -> float:
    """Roughly in proportion to its bytes at any quality."""
    levels = replace(part, pixels=part.pixels[:: max(len(part.pixels) // 64, 1)]).levels()
    steps = np.abs(np.diff(levels, axis=1, append=levels[:, -1:]))
    return part.pixels.size * (0.01 + float(np.log2(1 + steps / 4).mean()))


def _copy_within(part: Picture, limit: int) -> Container | None:
    """What cannot be seen is not kept here either."""
    if part.alpha is not None:
        part = replace(part, pixels=part.pixels * (part.alpha[..., None] > 0))
    return copy_of(part, 0, limit) if exact.might_fit(samples_to_copy(part, True), limit) else None


class _File:
    """One picture, with a job for each band and page that needs the codec."""

    def __init__(self, picture: Picture, prior: Prior, target: Target, extras: Extras) -> None:
        self.picture, self.dropped = (picture, []) if extras.metadata else without_metadata(picture)
        self.prior, self.target = prior, target
        self.may_copy = extras.exact and CODECS[prior.kind].yields_to_copies
        self.budget = target.budget_bytes(sum(part.area for part in picture.parts()))
        faults = (misfit_of(target.focus, *x.pixels.shape[:2]) for x in picture.parts())
        self.refusal = next(filter(None, faults), None)
        self.copies, self.overhead = self._copies(), 0
        self.jobs = [] if self.copies or self.refusal else self._jobs(_PATCH_SHARE)

    def give_up_patches(self) -> bool:
        """So that the payloads have their bytes. Whether that has gained any."""
        overhead, self.jobs = self.overhead, self._jobs(0)
        return self.overhead < overhead

    def _pack(self, containers: list[Container]) -> bytes:
        """A file that needs no prior names a shipped one, which cannot be lost."""
        needs_none = all(x.copy for x in containers)
        bands = [len(page.bands) for page in (self.picture, *self.picture.pages)]
        return pack(
            with_parts(containers, bands),
            (read_prior(DEFAULT_PRIOR) if needs_none else self.prior).hash,
        )

    def _copies(self) -> list[Container]:
        if self.target.max_error is not None:
            return [copy_of(part, int(self.target.max_error)) for part in self.picture.parts()]
        if self.budget is None or not self.may_copy:
            return []
        copies, room = [], self.budget
        for part in self.picture.parts():
            if not (copy := _copy_within(part, room)) or (room := room - len(copy.payload)) < 0:
                return []
            copies.append(copy)
        return copies if len(self._pack(copies)) <= self.budget else []

    def _described(self, part: Picture, room: float) -> tuple[Picture, Container]:
        """`room` is for its patches."""
        extremes = patches.extremes_of(part)
        if sum(map(len, extremes.values())) > room:
            whole_range = int(part.pixels.min()), int(part.pixels.max())
            part, extremes = replace(part, used=whole_range), {}
        pure = patches.backgrounds_of(part) if self.may_copy else {}
        most = max(_PATCH_BPP * part.area / 8, 32) if self.target.psnr else room
        pure = pure if sum(map(len, pure.values())) <= most else {}
        part = replace(part, shared_peak=self.picture.peak) if part.used else part
        return part, describe(part).adding(extremes | pure)

    def _jobs(self, patch_share: float) -> list[Job]:
        whole = list(self.picture.parts())
        room = np.inf if self.budget is None else patch_share * self.budget / len(whole)
        parts, containers = map(list, zip(*(self._described(x, room) for x in whole), strict=True))
        self.overhead = len(self._pack(containers))
        if self.budget is None:
            return [Job(*x, self.target, None) for x in zip(parts, containers, strict=True)]
        profiles = sum(len(x.sections.get(Section.PROFILE, b"")) for x in containers)
        # A profile may not leave the picture fewer bytes than it takes itself.
        if profiles and self.budget - self.overhead < profiles:
            self.picture = in_srgb(self.picture)
            return self._jobs(patch_share)
        shares = self._shares(self.budget, parts, containers)
        return [
            Job(a, b, self.target, n) for a, b, n in zip(parts, containers, shares, strict=True)
        ]

    def _shares(self, budget: int, parts: list[Picture], containers: list[Container]) -> list[int]:
        """Each payload's bytes. No codec has a use for more than a few times its samples'."""
        room = min(budget - self.overhead, sum(3 * x.pixels.nbytes + 2**17 for x in parts))
        even, details = min(room // len(parts), _EVEN_BYTES), np.array([*map(_detail, parts)])
        shares = even + ((room - even * len(parts)) * (details / details.sum())).astype(int)
        if even > 0:  # A payload's length takes more bytes as it grows.
            full = [replace(x, payload=bytes(n)) for x, n in zip(containers, shares, strict=True)]
            for _ in range(len(self._pack(full)) - budget):
                shares[shares.argmax()] -= 1
        return [*map(int, shares)]

    def _better(self, job: Job, outcome: Payload | TargetError) -> Container | TargetError:
        lossy = (
            outcome
            if isinstance(outcome, TargetError)
            else replace(job.container, payload=outcome.data, payload_version=outcome.version)
        )
        if not self.may_copy or self.budget is not None:
            return lossy
        size = 2**40 if isinstance(lossy, TargetError) else len(pack(lossy, self.prior.hash))
        copy = _copy_within(job.picture, size)
        return copy if copy and len(pack(copy, self.prior.hash)) <= size else lossy

    def finish(
        self, outcomes: list[Payload | TargetError], machine: Machine
    ) -> Encoded | TargetError:
        if self.refusal:
            return TargetError(self.refusal)
        if needs := [x.smallest for x in outcomes if isinstance(x, TooSmall)]:
            full = [replace(job.container, payload=bytes(max(needs))) for job in self.jobs]
            return TargetError(
                f"{self.budget} bytes is below the smallest file for this image, "
                f"{len(self._pack(full))} bytes; allow at least that"
            )
        containers, payloads, picture = list(self.copies), [], self.picture
        for job, outcome in zip(self.jobs, outcomes, strict=True):
            if isinstance(better := self._better(job, outcome), TargetError):
                return better
            containers.append(better)
            payloads += [outcome] if isinstance(outcome, Payload) and not better.copy else []
        data, errors = self._pack(containers), None
        is_deep, bound = any(part.used for part in picture.parts()), self.target.max_error
        if is_deep or len(payloads) != 1 or len(containers) > 1:
            decoded = decode(
                data, self.prior, max_pixels=2**62, threads=machine.threads, texture=False
            )
            errors = errors_of(picture, decoded)
            if not payloads and errors.largest > (bound or 0):
                return TargetError(
                    f"the file misses its bound by {errors.largest}; please report this"
                )
        return Encoded(
            data=data,
            psnr=errors.psnr if errors else payloads[0].psnr,
            losses=picture.losses,
            size=containers[0].size,
            pixels=sum(x.width * x.height for x in containers),
            kl_bits=sum(x.kl_bits for x in payloads),
            posterior_bits=sum(x.posterior_bits for x in payloads),
            is_copy=not payloads,
            errors=errors if is_deep or bound is not None else None,
            dropped=self.dropped,
        )
