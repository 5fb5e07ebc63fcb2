"""From decoded latents to what the SIREN reads at each pixel. Float: nothing here is coded."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEARNED_FEATURES = 16
LOCAL_FEATURES = 43  # 24 luma and 16 chroma differences from neighbours, and the colour itself.
FEATURES = LEARNED_FEATURES + LOCAL_FEATURES


class SirenInput(NamedTuple):
    base: Tensor  # (batch, 3, height, width): the SIREN's output is added to this. In steps.
    features: Tensor  # (batch, FEATURES, height, width)


def _soften(difference: Tensor) -> Tensor:
    """Keep small differences, which may be ringing, and flatten large ones, which are edges."""
    return difference * (difference.square() * 0.25 + 1).rsqrt()


def _differences(planes: Tensor, radius: int) -> list[Tensor]:
    height, width = planes.shape[2:]
    padded = F.pad(planes, (radius,) * 4, mode="replicate")
    offsets = [(y, x) for y in range(2 * radius + 1) for x in range(2 * radius + 1)]
    offsets.remove((radius, radius))
    return [_soften(padded[:, :, y : y + height, x : x + width] - planes) for y, x in offsets]


class Synthesis(nn.Module):
    """A small residual network at half resolution, over the finest state and the picture."""

    def __init__(self, *, channels: int, hidden: int, blocks: int) -> None:
        super().__init__()
        self.reach = blocks + 2  # In half-resolution rows.
        self.from_state = nn.Conv2d(channels, channels, 1)
        self.from_picture = nn.Conv2d(3, channels, 4, stride=2, padding=1, bias=False)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False),
                nn.Conv2d(channels, hidden, 1),
                nn.ReLU(inplace=True),
                nn.Conv2d(hidden, channels, 1),
            )
            for _ in range(blocks)
        )
        self.head = nn.Conv2d(channels, 4 * (3 + LEARNED_FEATURES), 1)

    def forward(self, state: Tensor, planes: Tensor, step: Tensor) -> SirenInput:
        """`state` is (batch, channels, ceil(height / 2), ceil(width / 2)). `planes` is in steps."""
        height, width = planes.shape[2:]
        padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
        detail = padded[:, :, 1:-1, 1:-1] - F.avg_pool2d(padded, 3, stride=1)
        detail = detail * (detail.abs() + 1).rsqrt()
        x = self.from_state(state.contiguous(memory_format=torch.channels_last))
        x = x + self.from_picture(detail.contiguous(memory_format=torch.channels_last))
        for block in self.blocks:
            x = x + block(x)
        out = F.pixel_shuffle(self.head(x).contiguous(), 2)[:, :, :height, :width]
        change, learned = out.split([3, LEARNED_FEATURES], 1)
        local = _differences(planes[:, :1], 2) + _differences(planes[:, 1:], 1)
        colour = planes * (step.view(-1, 1, 1, 1) / 128)
        return SirenInput(planes + 0.1 * change, torch.cat([learned, *local, colour], 1))
