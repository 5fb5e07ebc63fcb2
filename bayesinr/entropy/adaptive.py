"""Range coding a grid of symbols, by counts that a prior starts and the grid adds to."""

import numpy as np

from bayesinr.entropy.range_coder import RangeCoder, code_bit, exp_golomb, plain_bits
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.compiling import kernel

ROW_TOTAL = 2**16  # About what a prior's row of counts adds up to.
INCREMENT = 256
_SUREST = 16


def nearness(symbols: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each symbol's row by its neighbours: the mean weight of those to the left and above."""
    own = weights[symbols]
    left, above = np.roll(own, 1, -1), np.roll(own, 1, -2)
    left[..., 0], above[..., 0, :] = above[..., 0], left[..., 0, :]
    near = (left + above + 1) // 2
    near[..., 0, 0] = 0
    return near


@kernel
def _code_grid(
    registers: np.ndarray,
    data: np.ndarray,
    trees: np.ndarray,
    given: np.ndarray,
    weights: np.ndarray,
    symbols: np.ndarray,
) -> None:
    leaves = trees.shape[2] // 2
    for row in range(symbols.shape[0]):
        for column in range(symbols.shape[1]):
            left = weights[symbols[row, column - 1]] if column else 0
            above = weights[symbols[row - 1, column]] if row else left
            near = ((left if column else above) + above + 1) // 2
            kind, node, bit = given[row, column], 1, leaves // 2
            while bit:
                no, yes = trees[kind, near, 2 * node], trees[kind, near, 2 * node + 1]
                node *= 2
                if yes:
                    probability = min(max(CERTAIN * yes // (no + yes), _SUREST), CERTAIN - _SUREST)
                    node += code_bit(registers, data, symbols[row, column] & bit > 0, probability)
                trees[kind, near, node] += INCREMENT
                bit //= 2
            symbols[row, column] = node - leaves


def code_grid(
    coder: RangeCoder,
    counts: np.ndarray,
    given: np.ndarray,
    weights: np.ndarray,
    symbols: np.ndarray,
) -> None:
    """Write `symbols`, or read into them. `counts` is by `given`, by `nearness` and by symbol."""
    depth = (counts.shape[2] - 1).bit_length()
    trees = np.zeros((*counts.shape[:2], 2 << depth), np.int64)
    trees[..., 1 << depth :][..., : counts.shape[2]] = counts
    for level in range(depth, 0, -1):
        below = trees[..., 1 << level : 2 << level]
        trees[..., 1 << level - 1 : 1 << level] = below[..., ::2] + below[..., 1::2]
    coder.reserve(symbols.size * depth)
    given = np.broadcast_to(given, symbols.shape).astype(np.int64, order="C")
    _code_grid(coder.registers, coder.data, trees, given, weights.astype(np.int64), symbols)
    coder.check()


@kernel
def _code_numbers(registers: np.ndarray, data: np.ndarray, order: int, numbers: np.ndarray) -> None:
    for place in range(len(numbers)):
        high = exp_golomb(registers, data, numbers[place] >> order)
        numbers[place] = high << order | plain_bits(registers, data, numbers[place], order)


def code_numbers(coder: RangeCoder, numbers: np.ndarray, order: int) -> None:
    """`RangeCoder.number` for each, in place."""
    coder.reserve(
        len(numbers) * (order + 2 * int(numbers.max(initial=0) >> order).bit_length() + 3)
    )
    _code_numbers(coder.registers, coder.data, order, numbers)
    coder.check()
