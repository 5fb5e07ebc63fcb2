"""A checkerboard stored as two flat arrays, in which every neighbour is a plain slice.

Rows are padded to an odd pitch and laid end to end. The even places of that line are then one
colour of the checkerboard (phase 0) and the odd places the other (phase 1). A place within a phase
is a *site*. Sites in the padding hold zeros.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


@dataclass(frozen=True)
class Lattice:
    batch: int
    height: int
    width: int

    @property
    def pitch(self) -> int:
        return (self.width + 1) | 1

    @property
    def rows(self) -> int:
        """With the padding. Even, so that every picture of a batch starts in phase 0."""
        return self.height // 2 * 2 + 2

    @property
    def places(self) -> int:
        return self.batch * self.rows * self.pitch

    @property
    def sites(self) -> int:
        return self.places // 2

    @property
    def margin(self) -> int:
        """How many sites away a diagonal neighbour can be."""
        return self.pitch // 2 + 2

    def split(self, grid: Tensor, margins: bool = False) -> list[Tensor]:
        """(batch, rows, columns, channels) to two (channels, sites), with margins for `tap`."""
        padding = (0, self.pitch - grid.shape[2], 0, self.rows - grid.shape[1])
        line = F.pad(grid.permute(3, 0, 1, 2), padding).flatten(1)
        line = F.pad(line, (2 * self.margin * margins,) * 2)
        return [half.contiguous() for half in line.unflatten(1, (-1, 2)).unbind(2)]

    def join(self, halves: Sequence[Tensor]) -> Tensor:
        grid = torch.stack(list(halves), 2).view(-1, self.batch, self.rows, self.pitch)
        return grid[:, :, : self.height, : self.width].permute(1, 2, 3, 0)

    def from_parents(self, halves: Sequence[Tensor]) -> list[Tensor]:
        """For each site, its parent's values from the coarser level's halves."""
        above = Lattice(self.batch, (self.height + 1) // 2, (self.width + 1) // 2)
        batch, row, column = (
            torch.arange(n, device=halves[0].device) for n in (self.batch, self.height, self.width)
        )
        place = (batch[:, None, None] * above.rows + row[:, None] // 2) * above.pitch + column // 2
        indices = self.split((place % 2 * above.sites + place // 2)[..., None])
        both = torch.cat(list(halves), 1)
        return [both.gather(1, index.expand(len(both), -1)) for index in indices]

    def neighbour(self, phase: int, down: int, right: int) -> tuple[int, int]:
        """The neighbour's phase, and how many sites further on it is."""
        shift, other = divmod(phase + down * self.pitch + right, 2)
        return other, shift

    def tap(self, halves: Sequence[Tensor], phase: int, down: int, right: int) -> Tensor:
        """Each site's neighbour, from halves that have this lattice's margin."""
        other, shift = self.neighbour(phase, down, right)
        return halves[other].narrow(1, self.margin + shift, self.sites)


def _overlap(shift: int, count: int, available: int) -> tuple[slice, slice]:
    first = max(0, -shift)
    last = max(first, min(count, available - shift))
    return slice(first, last), slice(first + shift, last + shift)


class CrossMix(torch.autograd.Function):
    """A depthwise filter over a site and its four neighbours, which are all in the other phase.

    The gradient is written out because autograd would fill a whole tensor for each slice.
    """

    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor, weight: Tensor, shifts: list[int]) -> Tensor:
        ctx.save_for_backward(own, other, weight)
        ctx.overlaps = [_overlap(shift, own.shape[1], other.shape[1]) for shift in shifts]
        mixed = own * weight[:, :1]
        for tap, (here, there) in enumerate(ctx.overlaps, 1):
            mixed[:, here].addcmul_(other[:, there], weight[:, tap, None])
        return mixed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        (grad,) = grads
        own, other, weight = ctx.saved_tensors
        to_other = torch.zeros_like(other)
        for tap, (here, there) in enumerate(ctx.overlaps, 1):
            to_other[:, there].addcmul_(grad[:, here], weight[:, tap, None])
        to_weight = None
        if ctx.needs_input_grad[2]:
            pairs = [(grad, own), *((grad[:, a], other[:, b]) for a, b in ctx.overlaps)]
            to_weight = torch.stack([(a * b).sum(1) for a, b in pairs], 1)
        return grad * weight[:, :1], to_other, to_weight, None
