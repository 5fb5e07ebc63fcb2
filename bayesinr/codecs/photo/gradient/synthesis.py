"""The backward pass of synthesis: from a picture's squared error to the finest wavelet level.

Going forward, the inverse wavelet transform gives a *rough* picture. The synthesis network reads
its fine detail and the context model's *state*, at a position for each 2x2 pixels. The network's
*head* gives each pixel a change and some features. A SIREN reads those, and the pixel's differences
from its neighbours, and adds a last correction. All of it runs in overlapping tiles.

`grad_x` is the gradient of the error, in nats, with respect to `x`. The rough picture is counted in
quantiser steps, and a *ratio* is a local step over that one. The `wanted` picture is (rows,
columns, 3), on the scale of 8-bit samples.
"""

import numpy as np

from bayesinr.codecs.photo.layout import CHANGE_SCALE, LEARNED_FEATURES, NEIGHBOURS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.pooling import box_sums
from bayesinr.codecs.photo.synthesis import (
    COLOUR_UNIT,
    Strip,
    Tile,
    Window,
    tile_windows,
)
from bayesinr.codecs.photo.synthesis_kernels import BORDER, HEAD_CHANNELS
from bayesinr.inr.network.backward import SirenGradient
from bayesinr.inr.network.inference import Siren
from bayesinr.kernels.jit import kernel, vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, aligned_zeros, steps
from bayesinr.runtime.threads import Threads
from bayesinr.step_size import ERROR_WEIGHT

_NEIGHBOURS = np.array(NEIGHBOURS)
# The SIREN's features are the head's, the differences from neighbours, and the pixel's own colour.
_DIFFERENCES = slice(LEARNED_FEATURES, -3)
_COLOUR = slice(-3, None)


