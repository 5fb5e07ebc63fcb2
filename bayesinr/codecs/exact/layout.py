"""The constants of the `exact` network: which neighbours it reads, and what it puts out.

A *plane* is one channel of one slice. The network predicts each of a plane's samples from those
already coded around it, and from up to three earlier planes, which are its *references*. It also
reads *residuals*: how far earlier samples were from their predicted means.

All these values are part of the format, which docs/format-exact.md defines.
"""

from typing import NamedTuple

Tap = tuple[int, int]  # A neighbour's offset from the sample, as (down, right).

# The samples that have one `x + SLOPE * y` are a *wavefront*. None of them reads another, so the
# network runs on them all at once.
SLOPE = 3
MARGIN = 3  # No tap reaches further than this, so a plane is padded by as much.
HERE = (0, 0)
LEFT = (0, -1)
ABOVE = (-1, 0)

# Each pair gives the network one input: a neighbour less the next one on the way to the sample.
# Such differences are much less alike than those from one base would be, so it learns them sooner.
PLANE_PAIRS: list[tuple[Tap, Tap]] = [
    (LEFT, ABOVE),
    ((-1, -1), LEFT),
    ((-1, 1), ABOVE),
    ((0, -2), LEFT),
    ((-2, 0), ABOVE),
    ((-1, -2), (-1, -1)),
    ((-2, -1), (-1, -1)),
    ((-1, 2), (-1, 1)),
    ((-2, 1), (-1, 1)),
    ((-2, -2), (-2, -1)),
    ((-2, 2), (-2, 1)),
    ((0, -3), (0, -2)),
    ((-3, 0), (-2, 0)),
    ((-1, -3), (-1, -2)),
    ((-3, -1), (-2, -1)),
    ((-3, 1), (-2, 1)),
    ((-2, 3), (-2, 2)),
]
# These are read in a reference. It is complete, so they lie on all sides of the sample.
REFERENCE_PAIRS: list[tuple[Tap, Tap]] = [
    (LEFT, ABOVE),
    ((0, 1), HERE),
    ((1, 0), HERE),
    ((-1, -1), LEFT),
    ((-1, 1), ABOVE),
    ((1, -1), LEFT),
    ((1, 1), HERE),
    ((0, -2), LEFT),
    ((-2, 0), ABOVE),
    ((0, 2), (0, 1)),
    ((2, 0), (1, 0)),
    ((-1, -2), (-1, -1)),
    ((-1, 2), (-1, 1)),
    ((-2, -1), (-1, -1)),
    ((-2, 1), (-1, 1)),
]
# Each of these pairs gives an input that says whether the two values are equal.
EQUAL_PAIRS: list[tuple[Tap, Tap]] = [*PLANE_PAIRS[:5], ((-1, -1), ABOVE)]

# Each near residual is an input. The far ones only add to the estimate of the residuals' size.
NEAR_RESIDUALS: list[Tap] = [LEFT, ABOVE, (-1, -1), (-1, 1), (0, -2), (-2, 0)]
FAR_RESIDUALS: list[Tap] = [
    (-1, -2),
    (-1, 2),
    (-2, -1),
    (-2, 1),
    (0, -3),
    (-3, 0),
    (-2, -2),
    (-2, 2),
]
REFERENCE_RESIDUALS: list[Tap] = [HERE, LEFT, ABOVE, (0, 1), (1, 0)]


class ReferenceUse(NamedTuple):
    """How much the network reads of one reference: so many of its first pairs and residuals."""

    pairs: int
    residuals: int


REFERENCES = (ReferenceUse(15, 5), ReferenceUse(8, 1), ReferenceUse(3, 1))  # The likest is first.

# Beside its taps, the plane gives five logs of local sizes, a constant and two parities.
_PLANE_INPUTS = len(PLANE_PAIRS) + len(NEAR_RESIDUALS) + len(EQUAL_PAIRS) + 8
# A reference also gives its value here, two logs, its level and two equalities.
_REFERENCE_INPUTS = [use.pairs + use.residuals + 6 for use in REFERENCES]
# The number of inputs of a plane that has 0, 1, 2 or 3 references. `inputs.py` has their order.
INPUTS_BY_REFERENCES = [_PLANE_INPUTS + sum(_REFERENCE_INPUTS[:count]) for count in range(4)]
INPUTS = INPUTS_BY_REFERENCES[-1]

# Inputs, hidden units and outputs are clamped to these, so that no data can make them overflow.
INPUT_LIMIT = 8.0
UNIT_LIMIT = 64.0
OUTPUT_LIMIT = 12.0
LINEAR_UNITS = 4  # A layer's first unit is always 1, and the rest of these have no ReLU.

# The outputs describe a mixture of logistic distributions, and of point masses at *candidates*:
# values, such as the left neighbour's, that the sample may repeat exactly. First come the logits of
# all their weights, then each logistic's log scale, each one's mean, and a mean that they share.
LOGISTICS = 3
CANDIDATES = 6
COMPONENTS = LOGISTICS + CANDIDATES
AT_LOG_SCALES = COMPONENTS
AT_MEANS = AT_LOG_SCALES + LOGISTICS
AT_SHARED_MEAN = AT_MEANS + LOGISTICS
OUTPUTS = AT_SHARED_MEAN + 1  # That is 16, which is one vector.

# A sample's *statistics* turn the outputs, which have no unit, into a distribution of its value.
BASE = 0  # The mean of its left and upper neighbours.
SIZE = 1  # The local size of the differences between neighbours.
SPREAD = 2  # The local size of the residuals.
VALUE = 3  # The sample itself, once it is coded.
TOP = 4  # The largest value that it could have.
AT_CANDIDATES = 5  # The candidates follow.
STATISTICS = AT_CANDIDATES + CANDIDATES

NETWORKS = 4  # A prior has one each for a picture's green, red and blue, and a general one.
GENERAL = NETWORKS - 1
MOST_BITS = 22  # A plane's values have at most so many, so float32 holds them and their halves.


class Stack(NamedTuple):
    """What a predictor must know of the values in a (slices, rows, columns, channels) array."""

    top: int  # The values run from 0 to this.
    bound: int = 0  # Coding may move a value by this much.
    period: int = 1  # So many slices in a row are the channels of one moment or depth.
    is_colour: bool = False  # Whether the first channels are red, green and blue.


def green_first(channels: int) -> list[int]:
    """Return the order in which channels are coded. The same order puts them back.

    Green is the most like both red and blue, so it comes first to predict them.
    """
    return [1, 0, *range(2, channels)] if channels > 2 else list(range(channels))


def reference_numbers(plane: int, cycle: int, has_channels: bool) -> list[int]:
    """Return the earlier planes that a plane is predicted from, with the likest first.

    Each `cycle` planes are the channels of one moment. Where those are a pixel's channels, the one
    before is the likest. Otherwise it is the same channel at the moment before.
    """
    if cycle == 1 or plane < cycle:
        distances = [1, 2, 3]
    elif plane % cycle == 0:
        distances = [cycle, 2 * cycle]
    elif has_channels:
        distances = [1, cycle, cycle + 1]
    else:
        distances = [cycle, 1, cycle + 1]
    return [plane - distance for distance in distances if distance <= plane]
