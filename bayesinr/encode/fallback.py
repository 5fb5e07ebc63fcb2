"""The lossless file that takes a lossy file's place where it is smaller.

A JPEG of low quality, a palette PNG or a stack of equal pages can cost less as it is than under a
lossy target. The lossless file may hold no metadata that the lossy one would have left out, so a
source that has some is *scrubbed* of it first. Nothing is coded unless a quick estimate says that
it may win. A JPEG whose metadata is stripped under a bound is scrubbed in the same way, since its
pixels would take more bytes than its coefficients. A JPEG that was shrunk cannot give way to its
lossless file, which has the full size, but is held to that file's bytes.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.encode.coded import Coded, metadata_losses
from bayesinr.encode.container import file_size
from bayesinr.encode.lossless import code_lossless
from bayesinr.encode.options import make_request
from bayesinr.encode.plan import LosslessPlan, LossyPlan, make_plan
from bayesinr.encode.request import Request
from bayesinr.encode.source import Source, SourcePicture
from bayesinr.encode.whole import whole_may_fit
from bayesinr.errors import BayesinrError, TargetError, or_raise
from bayesinr.image.metadata import metadata_lost, with_kept_metadata
from bayesinr.image.picture import Picture
from bayesinr.io.failures import explained
from bayesinr.io.inputs import Array
from bayesinr.io.opening import open_array, open_source, source_bytes
from bayesinr.io.reading import file_bytes, picture_in
from bayesinr.io.registry import recompressor_of, scrubber_of
from bayesinr.io.source import Keeping, SourceFile
from bayesinr.losses import Loss, LossKind
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine
from bayesinr.settings import Keep

# A reader leaves these out of a picture, but they tell nothing more than the picture does.
_HARMLESS_LOSSES = (
    LossKind.INDICES,
    LossKind.COLOUR,
    LossKind.DEPTH,
    LossKind.FRAMES,
    LossKind.HIDDEN_COLOUR,
)
_SAMPLED_PARTS = 3  # The lossless size is estimated from at most this many of a picture's parts.
# Measured data is tried even if its estimate is this many times the limit, since the estimate
# cannot see what similar pages and unused low bits will save.
_MEASUREMENT_GAIN = 2
_STORED_AS_PIXELS = "stripped by storing its pixels, which is larger and does not restore a JPEG"


class _Candidate(NamedTuple):
    """A source for a lossless file, and what that lacks of the original."""

    source: Picture | SourceFile
    losses: tuple[Loss, ...] = ()  # These are the losses other than that of metadata.
    is_scrubbed: bool = False


def no_larger_than_lossless(
    lossy: Coded | BayesinrError, plan: LossyPlan, machine: Machine
) -> Coded:
    """Return the lossy result, or a lossless one that is smaller or fits a budget which it missed.

    If the lossy result is an error and no lossless one mends that, the error is raised.
    """
    if not plan.allows_lossless_file:
        return or_raise(lossy)
    if isinstance(lossy, Coded):
        limit = file_size(lossy.container) - 1
    elif isinstance(lossy, TargetError) and plan.budget is not None:
        limit = plan.budget
    else:
        raise lossy
    return _smallest_lossless(plan, limit, machine) or or_raise(lossy)


def plan_within_full_jpeg(lossy: Coded, plan: LossyPlan, machine: Machine) -> LossyPlan | None:
    """Return a plan with the budget of a shrunk JPEG's lossless file, if `lossy` is larger.

    A PSNR or a KL is a promise, and is kept whatever it costs.
    """
    source = plan.source
    target = plan.request.target
    if source.full_file is None or target.psnr is not None or target.kl_bits is not None:
        return None
    limits = plan.request.limits
    limit = file_size(lossy.container) - 1
    with suppress(BayesinrError), explained():
        if not recompressor_of(source_bytes(source.full_file)):
            return None
        data = file_bytes(source.full_file, limits)
        if not whole_may_fit(data, limit, limits.max_pixels, machine):
            return None
        whole = open_source(data, source.name, Keeping.ALL, limits)
        budget = file_size(_code_candidate(whole, plan, machine).container)
        if budget <= limit:
            target = replace(target, quality=None, bpp=None, bytes=budget)
            smaller_plan = make_plan(source, replace(plan.request, target=target))
            assert isinstance(smaller_plan, LossyPlan)
            return smaller_plan
    return None


def code_within_bound(plan: LosslessPlan, machine: Machine, progress: Progress) -> Coded:
    """Code a plan's source. A stripped picture keeps its coefficients, if it has any to keep."""
    source = plan.source
    data = _file_to_scrub(plan)
    recompressor = recompressor_of(data)
    if not recompressor:
        return code_lossless(plan, machine, progress)
    assert isinstance(source, SourcePicture)
    scrubber = scrubber_of(data)
    assert scrubber
    kept = with_kept_metadata(source.picture, Keep.NONE)
    candidate = None
    with suppress(BayesinrError), explained():
        candidate = _reopened(scrubber(data, kept), data, source, plan.request)
    if not candidate:
        coded = code_lossless(plan, machine, progress)
        note = f"{_STORED_AS_PIXELS}: {recompressor.why_unparsed(data)}"
        return replace(coded, notes=(note, *coded.notes))
    assert isinstance(candidate.source, SourceFile)
    file_plan = replace(plan, source=candidate.source, keeps_file=True)
    coded = code_lossless(file_plan, machine, no_progress)
    return _with_losses(coded, candidate, source.picture, kept, Keep.NONE)


