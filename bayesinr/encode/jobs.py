"""Making the *jobs* that a lossy codec is given, and running them.

A job is one *part* of a picture, which is one band of one page, with its header and its share of
the target. The codec returns a *payload* for it. *Overrides* are the samples that the header sets
exactly, whatever the payload decodes to. A *draft* is a picture whose file lacks only its payloads.

Two kinds of override are optional. *Extremes* are the rare samples of a 16-bit picture outside the
range that it mostly uses. *Backgrounds* are areas of pure white or black.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.envelope import USUAL_VERSION
from bayesinr.bitstream.fields import Cursor
from bayesinr.codecs.job import Job, Payload
from bayesinr.codecs.registry.encoders import lossy_encoder
from bayesinr.decode.overrides import Overrides
from bayesinr.encode.budget import affords_profiles, kl_budgets, payload_budgets
from bayesinr.encode.container import assemble, file_size, marked_lossless
from bayesinr.encode.lossless import exact_part_within
from bayesinr.encode.overrides import Sections, backgrounds_of, extremes_of, no_data_of
from bayesinr.encode.plan import LossyPlan, Plan, Schedule
from bayesinr.encode.sections import header_of
from bayesinr.errors import BayesinrError, TargetError, attempt
from bayesinr.image.colour import in_srgb, with_coding_curve
from bayesinr.image.metadata import with_kept_metadata
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.progress import Progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Effort

_OVERRIDE_SHARE = 0.25  # The most of a budget that extremes may take, and that backgrounds may.
# Under a floor on PSNR, backgrounds may take the larger of these two.
_BACKGROUND_BPP = 0.02
_BACKGROUND_BYTES = 32

Outcome = Payload | TargetError  # A job gets an error if its target is out of reach.


@dataclass(frozen=True)
class Draft:
    """A lossy plan's picture, made ready for the codec."""

    plan: LossyPlan
    picture: Picture  # It has the metadata and the colours that the file will have.
    jobs: list[Job]  # There is one for each part, unless there are `exact_parts`.
    exact_parts: list[Container] | None = None  # All its parts, if they fit the budget losslessly.
    outcomes: list[Outcome] | None = None  # Those of the jobs, if they were run in a batch.


def make_draft(plan: LossyPlan, machine: Machine) -> Draft:
    """Return the draft of a plan's picture. It has no jobs if it fits its budget without loss."""
    picture = with_kept_metadata(plan.source.picture, plan.metadata)
    if plan.budget is not None:
        exact_parts = _exact_parts_within(plan.budget, picture, plan, machine)
        if exact_parts:
            return Draft(plan, picture, [], exact_parts)
    picture = with_coding_curve(picture)
    jobs = make_jobs(picture, plan)
    headers = [job.container for job in jobs]
    if plan.budget is not None and not affords_profiles(picture, headers, plan.budget):
        picture = in_srgb(picture)
        jobs = make_jobs(picture, plan)
    return Draft(plan, picture, jobs)


def draft_together(
    plans: Sequence[Plan | BayesinrError], machine: Machine, progress: Progress
) -> list[Draft | BayesinrError | None]:
    """Return the drafts of one request's plans, with all their jobs run in one call of the codec.

    A plan gets `None` if it is lossless, or if its parts have to be coded one after another.
    """
    drafts = [
        attempt(partial(make_draft, plan, machine))
        if isinstance(plan, LossyPlan) and plan.schedule == Schedule.TOGETHER
        else None
        for plan in plans
    ]
    ready = [draft for draft in drafts if isinstance(draft, Draft)]
    if not ready:
        return drafts
    request = ready[0].plan.request
    jobs = [job for draft in ready for job in draft.jobs]
    try:
        outcomes = iter(run_jobs(jobs, request.prior, request.effort, machine, progress))
    except BayesinrError as error:  # It is the failure of every picture that was in the call.
        return [error if isinstance(draft, Draft) else draft for draft in drafts]
    return [
        replace(draft, outcomes=[next(outcomes) for _ in draft.jobs])
        if isinstance(draft, Draft)
        else draft
        for draft in drafts
    ]


