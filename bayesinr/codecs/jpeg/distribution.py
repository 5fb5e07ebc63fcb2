"""Coding sixteen coefficients under their forecasts, as a few rounds of binary decisions.

The distribution is a mixture of a *light* one, which is nearly normal, and a *heavy* one, which is
logistic. They share a mean, and their mass at 0 is multiplied by a factor.

In each *round*, vector code puts a *question* to some lanes, and the range coder then codes their
*answers*. The rounds ask whether a block ends, whether its value is 0, whether that is negative,
and then about its magnitude until every one is known. The vector code finds each answer from the
block's coefficients, and a reader replaces it with what it reads. Every operation and its order is
part of the format. `inputs` lists the rows of a forecast, and `layout` those of an outcome.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS
from bayesinr.codecs.jpeg.arithmetic import exponential
from bayesinr.codecs.jpeg.inputs import (
    BASE,
    END_CHANCE,
    HEAVY_INVERSE,
    LIGHT_INVERSE,
    LIGHT_SHARE,
    MEAN,
    SPREAD,
    ZERO_FACTOR,
    Work,
)
from bayesinr.codecs.jpeg.layout import (
    HAS_FLAG,
    HAS_VALUE,
    STEEPEST,
    TAIL_REACH,
    TAIL_SHAPES,
    VALUE,
)
from bayesinr.entropy.range_coder import code_bit
from bayesinr.entropy.symbols import CERTAIN
from bayesinr.kernels.jit import part, vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Int, Lanes, Mask, aligned_zeros

MOST_DECISIONS = 40  # A flag, a zero, a sign, and at most 17 each to bound and to find a magnitude.
LEAST_MASS = 2.0**-22  # Each side of a decision gets this too, so that far tails have even odds.
# A DC can lie this far from its base. The search stops past it, where no coefficient fits int16.
_LARGEST_MAGNITUDE = 65535
_WIDEST_START = 4096.0  # The search's first stride is at most about this.

_ASKED, _ANSWERS = range(2)  # The entries of `Questions.masks`, which have a bit for each lane.
# The rows of `Questions.search`. A magnitude is at least its low, and less than its high once that
# is not 0. Each question is whether it reaches the split. The masses are those from each on.
_SIGN, _LOW, _HIGH, _SPLIT, _STRIDE, _LOW_MASS, _HIGH_MASS, _SPLIT_MASS = range(8)
_POSITIVE_MASS = _SPLIT_MASS + 1
_NEGATIVE_MASS = _SPLIT_MASS + 2

# The sixteen bits of a mask all leave different remainders by this, which find their lanes.
_BIT_MODULUS = 19
_LANE_OF_REMAINDER = np.zeros(_BIT_MODULUS, np.uint8)
_LANE_OF_REMAINDER[2 ** np.arange(LANES) % _BIT_MODULUS] = np.arange(LANES)


class Questions(NamedTuple):
    """The state of the rounds. The last axis of each array but `masks` is the lane."""

    coefficients: AnyArray  # (POSITIONS,): those of the lanes' blocks, as far as they are known.
    # A block has only zeros from its end on, and a reader takes that to be POSITIONS. A lane that
    # has no block, or has finished it, has -1.
    ends: AnyArray
    probabilities: AnyArray  # int32: that of the answer yes, as the range coder takes it.
    masks: AnyArray
    search: AnyArray


def new_questions() -> Questions:
    """Return a state of zeros."""
    return Questions(
        coefficients=aligned_zeros((POSITIONS, LANES), np.float32),
        ends=aligned_zeros((LANES,), np.float32),
        probabilities=aligned_zeros((LANES,), np.int32),
        masks=np.zeros(2, np.uint16),
        search=aligned_zeros((_NEGATIVE_MASS + 1, LANES), np.float32),
    )


class Tail(NamedTuple):
    """One distribution's mass above an edge, and its derivatives, which only fitting uses."""

    mass: Lanes
    by_log_scale: Lanes
    by_edge: Lanes


def tail(edge: Lanes, inverse_scale: Lanes, linear: float, cubic: float) -> Tail:
    """Return the tail beyond an edge, which is measured from the mean.

    At z scales from the mean, its mass is `sigmoid(-z * (linear + cubic * z**2))`.
    """
    scales = (edge * inverse_scale).clamp(-TAIL_REACH, TAIL_REACH)
    bend = scales * scales * cubic
    odds = exponential((scales * (bend + linear)).clamp(-STEEPEST, STEEPEST))
    mass = Lanes(1) / (odds + 1)
    density = mass * mass * odds * (bend * 3 + linear)
    return Tail(mass, density * scales, density * inverse_scale * -1)