def _file_to_scrub(plan: LosslessPlan) -> bytes:
    """Return a stripped picture's own file if its format has a recompressor, or else nothing."""
    source = plan.source
    if not isinstance(source, SourcePicture) or source.full_size or plan.metadata != Keep.NONE:
        return b""
    with suppress(BayesinrError), explained():
        if isinstance(source.origin, Path | bytes) and recompressor_of(source_bytes(source.origin)):
            return file_bytes(source.origin, plan.request.limits)
    return b""


def _with_losses(
    coded: Coded, candidate: _Candidate, original: Picture, kept: Picture, keep: Keep
) -> Coded:
    """Return a candidate's result, with all that it lacks of the original among its losses."""
    if not candidate.is_scrubbed:
        return coded
    losses = (*coded.losses, *candidate.losses, *metadata_losses(original, kept, keep))
    return replace(coded, losses=losses, is_lossless=False)


def _smallest_lossless(plan: LossyPlan, limit: int, machine: Machine) -> Coded | None:
    """Return the smallest lossless result with only the metadata to keep, if it fits `limit`."""
    original = plan.source.picture
    kept = with_kept_metadata(original, plan.request.keep)
    smallest = None
    for candidate in _candidates(plan, kept, limit, machine):
        coded = _code_candidate(candidate.source, plan, machine)
        size = file_size(coded.container)
        if size > limit:
            continue
        smallest = _with_losses(coded, candidate, original, kept, plan.request.keep)
        limit = size - 1
    return smallest


def _code_candidate(content: Picture | SourceFile, plan: LossyPlan, machine: Machine) -> Coded:
    """Code all of a candidate without loss, at the lossy plan's effort, with the shipped prior."""
    source: Source = SourcePicture(content) if isinstance(content, Picture) else content
    request = make_request(
        lossless=True,
        keep_metadata=True,
        effort=plan.request.effort,
        max_pixels=plan.request.max_pixels,
    )
    lossless_plan = make_plan(source, request)
    assert isinstance(lossless_plan, LosslessPlan)
    # It needs no more than the shipped prior, which every file names that needs none of the user's.
    return replace(code_lossless(lossless_plan, machine, no_progress), uses_prior=False)


def _candidates(
    plan: LossyPlan, kept: Picture, limit: int, machine: Machine
) -> Iterator[_Candidate]:
    """Yield the sources whose lossless files may fit. The most complete one comes first."""
    origin = plan.source.origin
    samples_may_fit = _samples_may_fit(kept, limit)
    if isinstance(origin, Array):
        if samples_may_fit:
            yield _Candidate(open_array(origin, Keeping.ALL, plan.request.limits))
        return
    holds_source = False
    if origin is not None:
        for candidate in _file_candidates(origin, plan, kept, limit, samples_may_fit, machine):
            holds_source |= not candidate.is_scrubbed
            yield candidate
    if samples_may_fit and (plan.request.keep == Keep.NONE or not holds_source):
        yield _Candidate(kept, is_scrubbed=bool(metadata_lost(plan.source.picture, kept)))


