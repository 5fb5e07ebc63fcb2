"""How the field's weights share the bits that a file has for them."""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.field import variances
from bayesinr.codecs.bayes.layout import LEAST_LOG_VARIANCE
from bayesinr.entropy.message import Message, Tails
from bayesinr.runtime.threads import Threads

# Slots in one of the tiles' messages. They are searched side by side, in bounded memory.
_SEGMENT = 2**18


class Segment(NamedTuple):
    slots: slice
    bits: slice


class Weights:
    def __init__(self, log_variances: np.ndarray, coarse: int, bits: int, state_bits: int) -> None:
        """The first `coarse` of the log variances have a message of their own."""
        self.log_variances, self.coarse, self.state_bits = log_variances, coarse, state_bits
        starts = [0, *range(coarse, len(log_variances), _SEGMENT)]
        slots = [*map(slice, starts, [*starts[1:], len(log_variances)])]
        shares = [
            int(log_variances[x].sum(where=log_variances[x] >= LEAST_LOG_VARIANCE)) for x in slots
        ]
        self.segments, done, total = [], 0, sum(shares)
        for own, share in zip(slots, shares, strict=True):
            if share:
                ends = (x * bits // total for x in (done, done + share))
                self.segments.append(Segment(own, slice(*ends)))
            done += share

    def message(self, segment: Segment) -> tuple[Message, np.ndarray, np.ndarray]:
        """Also its weights' slots, and their variances with the noise."""
        slots = segment.slots.start + np.flatnonzero(
            self.log_variances[segment.slots] >= LEAST_LOG_VARIANCE
        )
        log_variances, bits = self.log_variances[slots], segment.bits.stop - segment.bits.start
        return (
            Message(log_variances, bits, self.state_bits, Tails.HEAVY),
            slots,
            variances(log_variances),
        )

    def _read_into(
        self, target: np.ndarray, first: int, segment: Segment, stream: np.ndarray
    ) -> None:
        message, slots, variance = self.message(segment)
        target[slots - first] = np.sqrt(variance - 1) * message.whitened(stream[segment.bits])

    def read_coarse(self, stream: np.ndarray) -> np.ndarray:
        """In the noise's deviations, as are the tiles'."""
        weights = np.zeros(self.coarse)
        if self.segments and not self.segments[0].slots.start:
            self._read_into(weights, 0, self.segments[0], stream)
        return weights

    def read_tiles(self, stream: np.ndarray, threads: Threads) -> np.ndarray:
        weights = np.zeros(len(self.log_variances) - self.coarse, np.float32)
        segments = (x for x in self.segments if x.slots.start)
        threads.map(lambda x: self._read_into(weights, self.coarse, x, stream), segments)
        return weights
