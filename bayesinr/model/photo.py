"""The whole network of a `photo` prior, and its one quality knob."""

import torch
from torch import Tensor, nn

from bayesinr.model.context import ContextModel
from bayesinr.model.flat import SirenShape
from bayesinr.model.siren import run_siren
from bayesinr.model.synthesis import FEATURES, LOCAL_FEATURES, SirenInput, Synthesis
from bayesinr.model.walk import Canvas

# The cost is nats + (error / noise)**2 / 2, and a quantiser step is this many noise scales.
STEP_PER_NOISE = 2.1
ERROR_WEIGHT = STEP_PER_NOISE**2 / 2  # Nats for a squared error of one step.
# A file holds the step as an index: a 128th of an octave each, from 1/16 of a level.
INDICES_PER_OCTAVE = 128
SIREN_LAYERS = 3
W0 = 30.0


def step_of(index: int) -> float:
    """In 8-bit levels. Rounded to 13 bits, so that every maths library agrees."""
    octave, part = divmod(index, INDICES_PER_OCTAVE)
    return float(round(4096 * 2 ** (part / INDICES_PER_OCTAVE)) * 2.0 ** (octave - 16))


def canvas_for(
    height: int, width: int, colour: bool, step_indices: list[int], device: torch.device
) -> Canvas:
    steps = [step_of(index) for index in step_indices]
    coarseness = [min(max(index - 1024, -576), 704) / 256 for index in step_indices]
    return Canvas(height, width, colour, *torch.tensor([steps, coarseness], device=device))


def siren_shape(hidden: int) -> SirenShape:
    return SirenShape(FEATURES, hidden, SIREN_LAYERS, LOCAL_FEATURES, W0, 6.0)


class PhotoModel(nn.Module):
    def __init__(
        self, *, channels: int, hidden: int, synthesis_blocks: int, siren_hidden: int
    ) -> None:
        super().__init__()
        self.context = ContextModel(channels=channels, hidden=hidden)
        self.synthesis = Synthesis(channels=channels, hidden=hidden, blocks=synthesis_blocks)
        self.siren_shape = siren_shape(siren_hidden)
        # Held at unit scale, so that one learning rate suits these and all the other weights.
        self.siren = nn.ParameterList(
            torch.randn(shape) / shape[0] ** 0.5 * (0.7 if index < SIREN_LAYERS - 1 else 0.02)
            for index, shape in enumerate(self.siren_shape.shapes)
        )

    def siren_weights(self) -> list[Tensor]:
        """The SIREN's point weights, which are the mean of its prior."""
        scales = [1 / W0] * (SIREN_LAYERS - 1) + [0.25, 0.05]
        return [layer * scale for layer, scale in zip(self.siren, scales, strict=True)]


def finish(given: SirenInput, weights: list[Tensor]) -> Tensor:
    """The picture, (batch, 3, height, width), in steps."""
    added = run_siren(given.features.flatten(2).mT, weights, W0, LOCAL_FEATURES)
    return given.base + added.mT.reshape(given.base.shape)