def _file_candidates(
    origin: Path | bytes,
    plan: LossyPlan,
    kept: Picture,
    limit: int,
    samples_may_fit: bool,
    machine: Machine,
) -> Iterator[_Candidate]:
    """Yield the original's file as it is, and scrubbed, where each is allowed and may fit."""
    picture = plan.source.picture
    limits = plan.request.limits
    keeps_all = plan.request.keep == Keep.ALL
    # A file that fails to be scrubbed is no candidate in either form, since it may hold what its
    # reader passed over. Nor is a file that has changed since it was read.
    with suppress(BayesinrError), explained():
        data = file_bytes(origin, limits)
        # A JPEG can hide much that its reader passes over, so only a scrubbed one is trusted.
        is_clean = not recompressor_of(data) and _holds_only(kept, picture)
        files = [data] if keeps_all or is_clean else []
        scrubber = None if keeps_all else scrubber_of(data)
        if scrubber:
            files.append(scrubber(data, kept))
        for file in dict.fromkeys(files):
            recompressor = recompressor_of(file)
            may_fit_if_split = samples_may_fit and not recompressor
            if not may_fit_if_split and not whole_may_fit(file, limit, limits.max_pixels, machine):
                continue
            candidate = _reopened(file, data, plan.source, plan.request)
            if candidate:
                yield candidate


def _reopened(
    file: bytes, original: bytes, source: SourcePicture, request: Request
) -> _Candidate | None:
    """Return the original or a scrubbed copy as a file to keep, if it may stand for the picture."""
    limits = request.limits
    recompressor = None if request.keep == Keep.ALL else recompressor_of(file)
    if recompressor:  # What lies unread among its tables and scans may be private.
        file = recompressor.rebuild(file, limits.max_pixels)
    reread = picture_in(file, limits, source.name)
    if not _look_alike(source.picture, reread):
        return None
    losses = tuple(loss for loss in source.picture.losses if loss not in reread.losses)
    opened = open_source(file, source.name, Keeping.ALL, limits)
    return _Candidate(opened, losses, is_scrubbed=file != original)


def _holds_only(kept: Picture, original: Picture) -> bool:
    """Return whether the original's file has no metadata and no unread part beyond `kept`."""
    is_all_read = all(loss.kind in _HARMLESS_LOSSES for loss in original.losses)
    return is_all_read and not metadata_lost(original, kept)


def _look_alike(first: Picture, second: Picture) -> bool:
    """Return whether two pictures have the same samples, alpha, mask and colour tags."""

    def content(part: Picture) -> tuple[object, ...]:
        """Return all that decides how a band or a page looks, in a form that can be compared."""
        arrays = part.values, part.alpha, part.mask
        planes = [None if array is None else array.tobytes() for array in arrays]
        tags = part.profile, part.srgb, part.gamma, part.primaries, part.code_points
        return part.pixels.shape, planes, part.no_data, tags

    first_parts = list(first.parts())
    second_parts = list(second.parts())
    if len(first_parts) != len(second_parts):
        return False
    pairs = zip(first_parts, second_parts, strict=True)
    return all(content(part) == content(other_part) for part, other_part in pairs)


def _samples_may_fit(picture: Picture, limit: int) -> bool:
    """Return whether exact samples may take `limit` bytes, judged by strips of a few parts."""
    parts = list(picture.parts())
    gain = _MEASUREMENT_GAIN if picture.used or picture.is_measurement else 1
    limit_per_sample = gain * limit / sum(part.pixels.size for part in parts)
    return any(
        sample_encoder().might_fit(part.pixels, round(limit_per_sample * part.pixels.size))
        for part in parts[:: -(-len(parts) // _SAMPLED_PARTS)]
    )
