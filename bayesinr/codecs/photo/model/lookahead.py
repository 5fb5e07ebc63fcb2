"""The encoder's network that shifts the trellis's targets, in torch. It passes no gradient on.

It reads *gaps*: how far the decoder's picture is from the target so far, at nearby coefficients.
`photo/lookahead.py` is the same network for the kernels.
"""

import torch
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
    """Return the named network's shifts in local steps, (colours, sites).

    `features` is (LOOKAHEAD_FEATURES, sites).
    """

    def dense(layer: str, inputs: Tensor) -> Tensor:
        bias, weight = (weights[f"{name}.{layer}.{part}"] for part in ("bias", "weight"))
        return torch.addmm(bias, weight, inputs)

    return SHIFT_SCALE * limited(dense("project", limited(dense("expand", features), 0)))


class Lookahead:
    """The gaps of one level, which it keeps up to date as the passes are coded."""

    @torch.no_grad()
    def __init__(self, level: Level, low: Tensor, bands: list[Tensor]) -> None:
        """`bands` are the target's and `low` is the decoder's, all in local steps."""
        self.weights, self.tier, self.lattice = level.weights, level.tier.name, level.lattice
        self._zeros = low.new_zeros(1, self.lattice.sites)
        self._level_feature = self._zeros + min(level.index, LOOKAHEAD_LEVELS) / 2
        # By band and phase. Until a coefficient is coded, the decoder has the reference's, or 0.
        self.gaps = [self.lattice.split(squash(bands[LOW] - low), margins=True)]
        for number, band in enumerate(bands[1:], 1):
            halves = self.lattice.split(band, margins=True)
            if level.reference:
                torch._foreach_sub_(halves, level.reference[number])
            self.gaps.append([*map(squash, halves)])

    @torch.no_grad()
    def shifts(self, slot: Slot, wanted: Tensor, mean: Tensor, parameters: Tensor) -> Tensor:
        """Return the shifts of a slot's targets. `parameters` is (colours, PARAMETERS, sites)."""
        gaps = torch.stack(
            [
                self.lattice.tap(self.gaps[band], slot.phase, down, right)[colour]
                for band, colour, down, right in GAP_TAPS[slot.band, slot.colours.start]
            ]
        )
        signed = squash(torch.stack([wanted - mean, mean], 1))
        of_site = torch.cat([signed, signed.abs(), parameters / 4], 1).flatten(0, 1)
        unused_count = LOOKAHEAD_FEATURES - len(gaps) - SIZED_GAPS - len(of_site) - 1
        unused = self._zeros.expand(unused_count, -1)
        features = torch.cat([gaps, gaps[:SIZED_GAPS].abs(), of_site, unused, self._level_feature])
        name = lookahead_name(self.tier, slot.number, slot.colours.start)
        return shifts_of(self.weights, name, features) * slot.valid

    @torch.no_grad()
    def take_errors(self, slot: Slot, errors: Tensor) -> None:
        """Replace the gaps of a slot that has been coded with its errors."""
        gaps = self.lattice.tap(self.gaps[slot.band], slot.phase, 0, 0)[slot.colours]
        gaps.lerp_(squash(errors), slot.valid)
