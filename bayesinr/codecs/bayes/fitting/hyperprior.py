"""Fitting the hyperprior to the side information that the encoder chooses for training crops.

The hyperprior is the network that gives each of a tile's eight symbols its probabilities. Its
hidden layer is the ReLU of a sum of *embeddings*: one for the noise, one for each *token* of six
neighbouring tiles, and one for each of the tile's symbols so far. A *head* turns that layer into
the logit of one value of the next symbol. Here it is in torch, and learns by Adam from a replay
buffer of the latest tiles. `table_rows.py` says which row of the two tables belongs to what.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from bayesinr.codecs.bayes.config import BayesNetwork
from bayesinr.codecs.bayes.hyperprior import UNIT
from bayesinr.codecs.bayes.layout import BASIS, PROFILE, SYMBOLS, TURNS, U
from bayesinr.codecs.bayes.search.rate_models import Choices
from bayesinr.codecs.bayes.table_rows import (
    CONTEXT_TILES,
    EMBEDDINGS_NAME,
    HEADS_NAME,
    LUMA_TOKENS,
    ORIENTATION_TOKEN,
    TOKENS,
)
from bayesinr.priors.prior import Tensors
from bayesinr.training.ranks import Ranks

# An *example* is one tile, as a row of integers: its symbols, the row of its noise's embedding, and
# the rows of its neighbours' tokens.
_NOISE_COLUMN = SYMBOLS
_FIRST_TOKEN_COLUMN = SYMBOLS + 1
_EXAMPLE_WIDTH = _FIRST_TOKEN_COLUMN + len(CONTEXT_TILES) * TOKENS

_BUFFER_TILES = 2**19
_BATCH_TILES = 512
_USES_PER_TILE = 4  # Each tile is in this many batches, on average.
_WARM_UP_STEPS = 400  # Until it has taken these steps, tables of counts choose symbols better.
# Early in fine-tuning, each call takes at least this many steps. Otherwise a short fit would hardly
# move the network.
_CATCH_UP_STEPS = 40
_WEIGHT_DECAY = 0.05
_FIRST_EMBEDDING_STD = 0.05
# In a file, the two tables are rounded to multiples of these, so that they deflate well.
_EMBEDDING_STEP = 128
_HEAD_STEP = 64


class _Tables(NamedTuple):
    """One tensor for each of the network's two tables."""

    embeddings: Tensor
    heads: Tensor


