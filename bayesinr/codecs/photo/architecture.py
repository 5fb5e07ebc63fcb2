"""The sizes of the photo codec's networks, and the name and shape of each of their tensors.

A prior holds these networks:

- The context model predicts the wavelet coefficients, a level of the pyramid at a time. It keeps a
  state at each position. A *block* updates that state: it mixes each channel with its four
  neighbours (`cross`), and adds the result of two dense layers (`expand` and `project`).
- The synthesis network and a SIREN repair the decoded picture.
- The error head predicts the error that remains.
- The lookahead, which only the encoder runs, shifts coefficients before they are quantised.
"""

from itertools import product
from typing import NamedTuple

from pydantic import Field

from bayesinr.codecs.photo.layout import (
    ABSORBED_FEATURES,
    CHANGED_TAPS,
    COEFFICIENT_FEATURES,
    CROSS,
    ENTRY_FEATURES,
    ERROR_EXTRAS,
    FEATURES,
    LEARNED_FEATURES,
    LEVEL_KINDS,
    LOCAL_FEATURES,
    LOOKAHEAD_FEATURES,
    MAPPED_ENTRY_FEATURES,
    PASSES,
    REFERENCE_FEATURES,
    SIREN_SCALES,
    TEXTURED_LEVELS,
    WEIGHTS,
)
from bayesinr.entropy.symbols import COLOUR_STRIDE
from bayesinr.inr.network.shape import SirenShape
from bayesinr.priors.config import Settings

ERROR_LAYERS = ("errors.expand", "errors.project")  # The error head's, under `synthesis.`.
_CHROMA_HIDDEN = 32  # Hidden units of the network that predicts chroma. It is part of the format.


class PhotoNetwork(Settings):
    """The `[network]` table of a config. A size of 0 leaves an optional part out."""

    channels: int = Field(default=48, ge=4, le=256)
    hidden: int = Field(default=96, ge=4, le=512)
    synthesis_blocks: int = Field(default=3, ge=0, le=16)
    siren_hidden: int = Field(default=24, ge=1, le=128)
    coarse_channels: int = Field(default=0, ge=0, le=256)
    coarse_hidden: int = Field(default=192, ge=4, le=512)
    coarse_openings: int = Field(default=1, ge=1, le=8)
    step_map: bool = False
    error_hidden: int = Field(default=0, ge=0, le=256)
    weight_trellis: bool = False
    references: bool = False
    skip_blocks: bool = False
    integer_synthesis: bool = False
    lookahead_hidden: int = Field(default=0, ge=0, le=256)


class TensorSpec(NamedTuple):
    """The shape of a tensor, and how a fit from nothing starts it."""

    shape: tuple[int, ...]
    std: float  # The standard deviation of its first, random values.


class Tier(NamedTuple):
    """One context model, which serves the finest level, the coarser levels, or all of them."""

    name: str  # Its tensors' names start with this.
    channels: int  # Of the state.
    hidden: int  # Units in a block.
    openings: list[str]  # The blocks that run before a level's passes, in phase 1 and 0 by turns.
    corrects: bool  # Whether it has the networks that correct a level once it is decoded.


def tiers(network: PhotoNetwork) -> list[Tier]:
    """Return the context models, that of the finest level first. The last serves all the rest."""
    if not network.coarse_channels:
        return [Tier("context", network.channels, network.hidden, ["opening"], corrects=True)]
    openings = ["opening", *(f"opening.{n}" for n in range(1, network.coarse_openings))]
    return [
        Tier("context", network.channels, network.hidden, ["opening"], corrects=False),
        Tier("coarse", network.coarse_channels, network.coarse_hidden, openings, corrects=True),
    ]


def siren_shape(network: PhotoNetwork) -> SirenShape:
    """Return the sizes of the SIREN, whose skip connection reads only a pixel's local features."""
    return SirenShape(FEATURES, network.siren_hidden, len(SIREN_SCALES) - 1, LOCAL_FEATURES)


def lookahead_name(tier: str, pass_number: int, first_colour: int) -> str:
    """Return the name of a pass's lookahead network: luma's for colour 0, or else chroma's."""
    colours = "chroma" if first_colour else "luma"
    return f"lookahead.{tier}.{pass_number}.{colours}"


