"""The kernels around the context model agree with plain numpy, at every edge and on any threads."""

import numpy as np
import pytest
from helpers import photo, quick

import bayesinr
from bayesinr.codecs.photo import grid as grid_module
from bayesinr.codecs.photo import level_picture
from bayesinr.codecs.photo.arithmetic import snap_to_grid, squash
from bayesinr.codecs.photo.canvas import Canvas
from bayesinr.codecs.photo.entry import squashed_differences
from bayesinr.codecs.photo.grid import Grid
from bayesinr.codecs.photo.layout import BEND_X, LOW
from bayesinr.codecs.photo.level import Level, differences
from bayesinr.codecs.photo.networks import networks_of
from bayesinr.codecs.photo.payload import PhotoPayload
from bayesinr.codecs.photo.pyramid import interleave, unlift
from bayesinr.codecs.photo.reader import LatentReader
from bayesinr.codecs.photo.step_map import FLAT, StepMap, cells_of
from bayesinr.codecs.photo.synthesis_kernels import paint_rgb
from bayesinr.decode.file import open_file
from bayesinr.decode.options import DecodeOptions
from bayesinr.decode.part import FilePart
from bayesinr.errors import FormatError
from bayesinr.image.picture import Picture
from bayesinr.image.planes import paint
from bayesinr.runtime.threads import Threads

SIZES = [(1, 1), (1, 2), (2, 1), (1, 7), (6, 1), (2, 2), (3, 3), (4, 5), (5, 4), (37, 50), (50, 37)]


def random_level(size, has_map):
    """Return the finest level of a picture of this size, with random coefficients in its bands."""
    rng = np.random.default_rng(size)
    step_map = FLAT
    if has_map:
        cells = rng.integers(-16, 17, cells_of(*size, 3))
        step_map = StepMap(3, cells, rng.integers(-32, 33, (6, 2)))
    level = Level(networks_of(bayesinr.load_prior()), Canvas(*size, True, 1000, step_map), 0)
    for band in level.bands(level.planes):
        band[:] = np.rint(rng.normal(0, 6, band.shape) ** 5) / 32
    return level


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_a_level_is_undone_to_the_same_bits_as_by_numpy(monkeypatch, size, has_map):
    monkeypatch.setattr(level_picture, "_SAMPLES_TO_SHARE", 1)
    level = random_level(size, has_map)
    level.drop_bends()
    planes = level.planes.copy()
    level.scale_up(planes[1:])
    unlift(level.bands(planes))
    snap_to_grid(planes)
    expected = interleave(level.bands(planes), np.empty((*size, 3), np.float32))

    with Threads(3) as threads:
        level.inverse_transform(threads)
    np.testing.assert_array_equal(level.whole_picture(), expected)
    bordered = np.pad(expected, ((2, 3), (3, 2), (0, 0)), "edge")
    np.testing.assert_array_equal(level.copy_picture(np.empty_like(bordered), -2, -3), bordered)


@pytest.mark.parametrize("has_map", [False, True])
@pytest.mark.parametrize("size", SIZES)
def test_the_differences_of_a_row_are_those_of_the_whole_band(size, has_map):
    level = random_level(size, has_map)
    grid = level.grid
    ratios = level.canvas.map.ratios(0, grid)
    expected = np.stack(list(differences(grid.view(level.planes[LOW]))), 3) / ratios[..., None]
    expected = np.rint(32 * expected) / 32
    luma = np.pad(squash(expected[:, :, 0]), ((1, 1), (0, 0), (0, 0)))
    one_row = Grid(1, grid.columns)
    for row in range(grid.rows):
        line = squashed_differences(level, level.planes[LOW], level.planes, slice(row, row + 1))
        around = line[1:-1].reshape(3, one_row.pitch, 3, 4)[:, : grid.columns]
        np.testing.assert_array_equal(around[1], squash(expected[row]))
        np.testing.assert_array_equal(around[:, :, 0], luma[row : row + 3])
    for axis in (0, 1):
        bends = grid.view(level.planes[BEND_X + axis])
        np.testing.assert_array_equal(bends, expected[..., 2 * axis + 1])


@pytest.mark.parametrize("band_size", [(9, 12), (8, 12), (9, 11), (8, 11), (0, 12)])
@pytest.mark.parametrize("phase", [0, 1])
def test_runs_list_the_band_first_and_leave_out_skipped_positions(monkeypatch, band_size, phase):
    monkeypatch.setattr(grid_module, "RUN_LENGTH", 10)
    grid = Grid(9, 12)
    is_skipped = np.random.default_rng(0).random(grid.size) < 0.3
    expected = {}
    for row, column in np.ndindex(*grid):
        offset = row * grid.pitch + column
        if (row + column) % 2 == phase and not is_skipped[grid.origin + offset]:
            in_band, outside, indices = expected.setdefault(offset // 20, ([], [], []))
            if row < band_size[0] and column < band_size[1]:
                in_band.append(grid.origin + offset)
                indices.append(row * band_size[1] + column)
            else:
                outside.append(grid.origin + offset)
    runs = [(list(x), list(y)) for x, y in grid.runs(phase, band_size, is_skipped)]
    assert runs == [(inside + outside, indices) for inside, outside, indices in expected.values()]


def test_plain_rgb_is_painted_as_any_picture_is():
    planes = np.random.default_rng(0).normal(0, 120, (3, 40, 80)).astype(np.float32)
    planes[:, 0, :3] = [np.nan, np.inf, -np.inf]
    like = Picture(pixels=np.zeros((1, 1, 3), np.uint8))
    expected = np.full((42, 75, 3), 7, np.uint8)
    pixels = expected.copy()
    with np.errstate(invalid="ignore"):
        paint(expected[1:41, 3:72], planes[..., :69], like, colour=True)
    paint_rgb(planes, 1, 3, 69, pixels.reshape(42, -1))
    np.testing.assert_array_equal(pixels, expected)


def test_runs_side_by_side_read_the_same_picture_and_stop_at_damage(monkeypatch):
    monkeypatch.setattr(grid_module, "RUN_LENGTH", 128)  # Each pass then has many runs.
    data = quick(photo(96, 96))
    part = FilePart(open_file(data, None, None, DecodeOptions()), 0, 0)
    payload = PhotoPayload.unpack(part.container.payload)

    def finest_level(latents, thread_count):
        reader = LatentReader(part.container, payload._replace(latents=latents))
        with Threads(thread_count) as threads:
            return reader.read(networks_of(part.prior), threads)

    alone = finest_level(payload.latents, 1)
    together = finest_level(payload.latents, 3)
    np.testing.assert_array_equal(together.state, alone.state)
    np.testing.assert_array_equal(together.whole_picture(), alone.whole_picture())
    with pytest.raises(FormatError, match="does not fit"):
        finest_level(payload.latents[:-20], 3)
