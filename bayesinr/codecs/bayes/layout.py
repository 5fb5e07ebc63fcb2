"""The constants of the format: the side information's alphabets, and what the SIREN reads."""

from itertools import accumulate
from typing import NamedTuple

from bayesinr.settings import STEP_PER_NOISE, step_of

# A weight's log variance is the KL that it expects, in these parts of a bit. So its variance, noise
# included, is 4**(log variance / LOG_VARIANCE_PER_BIT) times the noise's.
LOG_VARIANCE_PER_BIT = 16
LOG_VARIANCE_ZERO = 96  # What a prior's file holds for a log variance of 0.
LEAST_LOG_VARIANCE = 3  # A weight below this is not worth the search's time, and is left at 0.
NOISE_INDEX_STRIDE = 8  # A file names its noise by a noise index: a step index over this.
NOISE_INDEX_BITS = 8

NEIGHBOURS, TURNS, BOOSTS, SCALES = 8, 8, 16, 40
_SLOPES = (0.04, 0.09, 0.16, 0.26, 0.4, 0.62, 1.0)
SLOPES = (*(-x for x in reversed(_SLOPES)), 0.0, *_SLOPES)
NO_TILT = len(_SLOPES)
# A class's activity is how many of these its bits reach.
ACTIVITY_BITS = (1, 2, 4, 7, 11, 16, 24, 34, 48, 66, 92, 128, 180, 260, 400)
ACTIVITIES = len(ACTIVITY_BITS) + 1
COARSE_DEPTHS = 3  # Deeper ones share the last one's table.


def noise_of(noise_index: int) -> float:
    """The noise's deviation, in 8-bit levels."""
    return step_of(NOISE_INDEX_STRIDE * noise_index) / STEP_PER_NOISE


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


# A tile's symbols, in the order in which a hyperprior codes them.
BASIS, TURN, PROFILE, BOOST, U, V, TILT_U, TILT_V = range(SYMBOLS := 8)
NEAR_TILES = ((0, -1), (-1, 0), (-1, -1), (-1, 1), (0, -2), (-2, 0))  # That it reads.
_NOISE_ROWS = 32


class SymbolRows(NamedTuple):
    size: int
    head: int  # The first of its logits' rows,
    own: int  # and of its values' embeddings.
    is_by_basis: int  # Whether each basis has `size` of those rows for itself.


class HyperpriorRows(NamedTuple):
    """Where everything lies in a hyperprior's two tables."""

    plan: list[SymbolRows]
    # By neighbour, the first embedding of its basis and turn, its activity and its chroma symbols.
    # That one is for a tile outside the picture.
    near: list[list[int]]
    embeddings: int
    heads: int

    @classmethod
    def of(cls, bases: int, profiles: int, chroma_profiles: int) -> "HyperpriorRows":
        chroma = chroma_profiles, chroma_profiles, len(SLOPES), len(SLOPES)
        sizes, by_basis = (bases, TURNS, profiles, BOOSTS, *chroma), (0, 1, 1, 0, 1, 1, 0, 0)
        counts = (size * bases**own for size, own in zip(sizes, by_basis, strict=True))
        *starts, heads = accumulate(counts, initial=0)
        plan = [*map(SymbolRows, sizes, starts, (_NOISE_ROWS + x for x in starts), by_basis)]
        told = [1 + size for size in (bases * TURNS, ACTIVITIES, *chroma)]
        *firsts, embeddings = accumulate(told * len(NEAR_TILES), initial=_NOISE_ROWS + heads)
        return cls(plan, [firsts[n : n + 6] for n in range(0, len(firsts), 6)], embeddings, heads)

    def of_noise(self, noise_index: int) -> int:
        """Outside these, a fit sees too few pictures."""
        return min(max(int(noise_index), 96), 175) * _NOISE_ROWS >> NOISE_INDEX_BITS


def _ring(radius: int) -> list[tuple[int, int]]:
    ends = -radius, 0, radius
    return [(down, right) for down in ends for right in ends if down or right]


# The SIREN reads these planes: the field's three, then those that it takes as they are.
COLOURS, PLAIN = 3, 9
REACH = 3
SOFTNESS = 9.0  # A squared difference of this many noise variances is well into the bend.
_WINDOW = [(down, right) for down in range(-2, 3) for right in range(-2, 3) if down or right]
_CHROMA = [*_ring(1), (-2, 0), (0, -2), (0, 2), (2, 0)]
# Each is a (plane, down, right), whose difference from that plane at the point itself is read.
SHAPE_TAPS = [(0, *x) for x in _ring(1) + _ring(2)]
SOFT_TAPS = [(0, *x) for x in _WINDOW + _ring(3)] + [(n, *x) for n in (1, 2) for x in _CHROMA]
FEATURES = PLAIN + 1 + len(SHAPE_TAPS) + len(SOFT_TAPS)
