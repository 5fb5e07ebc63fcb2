"""Predicting a wavefront in vector lanes, and turning its codes into folded errors and back.

A *code* is a sample as a whole number from 0 to `top`. Its *mean* is a weighted sum of its
neighbours, and of places in up to three earlier planes, which are its *references*. Its *activity*
is how much its nearest neighbours differ from each other, and picks one of two sets of weights. Its
*spread* is the size that its error is expected to have, and chooses the context. The error is
counted in *steps* of `2 * bound + 1`, and is *folded* into a number from 0 up: 0, +1, -1, +2 and so
on, where + is the side of the rounded mean on which the mean lies.

A predictor may also allow *copies*. A code is then first said to equal one of four *candidates*, or
none. They are its neighbours to the left, above and above right, and then the same place in the
first reference, or the neighbour above left if there is no reference. Its *pattern* is the context
for that choice. It says which neighbours equal each other, and whether the row or the column has so
far repeated the one before. Copies suit labels, drawings, and bands that were enlarged by repeating
samples.

The functions here are traced, as `kernels.lanes` explains: they run once, and *emit* the compiled
code. `steps` is that code's loop, and `when` is its branch. A *tap* is a neighbour's (down, right).

All arithmetic is float32, in lone IEEE operations and a fixed order, so all machines agree. The
lanes past a wavefront's end work on whatever lies there, and nothing reads their results.
"""

from functools import reduce
from operator import add

from bayesinr.codecs.exact.lanes.planes import (
    REACH,
    SLOPE,
    SLOTS,
    Front,
    Planes,
    Wavefront,
    change_starts,
)
from bayesinr.codecs.exact.lanes.tokens import (
    CANDIDATES,
    DARK_QUARTERS,
    FINE_LEVELS,
    FIRST_COPY_CONTEXT,
    FIRST_DARK_CONTEXT,
    FIRST_ERROR_CONTEXT,
    FRACTIONS,
    IDLE,
    LEAST_SPREAD,
    LEVELS,
    NO_COPY,
)
from bayesinr.codecs.exact.lanes.weights import (
    ABOVE_RIGHT,
    ACTIVITY_PAIRS,
    CORNER,
    FAR_ABOVE,
    FAR_LEFT,
    HAS_COPIES,
    INPUTS,
    INPUTS_BY_REFERENCES,
    PLANE_TAPS,
    REFERENCE_TAPS,
    REFERENCES,
    THRESHOLD,
    Predictors,
)
from bayesinr.codecs.exact.layout import ABOVE, HERE, LEFT, Tap
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import (
    LANES,
    Array,
    Int,
    Lanes,
    Mask,
    are_equal,
    current_builder,
    steps,
    when,
)
from bayesinr.kernels.words import Words, first_lanes, where

# The spread is the errors at each ring of neighbours times its share, and a share of the activity.
_ERROR_RINGS: list[tuple[list[Tap], float]] = [
    ([LEFT, ABOVE], 1 / 4),
    ([CORNER, ABOVE_RIGHT, FAR_LEFT, FAR_ABOVE], 1 / 8),
    ([(-1, -2), (-2, -1), (-2, 1), (-2, 2), (0, -3), (-3, 0), (-2, -2), (-2, 3)], 3 / 64),
]
_ACTIVITY_SHARE = 1 / 128
# With a reference, it is this much of that, and this much of the reference's error here.
_PLANE_SHARE = 13 / 16
_REFERENCE_SHARE = 1 / 8

# A pattern's lowest six bits say which of these pairs of neighbours are equal.
_NEAR_PAIRS: list[tuple[Tap, Tap]] = [*ACTIVITY_PAIRS, (LEFT, ABOVE)]
# Its five *high bits* start with three for these pairs, or for three that involve the reference.
_FAR_PAIRS: list[tuple[Tap, Tap]] = [(CORNER, (-1, -2)), (CORNER, (-2, -1)), (ABOVE_RIGHT, (-2, 1))]
_HAS_REFERENCE_BIT = 8
_BOTH_CHANGED_BIT = 16  # Neither the row nor the column has so far repeated the one before.


