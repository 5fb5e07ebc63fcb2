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
    """The layout of a batch of grids, which all lie in one line."""

    batch: int
    height: int
    width: int

    @property
    def pitch(self) -> int:
        """Return the length of a row with its padding."""
        return (self.width + 1) | 1

    @property
    def rows(self) -> int:
        """Return the rows with the padding: an even number, so each picture starts in phase 0."""
        return self.height // 2 * 2 + 2

    @property
    def places(self) -> int:
        return self.batch * self.rows * self.pitch

    @property
    def sites(self) -> int:
        return self.places // 2

    @property
    def margin(self) -> int:
        """Return how many sites away a diagonal neighbour can be."""
        return self.pitch // 2 + 2

    def split(self, grid: Tensor, *, margins: bool = False) -> list[Tensor]:
        """Return the two phases of a (batch, rows, columns, channels) grid, as (channels, sites).

        With `margins`, each has the zeros at both ends that `tap` needs.
        """
        padding = (0, self.pitch - grid.shape[2], 0, self.rows - grid.shape[1])
        line = F.pad(grid.permute(3, 0, 1, 2), padding).flatten(1)
        if margins:
            line = F.pad(line, (2 * self.margin, 2 * self.margin))
        return [*line.unflatten(1, (-1, 2)).permute(2, 0, 1).contiguous()]

    def join(self, halves: Sequence[Tensor]) -> Tensor:
        """Return the grid that `split` would turn into these halves."""
        grid = torch.stack(list(halves), 2).view(-1, self.batch, self.rows, self.pitch)
        return grid[:, :, : self.height, : self.width].permute(1, 2, 3, 0)

    def from_parents(self, halves: Sequence[Tensor]) -> list[Tensor]:
        """Return each site's parent's values, from the halves of the next coarser level."""
        above = Lattice(self.batch, (self.height + 1) // 2, (self.width + 1) // 2)
        batch, row, column = (
            torch.arange(n, device=halves[0].device) for n in (self.batch, self.height, self.width)
        )
        place = (batch[:, None, None] * above.rows + row[:, None] // 2) * above.pitch + column // 2
        indices = self.split((place % 2 * above.sites + place // 2)[..., None])
        both = torch.cat(list(halves), 1)
        return [both.gather(1, index.expand(len(both), -1)) for index in indices]

    def neighbour(self, phase: int, down: int, right: int) -> tuple[int, int]:
        """Return a neighbour's phase, and how many sites further on it is."""
        shift, other = divmod(phase + down * self.pitch + right, 2)
        return other, shift

    def tap(self, halves: Sequence[Tensor], phase: int, down: int, right: int) -> Tensor:
        """Return a view of each site's neighbour, from halves that were split with margins."""
        other, shift = self.neighbour(phase, down, right)
        return halves[other].narrow(1, self.margin + shift, self.sites)


def _overlap(shift: int, count: int, available: int) -> tuple[slice, slice]:
    """Return the sites that have a neighbour `shift` further on, and those neighbours."""
    first = max(0, -shift)
    last = max(first, min(count, available - shift))
    return slice(first, last), slice(first + shift, last + shift)


class CrossMix(torch.autograd.Function):
    """A depthwise filter over a site and its four neighbours, which are all in the other phase.

    The gradient is written out because autograd would fill a whole tensor for each slice.
    """

    @staticmethod
    def forward(
        ctx: Any, centre: Tensor, other: Tensor, weight: Tensor, shifts: list[int]
    ) -> Tensor:
        """Return the filtered phase. `weight` is (channels, 5), with the site's own tap first."""
        ctx.save_for_backward(centre, other, weight)
        ctx.shifts = shifts
        ctx.overlaps = [_overlap(shift, centre.shape[1], other.shape[1]) for shift in shifts]
        mixed = centre * weight[:, :1]
        for tap, (here, there) in enumerate(ctx.overlaps, 1):
            mixed[:, here].addcmul_(other[:, there], weight[:, tap, None])
        return mixed

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor | None, None]:
        """Return the gradients by both phases, and by the weight if that is wanted."""
        (grad,) = grads
        centre, other, weight = ctx.saved_tensors
        grad_other = torch.zeros_like(other)
        for tap, (here, there) in enumerate(ctx.overlaps, 1):
            grad_other[:, there].addcmul_(grad[:, here], weight[:, tap, None])
        grad_weight = None
        if ctx.needs_input_grad[2]:
            reach = max(map(abs, ctx.shifts))
            padded = F.pad(other, (reach, reach))
            neighbours = [padded.narrow(1, reach + shift, other.shape[1]) for shift in ctx.shifts]
            grad_weight = torch.stack([centre, *neighbours], 1).mul_(grad[:, None]).sum(2)
        return grad * weight[:, :1], grad_other, grad_weight, None