def _mass_beyond(work: Work, distance: Lanes) -> Lanes:
    """Return the mixture's mass that is more than `distance` above its mean."""
    light = tail(distance, work.forecast[LIGHT_INVERSE, 0], *TAIL_SHAPES[0]).mass
    heavy = tail(distance, work.forecast[HEAVY_INVERSE, 0], *TAIL_SHAPES[1]).mass
    mass: Lanes = heavy + (light - heavy) * work.forecast[LIGHT_SHARE, 0]
    return mass


def _chance(yes_mass: Lanes, no_mass: Lanes) -> Lanes:
    """Return the chance of a yes, for a decision between these two masses."""
    yes_mass = (yes_mass > 0).choose(yes_mass, 0) + LEAST_MASS
    no_mass = (no_mass > 0).choose(no_mass, 0) + LEAST_MASS
    chance: Lanes = yes_mass / (yes_mass + no_mass)
    return chance


def _ask(questions: Questions, is_asked: Mask, chance: Lanes, answers: Mask) -> None:
    """Emit the code that sets a round's question."""
    questions.masks[_ASKED] = is_asked
    questions.masks[_ANSWERS] = is_asked.choose(answers.choose(1, 0), 0) > 0
    questions.probabilities.store_int32(0, (chance * CERTAIN).clamp(1, CERTAIN - 1))


def _known_value(questions: Questions, work: Work, position: Int) -> Lanes:
    """Return the values that a writer codes. A DC is coded as its difference from its base."""
    value: Lanes = questions.coefficients[position, 0] - work.forecast[BASE, 0]
    return value


@vector_part
def _ask_ends(questions: Questions, work: Work, position: Int) -> None:
    """Ask whether each block ends here. It can only after its DC, or after a value other than 0."""
    place = Lanes.of(position)
    # This is 0 at the DC and 1 just after it. From then on, it is the last value's magnitude.
    may_end = (place < 2).choose(place, abs(work.outcome[VALUE, 0]))
    has_flag = (questions.ends[0] > -1).choose(may_end, 0) > 0
    work.outcome[HAS_FLAG, 0] = has_flag.choose(1, 0)
    _ask(questions, has_flag, work.forecast[END_CHANCE, 0], questions.ends[0] < place + 1)


def _take_ends(questions: Questions, work: Work) -> Mask:
    """Emit the code that finishes the blocks that end here, and return which lanes have a value."""
    ends = questions.masks.mask(_ANSWERS).choose(-1, questions.ends[0])
    questions.ends[0] = ends
    has_value: Mask = ends > -1
    work.outcome[HAS_VALUE, 0] = has_value.choose(1, 0)
    return has_value


@vector_part
def _ask_zeros(questions: Questions, work: Work, position: Int) -> None:
    """Take the ends, and ask whether the value of each block that goes on is 0."""
    has_value = _take_ends(questions, work)
    mean = work.forecast[MEAN, 0]
    positive_mass = _mass_beyond(work, Lanes(0.5) - mean)
    negative_mass = _mass_beyond(work, mean + 0.5)
    questions.search[_POSITIVE_MASS, 0] = positive_mass
    questions.search[_NEGATIVE_MASS, 0] = negative_mass
    other_mass = positive_mass + negative_mass
    zero_mass = (Lanes(1) - other_mass) * work.forecast[ZERO_FACTOR, 0]
    is_zero = abs(_known_value(questions, work, position)) < 1
    _ask(questions, has_value, _chance(zero_mass, other_mass), is_zero)


@vector_part
def _ask_signs(questions: Questions, work: Work, position: Int) -> None:
    """Ask whether each value other than 0 is negative."""
    search = questions.search
    # The least that a magnitude can be is 1, unless it was just said to be 0 or there is no value.
    low = questions.masks.mask(_ANSWERS).choose(0, work.outcome[HAS_VALUE, 0])
    search[_LOW, 0] = low
    chance = _chance(search[_NEGATIVE_MASS, 0], search[_POSITIVE_MASS, 0])
    _ask(questions, low > 0, chance, _known_value(questions, work, position) < 0)


def _ask_split(questions: Questions, work: Work, position: Int) -> None:
    """Emit the code that asks whether each magnitude that is not yet known reaches a split.

    Until a magnitude has a high, strides that double look for one. Then each split is halfway.
    """
    search = questions.search
    low = search[_LOW, 0]
    high = search[_HIGH, 0]
    has_high = high > 0
    split = has_high.choose(((low + high) * 0.5 - 0.25).round(), low + search[_STRIDE, 0])
    mass = _mass_beyond(work, split - 0.5 - work.forecast[MEAN, 0] * search[_SIGN, 0])
    search[_SPLIT, 0] = split
    search[_SPLIT_MASS, 0] = mass
    # A magnitude is known once its high is one more than its low.
    is_open = (low > _LARGEST_MAGNITUDE).choose(0, abs(high - low - 1)) > 0
    chance = _chance(mass - search[_HIGH_MASS, 0], search[_LOW_MASS, 0] - mass)
    _ask(questions, is_open, chance, abs(_known_value(questions, work, position)) > split - 1)


