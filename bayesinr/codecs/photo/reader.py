"""Reading the latents."""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.reference import GAIN_UNIT, reference_of
from bayesinr.codecs.photo.runs import CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP, code_average, code_gain, code_map
from bayesinr.codecs.photo.skip_blocks import code_flags
from bayesinr.codecs.photo.step_map import FLAT
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder


class LatentReader:
    def __init__(
        self, container: Container, payload: PhotoPayload, reference: np.ndarray | None = None
    ) -> None:
        """Where a container that `is_cut` ends, the other coefficients take their means."""
        self.states, self.coder = (
            payload.states,
            RangeCoder(payload.latents, is_cut=container.is_cut),
        )
        step_map = code_map(self.coder, container.size, FLAT) if payload.has_map else FLAT
        self.canvas = Canvas(*container.size, container.has_colour, payload.step_index, step_map)
        if reference is not None:
            gain = code_gain(self.coder, GAIN_UNIT)
            own = reference_of(reference, gain, colour=container.has_colour)
            self.canvas = self.canvas._replace(reference=own)

    def average(self) -> np.ndarray:
        low = np.array(code_average(self.coder, self.canvas, [0, 0, 0]), np.float32) * AVERAGE_STEP
        snap_to_grid(low)
        return low.reshape(1, 1, 3)

    def begin(self, level: Level) -> None:
        pass

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        return code_flags(self.coder, logits, np.zeros(logits.shape[:2], np.uint8))

    def code(self, slot: RunLocation, coded: CodedRun) -> None:
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers)
