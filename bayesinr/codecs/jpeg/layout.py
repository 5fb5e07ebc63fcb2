"""The sizes and the orders that the kernels, the prior and the model in torch all share.

A *position* is a coefficient's place in a block's zigzag order. Its *frequency* is (vertical,
horizontal), each from 0 to 7. A *step* is the quantisation table's entry at a position.
"""

import numpy as np

SIDE = 8
POSITIONS = SIDE * SIDE
NOWHERE = POSITIONS  # It stands for a position that does not exist, and its row holds zeros.
NETWORKS = 2  # One codes the first component, and the other codes the rest.
WIDTH_MULTIPLE = 8  # It divides the width of every hidden layer.

LUMA_INPUTS = 58  # The first component has no guides, so its network reads only these.
INPUTS = 68

# A coefficient's mean is the first of these terms plus a gated sum of them all.
TERMS = 12
EDGE_TERMS = 2  # These come from the blocks' edges. Each of the others is a regression's.

# The network's outputs. The five before the gates are logarithms.
LOG_SCALE, LOG_SCALE_RATIO, LOG_HEAVY_ODDS, LOG_ZERO_FACTOR, LOG_MORE_ODDS, AT_GATES = range(6)
OUTPUTS = AT_GATES + TERMS
OUTPUT_LIMIT = 10.0

# The rows of a *sample*, which is all that the network read and wrote for one coefficient.
AT_INPUTS = 0
AT_TERMS = AT_INPUTS + INPUTS
VALUE = AT_TERMS + TERMS  # The coefficient, less the base if it is the DC.
HAS_VALUE = VALUE + 1  # It is 1 if the coefficient was coded, and 0 if the block had ended.
HAS_FLAG = VALUE + 2  # It is 1 if a flag said whether the block ends before this coefficient.
AT_OUTPUTS = VALUE + 3
AT_HIDDEN = AT_OUTPUTS + OUTPUTS  # The second hidden layer comes last, since its width varies.

# The tables of the two distributions reach so many scales from the mean, with so many entries each.
TAIL_REACH = 12
TAIL_RESOLUTION = 32
TAIL_ENTRIES = 2 * TAIL_REACH * TAIL_RESOLUTION + 2
# The mass above z scales is sigmoid(-z * (a + b * z**2)). These are (a, b) for the light
# distribution, which is nearly normal, and for the heavy one, which is logistic.
TAIL_SHAPES = ((1.5976, 0.0706), (1.7, 0.0))


def _zigzag_rank(frequency: tuple[int, int]) -> tuple[int, int]:
    """Return a key that sorts frequencies into zigzag order."""
    vertical, horizontal = frequency
    diagonal = vertical + horizontal
    return diagonal, vertical if diagonal % 2 else horizontal


FREQUENCIES = np.array(sorted(np.ndindex(SIDE, SIDE), key=_zigzag_rank))  # (POSITIONS, 2)
POSITION_OF = np.zeros((SIDE, SIDE), np.int64)
POSITION_OF[FREQUENCIES[:, 0], FREQUENCIES[:, 1]] = np.arange(POSITIONS)


def _positions_at(offsets: list[tuple[int, int]]) -> np.ndarray:
    """Return each position's neighbours at these offsets of frequency, as (POSITIONS, offsets)."""
    margin = 2
    padded = np.pad(POSITION_OF, margin, constant_values=NOWHERE)
    frequencies = FREQUENCIES[:, None] + np.array(offsets) + margin
    return padded[frequencies[..., 0], frequencies[..., 1]]


def _earlier_positions() -> np.ndarray:
    """Return six neighbours that are coded before each position, as (POSITIONS, 6).

    The last is the position just before, if that lies on the same diagonal.
    """
    lower = _positions_at([(-1, 0), (0, -1), (-1, -1), (-2, 0), (0, -2)])
    before = np.arange(POSITIONS) - 1
    diagonals = FREQUENCIES.sum(1)
    on_diagonal = np.where(diagonals[before] == diagonals, before, NOWHERE)
    return np.column_stack([lower, on_diagonal])


EARLIER = _earlier_positions()
FURTHER = _positions_at([(-2, -1), (-1, -2), (-2, 1), (1, -2)])  # These are all earlier too.
AROUND = _positions_at([(-1, 0), (0, -1), (1, 0), (0, 1)])
# The eight positions in each position's column of frequencies, and the eight in its row.
LINES = np.stack([POSITION_OF.T[FREQUENCIES[:, 1]], POSITION_OF[FREQUENCIES[:, 0]]], 1)
