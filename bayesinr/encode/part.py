"""Finishing one *part* of a lossy picture, a band of a page, once the codec has had its turn.

A flat or simple part can take fewer bytes as exact samples than as a lossy payload, and then it
gets those. So does a part whose PSNR the lossy codec cannot reach.
"""

from dataclasses import replace

from bayesinr.bitstream.container import Container
from bayesinr.bitstream.lossy_tiles import LossyTiles
from bayesinr.codecs.job import Payload
from bayesinr.encode.coded import CodedPart
from bayesinr.encode.container import file_size
from bayesinr.encode.jobs import Draft
from bayesinr.encode.lossless import exact_part_within
from bayesinr.encode.plan import Schedule
from bayesinr.errors import TargetError
from bayesinr.runtime.devices import Machine

_NO_LIMIT = 2**40  # In bytes.


def finish_part(draft: Draft, number: int, payloads: list[Payload], machine: Machine) -> CodedPart:
    """Return the part of this number with its tiles' payloads, or with exact samples if smaller."""
    plan = draft.plan
    lossy = CodedPart(_with_payloads(draft, number, payloads), payloads)
    # A budget has had its try at exact samples, and a search for one step needs every payload.
    if plan.budget is not None or plan.schedule == Schedule.ONE_STEP:
        return lossy
    lossy_bytes = file_size(lossy.container)
    exact = exact_part_within(lossy_bytes, draft.jobs[number].picture, number, plan, machine)
    return CodedPart(exact, []) if exact and file_size(exact) <= lossy_bytes else lossy


def exact_part_or_raise(
    draft: Draft, number: int, error: TargetError, machine: Machine
) -> CodedPart:
    """Return a part whose PSNR is out of reach with exact samples, or else raise the `error`."""
    if draft.plan.budget is None:
        part = draft.jobs[number].picture
        exact = exact_part_within(_NO_LIMIT, part, number, draft.plan, machine)
        if exact:
            return CodedPart(exact, [])
    raise error


def _with_payloads(draft: Draft, number: int, payloads: list[Payload]) -> Container:
    """Return a part's container with its one payload, or with one for each of its tiles."""
    header = draft.jobs[number].container
    tiling = draft.plan.parts[number].tiling
    if tiling:
        tiles = LossyTiles.of(tiling, [payload.data for payload in payloads])
        return replace(header, lossy_tiles=tiles)
    return replace(header, payload=payloads[0].data)
