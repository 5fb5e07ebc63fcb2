"""The field's posterior, which has a closed form, and its way through the trellis."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.field import coded_levels
from bayesinr.codecs.bayes.layout import LEVELS_PER_BIT, noise_of
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.bayes.weights import Segment, Weights
from bayesinr.entropy import viterbi
from bayesinr.kernels.threads import Threads


class CodedField(NamedTuple):
    stream: np.ndarray
    kl_bits: float


def expected_bits(levels: np.ndarray) -> float:
    """The KL of a picture that is just as its prior expects."""
    return int(coded_levels(levels).sum()) / LEVELS_PER_BIT


def code_field(
    tiled: Tiled, side: Side, levels: np.ndarray, bits: int, state_bits: int, threads: Threads
) -> CodedField:
    """In units of the noise, a weight of variance `v` has the prior N(0, v - 1).

    Where the picture gives it the value `x`, its posterior is N(x (v - 1) / v, (v - 1) / v).
    """
    weights, stream = Weights(levels, side.coarse.size, bits, state_bits), np.zeros(bits, np.uint8)

    def code(segment: Segment, values: np.ndarray, first: int) -> float:
        message, slots, variance = weights.message(segment)
        variance = variance.astype(float)
        mean, std = values[slots - first] * np.sqrt(variance - 1) / variance, variance**-0.5
        stream[segment.bits] = viterbi.encode(message, mean, std)
        return float((mean**2 + std**2 - 1 + np.log(variance)).sum()) / 2

    # The tiles are predicted from their means as the decoder will have them.
    coarse = [x for x in weights.segments if not x.slots.start]
    nats = sum(code(x, tiled.coarse_values(noise_of(side.grade)), 0) for x in coarse)
    means = side.coarse.synthesise(weights.read_coarse(stream))
    values, fine = tiled.fine_values(side, means).ravel(), weights.segments[len(coarse) :]
    nats += sum(threads.map(lambda x: code(x, values, side.coarse.size), fine))
    return CodedField(stream, nats / math.log(2))