class _Neighbours:
    """Emits the loads of the neighbours of a wavefront's samples, in one of its plane's sources."""

    def __init__(self, planes: Planes, wavefront: Wavefront, source: int = 0) -> None:
        """Find the nearby wavefronts' starts. Source 0 is the plane, and 1 to 3 its references."""
        self._planes = planes
        first = planes.schedule.integer(wavefront.plane, SLOTS + source) + wavefront.first_row
        # Each is where the wavefront that is so many ahead holds this wavefront's first row.
        self._starts = {
            ahead: planes.origins.integer(wavefront.number + (REACH + ahead)) + first
            for ahead in range(-REACH, REACH + 1)
        }

    def position(self, lane: Int, tap: Tap) -> Int:
        """Return where a neighbour of the wavefront's sample `lane` is held."""
        down, right = tap
        return self._starts[right + SLOPE * down] + lane + down

    def value(self, lane: Int, tap: Tap) -> Lanes:
        """Return a neighbour's value, for the sixteen samples from `lane`."""
        values: Array = self._planes.values
        return values[self.position(lane, tap)]

    def error(self, lane: Int, tap: Tap) -> Lanes:
        """Return a neighbour's error, for the sixteen samples from `lane`."""
        errors: Array = self._planes.errors
        return errors[self.position(lane, tap)]


def _setting(predictors: Predictors, wavefront: Wavefront, column: int) -> Int:
    """Return one setting of a wavefront's predictor."""
    settings: Array = predictors.settings
    return settings.integer(predictors.numbers.integer(wavefront.plane), column)


def _step(planes: Planes) -> Lanes:
    """Return the distance between the codes that an error can reach."""
    return Lanes.of(Int(planes.bound) * 2 + 1)


@vector_part
def predict(planes: Planes, predictors: Predictors, wavefront: Wavefront, front: Front) -> None:
    """Set the front's means and contexts.

    Each source has a loop of its own. A short loop keeps its pointers in registers.
    """
    threshold = Lanes.of(_setting(predictors, wavefront, THRESHOLD))
    weights = predictors.weights.part(predictors.numbers.integer(wavefront.plane)).flat()

    plane = _Neighbours(planes, wavefront)
    for lane in steps(wavefront.length, LANES):
        distances = [abs(plane.value(lane, a) - plane.value(lane, b)) for a, b in ACTIVITY_PAIRS]
        activity = reduce(add, distances)
        # The weights apply to differences, so they need not change with the picture's brightness.
        base = (plane.value(lane, LEFT) + plane.value(lane, ABOVE)) * 0.5
        inputs = [plane.value(lane, tap) - base for tap in PLANE_TAPS]
        mean = base + _weighted_sum(inputs, weights, 0, activity > threshold)
        spread = activity * _ACTIVITY_SHARE
        for taps, share in _ERROR_RINGS:
            spread += reduce(add, [plane.error(lane, tap) for tap in taps]) * share
        front.activities[lane] = activity
        front.means[lane] = mean
        front.spreads[lane] = spread

    for number, taps in enumerate(REFERENCE_TAPS):
        with when(_setting(predictors, wavefront, REFERENCES) > number):
            reference = _Neighbours(planes, wavefront, 1 + number)
            first_input = int(INPUTS_BY_REFERENCES[number])
            for lane in steps(wavefront.length, LANES):
                here = reference.value(lane, HERE)
                inputs = [reference.value(lane, tap) - here for tap in taps]
                is_active = front.activities[lane] > threshold
                front.means[lane] += _weighted_sum(inputs, weights, first_input, is_active)
                if number == 0:
                    from_reference = reference.error(lane, HERE) * _REFERENCE_SHARE
                    front.spreads[lane] = front.spreads[lane] * _PLANE_SHARE + from_reference
    _choose_contexts(planes, wavefront, front)


def _weighted_sum(inputs: list[Lanes], weights: Array, first: int, is_active: Mask) -> Lanes:
    """Return the sum of some inputs, which are numbered from `first`, times their weights.

    `weights` is flat, with two sets of `INPUTS`. The second is for the lanes where `is_active`.
    """
    terms = []
    for number, difference in enumerate(inputs, first):
        weight = is_active.choose(weights.repeated(INPUTS + number), weights.repeated(number))
        terms.append(weight * difference)
    return reduce(add, terms)


