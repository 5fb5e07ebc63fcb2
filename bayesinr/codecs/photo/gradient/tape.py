"""A level that records its steps, for a gradient to go back through."""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.level import Advanced, Level, Passed
from bayesinr.codecs.photo.networks import Networks
from bayesinr.kernels.network import Network
from bayesinr.runtime.threads import Threads


class TapedLevel(Level):
    def __init__(self, networks: Networks, canvas: Canvas, index: int) -> None:
        super().__init__(networks, canvas, index)
        self.advanced: list[list[Advanced]] = []  # The openings, and then any closing's two phases.
        self.passes: list[Passed] = []
        self.referred = self.known
        self.coded = self.corrected = self.planes[:0].copy()  # Before their correction, and after.

    def _gates(self, network: Network, places: np.ndarray) -> np.ndarray:
        return network.new_gates(len(places))

    def _passed(self, passed: Passed) -> None:
        self.passes.append(passed)

    def advance_phase(self, block: Network, phase: int, threads: Threads) -> list[Advanced]:
        self.advanced.append(super().advance_phase(block, phase, threads))
        return self.advanced[-1]

    def drop_bends(self) -> None:
        self.coded, self.referred = self.planes.copy(), self.known
        super().drop_bends()

    def correct(self, threads: Threads) -> None:
        super().correct(threads)
        self.corrected = self.planes.copy()
