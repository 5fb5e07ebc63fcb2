"""The steps of `compress`: read the source, make a plan, code it, write the container, check it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from bayesinr.codecs.registry.kinds import LOSSLESS_KINDS
from bayesinr.encode.coded import Coded
from bayesinr.encode.container import write_file
from bayesinr.encode.fallback import (
    code_within_bound,
    no_larger_than_lossless,
    plan_within_full_jpeg,
)
from bayesinr.encode.jobs import Draft, draft_together
from bayesinr.encode.lossy import code_lossy
from bayesinr.encode.plan import LosslessPlan, LossyPlan, Plan, make_plan
from bayesinr.encode.request import Request
from bayesinr.encode.result import LOSSLESS_COPY_WON, Encoded, result_of, unused_prior_note
from bayesinr.encode.self_check import check_file
from bayesinr.encode.source import Input, Source, read_source
from bayesinr.errors import BayesinrError, attempt, explaining_shortage, or_raise
from bayesinr.progress import Progress, no_progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.isolation import Runner, directly


def encode(
    image: Input,
    request: Request,
    machine: Machine,
    progress: Progress = no_progress,
    run: Runner = directly,
) -> Encoded:
    """Return an image's compressed file. `run` calls the image library that reads it."""
    with explaining_shortage():
        source = read_source(image, request, run)
    outcome = attempt(partial(_encode_source, source, request, machine, progress))
    return _or_without_folder_prior(outcome, source, request, machine)


def encode_together(
    images: Sequence[Input | BayesinrError],
    request: Request,
    machine: Machine,
    progress: Progress = no_progress,
    run: Runner = directly,
) -> list[Encoded | BayesinrError]:
    """Return what `encode` would for each image, or its error, which does not stop the others.

    The lossy codec is handed all the small pictures in one call, which keeps a GPU busy.
    """

    def read(image: Input | BayesinrError) -> Source:
        """Return an image as a source."""
        return read_source(or_raise(image), request, run)

    def plan_for(source: Source | BayesinrError) -> Plan:
        """Return a source's plan."""
        return make_plan(or_raise(source), request)

    def code(number: int) -> Encoded:
        """Take an image through the other steps, with the payloads that the batch gave it."""
        share = within(progress, number / len(plans), (number + 1) / len(plans))
        return _carry_out(or_raise(plans[number]), machine, share, or_raise(drafts[number]))

    def finish(number: int) -> Encoded:
        """Return an image's result."""
        source = or_raise(sources[number])
        return _or_without_folder_prior(attempt(partial(code, number)), source, request, machine)

    with explaining_shortage():
        sources = [attempt(partial(read, image)) for image in images]
        plans = [attempt(partial(plan_for, source)) for source in sources]
        drafts = draft_together(plans, machine, progress)
        return [attempt(partial(finish, number)) for number in range(len(plans))]


def _encode_source(
    source: Source, request: Request, machine: Machine, progress: Progress
) -> Encoded:
    """Take a source that has been read through all the other steps."""
    with explaining_shortage():
        return _carry_out(make_plan(source, request), machine, progress)


def _carry_out(
    plan: Plan, machine: Machine, progress: Progress, draft: Draft | None = None
) -> Encoded:
    """Code a plan's source, write its file, and check it."""
    coded = _code(plan, machine, progress, draft)
    if isinstance(plan, LossyPlan):
        coded, plan = _no_larger_than_full_jpeg(coded, plan, machine)
    data = write_file(coded, plan.request.prior)
    errors = check_file(data, coded, plan.request, machine)
    return result_of(data, errors, coded, plan)


def _no_larger_than_full_jpeg(
    coded: Coded, plan: LossyPlan, machine: Machine
) -> tuple[Coded, Plan]:
    """Return a result and its plan. A shrunk JPEG is coded again if it outgrew its lossless file.

    If that file's bytes are too few for any lossy one, the first result stands.
    """
    smaller_plan = plan_within_full_jpeg(coded, plan, machine)
    if not smaller_plan:
        return coded, plan
    smaller = attempt(partial(_code, smaller_plan, machine, no_progress, None))
    if isinstance(smaller, BayesinrError):
        return coded, plan
    note = (
        f"it is held to {smaller_plan.budget} bytes, in which --lossless keeps the whole JPEG "
        "at its full size"
    )
    return replace(smaller, notes=(*smaller.notes, note)), smaller_plan


def _or_without_folder_prior(
    outcome: Encoded | BayesinrError, source: Source, request: Request, machine: Machine
) -> Encoded:
    """Return the outcome, or code the source again with the shipped prior if the folder's failed.

    The user did not name the folder's prior. So it must neither stop an image, as by a target that
    is out of its reach, nor make a photo lossless by coding it in more bytes than a copy takes.
    """
    prior = request.folder_prior
    if prior is None:
        return or_raise(outcome)
    if isinstance(outcome, BayesinrError):
        cause = f"it failed ({outcome})"
    elif (
        not outcome.target.has_bound and not outcome.uses_prior and prior.kind not in LOSSLESS_KINDS
    ):
        cause = LOSSLESS_COPY_WON
    else:
        return outcome
    encoded = _encode_source(source, request.without_folder_prior(), machine, no_progress)
    return encoded._replace(notes=(*encoded.notes, unused_prior_note(prior, cause)))


def _code(plan: Plan, machine: Machine, progress: Progress, draft: Draft | None) -> Coded:
    """Code a source as its plan says. A `draft` has the payloads that were coded in a batch."""
    if isinstance(plan, LosslessPlan):
        return code_within_bound(plan, machine, progress)
    lossy = attempt(partial(code_lossy, plan, machine, progress, draft))
    return no_larger_than_lossless(lossy, plan, machine)
