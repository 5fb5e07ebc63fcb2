"""A mixture of linear predictors, the *experts*, as vector code with a block in each lane.

Each expert suits one kind of block, such as those with an edge at some angle. It predicts each
*entry* of a list from the entries before. The list starts with the block's *border*, which is some
linear summaries of the pixels next to it, and goes on with the block's own dequantised values. An
expert's *energy* is the sum of its squared misses so far, and those with the least get the most
weight. This is nearly the conditional mean under a mixture of Gaussians of an unknown scale.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.codecs.jpeg.arithmetic import by_halves
from bayesinr.codecs.jpeg.context import VALUES, Context, record_of
from bayesinr.codecs.jpeg.layout import (
    BORDER,
    EXPERT_ENTRIES,
    EXPERT_LIMIT,
    EXPERT_POSITIONS,
    EXPERT_SQUARINGS,
    EXPERTS,
)
from bayesinr.codecs.jpeg.weights import Weights
from bayesinr.kernels.jit import vector_part
from bayesinr.kernels.lanes import LANES, AnyArray, Int, Lanes, aligned_zeros, steps, when
from bayesinr.kernels.matmul import multiply

# The rows of `Experts.mixture`, which are dequantised. The first three are 0 at a position that the
# experts do not predict. The disagreement is the deviation of their predictions from their mean.
# The border's DC is what a flat block as bright as the adjoining pixels would have.
PREDICTION, DEVIATION, DISAGREEMENT, _BORDER_DC = range(4)

_LEAST_ENERGY_RATIO = 1 / 64  # It keeps an expert's weight from becoming denormal.


class Experts(NamedTuple):
    """The experts' state in sixteen blocks. The last axis of each array is the lane."""

    entries: AnyArray
    predictions: AnyArray  # Each expert's prediction of the next entry.
    energies: AnyArray
    mixture: AnyArray


def new_experts() -> Experts:
    """Return a state of zeros."""
    rows = (EXPERT_ENTRIES, EXPERTS, EXPERTS, _BORDER_DC + 1)
    return Experts(*(aligned_zeros((count, LANES), np.float32) for count in rows))


def _predict(experts: Experts, weights: Weights, entry: Int) -> None:
    """Emit the code that sets each expert's prediction of an entry."""
    taps = weights.expert_taps.part(entry)
    multiply(taps, experts.entries, experts.predictions, Int(EXPERTS), entry, LANES, may_fuse=False)


def _note_entry(experts: Experts, weights: Weights, entry: Int, value: Lanes) -> None:
    """Emit the code that sets an entry, and adds each expert's miss of it to its energy."""
    value = value.clamp(-EXPERT_LIMIT, EXPERT_LIMIT)
    experts.entries[entry, 0] = value
    for expert in range(EXPERTS):
        gain = weights.expert_gains.repeated(entry, expert)
        miss = (value - experts.predictions[expert, 0]) * gain
        experts.energies[expert, 0] += miss * miss


@vector_part
def start_experts(experts: Experts, weights: Weights, context: Context) -> None:
    """Find the blocks' borders, and the experts' energies on them.

    The matrix `weights.border` has one row more than the border, which gives the border's DC.
    """
    blocks = context.border_blocks
    rows = weights.border.shape[0]
    multiply(weights.border, blocks, experts.entries, rows, blocks.shape[0], LANES, may_fuse=False)
    experts.mixture[_BORDER_DC, 0] = experts.entries[BORDER, 0]
    for expert in range(EXPERTS):
        experts.energies[expert, 0] = Lanes(1)
    for entry in steps(BORDER):
        _predict(experts, weights, entry)
        _note_entry(experts, weights, entry, experts.entries[entry, 0])


def _dc_offset(experts: Experts, position: Int) -> Lanes:
    """Return what is taken from a position's value to make its entry."""
    is_ac = Lanes.of(position) > 0
    return is_ac.choose(0, experts.mixture[_BORDER_DC, 0])


def _smaller(one: Lanes, other: Lanes) -> Lanes:
    """Return the smaller value in each lane."""
    return (one < other).choose(one, other)


@vector_part
def mix_experts(experts: Experts, weights: Weights, position: Int) -> None:
    """Set the mixture's prediction of a position, its deviation, and the experts' disagreement."""
    for row in (PREDICTION, DEVIATION, DISAGREEMENT):
        experts.mixture[row, 0] = Lanes(0)
    with when(position < EXPERT_POSITIONS):
        _predict(experts, weights, position + BORDER)
        energies = [experts.energies[expert, 0] for expert in range(EXPERTS)]
        least_energy = by_halves(energies, _smaller)
        odds = []
        variances = []
        for expert, energy in enumerate(energies):
            ratio = (least_energy / energy).clamp(_LEAST_ENERGY_RATIO, 1)
            for _ in range(EXPERT_SQUARINGS):
                ratio = ratio * ratio
            odds.append(ratio * weights.expert_odds.repeated(position, expert))
            variances.append(energy * weights.expert_variances.repeated(position, expert))
        per_odds = Lanes(1) / by_halves(odds)

        def average(values: list[Lanes]) -> Lanes:
            """Return the mean of a value of each expert, weighted by their odds."""
            return by_halves([odds[n] * value for n, value in enumerate(values)]) * per_odds

        predictions = [experts.predictions[expert, 0] for expert in range(EXPERTS)]
        mean = average(predictions)
        squares = [(prediction - mean) * (prediction - mean) for prediction in predictions]
        experts.mixture[PREDICTION, 0] = mean + _dc_offset(experts, position)
        experts.mixture[DEVIATION, 0] = average(variances).root()
        experts.mixture[DISAGREEMENT, 0] = average(squares).root()


@vector_part
def note_experts(
    experts: Experts, weights: Weights, context: Context, turn: Int, position: Int
) -> None:
    """Tell the experts the values that were just added to this turn's records."""
    with when(position < EXPERT_POSITIONS):
        value = record_of(context, turn)[VALUES, position, 0] - _dc_offset(experts, position)
        _note_entry(experts, weights, position + BORDER, value)
