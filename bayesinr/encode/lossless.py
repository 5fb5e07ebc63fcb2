"""The lossless route: coding samples exactly or within a bound, with the `exact` codec.

Whatever the source, its samples become *volumes* of (slices, rows, columns, channels), `tiles.py`
codes those, and the tiles go into a container. Only that container's header differs. For a source
file it has the *layout*, which is all of the file but its samples. For a picture it has the
sections of each *part*, which is one band of one page. A file that has no samples to split off,
such as a JPEG, is all layout, and `whole.py` codes that.

A part of a lossy picture comes here too, where its exact samples are smaller than its payload.
"""

import math
from dataclasses import replace

import numpy as np

from bayesinr.bitstream.bound import LOSSLESS, Bound
from bayesinr.bitstream.container import Colour, Container, Exact, Section
from bayesinr.bitstream.envelope import USUAL_VERSION, VERSION
from bayesinr.bitstream.fields import framed
from bayesinr.bitstream.form import pack_form
from bayesinr.bitstream.noise import NoiseRecord
from bayesinr.bitstream.rescaling import Rescaling, pack_rescalings
from bayesinr.codecs.encoder import SampleEncoder
from bayesinr.codecs.registry.encoders import sample_encoder
from bayesinr.codecs.registry.kinds import JPEG_KIND
from bayesinr.decode.volumes import pages_of, volumes_of
from bayesinr.encode.coded import Coded, lacks_only_samples, metadata_losses
from bayesinr.encode.container import assemble, file_size, marked_lossless
from bayesinr.encode.plan import LosslessPlan, LossyPlan
from bayesinr.encode.sections import header_of
from bayesinr.encode.self_check import TRUSTED_PIXELS, check_failed, joins_again
from bayesinr.encode.tiles import CodedTiles, code_volumes
from bayesinr.encode.whole import may_beat_samples, smallest_whole
from bayesinr.image import calibration
from bayesinr.image.form import Form
from bayesinr.image.metadata import with_kept_metadata
from bayesinr.image.metrics import NO_ERRORS, hides_picture
from bayesinr.image.picture import Picture
from bayesinr.io.layout import Layout, Samples
from bayesinr.io.raster.layout import RasterLayout
from bayesinr.io.source import SourceFile
from bayesinr.io.whole import Whole
from bayesinr.limits import MAX_SIDE
from bayesinr.progress import Progress, no_progress
from bayesinr.runtime.devices import Machine

_SMALL_FILE_BYTES = 2**16  # A smaller source file is always tried whole too.
_SAMPLED_STRIPS = 5
_STRIP_PIXELS = 512  # The width of a strip, which is about that of a tile.
_UNUSED_BOUND = (
    "the bound is not used: samples that are packed in this way are kept whole, as they are; "
    "save them as a plain TIFF for a smaller file"
)
_NOISE_UNMEASURED = (
    "it has no measurable noise, so every sample stays exact; --noise gives the sensor's own"
)
_SOME_NOISE_UNMEASURED = (
    "some channels have no measurable noise, and stay exact; --noise gives the sensor's own"
)
_NOISE_TOO_SMALL = "every sample stays exact: so few deviations of its noise leave no room to round"


def code_lossless(plan: LosslessPlan, machine: Machine, progress: Progress) -> Coded:
    """Code a source's samples within the plan's bound. They are checked as they are coded."""
    source = plan.source
    if not isinstance(source, SourceFile):
        return _code_picture(source.picture, plan, machine, progress)
    notes = source.notes if plan.bound.is_lossless else source.notes + source.bound_notes
    if source.stays_lossless:
        plan = replace(plan, bound=LOSSLESS)
    coded = _code_file(source, plan, machine, progress)
    return replace(coded, notes=notes + coded.notes)


def exact_part_within(
    limit: int, part: Picture, number: int, plan: LossyPlan, machine: Machine
) -> Container | None:
    """Return a lossy plan's part of this `number` with exact samples, if they fit `limit` bytes.

    A quick estimate spares most photos the work. The colours under zero alpha are not kept.
    """
    if not plan.allows_exact_parts:
        return None
    if part.alpha is not None and hides_picture(part):
        part = replace(part, pixels=part.pixels * (part.alpha[..., None] > 0))
    encoder = plan.request.sample_encoder
    if plan.parts[number].tiling:
        if not might_fit_in_tiles(part, limit):
            return None
        if len(plan.parts) == 1:  # A file's exact tiles hold the samples of all parts, or of none.
            container, coded = _code_pages(part, LOSSLESS, encoder, machine, no_progress)
            return container if len(coded.tiles.data) <= limit else None
    samples = _channels_of(part, has_colour=part.has_colour)
    if not encoder.might_fit(samples, limit):
        return None
    payload = encoder.encode(samples, rival=limit)
    if len(payload) > limit:
        return None
    version = encoder.format_version(payload)
    return replace(_part_header(part, 0), payload=payload, payload_version=version)


