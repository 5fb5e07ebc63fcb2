"""A prior's tensors as the kernels take them, with a sample of the posterior if there is one."""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import FREQUENCIES, POSITIONS, SIDE
from bayesinr.codecs.jpeg.config import LAYERS
from bayesinr.codecs.jpeg.layout import ACTIVATION_UNIT, NETWORKS, WEIGHT_LIMIT, WEIGHT_UNIT
from bayesinr.codecs.jpeg.payload import STATE_BITS, Sample
from bayesinr.entropy.message import Message
from bayesinr.kernels.lanes import AnyArray, aligned_zeros
from bayesinr.priors.prior import Tensors

# A message's values are rounded to multiples of 1 / this, so that they do not depend on the last
# bits of a library's functions.
_VALUE_UNIT = 256


class Layer(NamedTuple):
    """One layer of a network at every position."""

    matrices: AnyArray  # int16 (POSITIONS, inputs / 2, 2 * units), with two inputs interleaved.
    biases: AnyArray  # float32 (POSITIONS, units), on the scale of an integer activation.


class Weights(NamedTuple):
    """All that codes one component. Every array but the layers' matrices is float32.

    `context` explains the edge predictions and the regressions, and `experts` the experts.
    """

    layers: tuple[Layer, ...]
    # (POSITIONS, 2, 16): the predictions from above and from the left. Each has eight taps for a
    # line of the neighbour's frequencies, and eight for the same line of this block's.
    taps: AnyArray
    blend: AnyArray  # (POSITIONS, 2): the weights of those two in the edge prediction.
    border: AnyArray  # From the neighbours' values to the experts' first entries, and to a DC.
    expert_taps: AnyArray  # (entries, EXPERTS, entries): each one's weights of the earlier entries.
    expert_gains: AnyArray  # (entries, EXPERTS): a miss is multiplied by this, and then squared.
    expert_odds: AnyArray  # (EXPERT_POSITIONS, EXPERTS): the weights when all energies are equal.
    expert_variances: AnyArray  # The same shape: a prediction's variance for an energy of 1.
    inheritance: AnyArray  # (REGRESSIONS, 2): the shares of their sums from above and the left.
    damping: AnyArray  # (REGRESSIONS,): what each adds to its sum of squares.
    resampling: AnyArray  # (2, 8, 16): from the frequencies of one block, or of two, to one's.


def weights_of(tensors: Tensors, sample: Sample | None = None) -> list[Weights]:
    """Return the weights of each network. A `sample` of the posterior moves their last layers."""
    layers = [tensors[name] for name in LAYERS]
    if sample is not None:
        layers[-1] = moved_layer(layers[-1], tensors["directions"], coordinates_of(tensors, sample))
    taps = tensors["taps"].copy()  # Its last eight taps are those of the block's own line.
    # A guide's block is known whole, so the taps for what is not yet coded must be 0.
    taps[..., SIDE:] *= np.arange(SIDE) < FREQUENCIES[..., None]
    resampling = np.stack([np.eye(SIDE, 2 * SIDE, dtype=np.float32), tensors["halving"]])
    return [
        Weights(
            layers=tuple(_kernel_layer(layer[network]) for layer in layers),
            taps=taps[network],
            blend=tensors["blend"][network].copy(),
            border=tensors["border"][network].copy(),
            expert_taps=tensors["expert_taps"][network].copy(),
            expert_gains=tensors["expert_gains"][network].copy(),
            expert_odds=tensors["expert_odds"][network].copy(),
            expert_variances=tensors["expert_variances"][network].copy(),
            inheritance=tensors["inheritance"].copy(),
            damping=tensors["damping"].copy(),
            resampling=resampling,
        )
        for network in range(NETWORKS)
    ]


def _kernel_layer(layer: np.ndarray) -> Layer:
    """Return a layer that is (POSITIONS, inputs + 1, units), with its bias last, for a kernel."""
    _, rows, units = layer.shape
    matrices = aligned_zeros((POSITIONS, rows // 2, 2 * units), np.int16)
    matrices[..., 0::2] = layer[:, 0:-1:2]
    matrices[..., 1::2] = layer[:, 1:-1:2]
    return Layer(matrices, layer[:, -1] * np.float32(ACTIVATION_UNIT / WEIGHT_UNIT))


def stored_layer(layer: np.ndarray) -> np.ndarray:
    """Return a layer's real weights as a prior's int16."""
    return np.rint(layer * WEIGHT_UNIT).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT).astype(np.int16)


def deviations_of(tensors: Tensors, width: int) -> np.ndarray:
    """Return the prior's deviation of each of the posterior's weights, times `width` sixteenths."""
    return tensors["prior_std"] * np.float32(width / 16)


def sent_weights(tensors: Tensors) -> np.ndarray:
    """Return the flat indices of the weights that a message has: those with a deviation."""
    return np.flatnonzero(tensors["prior_std"])


def message_of(tensors: Tensors, bits: int) -> Message:
    """Return the layout of a sample that has so many bits. It must have some weights."""
    return Message(tensors["kl_shares"].ravel()[sent_weights(tensors)], bits, STATE_BITS)


def coordinates_of(tensors: Tensors, sample: Sample) -> np.ndarray:
    """Return the weights that a sample stands for: (NETWORKS, POSITIONS, directions, OUTPUTS)."""
    deviations = deviations_of(tensors, sample.width)
    whitened = np.zeros_like(deviations)
    sent = sent_weights(tensors)
    if len(sent):
        stream = np.unpackbits(np.frombuffer(sample.message, np.uint8))
        values = message_of(tensors, len(stream)).whitened(stream).astype(np.float32)
        whitened.reshape(-1)[sent] = np.rint(values * _VALUE_UNIT) / _VALUE_UNIT
    return np.asarray(whitened * deviations)


def moved_layer(layer: np.ndarray, directions: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return an int16 layer plus `directions @ coordinates`, summed in a fixed order."""
    moved = layer * np.float32(1 / WEIGHT_UNIT)
    for direction in range(directions.shape[-1]):
        moved += directions[:, None, :, direction, None] * coordinates[..., None, direction, :]
    return stored_layer(moved)
