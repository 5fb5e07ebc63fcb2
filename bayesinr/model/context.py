"""The context model's weights. One network serves every level; `walk` runs it.

Activations are (channels, sites), so that each channel is contiguous.
"""

import torch
from torch import Tensor, nn

from bayesinr.model.arithmetic import ONE, FloatArithmetic, IntegerArithmetic, quantise_rows
from bayesinr.model.lattice import CROSS

# The planes that a mean is predicted from: the low band's second differences, then the bands.
BEND_X, BEND_Y, ACROSS, DOWN, DIAGONAL = range(5)
_SQUARE = ((0, 0), (0, 1), (1, 0), (1, 1))
_BAND_TAPS = (
    [(BEND_X, y, x) for y in (-1, 0, 1) for x in (0, 1)] + [(BEND_Y, 0, 0), (BEND_Y, 0, 1)],
    [(plane, y, 0) for plane in (BEND_X, BEND_Y) for y in (0, 1)]
    + [(ACROSS, y, -x) for y, x in _SQUARE],
    [(ACROSS, y, 0) for y in (-1, 0, 1)]
    + [(DOWN, 0, x) for x in (-1, 0, 1)]
    + [(BEND_X, 0, 0), (BEND_X, 1, 1)],
)
# For each of the six passes, the (plane, down, right) of the coefficients that it weighs.
TAPS = [
    taps + [(ACROSS + band, y, x) for y, x in CROSS if phase]
    for band, taps in enumerate(_BAND_TAPS)
    for phase in (0, 1)
]
SYMBOL_PARAMETERS = 5  # The log scale, then the logits of "zero" and "one" for each quantiser.
LEVEL_KINDS = 6  # Coarser levels than this are told that they are the last.
ENTRY_FEATURES = 57
CHROMA_HIDDEN = 32


class Dense(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) * gain / inputs**0.5)
        self.bias = nn.Parameter(torch.zeros(outputs, 1))

    def forward(self, x: Tensor) -> Tensor:
        return torch.addmm(self.bias, self.weight, x)


class Block(nn.Module):
    """Updates one phase's state from its neighbours: a depthwise cross, then a pointwise MLP."""

    def __init__(self, *, channels: int, hidden: int, extra: int = 0) -> None:
        super().__init__()
        cross = 0.3 * torch.randn(channels, 1 + len(CROSS))
        cross[:, 0] += 0.5
        self.cross = nn.Parameter(cross)
        self.expand = Dense(channels + extra, hidden)
        self.project = Dense(hidden, channels, gain=0.3)


class Pass(nn.Module):
    """Predicts one phase of one band, luma first, and takes in what was decoded there."""

    def __init__(self, *, channels: int, hidden: int, taps: int) -> None:
        super().__init__()
        self.block = Block(channels=channels, hidden=hidden, extra=taps)
        self.luma = Dense(channels, SYMBOL_PARAMETERS + 1 + taps, gain=0.02)
        self.chroma_hidden = Dense(channels + 5, CHROMA_HIDDEN)
        self.chroma = Dense(CHROMA_HIDDEN, 2 * (SYMBOL_PARAMETERS + 3), gain=0.02)
        self.absorb = Dense(17, channels, gain=0.5)


class ContextModel(nn.Module):
    def __init__(self, *, channels: int, hidden: int) -> None:
        super().__init__()
        self.arithmetic = FloatArithmetic()
        self.channels = channels
        self.levels = nn.Parameter(0.1 * torch.randn(LEVEL_KINDS, channels, 1))
        self.inherit = Dense(channels, channels, gain=0.4)
        self.enter = Dense(ENTRY_FEATURES, channels, gain=0.4)
        self.opening = Block(channels=channels, hidden=hidden)
        self.passes = nn.ModuleList(
            Pass(channels=channels, hidden=hidden, taps=len(taps)) for taps in TAPS
        )
        self.closing = nn.ModuleList(Block(channels=channels, hidden=hidden) for _ in (0, 1))
        self.correct = nn.ModuleList(Dense(channels, 12, gain=0.02) for _ in (0, 1))

    @torch.no_grad()
    def make_exact(self) -> "ContextModel":
        """Become the model that writes and reads files. Its rounding makes every sum exact."""
        self.arithmetic = IntegerArithmetic()
        self.levels.mul_(ONE).round_()
        for module in self.modules():
            if isinstance(module, Dense):
                module.weight.data, module.bias.data = quantise_rows(module.weight, module.bias)
            elif isinstance(module, Block):
                module.cross.data, _ = quantise_rows(module.cross, 0 * module.cross[:, :1])
        return self
