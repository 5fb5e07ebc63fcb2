"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

The matrices here are so small that the rotations cost little beside a training step.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from bayesinr.training.ranks import Ranks

_MOMENTUM, _VARIANCE, _WEIGHT_DECAY = 0.93, 0.99, 0.01
_REFRESH = 20  # Steps between eigenbases.
_WARM_STEPS, _ALIGN_STEPS = 50, 100


class _Matrices:
    """The parameters of one shape, stacked, so that a step is a few kernels for all of them."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self.parameters = parameters
        rows = torch.stack([x.detach().reshape(len(x), -1) for x in parameters])
        count, *shape = rows.shape
        # Biases and depthwise filters have nothing worth rotating between channels.
        sides = (0, 1) if shape[1] > 9 or shape[0] < 10 else (1,)
        self.mean = torch.zeros_like(rows)
        self.variance = torch.zeros_like(rows)  # Unlike the mean, it is kept in the eigenbases.
        self.moments = {side: rows.new_zeros(count, shape[side], shape[side]) for side in sides}
        self.bases = {side: torch.eye(shape[side]).to(rows).repeat(count, 1, 1) for side in sides}

    def _rotated(self, x: Tensor, back: bool = False) -> Tensor:
        """Return `x` in the eigenbases, or with `back`, out of them."""
        for side, basis in self.bases.items():
            turn = basis.mT if back else basis
            x = x @ turn if side else turn.mT @ x
        return x

    def direction(self, gradient: Tensor) -> Tensor:
        """Take in the stacked gradients, and return Adam's step for a learning rate of 1."""
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.lerp_(self._rotated(gradient).square(), 1 - _VARIANCE)
        for side, moment in self.moments.items():
            rows = gradient.mT if side else gradient
            moment.baddbmm_(rows, rows.mT, beta=_VARIANCE)
        return self._rotated(self._rotated(self.mean) / self.variance.sqrt().add_(1e-12), back=True)

    def refresh(self) -> None:
        """Take the eigenbases of the gradients' recent second moments."""
        for side, moment in self.moments.items():
            # On the host: a GPU is slower at matrices this small, and Apple's has no float64.
            _, vectors = torch.linalg.eigh(moment.cpu().double().nan_to_num(0, 0, 0))
            basis = vectors.float().to(moment)
            # Carry each variance over to the new directions that overlap its old one.
            share = (self.bases[side].mT @ basis).square()
            self.variance = self.variance @ share if side else share.mT @ self.variance
            self.bases[side] = basis


class Soap:
    """The optimiser. It also averages over ranks, clips, warms up and decays the rate."""

    def __init__(
        self, parameters: Iterable[Tensor], ranks: Ranks, *, warm_steps: int = _WARM_STEPS
    ) -> None:
        self.parameters, self.ranks, self.warm_steps = [*parameters], ranks, warm_steps
        alike = defaultdict[tuple[int, int], list[int]](list)
        for number, parameter in enumerate(self.parameters):
            alike[len(parameter), parameter[0].numel()].append(number)
        self._groups = [(x, _Matrices([self.parameters[n] for n in x])) for x in alike.values()]
        self._usual_norm = self.parameters[0].new_full((), math.inf)
        self.count = 0  # The steps so far.

    def _clipped(self, gradient: Tensor) -> Tensor:
        """Return the gradient cut to a little over the usual norm, or zeros if it is not finite."""
        norm = gradient.norm()
        usual = self._usual_norm
        moved = torch.where(
            usual.isfinite(), usual + 0.05 * (norm.minimum(3 * usual) - usual), norm
        )
        self._usual_norm = torch.where(norm.isfinite() & (norm > 0), moved, usual)
        return (gradient * (1.5 * usual / (norm + 1e-12)).clamp(max=1)).nan_to_num(0, 0, 0)

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float, left: float) -> None:
        """Move the parameters in place. The gradients may be cut up in any way, in their order.

        `left` falls to 0 as the fit ends. Once it is below 1, the rate falls with it.
        """
        self.count += 1
        whole = self._clipped(self.ranks.mean(torch.cat([x.flatten() for x in gradients])))
        parts = whole.split([x.numel() for x in self.parameters])
        rate = learning_rate * min(1, self.count / self.warm_steps, left)
        unbias = (1 - _VARIANCE**self.count) ** 0.5 / (1 - _MOMENTUM**self.count)
        for numbers, group in self._groups:
            moves = group.direction(torch.stack([parts[n] for n in numbers]).view_as(group.mean))
            shaped = [move.view_as(x) for move, x in zip(moves, group.parameters, strict=True)]
            torch._foreach_mul_(group.parameters, 1 - rate * _WEIGHT_DECAY)
            torch._foreach_add_(group.parameters, shaped, alpha=-rate * unbias)

    @property
    def is_refresh_due(self) -> bool:
        """Return whether the last step is followed by new eigenbases, which wait for the device."""
        return self.count % _REFRESH == 0 or self.count in (2, 5, 10)

    def between_steps(self) -> None:
        """Do the rare work that waits: refresh the eigenbases, and align the ranks."""
        if self.is_refresh_due:
            for _, group in self._groups:
                group.refresh()
        if self.count % _ALIGN_STEPS == 1:
            self.ranks.align(self.parameters)
