"""A level's gradient, carried on to its coefficients and to its low band."""

import numpy as np

from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.gradient import kernels as at_sites
from bayesinr.codecs.photo.gradient.context_model import LevelGradient
from bayesinr.codecs.photo.layout import BEND_X, BEND_Y, LOW, PASSES, WINDOW, Entry
from bayesinr.codecs.photo.level import Passed, differences
from bayesinr.codecs.photo.pyramid import unlift_transposed


class CoefficientGradient(LevelGradient):
    fits_scale = False

    def coefficient_gradients(self, by_corners: list[np.ndarray]) -> list[np.ndarray]:
        """By the three detail bands, in local steps. `by_corners` is by the finer picture."""
        level = self.level
        for band, corner in zip(level.bands(self.grad_planes), by_corners, strict=True):
            band[:] = corner
        unlift_transposed(level.bands(self.grad_planes))
        level.scale_up(self.grad_planes[1:4])
        self._results = [np.zeros((*shape, 3), np.float32) for shape in level.shapes[1:]]
        self.backpropagate()
        return self._results

    def _reached(
        self, passed: Passed, by_values: np.ndarray, by_means: np.ndarray, by_inputs: np.ndarray
    ) -> None:
        number, (places, cells), luma = passed[:3]
        planes, by_planes = self.level.coded.reshape(-1, 3), self.grad_planes.reshape(-1, 3)
        given = planes, places, self.level.taps(number), luma.head
        at_sites.to_taps(*given, by_means, by_inputs, self.width, by_planes)
        by_values[:, 3 if self.level.canvas.colour else 1 :] = 0
        self._results[PASSES[number].band - 1].reshape(-1, 3)[cells] = by_values

    def low_band_gradient(self) -> np.ndarray:
        """By the low band, which is the coarser level's picture."""
        grid, level = self.grid, self.level
        by_features = level.entry.back(self.by_state, grid.positions()).reshape(*grid, -1)
        by_lumas = np.zeros((grid.rows + 2, grid.columns + 2, 4), np.float32)
        for number, (down, right) in enumerate(WINDOW):
            shifted = by_lumas[1 + down :, 1 + right :][: grid.rows, : grid.columns]
            shifted += by_features[..., 4 * number : 4 * number + 4]
        # From here on a kind of difference, and then a colour, come first.
        by_chroma, by_sizes, by_together, by_colour = (
            np.ascontiguousarray(by_features[..., x.at].transpose(2, 0, 1))
            for x in (Entry.CHROMA, Entry.BENDS, Entry.TOGETHER, Entry.LOW)
        )
        low = grid.view(self.level.coded[LOW])
        raw = np.ascontiguousarray(np.stack([*differences(low)]).transpose(0, 3, 1, 2))
        ratios = np.stack([level.grid_ratios(colour) for colour in range(3)])
        raw /= ratios
        size = np.abs(raw) + 1
        slopes, by_raw = np.copysign(np.log(size[::2]), raw[::2]), np.empty_like(raw)
        by_raw[:, 0], by_raw[:, 1:] = (
            by_lumas[1:-1, 1:-1].transpose(2, 0, 1),
            by_chroma.reshape(4, 2, *grid),
        )
        by_raw[1::2] += np.sign(raw[1::2]) * by_sizes.reshape(2, 3, *grid)
        by_raw[::2, 0] += (slopes[:, 1:] * by_together).sum(1) / 4
        by_raw[::2, 1:] += slopes[:, :1] * by_together / 4
        by_raw /= size
        by_low = grid.view(self.grad_planes[LOW]).transpose(2, 0, 1) + by_colour * (
            level.to_colour / UNIT
        )
        for axis, plane, by_slope, by_bend in zip(
            (2, 1), (BEND_X, BEND_Y), by_raw[::2], by_raw[1::2], strict=True
        ):
            by_bend += grid.view(self.grad_planes[plane]).transpose(2, 0, 1)
            samples, by_slopes, by_bends = (
                x.swapaxes(0, axis) for x in (by_low, by_slope / ratios, by_bend / ratios)
            )
            by_steps = by_slopes[:-1] + by_bends[:-1] - by_bends[1:]
            samples[1:] += by_steps
            samples[:-1] -= by_steps
        return by_low.transpose(1, 2, 0)
