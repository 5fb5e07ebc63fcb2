"""A level's walk, backwards. An activation counts as itself over `UNIT`.

No activation was kept: a rectified network's gradient needs only a bit for each hidden unit.
Rounding, and the limits that a few activations in a thousand meet, count as a slope of 1.
"""

import numpy as np

from bayesinr.codecs.photo.arithmetic import SCALES, UNIT
from bayesinr.codecs.photo.latents import Search
from bayesinr.codecs.photo.layout import BEND_X, BEND_Y, LEVEL_KINDS, LOW, PASSES, SEEN, WINDOW
from bayesinr.codecs.photo.pyramid import unlift_transposed
from bayesinr.codecs.photo.refinement import sites as at_sites
from bayesinr.codecs.photo.walk import CORRECTION_SCALE, Advanced, Level, Passed, differences
from bayesinr.entropy.symbols import TABLES
from bayesinr.kernels.lanes import LANES, aligned_zeros
from bayesinr.kernels.network import Network


class LevelGradient:
    def __init__(
        self, level: Level, search: Search, by_corners: list[np.ndarray], by_state: np.ndarray
    ) -> None:
        assert level.tape
        self.level, self.tape, self.search, self.by_state = level, level.tape, search, by_state
        self.networks, self.grid, self.width = level.networks, level.grid, level.state.shape[1]
        self.by_planes = np.zeros_like(level.planes)
        for band, corner in zip(level.bands(self.by_planes), by_corners, strict=True):
            band[:] = corner

    def _add(self, network: Network, gradient: np.ndarray, places: np.ndarray) -> None:
        network.transposed(gradient, add_to=self.by_state, at=places)

    def _retreat(self, block: Network, step: Advanced) -> np.ndarray:
        by_inputs = block.transposed(self.by_state, step.places, replay=step.gates)
        block.unmix(by_inputs, step.places, self.level.cross, self.by_state)
        return by_inputs

    def by_coefficients(self) -> list[np.ndarray]:
        level = self.level
        unlift_transposed(level.bands(self.by_planes))
        if level.index:
            self._uncorrect()
        results = [np.zeros((*shape, 3), np.float32) for shape in level.shapes[1:]]
        while self.tape.passes:
            passed = self.tape.passes.pop()
            cells = passed.sites.cells
            results[PASSES[passed.number].band - 1].reshape(-1, 3)[cells] = self._unpass(passed)
        for step in self.tape.opening:
            self._retreat(self.networks.opening, step)
        return results

    def _uncorrect(self) -> None:
        by_changes = np.zeros((self.grid.size, LANES), np.float32)
        colours = 3 if self.level.canvas.colour else 1
        for number in range(4):
            by_band = self.by_planes[number, :, :colours]
            by_changes[:, 3 * number : 3 * number + colours] = by_band * (CORRECTION_SCALE * UNIT)
        for phase in (1, 0):
            for step in self.tape.closing[phase]:
                self._add(self.networks.correct[phase], by_changes[step.places], step.places)
                self._retreat(self.networks.closing[phase], step)

    def _unpass(self, passed: Passed) -> np.ndarray:
        number, (places, cells), luma, chroma, gates = passed
        networks, band, taps = (
            self.networks.passes[number],
            PASSES[number].band,
            self.level.taps(number),
        )
        planes, inside = self.tape.planes.reshape(-1, 3), slice(len(cells))
        wanted = self.search.wanted(self.level.index, band, cells)
        by_news = networks.absorb.transposed(self.by_state, places)
        by_values = self.by_planes[band].take(places[inside], 0)
        by_means = np.zeros((len(places), 3), np.float32)

        def to_head(coded: tuple[np.ndarray, ...]) -> np.ndarray:
            by_head = np.zeros(coded[0].shape, np.float32)
            own, lead = (tuple(x[inside] for x in rows) for rows in (coded, luma))
            given = own, wanted, lead, by_news, TABLES.yes, SCALES
            at_sites.through_coded(*given, by_values, by_means, by_head)
            return by_head

        if self.level.canvas.colour:
            by_inputs = networks.chroma.transposed(to_head(chroma), replay=gates[1])
            networks.chroma.unmix(by_inputs, places, self.level.cross[:1], self.by_state)
            by_news[:, :SEEN] += by_inputs[:, self.width : self.width + SEEN]
        by_head = to_head(luma)
        at_sites.to_tap_weights(planes, places, taps, by_means, by_head)
        self._add(networks.luma, by_head, places)
        by_inputs = self._retreat(networks.block, Advanced(places, gates[0]))
        by_planes = self.by_planes.reshape(-1, 3)
        at_sites.to_taps(
            planes, places, taps, luma.head, by_means, by_inputs, self.width, by_planes
        )
        by_values[:, 3 if self.level.canvas.colour else 1 :] = 0
        return by_values

    def by_parent(self) -> tuple[np.ndarray, np.ndarray]:
        """By the low band, which is the coarser level's picture, and by that level's state."""
        grid, parent = self.grid, self.grid.parent
        by_handed = aligned_zeros((parent.size, self.width), np.float32)
        for y, x in np.ndindex(2, 2):
            children = grid.view(self.by_state)[y::2, x::2]
            parent.view(by_handed, children.shape[:2])[:] += children
        return self._by_low(), self.networks.inherit.transposed(by_handed)

    def _by_low(self) -> np.ndarray:
        grid, level = self.grid, self.level
        network = self.networks.enter[min(level.index, LEVEL_KINDS - 1)]
        by_features = network.transposed(self.by_state, grid.places()).reshape(*grid, -1)
        by_lumas = np.zeros((grid.rows + 2, grid.columns + 2, 4), np.float32)
        for number, (down, right) in enumerate(WINDOW):
            shifted = by_lumas[1 + down :, 1 + right :][: grid.rows, : grid.columns]
            shifted += by_features[..., 4 * number : 4 * number + 4]
        # From here on a kind of difference, and then a colour, come first.
        rest = np.ascontiguousarray(by_features[..., 36:55].transpose(2, 0, 1))
        low = grid.view(self.tape.planes[LOW])
        raw = np.ascontiguousarray(np.stack([*differences(low)]).transpose(0, 3, 1, 2))
        size = np.abs(raw) + 1
        slopes, by_raw = np.copysign(np.log(size[::2]), raw[::2]), np.empty_like(raw)
        by_raw[:, 0], by_raw[:, 1:] = (
            by_lumas[1:-1, 1:-1].transpose(2, 0, 1),
            rest[:8].reshape(4, 2, *grid),
        )
        by_raw[1::2] += np.sign(raw[1::2]) * rest[8:14].reshape(2, 3, *grid)
        by_raw[::2, 0] += (slopes[:, 1:] * rest[14:16]).sum(1) / 4
        by_raw[::2, 1:] += slopes[:, :1] * rest[14:16] / 4
        by_raw /= size
        by_low = grid.view(self.by_planes[LOW]).transpose(2, 0, 1) + rest[16:] * (
            level.to_colour / UNIT
        )
        for axis, plane, by_slope, by_bend in zip(
            (2, 1), (BEND_X, BEND_Y), by_raw[::2], by_raw[1::2], strict=True
        ):
            by_bend += grid.view(self.by_planes[plane]).transpose(2, 0, 1)
            samples, by_slopes, by_bends = (
                x.swapaxes(0, axis) for x in (by_low, by_slope, by_bend)
            )
            by_steps = by_slopes[:-1] + by_bends[:-1] - by_bends[1:]
            samples[1:] += by_steps
            samples[:-1] -= by_steps
        return by_low.transpose(1, 2, 0)
