"""Reading an `exact` payload."""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.exact.arrays import unpack
from bayesinr.codecs.loading import exact_coding
from bayesinr.image.picture import Picture
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads


def decode(
    container: Container,
    like: Picture,
    prior: Prior,
    size: tuple[int, int],
    threads: Threads,
    texture: bool = False,
) -> np.ndarray:
    """In the source's type. Any alpha that the payload holds is a last channel."""
    assert container.exact
    shape = *container.size, (3 if container.has_colour else 1) + container.exact.with_alpha
    dtype = like.scale.exceptions.dtype if like.scale else like.pixels.dtype
    return unpack(container.payload, shape, dtype, "samples", exact_coding(prior))
