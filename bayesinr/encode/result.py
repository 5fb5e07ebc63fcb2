"""What encoding gives: the compressed file, its figures, and what the user should be told of it.

A *loss* is something of the source that the file lacks. A *note* is anything else that the request
would not lead the user to expect, such as an option that had no effect.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from bayesinr.codecs.registry.kinds import JPEG_KIND, LOSSLESS_KINDS
from bayesinr.curves import FILE_STAGE, Point
from bayesinr.decode.inter import can_predict_others
from bayesinr.decode.part import part_at
from bayesinr.encode.coded import Coded
from bayesinr.encode.plan import LosslessPlan, LossyPlan, Plan
from bayesinr.encode.request import ONLY_EXACT_PRIORS
from bayesinr.image.metadata import has_position
from bayesinr.image.metrics import Errors
from bayesinr.io.source import SourceFile
from bayesinr.losses import Loss
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import reported_name
from bayesinr.runtime.blobs import Blob
from bayesinr.settings import Keep, Target

LOSSLESS_COPY_WON = "a lossless copy was smaller, or fitted the budget"


class Encoded(NamedTuple):
    """A compressed file, with all that is reported of it."""

    data: Blob
    target: Target  # The request's, or the default that this image got.
    size: tuple[int, int]  # (height, width)
    bpp: float | None  # Over the pixels of all bands and pages, if it has any.
    psnr: float  # In dB, of the picture that the file decodes to.
    errors: Errors | None  # They are reported for a 16-bit picture, and under a bound.
    is_lossless: bool  # Whether nothing at all was lost.
    losses: tuple[Loss, ...]
    notes: tuple[str, ...]
    uses_prior: bool  # Whether decoding it needs the request's prior.
    prior_name: str | None  # It names that prior, unless it is the shipped one for exact samples.
    kl_bits: float  # This is the KL of all the file's posteriors from the prior, in bits.
    posterior_bits: int  # The file spends this many bits on coding those posteriors.
    reference_id: bytes | None  # It identifies the file that this one was coded against.
    has_labels: bool  # Whether a bound left any channel exact because it holds labels.
    log: tuple[Point, ...]  # Each part's steps in turn, and last the file's own figures.


def result_of(data: Blob, errors: Errors | None, coded: Coded, plan: Plan) -> Encoded:
    """Return the result for a file, given the errors that its check measured, if any."""
    psnr = errors.psnr if errors else coded.payloads[0].psnr
    kl_bits = sum(payload.kl_bits for payload in coded.payloads)
    is_deep = coded.picture is not None and any(part.used for part in coded.picture.parts())
    log: tuple[Point, ...] = ()
    if plan.request.is_logged and not isinstance(plan.source, SourceFile):
        log = (*coded.steps, Point(FILE_STAGE, math.nan, kl_bits, math.nan, psnr))
    possible_notes = [
        _reference_note(coded, plan),
        _step_map_note(plan),
        _prior_note(coded, plan),
        _position_note(plan),
        _growth_note(len(data), plan),
    ]
    prior_name = None
    if coded.uses_prior:
        is_exact_file = isinstance(plan, LosslessPlan)
        prior_name = reported_name(plan.request.prior.file, is_exact_file=is_exact_file)
    return Encoded(
        data=data,
        target=plan.target,
        size=coded.size,
        bpp=coded.container.bpp_of(len(data)),
        psnr=psnr,
        errors=errors if is_deep else coded.errors,
        is_lossless=coded.is_lossless,
        losses=coded.losses,
        notes=(*coded.notes, *(note for note in possible_notes if note)),
        uses_prior=coded.uses_prior,
        prior_name=prior_name,
        kl_bits=kl_bits,
        posterior_bits=sum(payload.posterior_bits for payload in coded.payloads),
        reference_id=coded.container.reference,
        has_labels=coded.has_labels,
        log=log,
    )


def _reference_note(coded: Coded, plan: Plan) -> str | None:
    """Return why the file does not use the reference or the sequence that was asked for."""
    request = plan.request
    if not request.reference and not request.is_sequence:
        return None
    if isinstance(plan, LosslessPlan):
        cause = "a measurement is lossless unless a target is given"
    elif request.is_sequence or coded.container.reference:
        return None
    else:
        cause = _why_reference_is_unused(coded, plan)
    return f"the reference is not used: {cause}"


def _why_reference_is_unused(coded: Coded, plan: LossyPlan) -> str:
    """Return why a lossy picture was not coded against the reference that the user named."""
    if not plan.reference:
        return f"a key picture is due after {plan.request.key_interval}"
    part = part_at(plan.reference, -1, 0)
    if not part or not can_predict_others(part):
        return "it is not a lossy photo file"
    if part.container.size != coded.size:
        return "it is of another size"
    return "it does not make the file smaller"


def _step_map_note(plan: Plan) -> str | None:
    """Return a note if the options that say where the bytes should go had no effect."""
    if plan.request.target.map_options and isinstance(plan, LosslessPlan):
        return "--tune eye and --focus are not used: with no target, it is lossless"
    return None


def _prior_note(coded: Coded, plan: Plan) -> str | None:
    """Return why the file does not use the named prior or the folder's, if it does not."""
    request = plan.request
    prior = request.named_prior or request.folder_prior
    if prior is None or (coded.uses_prior and request.prior is prior):
        return None
    is_lossy = isinstance(plan, LossyPlan)
    if prior.kind not in LOSSLESS_KINDS:
        cause = LOSSLESS_COPY_WON if is_lossy else ONLY_EXACT_PRIORS
    elif is_lossy:
        article = "a" if prior.kind == JPEG_KIND else "an"
        cause = f"{article} {prior.kind} prior serves no lossy file"
    elif prior.kind == JPEG_KIND:
        cause = "it is not kept as a JPEG's coefficients"
    elif coded.container.holds_coefficients:
        cause = "only a jpeg prior serves a JPEG"
    else:
        cause = "it is kept whole, or another method made it smaller"
    return unused_prior_note(prior, cause)


def unused_prior_note(prior: Prior, cause: str) -> str:
    """Return the note that a file does not use this prior, and why."""
    return f"the prior {prior.name} is not used: {cause}"


def _growth_note(file_bytes: int, plan: Plan) -> str | None:
    """Return a note if a shrunk picture takes more bytes than the file that it was read from."""
    source = plan.source
    if isinstance(source, SourceFile) or source.full_file is None:
        return None
    file = source.full_file
    with suppress(OSError):  # The file may have gone since it was read.
        source_bytes = len(file) if isinstance(file, bytes) else file.stat().st_size
        if file_bytes > source_bytes:
            return (
                f"resized, it takes more than its source's {source_bytes} bytes; "
                "leave out --size, or give --bytes"
            )
    return None


def _position_note(plan: Plan) -> str | None:
    """Return a note if the file holds a GPS position although the user did not ask to keep it."""
    request = plan.request
    is_lossless_by_default = request.target.is_default and isinstance(plan, LosslessPlan)
    if not is_lossless_by_default or request.keep != Keep.DEFAULT or plan.metadata != Keep.ALL:
        return None
    source = plan.source
    if source.has_position if isinstance(source, SourceFile) else has_position(source.picture):
        return (
            "it holds a GPS position, since a lossless file keeps all metadata; "
            "--strip-metadata leaves it out"
        )
    return None
