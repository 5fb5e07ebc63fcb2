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
from bayesinr.inr.network.backward import SirenGradient
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.backprop import LearningNetwork
from bayesinr.kernels.lanes import aligned_zeros
from bayesinr.kernels.network import Dense
from bayesinr.priors.prior import Tensors
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

STATES = 32


class _LearningSiren(SirenGradient):
    """The SIREN's backward pass, which also adds up the gradient by each of its layers."""

    def __init__(self, siren: Siren) -> None:
        super().__init__(siren)
        assert siren.skip is not None
        self.by_layers = [np.zeros_like(x) for x in (*siren.layers, siren.skip)]

    def _reached(self, layer: int, inputs: np.ndarray, by_sums: np.ndarray) -> None:
        self.by_layers[layer][:-1] += inputs @ by_sums.T
        self.by_layers[layer][-1] += by_sums.sum(1)


@dataclass(frozen=True, eq=False)
class _LearningNetworks(Networks):
    """Networks whose backward passes also add up the gradients by their weights."""

    _named: list[tuple[list[str], LearningNetwork]] = field(default_factory=list)

    def make_network(
        self, names: list[str], mix: Any, layers: list[Dense], dtype: type
    ) -> LearningNetwork:
        network = LearningNetwork(mix, layers, dtype)
        self._named.append((names, network))
        return network

    def gradients(self) -> Tensors:
        """Return the gradients so far, under the names and in the shapes of a prior's tensors."""
        by_name: Tensors = {}
        for names, network in self._named:
            unit = 1 / UNIT if network.weights.dtype == np.int16 else 1
            for name, (weight, bias) in zip(names, network.by_layers(), strict=True):
                for key, part in ((f"{name}.weight", weight * unit), (f"{name}.bias", bias)):
                    by_name[key] = by_name.get(key, 0) + part
            if len(network.mix) > 1:
                mix = names[0].replace(
                    "expand", "mix.weight" if "synthesis" in names[0] else "cross"
                )
                by_name[mix] = network.by_mix.T[: network.channels] * unit
        for tier in tiers(self.network):
            entries = [x for names, x in self._named if names == [f"{tier.name}.enter"]]
            by_name[f"{tier.name}.levels"] = np.stack([x.by_layers()[0][1] for x in entries])
        state, picture = np.split(by_name.pop("stem.weight"), [self.network.channels], 1)
        by_name["synthesis.from_state.weight"] = state
        by_name["synthesis.from_state.bias"] = by_name.pop("stem.bias")
        by_name["synthesis.from_picture.weight"] = picture.reshape(-1, 4, 4, 3).transpose(
            0, 3, 1, 2
        )
        return {name: x.reshape(self.tensors[name].shape) for name, x in by_name.items()}


def _corrected_gradient(level: TapedLevel, search: TrellisSearch, grad_planes: np.ndarray) -> None:
    """Fill `grad_planes` with the gradient of half the error of a corrected level."""
    ratios = level.canvas.map.ratios(level.index, level.grid)
    rows = level.bands(grad_planes), level.bands(level.corrected), search.pyramid[level.index]
    for number, (grad_band, band, wanted) in enumerate(zip(*rows, strict=True)):
        band_ratios = ratios[: len(band), : band.shape[1]]
        wanted = wanted / level.canvas.step
        if number:  # A detail band is in local steps, and the low band in the file's.
            grad_band[:] = ERROR_WEIGHT * (band - wanted / band_ratios)
        else:
            grad_band[:] = ERROR_WEIGHT * ((band - wanted) / band_ratios**2)


def search_of(planes: np.ndarray, canvas: Canvas) -> TrellisSearch:
    """Return the search that quantises a training example, which has a small trellis."""
    return TrellisSearch(
        analyse(planes), canvas, Threads(), states=STATES, error_weight=ERROR_WEIGHT
    )


def weight_gradients(
    network: PhotoNetwork, tensors: Tensors, search: TrellisSearch, planes: np.ndarray
) -> Tensors:
    """Return the gradient of a picture's cost by each of the `learned_tensors`.

    `planes` is the picture of `search`'s pyramid, (height, width, 3) in levels.
    """
    networks = _LearningNetworks(network, tensors)
    levels = list(coded_levels(networks, search.canvas, search, search.threads, TapedLevel))
    finest = levels[-1]
    siren = coded_siren(networks)
    siren_gradient = _LearningSiren(siren)
    grad_state = aligned_zeros(finest.state.shape, np.float32)
    for tile in (Tile(finest, window, taped=True) for window in tile_windows(finest)):
        grad_head = through_siren(tile, siren, siren_gradient, planes[tile.pixels])
        finest.grid.view(grad_state)[tile.region] += through_network(tile, grad_head)[0]
    while levels:
        level = levels.pop()
        gradient = LevelGradient(level, search, grad_state)
        if level.index:
            _corrected_gradient(level, search, gradient.grad_planes)
        gradient.backpropagate()
        if level.canvas.reference:
            level.context.refer.back(grad_state, level.grid.positions())
        for rows in reversed(level.grid.row_batches()):
            level.entry.back(grad_state, level.grid.positions(rows))
        if levels:
            grad_state = gradient.parent_state_gradient()
    by_name = networks.gradients()
    for number, (by_layer, scale) in enumerate(
        zip(siren_gradient.by_layers, SIREN_SCALES, strict=True)
    ):
        is_sine = number < len(siren.layers) - 1
        by_name[f"siren.{number}"] = by_layer * (scale * siren.w0 if is_sine else scale)
    return {x: by_name.get(x, 0 * tensors[x]) for x in learned_tensors(network)}
