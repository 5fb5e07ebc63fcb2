"""Which features each of the photo codec's networks reads and writes, and in what order.

The integer kernels and the model in torch both take their offsets from here, so that they agree.

The picture is a wavelet pyramid. Each *level* of it has a low band and three detail bands, named
across, down and diagonal, and each coefficient has three colours: luma and two chromas. A context
model codes a level in six *passes*. A pass covers one *phase* of one detail band, which is the
black or the white squares of a checkerboard. It predicts a coefficient from its *taps*, which are
values nearby that are already decoded. A *step* is the quantiser's, and an offset on the grid is
written (down, right).
"""

from enum import Enum
from itertools import product
from typing import NamedTuple

from bayesinr.entropy.symbols import PARAMETERS

# The planes of a level: its four bands, and then the low band's *bends*, which are its second
# differences along the rows and along the columns.
LOW, ACROSS, DOWN, DIAGONAL, BEND_X, BEND_Y = range(6)
DETAIL_BANDS = (ACROSS, DOWN, DIAGONAL)

CROSS = ((-1, 0), (0, -1), (0, 1), (1, 0))  # The four neighbours, which are in the other phase.
WINDOW = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1))  # 3x3, row by row.


# The passes of the context model.

# Each band's taps, as (plane, down, right). A band reads the bends and the bands before it.
_BAND_TAPS = {
    ACROSS: [
        *[(BEND_X, down, right) for down in (-1, 0, 1) for right in (0, 1)],
        *[(BEND_Y, 0, right) for right in (0, 1)],
    ],
    DOWN: [
        *[(BEND_X, down, 0) for down in (0, 1)],
        *[(BEND_Y, down, 0) for down in (0, 1)],
        *[(ACROSS, down, right) for down in (0, 1) for right in (0, -1)],
    ],
    DIAGONAL: [
        *[(ACROSS, down, 0) for down in (-1, 0, 1)],
        *[(DOWN, 0, right) for right in (-1, 0, 1)],
        (BEND_X, 0, 0),
        (BEND_X, 1, 1),
    ],
}


class Pass(NamedTuple):
    """One of the six passes over a level."""

    band: int
    phase: int  # (row + column) % 2 of the positions that it codes.
    taps: list[tuple[int, int, int]]  # The (plane, down, right) of each value that it weighs.


def _passes() -> list[Pass]:
    """Return the passes in coding order. A band's second pass also taps what its first decoded."""
    passes = []
    for band, taps in _BAND_TAPS.items():
        neighbour_taps = [(band, down, right) for down, right in CROSS]
        passes.append(Pass(band, 0, taps))
        passes.append(Pass(band, 1, taps + neighbour_taps))
    return passes


PASSES = _passes()

# A pass's networks give each colour the `PARAMETERS` of its distribution, and then its mean's.
SHARE = PARAMETERS  # The share of the distribution's scale that is added to the mean.
WEIGHTS = PARAMETERS + 1  # Luma's weights for the taps, or a chroma's for luma's value and offset.

# A decoded coefficient is described by its value, its offset from the mean, the sizes of those
# two, and which of the trellis's two quantisers it came from.
COEFFICIENT_FEATURES = 5
# The state absorbs those for three colours, and the product of luma with each chroma.
ABSORBED_FEATURES = 3 * COEFFICIENT_FEATURES + 2

# Means are fitted by a Student's t with these degrees of freedom, whose tail matches the symbols'.
MEAN_DEGREES = 7
# Each of the finest levels has a learned embedding. Coarser levels share the last one.
LEVEL_KINDS = 6
# A network reads the step index as its distance from the middle one, clamped to this range.
MIDDLE_STEP = 1024
STEP_FEATURE_RANGE = (-576, 704)

# Files are about 0.3% smaller at equal PSNR if the trellis counts chroma's error for more.
CHROMA_WEIGHT = 1.2