class HyperpriorLearner:
    """The hyperprior's parameters and its replay buffer, over the steps of one fit.

    Each row is the sum of an *individual* part, and a *shared* part that similar rows have in
    common. So a rare class of tile learns from those that are like it. A file holds only the sums.
    """

    def __init__(self, network: BayesNetwork, start: Tensors, seed: int, ranks: Ranks) -> None:
        """Start from the hyperprior among an earlier fit's tensors, or at random if it has none."""
        self._basis_count = network.bases
        self._rows = network.hyperprior_rows
        self._ranks = ranks
        self._rng = np.random.default_rng(seed)
        self.is_fresh = EMBEDDINGS_NAME not in start
        self._steps = 0

        if self.is_fresh:
            hidden = network.hyperprior_hidden
            shape = (self._rows.embedding_count, hidden)
            embeddings = self._rng.normal(0, _FIRST_EMBEDDING_STD, shape)
            heads = np.zeros((self._rows.head_count, hidden + 1))
        else:
            embeddings = start[EMBEDDINGS_NAME] / UNIT
            heads = start[HEADS_NAME] / UNIT
        self._individual = _Tables(
            torch.tensor(embeddings, dtype=torch.float32, device=ranks.device),
            torch.tensor(heads, dtype=torch.float32, device=ranks.device),
        )
        self._shared = _Tables(*(torch.zeros_like(table) for table in self._individual))
        self._shared_rows: _Tables | None = None  # For each row, the row of its shared part.
        self._parameters = [table.requires_grad_() for table in (*self._individual, *self._shared)]
        self._optimiser = torch.optim.AdamW(
            self._parameters, weight_decay=_WEIGHT_DECAY, fused=ranks.device.type != "meta"
        )

        self._buffer = np.zeros((_BUFFER_TILES, _EXAMPLE_WIDTH), np.int32)
        self._tiles_seen = 0

    @property
    def is_warm(self) -> bool:
        """Return whether the network has learned enough to guide the choice of symbols."""
        return not self.is_fresh or self._steps >= _WARM_UP_STEPS

    def learn(self, choices: Choices, activities: np.ndarray, learning_rate: float) -> None:
        """Add the chosen tiles to the buffer, and take a number of steps in proportion to them.

        `activities` says how busy each class (a basis with a luma profile) now is, from 0 to 15.
        """
        new_tiles = self._add_to_buffer(choices, activities)
        self._shared_rows = self._find_shared_rows(activities)
        self._optimiser.param_groups[0]["lr"] = learning_rate

        steps = -(-_USES_PER_TILE * new_tiles // _BATCH_TILES)
        if not self.is_fresh and self._steps < _WARM_UP_STEPS:
            steps = max(steps, _CATCH_UP_STEPS)
        steps = round(self._ranks.agree(steps))  # Every process must take the same number.
        filled = min(self._tiles_seen, _BUFFER_TILES)
        batches = self._buffer[self._rng.integers(filled, size=(steps, _BATCH_TILES))]
        for examples in torch.from_numpy(batches).to(self._ranks.device).long():
            with torch.enable_grad():
                self._mean_nats(examples).backward()
            self._ranks.average_gradients(self._parameters)
            self._optimiser.step()
            self._optimiser.zero_grad()
        self._steps += steps

    def tensors(self) -> Tensors:
        """Return the two tables in int16, as a prior's file holds them."""
        embeddings, heads = self._summed_tables()
        return {
            EMBEDDINGS_NAME: _quantised(embeddings, _EMBEDDING_STEP),
            HEADS_NAME: _quantised(heads, _HEAD_STEP),
        }

    def _add_to_buffer(self, choices: Choices, activities: np.ndarray) -> int:
        """Write each tile over the oldest example in the buffer, and return how many there were."""
        symbols = choices.symbols.reshape(SYMBOLS, -1).T
        tokens = choices.neighbour_embeddings(self._rows, activities).reshape(len(symbols), -1)
        examples = np.column_stack([symbols, choices.noise_embeddings(), tokens])
        self._buffer[(self._tiles_seen + np.arange(len(examples))) % _BUFFER_TILES] = examples
        self._tiles_seen += len(examples)
        return len(examples)

    def _find_shared_rows(self, activities: np.ndarray) -> _Tables:
        """Return, for each row of the two tables, the row that holds its shared part."""
        embedding_rows = np.arange(self._rows.embedding_count)
        head_rows = np.arange(self._rows.head_count)
        for symbol, rows in enumerate(self._rows.symbols):
            if not rows.is_per_basis:
                continue
            # Luma profiles of one activity share a part. Any other value shares one across bases.
            count = rows.size * self._basis_count
            if symbol == PROFILE:
                groups = activities.clip(max=count - 1)
            else:
                groups = np.arange(count) % rows.size
            head_rows[rows.first_head :][:count] = rows.first_head + groups
            embedding_rows[rows.first_embedding :][:count] = rows.first_embedding + groups

        # The eight turns of a neighbour's basis share a part. The token's first row, which stands
        # for a tile outside the picture, shares none.
        count = self._basis_count * TURNS
        for token_rows in self._rows.neighbours:
            first = token_rows[ORIENTATION_TOKEN] + 1
            embedding_rows[first : first + count] = first + np.arange(count) // TURNS

        device = self._ranks.device
        return _Tables(
            torch.from_numpy(embedding_rows).to(device), torch.from_numpy(head_rows).to(device)
        )

    def _summed_tables(self) -> _Tables:
        """Return the network's tables, with each row's shared part added to its individual one."""
        if self._shared_rows is None:
            return self._individual
        return _Tables(
            self._individual.embeddings + self._shared.embeddings[self._shared_rows.embeddings],
            self._individual.heads + self._shared.heads[self._shared_rows.heads],
        )

    def _mean_nats(self, examples: Tensor) -> Tensor:
        """Return the mean nats that the network takes for the symbols of a tile, over a batch."""
        embeddings, heads = self._summed_tables()
        symbols = examples[:, :SYMBOLS]
        tokens = examples[:, _FIRST_TOKEN_COLUMN:].unflatten(1, (-1, TOKENS))
        # The neighbours' luma is read before the tile's first symbol, and their chroma before `U`.
        tokens_before = {BASIS: tokens[..., :LUMA_TOKENS], U: tokens[..., LUMA_TOKENS:]}
        sums = embeddings[examples[:, _NOISE_COLUMN]]
        nats = examples.new_zeros((), dtype=torch.float32)
        for symbol, rows in enumerate(self._rows.symbols):
            if symbol in tokens_before:
                token_rows = tokens_before[symbol].flatten(1)
                sums = sums + F.embedding_bag(token_rows, embeddings, mode="sum")

            # The logits are computed for every basis's set of heads, and each tile picks its set.
            set_count = self._basis_count if rows.is_per_basis else 1
            head_sets = symbols[:, BASIS] * rows.is_per_basis
            symbol_heads = heads[rows.first_head : rows.first_head + set_count * rows.size]
            all_logits = F.linear(sums.relu(), symbol_heads[:, :-1], symbol_heads[:, -1])
            all_logits = all_logits.unflatten(1, (set_count, rows.size))
            logits = all_logits.gather(1, head_sets[:, None, None].expand(-1, 1, rows.size))[:, 0]

            values = symbols[:, symbol]
            nats = nats + F.cross_entropy(logits, values)
            value_rows = rows.first_embedding + head_sets * rows.size + values
            sums = sums + F.embedding(value_rows, embeddings)
        return nats


def _quantised(table: Tensor, step: int) -> np.ndarray:
    """Return a table in int16, where `UNIT` stands for 1.0, rounded to multiples of `step`."""
    integers = (table.detach() * (UNIT / step)).round() * step
    return integers.clamp(-32767, 32767).cpu().numpy().astype(np.int16)
