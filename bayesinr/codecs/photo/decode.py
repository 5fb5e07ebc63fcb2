"""Reading a `photo` payload."""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.latents import Reader
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import band_sizes, level_sizes
from bayesinr.codecs.photo.synthesis import draw
from bayesinr.codecs.photo.walk import Coded, Slot, walk
from bayesinr.entropy.blocks import INDEX_TYPE, Blocks, most_blocks
from bayesinr.entropy.indices import code_indices
from bayesinr.errors import damaged
from bayesinr.format.container import Container
from bayesinr.images.heat import over_pixels
from bayesinr.images.picture import Picture
from bayesinr.kernels.threads import Threads
from bayesinr.priors.prior import Prior
from bayesinr.variational.drawing import Siren
from bayesinr.variational.shape import WeightPrior


def coded_siren(prior: WeightPrior, blocks: bytes) -> Siren:
    indices = np.frombuffer(blocks, INDEX_TYPE)
    if len(indices) > most_blocks(prior.shape.size):
        raise damaged("it has more blocks than its prior allows")
    if not blocks:
        return Siren.of(prior.shape, prior.mu)
    (whitened,) = Blocks(prior.kl_shares, np.array([len(indices)])).whitened(indices)
    return Siren.of(prior.shape, prior.weights(whitened))


def _opened(container: Container) -> tuple[PhotoPayload, Canvas]:
    payload = PhotoPayload.unpack(container.payload)
    return payload, Canvas(*container.size, container.has_colour, payload.step_index)


def decode(
    container: Container, like: Picture, prior: Prior, size: tuple[int, int], threads: Threads
) -> np.ndarray:
    (payload, canvas), networks = _opened(container), networks_of(prior)
    siren = coded_siren(networks.siren, payload.blocks)
    reader = Reader(payload.latents, canvas, states=payload.states)
    level = walk(networks, canvas, reader, threads)
    reader.coder.expect_end()
    return draw(level, siren, like)


class _Tally(Reader):
    def __init__(self, data: bytes, canvas: Canvas, *, states: int) -> None:
        super().__init__(data, canvas, states=states)
        self.sizes = level_sizes(canvas.height, canvas.width)
        self.bits = [np.zeros(size, np.float32) for size in self.sizes[1:]]

    def code(self, slot: Slot, coded: Coded) -> None:
        bits = np.zeros(len(slot.cells), np.float32)
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers, bits)
        columns = band_sizes(*self.sizes[slot.level])[slot.band][1]
        self.bits[slot.level][np.divmod(slot.cells, max(columns, 1))] += bits


def bits_by_pixel(container: Container, prior: Prior, threads: Threads) -> np.ndarray:
    (payload, canvas), size = _opened(container), container.size
    tally = _Tally(payload.latents, canvas, states=payload.states)
    walk(networks_of(prior), canvas, tally, threads)
    bits = np.full(size, 8 * len(payload.blocks) / np.prod(size), np.float32)
    for level, cells in enumerate(tally.bits):
        bits += over_pixels(cells, (2 << level, 2 << level), size)
    return bits
