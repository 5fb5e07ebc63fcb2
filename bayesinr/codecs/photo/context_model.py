"""The context model's course over a picture's wavelet pyramid, from coarse to fine.

Encoder and decoder run the very same integer code, and differ only in the `LatentSource` that
supplies the quantised coefficients. The model keeps a *state* at each position of a level, and
each level goes through these stages:

1. Inherit. The coarser level hands down its state, and its picture is this level's low band.
2. Enter. Features of the low band, and of any reference picture, are added to the state.
3. Code. Blocks with nothing to code are skipped, and six passes code the three detail bands.
4. Correct. At every level but the finest, a network adjusts the decoded coefficients.
5. The inverse wavelet transform gives the picture of the next finer level.

A level's *planes* are its four bands, and then the low band's two *bends*: its second differences
along the rows and along the columns, from which the details are predicted. A *phase* is the black
or the white squares of a checkerboard, and a *run* is a batch of one phase's positions. The
*canvas* has the picture's size, its quantiser step, any reference, and its `map`, the *step map*,
which varies the step by position, colour and level. A *shift* is the log of such a variation.
"""

from collections.abc import Iterator
from typing import TypeVar

import numpy as np

from bayesinr.codecs.photo import context_kernels, inter_prediction, skip_blocks
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.grid import Run
from bayesinr.codecs.photo.latents import LatentSource
from bayesinr.codecs.photo.layout import (
    ACROSS,
    DIAGONAL,
    LOW,
    MAPPED_ENTRY_FEATURES,
    PASSES,
    SKIP_SIDE,
    SKIPPED_LEVELS,
    WINDOW,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.passes import RunCoder
from bayesinr.codecs.photo.pooling import stretched_blocks
from bayesinr.codecs.photo.pyramid import level_sizes
from bayesinr.codecs.photo.step_map import INDICES_PER_SHIFT
from bayesinr.kernels.lanes import padded
from bayesinr.runtime.threads import Threads

LevelType = TypeVar("LevelType", bound=Level)


def run_context_model(
    networks: Networks, canvas: Canvas, latents: LatentSource, threads: Threads, index: int = 0
) -> Level:
    """Code the pyramid down to level `index`, by default the finest, and return that level.

    No other level is held for longer than it is needed.
    """
    levels = coded_levels(networks, canvas, latents, threads, Level)
    # A loop's variable would keep each level alive while the next one is coded. `filter` does not.
    return next(filter(lambda level: level.index == index, levels))


def coded_levels(
    networks: Networks,
    canvas: Canvas,
    latents: LatentSource,
    threads: Threads,
    level_type: type[LevelType],
) -> Iterator[LevelType]:
    """Code the pyramid from its coarsest level, and yield each level once it is finished."""
    level_count = len(level_sizes(canvas.height, canvas.width)) - 1
    low_band = latents.average()
    level = None
    for index in reversed(range(level_count)):
        parent = level
        level = level_type(networks, canvas, index)
        if parent:
            _inherit_state(level, parent, threads)
            low_band = parent.whole_picture()
        del parent  # This and the low band are freed before the level's memory peaks.
        level.grid.view(level.planes[LOW])[:] = low_band
        del low_band
        enter_level(level, threads)
        _code_detail_bands(level, latents, threads)
        level.drop_bends()
        if index:
            level.correct(threads)
        level.inverse_transform()
        yield level


def _inherit_state(level: Level, parent: Level, threads: Threads) -> None:
    """Set a level's state from the coarser level's, in which one position stands for 2x2."""
    inherited = np.empty((parent.grid.size, level.entry.width), np.int16)
    threads.share(
        lambda part: level.context.inherit(parent.state[part], into=inherited[part]), len(inherited)
    )
    for y, x in np.ndindex(2, 2):
        children = level.grid.view(level.state)[y::2, x::2]
        children[:] = parent.grid.view(inherited, children.shape[:2])


def enter_level(level: Level, threads: Threads) -> None:
    """Add what the low band and any reference show to a level's state, and store the bends."""
    grid = level.grid
    # This call also stores the bends in `level.planes`.
    differences = level.squashed_differences(grid.view(level.planes[LOW]), level.planes)
    inputs = _entry_inputs(level, differences)

    def enter_run(run: Run) -> None:
        """Add the entry network's output to the state at one run of positions."""
        positions = run.positions
        rows, _ = grid.coordinates(positions)
        features = np.zeros((len(positions), padded(MAPPED_ENTRY_FEATURES)), np.int16)
        context_kernels.entry_features(inputs, positions, rows, features)
        level.entry(level.state, positions, extra=features, add_to=level.state, at=positions)

    threads.map(enter_run, [*grid.runs(0), *grid.runs(1)])
    if level.reference_planes is not None:
        inter_prediction.enter_level(level, threads)
    # The *openings* are networks that mix each state with its four neighbours' before coding. Each
    # updates one phase from the other. They take turns from phase 1, as the format fixes.
    for number, opening in enumerate(level.context.openings):
        phase = (number + 1) % 2
        level.apply_to_phase(opening, phase, threads)


def _entry_inputs(level: Level, differences: np.ndarray) -> context_kernels.EntryInputs:
    """Return what a level's entry features are made from.

    `differences` are the low band's slopes and bends, *squashed* to a network's range by a signed
    log(1 + |x|). The shifts tell the network how the step differs from the coarser level's, whose
    state it has inherited, and between luma and chroma.
    """
    luma_shift, chroma_shift, _ = level.colour_shifts
    coarser_luma_shift, coarser_chroma_shift, _ = level.canvas.map.colour_shifts(level.index + 1)
    shift_differences = [
        luma_shift - coarser_luma_shift,
        chroma_shift - coarser_chroma_shift,
        chroma_shift - luma_shift,
    ]
    return context_kernels.EntryInputs(
        differences=differences,
        window_offsets=level.grid.offsets(WINDOW),
        low_band=level.planes[LOW],
        colour_scale=level.colour_scale,
        shifts=level.shifts,
        luma_step_index=int(level.canvas.step_index) + INDICES_PER_SHIFT * int(luma_shift),
        shift_differences=np.array(shift_differences, np.int64),
    )


def _code_detail_bands(level: Level, latents: LatentSource, threads: Threads) -> None:
    """Code a level's skip flags, if it has any, and then run the six passes over the rest."""
    latents.begin(level)
    is_skipped = None
    if level.networks.network.skip_blocks and level.index < SKIPPED_LEVELS:
        is_skipped = _code_skipped_blocks(level, latents, threads)
    for pass_number, (band, phase, _) in enumerate(PASSES):
        for whole_run in level.grid.runs(phase, level.band_sizes[band]):
            run = whole_run if is_skipped is None else whole_run.without(is_skipped)
            if len(run.positions):
                RunCoder(level, pass_number, run).code(latents, threads)


def _code_skipped_blocks(level: Level, latents: LatentSource, threads: Threads) -> np.ndarray:
    """Code each block's flag, finish the skipped positions, and return a bool for each position.

    In a skipped block, one small network stands in for the six passes. Its coefficients are the
    reference's, or else stay zero.
    """
    grid, state = level.grid, level.state
    sampled = skip_blocks.sampled_positions(grid)
    flag_outputs = level.context.flag(state, sampled.ravel()).reshape(*sampled.shape, -1)
    logits = skip_blocks.block_logits(flag_outputs)
    flags = latents.skipped(level.index, logits)

    is_skipped = np.zeros((grid.size, 1), bool)
    grid.view(is_skipped)[..., 0] = stretched_blocks(flags, SKIP_SIDE, grid)
    positions = np.flatnonzero(is_skipped).astype(np.int32)
    network = level.context.skip
    # *Gates* note which hidden units were active. They are empty unless a gradient will be taken.
    gates = level.new_gates(network, positions)
    level.skips = skip_blocks.Skips(logits, flags, positions, gates)

    def update_state(part: slice) -> None:
        """Add the skip network's output to the state at a part of the skipped positions."""
        network(state, positions[part], add_to=state, at=positions[part], record=gates[part])

    threads.share(update_state, len(positions))
    if level.reference_planes is not None:
        details = slice(ACROSS, DIAGONAL + 1)  # The planes of the three detail bands.
        np.copyto(level.planes[details], level.reference_planes[details], where=is_skipped)
    return is_skipped[:, 0]
