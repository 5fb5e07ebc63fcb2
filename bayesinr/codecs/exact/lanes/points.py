"""Sampling a few positions of some planes, for the fast method's predictor to be fitted to.

A sampled position is a *point*: a row of its inputs, and then the *target* that they should sum to.
Points come in short runs along a row, since most of their cost is the wait for memory.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.lanes.planes import (
    FIRST_CODES,
    MARGIN,
    SLOPE,
    Planes,
    rows_of,
    wavefront_count,
)
from bayesinr.codecs.exact.lanes.weights import (
    ABOVE_RIGHT,
    ACTIVITY_PAIRS,
    CORNER,
    FAR_LEFT,
    INPUTS,
    INPUTS_BY_REFERENCES,
    PLANE_TAPS,
    REFERENCE_TAPS,
)
from bayesinr.codecs.exact.layout import ABOVE, HERE, LEFT
from bayesinr.kernels.jit import kernel, part
from bayesinr.kernels.lanes import AnyArray, padded

TARGET = INPUTS
WIDTH = padded(TARGET + 1)
_RUN = 4  # So many points lie side by side.
KEEP_REPEATS = False  # These are the two values of `sample_points`'s argument `skips_repeats`.
SKIP_REPEATS = True

# In labels and enlarged bands, this share of the points with activity equal a neighbour. So they do
# in faint noise, but there more than that share lie beside a *speck*, which equals no neighbour.
_COPY_SHARE = 0.7
_SPECK_SHARE = 0.025
# Stronger noise equals a neighbour about as often as it misses one by 1. Each row here is a test,
# as (least activity, share). Among the points above that activity, the copies beyond chance must be
# that share of all the points with activity. The first finds a band with some repeated rows, and
# the second a mask's rim.
_JUMP_TESTS = np.array([(12, 0.08), (100, 0.025)])
_CHANCE_RATIO = 1.25  # So many copies are put down to chance for each point that misses by 1.

# A point reads these *places*, as (source, down, right). Source 0 is the plane, and the others are
# its references. The inputs come first, and then what they are measured from.
_PLACE_LIST = [
    *((0, *tap) for tap in PLANE_TAPS),
    *((source, *tap) for source, taps in enumerate(REFERENCE_TAPS, 1) for tap in taps),
    *((source, *HERE) for source in range(1 + len(REFERENCE_TAPS))),
    (0, *LEFT),
]
_PLACES = np.array(_PLACE_LIST)
# The names that start with `_AT_` are indices into the places.
_AT_HERE, _AT_LEFT, _AT_ABOVE, _AT_ABOVE_RIGHT = (
    _PLACE_LIST.index((0, *tap)) for tap in (HERE, LEFT, ABOVE, ABOVE_RIGHT)
)
_AT_AROUND_LEFT = np.array(
    [_PLACE_LIST.index((0, *tap)) for tap in (HERE, ABOVE, CORNER, FAR_LEFT)]
)
_AT_ACTIVITY = np.array([[_PLACE_LIST.index((0, *tap)) for tap in pair] for pair in ACTIVITY_PAIRS])


class Points(NamedTuple):
    """Room for the points of one predictor."""

    rows: AnyArray  # They are float32, as (points, `WIDTH`).
    activities: AnyArray
    # They are the distances from each point's code to the nearest neighbour that it may copy. The
    # reference is left out, since weights predict a repeated plane as well as copies do.
    misses: AnyArray
    has_speck: AnyArray  # They say whether each point's left neighbour is a speck.
    offsets: AnyArray  # They say how far each place lies from its pixel, in the codes.
    codes: AnyArray  # They are the code at each place of one point.


class Pool(NamedTuple):
    """The planes that use one predictor, which lie a cycle apart."""

    first_plane: int
    samples: int
    references: int  # The predictor reads so many.


def new_points(count: int) -> Points:
    """Return room for so many points."""
    return Points(
        rows=np.zeros((count, WIDTH), np.float32),
        activities=np.empty(count, np.float32),
        misses=np.empty(count, np.float32),
        has_speck=np.empty(count, np.bool_),
        offsets=np.empty(len(_PLACES), np.int64),
        codes=np.empty(len(_PLACES), np.float32),
    )


@kernel
def sample_points(
    planes: Planes, pool: Pool, wanted: int, skips_repeats: bool, points: Points
) -> int:
    """Set points from runs that are spread over a pool's samples, and return how many it has set.

    That is `wanted`, unless the room runs out, or it skips the runs that start with a repeat.
    """
    plane_size = planes.rows * planes.columns
    # A run can start at so many samples, and still end before the next run's share of the pool.
    slack = pool.samples // wanted * _RUN - _RUN + 1
    random = 1
    count = 0
    for first_wanted in range(0, wanted, _RUN):
        # A regular stride could fall in step with the columns, so each run is moved a little, by a
        # linear congruential generator of 31 bits.
        random = (random * 1103515245 + 12345) & 0x7FFFFFFF
        first_sample = first_wanted * pool.samples // wanted + ((random * slack) >> 31)
        plane_in_pool, first_pixel = divmod(min(first_sample, pool.samples - 1), plane_size)
        plane = pool.first_plane + plane_in_pool * planes.cycle
        if skips_repeats and _is_repeat(planes, plane, first_pixel):
            continue
        for place in range(len(_PLACES)):
            source, down, right = _PLACES[place]
            distance = (down * planes.columns + right) * planes.channels
            points.offsets[place] = planes.schedule[plane, FIRST_CODES + source] + distance
        length = min(_RUN, plane_size - first_pixel, len(points.rows) - count)
        for pixel in range(first_pixel, first_pixel + length):
            y, x = divmod(pixel, planes.columns)
            if MARGIN <= y < planes.rows - 1 and MARGIN <= x < planes.columns - 1:
                for place in range(len(_PLACES)):
                    index = np.uint64(points.offsets[place] + pixel * planes.channels)
                    points.codes[place] = planes.codes[index]
            else:
                _read_at_edge(planes, plane, y, x, points.codes)
            _set_point(points, count)
            if pixel == 0:  # All its neighbours are itself, which the coder cannot read.
                points.activities[count] = 0
            count += 1
    return count


@part
def _is_repeat(planes: Planes, plane: int, pixel: int) -> bool:
    """Return whether a code equals the one before it, or the one a row before it."""
    first_code = planes.schedule[plane, FIRST_CODES]
    here = planes.codes[first_code + pixel * planes.channels]
    left = planes.codes[first_code + max(pixel - 1, 0) * planes.channels]
    above = planes.codes[first_code + max(pixel - planes.columns, 0) * planes.channels]
    return bool(here == left) | bool(here == above)


@kernel
def _read_at_edge(planes: Planes, plane: int, y: int, x: int, codes: np.ndarray) -> None:
    """Read the places of a point near an edge, by the rules for neighbours outside the plane."""
    for place in range(len(_PLACES)):
        source, down, right = _PLACES[place]
        # The place's wavefront is clamped to the plane's, and then its row to that wavefront's.
        number = min(max(x + right + SLOPE * (y + down), 0), wavefront_count(planes) - 1)
        first_row, stop_row = rows_of(planes.rows, planes.columns, number)
        row = min(max(y + down, first_row), stop_row - 1)
        pixel = row * planes.columns + number - SLOPE * row
        first_code = planes.schedule[plane, FIRST_CODES + source]
        codes[place] = planes.codes[first_code + pixel * planes.channels]


@part
def _set_point(points: Points, point: int) -> None:
    """Set all that is known of a point, from the codes at its places."""
    codes = points.codes
    here = codes[_AT_HERE]
    base = (codes[_AT_LEFT] + codes[_AT_ABOVE]) * np.float32(0.5)
    row = points.rows[point]
    for place in range(INPUTS_BY_REFERENCES[0]):
        row[place] = codes[place] - base
    for source in range(1, len(INPUTS_BY_REFERENCES)):
        for place in range(INPUTS_BY_REFERENCES[source - 1], INPUTS_BY_REFERENCES[source]):
            row[place] = codes[place] - codes[_AT_HERE + source]
    row[TARGET] = here - base

    activity = np.float32(0)
    for pair in range(len(_AT_ACTIVITY)):
        activity += abs(codes[_AT_ACTIVITY[pair, 0]] - codes[_AT_ACTIVITY[pair, 1]])
    points.activities[point] = activity
    miss = min(abs(here - codes[_AT_LEFT]), abs(here - codes[_AT_ABOVE]))
    points.misses[point] = min(miss, abs(here - codes[_AT_ABOVE_RIGHT]))
    equals = 0
    for number in range(len(_AT_AROUND_LEFT)):
        equals += codes[_AT_AROUND_LEFT[number]] == codes[_AT_LEFT]
    points.has_speck[point] = equals == 0


@kernel
def do_copies_pay(points: Points, count: int, bound: int) -> bool:
    """Return whether the first `count` points equal their neighbours by more than chance."""
    uneven = 0  # It counts the points that have any activity.
    copies = 0
    specks = 0
    for point in range(count):
        is_uneven = points.activities[point] > 0
        uneven += is_uneven
        copies += is_uneven & (points.misses[point] == 0)
        specks += is_uneven & points.has_speck[point]
    if copies >= _COPY_SHARE * uneven and specks <= _SPECK_SHARE * uneven:
        return True
    if bound:  # Any near neighbour is then copied, which would cost the noisy parts dearly.
        return False
    for least_activity, share in _JUMP_TESTS:
        copies = 0
        near_misses = 0
        for point in range(count):
            is_tested = points.activities[point] > least_activity
            copies += is_tested & (points.misses[point] == 0)
            near_misses += is_tested & (points.misses[point] == 1)
        if copies - _CHANCE_RATIO * near_misses >= share * uneven:
            return True
    return False
