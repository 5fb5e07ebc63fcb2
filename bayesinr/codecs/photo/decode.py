"""The photo codec's decoder.

A payload holds *latents*, which are the picture's quantised wavelet coefficients, and the coded
weights of a SIREN. The context model reads the latents from coarse to fine, and then the synthesis
network and the SIREN turn them into pixels.

A payload may be predicted from a *reference*. That is an earlier picture's *exact planes*: its luma
and chromas before synthesis, (height, width, 3) on the scale of 8-bit samples.

The SIREN is a small network that corrects the pixels. Its weights are coded in *blocks* of
`BLOCK_BITS` bits. *Texture* is noise in place of lost detail: a payload's *gains* give its strength
at each level, and its *ceilings* limit it from place to place. A container *is cut* if only the
start of its payload is there.
"""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.decoder import InterDecoder, Link, PixelMap
from bayesinr.codecs.description import Referred
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import Networks, networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.reader import BitCountingReader, LatentReader
from bayesinr.codecs.photo.side_information import code_ceilings
from bayesinr.codecs.photo.synthesis import Tile, Window, reconstruct_pixels, tile_windows
from bayesinr.codecs.photo.texture import Texture, at_pixels, predicted_deviations
from bayesinr.entropy.blocks import BLOCK_BITS, most_blocks
from bayesinr.entropy.message import whitened_of
from bayesinr.errors import FormatError, damaged
from bayesinr.image.heat import over_pixels
from bayesinr.image.lanczos import resampled
from bayesinr.image.picture import Picture
from bayesinr.image.planes import painted
from bayesinr.inr.network.inference import Siren
from bayesinr.priors.prior import Prior
from bayesinr.runtime.threads import Threads

WEIGHT_STATE_BITS = 16  # Of the trellis that codes the SIREN's weights. It is part of the format.
_NO_LINK = Link()


class PhotoDecoder(InterDecoder):
    """Decodes the payloads of a `photo` prior."""

    bytes_per_pixel = 40

    def __init__(self, prior: Prior, link: Link = _NO_LINK) -> None:
        """Keep the prior. `link` brings any reference, and may ask for the exact planes."""
        super().__init__(prior)
        self.link = link

    def linked(self, link: Link) -> "PhotoDecoder":
        """Return a decoder for the payload that has this place in a chain of pictures."""
        return PhotoDecoder(self.prior, link)

    def decode(
        self,
        container: Container,
        like: Picture,
        size: tuple[int, int],
        threads: Threads,
        texture: bool = False,
    ) -> np.ndarray:
        """Return the picture's samples, with the channels and the depth of `like`.

        If `size` is at most about half the picture's own, decoding stops at a coarser level and
        the result has that size. Otherwise it has the picture's own. With `texture`, noise is added
        where the file asks for it.
        """
        networks = networks_of(self.prior)
        payload = _checked_payload(container, networks)
        siren = coded_siren(networks, payload.blocks)
        reader = LatentReader(container, payload, self.link.reference)
        last_index = _coarsest_sufficient_level(container.size, size)
        level = reader.read(networks, threads, last_index)
        if last_index:
            return _thumbnail(level, like, size)
        if self.link.keep:
            self.link.keep(level.exact_planes())
        noise = None
        if payload.gains and not container.is_cut:
            ceilings = code_ceilings(reader.coder, reader.canvas.map, 0)
            noise = Texture(payload.gains, ceilings).noise
        reader.coder.expect_end()
        return reconstruct_pixels(level, siren, like, threads, noise if texture else None)

    def referred(self, container: Container) -> Referred:
        """Return which earlier picture, if any, the payload is predicted from."""
        return _payload(container).referred

    def exact_planes(self, container: Container, threads: Threads) -> np.ndarray:
        """Return the payload's exact planes, for a later picture to take as its reference."""
        return _finest_level(container, self.prior, threads, self.link.reference).exact_planes()

    def bits_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return where the payload's bits went, as (height, width).

        A coefficient's bits are spread over the pixels that it stands for. The SIREN's are spread
        over all of them.
        """
        networks = networks_of(self.prior)
        payload = _checked_payload(container, networks)
        reader = BitCountingReader(container, payload, self.link.reference)
        reader.read(networks, threads)
        size = container.size
        bits = np.full(size, 8 * len(payload.blocks) / np.prod(size), np.float32)
        for level, level_bits in enumerate(reader.bits):
            side = 2 << level
            bits += over_pixels(level_bits, (side, side), size)
        return bits

    def deviation_by_pixel(self, container: Container, threads: Threads) -> np.ndarray:
        """Return the RMS error that the decoder expects: (height, width), on the 8-bit scale."""
        level = _finest_level(container, self.prior, threads, self.link.reference)
        deviations = np.empty(container.size, np.float32)

        def fill_tile(window: Window) -> None:
            """Fill in one tile's part of `deviations`."""
            tile = Tile(level, window)
            deviations[tile.pixels] = at_pixels(predicted_deviations(tile)[..., -1], tile)

        threads.map(fill_tile, tile_windows(level))
        return deviations

    def error_map(self) -> PixelMap | None:
        """Return `deviation_by_pixel` if the prior has a network that predicts the error."""
        if networks_of(self.prior).network.error_hidden > 0:
            return self.deviation_by_pixel
        return None

    def working_bytes_per_pixel(self, scale: float) -> float:
        """Return the memory for each coded pixel. A small picture needs only the coarse levels."""
        return self.bytes_per_pixel * min(2 * scale, 1) ** 2

    def resamples(self, coded_size: tuple[int, int], size: tuple[int, int]) -> bool:
        """Return whether the sizes differ, since the networks work only on the coded grid."""
        return size != coded_size

    def check_decodes_prefix(self) -> None:
        """Raise nothing, since a payload runs from coarse to fine and any start can be decoded."""


