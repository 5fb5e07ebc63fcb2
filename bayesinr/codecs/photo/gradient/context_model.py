"""A level's walk, backwards. An activation counts as itself over `UNIT`.

No activation was kept: a rectified network's gradient needs only a bit for each hidden unit.
Rounding, and the limits that a few activations in a thousand meet, count as a slope of 1.
The features that compare a picture with its reference count as constants.
"""

import numpy as np

from bayesinr.codecs.photo import skip_blocks
from bayesinr.codecs.photo.arithmetic import SCALES, UNIT
from bayesinr.codecs.photo.gradient import kernels as at_sites
from bayesinr.codecs.photo.gradient.tape import TapedLevel
from bayesinr.codecs.photo.layout import COEFFICIENT_FEATURES, PASSES, WEIGHTS
from bayesinr.codecs.photo.level import CORRECTION_SCALE, Advanced, Passed
from bayesinr.codecs.photo.quantiser import TrellisSearch
from bayesinr.entropy.symbols import COLOUR_STRIDE, TABLES
from bayesinr.kernels.lanes import LANES, aligned_zeros
from bayesinr.kernels.network import Network


class LevelGradient:
    """By the states, which is all that the networks' weights need."""

    fits_scale = True

    def __init__(self, level: TapedLevel, search: TrellisSearch, by_state: np.ndarray) -> None:
        self.level, self.search, self.by_state = level, search, by_state
        self.networks, self.grid, self.width = level.context, level.grid, level.state.shape[1]
        self.grad_planes = np.zeros_like(self.level.coded)

    def _add(self, network: Network, gradient: np.ndarray, places: np.ndarray) -> None:
        network.back(gradient, add_to=self.by_state, at=places)

    def _retreat(self, block: Network, step: Advanced) -> np.ndarray:
        by_inputs = block.back(self.by_state, step.places, replay=step.gates)
        block.unmix(by_inputs, step.places, self.level.cross, self.by_state)
        return by_inputs

    def backpropagate(self) -> None:
        """`by_planes` holds the gradient by the corrected bands."""
        if self.level.index:
            self._uncorrect()
        while self.level.passes:
            self._unpass(self.level.passes.pop())
        if self.level.skips:
            self._unskip(self.level.skips)
        for block in reversed(self.networks.openings):
            for step in reversed(self.level.advanced.pop()):
                self._retreat(block, step)

    def _unskip(self, skips: skip_blocks.Skips) -> None:
        by_state, places, asked = self.by_state, skips.places, skip_blocks.asked_places(self.grid)
        self.networks.skip.back(by_state, places, replay=skips.gates, add_to=by_state, at=places)
        by_outputs = np.zeros((*asked.shape, LANES), np.float32)
        by_outputs[..., :3] = skip_blocks.by_outputs(skips, asked.shape)
        self._add(self.networks.flag, by_outputs.reshape(-1, LANES), asked.ravel())

    def _uncorrect(self) -> None:
        by_changes = np.zeros((self.grid.size, LANES), np.float32)
        colours = 3 if self.level.canvas.colour else 1
        by_bands = self.grad_planes[:4] * (CORRECTION_SCALE * UNIT)
        self.level.scale_up(by_bands[:1])
        for number, by_band in enumerate(by_bands):
            by_changes[:, 3 * number : 3 * number + colours] = by_band[:, :colours]
        for phase in (1, 0):
            for step in reversed(self.level.advanced.pop()):
                self._add(self.networks.correct[phase], by_changes[step.places], step.places)
                self._retreat(self.networks.closing[phase], step)

    def _unpass(self, passed: Passed) -> None:
        number, (places, cells), luma, chroma, gates, trusted = passed
        networks, band, taps = (
            self.networks.passes[number],
            PASSES[number].band,
            self.level.taps(number),
        )
        planes, inside = self.level.coded.reshape(-1, 3), slice(len(cells))
        by_news = networks.absorb.back(self.by_state, places)
        by_values = self.grad_planes[band].take(places[inside], 0)
        by_means = np.zeros((len(places), 3), np.float32)

        def to_head(coded: tuple[np.ndarray, ...]) -> np.ndarray:
            by_head = np.zeros(coded[0].shape, np.float32)
            own, lead = (tuple(x[inside] for x in rows) for rows in (coded, luma))
            given = own, lead, by_news, TABLES.yes, SCALES, self.fits_scale
            at_sites.through_coded(*given, by_values, by_means, by_head)
            return by_head

        by_trusts = np.zeros((len(places), LANES), np.float32)
        if self.level.canvas.colour:
            by_head = to_head(chroma)
            if trusted:  # Chroma follows luma's change.
                by_lumas, follows = (
                    by_means[:, 1:] * trusted.luma / 4,
                    np.s_[:, WEIGHTS::COLOUR_STRIDE],
                )
                by_head[follows] -= by_lumas * trusted.trusts[:, 1:]
                by_trusts[:, 1] -= (by_lumas * chroma.head[follows]).sum(1) / UNIT
            by_inputs = networks.chroma.back(by_head, replay=gates[1])
            networks.chroma.unmix(by_inputs, places, self.level.cross[:1], self.by_state)
            by_news[:, :COEFFICIENT_FEATURES] += by_inputs[
                :, self.width : self.width + COEFFICIENT_FEATURES
            ]
        by_head = to_head(luma)
        at_sites.to_tap_weights(planes, places, taps, by_means, by_head)
        if trusted and (known := self.level.referred) is not None:
            by_known = (-by_means * trusted.trusts).astype(np.float32)
            at_sites.to_tap_weights(known.reshape(-1, 3), places, taps, by_known, by_head)
            by_each, trusts = by_means * trusted.misses / UNIT, trusted.trusts[:, :2]
            by_trusts[:, 0] += by_each[:, 0]
            by_trusts[:, 1] += by_each[:, 1] + by_each[:, 2]
            by_trusts[:, :2] *= trusts * (1 - trusts)
            self._add(self.networks.references[number].trust, by_trusts, places)
        self._add(networks.luma, by_head, places)
        by_inputs = self._retreat(networks.block, Advanced(places, gates[0]))
        if trusted:
            self.networks.references[number].refer.back(self.by_state, places)
        self._reached(passed, by_values, by_means, by_inputs)

    def _reached(
        self, passed: Passed, by_values: np.ndarray, by_means: np.ndarray, by_inputs: np.ndarray
    ) -> None:
        """The gradient by a run's coefficients, by their means, and by its block's inputs."""

    def parent_state_gradient(self) -> np.ndarray:
        grid, parent = self.grid, self.grid.parent
        by_handed = aligned_zeros((parent.size, self.width), np.float32)
        for y, x in np.ndindex(2, 2):
            children = grid.view(self.by_state)[y::2, x::2]
            parent.view(by_handed, children.shape[:2])[:] += children
        return self.networks.inherit.back(by_handed)
