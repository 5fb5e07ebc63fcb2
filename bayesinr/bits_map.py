"""Where in the picture a file's bits went."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.coding.blocks import BLOCK_BITS
from bayesinr.coding.latents import Reader
from bayesinr.container import Colour, Container, unpack
from bayesinr.decoder import tile_blocks, tiling_of
from bayesinr.images.picture import Picture
from bayesinr.model.arithmetic import ONE
from bayesinr.model.photo import canvas_for
from bayesinr.model.walk import Canvas, Decoded, Slot, walk
from bayesinr.payloads import PhotoPayload
from bayesinr.posterior.objective import index_nats
from bayesinr.prior.config import SirenConfig
from bayesinr.prior.file import Prior, photo_networks

_HEAT = np.array([(0, 0, 0), (70, 20, 120), (200, 50, 70), (250, 160, 20), (255, 255, 255)])
_CELL = 4  # Single coefficients are too noisy to read, so the picture averages this many a side.


class _Tally(Reader):
    def __init__(self, data: bytes, canvas: Canvas, *, states: int) -> None:
        super().__init__(data, canvas, states=states)
        self.levels: dict[int, tuple[Slot, Tensor]] = {}

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        decoded = super().code(slot, mean, parameters)
        nats = index_nats(parameters.transpose(0, 1) / ONE, *decoded[1:]) * slot.valid
        if slot.level not in self.levels:
            self.levels[slot.level] = slot, torch.zeros(2, 1, slot.lattice.sites)
        self.levels[slot.level][1][slot.phase, 0, slot.span.start : slot.span.stop] += nats.sum(0)
        return decoded


def _spread(bits: np.ndarray, sides: tuple[int, int], container: Container) -> np.ndarray:
    """Share each cell's bits among the pixels that it covers."""
    lengths = zip(bits.shape, sides, (container.height, container.width), strict=True)
    for axis, (cells, side, length) in enumerate(lengths):
        covered = np.minimum(side, length - side * np.arange(cells))
        bits = (bits / np.expand_dims(covered, 1 - axis).astype(np.float32)).repeat(covered, axis)
    return bits


@torch.no_grad()
def bits_by_pixel(data: bytes, prior: Prior, max_pixels: int) -> np.ndarray:
    """(height, width). It adds up to about the payload."""
    container, cpu = unpack(data, max_pixels), torch.device("cpu")
    if isinstance(prior.config, SirenConfig):
        tiling = tiling_of(container, prior.config)
        counts = tile_blocks(tiling, container.payload, prior)[1]
        return _spread(BLOCK_BITS * counts.astype(np.float32), tiling.sides, container)
    payload, size = PhotoPayload.unpack(container.payload), (container.height, container.width)
    canvas = canvas_for(*size, container.colour == Colour.RGB, [payload.step_index], cpu)
    tally = _Tally(payload.latents, canvas, states=payload.states)
    walk(photo_networks(prior, cpu).exact, canvas, tally)
    bits = np.full(size, 8 * len(payload.blocks) / np.prod(size), np.float32)
    for level, (slot, nats) in tally.levels.items():
        cells = slot.lattice.join(nats.unbind())[0, 0].numpy() / np.log(np.float32(2))
        bits += _spread(cells, (2 << level, 2 << level), container)
    return bits


def heat_picture(bits: np.ndarray) -> tuple[Picture, float]:
    """From black for no bits to white, and the bits a pixel that white stands for."""
    planes = torch.from_numpy(bits)[None]
    smooth = F.avg_pool2d(planes, _CELL + 1, 1, _CELL // 2, count_include_pad=False)[0].numpy()
    white = max(float(np.quantile(smooth, 0.995)), 1e-6)
    ramp = np.linspace(0, len(_HEAT) - 1, 256)
    colours = np.stack([np.interp(ramp, range(len(_HEAT)), x) for x in _HEAT.T], 1).astype(np.uint8)
    return Picture(pixels=colours[(255 * smooth / white).clip(0, 255).astype(np.uint8)]), white
