"""Answers the walk with the trellis's choice of coefficients for a known picture."""

import numpy as np
import torch
from torch import Tensor

from bayesinr.coding import trellis
from bayesinr.model.arithmetic import ONE, FloatArithmetic
from bayesinr.model.walk import Decoded, Slot
from bayesinr.model.wavelet import Bands

AVERAGE_STEP = 2  # The coarsest low band is plainly rounded, to this many steps.


def on_host(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().cpu().numpy()


def coded_sites(slot: Slot) -> np.ndarray:
    return np.flatnonzero(on_host(slot.valid))


def decoded(
    math: FloatArithmetic, slot: Slot, mean: Tensor, offsets: np.ndarray, quantisers: np.ndarray
) -> Decoded:
    offset, quantiser = (torch.from_numpy(x).to(mean.device) for x in (offsets, quantisers))
    return Decoded(math.coefficient((mean.detach() + offset) * slot.valid), offset, quantiser)


class Search:
    def __init__(
        self,
        pyramid: list[Bands],
        math: FloatArithmetic,
        *,
        states: int,
        error_weight: float,
        unit: float = 1.0,
    ) -> None:
        """The pyramid's values count in steps once they are multiplied by `unit`."""
        self.pyramid, self.math, self.unit = pyramid, math, unit
        self.states, self.error_weight = states, error_weight
        self.nats = 0.0  # The model's own estimate of all that was coded.
        self._split: dict[tuple[int, int], list[Tensor]] = {}

    def wanted(self, slot: Slot) -> Tensor:
        """The coefficients that the slot should have."""
        key = (slot.level, slot.band)
        if key not in self._split:
            self._split = {key: slot.lattice.split(self.pyramid[slot.level][slot.band] * self.unit)}
        return self._split[key][slot.phase][slot.colours, slot.span.start : slot.span.stop]

    def average(self) -> Tensor:
        return (self.pyramid[-1].low.detach() * (self.unit / AVERAGE_STEP)).round() * AVERAGE_STEP

    def code(self, slot: Slot, mean: Tensor, parameters: Tensor) -> Decoded:
        residual, sites = on_host(self.wanted(slot) - mean), coded_sites(slot)
        activations = on_host(parameters * (ONE / self.math.one))
        offsets, quantisers, nats = trellis.search(
            residual, activations, sites, self.states, self.error_weight
        )
        self.nats += nats
        self.chose(activations, sites, offsets)
        return decoded(self.math, slot, mean, offsets, quantisers)

    def chose(self, parameters: np.ndarray, sites: np.ndarray, offsets: np.ndarray) -> None:
        """Called with each choice, for a subclass that writes it."""

    def corrected(self, level: int, bands: Bands) -> Bands:
        return bands
