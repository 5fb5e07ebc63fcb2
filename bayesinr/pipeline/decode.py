"""The steps of `decompress`. Nothing here fits anything, or imports torch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesinr.bitstream.container import NEEDS_TIFF, Container, Section
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import lossy_decoder, sample_decoder
from bayesinr.errors import explaining_shortage
from bayesinr.image.cropping import alone, check_page, cropped, ranges_of
from bayesinr.image.metadata import shareable
from bayesinr.image.picture import Picture, joined
from bayesinr.image.resizing import RESAMPLED, resized
from bayesinr.io.arrays import array_of
from bayesinr.io.formats.npy import header as npy
from bayesinr.io.writing import format_for, format_of, image_file
from bayesinr.limits import check_parts
from bayesinr.losses import Loss, LossKind
from bayesinr.pipeline import lossy
from bayesinr.pipeline.opened import Drawing, Opened, open_file
from bayesinr.pipeline.overrides import Overrides
from bayesinr.pipeline.restoring import (
    joined_file,
    source_picture,
    stored_array,
    stored_form,
    volumes_of,
)
from bayesinr.pipeline.sections import SectionReader, with_samples
from bayesinr.pipeline.volumes import runs_of, samples_of_parts
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.progress import within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.threads import Threads, available_cores
from bayesinr.settings import size_for

_NO_EXTREMES = Loss(LossKind.SAMPLES, "its rare extreme samples are kept only at its own size")
_HELD_BYTES = 12  # Of memory, for each pixel that is drawn, with the file that it is written to.
_SAME_FILE = ("JPEG", "TIFF")  # Formats with several extensions for the very same thing.

Size = tuple[int, int]  # (width, height)


class Restored(NamedTuple):
    data: Blob
    size: tuple[int, int]  # Height and width.
    losses: tuple[Loss, ...]
    picture: Picture | None = None  # What `data` was written from, unless it is the source file.


def decode(
    data: Blob,
    named: Prior | PriorFile | None = None,
    *,
    beside: Path | None = None,
    threads: int | None = None,
    **drawing: Any,
) -> Picture:
    """The other keywords are those of `Drawing`."""
    return draw(open_file(data, named, beside, Drawing(**drawing)), threads)


def draw(
    opened: Opened, threads: int | None = None, run: Runner = directly, how: Drawing | None = None
) -> Picture:
    """Return the picture as the file was opened to be drawn, or else as `how` says.

    A lossless or bounded file holds all of its source's metadata. A region, a page or a thumbnail
    of it is made to be passed on, so that gets only the metadata that a lossy file would keep.
    """
    how = how or opened.how
    picture = draw_with_all_metadata(opened, threads, run, how)
    return shareable(picture) if how.is_derived and holds_all_metadata(opened) else picture


def holds_all_metadata(opened: Opened) -> bool:
    """Return whether the file is of a kind that keeps private metadata without being asked to."""
    container = opened.container
    return bool(container.source) or all(part.exact for part in container.parts())


def draw_with_all_metadata(
    opened: Opened, threads: int | None = None, run: Runner = directly, how: Drawing | None = None
) -> Picture:
    """Return the picture with all that the file holds. A region is cut before it is resized."""
    how = how or opened.how
    threads = threads or available_cores()
    with explaining_shortage():
        if opened.container.source:
            picture = _resized(source_picture(opened, how, threads, run), how)
        elif how.region or opened.container.tiles:
            picture = _resized(_draw_pages(opened, how._replace(size=None), threads), how)
        else:
            picture = _draw_pages(opened, how, threads)
        return replace(picture, losses=(*opened.losses, *picture.losses))


def _draw_pages(opened: Opened, how: Drawing, threads: int) -> Picture:
    container, prior, every = opened.container, as_prior(opened.prior), opened.pages
    numbers = range(len(every)) if how.page is None else [check_page(how.page, len(every))]
    parts = [part for number in numbers for part in every[number]]
    own = [(part.width, part.height) for part in parts]
    boxes = [ranges_of(how.region, *size) for size in own]
    sizes = _sizes([(len(x), len(y)) for y, x in boxes] if container.tiles else own, how)
    work = 0 if container.tiles else max(map(_working_bytes, parts, sizes, repeat(prior)))
    require_memory(work + _HELD_BYTES * sum(width * height for width, height in sizes))
    reader = SectionReader(how.max_pixels)
    blanks = [*map(reader.blank_picture, parts)]  # So that every limit is checked first.
    if container.tiles:
        drawn = [*map(with_samples, parts, blanks, _tiled_samples(opened, how, threads))]
    else:
        with Threads(threads) as pool:
            places = [
                lossy.Place(opened, n, band) for n in numbers for band in range(len(every[n]))
            ]
            shares = (within(how.progress, n / len(parts), (n + 1) / len(parts)) for n in count())
            given = zip(places, blanks, sizes, shares, strict=False)
            drawn = [
                _draw_part(place, blank, size, how._replace(progress=share), pool)
                for place, blank, size, share in given
            ]
    picture = _regrouped(iter(drawn), [len(every[number]) - 1 for number in numbers])
    if len(numbers) < len(every):
        picture = alone(replace(picture, form=container.form))
    return cropped(picture, [every[n][0].size[::-1] for n in numbers], how.region)


def _tiled_samples(opened: Opened, how: Drawing, threads: int) -> Iterator[np.ndarray]:
    """Of each part of the pages that are asked for, in the region."""
    pages = opened.pages
    for volume, (shape, first) in enumerate(runs_of(pages)):
        length, height, width, channels = shape.size
        if slices := [n for n in range(length) if how.page in (None, first + n + 1)]:
            indices = np.array(slices), *ranges_of(how.region, width, height), range(channels)
            for samples in opened.reader.read(volume, indices, threads, how.progress):
                yield from samples_of_parts(pages[first], samples)


def _sizes(own: list[Size], how: Drawing) -> list[Size]:
    """Each part's, from its own."""
    sizes = [size_for(how.size, width, height, how.max_pixels) for width, height in own]
    check_parts(len(sizes), sum(width * height for width, height in sizes), how.max_pixels)
    return sizes