def run_jobs(
    jobs: list[Job], prior: Prior, effort: Effort, machine: Machine, progress: Progress
) -> list[Outcome]:
    """Code the jobs with the prior's lossy codec. If a GPU fails, they start again on the CPU."""

    def run_on(chosen_machine: Machine) -> list[Outcome]:
        """Code the jobs, and log no step of an earlier try."""
        for job in jobs:
            if job.log:
                job.log.clear()
        return lossy_encoder(prior).encode(jobs, effort, chosen_machine, progress)

    return machine.or_on_cpu(run_on) if jobs else []


def make_jobs(
    picture: Picture, plan: LossyPlan, override_share: float = _OVERRIDE_SHARE
) -> list[Job]:
    """Return a job for each part. Its optional overrides may take that share of any budget."""
    parts = list(picture.parts())
    room = math.inf if plan.budget is None else override_share * plan.budget / len(parts)
    described = [_part_and_header(part, plan, room) for part in parts]
    headers = [header for _, header in described]
    byte_shares = None if plan.budget is None else payload_budgets(picture, headers, plan.budget)
    kl_shares = None if plan.target.kl_bits is None else kl_budgets(parts, plan.target.kl_bits)
    return [
        Job(
            picture=part,
            container=header,
            target=plan.target,
            payload_budget=byte_shares[number] if byte_shares else None,
            override=Overrides.of(header, part).apply,
            kl_budget=kl_shares[number] if kl_shares else None,
            log=[] if plan.request.is_logged else None,
        )
        for number, (part, header) in enumerate(described)
    ]


def _part_and_header(part: Picture, plan: LossyPlan, room: float) -> tuple[Picture, Container]:
    """Return a part as it is to be coded, and its header with its alpha and its overrides.

    Its extremes may take `room` bytes, and so may its backgrounds.
    """
    extremes = extremes_of(part)
    if _size_of(extremes) > room:  # The codec's range is widened to hold them.
        visible = replace(part, used=(0, 65535)).with_hidden_filled().pixels
        part = replace(part, used=(int(visible.min()), int(visible.max())))
        extremes = {}

    backgrounds = backgrounds_of(part) if plan.allows_exact_parts else {}
    if plan.target.psnr:
        room = max(_BACKGROUND_BPP * part.area / 8, _BACKGROUND_BYTES)
    if _size_of(backgrounds) > room:
        backgrounds = {}

    sections = no_data_of(part) | extremes | backgrounds
    encoder = plan.request.sample_encoder
    # The other masks have one channel, and so at most two colours, which every version reads.
    exact_samples = []
    if Section.NO_DATA in sections:
        fields = Cursor(sections[Section.NO_DATA])
        fields.varint()
        exact_samples.append(fields.rest())
    if part.alpha is not None:
        sections[Section.ALPHA] = encoder.encode(part.alpha[..., None])
        exact_samples.append(sections[Section.ALPHA])
    version = max(map(encoder.format_version, exact_samples), default=USUAL_VERSION)
    return part, replace(header_of(part).adding(sections), payload_version=version)


def _size_of(sections: Sections) -> int:
    """Return the bytes of these sections' contents."""
    return sum(map(len, sections.values()))


def _exact_parts_within(
    budget: int, picture: Picture, plan: LossyPlan, machine: Machine
) -> list[Container] | None:
    """Return all the picture's parts with exact samples, if their file fits the budget."""
    parts = []
    room = budget
    for number, part in enumerate(picture.parts()):
        exact_part = exact_part_within(room, part, number, plan, machine)
        if not exact_part:
            return None
        parts.append(exact_part)
        room -= len(exact_part.payload)
    return parts if file_size(marked_lossless(assemble(picture, parts))) <= budget else None
