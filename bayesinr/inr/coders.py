"""The two ways to turn posteriors into bytes, a stage at a time: by a trellis, or in blocks."""

from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.entropy.blocks import BLOCK_BITS, CANDIDATES, INDEX_TYPE, Blocks
from bayesinr.entropy.message import Message
from bayesinr.entropy.viterbi import Search
from bayesinr.runtime.threads import Threads

_SCORED_AT_ONCE = 64  # Tiles. Each has a score for every candidate.


class Coder(Protocol):
    """Chooses the weights that the tiles' bytes will stand for, some of them in each stage."""

    stages: np.ndarray  # How many each tile takes. No tile takes more than the one before it.
    group: Tensor  # (tiles, weights). Each group's KL is held at its bits.
    group_bits: Tensor  # (tiles, groups)

    def code_stage(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Code a stage of the first tiles, and return a mask of its weights and their values.

        The posteriors and the results are (tiles, weights), and whitened. With `noise` the choice
        is a sample of the posterior, where the coder can draw one.
        """

    def written(self) -> list[bytes]:
        """Return each tile's bytes, once all stages are done."""


class Trellises:
    """A `Coder` with a message for each tile. The CPU searches them, since that is sequential."""

    def __init__(
        self,
        kl_shares: np.ndarray,
        sizes: np.ndarray,
        state_bits: int,
        stages: int,
        device: torch.device,
        threads: Threads,
    ) -> None:
        """`sizes` is each tile's bytes, of which it has at least one."""
        messages = {size: Message(kl_shares, 8 * size, state_bits) for size in set(sizes.tolist())}
        self.searches = [Search(messages[size]) for size in sizes.tolist()]
        self.threads = threads
        self.stages = np.full(len(sizes), stages)
        # The weights are coded in a shuffled order, and each stage takes an equal share of the KL.
        order = self.searches[0].message.order
        running = np.cumsum(kl_shares[order], dtype=float)
        middles = (running - kl_shares[order] / 2) / running[-1]
        self.stops = np.searchsorted(middles, np.arange(1, stages + 1) / stages)
        stage_of_weight = np.searchsorted(self.stops, np.argsort(order), "right")
        bits = np.outer(8 * sizes, np.bincount(stage_of_weight, kl_shares, stages) / running[-1])
        self.group = torch.from_numpy(stage_of_weight).to(device).expand(len(sizes), -1)
        self.group_bits = torch.from_numpy(bits.clip(min=1e-6).astype(np.float32)).to(device)

    def code_stage(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Search every message up to the end of this stage. See `Coder`."""
        first = self.searches[0]
        stop = int(self.stops[number])
        mask = np.zeros(mean.shape[1], bool)
        mask[first.message.order[first.settled : stop]] = True
        means = mean.cpu().numpy()
        stds = std.cpu().numpy()

        def settle(tile: int) -> None:
            self.searches[tile].settle(means[tile], stds[tile], stop=stop)

        self.threads.map(settle, range(len(self.searches)))
        whitened = [search.message.whitened(search.stream) for search in self.searches]
        values = mean.new_tensor(np.array(whitened, np.float32))
        return torch.from_numpy(mask).to(mean.device).expand_as(mean), values

    def written(self) -> list[bytes]:
        return [np.packbits(search.stream).tobytes() for search in self.searches]


class Candidates:
    """A `Coder` that scores all the candidates of `Blocks` on a device. A stage is one block."""

    def __init__(self, blocks: Blocks, device: torch.device) -> None:
        self.longest = blocks.slot.max(1) + 1  # On the host, so that no step waits for it.
        self.sequence, self.block, self.slot = (
            torch.from_numpy(x).to(device) for x in (blocks.sequence, blocks.block, blocks.slot)
        )
        self.stages, self.group = blocks.counts, self.block
        self.indices = self.block.new_zeros(len(self.stages), int(self.stages.max()))
        self.group_bits = self.sequence.new_full(self.indices.shape, BLOCK_BITS)

    def whitened(self, indices: Tensor) -> Tensor:
        """Return the first tiles' weights, given the chosen index of each weight's block."""
        return self.sequence[indices + self.slot[: len(indices)]]

    def choose(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> Tensor:
        """Return the index of each of the first tiles' candidate of largest q / p in this block.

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

    def code_stage(
        self, number: int, mean: Tensor, std: Tensor, noise: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Choose every tile's candidate for one block. See `Coder`."""
        chosen = self.choose(number, mean, std, noise)
        self.indices[: len(mean), number] = chosen
        return self.block[: len(mean)] == number, self.whitened(chosen[:, None])

    def written(self) -> list[bytes]:
        rows = zip(self.indices.cpu().numpy().astype(INDEX_TYPE), self.stages, strict=True)
        return [row[:count].tobytes() for row, count in rows]