class Entry(Enum):
    """The features that a level's state starts from. Each value is a start and a stop.

    The low band has four differences: the slope and the bend along the rows, then the columns.
    """

    LUMA = 0, 36  # Luma's four differences, at each position of the `WINDOW`.
    CHROMA = 36, 44  # For each difference, that of the two chromas.
    BENDS = 44, 50  # The sizes of all three colours' bends.
    TOGETHER = 50, 52  # Luma's slopes times each chroma's.
    LOW = 52, 55  # The low band's own three colours.
    COARSENESS = 55, 56  # The local step index.
    ODD_ROW = 56, 57
    STEP_MAP = 57, 61  # Only a network with `step_map` reads these.

    @property
    def at(self) -> slice:
        """The columns that these features take."""
        return slice(*self.value)


ENTRY_FEATURES, MAPPED_ENTRY_FEATURES = Entry.STEP_MAP.value


# Inter prediction, from an earlier picture that is called the reference.

# The state reads, in three colours, how the low band's four differences have changed and the
# reference's three detail bands. The sizes of all those follow.
REFERENCE_FEATURES = 2 * 3 * (4 + 3)
# A pass reads the reference's luma and the sizes of its three colours. From this column on, it
# reads how much each tap has changed.
CHANGED_TAPS = 4


# Skipped blocks, in which nothing is coded.

SKIPPED_LEVELS = 2  # Only the finest levels are mostly zeros.
SKIP_SIDE = 8  # Positions on each side of a block.
# A block is skipped if the fourth powers of what that leaves out, in steps, add up to less.
SKIP_ENERGY = 3.0


# The lookahead, which is the encoder's network that shifts a coefficient before it is quantised.
# It reads *gaps*: the coefficients that the quantiser aims at, less what is decoded of them.


def _gap_taps(band: int, first_colour: int) -> list[tuple[int, int, int, int]]:
    """Return the (band, colour, down, right) of the gaps that are read for a band's coefficient.

    `first_colour` is 0 for the network that shifts luma, and 1 for that of both chromas.
    """
    here = [(0, 0)]
    ring = [offset for offset in WINDOW if any(offset)]
    diagonals = [offset for offset in ring if all(offset)]
    other_bands = [other for other in (*DETAIL_BANDS, LOW) if other != band]
    if first_colour:
        groups = [
            ([band], (1, 2), CROSS),
            ([band, *other_bands], (0, 1, 2), here),
            ([band], (1, 2), diagonals),
            ([band], (0,), CROSS),
        ]
    else:
        groups = [
            ([band], (0,), ring),
            (other_bands, (0,), here + ring),
            ([band], (0, 1, 2), here),
        ]
    return [
        (tapped_band, colour, down, right)
        for bands, colours, offsets in groups
        for (down, right), tapped_band, colour in product(offsets, bands, colours)
    ]


GAP_TAPS = {(band, first): _gap_taps(band, first) for band in DETAIL_BANDS for first in (0, 1)}
SIZED_GAPS = 11  # The sizes of this many of the first gaps are features too.
LOOKAHEAD_FEATURES = 64
LOOKAHEAD_LEVELS = 4  # The lookahead reads any coarser level's number as this one.
SHIFT_SCALE = 1 / 8  # The shift, in local steps, that an output of 1 stands for.


# Synthesis, in which a residual network and then a SIREN repair the picture that the pyramid gives.

LEARNED_FEATURES = 16  # The synthesis network gives the SIREN this many features for each pixel.
# The neighbours that the SIREN compares a pixel with, as (colour, down, right): luma's in a 5x5
# window, and then the chromas' in a 3x3 window.
NEIGHBOURS = [
    (colour, down, right)
    for radius, colours in ((2, (0,)), (1, (1, 2)))
    for down in range(-radius, radius + 1)
    for right in range(-radius, radius + 1)
    for colour in colours
    if down or right
]
LOCAL_FEATURES = len(NEIGHBOURS) + 3  # Those differences, and the pixel's own three colours.
FEATURES = LEARNED_FEATURES + LOCAL_FEATURES
CHANGE_SCALE = 0.1  # The change to a pixel, in local steps, that an output of 1 stands for.
# The SIREN's layers are stored at unit scale, so that one learning rate suits them and all the
# other weights. These factors give their real scale.
SIREN_SCALES = (1 / 30, 1 / 30, 0.25, 0.05)

TEXTURED_LEVELS = 3  # The error head predicts luma's error in this many of the finest levels.
ERROR_EXTRAS = 4  # It also reads the step index, and three of the step map's weights.