def coded_siren(networks: Networks, blocks: bytes = b"") -> Siren:
    """Return the SIREN whose weights `blocks` code. With no bytes, they are the prior's mean."""
    prior = networks.siren
    block_count = 8 * len(blocks) // BLOCK_BITS
    if block_count > most_blocks(prior.shape.size):
        raise damaged("it has more blocks than its prior allows")
    if not blocks:
        return Siren.of(prior.shape, prior.mu)
    state_bits = WEIGHT_STATE_BITS if networks.network.weight_trellis else 0
    data = np.frombuffer(blocks, np.uint8)
    (whitened,) = whitened_of(prior.kl_shares, state_bits, np.array([block_count]), data)
    return Siren.of(prior.shape, prior.weights(whitened))


def _payload(container: Container) -> PhotoPayload:
    """Return the payload's fields. A file that is still arriving may be too short to have them."""
    try:
        return PhotoPayload.unpack(container.payload)
    except FormatError as error:
        if container.is_cut:
            raise FormatError("too little of it has arrived to draw; wait for more") from error
        raise


def _checked_payload(container: Container, networks: Networks) -> PhotoPayload:
    """Return the payload's fields, and refuse any that the prior has no networks for."""
    payload = _payload(container)
    network = networks.network
    if payload.referred and not network.references:
        raise damaged("it has a reference, which its prior cannot take")
    allows_texture = payload.has_map and network.error_hidden > 0
    if (payload.has_map and not network.step_map) or (payload.gains and not allows_texture):
        raise damaged("it has a step map or a texture that its prior cannot draw")
    return payload


def _finest_level(
    container: Container, prior: Prior, threads: Threads, reference: np.ndarray | None
) -> Level:
    """Read all of a payload's latents, and return the finest level of its pyramid."""
    networks = networks_of(prior)
    reader = LatentReader(container, _checked_payload(container, networks), reference)
    return reader.read(networks, threads)


def _coarsest_sufficient_level(full_size: tuple[int, int], size: tuple[int, int]) -> int:
    """Return the coarsest level whose picture is at least `size`, or else 0, the finest."""
    if size == full_size:
        return 0
    sufficient = [
        index
        for index, (height, width) in enumerate(level_sizes(*full_size)[:-1])
        if height >= size[0] and width >= size[1]
    ]
    return max(sufficient, default=0)


def _thumbnail(level: Level, like: Picture, size: tuple[int, int]) -> np.ndarray:
    """Return a coarser level's picture as samples like those of `like`, resampled to `size`."""
    canvas = level.canvas
    rows, columns = level.size
    planes = level.copy_picture(np.empty((rows + 1, columns + 1, 3), np.float32)).transpose(2, 0, 1)
    gain = low_gain(level_sizes(canvas.height, canvas.width)[: level.index])
    samples = painted(planes * (canvas.step / gain), like, canvas.colour)
    # A coarse sample lies at the first of the pixels that it stands for, not at their middle. So
    # the picture starts within the first sample, and needs the further row and column above.
    scale = 2**level.index
    start = 0.5 - 0.5 / scale
    box = (start, start, start + canvas.width / scale, start + canvas.height / scale)
    return resampled(samples, size[1], size[0], box)
