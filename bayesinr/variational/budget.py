"""Holding each block's KL at its 16 bits, and coding the blocks one after another."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.entropy.blocks import CANDIDATES, Blocks
from bayesinr.settings import Progress
from bayesinr.variational.fit import Posteriors

_GAIN = 0.03  # The most that a block's log beta moves in a step.
_LEEWAY = 5.0  # And in all.
_SCORED_AT_ONCE = 64
LATE_PACE = 0.7  # Of the learning rate, once the posterior is roughly in place.


def pace_at(done: float) -> float:
    return min(1.0, LATE_PACE + 2 * (1 - done))


class Candidates:
    """`Blocks` on a device."""

    def __init__(self, blocks: Blocks, device: torch.device) -> None:
        self.longest = blocks.slot.max(1) + 1  # On the host, so that no step waits for it.
        self.sequence, self.block, self.slot = (
            torch.from_numpy(x).to(device) for x in (blocks.sequence, blocks.block, blocks.slot)
        )

    def whitened(self, indices: Tensor) -> Tensor:
        """The first tiles' weights, given the chosen index of each weight's block."""
        return self.sequence[indices + self.slot[: len(indices)]]

    def choose(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> Tensor:
        """For each of the first tiles, the candidate with the largest q / p in this block.

        `mean` and `std` are the whitened posterior's. With `noise`, Gumbel noise makes the choice
        a sample of the posterior, as in A* coding (Flamich et al., 2022).
        """
        precision = std.clamp(min=1e-4) ** -2
        terms = torch.stack([mean * precision, (1 - precision) / 2], 1)
        terms = terms * (self.block[: len(mean)] == number)[:, None]
        powers = torch.stack([self.sequence, self.sequence.square()])[None]
        chosen = []
        for start in range(0, len(mean), _SCORED_AT_ONCE):
            tiles = slice(start, min(start + _SCORED_AT_ONCE, len(mean)))
            length = int(self.longest[tiles].max())
            slots = self.slot[tiles, None].clamp(max=length - 1).expand(-1, 2, -1)
            filters = terms.new_zeros(len(slots), 2, length).scatter_add_(2, slots, terms[tiles])
            scores = F.conv1d(powers[..., : CANDIDATES + length - 1], filters)[0]
            if noise is not None:
                uniform = torch.rand(
                    scores.shape, generator=noise, dtype=scores.dtype, device=scores.device
                )
                scores -= uniform.log_().neg_().log_()
            chosen.append(scores.max(1).indices)
        return torch.cat(chosen)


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
    candidates = Candidates(blocks, beta.device)
    budget_nats = settings.block_kl_bits * math.log(2)
    adjustment = beta.new_zeros(len(counts), int(counts[0]))
    indices = torch.zeros_like(adjustment, dtype=torch.long)
    noise = posteriors.generator if settings.selection == "sample" else None
    work, done = settle_steps * len(counts) + (refine_steps + 1) * int(counts.sum()), 0

    def fit(steps: int) -> None:
        nonlocal done
        tiles = len(posteriors)
        block, live = candidates.block[:tiles], adjustment[:tiles]
        for _ in range(steps):
            _, kl = posteriors.step((beta[:tiles, None] * live.exp()).gather(1, block), LATE_PACE)
            excess = torch.zeros_like(live).scatter_add_(1, block, kl) / budget_nats - 1
            live.add_((4 * excess).clamp_(-1, 1), alpha=_GAIN).clamp_(-_LEEWAY, _LEEWAY)
            done += tiles
            progress(done / work)

    fit(settle_steps)
    for number in range(int(counts[0])):
        tiles = len(posteriors)
        indices[:tiles, number] = chosen = candidates.choose(number, *posteriors.whitened(), noise)
        posteriors.freeze(candidates.block[:tiles] == number, candidates.whitened(chosen[:, None]))
        done += tiles
        if unfinished := int((counts > number + 1).sum()):
            posteriors.keep(unfinished)
            fit(refine_steps)
    return [row[:count] for row, count in zip(indices.cpu().numpy(), counts, strict=True)]
