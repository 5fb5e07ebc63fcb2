"""Deciding how an image is to be coded, after it has been read and before any of it is coded.

A plan is a plain value, which can be printed and compared. It holds every choice that follows from
the request and from the source's kind and size. Where only trying can tell which of two ways gives
fewer bytes, the plan says which ways are allowed.

- The *source* is the image as it was read: a picture, or a file that is to be given back whole.
- The *request* has the user's options. Its *prior* is the trained model, which decides the codec.
- The *target* is the quality, size, PSNR or error bound to meet. Its *focus* lists the regions that
  should get more of the bits.
- A *measurement* is an image whose numbers matter, and not only its looks, such as a 16-bit scan.
  It is lossless unless the user gives a target.
- A picture has one or more *pages*. A page's grey or colours are its *band* 0, and each further
  channel, as of a multispectral image, is another band. A *part* is one band of one page.
- In *inter prediction*, a part is predicted from an earlier part, or from the *reference*, an
  earlier compressed file. A *key picture* is predicted from neither.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum

from bayesinr.bitstream.bound import Bound
from bayesinr.bitstream.lossy_tiles import Tiling
from bayesinr.codecs.registry.encoders import inter_encoder, lossy_encoder
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.inter import can_predict_others
from bayesinr.decode.part import part_at
from bayesinr.encode.budget import affords_metadata
from bayesinr.encode.request import Request
from bayesinr.encode.source import Source, SourcePicture
from bayesinr.errors import TargetError
from bayesinr.image.focus import misfit_of, resized_regions
from bayesinr.image.picture import Picture
from bayesinr.io.source import SourceFile
from bayesinr.runtime.memory import require_memory
from bayesinr.sensor import NoiseBound
from bayesinr.settings import Keep, Target


class Schedule(StrEnum):
    """The order in which a lossy picture's parts and tiles are coded."""

    TOGETHER = "together"  # All at once, perhaps with those of other pictures. None needs another.
    IN_TURN = "in turn"  # One after another, and each to its own target.
    ONE_STEP = "one step"  # One after another, at the one quantiser step that meets the target.


@dataclass(frozen=True, kw_only=True)
class PartPlan:
    """How one part of a lossy picture is cut, and what it may be predicted from."""

    page: int  # Pages count from 0.
    band: int  # Bands count from 0 on each page.
    tiling: Tiling | None = None  # How a large part is cut into tiles. A small one is coded whole.
    # The index in `LossyPlan.parts` of the band before on this page, if that may predict this part.
    band_before: int | None = None
    # The index in `LossyPlan.parts` of this band on the page before, if that may predict this part.
    page_before: int | None = None
    uses_reference: bool = False  # Whether the reference's last page may predict it.


@dataclass(frozen=True, kw_only=True)
class LosslessPlan:
    """The plan to code a source's samples exactly, or within a bound."""

    source: Source = field(repr=False, compare=False)
    request: Request = field(repr=False, compare=False)
    target: Target
    metadata: Keep
    bound: Bound
    keeps_file: bool  # Whether decoding gives back the source file, and not only its picture.


@dataclass(frozen=True, kw_only=True)
class LossyPlan:
    """The plan to code a picture with the prior's lossy codec."""

    source: SourcePicture = field(repr=False, compare=False)
    request: Request = field(repr=False, compare=False)
    # The request's reference, unless this picture is due to be a key picture.
    reference: CompressedFile | None = field(repr=False, compare=False)
    target: Target
    metadata: Keep
    budget: int | None  # The most bytes that the file may have.
    schedule: Schedule
    parts: tuple[PartPlan, ...]
    # Whether exact samples may replace a part's payload where they are smaller, and pure white or
    # black backgrounds may be set exactly.
    allows_exact_parts: bool
    allows_lossless_file: bool  # Whether a lossless file may replace all of it, if that is smaller.


Plan = LosslessPlan | LossyPlan


def make_plan(source: Source, request: Request) -> Plan:
    """Return the plan for a source, or raise an error if it cannot be coded as requested."""
    if isinstance(source, SourceFile):
        target = request.target_for(is_measurement=source.is_measurement)
        return _plan_lossless(source, request.for_file(is_lossy=False), target)
    picture = source.picture
    target = request.target_for(is_measurement=picture.is_measurement)
    request = request.for_file(is_lossy=not target.has_bound)
    if source.full_size:
        target = _with_shrunk_focus(target, source.full_size, picture.size)
    _check_picture(picture, request, target)
    if not target.has_bound:
        if picture.shows_booleans:  # Lossy samples are shades of grey, and come back as those.
            source = source._replace(picture=replace(picture, form=None))
        return _plan_lossy(source, request, target)
    plan = _plan_lossless(source, request, target)
    # A shrunk picture is no copy of its source, so it keeps only the metadata of a lossy file.
    return replace(plan, metadata=request.keep) if source.full_size else plan


