"""Fitting the fast method's predictors, by reweighted least squares on a few sampled points.

An error costs about its logarithm in bits, so a large one matters less than its square says. Each
point is therefore weighed by the inverse of its activity, and then also of its last round's error.

`points` explains points and their targets. A *pool* is the planes that share a predictor. A
predictor has two *sets* of weights, and a set's *members* are the points of the activities that it
serves.

The arithmetic is in lone IEEE operations and a fixed order, so every machine writes the same bytes.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.exact.lanes.planes import AVAILABLE_REFERENCES, Planes
from bayesinr.codecs.exact.lanes.points import (
    KEEP_REPEATS,
    SKIP_REPEATS,
    TARGET,
    WIDTH,
    Points,
    Pool,
    do_copies_pay,
    new_points,
    sample_points,
)
from bayesinr.codecs.exact.lanes.weights import (
    HAS_COPIES,
    INPUTS,
    INPUTS_BY_REFERENCES,
    MOST_THRESHOLD,
    MOST_WEIGHT,
    REFERENCES,
    THRESHOLD,
    WEIGHT_UNIT,
    Predictors,
    new_predictors,
)
from bayesinr.kernels.jit import kernel, part, vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, aligned_zeros, padded
from bayesinr.kernels.matmul import ROW_MULTIPLE, multiply

_POOLED_SAMPLES = 2**17  # Small planes share a predictor, until it serves about so many samples.
_SAMPLES_A_POINT = 96  # One of so many samples is a point, within the two limits below.
_LEAST_POINTS = 1024
_MOST_POINTS = 8192
_SPARSE_SHARE = 0.3  # If fewer points are of use, up to `_MOST_SEARCH` times as many are looked at.
_MOST_SEARCH = 16
_SAMPLES_AN_INPUT = 32  # With fewer, a reference's weights cost more bytes than they save.
_POINTS_FOR_TWO_SETS = 512  # With fewer points that have any activity, one set serves for all.
_ROUNDS = 3  # A set is fitted so many times, each with the errors of the time before.
# These are in steps of the coder. They keep flat or perfect points from outweighing all others.
_ACTIVITY_FLOOR = 2
_ERROR_FLOOR = 0.5
_RIDGE = 0.004  # The inputs are taken to have noise of this variance, which keeps weights small.


class _Room(NamedTuple):
    """The arrays that one set of weights is fitted in. All but the last are float32."""

    members: AnyArray  # They are the rows of the set's points.
    activities: AnyArray
    weighted: AnyArray  # They are the members, each times the root of its weight.
    solution: AnyArray  # Its first column is the weights, and -1 for the target.
    errors: AnyArray  # Its first column is each member's error.
    products: AnyArray  # They are the Gram matrix of the weighted members.
    factor: AnyArray  # It is their Cholesky factor.


def fit_predictors(planes: Planes) -> Predictors:
    """Return predictors that suit these planes."""
    plane_size = planes.rows * planes.columns
    later_cycles = max(-(-len(planes.schedule) // planes.cycle) - 1, 1)
    pools = max(round(later_cycles * plane_size / _POOLED_SAMPLES), 1)
    predictors = new_predictors(planes, span=-(-later_cycles // pools))
    samples = predictors.span * plane_size
    count = min(max(samples // _SAMPLES_A_POINT, _LEAST_POINTS), _MOST_POINTS, samples)
    members, weighted = aligned_zeros((2, padded(count), WIDTH), np.float32)
    room = _Room(
        members=members,
        activities=np.empty(count, np.float32),
        weighted=weighted,
        solution=np.zeros((WIDTH, LANES), np.float32),
        errors=np.empty((len(members), LANES), np.float32),
        products=np.empty((WIDTH, WIDTH), np.float32),
        factor=np.empty((WIDTH, WIDTH)),
    )
    _fit_all(planes, predictors, new_points(count), room)
    return predictors


@kernel
def _fit_all(planes: Planes, predictors: Predictors, points: Points, room: _Room) -> None:
    """Fit every predictor to the planes that use it."""
    step = 2 * planes.bound + 1
    for number in range(len(predictors.settings)):
        pool = _pool_of(planes, predictors.span, number)
        wanted = min(len(points.rows), pool.samples)
        count = sample_points(planes, pool, wanted, KEEP_REPEATS, points)
        has_copies = do_copies_pay(points, count, planes.bound)
        most_miss = planes.bound if has_copies else -1  # No miss is negative, so -1 keeps them all.
        kept = _leave_out_copies(points, count, most_miss)
        if kept < count * _SPARSE_SHARE and count < pool.samples:
            # Most of the planes are flat or are repeats, so the rest are searched for more closely.
            wanted = min(count * min(count // (kept + 1), _MOST_SEARCH), pool.samples)
            count = sample_points(planes, pool, wanted, SKIP_REPEATS, points)
            _leave_out_copies(points, count, most_miss)
        threshold = _threshold(points, count)
        predictors.settings[number, REFERENCES] = pool.references
        predictors.settings[number, HAS_COPIES] = has_copies
        predictors.settings[number, THRESHOLD] = threshold

        inputs = INPUTS_BY_REFERENCES[pool.references]
        weights = predictors.weights[number]
        active_count = _gather(points, count, threshold, np.inf, room)
        _fit_set(room, active_count, inputs, step, weights[1])
        if threshold:
            calm_count = _gather(points, count, 0, threshold, room)
            _fit_set(room, calm_count, inputs, step, weights[0])
        else:
            for index in range(INPUTS):
                weights[0, index] = weights[1, index]


@part
def _pool_of(planes: Planes, span: int, number: int) -> Pool:
    """Return the planes that use the predictor of this number, as `new_predictors` numbers them.

    The predictor reads as many of their references as they have the samples to pay for.
    """
    first_plane = number
    plane_count = 1
    if number >= planes.cycle:
        earlier_pools, channel = divmod(number - planes.cycle, planes.cycle)
        first_plane = (1 + earlier_pools * span) * planes.cycle + channel
        plane_count = min(span, (len(planes.schedule) - 1 - first_plane) // planes.cycle + 1)
    samples = plane_count * planes.rows * planes.columns
    last_plane = first_plane + (plane_count - 1) * planes.cycle
    references = planes.schedule[last_plane, AVAILABLE_REFERENCES]
    while references and INPUTS_BY_REFERENCES[references] * _SAMPLES_AN_INPUT > samples:
        references -= 1
    return Pool(first_plane, samples, references)


@part
def _leave_out_copies(points: Points, count: int, most_miss: int) -> int:
    """Take the activity from points that miss by at most so much, and count those that have any.

    A *miss* is the distance to the nearest neighbour that can be copied, so those points will be
    coded as copies. No set of weights is fitted to a point without activity.
    """
    kept = 0
    for point in range(count):
        if points.misses[point] <= most_miss:
            points.activities[point] = 0
        kept += points.activities[point] > 0
    return kept


@part
def _threshold(points: Points, count: int) -> int:
    """Return an activity that about halves the points, or 0 if they are too few for two sets."""
    kept = 0
    total = 0.0
    for point in range(count):
        kept += points.activities[point] > 0
        total += math.sqrt(math.sqrt(points.activities[point]))
    if kept < _POINTS_FOR_TWO_SETS:
        return 0
    mean = total / kept  # A mean of fourth roots is near the median, and needs no sorting.
    return min(int(mean * mean * mean * mean) + 1, MOST_THRESHOLD)


@kernel
def _gather(points: Points, count: int, least: float, most: float, room: _Room) -> int:
    """Make members of the points whose activity is above `least` up to `most`, and count them."""
    members = 0
    for point in range(count):
        activity = points.activities[point]
        # Every point is copied, and the next overwrites one that is no member, to save a branch.
        for index in range(WIDTH):
            room.members[np.uint64(members), index] = points.rows[point, index]
        room.activities[np.uint64(members)] = activity
        members += (least < activity) & (activity <= most)
    return members


@kernel
def _fit_set(room: _Room, count: int, inputs: int, step: int, weights: np.ndarray) -> None:
    """Set the first `inputs` weights, from the first `count` members."""
    if count == 0:
        return
    for round_number in range(_ROUNDS):
        if round_number:
            for index in range(INPUTS):
                room.solution[index, 0] = weights[index]
            room.solution[TARGET, 0] = -1
            _find_errors(room, count)
        total_weight = 0.0
        for member in range(count):
            size = room.activities[member] + np.float32(_ACTIVITY_FLOOR * step)
            if round_number:
                size *= abs(room.errors[member, 0]) + np.float32(_ERROR_FLOOR * step)
            scale = np.float32(1) / np.sqrt(size)
            for index in range(WIDTH):
                room.weighted[member, index] = room.members[member, index] * scale
            total_weight += scale * scale
        _find_products(room, count)
        # Coding under a bound adds noise to the inputs, with the variance of a uniform step.
        ridge = total_weight * ((step * step - 1) / 12 + _RIDGE)
        _solve(room.products, ridge, inputs, room.factor, weights)


@vector_part
def _find_errors(room: _Room, count: Int) -> None:
    """Set the errors of the first `count` members, under the room's solution."""
    rows = (count + (ROW_MULTIPLE - 1)) // ROW_MULTIPLE * ROW_MULTIPLE
    multiply(room.members, room.solution, room.errors, rows, Int(TARGET + 1), LANES, may_fuse=False)


