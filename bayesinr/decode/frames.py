"""Decoding the coefficients of a *frame*, which is one picture in a JPEG that a file holds."""

from typing import NamedTuple

from bayesinr.bitstream.coefficients import Component
from bayesinr.codecs.registry.decoders import coefficient_decoder
from bayesinr.priors.prior import Prior
from bayesinr.priors.store import PriorFile
from bayesinr.runtime.threads import Threads


class Frames(NamedTuple):
    """A prior and a number of threads to decode frames with. It can go to another process."""

    prior: Prior | PriorFile | None  # With none, the shipped prior is used.
    thread_count: int

    def decode(self, payload: bytes, components: list[Component]) -> None:
        """Fill in the coefficients of a frame's components, which are zeros at first."""
        with Threads(self.thread_count) as threads:
            coefficient_decoder(self.prior).decode(payload, components, threads)
