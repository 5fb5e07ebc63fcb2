"""The steps of `decompress`. Nothing here fits anything, or imports torch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs import CODECS, EXACT, codec_of
from bayesinr.codecs.loading import as_prior
from bayesinr.errors import FormatError, ImageError, explaining_memory
from bayesinr.format.container import (
    NEEDS_TIFF,
    Container,
    Section,
    made_whole,
    unpack,
    unpack_start,
)
from bayesinr.images.formats.found import Limits
from bayesinr.images.picture import Picture, joined
from bayesinr.images.reading import picture_in
from bayesinr.images.resizing import RESAMPLED, resized
from bayesinr.images.writing import format_for, format_of, image_file
from bayesinr.isolation import Runner, directly
from bayesinr.kernels.threads import Threads, available_cores
from bayesinr.losses import Loss, LossKind
from bayesinr.memory import require_memory
from bayesinr.pipeline.overrides import Overrides
from bayesinr.pipeline.sections import SectionReader
from bayesinr.pipeline.stored import joined_file, parts_of
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior, priors_named_by
from bayesinr.settings import MAX_PIXELS, Size, check_parts, size_for
from bayesinr.sources.layout import Layout

_NO_EXTREMES = Loss(LossKind.SAMPLES, "its rare extreme samples are kept only at its own size")
_HELD_BYTES = 12  # Of memory, for each pixel that is drawn, with the file that it is written to.
_SAME_FILE = ("JPEG", "TIFF")  # Formats with several extensions for the very same thing.


class Drawing(NamedTuple):
    """How to draw a file."""

    size: Size | None = None
    partial: bool = False
    texture: bool = False
    max_pixels: int = MAX_PIXELS


class Opened(NamedTuple):
    container: Container
    prior: Prior | PriorFile
    cut: Loss | None = None  # If it is only the start of a file.


class Restored(NamedTuple):
    data: bytes
    size: tuple[int, int]  # Height and width.
    losses: tuple[Loss, ...]


def open_file(
    data: bytes, named: Prior | PriorFile | None, beside: Path | None, drawing: Drawing
) -> Opened:
    """`named` and `beside` are where to look for the prior."""
    if drawing.partial:
        suspects = priors_named_by(data, beside, named)
        if not (whole := made_whole(data, [x.hash for x in suspects])):
            return _open_start(data.rstrip(b"\0"), as_prior(suspects[0]), drawing.max_pixels)
        data = whole
    prior = find_prior(data, beside, named)
    return Opened(unpack(data, drawing.max_pixels), prior)


def _open_start(data: bytes, prior: Prior, max_pixels: int) -> Opened:
    container, arrived = unpack_start(data, max_pixels)
    is_exact = bool(container.exact or container.source)
    if is_exact or not CODECS[prior.kind].draws_start:
        kind = "a lossless or bounded file" if is_exact else f"a {prior.kind} file"
        raise FormatError(f"it is cut or damaged, and only the whole of {kind} can be drawn")
    note = f"drawn from the {len(data):,} bytes that arrived{arrived}, which could not be checked"
    return Opened(container, prior, Loss(LossKind.SAMPLES, note))


def decode(
    data: bytes,
    named: Prior | PriorFile | None = None,
    *,
    beside: Path | None = None,
    threads: int | None = None,
    **drawing: Any,
) -> Picture:
    """The other keywords are those of `Drawing`."""
    return draw(open_file(data, named, beside, how := Drawing(**drawing)), how, threads)


def draw(
    opened: Opened, how: Drawing, threads: int | None = None, run: Runner = directly
) -> Picture:
    with explaining_memory():
        if opened.container.source:
            return _draw_source(opened.container, how, run)
        container, prior = opened.container, as_prior(opened.prior)
        parts = container.parts()
        sizes = _sizes([(part.width, part.height) for part in parts], how)
        work = max(map(_working_bytes, parts, sizes, repeat(prior.kind)))
        require_memory(work + _HELD_BYTES * sum(width * height for width, height in sizes))
        reader = SectionReader(how.max_pixels)
        blanks = [*map(reader.blank_picture, parts)]  # So that every limit is checked first.
        with Threads(threads or available_cores()) as pool:
            drawn = iter(
                [
                    _draw_part(*x, prior, pool, how.texture)
                    for x in zip(parts, blanks, sizes, strict=True)
                ]
            )
        picture = _regrouped(drawn, [len(x.bands) for x in (container, *container.pages)])
        return replace(picture, losses=(opened.cut, *picture.losses)) if opened.cut else picture


def _sizes(own: list[tuple[int, int]], how: Drawing) -> list[tuple[int, int]]:
    """Each part's (width, height), from its own."""
    sizes = [size_for(how.size, width, height, how.max_pixels) for width, height in own]
    check_parts(len(sizes), sum(width * height for width, height in sizes), how.max_pixels)
    return sizes


