"""The gradient of a picture's cost with respect to one level's wavelet coefficients.

A coefficient changes the picture, and through the context model it changes the rate of later ones.
The low band is the coarser level's picture, so its gradient is where that level's begins. The model
reads the low band through four *differences*: the *slope* to the next sample and the *bend* of that
slope, along the rows and then along the columns.

`grad_x` is the gradient, in nats, with respect to `x`. A *ratio* is a local quantiser step over the
file's step. The detail bands are counted in local steps, and the low band in the file's.
"""

import numpy as np

from bayesinr.codecs.photo.arithmetic import UNIT
from bayesinr.codecs.photo.gradient import kernels
from bayesinr.codecs.photo.gradient.context_model import LevelGradient
from bayesinr.codecs.photo.layout import ACROSS, BEND_X, BEND_Y, LOW, PASSES, WINDOW, Entry
from bayesinr.codecs.photo.level import differences
from bayesinr.codecs.photo.pyramid import unlift_transposed
from bayesinr.codecs.photo.runs import RunRecord

_SLOPES = slice(0, None, 2)  # Among the four differences.
_BENDS = slice(1, None, 2)


class CoefficientGradient(LevelGradient):
    """Carries a level's gradient on from its states to its coefficients, as refinement needs."""

    fits_scale = False

    def coefficient_gradients(self, grad_corners: list[np.ndarray]) -> list[np.ndarray]:
        """Go back through the level, and return each detail band's gradient, (rows, columns, 3).

        `grad_corners` is the gradient of the finer picture, as the four corners of each 2x2 pixels.
        """
        level = self.level
        grad_bands = level.bands(self.grad_planes)
        for grad_band, grad_corner in zip(grad_bands, grad_corners, strict=True):
            grad_band[:] = grad_corner
        unlift_transposed(grad_bands)
        level.scale_up(self.grad_planes[ACROSS:BEND_X])
        self._grad_details = [
            np.zeros((*size, 3), np.float32) for size in level.band_sizes[ACROSS:]
        ]
        self.backpropagate()
        return self._grad_details

    def _finish_run(
        self, record: RunRecord, grad: kernels.RunGradients, grad_block_inputs: np.ndarray
    ) -> None:
        """Store a run's gradient, and add to that of the values that it was predicted from."""
        kernels.to_taps(
            self._taps(record, self.level.coded),
            record.luma.head,
            grad.means,
            grad_block_inputs,
            self.state_width,
            self.grad_planes.reshape(-1, 3),
        )
        grad.values[:, self.level.canvas.colour_count :] = 0
        grad_band = self._grad_details[PASSES[record.pass_number].band - ACROSS]
        grad_band.reshape(-1, 3)[record.run.band_indices] = grad.values

    def low_band_gradient(self) -> np.ndarray:
        """Return the low band's gradient, (rows, columns, 3), after `coefficient_gradients`."""
        grid, level = self.grid, self.level
        grad_features = level.entry.back(self.grad_state, grid.positions()).reshape(*grid, -1)
        grad_features = _planar(grad_features)
        # From here on, arrays are (3 colours, rows, columns), or a stack of those.
        ratios = np.stack([level.grid_ratios(colour) for colour in range(3)])
        grad_differences = self._difference_gradients(grad_features, ratios)
        from_colour = grad_features[Entry.LOW.at] * (level.colour_scale / UNIT)
        grad_low = grid.view(self.grad_planes[LOW]).transpose(2, 0, 1) + from_colour
        for number, (axis, bend_plane) in enumerate([(2, BEND_X), (1, BEND_Y)]):
            grad_slope = grad_differences[_SLOPES][number]
            grad_bend = grad_differences[_BENDS][number]
            grad_bend += grid.view(self.grad_planes[bend_plane]).transpose(2, 0, 1)  # As a tap.
            _through_differences(grad_slope / ratios, grad_bend / ratios, axis, grad_low)
        return grad_low.transpose(1, 2, 0)

    def _difference_gradients(self, grad_features: np.ndarray, ratios: np.ndarray) -> np.ndarray:
        """Return the gradient of the four differences in local steps, as (4, 3, rows, columns).

        `grad_features` is that of the `Entry` features, (features, rows, columns). They are made of
        the differences once those are *squashed*, to sign(x) log(1 + |x|).
        """
        grid = self.grid
        low = grid.view(self.level.coded[LOW])
        values = np.ascontiguousarray(np.stack(list(differences(low))).transpose(0, 3, 1, 2))
        values /= ratios
        one_plus_sizes = np.abs(values) + 1
        squashed_slopes = np.copysign(np.log(one_plus_sizes[_SLOPES]), values[_SLOPES])

        # Each position read luma's differences in a 3x3 window, and chroma's at its middle.
        grad_luma = np.zeros((4, grid.rows + 2, grid.columns + 2), np.float32)
        for number, (down, right) in enumerate(WINDOW):
            shifted = grad_luma[:, 1 + down :, 1 + right :][:, : grid.rows, : grid.columns]
            shifted += grad_features[4 * number : 4 * number + 4]
        grad = np.empty_like(values)
        grad[:, 0] = grad_luma[:, 1:-1, 1:-1]
        grad[:, 1:] = grad_features[Entry.CHROMA.at].reshape(4, 2, *grid)

        # It also read the sizes of the bends, and the products of luma's slopes with each chroma's.
        grad_sizes = grad_features[Entry.BENDS.at].reshape(2, 3, *grid)
        grad[_BENDS] += np.sign(values[_BENDS]) * grad_sizes
        grad_products = grad_features[Entry.TOGETHER.at]
        grad[_SLOPES, 0] += (squashed_slopes[:, 1:] * grad_products).sum(1) / 4
        grad[_SLOPES, 1:] += squashed_slopes[:, :1] * grad_products / 4
        grad /= one_plus_sizes  # The slope of squashing.
        return grad


def _planar(features: np.ndarray) -> np.ndarray:
    """Return those `Entry` features that the low band decides, as (features, rows, columns)."""
    rows, columns, _ = features.shape
    count = Entry.LOW.at.stop
    planar = np.empty((count, rows, columns), np.float32)
    for row in range(rows):  # One row stays in the cache while it is transposed.
        planar[:, row] = features[row, :, :count].T
    return planar


def _through_differences(
    grad_slope: np.ndarray, grad_bend: np.ndarray, axis: int, grad_low: np.ndarray
) -> None:
    """Add to `grad_low` what comes back through its slope and its bend along one axis."""
    grad_slopes = grad_slope.swapaxes(0, axis)
    grad_bends = grad_bend.swapaxes(0, axis)
    grad_samples = grad_low.swapaxes(0, axis)
    # A slope is also a term of its own bend, and of the next. The last slope is a constant 0.
    whole_grad_slopes = grad_slopes[:-1] + grad_bends[:-1] - grad_bends[1:]
    grad_samples[1:] += whole_grad_slopes
    grad_samples[:-1] -= whole_grad_slopes
