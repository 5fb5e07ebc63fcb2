"""The steps of `compress`: choose each part's codec, run it, and measure the file."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from bayesinr.bitstream.bound import LOSSLESS
from bayesinr.bitstream.container import Container, Section
from bayesinr.bitstream.writer import file_of
from bayesinr.codecs.job import Job, Payload, TooSmall
from bayesinr.codecs.registry.encoders import lossy_encoder, sample_encoder
from bayesinr.curves import FILE_STAGE, Point
from bayesinr.errors import BayesinrError, TargetError, attempt, explaining_shortage, or_raise
from bayesinr.image.colour import in_srgb, with_coding_curve
from bayesinr.image.focus import misfit_of
from bayesinr.image.metadata import has_position, metadata_lost
from bayesinr.image.metrics import HIDDEN_COLOUR, alpha_error, errors_of, hides_picture
from bayesinr.image.picture import Picture
from bayesinr.io.source import SourceFile
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline.assembling import assembled
from bayesinr.pipeline.bounded import bounded_parts, might_fit_in_tiles
from bayesinr.pipeline.budget import affords_profiles, with_affordable_metadata
from bayesinr.pipeline.decode import decode
from bayesinr.pipeline.exact_payload import exact_payload
from bayesinr.pipeline.fallback import Original, metadata_losses, smaller_lossless
from bayesinr.pipeline.jobs import lossless_job_within, lossy_jobs
from bayesinr.pipeline.lossy import place_in
from bayesinr.pipeline.request import Encoded, Request
from bayesinr.pipeline.series import Part, Series, is_series
from bayesinr.pipeline.stored import encode_file
from bayesinr.pipeline.tiling import Packed
from bayesinr.progress import Progress, no_progress, within
from bayesinr.runtime.devices import Machine
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.threads import Threads
from bayesinr.settings import Effort, Keep, Target

_OVERRIDE_SHARE = 0.25
_OVERRUN, _SPARE_BITS = 1.2, 32  # A posterior whose KL is past its bits by both is told of,
_UNDERRUN = 1.15  # as is one that falls this far short of a budget of KL.

_NO_LIMIT = 2**40  # In bytes.
_POSITION_NOTE = (
    "it holds a GPS position, since a lossless file keeps all metadata; "
    "--strip-metadata leaves it out"
)

Outcome = Payload | TargetError
Source = Picture | Original | SourceFile


class _Draft(NamedTuple):
    """A picture whose file lacks only the payloads of the prior's codec."""

    original: Picture
    picture: Picture  # With the metadata and the colours that the file will have.
    target: Target
    jobs: list[Job]
    exact_parts: list[Container]  # All its parts, if there are no jobs.
    packed: Packed | None = None  # Under a bound: its samples, which have been checked.


def encode(
    source: Source,
    request: Request,
    machine: Machine,
    progress: Progress = no_progress,
) -> Encoded:
    return or_raise(encode_together([source], request, machine, progress)[0])


def encode_together(
    sources: Sequence[Source],
    request: Request,
    machine: Machine,
    progress: Progress = no_progress,
) -> list[Encoded | BayesinrError]:
    """A source that fails gets an error, and does not stop the others."""
    with explaining_shortage():
        encoder = _Encoder(request.after(request.reference), machine)
        count = len(sources)
        shares = [within(progress, n / count, (n + 1) / count) for n in range(count)]
        contents = [x.picture if isinstance(x, Original) else x for x in sources]
        drafts = [attempt(partial(encoder.start, *x)) for x in zip(contents, shares, strict=True)]
        alone = [
            x.jobs if isinstance(x, _Draft) and not is_series(x.jobs, request) else []
            for x in drafts
        ]
        made = iter(encoder.run([job for jobs in alone for job in jobs], request.effort, progress))
        results = [
            attempt(partial(encoder.finish, x, [next(made) for _ in jobs], share))
            if isinstance(x, _Draft)
            else x
            for x, jobs, share in zip(drafts, alone, shares, strict=True)
        ]
        results = [
            attempt(partial(encoder.no_larger_than_lossless, source, result))
            for source, result in zip(sources, results, strict=True)
        ]
        return [
            _with_notes(result, content, request) if isinstance(result, Encoded) else result
            for content, result in zip(contents, results, strict=True)
        ]


