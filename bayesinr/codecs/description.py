"""What can be said of a lossy payload without decoding it.

The `info` command imports this module, so it imports no numpy.
"""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import numpy as np

    from bayesinr.inr.network.shape import SirenShape


class Referred(IntEnum):
    """The earlier picture that a payload is predicted from."""

    NOTHING = 0
    PAGE = 1  # The same band of the page before, or of the last page of the file's reference.
    BAND = 2  # The band before.


class Description(NamedTuple):
    """What `info` reports of one payload."""

    facts: dict[str, Any]  # The settings that it was coded with, by their names in the report.
    sizes: dict[str, int]  # The bytes of each of its parts.
    # The bits that code each posterior, or each layer's share of them, which is its budget of KL.
    posterior_bits: dict[str, float] = {}


def layer_bits(shape: SirenShape, kl_shares: np.ndarray, bits: int) -> dict[str, float]:
    """Return each layer's part of the `bits` that code a SIREN's weights, by the layer's name.

    A message shares its bits among the weights in proportion to `kl_shares`, which holds the KL
    that the prior expects of each weight.
    """
    layer_shares = [int(layer.sum(dtype=int)) for layer in shape.layers(kl_shares)]
    names = [f"siren_layer_{number}" for number in range(1, shape.num_layers + 1)]
    names.append("siren_skip")  # Only a SIREN with a skip connection has this further layer.
    total = sum(layer_shares)
    return {name: bits * share / total for name, share in zip(names, layer_shares, strict=False)}
