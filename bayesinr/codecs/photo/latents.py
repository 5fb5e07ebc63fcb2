"""The walk's three partners: one searches the trellis, one also writes, and one reads."""

import numpy as np

from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import CHROMA_WEIGHT
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.side import code_map
from bayesinr.codecs.photo.step_map import FLAT
from bayesinr.codecs.photo.walk import Coded, Slot
from bayesinr.entropy import trellis
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.format.container import Container
from bayesinr.kernels.lanes import LANES
from bayesinr.kernels.threads import Threads

AVERAGE_STEP = 2  # The coarsest low band is plainly rounded, to this many steps.


def _code_average(coder: RangeCoder, canvas: Canvas, counts: list[int]) -> list[int]:
    """The three counts of `AVERAGE_STEP`."""
    gain = low_gain(level_sizes(canvas.height, canvas.width))
    order = int(16 * gain / canvas.step).bit_length()
    coded = [coder.signed(count, order) for count in (counts if canvas.colour else counts[:1])]
    coder.check()
    return coded + [0] * (3 - len(coded))


class Search:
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

    def wanted(self, slot: Slot) -> np.ndarray:
        """(cells, 3), in local steps."""
        wanted = self.pyramid[slot.level][slot.band].reshape(-1, 3).take(slot.cells, 0)
        wanted *= 1 / self.canvas.step
        return wanted if self.canvas.map.is_flat else wanted / slot.ratios

    def average(self) -> np.ndarray:
        return np.rint(self.pyramid[-1][0] / (self.canvas.step * AVERAGE_STEP)) * AVERAGE_STEP

    def code(self, slot: Slot, coded: Coded) -> None:
        wanted = self.wanted(slot)[:, slot.colours]
        weight = self.error_weight * (CHROMA_WEIGHT if slot.colours.start else 1)

        def search(part: slice) -> None:
            head, mean, offsets, quantisers, _ = coded.rows(part)
            residual = wanted[part] - mean
            trellis.search(residual, head, self.states, weight, offsets, quantisers)

        grain = trellis.STRETCH * LANES // coded.mean.shape[1]
        self.threads.share(search, len(slot.cells), grain)


class Writer:
    def __init__(self, search: Search) -> None:
        self.search, self.coder, canvas = search, RangeCoder(), search.canvas
        if not canvas.map.is_flat:
            code_map(self.coder, (canvas.height, canvas.width), canvas.map)

    def average(self) -> np.ndarray:
        low = self.search.average()
        _code_average(self.coder, self.search.canvas, [int(x) for x in low.ravel() / AVERAGE_STEP])
        return low

    def code(self, slot: Slot, coded: Coded) -> None:
        self.search.code(slot, coded)
        code_indices(self.coder, self.search.states, coded.head, coded.offsets, coded.quantisers)


class Reader:
    def __init__(self, container: Container, payload: PhotoPayload) -> None:
        """Where a container that `is_cut` ends, the other coefficients take their means."""
        self.states, self.coder = (
            payload.states,
            RangeCoder(payload.latents, is_cut=container.is_cut),
        )
        step_map = code_map(self.coder, container.size, FLAT) if payload.has_map else FLAT
        self.canvas = Canvas(*container.size, container.has_colour, payload.step_index, step_map)

    def average(self) -> np.ndarray:
        low = np.array(_code_average(self.coder, self.canvas, [0, 0, 0]), np.float32) * AVERAGE_STEP
        snap_to_grid(low)
        return low.reshape(1, 1, 3)

    def code(self, slot: Slot, coded: Coded) -> None:
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers)
