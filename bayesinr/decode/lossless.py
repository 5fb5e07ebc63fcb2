"""Decoding a picture's exact samples, which were coded without loss or within a bound.

A *part* is one band of one page. Its *blank* is a `Picture` with all but its samples. The samples
of all the parts may lie together in the file's tiles, or those of one part may be its payload.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.registry.decoders import sample_decoder
from bayesinr.decode.file import CompressedFile
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.volumes import split_into_parts, volumes_of
from bayesinr.image import calibration
from bayesinr.image.cropping import ranges_of
from bayesinr.image.picture import Picture, plain
from bayesinr.priors.prior import Prior
from bayesinr.runtime.memory import expect_large_buffers


def samples_in_tiles(
    file: CompressedFile, options: DecodeOptions, threads: int
) -> Iterator[np.ndarray]:
    """Yield each part's (rows, columns, channels), for the page and region that are asked for."""
    for number, volume in enumerate(volumes_of(file.pages)):
        slices = [
            page - volume.pages.start for page in volume.pages if options.page in (None, page + 1)
        ]
        if not slices:
            continue
        _, height, width, channels = volume.shape.size
        rows, columns = ranges_of(options.region, width, height)
        indices = np.array(slices), rows, columns, range(channels)
        for page_samples in file.reader.read(number, indices, threads, options.progress):
            yield from split_into_parts(file.pages[volume.pages.start], page_samples)


def samples_in_payload(part: Container, blank: Picture, prior: Prior) -> np.ndarray:
    """Return a payload's (rows, columns, channels) in the source's type. Any alpha comes last."""
    assert part.exact
    channels = (3 if part.has_colour else 1) + part.exact.with_alpha
    dtype = blank.scale.exceptions.dtype if blank.scale else blank.pixels.dtype
    expect_large_buffers()
    return sample_decoder(prior).decode(part.payload, (*part.size, channels), dtype, "samples")


def with_exact_samples(part: Container, blank: Picture, samples: np.ndarray) -> Picture:
    """Return the blank with its decoded samples, which may be those of a region."""
    assert part.exact
    if part.exact.with_alpha:
        blank = replace(blank, alpha=samples[..., -1])
        samples = samples[..., :-1]
    # An RGB picture whose channels are all equal was coded as grey.
    shape = *samples.shape[:2], blank.pixels.shape[2]
    samples = np.ascontiguousarray(np.broadcast_to(samples, shape))
    if not blank.scale:
        return replace(blank, pixels=np.require(samples, requirements="W"))

    # The samples are floats or wide integers, so the picture gets 16-bit ones to stand for them.
    no_data_values = calibration.no_data_values(calibration.as_entries(blank.calibration))
    mask = blank.mask if samples.shape[:2] == part.size else None
    scaled = plain(samples, None, next(iter(no_data_values), None), mask)
    return blank.with_samples_of(scaled)
