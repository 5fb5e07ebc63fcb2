"""The network's inputs at one position, and what a coded coefficient adds to its block's record.

A small network forecasts the distribution of each DCT coefficient of a JPEG's 8×8 blocks. This is
*vector code*: it runs once, at compile time, and emits instructions that work on sixteen blocks at
once, one in each *lane*. `when` and `steps` emit a branch and a loop, `repeated` puts one number in
every lane, and a last index of 0 stands for all the lanes from the first.

- A *position* is a coefficient's place in zigzag order, where 0 is the DC. Its *step* is its entry
  in the quantisation table. A *turn* codes one block in each lane.
- A block's *record* is what later blocks may read of it. Each of its *planes* has a dequantised
  number or a statistic for each position. `context` lists them.
- A coefficient's *innovation* is its value less its *edge prediction*, which is linear in the
  blocks above and to the left and in this block so far. Its *residual* is its value less the
  forecast's mean, and its *miss* is the size of that. Its *surprise* is how far the miss exceeds
  what the forecast's *spread* foresaw, which is the average scale of its two distributions.
- The *experts* are a mixture of linear predictors. They give a prediction, its expected deviation,
  and how much they disagree.
- The *base* is the DC's rounded edge prediction, and the DC is coded as its difference from that.
- A *guide* is an earlier component's block at the same place, such as the luma for a chroma block.
- A *level* is a magnitude on a logarithmic scale.
- An *outcome* is a coefficient's terms and its value. `layout` lists its rows.

The forecast's mean is a sum of *terms*, each weighted by an output of the network, its *gate*. The
three *direct* ones are the edge prediction, the difference between the predictions from above and
from the left, and what the experts add to the edge prediction. Each of the next ten is a
*regressor*, which is an innovation that is already known, times a *slope*. The slope comes from a
running regression of the coded innovations on that regressor. The other terms are *plain*: nearby
residuals and innovations as they are. How much those tell differs between cameras, so they are
mostly weighed by the *posterior*, which adapts the network's last layer to one picture.

Most constant factors only bring an input to a size near 1. The priors were fitted with them, so
they and the order of the inputs are part of the format.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.bitstream.coefficients import POSITIONS, SIDE
from bayesinr.codecs.jpeg.arithmetic import logarithm, total
from bayesinr.codecs.jpeg.context import (
    ALL_MISSES,
    AT_GUIDE_SIZES,
    AT_GUIDE_VALUES,
    AT_PRODUCTS,
    AT_SQUARES,
    FAR_MISSES,
    FAR_SURPRISES,
    GUIDES,
    INNOVATIONS,
    MISSES,
    NEAR_COUNT,
    NEAR_MISSES,
    PER_STEP,
    REMAINING,
    RESIDUALS,
    STEP,
    SUMMARY,
    VALUES,
    Context,
    edge_predictions,
    neighbours_mean,
    record_of,
)
from bayesinr.codecs.jpeg.experts import DEVIATION, DISAGREEMENT, PREDICTION, Experts
from bayesinr.codecs.jpeg.layout import (
    AROUND,
    DIRECT_TERMS,
    EARLIER,
    EXPERT_POSITIONS,
    FURTHER,
    HAS_VALUE,
    INPUTS,
    LUMA_INPUTS,
    OUTCOME_SIZE,
    REGRESSIONS,
    TERMS,
    VALUE,
)
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Array, Int, Lanes, aligned_zeros, steps, when

# These are the rows of `Work.forecast`, with values in steps. The base is 0 except at the DC. The
# distribution mixes a light-tailed and a heavy-tailed one, and has the inverse of each one's scale.
# Its mass at 0 is multiplied by the zero factor. The end chance is that of only zeros being left.
BASE, MEAN, SPREAD, LIGHT_INVERSE, HEAVY_INVERSE, LIGHT_SHARE, ZERO_FACTOR, END_CHANCE = range(8)

# The rows of `Work.running`. A *ratio* is a miss over the near blocks' average at its position.
_RECENT_MISS, _RECENT_RATIO, _SLOW_RATIO, _RECENT_SURPRISE = range(4)  # These are moving averages.
_ZERO_RUN = 4  # The number of zeros since the last other value.
_NONZERO_COUNT = 5
_AT_RECENT_BESIDE = 6  # The recent misses of the block above, and those of the block to the left.
_LEANING = 8  # It is above 0 if the misses have been more like those to the left than those above.
_AT_LINE_RATIOS = 9  # The sums of the ratios in each column of frequencies, and then in each row.
_RUNNING_ROWS = _AT_LINE_RATIOS + 2 * SIDE

_EDGE_TERM, _DIFFERENCE_TERM, _EXPERT_TERM = range(DIRECT_TERMS)
_AT_NEIGHBOUR_TERMS = DIRECT_TERMS + EARLIER.shape[1]
_AT_GUIDE_TERMS = REGRESSIONS - GUIDES
# A *side* is 0 for above and 1 for the left. In `EARLIER`, the entry `side` is the frequency that
# is one lower in that direction, and the entry `_TWO_LOWER + side` is the one that is two lower.
_TWO_LOWER = 3
_PLAIN_GAIN = 0.25  # The plain terms' true weights are small, and this makes their gates larger.
_GUIDE_GAINS = (0.125, 0.5)  # They bring the guides to about the size of a chroma component.
_SLOPE_LIMIT = 4.0
_LEAST_AGREEMENT = 2.0**-20  # Two terms whose product is smaller do not count as agreeing.


class Work(NamedTuple):
    """The numbers for one position of sixteen blocks. The last axis of each is the lane."""

    inputs: AnyArray
    outcome: AnyArray
    regressors: AnyArray  # (REGRESSIONS,), in steps.
    forecast: AnyArray
    running: AnyArray  # What has been seen in the block so far.


def new_work() -> Work:
    """Return zeros."""
    rows = (INPUTS, OUTCOME_SIZE, REGRESSIONS, END_CHANCE + 1, _RUNNING_ROWS)
    return Work(*(aligned_zeros((count, LANES), np.float32) for count in rows))


def _level(size: Lanes) -> Lanes:
    """Return a number from 0 up on the logarithmic scale that the network reads."""
    return logarithm(size + 0.25)


def _brightness(dc: Lanes) -> Lanes:
    """Return a dequantised DC on the scale that the network reads."""
    return (dc * (1 / 512)).clamp(-4, 4)


def _line_rows(context: Context, position: Int) -> tuple[Int, Int]:
    """Return the rows of `Work.running` for a position's column of frequencies and for its row."""
    vertical = context.geometry.frequencies.integer(position, 0)
    horizontal = context.geometry.frequencies.integer(position, 1)
    return horizontal + _AT_LINE_RATIOS, vertical + (_AT_LINE_RATIOS + SIDE)


