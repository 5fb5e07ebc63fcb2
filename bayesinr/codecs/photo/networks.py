"""A prior's tensors, rounded and packed for the kernels."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from bayesinr.codecs.photo.arithmetic import UNIT, quantise_rows
from bayesinr.codecs.photo.config import PhotoNetwork
from bayesinr.codecs.photo.layout import PASSES, SIREN_SCALES, siren_shape
from bayesinr.kernels.network import Dense, Network
from bayesinr.priors.prior import Prior
from bayesinr.variational.shape import WeightPrior


class PassNetworks(NamedTuple):
    block: Network
    luma: Network
    chroma: Network
    absorb: Network


@dataclass(frozen=True, eq=False)
class Networks:
    network: PhotoNetwork
    tensors: dict[str, np.ndarray]

    def _exact(self, name: str) -> Dense:
        weight, bias = (self.tensors[f"context.{name}.{part}"] for part in ("weight", "bias"))
        return quantise_rows(weight, bias * UNIT)

    def _layers(self, channels: Any, *names: str) -> Network:
        return Network(channels, [self._exact(name) for name in names], np.int16)

    def _block(self, name: str) -> Network:
        cross = self.tensors[f"context.{name}.cross"]
        whole = quantise_rows(cross, 0 * cross[:, :1])
        return self._layers(whole.matrix, f"{name}.expand", f"{name}.project")

    @cached_property
    def enter(self) -> list[Network]:
        """One for each kind of level."""
        layer, levels = self._exact("enter"), np.rint(self.tensors["context.levels"] * UNIT)
        return [Network(0, [layer._replace(offset=level)], np.int16) for level in levels]

    @cached_property
    def inherit(self) -> Network:
        return self._layers(self.network.channels, "inherit")

    @cached_property
    def opening(self) -> Network:
        return self._block("opening")

    @cached_property
    def passes(self) -> list[PassNetworks]:
        channels = self.network.channels
        return [
            PassNetworks(
                self._block(f"{name}.block"),
                self._layers(channels, f"{name}.luma"),
                self._layers(channels, f"{name}.chroma_hidden", f"{name}.chroma"),
                self._layers(0, f"{name}.absorb"),
            )
            for name in (f"passes.{number}" for number in range(len(PASSES)))
        ]

    @cached_property
    def closing(self) -> list[Network]:
        return [self._block(f"closing.{phase}") for phase in (0, 1)]

    @cached_property
    def correct(self) -> list[Network]:
        return [self._layers(self.network.channels, f"correct.{phase}") for phase in (0, 1)]

    def _float(self, name: str) -> Dense:
        return Dense(*(self.tensors[f"synthesis.{name}.{part}"] for part in ("weight", "bias")))

    @cached_property
    def stem(self) -> Network:
        """Reads the state, and a 4x4 patch of the detail with its colours innermost."""
        state, picture = self._float("from_state"), self.tensors["synthesis.from_picture.weight"]
        both = np.hstack([state.weight / UNIT, picture.transpose(0, 2, 3, 1).reshape(-1, 48)])
        return Network(self.network.channels, [Dense(both, state.bias)], np.float32)

    @cached_property
    def blocks(self) -> list[Network]:
        return [
            Network(
                self.tensors[f"synthesis.{name}.mix.weight"].reshape(-1, 9),
                [self._float(f"{name}.expand"), self._float(f"{name}.project")],
                np.float32,
            )
            for name in (f"blocks.{number}" for number in range(self.network.synthesis_blocks))
        ]

    @cached_property
    def head(self) -> Network:
        return Network(self.network.channels, [self._float("head")], np.float32)

    @cached_property
    def siren(self) -> WeightPrior:
        layers = [self.tensors[f"siren.{n}"].ravel() * x for n, x in enumerate(SIREN_SCALES)]
        rest = self.tensors["prior_std"], self.tensors["kl_shares"]
        return WeightPrior(siren_shape(self.network), np.concatenate(layers), *rest)


@lru_cache(maxsize=4)
def networks_of(prior: Prior) -> Networks:
    assert isinstance(prior.network, PhotoNetwork)
    return Networks(prior.network, prior.tensors)
