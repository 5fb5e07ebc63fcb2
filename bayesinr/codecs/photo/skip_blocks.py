"""Skipped blocks: places of the finest levels where nothing is coded, and no pass is run.

Their coefficients are the reference's, or else zero. Each block has a flag, whose probability comes
from the state and from the flags to its left and above.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import SKIP_ENERGY, SKIP_SIDE
from bayesinr.codecs.photo.pooling import block_sums, stretched_blocks
from bayesinr.entropy.range_coder import RangeCoder, code_bit, has_run_out
from bayesinr.entropy.symbols import CERTAIN, TABLES, logit_row
from bayesinr.kernels.compiling import kernel

_ASKED = SKIP_SIDE // 2  # Along a block's side: the places whose states give its flag's logits.


class Skips(NamedTuple):
    logits: np.ndarray  # (rows, columns, 3) of blocks: a bias, and the two neighbours' weights.
    flags: np.ndarray  # (rows, columns).
    places: np.ndarray
    gates: np.ndarray


def asked_places(grid: Grid) -> np.ndarray:
    """(rows, columns): those in an even row and an even column."""
    return np.ascontiguousarray(grid.positions().reshape(grid)[::2, ::2])


def _counts(size: tuple[int, ...]) -> np.ndarray:
    return block_sums(np.ones((*size[:2], 1), np.int32), _ASKED)


def block_logits(outputs: np.ndarray) -> np.ndarray:
    """Each block's mean of the outputs at its asked places, rounded down."""
    return block_sums(outputs[..., :3].astype(np.int64), _ASKED) // _counts(outputs.shape)


def by_outputs(skips: Skips, size: tuple[int, ...]) -> np.ndarray:
    """The gradient of the flags' nats by the outputs at the asked places, (rows, columns, 3)."""
    known = np.pad(skips.flags, ((1, 0), (1, 0)))
    terms = np.stack([np.ones_like(skips.flags), known[1:, :-1], known[:-1, 1:]], 2)
    rows = ((skips.logits * terms).sum(2) + 2048 >> 3).clip(0, len(TABLES.yes) - 1)
    by_logit = TABLES.yes[rows] / CERTAIN - skips.flags
    return stretched_blocks(by_logit[..., None] * terms / _counts(size), _ASKED, size)


def quiet_blocks(bands: Iterable[np.ndarray], grid: tuple[int, int]) -> np.ndarray:
    """The encoder's flags, from what a skip would leave out of each band, in local steps."""
    energy = np.zeros((*grid, 3), np.float32)
    for band in bands:
        energy[: len(band), : band.shape[1]] += np.square(np.square(band.clip(-99, 99)))
    return (block_sums(energy, SKIP_SIDE).sum(2) < SKIP_ENERGY).astype(np.uint8)


@kernel
def _code(
    registers: np.ndarray, data: np.ndarray, logits: np.ndarray, yes: np.ndarray, flags: np.ndarray
) -> None:
    for y in range(flags.shape[0]):
        for x in range(flags.shape[1]):
            logit = logits[y, x, 0]
            logit += logits[y, x, 1] if x and flags[y, x - 1] else 0
            logit += logits[y, x, 2] if y and flags[y - 1, x] else 0
            is_skipped = code_bit(registers, data, flags[y, x] > 0, yes[logit_row(logit)])
            if has_run_out(registers):
                return
            flags[y, x] = is_skipped


def code_flags(coder: RangeCoder, logits: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Write `flags`, or read into its zeros."""
    coder.reserve(flags.size)
    _code(coder.registers, coder.data, logits, TABLES.yes, flags)
    coder.check()
    return flags
