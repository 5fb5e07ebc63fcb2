"""The coder that finds each posterior's best sample by a search of a trellis.

Each posterior, or *tile*, is coded as one *message*: a stream of bits in which each weight's value
follows from the latest few. The Viterbi search picks the stream whose values the posterior favours
most. It loses less than independent blocks do, but it cannot draw a true sample.
`entropy/message.py` defines the stream, and `entropy/viterbi.py` is the search.
"""

import numpy as np
import torch
from torch import Tensor

from bayesinr.entropy.message import Message
from bayesinr.entropy.viterbi import Search
from bayesinr.runtime.threads import Threads


class TrellisCoder:
    """A `Coder` with a message for each tile. The CPU searches them, since that is sequential."""

    def __init__(
        self,
        kl_shares: np.ndarray,
        sizes: np.ndarray,
        state_bits: int,
        stage_count: int,
        device: torch.device,
        threads: Threads,
    ) -> None:
        """Cut the weights into `stage_count` groups, whose expected KLs are about equal.

        `kl_shares` is each weight's expected KL, in any unit. `sizes` is each tile's bytes, of
        which it has at least one. The trellis has `2**state_bits` states.
        """
        messages = {size: Message(kl_shares, 8 * size, state_bits) for size in set(sizes.tolist())}
        self._searches = [Search(messages[size]) for size in sizes.tolist()]
        self._threads = threads
        self.stages = np.full(len(sizes), stage_count)

        # All messages take the weights in one shuffled order. A weight belongs to the stage in
        # which the middle of its share falls.
        order = self._searches[0].message.order
        running_shares = np.cumsum(kl_shares[order], dtype=float)
        total_shares = running_shares[-1]
        middles = (running_shares - kl_shares[order] / 2) / total_shares
        self._stage_ends = np.searchsorted(middles, np.arange(1, stage_count + 1) / stage_count)
        stage_of_weight = np.searchsorted(self._stage_ends, np.argsort(order), "right")
        stage_shares = np.bincount(stage_of_weight, kl_shares, stage_count) / total_shares
        bits = np.outer(8 * sizes, stage_shares).clip(min=1e-6)  # An empty stage must not have 0.
        self.group = torch.from_numpy(stage_of_weight).to(device).expand(len(sizes), -1)
        self.group_bits = torch.from_numpy(bits.astype(np.float32)).to(device)

    def code_stage(
        self, stage: int, mean: Tensor, std: Tensor, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """Settle every message up to the end of this stage, and return its weights and values.

        `mean` and `std` are the whitened posteriors'. They, the mask of the stage's weights and the
        whitened values are all (tiles, weights). `generator` is not used.
        """
        first_search = self._searches[0]
        stage_end = int(self._stage_ends[stage])
        mask = np.zeros(mean.shape[1], bool)
        mask[first_search.message.order[first_search.settled : stage_end]] = True
        means = mean.cpu().numpy()
        stds = std.cpu().numpy()

        def settle(tile: int) -> None:
            """Search one tile's message."""
            self._searches[tile].settle(means[tile], stds[tile], stop=stage_end)

        self._threads.map(settle, range(len(self._searches)))
        whitened = [search.message.whitened(search.stream) for search in self._searches]
        values = mean.new_tensor(np.array(whitened, np.float32))
        return torch.from_numpy(mask).to(mean.device).expand_as(mean), values

    def written(self) -> list[bytes]:
        """Return each tile's message as bytes."""
        return [np.packbits(search.stream).tobytes() for search in self._searches]
