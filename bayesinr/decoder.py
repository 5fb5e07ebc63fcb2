"""The steps of `decompress`. Nothing here fits anything, or imports torch."""

from dataclasses import replace
from pathlib import Path

from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior
from bayesinr.errors import FormatError, explaining_memory
from bayesinr.format.container import Container, made_whole, unpack, unpack_start
from bayesinr.format.patches import Patches
from bayesinr.format.sections import blank_picture, with_exact_samples
from bayesinr.images.picture import Picture
from bayesinr.images.resampling import resampled
from bayesinr.kernels.threads import Threads, available_cores
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior, priors_named_by
from bayesinr.settings import MAX_PIXELS, Size, check_parts, size_for

RESAMPLED = "resampled with Lanczos: its prior draws it on one grid only"
NO_EXTREMES = "its rare extreme samples are kept only at its own size"


def decode(
    data: bytes,
    named: Prior | PriorFile | None = None,
    *,
    beside: Path | None = None,
    size: Size | None = None,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
    partial: bool = False,
    texture: bool = True,
) -> Picture:
    """`named` and `beside` are where to look for the prior."""
    with explaining_memory(), Threads(threads or available_cores()) as pool:
        if partial:
            suspects = priors_named_by(data, beside, named)
            if not (whole := made_whole(data, [x.hash for x in suspects])):
                return _start_of(data.rstrip(b"\0"), as_prior(suspects[0]), size, max_pixels, pool)
            data = whole
        prior, container = as_prior(find_prior(data, beside, named)), unpack(data, max_pixels)
        drawn = [size_for(size, x.width, x.height, max_pixels) for x in container.parts()]
        check_parts(len(drawn), sum(width * height for width, height in drawn), max_pixels)

        def whole_of(own: Container) -> Picture:
            picture = _part_of(
                own, prior, size_for(size, own.width, own.height, max_pixels), pool, texture
            )
            bands, pages = (tuple(map(whole_of, x)) for x in (own.bands, own.pages))
            losses = dict.fromkeys(loss for x in (picture, *bands, *pages) for loss in x.losses)
            return replace(picture, bands=bands, pages=pages, losses=tuple(losses))

        return whole_of(container)


def _part_of(
    container: Container,
    prior: Prior,
    size: tuple[int, int],
    threads: Threads,
    texture: bool = False,
) -> Picture:
    """`size` is (width, height)."""
    picture, codec = with_exact_samples(blank_picture(container), container), CODECS[prior.kind]
    (width, height), patches, pixels = size, Patches(container, picture), picture.pixels
    if not container.copy:
        pixels = codec.decoder.decode(container, picture, prior, (height, width), threads, texture)
    losses = [NO_EXTREMES] * (len(patches.places) and pixels.shape[:2] != container.size)
    pixels = resampled(patches.apply(pixels), width, height)
    if (height, width) == container.size:
        return replace(picture, pixels=pixels)
    losses += [RESAMPLED] * bool(container.copy or not codec.draws_any_grid)
    if own := picture.resolution:
        own = own._replace(
            across=own.across * width / container.width, down=own.down * height / container.height
        )
    alpha = None if picture.alpha is None else resampled(picture.alpha, width, height)
    return replace(picture, pixels=pixels, alpha=alpha, resolution=own, losses=tuple(losses))


def _start_of(
    data: bytes, prior: Prior, size: Size | None, max_pixels: int, threads: Threads
) -> Picture:
    container, arrived = unpack_start(data, max_pixels)
    if container.copy or not CODECS[prior.kind].draws_start:
        kind = "an exact copy" if container.copy else f"a {prior.kind} file"
        raise FormatError(f"it is cut or damaged, and only the whole of {kind} can be drawn")
    picture = _part_of(
        container, prior, size_for(size, container.width, container.height, max_pixels), threads
    )
    note = f"drawn from the {len(data):,} bytes that arrived{arrived}, which could not be checked"
    return replace(picture, losses=(note, *picture.losses))