def error_gradient(
    level: Level, siren: Siren, wanted: np.ndarray, threads: Threads
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradient of the finest level's rough picture, and that of its state.

    The first is (height, width, 3), and the second has the shape of `level.state`.
    """
    siren_gradient = SirenGradient(siren)
    rows, columns = level.grid
    grad_picture = np.zeros((2 * (rows + BORDER), 2 * (columns + BORDER), 3), np.float32)
    grad_state = aligned_zeros(level.state.shape, np.float32)

    def tile_gradients(window: Window) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
        """Return the positions that a tile reads, and the gradients of its planes and its state."""
        tile = Tile(level, window, taped=True)
        height, width, _ = tile.planes.shape
        grad_planar = np.zeros((3, height, width + LANES), np.float32)
        grad_head = through_siren(tile, siren, siren_gradient, wanted[tile.pixels], grad_planar)
        grad_planes = np.ascontiguousarray(grad_planar[..., :width].transpose(1, 2, 0))
        grad_tile_state, grad_patches = through_network(tile, grad_head)
        _through_detail(tile, grad_patches, grad_planes)
        return tile.region, grad_planes, grad_tile_state

    for region, grad_planes, grad_tile_state in threads.imap(tile_gradients, tile_windows(level)):
        pixels = tuple(slice(2 * span.start, 2 * (span.stop + BORDER)) for span in region)
        grad_picture[pixels] += grad_planes
        level.grid.view(grad_state)[region] += grad_tile_state
    return _without_border(grad_picture, level.size), grad_state


def through_siren(
    tile: Tile,
    siren: Siren,
    siren_gradient: SirenGradient,
    wanted: np.ndarray,
    grad_planar: np.ndarray | None = None,
) -> np.ndarray:
    """Return the gradient of a tile's `head_outputs`, for the error against its `wanted` pixels.

    `grad_planar` gains what reaches the rough picture without passing the head. It is like the
    tile's planes, but (3, rows, columns), and each row is a vector longer.
    """
    width = tile.size[1]
    grad_channels = np.zeros((HEAD_CHANNELS, 2 * tile.grid.rows, 2 * tile.grid.columns), np.float32)
    for strip in tile.strips():
        grad_output = _output_gradient(tile, strip, siren, wanted)
        _, row_count, padded_width = grad_output.shape
        planar_shape = (-1, row_count, padded_width)
        grad_features = siren_gradient(strip.features, grad_output.reshape(3, -1)).reshape(
            planar_shape
        )
        top = tile.top + strip.rows.start
        pixels = np.s_[:, top : top + row_count, tile.left : tile.left + width]
        grad_channels[:3][pixels] = CHANGE_SCALE * grad_output[..., :width]
        grad_channels[3:][pixels] = grad_features[:LEARNED_FEATURES, :, :width]
        if grad_planar is not None:
            softened = strip.features.reshape(planar_shape)[_DIFFERENCES]
            grad_softened = grad_features[_DIFFERENCES]
            if tile.ratios.size > 1:
                grad_softened /= strip.ratios
            _through_differences(
                softened, grad_softened, _NEIGHBOURS, top + BORDER, tile.left + BORDER, grad_planar
            )
            from_colour = grad_features[_COLOUR] * (tile.level.canvas.step / COLOUR_UNIT)
            grad_pixels = grad_output / strip.ratios + from_colour
            grad_planar[:, BORDER:, BORDER:][pixels] += grad_pixels[..., :width]
    grad_head = np.zeros(tile.head_outputs.shape, np.float32)
    _gather_corners(grad_channels, grad_head)
    return grad_head


def through_network(tile: Tile, grad_head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients of a taped tile's inputs: the state, and the 4x4 patches of the detail.

    Each is (rows, columns, channels), over all the positions that the tile reads.
    """
    networks, grid, positions = tile.level.networks, tile.grid, tile.positions
    grad_activations = aligned_zeros((grid.size, networks.stem.width), np.float32)
    grad_outputs = grad_head.reshape(len(positions), -1)
    networks.head.back(grad_outputs, tile.head_rows, into=grad_activations, at=tile.head_positions)
    taped_blocks = zip(networks.blocks, tile.block_positions, tile.gates, strict=True)
    for block, block_positions, gates in reversed(list(taped_blocks)):
        grad_mixed = block.back(grad_activations, block_positions, replay=gates)
        block.unmix(grad_mixed, block_positions, tile.window_offsets, grad_activations)
        del grad_mixed  # The next block can then use its memory.
    grad_inputs = networks.stem.back(grad_activations, positions).reshape(*grid, -1)
    grad_state, grad_patches = np.split(grad_inputs, [networks.stem.width], 2)
    return grad_state, grad_patches


def _output_gradient(tile: Tile, strip: Strip, siren: Siren, wanted: np.ndarray) -> np.ndarray:
    """Return the gradient of the SIREN's output in a strip, (3, rows, columns). Padding gets 0."""
    canvas = tile.level.canvas
    width = tile.size[1]
    gradient = strip.reconstruct(siren)
    gradient[..., :width] -= wanted[strip.rows].transpose(2, 0, 1) / canvas.step
    gradient[..., width:] = 0
    gradient[canvas.colour_count :] = 0
    gradient *= 2 * ERROR_WEIGHT / strip.ratios
    return gradient


def _through_detail(tile: Tile, grad_patches: np.ndarray, grad_planes: np.ndarray) -> None:
    """Add to the gradient of a tile's planes what comes back through the patches of their detail.

    The detail `d` is a pixel less its 3x3 mean, and a patch holds `d / sqrt(|d| + 1)`.
    """
    grid = tile.grid
    grad_compressed = np.zeros((2 * grid.rows + 2, 2 * grid.columns + 2, 3), np.float32)
    # A patch is four squares of 2x2 pixels. One square of every patch covers each pixel once.
    squares = grad_patches.reshape(*grid, 2, 2, 2, 2 * 3)
    for y, x in np.ndindex(2, 2):
        rows = slice(2 * y, 2 * (y + grid.rows))
        columns = slice(2 * x, 2 * (x + grid.columns))
        square = squares[:, :, y, :, x].swapaxes(1, 2)
        grad_compressed[rows, columns] += square.reshape(2 * grid.rows, -1, 3)
    size = np.abs(tile.detail) + 1
    grad_detail = (
        grad_compressed[1:-1, 1:-1] * (size + 1) / (2 * size * np.sqrt(size) * tile.ratios)
    )
    grad_planes[2:-2, 2:-2] += grad_detail
    grad_planes[1:-1, 1:-1] -= box_sums(np.pad(grad_detail, ((2, 2), (2, 2), (0, 0)))) / 9


def _without_border(grad_picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a picture's gradient cut to its `size`. Its border is added to the edges it copies."""
    for length in size:  # Each round folds the rows in, and transposes.
        grad_picture[BORDER] += grad_picture[:BORDER].sum(0)
        grad_picture[BORDER + length - 1] += grad_picture[BORDER + length :].sum(0)
        grad_picture = grad_picture[BORDER : BORDER + length].swapaxes(0, 1)
    return grad_picture


@kernel
def _gather_corners(channels: np.ndarray, head: np.ndarray) -> None:
    """Copy (channels, rows, columns) of pixels to the head's four outputs for each channel."""
    for row in range(head.shape[0]):
        for channel in range(len(channels)):
            upper = channels[channel, 2 * row]
            lower = channels[channel, 2 * row + 1]
            for column in range(head.shape[1]):
                head[row, column, 4 * channel] = upper[2 * column]
                head[row, column, 4 * channel + 1] = upper[2 * column + 1]
                head[row, column, 4 * channel + 2] = lower[2 * column]
                head[row, column, 4 * channel + 3] = lower[2 * column + 1]


@vector_kernel
def _through_differences(
    softened: Array,
    grad_softened: Array,
    neighbours: Array,
    top: Int,
    left: Int,
    grad_planar: Array,
) -> None:
    """Add to `grad_planar` what comes back through a strip's differences from neighbouring pixels.

    A difference `d` was softened to `s = d / sqrt(1 + d**2 / 4)`, whose slope is `(1 - s**2 / 4) **
    1.5`. `softened` is (neighbours, rows, columns), and `neighbours` has a row of (colour, down,
    right) for each. The strip starts at `top` and `left` in `grad_planar`.
    """
    for number in steps(neighbours.shape[0]):
        colour, down, right = (neighbours.integer(number, n) for n in range(3))
        for row in steps(softened.shape[1]):
            at_neighbour = (top + row + down, left + right, 1)
            at_pixel = (top + row, left, -1)
            for y, first_x, sign in (at_neighbour, at_pixel):
                for x in steps(softened.shape[2], LANES):
                    value = softened[number, row, x]
                    flatness = value.times_plus(value * -0.25, 1).clamp(1e-12, 1)
                    share = (
                        grad_softened[number, row, x]
                        * flatness
                        * flatness
                        * flatness.inverse_root()
                    )
                    target = (colour, y, first_x + x)
                    grad_planar[target] = share.times_plus(sign, grad_planar[target])
