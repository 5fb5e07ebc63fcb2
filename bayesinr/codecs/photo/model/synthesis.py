"""From the finest level to the picture, for a batch of crops."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.config import PhotoNetwork
from bayesinr.codecs.photo.layout import (
    CHANGE_SCALE,
    LEARNED_FEATURES,
    NEIGHBOURS,
    SIREN_SCALES,
    siren_shape,
)
from bayesinr.codecs.photo.model.context import Weights
from bayesinr.variational.layers import run_siren

_CPU_PIECE_PIXELS = 2**14  # So that a piece's features fit in the cache.


def _learned(weights: Weights, blocks: int, planes: Tensor, state: Tensor) -> Tensor:
    """A change to `planes`, then the learned features: (batch, channels, rows, columns)."""

    def dense(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"synthesis.{name}.weight"], weights[f"synthesis.{name}.bias"])

    height, width = planes.shape[2:]
    padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    detail = padded[:, :, 1:-1, 1:-1] - F.avg_pool2d(padded, 3, 1)
    detail = (detail * (detail.abs() + 1).rsqrt()).contiguous(memory_format=torch.channels_last)
    x = F.conv2d(detail, weights["synthesis.from_picture.weight"], stride=2, padding=1)
    x = dense("from_state", state.contiguous()) + x.permute(0, 2, 3, 1)
    for name in (f"blocks.{number}" for number in range(blocks)):
        mix = weights[f"synthesis.{name}.mix.weight"]
        mixed = F.conv2d(x.permute(0, 3, 1, 2), mix, padding=1, groups=len(mix)).permute(0, 2, 3, 1)
        x = x + dense(f"{name}.project", dense(f"{name}.expand", mixed).relu())
    out = F.pixel_shuffle(dense("head", x).permute(0, 3, 1, 2).contiguous(), 2)
    return out[:, :, :height, :width]


def picture_of(
    weights: Weights, network: PhotoNetwork, planes: Tensor, state: Tensor, step: Tensor
) -> Tensor:
    """It and `planes` are (batch, rows, columns, 3), in steps."""
    planes, shape = planes.permute(0, 3, 1, 2).contiguous(), siren_shape(network)
    siren = [weights[f"siren.{number}"] * scale for number, scale in enumerate(SIREN_SCALES)]
    learned = _learned(weights, network.synthesis_blocks, planes, state)
    (height, width), padded = planes.shape[2:], F.pad(planes, (2, 2, 2, 2), mode="replicate")
    count = max(_CPU_PIECE_PIXELS // planes[:, 0, 0].numel(), 4) if planes.is_cpu else height
    pieces = []
    for top, part in zip(range(0, height, count), learned.split(count, 2), strict=True):
        rows, own = part.shape[2], planes[:, :, top : top + count]
        near = [padded[:, c, 2 + top + y :, 2 + x :][:, :rows, :width] for c, y, x in NEIGHBOURS]
        gaps = torch.stack(near, 1) - own[:, [colour for colour, _, _ in NEIGHBOURS]]
        gaps = gaps * torch.addcmul(gaps.new_ones(()), gaps, gaps, value=0.25).rsqrt()
        change, features = part.split([3, LEARNED_FEATURES], 1)
        features = torch.cat([features, gaps, own * (step.view(-1, 1, 1, 1) / 128)], 1)
        added = run_siren(features.flatten(2).mT, siren, shape.w0, shape.dim_skip)
        pieces.append(own + CHANGE_SCALE * change + added.mT.reshape(own.shape))
    return torch.cat(pieces, 2).permute(0, 2, 3, 1)