def learned_tensors(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return the tensors that train together: those of the context, synthesis and SIREN."""
    tensors: dict[str, TensorSpec] = {}
    for tier in tiers(network):
        tensors |= _context_tensors(network, tier)
    return tensors | _synthesis_tensors(network) | _siren_tensors(network)


def every_tensor(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return the learned tensors, and those fitted after them: the error head and the lookahead."""
    tensors = learned_tensors(network)
    if network.error_hidden:
        tensors |= _error_head_tensors(network)
    if network.lookahead_hidden:
        tensors |= _lookahead_tensors(network)
    return tensors


def _dense(name: str, inputs: int, outputs: int, gain: float) -> dict[str, TensorSpec]:
    """Return a dense layer's weight and bias. At first it scales its inputs by about `gain`."""
    bias_shape = (outputs,) if name.startswith("synthesis.") else (outputs, 1)
    return {
        f"{name}.weight": TensorSpec((outputs, inputs), gain / inputs**0.5),
        f"{name}.bias": TensorSpec(bias_shape, 0),
    }


def _block(tier: Tier, name: str, extra_inputs: int = 0) -> dict[str, TensorSpec]:
    """Return the tensors of a block that reads `extra_inputs` features besides the state."""
    prefix = f"{tier.name}.{name}"
    tensors = {f"{prefix}.cross": TensorSpec((tier.channels, 1 + len(CROSS)), 0.3)}
    tensors |= _dense(f"{prefix}.expand", tier.channels + extra_inputs, tier.hidden, 1)
    tensors |= _dense(f"{prefix}.project", tier.hidden, tier.channels, 0.3)
    return tensors


def _context_tensors(network: PhotoNetwork, tier: Tier) -> dict[str, TensorSpec]:
    """Return the tensors of one context model."""
    channels = tier.channels
    parent_channels = tiers(network)[-1].channels
    entry_features = MAPPED_ENTRY_FEATURES if network.step_map else ENTRY_FEATURES
    tensors = {f"{tier.name}.levels": TensorSpec((LEVEL_KINDS, channels, 1), 0.1)}
    tensors |= _dense(f"{tier.name}.inherit", parent_channels, channels, 0.4)
    tensors |= _dense(f"{tier.name}.enter", entry_features, channels, 0.4)
    for name in tier.openings:
        tensors |= _block(tier, name)
    for pass_number in range(len(PASSES)):
        tensors |= _pass_tensors(network, tier, pass_number)
    if network.references:
        tensors |= _dense(f"{tier.name}.refer", REFERENCE_FEATURES, channels, 0)
    if network.skip_blocks:
        tensors |= _dense(f"{tier.name}.skip.flag", channels, 3, 0)
        tensors |= _dense(f"{tier.name}.skip.expand", channels, channels, 1)
        tensors |= _dense(f"{tier.name}.skip.project", channels, channels, 0.3)
    if tier.corrects:
        for phase in (0, 1):
            tensors |= _block(tier, f"closing.{phase}")
            # It gives a correction for four bands in three colours.
            tensors |= _dense(f"{tier.name}.correct.{phase}", channels, 4 * 3, 0.02)
    return tensors


def _pass_tensors(network: PhotoNetwork, tier: Tier, pass_number: int) -> dict[str, TensorSpec]:
    """Return the tensors of one of a context model's six passes over a level."""
    channels = tier.channels
    tap_count = len(PASSES[pass_number].taps)
    prefix = f"{tier.name}.passes.{pass_number}"
    tensors = _block(tier, f"passes.{pass_number}.block", tap_count)
    tensors |= _dense(f"{prefix}.luma", channels, WEIGHTS + tap_count, 0.02)
    tensors |= _dense(f"{prefix}.chroma_hidden", channels + COEFFICIENT_FEATURES, _CHROMA_HIDDEN, 1)
    tensors |= _dense(f"{prefix}.chroma", _CHROMA_HIDDEN, 2 * COLOUR_STRIDE, 0.02)
    tensors |= _dense(f"{prefix}.absorb", ABSORBED_FEATURES, channels, 0.5)
    if network.references:
        tensors |= _dense(f"{prefix}.refer", CHANGED_TAPS + tap_count, channels, 0)
        tensors |= _dense(f"{prefix}.trust", channels, 2, 0)
    return tensors


def _synthesis_tensors(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return the tensors of the synthesis network, which has a position for each 2x2 pixels."""
    channels = network.channels
    tensors = _dense("synthesis.from_state", channels, channels, 0.6)
    tensors["synthesis.from_picture.weight"] = TensorSpec((channels, 3, 4, 4), 0.08)
    for number in range(network.synthesis_blocks):
        prefix = f"synthesis.blocks.{number}"
        tensors[f"{prefix}.mix.weight"] = TensorSpec((channels, 1, 3, 3), 0.2)
        tensors |= _dense(f"{prefix}.expand", channels, network.hidden, 0.6)
        tensors |= _dense(f"{prefix}.project", network.hidden, channels, 0.6)
    # Each of the four pixels gets a change to its three colours, and the SIREN's features.
    return tensors | _dense("synthesis.head", channels, 4 * (3 + LEARNED_FEATURES), 0.6)


def _siren_tensors(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return the SIREN's layers. The two that give its output start small, and the sines do not."""
    tensors = {}
    for number, shape in enumerate(siren_shape(network).shapes):
        gain = 0.7 if number < 2 else 0.02
        tensors[f"siren.{number}"] = TensorSpec(shape, gain / shape[0] ** 0.5)
    return tensors


def _error_head_tensors(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return the error head, which has an output for each textured band and one for a pixel."""
    expand, project = (f"synthesis.{name}" for name in ERROR_LAYERS)
    tensors = _dense(expand, network.channels + ERROR_EXTRAS, network.error_hidden, 0.3)
    return tensors | _dense(project, network.error_hidden, 3 * TEXTURED_LEVELS + 1, 0.01)


def _lookahead_tensors(network: PhotoNetwork) -> dict[str, TensorSpec]:
    """Return luma's and chroma's lookahead for each pass of each tier. They start at zero."""
    tensors: dict[str, TensorSpec] = {}
    for tier, pass_number, first_colour in product(tiers(network), range(len(PASSES)), (0, 1)):
        prefix = lookahead_name(tier.name, pass_number, first_colour)
        colour_count = 2 if first_colour else 1
        tensors |= _dense(f"{prefix}.expand", LOOKAHEAD_FEATURES, network.lookahead_hidden, 0.5)
        tensors |= _dense(f"{prefix}.project", network.lookahead_hidden, colour_count, 0)
    return tensors
