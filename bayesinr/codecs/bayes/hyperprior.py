"""The hyperprior: a network that range codes each tile's side information, from the tiles before.

A tile of the picture is a weighted sum of basis functions. Eight *symbols* choose the Gaussian
prior of those weights. They are coded in this order, and the kernel relies on it:

- The *basis* is one of several learned sets of functions.
- The *turn* is the rotation or reflection under which the basis is used.
- The *profile* is one of the basis's sets of variances for luma. With the basis, it is a *class*.
- The *boost* widens the prior of every weight.
- The four chroma symbols come last: the profiles `U` and `V`, and two *tilts* of the colour axes.

The *noise* is the file's one setting of quality: the standard deviation of the error that it
allows. A *noise index* names it.

The network has one hidden layer. Its input is a sum of *embeddings*, as in NADE (Larochelle and
Murray, 2011): one for the noise, one for each of the tile's symbols so far, and one for each
*token* of six neighbouring tiles. A tile's tokens are its basis and turn as one number, its
activity (how busy its class is), and its four chroma symbols. A *head* is a row of weights that
turns the hidden layer into the logit of one value of a symbol.

The network steers the range coder, so this file runs it in integers, on which all machines agree.
The encoder's estimates, in `search/rate_models.py`, run the same network in floats.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.layout import BASIS, PROFILE, SYMBOLS, TURN, TURNS, U
from bayesinr.codecs.bayes.table_rows import (
    ACTIVITY_TOKEN,
    CONTEXT_REACH,
    CONTEXT_TILES,
    LUMA_TOKENS,
    ORIENTATION_TOKEN,
    TOKENS,
    TableRows,
    noise_row,
)
from bayesinr.entropy.range_coder import RangeCoder, code_bit
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.jit import kernel, part

UNIT = 1024  # The integer that stands for 1.0 in an embedding, a head and a hidden unit.
_LOGIT_SHIFT = 14  # This turns a product of two such integers into 64ths of a nat.
_LARGEST_HIDDEN = 2**15 - 1  # So a hidden unit times an int16 weight fits an int32.
_LEAST_PROBABILITY = 16  # Out of `CERTAIN`. It bounds the cost of a bit that surprises the network.
# Coding a value raises its logit in later tiles by up to this much, which is 3/128 of a nat. So the
# network adapts to the picture.
_ADAPTATION = 24 * UNIT
_CONTEXT_OFFSETS = np.array(CONTEXT_TILES)


def unrounded_tables() -> dict[str, np.ndarray]:
    """Return, by name, the tables of floats that this module rounds to integers.

    `weight` is the softmax's exponential, by the 64ths of a nat that a logit lies below the
    largest. A test checks that no entry is near a tie, so every maths library rounds them alike.
    """
    return {"weight": 2**16 * np.exp(-np.arange(768) / 64)}


_EXPONENTIALS = np.maximum(np.rint(unrounded_tables()["weight"]), 1).astype(np.int64)


class Hyperprior(NamedTuple):
    """The network's two int16 tables, in which `UNIT` stands for 1.0."""

    rows: TableRows  # Which of their rows belongs to what.
    embeddings: np.ndarray  # (rows, hidden)
    heads: np.ndarray  # (rows, hidden + 1): a logit's weights, and then its bias.


class _Tables(NamedTuple):
    """The arrays that the kernel only reads."""

    embeddings: np.ndarray
    heads: np.ndarray
    # (symbols, 4): each symbol's number of values, its first head, its first embedding, and whether
    # each basis has separate rows for it.
    symbol_rows: np.ndarray
    context_offsets: np.ndarray  # (neighbours, 2): how far down and right each neighbour lies.
    neighbour_rows: np.ndarray  # (neighbours, tokens): the first embedding of each token.
    activities: np.ndarray  # By class, which is `basis * profiles + profile`.
    exponentials: np.ndarray


class _Workspace(NamedTuple):
    """The arrays that the kernel writes. They all start as zeros."""

    sums: np.ndarray  # (hidden), in int32: the embeddings that the tile has read so far.
    hidden: np.ndarray  # (hidden), in int32: those sums after the ReLU.
    logits: np.ndarray  # (values), in 64ths of a nat.
    cumulative: np.ndarray  # (values + 1): the running total of the values' weights, from 0.
    biases: np.ndarray  # (symbols, values): what the tiles so far have added to each logit.
    # (rows, columns, tokens): one more than each token of the tiles so far. A margin of
    # `CONTEXT_REACH` above, left and right stays 0, which stands for a tile outside the picture.
    tokens: np.ndarray


@part
def _add_embedding(sums: np.ndarray, embeddings: np.ndarray, row: int) -> None:
    """Add one row of the embeddings to `sums`."""
    for unit in range(len(sums)):
        sums[unit] += embeddings[row, unit]


@part
def _add_neighbours(
    tables: _Tables, workspace: _Workspace, row: int, column: int, first_token: int, end_token: int
) -> None:
    """Add to the sums the embeddings of a range of tokens, for each of a tile's neighbours."""
    for neighbour in range(len(tables.context_offsets)):
        y = CONTEXT_REACH + row + tables.context_offsets[neighbour, 0]
        x = CONTEXT_REACH + column + tables.context_offsets[neighbour, 1]
        for token in range(first_token, end_token):
            embedding = tables.neighbour_rows[neighbour, token] + workspace.tokens[y, x, token]
            _add_embedding(workspace.sums, tables.embeddings, embedding)


