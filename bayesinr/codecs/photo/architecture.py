"""The sizes of the networks, and the name and shape of every tensor."""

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
from bayesinr.inr.shape import SirenShape
from bayesinr.priors.config import Settings


class PhotoNetwork(Settings):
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


_CHROMA_HIDDEN = 32


def lookahead_name(tier: str, number: int, first_colour: int) -> str:
    return f"lookahead.{tier}.{number}.{'chroma' if first_colour else 'luma'}"


ERROR_LAYERS = ("errors.expand", "errors.project")


class Weights(NamedTuple):
    shape: tuple[int, ...]
    std: float  # At the start of a fit from nothing.


class Tier(NamedTuple):
    """The context model of the finest level, of the coarser ones, or of all."""

    name: str
    channels: int
    hidden: int
    openings: list[str]  # Blocks, in phase 1 and 0 by turns.
    corrects: bool


def tiers(network: PhotoNetwork) -> list[Tier]:
    """From the finest. The last serves every further level."""
    is_shared = not network.coarse_channels
    fine = Tier("context", network.channels, network.hidden, ["opening"], is_shared)
    openings = ["opening", *(f"opening.{n}" for n in range(1, network.coarse_openings))]
    coarse = Tier("coarse", network.coarse_channels, network.coarse_hidden, openings, True)
    return [fine] if is_shared else [fine, coarse]


def siren_shape(network: PhotoNetwork) -> SirenShape:
    return SirenShape(FEATURES, network.siren_hidden, len(SIREN_SCALES) - 1, LOCAL_FEATURES)


def learned_tensors(network: PhotoNetwork) -> dict[str, Weights]:
    tensors: dict[str, Weights] = {}

    def dense(name: str, inputs: int, outputs: int, gain: float) -> None:
        tensors[f"{name}.weight"] = Weights((outputs, inputs), gain / inputs**0.5)
        tensors[f"{name}.bias"] = Weights((outputs, 1)[: 1 if "synthesis" in name else 2], 0)

    def block(tier: Tier, name: str, extra: int = 0) -> None:
        tensors[f"{tier.name}.{name}.cross"] = Weights((tier.channels, 1 + len(CROSS)), 0.3)
        dense(f"{tier.name}.{name}.expand", tier.channels + extra, tier.hidden, 1)
        dense(f"{tier.name}.{name}.project", tier.hidden, tier.channels, 0.3)

    for tier in tiers(network):
        channels, features = (
            tier.channels,
            MAPPED_ENTRY_FEATURES if network.step_map else ENTRY_FEATURES,
        )
        tensors[f"{tier.name}.levels"] = Weights((LEVEL_KINDS, channels, 1), 0.1)
        dense(f"{tier.name}.inherit", tiers(network)[-1].channels, channels, 0.4)
        dense(f"{tier.name}.enter", features, channels, 0.4)
        for name in tier.openings:
            block(tier, name)
        for number, (_, _, taps) in enumerate(PASSES):
            name = f"{tier.name}.passes.{number}"
            block(tier, f"passes.{number}.block", len(taps))
            dense(f"{name}.luma", channels, WEIGHTS + len(taps), 0.02)
            dense(f"{name}.chroma_hidden", channels + COEFFICIENT_FEATURES, _CHROMA_HIDDEN, 1)
            dense(f"{name}.chroma", _CHROMA_HIDDEN, 2 * COLOUR_STRIDE, 0.02)
            dense(f"{name}.absorb", ABSORBED_FEATURES, channels, 0.5)
            if network.references:
                dense(f"{name}.refer", CHANGED_TAPS + len(taps), channels, 0)
                dense(f"{name}.trust", channels, 2, 0)
        if network.references:
            dense(f"{tier.name}.refer", REFERENCE_FEATURES, channels, 0)
        if network.skip_blocks:
            dense(f"{tier.name}.skip.flag", channels, 3, 0)
            dense(f"{tier.name}.skip.expand", channels, channels, 1)
            dense(f"{tier.name}.skip.project", channels, channels, 0.3)
        for phase in (0, 1) if tier.corrects else ():
            block(tier, f"closing.{phase}")
            dense(f"{tier.name}.correct.{phase}", channels, 12, 0.02)

    channels, hidden = network.channels, network.hidden
    dense("synthesis.from_state", channels, channels, 0.6)
    tensors["synthesis.from_picture.weight"] = Weights((channels, 3, 4, 4), 0.08)
    for number in range(network.synthesis_blocks):
        tensors[f"synthesis.blocks.{number}.mix.weight"] = Weights((channels, 1, 3, 3), 0.2)
        dense(f"synthesis.blocks.{number}.expand", channels, hidden, 0.6)
        dense(f"synthesis.blocks.{number}.project", hidden, channels, 0.6)
    dense("synthesis.head", channels, 4 * (3 + LEARNED_FEATURES), 0.6)
    for number, shape in enumerate(siren_shape(network).shapes):
        tensors[f"siren.{number}"] = Weights(shape, (0.7 if number < 2 else 0.02) / shape[0] ** 0.5)
    return tensors


def every_tensor(network: PhotoNetwork) -> dict[str, Weights]:
    """With those that are fitted after the rest: the head for the error, and the lookahead."""
    tensors, inputs = learned_tensors(network), network.channels + ERROR_EXTRAS
    widths = (network.error_hidden, 3 * TEXTURED_LEVELS + 1) if network.error_hidden else ()
    for name, outputs, gain in zip(ERROR_LAYERS, widths, (0.3, 0.01), strict=False):
        tensors[f"synthesis.{name}.weight"] = Weights((outputs, inputs), gain / inputs**0.5)
        tensors[f"synthesis.{name}.bias"], inputs = Weights((outputs,), 0), outputs
    hidden = network.lookahead_hidden
    for tier, number, first in product(
        tiers(network) if hidden else (), range(len(PASSES)), (0, 1)
    ):
        name = lookahead_name(tier.name, number, first)
        for layer, shape, std in (
            ("expand", (hidden, LOOKAHEAD_FEATURES), 0.5 / LOOKAHEAD_FEATURES**0.5),
            ("project", (1 + first, hidden), 0),
        ):
            tensors[f"{name}.{layer}.weight"] = Weights(shape, std)
            tensors[f"{name}.{layer}.bias"] = Weights((shape[0], 1), 0)
    return tensors
