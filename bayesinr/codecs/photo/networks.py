"""A prior's tensors, rounded and packed for the kernels."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import UNIT, quantise_rows
from bayesinr.codecs.photo.config import PhotoNetwork
from bayesinr.codecs.photo.layout import (
    ERROR_LAYERS,
    PASSES,
    SIREN_SCALES,
    Tier,
    siren_shape,
    tiers,
)
from bayesinr.kernels.network import Dense, Network
from bayesinr.priors.prior import Prior
from bayesinr.variational.shape import WeightPrior

_PARTS = ("weight", "bias")


class PassNetworks(NamedTuple):
    block: Network
    luma: Network
    chroma: Network
    absorb: Network


class Context:
    """One tier's networks."""

    def __init__(self, owner: "Networks", tier: Tier) -> None:
        self._owner, self._tier, channels = owner, tier, tier.channels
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
            owner.made([f"{tier.name}.enter"], 0, [layer._replace(offset=level)], np.int16)
            for level in np.rint(owner.tensors[f"{tier.name}.levels"] * UNIT)
        ]

    def _exact(self, name: str) -> Dense:
        weight, bias = (self._owner.tensors[f"{self._tier.name}.{name}.{x}"] for x in _PARTS)
        return quantise_rows(weight, bias * UNIT)

    def _layers(self, channels: Any, *names: str) -> Network:
        whole_names = [f"{self._tier.name}.{name}" for name in names]
        return self._owner.made(whole_names, channels, [*map(self._exact, names)], np.int16)

    def _block(self, name: str) -> Network:
        cross = self._owner.tensors[f"{self._tier.name}.{name}.cross"]
        whole = quantise_rows(cross, 0 * cross[:, :1])
        return self._layers(whole.matrix, f"{name}.expand", f"{name}.project")


@dataclass(frozen=True, eq=False)
class Networks:
    network: PhotoNetwork
    tensors: dict[str, np.ndarray]

    def made(self, names: list[str], mix: Any, layers: list[Dense], dtype: type) -> Network:
        """Every network comes from here. `names` are its layers'."""
        return Network(mix, layers, dtype)

    @cached_property
    def contexts(self) -> list[Context]:
        return [Context(self, tier) for tier in tiers(self.network)]

    def context(self, level: int) -> Context:
        return self.contexts[min(level, len(self.contexts) - 1)]

    def _floats(self, mix: Any, *names: str) -> Network:
        whole_names = [f"synthesis.{name}" for name in names]
        layers = [Dense(*(self.tensors[f"{name}.{x}"] for x in _PARTS)) for name in whole_names]
        return self.made(whole_names, mix, layers, np.float32)

    @cached_property
    def stem(self) -> Network:
        """Reads the state, and a 4x4 patch of the detail with its colours innermost."""
        state, bias = (self.tensors[f"synthesis.from_state.{x}"] for x in _PARTS)
        picture = self.tensors["synthesis.from_picture.weight"]
        both = np.hstack([state / UNIT, picture.transpose(0, 2, 3, 1).reshape(-1, 48)])
        return self.made(["stem"], self.network.channels, [Dense(both, bias)], np.float32)

    @cached_property
    def blocks(self) -> list[Network]:
        return [
            self._floats(
                self.tensors[f"synthesis.{name}.mix.weight"].reshape(-1, 9),
                f"{name}.expand",
                f"{name}.project",
            )
            for name in (f"blocks.{number}" for number in range(self.network.synthesis_blocks))
        ]

    @cached_property
    def head(self) -> Network:
        return self._floats(self.network.channels, "head")

    @cached_property
    def errors(self) -> Network:
        return self._floats(self.network.channels, *ERROR_LAYERS)

    @cached_property
    def siren(self) -> WeightPrior:
        layers = [self.tensors[f"siren.{n}"].ravel() * x for n, x in enumerate(SIREN_SCALES)]
        rest = self.tensors["prior_std"], self.tensors["kl_shares"]
        return WeightPrior(siren_shape(self.network), np.concatenate(layers), *rest)


@lru_cache(maxsize=4)
def networks_of(prior: Prior) -> Networks:
    assert isinstance(prior.network, PhotoNetwork)
    return Networks(prior.network, prior.tensors)
