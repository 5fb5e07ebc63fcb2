"""The sizes and the orders that the kernels, the prior and the model in torch all share.

A *position* is a coefficient's place in a block's zigzag order. Its *frequency* is (vertical,
horizontal), each from 0 to 7. A *step* is the quantisation table's entry at a position.
"""

import numpy as np

from bayesinr.bitstream.coefficients import FREQUENCIES, POSITION_OF, POSITIONS

NOWHERE = POSITIONS  # It stands for a position that does not exist, and its row holds zeros.
NETWORKS = 2  # One codes the first component, and the other codes the rest.
WIDTH_MULTIPLE = 16  # It divides the width of every layer.

LUMA_INPUTS = 64  # The first component has no guides, so its network reads only these.
INPUTS = 80

# The network is in integers. With these limits, no sum of 128 products overflows int32.
WEIGHT_UNIT = 2048  # The weight that stands for 1.
WEIGHT_LIMIT = 8191
ACTIVATION_UNIT = 128  # The input or the hidden unit that stands for 1.
ACTIVATION_LIMIT = 2047

# The *experts* are linear predictors, of which each suits one kind of block. They read a list of
# *entries*: first the *border*, which describes the pixels next to the block, and then its values.
EXPERTS = 16
BORDER = 31  # The number of entries in the border.
BORDER_BLOCKS = 4  # The blocks above, to the left, to the upper left and to the upper right.
EXPERT_POSITIONS = 36  # The experts predict so many of a block's first positions.
EXPERT_ENTRIES = BORDER + EXPERT_POSITIONS
EXPERT_LIMIT = 32768.0  # No number in their list is larger, so that every sum stays finite.
EXPERT_SQUARINGS = 3  # An expert's weight falls with its squared misses to the power 2 ** this.

# A coefficient's mean is the first of so many *terms*, plus each of them times its *gate*, which is
# an output of the network. `inputs` says what the terms are.
TERMS = 27
DIRECT_TERMS = 3  # Two come from the blocks' edges, and one from the experts.
# So many of the first terms have a running regression. Its slope multiplies the term, unless the
# term is a direct one: then the slope is only an input of the network.
REGRESSIONS = 13

# The network's outputs. A value's distribution mixes a *light*-tailed and a *heavy*-tailed one. The
# five outputs before the gates are the logarithms of the light scale, of the heavy scale over that,
# of the odds of the heavy one, of a factor on the mass at 0, and of the odds that a block goes on.
LOG_SCALE, LOG_SCALE_RATIO, LOG_HEAVY_ODDS, LOG_ZERO_FACTOR, LOG_MORE_ODDS, AT_GATES = range(6)
OUTPUTS = AT_GATES + TERMS
OUTPUT_LIMIT = 10.0

MOST_DIRECTIONS = 32  # A posterior moves a last layer along at most so many.

# A *sample* is all that the network read and wrote for one coefficient. Its *outcome* is the part
# that gives its code length from the outputs: first the terms, and then these.
VALUE = TERMS  # The coefficient, less the base if it is the DC.
HAS_VALUE = VALUE + 1  # It is 1 if the coefficient was coded, and 0 if the block had ended.
HAS_FLAG = VALUE + 2  # It is 1 if a flag said whether the block ends before this coefficient.
OUTCOME_SIZE = 32  # With padding.

TAIL_REACH = 12  # The two distributions are flat from so many scales from the mean.
STEEPEST = 20.0  # The largest log odds that a tail is given.
# The mass above z scales is sigmoid(-z * (a + b * z**2)). These are (a, b) for the light
# distribution, which is nearly normal, and for the heavy one, which is logistic.
TAIL_SHAPES = ((1.5976, 0.0706), (1.7, 0.0))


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
# The next two higher frequencies in each position's column, and the next two in its row.
HIGHER = _positions_at([(1, 0), (2, 0), (0, 1), (0, 2)]).reshape(POSITIONS, 2, 2)
# The eight positions in each position's column of frequencies, and the eight in its row.
LINES = np.stack([POSITION_OF.T[FREQUENCIES[:, 1]], POSITION_OF[FREQUENCIES[:, 0]]], 1)