def _choose_contexts(planes: Planes, wavefront: Wavefront, front: Front) -> None:
    """Emit the code that clamps the front's means to the codes' range, and sets its contexts.

    A context has the spread's level. Where errors are small it also has the mean's distance from a
    whole number, or the mean itself if that is near 0. `tokens` numbers the three kinds.
    """
    top = Lanes.of(Int(planes.top))
    per_step = Lanes(1) / _step(planes)
    for lane in steps(wavefront.length, LANES):
        mean = front.means[lane].clamp(0, top)
        # The 1 that is added puts a spread of 0 at level 0. An octave has 2**2 levels.
        in_least_spreads = front.spreads[lane] * per_step * (1 / LEAST_SPREAD) + 1
        level = Words.logarithm(in_least_spreads, 2).at_most(LEVELS - 1)
        fraction = Words.truncated(abs(mean - mean.round()) * per_step * (2 * FRACTIONS))
        mean_in_quarters = Words.truncated(mean * 4)
        level_context = level * FRACTIONS + FIRST_ERROR_CONTEXT
        dark_context = level * DARK_QUARTERS + mean_in_quarters + FIRST_DARK_CONTEXT
        is_dark = mean_in_quarters < DARK_QUARTERS
        fraction_context = level_context + fraction.at_most(FRACTIONS - 1)
        fine_context = where(is_dark, dark_context, fraction_context)
        front.means[lane] = mean
        where(level < FINE_LEVELS, fine_context, level_context).write(front.contexts, lane)


@vector_part
def find_patterns(
    planes: Planes, predictors: Predictors, wavefront: Wavefront, front: Front
) -> None:
    """Set the front's patterns, which are the contexts of its copies."""
    plane = _Neighbours(planes, wavefront)
    reference = _Neighbours(planes, wavefront, 1)
    has_reference = Lanes.of(_setting(predictors, wavefront, REFERENCES)) > 0
    row_flags_start, column_flags_start = change_starts(planes, wavefront)
    for lane in steps(wavefront.length, LANES):
        near = [(plane.value(lane, a), plane.value(lane, b)) for a, b in _NEAR_PAIRS]
        far = [(plane.value(lane, a), plane.value(lane, b)) for a, b in _FAR_PAIRS]
        with_reference = [
            (reference.value(lane, HERE), reference.value(lane, LEFT)),
            (reference.value(lane, HERE), reference.value(lane, ABOVE)),
            (plane.value(lane, LEFT), reference.value(lane, LEFT)),
        ]
        reference_bits = _equalities(with_reference) + _HAS_REFERENCE_BIT
        high_bits = where(has_reference, reference_bits, _equalities(far))
        row_changed = Words.read(planes.changes, row_flags_start + lane)
        column_changed = Words.read(planes.changes, column_flags_start + lane)
        high_bits += (row_changed & column_changed) * _BOTH_CHANGED_BIT
        pattern = _equalities(near) + (high_bits << len(near))
        (pattern + FIRST_COPY_CONTEXT).write(front.patterns, lane)


def _equalities(pairs: list[tuple[Lanes, Lanes]]) -> Words:
    """Return a number whose bits, from the lowest, say which pairs are equal."""
    return reduce(add, [where(are_equal(*pair), 2**bit, 0) for bit, pair in enumerate(pairs)])


def _candidate_starts(planes: Planes, predictors: Predictors, wavefront: Wavefront) -> list[Int]:
    """Return where each candidate of the wavefront's first sample is held."""
    plane = _Neighbours(planes, wavefront)
    first = Int(0)
    has_reference = _setting(predictors, wavefront, REFERENCES) > 0
    in_reference = _Neighbours(planes, wavefront, 1).position(first, HERE)
    corner = plane.position(first, CORNER)
    last = Int(current_builder().select(has_reference, in_reference.value, corner.value))
    return [*(plane.position(first, tap) for tap in (LEFT, ABOVE, ABOVE_RIGHT)), last]


