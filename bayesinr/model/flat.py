"""A SIREN's weights as one vector, layer after layer: the form that is fitted and coded."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bayesinr.model.siren import SirenPrior, layer_shapes, run_siren


class SirenShape(NamedTuple):
    dim_emb: int
    dim_hid: int
    num_layers: int
    dim_skip: int
    w0: float
    c: float

    @property
    def shapes(self) -> list[tuple[int, int]]:
        return layer_shapes(self.dim_emb, self.dim_hid, 3, self.num_layers, self.dim_skip)

    @property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.shapes)

    def layers(self, weights: Tensor) -> list[Tensor]:
        parts = weights.split([rows * columns for rows, columns in self.shapes], -1)
        return [part.unflatten(-1, shape) for part, shape in zip(parts, self.shapes, strict=True)]

    @staticmethod
    def flatten(layers: Sequence[Tensor]) -> Tensor:
        return torch.cat([layer.flatten(-2) for layer in layers], -1)

    def run(self, inputs: Tensor, weights: Tensor) -> Tensor:
        return run_siren(inputs, self.layers(weights), self.w0, self.dim_skip)

    def unfitted(self, init_std_scale: float = 0.5) -> SirenPrior:
        return SirenPrior(
            *(self.dim_emb, self.dim_hid, 3, self.num_layers, init_std_scale, self.w0, self.c),
            dim_skip=self.dim_skip,
        )


class WeightPrior(NamedTuple):
    shape: SirenShape
    mu: Tensor
    std: Tensor
    kl_shares: np.ndarray  # Each weight's average KL as an integer, which blocks are cut by.

    def module(self) -> SirenPrior:
        prior = self.shape.unfitted()
        for held, values in ((prior.prior_mu, self.mu), (prior.prior_std, self.std)):
            for index, layer in enumerate(self.shape.layers(values)):
                held[index] = torch.nn.Parameter(layer, requires_grad=False)
        return prior
