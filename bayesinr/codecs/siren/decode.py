"""Reading a `siren` payload, and evaluating each tile's network on any grid."""

import numpy as np

from bayesinr.codecs.siren.config import network_of, rate_of
from bayesinr.codecs.siren.counts import unpack_counts
from bayesinr.codecs.siren.payload import SirenPayload
from bayesinr.codecs.siren.tiles import Tiling
from bayesinr.entropy.blocks import BLOCK_BITS, INDEX_TYPE, Blocks, most_blocks
from bayesinr.errors import damaged
from bayesinr.format.container import Container
from bayesinr.images.heat import over_pixels
from bayesinr.images.picture import Picture
from bayesinr.images.planes import painted
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Prior
from bayesinr.variational.drawing import Siren


def _opened(container: Container, prior: Prior) -> tuple[Tiling, int, np.ndarray, np.ndarray]:
    """Also the rate, each tile's count of blocks, and all their indices."""
    tiling, payload = (
        Tiling(*container.size, network_of(prior)),
        SirenPayload.unpack(container.payload),
    )
    rates, weights = prior.tensors["prior_mu"].shape
    if payload.rate >= rates:
        raise damaged("it names a rate that its prior lacks")
    indices = np.frombuffer(payload.blocks, INDEX_TYPE)
    counts = unpack_counts(payload.counts, tiling.grid, most_blocks(weights), len(indices))
    return tiling, payload.rate, counts, indices


def decode(
    container: Container, like: Picture, prior: Prior, size: tuple[int, int], threads: Threads
) -> np.ndarray:
    tiling, rate, counts, indices = _opened(container, prior)
    weight_prior, planes = rate_of(prior, rate), np.zeros((3, *size), np.float32)
    down, across = tiling.axes(size)
    columns = [across.covered(column) for column in range(tiling.grid[1])]
    for row, own in enumerate(np.split(indices, counts.sum(1).cumsum()[:-1])):
        whitened = Blocks(weight_prior.kl_shares, counts[row]).whitened(own)
        for weights, column in zip(weight_prior.weights(whitened), columns, strict=True):
            tiling.draw(planes, Siren.of(weight_prior.shape, weights), down.covered(row), column)
    return painted(planes, like, container.has_colour)


def bits_by_pixel(container: Container, prior: Prior, threads: Threads) -> np.ndarray:
    tiling, _, counts, _ = _opened(container, prior)
    return over_pixels(BLOCK_BITS * counts, tiling.sides, container.size)
