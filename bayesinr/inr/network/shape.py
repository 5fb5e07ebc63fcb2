"""A SIREN's sizes, and its weights as one vector, which is the form that is fitted and coded.

A SIREN is a network whose hidden layers apply `sin(w0 * x)`, and whose last layer is linear. It may
also have a *skip*: one more linear layer, from its last few inputs straight to its outputs. A
*layer* is a matrix of (inputs + 1, outputs), with the bias as its last row. The *weights* are all
the layers end to end, row by row, with the skip last. This module needs no torch.
"""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

# A tile's coordinates run from -REACH to REACH. At 1, the lowest frequency would wrap around, and
# the network could not tell a tile's left edge from its right.
REACH = 0.75

SHARES_PER_NAT = 4096  # The unit of `WeightPrior.kl_shares`.
INITIAL_RANGE = 11 / 12  # A weight starts within this many times its `weight_std` of 0.


def weight_std(dim_in: int, is_first: bool, w0: float, c: float) -> float:
    """Return the scale of the weights of a layer with `dim_in` inputs (Sitzmann et al., 2020)."""
    return 1 / dim_in if is_first else math.sqrt(c / dim_in) / w0


def frequencies(dim_in: int, dim_emb: int, top_frequency: float) -> np.ndarray:
    """Return a Fourier embedding's frequencies in radians, from pi to `top_frequency` times pi.

    Each of the `dim_in` coordinates has a cosine and a sine of each, which make `dim_emb` features.
    """
    return math.pi * top_frequency ** np.linspace(0, 1, dim_emb // (2 * dim_in))


class SirenShape(NamedTuple):
    """The sizes and the constants of a SIREN."""

    dim_emb: int  # The number of inputs.
    dim_hid: int  # The width of each hidden layer.
    num_layers: int  # This counts the linear last layer, but not the skip.
    dim_skip: int = 0  # The skip reads this many of the last inputs. With 0 there is no skip.
    w0: float = 30.0  # The factor inside each sine.
    c: float = 6.0  # It scales the weights of all layers but the first. See `weight_std`.
    dim_out: int = 3

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Return each layer's (inputs + 1, outputs). Any skip comes last."""
        hidden_widths = [self.dim_hid] * (self.num_layers - 1)
        widths = [self.dim_emb, *hidden_widths, self.dim_out]
        shapes = [(inputs + 1, outputs) for inputs, outputs in itertools.pairwise(widths)]
        if self.dim_skip:
            shapes.append((self.dim_skip + 1, self.dim_out))
        return shapes

    @property
    def size(self) -> int:
        """Return the number of weights, with the biases."""
        return sum(rows * columns for rows, columns in self.shapes)

    @property
    def scales(self) -> np.ndarray:
        """Return the `weight_std` of each weight's layer, as a float32 vector."""
        scales = []
        for index, (rows, columns) in enumerate(self.shapes):
            scale = weight_std(rows - 1, index == 0, self.w0, self.c)
            scales.append(np.full(rows * columns, scale, np.float32))
        return np.concatenate(scales)

    def layers(self, weights: Any) -> list[Any]:
        """Return each layer as a view of `weights`, an array or a tensor of (..., size)."""
        layers = []
        start = 0
        for rows, columns in self.shapes:
            stop = start + rows * columns
            layers.append(weights[..., start:stop].reshape(*weights.shape[:-1], rows, columns))
            start = stop
        return layers


class WeightPrior(NamedTuple):
    """An independent Gaussian over each of a SIREN's weights. The arrays are all (weights,)."""

    shape: SirenShape
    mu: np.ndarray  # The means.
    std: np.ndarray  # The standard deviations.
    # The KL that a posterior spends on each weight on average, as a whole number of shares. The
    # bits of a coded sample are divided among the weights in proportion.
    kl_shares: np.ndarray

    @classmethod
    def unfitted(cls, shape: SirenShape, std_scale: float, seed: int) -> "WeightPrior":
        """Return a prior to start a fit from, with deviations of `std_scale` times `weight_std`.

        Its mean is one SIREN's random start, so that all posteriors begin in one basin.
        """
        rng = np.random.default_rng(seed)
        draws = rng.uniform(-INITIAL_RANGE, INITIAL_RANGE, shape.size).astype(np.float32)
        equal_shares = np.ones(shape.size, np.int32)
        return cls(shape, draws * shape.scales, std_scale * shape.scales, equal_shares)

    def weights(self, whitened: np.ndarray) -> np.ndarray:
        """Return the weights that lie `whitened` standard deviations from the means."""
        return self.mu + self.std * whitened
