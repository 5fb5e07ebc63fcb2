"""Reading an `exact` payload."""

import numpy as np

from bayesinr.codecs.exact.arrays import unpack
from bayesinr.format.container import Container
from bayesinr.images.picture import Picture
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Prior


def decode(
    container: Container,
    like: Picture,
    prior: Prior,
    size: tuple[int, int],
    threads: Threads,
    texture: bool = False,
) -> np.ndarray:
    """Any alpha that the payload holds is a last channel."""
    assert container.exact
    colours, with_alpha = 3 if container.has_colour else 1, container.exact.with_alpha
    shape = *container.size, colours + with_alpha
    samples = unpack(container.payload, shape, like.pixels.dtype, "samples")
    return (
        samples.take([0, 0, 0, 1][: 3 + with_alpha], 2)
        if colours < like.pixels.shape[2]
        else samples
    )