def _with_notes(encoded: Encoded, source: Picture | SourceFile, request: Request) -> Encoded:
    """Return the result with a note for each thing about it that the request would not suggest."""
    encoded = _noted(_noting_reference(encoded, request), request)
    is_lossless_by_default = request.target.is_default and encoded.target.max_error is not None
    if not is_lossless_by_default or request.keep != Keep.DEFAULT:
        return encoded
    if source.has_position if isinstance(source, SourceFile) else has_position(source):
        return encoded._replace(notes=(*encoded.notes, _POSITION_NOTE))
    return encoded


def _noting_reference(made: Encoded, request: Request) -> Encoded:
    if (request.reference or request.is_sequence) and made.target.max_error is not None:
        cause = "a measurement is lossless unless a target is given"
    elif not request.reference or request.is_sequence or made.reference:
        return made
    elif not request.after(request.reference).reference:
        cause = f"a key picture is due after {request.key_interval}"
    elif not (place := place_in(request.reference, -1, 0)) or not place.can_be_referred:
        cause = "it is not a lossy photo file"
    elif place.part.size != made.size:
        cause = "it is of another size"
    else:
        cause = "it does not make the file smaller"
    return made._replace(notes=(*made.notes, f"the reference is not used: {cause}"))


def _noted(made: Encoded, request: Request) -> Encoded:
    if request.target.map_options and made.target.max_error is not None:
        note = "--tune eye and --focus are not used: with no target, it is lossless"
        made = made._replace(notes=(*made.notes, note))
    if made.uses_prior or not request.is_named:
        return made
    cause = "a lossless copy was smaller, or fitted the budget"
    if request.is_exact:
        cause = "it is kept whole, or another method made it smaller"
    elif made.target.max_error is not None:
        cause = "only an exact prior serves a lossless or bounded file"
    return made._replace(
        notes=(*made.notes, f"the prior {request.prior.name} is not used: {cause}")
    )


