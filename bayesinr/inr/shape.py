"""A SIREN's weights as one vector, layer after layer: the form that is fitted and coded."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

# A tile's coordinates run from -REACH to REACH. At 1, the lowest frequency would wrap around, and
# the network could not tell a tile's left edge from its right.
REACH = 0.75

SHARES_PER_NAT = 4096


def weight_std(dim_in: int, is_first: bool, w0: float, c: float) -> float:
    """SIREN's scale of a layer's weights (Sitzmann et al., 2020)."""
    return 1 / dim_in if is_first else math.sqrt(c / dim_in) / w0


def frequencies(dim_in: int, dim_emb: int, top_frequency: float) -> np.ndarray:
    """Of the Fourier embedding, in radians. Each coordinate has a cosine and a sine of each."""
    return math.pi * top_frequency ** np.linspace(0, 1, dim_emb // (2 * dim_in))


class SirenShape(NamedTuple):
    dim_emb: int
    dim_hid: int
    num_layers: int
    dim_skip: int = 0  # This many of the last inputs also reach the output through a linear layer.
    w0: float = 30.0
    c: float = 6.0
    dim_out: int = 3

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (inputs + 1, outputs). The skip comes last."""
        widths = [self.dim_emb, *[self.dim_hid] * (self.num_layers - 1), self.dim_out]
        shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(widths)]
        return [*shapes, (self.dim_skip + 1, self.dim_out)] if self.dim_skip else shapes

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.shapes))

    @property
    def scales(self) -> np.ndarray:
        """Each weight's `weight_std`."""
        each = [weight_std(x[0] - 1, not n, self.w0, self.c) for n, x in enumerate(self.shapes)]
        return np.repeat(each, [*map(math.prod, self.shapes)]).astype(np.float32)

    def layers(self, weights: Any) -> list[Any]:
        """Views of an array or a tensor, whose last axis is the weights."""
        ends = itertools.pairwise(itertools.accumulate(map(math.prod, self.shapes), initial=0))
        return [
            weights[..., start:stop].reshape(*weights.shape[:-1], *shape)
            for (start, stop), shape in zip(ends, self.shapes, strict=True)
        ]


class WeightPrior(NamedTuple):
    shape: SirenShape
    mu: np.ndarray
    std: np.ndarray
    kl_shares: np.ndarray  # Each weight's average KL as an integer, which its bits follow.

    @classmethod
    def unfitted(cls, shape: SirenShape, std_scale: float, seed: int) -> "WeightPrior":
        """Its mean is one SIREN's random start, so that all posteriors begin in one basin."""
        mu = np.random.default_rng(seed).uniform(-11 / 12, 11 / 12, shape.size).astype(np.float32)
        return cls(
            shape, mu * shape.scales, std_scale * shape.scales, np.ones(shape.size, np.int32)
        )

    def weights(self, whitened: np.ndarray) -> np.ndarray:
        return self.mu + self.std * whitened
