"""The `siren` decoder: it reads each tile's weights, and evaluates that tile's SIREN on any grid.

A tile's weights are coded in some number of 16-bit *blocks*, as *whitened* values. Those count in
the prior's standard deviations from the prior's mean. A tile with no blocks has the prior's mean.
"""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.decoder import LossyDecoder
from bayesinr.codecs.siren.config import network_of, weight_prior_of
from bayesinr.codecs.siren.counts import unpack_counts
from bayesinr.codecs.siren.payload import BLOCK_BYTES, SirenPayload
from bayesinr.codecs.siren.tiles import Tiling
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.entropy.message import whitened_of
from bayesinr.image.heat import over_pixels
from bayesinr.image.picture import Picture
from bayesinr.image.planes import painted
from bayesinr.inr.network.inference import Siren
from bayesinr.runtime.threads import Threads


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
        """Return the picture at this (height, width), with samples like those of `like`.

        `texture` has no effect, since this codec adds no noise to a picture.
        """
        tiling, payload, block_counts = self._read(container)
        prior = weight_prior_of(self.prior, payload.rate)
        down, across = tiling.axes(size)
        columns = [across.covered(column) for column in range(tiling.grid[1])]
        row_ends = BLOCK_BYTES * block_counts.sum(1).cumsum()
        data_by_row = np.split(np.frombuffer(payload.blocks, np.uint8), row_ends[:-1])

        planes = np.zeros((3, *size), np.float32)
        for row, data in enumerate(data_by_row):
            whitened = whitened_of(prior.kl_shares, payload.state_bits, block_counts[row], data)
            for weights, column in zip(prior.weights(whitened), columns, strict=True):
                tiling.add_tile(planes, Siren.of(prior.shape, weights), down.covered(row), column)
        return painted(planes, like, container.has_colour)

    def bits_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return a (height, width) map in which each tile's bits are spread over its pixels."""
        tiling, _, block_counts = self._read(container)
        return over_pixels(BLOCK_BITS * block_counts, tiling.sides, container.size)

    def _read(self, container: Container) -> tuple[Tiling, SirenPayload, np.ndarray]:
        """Return the picture's tiles, the payload's fields, and the grid of counts of blocks."""
        network = network_of(self.prior)
        tiling = Tiling(*container.size, network)
        payload = SirenPayload.unpack(container.payload)
        payload.check_rate(self.prior)
        most = most_blocks(network.shape.size)
        total = len(payload.blocks) // BLOCK_BYTES
        return tiling, payload, unpack_counts(payload.counts, tiling.grid, most, total)
