"""The encoder's estimates of the nats that each choice of side information would take to code.

A tile has eight *symbols*, which `layout.py` numbers: its basis, turn, luma profile and boost, the
profiles `U` and `V` of its chromas, and two tilts. Their cost depends on the neighbouring tiles,
which are being chosen at the same time. So each estimate takes the neighbours from the *previous*
round of choices. A prior codes the symbols either with tables of counts or with a *hyperprior*
network, and there is a model here for each.
"""

from typing import NamedTuple, Protocol

import numpy as np

from bayesinr.codecs.bayes.field_prior import FieldPrior
from bayesinr.codecs.bayes.hyperprior import UNIT, Hyperprior
from bayesinr.codecs.bayes.layout import (
    BASIS,
    LUMA_SYMBOLS,
    PROFILE,
    SYMBOLS,
    TILT_U,
    TILT_V,
    TURN,
    TURNS,
    U,
    V,
)
from bayesinr.codecs.bayes.table_rows import (
    CONTEXT_REACH,
    CONTEXT_TILES,
    LUMA_TOKENS,
    TOKENS,
    TableRows,
    noise_row,
)
from bayesinr.codecs.bayes.tiles import group_by_basis
from bayesinr.entropy.adaptive import nearness
from bayesinr.kernels.product import product

_OWN_VALUES = np.arange(256)  # As a neighbour, a chroma symbol counts for its own value.


class Choices(NamedTuple):
    """The symbols of every tile, in some pictures of one size."""

    symbols: np.ndarray  # (8, pictures, rows, columns)
    noise_indices: np.ndarray  # (pictures)

    def noise_embeddings(self) -> np.ndarray:
        """Return, for each tile, the row of a hyperprior's embeddings that stands for its noise."""
        _, _, rows, columns = self.symbols.shape
        return np.repeat([noise_row(index) for index in self.noise_indices], rows * columns)

    def neighbour_embeddings(self, table_rows: TableRows, activities: np.ndarray) -> np.ndarray:
        """Return (tiles, neighbours, tokens): the embeddings of each tile's neighbours.

        A neighbour's six *tokens* are its basis and turn as one number, its class's activity, and
        its four chroma symbols. `activities` has the activity of each class.
        """
        symbols = self.symbols
        _, _, rows, columns = symbols.shape
        orientations = symbols[BASIS] * TURNS + symbols[TURN]
        classes = symbols[BASIS] * table_rows.symbols[PROFILE].size + symbols[PROFILE]
        # Tokens count from 1, so that the padding's 0 stands for a tile outside the picture.
        tokens = 1 + np.stack([orientations, activities[classes], *symbols[U:]], -1)
        margins = ((0, 0), (CONTEXT_REACH, 0), (CONTEXT_REACH, CONTEXT_REACH), (0, 0))
        padded = np.pad(tokens, margins)
        by_neighbour = [
            padded[:, CONTEXT_REACH + down :, CONTEXT_REACH + right :][:, :rows, :columns]
            for down, right in CONTEXT_TILES
        ]
        embeddings = np.stack(by_neighbour, 3) + np.array(table_rows.neighbours)
        return embeddings.reshape(-1, len(CONTEXT_TILES), TOKENS)


