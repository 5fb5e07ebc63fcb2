"""The walk's three partners: one searches the trellis, one also writes, and one reads."""

import numpy as np

from bayesinr.bitstream.container import Container
from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import CHROMA_WEIGHT
from bayesinr.codecs.photo.lookahead import Lookahead
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import level_sizes, low_gain
from bayesinr.codecs.photo.reference import GAIN_UNIT, MOST_GAIN, reference_of
from bayesinr.codecs.photo.side import code_map
from bayesinr.codecs.photo.skipping import code_flags, quiet_blocks
from bayesinr.codecs.photo.step_map import FLAT
from bayesinr.codecs.photo.walk import Coded, Level, Slot
from bayesinr.entropy import trellis
from bayesinr.entropy.indices import code_indices
from bayesinr.entropy.range_coder import RangeCoder
from bayesinr.kernels.lanes import LANES
from bayesinr.runtime.threads import Threads

AVERAGE_STEP = 2  # The coarsest low band is plainly rounded, to this many steps.


def _code_average(coder: RangeCoder, canvas: Canvas, counts: list[int]) -> list[int]:
    """The three counts of `AVERAGE_STEP`."""
    gain = low_gain(level_sizes(canvas.height, canvas.width))
    order = int(16 * gain / canvas.step).bit_length()
    coded = [coder.signed(count, order) for count in (counts if canvas.colour else counts[:1])]
    coder.check()
    return coded + [0] * (3 - len(coded))


def _code_gain(coder: RangeCoder, gain: int) -> int:
    if not coder.bits(gain != GAIN_UNIT, 1):
        return GAIN_UNIT
    return min(max(GAIN_UNIT + coder.signed(gain - GAIN_UNIT, 7), -MOST_GAIN), MOST_GAIN)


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
        self.lookahead: Lookahead | None = None

    def begin(self, level: Level) -> None:
        if level.networks.network.lookahead_hidden:
            self.lookahead = Lookahead(level, self.pyramid[level.index])

    def wanted(self, slot: Slot) -> np.ndarray:
        """(cells, 3), in local steps."""
        wanted = self.pyramid[slot.level][slot.band].reshape(-1, 3).take(slot.cells, 0)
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

    def shifts(self, slot: Slot, coded: Coded) -> np.ndarray:
        """Of the targets that `coded` has."""
        assert self.lookahead
        return self.lookahead.shifts(slot, coded)

    def code(self, slot: Slot, coded: Coded) -> None:
        coded.targets[:] = wanted = self.wanted(slot)[:, slot.colours]
        weight = self.error_weight * (CHROMA_WEIGHT if slot.colours.start else 1)

        def search(part: slice) -> None:
            head, mean, offsets, quantisers, _, targets = own = coded.rows(part)
            if self.lookahead:
                targets += self.shifts(slot.rows(part), own)
            trellis.search(targets - mean, head, self.states, weight, offsets, quantisers)

        grain = trellis.STRETCH * LANES // coded.mean.shape[1]
        self.threads.share(search, len(slot.cells), grain)
        if self.lookahead:
            self.lookahead.take_errors(slot, wanted - coded.mean - coded.offsets)


class Writer:
    def __init__(self, search: Search) -> None:
        self.search, self.coder, canvas = search, RangeCoder(), search.canvas
        if not canvas.map.is_flat:
            code_map(self.coder, (canvas.height, canvas.width), canvas.map)
        if canvas.reference:
            _code_gain(self.coder, canvas.reference.gain)

    def average(self) -> np.ndarray:
        low = self.search.average()
        _code_average(self.coder, self.search.canvas, [int(x) for x in low.ravel() / AVERAGE_STEP])
        return low

    def begin(self, level: Level) -> None:
        self.search.begin(level)

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        return code_flags(self.coder, logits, self.search.skipped(level, logits))

    def code(self, slot: Slot, coded: Coded) -> None:
        self.search.code(slot, coded)
        code_indices(self.coder, self.search.states, coded.head, coded.offsets, coded.quantisers)


class Reader:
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
            gain = _code_gain(self.coder, GAIN_UNIT)
            own = reference_of(reference, gain, colour=container.has_colour)
            self.canvas = self.canvas._replace(reference=own)

    def average(self) -> np.ndarray:
        low = np.array(_code_average(self.coder, self.canvas, [0, 0, 0]), np.float32) * AVERAGE_STEP
        snap_to_grid(low)
        return low.reshape(1, 1, 3)

    def begin(self, level: Level) -> None:
        pass

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        return code_flags(self.coder, logits, np.zeros(logits.shape[:2], np.uint8))

    def code(self, slot: Slot, coded: Coded) -> None:
        code_indices(self.coder, self.states, coded.head, coded.offsets, coded.quantisers)
