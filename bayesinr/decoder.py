"""The steps of `decompress`. Nothing here fits anything, or imports torch."""

from dataclasses import replace
from pathlib import Path

from bayesinr.codecs import CODECS
from bayesinr.codecs.loading import as_prior
from bayesinr.devices import explaining_memory
from bayesinr.format.container import unpack
from bayesinr.format.sections import blank_picture
from bayesinr.images.picture import Picture
from bayesinr.images.resampling import resampled
from bayesinr.kernels.threads import Threads, available_cores
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile, find_prior
from bayesinr.settings import MAX_PIXELS, check_size

RESAMPLED = "resampled with Lanczos: its prior draws it on one grid only"


def decode(
    data: bytes,
    named: Prior | PriorFile | None = None,
    *,
    beside: Path | None = None,
    size: tuple[int, int] | None = None,
    max_pixels: int = MAX_PIXELS,
    threads: int | None = None,
) -> Picture:
    """`size` is (width, height). `named` and `beside` are where to look for the prior."""
    prior, container = as_prior(find_prior(data, beside, named)), unpack(data, max_pixels)
    width, height = size or (container.width, container.height)
    check_size(width, height, max_pixels)
    with explaining_memory(), Threads(threads or available_cores()) as pool:
        picture = blank_picture(container)
        pixels = CODECS[prior.kind].decoder.decode(container, picture, prior, (height, width), pool)
        if pixels.shape[:2] != (height, width):
            pixels = resampled(pixels, width, height)
            picture = replace(picture, losses=(RESAMPLED,))
        alpha = None if picture.alpha is None else resampled(picture.alpha, width, height)
    return replace(picture, pixels=pixels, alpha=alpha)
