"""The coder of the COMBINER paper, which picks one of 2**16 candidates for each block of weights.

Each posterior, or *tile*, has its weights cut into *blocks*, and one block is coded in each stage.
The *candidates* are windows on one fixed Gaussian sequence: candidate `i` gives the weight in the
block's *slot* `j` the entry `i + j`. `entropy/blocks.py` defines those. All values are *whitened*,
so that the prior p is a standard normal.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.entropy.blocks import BLOCK_BITS, CANDIDATES, INDEX_TYPE, Blocks

_TILES_AT_ONCE = 64  # Each has a score for every candidate, so this bounds the memory.


class BlockCoder:
    """A `Coder` that scores all of a block's candidates on a device.

    Attributes:
        sequence: The Gaussian sequence.
        group: Each weight's block, (tiles, weights).
        slot: Each weight's place within its block, (tiles, weights).
    """

    def __init__(self, blocks: Blocks, device: torch.device) -> None:
        """Copy the blocks' layout to the device."""
        self.sequence = torch.from_numpy(blocks.sequence).to(device)
        self.group = torch.from_numpy(blocks.block).to(device)
        self.slot = torch.from_numpy(blocks.slot).to(device)
        self.stages = blocks.counts
        # The length of each tile's longest block stays on the host, so that no step waits for it.
        self._longest_block = blocks.slot.max(1) + 1
        self._chosen = self.group.new_zeros(len(self.stages), int(self.stages.max()))
        self.group_bits = self.sequence.new_full(self._chosen.shape, BLOCK_BITS)

    def code_stage(
        self, stage: int, mean: Tensor, std: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Choose each tile's candidate for one block, and return the block's weights and values.

        `mean` and `std` are the first tiles' posteriors. They, the mask of the block's weights and
        the values are all (tiles, weights).
        """
        chosen = self.choose(stage, mean, std, generator)
        self._chosen[: len(mean), stage] = chosen
        return self.group[: len(mean)] == stage, self.whitened(chosen[:, None])

    def choose(
        self, block: int, mean: Tensor, std: Tensor, generator: torch.Generator | None
    ) -> Tensor:
        """Return the index of each tile's candidate of largest q / p in this block, as (tiles,).

        `mean` and `std` are those of q, the posterior. With a `generator`, Gumbel noise makes the
        choice a sample of the posterior, as in A* coding (Flamich et al., 2022).
        """
        # Up to a constant, log(q / p) is the sum over the block's weights of `a * x + b * x**2`. So
        # the scores of all windows are a convolution of the sequence and its square with a and b.
        precision = std.clamp(min=1e-4) ** -2
        coefficients = torch.stack([mean * precision, (1 - precision) / 2], 1)
        is_in_block = self.group[: len(mean)] == block
        coefficients = coefficients * is_in_block[:, None]  # (tiles, 2, weights)
        powers = torch.stack([self.sequence, self.sequence.square()])[None]
        chosen = []
        for start in range(0, len(mean), _TILES_AT_ONCE):
            tiles = slice(start, min(start + _TILES_AT_ONCE, len(mean)))
            length = int(self._longest_block[tiles].max())
            slots = self.slot[tiles, None].clamp(max=length - 1).expand(-1, 2, -1)
            filters = coefficients.new_zeros(len(slots), 2, length)
            filters.scatter_add_(2, slots, coefficients[tiles])
            scores = F.conv1d(powers[..., : CANDIDATES + length - 1], filters)[0]
            if generator is not None:
                uniform = torch.rand(
                    scores.shape, generator=generator, dtype=scores.dtype, device=scores.device
                )
                scores -= uniform.log_().neg_().log_()  # Gumbel noise is -log(-log(uniform)).
            chosen.append(scores.max(1).indices)
        return torch.cat(chosen)

    def whitened(self, candidates: Tensor) -> Tensor:
        """Return the first tiles' weights, given the chosen candidate of each weight's block."""
        return self.sequence[candidates + self.slot[: len(candidates)]]

    def written(self) -> list[bytes]:
        """Return each tile's bytes, which are the index of its candidate in each of its blocks."""
        chosen = self._chosen.cpu().numpy().astype(INDEX_TYPE)
        return [row[:count].tobytes() for row, count in zip(chosen, self.stages, strict=True)]
