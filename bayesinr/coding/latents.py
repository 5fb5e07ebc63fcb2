"""Writing the pyramid's trellis indices with the range coder, and reading them back."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.coding.kernel import inlined, kernel
from bayesinr.coding.range_coder import RangeCoder, answer, exp_golomb, plain_bits
from bayesinr.coding.search import AVERAGE_STEP, Search, coded_sites, decoded, on_host
from bayesinr.coding.symbols import CERTAIN, GROUPS, TABLES, Tables, logit_row, scale_row
from bayesinr.coding.trellis import STRETCH, transitions
from bayesinr.model.arithmetic import IntegerArithmetic
from bayesinr.model.walk import Canvas, Decoded, Slot
from bayesinr.model.wavelet import Bands, level_sizes, low_gain

_MOST_QUESTIONS = 128  # For one index: 3, the groups, an Exp-Golomb code and a group's bits.


@inlined
def _far_size(
    registers: np.ndarray, data: np.ndarray, beyond: int, scale: int, quantiser: int, tables: Tables
) -> int:
    bits, group = tables.group_bits[scale], 0
    while group < GROUPS and answer(
        registers, data, beyond >> bits > group, tables.further[scale, quantiser, group]
    ):
        group += 1
    if group == GROUPS:
        group += exp_golomb(registers, data, (beyond >> bits) - GROUPS)
    return (group << bits) + plain_bits(registers, data, beyond, bits)


@kernel
def _code(
    registers: np.ndarray,
    data: np.ndarray,
    parameters: np.ndarray,
    sites: np.ndarray,
    following: np.ndarray,
    tables: Tables,
    offsets: np.ndarray,
    quantisers: np.ndarray,
) -> None:
    """Write `offsets`, or read into them."""
    for colour in range(len(offsets)):
        state = 0
        for count in range(len(sites)):
            if count % STRETCH == 0:
                state = 0
            site, quantiser = sites[count], state & 1
            size = (int(abs(offsets[colour, site])) + quantiser) >> 1
            chance = tables.yes[logit_row(parameters[colour, 1 + quantiser, site])]
            if answer(registers, data, size == 0, chance):
                size = 0
            else:
                negative = answer(registers, data, offsets[colour, site] < 0, CERTAIN // 2)
                chance = tables.yes[logit_row(parameters[colour, 3 + quantiser, site])]
                if answer(registers, data, size == 1, chance):
                    size = 1
                else:
                    scale = scale_row(parameters[colour, 0, site])
                    size = 2 + _far_size(registers, data, size - 2, scale, quantiser, tables)
                offsets[colour, site] = quantiser - 2 * size if negative else 2 * size - quantiser
            quantisers[colour, site] = quantiser
            state = following[state, size & 1]


def _code_slot(
    coder: RangeCoder, states: int, parameters: np.ndarray, sites: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Gives each site's quantiser."""
    coder.reserve(_MOST_QUESTIONS * len(sites) * len(offsets))
    quantisers = np.zeros_like(offsets)
    following = transitions(states)
    _code(coder.registers, coder.data, parameters, sites, following, TABLES, offsets, quantisers)
    coder.check()
    return quantisers


def _code_average(coder: RangeCoder, canvas: Canvas, counts: list[int]) -> list[int]:
    """The three counts of `AVERAGE_STEP`, folded so that 0, -1, 1, -2 are 0, 1, 2, 3."""
    gain = low_gain(level_sizes(canvas.height, canvas.width))
    order = int(16 * gain / float(canvas.step)).bit_length()
    coded = counts if canvas.colour else counts[:1]
    folded = [coder.number(abs(2 * count) - (count < 0), order) for count in coded]
    coder.check()
    return [-(x + 1) // 2 if x % 2 else x // 2 for x in folded] + [0] * (3 - len(coded))


class Writer(Search):
    def __init__(
        self, pyramid: list[Bands], canvas: Canvas, *, states: int, error_weight: float
    ) -> None:
        """`pyramid` is in levels."""
        math, unit = IntegerArithmetic(), 1 / float(canvas.step)
        super().__init__(pyramid, math, states=states, error_weight=error_weight, unit=unit)
        self.canvas, self.coder = canvas, RangeCoder()

    def average(self) -> Tensor:
        low = super().average()
        _code_average(self.coder, self.canvas, (low / AVERAGE_STEP).long().flatten().tolist())
        return low

    def chose(self, parameters: np.ndarray, sites: np.ndarray, offsets: np.ndarray) -> None:
        _code_slot(self.coder, self.states, parameters, sites, offsets)


class Reader:
    def __init__(self, data: bytes, canvas: Canvas, *, states: int) -> None:
        self.canvas, self.states, self.coder = canvas, states, RangeCoder(data)

    def average(self) -> Tensor:
        counts = _code_average(self.coder, self.canvas, [0, 0, 0])
        low = torch.tensor(counts, dtype=torch.float32, device=self.canvas.step.device)
        return IntegerArithmetic().coefficient(low * AVERAGE_STEP).view(3, 1, 1, 1)

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        offsets, sites = np.zeros(mean.shape, np.float32), coded_sites(slot)
        quantisers = _code_slot(self.coder, self.states, on_host(parameters), sites, offsets)
        return decoded(IntegerArithmetic(), slot, mean, offsets, quantisers)

    def corrected(self, level: int, bands: Bands) -> Bands:
        return bands
