"""Range coding a grid of symbols with adaptive counts, and a list of plain numbers.

Each symbol is coded by one row of a table of counts. A prior gives the counts their start, and each
coded symbol adds to its own. Two contexts pick the row: one that the caller supplies, and the
*nearness*, which is the mean of a weight that each of the two neighbouring symbols has.

As in `range_coder`, the same function writes and reads.
"""

import numpy as np

from bayesinr.entropy.range_coder import RangeCoder, code_bit, exp_golomb, plain_bits
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.jit import kernel

ROW_TOTAL = 2**16  # About what a prior's row of counts adds up to.
INCREMENT = 256  # A coded symbol adds this, so the prior weighs as much as 256 symbols.
_LEAST_PROBABILITY = 16  # Out of `CERTAIN`, so no decision costs more than 12 bits.


def nearness(symbols: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each symbol's nearness: the mean weight of the symbols to its left and above it.

    `symbols` is (..., rows, columns), and `weights` has an integer for each symbol of the alphabet.
    At an edge, the one neighbour counts twice. The first symbol's nearness is 0.
    """
    symbol_weights = weights[symbols]
    left = np.roll(symbol_weights, 1, -1)
    above = np.roll(symbol_weights, 1, -2)
    left[..., 0] = above[..., 0]
    above[..., 0, :] = left[..., 0, :]
    means = (left + above + 1) // 2
    means[..., 0, 0] = 0
    return means


def code_grid(
    coder: RangeCoder,
    counts: np.ndarray,
    contexts: np.ndarray,
    weights: np.ndarray,
    symbols: np.ndarray,
) -> None:
    """Write `symbols`, which is (rows, columns), or read into it.

    `counts` is the prior's table, as (context, nearness, symbol), and is not changed. `contexts`
    broadcasts to the shape of `symbols`. `weights` is as `nearness` takes it.
    """
    depth = (counts.shape[2] - 1).bit_length()
    trees = _count_trees(counts, depth)
    contexts = np.broadcast_to(contexts, symbols.shape).astype(np.int64, order="C")
    coder.reserve(symbols.size * depth)
    _code_grid(coder.registers, coder.data, trees, contexts, weights.astype(np.int64), symbols)
    coder.check()


def _count_trees(counts: np.ndarray, depth: int) -> np.ndarray:
    """Return each row of counts as a binary tree of sums, with the counts as its leaves.

    Node 1 is the root, and the children of node `n` are `2n` and `2n + 1`.
    """
    leaves = 1 << depth
    trees = np.zeros((*counts.shape[:2], 2 * leaves), np.int64)
    trees[..., leaves : leaves + counts.shape[2]] = counts
    for level in range(depth, 0, -1):
        first = 1 << level
        children = trees[..., first : 2 * first]
        trees[..., first // 2 : first] = children[..., ::2] + children[..., 1::2]
    return trees


@kernel
def _code_grid(
    registers: np.ndarray,
    data: np.ndarray,
    trees: np.ndarray,
    contexts: np.ndarray,
    weights: np.ndarray,
    symbols: np.ndarray,
) -> None:
    """Code each symbol as its path down a tree of counts, and add to the counts on that path."""
    leaves = trees.shape[2] // 2
    for row in range(symbols.shape[0]):
        for column in range(symbols.shape[1]):
            left = weights[symbols[row, column - 1]] if column else 0
            above = weights[symbols[row - 1, column]] if row else left
            if column == 0:
                left = above
            near = (left + above + 1) // 2
            context = contexts[row, column]
            node = 1
            bit = leaves // 2
            while bit:
                zeros = trees[context, near, 2 * node]
                ones = trees[context, near, 2 * node + 1]
                node *= 2
                if ones:  # Otherwise that branch lies past the alphabet, and needs no bit.
                    probability = max(CERTAIN * ones // (zeros + ones), _LEAST_PROBABILITY)
                    probability = min(probability, CERTAIN - _LEAST_PROBABILITY)
                    node += code_bit(registers, data, symbols[row, column] & bit > 0, probability)
                trees[context, near, node] += INCREMENT
                bit //= 2
            symbols[row, column] = node - leaves


def code_numbers(coder: RangeCoder, numbers: np.ndarray, order: int) -> None:
    """Write an array of numbers from 0 up as `RangeCoder.number` would, or read into it."""
    longest_prefix = int(numbers.max(initial=0) >> order).bit_length()
    coder.reserve(len(numbers) * (order + 2 * longest_prefix + 3))
    _code_numbers(coder.registers, coder.data, order, numbers)
    coder.check()


@kernel
def _code_numbers(registers: np.ndarray, data: np.ndarray, order: int, numbers: np.ndarray) -> None:
    """Code each number's high part as an Exp-Golomb code, and then its lowest `order` bits."""
    for place in range(len(numbers)):
        high = exp_golomb(registers, data, numbers[place] >> order)
        numbers[place] = high << order | plain_bits(registers, data, numbers[place], order)
