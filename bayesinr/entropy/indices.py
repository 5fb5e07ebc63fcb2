"""Writing the indices of trellis-coded quantisation with the range coder, and reading them back.

Each position of a wavelet band has an index for each colour. `state_machine` says which
offset an index stands for, and `symbols` gives the chain of decisions that codes its *size*, or
magnitude.
"""

from typing import NamedTuple

import numpy as np

from bayesinr.entropy.range_coder import (
    RangeCoder,
    bits_so_far,
    code_bit,
    exp_golomb,
    has_run_out,
    plain_bits,
)
from bayesinr.entropy.state_machine import STRETCH, transitions
from bayesinr.entropy.symbols import (
    CERTAIN,
    COLOUR_STRIDE,
    GROUPS,
    LOG_SCALE,
    ONE,
    TABLES,
    ZERO,
    Tables,
    logit_row,
    scale_row,
)
from bayesinr.kernels.jit import kernel, part

# One index takes at most three decisions, then the groups, an Exp-Golomb code and a group's bits.
_MOST_DECISIONS = 128
_NOT_COUNTED = np.zeros(0, np.float32)


class _Positions(NamedTuple):
    """The arrays that have a row for each position. `code_indices` explains them."""

    parameters: np.ndarray
    offsets: np.ndarray
    quantisers: np.ndarray
    bits: np.ndarray


def code_indices(
    coder: RangeCoder,
    states: int,
    parameters: np.ndarray,
    offsets: np.ndarray,
    quantisers: np.ndarray,
    bits: np.ndarray = _NOT_COUNTED,
) -> None:
    """Write some positions' indices, or read them. A stream that was cut leaves the rest at zero.

    Args:
        coder: The writer or the reader.
        states: The number of states in the trellis.
        parameters: The context model's int16 outputs, with a row for each position.
        offsets: The offsets to write, as (positions, colours), or zeros to read them into.
        quantisers: An array of that shape, which takes each index's quantiser.
        bits: If it is passed, each position's cost in bits is added to it.
    """
    coder.reserve(_MOST_DECISIONS * offsets.size)
    positions = _Positions(parameters, offsets, quantisers, bits)
    _code_positions(coder.registers, coder.data, transitions(states), TABLES, positions)
    coder.check()


@kernel
def _code_positions(
    registers: np.ndarray,
    data: np.ndarray,
    next_state: np.ndarray,
    tables: Tables,
    positions: _Positions,
) -> None:
    """Code every position's index for the first colour, and then for each other one."""
    parameters, offsets, quantisers, bits = positions
    position_count, colours = offsets.shape
    bits_before = bits_so_far(registers)
    for colour in range(colours):
        first = colour * COLOUR_STRIDE
        state = 0
        for position in range(position_count):
            if position % STRETCH == 0:
                state = 0
            quantiser = state & 1
            size = (int(abs(offsets[position, colour])) + quantiser) >> 1
            probability = tables.yes[logit_row(parameters[position, first + ZERO + quantiser])]
            if code_bit(registers, data, size == 0, probability):
                size = 0
            else:
                is_negative = code_bit(registers, data, offsets[position, colour] < 0, CERTAIN // 2)
                probability = tables.yes[logit_row(parameters[position, first + ONE + quantiser])]
                if code_bit(registers, data, size == 1, probability):
                    size = 1
                else:
                    scale = scale_row(parameters[position, first + LOG_SCALE])
                    size = _code_large_size(registers, data, tables, scale, quantiser, size)
                distance = 2 * size - quantiser
                offsets[position, colour] = -distance if is_negative else distance
            if has_run_out(registers):
                offsets[position, colour] = 0
                return
            quantisers[position, colour] = quantiser
            state = next_state[state, size & 1]
            if len(bits):
                bits_after = bits_so_far(registers)
                bits[position] += bits_after - bits_before
                bits_before = bits_after


@part
def _code_large_size(
    registers: np.ndarray, data: np.ndarray, tables: Tables, scale: int, quantiser: int, size: int
) -> int:
    """Code a size of 2 or more as its group and its place in that, and return it."""
    group_bits = tables.group_bits[scale]
    group_to_write = (size - 2) >> group_bits
    group = 0
    while group < GROUPS:
        probability = tables.further[scale, quantiser, group]
        if not code_bit(registers, data, group_to_write > group, probability):
            break
        group += 1
    if group == GROUPS:
        group += exp_golomb(registers, data, group_to_write - GROUPS)
    return 2 + (group << group_bits) + plain_bits(registers, data, size - 2, group_bits)
