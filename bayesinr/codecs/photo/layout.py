"""The architecture as data: what each pass reads, and every tensor's name and shape."""

from __future__ import annotations

from enum import Enum
from itertools import product
from typing import TYPE_CHECKING, NamedTuple

from bayesinr.entropy.symbols import COLOUR_STRIDE, PARAMETERS
from bayesinr.inr.shape import SirenShape

if TYPE_CHECKING:
    from bayesinr.codecs.photo.config import PhotoNetwork

# A level's planes: its bands, then the low band's second differences.
LOW, ACROSS, DOWN, DIAGONAL, BEND_X, BEND_Y = range(6)
CROSS = ((-1, 0), (0, -1), (0, 1), (1, 0))
WINDOW = tuple((down, right) for down in (-1, 0, 1) for right in (-1, 0, 1))
_SQUARE = ((0, 0), (0, 1), (1, 0), (1, 1))
_BAND_TAPS = {
    ACROSS: [(BEND_X, y, x) for y in (-1, 0, 1) for x in (0, 1)] + [(BEND_Y, 0, 0), (BEND_Y, 0, 1)],
    DOWN: [(plane, y, 0) for plane in (BEND_X, BEND_Y) for y in (0, 1)]
    + [(ACROSS, y, -x) for y, x in _SQUARE],
    DIAGONAL: [(ACROSS, y, 0) for y in (-1, 0, 1)]
    + [(DOWN, 0, x) for x in (-1, 0, 1)]
    + [(BEND_X, 0, 0), (BEND_X, 1, 1)],
}


class Pass(NamedTuple):
    band: int
    phase: int
    taps: list[tuple[int, int, int]]  # The (plane, down, right) of the coefficients that it weighs.


PASSES = [
    Pass(band, phase, taps + [(band, y, x) for y, x in CROSS if phase])
    for band, taps in _BAND_TAPS.items()
    for phase in (0, 1)
]
# After a colour's parameters: its share, then luma's weights for the taps, or chroma's for luma.
SHARE, WEIGHTS = PARAMETERS, PARAMETERS + 1
SEEN = 5  # The features of one decoded coefficient.
NEWS = 3 * SEEN + 2
MEAN_DEGREES = 7  # Of the Student's t that means are fitted by. Its tail matches the symbols'.
LEVEL_KINDS = 6  # Coarser levels than this are told that they are the last.
MIDDLE_STEP, TOLD_STEPS = 1024, (-576, 704)  # A network is told a step index's distance from this.
_CHROMA_HIDDEN = 32
# Of a place: the low band's four changed differences and the reference's three bands, in each
# colour, and then the sizes of all those.
REFERENCE_FEATURES = 2 * 3 * (4 + 3)
# Of a pass: the reference's luma, the sizes of its colours, and the size of each tap's change.
CHANGED_TAPS = 4
SKIPPED_LEVELS, SKIP_SIDE = 2, 8  # The finest ones have blocks of this many places a side.
# A block is skipped if the fourth powers of what that leaves out, in steps, add up to less.
SKIP_ENERGY = 3.0

# Files are about 0.3% smaller at equal PSNR if the trellis counts chroma's error for more.
CHROMA_WEIGHT = 1.2


def _gap_taps(band: int, first_colour: int) -> list[tuple[int, int, int, int]]:
    here, ring = [(0, 0)], [step for step in WINDOW if any(step)]
    others = [x for x in (ACROSS, DOWN, DIAGONAL, LOW) if x != band]
    if first_colour:
        groups = [
            ([band], (1, 2), CROSS),
            ([band, *others], (0, 1, 2), here),
            ([band], (1, 2), [step for step in ring if all(step)]),
            ([band], (0,), CROSS),
        ]
    else:
        groups = [
            ([band], (0,), ring),
            (others, (0,), here + ring),
            ([band], (0, 1, 2), here),
        ]
    return [(b, c, y, x) for bs, cs, steps in groups for y, x in steps for b in bs for c in cs]


# By band and first colour: the (band, colour, down, right) of the gaps that the lookahead reads.
GAP_TAPS = {(x, first): _gap_taps(x, first) for x in _BAND_TAPS for first in (0, 1)}
SIZED_GAPS, LOOKAHEAD_FEATURES = 11, 64
LOOKAHEAD_LEVELS = 4  # Coarser ones are told that they are this one.
SHIFT_SCALE = 1 / 8  # In local steps, for an output of 1.


def lookahead_name(tier: str, number: int, first_colour: int) -> str:
    return f"lookahead.{tier}.{number}.{'chroma' if first_colour else 'luma'}"


class Entry(Enum):
    """The features that a level's state starts from: where each begins, and where it ends.

    The low band has four differences: the slope and the bend along the rows, then the columns.
    """

    LUMA = 0, 36  # Its differences, at each site of the window.
    CHROMA = 36, 44  # The two chromas' of each difference.
    BENDS = 44, 50  # The sizes of all three colours' bends.
    TOGETHER = 50, 52  # Luma's slopes times each chroma's.
    LOW = 52, 55
    COARSENESS = 55, 56
    ODD_ROW = 56, 57
    STEP_MAP = 57, 61  # Only for a network with `step_map`.

    @property
    def at(self) -> slice:
        return slice(*self.value)


ENTRY_FEATURES, MAPPED_ENTRY_FEATURES = Entry.STEP_MAP.value

LEARNED_FEATURES = 16
# The neighbours that the SIREN compares a pixel with, as (colour, down, right).
NEIGHBOURS = [
    (colour, down, right)
    for radius, colours in ((2, (0,)), (1, (1, 2)))
    for down in range(-radius, radius + 1)
    for right in range(-radius, radius + 1)
    for colour in colours
    if down or right
]
LOCAL_FEATURES = len(NEIGHBOURS) + 3
FEATURES = LEARNED_FEATURES + LOCAL_FEATURES
CHANGE_SCALE = 0.1
# The SIREN is held at unit scale, so that one learning rate suits it and all the other weights.
SIREN_SCALES = (1 / 30, 1 / 30, 0.25, 0.05)
TEXTURED_LEVELS = 3
ERROR_EXTRAS = 4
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
            dense(f"{name}.chroma_hidden", channels + SEEN, _CHROMA_HIDDEN, 1)
            dense(f"{name}.chroma", _CHROMA_HIDDEN, 2 * COLOUR_STRIDE, 0.02)
            dense(f"{name}.absorb", NEWS, channels, 0.5)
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
