"""Reading a `photo` payload."""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.latents import Reader
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import band_sizes, level_sizes, low_gain
from bayesinr.codecs.photo.synthesis import draw
from bayesinr.codecs.photo.walk import Coded, Level, Slot, walk
from bayesinr.entropy.blocks import INDEX_TYPE, Blocks, most_blocks
from bayesinr.entropy.indices import code_indices
from bayesinr.errors import FormatError, damaged
from bayesinr.format.container import Container
from bayesinr.images.heat import over_pixels
from bayesinr.images.picture import Picture
from bayesinr.images.planes import painted
from bayesinr.images.resampling import resampled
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
    try:
        payload = PhotoPayload.unpack(container.payload)
    except FormatError as error:
        if container.is_cut:
            raise FormatError("too little of it has arrived to draw; wait for more") from error
        raise
    return payload, Canvas(*container.size, container.has_colour, payload.step_index)


def decode(
    container: Container, like: Picture, prior: Prior, size: tuple[int, int], threads: Threads
) -> np.ndarray:
    (payload, canvas), networks = _opened(container), networks_of(prior)
    siren = coded_siren(networks.siren, payload.blocks)
    reader = Reader(payload.latents, canvas, states=payload.states, is_cut=container.is_cut)
    sizes = level_sizes(*container.size)
    enough = [n for n, own in enumerate(sizes[:-1]) if own[0] >= size[0] and own[1] >= size[1]]
    index = max(enough) if enough and size != container.size else 0
    level = walk(networks, canvas, reader, threads, index)
    if index:
        return _thumbnail(level, like, size)
    reader.coder.expect_end()
    return draw(level, siren, like)


def _thumbnail(level: Level, like: Picture, size: tuple[int, int]) -> np.ndarray:
    """A coarse sample lies at the first of the pixels that it stands for, not at their middle."""
    canvas, scale, (rows, columns) = level.canvas, 2**level.index, level.size
    gain = low_gain(level_sizes(canvas.height, canvas.width)[: level.index])
    planes = level.picture(range(rows + 1), range(columns + 1)).transpose(2, 0, 1)
    start = 0.5 - 0.5 / scale
    box = start, start, start + canvas.width / scale, start + canvas.height / scale
    return resampled(
        painted(planes * (canvas.step / gain), like, canvas.colour), size[1], size[0], box
    )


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
