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

from bayesinr.codecs.photo import entry, inter_prediction, skip_blocks
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.latents import LatentSource
from bayesinr.codecs.photo.layout import (
    ACROSS,
    DIAGONAL,
    LOW,
    PASSES,
    SKIP_SIDE,
    SKIPPED_LEVELS,
)
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.passes import RunCoder, code_side_by_side
from bayesinr.codecs.photo.pooling import stretched_blocks
from bayesinr.codecs.photo.pyramid import level_sizes
from bayesinr.runtime.threads import Threads

LevelType = TypeVar("LevelType", bound=Level)


def run_context_model(
    networks: Networks,
    canvas: Canvas,
    latents: LatentSource,
    threads: Threads,
    index: int = 0,
    *,
    overlaps_runs: bool = False,
) -> Level:
    """Code the pyramid down to level `index`, by default the finest, and return that level.

    No other level is held for longer than it is needed. `coded_levels` explains `overlaps_runs`.
    """
    levels = coded_levels(networks, canvas, latents, threads, Level, overlaps_runs=overlaps_runs)
    # A loop's variable would keep each level alive while the next one is coded. `filter` does not.
    return next(filter(lambda level: level.index == index, levels))


def coded_levels(
    networks: Networks,
    canvas: Canvas,
    latents: LatentSource,
    threads: Threads,
    level_type: type[LevelType],
    *,
    overlaps_runs: bool = False,
) -> Iterator[LevelType]:
    """Code the pyramid from its coarsest level, and yield each level once it is finished.

    The threads share each run. If `latents` has no use for them, as a reader has none, it is faster
    to set `overlaps_runs`. Each thread then takes whole runs, and records them in no fixed order.
    """
    level_count = len(level_sizes(canvas.height, canvas.width)) - 1
    level = None
    for index in reversed(range(level_count)):
        parent = level
        level = level_type(networks, canvas, index)
        if parent:
            entry.copy_low_band(level, parent, threads)
            inherited = entry.inherited_state(level, parent, threads)
            del parent  # Each is freed before more of the new level takes any memory.
            entry.inherit(level, inherited, threads)
            del inherited
        else:
            level.grid.view(level.planes[LOW])[:] = latents.average()
        enter_level(level, threads)
        _code_detail_bands(level, latents, threads, overlaps_runs=overlaps_runs)
        level.drop_bends()
        if index:
            level.correct(threads)
        level.inverse_transform(threads)
        yield level


def enter_level(level: Level, threads: Threads) -> None:
    """Add what the low band and any reference show to a level's state, and store the bends."""
    entry.add_low_band(level, threads)
    if level.reference_planes is not None:
        inter_prediction.enter_level(level, threads)
    # The *openings* are networks that mix each state with its four neighbours' before coding. Each
    # updates one phase from the other. They take turns from phase 1, as the format fixes.
    for number, opening in enumerate(level.context.openings):
        phase = (number + 1) % 2
        level.apply_to_phase(opening, phase, threads)


def _code_detail_bands(
    level: Level, latents: LatentSource, threads: Threads, *, overlaps_runs: bool
) -> None:
    """Code a level's skip flags, if it has any, and then run the six passes over the rest."""
    latents.begin(level)
    is_skipped = None
    if level.networks.network.skip_blocks and level.index < SKIPPED_LEVELS:
        is_skipped = _code_skipped_blocks(level, latents, threads)
    for pass_number, (band, phase, _) in enumerate(PASSES):
        runs = list(level.grid.runs(phase, level.band_sizes[band], is_skipped))
        if overlaps_runs and 1 < threads.count < len(runs):
            code_side_by_side(level, pass_number, runs, latents, threads)
        else:
            for run in runs:
                RunCoder(level, pass_number, run).code(latents, threads)


def _code_skipped_blocks(level: Level, latents: LatentSource, threads: Threads) -> np.ndarray:
    """Code each block's flag, finish the skipped positions, and return a bool for each position.

    In a skipped block, one small network stands in for the six passes. Its coefficients are the
    reference's, or else stay zero.
    """
    grid, state = level.grid, level.state
    sampled = skip_blocks.sampled_positions(grid)
    places = sampled.ravel()
    outputs = np.empty((len(places), level.context.flag.width), np.int16)
    threads.share(
        lambda part: level.context.flag(state, places[part], into=outputs[part]), len(places)
    )
    logits = skip_blocks.block_logits(outputs.reshape(*sampled.shape, -1))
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