@vector_part
def _start_search(questions: Questions, work: Work, position: Int) -> None:
    """Take the signs, and ask the first question about the magnitudes."""
    search = questions.search
    is_negative = questions.masks.mask(_ANSWERS)
    sign = is_negative.choose(-1, 1)
    mean = work.forecast[MEAN, 0] * sign
    # The first stride is about the magnitude that is expected on this side of 0.
    expected = (mean > 0).choose(mean, 0) + work.forecast[SPREAD, 0] * 0.5
    search[_SIGN, 0] = sign
    # A value of 0 gets a high of 1, and so is known. Any other gets 0, which means no high yet.
    search[_HIGH, 0] = Lanes(1) - search[_LOW, 0]
    search[_STRIDE, 0] = (expected - 0.5).clamp(0, _WIDEST_START).round() + 1
    search[_LOW_MASS, 0] = is_negative.choose(search[_NEGATIVE_MASS, 0], search[_POSITIVE_MASS, 0])
    search[_HIGH_MASS, 0] = Lanes(0)
    _ask_split(questions, work, position)


@vector_part
def _continue_search(questions: Questions, work: Work, position: Int) -> None:
    """Take the answers about the magnitudes, and ask the next question."""
    search = questions.search
    was_asked = questions.masks.mask(_ASKED)
    reaches = questions.masks.mask(_ANSWERS)
    # The split and its mass replace the low's if the magnitude reaches it, and else the high's.
    for low, high, split in (_LOW, _HIGH, _SPLIT), (_LOW_MASS, _HIGH_MASS, _SPLIT_MASS):
        lowered = was_asked.choose(search[split, 0], search[high, 0])
        search[high, 0] = reaches.choose(search[high, 0], lowered)
        search[low, 0] = reaches.choose(search[split, 0], search[low, 0])
    search[_STRIDE, 0] *= 2
    _ask_split(questions, work, position)


@vector_part
def _take_values(questions: Questions, work: Work, position: Int) -> None:
    """Set the outcome's values and the coefficients from the search that has ended."""
    value = questions.search[_LOW, 0] * questions.search[_SIGN, 0]
    work.outcome[VALUE, 0] = value
    questions.coefficients[position, 0] = value + work.forecast[BASE, 0]


@vector_part
def _take_known_values(questions: Questions, work: Work, position: Int) -> None:
    """Set the outcome's values from a writer's coefficients, once the ends have been asked."""
    has_value = _take_ends(questions, work)
    work.outcome[VALUE, 0] = has_value.choose(_known_value(questions, work, position), 0)


@part
def _code_answers(registers: np.ndarray, data: np.ndarray, questions: Questions) -> None:
    """Write or read the answers of the lanes that were asked, from the first to the last."""
    asked = np.int64(questions.masks[_ASKED])
    known_answers = np.int64(questions.masks[_ANSWERS])
    answers = np.int64(0)
    while asked:
        bit = asked & -asked  # This is the lowest bit that is set.
        asked -= bit
        lane = _LANE_OF_REMAINDER[np.uint32(bit) % np.uint32(_BIT_MODULUS)]
        probability = questions.probabilities[lane]
        answers += bit * code_bit(registers, data, (known_answers & bit) != 0, probability)
    questions.masks[_ANSWERS] = answers


@part
def code_position(
    registers: np.ndarray, data: np.ndarray, questions: Questions, work: Work, position: int
) -> None:
    """Write or read one position of each block that has not ended, and set the outcomes.

    `registers` and `data` are the range coder's.
    """
    _ask_ends(questions, work, position)
    _code_answers(registers, data, questions)
    _ask_zeros(questions, work, position)
    _code_answers(registers, data, questions)
    _ask_signs(questions, work, position)
    _code_answers(registers, data, questions)
    _start_search(questions, work, position)
    while questions.masks[_ASKED]:
        _code_answers(registers, data, questions)
        _continue_search(questions, work, position)
    _take_values(questions, work, position)


@part
def look_up_position(questions: Questions, work: Work, position: int) -> None:
    """Set the outcomes as `code_position` does for a writer, without coding anything."""
    _ask_ends(questions, work, position)
    _take_known_values(questions, work, position)