@vector_part
def _find_products(room: _Room, count: Int) -> None:
    """Set the room's products, from the first `count` weighted members."""
    weighted: Array = room.weighted
    rows = Int(TARGET + 1)
    multiply(weighted.transposed(), weighted, room.products, rows, count, WIDTH, may_fuse=False)


@kernel
def _solve(
    products: np.ndarray, ridge: float, inputs: int, factor: np.ndarray, weights: np.ndarray
) -> None:
    """Set the weights to the least-squares solution, by Cholesky's method, as a file holds them.

    They are rounded from the last to the first, and each makes up for the rounding so far.
    """
    for column in range(inputs):
        # The products are float32, so the diagonal is raised by more than their rounding.
        pivot = products[column, column] * (1 + 2.0**-16) + ridge
        for earlier in range(column):
            pivot -= factor[column, earlier] * factor[column, earlier]
        factor[column, column] = math.sqrt(max(pivot, ridge))
        inverse = 1 / factor[column, column]
        # The target is factored as one more row, which does the forward substitution.
        for index in range(column + 1, inputs + 1):
            row = np.uint64(index if index < inputs else TARGET)
            total = np.float64(products[row, column])
            for earlier in range(column):
                total -= factor[row, earlier] * factor[column, earlier]
            factor[row, column] = total * inverse
    for column in range(inputs - 1, -1, -1):
        total = factor[TARGET, column]
        for later in range(column + 1, inputs):
            total -= factor[later, column] * weights[later]
        units = np.rint(total / factor[column, column] * WEIGHT_UNIT)
        weights[column] = units / WEIGHT_UNIT if abs(units) <= MOST_WEIGHT else 0
