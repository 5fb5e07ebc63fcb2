"""The posterior over the linear field's weights, and the coding of one sample from it.

The field is linear and its prior is Gaussian, so the posterior has a closed form. In units of the
noise, a weight of *variance* `v` has the prior N(0, s), where s = v - 1. Let `x` be its *ideal*
value, which would reconstruct the picture exactly. The posterior that minimises the expected error
plus beta times the KL divergence is then N(x s / (s + beta), beta s / (s + beta)).

A sample is coded as a path through a trellis, which a Viterbi search finds. The weights are cut
into *segments*, and each has a search and a share of the bits to itself.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.messages import FieldMessages, Segment
from bayesinr.codecs.bayes.search.analysis import TiledPictures
from bayesinr.codecs.bayes.side_information import SideInformation
from bayesinr.entropy.viterbi import Search
from bayesinr.runtime.threads import Threads

# The bisection for log2(beta) runs between these, and stops at this width. At the upper end, a
# posterior is its prior.
_LEAST_LOG_BETA = -12.0
_LARGEST_LOG_BETA = 60.0
_LOG_BETA_TOLERANCE = 1e-4


class WhitenedPosterior(NamedTuple):
    """Independent Gaussians over some weights, each in units in which its prior is N(0, 1)."""

    mean: np.ndarray
    std: np.ndarray

    def kl_nats(self) -> float:
        """Return the total KL divergence from the prior."""
        return float((self.mean**2 + self.std**2 - 1 - 2 * np.log(self.std)).sum()) / 2


class CodedField(NamedTuple):
    """A sample of the field's weights, as a file holds it."""

    bits: np.ndarray  # A uint8 array, with one bit in each element.
    kl_bits: float  # The KL divergence of the posterior that it was taken from.


def tempered_posterior(
    ideal_weights: np.ndarray, variances: np.ndarray, budget_nats: float, fills_budget: bool
) -> WhitenedPosterior:
    """Return the closed-form posterior, at a beta that keeps its KL within the budget.

    Beta is 1 if that fits, and is otherwise raised until it does. With `fills_budget` it may also
    fall below 1, so that the KL uses the whole budget.
    """
    # Weights of the same variance enter the KL only through their count and their sum of squares.
    prior_variances, groups, counts = np.unique(
        variances - 1, return_inverse=True, return_counts=True
    )
    squares = np.bincount(groups, ideal_weights**2)

    def fits_budget(log_beta: float) -> bool:
        """Return whether the KL is within the budget at this log2(beta)."""
        beta = 2**log_beta
        whitened_variances = beta / (prior_variances + beta)
        from_means = squares @ (prior_variances / (prior_variances + beta) ** 2)
        from_variances = counts @ (whitened_variances - 1 - np.log(whitened_variances))
        return float(from_means + from_variances) / 2 <= budget_nats

    low = _LEAST_LOG_BETA if fills_budget else 0.0
    high = low if fits_budget(low) else _LARGEST_LOG_BETA
    while high - low > _LOG_BETA_TOLERANCE:
        middle = (low + high) / 2
        if fits_budget(middle):
            high = middle
        else:
            low = middle

    beta = 2**high
    totals = variances - 1 + beta
    return WhitenedPosterior(
        mean=ideal_weights * np.sqrt(variances - 1) / totals, std=np.sqrt(beta / totals)
    )


def code_field(
    tiled: TiledPictures,
    side: SideInformation,
    log_variances: np.ndarray,
    *,
    bit_count: int,
    state_bits: int,
    fills_budget: bool = False,
) -> CodedField:
    """Return exactly `bit_count` bits that code a sample from one picture's posterior.

    `log_variances` is `side.log_variances(prior)`, and `state_bits` is the length of the trellis's
    state. `fills_budget` is as in `tempered_posterior`.
    """
    messages = FieldMessages(log_variances, side.coarse.size, bit_count, state_bits)
    writer = _SegmentWriter(messages, bit_count, fills_budget, tiled.threads)
    coarse_weights = tiled.ideal_coarse_weights(side.noise_index)
    nats = writer.write(messages.coarse_segments, coarse_weights, first_place=0)

    # The tiles' weights are predicted from the means as the decoder will have them.
    decoded_means = side.coarse.synthesise(messages.read_coarse(writer.bits))
    tile_weights = tiled.ideal_tile_weights(side, decoded_means).ravel()
    nats += writer.write(messages.tile_segments, tile_weights, first_place=side.coarse.size)
    return CodedField(writer.bits, nats / math.log(2))


class _SegmentWriter:
    """Searches the trellises of a field's segments, and gathers their paths in `bits`."""

    def __init__(
        self, messages: FieldMessages, bit_count: int, fills_budget: bool, threads: Threads
    ) -> None:
        """Start with `bit_count` bits of 0."""
        self._messages = messages
        self._fills_budget = fills_budget
        self._threads = threads
        self.bits = np.zeros(bit_count, np.uint8)

    def write(self, segments: list[Segment], ideal_weights: np.ndarray, first_place: int) -> float:
        """Write the bits of some segments, and return their total KL in nats.

        `ideal_weights` covers those segments, and starts at `first_place` among all the weights.
        """

        def write_segment(segment: Segment) -> float:
            """Search one segment's trellis, write its bits, and return its KL in nats."""
            message, places, variances = self._messages.message_of(segment)
            posterior = tempered_posterior(
                ideal_weights[places - first_place].astype(float),
                variances.astype(float),
                budget_nats=message.bits * math.log(2),
                fills_budget=self._fills_budget,
            )
            search = Search(message)
            search.settle(posterior.mean, posterior.std)
            self.bits[segment.bits] = search.stream
            return posterior.kl_nats()

        return sum(self._threads.map(write_segment, segments))