class RateModel(Protocol):
    """What the choice of symbols needs to know of their cost."""

    def luma_nats(self, previous: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Return the nats that naming a basis, a turn and a luma profile would take in each tile.

        `bases` and `turns` are (tiles, candidates). The result is (tiles, candidates, profiles).
        """

    def choose_chroma(
        self, previous: Choices, symbols: np.ndarray, weight_nats: np.ndarray
    ) -> np.ndarray:
        """Set the cheapest `U` and then `V` in `symbols`, (8, tiles), and return each tile's nats.

        `weight_nats` is (tiles, 2, chroma profiles): what each chroma's weights cost under each
        profile. The result is that cost for the chosen two, plus that of all four chroma symbols.
        """


class CountModel:
    """The `RateModel` of a prior's tables of counts. It ignores how they adapt within a file."""

    def __init__(self, prior: FieldPrior) -> None:
        """Turn each table of counts into a table of nats."""
        self._prior = prior
        self.nats = {
            name: np.log(counts.sum(2, keepdims=True) / counts, dtype=np.float32)
            for name, counts in prior.counts.items()
        }
        bases = prior.network.bases
        profiles = prior.network.profiles
        # (the neighbours' activity, bases, profiles)
        self._class_nats = self.nats["counts.class"].reshape(-1, bases, profiles)
        # (bases, profiles): what a class costs among the neighbours that suit it best.
        self.least_class_nats = self._class_nats.min(0)
        # (bases, turns, profiles)
        self.turn_nats = self.nats["counts.turn"].reshape(bases, profiles, TURNS).swapaxes(1, 2)

    def _classes(self, symbols: np.ndarray) -> np.ndarray:
        """Return each tile's class, which is its basis and its luma profile as one number."""
        return symbols[BASIS] * self._prior.network.profiles + symbols[PROFILE]

    def luma_nats(self, previous: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Return (tiles, candidates, profiles): the nats of each class, plus those of its turn."""
        contexts = nearness(self._classes(previous.symbols), self._prior.activities)
        return self._class_nats[contexts.reshape(-1, 1), bases] + self.turn_nats[bases, turns]

    def choose_chroma(
        self, previous: Choices, symbols: np.ndarray, weight_nats: np.ndarray
    ) -> np.ndarray:
        """Set the cheapest `U` and `V` in `symbols`, and return each tile's nats for chroma."""
        contexts = {
            symbol: nearness(previous.symbols[symbol], _OWN_VALUES).ravel()
            for symbol in (U, V, TILT_U, TILT_V)
        }
        halved_activities = self._prior.activities[self._classes(symbols)] // 2
        u_nats = weight_nats[:, 0] + self.nats["counts.u"][halved_activities, contexts[U]]
        symbols[U] = u_nats.argmin(1)
        v_nats = weight_nats[:, 1] + self.nats["counts.v"][symbols[U], contexts[V]]
        symbols[V] = v_nats.argmin(1)
        tilt_nats = self.nats["counts.tilt_u"][halved_activities, contexts[TILT_U], symbols[TILT_U]]
        tilt_nats += self.nats["counts.tilt_v"][symbols[TILT_U], contexts[TILT_V], symbols[TILT_V]]
        return u_nats.min(1) + v_nats.min(1) + tilt_nats


class HyperpriorModel:
    """The `RateModel` of a hyperprior, run in floats. It ignores how that adapts within a file.

    The network's hidden layer is the ReLU of a sum of *embeddings*, to which each symbol adds one
    as it becomes known. A *head* turns that layer into the logit of one value of the next symbol.
    """

    def __init__(self, prior: FieldPrior, hyperprior: Hyperprior) -> None:
        """Turn the hyperprior's integer tables into floats."""
        self._prior = prior
        self._rows = hyperprior.rows
        self._embeddings = hyperprior.embeddings / np.float32(UNIT)
        self._heads = hyperprior.heads / np.float32(UNIT)

    def _context_sums(self, previous: Choices, token_count: int) -> np.ndarray:
        """Return (tiles, hidden): the embeddings of the noise and each neighbour's first tokens."""
        neighbours = previous.neighbour_embeddings(self._rows, self._prior.activities)
        sums = self._embeddings[previous.noise_embeddings()]
        for rows in neighbours[..., :token_count].reshape(len(neighbours), -1).T:
            sums += self._embeddings[rows]
        return sums

    def _symbol_nats(self, symbol: int, sums: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """Return (tiles, values): the nats of each value of a symbol, given each tile's sums."""
        rows = self._rows.symbols[symbol]
        hidden = np.maximum(sums, 0)
        logits = np.empty((len(sums), rows.size), np.float32)
        head_sets = bases if rows.is_per_basis else np.zeros_like(bases)
        for head_set, tiles in group_by_basis(head_sets):
            first_head = rows.first_head + head_set * rows.size
            heads = self._heads[first_head : first_head + rows.size]
            logits[tiles] = product(hidden[tiles], heads[:, :-1].T) + heads[:, -1]
        logits -= logits.max(1, keepdims=True)
        return np.log(np.exp(logits).sum(1, keepdims=True)) - logits

    def _embedding_of(self, symbol: int, values: np.ndarray, bases: np.ndarray) -> np.ndarray:
        """Return (tiles, hidden): what each tile's value of a symbol adds to its sums."""
        rows = self._rows.symbols[symbol]
        basis_offsets = bases * rows.size if rows.is_per_basis else 0
        return self._embeddings[rows.first_embedding + basis_offsets + values]

    def luma_nats(self, previous: Choices, bases: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """Return (tiles, candidates, profiles): the nats of each basis, turn and profile."""
        tile_count, candidate_count = bases.shape
        sums = self._context_sums(previous, LUMA_TOKENS)
        basis_nats = self._symbol_nats(BASIS, sums, bases[:, 0])
        nats = np.take_along_axis(basis_nats, bases, 1).ravel()

        # From here on, each candidate has a row to itself.
        bases = bases.ravel()
        turns = turns.ravel()
        sums = sums.repeat(candidate_count, 0) + self._embedding_of(BASIS, bases, bases)
        nats += self._symbol_nats(TURN, sums, bases)[np.arange(len(turns)), turns]
        sums += self._embedding_of(TURN, turns, bases)
        totals = self._symbol_nats(PROFILE, sums, bases) + nats[:, None]
        return totals.reshape(tile_count, candidate_count, -1)

    def choose_chroma(
        self, previous: Choices, symbols: np.ndarray, weight_nats: np.ndarray
    ) -> np.ndarray:
        """Set the cheapest `U` and `V` in `symbols`, and return each tile's nats for chroma."""
        bases = symbols[BASIS]
        sums = self._context_sums(previous, TOKENS)
        for symbol in range(LUMA_SYMBOLS):
            sums += self._embedding_of(symbol, symbols[symbol], bases)

        totals = np.zeros(len(bases), np.float32)
        for symbol in range(LUMA_SYMBOLS, SYMBOLS):
            nats = self._symbol_nats(symbol, sums, bases)
            if symbol in (U, V):
                nats = nats + weight_nats[:, symbol - U]
                symbols[symbol] = nats.argmin(1)
            totals += nats[np.arange(len(nats)), symbols[symbol]]
            sums += self._embedding_of(symbol, symbols[symbol], bases)
        return totals
