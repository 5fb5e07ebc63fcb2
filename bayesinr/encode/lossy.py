"""The lossy route: coding a picture with its prior's codec.

A *part* is one band of one page. The codec turns each part's *job* into a *payload*. A *draft* is
the picture with its jobs. *Overrides* are samples that are set exactly, beside the payload.
"""

from dataclasses import replace

from bayesinr.codecs.job import Payload, TooSmall
from bayesinr.encode.coded import (
    Coded,
    CodedPart,
    lacks_only_samples,
    metadata_losses,
    payloads_of,
)
from bayesinr.encode.container import assemble, file_size, marked_lossless
from bayesinr.encode.inter import code_in_turn
from bayesinr.encode.jobs import Draft, make_draft, make_jobs, run_jobs
from bayesinr.encode.part import exact_part_or_raise, finish_part
from bayesinr.encode.plan import LossyPlan, Schedule
from bayesinr.encode.rate_control import code_at_one_step
from bayesinr.errors import TargetError
from bayesinr.image.metrics import HIDDEN_COLOUR, hides_picture
from bayesinr.losses import Loss, LossKind
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine

# A posterior should take about as many bits to code as its KL from the prior.
_OVERRUN = 1.2  # The user is told of a KL that is this many times the bits that code it.
_UNDERRUN = 1.15  # The user is told of a KL that falls short of a budget of KL by this factor.
_SPARE_BITS = 32  # In both cases, the gap must be this many bits wider still.


def code_lossy(
    plan: LossyPlan, machine: Machine, progress: Progress, draft: Draft | None = None
) -> Coded:
    """Code a plan's picture, or finish its `draft`. A `TargetError` says what can be reached."""
    draft = draft or make_draft(plan, machine)
    if draft.exact_parts:
        return _coded_picture(draft, [CodedPart(part, []) for part in draft.exact_parts])
    try:
        return _coded_picture(draft, _code_parts(draft, machine, progress))
    except TooSmall as error:
        smallest = error.smallest

    # The budget is too small, so the overrides that can be done without give up their bytes.
    bare = Draft(plan, draft.picture, make_jobs(draft.picture, plan, override_share=0))
    if [job.container for job in bare.jobs] != [job.container for job in draft.jobs]:
        try:
            return _coded_picture(bare, _code_parts(bare, machine, no_progress))
        except TooSmall as error:
            smallest = error.smallest
    raise TargetError(
        f"{plan.budget} bytes is below the smallest file for this image, "
        f"{smallest} bytes; allow at least that"
    )


def _code_parts(draft: Draft, machine: Machine, progress: Progress) -> list[CodedPart]:
    """Code the parts on the plan's schedule. A `TooSmall` has the least size of the whole file."""
    schedule = draft.plan.schedule
    if schedule == Schedule.TOGETHER:
        return _code_together(draft, machine, progress)
    try:
        if schedule == Schedule.IN_TURN:
            return code_in_turn(draft, machine, progress)
        return code_at_one_step(draft, machine, progress)
    except TargetError as error:
        numbers = range(len(draft.jobs))
        return [exact_part_or_raise(draft, number, error, machine) for number in numbers]


def _code_together(draft: Draft, machine: Machine, progress: Progress) -> list[CodedPart]:
    """Code all the parts in one call of the codec, unless a batch has done that already."""
    request = draft.plan.request
    outcomes = draft.outcomes
    if outcomes is None:
        outcomes = run_jobs(draft.jobs, request.prior, request.effort, machine, progress)
    least_sizes = [outcome.smallest for outcome in outcomes if isinstance(outcome, TooSmall)]
    if least_sizes:  # So small a budget is shared evenly, so each part needs what the largest does.
        full = [replace(job.container, payload=bytes(max(least_sizes))) for job in draft.jobs]
        raise TooSmall(file_size(assemble(draft.picture, full)))
    return [
        finish_part(draft, number, [outcome], machine)
        if isinstance(outcome, Payload)
        else exact_part_or_raise(draft, number, outcome, machine)
        for number, outcome in enumerate(outcomes)
    ]


def _coded_picture(draft: Draft, parts: list[CodedPart]) -> Coded:
    """Return the whole of these parts, with what the picture has lost on the way."""
    original = draft.plan.source.picture
    picture = draft.picture
    payloads = payloads_of(parts)
    kl_bits = sum(payload.kl_bits for payload in payloads)
    posterior_bits = sum(payload.posterior_bits for payload in payloads)

    losses = list(picture.losses)
    if any(hides_picture(part) for part in original.parts()):
        losses.append(HIDDEN_COLOUR)
    losses += metadata_losses(original, picture, draft.plan.request.keep)
    if kl_bits > _OVERRUN * posterior_bits + _SPARE_BITS:
        text = (
            f"its posterior's {kl_bits:,.0f} bits of KL overran the {posterior_bits:,} that "
            "code it, which cost quality; give the prior's config more steps"
        )
        losses.append(Loss(LossKind.SAMPLES, text))
    notes = []
    if draft.plan.target.kl_bits and _UNDERRUN * kl_bits + _SPARE_BITS < posterior_bits:
        notes.append(
            f"its KL reached only {kl_bits:,.0f} of the {posterior_bits:,} bits that code it; "
            "a higher effort may use them better"
        )

    container = assemble(picture, [part.container for part in parts])
    is_lossless = not payloads and lacks_only_samples(original, picture, losses)
    return Coded(
        container=marked_lossless(container) if is_lossless else container,
        size=container.size,
        picture=picture,
        payloads=payloads,
        uses_prior=bool(payloads),
        is_lossless=is_lossless,
        losses=tuple(losses),
        notes=tuple(notes),
        steps=tuple(point for job in draft.jobs for point in job.log or ()),
    )
