"""The probability of a trellis index, as tables that the search and the range coder share.

An index's size is a chain of binary decisions: is it zero, is it one, and then, group by group,
is it further out? The context model gives the first two as logits. The rest follow its scale.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.kernels.compiling import part

PROBABILITY_BITS = 16
CERTAIN = 1 << PROBABILITY_BITS
GROUPS = 32  # Past these, an Exp-Golomb code takes over.
# A colour's parameters: the log scale, then the logits of "zero" and "one" for each quantiser.
LOG_SCALE, ZERO, ONE, PARAMETERS = 0, 1, 3, 5
COLOUR_STRIDE = 8  # In a site's row of parameters, from one colour's to the next's.
_LOGITS = 512  # From -16 to 16, in sixteenths.
_SCALES = 129  # Log scales from -4 to 12, in eighths.


def tail_root(u):  # type: ignore[no-untyped-def]  # For arrays and tensors alike.
    """A residual passes `u` scales with probability `tail_root(u) ** -4`: much like Student's t."""
    return 1 + u * (3 / 16 + u * (3 / 32))


class Tables(NamedTuple):
    yes: np.ndarray  # By logit: a probability out of CERTAIN.
    group_bits: np.ndarray  # By scale: a group holds 2**group_bits sizes.
    further: np.ndarray  # By scale, quantiser and group: the probability of going past it.
    yes_nats: np.ndarray
    no_nats: np.ndarray
    group_nats: np.ndarray  # By scale, quantiser and group: the cost of a size in it.


def unrounded_tables() -> dict[str, np.ndarray]:
    """No entry is near a tie (a test checks), so every maths library rounds them alike."""
    scale = 0.5 + np.exp(np.arange(_SCALES) / 8 - 4)
    group_bits = np.maximum(np.log2(scale / 6) - 0.5, 0)
    sizes = 2 + np.arange(GROUPS + 1) * 2 ** np.rint(group_bits)[:, None, None]
    beyond = tail_root((2 * sizes - 1 - np.arange(2)[:, None]) / scale[:, None, None]) ** -4
    return {
        "yes": CERTAIN / (1 + np.exp(16 - (np.arange(_LOGITS) + 0.5) / 16)),
        "group_bits": group_bits,
        "further": CERTAIN * beyond[..., 1:] / beyond[..., :-1],
    }


def _tables() -> Tables:
    whole = {name: np.rint(table).astype(np.int64) for name, table in unrounded_tables().items()}
    yes, further = (whole[name].clip(1, CERTAIN - 1) for name in ("yes", "further"))
    passing = np.pad(-np.log(further / CERTAIN).cumsum(2), ((0, 0), (0, 0), (1, 0)))
    stopping = np.pad(-np.log1p(-further / CERTAIN), ((0, 0), (0, 0), (0, 1)))
    within = whole["group_bits"][:, None, None] * np.log(2)
    nats = (-np.log(yes / CERTAIN), -np.log1p(-yes / CERTAIN), passing + stopping + within)
    return Tables(yes, whole["group_bits"], further, *(x.astype(np.float32) for x in nats))


TABLES = _tables()


@part
def logit_row(activation: int) -> int:
    return min(max((activation + 2048) >> 3, 0), _LOGITS - 1)


@part
def scale_row(activation: int) -> int:
    return min(max((activation + 520) >> 4, 0), _SCALES - 1)
