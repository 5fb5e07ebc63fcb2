"""SOAP (Vyas et al., 2024): Adam, run in the eigenbasis of each weight matrix's gradients.

The matrices here are so small that the rotations cost little beside a training step.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM, _VARIANCE = 0.93, 0.99
_REFRESH = 20  # Steps between eigenbases.


class _Matrix:
    def __init__(self, parameter: Tensor) -> None:
        self.parameter = parameter
        rows = parameter.detach().reshape(len(parameter), -1)
        # Biases and depthwise filters have nothing worth rotating between channels.
        self.sides = (0, 1) if rows.shape[1] > 9 or len(rows) < 10 else (1,)
        self.mean, self.variance = torch.zeros_like(rows), torch.zeros_like(rows)
        self.moments = {side: rows.new_zeros((rows.shape[side],) * 2) for side in self.sides}
        self.bases = {side: torch.eye(rows.shape[side]).to(rows) for side in self.sides}

    def rotate(self, x: Tensor, back: bool = False) -> Tensor:
        for side, basis in self.bases.items():
            turn = basis.T if back else basis
            x = x @ turn if side else turn.T @ x
        return x

    def direction(self, gradient: Tensor, count: int) -> Tensor:
        gradient = gradient.reshape(self.mean.shape)
        self.mean.lerp_(gradient, 1 - _MOMENTUM)
        self.variance.lerp_(self.rotate(gradient).square(), 1 - _VARIANCE)
        spread = self.variance.sqrt().add_(1e-12)
        direction = self.rotate(self.rotate(self.mean) / spread, back=True)
        for side, moment in self.moments.items():
            rows = gradient.T if side else gradient
            moment.addmm_(rows, rows.T, beta=_VARIANCE)
            if count % _REFRESH == 0 or count in (2, 5, 10):
                basis = torch.linalg.eigh(moment.double())[1].float()
                # Carry each variance over to the new directions that overlap its old one.
                share = (self.bases[side].T @ basis).square()
                self.variance = self.variance @ share if side else share.T @ self.variance
                self.bases[side] = basis
        unbias = (1 - _VARIANCE**count) ** 0.5 / (1 - _MOMENTUM**count)
        return direction.view(self.parameter.shape) * unbias


class Soap:
    def __init__(self, parameters: Iterable[Tensor], *, weight_decay: float) -> None:
        self.matrices = [_Matrix(parameter) for parameter in parameters]
        self.weight_decay, self.count = weight_decay, 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        self.count += 1
        for matrix in self.matrices:
            parameter = matrix.parameter
            if parameter.grad is not None:
                parameter.mul_(1 - learning_rate * self.weight_decay)
                parameter.sub_(matrix.direction(parameter.grad, self.count), alpha=learning_rate)
                parameter.grad = None
