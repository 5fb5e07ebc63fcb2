"""The walk's three partners: one searches the trellis, one also writes, and one reads."""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import CHROMA_WEIGHT
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.lookahead import Lookahead
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP
from bayesinr.codecs.photo.skip_blocks import quiet_blocks
from bayesinr.entropy import trellis
from bayesinr.kernels.lanes import LANES
from bayesinr.runtime.threads import Threads


class TrellisSearch:
    def __init__(
        self,
        pyramid: list[list[np.ndarray]],
        canvas: Canvas,
        threads: Threads,
        *,
        states: int,
        error_weight: float,
    ) -> None:
        """`pyramid` is in levels."""
        self.pyramid, self.canvas, self.threads = pyramid, canvas, threads
        self.states, self.error_weight = states, error_weight
        self.lookahead: Lookahead | None = None

    def begin(self, level: Level) -> None:
        if level.networks.network.lookahead_hidden:
            self.lookahead = Lookahead(level, self.pyramid[level.index])

    def wanted(self, slot: RunLocation) -> np.ndarray:
        """(cells, 3), in local steps."""
        wanted = self.pyramid[slot.level][slot.band].reshape(-1, 3).take(slot.band_indices, 0)
        wanted *= 1 / self.canvas.step
        return wanted if self.canvas.map.is_flat else wanted / slot.ratios

    def average(self) -> np.ndarray:
        return np.rint(self.pyramid[-1][0] / (self.canvas.step * AVERAGE_STEP)) * AVERAGE_STEP

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        canvas, bands = self.canvas, self.pyramid[level]
        known = canvas.reference.pyramid[level][1:] if canvas.reference else (0, 0, 0)
        pairs = zip(canvas.map.with_ratios(level, bands), known, strict=True)
        left_out = ((band - x) * (1 / (canvas.step * ratios)) for (band, ratios), x in pairs)
        return quiet_blocks(left_out, (len(bands[1]), bands[2].shape[1]))

    def shifts(self, slot: RunLocation, coded: CodedRun) -> np.ndarray:
        """Of the targets that `coded` has."""
        assert self.lookahead
        return self.lookahead.shifts(slot, coded)

    def code(self, slot: RunLocation, coded: CodedRun) -> None:
        coded.targets[:] = wanted = self.wanted(slot)[:, slot.colours]
        weight = self.error_weight * (CHROMA_WEIGHT if slot.colours.start else 1)

        def search(part: slice) -> None:
            head, mean, offsets, quantisers, _, targets = own = coded.rows(part)
            if self.lookahead:
                targets += self.shifts(slot.rows(part), own)
            trellis.search(targets - mean, head, self.states, weight, offsets, quantisers)

        grain = trellis.STRETCH * LANES // coded.mean.shape[1]
        self.threads.share(search, len(slot.band_indices), grain)
        if self.lookahead:
            self.lookahead.take_errors(slot, wanted - coded.mean - coded.offsets)