@part
def _predict(
    tables: _Tables, workspace: _Workspace, symbol: int, first_head: int, size: int
) -> None:
    """Fill `workspace.cumulative` with the distribution over a symbol's `size` values."""
    hidden = workspace.hidden
    logits = workspace.logits
    width = len(workspace.sums)
    for unit in range(width):
        hidden[unit] = min(max(workspace.sums[unit], 0), _LARGEST_HIDDEN)

    largest_logit = -(1 << 62)
    for value in range(size):
        head = tables.heads[first_head + value]
        total = workspace.biases[symbol, value] + np.int64(head[width]) * UNIT
        for unit in range(width):
            total += np.int32(head[unit] * hidden[unit])
        logits[value] = total >> _LOGIT_SHIFT
        largest_logit = max(largest_logit, logits[value])

    for value in range(size):
        gap = min(largest_logit - logits[value], len(tables.exponentials) - 1)
        workspace.cumulative[value + 1] = workspace.cumulative[value] + tables.exponentials[gap]


@part
def _code_value(
    registers: np.ndarray, data: np.ndarray, cumulative: np.ndarray, size: int, value: int
) -> int:
    """Write or read a value below `size` by bisection, one bit for each halving, and return it.

    `registers` and `data` are the range coder's. A reader ignores the `value` that it is passed.
    """
    low = 0
    high = size
    while high - low > 1:
        middle = (low + high) // 2
        upper_weight = cumulative[high] - cumulative[middle]
        probability = CERTAIN * upper_weight // (cumulative[high] - cumulative[low])
        probability = min(max(probability, _LEAST_PROBABILITY), CERTAIN - _LEAST_PROBABILITY)
        if code_bit(registers, data, value >= middle, probability):
            low = middle
        else:
            high = middle
    return low


@part
def _adapt(workspace: _Workspace, symbol: int, size: int, coded_value: int) -> None:
    """Move a symbol's biases by one gradient step toward the value that was just coded."""
    cumulative = workspace.cumulative
    for value in range(size):
        expected = _ADAPTATION * (cumulative[value + 1] - cumulative[value]) // cumulative[size]
        observed = _ADAPTATION if value == coded_value else 0
        workspace.biases[symbol, value] += observed - expected


@kernel
def _code_tiles(
    registers: np.ndarray,
    data: np.ndarray,
    tables: _Tables,
    workspace: _Workspace,
    noise_embedding: int,
    symbols: np.ndarray,
) -> None:
    """Write (symbols, rows, columns) tile by tile, or read into them.

    `registers` and `data` are the range coder's. `noise_embedding` is a row of the embeddings.
    """
    sums = workspace.sums
    for row in range(symbols.shape[1]):
        for column in range(symbols.shape[2]):
            for unit in range(len(sums)):
                sums[unit] = tables.embeddings[noise_embedding, unit]
            for symbol in range(len(symbols)):
                # The neighbours' luma tokens join the sums before the first luma symbol, and their
                # chroma tokens before the first chroma symbol.
                if symbol == BASIS:
                    _add_neighbours(tables, workspace, row, column, 0, LUMA_TOKENS)
                elif symbol == U:
                    _add_neighbours(tables, workspace, row, column, LUMA_TOKENS, TOKENS)

                size, first_head, first_embedding, is_per_basis = tables.symbol_rows[symbol]
                # The basis is coded first, so it is known for every symbol that `is_per_basis`.
                basis = symbols[BASIS, row, column]
                basis_offset = basis * size if is_per_basis else 0
                _predict(tables, workspace, symbol, first_head + basis_offset, size)
                value = _code_value(
                    registers, data, workspace.cumulative, size, symbols[symbol, row, column]
                )
                symbols[symbol, row, column] = value
                _adapt(workspace, symbol, size, value)
                _add_embedding(sums, tables.embeddings, first_embedding + basis_offset + value)

                tokens = workspace.tokens[CONTEXT_REACH + row, CONTEXT_REACH + column]
                if symbol == TURN:
                    tokens[ORIENTATION_TOKEN] = 1 + basis * TURNS + value
                elif symbol == PROFILE:
                    tokens[ACTIVITY_TOKEN] = 1 + tables.activities[basis_offset + value]
                elif symbol >= U:
                    tokens[LUMA_TOKENS + symbol - U] = 1 + value


def code_tiles(
    coder: RangeCoder,
    hyperprior: Hyperprior,
    activities: np.ndarray,
    noise_index: int,
    symbols: np.ndarray,
) -> None:
    """Write the symbols of a picture's tiles, or read into them if the coder is reading.

    `symbols` is (8, rows, columns) of tiles, or only the first four for a grey picture.
    `activities` has the activity of each class.
    """
    _, rows, columns = symbols.shape
    width = hyperprior.embeddings.shape[1]
    most_values = max(symbol_rows.size for symbol_rows in hyperprior.rows.symbols)
    tables = _Tables(
        embeddings=hyperprior.embeddings,
        heads=hyperprior.heads,
        symbol_rows=np.array(hyperprior.rows.symbols),
        context_offsets=_CONTEXT_OFFSETS,
        neighbour_rows=np.array(hyperprior.rows.neighbours),
        activities=activities,
        exponentials=_EXPONENTIALS,
    )
    workspace = _Workspace(
        sums=np.zeros(width, np.int32),
        hidden=np.zeros(width, np.int32),
        logits=np.zeros(most_values, np.int64),
        cumulative=np.zeros(most_values + 1, np.int64),
        biases=np.zeros((SYMBOLS, most_values), np.int64),
        tokens=np.zeros((rows + CONTEXT_REACH, columns + 2 * CONTEXT_REACH, TOKENS), np.int64),
    )
    coder.reserve(symbols.size * most_values.bit_length())
    _code_tiles(coder.registers, coder.data, tables, workspace, noise_row(noise_index), symbols)
    coder.check()
