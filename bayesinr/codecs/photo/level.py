"""One level of the wavelet pyramid, with the context model's state, while it is being coded.

The level's arrays have a row for each *position* of its padded grid.

- Its *planes* are the four bands (low, across, down and diagonal), and then the low band's two
  *bends*, which are its second differences along the rows and along the columns.
- Its *state* is the context model's memory: some int16 activations at each position. A *block* is a
  network that updates the state from itself and its four neighbours. It runs on one *phase* at a
  time, which is the black or the white squares of a checkerboard.

The low band is counted in the file's quantiser steps. The other planes are in *local steps*, which
a step map may vary, and a *ratio* is a local step over the file's.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import snap_to_grid
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import (
    CROSS,
    DETAIL_BANDS,
    LEVEL_KINDS,
    LOW,
    PASSES,
)
from bayesinr.codecs.photo.level_picture import Layout, copy_window, undo_level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import band_sizes, level_sizes, low_gain
from bayesinr.codecs.photo.runs import RunRecord
from bayesinr.codecs.photo.skip_blocks import Skips
from bayesinr.codecs.photo.step_map import LocalRatios, ratio_at, ratio_of
from bayesinr.kernels.jit import kernel
from bayesinr.kernels.lanes import aligned_zeros
from bayesinr.kernels.network import Network
from bayesinr.runtime.threads import Threads

CORRECTION_SCALE = 1 / 512  # The change, in local steps, for each unit of a correction's int16.


class BlockRecord(NamedTuple):
    """The positions that a block has updated, and which of its hidden units were active there."""

    positions: np.ndarray
    gates: np.ndarray


def differences(low: np.ndarray) -> Iterator[np.ndarray]:
    """Yield a low band's slope and bend along the rows, and then those along the columns.

    A slope is the next sample less this one, and 0 at the last. A bend is this slope less the one
    before. Each has the shape of `low`, which is (rows, columns, ...).
    """
    for axis in (1, 0):
        slope = np.zeros_like(low)
        bend = np.empty_like(low)
        samples, slopes, bends = (array.swapaxes(0, axis) for array in (low, slope, bend))
        np.subtract(samples[1:], samples[:-1], out=slopes[:-1])
        np.subtract(slopes[1:], slopes[:-1], out=bends[1:])
        bends[0] = slopes[0]
        yield slope
        yield bend


class Level:
    """The coefficients and the state of level `index`, where 0 is the finest.

    It keeps nothing of how they came about. A subclass that needs that for a gradient overrides
    `new_gates` and `record_run`.
    """

    def __init__(self, networks: Networks, canvas: Canvas, index: int) -> None:
        """Start with zeros for the state and the planes."""
        self.networks = networks
        self.canvas = canvas
        self.index = index
        self.context = networks.context(index)
        self.entry = self.context.enter[min(index, LEVEL_KINDS - 1)]  # It starts the state.

        sizes = level_sizes(canvas.height, canvas.width)
        self.size = sizes[index]  # Of the picture that this level splits into bands.
        self.band_sizes = band_sizes(*self.size)
        self.grid = Grid(*sizes[index + 1])
        self._layout = Layout.of(self.size, self.grid)
        self.cross_offsets = self.grid.offsets([(0, 0), *CROSS])
        # The low band times this is about the picture's colour, on the scale of 8-bit samples.
        self.colour_scale = np.float32(canvas.step) * np.float32(1 / low_gain(sizes[: index + 1]))

        # A ratio's logarithm is the sum of its position's shift and its colour's.
        self.shifts = np.zeros((self.grid.size, 1), np.int16)
        self.colour_shifts = canvas.map.colour_shifts(index)
        if canvas.map.cells.any():
            self.grid.view(self.shifts)[..., 0] = canvas.map.shifts(index, self.grid)
        self.local_ratios = LocalRatios.of(
            self.shifts, self.colour_shifts, is_flat=canvas.map.is_flat
        )

        self.state = aligned_zeros((self.grid.size, self.entry.width), np.int16)
        self.planes = np.zeros((6, self.grid.size, 3), np.float32)
        self.reference_planes: np.ndarray | None = None  # The same planes of an earlier picture.
        if canvas.reference:
            self.reference_planes = self._planes_of(canvas.reference.pyramid[index])
        self.skips: Skips | None = None

    def _planes_of(self, bands: list[np.ndarray]) -> np.ndarray:
        """Return four bands on the 8-bit scale as planes like this level's, and in its steps.

        Their bends are left as zeros.
        """
        planes = np.zeros_like(self.planes)
        views = self.bands(planes)
        for view, band in zip(views, bands, strict=True):
            np.multiply(band, np.float32(1 / self.canvas.step), out=view)
        if not self.canvas.map.is_flat:
            for number in DETAIL_BANDS:
                rows, columns = self.band_sizes[number]
                for colour in range(3):
                    views[number][..., colour] /= self.grid_ratios(colour)[:rows, :columns]
        snap_to_grid(planes)
        return planes

    def bands(self, planes: np.ndarray) -> list[np.ndarray]:
        """Return (rows, columns, 3) views of the four bands in an array shaped like the planes."""
        return [self.grid.view(planes[number], size) for number, size in enumerate(self.band_sizes)]

    def ratios(self, positions: np.ndarray) -> np.ndarray:
        """Return the ratios at some positions, as (positions, 3), or (1, 3) with no step map."""
        if self.canvas.map.is_flat:
            return np.ones((1, 3), np.float32)
        return ratio_of(self.shifts.take(positions, 0) + self.colour_shifts)

    def grid_ratios(self, colour: int) -> np.ndarray:
        """Return one colour's ratios, as (rows, columns), or (1, 1) with no step map."""
        if self.canvas.map.is_flat:
            return np.ones((1, 1), np.float32)
        return ratio_of(self.grid.view(self.shifts)[..., 0] + self.colour_shifts[colour])

    def scale_up(self, planes: np.ndarray) -> None:
        """Multiply some planes, (count, positions, 3), by their ratios, in place."""
        if self.canvas.map.is_flat:
            return
        for colour in range(3):
            planes[..., colour] *= ratio_of(self.shifts[:, 0] + self.colour_shifts[colour])

    def tap_offsets(self, pass_number: int) -> np.ndarray:
        """Return how far from a position each value is that a pass predicts from.

        The offsets count rows of `planes.reshape(-1, 3)`, in which the planes lie end to end.
        """
        taps = PASSES[pass_number].taps
        plane_starts = self.grid.size * np.array([plane for plane, _, _ in taps])
        return plane_starts + self.grid.offsets((down, right) for _, down, right in taps)

    def new_gates(self, network: Network, positions: np.ndarray) -> np.ndarray:
        """Return the array in which a network notes its active hidden units. Here it is empty."""
        return network.new_gates(0)

    def record_run(self, record: RunRecord) -> None:
        """Take note of a run of coefficients that has just been coded. Here nothing is kept."""

    def apply_block(
        self,
        block: Network,
        positions: np.ndarray,
        gates: np.ndarray,
        extra: np.ndarray | None = None,
    ) -> None:
        """Add a block's output to the state at some positions, which are all of one phase.

        `gates` is from `new_gates`. `extra` has a row of further inputs for each position.
        """
        block(
            self.state,
            positions,
            near=self.cross_offsets,
            extra=extra,
            add_to=self.state,
            at=positions,
            record=gates,
        )

    def apply_to_phase(self, block: Network, phase: int, threads: Threads) -> list[BlockRecord]:
        """Add a block's output to the state in a whole phase, and return a record for each run."""
        records = [
            BlockRecord(run.positions, self.new_gates(block, run.positions))
            for run in self.grid.runs(phase)
        ]
        threads.map(lambda record: self.apply_block(block, record.positions, record.gates), records)
        return records

    def drop_bends(self) -> None:
        """Free the bends and the reference's planes, which only the coding of the bands needs."""
        # A copy without the bends would take more memory than it gives back. Resizing in place is
        # safe, since no view of the planes outlives a pass.
        self.planes.resize((len(self.band_sizes), *self.planes.shape[1:]), refcheck=False)
        self.reference_planes = None

    def correct(self, threads: Threads) -> None:
        """Move every decoded coefficient, the low band's too, to where the whole level suggests."""
        for phase in (0, 1):
            records = self.apply_to_phase(self.context.closing[phase], phase, threads)
            threads.map(partial(self._correct_run, self.context.correct[phase]), records)

    def _correct_run(self, network: Network, record: BlockRecord) -> None:
        """Add a correction network's outputs to the four bands, at the positions of one run."""
        corrections = network(self.state, record.positions)
        _add_corrections(
            corrections, record.positions, self.canvas.colour_count, self.local_ratios, self.planes
        )

    def inverse_transform(self, threads: Threads) -> None:
        """Turn the four bands into the finer picture, in place and in the file's steps.

        Each plane then holds one corner of every 2x2 of that picture's samples.
        """
        undo_level(self.planes, self._layout, self.local_ratios, threads)

    def copy_picture(self, out: np.ndarray, top: int = 0, left: int = 0) -> np.ndarray:
        """Fill `out`, (rows, columns, 3), with the finer picture from this pixel on, and return it.

        The picture is in steps, and repeats past its edges. `inverse_transform` must have made it.
        """
        copy_window(self.planes, self._layout, top, left, out)
        return out

    def whole_picture(self) -> np.ndarray:
        """Return the finer picture after `inverse_transform`, as (height, width, 3) in steps."""
        return self.copy_picture(np.empty((*self.size, 3), np.float32))

    def exact_planes(self) -> np.ndarray:
        """Return the picture that a later one may take as its reference. All machines agree on it.

        It is (height, width, 3), on the scale of 8-bit samples.
        """
        planes = self.whole_picture()
        planes *= np.float32(self.canvas.step)
        if self.canvas.reference:
            self.canvas.reference.restore_unchanged(planes, self.canvas.step)
        return planes


@kernel
def _add_corrections(
    corrections: np.ndarray,
    positions: np.ndarray,
    colour_count: int,
    ratios: LocalRatios,
    planes: np.ndarray,
) -> None:
    """Add each position's row of `corrections`, which has three colours for each of four bands.

    A band that is smaller than the grid gets values past its edge too. Nothing reads those.
    """
    for i in range(len(positions)):
        position = np.uint64(positions[i])
        for colour in range(colour_count):
            for band in range(4):
                change = np.float32(corrections[i, 3 * band + colour]) * np.float32(
                    CORRECTION_SCALE
                )
                if band == LOW:  # It is counted in the file's steps, and not in local ones.
                    change *= ratio_at(ratios, positions[i], colour)
                planes[band, position, colour] += change