def _working_bytes(part: Container, size: tuple[int, int], prior_kind: str) -> int:
    """Of memory. A file that runs from coarse to fine is decoded only as far as `size` needs."""
    codec, scale = codec_of(part, prior_kind), 2 * max(size[0] / part.width, size[1] / part.height)
    share = min(scale, 1) ** 2 if codec.draws_start else 1
    return round(part.width * part.height * (codec.decoding_bytes * share + 6 * part.has_alpha))


def _regrouped(parts: Iterator[Picture], band_counts: list[int]) -> Picture:
    pages = []
    for count in band_counts:
        page, *bands = islice(parts, 1 + count)
        pages.append(
            replace(page, bands=tuple(bands)).losing(*(x for band in bands for x in band.losses))
        )
    return joined(pages)


def _draw_part(
    container: Container,
    blank: Picture,
    size: tuple[int, int],
    prior: Prior,
    threads: Threads,
    texture: bool,
) -> Picture:
    codec, overrides, alpha = codec_of(container, prior.kind), Overrides(container, blank), None
    if (content := container.sections.get(Section.ALPHA)) is not None:
        shape = *container.size, 1
        alpha = EXACT.arrays.unpack(content, shape, blank.pixels.dtype, "alpha")[..., 0]
    pixels = codec.decoder.decode(container, blank, prior, size[::-1], threads, texture)
    if pixels.shape[2] > blank.pixels.shape[2]:
        pixels, alpha = np.ascontiguousarray(pixels[..., :-1]), pixels[..., -1]
    own = container.width, container.height
    losses = [_NO_EXTREMES] * (len(overrides.places) and size != own)
    losses += [RESAMPLED] * (size != own and not codec.draws_any_grid)
    picture = replace(blank, pixels=overrides.apply(pixels), alpha=alpha)
    return resized(picture.losing(*losses), own, size)


def picture_of_source(layout: Layout, arrays: list[np.ndarray], max_pixels: int) -> Picture:
    return picture_in(joined_file(layout, arrays, compact=False), Limits(max_pixels))


def _draw_source(container: Container, how: Drawing, run: Runner) -> Picture:
    """What reading the source leaves out is lost in this picture, though the file has it."""
    source = container.source
    assert source
    if not source.is_drawable:
        raise ImageError(
            f"it holds a {source.suffix or 'source'} file that cannot be converted; "
            "restore it in its own format and size"
        )
    picture = run(picture_of_source, *parts_of(container, how.max_pixels), how.max_pixels)
    parts = [*picture.parts()]
    own = [(part.pixels.shape[1], part.pixels.shape[0]) for part in parts]
    if (sizes := _sizes(own, how)) == own:
        return picture
    require_memory(_HELD_BYTES * sum(width * height for width, height in sizes))
    counts = [len(page.bands) for page in (picture, *picture.pages)]
    return _regrouped(map(resized, parts, own, sizes), counts).losing(RESAMPLED)


def usual_suffix(container: Container, how: Drawing) -> str:
    """Of a file that holds all that it decodes to."""
    if source := container.source:
        if how.size is None or not source.is_drawable:
            return source.suffix
        needs_tiff = bool(source.pixels) or format_of(source.suffix) == "TIFF"
    else:
        needs_tiff = container.sections.get(Section.TAGS, b"")[:1] == bytes([NEEDS_TIFF])
    return ".tif" if needs_tiff or container.bands or container.pages else ".png"


def restore(
    opened: Opened,
    suffix: str | None,
    how: Drawing,
    threads: int | None = None,
    run: Runner = directly,
) -> Restored:
    """An image file: the source itself if it is held and `suffix` is its own, or else converted."""
    container, source = opened.container, opened.container.source
    suffix = usual_suffix(container, how) if suffix is None else suffix
    own = container.width, container.height
    if (
        source
        and _is_same_format(suffix, source.suffix)
        and size_for(how.size, *own, how.max_pixels) == own
    ):
        with explaining_memory():
            data = run(joined_file, *parts_of(container, how.max_pixels))
        return Restored(data, container.size, ())
    name = format_for(Path(f"x{suffix}"))  # An unknown extension is found out before the work.
    picture = draw(opened, how, threads, run)
    data, losses = image_file(picture, name)
    return Restored(
        data, (len(picture.pixels), picture.pixels.shape[1]), (*picture.losses, *losses)
    )


def _is_same_format(a: str, b: str) -> bool:
    return a.lower() == b.lower() or (format_of(a) == format_of(b) and format_of(a) in _SAME_FILE)