class _Encoder:
    def __init__(self, request: Request, machine: Machine) -> None:
        self.request, self.machine = request, machine

    def run(self, jobs: list[Job], effort: Effort, progress: Progress) -> list[Outcome]:
        """Code the jobs with the prior's lossy encoder, and on the CPU if a GPU fails."""
        prior = self.request.prior

        def on(machine: Machine) -> list[Outcome]:
            for job in jobs:
                (job.log or []).clear()
            return lossy_encoder(prior).encode(jobs, effort, machine, progress)

        return self.machine.or_on_cpu(on) if jobs else []

    def start(self, source: Picture | SourceFile, progress: Progress) -> _Draft | Encoded:
        request, target = self.request, self.request.target_for(source.is_measurement)
        if isinstance(source, SourceFile):
            return encode_file(source, request, target, self.machine, progress)
        parts = [*source.parts()]
        require_memory(request.working_bytes(max(x.area for x in parts), source.is_measurement))
        for fault in filter(None, (misfit_of(target.focus, *x.pixels.shape[:2]) for x in parts)):
            raise TargetError(fault)
        budget = target.budget_bytes(sum(part.area for part in parts))
        keeps_all = target.max_error is not None and request.keep == Keep.DEFAULT
        picture = with_affordable_metadata(source, Keep.ALL if keeps_all else request.keep, budget)
        if target.max_error is not None:
            filled, packed = bounded_parts(
                picture, request.bound_of(target), request.sample_encoder, self.machine, progress
            )
            return _Draft(source, picture, target, [], filled, packed)
        if budget is not None and (fitting := self._lossless_within(picture, budget)):
            return _Draft(source, picture, target, [], fitting)
        picture = with_coding_curve(picture)
        jobs = self._lossy_jobs(picture, target, _OVERRIDE_SHARE)
        if budget is not None and not affords_profiles(
            picture, [x.container for x in jobs], budget
        ):
            jobs = self._lossy_jobs(picture := in_srgb(picture), target, _OVERRIDE_SHARE)
        return _Draft(source, picture, target, jobs, [])

    def no_larger_than_lossless(self, source: Source, lossy: Encoded | BayesinrError) -> Encoded:
        """Return the lossy file, or a lossless one that is smaller or meets a missed target."""
        request = self.request
        if isinstance(source, SourceFile) or request.is_method_only:
            return or_raise(lossy)
        original = source if isinstance(source, Original) else Original(source)
        target = request.target_for(original.picture.is_measurement)
        budget = target.budget_bytes(sum(part.area for part in original.picture.parts()))
        if target.max_error is not None:
            return or_raise(lossy)
        if isinstance(lossy, Encoded):
            limit = len(lossy.data) - 1
        elif isinstance(lossy, TargetError) and budget is not None:
            limit = budget
        else:
            raise lossy
        lossless = Request.of(None, Target(max_error=0), request.effort, Keep.ALL)
        encode_lossless = partial(encode, request=lossless, machine=self.machine)
        smaller = smaller_lossless(original, request.keep, limit, encode_lossless)
        if not smaller:
            return or_raise(lossy)
        last = Point(FILE_STAGE, math.nan, 0, math.nan, smaller.psnr)
        log = (last,) if request.is_logged else ()
        return smaller._replace(target=target, uses_prior=False, notes=(), log=log)

    def _lossy_jobs(self, picture: Picture, target: Target, share: float) -> list[Job]:
        is_pure, is_logged = self.request.may_be_exact, self.request.is_logged
        return lossy_jobs(
            picture,
            target,
            override_share=share,
            with_backgrounds=is_pure,
            is_logged=is_logged,
            encoder=self.request.sample_encoder,
        )

    def _lossless(self, picture: Picture, part: Picture, limit: int) -> Container | None:
        """One of a picture's parts, with a payload of at most `limit` bytes."""
        request = self.request
        if not request.may_be_exact:
            return None
        job = lossless_job_within(part, limit)
        if request.tiling_for(*part.pixels.shape[:2]):
            if not might_fit_in_tiles(job.picture, limit):
                return None
            if not (picture.bands or picture.pages):  # Exact tiles hold all parts, or none.
                given = job.picture, LOSSLESS, request.sample_encoder, self.machine, no_progress
                (container,), packed = bounded_parts(*given)
                return container if len(packed.tiles.data) <= limit else None
        payload = exact_payload(job, sample_encoder(is_fast=request.effort == Effort.FAST))
        return _filled(job, payload) if payload else None

    def _lossless_within(self, picture: Picture, budget: int) -> list[Container]:
        containers, room = [], budget
        for part in picture.parts():
            if not (container := self._lossless(picture, part, room)):
                return []
            containers.append(container)
            room -= len(container.payload)
        return containers if len(assembled(picture, _marked(containers))) <= budget else []

    def _smaller_of_lossy_and_lossless(
        self, picture: Picture, job: Job, lossy: Container
    ) -> Container:
        def size_of(container: Container) -> int:
            return len(file_of(container, self.request.prior.hash))

        if job.payload_budget is not None:
            return lossy
        lossless = self._lossless(picture, job.picture, size_of(lossy))
        return lossless if lossless and size_of(lossless) <= size_of(lossy) else lossy

    def _part(self, picture: Picture, job: Job, outcome: Outcome) -> Part:
        if isinstance(outcome, TargetError):  # A PSNR that is out of reach is met without loss.
            if job.payload_budget is None and (
                lossless := self._lossless(picture, job.picture, _NO_LIMIT)
            ):
                return Part(lossless, [])
            raise outcome
        container = self._smaller_of_lossy_and_lossless(picture, job, _filled(job, outcome))
        return Part(container, [] if container.exact else [outcome])

    def _parts(
        self, picture: Picture, jobs: list[Job], outcomes: list[Outcome], progress: Progress
    ) -> list[Part]:
        """Without `outcomes`, the jobs are run. A `TooSmall` has the whole file's least size."""
        if is_series(jobs, self.request):
            with Threads(self.machine.threads) as threads:
                series = Series(picture, jobs, self.request, self.run, threads)
                or_exact = partial(self._smaller_of_lossy_and_lossless, picture)
                try:
                    return series.parts(or_exact, progress)
                except TargetError as error:
                    return [self._part(picture, job, error) for job in jobs]
        outcomes = outcomes or self.run(jobs, self.request.effort, no_progress)
        if needs := [x.smallest for x in outcomes if isinstance(x, TooSmall)]:
            full = [replace(job.container, payload=bytes(max(needs))) for job in jobs]
            raise TooSmall(len(assembled(picture, full)))
        return [*map(partial(self._part, picture), jobs, outcomes)]

    def finish(self, draft: _Draft, outcomes: list[Outcome], progress: Progress) -> Encoded:
        picture, jobs = draft.picture, draft.jobs
        parts = attempt(partial(self._parts, picture, jobs, outcomes, progress))
        if isinstance(parts, TooSmall):  # The overrides give up their bytes.
            plain = self._lossy_jobs(picture, draft.target, 0)
            if [x.container for x in plain] != [x.container for x in jobs]:
                parts = attempt(partial(self._parts, picture, jobs := plain, [], no_progress))
        if isinstance(parts, TooSmall):
            budget = draft.target.budget_bytes(sum(job.picture.area for job in jobs))
            raise TargetError(
                f"{budget} bytes is below the smallest file for this image, "
                f"{parts.smallest} bytes; allow at least that"
            )
        containers = draft.exact_parts or [x.container for x in or_raise(parts)]
        made = self._measured(
            draft, containers, [x for own in or_raise(parts) for x in own.payloads]
        )
        last = Point(FILE_STAGE, math.nan, made.kl_bits, math.nan, made.psnr)
        steps = (point for job in jobs for point in job.log or ())
        return made._replace(log=(*steps, last) if self.request.is_logged else ())

    def _losses(self, draft: _Draft) -> tuple[list[Loss], list[Loss]]:
        """Those to tell of, and those that were asked for."""
        original, is_bounded = draft.original, draft.target.max_error is not None
        losses = [*draft.picture.losses]
        losses += [HIDDEN_COLOUR] * (not is_bounded and any(map(hides_picture, original.parts())))
        if self.request.keep == Keep.NONE:
            return losses, metadata_lost(original, draft.picture)
        keep = Keep.ALL if is_bounded else self.request.keep
        return losses + metadata_losses(original, draft.picture, keep), []

    def _measured(self, draft: _Draft, parts: list[Container], payloads: list[Payload]) -> Encoded:
        """Tiles and a lone lossy payload have been measured already. Any other file is decoded."""
        picture, bound, prior = draft.picture, draft.target.max_error, self.request.prior
        losses, asked = self._losses(draft)
        kl_bits, posterior_bits = (
            sum(x.kl_bits for x in payloads),
            sum(x.posterior_bits for x in payloads),
        )
        if kl_bits > _OVERRUN * posterior_bits + _SPARE_BITS:
            text = (
                f"its posterior's {kl_bits:,.0f} bits of KL overran the {posterior_bits:,} that "
                "code it, which cost quality; give the prior's config more steps"
            )
            losses.append(Loss(LossKind.SAMPLES, text))
        notes = []
        if draft.target.kl_bits and _UNDERRUN * kl_bits + _SPARE_BITS < posterior_bits:
            notes.append(
                f"its KL reached only {kl_bits:,.0f} of the {posterior_bits:,} bits that code it; "
                "a higher effort may use them better"
            )
        packed = draft.packed
        has_labels = bool(packed and packed.has_labels)
        may_have_moved = packed.errors.largest if packed and has_labels else bound
        is_lossless = not (payloads or may_have_moved or losses or asked) and picture.is_as_stored
        errors = packed.errors if packed else None
        uses_prior = bool(payloads) or bool(packed and packed.uses_prior and self.request.is_exact)
        marked = _marked(parts) if is_lossless else parts
        data = assembled(picture, marked, prior if uses_prior else None)
        is_deep = any(part.used for part in picture.parts())
        if not packed and (is_deep or len(payloads) != 1 or len(parts) > 1):
            reference, threads = self.request.reference, self.machine.threads
            found = reference.references if reference else None
            decoded = decode(data, prior, threads=threads, max_pixels=2**62, references=found)
            errors, pairs = (
                errors_of(picture, decoded),
                zip(picture.parts(), decoded.parts(), strict=True),
            )
            if any(alpha_error(*x) for x in pairs) or (not payloads and errors.largest):
                raise TargetError("the file fails its check against the source; please report this")
        return Encoded(
            data=data,
            target=draft.target,
            size=parts[0].size,
            pixels=sum(x.width * x.height for x in parts),
            psnr=errors.psnr if errors else payloads[0].psnr,
            errors=errors if is_deep or bound is not None else None,
            is_lossless=is_lossless,
            losses=tuple(losses),
            uses_prior=uses_prior,
            notes=tuple(notes),
            kl_bits=kl_bits,
            posterior_bits=posterior_bits,
            reference=parts[0].reference,
            has_labels=has_labels,
        )


def _filled(job: Job, outcome: Outcome) -> Container:
    return replace(job.container, payload=or_raise(outcome).data)


def _marked(parts: list[Container]) -> list[Container]:
    """As holding all that their source had."""
    exact = parts[0].exact
    assert exact
    return [parts[0].adding({Section.EXACT: exact._replace(is_lossless=True).pack()}), *parts[1:]]
