"""The flags of skipped blocks, which are squares of the finest levels in which nothing is coded.

At usual qualities most of those levels is zeros. A skipped block's coefficients are the reference
picture's, or else zero, and the context model's six passes leave its positions out.

A network gives each block three *logits*: a bias, and what to add if the block to the left, or the
one above, is skipped. Their sum gives the probability of the block's own flag.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import SKIP_SIDE
from bayesinr.codecs.photo.pooling import block_sums
from bayesinr.entropy.range_coder import RangeCoder, code_bit, has_run_out
from bayesinr.entropy.symbols import TABLES, logit_row
from bayesinr.kernels.jit import kernel

SAMPLED_SIDE = SKIP_SIDE // 2  # A block has this many `sampled_positions` along each side.
_EVEN = slice(0, None, 2)


class Skips(NamedTuple):
    """The skipped blocks of a level, with all that a gradient needs to know of them."""

    logits: np.ndarray  # (rows, columns, 3), for the blocks.
    flags: np.ndarray  # (rows, columns): 1 where a block is skipped.
    positions: np.ndarray  # Those of the level's grid that lie in a skipped block.
    gates: np.ndarray  # Which hidden units were active in the network that updated them.


def sampled_positions(grid: Grid) -> np.ndarray:
    """Return the positions that the flags' network runs at: those in an even row and column.

    The result is (rows, columns), with half as many of each as the grid has.
    """
    return grid.positions(_EVEN, _EVEN).reshape(grid.parent)


def sample_counts(sampled_shape: tuple[int, ...]) -> np.ndarray:
    """Return how many sampled positions each block has, as (rows, columns, 1)."""
    rows, columns = (
        block_sums(np.ones((side, 1), np.int32), SAMPLED_SIDE) for side in sampled_shape[:2]
    )
    return (rows * columns.T)[..., None]


def block_logits(outputs: np.ndarray) -> np.ndarray:
    """Return each block's three logits: the floored means of its sampled positions' `outputs`."""
    counts = sample_counts(outputs.shape)
    sums = np.zeros((*counts.shape[:2], 3), np.int64)
    _add_by_block(outputs, sums)
    return sums // counts


@kernel
def _add_by_block(outputs: np.ndarray, sums: np.ndarray) -> None:
    """Add the first three outputs at each sampled position to its block's `sums`."""
    for y in range(outputs.shape[0]):
        for x in range(outputs.shape[1]):
            for logit in range(3):
                sums[y // SAMPLED_SIDE, x // SAMPLED_SIDE, logit] += outputs[y, x, logit]


def code_flags(coder: RangeCoder, logits: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Write `flags`, or read them into an array of zeros if `coder` reads, and return them."""
    coder.reserve(flags.size)
    _code_flags(coder.registers, coder.data, logits, TABLES.yes, flags)
    coder.check()
    return flags


@kernel
def _code_flags(
    registers: np.ndarray,
    data: np.ndarray,
    logits: np.ndarray,
    probabilities: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Code the flags row by row, with a range coder's `registers` and `data`.

    `probabilities` is the table from logits. Where a file ends early, the other flags stay 0.
    """
    for y in range(flags.shape[0]):
        for x in range(flags.shape[1]):
            logit = logits[y, x, 0]
            if x and flags[y, x - 1]:
                logit += logits[y, x, 1]
            if y and flags[y - 1, x]:
                logit += logits[y, x, 2]
            is_skipped = code_bit(registers, data, flags[y, x] > 0, probabilities[logit_row(logit)])
            if has_run_out(registers):
                return
            flags[y, x] = is_skipped
