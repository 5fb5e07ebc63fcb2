"""Reading a `photo` payload."""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.interface import Link, Referred
from bayesinr.codecs.photo.context_model import run_context_model
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import Networks, networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import band_sizes, level_sizes, low_gain
from bayesinr.codecs.photo.reader import LatentReader
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import code_ceilings
from bayesinr.codecs.photo.synthesis import Tile, Window, reconstruct_pixels, tile_windows
from bayesinr.codecs.photo.texture import Texture, at_pixels, deviations
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.message import whitened_of
from bayesinr.errors import FormatError, damaged
from bayesinr.image.heat import over_pixels
from bayesinr.image.picture import Picture
from bayesinr.image.planes import painted
from bayesinr.image.resampling import resampled
from bayesinr.inr.drawing import Siren
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads

WEIGHT_STATE_BITS = 16
_ALONE = Link()


def coded_siren(networks: Networks, blocks: bytes = b"") -> Siren:
    prior, data = networks.siren, np.frombuffer(blocks, np.uint8)
    if (count := 8 * len(data) // BLOCK_BITS) > most_blocks(prior.shape.size):
        raise damaged("it has more blocks than its prior allows")
    if not blocks:
        return Siren.of(prior.shape, prior.mu)
    state_bits = WEIGHT_STATE_BITS * networks.network.weight_trellis
    (whitened,) = whitened_of(prior.kl_shares, state_bits, np.array([count]), data)
    return Siren.of(prior.shape, prior.weights(whitened))


def _unpacked(container: Container) -> PhotoPayload:
    try:
        return PhotoPayload.unpack(container.payload)
    except FormatError as error:
        if container.is_cut:
            raise FormatError("too little of it has arrived to draw; wait for more") from error
        raise


def referred(container: Container) -> Referred:
    return _unpacked(container).referred


def _opened(container: Container, networks: Networks) -> PhotoPayload:
    payload, network = _unpacked(container), networks.network
    if payload.referred and not network.references:
        raise damaged("it has a reference, which its prior cannot take")
    if payload.has_map > network.step_map or bool(payload.gains) > (
        payload.has_map and network.error_hidden > 0
    ):
        raise damaged("it has a step map or a texture that its prior cannot draw")
    return payload


def exact_planes(
    container: Container, prior: Prior, threads: Threads, reference: np.ndarray | None
) -> np.ndarray:
    reader = LatentReader(container, _opened(container, networks := networks_of(prior)), reference)
    return run_context_model(networks, reader.canvas, reader, threads).exact_planes()


def decode(
    container: Container,
    like: Picture,
    prior: Prior,
    size: tuple[int, int],
    threads: Threads,
    texture: bool = False,
    link: Link = _ALONE,
) -> np.ndarray:
    payload = _opened(container, networks := networks_of(prior))
    siren, reader = (
        coded_siren(networks, payload.blocks),
        LatentReader(container, payload, link.reference),
    )
    sizes = level_sizes(*container.size)
    enough = [n for n, own in enumerate(sizes[:-1]) if own[0] >= size[0] and own[1] >= size[1]]
    index = max(enough) if enough and size != container.size else 0
    level = run_context_model(networks, reader.canvas, reader, threads, index)
    if index:
        return _thumbnail(level, like, size)
    if link.keep:
        link.keep(level.exact_planes())
    noise = None
    if payload.gains and not container.is_cut:
        noise = Texture(payload.gains, code_ceilings(reader.coder, reader.canvas.map, 0)).noise
    reader.coder.expect_end()
    return reconstruct_pixels(level, siren, like, threads, noise if texture else None)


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


class _Tally(LatentReader):
    def __init__(
        self, container: Container, payload: PhotoPayload, reference: np.ndarray | None
    ) -> None:
        super().__init__(container, payload, reference)
        self.sizes = level_sizes(*container.size)
        self.bits = [np.zeros(size, np.float32) for size in self.sizes[1:]]

    def code(self, slot: RunLocation, coded: CodedRun) -> None:
        bits = np.zeros(len(slot.band_indices), np.float32)
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers, bits)
        columns = band_sizes(*self.sizes[slot.level])[slot.band][1]
        self.bits[slot.level][np.divmod(slot.band_indices, max(columns, 1))] += bits


def bits_by_pixel(
    container: Container, prior: Prior, threads: Threads, reference: np.ndarray | None = None
) -> np.ndarray:
    payload, size = _opened(container, networks := networks_of(prior)), container.size
    tally = _Tally(container, payload, reference)
    run_context_model(networks, tally.canvas, tally, threads)
    bits = np.full(size, 8 * len(payload.blocks) / np.prod(size), np.float32)
    for level, cells in enumerate(tally.bits):
        bits += over_pixels(cells, (2 << level, 2 << level), size)
    return bits


def deviation_by_pixel(
    container: Container, prior: Prior, threads: Threads, reference: np.ndarray | None = None
) -> np.ndarray:
    reader = LatentReader(container, _opened(container, networks := networks_of(prior)), reference)
    level, result = (
        run_context_model(networks, reader.canvas, reader, threads),
        np.empty(container.size, "f4"),
    )

    def of_tile(window: Window) -> None:
        tile = Tile(level, window)
        result[tile.pixels] = at_pixels(deviations(tile)[..., -1], tile)

    threads.map(of_tile, tile_windows(level))
    return result