@vector_part
def fold(
    planes: Planes, predictors: Predictors, wavefront: Wavefront, front: Front, originals: Array
) -> None:
    """Set the front's folded errors and any copies, from the plane's codes as a slot holds them."""
    step = _step(planes)
    start = planes.origins.integer(wavefront.number + REACH) + wavefront.first_row
    for lane in steps(wavefront.length, LANES):
        code = originals[start + lane]
        mean = front.means[lane]
        centre = mean.round()
        signed_error = (mean < centre).choose(centre - code, code - centre)
        # A step is odd, so the quotient is never near enough to a half to be rounded wrongly.
        error_in_steps = (signed_error / step).round()
        folded = Words.truncated(abs(error_in_steps) * 2) - where(error_in_steps > 0, 1, 0)
        folded.write(front.folded, lane)

    with when(_setting(predictors, wavefront, HAS_COPIES) > 0):
        candidates = _candidate_starts(planes, predictors, wavefront)
        for lane in steps(wavefront.length, LANES):
            copy = Words(NO_COPY)
            for number in reversed(range(CANDIDATES)):  # So the first that is near enough wins.
                distance = abs(originals[start + lane] - planes.values[candidates[number] + lane])
                is_within_bound = distance < step * 0.5
                copy = where(is_within_bound, number, copy)
            copy.write(front.copies, lane)
            where(copy < NO_COPY, 0, Words.read(front.folded, lane)).write(front.folded, lane)


@vector_part
def skip_copies(front: Front, length: Int) -> None:
    """Give the front's copies the idle context, which takes no bits, as they have no error."""
    for lane in steps(length, LANES):
        is_copy = Words.read(front.copies, lane) < NO_COPY
        where(is_copy, IDLE, Words.read(front.contexts, lane)).write(front.contexts, lane)


@vector_part
def unfold(planes: Planes, predictors: Predictors, wavefront: Wavefront, front: Front) -> None:
    """Store the wavefront's values and errors, from the front's folded errors and any copies.

    Up to fifteen places after the wavefront are overwritten. They are its margin, or later ones.
    """
    has_copies = _setting(predictors, wavefront, HAS_COPIES)
    with when(has_copies < 1):
        _unfold_with(planes, wavefront, front, candidates=[])
    with when(has_copies > 0):
        _unfold_with(planes, wavefront, front, _candidate_starts(planes, predictors, wavefront))


def _unfold_with(planes: Planes, wavefront: Wavefront, front: Front, candidates: list[Int]) -> None:
    """Emit the loop of `unfold`, for copies of the candidates that start at these places."""
    start = _Neighbours(planes, wavefront).position(Int(0), HERE)
    step = _step(planes)
    top = Lanes.of(Int(planes.top))
    for lane in steps(wavefront.length, LANES):
        folded = Words.read(front.folded, lane)
        mean = front.means[lane]
        centre = mean.round()
        size = ((folded + 1) >> 1).as_floats() * step
        distance = ((folded & 1) > 0).choose(size, Lanes(0) - size)
        value = (mean < centre).choose(centre - distance, centre + distance).clamp(0, top)
        error = abs(value - mean)
        # A copy says nothing of how well the weights predict, so it copies the error too.
        # `is_copied` is also true for copies of earlier candidates, which later turns put right.
        for number, candidate in reversed(list(enumerate(candidates))):
            is_copied = Words.read(front.copies, lane) < number + 1
            value = is_copied.choose(planes.values[candidate + lane], value)
            error = is_copied.choose(planes.errors[candidate + lane], error)
        if candidates:
            _note_changes(planes, wavefront, lane, value)
        planes.values[start + lane] = value
        planes.errors[start + lane] = error


def _note_changes(planes: Planes, wavefront: Wavefront, lane: Int, values: Lanes) -> None:
    """Emit the code that marks the rows and columns which sixteen new values make differ."""
    plane = _Neighbours(planes, wavefront)
    is_sample = where(first_lanes(Int(wavefront.length) - lane), 1, 0)
    for first, tap in zip(change_starts(planes, wavefront), (ABOVE, LEFT), strict=True):
        differs = where(are_equal(values, plane.value(lane, tap)), 0, is_sample)
        (Words.read(planes.changes, first + lane) | differs).write(planes.changes, first + lane)
