"""The probability of a quantisation index, as tables that the search and the range coder share.

An index's *size* is its magnitude. It is coded as a chain of binary decisions: is it zero, is it
one, and then, for one *group* of neighbouring sizes after another, is it further out? The context
model gives the first two as logits. The rest follow from a heavy-tailed distribution, whose log
scale it also gives. Those *parameters* are int16 activations, in which 128 stands for 1.

Trellis-coded quantisation has two quantisers, numbered 0 and 1, and each has its own probabilities.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.kernels.jit import part

PROBABILITY_BITS = 16
CERTAIN = 1 << PROBABILITY_BITS  # A probability is a whole number of parts out of this.
GROUPS = 32  # Past these, an Exp-Golomb code takes over.

# Where each of one colour's parameters lies.
LOG_SCALE = 0
ZERO = 1  # The logit of "the size is zero" for quantiser 0, and then for quantiser 1.
ONE = 3  # The same for "the size is one".
PARAMETERS = 5
COLOUR_STRIDE = 8  # In a position's row of parameters, each colour's start this far apart.

_LOGITS = 512  # The tables have logits from -16 to 16, in sixteenths.
_SCALES = 129  # They have log scales from -4 to 12, in eighths.


def tail_root(u):  # type: ignore[no-untyped-def]  # For arrays and tensors alike.
    """Return `p ** -0.25`, where `p` is the probability that a residual passes `u` scales.

    The distribution is much like Student's t.
    """
    return 1 + u * (3 / 16 + u * (3 / 32))


class Tables(NamedTuple):
    """Probabilities out of `CERTAIN` for the range coder, and their costs in nats for the search.

    `logit_row` and `scale_row` give the row for a logit and for a log scale.
    """

    yes: np.ndarray  # By logit: the probability of a yes.
    group_bits: np.ndarray  # By scale: a group holds 2**group_bits sizes.
    further: np.ndarray  # By scale, quantiser and group: the probability of going past it.
    yes_nats: np.ndarray  # By logit: the cost of a yes.
    no_nats: np.ndarray  # By logit: the cost of a no.
    group_nats: np.ndarray  # By scale, quantiser and group: the cost of a size in it.


def unrounded_tables() -> dict[str, np.ndarray]:
    """Return the first three tables as floats, by name.

    No entry is near a tie, as a test checks, so every maths library rounds them alike.
    """
    scale = 0.5 + np.exp(np.arange(_SCALES) / 8 - 4)
    group_bits = np.maximum(np.log2(scale / 6) - 0.5, 0)
    first_sizes = 2 + np.arange(GROUPS + 1) * 2 ** np.rint(group_bits)[:, None, None]
    quantisers = np.arange(2)[:, None]
    beyond = tail_root((2 * first_sizes - 1 - quantisers) / scale[:, None, None]) ** -4
    return {
        "yes": CERTAIN / (1 + np.exp(16 - (np.arange(_LOGITS) + 0.5) / 16)),
        "group_bits": group_bits,
        "further": CERTAIN * beyond[..., 1:] / beyond[..., :-1],
    }


def _tables() -> Tables:
    """Return the rounded tables, with the exact cost of each decision under them."""
    rounded = {name: np.rint(table).astype(np.int64) for name, table in unrounded_tables().items()}
    yes = rounded["yes"].clip(1, CERTAIN - 1)
    further = rounded["further"].clip(1, CERTAIN - 1)
    group_bits = rounded["group_bits"]

    # A size pays to pass each earlier group, to stop in its own, and for its place within that.
    passing = np.pad(-np.log(further / CERTAIN).cumsum(2), ((0, 0), (0, 0), (1, 0)))
    stopping = np.pad(-np.log1p(-further / CERTAIN), ((0, 0), (0, 0), (0, 1)))
    within = group_bits[:, None, None] * np.log(2)
    return Tables(
        yes=yes,
        group_bits=group_bits,
        further=further,
        yes_nats=(-np.log(yes / CERTAIN)).astype(np.float32),
        no_nats=(-np.log1p(-yes / CERTAIN)).astype(np.float32),
        group_nats=(passing + stopping + within).astype(np.float32),
    )


TABLES = _tables()


@part
def logit_row(activation: int) -> int:
    """Return the tables' row for a logit. -2048 stands for -16, and a row is 8 wide."""
    return min(max((activation + 2048) >> 3, 0), _LOGITS - 1)


@part
def scale_row(activation: int) -> int:
    """Return the tables' nearest row for a log scale. -512 stands for -4, and a row is 16 wide."""
    return min(max((activation + 520) >> 4, 0), _SCALES - 1)
