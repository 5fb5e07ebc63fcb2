"""A level of the wavelet pyramid that records how it was coded, for a gradient to go back through.

It keeps no activations. The networks are rectified, so their gradient needs only their *gates*: a
bit for each hidden unit, which says whether the unit was active.
"""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.level import BlockRecord, Level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.runs import RunRecord
from bayesinr.kernels.network import Network
from bayesinr.runtime.threads import Threads


class TapedLevel(Level):
    """A level that keeps its networks' gates, and copies of its planes as they change."""

    def __init__(self, networks: Networks, canvas: Canvas, index: int) -> None:
        """Start with empty records."""
        super().__init__(networks, canvas, index)
        self.run_records: list[RunRecord] = []  # For each run of coefficients, in coding order.
        # For each block of the context model that ran before those runs, and then after them.
        self.block_records: list[list[BlockRecord]] = []
        self.coded = self.planes[:0].copy()  # All six planes, once the bands are coded.
        self.corrected = self.coded  # The four bands, once they are corrected.
        self.coded_reference = self.reference_planes  # It outlives `drop_bends`.

    def new_gates(self, network: Network, positions: np.ndarray) -> np.ndarray:
        """Return room for a network's gates at all these positions."""
        return network.new_gates(len(positions))

    def record_run(self, record: RunRecord) -> None:
        """Keep the record of a run of coefficients that has just been coded."""
        self.run_records.append(record)

    def apply_to_phase(self, block: Network, phase: int, threads: Threads) -> list[BlockRecord]:
        """Run a block on half of the level's positions, and keep and return its records."""
        records = super().apply_to_phase(block, phase, threads)
        self.block_records.append(records)
        return records

    def drop_bends(self) -> None:
        """Copy the planes into `coded`, before those that only coding needs are freed."""
        self.coded = self.planes.copy()
        super().drop_bends()

    def correct(self, threads: Threads) -> None:
        """Correct the decoded coefficients, and copy them into `corrected`."""
        super().correct(threads)
        self.corrected = self.planes.copy()
