"""The gradient of one picture's cost by every weight, through the decoder's own integers.

The cost is the indices' nats, the picture's error, and two terms for what the indices hide from a
gradient: each mean's misfit, and half the error of each coarser level after its correction.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bayesinr.codecs.photo.architecture import PhotoNetwork, learned_tensors, tiers
from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.context_model import coded_levels
from bayesinr.codecs.photo.decode import coded_siren
from bayesinr.codecs.photo.gradient.context_model import LevelGradient
from bayesinr.codecs.photo.gradient.synthesis import through_network, through_siren
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import SIREN_SCALES
from bayesinr.codecs.photo.networks import Networks
from bayesinr.codecs.photo.pyramid import analyse
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.codecs.photo.synthesis import Tile, tile_windows
from bayesinr.inr.drawing import Siren, SirenGradient
from bayesinr.kernels.lanes import aligned_zeros
from bayesinr.kernels.learning import LearningNetwork
from bayesinr.kernels.network import Dense
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT

STATES = 32


class _LearningSiren(SirenGradient):
    def __init__(self, siren: Siren) -> None:
        super().__init__(siren)
        assert siren.skip is not None
        self.by_layers = [np.zeros_like(x) for x in (*siren.layers, siren.skip)]

    def _reached(self, layer: int, inputs: np.ndarray, by_sums: np.ndarray) -> None:
        self.by_layers[layer][:-1] += inputs @ by_sums.T
        self.by_layers[layer][-1] += by_sums.sum(1)


@dataclass(frozen=True, eq=False)
class _LearningNetworks(Networks):
    _named: list[tuple[list[str], LearningNetwork]] = field(default_factory=list)

    def make_network(
        self, names: list[str], mix: Any, layers: list[Dense], dtype: type
    ) -> LearningNetwork:
        self._named.append((names, network := LearningNetwork(mix, layers, dtype)))
        return network

    def gradients(self) -> Tensors:
        found: Tensors = {}
        for names, network in self._named:
            unit = 1 / UNIT if network.weights.dtype == np.int16 else 1
            for name, (weight, bias) in zip(names, network.by_layers(), strict=True):
                for key, part in ((f"{name}.weight", weight * unit), (f"{name}.bias", bias)):
                    found[key] = found.get(key, 0) + part
            if len(network.mix) > 1:
                mix = names[0].replace(
                    "expand", "mix.weight" if "synthesis" in names[0] else "cross"
                )
                found[mix] = network.by_mix.T[: network.channels] * unit
        for tier in tiers(self.network):
            entries = [x for names, x in self._named if names == [f"{tier.name}.enter"]]
            found[f"{tier.name}.levels"] = np.stack([x.by_layers()[0][1] for x in entries])
        state, picture = np.split(found.pop("stem.weight"), [self.network.channels], 1)
        found["synthesis.from_state.weight"] = state
        found["synthesis.from_state.bias"] = found.pop("stem.bias")
        found["synthesis.from_picture.weight"] = picture.reshape(-1, 4, 4, 3).transpose(0, 3, 1, 2)
        return {name: x.reshape(self.tensors[name].shape) for name, x in found.items()}


def _by_corrected(level: TapedLevel, search: TrellisSearch, by_planes: np.ndarray) -> None:
    ratios = level.canvas.map.ratios(level.index, level.grid)
    rows = level.bands(by_planes), level.bands(level.corrected), search.pyramid[level.index]
    for number, (by_band, band, wanted) in enumerate(zip(*rows, strict=True)):
        own, wanted = ratios[: len(band), : band.shape[1]], wanted / level.canvas.step
        by_band[:] = ERROR_WEIGHT * (band - wanted / own if number else (band - wanted) / own**2)


def search_of(planes: np.ndarray, canvas: Canvas) -> TrellisSearch:
    return TrellisSearch(
        analyse(planes), canvas, Threads(), states=STATES, error_weight=ERROR_WEIGHT
    )


def weight_gradients(
    network: PhotoNetwork, tensors: Tensors, search: TrellisSearch, planes: np.ndarray
) -> Tensors:
    """`planes` is the picture of `search`'s pyramid, (height, width, 3) in levels."""
    networks = _LearningNetworks(network, tensors)
    walked = list(coded_levels(networks, search.canvas, search, search.threads, TapedLevel))
    finest, siren = walked[-1], coded_siren(networks)
    by_siren, by_state = _LearningSiren(siren), aligned_zeros(finest.state.shape, np.float32)
    for tile in (Tile(finest, window, taped=True) for window in tile_windows(finest)):
        by_head = through_siren(tile, siren, by_siren, planes[tile.pixels])
        finest.grid.view(by_state)[tile.region] += through_network(tile, by_head)[0]
    while walked:
        level = walked.pop()
        gradient = LevelGradient(level, search, by_state)
        if level.index:
            _by_corrected(level, search, gradient.grad_planes)
        gradient.backpropagate()
        if level.canvas.reference:
            level.context.refer.back(by_state, level.grid.positions())
        for places, _ in reversed([*level.grid.runs(0), *level.grid.runs(1)]):
            level.entry.back(by_state, places)
        if walked:
            by_state = gradient.parent_state_gradient()
    found = networks.gradients()
    for number, (by_layer, scale) in enumerate(zip(by_siren.by_layers, SIREN_SCALES, strict=True)):
        is_sine = number < len(siren.layers) - 1
        found[f"siren.{number}"] = by_layer * (scale * siren.w0 if is_sine else scale)
    return {x: found.get(x, 0 * tensors[x]) for x in learned_tensors(network)}
