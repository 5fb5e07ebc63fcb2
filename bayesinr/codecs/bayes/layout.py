"""The constants of the format: the side information's alphabets, and what the SIREN reads."""

from bayesinr.settings import STEP_PER_NOISE, step_of

# A weight's level is the KL that it expects, in these parts of a bit. So its variance, noise
# included, is 4**(level / LEVELS_PER_BIT) times the noise's.
LEVELS_PER_BIT = 16
LEVEL_ZERO = 96  # What a prior's file holds for a level of 0.
LEAST_LEVEL = 3  # A weight below this is not worth the search's time, and is left at 0.
INDICES_PER_GRADE = 8  # A file names its noise by a grade: a step index over this.
GRADE_BITS = 8

NEIGHBOURS, TURNS, BOOSTS, SCALES = 8, 8, 16, 40
_SLOPES = (0.04, 0.09, 0.16, 0.26, 0.4, 0.62, 1.0)
SLOPES = (*(-x for x in reversed(_SLOPES)), 0.0, *_SLOPES)
NO_TILT = len(_SLOPES)
# A class's activity is how many of these its bits reach.
ACTIVITY_BITS = (1, 2, 4, 7, 11, 16, 24, 34, 48, 66, 92, 128, 180, 260, 400)
ACTIVITIES = len(ACTIVITY_BITS) + 1
COARSE_DEPTHS = 3  # Deeper ones share the last one's table.


def noise_of(grade: int) -> float:
    """The noise's deviation, in 8-bit levels."""
    return step_of(INDICES_PER_GRADE * grade) / STEP_PER_NOISE


def table_shapes(classes: int, chroma_profiles: int) -> dict[str, tuple[int, int, int]]:
    """By what is given, by the neighbours, and by the symbol."""
    return {
        "counts.class": (1, ACTIVITIES, classes),
        "counts.turn": (classes, 1, TURNS),
        "counts.boost": (1, BOOSTS, BOOSTS),
        "counts.u": (ACTIVITIES // 2, chroma_profiles, chroma_profiles),
        "counts.v": (chroma_profiles, chroma_profiles, chroma_profiles),
        "counts.tilt_u": (ACTIVITIES // 2, len(SLOPES), len(SLOPES)),
        "counts.tilt_v": (len(SLOPES), len(SLOPES), len(SLOPES)),
        "counts.scale": (2 * COARSE_DEPTHS, 1, SCALES),
    }


def _ring(radius: int) -> list[tuple[int, int]]:
    ends = -radius, 0, radius
    return [(down, right) for down in ends for right in ends if down or right]


# The SIREN reads these planes: the field's three, then those that it takes as they are.
COLOURS, PLAIN = 3, 9
REACH = 3
_WINDOW = [(down, right) for down in range(-2, 3) for right in range(-2, 3) if down or right]
_CHROMA = [*_ring(1), (-2, 0), (0, -2), (0, 2), (2, 0)]
# Each is a (plane, down, right), whose difference from that plane at the point itself is read.
SHAPE_TAPS = [(0, *x) for x in _ring(1) + _ring(2)]
SOFT_TAPS = [(0, *x) for x in _WINDOW + _ring(3)] + [(n, *x) for n in (1, 2) for x in _CHROMA]
FEATURES = PLAIN + 1 + len(SHAPE_TAPS) + len(SOFT_TAPS)
