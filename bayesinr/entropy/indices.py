"""Writing trellis indices with the range coder, and reading them back."""

import numpy as np

from bayesinr.entropy.range_coder import (
    RangeCoder,
    bits_so_far,
    code_bit,
    exp_golomb,
    has_run_out,
    plain_bits,
)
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
from bayesinr.entropy.trellis import STRETCH, transitions
from bayesinr.kernels.compiling import kernel

_MOST_QUESTIONS = 128  # For one index: 3, the groups, an Exp-Golomb code and a group's bits.
_NO_TALLY = np.zeros(0, np.float32)


@kernel
def _code(
    registers: np.ndarray,
    data: np.ndarray,
    parameters: np.ndarray,
    following: np.ndarray,
    tables: Tables,
    offsets: np.ndarray,
    quantisers: np.ndarray,
    bits: np.ndarray,
) -> None:
    sites, colours = offsets.shape
    spent = bits_so_far(registers)
    for colour in range(colours):
        state, at = 0, colour * COLOUR_STRIDE
        for site in range(sites):
            if site % STRETCH == 0:
                state = 0
            quantiser = state & 1
            size = (int(abs(offsets[site, colour])) + quantiser) >> 1
            probability = tables.yes[logit_row(parameters[site, at + ZERO + quantiser])]
            if code_bit(registers, data, size == 0, probability):
                size = 0
            else:
                negative = code_bit(registers, data, offsets[site, colour] < 0, CERTAIN // 2)
                probability = tables.yes[logit_row(parameters[site, at + ONE + quantiser])]
                if code_bit(registers, data, size == 1, probability):
                    size = 1
                else:
                    scale = scale_row(parameters[site, at + LOG_SCALE])
                    group, shift = 0, tables.group_bits[scale]
                    wanted = (size - 2) >> shift
                    while group < GROUPS and code_bit(
                        registers, data, wanted > group, tables.further[scale, quantiser, group]
                    ):
                        group += 1
                    if group == GROUPS:
                        group += exp_golomb(registers, data, wanted - GROUPS)
                    size = 2 + (group << shift) + plain_bits(registers, data, size - 2, shift)
                offsets[site, colour] = quantiser - 2 * size if negative else 2 * size - quantiser
            if has_run_out(registers):
                offsets[site, colour] = 0
                return
            quantisers[site, colour] = quantiser
            state = following[state, size & 1]
            if len(bits):
                before, spent = spent, bits_so_far(registers)
                bits[site] += spent - before


def code_indices(
    coder: RangeCoder,
    states: int,
    parameters: np.ndarray,
    offsets: np.ndarray,
    quantisers: np.ndarray,
    bits: np.ndarray = _NO_TALLY,
) -> None:
    """Write `offsets`, (sites, colours), or read into its zeros. `bits` gains each cost."""
    coder.reserve(_MOST_QUESTIONS * offsets.size)
    following = transitions(states)
    _code(coder.registers, coder.data, parameters, following, TABLES, offsets, quantisers, bits)
    coder.check()
