"""From the finest level to the picture."""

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
from bayesinr.variational.layers import run_siren
from reference.context import Weights


def _learned(
    weights: Weights, blocks: int, planes: Tensor, state: Tensor, ratios: Tensor
) -> Tensor:
    """A change to `planes`, then the learned features: (batch, channels, rows, columns)."""

    def dense(name: str, x: Tensor) -> Tensor:
        return F.linear(x, weights[f"synthesis.{name}.weight"], weights[f"synthesis.{name}.bias"])

    height, width = planes.shape[2:]
    padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
    detail = (padded[:, :, 1:-1, 1:-1] - F.avg_pool2d(padded, 3, 1)) / ratios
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
    weights: Weights, network: PhotoNetwork, planes: Tensor, state: Tensor, canvas
) -> Tensor:
    """It and `planes` are (batch, rows, columns, 3), in steps."""
    planes, shape = planes.permute(0, 3, 1, 2).contiguous(), siren_shape(network)
    siren = [weights[f"siren.{number}"] * scale for number, scale in enumerate(SIREN_SCALES)]
    octaves = torch.tensor(canvas.map.shifts(0, state.shape[1:3])) / 32
    ratios = (2**octaves).repeat_interleave(2, 0).repeat_interleave(2, 1)
    learned = _learned(weights, network.synthesis_blocks, planes, state, ratios)
    (height, width), padded = planes.shape[2:], F.pad(planes, (2, 2, 2, 2), mode="replicate")
    ratios = ratios[:height, :width]
    near = [padded[:, c, 2 + y :, 2 + x :][:, :height, :width] for c, y, x in NEIGHBOURS]
    gaps = (torch.stack(near, 1) - planes[:, [colour for colour, _, _ in NEIGHBOURS]]) / ratios
    change, features = learned.split([3, LEARNED_FEATURES], 1)
    soft = gaps / (1 + gaps**2 / 4).sqrt()
    features = torch.cat([features, soft, planes * (canvas.step / 128)], 1)
    added = run_siren(features.flatten(2).mT, siren, shape.w0, shape.dim_skip)
    changes = CHANGE_SCALE * change + added.mT.reshape(planes.shape)
    return (planes + ratios * changes).permute(0, 2, 3, 1), ratios
