"""A network that gives each tile's side information its probabilities, from the tiles before it.

It has one hidden layer, whose input is a sum of embeddings: of the noise, of six neighbours'
symbols, and of the tile's own symbols so far, as in NADE (Larochelle and Murray, 2011). It steers
the range coder, so this file runs it in integers. `side_models.py` has it in floats.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.bayes.layout import (
    BASIS,
    NEAR_TILES,
    PROFILE,
    SYMBOLS,
    TURN,
    TURNS,
    HyperpriorRows,
    U,
)
from bayesinr.entropy.range_coder import RangeCoder, code_bit
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.compiling import kernel, part

UNIT = 1024  # Of an embedding, a weight and a hidden unit.
_LOGIT_SHIFT = 14  # From a product of two of those to a 64th of a nat.
_LARGEST_HIDDEN, _SUREST = 2**15 - 1, 16
_ADAPTATION = 24 * UNIT  # A symbol raises its own logit by up to this: 3/128 of a nat.
_NEAR = np.array(NEAR_TILES)


def unrounded_tables() -> dict[str, np.ndarray]:
    """No entry is near a tie (a test checks), so every maths library rounds them alike."""
    return {"weight": 2**16 * np.exp(-np.arange(768) / 64)}


_WEIGHTS = np.maximum(np.rint(unrounded_tables()["weight"]), 1).astype(np.int64)


class Hyperprior(NamedTuple):
    rows: HyperpriorRows
    embeddings: np.ndarray  # (rows, hidden), in int16.
    heads: np.ndarray  # (rows, hidden + 1): a logit's weights, and then its bias.


@part
def _add(sums: np.ndarray, embeddings: np.ndarray, row: int) -> None:
    for unit in range(len(sums)):
        sums[unit] += embeddings[row, unit]


@part
def _code_symbol(
    registers: np.ndarray, data: np.ndarray, totals: np.ndarray, size: int, symbol: int
) -> int:
    """By bisection. `totals` has the running sums of the symbols' weights, from 0."""
    low, high = 0, size
    while high - low > 1:
        middle = (low + high) // 2
        probability = CERTAIN * (totals[high] - totals[middle]) // (totals[high] - totals[low])
        if code_bit(
            registers, data, symbol >= middle, min(max(probability, _SUREST), CERTAIN - _SUREST)
        ):
            low = middle
        else:
            high = middle
    return low


@kernel
def _code_tiles(
    registers: np.ndarray,
    data: np.ndarray,
    embeddings: np.ndarray,
    heads: np.ndarray,
    plan: np.ndarray,
    near: np.ndarray,
    near_rows: np.ndarray,
    noise_row: int,
    activities: np.ndarray,
    weights: np.ndarray,
    units: np.ndarray,
    biases: np.ndarray,
    work: np.ndarray,
    tokens: np.ndarray,
    symbols: np.ndarray,
) -> None:
    """`tokens` has a margin of two tiles, and holds what a tile tells those after it."""
    sums, hidden, logits, totals = units[0], units[1], work[0], work[1]
    width = len(sums)
    for row in range(symbols.shape[1]):
        for column in range(symbols.shape[2]):
            for unit in range(width):
                sums[unit] = embeddings[noise_row, unit]
            for number in range(len(symbols)):
                size, head, own, is_by_basis = plan[number]
                if number in (BASIS, U):  # The neighbours' luma, and later their chroma.
                    for tile in range(len(near)):
                        y, x = row + 2 + near[tile, 0], column + 2 + near[tile, 1]
                        for kind in range(2 if number == U else 0, 6 if number == U else 2):
                            _add(sums, embeddings, near_rows[tile, kind] + tokens[y, x, kind])
                first = is_by_basis * symbols[BASIS, row, column] * size
                for unit in range(width):
                    hidden[unit] = min(max(sums[unit], 0), _LARGEST_HIDDEN)
                most = -(1 << 62)
                for choice in range(size):
                    line = heads[head + first + choice]
                    total = biases[number, choice] + np.int64(line[width]) * UNIT
                    for unit in range(width):
                        total += np.int32(line[unit] * hidden[unit])
                    logits[choice] = total >> _LOGIT_SHIFT
                    most = max(most, logits[choice])
                for choice in range(size):
                    gap = min(most - logits[choice], len(weights) - 1)
                    totals[choice + 1] = totals[choice] + weights[gap]
                symbol = _code_symbol(registers, data, totals, size, symbols[number, row, column])
                symbols[number, row, column] = symbol
                for choice in range(size):
                    share = _ADAPTATION * (totals[choice + 1] - totals[choice]) // totals[size]
                    biases[number, choice] += _ADAPTATION * (choice == symbol) - share
                _add(sums, embeddings, own + first + symbol)
                told = tokens[row + 2, column + 2]
                if number == TURN:
                    told[0] = 1 + symbols[BASIS, row, column] * TURNS + symbol
                elif number == PROFILE:
                    told[1] = 1 + activities[first + symbol]
                elif number >= U:
                    told[number - U + 2] = 1 + symbol


def code_tiles(
    coder: RangeCoder,
    network: Hyperprior,
    activities: np.ndarray,
    noise_index: int,
    symbols: np.ndarray,
) -> None:
    """Write `symbols`, (kinds, rows, columns), or read into them. Grey has only luma's kinds."""
    rows, (_, down, across) = network.rows, symbols.shape
    most = max(size for size, *_ in rows.plan)
    coder.reserve(symbols.size * most.bit_length())
    _code_tiles(
        *(coder.registers, coder.data, network.embeddings, network.heads),
        *(np.array(rows.plan), _NEAR, np.array(rows.near), rows.of_noise(noise_index)),
        *(activities, _WEIGHTS, np.zeros((2, network.embeddings.shape[1]), np.int32)),
        *(np.zeros((SYMBOLS, most), np.int64), np.zeros((2, most + 1), np.int64)),
        *(np.zeros((down + 2, across + 4, 6), np.int64), symbols),
    )
    coder.check()


def near_rows(rows: HyperpriorRows, activities: np.ndarray, symbols: np.ndarray) -> np.ndarray:
    """(tiles, neighbours, 6): the embeddings that each tile reads of its neighbours.

    `symbols` is (8, pictures, rows, columns).
    """
    classes = symbols[BASIS] * rows.plan[PROFILE].size + symbols[PROFILE]
    told = [symbols[BASIS] * TURNS + symbols[TURN], activities[classes], *symbols[U:]]
    tokens, (down, across) = np.stack(told, -1) + 1, classes.shape[1:]
    padded = np.pad(tokens, ((0, 0), (2, 0), (2, 2), (0, 0)))
    each = [padded[:, 2 + y :, 2 + x :][:, :down, :across] for y, x in NEAR_TILES]
    return (np.stack(each, 3) + np.array(rows.near)).reshape(-1, len(NEAR_TILES), 6)
