"""The architecture as data: what each pass reads, and every tensor's name and shape."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from bayesinr.entropy.symbols import PARAMETERS

# A level's planes: its bands, then the low band's second differences.
LOW, ACROSS, DOWN, DIAGONAL, BEND_X, BEND_Y = range(6)
CROSS = ((-1, 0), (0, -1), (0, 1), (1, 0))
WINDOW = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1))
_SQUARE = ((0, 0), (0, 1), (1, 0), (1, 1))
_BAND_TAPS = {
    ACROSS: [(BEND_X, y, x) for y in (-1, 0, 1) for x in (0, 1)] + [(BEND_Y, 0, 0), (BEND_Y, 0, 1)],
    DOWN: [(plane, y, 0) for plane in (BEND_X, BEND_Y) for y in (0, 1)]
    + [(ACROSS, y, -x) for y, x in _SQUARE],
    DIAGONAL: [(ACROSS, y, 0) for y in (-1, 0, 1)]
    + [(DOWN, 0, x) for x in (-1, 0, 1)]
    + [(BEND_X, 0, 0), (BEND_X, 1, 1)],
}


class Pass(NamedTuple):
    band: int
    phase: int
    taps: list[tuple[int, int, int]]  # The (plane, down, right) of the coefficients that it weighs.


PASSES = [
    Pass(band, phase, taps + [(band, y, x) for y, x in CROSS if phase])
    for band, taps in _BAND_TAPS.items()
    for phase in (0, 1)
]
# After a colour's parameters: its share, then luma's weights for the taps, or chroma's for luma.
SHARE, WEIGHTS = PARAMETERS, PARAMETERS + 1
COEFFICIENT_FEATURES = 5  # The features of one decoded coefficient.
ABSORBED_FEATURES = 3 * COEFFICIENT_FEATURES + 2
MEAN_DEGREES = 7  # Of the Student's t that means are fitted by. Its tail matches the symbols'.
LEVEL_KINDS = 6  # Coarser levels than this are told that they are the last.
MIDDLE_STEP, STEP_FEATURE_RANGE = (
    1024,
    (-576, 704),
)  # A network is told a step index's distance from this.
# Of a place: the low band's four changed differences and the reference's three bands, in each
# colour, and then the sizes of all those.
REFERENCE_FEATURES = 2 * 3 * (4 + 3)
# Of a pass: the reference's luma, the sizes of its colours, and the size of each tap's change.
CHANGED_TAPS = 4
SKIPPED_LEVELS, SKIP_SIDE = 2, 8  # The finest ones have blocks of this many places a side.
# A block is skipped if the fourth powers of what that leaves out, in steps, add up to less.
SKIP_ENERGY = 3.0

# Files are about 0.3% smaller at equal PSNR if the trellis counts chroma's error for more.
CHROMA_WEIGHT = 1.2


def _gap_taps(band: int, first_colour: int) -> list[tuple[int, int, int, int]]:
    here, ring = [(0, 0)], [step for step in WINDOW if any(step)]
    others = [x for x in (ACROSS, DOWN, DIAGONAL, LOW) if x != band]
    if first_colour:
        groups = [
            ([band], (1, 2), CROSS),
            ([band, *others], (0, 1, 2), here),
            ([band], (1, 2), [step for step in ring if all(step)]),
            ([band], (0,), CROSS),
        ]
    else:
        groups = [
            ([band], (0,), ring),
            (others, (0,), here + ring),
            ([band], (0, 1, 2), here),
        ]
    return [(b, c, y, x) for bs, cs, steps in groups for y, x in steps for b in bs for c in cs]


# By band and first colour: the (band, colour, down, right) of the gaps that the lookahead reads.
GAP_TAPS = {(x, first): _gap_taps(x, first) for x in _BAND_TAPS for first in (0, 1)}
SIZED_GAPS, LOOKAHEAD_FEATURES = 11, 64
LOOKAHEAD_LEVELS = 4  # Coarser ones are told that they are this one.
SHIFT_SCALE = 1 / 8  # In local steps, for an output of 1.


class Entry(Enum):
    """The features that a level's state starts from: where each begins, and where it ends.

    The low band has four differences: the slope and the bend along the rows, then the columns.
    """

    LUMA = 0, 36  # Its differences, at each site of the window.
    CHROMA = 36, 44  # The two chromas' of each difference.
    BENDS = 44, 50  # The sizes of all three colours' bends.
    TOGETHER = 50, 52  # Luma's slopes times each chroma's.
    LOW = 52, 55
    COARSENESS = 55, 56
    ODD_ROW = 56, 57
    STEP_MAP = 57, 61  # Only for a network with `step_map`.

    @property
    def at(self) -> slice:
        return slice(*self.value)


ENTRY_FEATURES, MAPPED_ENTRY_FEATURES = Entry.STEP_MAP.value

LEARNED_FEATURES = 16
# The neighbours that the SIREN compares a pixel with, as (colour, down, right).
NEIGHBOURS = [
    (colour, down, right)
    for radius, colours in ((2, (0,)), (1, (1, 2)))
    for down in range(-radius, radius + 1)
    for right in range(-radius, radius + 1)
    for colour in colours
    if down or right
]
LOCAL_FEATURES = len(NEIGHBOURS) + 3
FEATURES = LEARNED_FEATURES + LOCAL_FEATURES
CHANGE_SCALE = 0.1
# The SIREN is held at unit scale, so that one learning rate suits it and all the other weights.
SIREN_SCALES = (1 / 30, 1 / 30, 0.25, 0.05)
TEXTURED_LEVELS = 3
ERROR_EXTRAS = 4
