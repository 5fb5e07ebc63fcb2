"""The steps of `compress`: read the source, make a plan, code it, write the container, check it."""

from collections.abc import Sequence
from functools import partial

from bayesinr.encode.coded import Coded
from bayesinr.encode.container import write_file
from bayesinr.encode.fallback import no_larger_than_lossless
from bayesinr.encode.jobs import Draft, draft_together
from bayesinr.encode.lossless import code_lossless
from bayesinr.encode.lossy import code_lossy
from bayesinr.encode.plan import LosslessPlan, Plan, make_plan
from bayesinr.encode.request import Request
from bayesinr.encode.result import Encoded, result_of
from bayesinr.encode.self_check import check_file
from bayesinr.encode.source import Input, read_source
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
        plan = make_plan(source, request)
        coded = _code(plan, machine, progress)
        data = write_file(coded, request.prior)
        errors = check_file(data, coded, request, machine)
        return result_of(data, errors, coded, plan)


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

    def read_and_plan(image: Input | BayesinrError) -> Plan:
        """Take an image through the steps before coding."""
        return make_plan(read_source(or_raise(image), request, run), request)

    def finish(number: int) -> Encoded:
        """Take an image through the other steps, with the payloads that the batch gave it."""
        plan = or_raise(plans[number])
        share = within(progress, number / len(plans), (number + 1) / len(plans))
        coded = _code(plan, machine, share, or_raise(drafts[number]))
        data = write_file(coded, request.prior)
        errors = check_file(data, coded, request, machine)
        return result_of(data, errors, coded, plan)

    with explaining_shortage():
        plans = [attempt(partial(read_and_plan, image)) for image in images]
        drafts = draft_together(plans, machine, progress)
        return [attempt(partial(finish, number)) for number in range(len(plans))]


def _code(plan: Plan, machine: Machine, progress: Progress, draft: Draft | None = None) -> Coded:
    """Code a source as its plan says. A `draft` has the payloads that were coded in a batch."""
    if isinstance(plan, LosslessPlan):
        return code_lossless(plan, machine, progress)
    lossy = attempt(partial(code_lossy, plan, machine, progress, draft))
    return no_larger_than_lossless(lossy, plan, machine)