def might_fit_in_tiles(part: Picture, limit: int) -> bool:
    """Return a quick guess at whether a large part's exact tiles would fit `limit` bytes.

    It looks at a few strips as narrow as a tile, since a tile sees no repeat that lies further off.
    """
    height, width = part.pixels.shape[:2]
    samples = part.values if height >= width else part.values.swapaxes(0, 1)
    strips = np.array_split(samples, math.ceil(samples.shape[1] / _STRIP_PIXELS), axis=1)
    sampled = strips[:: math.ceil(len(strips) / _SAMPLED_STRIPS)]
    encoder = sample_encoder()
    fits = [encoder.might_fit(strip, limit * strip.size // samples.size) for strip in sampled]
    return 2 * sum(fits) >= len(fits)


def _code_file(
    source: SourceFile, plan: LosslessPlan, machine: Machine, progress: Progress
) -> Coded:
    """Code a source file as its layout and samples, or as plain bytes if that is smaller."""
    if not source.split.samples:
        return _code_whole(source, plan, machine)
    layout = source.split.layout
    header = _file_header(source, layout, 0)
    size = source.size[::-1]

    apart = None
    if joins_again(source, header):
        encoder = plan.request.sample_encoder
        volumes = _with_turns(source.split.samples, source.split.form)
        coded = code_volumes(volumes, plan.bound, encoder, machine, progress)
        if coded.errors.largest:
            header = _file_header(source, layout, _recorded_error(plan.bound, coded))
            header = header.adding(_noise_section(plan.bound, coded))
        apart = Coded(
            container=_with_tiles(header, coded),
            size=size,
            errors=coded.errors,
            uses_prior=coded.needs_prior and plan.request.has_exact_prior,
            is_lossless=not coded.errors.largest,
            has_labels=coded.has_labels,
            notes=_noise_notes(coded),
        )

    apart_bytes = file_size(apart.container) if apart else math.inf
    if source.data is not None and _is_worth_deflating(source.data, apart_bytes):
        whole = _file_header(source, Whole.of(source.data, TRUSTED_PIXELS), 0)
        if file_size(whole) <= apart_bytes:
            has_labels = apart is not None and apart.has_labels
            return Coded(
                container=whole,
                size=size,
                errors=NO_ERRORS,
                is_lossless=True,
                has_labels=has_labels,
                notes=apart.notes if apart and apart.is_lossless else (),
            )
    if not apart:
        raise check_failed()
    return apart


def _is_worth_deflating(file: bytes, apart_bytes: float) -> bool:
    """Return whether a whole file may be no larger in Deflate than it is when coded apart.

    Deflate takes a while, and wins only on a small file or on one that is hard to predict.
    """
    if len(file) < _SMALL_FILE_BYTES:
        return True
    return len(file) < 2 * apart_bytes and may_beat_samples(file, apart_bytes)


def _code_whole(source: SourceFile, plan: LosslessPlan, machine: Machine) -> Coded:
    """Code a source file that has no samples to split off, and so comes back byte for byte."""
    layout = source.split.layout
    notes: tuple[str, ...] = ()
    if isinstance(layout, Whole):  # Otherwise it is an array that has no samples at all.
        layout, notes = smallest_whole(layout.content, plan.request, machine)
    if source.is_measurement and not plan.bound.is_lossless:
        notes += (_UNUSED_BOUND,)
    container = _file_header(source, layout, 0)
    return Coded(
        container=container,
        size=source.size[::-1],
        errors=NO_ERRORS,
        uses_prior=container.holds_coefficients and plan.request.prior.kind == JPEG_KIND,
        is_lossless=True,
        notes=notes,
    )


def _code_picture(
    original: Picture, plan: LosslessPlan, machine: Machine, progress: Progress
) -> Coded:
    """Code a picture, with the metadata that the plan keeps."""
    picture = with_kept_metadata(original, plan.metadata)
    encoder = plan.request.sample_encoder
    container, coded = _code_pages(picture, plan.bound, encoder, machine, progress)
    losses = (*picture.losses, *metadata_losses(original, picture, plan.metadata))
    may_have_moved = _recorded_error(plan.bound, coded)
    is_lossless = not may_have_moved and lacks_only_samples(original, picture, losses)
    return Coded(
        container=marked_lossless(container) if is_lossless else container,
        size=container.size,
        picture=picture,
        errors=coded.errors,
        uses_prior=coded.needs_prior and plan.request.has_exact_prior,
        is_lossless=is_lossless,
        has_labels=coded.has_labels,
        losses=losses,
        notes=_noise_notes(coded),
    )


def _code_pages(
    picture: Picture, bound: Bound, encoder: SampleEncoder, machine: Machine, progress: Progress
) -> tuple[Container, CodedTiles]:
    """Return the container of all a picture's pages and bands, and the tiles that are in it."""
    header = assemble(picture, [_part_header(part, bound.error) for part in picture.parts()])
    coded = code_volumes(volumes_of_picture(picture, header), bound, encoder, machine, progress)
    max_error = _recorded_error(bound, coded)
    if max_error != bound.error:
        header = assemble(picture, [_part_header(part, max_error) for part in picture.parts()])
    return _with_tiles(header.adding(_noise_section(bound, coded)), coded), coded


def volumes_of_picture(picture: Picture, header: Container) -> list[Samples]:
    """Return a picture's samples as the volumes in which a file with this header holds them."""
    page_headers = pages_of(header)
    pages = [picture, *picture.pages]
    period = picture.form.period if picture.form else 1
    volumes = [
        _volume_of(pages[run.start : run.stop], page_headers[run.start][0], period)
        for _, run in volumes_of(page_headers)
    ]
    return _with_turns(volumes, picture.form)


def _with_turns(volumes: list[Samples], form: Form | None) -> list[Samples]:
    """Return the volumes, and tell the first which slices are channels, if `form` describes it."""
    if form is None or form.volume[0] != volumes[0].values.shape[0]:
        return volumes
    return [volumes[0]._replace(turns=form.turns), *volumes[1:]]


def _recorded_error(bound: Bound, coded: CodedTiles) -> float:
    """Return the largest error that the file states, in the samples' own unit.

    A bound in units of noise names no such number, so the file states the largest that occurred.
    """
    if bound.noise or (coded.has_labels and not coded.errors.largest):
        return coded.errors.largest
    return bound.error


def _noise_section(bound: Bound, coded: CodedTiles) -> dict[Section, bytes]:
    """Return the section that records a bound in units of noise, if that has moved any sample."""
    if not bound.noise or not coded.errors.largest:
        return {}
    if bound.noise.models:
        record = NoiseRecord(is_estimated=False, bounds=(bound.noise,))
    else:
        record = NoiseRecord(is_estimated=True, bounds=coded.noise_bounds)
    return {Section.NOISE: record.pack()}


def _noise_notes(coded: CodedTiles) -> tuple[str, ...]:
    """Return why a bound in units of noise has left samples exact, if that is a surprise."""
    if coded.has_unmeasured_noise:
        return (_SOME_NOISE_UNMEASURED,) if coded.errors.largest else (_NOISE_UNMEASURED,)
    has_noise = any(not bound.noise_of(0, 0).is_zero for bound in coded.noise_bounds)
    if has_noise and not coded.errors.largest and not coded.has_labels:
        return (_NOISE_TOO_SMALL,)
    return ()


def _file_header(source: SourceFile, layout: Layout, max_error: float) -> Container:
    """Return the container of a source file that has this layout, without its samples."""
    header = source.header._replace(packing=layout.packing, max_error=max_error)
    sections = {Section.SOURCE: header.pack()}
    if source.split.form:
        sections[Section.FORM] = pack_form(source.split.form)
    rescalings = [Rescaling(volume.gain, volume.zero) for volume in source.split.samples]
    packed_rescalings = pack_rescalings(rescalings)
    if packed_rescalings:
        sections[Section.RESCALING] = packed_rescalings
    fits_header = min(source.size) > 0 and max(source.size) <= MAX_SIDE
    width, height = source.size if fits_header else (1, 1)
    rasters = layout.rasters if isinstance(layout, RasterLayout) else []
    has_new_raster = any(raster.needs_version_4 for raster in rasters)
    return Container(
        width=width,
        height=height,
        colour=Colour.GREY if source.is_grey else Colour.RGB,
        sections=sections,
        payload=framed(layout.pack()),
        payload_version=VERSION if has_new_raster else USUAL_VERSION,
    )


def _part_header(part: Picture, max_error: float) -> Container:
    """Return the container of a part whose samples and alpha are exact, without those."""
    exact = Exact(max_error, with_alpha=part.alpha is not None)
    return header_of(part, is_exact=True).adding({Section.EXACT: exact.pack()})


def _with_tiles(header: Container, coded: CodedTiles) -> Container:
    """Return a container with its samples. One part in one tile needs no index or tile checksum."""
    tiles = coded.tiles
    header = replace(header, payload_version=max(header.payload_version, coded.format_version))
    is_one_tile = len(tiles.lengths) == len(tiles.shapes) == 1
    if is_one_tile and not header.bands and not header.pages:
        return replace(header, payload=header.payload + bytes(tiles.data))
    return replace(header, tiles=tiles)


def _volume_of(pages: list[Picture], header: Container, period: int) -> Samples:
    """Return the samples of some like pages as one volume. `header` is that of the first page."""
    values = np.stack([_channels_of(page, has_colour=header.has_colour) for page in pages])
    first = pages[0]
    no_data: list[float] = [] if first.no_data is None else [first.no_data]
    if first.scale:
        no_data = calibration.no_data_keys(calibration.as_entries(first.calibration), values.dtype)
    no_data_by_channel = tuple(np.resize(no_data, values.shape[3]).tolist()) if no_data else ()
    alpha_channel = 3 if header.has_colour else 1
    exact_channels = (alpha_channel,) if header.has_alpha else ()
    return Samples(values, exact_channels, no_data_by_channel, period)


def _channels_of(page: Picture, *, has_colour: bool) -> np.ndarray:
    """Return a page's (rows, columns, channels): its colours, any alpha, and any further bands."""
    planes = [page.values if has_colour else page.values[..., :1]]
    if page.alpha is not None:
        planes.append(page.alpha)
    planes += [band.values for band in page.bands]
    return np.dstack(planes) if len(planes) > 1 else planes[0]
