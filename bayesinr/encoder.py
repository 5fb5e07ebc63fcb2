"""The steps of `compress`."""

from dataclasses import replace
from typing import NamedTuple

import torch

from bayesinr.container import Section, pack
from bayesinr.devices import running_on
from bayesinr.errors import TargetError
from bayesinr.images.colour import in_srgb
from bayesinr.images.picture import Picture
from bayesinr.posterior.job import Job, Payload
from bayesinr.posterior.photo_encoder import RECIPES, encode_photos
from bayesinr.posterior.siren_encoder import encode_sirens
from bayesinr.prior.file import Prior, photo_networks
from bayesinr.sections import describe
from bayesinr.settings import Effort, Progress, Target, no_progress


class Encoded(NamedTuple):
    data: bytes
    psnr: float  # Of the picture that the file decodes to.
    losses: tuple[str, ...]


def encode(
    picture: Picture,
    prior: Prior,
    target: Target,
    effort: Effort,
    device: torch.device,
    progress: Progress = no_progress,
) -> Encoded:
    (result,) = encode_together([job_for(picture, prior, target)], prior, effort, device, progress)
    if isinstance(result, TargetError):
        raise result
    return result


def encode_together(
    jobs: list[Job],
    prior: Prior,
    effort: Effort,
    device: torch.device,
    progress: Progress = no_progress,
) -> list[Encoded | TargetError]:
    """A picture whose target is out of reach gets an error, and does not stop the others."""
    with running_on(device), torch.inference_mode(False), torch.no_grad():
        if prior.kind == "siren":
            payloads = encode_sirens(jobs, prior, effort, device, progress)
        else:
            payloads = encode_photos(jobs, photo_networks(prior, device), RECIPES[effort], progress)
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
    return Encoded(data, payload.psnr, job.picture.losses)