def _with_shrunk_focus(target: Target, full_size: tuple[int, int], size: tuple[int, int]) -> Target:
    """Return the target with its focus moved from a picture's full (width, height) to its new."""
    fault = misfit_of(target.focus, *reversed(full_size))
    if fault:
        raise TargetError(fault)
    return replace(target, focus=resized_regions(target.focus, full_size, size))


def _plan_lossless(source: Source, request: Request, target: Target) -> LosslessPlan:
    """Return the plan for a target that bounds the error. It keeps all metadata, or else none."""
    error = float(target.max_error or 0)
    is_whole_number = error % 1 == 0 and error < 2**53
    noise = None
    if target.max_noise:
        noise = NoiseBound(float(target.max_noise), ((target.noise,),) if target.noise else ())
    return LosslessPlan(
        source=source,
        request=request,
        target=target,
        metadata=Keep.NONE if request.keep == Keep.NONE else Keep.ALL,
        # On a fixed grid of values, coding a decoded array again moves no sample.
        bound=Bound(
            int(error) if is_whole_number else error,
            uses_fixed_grid=request.uses_fixed_grid,
            noise=noise,
        ),
        keeps_file=isinstance(source, SourceFile),
    )


def _check_picture(picture: Picture, request: Request, target: Target) -> None:
    """Raise an error if coding the picture would not fit in memory, or a focus does not fit it."""
    parts = list(picture.parts())
    memory = request.memory_for(is_measurement=picture.is_measurement)
    require_memory(memory.bytes_for(max(part.area for part in parts)))
    for part in parts:
        fault = misfit_of(target.focus, *part.pixels.shape[:2])
        if fault:
            raise TargetError(fault)


def _plan_lossy(source: SourcePicture, request: Request, target: Target) -> LossyPlan:
    """Return the plan for a lossy target."""
    picture = source.picture
    budget = target.budget_bytes(sum(part.area for part in picture.parts()))
    metadata = request.keep
    if metadata == Keep.DEFAULT and budget is not None and not affords_metadata(picture, budget):
        metadata = Keep.NONE

    # A reference's chain is itself and all the files that decoding it needs. No reference outlasts
    # this unless `predicts` holds: an interval of 1 drops it here, and a request refuses one if its
    # prior has no inter prediction.
    reference = request.reference
    if reference and len(reference.chain()) >= request.key_interval:
        reference = None
    predicts = request.has_inter_prediction and request.key_interval > 1
    parts = _plan_parts(picture, request, reference, predicts=predicts)

    has_tiles = any(part.tiling for part in parts)
    has_chain = predicts and (len(parts) > 1 or reference is not None)
    if not has_tiles and not has_chain:
        schedule = Schedule.TOGETHER
    elif budget is not None or (target.psnr and has_tiles):
        # A budget is for the whole file, so all must share it. A PSNR can be met by each part for
        # itself, but not sensibly by each tile: busy tiles would get far finer steps than plain
        # ones, which wastes bytes and shows where they meet.
        schedule = Schedule.ONE_STEP
    else:
        schedule = Schedule.IN_TURN

    allows_lossless = not request.is_codec_only
    return LossyPlan(
        source=source,
        request=request,
        reference=reference,
        target=target,
        metadata=metadata,
        budget=budget,
        schedule=schedule,
        parts=parts,
        allows_exact_parts=allows_lossless and lossy_encoder(request.prior).yields_to_exact(),
        allows_lossless_file=allows_lossless,
    )


def _plan_parts(
    picture: Picture, request: Request, reference: CompressedFile | None, *, predicts: bool
) -> tuple[PartPlan, ...]:
    """Return the plan of each of `picture.parts()`. Only a part of its own size can predict one."""
    encoder = inter_encoder(request.prior)
    # The number of each part that is planned so far, by its page, its band and its size.
    numbers: dict[tuple[int, int, tuple[int, int]], int] = {}
    plans: list[PartPlan] = []
    for page, page_picture in enumerate((picture, *picture.pages)):
        is_key_page = page % request.key_interval == 0
        for band, part in enumerate((page_picture, *page_picture.bands)):
            height, width = part.pixels.shape[:2]
            size = height, width
            tiling = encoder.tiling_for(height, width) if encoder else None
            plan = PartPlan(
                page=page,
                band=band,
                tiling=tiling,
                band_before=numbers.get((page, band - 1, size)),
                page_before=None if is_key_page else numbers.get((page - 1, band, size)),
                uses_reference=page == 0 and _reference_fits(reference, band, size, tiling),
            )
            if predicts:
                numbers[page, band, size] = len(plans)
            plans.append(plan)
    return tuple(plans)


def _reference_fits(
    reference: CompressedFile | None, band: int, size: tuple[int, int], tiling: Tiling | None
) -> bool:
    """Return whether the reference's last page has this band, lossy and of this size and tiling."""
    part = part_at(reference, -1, band) if reference else None
    if not part or not can_predict_others(part):
        return False
    tiles = part.container.lossy_tiles
    return part.container.size == size and (tiles.tiling if tiles else None) == tiling
