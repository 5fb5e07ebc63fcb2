"""A photo prior's tensors, rounded to integers and packed as networks that the kernels can run.

- The context model predicts the wavelet coefficients. It keeps a *state* of some channels at each
  position of a level, and a *block* is a network that also reads the four neighbours' states.
  A *tier* is one set of its weights, for the finest level, for the coarser ones, or for all.
- The synthesis network (`stem`, `blocks` and `head`) and the SIREN repair the decoded picture.
- The error head predicts the error that remains.

A network is made when it is first used, so a picture pays only for those that it needs.
"""

import weakref
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from bayesinr.codecs.photo.architecture import (
    ERROR_LAYERS,
    PhotoNetwork,
    Tier,
    lookahead_name,
    siren_shape,
    tiers,
)
from bayesinr.codecs.photo.arithmetic import UNIT, quantise_rows
from bayesinr.codecs.photo.layout import PASSES, SIREN_SCALES
from bayesinr.inr.network.shape import WeightPrior
from bayesinr.kernels.network import Dense, Network
from bayesinr.priors.prior import Prior

# How a network reads the state: a (channels, taps) filter over each channel's neighbours, or else
# the number of channels that it reads as they are. With 0 it reads only its extra features.
Mix = np.ndarray | int


class PassNetworks(NamedTuple):
    """The networks of one of the six passes that code a level, in the order that they run."""

    block: Network  # Updates the state from the known coefficients nearby.
    luma: Network  # Predicts luma.
    chroma: Network  # Predicts both chromas, once luma is decoded.
    absorb: Network  # Updates the state from the decoded coefficients.


class ReferenceNetworks(NamedTuple):
    """The further networks that a pass runs if the picture is predicted from an earlier one."""

    refer: Network  # Updates the state from that reference's coefficients.
    trust: Network  # Gives how far luma's mean, and chroma's, should follow the reference.


def _rounded_filter(mix: np.ndarray) -> np.ndarray:
    """Return a (channels, taps) filter, rounded as the rows of a layer with no bias are."""
    return quantise_rows(mix, 0 * mix[:, :1]).matrix


class ContextNetworks:
    """The int16 networks of one tier of the context model."""

    def __init__(self, owner: "Networks", tier: Tier) -> None:
        """Make the networks that every picture needs."""
        # This is weak because a fit makes new networks for every step, and a cycle of references
        # would keep the old ones until the garbage collector ran.
        self._owner: Networks = weakref.proxy(owner)
        self._channels = tier.channels
        self.name = tier.name
        # Gives a level its first state, from the coarser level's.
        self.inherit = self._network(tiers(owner.network)[-1].channels, "inherit")
        self.openings = [self._block(name) for name in tier.openings]  # They run before the passes.
        self.passes = [self._pass(f"passes.{number}") for number in range(len(PASSES))]
        # After the passes, each half of a checkerboard has a block and then a correction.
        phases = (0, 1) if tier.corrects else ()
        self.closing = [self._block(f"closing.{phase}") for phase in phases]
        self.correct = [self._network(tier.channels, f"correct.{phase}") for phase in phases]
        # Adds the low band's features to the state. There is one for each level's embedding.
        name = f"{tier.name}.enter"
        layer = self._rounded_layer(name)
        self.enter = [
            owner.make_network([name], 0, [layer._replace(offset=embedding)], np.int16)
            for embedding in np.rint(owner.tensors[f"{tier.name}.levels"] * UNIT)
        ]

    @cached_property
    def refer(self) -> Network:
        """The network that adds a reference picture's features to the state, before the passes."""
        return self._network(0, "refer")

    @cached_property
    def references(self) -> list[ReferenceNetworks]:
        """Each pass's networks for a reference picture."""
        return [
            ReferenceNetworks(
                refer=self._network(0, f"passes.{number}.refer"),
                trust=self._network(self._channels, f"passes.{number}.trust"),
            )
            for number in range(len(PASSES))
        ]

    @cached_property
    def flag(self) -> Network:
        """The network that predicts which squares of a level have nothing to code."""
        return self._network(self._channels, "skip.flag")

    @cached_property
    def skip(self) -> Network:
        """The network that updates the state in such a square, in place of the passes."""
        return self._network(self._channels, "skip.expand", "skip.project")

    @cached_property
    def lookahead(self) -> list[list[Network]]:
        """The encoder's networks that shift a coefficient: luma's and chroma's, for each pass."""
        return [
            [self._lookahead(number, first_colour) for first_colour in (0, 1)]
            for number in range(len(PASSES))
        ]

    def _lookahead(self, pass_number: int, first_colour: int) -> Network:
        """Return one lookahead. It is fitted apart from the rest, so `make_network` is not used."""
        name = lookahead_name(self.name, pass_number, first_colour)
        layers = [self._rounded_layer(f"{name}.expand"), self._rounded_layer(f"{name}.project")]
        return Network(0, layers, np.int16)

    def _pass(self, name: str) -> PassNetworks:
        """Return the networks of the pass that has this name within the tier."""
        return PassNetworks(
            block=self._block(f"{name}.block"),
            luma=self._network(self._channels, f"{name}.luma"),
            chroma=self._network(self._channels, f"{name}.chroma_hidden", f"{name}.chroma"),
            absorb=self._network(0, f"{name}.absorb"),
        )

    def _block(self, name: str) -> Network:
        """Return the block that has this name within the tier."""
        cross = _rounded_filter(self._owner.tensors[f"{self.name}.{name}.cross"])
        return self._network(cross, f"{name}.expand", f"{name}.project")

    def _network(self, mix: Mix, *layer_names: str) -> Network:
        """Return the network of the layers that have these names within the tier."""
        full_names = [f"{self.name}.{name}" for name in layer_names]
        layers = [self._rounded_layer(name) for name in full_names]
        return self._owner.make_network(full_names, mix, layers, np.int16)

    def _rounded_layer(self, full_name: str) -> Dense:
        """Return a layer of the prior, rounded so that its sums are exact."""
        tensors = self._owner.tensors
        return quantise_rows(tensors[f"{full_name}.weight"], tensors[f"{full_name}.bias"] * UNIT)


