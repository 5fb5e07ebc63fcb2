"""Writing a picture's latents, its quantised wavelet coefficients, with the range coder.

The context model calls a `LatentWriter` in the order of the stream. `reader.py` is its mirror.
"""

import numpy as np

from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP, code_average, code_gain, code_map
from bayesinr.codecs.photo.skip_blocks import code_flags
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder


class LatentWriter:
    """Supplies the context model with a quantiser's choices, and writes each one to `coder`."""

    def __init__(self, search: TrellisSearch) -> None:
        """Start the stream with the picture's step map and its reference's gain, if it has them."""
        self.search = search
        self.coder = RangeCoder()
        canvas = search.canvas
        if not canvas.map.is_flat:
            code_map(self.coder, (canvas.height, canvas.width), canvas.map)
        if canvas.reference:
            code_gain(self.coder, canvas.reference.gain)

    def average(self) -> np.ndarray:
        """Write and return the coarsest low band, (1, 1, 3), in quantiser steps."""
        low_band = self.search.average()
        counts = [int(count) for count in low_band.ravel() / AVERAGE_STEP]
        code_average(self.coder, self.search.canvas, counts)
        return low_band

    def begin(self, level: Level) -> None:
        """Let the quantiser prepare for a level of the pyramid."""
        self.search.begin(level)

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        """Write and return the flags that say which of a level's blocks are not coded."""
        return code_flags(self.coder, logits, self.search.skipped(level, logits))

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Quantise a run of coefficients into `coded`, and write it."""
        self.search.code(location, coded)
        code_indices(self.coder, self.search.states, coded.head, coded.offsets, coded.quantisers)
