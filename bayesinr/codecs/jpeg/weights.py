"""A prior's tensors as the kernels take them, with a sample of the posterior if there is one."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.config import LAYERS, WEIGHT_UNIT
from bayesinr.codecs.jpeg.layout import FREQUENCIES, NETWORKS, SIDE
from bayesinr.codecs.jpeg.payload import STATE_BITS, Sample
from bayesinr.entropy.message import Message
from bayesinr.kernels.lanes import AnyArray
from bayesinr.priors.prior import Tensors

# A message's values are rounded to multiples of 1 / this, so that libraries' last bits cannot tell.
_VALUE_UNIT = 256


class Weights(NamedTuple):
    """All that codes one component. Every array is float32."""

    first_layer: AnyArray  # Each layer is (POSITIONS, inputs + 1, outputs), with its bias last.
    second_layer: AnyArray
    output_layer: AnyArray
    # (POSITIONS, 2, 16): the predictions from above and from the left. Each has eight taps for a
    # line of the neighbour's frequencies, and eight for the same line of this block's.
    taps: AnyArray
    blend: AnyArray  # (POSITIONS, 2): the weights of those two in the edge prediction.
    inheritance: AnyArray  # (TERMS, 2): the shares of a regression's sums from above and the left.
    damping: AnyArray  # (TERMS,): what a regression adds to its sum of squares.
    resampling: AnyArray  # (2, 8, 16): from the frequencies of one block, or of two, to one's.
    tails: AnyArray  # (2, TAIL_ENTRIES): the light and the heavy distribution's mass above a point.


def weights_of(tensors: Tensors, sample: Sample | None = None) -> list[Weights]:
    """Return the weights of each network. A `sample` of the posterior moves their last layers."""
    first, second, output = (tensors[name] * np.float32(1 / WEIGHT_UNIT) for name in LAYERS)
    if sample is not None:
        output = moved_layer(output, tensors["directions"], coordinates_of(tensors, sample))
    taps = tensors["taps"].copy()
    # A guide's block is known whole, so the taps for what is not yet coded must be 0.
    taps[..., SIDE:] *= np.arange(SIDE) < FREQUENCIES[..., None]
    resampling = np.stack([np.eye(SIDE, 2 * SIDE, dtype=np.float32), tensors["halving"]])
    return [
        Weights(
            first_layer=first[network],
            second_layer=second[network],
            output_layer=output[network],
            taps=taps[network],
            blend=tensors["blend"][network].copy(),
            inheritance=tensors["inheritance"].copy(),
            damping=tensors["damping"].copy(),
            resampling=resampling,
            tails=tensors["tails"].copy(),
        )
        for network in range(NETWORKS)
    ]


def deviations_of(tensors: Tensors, width: int) -> np.ndarray:
    """Return the prior's deviation of each of the posterior's weights, at a sample's `width`."""
    return tensors["prior_std"] * np.float32(width / 16)


def message_of(tensors: Tensors, bits: int) -> Message:
    """Return the layout of a sample that has so many bits."""
    return Message(tensors["kl_shares"].ravel(), bits, STATE_BITS)


def coordinates_of(tensors: Tensors, sample: Sample) -> np.ndarray:
    """Return the weights that a sample stands for: (NETWORKS, POSITIONS, directions, OUTPUTS)."""
    stream = np.unpackbits(np.frombuffer(sample.message, np.uint8))
    values = message_of(tensors, len(stream)).whitened(stream).astype(np.float32)
    rounded = np.rint(values * _VALUE_UNIT) / _VALUE_UNIT
    deviations = deviations_of(tensors, sample.width)
    return rounded.reshape(deviations.shape) * deviations


def moved_layer(layer: np.ndarray, directions: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return `layer + directions @ coordinates`, summed in an order that every machine keeps."""
    for direction in range(directions.shape[-1]):
        layer = layer + directions[..., direction, None] * coordinates[..., None, direction, :]
    return layer
