"""The constants of the `exact` network: what it reads of each plane, and what it gives."""

from typing import NamedTuple

Tap = tuple[int, int]  # (down, right)

# Sites with one `x + SLOPE * y` are a wavefront: none of them reads another.
SLOPE, MARGIN = 3, 3
LEFT, ABOVE, HERE = (0, -1), (-1, 0), (0, 0)

# An input is a sample less its neighbour on the way to the site. Such differences are much less
# alike than those from one base would be, so the network learns them sooner.
OWN_PAIRS: list[tuple[Tap, Tap]] = [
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
# Of a plane that came before. Its first input is the site less the mean of its left and above.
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
# Where the residuals of earlier predictions are read.
OWN_RESIDUALS: list[Tap] = [LEFT, ABOVE, (-1, -1), (-1, 1), (0, -2), (-2, 0)]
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

# The inputs come in the order of `inputs.py`. Those of a reference that a plane lacks are left out.
EQUAL_PAIRS: list[tuple[Tap, Tap]] = [*OWN_PAIRS[:5], ((-1, -1), ABOVE)]
REFERENCES = ((15, 5), (8, 1), (3, 1))  # For each: how many of its pairs, and of its residuals.
_OWN_INPUTS = len(OWN_PAIRS) + len(OWN_RESIDUALS) + len(EQUAL_PAIRS) + 8
INPUTS_BY_REFERENCES = [_OWN_INPUTS + sum(a + b + 6 for a, b in REFERENCES[:n]) for n in range(4)]
INPUTS = INPUTS_BY_REFERENCES[-1]
INPUT_LIMIT, UNIT_LIMIT, OUTPUT_LIMIT = 8.0, 64.0, 12.0
LINEAR_UNITS = 4  # A layer's first unit is always 1, and the rest of these have no ReLU.

# The outputs: a mixture of logistics, and of point masses at candidates such as the left sample.
LOGISTICS, CANDIDATES, OUTPUTS = 3, 6, 16
AT_LOG_SCALES = LOGISTICS + CANDIDATES
AT_MEANS = AT_LOG_SCALES + LOGISTICS
AT_SHARED_MEAN = AT_MEANS + LOGISTICS

# What is kept of each site, from its inputs to its gradient.
BASE, SIZE, SPREAD, VALUE, TOP, AT_CANDIDATES = range(6)
FACTS = AT_CANDIDATES + CANDIDATES

NETWORKS = 4  # For a picture's green, red and blue, and one for every other plane.
GENERAL = NETWORKS - 1
MOST_BITS = 22  # Of a plane's values, which float32 then holds with a half to spare.


class Stack(NamedTuple):
    """How the planes of (slices, height, width, channels) follow each other."""

    top: int  # The largest value.
    bound: int = 0
    period: int = 1  # Slices that are channels of one moment or depth.
    is_colour: bool = False  # Whether the first channels are red, green and blue.
