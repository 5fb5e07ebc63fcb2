"""The symbols of a `bayes` file's side information, and the sizes of their alphabets.

The picture is covered by square tiles, and each tile is a weighted sum of basis functions. The side
information chooses the Gaussian prior of those weights, with eight symbols for each tile:

- The *basis* is one of several learned sets of functions.
- The *turn* is the rotation or reflection under which the basis is used.
- The *profile* is one of the basis's sets of variances for luma. A basis and a profile together are
  a *class*, numbered `basis * profiles + profile`.
- The *boost* widens the prior of every weight in the tile by that many bits.
- `U` and `V` are the profiles of the two chroma planes.
- Two *tilts* rotate the colour axes, so that the first follows the tile's main change of colour.

The tiles' means are coded apart, in blocks at several *depths*, with one *scale* for each block.
Everything here is part of the format. This module imports no numpy.
"""

# A tile's symbols are numbered in the order in which a hyperprior codes them.
SYMBOLS = 8
BASIS, TURN, PROFILE, BOOST, U, V, TILT_U, TILT_V = range(SYMBOLS)
LUMA_SYMBOLS = 4  # A grey picture has only the symbols before `U`.

NEIGHBOURS = 8  # The tiles that touch a tile. Their means predict its weights.
TURNS = 8  # A square has four rotations, and each has a mirror image.
BOOSTS = 16
SCALES = 40
SCALE_DEPTHS = 3  # Each of these depths has its own counts of scales. Deeper ones share the last's.

# A tilt picks one of these slopes, which is the change of a chroma for a unit change of luma.
_POSITIVE_SLOPES = (0.04, 0.09, 0.16, 0.26, 0.4, 0.62, 1.0)
SLOPES = (*(-slope for slope in reversed(_POSITIVE_SLOPES)), 0.0, *_POSITIVE_SLOPES)
TILTS = len(SLOPES)
NO_TILT = SLOPES.index(0.0)

# A class's *activity* says how busy its tiles are, and is a context for coding other symbols. It is
# the number of these thresholds that the expected bits of its luma weights reach.
ACTIVITY_BITS = (1, 2, 4, 7, 11, 16, 24, 34, 48, 66, 92, 128, 180, 260, 400)
ACTIVITIES = len(ACTIVITY_BITS) + 1


def count_table_shapes(classes: int, chroma_profiles: int) -> dict[str, tuple[int, int, int]]:
    """Return the shape of each table of symbol counts that a prior holds, by the tensor's name.

    A table's axes are the context that earlier symbols give, the context that the neighbouring
    tiles give, and the value of the symbol itself.
    """
    return {
        "counts.class": (1, ACTIVITIES, classes),
        "counts.turn": (classes, 1, TURNS),
        "counts.boost": (1, BOOSTS, BOOSTS),
        "counts.u": (ACTIVITIES // 2, chroma_profiles, chroma_profiles),
        "counts.v": (chroma_profiles, chroma_profiles, chroma_profiles),
        "counts.tilt_u": (ACTIVITIES // 2, TILTS, TILTS),
        "counts.tilt_v": (TILTS, TILTS, TILTS),
        "counts.scale": (2 * SCALE_DEPTHS, 1, SCALES),
    }


def scale_context(depth: int, plane: int) -> int:
    """Return the row of `counts.scale` that codes the scales of one plane at one depth."""
    is_chroma = plane > 0
    return 2 * min(depth, SCALE_DEPTHS - 1) + is_chroma
