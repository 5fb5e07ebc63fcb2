"""What the context model asks of an encoder or a decoder.

The *latents* are a picture's quantised wavelet coefficients. The context model only predicts them.
It runs in the same way on both sides, and gets the latents themselves from a `LatentSource`.
"""

from typing import Protocol

import numpy as np

from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.runs import CodedRun, RunLocation


class LatentSource(Protocol):
    """Supplies the latents, by quantising a picture or by reading a file."""

    def average(self) -> np.ndarray:
        """Return the coarsest low band, (1, 1, 3), in quantiser steps. It is asked for first."""

    def begin(self, level: Level) -> None:
        """Prepare for a level of the pyramid, of which only the low band is known so far."""

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        """Return a uint8 flag for each block of a level, which is 1 if nothing is coded in it.

        `logits` is (rows, columns, 3), and gives the flags' probabilities.
        """

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Fill in the offsets and the quantisers of a run whose `head` and `mean` are predicted."""