def _working_bytes(part: Container, size: Size, prior: Prior) -> int:
    """Return the memory that it takes to decode a part at this (width, height)."""
    if part.exact:
        bytes_per_pixel: float = sample_decoder().bytes_per_pixel
    else:
        scale = max(size[0] / part.width, size[1] / part.height)
        bytes_per_pixel = lossy_decoder(prior).working_bytes_per_pixel(scale)
    area, tiles = part.width * part.height, part.lossy_tiles
    at_once = min(tiles.tiling.rows * tiles.tiling.columns, area) if tiles else area
    return round(at_once * bytes_per_pixel + 6 * area * part.has_alpha)


def _regrouped(parts: Iterator[Picture], band_counts: list[int]) -> Picture:
    pages = []
    for further in band_counts:
        page, *bands = islice(parts, 1 + further)
        pages.append(
            replace(page, bands=tuple(bands)).losing(*(x for band in bands for x in band.losses))
        )
    return joined(pages)


def _draw_part(
    place: lossy.Place, blank: Picture, size: Size, how: Drawing, threads: Threads
) -> Picture:
    container = place.part
    overrides = Overrides(container, blank)
    pixels = lossy.drawn(place, blank, size[::-1], threads, how)
    picture = (
        with_samples(container, blank, pixels) if container.exact else replace(blank, pixels=pixels)
    )
    if (content := container.sections.get(Section.ALPHA)) is not None:
        shape, dtype = (*container.size, 1), blank.pixels.dtype
        alpha = sample_decoder().decode(content, shape, dtype, "alpha")
        picture = replace(picture, alpha=alpha[..., 0])
    own = container.width, container.height
    losses = [_NO_EXTREMES] * (len(overrides.places) and size != own)
    if container.exact:
        is_resampled = size != own
    else:
        decoder = lossy_decoder(as_prior(place.file.prior))
        is_resampled = decoder.resamples(container.size, size[::-1])
    if is_resampled:
        losses.append(RESAMPLED)
    picture = replace(picture, pixels=overrides.apply(picture.pixels))
    return resized(picture.losing(*losses), own, size)


def _resized(picture: Picture, how: Drawing) -> Picture:
    parts = [*picture.parts()]
    own = [(part.pixels.shape[1], part.pixels.shape[0]) for part in parts]
    if (sizes := _sizes(own, how)) == own:
        return picture
    require_memory(_HELD_BYTES * sum(width * height for width, height in sizes))
    counts = [len(page.bands) for page in (picture, *picture.pages)]
    return _regrouped(map(resized, parts, own, sizes), counts).losing(RESAMPLED)


def draw_array(
    opened: Opened, threads: int | None = None
) -> tuple[np.ndarray | list[np.ndarray], list[Loss]]:
    how, form = opened.how, stored_form(opened)
    if form and form.is_shown and how.size is None:
        with explaining_shortage():
            volume, form = stored_array(opened, form, how, threads or available_cores())
            return form.array_of(volume), opened.losses
    picture = draw_with_all_metadata(opened, threads)
    return array_of(picture), [*picture.losses]


def usual_suffix(container: Container, how: Drawing) -> str:
    """Of a file that holds all that it decodes to."""
    form = container.form
    if source := container.source:
        if not how.is_derived or not source.is_drawable:
            return source.suffix
        needs_tiff = bool(source.pixels) or format_of(source.suffix) == "TIFF"
    else:
        needs_tiff = container.sections.get(Section.TAGS, b"")[:1] == bytes([NEEDS_TIFF])
    if form and not form.is_tiff:
        return npy.SUFFIX
    has_more = container.bands or container.pages or Section.SCALE in container.sections
    return ".tif" if needs_tiff or has_more else ".png"


def restore(
    opened: Opened, suffix: str | None, threads: int | None = None, run: Runner = directly
) -> Restored:
    """An image file: the source itself if it is held and `suffix` is its own, or else converted."""
    container, source, how = opened.container, opened.container.source, opened.how
    suffix = usual_suffix(container, how) if suffix is None else suffix
    own, threads = (container.width, container.height), threads or available_cores()
    if source and not how.is_derived and _is_same_format(suffix, source.suffix):
        with explaining_shortage():
            data = joined_file(opened, volumes_of(opened, threads), run)
        size = form.volume[1:3] if (form := container.form) and own == (1, 1) else container.size
        return Restored(data, size, tuple(opened.losses))
    name = format_for(Path(f"x{suffix}"))  # An unknown extension is found out before the work.
    picture = draw(opened, threads, run, how._replace(as_stored=name == "TIFF"))
    data, losses = image_file(picture, name)
    size = (len(picture.pixels), picture.pixels.shape[1])
    return Restored(data, size, (*picture.losses, *losses), picture)


def _is_same_format(a: str, b: str) -> bool:
    return a.lower() == b.lower() or (format_of(a) == format_of(b) and format_of(a) in _SAME_FILE)
