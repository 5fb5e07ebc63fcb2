"""One pass of the context model: predicting wavelet coefficients, and taking in their coded values.

A *pass* covers half of one detail band, like the black squares of a checkerboard, and a *run* is as
many of its positions as are coded at once. The model has a *state* at each position, and predicts a
coefficient's mean mostly as a weighted sum of its *taps*, the values nearby that are already known.
Luma is predicted and coded first, so that chroma's prediction can follow it.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from bayesinr.codecs.photo import context_kernels, inter_prediction
from bayesinr.codecs.photo.arithmetic import SCALES, SQUASHED
from bayesinr.codecs.photo.grid import Run
from bayesinr.codecs.photo.latents import LatentSource
from bayesinr.codecs.photo.layout import ABSORBED_FEATURES, PASSES
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.runs import (
    CHROMA_COLOURS,
    LUMA_COLOURS,
    CodedRun,
    InterPrediction,
    RunLocation,
    RunRecord,
)
from bayesinr.kernels.lanes import LANES, padded
from bayesinr.runtime.threads import Threads
from bayesinr.runtime.turns import Turns

_AT_ONCE = nullcontext()


def code_side_by_side(
    level: Level, pass_number: int, runs: list[Run], latents: LatentSource, threads: Threads
) -> None:
    """Code a pass with a run on each thread. They take turns at `latents`, in the runs' order.

    No run reads what another of its pass writes: its taps are in other bands or in the other phase,
    and so are the neighbours whose states it reads.
    """

    def code_run(number: int) -> None:
        """Code one run on this thread alone."""
        RunCoder(level, pass_number, runs[number]).code(latents, Threads(), turns.of(number))

    with Turns() as turns:
        threads.map(code_run, range(len(runs)))


class RunCoder:
    """Codes one run of one pass. Threads share each stage, and each takes a `part` of the run."""

    def __init__(self, level: Level, pass_number: int, run: Run) -> None:
        """Make the arrays that the stages fill, each with a row for each of the run's positions."""
        self.level = level
        self.pass_number = pass_number
        self.run = run
        self.networks = level.context.passes[pass_number]
        self.tap_offsets = level.tap_offsets(pass_number)
        # The grid may be larger than the band. The state is updated all over it, but only the
        # run's first positions have a coefficient.
        self.in_band = slice(len(run.band_indices))

        count = len(run.positions)
        self.luma = CodedRun.blank(count, self.networks.luma, 1)
        self.chroma = CodedRun.blank(count, self.networks.chroma, 2)
        self.block_gates = level.new_gates(self.networks.block, run.positions)
        self.chroma_gates = level.new_gates(self.networks.chroma, run.positions)
        self.tap_sums = np.empty((count, 3))  # Each colour's weighted sum of the taps.
        self.decoded_features = np.zeros((count, padded(ABSORBED_FEATURES)), np.int16)
        self.inter = None if level.reference_planes is None else InterPrediction.blank(count)

    def code(
        self, latents: LatentSource, threads: Threads, turn: AbstractContextManager[None] = _AT_ONCE
    ) -> None:
        """Predict the run, get its coefficients from `latents`, and put them into the level.

        `latents` is called only inside the context `turn`.
        """
        count = len(self.run.positions)
        coded_positions = self.run.positions[self.in_band]
        location = RunLocation(
            level=self.level.index,
            pass_number=self.pass_number,
            positions=coded_positions,
            band_indices=self.run.band_indices,
            colours=LUMA_COLOURS,
            ratios=self.level.ratios(coded_positions),
        )
        threads.share(self._predict_luma, count)
        with turn:
            latents.code(location, self.luma.rows(self.in_band))
            if self.level.canvas.colour:
                threads.share(self._predict_chroma, count)
                chroma_location = location._replace(colours=CHROMA_COLOURS)
                latents.code(chroma_location, self.chroma.rows(self.in_band))
        threads.share(self._absorb, count)
        self.level.record_run(
            RunRecord(
                pass_number=self.pass_number,
                run=self.run,
                luma=self.luma,
                chroma=self.chroma,
                block_gates=self.block_gates,
                chroma_gates=self.chroma_gates,
                inter=self.inter,
            )
        )

    def _predict_luma(self, part: slice) -> None:
        """Update the state from the taps, and fill in luma's head and mean, and all `tap_sums`."""
        level = self.level
        planes = level.planes.reshape(-1, 3)
        positions = self.run.positions[part]
        head = self.luma.head[part]
        tap_sums = self.tap_sums[part]

        tap_features = np.zeros((len(positions), LANES), np.int16)
        context_kernels.squash_taps(planes, positions, self.tap_offsets, SQUASHED, tap_features)
        if self.inter is not None:
            inter_prediction.enter_pass(level, self.pass_number, positions)
        level.apply_block(self.networks.block, positions, self.block_gates[part], tap_features)

        self.networks.luma(level.state, positions, into=head)
        context_kernels.weigh_taps(planes, positions, self.tap_offsets, head, tap_sums)
        if self.inter is not None:
            inter = self.inter.rows(part)
            tap_sums += inter_prediction.predict(level, self.pass_number, positions, head, inter)
        context_kernels.luma_means(head, SCALES, tap_sums, self.luma.mean[part])

    def _predict_chroma(self, part: slice) -> None:
        """Store the luma that has just been coded, and fill in chroma's head and mean from it."""
        self._store(self.luma, part)
        head = self.chroma.head[part]
        luma_values = self.luma.values[part]
        if self.inter is not None:
            luma_values = self.inter.rows(part).luma_change(luma_values)
        self.networks.chroma(
            self.level.state,
            self.run.positions[part],
            extra=self.decoded_features[part],
            into=head,
            record=self.chroma_gates[part],
        )
        context_kernels.chroma_means(
            head,
            SCALES,
            self.tap_sums[part],
            luma_values,
            self.luma.offsets[part],
            self.chroma.mean[part],
        )

    def _absorb(self, part: slice) -> None:
        """Store the colours that were coded last, and add what all colours show to the state."""
        self._store(self.chroma if self.level.canvas.colour else self.luma, part)
        state = self.level.state
        positions = self.run.positions[part]
        features = self.decoded_features[part]
        self.networks.absorb(state, positions, extra=features, add_to=state, at=positions)

    def _store(self, coded: CodedRun, part: slice) -> None:
        """Work out luma's or chroma's values, and put them in the band and `decoded_features`."""
        positions = self.run.positions[self.in_band][part]
        band = self.level.planes[PASSES[self.pass_number].band]
        features = self.decoded_features[part]
        context_kernels.store_decoded(coded.rows(part), positions, SQUASHED, band, features)
