"""The steps of `compress`."""

from dataclasses import replace
from typing import NamedTuple

from bayesinr.codecs import CODECS
from bayesinr.codecs.job import Job, Payload
from bayesinr.devices import Machine, explaining_memory
from bayesinr.errors import TargetError
from bayesinr.format.container import Section, pack
from bayesinr.format.sections import describe
from bayesinr.images.colour import in_srgb
from bayesinr.images.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.settings import Effort, Progress, Target, no_progress


class Encoded(NamedTuple):
    data: bytes
    psnr: float  # Of the picture that the file decodes to.
    losses: tuple[str, ...]
    size: tuple[int, int]  # Height and width.
    kl_bits: float
    posterior_bits: int


def encode(
    picture: Picture,
    prior: Prior,
    target: Target,
    effort: Effort,
    machine: Machine,
    progress: Progress = no_progress,
) -> Encoded:
    (result,) = encode_together([picture], prior, target, effort, machine, progress)
    if isinstance(result, TargetError):
        raise result
    return result


def encode_together(
    pictures: list[Picture],
    prior: Prior,
    target: Target,
    effort: Effort,
    machine: Machine,
    progress: Progress = no_progress,
) -> list[Encoded | TargetError]:
    """A picture whose target is out of reach gets an error, and does not stop the others."""
    with explaining_memory():
        jobs = [job_for(picture, prior, target) for picture in pictures]
        payloads = CODECS[prior.kind].encoder.encode(jobs, prior, effort, machine, progress)
    return [
        _as_file(job, payload, prior) if isinstance(payload, Payload) else payload
        for job, payload in zip(jobs, payloads, strict=True)
    ]


def job_for(picture: Picture, prior: Prior, target: Target) -> Job:
    container, budget = describe(picture), target.budget_bytes(picture.area)
    overhead = len(pack(container, prior.hash))
    profile = len(container.sections.get(Section.PROFILE, b""))
    # A profile may not leave the picture fewer bytes than it takes itself.
    if profile and budget is not None and budget - overhead < profile:
        return job_for(in_srgb(picture), prior, target)
    return Job(picture, container, overhead, target)


def _as_file(job: Job, payload: Payload, prior: Prior) -> Encoded:
    data = pack(replace(job.container, payload=payload.data), prior.hash)
    return Encoded(data, payload.psnr, job.picture.losses, job.container.size, *payload[2:])
