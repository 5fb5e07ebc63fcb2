"""Decoding a compressed file to a `Picture` or an array. This is where decoding starts.

A *part* is one band of one page. Its *blank* is a `Picture` with all but its samples. A size is
(width, height) here, as the user gives it.

A lossless file may hold its *source*: the whole image file that it was made from. Otherwise a part
is *exact*, with samples that are lossless or within a bound, or it has a lossy payload. *Overrides*
are samples that are set exactly after a lossy payload is decoded. Among them are *extremes*, the
rare 16-bit samples outside the range that the picture mostly uses. A *loss* is a note to the user
of something that the result lacks.
"""

from collections.abc import Iterable
from dataclasses import replace
from itertools import islice

import numpy as np

from bayesinr.bitstream.container import Container, Section
from bayesinr.codecs.loading import as_prior
from bayesinr.codecs.registry.decoders import lossy_decoder, sample_decoder
from bayesinr.decode.file import CompressedFile, open_file
from bayesinr.decode.lossless import samples_in_payload, samples_in_tiles, with_exact_samples
from bayesinr.decode.lossy import decode_lossy
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.overrides import Overrides
from bayesinr.decode.part import FilePart
from bayesinr.decode.sections import SectionReader
from bayesinr.decode.source import source_array, source_form, source_picture
from bayesinr.errors import explaining_shortage
from bayesinr.image.cropping import alone, check_page, cropped, ranges_of
from bayesinr.image.metadata import shareable
from bayesinr.image.picture import Picture, joined
from bayesinr.image.resizing import RESAMPLED, resized
from bayesinr.io.arrays import array_of
from bayesinr.limits import check_parts
from bayesinr.losses import Loss, LossKind
from bayesinr.priors.prior import Prior
from bayesinr.progress import within
from bayesinr.runtime.blobs import Blob
from bayesinr.runtime.isolation import Runner, directly
from bayesinr.runtime.memory import require_memory
from bayesinr.runtime.threads import Threads, available_cores
from bayesinr.settings import size_for

_NO_EXTREMES = Loss(LossKind.SAMPLES, "its rare extreme samples are kept only at its own size")
_RESULT_BYTES = 12  # The memory for each pixel of a result, with the file that it is written to.
_ALPHA_BYTES = 6  # The memory for each pixel of alpha while it is decoded.

Size = tuple[int, int]


def decode(data: Blob, prior: Prior | None = None) -> Picture:
    """Return all of the picture in a compressed file's bytes."""
    return decode_picture(open_file(data, prior, None, DecodeOptions()))


def decode_picture(
    file: CompressedFile,
    threads: int | None = None,
    run: Runner = directly,
    options: DecodeOptions | None = None,
) -> Picture:
    """Return the file's picture, by the options that it was opened with unless others are given.

    A lossless or bounded file holds all of its source's metadata. A region, a page or a thumbnail
    of it is made to be passed on, so that gets only the metadata that a lossy file would keep.
    `run` calls any image library, which may crash. With no count of `threads`, all cores are used.
    """
    options = options or file.options
    picture = decode_with_all_metadata(file, threads, run, options)
    return shareable(picture) if options.is_derived and file.holds_all_metadata else picture


def decode_array(file: CompressedFile) -> tuple[np.ndarray | list[np.ndarray], list[Loss]]:
    """Return the file's samples in their source's shape and type, and what they have lost."""
    form = source_form(file)
    if form and form.is_shown and file.options.size is None:
        with explaining_shortage():
            return source_array(file, form, available_cores()), file.losses
    picture = decode_with_all_metadata(file)
    return array_of(picture), list(picture.losses)


def decode_with_all_metadata(
    file: CompressedFile,
    threads: int | None = None,
    run: Runner = directly,
    options: DecodeOptions | None = None,
) -> Picture:
    """Return the picture as `decode_picture` does, but with all the file's metadata."""
    options = options or file.options
    threads = threads or available_cores()
    with explaining_shortage():
        if file.container.source:
            picture = _resize(source_picture(file, options, threads, run), options)
        elif options.region or file.container.tiles:  # A region is cut out before it is resized.
            picture = _resize(_decode_pages(file, options._replace(size=None), threads), options)
        else:
            picture = _decode_pages(file, options, threads)
        return replace(picture, losses=(*file.losses, *picture.losses))


def _decode_pages(file: CompressedFile, options: DecodeOptions, threads: int) -> Picture:
    """Return the pages and the region that are asked for, of a file that holds no source."""
    page_numbers: Iterable[int] = range(len(file.pages))
    if options.page is not None:
        page_numbers = [check_page(options.page, len(file.pages))]
    pages = [file.pages[page] for page in page_numbers]
    parts = [
        FilePart(file, page, band) for page in page_numbers for band in range(len(file.pages[page]))
    ]
    if file.container.tiles:
        pictures = _decode_exact_tiles(file, [part.container for part in parts], options, threads)
    else:
        pictures = _decode_payloads(parts, options, threads)
    picture = _join_parts(pictures, [len(page) for page in pages])
    if len(pages) < len(file.pages):
        picture = alone(replace(picture, form=file.container.form))
    return cropped(picture, [(page[0].width, page[0].height) for page in pages], options.region)


