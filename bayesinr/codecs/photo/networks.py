"""A prior's tensors, rounded and packed for the kernels."""

import weakref
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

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
from bayesinr.inr.shape import WeightPrior
from bayesinr.kernels.network import Dense, Network
from bayesinr.priors.prior import Prior

_PARTS = ("weight", "bias")


class PassNetworks(NamedTuple):
    block: Network
    luma: Network
    chroma: Network
    absorb: Network


class ReferenceNetworks(NamedTuple):
    refer: Network
    trust: Network


class Context:
    """One tier's networks."""

    def __init__(self, owner: "Networks", tier: Tier) -> None:
        # A fit makes networks for every step, which a cycle would keep until the collector ran.
        self._owner: Networks = weakref.proxy(owner)
        self._tier, self.name, channels = tier, tier.name, tier.channels
        self.inherit = self._layers(tiers(owner.network)[-1].channels, "inherit")
        self.openings = [self._block(name) for name in tier.openings]
        self.passes = [
            PassNetworks(
                self._block(f"{name}.block"),
                self._layers(channels, f"{name}.luma"),
                self._layers(channels, f"{name}.chroma_hidden", f"{name}.chroma"),
                self._layers(0, f"{name}.absorb"),
            )
            for name in (f"passes.{number}" for number in range(len(PASSES)))
        ]
        phases = (0, 1) if tier.corrects else ()
        self.closing = [self._block(f"closing.{phase}") for phase in phases]
        self.correct = [self._layers(channels, f"correct.{phase}") for phase in phases]
        layer = self._exact("enter")
        self.enter = [  # One for each kind of level.
            owner.make_network([f"{tier.name}.enter"], 0, [layer._replace(offset=level)], np.int16)
            for level in np.rint(owner.tensors[f"{tier.name}.levels"] * UNIT)
        ]

    @cached_property
    def refer(self) -> Network:
        return self._layers(0, "refer")

    @cached_property
    def references(self) -> list[ReferenceNetworks]:
        """For each pass."""
        return [
            ReferenceNetworks(
                self._layers(0, f"passes.{number}.refer"),
                self._layers(self._tier.channels, f"passes.{number}.trust"),
            )
            for number in range(len(PASSES))
        ]

    @cached_property
    def flag(self) -> Network:
        return self._layers(self._tier.channels, "skip.flag")

    @cached_property
    def skip(self) -> Network:
        return self._layers(self._tier.channels, "skip.expand", "skip.project")

    @cached_property
    def lookahead(self) -> list[list[Network]]:
        """For each pass, luma's and chroma's. They learn apart from the others."""

        def made(name: str) -> Network:
            return Network(0, [self._exact(x, name) for x in ("expand", "project")], np.int16)

        numbers = range(len(PASSES))
        return [[made(lookahead_name(self.name, n, first)) for first in (0, 1)] for n in numbers]

    def _exact(self, name: str, home: str = "") -> Dense:
        weight, bias = (self._owner.tensors[f"{home or self.name}.{name}.{x}"] for x in _PARTS)
        return quantise_rows(weight, bias * UNIT)

    def _layers(self, channels: Any, *names: str) -> Network:
        whole_names = [f"{self._tier.name}.{name}" for name in names]
        return self._owner.make_network(whole_names, channels, [*map(self._exact, names)], np.int16)

    def _block(self, name: str) -> Network:
        cross = self._owner.tensors[f"{self._tier.name}.{name}.cross"]
        whole = quantise_rows(cross, 0 * cross[:, :1])
        return self._layers(whole.matrix, f"{name}.expand", f"{name}.project")


@dataclass(frozen=True, eq=False)
class Networks:
    network: PhotoNetwork
    tensors: dict[str, np.ndarray]

    def make_network(self, names: list[str], mix: Any, layers: list[Dense], dtype: type) -> Network:
        """Every network comes from here. `names` are its layers'."""
        return Network(mix, layers, dtype)

    @cached_property
    def contexts(self) -> list[Context]:
        return [Context(self, tier) for tier in tiers(self.network)]

    def context(self, level: int) -> Context:
        return self.contexts[min(level, len(self.contexts) - 1)]

    @property
    def synthesis_unit(self) -> int:
        """An activation of the synthesis network stands for itself over this."""
        return UNIT if self.network.integer_synthesis else 1

    def _layer(self, name: str) -> Dense:
        return Dense(*(self.tensors[f"{name}.{x}"] for x in _PARTS))

    def _synthesis(self, names: list[str], mix: Any, layers: list[Dense]) -> Network:
        if not self.network.integer_synthesis:
            return self.make_network(names, mix, layers, np.float32)
        if isinstance(mix, np.ndarray):
            mix = quantise_rows(mix, 0 * mix[:, :1]).matrix
        whole = [quantise_rows(x.weight, np.reshape(x.bias, (-1, 1)) * UNIT) for x in layers]
        return self.make_network(names, mix, whole, np.int16)

    @cached_property
    def stem(self) -> Network:
        """Reads the state, and a 4x4 patch of the detail with its colours innermost."""
        state = self._layer("synthesis.from_state")
        picture = self.tensors["synthesis.from_picture.weight"]
        both = np.hstack([state.weight, picture.transpose(0, 2, 3, 1).reshape(-1, 48)])
        return self._synthesis(["stem"], self.network.channels, [state._replace(weight=both)])

    @cached_property
    def blocks(self) -> list[Network]:
        def block(name: str) -> Network:
            names, mix = [f"{name}.expand", f"{name}.project"], self.tensors[f"{name}.mix.weight"]
            return self._synthesis(names, mix.reshape(-1, 9), [*map(self._layer, names)])

        return [block(f"synthesis.blocks.{n}") for n in range(self.network.synthesis_blocks)]

    @cached_property
    def head(self) -> Network:
        name = "synthesis.head"
        return self._synthesis([name], self.network.channels, [self._layer(name)])

    @cached_property
    def errors(self) -> Network:
        names = [f"synthesis.{name}" for name in ERROR_LAYERS]
        return self.make_network(
            names, self.network.channels, [*map(self._layer, names)], np.float32
        )

    @cached_property
    def siren(self) -> WeightPrior:
        layers = [self.tensors[f"siren.{n}"].ravel() * x for n, x in enumerate(SIREN_SCALES)]
        rest = self.tensors["prior_std"], self.tensors["kl_shares"]
        return WeightPrior(siren_shape(self.network), np.concatenate(layers), *rest)


@lru_cache(maxsize=4)
def networks_of(prior: Prior) -> Networks:
    assert isinstance(prior.network, PhotoNetwork)
    return Networks(prior.network, prior.tensors)
