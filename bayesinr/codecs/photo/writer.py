"""Writing the latents."""

import numpy as np

from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP, code_average, code_gain, code_map
from bayesinr.codecs.photo.skip_blocks import code_flags
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder


class LatentWriter:
    def __init__(self, search: TrellisSearch) -> None:
        self.search, self.coder, canvas = search, RangeCoder(), search.canvas
        if not canvas.map.is_flat:
            code_map(self.coder, (canvas.height, canvas.width), canvas.map)
        if canvas.reference:
            code_gain(self.coder, canvas.reference.gain)

    def average(self) -> np.ndarray:
        low = self.search.average()
        code_average(self.coder, self.search.canvas, [int(x) for x in low.ravel() / AVERAGE_STEP])
        return low

    def begin(self, level: Level) -> None:
        self.search.begin(level)

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        return code_flags(self.coder, logits, self.search.skipped(level, logits))

    def code(self, slot: RunLocation, coded: CodedRun) -> None:
        self.search.code(slot, coded)
        code_indices(self.coder, self.search.states, coded.head, coded.offsets, coded.quantisers)
