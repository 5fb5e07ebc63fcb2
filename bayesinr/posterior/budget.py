"""Holding each block's KL at its 16 bits, and coding the blocks one after another."""

import math

import numpy as np
import torch
from torch import Tensor

from bayesinr.coding.blocks import Blocks
from bayesinr.posterior.fit import Posteriors
from bayesinr.settings import Progress

_GAIN = 0.03  # The most that a block's log beta moves in a step.
_LEEWAY = 5.0  # And in all.
LATE_PACE = 0.7  # Of the learning rate, once the posterior is roughly in place.


def pace_at(done: float) -> float:
    return min(1.0, LATE_PACE + 2 * (1 - done))


def code_blocks(
    posteriors: Posteriors,
    blocks: Blocks,
    beta: Tensor,
    *,
    settle_steps: int,
    refine_steps: int,
    progress: Progress,
) -> list[np.ndarray]:
    """Each tile's indices. Tiles come in falling order of their counts, which are at least 1.

    After each block, the weights that are left are fitted to make up for its choice.
    """
    counts, settings = blocks.counts, posteriors.settings
    budget_nats = settings.block_kl_bits * math.log(2)
    adjustment = beta.new_zeros(len(counts), int(counts[0]))
    indices = torch.zeros_like(adjustment, dtype=torch.long)
    noise = posteriors.generator if settings.selection == "sample" else None
    work, done = settle_steps * len(counts) + (refine_steps + 1) * int(counts.sum()), 0

    def fit(steps: int) -> None:
        nonlocal done
        tiles = len(posteriors)
        block, live = blocks.block[:tiles], adjustment[:tiles]
        for _ in range(steps):
            _, kl = posteriors.step((beta[:tiles, None] * live.exp()).gather(1, block), LATE_PACE)
            excess = torch.zeros_like(live).scatter_add_(1, block, kl) / budget_nats - 1
            live.add_((4 * excess).clamp_(-1, 1), alpha=_GAIN).clamp_(-_LEEWAY, _LEEWAY)
            done += tiles
            progress(done / work)

    fit(settle_steps)
    for number in range(int(counts[0])):
        tiles = len(posteriors)
        indices[:tiles, number] = chosen = blocks.choose(number, *posteriors.whitened(), noise)
        posteriors.freeze(blocks.block[:tiles] == number, blocks.values(chosen[:, None]))
        done += tiles
        if unfinished := int((counts > number + 1).sum()):
            posteriors.keep(unfinished)
            fit(refine_steps)
    return [row[:count] for row, count in zip(indices.cpu().numpy(), counts, strict=True)]