def _decode_exact_tiles(
    file: CompressedFile, parts: list[Container], options: DecodeOptions, threads: int
) -> list[Picture]:
    """Return the region of each of these parts, whose samples lie together in the file's tiles."""
    regions = [ranges_of(options.region, part.width, part.height) for part in parts]
    sizes = _output_sizes([(len(columns), len(rows)) for rows, columns in regions], options)
    require_memory(_result_bytes(sizes))
    blanks = _blanks_of(parts, options)
    return list(map(with_exact_samples, parts, blanks, samples_in_tiles(file, options, threads)))


def _decode_payloads(parts: list[FilePart], options: DecodeOptions, threads: int) -> list[Picture]:
    """Return each of these parts, which have payloads of their own, at the size that is wanted."""
    prior = as_prior(parts[0].file.prior)
    containers = [part.container for part in parts]
    for container in containers:
        ranges_of(options.region, container.width, container.height)  # It refuses a wrong region.
    sizes = _output_sizes([(part.width, part.height) for part in containers], options)
    working_bytes = max(
        _working_bytes(container, size, prior)
        for container, size in zip(containers, sizes, strict=True)
    )
    require_memory(working_bytes + _result_bytes(sizes))
    blanks = _blanks_of(containers, options)
    pictures = []
    with Threads(threads) as pool:
        for number, part in enumerate(parts):
            progress = within(options.progress, number / len(parts), (number + 1) / len(parts))
            part_options = options._replace(progress=progress)
            pictures.append(_decode_part(part, blanks[number], sizes[number], part_options, pool))
    return pictures


def _decode_part(
    part: FilePart, blank: Picture, size: Size, options: DecodeOptions, threads: Threads
) -> Picture:
    """Return one part at this size: its payload's samples, its alpha, and its exact overrides."""
    container = part.container
    coded_size = container.width, container.height
    overrides = Overrides.of(container, blank)
    if container.exact:
        samples = samples_in_payload(container, blank, part.prior)
        picture = with_exact_samples(container, blank, samples)
        is_resampled = size != coded_size
    else:
        picture = replace(blank, pixels=decode_lossy(part, blank, size[::-1], options, threads))
        is_resampled = lossy_decoder(part.prior).resamples(container.size, size[::-1])

    if Section.ALPHA in container.sections:
        alpha = sample_decoder().decode(
            container.sections[Section.ALPHA], (*container.size, 1), blank.pixels.dtype, "alpha"
        )
        picture = replace(picture, alpha=alpha[..., 0])
    picture = replace(picture, pixels=overrides.apply(picture.pixels))

    losses = []
    if size != coded_size and len(overrides.extreme_indices):
        losses.append(_NO_EXTREMES)
    if is_resampled:
        losses.append(RESAMPLED)
    return resized(picture.losing(*losses), coded_size, size)


def _blanks_of(parts: list[Container], options: DecodeOptions) -> list[Picture]:
    """Return the parts' blanks. This checks every limit on metadata before a sample is decoded."""
    reader = SectionReader(options.max_pixels)
    return [reader.blank_picture(part) for part in parts]


def _output_sizes(sizes: list[Size], options: DecodeOptions) -> list[Size]:
    """Return the size that is asked for of each part, or raise an error if they pass the limit."""
    outputs = [size_for(options.size, width, height, options.max_pixels) for width, height in sizes]
    check_parts(len(outputs), sum(width * height for width, height in outputs), options.max_pixels)
    return outputs


def _result_bytes(sizes: list[Size]) -> int:
    """Return the memory that decoded parts of these sizes take."""
    return _RESULT_BYTES * sum(width * height for width, height in sizes)


def _working_bytes(part: Container, size: Size, prior: Prior) -> int:
    """Return the memory that it takes to decode a part's payload at this size."""
    if part.exact:
        bytes_per_pixel: float = sample_decoder().bytes_per_pixel
    else:
        scale = max(size[0] / part.width, size[1] / part.height)
        bytes_per_pixel = lossy_decoder(prior).working_bytes_per_pixel(scale)
    pixels = part.width * part.height
    pixels_at_once = pixels
    if part.lossy_tiles:
        tiling = part.lossy_tiles.tiling
        pixels_at_once = min(tiling.rows * tiling.columns, pixels)
    alpha_bytes = _ALPHA_BYTES * pixels if part.has_alpha else 0
    return round(pixels_at_once * bytes_per_pixel + alpha_bytes)


def _join_parts(parts: Iterable[Picture], parts_per_page: list[int]) -> Picture:
    """Return one picture that has these parts as its pages and bands, and all their losses."""
    remaining = iter(parts)
    pages = []
    for count in parts_per_page:
        page, *bands = islice(remaining, count)
        band_losses = [loss for band in bands for loss in band.losses]
        pages.append(replace(page, bands=tuple(bands)).losing(*band_losses))
    return joined(pages)


def _resize(picture: Picture, options: DecodeOptions) -> Picture:
    """Return a decoded picture at the size that is asked for, resampled if that is another."""
    parts = list(picture.parts())
    sizes = [(part.pixels.shape[1], part.pixels.shape[0]) for part in parts]
    output_sizes = _output_sizes(sizes, options)
    if output_sizes == sizes:
        return picture
    require_memory(_result_bytes(output_sizes))
    parts_per_page = [1 + len(page.bands) for page in (picture, *picture.pages)]
    return _join_parts(map(resized, parts, sizes, output_sizes), parts_per_page).losing(RESAMPLED)
