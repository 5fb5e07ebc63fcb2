"""From decoded latents to what the SIREN reads at each pixel. Float: nothing here is coded."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEARNED_FEATURES = 16
LOCAL_FEATURES = 43  # 24 luma and 16 chroma differences from neighbours, and the colour itself.
FEATURES = LEARNED_FEATURES + LOCAL_FEATURES
_CPU_PIECE_PIXELS = 2**14  # So that a piece's features fit in the cache.


class SirenInput(NamedTuple):
    base: Tensor  # (batch, 3, height, width): the SIREN's output is added to this. In steps.
    features: Tensor  # (batch, FEATURES, height, width)


def _differences(padded: Tensor, radius: int) -> Tensor:
    """From each pixel to those around it, neighbour by neighbour. `padded` has a border of 2."""
    height, width = padded.shape[2] - 4, padded.shape[3] - 4
    near = range(2 - radius, 3 + radius)
    offsets = [(y, x) for y in near for x in near if (y, x) != (2, 2)]
    around = torch.stack([padded[:, :, y : y + height, x : x + width] for y, x in offsets], 1)
    difference = around.sub_(padded[:, None, :, 2:-2, 2:-2]).flatten(1, 2)
    # Keep small differences, which may be ringing, and flatten large ones, which are edges.
    return (
        difference * torch.addcmul(padded.new_ones(()), difference, difference, value=0.25).rsqrt_()
    )


def siren_inputs(
    learned: Tensor, planes: Tensor, step: Tensor, rows: range
) -> Iterator[SirenInput]:
    """For some rows of `planes`, in pieces, from what `Synthesis` gave for all of them."""
    fitting = max(_CPU_PIECE_PIXELS // planes[:, 0, 0].numel(), 4)
    count = fitting if planes.is_cpu else len(rows)
    padded = F.pad(planes, (2, 2, 2, 2), mode="replicate")
    parts = learned[:, :, rows.start : rows.stop].split(count, 2)
    for top, part in zip(rows[::count], parts, strict=True):
        near = padded[:, :, top : top + part.shape[2] + 4]
        own, (change, features) = near[:, :, 2:-2, 2:-2], part.split([3, LEARNED_FEATURES], 1)
        local = [_differences(near[:, :1], 2), _differences(near[:, 1:], 1)]
        colour = own * (step.view(-1, 1, 1, 1) / 128)
        yield SirenInput(own + 0.1 * change, torch.cat([features, *local, colour], 1))


class _Block(nn.Module):
    """On (batch, height, width, channels)."""

    def __init__(self, channels: int, hidden: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(channels, channels, 3, padding=1, groups=channels, bias=False)
        self.expand, self.project = nn.Linear(channels, hidden), nn.Linear(hidden, channels)

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.mix(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(0, 2)
        return x + self.project(self.expand(mixed).relu_()).view(x.shape)


class Synthesis(nn.Module):
    """A small residual network at half resolution, over the finest state and the picture."""

    def __init__(self, *, channels: int, hidden: int, blocks: int) -> None:
        super().__init__()
        self.reach = blocks + 2  # In half-resolution rows.
        self.from_state = nn.Linear(channels, channels)
        self.from_picture = nn.Conv2d(3, channels, 4, stride=2, padding=1, bias=False)
        self.blocks = nn.Sequential(*(_Block(channels, hidden) for _ in range(blocks)))
        self.head = nn.Linear(channels, 4 * (3 + LEARNED_FEATURES))

    def forward(self, state: Tensor, planes: Tensor) -> Tensor:
        """A change to `planes`, then the learned features. `state` is at half their resolution.

        `state` is (channels, batch, rows, columns). The others are (batch, channels, ...).
        """
        height, width = planes.shape[2:]
        padded = F.pad(planes, (1, 1 + width % 2, 1, 1 + height % 2), mode="replicate")
        rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
        detail = padded[:, :, 1:-1, 1:-1] - (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
        detail = detail * (detail.abs() + 1).rsqrt()
        x = self.from_picture(detail.contiguous(memory_format=torch.channels_last))
        x = self.from_state(state.flatten(1).T).view(*state.shape[1:], -1) + x.permute(0, 2, 3, 1)
        out = torch.addmm(self.head.bias[:, None], self.head.weight, self.blocks(x).flatten(0, 2).T)
        out = F.pixel_shuffle(out.view(-1, *state.shape[1:]).transpose(0, 1), 2)
        return out[:, :, :height, :width]
