"""How the field's bits in a `bayes` file are shared among its weights, and read back.

The weights lie in one flat order: first the *coarse field's*, which give the tiles' means, and then
those of the tiles. They are cut into *segments*, each of which is coded as one *message*: a string
of bits that names a sample from their posterior, as a path through a trellis. A weight's *log
variance* is the KL that its prior expects, in sixteenths of a bit. The segments share the bits in
proportion to those, so a file states no lengths. A weight with too small a log variance is not
coded, and is 0. Weights are in units of the noise's standard deviation.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.variances import is_coded, variances_of
from bayesinr.entropy.message import Message, Tails
from bayesinr.runtime.threads import Threads

# The tiles' weights are cut into segments of this many, whether they are coded or not. So the
# encoder can search several side by side, and each in bounded memory.
_SEGMENT_WEIGHTS = 2**18


class Segment(NamedTuple):
    """A run of the weights, and the run of the field's bits that codes them."""

    weights: slice
    bits: slice


class SegmentMessage(NamedTuple):
    """The message of one segment, and the weights that it codes."""

    message: Message
    places: np.ndarray  # The index of each coded weight among all the field's weights.
    variances: np.ndarray  # Each one's prior variance, plus the noise's 1.


class FieldMessages:
    """The segments of one picture's field. Only those with a coded weight are listed."""

    def __init__(
        self, log_variances: np.ndarray, coarse_size: int, bit_count: int, state_bits: int
    ) -> None:
        """Share `bit_count` bits among the weights, of which the first `coarse_size` are coarse.

        `state_bits` is the length of the trellis's state.
        """
        self._log_variances = log_variances
        self._coarse_size = coarse_size
        self._state_bits = state_bits
        self.coarse_segments: list[Segment] = []  # There is one, or none.
        self.tile_segments: list[Segment] = []

        edges = [0, *range(coarse_size, len(log_variances), _SEGMENT_WEIGHTS), len(log_variances)]
        runs = [slice(start, stop) for start, stop in pairwise(edges)]
        shares = [int(log_variances[run].sum(where=is_coded(log_variances[run]))) for run in runs]
        total_share = sum(shares)
        share_before = 0
        for run, share in zip(runs, shares, strict=True):
            if share:
                first_bit = share_before * bit_count // total_share
                end_bit = (share_before + share) * bit_count // total_share
                segments = self.coarse_segments if run.start == 0 else self.tile_segments
                segments.append(Segment(run, slice(first_bit, end_bit)))
            share_before += share

    def message_of(self, segment: Segment) -> SegmentMessage:
        """Return the message that codes a segment, with the places and variances of its weights."""
        offsets = np.flatnonzero(is_coded(self._log_variances[segment.weights]))
        places = segment.weights.start + offsets
        log_variances = self._log_variances[places]
        bit_count = segment.bits.stop - segment.bits.start
        message = Message(log_variances, bit_count, self._state_bits, Tails.HEAVY)
        return SegmentMessage(message, places, variances_of(log_variances))

    def read_coarse(self, field_bits: np.ndarray) -> np.ndarray:
        """Return the coarse field's weights, in float64, from all of the field's bits."""
        weights = np.zeros(self._coarse_size)
        for segment in self.coarse_segments:
            places, values = self._read_segment(segment, field_bits)
            weights[places] = values
        return weights

    def read_tiles(self, field_bits: np.ndarray, threads: Threads) -> np.ndarray:
        """Return the tiles' weights, as one flat float32 array, from all of the field's bits."""
        weights = np.zeros(len(self._log_variances) - self._coarse_size, np.float32)

        def read(segment: Segment) -> None:
            """Fill in one segment's weights."""
            places, values = self._read_segment(segment, field_bits)
            weights[places - self._coarse_size] = values

        threads.map(read, self.tile_segments)
        return weights

    def _read_segment(
        self, segment: Segment, field_bits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the places of a segment's coded weights, and their values."""
        message, places, variances = self.message_of(segment)
        prior_deviations = np.sqrt(variances - 1)
        return places, prior_deviations * message.whitened(field_bits[segment.bits])