def _slope(record: Array, weights: Weights, term: int) -> Lanes:
    """Return the slope of one of a record's regressions.

    It is the least-squares slope, with a damping that keeps it near 0 while there is little data.
    """
    squares = record[SUMMARY, AT_SQUARES + term, 0] + weights.damping.repeated(term)
    return (record[SUMMARY, AT_PRODUCTS + term, 0] / squares).clamp(-_SLOPE_LIMIT, _SLOPE_LIMIT)


class _Reader:
    """Emits the code that reads a turn's context at one position."""

    def __init__(self, context: Context, work: Work, turn: Int, position: Int) -> None:
        """Look up the position's step and its neighbours."""
        geometry = context.geometry
        self.context = context
        self.work = work
        self.position = position
        self.record = record_of(context, turn)
        self.per_step: Lanes = context.steps.repeated(PER_STEP, position)
        # These are positions of nearby frequencies. `earlier` and the more distant `further` are
        # coded before this one. `around` has the four adjacent ones, for blocks that are complete.
        self.earlier = [geometry.earlier.integer(position, n) for n in range(EARLIER.shape[1])]
        self.further = [geometry.further.integer(position, n) for n in range(FURTHER.shape[1])]
        self.around = [geometry.around.integer(position, n) for n in range(AROUND.shape[1])]

    def level(self, size: Lanes) -> Lanes:
        """Return the level of a dequantised size, once it is in this position's steps."""
        return _level(size * self.per_step)

    def mean_around(self, planes: Array, plane: int) -> Lanes:
        """Return the mean magnitude of a plane at the four frequencies next to this one."""
        return total(abs(planes[plane, place, 0]) for place in self.around) * 0.25

    def regressors(self, weights: Weights, experts: Experts) -> list[Lanes]:
        """Return each term's regressor in steps, and set the forecast's base.

        After the three direct terms come the innovations at six earlier positions of this block,
        and then at this position in the block above, the block to the left, and each guide.
        """
        context = self.context
        position = self.position
        predicted, difference = edge_predictions(context, weights, self.record, VALUES, position)
        has_experts = Lanes.of(position) < EXPERT_POSITIONS
        correction = has_experts.choose(experts.mixture[PREDICTION, 0] - predicted, 0)
        predicted = predicted * self.per_step
        is_ac = Lanes.of(position) > 0
        base = is_ac.choose(0, predicted.clamp(-32768, 32767).round())
        self.work.forecast[BASE, 0] = base

        sources = [difference, correction]
        sources += [self.record[INNOVATIONS, place, 0] for place in self.earlier]
        sources += [block[INNOVATIONS, position, 0] for block in (context.above, context.left)]
        for guide, gain in enumerate(_GUIDE_GAINS):
            sources.append(context.guide_innovations[guide, position, 0] * gain)
        return [predicted - base, *(source * self.per_step for source in sources)]

    def plain_terms(self) -> list[Lanes]:
        """Return the terms that have no slope, in steps. The last is a constant."""
        context = self.context
        position = self.position
        sources = []
        for side, block in enumerate((context.above, context.left)):
            # In this side's direction, the two frequencies below this one are taken from this
            # block, and this one and the two above it from the neighbour.
            lower = self.earlier[side], self.earlier[_TWO_LOWER + side]
            higher = [context.geometry.higher.integer(position, side, n) for n in range(2)]
            sources += [self.record[RESIDUALS, place, 0] for place in lower]
            sources += [block[RESIDUALS, place, 0] for place in (position, *higher)]
            sources.append(block[INNOVATIONS, position, 0])
        # Only the second guide has a plain term. It is Cb while Cr is being coded.
        sources.append(context.guide_innovations[GUIDES - 1, position, 0])
        gain = self.per_step * _PLAIN_GAIN
        return [*(source * gain for source in sources), Lanes(_PLAIN_GAIN)]

    def block_inputs(self) -> list[Lanes]:
        """Return the inputs that come from the block itself."""
        running = self.work.running
        misses = [self.record[MISSES, place, 0] for place in self.earlier]
        innovations = [abs(self.record[INNOVATIONS, place, 0]) for place in self.earlier]
        return [
            *map(self.level, misses),
            self.level(total(misses) * 0.25),
            self.level(total(innovations) * 0.25),
            self.level(total(innovations[:2]) * 0.5),
            self.level(running[_RECENT_MISS, 0]),
            _level(running[_RECENT_RATIO, 0]) * 2,
            _level(running[_SLOW_RATIO, 0]) * 2,
            *(_level(running[row, 0] * 0.25) for row in _line_rows(self.context, self.position)),
            running[_RECENT_SURPRISE, 0] * 2,
            _level(running[_ZERO_RUN, 0]),
            _level(running[_NONZERO_COUNT, 0] * 0.125),
            self.level(total(self.record[MISSES, place, 0] for place in self.further) * 0.25),
            _level(self.record[SUMMARY, ALL_MISSES, 0] * (1 / 32)),
            running[_LEANING, 0] * 4,
        ]

    def neighbour_inputs(self, weights: Weights) -> list[Lanes]:
        """Return the inputs that come from the blocks around."""
        context = self.context
        position = self.position
        inputs = []
        for side, block in enumerate((context.above, context.left)):
            # This is the position's column of frequencies for the block above, or else its row.
            line = [context.geometry.lines.integer(position, side, n) for n in range(SIDE)]
            inputs += [
                self.level(block[MISSES, position, 0]),
                self.level(abs(block[INNOVATIONS, position, 0])),
                self.level(self.mean_around(block, MISSES)),
                _level(block[REMAINING, position, 0] * 0.5),
                _level(block[SUMMARY, ALL_MISSES, 0] * (1 / 32)),
                self.level(total(block[MISSES, place, 0] for place in line) * 0.125),
                self.level(self.work.running[_AT_RECENT_BESIDE + side, 0]),
                # These are the neighbour's slopes on the frequencies one and two lower along the
                # line. They tell whether its detail lies near the edge that the two blocks share.
                _slope(block, weights, DIRECT_TERMS + side) * 4,
                _slope(block, weights, DIRECT_TERMS + _TWO_LOWER + side) * 4,
            ]
        near_around = total(neighbours_mean(context, NEAR_MISSES, place) for place in self.around)
        return [
            *inputs,
            self.level(context.corners[position, 0] * 0.5),
            self.level(neighbours_mean(context, NEAR_MISSES, position)),
            self.level(near_around * 0.25),
            self.level(neighbours_mean(context, FAR_MISSES, position)),
            neighbours_mean(context, FAR_SURPRISES, position) * 8,
            _level(neighbours_mean(context, SUMMARY, NEAR_COUNT) * 0.125),
        ]

    def picture_inputs(self) -> list[Lanes]:
        """Return the inputs that give the quantisation and the brightness."""
        context = self.context
        # The steps at the DC and at a middle frequency stand for the whole table.
        positions = (self.position, 0, POSITIONS // 2)
        step_levels = [logarithm(context.steps.repeated(STEP, place)) - 1 for place in positions]
        is_ac = Lanes.of(self.position) > 0
        # While the block's DC is being coded, its neighbours' DCs give the brightness.
        dc = is_ac.choose(self.record[VALUES, 0, 0], neighbours_mean(context, VALUES, 0))
        return [*step_levels, _brightness(dc)]

    def expert_inputs(self, experts: Experts, terms: list[Lanes], slope: Lanes) -> list[Lanes]:
        """Return the inputs that come from the experts. `slope` is that of their term."""
        correction = terms[_EXPERT_TERM]
        return [
            self.level(experts.mixture[DEVIATION, 0]),
            self.level(experts.mixture[DISAGREEMENT, 0]),
            _level(abs(correction)),
            _level(abs(terms[_EDGE_TERM] + correction)),
            slope * 2,
            _agreement(correction, total(terms[DIRECT_TERMS:_AT_NEIGHBOUR_TERMS])),
        ]

    def guide_inputs(self, guide: int, term: Lanes, slope: Lanes) -> list[Lanes]:
        """Return the inputs that come from one guide, which has this term and this slope."""
        context = self.context
        gain = _GUIDE_GAINS[guide]
        plane = AT_GUIDE_VALUES + guide
        return [
            self.level(abs(context.guide_innovations[guide, self.position, 0]) * gain),
            self.level(self.mean_around(context.guide_innovations, guide) * gain),
            self.level(abs(self.record[plane, self.position, 0]) * gain),
            _level(self.record[SUMMARY, AT_GUIDE_SIZES + guide, 0] * (1 / 128)),
            _level(neighbours_mean(context, SUMMARY, AT_GUIDE_SIZES + guide) * (1 / 128)),
            _brightness(self.record[plane, 0, 0]),
            _level(abs(term)),
            slope * 2,
        ]


def _agreement(one: Lanes, other: Lanes) -> Lanes:
    """Return an input that is positive if two terms point the same way."""
    return (one * other > _LEAST_AGREEMENT).choose(0.5, -0.5)


def _term_inputs(terms: list[Lanes], slopes: list[Lanes]) -> list[Lanes]:
    """Return the inputs that say how large the mean's terms are, and how well they have done."""
    in_block = slice(DIRECT_TERMS, _AT_NEIGHBOUR_TERMS)
    from_neighbours = slice(_AT_NEIGHBOUR_TERMS, _AT_GUIDE_TERMS)
    return [
        _level(abs(terms[_EDGE_TERM])),
        _level(abs(terms[_DIFFERENCE_TERM])),
        _level(abs(total(terms[in_block]))),
        _level(abs(total(terms[from_neighbours]))),
        slopes[_EDGE_TERM] * 2,
        slopes[_DIFFERENCE_TERM] * 2,
        total(abs(slope) for slope in slopes[in_block]),
        *(slope * 2 for slope in slopes[from_neighbours]),
        _agreement(terms[_EDGE_TERM], total(terms[in_block])),
    ]


@vector_part
def set_inputs(
    context: Context,
    weights: Weights,
    experts: Experts,
    work: Work,
    turn: Int,
    position: Int,
    input_count: Int,
) -> None:
    """Set the regressors, the base, the outcome's terms, and the first `input_count` inputs."""
    # A new block starts with nothing seen.
    with when(position < 1):
        for running_row in steps(_RUNNING_ROWS):
            work.running[running_row, 0] = Lanes(0)

    reader = _Reader(context, work, turn, position)
    regressors = reader.regressors(weights, experts)
    slopes = [_slope(reader.record, weights, term) for term in range(REGRESSIONS)]
    terms = regressors[:DIRECT_TERMS]
    terms += [regressors[term] * slopes[term] for term in range(DIRECT_TERMS, REGRESSIONS)]
    for row, value in enumerate(regressors):
        work.regressors[row, 0] = value
    for row, value in zip(range(TERMS), terms + reader.plain_terms(), strict=True):
        work.outcome[row, 0] = value

    inputs = reader.block_inputs() + reader.neighbour_inputs(weights) + reader.picture_inputs()
    inputs += _term_inputs(terms, slopes)
    inputs += reader.expert_inputs(experts, terms, slopes[_EXPERT_TERM])
    for row, value in zip(range(LUMA_INPUTS), inputs, strict=True):
        work.inputs[row, 0] = value
    with when(input_count > LUMA_INPUTS):
        inputs = []
        for guide in range(GUIDES):
            term = _AT_GUIDE_TERMS + guide
            inputs += reader.guide_inputs(guide, terms[term], slopes[term])
        for row, value in zip(range(LUMA_INPUTS, INPUTS), inputs, strict=True):
            work.inputs[row, 0] = value


@vector_part
def note_values(context: Context, work: Work, turn: Int, position: Int) -> None:
    """Add the coefficients that were just coded to the records. A block that has ended adds 0."""
    record = record_of(context, turn)
    running = work.running
    step = context.steps.repeated(STEP, position)
    has_value = work.outcome[HAS_VALUE, 0] > 0
    value = work.outcome[VALUE, 0]
    spread = work.forecast[SPREAD, 0]
    innovation = has_value.choose(value - work.regressors[_EDGE_TERM, 0], 0)
    residual = has_value.choose(value - work.forecast[MEAN, 0], 0)
    miss = abs(residual)
    # A miss is about 0.75 spreads on average, so the surprise is about 0 on average.
    miss_over_foreseen = (miss + 0.25) / (spread * 0.75 + 0.25)
    surprise = has_value.choose(miss_over_foreseen.clamp(0, 4) - 1, 0)
    is_not_zero = abs(value) > 0

    record[VALUES, position, 0] = (value + work.forecast[BASE, 0]) * step
    record[INNOVATIONS, position, 0] = innovation * step
    record[RESIDUALS, position, 0] = residual * step
    record[MISSES, position, 0] = miss * step
    # `finish_blocks` later makes these two an average over blocks and a count.
    record[FAR_SURPRISES, position, 0] = surprise
    record[REMAINING, position, 0] = is_not_zero.choose(1, 0)
    record[SUMMARY, ALL_MISSES, 0] += miss

    # The regressions are weighted by the inverse of a variance. It grows with the innovation and
    # with the regressor, so that no one coefficient can decide a slope.
    variance = spread * spread + innovation * innovation * 0.25 + 0.125
    for term in range(REGRESSIONS):
        regressor = work.regressors[term, 0]
        weighted = has_value.choose(regressor / (variance + regressor * regressor * 0.25), 0)
        record[SUMMARY, AT_PRODUCTS + term, 0] += weighted * innovation
        record[SUMMARY, AT_SQUARES + term, 0] += weighted * regressor

    per_step = context.steps.repeated(PER_STEP, position)
    usual_miss = neighbours_mean(context, NEAR_MISSES, position) * per_step
    above_miss = context.above[MISSES, position, 0]
    left_miss = context.left[MISSES, position, 0]
    unlike_above = abs(_level(miss) - _level(above_miss * per_step))
    unlike_left = abs(_level(miss) - _level(left_miss * per_step))
    ratio = ((miss + 0.25) / (usual_miss + 0.25)).clamp(0, 8)
    # Each of these rows is a moving average, which goes toward its latest value at its rate.
    for row, latest, rate in (
        (_RECENT_MISS, miss * step, 1 / 8),
        (_RECENT_RATIO, ratio, 1 / 4),
        (_SLOW_RATIO, ratio, 1 / 16),
        (_RECENT_SURPRISE, surprise, 1 / 8),
        (_AT_RECENT_BESIDE, above_miss, 1 / 8),
        (_AT_RECENT_BESIDE + 1, left_miss, 1 / 8),
        (_LEANING, unlike_above - unlike_left, 1 / 16),
    ):
        running[row, 0] += (latest - running[row, 0]) * rate
    for line_row in _line_rows(context, position):
        running[line_row, 0] += ratio
    running[_ZERO_RUN, 0] = is_not_zero.choose(0, running[_ZERO_RUN, 0] + 1)
    running[_NONZERO_COUNT, 0] += is_not_zero.choose(1, 0)
