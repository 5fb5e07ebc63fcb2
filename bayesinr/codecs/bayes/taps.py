"""Where the `bayes` SIREN reads its inputs. Everything here is part of the format.

The SIREN is the network that corrects the linear field, one point at a time. It reads a stack of
*input planes*: first the field's three colour planes, and then the *context planes*, which hold the
prior's variances, the place within the tile, the brightness and the noise.

A *tap* is a (plane, down, right), with the offsets in pixels. The SIREN reads a colour plane as
*differences*: the plane at a tap, less the plane at the point itself. Its inputs are, in order:

1. Each context plane, at the point.
2. One input for the *gain*, which is 1 / sqrt(SOFTNESS + the mean square of the next differences).
3. The difference at each of `NORMALISED_TAPS`, times the gain. These give the shape of the local
   pattern, whatever its contrast.
4. The difference `d` at each of `SOFT_SIGN_TAPS`, as its *soft sign*, d / sqrt(SOFTNESS + d**2).
"""

Tap = tuple[int, int, int]

COLOUR_PLANES = 3
CONTEXT_PLANES = 9
INPUT_PLANES = COLOUR_PLANES + CONTEXT_PLANES
REACH = 3  # No tap lies more pixels than this from its point, along either axis.
# A soft sign is nearly linear while the squared difference is well below this many noise variances.
SOFTNESS = 9.0


def _ring(radius: int) -> list[tuple[int, int]]:
    """Return the eight offsets at the corners and edge centres of a square, row by row."""
    ends = (-radius, 0, radius)
    return [(down, right) for down in ends for right in ends if down or right]


def _square(radius: int) -> list[tuple[int, int]]:
    """Return every offset within `radius` along both axes but the centre, row by row."""
    span = range(-radius, radius + 1)
    return [(down, right) for down in span for right in span if down or right]


def _taps(plane: int, offsets: list[tuple[int, int]]) -> list[Tap]:
    """Return the taps that read one plane at these offsets."""
    return [(plane, down, right) for down, right in offsets]


_CHROMA_OFFSETS = [*_ring(1), (-2, 0), (0, -2), (0, 2), (2, 0)]

NORMALISED_TAPS = _taps(0, _ring(1) + _ring(2))  # Each of these is also one of `SOFT_SIGN_TAPS`.
SOFT_SIGN_TAPS = [
    *_taps(0, _square(2) + _ring(3)),
    *_taps(1, _CHROMA_OFFSETS),
    *_taps(2, _CHROMA_OFFSETS),
]
CENTRE_TAPS = [(plane, 0, 0) for plane in range(INPUT_PLANES)]  # Every plane, at the point itself.
ALL_TAPS = CENTRE_TAPS + SOFT_SIGN_TAPS
FEATURES = CONTEXT_PLANES + 1 + len(NORMALISED_TAPS) + len(SOFT_SIGN_TAPS)  # The SIREN's inputs.
