"""The steps of `decompress`. Nothing here fits anything."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bayesinr.coding.blocks import INDEX_TYPE, Blocks, most_blocks
from bayesinr.coding.counts import unpack_counts
from bayesinr.coding.latents import Reader
from bayesinr.container import Colour, Container, unpack
from bayesinr.devices import running_on
from bayesinr.errors import damaged
from bayesinr.images.picture import Picture
from bayesinr.images.resampling import resampled
from bayesinr.model.flat import WeightPrior
from bayesinr.model.photo import canvas_for
from bayesinr.model.planes import samples_of
from bayesinr.model.render import draw, pieces
from bayesinr.model.tiles import Tiling
from bayesinr.model.walk import walk
from bayesinr.payloads import PhotoPayload, SirenPayload
from bayesinr.prior.config import SirenConfig
from bayesinr.prior.file import Prior, photo_networks, siren_rate
from bayesinr.prior.store import checked_against
from bayesinr.sections import blank_picture
from bayesinr.settings import MAX_PIXELS, check_size

RESAMPLED = "resampled with Lanczos: only a siren file can be drawn on another grid"


def decode(
    data: bytes,
    prior: Prior,
    device: torch.device,
    *,
    size: tuple[int, int] | None = None,
    max_pixels: int = MAX_PIXELS,
) -> Picture:
    """`size` is (width, height)."""
    checked_against(data, prior)
    container = unpack(data, max_pixels)
    width, height = size or (container.width, container.height)
    check_size(width, height, max_pixels)
    picture, payload = blank_picture(container), container.payload
    with running_on(device), torch.no_grad():
        if prior.kind == "siren":
            pixels = siren_pixels(container, payload, picture, prior, (height, width), device)
        else:
            pixels = _photo_pixels(container, picture, prior, device)
    if pixels.shape[:2] != (height, width):
        pixels, picture = resampled(pixels, width, height), replace(picture, losses=(RESAMPLED,))
    alpha = None if picture.alpha is None else resampled(picture.alpha, width, height)
    return replace(picture, pixels=pixels, alpha=alpha)


def coded_weights(prior: WeightPrior, blocks: bytes) -> list[Tensor]:
    """The layers of a lone SIREN."""
    indices = np.frombuffer(blocks, INDEX_TYPE)
    if len(indices) > most_blocks(prior.shape.size):
        raise damaged("it has more blocks than its prior allows")
    if not blocks:
        return prior.shape.layers(prior.mu)
    return prior.shape.layers(Blocks(prior, np.array([len(indices)])).weights(indices)[0])


def _photo_pixels(
    container: Container, like: Picture, prior: Prior, device: torch.device
) -> np.ndarray:
    payload, networks = PhotoPayload.unpack(container.payload), photo_networks(prior, device)
    weights, colour = coded_weights(networks.siren, payload.blocks), container.colour == Colour.RGB
    canvas = canvas_for(container.height, container.width, colour, [payload.step_index], device)
    reader = Reader(payload.latents, canvas, states=payload.states)
    walked = walk(networks.exact, canvas, reader)
    reader.coder.expect_end()
    return draw(pieces(networks.model, walked, canvas), weights, canvas, like)


def tiling_of(container: Container, config: SirenConfig) -> Tiling:
    network = config.network
    return Tiling(
        container.height, container.width, network.tile, network.overlap, network.top_frequency
    )


def tile_blocks(tiling: Tiling, data: bytes, prior: Prior) -> tuple[int, np.ndarray, np.ndarray]:
    """A `siren` payload's rate, each tile's count of blocks, and all their indices."""
    payload, (rates, weights) = SirenPayload.unpack(data), prior.tensors["prior_mu"].shape
    if payload.rate >= rates:
        raise damaged("it names a rate that its prior lacks")
    indices = np.frombuffer(payload.blocks, INDEX_TYPE)
    counts = unpack_counts(payload.counts, tiling.grid, most_blocks(weights), len(indices))
    return payload.rate, counts, indices


def siren_pixels(
    container: Container,
    payload: bytes,
    like: Picture,
    prior: Prior,
    size: tuple[int, ...],
    device: torch.device,
) -> np.ndarray:
    """Evaluate each tile's network on a grid of `size`, (height, width)."""
    assert isinstance(prior.config, SirenConfig)
    tiling = tiling_of(container, prior.config)
    rate, counts, indices = tile_blocks(tiling, payload, prior)
    weight_prior, planes = siren_rate(prior, rate, device), torch.zeros(3, *size, device=device)
    by_row = np.split(indices, counts.sum(1).cumsum()[:-1])
    rows = (Blocks(weight_prior, x).weights(own) for x, own in zip(counts, by_row, strict=True))
    tiling.draw(planes, weight_prior.shape, rows)
    colour = container.colour == Colour.RGB
    return np.concatenate([samples_of(part, like, colour) for part in planes.split(256, 1)])
