"""Reading a `siren` payload, and evaluating each tile's network on any grid."""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.decoder import LossyDecoder
from bayesinr.codecs.siren.config import network_of, rate_of
from bayesinr.codecs.siren.counts import unpack_counts
from bayesinr.codecs.siren.payload import BLOCK_BYTES, SirenPayload
from bayesinr.codecs.siren.tiles import Tiling
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.entropy.message import whitened_of
from bayesinr.errors import damaged
from bayesinr.image.heat import over_pixels
from bayesinr.image.picture import Picture
from bayesinr.image.planes import painted
from bayesinr.inr.drawing import Siren
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads


def _opened(container: Container, prior: Prior) -> tuple[Tiling, SirenPayload, np.ndarray]:
    """Also each tile's count of blocks."""
    tiling = Tiling(*container.size, network_of(prior))
    payload = SirenPayload.unpack(container.payload)
    rates, weights = prior.tensors["prior_mu"].shape
    if payload.rate >= rates:
        raise damaged("it names a rate that its prior lacks")
    total = len(payload.blocks) // BLOCK_BYTES
    return tiling, payload, unpack_counts(payload.counts, tiling.grid, most_blocks(weights), total)


class SirenDecoder(LossyDecoder):
    """Decodes the payloads of a `siren` prior."""

    bytes_per_pixel = 12

    def decode(
        self,
        container: Container,
        like: Picture,
        size: tuple[int, int],
        threads: Threads,
        texture: bool = False,
    ) -> np.ndarray:
        tiling, payload, counts = _opened(container, self.prior)
        weight_prior, planes = rate_of(self.prior, payload.rate), np.zeros((3, *size), np.float32)
        down, across = tiling.axes(size)
        columns = [across.covered(column) for column in range(tiling.grid[1])]
        data = np.frombuffer(payload.blocks, np.uint8)
        for row, own in enumerate(np.split(data, BLOCK_BYTES * counts.sum(1).cumsum()[:-1])):
            whitened = whitened_of(weight_prior.kl_shares, payload.state_bits, counts[row], own)
            for weights, column in zip(weight_prior.weights(whitened), columns, strict=True):
                tiling.draw(
                    planes, Siren.of(weight_prior.shape, weights), down.covered(row), column
                )
        return painted(planes, like, container.has_colour)

    def bits_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        tiling, _, counts = _opened(container, self.prior)
        return over_pixels(BLOCK_BITS * counts, tiling.sides, container.size)
