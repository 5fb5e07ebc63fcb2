"""The field's posterior, which has a closed form, and its way through the trellis."""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.choosing import Tiled
from bayesinr.codecs.bayes.field import coded_log_variances
from bayesinr.codecs.bayes.layout import LOG_VARIANCE_PER_BIT, noise_of
from bayesinr.codecs.bayes.side import Side
from bayesinr.codecs.bayes.weights import Segment, Weights
from bayesinr.entropy.viterbi import Search
from bayesinr.runtime.devices import Machine

_BETA_OCTAVES = 12


class CodedField(NamedTuple):
    stream: np.ndarray
    kl_bits: float


def expected_bits(log_variances: np.ndarray) -> float:
    """The KL of a picture that is just as its prior expects."""
    return int(coded_log_variances(log_variances).sum()) / LOG_VARIANCE_PER_BIT


def tempered(
    values: np.ndarray, variance: np.ndarray, nats: float, fills: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The whitened means and deviations of least `error + beta * KL`, with a KL within `nats`.

    In units of the noise, a weight of variance `v` has the prior N(0, s), with s = v - 1. Where the
    picture gives it the value `x`, its posterior is N(x s / (s + beta), beta s / (s + beta)).
    Beta is 1 unless that overruns, or the KL `fills` its budget.
    """
    spreads, kind, counts = np.unique(variance - 1, return_inverse=True, return_counts=True)
    squares, low, high = (
        np.bincount(kind, values**2),
        -_BETA_OCTAVES * float(fills),
        5.0 * _BETA_OCTAVES,
    )

    def kl_at(octaves: float) -> float:
        left = 2**octaves / (spreads + 2**octaves)
        return (
            float(
                squares @ (spreads / (spreads + 2**octaves) ** 2)
                + counts @ (left - 1 - np.log(left))
            )
            / 2
        )

    high = low if kl_at(low) <= nats else high
    while high - low > 1e-4:
        middle = (low + high) / 2
        low, high = (low, middle) if kl_at(middle) <= nats else (middle, high)
    total = variance - 1 + 2**high
    return values * np.sqrt(variance - 1) / total, np.sqrt(2**high / total)


def code_field(
    tiled: Tiled,
    side: Side,
    log_variances: np.ndarray,
    bits: int,
    state_bits: int,
    machine: Machine | None = None,
    *,
    fills: bool = False,
) -> CodedField:
    """With a `machine`, its device searches the tiles' messages."""
    weights, stream = (
        Weights(log_variances, side.coarse.size, bits, state_bits),
        np.zeros(bits, np.uint8),
    )

    def code(
        segments: list[Segment], values: np.ndarray, first: int, machine: Machine | None
    ) -> float:
        def search_for(segment: Segment) -> tuple[Search, np.ndarray, np.ndarray]:
            message, slots, variance = weights.message(segment)
            own = values[slots - first].astype(float), variance.astype(float)
            return Search(message), *tempered(*own, message.bits * math.log(2), fills)

        def written(segment: Segment, search: Search, mean: np.ndarray, std: np.ndarray) -> float:
            search.settle(mean, std)
            stream[segment.bits] = search.stream
            return float((mean**2 + std**2 - 1 - 2 * np.log(std)).sum()) / 2

        if not machine:
            return sum(tiled.threads.map(lambda x: written(x, *search_for(x)), segments))
        from bayesinr.inr.search import settle_together

        searches = tiled.threads.map(search_for, segments)
        with machine.torch() as device:
            settle_together([x[0] for x in searches], [x[1:] for x in searches], None, device)
        return sum(written(x, *own) for x, own in zip(segments, searches, strict=True))

    # The tiles are predicted from their means as the decoder will have them.
    coarse = [x for x in weights.segments if not x.slots.start]
    nats = code(coarse, tiled.coarse_values(noise_of(side.noise_index)), 0, None)
    values = tiled.fine_values(side, side.coarse.synthesise(weights.read_coarse(stream))).ravel()
    nats += code(weights.segments[len(coarse) :], values, side.coarse.size, machine)
    return CodedField(stream, nats / math.log(2))
