"""The gradient of the picture's error, back through the SIREN and the synthesis network."""

from collections.abc import Iterator

import numpy as np

from bayesinr.codecs.photo.layout import CHANGE_SCALE, LEARNED_FEATURES, NEIGHBOURS
from bayesinr.codecs.photo.level import Level
from bayesinr.codecs.photo.pooling import box_sums
from bayesinr.codecs.photo.synthesis import BORDER, Piece, Tile, Window, finish, tile_windows
from bayesinr.inr.drawing import Siren, SirenGradient
from bayesinr.kernels.compiling import vector_kernel
from bayesinr.kernels.lanes import LANES, Array, Int, aligned_zeros, steps
from bayesinr.runtime.threads import Threads
from bayesinr.settings import ERROR_WEIGHT

_NEIGHBOURS = np.array(NEIGHBOURS)


@vector_kernel
def _to_neighbours(
    gaps: Array, by_gaps: Array, neighbours: Array, top: Int, left: Int, by_planes: Array
) -> None:
    """`gaps` are the flattened differences, whose slope follows from their value."""
    for number in steps(neighbours.shape[0]):
        colour, down, right = (neighbours.integer(number, n) for n in range(3))
        for row in steps(gaps.shape[1]):
            for y, first, sign in ((top + row + down, left + right, 1), (top + row, left, -1)):
                for x in steps(gaps.shape[2], LANES):
                    gap = gaps[number, row, x]
                    flat = gap.times_plus(gap * -0.25, 1).clamp(1e-12, 1)
                    share = by_gaps[number, row, x] * flat * flat * flat.inverse_root()
                    at = colour, y, first + x
                    by_planes[at] = share.times_plus(sign, by_planes[at])


def _by_outputs(tile: Tile, siren: Siren, wanted: np.ndarray) -> Iterator[tuple[Piece, np.ndarray]]:
    """Each piece, and the gradient by the SIREN's output there."""
    canvas, width = tile.level.canvas, tile.size[1]
    for piece in tile.pieces():
        by_output = finish(piece, siren)
        by_output[..., :width] -= wanted[piece.rows].transpose(2, 0, 1) / canvas.step
        by_output[..., width:] = by_output[3 if canvas.colour else 1 :] = 0
        by_output *= 2 * ERROR_WEIGHT / piece.ratios
        yield piece, by_output


def through_siren(
    tile: Tile,
    siren: Siren,
    gradient: SirenGradient,
    wanted: np.ndarray,
    by_planes: np.ndarray | None = None,
) -> np.ndarray:
    """By the tile's `learned`. Adds to `by_planes`, which is planar and a vector too wide."""
    canvas, width = tile.level.canvas, tile.size[1]
    by_learned = np.zeros((3 + LEARNED_FEATURES, 2 * tile.grid.rows, 2 * tile.grid.columns), "f4")
    for piece, by_output in _by_outputs(tile, siren, wanted):
        shape, top = (-1, *by_output.shape[1:]), tile.top + piece.rows.start
        by_features = gradient(piece.features, by_output.reshape(3, -1)).reshape(shape)
        own = ..., slice(top, top + shape[1]), slice(tile.left, tile.left + width)
        by_learned[:3][own] = CHANGE_SCALE * by_output[..., :width]
        by_learned[3:][own] = by_features[:LEARNED_FEATURES, :, :width]
        if by_planes is not None:
            gaps, by_gaps = (
                x[LEARNED_FEATURES:-3] for x in (piece.features.reshape(shape), by_features)
            )
            by_gaps /= piece.ratios
            _to_neighbours(gaps, by_gaps, _NEIGHBOURS, top + BORDER, tile.left + BORDER, by_planes)
            by_own = by_output / piece.ratios + by_features[-3:] * (canvas.step / 128)
            by_planes[:, BORDER:, BORDER:][own] += by_own[..., :width]
    by_head = np.zeros(tile.learned.shape, np.float32)
    for y, x in np.ndindex(2, 2):
        by_pixel = by_learned[:, y::2, x::2].transpose(1, 2, 0)
        by_head[..., 2 * y + x : 4 * len(by_learned) : 4] = by_pixel
    return by_head


def through_network(tile: Tile, by_head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By the state, and by the patches of the detail."""
    networks, grid, places = tile.level.networks, tile.grid, tile.places
    by_x = aligned_zeros((grid.size, networks.stem.width), np.float32)
    networks.head.back(by_head.reshape(len(places), -1), into=by_x, at=places)
    for block, gates in zip(networks.blocks[::-1], tile.gates[::-1], strict=True):
        block.unmix(block.back(by_x, places, replay=gates), places, tile.near, by_x)
    by_inputs = networks.stem.back(by_x, places).reshape(*grid, -1)
    by_state, by_patches = np.split(by_inputs, [networks.stem.width], 2)
    return by_state, by_patches


def _through_detail(tile: Tile, by_patches: np.ndarray, by_planes: np.ndarray) -> None:
    grid = tile.grid
    by_squashed = np.zeros((2 * grid.rows + 2, 2 * grid.columns + 2, 3), np.float32)
    for y, x in np.ndindex(2, 2):  # A patch is four squares of 2x2 pixels, and each tiles.
        square = by_patches.reshape(*grid, 2, 2, 2, 6)[:, :, y, :, x].swapaxes(1, 2)
        rows, columns = slice(2 * y, 2 * (y + grid.rows)), slice(2 * x, 2 * (x + grid.columns))
        by_squashed[rows, columns] += square.reshape(2 * grid.rows, -1, 3)
    size = np.abs(tile.detail) + 1
    by_detail = by_squashed[1:-1, 1:-1] * (size + 1) / (2 * size * np.sqrt(size) * tile.ratios)
    by_planes[2:-2, 2:-2] += by_detail
    by_planes[1:-1, 1:-1] -= box_sums(np.pad(by_detail, ((2, 2), (2, 2), (0, 0)))) / 9


def error_gradient(
    level: Level, siren: Siren, planes: np.ndarray, threads: Threads
) -> tuple[np.ndarray, np.ndarray]:
    """By the finest level's picture and by its state. `planes`, in levels, is what is wanted."""
    gradient, (rows, columns) = SirenGradient(siren), level.grid
    by_picture = np.zeros((2 * (rows + BORDER), 2 * (columns + BORDER), 3), np.float32)
    by_state = aligned_zeros(level.state.shape, np.float32)

    def of_tile(window: Window) -> tuple[tuple[slice, ...], np.ndarray, np.ndarray]:
        tile = Tile(level, window, taped=True)
        height, width, _ = tile.planes.shape
        by_planar = np.zeros((3, height, width + LANES), np.float32)
        by_head = through_siren(tile, siren, gradient, planes[tile.pixels], by_planar)
        by_planes = np.ascontiguousarray(by_planar[..., :width].transpose(1, 2, 0))
        by_own_state, by_patches = through_network(tile, by_head)
        _through_detail(tile, by_patches, by_planes)
        return tile.region, by_planes, by_own_state

    for region, by_planes, by_own_state in threads.imap(of_tile, tile_windows(level)):
        by_picture[tuple(slice(2 * x.start, 2 * (x.stop + BORDER)) for x in region)] += by_planes
        level.grid.view(by_state)[region] += by_own_state
    for length in level.size:  # The picture repeats at its edges.
        by_picture[BORDER] += by_picture[:BORDER].sum(0)
        by_picture[BORDER + length - 1] += by_picture[BORDER + length :].sum(0)
        by_picture = by_picture[BORDER : BORDER + length].swapaxes(0, 1)
    return by_picture, by_state
