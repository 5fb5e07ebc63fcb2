"""The encoder's network, as `photo.lookahead` has it. No gradient passes through it."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.photo.architecture import lookahead_name
from bayesinr.codecs.photo.layout import (
    GAP_TAPS,
    LOOKAHEAD_FEATURES,
    LOOKAHEAD_LEVELS,
    LOW,
    SHIFT_SCALE,
    SIZED_GAPS,
)
from bayesinr.codecs.photo.model.context import Level, Slot, Weights, limited, squash


def shifts_of(weights: Weights, name: str, features: Tensor) -> Tensor:
    """From (LOOKAHEAD_FEATURES, sites) to (colours, sites), in local steps."""

    def dense(layer: str, inputs: Tensor) -> Tensor:
        bias, weight = (weights[f"{name}.{layer}.{part}"] for part in ("bias", "weight"))
        return torch.addmm(bias, weight, inputs)

    return SHIFT_SCALE * limited(dense("project", limited(dense("expand", features), 0)))


class Lookahead:
    @torch.no_grad()
    def __init__(self, level: Level, low: Tensor, bands: list[Tensor]) -> None:
        """`bands` are the target's and `low` is the decoder's, all in local steps."""
        self.weights, self.tier, self.lattice = level.weights, level.tier.name, level.lattice
        self.gaps = [self.lattice.split(squash(bands[LOW] - low), True)]
        for number, band in enumerate(bands[1:], 1):
            halves = self.lattice.split(band, True)
            if level.known:
                torch._foreach_sub_(halves, level.known[number])
            self.gaps.append([*map(squash, halves)])

    @torch.no_grad()
    def shifts(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Tensor:
        """`parameters` is (colours, PARAMETERS, sites)."""
        taps = GAP_TAPS[slot.band, slot.colours.start]
        gaps = torch.stack([self.lattice.tap(self.gaps[b], slot.phase, *x)[c] for b, c, *x in taps])
        own = squash(torch.stack([wanted - mean, mean], 1))
        own = torch.cat([own, own.abs(), parameters / 4], 1).flatten(0, 1)
        features = torch.cat([gaps, gaps[:SIZED_GAPS].abs(), own])
        features = F.pad(features, (0, 0, 0, LOOKAHEAD_FEATURES - len(features)))
        features[-1] = min(slot.level, LOOKAHEAD_LEVELS) / 2
        name = lookahead_name(self.tier, slot.number, slot.colours.start)
        return shifts_of(self.weights, name, features) * slot.valid

    @torch.no_grad()
    def take_errors(self, slot: Slot, errors: Tensor) -> None:
        own = self.lattice.tap(self.gaps[slot.band], slot.phase, 0, 0)[slot.colours]
        own[:] = torch.where(slot.valid > 0, squash(errors), own)
