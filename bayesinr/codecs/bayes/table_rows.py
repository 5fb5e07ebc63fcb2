"""Which row of a hyperprior's two tables belongs to which value of which symbol.

The hyperprior is the network that gives the eight symbols of each tile their probabilities. Its
hidden layer is a sum of rows of the table of *embeddings*. Each row of the table of *heads* turns
that layer into the logit of one value of one symbol.

The heads hold the rows of each symbol in turn. The embeddings hold rows for the noise, then the
same rows as the heads, and then rows for the *tokens* of six neighbouring tiles. A tile's tokens
are what later tiles read of it: its basis and turn as one number, its activity (how busy it is),
and its four chroma symbols. Everything here is part of the format.
"""

from typing import NamedTuple

from bayesinr.codecs.bayes.layout import ACTIVITIES, BOOSTS, PROFILE, TILTS, TURN, TURNS, U, V
from bayesinr.codecs.bayes.noise import NOISE_INDEX_BITS

EMBEDDINGS_NAME = "hyperprior.embeddings"  # The tables' names in a prior's file.
HEADS_NAME = "hyperprior.heads"

# The hyperprior reads the tiles at these (down, right), all of which are coded before the tile.
CONTEXT_TILES = ((0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0))
CONTEXT_REACH = 2  # None of them is more tiles away than this, along either axis.

ORIENTATION_TOKEN = 0
ACTIVITY_TOKEN = 1
LUMA_TOKENS = 2  # The tokens of the four chroma symbols follow these two.
TOKENS = 6

# The values of these symbols mean something else under each basis.
_PER_BASIS_SYMBOLS = (TURN, PROFILE, U, V)
_NOISE_ROWS = 32  # Each stands for an equal run of noise indices.
# A fit sees too few pictures outside this range of noise indices, so its ends stand in for those.
_LEAST_NOISE_INDEX = 96
_LARGEST_NOISE_INDEX = 175


class SymbolRows(NamedTuple):
    """The rows that one of a tile's symbols has in the two tables."""

    size: int  # The number of values that the symbol can take.
    first_head: int
    first_embedding: int
    is_per_basis: int  # 1 if each basis has `size` rows for itself, and 0 if they all share them.


class TableRows(NamedTuple):
    """The place of every row in a hyperprior's two tables."""

    symbols: list[SymbolRows]  # One for each of a tile's symbols, in the order of coding.
    # By neighbour and by token, the first of the token's embeddings. That row stands for a tile
    # outside the picture, and the token's values follow it.
    neighbours: list[list[int]]
    embedding_count: int
    head_count: int

    @classmethod
    def for_network(cls, bases: int, profiles: int, chroma_profiles: int) -> "TableRows":
        """Return the rows for a prior with this many bases, luma profiles and chroma profiles."""
        chroma_sizes = (chroma_profiles, chroma_profiles, TILTS, TILTS)
        symbols = []
        head_count = 0
        for symbol, size in enumerate((bases, TURNS, profiles, BOOSTS, *chroma_sizes)):
            is_per_basis = symbol in _PER_BASIS_SYMBOLS
            first_embedding = _NOISE_ROWS + head_count
            symbols.append(SymbolRows(size, head_count, first_embedding, int(is_per_basis)))
            head_count += size * bases if is_per_basis else size

        neighbours = []
        embedding_count = _NOISE_ROWS + head_count
        for _ in CONTEXT_TILES:
            first_rows = []
            for size in (bases * TURNS, ACTIVITIES, *chroma_sizes):
                first_rows.append(embedding_count)
                embedding_count += 1 + size
            neighbours.append(first_rows)
        return cls(symbols, neighbours, embedding_count, head_count)


def noise_row(noise_index: int) -> int:
    """Return the row of the embeddings that tells the hyperprior the picture's noise."""
    clamped = min(max(int(noise_index), _LEAST_NOISE_INDEX), _LARGEST_NOISE_INDEX)
    return (clamped * _NOISE_ROWS) >> NOISE_INDEX_BITS