@dataclass(frozen=True, eq=False)
class Networks:
    """All the networks of one prior."""

    network: PhotoNetwork  # Their sizes.
    tensors: dict[str, np.ndarray]

    def make_network(self, names: list[str], mix: Mix, layers: list[Dense], dtype: type) -> Network:
        """Pack some layers as a network. Training overrides this, and needs the layers' `names`."""
        return Network(mix, layers, dtype)

    @cached_property
    def contexts(self) -> list[ContextNetworks]:
        """The context model's tiers, that of the finest level first."""
        return [ContextNetworks(self, tier) for tier in tiers(self.network)]

    def context(self, level: int) -> ContextNetworks:
        """Return the tier that codes a level of the pyramid, where 0 is the finest."""
        return self.contexts[min(level, len(self.contexts) - 1)]

    @property
    def synthesis_unit(self) -> int:
        """The activation that stands for 1 in the synthesis network."""
        return UNIT if self.network.integer_synthesis else 1

    @cached_property
    def stem(self) -> Network:
        """The first layer of synthesis. It reads the state, and 4x4 pixels of three colours."""
        from_state = self._layer("synthesis.from_state")
        from_picture = self.tensors["synthesis.from_picture.weight"]
        from_patch = from_picture.transpose(0, 2, 3, 1).reshape(len(from_picture), -1)
        layer = from_state._replace(weight=np.hstack([from_state.weight, from_patch]))
        return self._synthesis_network(["stem"], self.network.channels, [layer])

    @cached_property
    def blocks(self) -> list[Network]:
        """The residual blocks of synthesis. Each filters its channels over 3x3 positions."""
        blocks = []
        for number in range(self.network.synthesis_blocks):
            prefix = f"synthesis.blocks.{number}"
            mix = self.tensors[f"{prefix}.mix.weight"].reshape(-1, 9)
            names = [f"{prefix}.expand", f"{prefix}.project"]
            layers = [self._layer(name) for name in names]
            blocks.append(self._synthesis_network(names, mix, layers))
        return blocks

    @cached_property
    def head(self) -> Network:
        """The last layer of synthesis, which gives each pixel a change and the SIREN's features."""
        name = "synthesis.head"
        return self._synthesis_network([name], self.network.channels, [self._layer(name)])

    @cached_property
    def errors(self) -> Network:
        """The error head, in float32. It gives the logarithms of the expected errors."""
        names = [f"synthesis.{name}" for name in ERROR_LAYERS]
        layers = [self._layer(name) for name in names]
        return self.make_network(names, self.network.channels, layers, np.float32)

    @cached_property
    def siren(self) -> WeightPrior:
        """The Gaussian prior over the SIREN's weights."""
        means = [
            self.tensors[f"siren.{number}"].ravel() * scale
            for number, scale in enumerate(SIREN_SCALES)
        ]
        return WeightPrior(
            siren_shape(self.network),
            np.concatenate(means),
            self.tensors["prior_std"],
            self.tensors["kl_shares"],
        )

    def _layer(self, name: str) -> Dense:
        """Return a layer of the prior as it is stored, in floats."""
        return Dense(self.tensors[f"{name}.weight"], self.tensors[f"{name}.bias"])

    def _synthesis_network(self, names: list[str], mix: Mix, layers: list[Dense]) -> Network:
        """Return a part of synthesis, in float32 or rounded to int16, as the prior says."""
        if not self.network.integer_synthesis:
            return self.make_network(names, mix, layers, np.float32)
        if isinstance(mix, np.ndarray):
            mix = _rounded_filter(mix)
        rounded = [
            quantise_rows(layer.weight, np.reshape(layer.bias, (-1, 1)) * UNIT) for layer in layers
        ]
        return self.make_network(names, mix, rounded, np.int16)


@lru_cache(maxsize=4)
def networks_of(prior: Prior) -> Networks:
    """Return a photo prior's networks. Those of the last few priors are kept."""
    assert isinstance(prior.network, PhotoNetwork)
    return Networks(prior.network, prior.tensors)
