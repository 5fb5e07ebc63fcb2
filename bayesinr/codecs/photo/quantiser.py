"""The encoder's quantiser, which chooses a picture's latents by trellis-coded quantisation.

The *latents* are the quantised wavelet coefficients. The context model predicts a *run* of them at
a time, and the trellis then finds the values that cost the least: their nats under that prediction,
plus a weight times their squared error. Errors count in *local steps*, which are the quantiser's
steps at each position.

A run's *targets* are the values to come near, and its *offsets* are what is coded: each latent less
its predicted mean. The *lookahead* is a network that shifts the targets, to allow for what a choice
does to later coefficients. A *skipped* block has no coded coefficients.
"""

import numpy as np

from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.layout import (
    CHROMA_WEIGHT,
    DETAIL_BANDS,
    LOW,
    PASSES,
    SKIP_ENERGY,
    SKIP_SIDE,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.lookahead import Lookahead
from bayesinr.codecs.photo.runs import CHROMA_COLOURS, CodedRun, RunLocation
from bayesinr.codecs.photo.side_information import AVERAGE_STEP
from bayesinr.entropy import trellis
from bayesinr.kernels.jit import kernel
from bayesinr.kernels.lanes import LANES
from bayesinr.runtime.memory import release_freed_memory
from bayesinr.runtime.threads import Threads

_FREED = np.empty((0, 0, 3), np.float32)  # It takes the place of a band that is no longer needed.
_LEAST_RELEASING_POSITIONS = 2**19  # A smaller level is quicker if it reuses the freed memory.


class TrellisSearch:
    """Supplies the context model with a picture's latents. It writes nothing."""

    def __init__(
        self,
        pyramid: list[list[np.ndarray]],
        canvas: Canvas,
        threads: Threads,
        *,
        states: int,
        error_weight: float,
    ) -> None:
        """Aim at the wavelet bands of `pyramid`, which are on the scale of 8-bit samples.

        The trellis has this many `states`. A squared error of 1 costs `error_weight` nats.
        """
        self.pyramid = pyramid
        self.canvas = canvas
        self.threads = threads
        self.states = states
        self.error_weight = error_weight
        self.lookahead: Lookahead | None = None

    def average(self) -> np.ndarray:
        """Return the coarsest low band, (1, 1, 3), in steps and rounded to `AVERAGE_STEP`."""
        return np.rint(self.pyramid[-1][0] / (self.canvas.step * AVERAGE_STEP)) * AVERAGE_STEP

    def begin(self, level: Level) -> None:
        """Start a level's lookahead, if the prior has that network for shifting the targets."""
        if level.networks.network.lookahead_hidden:
            self.lookahead = Lookahead(level, self.pyramid[level.index])

    def skipped(self, level: int, logits: np.ndarray) -> np.ndarray:
        """Return a uint8 flag for each block of a level, which is 1 if it is not worth coding.

        That is so where the fourth powers of what a skip would leave out add up to little.
        """
        canvas = self.canvas
        bands = self.pyramid[level]
        _, across, down, _ = bands
        details = canvas.map.with_ratios(level, bands)
        energy = np.zeros((-(-len(across) // SKIP_SIDE), -(-down.shape[1] // SKIP_SIDE)))
        for number, (band, ratios) in zip(DETAIL_BANDS, details, strict=True):
            left_out = band - canvas.reference.pyramid[level][number] if canvas.reference else band
            if not canvas.map.is_flat:
                left_out = left_out / ratios
            samples = left_out.reshape(len(band), 3 * band.shape[1])
            _add_fourth_powers(samples, 1 / canvas.step, energy)
        return (energy < SKIP_ENERGY).astype(np.uint8)

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Quantise a run, and fill in its targets, offsets and quantisers."""
        coefficients = self._coefficients(location)[:, location.colours]
        coded.targets[:] = coefficients
        error_weight = self.error_weight
        if location.colours == CHROMA_COLOURS:
            error_weight *= CHROMA_WEIGHT

        def search_part(part: slice) -> None:
            """Shift the targets of a part of the run, and search the trellis for it."""
            rows = coded.rows(part)
            targets = rows.targets
            if self.lookahead:
                targets += self.shifts(location.rows(part), rows)
            residuals = targets - rows.mean
            trellis.search(
                residuals, rows.head, self.states, error_weight, rows.offsets, rows.quantisers
            )

        # The trellis restarts after each stretch, and searches a stretch in each vector lane.
        grain = trellis.STRETCH * LANES // coded.mean.shape[1]
        self.threads.share(search_part, len(location.band_indices), grain)
        if self.lookahead:
            self.lookahead.take_errors(location, coefficients - coded.mean - coded.offsets)

    def shifts(self, location: RunLocation, coded: CodedRun) -> np.ndarray:
        """Return what the lookahead adds to a run's targets: (positions, colours) local steps."""
        assert self.lookahead
        return self.lookahead.shifts(location, coded)

    def _coefficients(self, location: RunLocation) -> np.ndarray:
        """Return the pyramid's coefficients for a run, as (positions, 3), in local steps."""
        band = self.pyramid[location.level][location.band]
        coefficients = band.reshape(-1, 3).take(location.band_indices, 0)
        coefficients *= 1 / self.canvas.step
        return coefficients if self.canvas.map.is_flat else coefficients / location.ratios


class FinalSearch(TrellisSearch):
    """A search that frees the parts of its pyramid that it has done with, to lower the peak memory.

    The pyramid is of no use afterwards.
    """

    def begin(self, level: Level) -> None:
        """Start a level, and free the coarser levels and this one's low band."""
        super().begin(level)
        del self.pyramid[level.index + 1 :]
        self.pyramid[level.index][LOW] = _FREED
        if level.grid.size >= _LEAST_RELEASING_POSITIONS:
            release_freed_memory()

    def code(self, location: RunLocation, coded: CodedRun) -> None:
        """Quantise a run, and free the bands that its level's earlier passes have finished."""
        for band, _, _ in PASSES[: location.pass_number]:
            if band != location.band:
                self.pyramid[location.level][band] = _FREED
        super().code(location, coded)


@kernel
def _add_fourth_powers(samples: np.ndarray, scale: float, energy: np.ndarray) -> None:
    """Add the fourth power of each sample times `scale` to its block's `energy`.

    `samples` is a band as (rows, 3 * columns), and `energy` is (rows, columns) of blocks.
    """
    block_samples = 3 * SKIP_SIDE
    for y in range(len(samples)):
        for block in range(energy.shape[1]):
            total = 0.0
            for sample in samples[y, block * block_samples : (block + 1) * block_samples]:
                total += (sample * scale) ** 4
            energy[y // SKIP_SIDE, block] += total
